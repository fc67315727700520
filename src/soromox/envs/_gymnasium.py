"""A task behind Gymnasium's two interfaces."""

import os
import pickle
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

import jax
import numpy as np

from soromox._base import checks, extras
from soromox.envs._runner import Runner
from soromox.envs._task import Episode, Outcome, Task

extras.require("rl", "gymnasium")

import cloudpickle  # noqa: E402
import gymnasium  # noqa: E402
from gymnasium.utils import seeding  # noqa: E402
from gymnasium.vector import AutoresetMode  # noqa: E402
from gymnasium.vector.utils import batch_space  # noqa: E402

__all__ = ["TaskEnv", "TaskVectorEnv", "register"]

_METADATA = {"render_modes": ["rgb_array"], "render_fps": 50}
_FORKED = (
    "This process is a fork of one that has run JAX, whose threads do not survive a fork. Pass "
    "`vector_kwargs={'context': 'spawn'}` to `make_vec`, or `context='spawn'` to `AsyncVectorEnv`. "
    "Or leave `vectorization_mode` out: the default runs on all cores, in one process."
)


class _Compiled:
    """What both environments share: compiled code, which cannot move to another process."""

    _first_process: ClassVar[int | None] = None  # The first to compile a task. A fork inherits it.
    task: Task

    def _compile(self, is_batch: bool) -> None:
        _Compiled._first_process = _Compiled._first_process or os.getpid()
        self._runner = Runner(self.task, is_batch)

    @staticmethod
    def _is_forked() -> bool:
        return _Compiled._first_process not in (None, os.getpid())

    def __getstate__(self) -> tuple[bytes, bool]:
        """A task holds local functions, which only cloudpickle can write."""
        attributes = {name: x for name, x in vars(self).items() if name != "_runner"}
        return cloudpickle.dumps(attributes), self._runner.is_double

    def __setstate__(self, state: tuple[bytes, bool]) -> None:
        attributes, is_double = state
        with jax.enable_x64(is_double):  # Otherwise JAX would round the arrays as it loads them.
            vars(self).update(pickle.loads(attributes))
            self._compile(is_batch=isinstance(self, gymnasium.vector.VectorEnv))


class TaskEnv(_Compiled, gymnasium.Env):
    """One `task` as a Gymnasium environment. `episode` is its present `Episode`.

    A step that fails truncates the episode, and sets `info["failed"]`.
    """

    metadata = _METADATA

    def __init__(
        self, task: Task, *, max_episode_steps: int | None = None, render_mode: str | None = None
    ) -> None:
        self.task, self.render_mode = task, _as_render_mode(render_mode)
        self._compile(is_batch=False)
        self.observation_space, self.action_space = _spaces(self._runner)
        self.metadata = _METADATA | {"render_fps": 1 / float(task.model.dt)}
        self.episode: Episode | None = None
        self._limit, self._steps = _as_limit(max_episode_steps), 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        if self._is_forked():
            raise RuntimeError(_FORKED)
        super().reset(seed=seed)
        self.episode, outcome = self._runner.reset(_draw(self.np_random))
        self._steps, self._first = 0, self.episode
        outcome = _on_host(outcome)
        return outcome.observation, self._info(outcome)

    def step(self, action: Any) -> tuple:
        action = checks.as_numbers("action", action)
        self.episode, outcome = self._runner.step(_begun(self.episode), action)
        self._steps += 1
        outcome = _on_host(outcome)
        ends = bool(outcome.terminated), bool(outcome.failed or self._steps >= self._limit)
        return outcome.observation, float(outcome.reward), *ends, self._info(outcome)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return self._runner.picture(_begun(self.episode), self._first)

    @staticmethod
    def _info(outcome: Outcome) -> dict:
        return {name: x if x.ndim else x.item() for name, x in _reported(outcome).items()}


