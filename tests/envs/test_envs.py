"""Tasks, and the Gymnasium environments made of them."""

import subprocess
import sys
import warnings

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose, assert_array_equal
from oscillator import MODEL
from robots import rod_a, tendons

from soromox import native, presets
from soromox.analysis import inverse_statics
from soromox.envs import Task, TaskEnv, TaskVectorEnv, grasp_task, push_task, reach_task, swim_task
from soromox.systems import SystemState

NAMES = ["Reach", "Push", "Swim", "Grasp"]
ROD = rod_a(planar=True, actuators=tendons((0.005, 0), (-0.005, 0)))
FUNCTIONS = dict(
    reset=lambda robot, key: SystemState(0.0, jax.random.uniform(key, (2,), minval=-0.5)),
    observe=lambda robot, state: state.y,
    reward=lambda robot, state, action: -(state.y[0] ** 2),
    done=lambda robot, state: state.y[0] > 0.35,
    info=lambda robot, state: {"time": state.t},
)
TASK = Task(MODEL, **FUNCTIONS, input_range=([0, -1], [4, 1]))


def test_a_task_is_its_model_under_scaled_actions():
    episode, _ = TASK.reset(jax.random.key(0))
    following, outcome = jax.jit(TASK.step)(episode, np.array([0.5, -7.0]))
    expected = MODEL.step(episode.state, [3.0, -1.0]).y
    assert_allclose([following.state.y, outcome.observation], [expected] * 2, 1e-12)
    assert_allclose(outcome.reward, -(expected[0] ** 2))
    assert [report.native for report in native.explain(TASK.step, episode, np.zeros(2))] == [True]


@pytest.mark.slow
def test_a_reward_has_its_derivative():
    episode, _ = TASK.reset(jax.random.key(0))
    reward = lambda a: TASK.step(episode, jnp.array([a, 0.0]))[1].reward
    assert_allclose(jax.grad(reward)(0.3), (reward(0.301) - reward(0.299)) / 0.002, 1e-6)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_vector_environment_is_gymnasiums_own_over_single_ones(mode):
    """With members that end, run out of time and fail, each at times of its own."""
    ours = TaskVectorEnv(TASK, 3, max_episode_steps=7, autoreset_mode=mode)
    theirs = SyncVectorEnv([lambda: TaskEnv(TASK, max_episode_steps=7)] * 3, autoreset_mode=mode)
    assert_allclose(ours.reset(seed=5)[0], theirs.reset(seed=5)[0], 1e-6)
    actions, ends = np.random.default_rng(0).uniform(-1, 1, (30, 3, 2)), 0
    actions[1:3, 2, 0] = np.nan
    resets, failures = np.zeros(3, bool), 0
    for action in actions:
        (*found, info), (*expected, their_info) = ours.step(action), theirs.step(action)
        for a, b in zip(found, expected, strict=True):
            assert_allclose(a, b, 1e-6)
        assert info.keys() == their_info.keys()
        assert_allclose(info["time"], their_info["time"])
        if "final_obs" in info:
            last = (np.stack(x["final_obs"][x["_final_obs"]]) for x in (info, their_info))
            assert_allclose(*last, 1e-6)
        # A step that resets a member ignores its action.
        assert_array_equal(info["failed"], np.isnan(action).any(axis=1) & ~resets)
        assert found[3][info["failed"]].all()
        resets = (found[2] | found[3]) & (mode == AutoresetMode.NEXT_STEP)
        ends, failures = ends + np.sum(found[2:], axis=1), failures + info["failed"].sum()
    assert ends.min() > 1 and failures > 0


def test_members_are_reset_by_hand_if_asked():
    envs = TaskVectorEnv(TASK, 3, max_episode_steps=1, autoreset_mode="Disabled")
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.step(np.zeros((3, 2)))
    envs.reset(seed=0)
    before = envs.step(np.zeros((3, 2)))[0]
    after, _ = envs.reset(options={"reset_mask": np.array([True, False, False])})
    assert_array_equal((after == before).all(axis=1), [False, True, True])
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.step(np.zeros((3, 2)))


def episode_of(env, seed):
    first = env.reset(seed=seed)
    actions = np.random.default_rng(0).uniform(-1, 1, (5, *env.action_space.shape))
    return first, *map(env.step, actions)


