"""Under error control, steps in contact build on the stage that the step before has left."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.environment import Box, Capsule, Contact, Sphere
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site


def test_a_ball_rides_on_a_servo_in_few_steps():
    """A first stage of order one would shake the tray, and need about twice as many."""
    tray = RigidBody(Box([0, 0, -0.01], [0.05, 0.05, 0.01]), mass=0.2)
    ball, on_tray = RigidBody(Sphere([0, 0, 0], 0.02), mass=0.02), [0, 0, 0.02]
    robot = Assembly(
        [
            Part("tray", tray, joint=JointSpec.prismatic("z"), drive="position"),
            Part("ball", ball, on=Site("world", position=on_tray), joint=JointSpec.prismatic("z")),
        ]
    )
    lift = lambda t: 0.05 * jnp.sin(t)[None] ** 2
    options = dict(t1=3.0, save_dt=0.1, loads=Contact(self_contact=True), max_steps=300)
    path = robot.rollout_to(robot.rest_state(), lift, **options)
    assert path.y[:, 1].max() == pytest.approx(0.05, rel=0.01)
    sunk = path.y[1:, 0] - path.y[1:, 1]
    assert_allclose(sunk, sunk.mean(), atol=2e-6)


@pytest.mark.thorough
def test_a_floating_robot_that_presses_on_itself_gains_no_momentum():
    """Its centre of mass stays under a thousandth of the speed of its bars' tips."""
    hull = RigidBody(Box([0, 0, 0], [0.05, 0.04, 0.01]), mass=0.5)
    bar, hinge = RigidBody(Capsule([0, 0, 0], [0.1, 0, 0], 0.01), mass=0.1), JointSpec.revolute("z")
    left, right = (Site("hull", position=[0.07, y, 0.03]) for y in (0.03, -0.02))
    parts = [
        Part("hull", hull, joint=JointSpec.free()),
        Part("left", bar, on=left, joint=hinge, drive="force"),
        Part("right", bar, on=right, joint=hinge, drive="position"),
    ]
    robot, contact = Assembly(parts, gravity=[0, 0, 0]), Contact(self_contact=True, friction=0.5)
    u = lambda t: jnp.array([-0.02, 0.2 * jnp.sin(8 * t) ** 2])
    path = robot.rollout_to(robot.rest_state(), u, t1=1.0, loads=contact)
    q, qd, _ = robot.split_state(path.y)
    assert np.abs(contact.forces(robot, q[-1], qd[-1]).forces).max() > 0.01
    drift = np.abs(jax.vmap(robot.momentum)(q, qd)[:, 3:]).max() / 0.7  # m/s
    assert drift < 1e-3 * 0.1 * np.abs(qd[:, 6:]).max()
