"""What inputs a system allows, and how large its inputs usually are."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from soromox._base import checks
from soromox.native import fuse
from soromox.native.interface import filtered_jit
from soromox.simulation import SystemState
from soromox.simulation.interface import (
    DEFAULT_TOLERANCE,
    FEW_SPARE_STEPS,
    BodySizes,
    StiffStepper,
    constant_steps,
    held,
    sizes_of,
)
from soromox.systems.base._models import model_of

if TYPE_CHECKING:
    from soromox.systems.base._dynamical_system import DynamicalSystem
    from soromox.systems.base._robot import SoftRobot

__all__ = ["Bounds", "as_bounds", "body_at", "trial_steps", "usual_range", "usual_range_from"]

Channels = Float[Array, " channels"]

_USUAL_MOTION = 0.15  # the RMS displacement under a usual input, as a share of the robot's size
_PROBE_TIME, _PROBE_STEPS = 0.5, 5  # for which an input is tried [s], and in how many steps
_SMALLEST_PROBE, _LARGEST_PROBE = 1e-7, 1e9


class Bounds(NamedTuple):
    lower: Channels
    upper: Channels

    def clip(self, u: Array) -> Array:
        return jnp.minimum(jnp.maximum(u, self.lower), self.upper)

    @property
    def idle(self) -> Channels:
        """The input within them that is nearest to zero."""
        return self.clip(jnp.zeros_like(self.lower))


def as_bounds(name: str, given: Any, system: "DynamicalSystem") -> Bounds:
    """A pair (lower, upper), checked. In place of None stand the bounds of the actuators."""
    given = (None, None) if given is None else given
    is_array = isinstance(given, np.ndarray | jax.Array) and given.ndim > 0
    if not (isinstance(given, tuple | list) or is_array) or len(given) != 2:
        raise ValueError(f"`{name}` must be a pair (lower, upper); got {given!r}.")
    count = system.num_actuators
    own = system._input_bounds()
    lower, upper = (
        checks.broadcast(name, default if side is None else side, count)
        for side, default in zip(given, own, strict=True)
    )
    if not checks.is_traced(lower, upper):
        pairs = np.column_stack([lower, upper])
        for channel, (least, greatest) in enumerate(pairs):
            if not (least <= greatest and least < np.inf and greatest > -np.inf):
                raise ValueError(
                    f"`{name}` must leave room for an input, with lower ≤ upper; "
                    f"got {least} and {greatest} for channel {channel}."
                )
    return Bounds(lower, upper)


def usual_range(robot: "SoftRobot", bounds: Bounds) -> Bounds:
    """The bounds, with each infinite one replaced by an input that bends the robot well.

    That input, held alone for half a second, moves the body by 15 % of its size, RMS. It is found
    by trial, since slack tendons and servos tell nothing by their derivatives. A channel that moves
    nothing takes the median size of the others.
    """
    if np.isfinite(bounds).all():
        return bounds
    return usual_range_from(robot, robot._usual_state(bounds), bounds, ())


@filtered_jit
def usual_range_from(
    robot: "SoftRobot", start: SystemState, bounds: Bounds, loads: tuple
) -> Bounds:
    """`usual_range`, from a state with its input, and under some loads."""
    (lower, upper), y, idle, count = bounds, start.y, start.u, robot.num_actuators
    if not count:
        return bounds
    body, direction = body_at(robot, y), jnp.where(upper == np.inf, 1.0, -1.0)

    def motion(sizes: Channels) -> Channels:
        us = jnp.vstack([idle, idle + jnp.diag(direction * sizes)])
        ys, substeps = jnp.tile(y, (count + 1, 1)), jnp.full(count + 1, _PROBE_STEPS, np.int32)
        qs = trial_steps(robot, loads, 0.0, ys, us, _PROBE_TIME, substeps)[:, : robot.num_dofs]
        return jnp.linalg.norm(body.motion_per_unit * (qs[1:] - qs[0]), axis=1)

    def grow(search: tuple[Channels, Array]) -> tuple[Channels, Array]:
        sizes, seeking = search
        shortfall = _USUAL_MOTION * body.length / motion(jnp.where(seeking, sizes, 0.0))
        seeking &= shortfall > 1.1  # A trial that fails gives NaN, which ends this search too.
        sizes = jnp.where(seeking, sizes * jnp.minimum(shortfall, 4.0), sizes)
        return sizes, seeking & (sizes < _LARGEST_PROBE)

    is_open = ~jnp.isfinite(upper - lower)
    first = jnp.full(count, _SMALLEST_PROBE, y.dtype), is_open
    sizes, _ = jax.lax.while_loop(lambda search: search[1].any(), grow, first)
    found = is_open & (sizes < _LARGEST_PROBE)
    median = jnp.nan_to_num(jnp.nanmedian(jnp.where(found, sizes, np.nan)), nan=1.0)
    sizes = jnp.where(found, sizes, median)
    return Bounds(
        jnp.where(jnp.isfinite(lower), lower, idle - sizes),
        jnp.where(jnp.isfinite(upper), upper, idle + sizes),
    )


def trial_steps(
    robot: "SoftRobot",
    loads: tuple,
    t: ArrayLike,
    ys: Float[Array, "trials state"],
    us: Float[Array, "trials channels"],
    dt: ArrayLike,
    substeps: Int[Array, " trials"],
    imitates_contact: bool = False,
) -> Float[Array, "trials state"]:
    """Each state after its input is held for dt. One that is hard to find is given up, as NaN.

    `StiffStepper` explains the last argument.
    """
    t, dt = (jnp.asarray(x, ys.dtype) for x in (t, dt))
    return jax.vmap(_trial_step, (None, None, None, 0, 0, None, 0, None))(
        robot, loads, t, ys, us, dt, substeps, imitates_contact
    )


@filtered_jit  # so that all trials of a robot share one trace
def _trial_step(
    robot: "SoftRobot",
    loads: tuple,
    t: Array,
    y: Array,
    u: Array,
    dt: Array,
    substeps: Array,
    imitates_contact: bool,
) -> Array:
    stepper = constant_steps(dt / substeps, substeps, DEFAULT_TOLERANCE, FEW_SPARE_STEPS)
    stepper = StiffStepper(stepper.control, imitates_contact)
    return held(stepper, lambda t, u: (model_of(robot, loads), u), t, y, u[None], dt)[0][0]


@fuse
def body_at(system: "DynamicalSystem", y: Array) -> BodySizes:
    """How far each coordinate moves the body in this state, and for how long a push lasts."""
    chain = model_of(system).chain
    return sizes_of(chain, y[: chain.num_dofs])
