"""What the other packages of the library may use of this one. It is not for users."""

from soromox.analysis.fitting._unknowns import Change, Unknowns, changed, value

__all__ = ["Change", "Unknowns", "changed", "value"]
