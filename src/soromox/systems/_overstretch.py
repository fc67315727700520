"""The warning about a linear rod that is stretched past the point where it holds.

Under the tension N = EA (λ − 1), turning the sections against the backbone by a small angle θ
changes the energy by ½ θ² λ (GA λ − N). That is negative from λ = EA / (EA − GA), which is 1.5 in
rubber. The rod then collapses in shear, as no real one does. `NeoHookean` has no such point.
"""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from soromox._checks import is_traced

if TYPE_CHECKING:
    from soromox.systems._dynamical_system import DynamicalSystem

__all__ = ["collapse_stretch", "warn_if_overstretched"]

_MARGIN = 0.98  # A collapsed rod keeps the very stretch at which it gave way.


def collapse_stretch(E: Any, G: Any) -> Float[np.ndarray, " segment"]:
    """G includes the shear factor."""
    return np.divide(E, E - G, out=np.full(len(E), np.inf), where=E > G)


def warn_if_overstretched(robot: "DynamicalSystem", q: Any, stacklevel: int) -> None:
    """`q` may have leading axes, and may be a whole state. Under tracing nothing is checked."""
    if is_traced(q, robot):
        return
    for index, limit in robot._stretch_limits():
        if np.any(np.asarray(q)[..., index] > _MARGIN * (limit - 1)):
            warnings.warn(
                f"A rod is stretched to {limit:.3g} times its length. From there a linear material "
                "collapses in shear, as no real one does. Use "
                "`robot.with_material(soromox.materials.NeoHookean())`.",
                UserWarning,
                stacklevel=stacklevel + 1,
            )
            return
