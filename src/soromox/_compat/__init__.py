"""Names that programs written for SoRoMoX, called upstream here, expect beside our own.

A public package ends with `_compat.extend(__name__)`, and otherwise knows nothing of this one.
`_names` lists the added names and modules, each of which is imported on first use, and the
functions that add members to our classes.
"""

from soromox._compat._imports import extend

__all__ = ["extend"]
