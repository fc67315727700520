"""Slow sequences in which the friction of contact remembers."""

from soromox.analysis._friction._rows import follow_with_friction

__all__ = ["follow_with_friction"]
