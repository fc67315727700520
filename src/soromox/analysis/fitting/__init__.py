"""The parameters of a real robot, from its measurements."""

__all__: list[str] = []
