"""The utilities that programs for SoRoMoX import from here."""

from soromox._base.lazy import on_first_use

__all__: list[str] = []

__getattr__, __dir__ = on_first_use(globals(), "geometry", "numerical_jacobian")
