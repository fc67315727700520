"""Inner forces cannot move a floating robot: its momentum changes by the outer impulse alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS

from soromox.environment import Box, Capsule, PointLoad
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site, SystemState

HULL = RigidBody(Box([0.01, 0.02, 0], [0.05, 0.04, 0.03]), mass=0.5)
BAR = RigidBody(Capsule([0, 0, 0], [0.1, 0, 0], 0.01), mass=0.1)
JERKS = np.random.default_rng(0).uniform(-0.5, 0.5, (25, 2))


def craft(joint, gravity=(0, 0, 0)):
    def servo(name, on, axis):
        site = Site(on, position=[0.1, 0, 0])
        return Part(name, BAR, on=site, joint=JointSpec.revolute(axis), drive="position")

    parts = [Part("hull", HULL, joint=joint), servo("a", "hull", "z"), servo("b", "a", "y")]
    return Assembly(parts, gravity=gravity)


def centres_and_momenta(robot, path):
    q, qd, _ = robot.split_state(path.y)
    return np.array(jax.vmap(robot.center_of_mass)(q)), np.array(jax.vmap(robot.momentum)(q, qd))


def test_a_craft_that_jerks_its_servos_falls_as_a_stone():
    robot = craft(JointSpec.free(), gravity=[0, 0, -9.81])
    u = lambda t: jnp.asarray(JERKS)[(t / 0.02).astype(int)]
    coarse = robot.discretize(0.02, substeps=1).rollout(robot.rest_state(), JERKS)
    for path in (robot.rollout_to(robot.rest_state(), u, t1=0.5), coarse):
        centres, momenta = centres_and_momenta(robot, path)
        assert_allclose(centres - centres[0], np.outer(path.t**2 / 2, [0, 0, -9.81]), atol=1e-10)
        assert_allclose(momenta[:, 3:], np.outer(0.7 * path.t, [0, 0, -9.81]), atol=1e-10)
        assert_allclose(momenta[:, :3], np.cross(centres, momenta[:, 3:]), atol=1e-10)


@pytest.mark.parametrize(
    ("joint", "kept"),
    [
        (JointSpec.planar("xy"), [2, 3, 4]),
        (JointSpec.prismatic("x"), [3]),
        pytest.param(JointSpec.revolute("z"), [2], marks=pytest.mark.thorough),
        pytest.param(JointSpec.spherical(), [0, 1, 2], marks=pytest.mark.thorough),
    ],
)
def test_servos_give_no_momentum_along_any_passive_base(joint, kept):
    robot = craft(joint)
    path = robot.discretize(0.02, substeps=1).rollout(robot.rest_state(), JERKS)
    assert_allclose(centres_and_momenta(robot, path)[1][:, kept], 0, atol=1e-10)


@pytest.mark.thorough
def test_a_floating_rod_gains_the_impulse_of_a_load_and_none_from_its_tendons():
    robot = ROBOTS["pcs"]().update_params(gravity=[0, 0, 0]).floating()
    force, pulls = (
        np.array([0.01, 0.02, -0.03]),
        np.outer(JERKS[:, 0] > 0, np.eye(robot.num_actuators)[0]),
    )
    model = robot.discretize(0.02, substeps=1, loads=PointLoad(Site("body"), force))
    path = model.rollout(robot.rest_state(), pulls)
    assert_allclose(centres_and_momenta(robot, path)[1][:, 3:], np.outer(path.t, force), atol=1e-10)


@pytest.mark.thorough
def test_the_derivatives_of_coarse_steps_include_the_correction():
    robot = craft(JointSpec.free())
    y = np.random.default_rng(1).uniform(-0.3, 0.3, robot.state_size)

    def after(x):
        model = robot.set({"hull.mass": x[0]}).discretize(0.02, substeps=1)
        return model.step(SystemState(0.0, y), x[1:]).y

    x = np.array([0.5, 0.3, -0.2])
    differences = np.array([after(x + 1e-5 * e) - after(x - 1e-5 * e) for e in np.eye(3)]).T / 2e-5
    B = robot.discretize(0.02, substeps=1).linearize(SystemState(0.0, y), x[1:])[1]
    assert_allclose(B, differences[:, 1:], rtol=1e-5, atol=1e-5)
    for mode in (jax.jacfwd, jax.jacrev):
        assert_allclose(mode(after)(x), differences, rtol=1e-5, atol=1e-5)
