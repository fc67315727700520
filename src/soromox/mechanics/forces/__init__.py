"""The interface of all forces, and those of a chain's own material."""

__all__: list[str] = []
