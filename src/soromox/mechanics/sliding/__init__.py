"""Rods that share a backbone, and slide and turn through a port. They are one element of a chain."""

__all__: list[str] = []
