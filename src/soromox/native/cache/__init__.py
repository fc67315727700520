"""Compiled code on disk and in memory, and the keys by which it is found."""

__all__: list[str] = []
