"""A task as pure functions, which `jit` and `vmap` take."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from soromox._base import checks
from soromox._base.params import copy_with
from soromox.environment import Contact
from soromox.mechanics.interface import Scalar
from soromox.native import fuse
from soromox.native.interface import choose, filtered_jit
from soromox.simulation import SystemState
from soromox.systems import DiscreteModel, SoftRobot
from soromox.systems.interface import (
    Bounds,
    as_bounds,
    as_input,
    bind_methods,
    check_model,
    impatient,
    loosened,
    time_and_state,
    usual_range,
)

__all__ = ["Episode", "Outcome", "Task", "as_range"]


class Episode(NamedTuple):
    """The robot's `state`, and the `parameters` that were drawn for it at the reset."""

    state: SystemState
    parameters: dict[str, Array]


class Outcome(NamedTuple):
    """Of a step, or of a reset.

    A step has `failed` if the action holds NaN, if the solver fails, or if the observation or the
    reward is not finite. Its reward is then zero, and the episode stays as it was.
    """

    observation: Float[Array, " entries"]
    reward: Scalar
    terminated: Bool[Array, ""]
    failed: Bool[Array, ""]
    info: dict[str, Array]


@final
class Task(eqx.Module):
    """A model, and the JAX functions that make a task of it. Each takes the episode's robot first.

    A goal belongs in `state.environment_state`, which the steps leave as it is.

    Args:
        reset: `(robot, key)` gives the first `SystemState` of an episode.
        observe: `(robot, state)` gives a vector.
        reward: `(robot, state, action)` gives a scalar, from the state after the action.
        done: `(robot, state)` tells whether the episode has ended. By default it never does.
        info: `(robot, state)` gives a dict of further numbers to report.
        input_range: `(lower, upper)`, the inputs that the actions −1 and 1 stand for. By default
            they are the actuators' bounds, or where those are infinite, inputs that bend it well.
        randomize: For some names of `robot.set`, a pair `(low, high)` between which each reset
            draws a value. Entries share one draw unless `low` or `high` is an array.
    """

    model: DiscreteModel
    input_range: Bounds
    _ranges: dict[str, tuple[Array, Array]]
    _reset: Callable
    _observe: Callable
    _reward: Callable
    _done: Callable | None
    _info: Callable | None

    def __init__(
        self,
        model: DiscreteModel,
        *,
        reset: Callable,
        observe: Callable,
        reward: Callable,
        done: Callable | None = None,
        info: Callable | None = None,
        input_range: Any = None,
        randomize: Mapping[str, Any] | None = None,
    ) -> None:
        check_model(model)
        self.model, self._ranges = model, _as_ranges(model.robot, randomize)
        self._reset, self._observe = _function("reset", reset), _function("observe", observe)
        self._reward = _function("reward", reward)
        self._done = None if done is None else _function("done", done)
        self._info = None if info is None else _function("info", info)
        self.input_range = as_range(model.robot, input_range)

    def __hash__(self) -> int:
        # Arrays have no hash, and `jax.jit(task.step)` needs one.
        return id(self)

    if not TYPE_CHECKING:
        __getattribute__ = bind_methods

    def reset(self, key: PRNGKeyArray) -> tuple[Episode, Outcome]:
        """A new episode, which the key determines."""
        return _reset(self, key)

    def step(self, episode: Episode, action: ArrayLike) -> tuple[Episode, Outcome]:
        """One `model.dt` later. The action is clipped to [−1, 1]. Nothing is reset."""
        checks.check_type("episode", episode, Episode)
        action, channels = checks.as_argument("action", action), self.model.robot.num_actuators
        checks.check_shape("action", action, (channels,), "one entry per input")
        return _step(self, episode, action)

    def robot_of(self, episode: Episode) -> Any:
        """The robot with the parameters of this episode."""
        return _with(self.model.robot, episode.parameters)

    def _outcome(self, robot: Any, state: SystemState) -> Outcome:
        """Before any reward or failure."""
        observation = self._observe(robot, state)
        observation = checks.as_shaped("observe(robot, state)", observation, ("entries",))
        info = {} if self._info is None else self._info(robot, state)
        checks.check_type("info(robot, state)", info, dict)
        no = jnp.array(False)
        return Outcome(observation, jnp.zeros(()), no, no, jax.tree.map(jnp.asarray, info))


