"""The model inside a loop: the time of each call from Python, and the memory over many calls."""

import math
import os
import subprocess
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from .robots import LENGTH, Robot

DT, HORIZON = 0.02, 20
CALLS, LONG_RUN = 1000, 1_000_000
MEMBERS, FEW_MEMBERS = 256, 8
MARKER_NOISE = 1e-3  # m


class Stopwatch:
    """Times calls until their results are ready. The first two, which compile, do not count."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self.processor_times: list[float] = []  # of all threads, which a busy machine changes less

    def __call__(self, f: Callable, *args):
        start, used = time.perf_counter(), time.process_time()
        result = f(*args)
        for leaf in jax.tree.leaves(result):
            np.asarray(leaf)
        self.times.append(time.perf_counter() - start)
        self.processor_times.append(time.process_time() - used)
        return result

    def summary(self) -> dict:
        times, used = self.times[2:], self.processor_times[2:]
        return {"seconds": np.median(times), "worst": max(times), "processor": np.median(used)}


def control(robot: Robot) -> dict:
    """MPC leads the tip round a figure of eight, from a filter's estimate on three markers."""
    from soromox.estimation import KalmanFilter, MarkerPositions
    from soromox.planning import MPC

    hanging = robot.model.update_params(base_pose=np.sqrt([0.5, 0, 0.5, 0, 0, 0, 0]))
    model, markers = hanging.discretize(DT), MarkerPositions(LENGTH * np.arange(1, 4) / 3)

    def cost(state, u):
        wanted = jnp.array([0.15 * jnp.sin(2 * state.t), 0.075 * jnp.sin(4 * state.t), -0.54])
        return jnp.sum((robot_tip(state) - wanted) ** 2) + 1e-9 * u @ u

    robot_tip = lambda state: markers(hanging, state)[-1]
    began = time.perf_counter()
    mpc = MPC(model, cost, horizon=HORIZON, bounds=(0, 150))
    memory, building = mpc.init(), time.perf_counter() - began
    kalman = KalmanFilter(model, markers, measurement_noise=MARKER_NOISE)
    state, rng = hanging.rest_state(), np.random.default_rng(0)
    belief, replans, updates = kalman.init(state), Stopwatch(), Stopwatch()
    resident = []
    for call in range(CALLS + 2):
        u, memory = replans(mpc.act, belief.state, memory)
        state = model.step(state, u)
        z = rng.normal(np.asarray(markers(hanging, state)), MARKER_NOISE)
        belief = updates(kalman.update, belief, u, z)
        if memory.failed:
            raise RuntimeError("A replan failed.")
        if call in (CALLS // 10 + 1, CALLS + 1):
            resident.append(resident_memory())
    if not cost(state, 0 * u) < 0.005**2:
        raise RuntimeError("The tip has lost its reference.")
    return {
        "seconds": replans.summary()["seconds"],
        "compile": building + sum(replans.times[:2]),
        "replan": replans.summary(),
        "update": updates.summary(),
        "memory": resident,
    }


def vector_environment(robot: Robot) -> dict:
    """Under random actions, resets included. The bare step gets the same states and inputs."""
    import gymnasium

    from soromox.envs import Task
    from soromox.systems import SystemState

    envs = gymnasium.make_vec("soromox/Reach-v0", num_envs=MEMBERS, robot=robot.model)
    task: Task = envs.task
    bare = jax.jit(jax.vmap(lambda y, u: task.model.step(SystemState(0.0, y), u).y))
    (lower, upper), rng = np.array(task.input_range), np.random.default_rng(0)
    whole, alone = Stopwatch(), Stopwatch()
    envs.reset(seed=0)
    for _ in range(CALLS + 2):
        actions = rng.uniform(-1, 1, (MEMBERS, len(lower)))
        alone(bare, envs.episodes.state.y, lower + (upper - lower) * (actions + 1) / 2)
        if whole(envs.step, actions)[-1]["failed"].any():
            raise RuntimeError("A member failed.")
    calls = [whole.summary(), alone.summary()]
    return {"seconds": calls[0]["seconds"], "calls": calls}


def long_run(robot: Robot) -> dict:
    """The memory in use after a hundredth of a million steps of Reach-v0, and after all of them.

    The members are few, so that the calls from Python are many.
    """
    import gymnasium

    import soromox.envs  # noqa: F401

    envs = gymnasium.make_vec("soromox/Reach-v0", num_envs=FEW_MEMBERS, robot=robot.model)
    envs.reset(seed=0)
    memory, actions = [], np.zeros(envs.action_space.shape)
    for steps in (LONG_RUN // 100, LONG_RUN - LONG_RUN // 100):
        for _ in range(math.ceil(steps / FEW_MEMBERS)):
            envs.step(actions)
        memory.append(resident_memory())
    return {"memory": memory}


def resident_memory() -> int:
    """Of this process, now [bytes]. Its peak is that of compiling, and would hide a leak."""
    return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())]))
