"""Benchmarks against other simulators. `python -m benchmarks --help` lists the options."""
