"""Cylinders with flat ends: their inertia, their cells, and how they rest on things."""

import equinox as eqx
import jax
import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from sweep.scenes import loose

from soromox import load, save
from soromox.environment import Contact, Cylinder, Plane
from soromox.systems import Assembly, RigidBody

START, END = np.array([0.01, -0.02, 0.03]), np.array([0.05, 0.04, -0.01])
FLOOR = Plane([0, 0, 0], [0, 0, 1])


def test_its_inertia_is_that_of_a_fine_prism():
    found = RigidBody(Cylinder(START, END, 0.02), density=1.0)._inertia()
    prism = trimesh.creation.cylinder(0.02, segment=[START, END], sections=2000)
    assert_allclose(found.mass, prism.volume, rtol=1e-5)
    assert_allclose(found.moment, prism.volume * prism.center_mass, rtol=1e-5)
    assert_allclose(found.rotational, prism.moment_inertia_frame(np.eye(4)), rtol=1e-5)


@pytest.mark.parametrize("radius", [0.002, 0.04, 0.5])
def test_its_cells_stay_inside_and_reach_as_far_as_it_does_in_every_direction(radius):
    cylinder, u = Cylinder(START, END, radius), np.linspace(0, 1, 201)
    position, radii, _ = map(np.asarray, eqx.filter_jit(Cylinder._outline)(cylinder))
    weights = np.column_stack([(1 - u) * (1 - 2 * u), 4 * u * (1 - u), u * (2 * u - 1)])
    centers, radii = (weights @ position).reshape(-1, 3), (radii @ weights.T).ravel()
    assert (jax.jit(jax.vmap(cylinder.distance))(centers) + radii < 1e-12).all()

    axis = (END - START) / np.linalg.norm(END - START)
    slanted = trimesh.unitize(np.random.default_rng(0).normal(size=(100, 3)))
    rolling = trimesh.unitize(np.cross(slanted, axis))
    rounding = 0.01 * cylinder._thickness()
    for directions, miss in (rolling, 0), (np.array([axis, -axis]), 0), (slanted, rounding):
        across = radius * np.linalg.norm(np.cross(directions, axis), axis=1)
        reach = np.maximum(directions @ START, directions @ END) + across
        found = (centers @ directions.T + radii[:, None]).max(axis=0)
        assert_allclose(found, reach, rtol=0, atol=miss + 5e-5 * radius)


@pytest.mark.parametrize("name", ["a.npz", "a.toml"])
def test_it_is_saved(tmp_path, name):
    cylinder = Cylinder(START, END, 0.02)
    save(tmp_path / name, Assembly([loose("can", cylinder, [0, 0, 0], 0.1)]))
    assert eqx.tree_equal(load(tmp_path / name)["can"].shape, (cylinder,))


def test_it_is_read_from_the_short_form(tmp_path):
    (tmp_path / "can.toml").write_text("""family = "assembly"
[[parts]]
name = "can"
joint = "free"
body.mass = 0.1
body.shapes = [{type = "cylinder", start = [0, 0, 0], end = [0, 0, 0.1], radius = "30 mm"}]
""")
    (cylinder,) = load(tmp_path / "can.toml")["can"].shape
    assert eqx.tree_equal(cylinder, Cylinder([0, 0, 0], [0, 0, 0.1], 0.03), rtol=1e-12)


def resting_height(body, height, obstacles):
    """Where the body's origin is 0.3 s after it has dropped by 1 mm. It must not have turned."""
    scene = Assembly([loose("body", body, [0, 0, height + 1e-3], 0.1)])
    contact = Contact(obstacles, friction=0.5)
    q = scene.rollout_to(scene.rest_state(), save_ts=np.array([0.3]), loads=contact).y[-1, :6]
    assert np.abs(q[:3]).max() < 0.01
    return height + 1e-3 + q[5]


@pytest.mark.thorough
def test_it_stands_on_an_end():
    can = Cylinder([0, 0, -0.05], [0, 0, 0.05], 0.03)
    assert_allclose(resting_height(can, 0.05, FLOOR), 0.05, atol=1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("rails", "height"),
    [
        ([Cylinder([x, -0.1, 0], [x, 0.1, 0], 0.01) for x in (-0.02, 0.02)], 0.02),  # across it
        ([Cylinder([x, -0.004, 0], [x, 0.004, 0], 0.01) for x in (-0.02, 0.02)], 0.02),  # wheels
        ([Cylinder([-0.1, y, 0], [0.1, y, 0], 0.01) for y in (-0.012, 0.012)], 0.016),  # along it
    ],
)
def test_it_lies_on_two_others_side_to_side(rails, height):
    log = Cylinder([-0.05, 0, 0], [0.05, 0, 0], 0.01)
    assert_allclose(resting_height(log, height, rails), height, atol=2e-4)
