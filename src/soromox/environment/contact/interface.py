"""What the other packages of the library may use of this one. It is not for users."""

from soromox.environment.contact._clearance import Clearance
from soromox.environment.contact._diagnosis import diagnose

__all__ = ["Clearance", "diagnose"]
