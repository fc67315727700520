"""The one chain that every robot is, with its kinematics and dynamics. Internal."""

__all__: list[str] = []
