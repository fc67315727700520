"""Push-v0 and Grasp-v0 under random actions, and MuJoCo's `rollout` on like scenes."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..distances import rms_distance
from ..formats import CORES
from . import hand, mujoco_side
from .clock import least_time, timed

DT = 0.02  # s, for which an action is held
MUJOCO_MEMBERS, TRIAL_MEMBERS = 16 * CORES, 4
SUBSTEPS = 1, 2, 3, 4, 6, 10, 20, 40
# The tasks choose their substeps so that the robot, without contact, stays this near its true
# motion. MuJoCo's are chosen likewise.
ACCURACY = 0.02


def our_steps(name: str, members: int) -> Iterator[dict]:
    """The time of one member's step, over a whole episode of a vector environment."""
    import gymnasium

    import soromox.envs  # noqa: F401

    envs = gymnasium.make_vec(f"soromox/{name}", num_envs=members)
    steps, rng = TASKS[name].steps, np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (steps, *envs.action_space.shape))
    envs.reset(seed=0)
    for action in actions[:2]:  # These compile.
        envs.step(action)
    envs.reset(seed=0)
    start = time.perf_counter()
    seconds, failed = timed(lambda: sum(envs.step(row)[-1]["failed"].sum() for row in actions))
    wall = time.perf_counter() - start
    count = steps * members
    yield {"seconds": seconds / count, "wall": wall / count, "members": members, "failed": failed}


def _push_contents() -> str:
    """The arm of `presets.tendon_arm`, hanging beside the cube. Only the cube meets the table."""
    angles = np.radians([90, 210, 330])
    arm = mujoco_side.limb("arm", 0.6, 0.03, 0.02 * np.c_[np.cos(angles), np.sin(angles)])
    return f"""
        <worldbody>
          <geom type="plane" size="2 2 1" pos="0 0 -0.642" contype="16" conaffinity="0"/>
          <body pos="0.0863 -0.0108 -0.597" euler="0 0 -7.1">
            <freejoint/><geom type="box" size="0.045 0.045 0.045" mass="0.0848" conaffinity="16"/>
          </body>
          <body>{arm.bodies}</body>
        </worldbody>
        <tendon>{arm.tendons}</tendon><actuator>{arm.motors}</actuator>"""


class LikeTask(NamedTuple):
    """MuJoCo's scene, with the numbers that our task chooses for its default robot."""

    contents: str
    friction: float
    tip: str
    largest_input: tuple[float, ...]
    steps: int  # of an episode


TASKS = {
    "Push-v0": LikeTask(
        contents=_push_contents(), friction=0.3, tip="arm_tip", largest_input=(49.4,) * 3, steps=150
    ),
    "Grasp-v0": LikeTask(
        contents=hand.mujoco_contents(table=0.0904, ball_radius=0.024, ball_mass=0.0087),
        friction=0.8,
        tip="finger_0_tip",
        largest_input=(0.08, 5.0, 5.0, 5.0),
        steps=100,
    ),
}


def _episodes(task: LikeTask, substeps: int, options: dict, members: int, contact: bool) -> tuple:
    """The time [s] of one episode of each member, and the tips' paths; these are NaN on failure."""
    import mujoco
    from mujoco import rollout

    model = mujoco_side.chain_model(task.contents, task.friction, task.tip, DT / substeps, options)
    shape = members, task.steps, model.nu
    inputs = np.random.default_rng(0).uniform(0, task.largest_input, shape).repeat(substeps, axis=1)
    if not contact:
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
        # The palm is held, since the error of its stiff servo alone would force steps of 1 ms.
        inputs[..., model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT] = 0
    start, workers = mujoco_side.initial_state(model), [mujoco.MjData(model) for _ in range(CORES)]
    seconds, (states, tips) = least_time(lambda: rollout.rollout(model, workers, start, inputs))
    # After a failure, `rollout` repeats the member's last state, whose first entry is the time.
    finished = np.allclose(states[:, -1, 0], task.steps * DT)
    return seconds, tips[:, ::substeps] + (0 if finished else np.nan)


def mujoco_steps(name: str) -> Iterator[dict]:
    """For each variant, the fewest substeps that are accurate and with which no member fails."""
    task, trials = TASKS[name], []
    free_motion = lambda *setting: _episodes(task, *setting, TRIAL_MEMBERS, contact=False)[1]
    reference = free_motion(200, mujoco_side.CHAIN_OPTIONS[0])
    reach = np.linalg.norm(reference - reference[:, :1], axis=-1).max()
    for options in mujoco_side.CHAIN_OPTIONS:
        for substeps in SUBSTEPS:
            error = rms_distance(free_motion(substeps, options), reference) / reach
            if not error <= ACCURACY:
                continue
            seconds, tips = _episodes(task, substeps, options, MUJOCO_MEMBERS, contact=True)
            if np.isfinite(tips).all():
                label = mujoco_side.describe(DT / substeps, options)
                each = seconds / (MUJOCO_MEMBERS * task.steps)
                trials.append({"seconds": each, "error": error, "label": label})
                yield {"trials": trials}
                break
