"""`get` and `set` reach the same numbers as nested updates do."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from robots import ROBOTS, rod_a, tendons

from soromox import presets
from soromox.actuation import EffortChain, FirstOrderLag, Saturation
from soromox.geometry.rotations import rotation_vector_to_matrix
from soromox.systems import PointMass


def assert_same(robot, expected):
    assert jax.tree.structure(robot) == jax.tree.structure(expected)
    for leaf, other in zip(jax.tree.leaves(robot), jax.tree.leaves(expected), strict=True):
        assert_array_equal(leaf, other, strict=True)


def equipped():
    robot = ROBOTS["pcs"]().with_effort_model(0, EffortChain(Saturation(), FirstOrderLag(0.1)))
    return robot.with_masses(PointMass([0.1, 0.2], [0.01, 0.02]))


@pytest.mark.parametrize("family", ROBOTS)
def test_setting_what_was_got_changes_nothing(family):
    robot = ROBOTS[family]()
    paths = [jax.tree_util.keystr(keys)[1:] for keys, _ in jax.tree.leaves_with_path(robot)]
    leaves = zip(paths, jax.tree.leaves(robot), strict=True)
    names = [name for name, leaf in leaves if leaf.dtype == float]
    assert_same(robot.set({name: robot.get(name) for name in names}), robot)


def test_set_equals_nested_updates():
    robot = ROBOTS["pcs"]()
    transmission = robot.actuators[0].params.transmission.replace(friction=[0.2] * 3)
    expected = robot.update_actuator_params(0, transmission=transmission)
    expected = expected.update_params(density=[900.0, 950.0], young_modulus=[1e6, 5e5])
    values = {"friction": 0.2, "density": 900, "density[-1]": 950, "young_modulus[1:]": [5e5]}
    assert_same(robot.set(values), expected)


def test_laws_payloads_and_links_are_reached():
    robot = equipped().set({"time_constant": 0.3, "masses[0].mass[1]": 0.5, "offset": [0, 0, 0.01]})
    assert robot.actuators[0].effort_model.models[1].time_constant == 0.3
    assert_array_equal(robot.masses[0].mass, [0.01, 0.5])
    assert_array_equal(robot.masses[0].offset, [0, 0, 0.01])
    assert ROBOTS["gvs"]().set({"density[1]": 800}).params.link.density[1] == 800


def test_chambers_follow_the_body():
    arm = presets.isupport_arm(1).set({"chamber_distance": 0.015, "upper_bounds": 2e5})
    assert_allclose(arm.get("intercept[0]"), [0, 0.015, 0])
    assert_array_equal(arm.get("upper_bounds"), [2e5] * 3)


def test_two_indices_read_a_flat_reference_strain_by_segment():
    robot = ROBOTS["pcs"]().set({"reference_strain[:, 1:3]": [[1, 2], [3, 4]]})
    assert_array_equal(robot.params.reference_strain, [0, 1, 2, 1, 0, 0, 0, 3, 4, 1, 0, 0])
    assert robot.get("reference_strain[1, 2]") == robot.get("reference_strain[8]") == 4
    assert_array_equal(ROBOTS["planar_pcs"]().get("reference_strain[:, 1]"), [1, 1])


def test_the_mounting_moves_and_turns_in_world_axes():
    robot, turn = ROBOTS["pcs"](), np.array([0.3, -0.2, 0.5])
    moved = robot.set({"base_rotation": turn, "base_position[2]": 1.0})
    expected = rotation_vector_to_matrix(turn) @ robot.base_transform[:3, :3]
    assert_allclose(moved.base_transform[:3, :3], expected, atol=1e-14)
    assert_array_equal(moved.get("base_position"), [0.02, -0.01, 1.0])
    assert_allclose(ROBOTS["planar_pcs"]().set({"base_rotation": 0.5}).get("base_pose[0]"), 0.1)


@pytest.mark.parametrize(
    "name", ["radius[1]", "friction", "intercept[0, 1]", "time_constant", "s[0]", "base_position"]
)
def test_values_and_robots_may_be_traced(name):
    robot, values = equipped(), np.array([0.01, 0.02])
    square = lambda robot, x: robot.set({name: x}).get(name).mean() ** 2
    assert_allclose(jax.jit(jax.vmap(jax.grad(lambda x: square(robot, x))))(values), 2 * values)
    assert_allclose(jax.jit(lambda robot: square(robot, 0.01))(robot), 1e-4)


@pytest.mark.parametrize(
    "values, error, message",
    [
        ({"youngs_modulus": 1.0}, ValueError, "Did you mean 'young_modulus'"),
        ({"density[2]": 1.0}, IndexError, r"has shape \(2,\)"),
        ({"density": [1.0, 2, 3]}, ValueError, r"'density' must have shape \(2,\)"),
        ({"density": "heavy"}, TypeError, "real number"),
        ({"density[0]": -1.0}, ValueError, "`density` must be positive"),
        ({"intercept[0, 0]": 0.1}, ValueError, "zero in x"),
        ({"friction": -0.1}, ValueError, "`friction` must be non-negative"),
        ({"friction[0]": 0.1}, ValueError, "not set in this robot"),
        ({"friction": 0.1, "hysteresis_length": 1e-4}, ValueError, "cannot change"),
        ({"time_constant": 0.0}, ValueError, "`time_constant` must be positive"),
        ({"s[1]": 0.3}, ValueError, "at most the robot's length"),
        ({"mass": -1.0}, ValueError, "`mass` must be non-negative"),
        ({"base_pose[4]": 1.0, "base_position": 0.0}, ValueError, "either 'base_pose'"),
        ({0: 1.0}, TypeError, "`name`"),
        ("density", TypeError, "dict of names"),
    ],
)
def test_bad_values_are_named(values, error, message):
    with pytest.raises(error, match=message):
        equipped().set(values)


def test_get_refuses_what_is_unset_or_ambiguous():
    robot = rod_a(actuators=[tendons((0.005, 0)), tendons((0, 0.005))])
    with pytest.raises(ValueError, match="ambiguous"):
        robot.get("intercept")
    with pytest.raises(ValueError, match="not set in this robot"):
        robot.get("actuators[1].friction")
    assert_array_equal(robot.get("actuators[1].intercept"), [[0, 0, 0.005]])
