"""Markers on a robot, and their positions as measured and as predicted."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._base import checks
from soromox.analysis.statics._sequences import follow
from soromox.environment.loads.interface import as_loads
from soromox.geometry import poses
from soromox.mechanics.interface import Coordinates, Scalar, Site, as_sites, body_of
from soromox.native import fuse
from soromox.native.interface import filtered_jit
from soromox.systems import Samples, SoftRobot, SystemState
from soromox.systems.interface import check_input
from soromox.systems.statics.interface import Balance, as_vector, settle

__all__ = ["Markers", "MeasuredMotion", "MeasuredPoses"]

Positions = Float[Array, "sample marker world"]


@final
class Markers(eqx.Module):
    """Points fixed to the sections at the arc lengths `s` [m], or to a sequence of `Site`s.

    `offset` [m] has a row for each, in the frame of its section: (3,), or (2,) on a planar robot.
    """

    s: Any  # an array, or a tuple that holds sites
    offset: Float[Array, "marker world"] | None

    def __init__(
        self, s: ArrayLike | Sequence[ArrayLike | Site], offset: ArrayLike | None = None
    ) -> None:
        self.s = as_sites("s", s)
        if self.s is None:
            self.s = checks.as_shaped("s", s, ("markers",), "one arc length per marker")
            if not len(self.s):
                raise ValueError("`s` must hold at least one arc length; got none.")
            checks.check_nonnegative("s", self.s)
        self.offset = None if offset is None else checks.as_float("offset", offset)
        if self.offset is not None:
            checks.check_finite("offset", self.offset)

    def positions(self, robot: SoftRobot, q: ArrayLike) -> Float[Array, "marker world"]:
        """Where they are in the world."""
        return _positions(self._on(robot), robot, as_vector(robot, "q", q))

    def _on(self, robot: SoftRobot) -> "Markers":
        """Checked against a robot, and with an `offset`."""
        checks.check_type("robot", robot, SoftRobot)
        for place in self.s if isinstance(self.s, tuple) else (self.s,):
            body_of(robot).check_place("markers.s", place)
        shape = len(self.s), 2 if robot.is_planar else 3
        if self.offset is None:
            return Markers(self.s, np.zeros(shape))
        checks.check_shape("markers.offset", self.offset, shape, "one row per marker")
        return self


@fuse
def _positions(markers: Any, robot: SoftRobot, q: Coordinates) -> Float[Array, "marker world"]:
    g = robot.forward_kinematics_batched(q, markers.s)
    g = jax.vmap(poses.planar_pose_to_transform)(g) if robot.is_planar else g
    return g[:, :-1, -1] + jnp.sum(g[:, :-1, :-1] * markers.offset[:, None], axis=-1)


class Measurements(eqx.Module):
    """World positions of markers [m]. One with a NaN coordinate is missing, and is skipped."""

    positions: Positions
    loads: Any

    @abc.abstractmethod
    def _configurations(self, robot: SoftRobot) -> Float[Array, "sample dof"]:
        """NaN where the solver fails."""

    @abc.abstractmethod
    def _check_inputs(self, robot: SoftRobot) -> None: ...

    def predict(self, robot: SoftRobot, markers: Markers) -> Positions:
        """The `positions` according to a model; NaN where its solver fails."""
        return predict(self, robot, self._check_against(robot, markers))

    def rmse(self, robot: SoftRobot, markers: Markers) -> Scalar:
        """The root mean square distance [m] between the measured and the predicted markers."""
        seen = ~jnp.isnan(self.positions).any(axis=-1, keepdims=True)
        misses = jnp.where(seen, self.predict(robot, markers) - self.positions, 0.0)
        return jnp.sqrt(jnp.sum(misses**2) / seen.sum())

    def _check_against(self, robot: SoftRobot, markers: Markers) -> Markers:
        checks.check_type("markers", markers, Markers)
        markers = markers._on(robot)
        shape = len(self.positions), len(markers.s), 2 if robot.is_planar else 3
        checks.check_shape("positions", self.positions, shape, "samples by markers by axes")
        self._check_inputs(robot)
        as_loads(self.loads, robot)
        return markers


Data = Measurements | Sequence[Measurements]


def as_data_sets(data: Data) -> tuple[Measurements, ...]:
    sets = tuple(data) if isinstance(data, Sequence) else (data,)
    if not sets or not all(isinstance(part, Measurements) for part in sets):
        raise TypeError(
            "`data` must be `MeasuredPoses`, `MeasuredMotion` or a sequence of them; "
            f"got {[type(part).__name__ for part in sets]}."
        )
    return sets


@filtered_jit
def predict(data: Measurements, robot: SoftRobot, markers: Markers) -> Positions:
    return jax.vmap(lambda q: _positions(markers, robot, q))(data._configurations(robot))


@final
class MeasuredPoses(Measurements):
    """The `positions` of markers on a robot at rest, under each row of `u` and the `loads`.

    If they are a `sequence`, each pose follows from the one before, as in `quasi_static`.
    """

    u: Float[Array, "sample channels"]
    sequence: bool = eqx.field(static=True)

    def __init__(
        self, u: ArrayLike, positions: ArrayLike, *, loads: Any = (), sequence: bool = False
    ) -> None:
        self.sequence = checks.as_switch("sequence", sequence)
        self.positions, self.loads = _as_positions(positions), _as_loads(loads)
        self.u = checks.as_finite("u", u, (len(self.positions), "channels"), "one row per pose")

    def _check_inputs(self, robot: SoftRobot) -> None:
        shape = len(self.u), robot.num_actuators
        checks.check_shape("u", self.u, shape, "poses by actuator channels")
        check_input(robot, "u", self.u)

    def _configurations(self, robot: SoftRobot) -> Float[Array, "sample dof"]:
        if self.sequence:
            path = follow(Balance.of(robot, None, self.loads), self.u)
            return jnp.where(path.converged[:, None], path.q, np.nan)
        return jax.vmap(lambda u: _at_rest(Balance.of(robot, u, self.loads)))(self.u)


@final
class MeasuredMotion(Measurements):
    """The `positions` of markers on a moving robot at the rising times `t` [s].

    Args:
        u: A constant input, a function of time, or one row per time, joined by straight lines.
        y0: The state at the first time. By default the robot is at rest then, in its equilibrium
            under `u0` and `loads0`, which act only until that time.
        delay: [s], by which the measured motion lags behind the model's. Until the model has
            started, it is in its first state. `fit` takes it as the parameter `"delay"`.
        solver_dt, tolerance, jump_ts: As in `rollout_to`, but `tolerance` defaults to 1e-6.
    """

    t: Float[Array, " sample"]
    u: Any
    y0: Any
    u0: Any
    loads0: Any
    delay: Scalar
    _stepping: tuple = eqx.field(static=True)

    def __init__(
        self,
        t: ArrayLike,
        positions: ArrayLike,
        u: ArrayLike | Callable | None = None,
        *,
        loads: Any = (),
        y0: ArrayLike | None = None,
        u0: ArrayLike | None = None,
        loads0: Any = (),
        delay: ArrayLike = 0.0,
        solver_dt: float | None = None,
        tolerance: float | None = None,
        jump_ts: ArrayLike | None = None,
    ) -> None:
        self.positions = _as_positions(positions)
        self.t = checks.as_finite(
            "t", t, self.positions.shape[:1], "one time per row of `positions`"
        )
        if len(self.t) < 2:
            raise ValueError(f"`t` must hold at least two times; got {len(self.t)}.")
        if not checks.is_traced(self.t):
            rising = np.diff(np.asarray(self.t), prepend=-np.inf) > 0
            checks.check_entries("t", self.t, rising, "rising")
        self.delay = checks.as_finite("delay", delay, ())
        self.loads, self.loads0 = _as_loads(loads), _as_loads(loads0)
        if y0 is not None and (u0 is not None or self.loads0):
            raise ValueError("Give the first state as `y0`, or by `u0` and `loads0`; got both.")
        self.u = checks.as_pytree(u) if callable(u) else _as_optional("u", u)
        self.y0, self.u0 = _as_optional("y0", y0), _as_optional("u0", u0)
        jump_ts = _as_optional("jump_ts", jump_ts)
        jumps = None if jump_ts is None else tuple(np.ravel(jump_ts).tolist())
        solver_dt, tolerance = _as_step("solver_dt", solver_dt), _as_step("tolerance", tolerance)
        tolerance = 1e-6 if tolerance is None and solver_dt is None else tolerance
        self._stepping = ("solver_dt", solver_dt), ("tolerance", tolerance), ("jump_ts", jumps)

    def _check_inputs(self, robot: SoftRobot) -> None:
        if self.u is not None and not callable(self.u):
            shape = (len(self.t), robot.num_actuators)[-max(self.u.ndim, 1) :]
            checks.check_shape("u", self.u, shape, "one entry per actuator channel")
            check_input(robot, "u", self.u)
        if self.y0 is not None:
            checks.check_shape("y0", self.y0, (robot.state_size,), "the robot's whole state")
        as_vector(robot, "u0", self.u0, "u")
        as_loads(self.loads0, robot)

    def _configurations(self, robot: SoftRobot) -> Float[Array, "sample dof"]:
        y0, u = self.y0, self.u
        if y0 is None:
            before = Balance.of(robot, self.u0, self.loads0)
            q = _at_rest(before)
            y0 = robot.pack_state(q, jnp.zeros_like(q), before.steady(q))
        if not callable(u) and np.ndim(u) == 2:
            u = Samples(self.t, u)
        ts = jnp.where(self.t - self.delay > self.t[0], self.t - self.delay, self.t[0])
        options: Any = dict(self._stepping, save_ts=ts, loads=self.loads, throw=False)
        return robot.rollout_to(SystemState(self.t[0], y0), u, **options).y[:, : robot.num_dofs]


def _at_rest(balance: Balance) -> Coordinates:
    q, found = settle(balance, body_of(balance.robot).initial_guess(), np.True_)
    return jnp.where(found, q, np.nan)


def _as_optional(name: str, value: Any) -> Array | None:
    """Finite numbers of any shape, or None."""
    if value is None:
        return None
    array = checks.as_float(name, value)
    checks.check_finite(name, array)
    return array


def _as_step(name: str, value: Any) -> float | None:
    if value is None:
        return None
    checks.check_positive(name, checks.as_shaped(name, value, ()))
    return float(value)


def _as_positions(value: Any) -> Positions:
    positions = checks.as_shaped("positions", value, ("samples", "markers", "axes"))
    if not checks.is_traced(positions):
        valid = ~np.isinf(np.asarray(positions))
        checks.check_entries("positions", positions, valid, "finite, or NaN where missing")
    return positions


def _as_loads(loads: Any) -> tuple:
    """As a pytree of arrays. They are checked once the robot is known."""
    loads = tuple(loads) if isinstance(loads, tuple | list) else (loads,)
    return tuple(
        checks.as_pytree(load) if callable(load) else load for load in loads if load is not None
    )