def as_range(robot: Any, given: Any) -> Bounds:
    """A user's `input_range`, checked and finite."""
    if not robot.num_actuators:
        raise ValueError("`robot` must have an actuator for the actions to drive; it has none.")
    bounds = as_bounds("input_range", given, robot)
    if checks.is_traced(bounds):
        return bounds
    if isinstance(robot, SoftRobot):
        bounds = usual_range(robot, bounds)
    checks.check_finite("input_range", np.array(bounds))
    return bounds


def _function(name: str, value: Any) -> Callable:
    checks.check_callable(name, value)
    return checks.as_pytree(value)


def _as_ranges(robot: Any, given: Any) -> dict[str, tuple[Array, Array]]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(
            "`randomize` must be a dict such as {'density': (900, 1100)}; "
            f"got {type(given).__name__}."
        )
    checks.check_type("robot", robot, SoftRobot)
    ranges = {}
    for name, pair in given.items():
        label = f"randomize[{name!r}]"
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise ValueError(f"`{label}` must be a pair (low, high); got {pair!r}.")
        ends = [checks.as_numbers(label, end) for end in pair]
        for end in ends:
            robot.set({name: end})  # which refuses an unknown name and an invalid robot
        low, high = np.broadcast_arrays(*ends)
        checks.check_entries(label, low, low <= high, "a pair with low ≤ high")
        ranges[name] = checks.as_float(label, low), checks.as_float(label, high)
    return ranges


def _with(robot: Any, parameters: dict[str, Array]) -> Any:
    return robot.set(parameters) if parameters else robot


@filtered_jit
def _reset(task: Task, key: PRNGKeyArray) -> tuple[Episode, Outcome]:
    key, *keys = jax.random.split(key, 1 + len(task._ranges))
    parameters = {
        name: jax.random.uniform(own, low.shape, low.dtype, low, high)
        for own, (name, (low, high)) in zip(keys, task._ranges.items(), strict=True)
    }
    robot = _with(task.model.robot, parameters)
    state = task._reset(robot, key)
    t, y = time_and_state(task.model, state, "reset(robot, key)")
    u = task.input_range.idle if state.u is None else as_input(task.model, state.u)
    state = dataclasses.replace(state, t=jnp.asarray(t), y=jnp.asarray(y), u=jnp.asarray(u))
    return Episode(state, parameters), task._outcome(robot, state)


@fuse
def _step(task: Task, episode: Episode, action: Array) -> tuple[Episode, Outcome]:
    robot, (lower, upper) = task.robot_of(episode), task.input_range
    is_invalid = jnp.isnan(action).any()
    action = jnp.clip(jnp.where(is_invalid, 0.0, action), -1, 1)
    u = lower + (upper - lower) * (action + 1) / 2
    model = impatient(copy_with(task.model, robot=robot))
    if any(isinstance(load, Contact) for load in model.loads):
        model = loosened(model)  # Impacts make it too rough for a finer solution to be of use.
    state = model.step(episode.state, u)
    outcome = task._outcome(robot, state)
    reward = task._reward(robot, state, action)
    reward = checks.as_shaped("reward(robot, state, action)", reward, (), "a scalar")
    done = False if task._done is None else task._done(robot, state)
    checks.check_shape("done(robot, state)", done, (), "a single truth value")
    outcome = outcome._replace(reward=reward, terminated=jnp.asarray(done, bool))
    failed = is_invalid | ~jnp.isfinite(jnp.hstack([state.y, outcome.observation, reward])).all()
    unchanged = task._outcome(robot, episode.state)._replace(failed=failed)
    return choose(failed, (episode, unchanged), (episode._replace(state=state), outcome))
