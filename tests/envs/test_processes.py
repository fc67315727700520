"""Environments that are pickled, described in JSON, or run in other processes."""

import multiprocessing
import pickle

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv
from numpy.testing import assert_allclose
from oscillator import MODEL

from soromox.envs import Task, TaskEnv, TaskVectorEnv
from soromox.systems import SystemState

TASK = Task(
    MODEL,
    reset=lambda robot, key: SystemState(0.0, jax.random.uniform(key, (2,))),
    observe=lambda robot, state: state.y,
    reward=lambda robot, state, action: -(state.y[0] ** 2),
    input_range=([0, -1], [4, 1]),
)


def assert_a_pickled_copy_goes_on_alike(env):
    action = np.full(env.action_space.shape, 0.5, np.float32)
    env.reset(seed=3)
    env.step(action)
    copy = pickle.loads(pickle.dumps(env))
    assert data_equivalence(copy.step(action), env.step(action), exact=True)
    assert data_equivalence(copy.reset(), env.reset(), exact=True)


@pytest.mark.parametrize("make", [TaskEnv, lambda task: TaskVectorEnv(task, 2)])
def test_a_pickled_environment_goes_on_with_its_episode(make):
    assert_a_pickled_copy_goes_on_alike(make(TASK))


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", ["Swim", *(pytest.param(x, marks=pytest.mark.slow) for x in ("Reach", "Push", "Grasp"))]
)
def test_a_ready_environment_is_pickled_in_its_own_precision(name):
    with jax.enable_x64(False):
        assert_a_pickled_copy_goes_on_alike(gymnasium.make(f"soromox/{name}-v0"))


def test_a_spec_in_json_makes_the_same_environment():
    env = gymnasium.make("soromox/Swim-v0", max_episode_steps=7)
    again = gymnasium.make(EnvSpec.from_json(env.spec.to_json()))
    assert again.spec == env.spec and again.observation_space == env.observation_space


@pytest.mark.subprocess
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*ERROR")
@pytest.mark.parametrize("make", [lambda: TaskEnv(TASK), lambda: gymnasium.make("soromox/Swim-v0")])
def test_forked_workers_say_what_to_pass(make):
    envs = AsyncVectorEnv([make], context="fork")
    try:
        envs.reset_async(seed=0)
        with pytest.raises(RuntimeError, match="'context': 'spawn'"):
            envs.reset_wait(timeout=30)
    finally:
        envs.close(terminate=True)


@pytest.mark.thorough
@pytest.mark.subprocess
def test_spawned_workers_have_the_episodes_of_the_native_environment(monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_X64", "1")
    options = dict(vectorization_mode="async", vector_kwargs={"context": "spawn"})
    observations = []
    for envs in (gymnasium.make_vec("soromox/Swim-v0", **x) for x in (options, {})):
        envs.reset(seed=0)
        observations.append(envs.step(np.full(envs.action_space.shape, 0.5, np.float32))[0])
        envs.close()
    assert_allclose(*observations, rtol=1e-6, atol=1e-9)
