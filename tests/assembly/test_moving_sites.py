"""A loop joint's site in the world may move with time."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import soromox
from soromox import analysis, presets
from soromox.environment import PointLoad, Sphere
from soromox.geometry import so3
from soromox.systems import (
    Assembly,
    JointSpec,
    LoopJoint,
    Part,
    RigidBody,
    Samples,
    Site,
    SystemState,
)

MASS, RADIUS, GRAVITY = 0.3, 0.05, np.array([0, 0, -9.81])
BALL = Part("ball", RigidBody(Sphere([0, 0, 0], RADIUS), mass=MASS), joint=JointSpec.free())
CORNERS = Samples([1.0, 1.2, 1.4], [[0, 0, 0], [0.1, 0, 0], [0, 0, 0]])


def shift(t, reach=0.1):
    return reach * (1 - jnp.cos(5 * t)) * jnp.array([1.0, -0.5, 2.0])


def turn(t):
    return jnp.array([t**2, -0.5 * t**3, 0.8 * t**2])


def carried(position=shift, rotation=turn):
    clamp = Site("world", position=position, rotation=rotation)
    return Assembly([BALL], loops=[LoopJoint(clamp, Site("ball"))])


def test_a_welded_ball_follows_the_site_and_takes_the_wrench_of_newton_and_euler():
    robot = carried()
    path = robot.rollout_to(robot.rest_state(), t1=0.8, save_dt=0.1)
    q, qd, _ = robot.split_state(path.y)
    assert_allclose(q, np.hstack([jax.vmap(turn)(path.t), jax.vmap(shift)(path.t)]), atol=1e-7)

    t, h = 0.8, 1e-4
    at = lambda t: Rotation.from_rotvec(np.array(turn(t)))
    omega = lambda t: (at(t + h) * at(t - h).inv()).as_rotvec() / (2 * h)
    moment = 0.4 * MASS * RADIUS**2 * (omega(t + h) - omega(t - h)) / (2 * h)
    force = MASS * ((shift(t + h) - 2 * shift(t) + shift(t - h)) / h**2 - GRAVITY)
    assert_allclose(robot.loop_wrenches(q[-1], qd[-1], t=t)[0], [*moment, *force], rtol=1e-5)
    # In statics the site is where it is at that time, but it does not accelerate.
    assert_allclose(robot.loop_wrenches(q[-1], t=t)[0], [0, 0, 0, *-MASS * GRAVITY], atol=1e-9)


@pytest.mark.thorough
def test_a_turning_matrix_accelerates_the_ball_as_its_rotation_vector_does():
    t, as_matrix = 0.7, lambda t: so3.exp(turn(t))
    q, qd = jax.jvp(lambda t: jnp.concatenate([turn(t), shift(t)]), (t,), (1.0,))
    by_vector, by_matrix = (carried(shift, x).loop_wrenches(q, qd, t=t) for x in (turn, as_matrix))
    assert_allclose(by_matrix, by_vector, atol=1e-12)


@pytest.mark.thorough
def test_an_even_turn_past_half_a_turn_takes_few_steps():
    """The rod twists evenly too, so its steps can be long."""
    (arm, tip), turning = arm_and_its_tip(), Samples([0, 4], [[0, 0, 0], [12, 0, 0]])
    clamp = LoopJoint(Site("world", position=tip, rotation=turning), Site("arm"))
    robot = Assembly([arm], loops=[clamp], gravity=np.zeros(3))
    q = robot.rollout_to(robot.rest_state(), t1=3.0, save_dt=1.0, max_steps=256).y[-1, :12]
    assert_allclose(q[::6] @ arm.model.segment_length, 9, rtol=1e-6)


def arm_and_its_tip():
    arm = presets.tendon_arm()
    return Part("arm", arm), np.asarray(arm.forward_kinematics(np.zeros(12), arm.length)[:3, 3])


@pytest.mark.thorough
def test_a_driven_tip_moves_a_rod_as_a_driven_body_does():
    (arm, tip), pin = arm_and_its_tip(), JointSpec.spherical()
    stroke, along = lambda t: 0.02 * (1 - jnp.cos(8 * t)), np.array([-0.6, 0.0, 0.8])
    moving = Site("world", position=lambda t: tip + along * stroke(t))
    direct = Assembly([arm], loops=[LoopJoint(Site("arm"), moving, pin)])
    slide = dict(on=Site("world", position=tip), joint=JointSpec.prismatic(along), drive=stroke)
    parts = [arm, Part("hand", BALL.model, **slide)]
    by_body = Assembly(parts, loops=[LoopJoint(Site("arm"), Site("hand"), pin)])

    def middle(robot):
        q = robot.rollout_to(robot.rest_state(), t1=0.5).y[:, : robot.num_dofs]
        return jax.vmap(lambda q: robot.backbone(q, 3)["arm"][1, :3, 3])(q)

    assert np.ptp(middle(direct)[:, 2]) > 0.01
    assert_allclose(middle(direct), middle(by_body), atol=2e-5)


@pytest.mark.thorough
def test_a_path_can_be_batched_and_differentiated():
    def height(reach):
        robot = carried(lambda t: shift(t, reach), None)
        return robot.rollout_to(robot.rest_state(), t1=0.3).y[-1, 5]

    values, slopes = jax.vmap(jax.value_and_grad(height))(jnp.array([0.1, 0.2]))
    assert_allclose(slopes, shift(0.3, 1.0)[2], rtol=1e-5)
    assert_allclose(values, slopes * np.array([0.1, 0.2]), rtol=1e-5)


@pytest.mark.thorough
def test_a_path_with_corners_is_followed_from_any_start_time_and_in_statics():
    """Between two rotation matrices, the site turns evenly."""
    turns = Samples([1.0, 1.4], Rotation.from_rotvec([[0, 0, 0], [0, 0, 2]]).as_matrix())
    robot, ts = carried(CORNERS, turns), np.array([1.1, 1.25, 1.5])
    expected = [[0.5, 0.05], [1.25, 0.075], [2, 0]]
    path = robot.rollout_to(SystemState(0.9, np.zeros(12)), save_ts=ts)
    assert_allclose(path.y[:, 2:4], expected, atol=1e-7)
    assert_allclose(
        analysis.quasi_static(robot, np.zeros((3, 0)), ts=ts).q[:, 2:4], expected, atol=1e-7
    )


@pytest.mark.thorough
def test_the_world_of_an_inner_assembly_carries_its_moving_site():
    spin = dict(joint=JointSpec.revolute("z"), drive=lambda t: 2 * t**2)
    robot = Assembly([Part("table", carried().with_parts(Part("top", BALL.model)), **spin)])
    q = robot.rollout_to(robot.rest_state(), t1=0.6).y[-1, :7]
    assert_allclose(q[1:], [*turn(0.6), *shift(0.6)], atol=1e-7)


@pytest.mark.parametrize("name", ["robot.npz", "robot.toml"])
def test_a_sampled_path_is_saved(tmp_path, name):
    robot = carried(CORNERS, CORNERS)
    soromox.save(tmp_path / name, robot)
    assert eqx.tree_equal(soromox.load(tmp_path / name).loops, robot.loops)


def test_a_moving_site_is_refused_where_it_has_no_meaning(tmp_path):
    moving, robot = Site("world", position=shift), carried()
    with pytest.raises(ValueError, match="only for a site in the 'world'"):
        Site("ball", position=shift)
    with pytest.raises(ValueError, match=r"`position` must have shape \(3,\)"):
        carried(position=lambda t: t)
    with pytest.raises(ValueError, match="orthonormal"):
        carried(rotation=Samples([0, 1], [np.eye(3), 2 * np.eye(3)]))
    with pytest.raises(ValueError, match="`on` must be a site that stands still"):
        Assembly([Part("ball", BALL.model, on=moving)])
    with pytest.raises(ValueError, match="only in a LoopJoint"):
        analysis.static_equilibrium(robot, loads=PointLoad(moving, [1, 0, 0]))
    with pytest.raises(TypeError, match="user-defined function"):
        soromox.save(tmp_path / "robot.npz", robot)
    assert "world (moving) to ball" in repr(robot)
