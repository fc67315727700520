"""Batches of robots that the GPU's kernels must serve. `CASES[name]()` gives f and its argument."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from robots import ROBOTS_AND_ASSEMBLIES, random_state

from soromox.systems import SystemState

MEMBERS = 40  # more than one block


def _start(name):
    """A robot, a state of it, and an input for each member."""
    robot, (q, qd, u) = ROBOTS_AND_ASSEMBLIES[name](), random_state(name)
    inputs = np.outer(np.linspace(0.2, 1, MEMBERS), u)
    return robot, SystemState(0.0, robot.pack_state(0.3 * q, 0.3 * qd)), inputs


def rollout(name):
    robot, start, inputs = _start(name)
    return jax.vmap(lambda u: robot.rollout_to(start, u, t1=0.05).y), inputs


def gradient():
    """By the inputs, and by a stiffness that all members share."""
    robot, start, inputs = _start("pcs")

    def loss(scale, u):
        stiffer = robot.update_params(young_modulus=scale * robot.params.young_modulus)
        return jnp.sum(stiffer.rollout_to(start, u, t1=0.05).y[-1, : robot.num_dofs] ** 2)

    return jax.vmap(lambda u: jnp.hstack(jax.grad(loss, (0, 1))(1.0, u))), inputs


def discrete(method):
    robot, start, inputs = _start("planar_pcs")
    model = robot.discretize(0.01)
    step, linearize = lambda u: model.step(start, u).y, lambda u: model.linearize(start, u)[1]
    return jax.vmap({"step": step, "linearize": linearize}[method]), inputs


def scene(name):
    """One of the sweep's, with contact or a load."""
    from sweep.scenes import SCENES

    draw = SCENES[name](np.random.default_rng(0))
    start = SystemState(0.0, draw.robot.pack_state(*np.zeros((2, draw.robot.num_dofs))))
    run = lambda u: draw.robot.rollout_to(start, u, t1=draw.duration, loads=draw.loads).y
    return jax.vmap(run), np.outer(np.linspace(0.5, 1, MEMBERS), draw.u)


def environment():
    """A step of a task, as its vector environment takes it."""
    from soromox.envs import reach_task

    task = reach_task()
    episode, _ = task.reset(jax.random.key(0))
    actions = np.random.default_rng(0).uniform(-1, 1, (MEMBERS, task.model.robot.num_actuators))
    return jax.vmap(lambda action: task.step(episode, action)[1].observation), actions


CASES = {
    **{name: functools.partial(rollout, name) for name in ROBOTS_AND_ASSEMBLIES},
    "gradient": gradient,
    **{method: functools.partial(discrete, method) for method in ("step", "linearize")},
    "environment": environment,
    "mesh": functools.partial(scene, "flat_rod_against_a_mesh"),
}
