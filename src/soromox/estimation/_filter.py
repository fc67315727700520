"""The extended Kalman filter of a robot in discrete time."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._base import checks
from soromox._base.printing import fields_text
from soromox.estimation._kalman import Correction, Gaussian, corrected, smoothed, transformed
from soromox.estimation._sensors import Sensor, as_sensor
from soromox.estimation._unknowns import Forces, Parameters
from soromox.mechanics.interface import Model, Scalar, StateVector
from soromox.native import fuse
from soromox.native.interface import filtered_jit, map_over
from soromox.simulation import SystemState
from soromox.systems import DiscreteModel, SoftRobot
from soromox.systems.interface import (
    as_input,
    bind_methods,
    body_at,
    check_model,
    linearized_step,
    model_of,
    time_and_state,
)

__all__ = ["Belief", "KalmanFilter"]

_STRAY = 0.004  # the share of its size by which the body strays from the model, by default
_FIRST_DOUBT = 5.0  # how many times as far it may be off at the start
_LONGEST_PUSH = 0.1  # [s]
_FIRST_FORCES = 3.0  # the standard deviation of a force at the start, over its usual size


class Belief(eqx.Module):
    """What a filter knows.

    Attributes:
        covariance: Of the state `y`, the parameters and the forces, in that order. A parameter
            that must stay positive enters as its logarithm.
        parameters: Their values, by the names that the filter was given.
        forces: [N] in world axes, a row for each of its `unknown_loads`.
    """

    state: SystemState
    covariance: Float[Array, "n n"]
    parameters: dict[str, Array]
    forces: Float[Array, "places world"]
    _theta: Float[Array, " entries"]

    def __repr__(self) -> str:
        return fields_text(self, state="", covariance="", parameters="", forces="N")


@final
class KalmanFilter(eqx.Module):
    """An extended Kalman filter over the state, and over parameters and forces that drift.

    Args:
        measure: A `Sensor`, a JAX function `measure(robot, state)`, or a list of them. The readings
            of a list are flattened and joined.
        measurement_noise: Standard deviations: one for all, one for each entry of a reading, or
            for a list one item for each sensor.
        process_noise: The standard deviation that each step adds to y: one for all, or one for
            each entry. By default it follows from how far each coordinate moves the body.
        parameters: Names or `Parameter`s, as for `fit`. A `spread` is the doubt at the start, by
            default 30 %.
        unknown_loads: The places, arc lengths or `Site`s, at which unknown forces act.
        parameter_drift: How far a parameter may wander in a second, as a share of its `spread`.
        force_drift: How far a force may wander in a second [N], for all places or for each. By
            default it is a force that would move its place by a tenth of the robot's length.
    """

    model: DiscreteModel
    _sensors: tuple[Sensor, ...]
    _is_list: bool = eqx.field(static=True)
    _measurement_noise: tuple[Array, ...]  # one for each sensor, or one for them all
    _process_noise: Array
    _drift: Float[Array, " unknowns"]  # of the parameters and the forces, in one step
    _parameters: Parameters | None
    _forces: Forces | None

    def __init__(
        self,
        model: DiscreteModel,
        measure: Callable | Sequence[Callable],
        *,
        measurement_noise: Any,
        process_noise: ArrayLike | None = None,
        parameters: Any = (),
        unknown_loads: Any = (),
        parameter_drift: float = 0.02,
        force_drift: ArrayLike | None = None,
    ) -> None:
        check_model(model)
        self.model, robot = model, model.robot
        self._is_list = isinstance(measure, Sequence)
        self._sensors = tuple(
            map(as_sensor, measure if isinstance(measure, Sequence) else [measure])
        )
        if not self._sensors:
            raise ValueError("`measure` must hold at least one sensor; got none.")
        self._measurement_noise = _as_noises(measurement_noise, len(self._sensors), self._is_list)
        if process_noise is None:
            process_noise = _stray(robot, model.dt)
        self._process_noise = checks.as_float("process_noise", process_noise)
        checks.check_nonnegative("process_noise", self._process_noise)
        self._parameters = Parameters.of(robot, parameters)
        self._forces = Forces.of(robot, unknown_loads)
        self._drift = self._drifts(parameter_drift, force_drift) * jnp.sqrt(model.dt)

    def __check_init__(self) -> None:
        if size := getattr(self.model.robot, "state_size", None):
            self._check_sizes(size)

    def __hash__(self) -> int:
        # Arrays have no hash, and `jax.jit(filter.update)` needs one.
        return id(self)

    if not TYPE_CHECKING:
        __getattribute__ = bind_methods

    def init(self, state: SystemState, spread: ArrayLike | None = None) -> Belief:
        """The belief that the robot is near this state.

        `spread` is the standard deviation of y, for all entries or for each. By default the body
        may be off by 2 % of its size along its softest coordinate.
        """
        t, y = time_and_state(self.model, state)
        self._check_sizes(len(y))
        if spread is None:
            spread = _FIRST_DOUBT * _stray(self.model.robot, _LONGEST_PUSH)
        spreads = [checks.broadcast("spread", spread, len(y), "entry of y")]
        checks.check_nonnegative("spread", spreads[0])
        if self._parameters is not None:
            spreads.append(self._parameters.spread)
        if self._forces is not None:
            spreads.append(_FIRST_FORCES * self._forces.size.ravel())
        mean = jnp.pad(y, (0, len(self._drift)))
        first = Gaussian(mean, jnp.diag(jnp.concatenate(spreads) ** 2))
        return _belief(self, t, as_input(self.model, state.u), first)

    def update(self, belief: Belief, u: ArrayLike | None, z: ArrayLike) -> Belief:
        """The belief one step later: `u` was held over that step, and `z` was read at its end.

        Entries of `z` that are NaN are skipped. If the step fails, the belief is NaN.
        """
        return _update(self, belief, as_input(self.model, u), _as_readings("z", z))

    def smooth(self, belief: Belief, us: ArrayLike, zs: ArrayLike) -> Belief:
        """The belief at each row of `zs`, from the readings both before and after it.

        The rows of `us` and `zs` are what `update` would take, step by step, from `belief`.
        """
        zs = _as_readings("zs", zs)
        if not zs.ndim:
            raise ValueError("`zs` must have a row for each step; got a single number.")
        shape = len(zs), self.model.robot.num_actuators
        us = checks.as_finite("us", us, shape, "one input for each row of `zs`")
        return _smooth(self, self._checked(belief), us, zs)

    def model_for(self, belief: Belief) -> DiscreteModel:
        """The model with the belief's parameters, and with its forces as further loads."""
        return _model_for(self, self._checked(belief))

    def _drifts(self, of_parameters: Any, of_forces: Any) -> Float[Array, " unknowns"]:
        share = checks.as_shaped("parameter_drift", of_parameters, ())
        checks.check_nonnegative("parameter_drift", share)
        drifts = [jnp.zeros(0) if self._parameters is None else share * self._parameters.spread]
        if self._forces is not None:
            size = self._forces.size
            if of_forces is not None:
                of_forces = checks.broadcast("force_drift", of_forces, len(size), "place")
                checks.check_nonnegative("force_drift", of_forces)
                size = jnp.broadcast_to(of_forces[:, None], size.shape)
            drifts.append(size.ravel())
        elif of_forces is not None:
            raise ValueError("`force_drift` needs `unknown_loads`; got none.")
        return jnp.concatenate(drifts)

    def _check_sizes(self, state_size: int) -> None:
        checks.broadcast("process_noise", self._process_noise, state_size, "entry of y")
        blank = lambda *shape: jax.ShapeDtypeStruct(shape, self.model.dt.dtype)
        noise = lambda *at: self._noise(self._readings(self.model, SystemState(*at)))
        jax.eval_shape(noise, blank(), blank(state_size), blank(self.model.robot.num_actuators))

    def _checked(self, belief: Any) -> Belief:
        checks.check_type("belief", belief, Belief)
        _, y = time_and_state(self.model, belief.state, "belief.state", must_be_finite=False)
        size = len(y) + len(self._drift)
        checks.check_shape("belief.covariance", belief.covariance, (size, size), "as from `init`")
        return belief

    def _split(self, unknowns: Float[Array, " unknowns"]) -> tuple[Array, Array]:
        """θ, and the forces."""
        if self._forces is None:
            axes = 2 if getattr(self.model.robot, "is_planar", False) else 3
            return unknowns, jnp.zeros((0, axes))
        theta, forces = jnp.split(unknowns, [len(unknowns) - self._forces.size.size])
        return theta, forces.reshape(self._forces.size.shape)

    def _model_at(self, unknowns: Float[Array, " unknowns"]) -> DiscreteModel:
        (theta, forces), model = self._split(unknowns), self.model
        model = model if self._parameters is None else self._parameters.applied(model, theta)
        return model if self._forces is None else self._forces.applied(model, forces)

    def _readings(self, model: DiscreteModel, state: SystemState) -> list[Array]:
        return [sensor.read(model.robot, state, model.loads) for sensor in self._sensors]

    def _noise(self, readings: list[Array]) -> Float[Array, " m"]:
        """One standard deviation for each entry of the joined readings."""
        if len(self._measurement_noise) != len(readings):
            readings = [_joined(readings)]

        def spread_out(noise: Array, reading: Array) -> Array:
            if noise.shape == (reading.size,):
                return noise
            try:
                return jnp.broadcast_to(noise, reading.shape)
            except ValueError:
                raise ValueError(
                    "`measurement_noise` must be a scalar or have the shape of its reading, "
                    f"{reading.shape}; got {noise.shape}."
                ) from None

        return _joined(list(map(spread_out, self._measurement_noise, readings)))

    def _innovation(self, z: Array, readings: list[Array]) -> Float[Array, " m"]:
        sizes = [reading.size for reading in readings]
        shape = (sum(sizes),) if self._is_list else readings[0].shape
        if z.shape != (sum(sizes),):
            checks.check_shape("z", z, shape, "like what `measure` gives")
        parts = zip(
            self._sensors, jnp.split(z.ravel(), np.cumsum(sizes)[:-1]), readings, strict=True
        )
        return _joined([sensor.difference(own.reshape(h.shape), h) for sensor, own, h in parts])


