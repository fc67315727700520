"""Payloads."""

from collections.abc import Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox import _checks
from soromox.mechanics._chain import Masses
from soromox.mechanics._spatial import Inertia

__all__ = ["PointMass"]


@final
class PointMass(eqx.Module):
    """A rigid body of `mass` [kg], fixed to the backbone at arc length `s` [m].

    `offset` [m] is its centre and `inertia` [kg·m²] its rotational inertia about that centre, both
    in the section's frame: (3,) and (3, 3), or on a planar robot (2,) and a scalar.
    """

    s: Float[Array, ""]
    mass: Float[Array, ""]
    offset: Float[Array, " axes"] | None
    inertia: Float[Array, "..."] | None

    def __init__(
        self,
        s: ArrayLike,
        mass: ArrayLike,
        offset: ArrayLike | None = None,
        inertia: ArrayLike | None = None,
    ) -> None:
        self.s = _checks.as_shaped("s", s, ())
        self.mass = _checks.as_shaped("mass", mass, ())
        self.offset = None if offset is None else _checks.as_float("offset", offset)
        self.inertia = None if inertia is None else _checks.as_float("inertia", inertia)
        _checks.check_nonnegative("s", self.s)
        _checks.check_nonnegative("mass", self.mass)

    def _check_for(self, is_planar: bool, segment_length: ArrayLike) -> None:
        kind = "on a planar robot" if is_planar else "on a spatial robot"
        if not _checks.is_traced(self.s, segment_length):
            length = np.sum(np.asarray(segment_length))
            within = np.asarray(self.s) <= length * (1 + 1e-6)
            _checks.check_entries("s", self.s, within, f"at most the robot's length, {length:g} m")
        if self.offset is not None:
            _checks.check_shape("offset", self.offset, (2 if is_planar else 3,), kind)
            _checks.check_finite("offset", self.offset)
        if self.inertia is not None:
            _checks.check_shape("inertia", self.inertia, () if is_planar else (3, 3), kind)
            if is_planar:
                _checks.check_nonnegative("inertia", self.inertia)
            else:
                _checks.check_symmetric("inertia", self.inertia, semidefinite=True)

    def _inertia(self) -> Inertia:
        offset = (
            jnp.zeros(3) if self.offset is None else jnp.pad(self.offset, (0, 3 - len(self.offset)))
        )
        inertia = jnp.zeros((3, 3)) if self.inertia is None else self.inertia
        rotational = inertia if inertia.ndim else inertia * np.diag([0.0, 0.0, 1.0])
        return Inertia.of_body(self.mass, offset, rotational)


def stack_masses(masses: Sequence[PointMass]) -> Masses:
    return jax.tree.map(
        lambda *x: jnp.stack(x), *(Masses(mass.s, mass._inertia()) for mass in masses)
    )