class TaskVectorEnv(_Compiled, gymnasium.vector.VectorEnv):
    """`num_envs` members of a `task`, stepped by one kernel on all lanes and cores.

    Member i of a reset with `seed` has the episodes of a `TaskEnv` with `seed + i`. A member whose
    step fails is truncated, and has `info["failed"]` set. `episodes` holds all of them, stacked.

    Args:
        autoreset_mode: One of Gymnasium's. By default the step after an episode's last resets it.
    """

    metadata = _METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        task: Task,
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        self.num_envs = checks.as_positive_count("num_envs", num_envs)
        self.task, self.render_mode = task, _as_render_mode(render_mode)
        self._compile(is_batch=True)
        self.single_observation_space, self.single_action_space = _spaces(self._runner)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._mode, rate = AutoresetMode(autoreset_mode), 1 / float(task.model.dt)
        self.metadata = _METADATA | {"render_fps": rate, "autoreset_mode": self._mode}
        self.episodes: Episode | None = None
        self._firsts: Episode | None = None  # Pictures are framed by the start of each episode.
        self._limit = _as_limit(max_episode_steps)
        self._generators = [seeding.np_random()[0] for _ in range(self.num_envs)]
        self._steps, self._ended = np.zeros(self.num_envs, int), np.zeros(self.num_envs, bool)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict | None = None
    ) -> tuple:
        """`options={"reset_mask": chosen}` resets only some members."""
        chosen = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs)), bool)
        checks.check_shape("reset_mask", chosen, (self.num_envs,), "one entry per member")
        if not isinstance(seed, Sequence | np.ndarray):
            super().reset(seed=seed)
            seed = [None if seed is None else seed + i for i in range(self.num_envs)]
        if len(seed) != self.num_envs:
            raise ValueError(f"`seed` must be one seed or {self.num_envs}; got {len(seed)}.")
        for i, own in enumerate(seed):
            if chosen[i] and own is not None:
                self._generators[i] = seeding.np_random(int(own))[0]
        self._restart(chosen)
        outcome = _on_host(self._outcomes)
        return outcome.observation, _masked(_reported(outcome), chosen)

    def step(self, actions: Any) -> tuple:
        actions = checks.as_numbers("actions", actions)
        shape = self.num_envs, self.task.model.robot.num_actuators
        checks.check_shape("actions", actions, shape, "a row for each member")
        if self._mode == AutoresetMode.DISABLED and self._ended.any():
            raise gymnasium.error.ResetNeeded("Reset the members that have ended, by `reset_mask`.")
        self.episodes, self._outcomes = self._runner.step(_begun(self.episodes), actions)
        self._steps += 1
        if self._ended.any():
            self._restart(self._ended)
        outcome, everyone = _on_host(self._outcomes), np.ones(self.num_envs, bool)
        truncated = outcome.failed | (self._steps >= self._limit)
        self._ended = ended = outcome.terminated | truncated
        observation, info = outcome.observation, _masked(_reported(outcome), everyone)
        if self._mode == AutoresetMode.SAME_STEP and ended.any():
            last = np.full(self.num_envs, None, object)
            for i in np.flatnonzero(ended):
                last[i] = observation[i]
            final = {"final_obs": last, "final_info": _masked(_reported(outcome), ended)}
            self._restart(ended)
            fresh = _on_host(self._outcomes)._replace(failed=outcome.failed)
            observation = fresh.observation
            info = _masked(_reported(fresh), everyone) | _masked(final, ended)
        return observation, outcome.reward, outcome.terminated, truncated, info

    def render(self) -> Any:
        """A picture of each member."""
        if self.render_mode is None:
            return None
        member = lambda i: jax.tree.map(
            lambda x: np.asarray(x)[i], (_begun(self.episodes), self._firsts)
        )
        return tuple(self._runner.picture(*member(i)) for i in range(self.num_envs))

    def _restart(self, chosen: np.ndarray) -> None:
        bits = np.zeros((self.num_envs, 2), np.uint32)
        for i in np.flatnonzero(chosen):
            bits[i] = _draw(self._generators[i])
        episodes, outcomes = self._runner.reset(bits)
        new = episodes, outcomes, episodes
        if not chosen.all():
            new = self._runner.merged(
                chosen, new, (_begun(self.episodes), self._outcomes, self._firsts)
            )
        self.episodes, self._outcomes, self._firsts = new
        self._steps, self._ended = np.where(chosen, 0, self._steps), self._ended & ~chosen


