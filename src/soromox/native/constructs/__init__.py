"""Loops, lists and tables for traced code, which a kernel runs better than JAX's own."""

__all__: list[str] = []
