"""A jaxpr as a graph of scalar operations, and the order in which those are computed."""

__all__: list[str] = []
