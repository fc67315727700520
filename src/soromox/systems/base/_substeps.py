"""How many constant steps a discrete model needs to follow the true motion.

The count is found by trial, once for a model. It does not depend on the state or on the input, so
each step of the model stays a smooth function of those, as planners and filters need.

The robot starts from rest under a usual input, or with a push. That motion is taken with a count of
substeps and with twice as many, and the count rises until the two agree. Both would miss a
vibration that is far quicker than their steps, so the finer one starts with much shorter ones.
Contact is left out, since after a bounce no two motions agree. But the trial takes the steps of low
order that contact would get. The solver splits those later, where contact makes them inaccurate.
"""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array, Bool, Float, Int

from soromox._base.checks import is_traced
from soromox.environment.loads.interface import is_contact
from soromox.mechanics.interface import (
    Coordinates,
    Scalar,
    State,
    fastest_element,
    rewrapped,
    sweep,
)
from soromox.native import fuse
from soromox.native.interface import frozen, stored_jit, trace
from soromox.simulation import SystemState
from soromox.simulation.interface import BodySizes
from soromox.systems.base._input_ranges import as_bounds, body_at, trial_steps, usual_range_from
from soromox.systems.base._models import model_of

if TYPE_CHECKING:
    from soromox.systems.base._robot import SoftRobot

__all__ = ["needed_substeps"]

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
# The difference that the trial may show, as a fraction of its motion. It leaves room under the
# promised 2 % for the errors of the finer run, and for other inputs than those that are tried.
_TOLERANCE = 0.01
_INPUTS = 2  # that are tried side by side
# Sliding rods try this fraction of an input. A servo would cross a feed's range in milliseconds.
_SLIDING_STRENGTH = 0.1
_PUSH = 0.1  # the speed that a push gives, in sizes of the robot per second
_STEPS = 150  # of the model, which is 3 s at 50 Hz
_FINE_STEPS, _FINE_COUNT = 3, 64  # the first steps of the finer run, and their least substeps
# [sizes of the robot]. A robot that falls or spins for ever counts as moving this far.
_LARGEST_MOTION = 0.5


def needed_substeps(robot: "SoftRobot", dt: Scalar, loads: tuple) -> int | Int[Array, ""]:
    """It is an array if it depends on traced values."""
    given = robot, dt, tuple(load for load in loads if not is_contact(load))
    has_contact = len(given[2]) < len(loads)

    def search() -> Int[Array, ""]:
        robot, dt, loads = frozen(given)
        return _search(robot, dt, loads, has_contact)

    count = search()
    if is_traced(count):  # The caller is being traced. It need not repeat the trial in each call.
        jaxpr, closed_over, _ = trace(search)
        if is_traced(closed_over):
            return count
        with jax.core.eval_context():
            (count,) = jaxpr_as_fun(jaxpr)(*closed_over)
    return int(count)


@stored_jit
def _search(robot: "SoftRobot", dt: Scalar, loads: tuple, has_contact: bool) -> Int[Array, ""]:
    start = robot._usual_state(as_bounds("bounds", None, robot))
    y = jnp.asarray(start.y)
    body, counts, n = body_at(robot, y), jnp.array(_COUNTS, np.int32), robot.num_dofs
    # Each trial has a coarser and a finer run.
    starts, us = (jnp.repeat(x, 2, axis=0) for x in _trials(robot, body, start, loads))

    def is_too_coarse(count: Int[Array, ""]) -> Bool[Array, ""]:
        def step(ys: Array, k: Int[Array, ""]) -> tuple[Array, Array]:
            finer = jnp.maximum(2 * count, jnp.where(k < _FINE_STEPS, _FINE_COUNT, 0))
            substeps = jnp.tile(jnp.stack([count, finer]).astype(np.int32), len(us) // 2)
            ys = trial_steps(robot, loads, k * dt, ys, us, dt, substeps, has_contact)
            return ys, ys[:, :n].reshape(len(us) // 2, 2, n)

        pairs = jax.lax.scan(step, starts, jnp.arange(_STEPS))[1]
        distances = jax.vmap(jax.vmap(lambda qs: _compare(robot, y[:n], qs)))(pairs)
        # From where even the finer run fails, the trial tells nothing.
        errors, motions = jnp.where(jnp.isfinite(distances[..., 1:]), distances, 0.0).max(axis=0).T
        motions = jnp.clip(motions, 1e-6 * body.length, _LARGEST_MOTION * body.length)
        return ~jnp.all(errors <= _TOLERANCE * motions)

    def try_next(search: tuple[Array, Array]) -> tuple[Array, Array]:
        index = search[0] + 1
        return index, is_too_coarse(counts[index]) & (index < len(_COUNTS) - 1)

    untried = jnp.array(-1, np.int32), jnp.array(True)
    return counts[jax.lax.while_loop(lambda search: search[1], try_next, untried)[0]]


def _trials(
    robot: "SoftRobot", body: BodySizes, start: SystemState, loads: tuple
) -> tuple[Float[Array, "trials state"], Float[Array, "trials channels"]]:
    """The first states and the inputs: some fixed random inputs, and a push without any input."""
    rng, n, channels = np.random.default_rng(0), robot.num_dofs, robot.num_actuators
    y, idle = jnp.asarray(start.y), start.u
    lower, upper = usual_range_from(robot, start, as_bounds("bounds", None, robot), loads)
    inputs = lower + rng.uniform(size=(_INPUTS, channels)) * (upper - lower)
    # However many the channels, an input is about as strong as three of them.
    strength = min(1.0, np.sqrt(3 / max(channels, 1)))
    strength *= _SLIDING_STRENGTH if robot._body().has_sliding_rods else 1.0
    inputs = idle + strength * (inputs - idle)
    # A stiff coordinate gets less of the push, as it would of a steady load.
    softness = body.error_lifetime / jnp.max(body.error_lifetime, initial=0.0)
    rates = _PUSH * body.length * rng.uniform(-1, 1, n) * softness / body.motion_per_unit
    pushed = y.at[n : 2 * n].add(jnp.where(jnp.isfinite(rates), rates, 0.0))
    return jnp.stack([y] * _INPUTS + [pushed]), jnp.vstack([inputs, idle])


@fuse
def _compare(robot: Any, start: Coordinates, qs: Float[Array, "2 dof"]) -> Float[Array, "2"]:
    """How far the coarser run is from the finer one, and how far that is from the start."""
    chain, fine = model_of(robot).chain, qs[1]
    coarse, _ = rewrapped(chain, qs[0], jnp.zeros_like(fine), fine)

    def distance(q: Coordinates) -> Scalar:
        return fastest_element(sweep(chain, State((q + fine) / 2, q - fine, jnp.zeros_like(q))))

    return jax.lax.map(distance, jnp.stack([coarse, start]))
