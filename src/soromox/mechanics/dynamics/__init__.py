"""Inertia, constraints, and the linear systems of a chain."""

__all__: list[str] = []
