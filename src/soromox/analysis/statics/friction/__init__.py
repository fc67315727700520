"""Slow sequences in which the friction of contact remembers."""

__all__: list[str] = []
