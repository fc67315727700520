"""What a filter estimates beside the state: parameters, and point forces."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base import checks
from soromox._base.params import copy_with
from soromox.analysis.fitting.interface import Change, Unknowns, changed, value
from soromox.environment import PointLoad
from soromox.estimation._sensors import as_places
from soromox.mechanics.interface import Scalar, Site, body_of, stiffness_matrix
from soromox.native import fuse
from soromox.systems import DiscreteModel, SoftRobot
from soromox.systems.interface import Setup

__all__ = ["Forces", "Parameters"]

_SPREAD = 0.3  # of a parameter, as a share of its size
_SPREAD_AT_ZERO = 0.1  # in SI units, for a field that is zero throughout
_PUSH_TIME, _PUSH_SHARE = 0.25, 0.1  # A usual force moves its place by that share of the robot [s].


class Parameters(eqx.Module):
    """The entries θ are those of `fit`: zero at the start, and logarithms for positive numbers."""

    changes: tuple[Change, ...]
    lower: Float[Array, " entries"]
    upper: Float[Array, " entries"]
    spread: Float[Array, " entries"]
    # For each name, its place among the `changes`, and the shape and places of what it selects.
    named: tuple[tuple[str, int, tuple, tuple], ...] = eqx.field(static=True)

    @staticmethod
    def of(robot: Any, given: Any) -> "Parameters | None":
        if given is None or (isinstance(given, tuple | list) and not given):
            return None
        _needs_a_body("parameters", robot)
        unknowns = Unknowns(Setup.of(robot), given)
        spread, leaves = unknowns.column("spread"), list(unknowns.changes)
        for change in unknowns.changes.values():
            size = np.abs(np.asarray(unknowns.leaves[change.leaf])).max()
            usual = np.where(change.logarithmic, _SPREAD, _SPREAD * size or _SPREAD_AT_ZERO)
            is_open = (change.source >= 0) & np.isinf(spread[change.source])
            spread[change.source[is_open]] = usual[is_open]
        named = tuple(
            (name, leaves.index(leaf), np.shape(places), tuple(np.ravel(places).tolist()))
            for name, (leaf, places) in unknowns.named.items()
        )
        columns = unknowns.column("lower"), unknowns.column("upper"), spread
        lower, upper, spreads = (checks.as_float("parameters", x) for x in columns)
        changes = jax.tree.map(checks.to_device, tuple(unknowns.changes.values()))
        return Parameters(changes, lower, upper, spreads, named)

    def applied(self, model: DiscreteModel, theta: Array) -> DiscreteModel:
        return copy_with(model, robot=changed(_setup(model), self.changes, theta)[0])

    def values(self, model: DiscreteModel, theta: Array) -> dict[str, Array]:
        leaves = jax.tree.leaves(_setup(model))
        fields = [value(leaves[change.leaf], change, theta, jnp) for change in self.changes]
        return {
            name: fields[index].ravel()[np.reshape(places, shape)]
            for name, index, shape, places in self.named
        }


def _setup(model: DiscreteModel) -> Setup:
    assert isinstance(model.robot, SoftRobot)  # `Parameters.of` has checked that.
    return Setup.of(model.robot)


class Forces(eqx.Module):
    """Point forces in world axes. `size` is how large each is expected to be [N]."""

    places: tuple[Scalar | Site, ...]
    size: Float[Array, "places world"]

    @staticmethod
    def of(robot: Any, given: Any) -> "Forces | None":
        if not (places := () if given is None else as_places(given)):
            return None
        _needs_a_body("unknown_loads", robot)
        for place in places:
            body_of(robot).check_place("unknown_loads", place)
        size = _usual_forces(robot, places)
        if not checks.is_traced(size) and not np.isfinite(size).all():
            raise ValueError(
                "`unknown_loads` must name places that can move; "
                f"number {np.argmin(np.isfinite(size))} cannot."
            )
        return Forces(places, jnp.outer(size, jnp.ones(2 if robot.is_planar else 3)))

    def applied(self, model: DiscreteModel, forces: Float[Array, "places world"]) -> DiscreteModel:
        loads = tuple(PointLoad(*both) for both in zip(self.places, forces, strict=True))
        return copy_with(model, loads=model.loads + loads)


@fuse
def _usual_forces(robot: SoftRobot, places: tuple) -> Float[Array, " places"]:
    """From one implicit Euler step of the robot's linear dynamics."""
    chain, T = body_of(robot).chain(), _PUSH_TIME
    q = chain.usual(robot.rest_state().y[: robot.num_dofs])
    resistance = robot.inertia_matrix(q) / T**2 + robot.damping_matrix(q) / T
    resistance += stiffness_matrix(chain)
    # No load deflects the servos of sliding rods.
    first = 0 if chain.sliding is None else chain.sliding.bundle.modes.servo_slots.stop

    def compliance(place: Any) -> Scalar:
        J = robot.jacobian(q, place)[1 if robot.is_planar else 3 :, first:]
        return jnp.sum(J.T * jnp.linalg.solve(resistance[first:, first:], J.T), axis=0).max()

    return _PUSH_SHARE * robot.length / jnp.stack(list(map(compliance, places)))


def _needs_a_body(name: str, robot: Any) -> None:
    if not isinstance(robot, SoftRobot):
        raise TypeError(
            f"`{name}` needs a robot with a body, such as a PCS; got {type(robot).__name__}."
        )
