"""Rods that share a backbone, and slide and turn through a port, as one element of a chain."""

__all__: list[str] = []
