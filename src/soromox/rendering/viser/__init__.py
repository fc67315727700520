"""The interactive viewer, in a web browser."""

__all__: list[str] = []