def register(name: str, make_task: Callable[..., Task], max_episode_steps: int) -> None:
    """Under `soromox/`. Keywords that are not the environment's own go to `make_task`.

    Functions are registered by their names, so that a spec can be written as JSON.
    """
    gymnasium.register(
        f"soromox/{name}",
        entry_point=f"{__name__}:make_env",
        vector_entry_point=f"{__name__}:make_vector_env",
        kwargs={"make_task": f"soromox.envs:{make_task.__name__}"},
        max_episode_steps=max_episode_steps,
    )


class _Maker:
    """An entry point. Gymnasium reads its `metadata` before it calls it."""

    def __init__(self, kind: Any) -> None:
        self.kind, self.metadata = kind, kind.metadata
        self.last_spaces: tuple[gymnasium.Space, gymnasium.Space] | None = None

    def __call__(self, make_task: str, **options: Any) -> Any:
        if _Compiled._is_forked():  # Making the task would hang.
            if self.kind is TaskEnv and self.last_spaces:
                return _ForkedEnv(*self.last_spaces)
            raise RuntimeError(_FORKED)
        names = "num_envs", "max_episode_steps", "render_mode", "autoreset_mode"
        own = {name: options.pop(name) for name in names if name in options}
        env = self.kind(pkgutil.resolve_name(make_task)(**options), **own)
        self.last_spaces = env.observation_space, env.action_space
        return env


make_env, make_vector_env = _Maker(TaskEnv), _Maker(TaskVectorEnv)


class _ForkedEnv(gymnasium.Env):
    """It refuses in `reset`, since Gymnasium's workers do not pass on an error of a constructor.

    Its spaces are those of the environment that `AsyncVectorEnv` makes just before it forks.
    """

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> NoReturn:
        raise RuntimeError(_FORKED)


def _spaces(runner: Runner) -> tuple[gymnasium.spaces.Box, gymnasium.spaces.Box]:
    """Of the observations and of the actions."""
    (observed, driven), largest = runner.sizes(), float(np.finfo(np.float32).max)
    observations = gymnasium.spaces.Box(-largest, largest, (observed,), np.float32)
    return observations, gymnasium.spaces.Box(-1, 1, (driven,), np.float32)


def _as_render_mode(mode: Any) -> str | None:
    if mode not in (None, "rgb_array"):
        raise ValueError(f"`render_mode` must be None or 'rgb_array'; got {mode!r}.")
    return mode


def _as_limit(steps: Any) -> float:
    return np.inf if steps is None else checks.as_positive_count("max_episode_steps", steps)


def _begun(episode: Episode | None) -> Episode:
    if episode is None:
        raise gymnasium.error.ResetNeeded("Call `reset` first.")
    return episode


def _draw(generator: np.random.Generator) -> np.ndarray:
    """The two words of a JAX key."""
    return generator.bit_generator.random_raw(1).view(np.uint32)


def _on_host(outcome: Outcome) -> Any:
    """Copies that the caller may write to, with the observation in single precision."""
    observation = np.array(outcome.observation, np.float32)
    return Outcome(observation, *jax.tree.map(np.array, outcome[1:]))  # type: ignore[arg-type]


def _reported(outcome: Outcome) -> dict:
    return outcome.info | {"failed": outcome.failed}


def _masked(info: dict, present: np.ndarray) -> dict:
    """With the entries `_name` that tell, in a vector environment, which members have a value."""
    return info | {f"_{name}": present.copy() for name in info}
