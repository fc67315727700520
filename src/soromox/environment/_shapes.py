"""The solids that a rigid body can be made of."""

from collections.abc import Sequence
from typing import Any

from soromox.environment._mesh import Mesh
from soromox.environment._obstacles import Box, Capsule, Sphere

__all__ = ["Shape", "as_shapes"]

Shape = Sphere | Capsule | Box | Mesh


def as_shapes(given: Any) -> tuple[Shape, ...]:
    shapes = () if given is None else tuple(given) if isinstance(given, Sequence) else (given,)
    for shape in shapes:
        if not isinstance(shape, Shape):
            raise TypeError(
                "`shape` must be a Sphere, a Capsule, a Box or a Mesh, or a sequence of them; "
                f"got {type(shape).__name__}."
            )
        if any(map(callable, vars(shape).values())):
            raise TypeError("`shape` is fixed to its body, so it cannot hold a function of time.")
        if not shape._num_cells:
            raise ValueError(
                "A Mesh that is a body's `shape` must enclose a volume that is thicker than the "
                "cells of its `resolution`, and cannot have `inside=True`."
            )
    return shapes
