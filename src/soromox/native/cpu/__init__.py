"""Kernels on the CPU, and the runtime through which XLA calls them."""

__all__: list[str] = []
