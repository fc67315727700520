"""Analyses of a robot at rest."""

__all__: list[str] = []
