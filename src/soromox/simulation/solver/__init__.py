"""The stiff solver: its methods, Newton's iteration, and the control of its steps."""

__all__: list[str] = []
