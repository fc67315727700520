"""Named places on the parts of an assembly."""

from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from soromox._base import checks
from soromox.geometry.interface import Screw
from soromox.mechanics.chain._spatial import Pose, Scalar
from soromox.native.interface import map_alike, map_over

__all__ = ["Site", "as_place", "as_rotation", "as_sites", "at_each", "is_moving", "offsets_of"]


@final
class Site(eqx.Module):
    """A frame that is fixed to a part of an `Assembly`, or to `"world"`.

    Attributes:
        s: The arc length [m] along a robot, by default that of its tip. A rigid body takes none.
        position: [m], from the frame of that section or of the body, and in its axes.
        rotation: From those axes: a rotation vector [rad], or a matrix whose columns are its own.

    In a `LoopJoint`, the `position` and the `rotation` of a site in the world may be functions of
    time.
    """

    part: str = eqx.field(static=True)
    s: Scalar | None
    position: Any  # (3,), a function of time that gives that, or None
    rotation: Any  # (3,) or (3, 3), a function of time that gives either, or None

    def __init__(
        self,
        part: str,
        s: ArrayLike | None = None,
        *,
        position: ArrayLike | Sequence[float] | Callable | None = None,
        rotation: ArrayLike | Sequence | Callable | None = None,
    ) -> None:
        checks.check_type("part", part, str)
        self.part = part
        self.s = None if s is None else checks.as_shaped("s", s, (), "one arc length")
        self.position = _as_offset(position, lambda x: checks.as_finite("position", x, (3,)))
        self.rotation = _as_offset(rotation, as_rotation)
        if self.s is not None:
            checks.check_nonnegative("s", self.s)
        if is_moving(self) and part != "world":
            raise ValueError(
                "`position` and `rotation` may be functions of time only for a site in the "
                f"'world'; got one on {part!r}. To move a part, give its joint a `drive`."
            )


def _as_offset(value: Any, as_constant: Callable[[Any], Array]) -> Any:
    """None stays. A function is checked by the loop joint that takes the site."""
    if value is None:
        return None
    return checks.as_pytree(value) if callable(value) else as_constant(value)


def is_moving(site: Site) -> bool:
    return callable(site.position) or callable(site.rotation)


def as_place(s: Any) -> Scalar | Site:
    """Check a site or one arc length, and give it back."""
    if not isinstance(s, Site):
        s = checks.as_shaped("s", s, (), "one arc length")
        checks.check_nonnegative("s", s)
    return s


def as_sites(name: str, value: Any) -> tuple | None:
    """If `value` is a site or a sequence that holds one, its places as a tuple; else None."""
    places = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not any(isinstance(place, Site) for place in places):
        return None
    return tuple(x if isinstance(x, Site) else checks.as_finite(name, x, ()) for x in places)


def at_each(f: Callable, places: tuple | Float[Array, " points"]) -> PyTree:
    """`f` at each place, stacked. `places` is an array of arc lengths, or from `as_sites`."""
    if isinstance(places, tuple):
        return jax.tree.map(lambda *rows: jnp.stack(rows), *map(f, places))
    return map_over(f, places)


def offsets_of(sites: Sequence[Site]) -> Pose:
    """The pose of each site in the frame of the section or the body that it names, stacked."""

    def offset(given: tuple) -> Pose:
        position, rotation = given
        pose = Pose.shift(np.zeros(3) if position is None else position)
        if rotation is not None and rotation.ndim == 1:
            rotation = Screw.along(jnp.pad(rotation, (0, 3))).rotation()
        return pose if rotation is None else pose._replace(rotation=rotation)

    return map_alike(offset, [(site.position, site.rotation) for site in sites])


def as_rotation(value: Any) -> Array:
    rotation = checks.as_float("rotation", value)
    if rotation.shape != (3, 3):
        return checks.as_finite("rotation", rotation, (3,), "or (3, 3): a vector or a matrix")
    if not checks.is_traced(rotation):
        R = np.asarray(rotation)
        if not (np.allclose(R.T @ R, np.eye(3), atol=1e-5) and np.linalg.det(R) > 0):
            raise ValueError(
                f"`rotation` must have right-handed, orthonormal columns; got {R.tolist()}."
            )
    return rotation
