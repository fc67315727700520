"""Helpers that know nothing of robots: checks, parameters, printing, units and files."""

__all__: list[str] = []
