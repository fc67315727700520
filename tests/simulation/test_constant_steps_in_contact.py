"""With a `Contact`, constant steps have order two, and take an impact without gaining energy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from soromox.actuation import Cable
from soromox.environment import Box, Contact, Plane, Sphere, Tube
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site, SystemState

G, RADIUS, MASS = 9.81, 0.02, 0.1
BALL = RigidBody(Sphere([0, 0, 0], RADIUS), mass=MASS)
FLOOR = Contact(Plane([0, 0, 0], [0, 0, 1]), friction=0.0)


def ball_on_a_rail(height):
    rail = Site("world", position=[0, 0, height + RADIUS])
    return Assembly([Part("ball", BALL, on=rail, joint=JointSpec.prismatic("z"), drive="force")])


def test_the_error_of_a_smooth_motion_falls_with_the_square_of_the_step():
    """The force m (g + sin ωt) leaves the height (ωt − sin ωt) / ω²."""
    ball, omega = ball_on_a_rail(1.0), 5.0
    force = lambda t: MASS * (G + jnp.sin(omega * t))[None]

    def error(step):
        options = dict(t1=1.0, save_dt=0.1, solver_dt=step, loads=FLOOR)
        path = ball.rollout_to(ball.rest_state(), force, **options)
        return np.abs(path.y[:, 0] - (omega * path.t - np.sin(omega * path.t)) / omega**2).max()

    errors = np.array([error(step) for step in (0.02, 0.01, 0.005)])
    assert errors[:-1] / errors[1:] == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize("step", [0.02, 0.005, 0.001])
def test_a_dropped_ball_gains_no_energy_and_comes_to_rest_on_the_floor(step):
    height = 0.1
    ball = ball_on_a_rail(height)
    start = SystemState(0.0, np.zeros(2))
    z, speed = ball.rollout_to(start, t1=2.0, save_dt=0.02, solver_dt=step, loads=FLOOR).y.T
    energy = G * (height + z) + speed**2 / 2  # per unit of mass
    assert energy.max() <= G * height * (1 + 1e-6)
    assert z.min() > -height - 0.1 * RADIUS
    assert abs(speed[-1]) < 1e-6
    assert FLOOR.forces(ball, z[-1:]).on("ball")[2] == pytest.approx(MASS * G, rel=1e-6)


def free_bodies(*bodies, **keywords):
    """They lie 0.1 m apart along x, at the height of a ball on the floor."""
    parts = [
        Part(
            f"body_{i}",
            body,
            on=Site("world", position=[0.1 * i, 0, RADIUS]),
            joint=JointSpec.free(),
        )
        for i, body in enumerate(bodies)
    ]
    return Assembly(parts, **keywords)


@pytest.mark.parametrize("step", [0.01, 0.002])
@pytest.mark.parametrize("drift", [0.0, 1.0, 30.0])
def test_two_balls_meet_in_a_moving_frame_as_they_do_at_rest(step, drift):
    """The default damping lets nothing rebound, so both go on at half the speed of the first."""
    balls, y = free_bodies(BALL, BALL, gravity=[0, 0, 0]), np.zeros((2, 2, 6))
    y[1, :, 3:5] = [[1.0, drift], [0.0, drift]]
    options = dict(t1=0.3, save_dt=0.1, solver_dt=step, loads=Contact(self_contact=True))
    for lead in np.linspace(0, step, 21):  # The impact falls anywhere within its step.
        y[0, 0, 3] = lead
        end = balls.rollout_to(SystemState(0.0, y.ravel()), **options).y[-1].reshape(2, 2, 6)
        np.testing.assert_allclose(end[1, :, 3:5], [[0.5, drift]] * 2, atol=5e-3)


def test_a_drift_hides_no_impact_from_the_steps_that_dry_friction_needs():
    """A cable with friction, even a slack one, makes them have order 4."""
    ends = [Site("world", position=[0, 0, z]) for z in (2, 1)]
    cable = Cable([*ends, Site("body_0")], friction=0.3)
    balls, y = free_bodies(BALL, BALL, gravity=[0, 0, 0], actuators=cable), np.zeros((2, 2, 6))
    y[1, :, 3:5] = [[1.0, 30.0], [0.0, 30.0]]
    options = dict(t1=0.3, save_dt=0.1, solver_dt=0.01, loads=Contact(self_contact=True))
    for lead in np.linspace(0, 0.01, 6):
        y[0, 0, 3] = lead
        end = balls.rollout_to(SystemState(0.0, y.ravel()), **options).y[-1].reshape(2, 2, 6)
        np.testing.assert_allclose(end[1, :, 3], 0.5, atol=5e-3)


def test_an_impact_that_two_stages_share_evenly_does_not_sink_in():
    """Each step of a discrete model starts with two stages. The damping would hold a deep dent."""
    model = ball_on_a_rail(0.0).discretize(0.02, substeps=1, loads=FLOOR)
    height_after = lambda z: model.step(SystemState(0.0, jnp.array([z, -1.0])), [MASS * G]).y[0]
    assert jax.vmap(height_after)(jnp.linspace(0, 0.02, 101)).min() > -0.02 * RADIUS


def test_a_ball_that_skims_the_floor_lands_without_a_bounce():
    start = SystemState(0.0, np.array([0, 0, 0, 0, 0, 0.05, 0, 0, 0, 30, 0, 0]))
    path = free_bodies(BALL).rollout_to(start, t1=0.3, save_dt=0.01, solver_dt=0.01, loads=FLOOR)
    assert path.y[path.t > 0.12, 5].max() < 0


@pytest.mark.parametrize("speed, loss", [(1.0, 0.015), (2.0, 0.06)])
def test_a_ball_that_circles_in_a_smooth_bore_keeps_its_speed(speed, loss):
    """It approaches the wall in every step. Taken for impacts, that would cost it a third."""
    wall = Contact(Tube([0, 0, -1], [0, 0, 1], 0.2 + RADIUS))
    start = SystemState(0.0, np.array([0, 0, 0, 0.2, 0, 0, 0, 0, 0, 0, speed, 0]))
    ball = free_bodies(BALL, gravity=[0, 0, 0])
    end = ball.rollout_to(start, t1=2.0, save_dt=1.0, solver_dt=0.01, loads=wall).y[-1]
    assert np.linalg.norm(end[9:]) == pytest.approx(speed, rel=loss)


def angular_velocity(body, y):
    rotation = lambda q: body.forward_kinematics(q, Site("body_0"))[:3, :3]
    R, rate = jax.jvp(rotation, (y[:6],), (y[6:],))
    return (rate @ R.T)[(2, 0, 1), (1, 2, 0)]


def spinning(body, omega, velocity):
    """A state whose rotation vector lies across the spin, and so changes along a curve."""
    y = np.array([0.7, 0.2, -0.4, 0, 0, 0, 0, 0, 0, *velocity])
    y[6:9] = np.linalg.solve(jax.jacfwd(angular_velocity, 1)(body, y)[:, 6:9], omega)
    return SystemState(0.0, y)


@pytest.mark.parametrize("spin", [50.0, 200.0, 1000.0])
def test_a_rolling_ball_keeps_its_spin_and_its_course(spin):
    ball, floor = free_bodies(BALL), Contact(Plane([0, 0, 0], [0, 0, 1]), friction=0.5)
    start = spinning(ball, [0, spin, 0], [spin * RADIUS, 0, 0])
    end = ball.rollout_to(start, t1=1.0, save_dt=0.5, solver_dt=0.01, loads=floor).y[-1]
    np.testing.assert_allclose(angular_velocity(ball, end), [0, spin, 0], atol=0.005 * spin)
    np.testing.assert_allclose(end[3:5], [spin * RADIUS, 0], atol=0.005 * spin * RADIUS)


@pytest.mark.parametrize("loads", [(), Contact(Plane([0, 0, -1], [0, 0, 1]))])
def test_a_box_that_tumbles_fast_keeps_its_energy(loads):
    box = free_bodies(RigidBody(Box([0, 0, 0], [0.01, 0.02, 0.03]), mass=MASS), gravity=[0, 0, 0])
    start = spinning(box, [0, 200, 0], [0, 0, 0])
    ys = box.rollout_to(start, t1=1.0, save_dt=0.1, solver_dt=0.02, loads=loads).y
    energies = jax.vmap(box.kinetic_energy)(ys[:, :6], ys[:, 6:])
    np.testing.assert_allclose(energies, energies[0], rtol=0.01)


@pytest.mark.parametrize("differentiate", [jax.jacfwd, jax.jacrev])
def test_the_spin_that_friction_gives_has_the_right_derivative(differentiate):
    """A ball that slides at v and spins at ω ends up rolling at (2ω + 5v / r) / 7."""
    ball, floor = free_bodies(BALL), Contact(Plane([0, 0, 0], [0, 0, 1]), friction=0.5)
    start = jnp.asarray(spinning(ball, [0, 50, 0], [0, 0, 0]).y)

    def final_spin(speed):
        options = dict(t1=0.5, save_dt=0.5, solver_dt=0.01, loads=floor)
        path = ball.rollout_to(SystemState(0.0, start.at[9].set(speed)), **options)
        return angular_velocity(ball, path.y[-1])

    expected = 5 / (7 * RADIUS)
    np.testing.assert_allclose(
        differentiate(final_spin)(2.0), [0, expected, 0], atol=0.01 * expected
    )
