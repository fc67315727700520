"""Kernels on NVIDIA's GPUs: one thread for each member of a batch. See docs/gpu.md."""

__all__: list[str] = []