def assert_conforms(env, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        check_env(env.unwrapped, **options)
    assert data_equivalence(episode_of(env, 1), episode_of(env, 1), exact=True)
    assert not data_equivalence(episode_of(env, 1), episode_of(env, 2))


def test_a_task_of_ones_own_conforms():
    assert_conforms(TaskEnv(TASK, max_episode_steps=7), skip_render_check=True)


@pytest.mark.slow
def test_reach_takes_a_robot_and_randomises_it():
    options = dict(robot=ROD, input_range=(0, 5), randomize={"young_modulus": (8e5, 1.2e6)})
    env = gymnasium.make("soromox/Reach-v0", **options)
    assert_conforms(env, skip_render_check=True)
    moduli = []
    for seed in range(20):
        env.reset(seed=seed)
        start = env.unwrapped.episode
        moduli.append(start.parameters["young_modulus"])
    assert 8e5 <= min(moduli) < 9e5 and 1.1e6 < max(moduli) <= 1.2e6
    for _ in range(100):
        *_, truncated, _ = env.step(np.array([1.0, -1.0]))
    # Under a pure moment the rod settles on an arc, with the modulus of this episode.
    bending_stiffness = moduli[-1] * np.pi * 0.01**4 / 4
    assert truncated
    assert_allclose(env.unwrapped.episode.state.y[0], 5 * 0.005 / bending_stiffness, 0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_environment_conforms_and_draws(name):
    env = gymnasium.make(f"soromox/{name}-v0", render_mode="rgb_array")
    assert_conforms(env)
    assert env.render().shape == (480, 640, 3) and env.render().std() > 5


@pytest.mark.slow
def test_make_vec_is_native_and_its_targets_can_be_reached():
    # With its own damping, it would ring for far longer than an episode.
    robot = presets.nitinol_robot().update_params(material_damping_coefficient=1e9)
    envs = gymnasium.make_vec("soromox/Reach-v0", num_envs=4, robot=robot)
    assert isinstance(envs, TaskVectorEnv)
    envs.reset(seed=0)
    lower, upper = envs.task.input_range
    targets = envs.episodes.state.environment_state["target"]
    us = np.array([inverse_statics(robot, target).u for target in targets])
    for _ in range(99):
        info = envs.step(2 * (us - lower) / (upper - lower) - 1)[-1]
    assert np.ptp(targets, axis=0).max() > 0.02 and info["distance"].max() < 1e-3


def played(task, actions):
    episode, outcome = task.reset(jax.random.key(0))
    outcomes = jax.lax.scan(task.step, episode, actions)[1]
    assert not outcomes.failed.any()
    return outcome.info, outcomes


@pytest.mark.thorough
def test_the_cube_stays_until_it_is_pushed():
    task = push_task()
    first, idle = played(task, -np.ones((20, 3)))
    assert_allclose(idle.info["distance"], first["distance"], atol=1e-4)
    ramp = np.linspace(0, 1, 40)[:, None]
    nearest = min(played(task, 2 * ramp * pull - 1)[1].info["distance"].min() for pull in np.eye(3))
    assert nearest < 0.6 * first["distance"]


@pytest.mark.slow
def test_closing_and_lifting_the_hand_raises_the_ball():
    lift = np.clip(np.arange(70) / 40 - 0.5, 0, 1)[:, None]
    _, outcomes = played(grasp_task(), np.hstack([1.25 * lift - 1, np.full((70, 3), 0.6)]))
    assert outcomes.info["height"][-1] > 0.04 and outcomes.reward[-1] > outcomes.reward[0] + 1


@pytest.mark.slow
def test_a_ball_that_slips_in_a_jerky_lift_follows_its_true_path():
    """The palm's servo jumps by 3 mm in each step."""
    k = np.arange(40)[:, None]
    actions = np.hstack([np.clip((k - 27) / 12, -1, 0.4), np.tile(np.minimum(k / 5 - 1, 0.6), 3)])
    heights = lambda task: played(task, actions)[1].info["height"]
    converged = heights(grasp_task(substeps=800))
    assert_allclose(heights(grasp_task()), converged, atol=0.02 * converged.max())


@pytest.mark.slow
def test_a_wave_towards_the_tail_is_rewarded_and_its_reverse_is_not():
    task, t = swim_task(), 0.02 * np.arange(150)[:, None]
    wave = lambda way: np.tanh(2 * t) * np.sin(2 * np.pi * (1.5 * t - way * np.arange(4) / 5))
    forward, backward = (played(task, wave(way))[1] for way in (1, -1))
    assert forward.info["travel"][-1] > 0.1 and backward.info["travel"][-1] < -0.1
    assert_allclose(0.02 * 0.4 * forward.reward.sum(), forward.info["travel"][-1], 0.02)


@pytest.mark.slow
@pytest.mark.subprocess
def test_tasks_need_no_gymnasium_and_environments_say_how_to_get_it():
    code = "import sys; sys.modules['gymnasium'] = None; "
    code += "from soromox import envs; print(envs.Task); envs.TaskEnv"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Task" in result.stdout and 'pip install ".[rl]"' in result.stderr


def step_with(**changes):
    task = Task(MODEL, **FUNCTIONS | changes, input_range=(0, 1))
    return task.step(task.reset(jax.random.key(0))[0], np.zeros(2))


def on_rod(**options):
    return Task(ROD.discretize(0.02), **FUNCTIONS, input_range=(0, 1), **options)


@pytest.mark.parametrize(
    ("call", "error", "word"),
    [
        (lambda: Task(MODEL, **FUNCTIONS), ValueError, "`input_range`"),
        (lambda: Task(MODEL, **FUNCTIONS, input_range=(1, 0)), ValueError, "`input_range`"),
        (lambda: step_with(reward=None), TypeError, "`reward`"),
        (lambda: step_with(reward=lambda robot, state, action: action), ValueError, "`reward"),
        (lambda: step_with(observe=lambda robot, state: state.t), ValueError, "`observe"),
        (lambda: step_with(reset=lambda robot, key: np.zeros(2)), TypeError, "`reset"),
        (lambda: on_rod(randomize={"young_modulus": (2e6, 1e6)}), ValueError, "`randomize"),
        (lambda: on_rod(randomize={"young_modulus": (-1, 1)}), ValueError, "young_modulus"),
        (lambda: on_rod(randomize={"weight": (1, 2)}), ValueError, "'weight'"),
        (lambda: TaskEnv(TASK, render_mode="human"), ValueError, "`render_mode`"),
        (lambda: TaskVectorEnv(TASK, 3).step(np.zeros(2)), ValueError, "`actions`"),
        (lambda: reach_task("arm"), TypeError, "`robot`"),
        (lambda: push_task(ROD), ValueError, "`robot`"),
        (lambda: grasp_task(ROD), TypeError, "`robot`"),
    ],
)
def test_bad_arguments_are_named(call, error, word):
    with pytest.raises(error, match=word):
        call()
