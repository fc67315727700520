"""The stiffness that a rod's own actuators give to its twist.

A tendon's moment turns with its rod, while the coordinates of bending do not. So a taut tendon
couples the two about as strongly as the rod resists twisting, and Newton's method needs to know.
"""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from soromox.mechanics.chain._shapes import State
from soromox.mechanics.chain._spatial import Coordinates, Scalar
from soromox.mechanics.chain._sweep import Sweep
from soromox.mechanics.forces._forces import (
    Instant,
    Loading,
    LowRank,
    Slope,
    StateForce,
    placed,
    total,
)
from soromox.mechanics.sliding._bundle import Modes
from soromox.native.interface import map_over

__all__ = ["GeometricStiffness"]

_SOFTEST_TWISTS = 3  # On the next, a tendon that bends a catheter by a radian acts by 2 %.


@final
class GeometricStiffness(StateForce):
    """No force of its own, but the slope of the `forces` by the twists of one rod."""

    forces: tuple[StateForce, ...]
    modes: Modes = eqx.field(static=True)
    rod: int = eqx.field(static=True)

    @property
    def has_dense_slope(self) -> bool:
        return False

    @property
    def is_conservative(self) -> bool:
        return True

    def of_state(self, state: State, now: Instant) -> Loading:
        return Loading()

    def costly_slopes(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> tuple[Slope, ...]:
        """Its columns come from autodiff. It is taken to be symmetric, as under a potential."""
        q, size = sweep.state.q, len(sweep.state.q) + len(now.z)
        slots = self.modes.split(np.arange(len(q))).twists[self.rod, :_SOFTEST_TWISTS]  # type: ignore[arg-type]
        units = jnp.asarray(np.eye(len(q))[slots])

        def force(q: Coordinates) -> Coordinates | None:
            at_rest = sweep._replace(state=State.at_rest(q))
            return total(force.in_statics().apply(at_rest, now) for force in self.forces).force

        columns = -(gamma_h**2) * map_over(lambda unit: jax.jvp(force, (q,), (unit,))[1], units)
        columns = jnp.where(np.arange(len(q)) < self.modes.servo_slots.stop, 0.0, columns)
        rows = jnp.where(np.isin(np.arange(len(q)), slots), 0.0, columns)
        left, right = jnp.vstack([columns, units]), jnp.vstack([units, rows])
        return (LowRank(placed(left, 0, size), placed(right, 0, size)),)
