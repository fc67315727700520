"""The forward and reverse derivatives of a rollout."""

__all__: list[str] = []
