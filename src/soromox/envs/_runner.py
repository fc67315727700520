"""A task compiled for calls from Python, for one episode or for a batch."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree, UInt32

from soromox._base import checks
from soromox.environment import Contact
from soromox.envs._camera import picture
from soromox.envs._task import Episode, Outcome, Task
from soromox.native.interface import Search, choose, filtered_jit

__all__ = ["Runner"]


def _in_its_precision(method: Callable) -> Callable:
    @functools.wraps(method)
    def call(runner: "Runner", *args: Any) -> Any:
        with jax.enable_x64(runner.is_double):
            return method(runner, *args)

    return call


class Runner:
    """A task with contact runs in double precision, whatever JAX is set to.

    In single precision the depth of a resting contact is mostly rounding, which makes the steps
    ten times slower.
    """

    def __init__(self, task: Task, is_batch: bool) -> None:
        checks.check_type("task", task, Task)
        has_contact = any(isinstance(load, Contact) for load in task.model.loads)
        self.is_double = has_contact or jax.enable_x64.value
        self._task = task = self._converted(task)
        self._reset = _compiled(_reset, task, is_batch)
        self._step = _compiled(Task.step, task, is_batch)

    @_in_its_precision
    def sizes(self) -> tuple[int, int]:
        """Of an observation and of an action."""
        _, outcome = jax.eval_shape(functools.partial(_reset, self._task), np.zeros(2, np.uint32))
        return len(outcome.observation), self._task.model.robot.num_actuators

    @_in_its_precision
    def reset(self, bits: UInt32[np.ndarray, "*members 2"]) -> tuple[Episode, Outcome]:
        """From the two words of a key."""
        return self._reset(bits)

    @_in_its_precision
    def step(self, episode: Episode, action: np.ndarray) -> tuple[Episode, Outcome]:
        return self._step(episode, checks.as_argument("action", action))

    @_in_its_precision
    def merged(self, chosen: Bool[np.ndarray, " members"], new: PyTree, old: PyTree) -> PyTree:
        return _merged(chosen, new, old)

    @_in_its_precision
    def picture(self, episode: Episode, first: Episode) -> np.ndarray:
        return picture(self._task, episode, first)

    @_in_its_precision
    def _converted(self, task: Task) -> Task:
        return jax.tree.map(lambda x: jnp.asarray(x, float) if eqx.is_inexact_array(x) else x, task)


def _compiled(method: Callable, task: Task, is_batch: bool) -> Callable:
    """It sees the user's functions as they are at each call. Any other task is a constant."""

    def call(task: Task, *args: Any) -> tuple[Episode, Outcome]:
        of_member = functools.partial(method, task)
        return (jax.vmap(of_member) if is_batch else of_member)(*args)

    if Search(task).functions:
        return functools.partial(filtered_jit(call), task)
    return jax.jit(functools.partial(call, task))


def _reset(task: Task, bits: UInt32[Array, "2"]) -> tuple[Episode, Outcome]:
    return task.reset(jax.random.wrap_key_data(bits, impl="threefry2x32"))


_merged = jax.jit(jax.vmap(choose))
