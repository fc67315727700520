"""What each of JAX's primitives becomes in the graph."""

__all__: list[str] = []
