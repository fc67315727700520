"""Loads other than contact."""

__all__: list[str] = []
