"""What inputs a system allows, and how large its inputs usually are."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox import _checks
from soromox.native._fuse import filtered_jit, fuse
from soromox.simulation._scale import BodySizes, sizes_of
from soromox.simulation._state import SystemState
from soromox.systems._models import model_of
from soromox.systems._robot import SoftRobot

if TYPE_CHECKING:
    from soromox.systems._discrete import DiscreteModel
    from soromox.systems._dynamical_system import DynamicalSystem

__all__ = ["Bounds", "as_bounds", "body_at", "usual_range"]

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
    own = system._input_bounds() if isinstance(system, SoftRobot) else (-np.inf, np.inf)
    lower, upper = (
        _checks.broadcast(name, default if side is None else side, count)
        for side, default in zip(given, own, strict=True)
    )
    if not _checks.is_traced(lower, upper):
        pairs = np.column_stack([lower, upper])
        for channel, (least, greatest) in enumerate(pairs):
            if not (least <= greatest and least < np.inf and greatest > -np.inf):
                raise ValueError(
                    f"`{name}` must leave room for an input, with lower ≤ upper; "
                    f"got {least} and {greatest} for channel {channel}."
                )
    return Bounds(lower, upper)


def usual_range(robot: SoftRobot, bounds: Bounds) -> Bounds:
    """The bounds, with each infinite one replaced by an input that bends the robot well.

    That input, held alone for half a second, moves the body by 15 % of its size, RMS. It is found
    by trial, since slack tendons and servos tell nothing by their derivatives. A channel that moves
    nothing takes the median size of the others.
    """
    lower, upper = np.array(bounds, float)
    if np.isfinite([lower, upper]).all():
        return bounds
    rest, count = robot.rest_state(), robot.num_actuators
    body, idle = body_at(robot, rest.y), np.clip(0.0, lower, upper)
    model = robot.discretize(_PROBE_TIME, substeps=_PROBE_STEPS)
    wanted, direction = _USUAL_MOTION * float(body.length), np.where(upper == np.inf, 1.0, -1.0)

    def motion(sizes: np.ndarray) -> np.ndarray:
        us = np.vstack([idle, idle + np.diag(direction * sizes)])
        qs = np.asarray(_after_holding(model, rest.y, _checks.as_float("us", us)))
        return np.linalg.norm(np.asarray(body.motion_per_unit) * (qs[1:] - qs[0]), axis=1)

    is_open = ~np.isfinite(upper - lower)
    sizes, seeking = np.full(count, _SMALLEST_PROBE), is_open.copy()
    while seeking.any():
        with np.errstate(divide="ignore"):
            shortfall = wanted / motion(np.where(seeking, sizes, 0.0))
        # A trial that fails gives NaN, which ends the search of its channel.
        seeking &= shortfall > 1.1
        sizes = np.where(seeking, sizes * np.minimum(shortfall, 4.0), sizes)
        seeking &= sizes < _LARGEST_PROBE
    found = is_open & (sizes < _LARGEST_PROBE)
    sizes = np.where(found, sizes, np.median(sizes[found]) if found.any() else 1.0)
    lower = np.where(np.isfinite(lower), lower, idle - sizes)
    upper = np.where(np.isfinite(upper), upper, idle + sizes)
    return Bounds(_checks.as_float("lower", lower), _checks.as_float("upper", upper))


@filtered_jit
def _after_holding(model: "DiscreteModel", y: Array, us: Array) -> Float[Array, "inputs dof"]:
    return jax.vmap(lambda u: model.step(SystemState(0.0, y), u).y[: model.robot.num_dofs])(us)


@fuse
def body_at(system: "DynamicalSystem", y: Array) -> BodySizes:
    """How far each coordinate moves the body in this state, and for how long a push lasts."""
    chain = model_of(system).chain
    return sizes_of(chain, y[: chain.num_dofs])
