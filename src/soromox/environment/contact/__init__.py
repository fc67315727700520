"""Contact: the search for what touches, and the force that it gives."""

__all__: list[str] = []
