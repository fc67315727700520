"""Figures, animations and videos."""

__all__: list[str] = []
