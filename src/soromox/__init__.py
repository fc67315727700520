"""Soft-robot models in JAX, compiled to native kernels."""

__all__: list[str] = []
