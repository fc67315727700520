"""A trajectory's table holds what the robot's own methods and the laws of motion give."""

import jax
import numpy as np
import pytest
from actuation.hosts import rod
from numpy.testing import assert_allclose
from robots import ROBOTS, random_state, tree
from scipy.integrate import simpson

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.analysis import tabulate
from soromox.environment import Contact, Plane, PointLoad, Sphere
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site, SystemState


def arm():
    routing = ThreadlikeRouting.linear(intercept=[0, 0.005, 0])
    tendon = ThreadlikeActuator.position_tendons(routing, stiffness=1e3)
    return rod([0.1], planar=True, actuators=tendon)


def one_row(robot, q, qd, u):
    return SystemState(np.zeros(1), robot.pack_state(q, qd)[None], np.array([u]))


def test_an_arc_has_its_positions_lengths_and_efforts():
    table = tabulate(arm(), one_row(arm(), [10, 0, 0], [0, 0.5, 0], [0.007]))
    assert list(table) == [
        *("t", "tip_x", "tip_y", "tip_z", "u_0", "q_0", "q_1", "q_2", "qd_0", "qd_1", "qd_2"),
        *("tip_vx", "tip_vy", "tip_vz", "length_0", "effort_0"),
        *("kinetic_energy", "elastic_energy", "gravitational_energy", "total_energy"),
    ]
    assert all(type(x) is np.ndarray and x.shape == (1,) for x in table.values())
    tip = 0.1 * np.array([np.sin(1), 1 - np.cos(1), 0])
    assert_allclose([table[f"tip_{axis}"][0] for axis in "xyz"], tip)
    assert_allclose([table[f"tip_v{axis}"][0] for axis in "xyz"], 0.5 * tip)
    assert_allclose([table["length_0"], table["effort_0"]], [[0.095], [2.0]])
    assert_allclose(table["elastic_energy"], 1e6 * np.pi * 0.01**4 / 4 * 10**2 * 0.1 / 2)


@pytest.mark.thorough
def test_the_power_of_the_loads_changes_the_energy_and_a_floor_carries_the_weight():
    ball = RigidBody(Sphere([0, 0, 0], 0.1), mass=2.0)
    robot = Assembly([Part("ball", ball, joint=JointSpec.prismatic("z"))])
    loads = PointLoad(Site("ball"), [0, 0, 5.0]), Contact(Plane([0, 0, -0.2], [0, 0, 1]))
    table = tabulate(robot, robot.rollout_to(robot.rest_state(), t1=3.0, loads=loads), loads=loads)
    work = simpson(table["load_power"][:11], x=table["t"][:11])
    assert_allclose(table["total_energy"][10] - table["total_energy"][0], work, 1e-6)
    assert_allclose(table["contact_fz"][[0, -1]], [0, 2 * 9.81 - 5], 1e-3)


@pytest.mark.thorough
def test_places_are_named_and_an_assembly_has_the_lengths_of_its_parts():
    robot, (q, qd, u) = tree(), random_state("tree")
    site = Site("left", 0.03, position=[0, 0.01, 0])
    table = tabulate(robot, one_row(robot, q, qd, u), places={"knuckle": site})
    assert_allclose(table["knuckle_y"], robot.forward_kinematics(q, site)[1, 3])
    assert_allclose(table["knuckle_vz"], (robot.jacobian(q, site) @ qd)[5])
    lengths = [table[f"length_{k}"][0] for k in range(4)]
    assert_allclose(lengths, np.array([1, -1, -1, -1]) * robot.actuator_coordinates(q))
    assert "tip_x" not in table


@pytest.mark.thorough
@pytest.mark.parametrize("build", [ROBOTS["hsa"], ROBOTS["umarm"]])
def test_robots_without_tendons_have_a_table_too(build):
    robot = build()
    q = np.full(robot.num_dofs, 0.05)
    table = tabulate(robot, one_row(robot, q, q, robot.rest_input()), places=[0.01, 0.04])
    assert np.isfinite(list(table.values())).all()
    assert {"place_1_vz", f"length_{robot.num_actuators - 1}"} <= table.keys()
    assert_allclose(table["total_energy"], robot.total_energy(q, q))


def test_what_is_no_single_trajectory_or_place_is_refused():
    robot = arm()
    row = one_row(robot, np.zeros(3), np.zeros(3), [0.0])
    with pytest.raises(ValueError, match="times of one rollout"):
        tabulate(robot, robot.rest_state())
    with pytest.raises(ValueError, match=r"trajectory\.y"):
        tabulate(rod(), row)
    with pytest.raises(ValueError, match="`places` must be at most the robot's length"):
        tabulate(robot, row, places=[0.05, 0.2])
    with pytest.raises(TypeError, match="outside `jit`"):
        jax.jit(lambda row: tabulate(robot, row))(row)
