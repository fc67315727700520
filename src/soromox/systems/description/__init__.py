"""The pieces from which the families describe their robots."""

__all__: list[str] = []
