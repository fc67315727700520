"""The same physical robot on another mesh."""

__all__: list[str] = []
