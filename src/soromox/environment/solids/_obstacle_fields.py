"""Checks and conversions of the fields of obstacles. A field's name says what it must hold."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from soromox._base import checks
from soromox.environment.loads._samples import Samples, neighbours
from soromox.geometry import so3
from soromox.mechanics.interface import Pose, Scalar, Vector

__all__ = ["READERS", "as_vector", "read_field", "value_at"]


def _finite(name: str, value: Any, *shapes: tuple) -> tuple[Any, ModuleType]:
    """The checked numbers, and NumPy or JAX: whichever can work on them without compiling."""
    array = checks.as_numbers(name, value)
    if array.shape not in shapes:
        raise ValueError(
            f"`{name}` must have shape {' or '.join(map(str, shapes))}; got {array.shape}."
        )
    checks.check_finite(name, array)
    return array, np if isinstance(array, np.ndarray) else jnp


def as_vector(name: str, value: Any) -> Vector:
    array, xp = _finite(name, value, (3,), (2,))
    return checks.as_float(name, xp.pad(array, (0, 3 - len(array))))


def _direction(name: str, value: Any) -> Vector:
    array, xp = _finite(name, value, (3,), (2,))
    if xp is np and not array.any():
        raise ValueError(f"`{name}` must be a direction, of any length but zero; got {array}.")
    return as_vector(name, array / xp.linalg.norm(array))


def _length(name: str, value: Any) -> Scalar:
    checks.check_positive(name, _finite(name, value, ())[0])
    return checks.as_float(name, value)


def _extents(name: str, value: Any) -> Vector:
    array, xp = _finite(name, value, (3,), (2,))
    checks.check_positive(name, array)
    return checks.as_float(name, xp.append(array, array.max())[:3])


def _rotation(name: str, value: Any) -> Array:
    array, xp = _finite(name, value, (3, 3), ())
    if not array.ndim:
        return Pose.from_planar(as_vector(name, [array, 0])).rotation
    if xp is np and not (np.allclose(array.T @ array, np.eye(3), atol=1e-5)):
        raise ValueError(f"`{name}` must have orthonormal columns; got {array.tolist()}.")
    return checks.as_float(name, array)


READERS: dict[str, Callable[[str, Any], Array]] = {
    **dict.fromkeys(("point", "center", "start", "end", "position"), as_vector),
    "normal": _direction,
    "radius": _length,
    "scale": _length,
    "half_extents": _extents,
    "rotation": _rotation,
}


def read_field(name: str, value: Any) -> Any:
    """The checked numbers of a field, or its function of time as a pytree."""
    if not callable(value):
        return READERS[name](name, value)
    if isinstance(value, Samples) and not checks.is_traced(value.u):
        rows = np.asarray(value.u)
        # Any finite point will do, so the first row tells whether all are right.
        for row in rows[:1] if READERS[name] is as_vector else rows:
            READERS[name](name, row)
    return checks.as_pytree(value)


def value_at(name: str, function: Callable, t: ArrayLike) -> Array:
    """Between two sampled rotation matrices, a solid turns evenly about one axis."""
    if name == "rotation" and isinstance(function, Samples) and function.u.ndim == 3:
        before, after, fraction = neighbours(function, checks.as_shaped("t", t, ()))
        return before if function.hold else before @ so3.exp(fraction * so3.log(before.T @ after))
    return READERS[name](name, function(t))
