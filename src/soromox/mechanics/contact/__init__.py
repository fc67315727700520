"""The law of contact, and its solution for a given list of contacts."""

__all__: list[str] = []
