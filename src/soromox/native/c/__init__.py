"""From a graph to C."""

__all__: list[str] = []
