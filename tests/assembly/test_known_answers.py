"""Assemblies whose motion or rest is known in closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from assemblies import EI, GJ, LENGTH, MASS_PER_LENGTH, four_bar, slender
from numpy.testing import assert_allclose
from robots import gvs, random_state, rod_a
from scipy.integrate import solve_ivp
from scipy.stats.qmc import Sobol

from soromox.actuation import Cable
from soromox.analysis import compliance, static_equilibrium, vibration_modes
from soromox.environment import Box, Capsule, PointLoad, Sphere
from soromox.geometry import so3
from soromox.mechanics._host import body_of
from soromox.systems import (
    Assembly,
    JointSpec,
    LoopJoint,
    Mimic,
    Part,
    RigidBody,
    Site,
    SystemState,
)

G, WEIGHTLESS = 9.81, [0, 0, 0]
BALL = RigidBody(Sphere([0, 0, 0], 0.02), mass=0.5)


@pytest.mark.thorough
def test_a_rod_cut_in_two_is_the_whole_rod():
    whole, half = rod_a(2, gravity=[0, 0, -G]), rod_a(length=[0.1])
    cut = Assembly([Part("near", half), Part("far", half, on=Site("near"))])
    q, qd, _ = random_state("pcs")
    assert_allclose(cut.forward_kinematics(q, Site("far", 0.03)), whole.forward_kinematics(q, 0.13))
    assert_allclose(cut.jacobian(q, Site("far")), whole.jacobian(q, 0.2), atol=1e-15)
    for ours, theirs in zip(cut.dynamics_terms(q, qd), whole.dynamics_terms(q, qd), strict=True):
        assert_allclose(ours, theirs, atol=1e-15)
    paths = [robot.rollout_to(robot.rest_state(), t1=0.3).y[:, :12] for robot in (cut, whole)]
    assert_allclose(*paths, atol=1e-3)


@pytest.mark.thorough
def test_one_fixed_part_gives_the_numbers_of_that_part():
    robot, (q, qd, u) = gvs(), random_state("gvs")
    alone, y = Assembly([Part("arm", robot)]), np.concatenate([q, qd])
    assert_allclose(alone.forward_dynamics(0, y, (u,)), robot.forward_dynamics(0, y, (u,)), 1e-10)
    assert_allclose(alone.forward_kinematics(q, 0.15), robot.forward_kinematics(q, 0.15))
    assert_allclose(alone.forward_kinematics_tips(q), robot.forward_kinematics_tips(q))
    assert not body_of(alone).chain().mounts.groups


@pytest.mark.thorough
def test_two_rods_at_a_right_angle_bend_and_twist():
    elbow = Site("first", rotation=[0, 0, np.pi / 2])
    parts = [Part("first", slender(1)), Part("second", slender(1), on=elbow)]
    frame = Assembly(parts, gravity=WEIGHTLESS)
    gives = compliance(frame, np.zeros(frame.num_dofs), Site("second"))[5, 5]
    assert_allclose(gives, LENGTH**3 * (2 / (3 * EI) + 1 / GJ), 1e-9)


@pytest.mark.thorough
def test_a_rod_that_is_welded_at_its_tip_is_a_clamped_beam():
    weld = LoopJoint(Site("world", position=[LENGTH, 0, 0]), Site("beam"))
    beam = Part("beam", slender(1, stretch=True, links=2))
    clamped, P = Assembly([beam], loops=[weld], gravity=WEIGHTLESS), 1e-4
    load = PointLoad(LENGTH / 2, [0, 0, -P])
    rest = static_equilibrium(clamped, loads=load)
    assert rest.stable
    sag = -clamped.forward_kinematics(rest.q, LENGTH / 2)[2, 3]
    assert_allclose(sag, P * LENGTH**3 / (192 * EI), 1e-6)
    (wrench,) = clamped.loop_wrenches(rest.q, loads=load)
    assert_allclose(np.asarray(wrench)[[1, 5]], [P * LENGTH / 8, P / 2], 1e-6)


@pytest.mark.thorough
def test_a_free_rod_has_six_modes_at_zero_and_then_those_of_a_free_beam():
    free = slender(6, radius=1e-4).update_params(gravity=WEIGHTLESS).floating()
    frequencies = vibration_modes(free, np.zeros(free.num_dofs)).frequencies
    omega = 4.7300408**2 * np.sqrt(1e-8 * EI / (1e-4 * MASS_PER_LENGTH * LENGTH**4))
    assert_allclose(frequencies[:8], [0] * 6 + [omega / (2 * np.pi)] * 2, 1e-4)


@pytest.mark.thorough
def test_a_tumbling_rod_keeps_the_impulse_that_it_was_given():
    free = slender(1).update_params(gravity=WEIGHTLESS).floating()
    force, moment, pushed = np.array([0.1, 0, 0]), np.array([0.0, 0.02, 0.0]), 0.2
    until = lambda value: lambda t: jnp.where(t < pushed, value, 0.0)
    loads = PointLoad(LENGTH / 2, until(force), until(moment))
    path = free.rollout_to(free.rest_state(), t1=4.0, loads=loads, jump_ts=[pushed])
    q, qd, _ = free.split_state(path.y[20:])
    momenta = np.asarray(jax.vmap(free.momentum)(q, qd))
    assert_allclose(momenta[:, 3:], np.tile(pushed * force, (len(q), 1)), atol=1e-3 * 0.02)
    assert_allclose(momenta[:, :3], np.tile(pushed * moment, (len(q), 1)), atol=2e-3 * 0.004)
    assert np.sum(np.abs(np.diff(q[:, 1])) > np.pi) >= 10


@pytest.mark.thorough
def test_a_box_spun_about_its_middle_axis_flips_as_eulers_equations_say():
    box = RigidBody(Box([0, 0, 0], [0.03, 0.02, 0.01]), density=1000)
    free = Assembly([Part("box", box, joint=JointSpec.free())], gravity=WEIGHTLESS)
    spin, I = np.array([0.1, 10, 0.1]), np.array([5.0, 10, 13])
    path = free.rollout_to(SystemState(0.0, np.r_[[0] * 6, spin, 0, 0, 0]), t1=3.0, tolerance=1e-6)
    spins = jax.vmap(lambda y: free.jacobian_bodyframe(y[:6], Site("box"))[:3] @ y[6:])(path.y)
    euler = lambda _, w: np.cross(I * w, w) / I
    expected = solve_ivp(euler, (0, 3), spin, t_eval=np.minimum(path.t, 3), rtol=1e-10, atol=1e-10)
    assert spins[:, 1].min() < -9.9
    assert_allclose(spins, expected.y.T, atol=2e-3)


@pytest.mark.thorough
def test_a_base_under_constant_acceleration_acts_as_gravity():
    a, fixed = 4.0, rod_a(gravity=[0, 0, -4.0], actuators=())
    lift = dict(joint=JointSpec.prismatic("z"), drive=lambda t: a * t**2 / 2)
    driven = Assembly([Part("rod", fixed, **lift)], gravity=WEIGHTLESS)
    ours, theirs = (robot.rollout_to(robot.rest_state(), t1=0.5) for robot in (driven, fixed))
    assert driven.num_actuators == 0
    assert_allclose(ours.y[:, 0], a * ours.t**2 / 2, atol=1e-7)
    assert_allclose(ours.y[:, 1:7], theirs.y[:, :6], atol=2e-3)


class TestRedundantLoop:
    linkage = four_bar()
    # The two swinging bars are capsules, and the coupler only translates.
    swinging = linkage["crank"]._inertia().rotational[1, 1]
    omega_squared = 0.1 * G * 0.6 / (2 * swinging + 0.1 * 0.3**2)

    @pytest.mark.thorough
    def test_it_swings_as_a_pendulum_without_opening_or_short_steps(self):
        start = SystemState(0.0, np.array([1.0, -1, 1, 0, 0, 0]))
        path = self.linkage.rollout_to(start, t1=5.0, max_steps=700)
        pendulum = lambda _, y: [y[1], -self.omega_squared * np.sin(y[0])]
        times = np.minimum(path.t, 5)
        expected = solve_ivp(pendulum, (0, 5), [1.0, 0], t_eval=times, rtol=1e-10, atol=1e-10).y[0]
        assert_allclose(path.y[:, :3], np.outer(expected, [1, -1, 1]), atol=5e-4)
        assert_allclose(path.y[:, 0], path.y[:, 2], atol=1e-9)

    @pytest.mark.thorough
    def test_it_has_one_mode_that_matters(self):
        modes = vibration_modes(self.linkage)
        first, *blocked = modes.frequencies
        assert_allclose(2 * np.pi * first, np.sqrt(self.omega_squared), 1e-7)
        assert blocked == [np.inf] * 2 and modes.stable.all() and not modes.shapes[:, 1:].any()
        assert "1 mode, and 2 blocked directions" in repr(modes)

    @pytest.mark.thorough
    def test_its_rest_has_the_right_first_and_second_derivatives(self):
        angle = lambda torque: static_equilibrium(self.linkage, torque[None]).q[2]
        exact = lambda torque: jnp.arcsin(torque / (0.1 * G * 0.6))
        for order in (lambda f: f, jax.grad, lambda f: jax.jacfwd(jax.jacfwd(f))):
            assert_allclose(order(angle)(jnp.array(0.3)), order(exact)(0.3), 1e-7)

    @pytest.mark.thorough
    def test_its_steps_are_linearised_exactly(self):
        model, y = self.linkage.discretize(0.02), np.array([0.5, -0.5, 0.5, 1, -1, 1])
        A, _ = model.linearize(SystemState(0.0, y))
        step = lambda y: np.asarray(model.step(SystemState(0.0, y)).y)
        differences = [(step(y + 1e-5 * e) - step(y - 1e-5 * e)) / 2e-5 for e in np.eye(6)]
        assert_allclose(A, np.transpose(differences), atol=1e-4)


LOOP_JOINTS = [
    JointSpec.fixed(),
    JointSpec.revolute([1, 2, 3]),
    JointSpec.prismatic("y"),
    JointSpec.helical("z", pitch=0.02),
    JointSpec.cylindrical("x"),
    JointSpec.planar("xz"),
    JointSpec.spherical(),
]


@pytest.mark.thorough
def test_each_loop_joint_moves_a_free_body_as_that_joint_would():
    body = RigidBody(Box([0.02, 0.03, 0.01], [0.03, 0.02, 0.01]), density=1000)
    at = Site("world", position=[0.1, 0, 0], rotation=[0.3, 0.2, 0.1])
    names = [joint.type for joint in LOOP_JOINTS]
    free = [Part(name, body, on=at, joint=JointSpec.free()) for name in names]
    loops = [LoopJoint(at, Site(joint.type), joint) for joint in LOOP_JOINTS]
    held = Assembly(free, loops=loops)
    y = held.rollout_to(SystemState(0.0, np.zeros(held.state_size)), t1=0.15).y[-1]
    jointed = Assembly([Part(joint.type, body, on=at, joint=joint) for joint in LOOP_JOINTS])
    expected = jointed.rollout_to(jointed.rest_state(), t1=0.15).y[-1]
    poses = lambda robot, y: robot.forward_kinematics_tips(y[: robot.num_dofs])
    assert_allclose(poses(held, y), poses(jointed, expected), atol=1e-4)


@pytest.mark.thorough
def test_rest_state_bends_a_straight_rod_to_close_a_loop_or_says_that_it_cannot():
    def pinned(x):
        pin = LoopJoint(Site("world", position=[x, 0, 0]), Site("rod"), JointSpec.spherical())
        return Assembly([Part("rod", slender(2))], loops=[pin])

    near = pinned(0.15)
    q = near.rest_state().y[: near.num_dofs]
    assert_allclose(near.forward_kinematics(q, LENGTH)[:3, 3], [0.15, 0, 0], atol=1e-9)
    with pytest.raises(RuntimeError, match=r"loops\[0\].*'rod'.*open"):
        pinned(0.3).rest_state()


@pytest.mark.thorough
def test_drives_limits_and_mimics_hold_their_joints():
    slide = JointSpec.prismatic("z")
    parts = [
        Part("servo", BALL, joint=slide, drive="position", limits=(-1, 0.3)),
        Part("twin", BALL, joint=slide, drive=Mimic("servo", -2.0, 0.01)),
        Part("stopped", BALL, joint=slide, limits=(-0.05, None)),
        Part("pushed", BALL, joint=slide, drive="force", damping=10.0),
    ]
    robot = Assembly(parts)
    assert_allclose(robot.rest_state().y[:4], [0, 0.01, 0, 0])
    for wanted, reached in ((0.1, 0.1), (0.5, 0.3)):
        y = robot.rollout_to(robot.rest_state(), [wanted, 0.5 * G + 1], t1=1.0).y[-1]
        assert_allclose(y[:3], [reached, 0.01 - 2 * reached, -0.05], atol=1e-6)
        assert_allclose(y[7], 0.1, 1e-4)
    follow = lambda state: (jnp.array([0.2 + state.y[2], 0.0]), None)
    y = robot.rollout_closed_loop_to(robot.rest_state(), follow, t1=1.0).y[-1]
    assert_allclose(y[0], 0.15, atol=1e-6)


@pytest.mark.thorough
def test_a_wound_cable_lifts_a_mass_over_a_rough_pulley():
    sites = [Site("world", position=[1, 0, 1]), Site("world", position=[0, 0, 1]), Site("mass")]
    mass = Part("mass", BALL, joint=JointSpec.prismatic("z"))
    hoist = Assembly([mass], actuators=Cable(sites, stiffness=1e3, friction=0.2))
    stretch = 0.5 * G * np.exp(0.2 * np.pi / 2) / 1e3
    assert_allclose(static_equilibrium(hoist, [0.1]).q, [0.1 - stretch], 1e-9)


def test_a_free_joint_has_a_rotation_vector_and_then_a_translation():
    on = Site("world", position=[1, 2, 3], rotation=[0, 0, 0.5])
    free, q = Assembly([Part("ball", BALL, on=on, joint=JointSpec.free())]), np.arange(1, 7) / 5
    mount, own = np.eye(4), np.eye(4)
    mount[:3] = np.column_stack([so3.exp(on.rotation), on.position])
    own[:3] = np.column_stack([so3.exp(q[:3]), q[3:]])
    assert_allclose(free.forward_kinematics(q, Site("ball")), mount @ own, atol=1e-15)


def test_shapes_have_the_inertia_of_the_points_inside_them():
    shapes = [
        Sphere([0.3, 0, 0.3], 0.15),
        Capsule([-0.3, -0.3, 0], [-0.2, 0.3, 0.2], 0.1),
        Box([0.2, 0.1, -0.2], [0.2, 0.1, 0.15], 0.5),
    ]
    points = Sobol(3, seed=0).random_base2(20) - 0.5
    inside = points[np.any([jax.vmap(x.distance)(points) < 0 for x in shapes], axis=0)]
    free = Assembly([Part("lump", RigidBody(shapes, density=len(points)), joint=JointSpec.free())])
    M = np.asarray(free.inertia_matrix(np.zeros(6)))
    assert_allclose(M[3, 3], len(inside), 5e-3)
    assert_allclose(free.center_of_mass(np.zeros(6)), inside.mean(axis=0), atol=1e-3)
    rotational = np.sum(inside**2) * np.eye(3) - inside.T @ inside
    assert_allclose(M[:3, :3], rotational, atol=5e-3 * rotational.max())
