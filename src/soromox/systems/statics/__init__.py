"""The search for an equilibrium, which the analyses and `rest_state` share."""

__all__: list[str] = []
