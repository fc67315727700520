"""Steps pass the saved rows, which are right all the same, and nothing is stepped over."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox import presets
from soromox.environment import Magnetic, Sphere
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site, SystemState

OMEGA = 5.0
BALL = RigidBody(Sphere([0, 0, 0], 0.1), mass=1.0)


def on_a_rail(stiffness):
    joint = JointSpec.prismatic("x", stiffness=[[stiffness]])
    return Assembly([Part("mass", BALL, joint=joint, drive="force")])


SPRUNG, LOOSE = on_a_rail(OMEGA**2), on_a_rail(0.0)


def swing(force, t):
    """The rows of `SPRUNG` under a constant force, from rest."""
    return force / OMEGA**2 * jnp.stack([1 - jnp.cos(OMEGA * t), OMEGA * jnp.sin(OMEGA * t)], -1)


def test_a_batch_has_many_right_rows_from_few_steps():
    def rows(force):
        return SPRUNG.rollout_to(SPRUNG.rest_state(), force[None], t1=3.0, max_steps=100).y

    forces = np.array([1.0, -3.0, 1e-3, 20.0, 0.5])
    exact, sizes = swing(1.0, np.linspace(0, 3, 301)), 2 / OMEGA**2 * np.array([1, OMEGA])
    found = jax.vmap(rows)(forces) / forces[:, None, None]
    assert np.abs((found - exact) / sizes).max() < 3e-4


def test_a_faint_motion_of_an_unstable_pose_grows_in_time():
    """It stays far under the tolerance for a second, in which the steps could grow long."""
    rate, start = 12.0, 1e-12
    bob = RigidBody(mass=1.0, center_of_mass=[0, 0, 0.05], inertia=1e-4 * np.eye(3))
    gravity = rate**2 * (0.05**2 + 1e-4) / 0.05
    pendulum = Assembly([Part("bob", bob, joint=JointSpec.revolute("y"))], gravity=[0, 0, -gravity])
    path = pendulum.rollout_to(SystemState(0.0, [start, 0]), t1=2.0)
    assert_allclose(path.y[-1, 0], start * np.cosh(2 * rate), rtol=0.01)


def test_a_pulse_that_no_comparison_gives_away_is_felt_after_a_long_rest():
    """A sum of a rising and a falling term makes it, and it lasts for 20 ms."""
    pulse = lambda t: jnp.maximum(0.0, 1 - 1e4 * (t * t - 15.4 * t + 7.7**2))[None]
    path = LOOSE.rollout_to(LOOSE.rest_state(), pulse, t1=10.0, max_steps=300)
    assert_allclose(path.y[-1, 1], 0.04 / 3, rtol=1e-3)
    assert_allclose(path.u, jax.vmap(pulse)(path.t), atol=1e-9)


def bump(x):
    return jnp.exp(-(((x - 7.7) / 0.02) ** 2))


@pytest.mark.parametrize(
    "load",
    [
        lambda robot, t, q, qd: -jax.grad(bump)(q[0])[None],
        Magnetic(
            lambda point, t: -bump(point[0]) * np.eye(3)[0],
            dipoles=[(Site("mass"), [1.0, 0.0, 0.0])],
        ),
    ],
)
def test_a_coasting_mass_bounces_off_a_narrow_hill_of_energy(load):
    path = LOOSE.rollout_to(SystemState(0.0, [0.0, 1.0]), t1=10.0, loads=load)
    assert_allclose(path.y[-1, 1], -1, rtol=0.02)


def test_a_spinning_ball_keeps_its_rows_within_half_a_turn():
    ball = Assembly([Part("ball", BALL, joint=JointSpec.spherical())], gravity=[0, 0, 0])
    path = ball.rollout_to(SystemState(0.0, [0, 0, 0, 0, 0, 7.0]), t1=5.0, max_steps=100)
    assert_allclose(path.y[:, 2], (7 * path.t + np.pi) % (2 * np.pi) - np.pi, atol=1e-6)


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_each_row_has_its_derivatives_by_the_input_and_by_its_time(mode):
    """Without a force, the motion is a few long steps, and only the derivative vibrates."""
    times = np.linspace(0, 3, 31)
    rows = lambda x: SPRUNG.rollout_to(SPRUNG.rest_state(), x[:1], save_ts=x[1] * times).y
    slope = jax.jit(mode(rows))
    for x in np.array([[0.0, 1.0], [2.0, 1.0]]):
        exact = mode(lambda x: swing(x[0], x[1] * times))(x)
        sizes = np.abs(exact).max(axis=0) + 1e-12
        assert np.abs((slope(x) - exact) / sizes).max() < 3e-3


def test_a_ripple_of_no_size_has_its_derivative():
    def speed(size):
        ripple = lambda t: size * jnp.sin(150 * t)[None]
        return LOOSE.rollout_to(LOOSE.rest_state(), ripple, t1=3.0).y[-1, 1]

    assert_allclose(jax.grad(speed)(0.0), (1 - np.cos(450)) / 150, rtol=5e-3)


def creeping_arm():
    return presets.tendon_arm().with_relaxation(strengths=[0.3, 0.2], times=[0.5, 0.002])


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("preset", "u"),
    [
        (presets.tendon_arm, [20, 5, 0]),
        (creeping_arm, [20, 5, 0]),
        (lambda: presets.planar_hsa("fpu_hysteresis_control"), [2, 1]),
        (presets.stewart_gough_platform, [0.01, 0, 0.005, 0, -0.005, 0]),
    ],
)
def test_rows_between_steps_are_those_of_a_converged_run(preset, u):
    robot = preset()
    times = dict(t1=1.0, save_dt=0.002)
    rows = lambda x: robot.rollout_to(robot.rest_state(), u, tolerance=x, **times).y
    found, right = (jax.vmap(robot.split_state)(rows(x)) for x in (1e-4, 1e-8))
    for a, b, bound in zip(found, right, (2e-3, 2e-2, 2e-3), strict=True):
        assert b.size == 0 or np.abs(a - b).max() < bound * np.abs(b - b[0]).max()


@pytest.mark.thorough
def test_both_modes_agree_on_the_auxiliary_states_of_all_rows():
    robot, u = creeping_arm(), np.array([20.0, 5.0, 2.0])

    def size(u):
        states = jax.vmap(robot.split_state)(robot.rollout_to(robot.rest_state(), u, t1=3.0).y)[2]
        return jnp.sum(states**2)

    forward = jax.jacfwd(size)(u)
    assert np.all(forward != 0)
    assert_allclose(jax.grad(size)(u), forward, atol=5e-3 * np.linalg.norm(forward))