def _as_noises(given: Any, count: int, is_list: bool) -> tuple[Array, ...]:
    for_each = is_list and isinstance(given, Sequence) and len(given) == count
    noises = tuple(
        checks.as_float("measurement_noise", x) for x in (given if for_each else [given])
    )
    for noise in noises:
        checks.check_positive("measurement_noise", noise)
    return noises


def _as_readings(name: str, given: Any) -> Array:
    z = checks.as_argument(name, given)
    if not checks.is_traced(z):
        checks.check_entries(name, z, ~np.isinf(np.asarray(z)), "finite, or NaN where missing")
    return z


def _joined(readings: list[Array]) -> Float[Array, " m"]:
    return jnp.concatenate([reading.ravel() for reading in readings])


def _stray(robot: Any, duration: ArrayLike) -> StateVector:
    """How far each entry of y strays from the model in that time, by default.

    Each coordinate feels white noise as a force, which accelerates the body equally whatever the
    coordinate. A push lasts only until the springs and dampers stop it, so a stiff strain hardly
    moves, and the softest coordinate keeps the body astir by `_STRAY` of its size. The states of
    actuators get no noise.
    """
    if not isinstance(robot, SoftRobot):
        return _STRAY * jnp.sqrt(duration / _LONGEST_PUSH)
    y = robot.rest_state().y
    body = body_at(robot, y)
    is_free = body.error_lifetime >= 10 * _LONGEST_PUSH
    longest = jnp.max(jnp.where(is_free & ~is_free.all(), 0.0, body.error_lifetime))
    longest = jnp.minimum(longest, _LONGEST_PUSH)
    lasting = jnp.minimum(body.error_lifetime, jnp.minimum(duration, longest))
    speed = _STRAY * body.length / longest * jnp.sqrt(lasting / longest)
    of_qd = jnp.where(body.motion_per_unit > 0, speed / body.motion_per_unit, 0.0)
    return robot.pack_state(lasting * of_qd, of_qd)


