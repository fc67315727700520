"""Names that programs written for SoRoMoX, called upstream here, expect beside our own.

A public package ends with `_compat.extend(__name__)`, and otherwise knows nothing of this one.
`_names` lists every addition. Nothing is imported for a name until it is used.
"""

from soromox._compat._imports import extend

__all__ = ["extend"]
