"""A ball on a `SignedDistance` that takes a `min` or a `max`, whose gradient jumps at a crease."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.environment import Contact, PointLoad, SignedDistance, Sphere
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site

MASS, RADIUS, GRAVITY, DURATION = 0.01, 0.01, 9.81, 0.3


def travel(surface, start, force, friction):
    """How far a ball goes under a constant force."""
    ball = RigidBody(Sphere([0, 0, 0], RADIUS), mass=MASS)
    place = Site("world", position=start)
    robot = Assembly([Part("ball", ball, on=place, joint=JointSpec.free())])
    loads = Contact(SignedDistance(surface), friction=friction), PointLoad(Site("ball"), force)
    end = robot.rollout_to(robot.rest_state(), t1=DURATION, loads=loads).y[-1, : robot.num_dofs]
    return robot.forward_kinematics(end, Site("ball"))[:3, 3] - jnp.array(start)


def test_a_groove_wedges_a_ball_and_shortens_its_rolling_radius():
    cos, friction = np.sqrt(0.5), 0.3
    groove = lambda x: cos * jnp.minimum(x[2] - x[1], x[2] + x[1])

    @jax.jit
    @jax.value_and_grad
    def along(push):
        return travel(groove, [0, 0, RADIUS / cos], push * jnp.array([1.0, 0, 0]), friction)[0]

    per_acceleration = DURATION**2 / 2
    rolling = per_acceleration / (MASS * (1 + 0.4 / cos**2))
    assert_allclose(along(0.02), [0.02 * rolling, rolling], rtol=5e-3)
    sliding = 0.2 / MASS - friction * GRAVITY / cos
    assert_allclose(along(0.2), per_acceleration * np.array([sliding, 1 / MASS]), rtol=5e-3)


@pytest.mark.thorough
@pytest.mark.parametrize(("join", "slope"), [(jnp.maximum, -0.3), (jnp.minimum, 0.3)])
def test_a_derivative_includes_the_crossing_of_a_ridge_or_of_a_ramps_foot(join, slope):
    ramp = lambda x: (x[2] - slope * (x[0] - 0.02)) / np.hypot(1, slope)
    surface = lambda x: join(x[2], ramp(x))

    @jax.jit
    def end(push):
        return travel(surface, [0, 0, RADIUS], jnp.array([push, 0.01, 0]), 0.0)[::2]

    assert end(0.02)[0] > 0.03
    difference = (end(0.0202) - end(0.0198)) / 0.0004
    assert_allclose(jax.jacfwd(end)(0.02), difference, rtol=0.02)
