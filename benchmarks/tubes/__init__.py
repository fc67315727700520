"""Rods that slide: `python -m benchmarks.tubes` prints the table."""
