"""The solids that a rigid body can be made of."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from soromox.environment.solids._mesh import Mesh
from soromox.environment.solids._obstacles import Box, Capsule, Cylinder, Sphere
from soromox.mechanics.interface import Inertia, norm
from soromox.native.interface import summed

__all__ = ["Shape", "as_shapes", "filled"]

Shape = Sphere | Capsule | Cylinder | Box | Mesh


def as_shapes(given: Any) -> tuple[Shape, ...]:
    shapes = () if given is None else tuple(given) if isinstance(given, Sequence) else (given,)
    for shape in shapes:
        if not isinstance(shape, Shape):
            raise TypeError(
                "`shape` must be a Sphere, a Capsule, a Cylinder, a Box or a Mesh, or a sequence "
                f"of them; got {type(shape).__name__}."
            )
        if any(map(callable, vars(shape).values())):
            raise TypeError("`shape` is fixed to its body, so it cannot hold a function of time.")
        if isinstance(shape, Mesh) and not shape._field.is_solid:
            raise ValueError(
                "A Mesh that is a body's `shape` must enclose a volume, and cannot have "
                "`inside=True`. Give an open sheet a thickness first."
            )
    return shapes


def filled(shapes: Sequence[Shape]) -> Inertia:
    """The inertia of the shapes at a density of 1. Where they overlap, each counts."""
    return summed([_filled(shape) for shape in shapes])


def _filled(shape: Shape) -> Inertia:
    eye = np.eye(3)
    if isinstance(shape, Mesh):
        return shape._filled()
    if isinstance(shape, Sphere):
        volume = 4 / 3 * np.pi * shape.radius**3
        return Inertia.of_body(volume, shape.center, 2 / 5 * volume * shape.radius**2 * eye)
    if isinstance(shape, Box):
        (a, b, c), R = shape.half_extents, shape.rotation
        moments = 8 * a * b * c / 3 * jnp.stack([b**2 + c**2, a**2 + c**2, a**2 + b**2])
        return Inertia.of_body(8 * a * b * c, shape.center, (R * moments) @ R.T)
    r, axis = shape.radius, shape.end - shape.start
    L = norm(axis)
    # The two ends of a capsule make one ball.
    ball, cylinder = 4 / 3 * np.pi * r**3 * isinstance(shape, Capsule), np.pi * r**2 * L
    about_axis = (2 / 5 * ball + cylinder / 2) * r**2
    across = ball * (2 / 5 * r**2 + L**2 / 4 + 3 / 8 * L * r) + cylinder * (r**2 / 4 + L**2 / 12)
    along = jnp.outer(axis, axis) / jax.lax.select(L > 0, L**2, jnp.ones_like(L))
    rotational = across * eye + (about_axis - across) * along
    return Inertia.of_body(ball + cylinder, (shape.start + shape.end) / 2, rotational)