def _gaussian(belief: Belief) -> Gaussian:
    mean = jnp.concatenate([belief.state.y, belief._theta, belief.forces.ravel()])
    return Gaussian(mean, belief.covariance)


@filtered_jit
def _belief(kalman: KalmanFilter, t: Scalar, u: Array, estimate: Gaussian) -> Belief:
    y, unknowns = jnp.split(estimate.mean, [len(estimate.mean) - len(kalman._drift)])
    (theta, forces), values = kalman._split(unknowns), {}
    if (parameters := kalman._parameters) is not None:
        theta = jnp.clip(theta, parameters.lower, parameters.upper)
        values = parameters.values(kalman.model, theta)
    return Belief(SystemState(t, y, u), estimate.covariance, values, forces, theta)


@filtered_jit
def _model_for(kalman: KalmanFilter, belief: Belief) -> DiscreteModel:
    return kalman._model_at(_gaussian(belief).mean[len(belief.state.y) :])


@fuse
def _advance(
    kalman: KalmanFilter, belief: Belief, u: Array, z: Array
) -> tuple[Belief, Float[Array, "n n"], Correction]:
    """The next belief, and for the smoother the derivative of the step and the correction."""
    (x, P), t, n = _gaussian(belief), belief.state.t, len(belief.state.y)
    y, unknowns = jnp.split(x, [n])

    # As further inputs, the unknowns share the factorisations of the step's own derivatives.
    def system(t: Scalar, held: Array) -> tuple[Model, Array]:
        model = kalman._model_at(held[len(u) :])
        return model_of(model.robot, model.loads), held[: len(u)]

    y, A, B = linearized_step(kalman.model, system, t, y, jnp.concatenate([u, unknowns]))
    t += kalman.model.dt
    F = jnp.vstack([jnp.hstack([A, B[:, len(u) :]]), np.eye(len(x))[n:]])
    noise = jnp.concatenate([jnp.broadcast_to(kalman._process_noise, (n,)), kalman._drift])
    prior = Gaussian(jnp.concatenate([y, unknowns]), transformed(P, F) + jnp.diag(noise**2))

    def readings(x: Array) -> list[Array]:
        return kalman._readings(kalman._model_at(x[n:]), SystemState(t, x[:n], u))

    predicted = readings(prior.mean)
    slope = lambda change: _joined(jax.jvp(readings, (prior.mean,), (change,))[1])
    H, innovation = map_over(slope, jnp.eye(len(x))).T, kalman._innovation(z, predicted)
    posterior, correction = corrected(prior, innovation, H, kalman._noise(predicted))
    # Only a missing reading may be skipped, and not a prediction that has failed.
    is_lost = jnp.any(jnp.isnan(_joined(predicted)) & ~jnp.isnan(z.ravel()))
    posterior = posterior._replace(mean=jnp.where(is_lost, np.nan, posterior.mean))
    return _belief(kalman, t, u, posterior), F, correction


@filtered_jit
def _update(kalman: KalmanFilter, belief: Belief, u: Array, z: Array) -> Belief:
    # Here the belief's shapes are checked once for each compilation, and not in every call.
    return _advance(kalman, kalman._checked(belief), u, z)[0]


@filtered_jit
def _smooth(kalman: KalmanFilter, belief: Belief, us: Array, zs: Array) -> Belief:
    def step(belief: Belief, row: tuple[Array, Array]) -> tuple:
        belief, F, correction = _advance(kalman, belief, *row)
        return belief, (belief.state.t, _gaussian(belief), F, correction)

    rows: tuple[Array, Gaussian, Array, Correction] = jax.lax.scan(step, belief, (us, zs))[1]
    return jax.vmap(_belief, (None, 0, 0, 0))(kalman, rows[0], us, smoothed(*rows[1:]))
