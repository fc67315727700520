"""A robot's model outside Python: as plain C, and as an FMU for Simulink and its like."""

from soromox.export._c import to_c
from soromox.export._fmu import to_fmu

__all__ = ["to_c", "to_fmu"]
