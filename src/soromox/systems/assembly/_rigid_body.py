"""Rigid bodies, and their inertia from their shapes."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._base import checks
from soromox._base.params import copy_with
from soromox.environment.solids.interface import Look, Shape, as_shapes, filled
from soromox.mechanics.interface import Inertia, Scalar, Vector

__all__ = ["RigidBody", "is_possible", "measured_inertias_allowed"]

_checks_moments = contextvars.ContextVar("checks_moments", default=True)


@final
class RigidBody(eqx.Module):
    """A rigid part of an `Assembly`.

    With a shape, `mass` or `density` is enough: the shapes are taken as evenly filled, and where
    they overlap they count twice. Without one, give `mass` and `inertia`.

    Attributes:
        shape: A `Sphere`, `Capsule`, `Cylinder`, `Box` or `Mesh` in the body's frame, or a sequence
            of them. It is stored as a tuple.
        mass: [kg].
        density: [kg/m³].
        center_of_mass: [m], in the body's frame; by default the shapes' centre, or the origin.
        inertia: [kg·m²], about the centre of mass and in the body's axes.
    """

    shape: tuple[Shape, ...]
    mass: Scalar | None
    density: Scalar | None
    center_of_mass: Vector | None
    inertia: Float[Array, "3 3"] | None
    _look: Look | None = eqx.field(static=True, repr=False)
    # The collision meshes that its URDF file names, and that could not be used.
    _missing_meshes: tuple[str, ...] = eqx.field(static=True, repr=False)

    def __init__(
        self,
        shape: Shape | Sequence[Shape] | None = None,
        *,
        mass: ArrayLike | None = None,
        density: ArrayLike | None = None,
        center_of_mass: ArrayLike | Sequence[float] | None = None,
        inertia: ArrayLike | Sequence | None = None,
    ) -> None:
        def optional(name: str, value: Any, shape: tuple) -> Array | None:
            return None if value is None else checks.as_finite(name, value, shape)

        self.shape, self._look, self._missing_meshes = as_shapes(shape), None, ()
        self.mass, self.density = optional("mass", mass, ()), optional("density", density, ())
        self.center_of_mass = optional("center_of_mass", center_of_mass, (3,))
        self.inertia = optional("inertia", inertia, (3, 3))
        if not self.shape and (mass is None or inertia is None or density is not None):
            raise ValueError(
                "A RigidBody without a `shape` needs `mass` and `inertia`, and takes no `density`."
            )
        if (mass is None) == (density is None):
            given = "neither" if mass is None else "both"
            raise ValueError(f"A RigidBody needs one of `mass` and `density`; got {given}.")
        self._check_values(moments=_checks_moments.get())

    def _check_values(self, moments: bool = False) -> None:
        for name in ("mass", "density"):
            if (value := getattr(self, name)) is not None:
                checks.check_nonnegative(name, value)
        if not moments or self.inertia is None:
            return
        checks.check_symmetric("inertia", self.inertia, semidefinite=True)
        if not (checks.is_traced(self.inertia) or is_possible(np.asarray(self.inertia))):
            raise ValueError(
                "`inertia` is impossible: no principal moment of a body exceeds the sum of the "
                f"other two; got the moments {np.linalg.eigvalsh(self.inertia).tolist()}."
            )

    @property
    def _is_massless(self) -> bool:
        amount = self.density if self.mass is None else self.mass
        return not checks.is_traced(amount) and not np.asarray(amount).any()

    @property
    def _mass(self) -> Scalar:
        return self._inertia().mass if self.mass is None else self.mass

    def _for_inertia(self) -> "RigidBody":
        """A copy without what `_inertia` does not read, so that more bodies can share one loop."""
        given = self.mass, self.center_of_mass, self.inertia
        shape = self.shape if any(value is None for value in given) else ()
        return copy_with(self, shape=shape, _look=None, _missing_meshes=())

    def _inertia(self) -> Inertia:
        """The body's inertia about its origin."""
        mass, center, rotational = self.mass, self.center_of_mass, self.inertia
        if self.shape:
            solid = filled(self.shape)
            density = self.density if mass is None else mass / solid.mass
            assert density is not None
            centroid = solid.moment / solid.mass
            shift = Inertia.of_body(solid.mass, centroid, jnp.zeros((3, 3))).rotational
            mass = density * solid.mass if mass is None else mass
            center = centroid if center is None else center
            rotational = density * (solid.rotational - shift) if rotational is None else rotational
        assert mass is not None and rotational is not None
        return Inertia.of_body(mass, jnp.zeros(3) if center is None else center, rotational)


def is_possible(inertia: Float[np.ndarray, "3 3"]) -> bool:
    """Whether a real body can have this inertia, up to the rounding of a few printed digits."""
    least, middle, greatest = np.linalg.eigvalsh(inertia)
    return bool(least + middle >= (1 - 1e-4) * greatest)


@contextlib.contextmanager
def measured_inertias_allowed() -> Iterator[None]:
    """Skip the check of `is_possible`, which the files of published robots often fail."""
    token = _checks_moments.set(False)
    try:
        yield
    finally:
        _checks_moments.reset(token)
