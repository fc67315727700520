"""With a `Contact`, constant steps have order two, and take an impact without gaining energy."""

import jax.numpy as jnp
import numpy as np
import pytest

from soromox.environment import Contact, Plane, Sphere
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
