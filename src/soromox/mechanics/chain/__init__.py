"""The description of a chain, and its kinematics."""

__all__: list[str] = []
