"""A table serves as a function of time, and no row of it is lost between two steps."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from actuation.hosts import rod
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import soromox
from soromox import presets
from soromox.environment import (
    Box,
    Contact,
    DistributedLoad,
    Fluid,
    Magnetic,
    Plane,
    PointLoad,
    Sphere,
)
from soromox.simulation import Samples
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site

TIMES, FORCES = np.array([0.1, 0.3, 0.3001, 0.3003, 0.72]), np.array([1.0, 0.0, 4e3, 0.0, -2.0])


def slider(drive="force"):
    """A ball of 1 kg that moves along x."""
    ball = RigidBody(Sphere([0, 0, 0], 0.1), mass=1.0)
    return Assembly([Part("ball", ball, joint=JointSpec.prismatic("x"), drive=drive)])


def final_speed(samples, **options):
    robot = slider()
    return robot.rollout_to(robot.rest_state(), samples, t1=1.0, save_dt=1.0, **options).y[-1, 1]


def impulse(t, u, hold):
    means = u[:-1] if hold else (u[:-1] + u[1:]) / 2
    return t[0] * u[0] + jnp.diff(t) @ means + (1 - t[-1]) * u[-1]


def test_rows_are_joined_by_lines_or_held():
    t = np.concatenate([np.linspace(-1, 2, 301), TIMES])
    assert_allclose(jax.vmap(Samples(TIMES, FORCES))(t), np.interp(t, TIMES, FORCES), atol=1e-9)
    held = FORCES[np.maximum(np.searchsorted(TIMES, t, side="right") - 1, 0)]
    assert_allclose(jax.vmap(Samples(TIMES, FORCES, hold=True))(t), held)
    assert_allclose(Samples([1.0], [[2, 3]])(0.0), [2, 3])


@pytest.mark.parametrize("hold", [False, True])
def test_a_brief_pulse_gives_its_whole_impulse(hold):
    assert_allclose(final_speed(Samples(TIMES, FORCES, hold)), impulse(TIMES, FORCES, hold), 1e-7)


@pytest.mark.thorough
@pytest.mark.parametrize("options", [dict(solver_dt=0.25), dict(solver=diffrax.Tsit5())])
def test_other_ways_of_stepping_land_on_the_times_too(options):
    speed = final_speed(Samples(TIMES, FORCES, hold=True), **options)
    assert_allclose(speed, impulse(TIMES, FORCES, True), 1e-7)


@pytest.mark.thorough
@pytest.mark.parametrize("hold", [False, True])
def test_derivatives_by_the_values_and_by_the_times(hold):
    speed = lambda t, u: final_speed(Samples(t, u, hold))
    both = np.stack([FORCES, FORCES[::-1]])
    slopes = lambda f: jax.jit(jax.vmap(jax.grad(f, (0, 1)), (None, 0)))(TIMES, both)
    for found, exact in zip(slopes(speed), slopes(lambda t, u: impulse(t, u, hold)), strict=True):
        assert_allclose(found, exact, rtol=1e-5, atol=1e-8 * np.abs(exact).max())


@pytest.mark.thorough
def test_a_load_a_drive_and_an_obstacle_follow_their_samples():
    robot = slider(None)
    push = PointLoad(Site("ball"), Samples(TIMES, np.outer(FORCES, [1, 0, 0]), hold=True))
    speed = robot.rollout_to(robot.rest_state(), loads=push, t1=1.0, save_dt=1.0).y[-1, 1]
    assert_allclose(speed, impulse(TIMES, FORCES, True), 1e-7)

    driven = slider(Samples([0, 0.5, 1], [0, 0.2, 0.1]))
    path = driven.rollout_to(driven.rest_state(), t1=0.75, save_dt=0.25)
    assert_allclose(path.y[1::2], [[0.1, 0.4], [0.15, -0.2]], rtol=1e-3)

    # The wall meets the ball at 1 m/s, which then leaves it at one to two times that speed.
    wall = Plane(Samples([0, 0.5], [[-0.3, 0, 0], [0.2, 0, 0]]), [1, 0, 0])
    path = robot.rollout_to(robot.rest_state(), loads=Contact(wall), t1=0.6, save_dt=0.1)
    assert path.y[1, 0] == 0 and 0.99 < path.y[-1, 1] < 2


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("load", "value"),
    [
        (DistributedLoad, [0, 0, 0.1, 0, 1, 2]),
        (lambda field: Magnetic(field, [1e5, 0, 0]), [0, 0.01, 0.02]),
        (lambda velocity: Fluid(velocity=velocity), [0, 0.3, 0.1]),
    ],
)
def test_a_sampled_field_is_the_same_everywhere(load, value):
    robot, q = rod([0.1]), np.full(6, 0.1)
    sampled = load(Samples([0, 1, 2], np.outer([0, 1, 5], value), hold=True))
    assert_allclose(sampled(robot, 1.5, q), load(value)(robot, 1.5, q), rtol=1e-12, atol=1e-18)


def test_an_obstacle_turns_evenly_between_two_matrices():
    turns = Rotation.from_rotvec([[0.3, 0, 0]]) * Rotation.from_rotvec(
        np.outer([0, 2, 0.5], [0, 1, 0])
    )
    first, last, between = turns.as_matrix()
    box = Box([0, 0, 0], [1, 1, 1], Samples([0, 1], [first, last]))
    assert_allclose(box.at(0.25).rotation, between, atol=1e-12)


@pytest.mark.parametrize("name", ["scene.npz", "scene.toml"])
def test_samples_are_saved(tmp_path, name):
    robot = slider(Samples(TIMES, FORCES))
    ball = Sphere(Samples([0, 1], [[1, 0, 0], [2, 0, 0]]), Samples([0, 1], [0.1, 0.2], hold=True))
    soromox.save(path := tmp_path / name, robot, loads=Contact(ball))
    assert_allclose(soromox.load(path).parts[0].drive(0.2), 0.5)
    (contact,) = soromox.load_surroundings(path)
    assert_allclose(contact.obstacles[0].distance([0, 0, 0], 0.5), 1.4)


@pytest.mark.parametrize(
    ("t", "u", "message"),
    [
        ([0, 2, 1], [0, 0, 0], "`t` must be rising"),
        ([0, 0], [0, 1], "`t` must be rising"),
        ([0, np.nan], [0, 1], "`t` must be finite"),
        ([], [], "at least one time"),
        ([[0, 1]], [0], "`t` must have shape"),
        ([0, 1], [0, 1, 2], "one row per time"),
        ([0, 1], 3.0, "one row per time"),
        ([0, 1], [0, np.inf], "`u` must be finite"),
    ],
)
def test_an_impossible_table_is_refused(t, u, message):
    with pytest.raises(ValueError, match=message):
        Samples(t, u)


def test_a_table_that_does_not_suit_its_use_is_refused():
    with pytest.raises(TypeError, match="hold"):
        Samples([0], [0], hold="no")
    with pytest.raises(ValueError, match="`radius` must be"):
        Sphere([0, 0, 0], Samples([0, 1], [0.1, -0.1]))
    with pytest.raises(ValueError, match="samples by actuator channels"):
        final_speed(Samples([0, 1], np.zeros((2, 3))))
    tubes = presets.steerable_catheter()
    with pytest.raises(ValueError, match="exposed length"):
        tubes.rollout_to(tubes.rest_state(), Samples([0, 1], [[0, 0.1, 0], [0, 5.0, 0]]))
