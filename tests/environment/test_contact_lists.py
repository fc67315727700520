"""The lists of contacts have room for crowded scenes, and a full one drops nothing unseen."""

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from robots import rod_a
from sweep.scenes import loose

from soromox.environment import Box, Contact, Mesh, Plane, Tube
from soromox.systems import Assembly, JointSpec, Part, Site

K, RADIUS, DEPTH, LENGTH = 1e7, 0.002, 2e-5, 0.2
FLOOR = Plane([0, 0, DEPTH], [0, 0, 1])


def forces_at_rest(robot, *obstacles, **options):
    contact = Contact(obstacles, stiffness=K, **options)
    return contact.forces(robot, np.zeros(robot.num_dofs))


def test_a_full_list_gives_nan():
    """Each cell of the rod lies in all of the planes."""
    rod = rod_a(radius=[RADIUS])
    total = lambda count: forces_at_rest(
        rod, *[Plane([0, 0, DEPTH - RADIUS], [0, 0, 1])] * count
    ).forces.sum(axis=0)
    assert_allclose(total(3)[2], 3 * K * DEPTH * LENGTH, rtol=0.01)
    assert np.isnan(total(8)).all()


@pytest.mark.thorough
def test_a_touch_is_not_lost_behind_pairs_that_are_only_near():
    tubes = [Tube([-1, 0, 0], [1, 0, 0], 2 * RADIUS)] * 30
    found = forces_at_rest(rod_a(radius=[RADIUS]), *tubes, Plane([0, 0, DEPTH - RADIUS], [0, 0, 1]))
    assert np.isnan(found.forces.sum(axis=0)).all()


@pytest.mark.thorough
def test_a_bundle_of_seven_rods_fits():
    angles, rod = np.pi / 3 * np.arange(6), rod_a(2, radius=[RADIUS] * 2)
    around = (2 * RADIUS - DEPTH) * np.column_stack([0 * angles, np.cos(angles), np.sin(angles)])
    # The rods are staggered, so that each cell lies beside two of each neighbour's.
    places = np.vstack([np.zeros(3), around]) + np.outer(np.arange(7), [1e-3, 0, 0])
    sites = [Site("world", position=place) for place in places]
    parts = [Part(f"rod_{k}", rod, on=x, joint=JointSpec.free()) for k, x in enumerate(sites)]
    found = forces_at_rest(Assembly(parts), self_contact=True)
    outward = [found.on(f"rod_{k + 1}") @ x / np.linalg.norm(x) for k, x in enumerate(around)]
    assert_allclose(outward, 2 * K * DEPTH * LENGTH, rtol=0.03)


@pytest.mark.thorough
def test_a_rope_that_is_coiled_on_itself_fits():
    turns, radius, rise = 5, 0.02, (2 * RADIUS - DEPTH) / (2 * np.pi)
    twist, bend = np.array([rise, radius]) / (radius**2 + rise**2)
    length = 2 * np.pi * turns * np.hypot(radius, rise)
    rope = rod_a(10, radius=[RADIUS] * 10, length=[length / 10] * 10)
    contact = Contact(self_contact=True, stiffness=K)
    found = contact.forces(rope, np.tile([twist, 0, bend, 0, 0, 0], 10))
    pushes = np.linalg.norm(found.forces, axis=1).sum() / 2
    assert_allclose(pushes, K * DEPTH * length * (turns - 1) / turns, rtol=0.3)


@pytest.mark.thorough
def test_a_pile_of_boxes_fits():
    """Each of the twelve presses on all its neighbours."""
    box, side = Box([0, 0, 0], [0.01] * 3), 0.02 - DEPTH
    places = side * np.indices((2, 2, 3)).reshape(3, -1).T + [0, 0, 0.01]
    pile = Assembly([loose(f"box_{k}", box, place, 0.01) for k, place in enumerate(places)])
    found = forces_at_rest(pile, FLOOR, self_contact=True)
    assert_allclose(found.depths.max(), DEPTH, rtol=0.01)
    assert found.on("box_11").min() > 0


@pytest.mark.thorough
def test_a_mesh_that_stands_on_a_plane_fits():
    ring = trimesh.creation.annulus(0.03, 0.04, 0.004, sections=64)
    body = loose("ring", Mesh((ring.vertices, ring.faces), resolution=0), [0, 0, 0.002], 0.1)
    found = forces_at_rest(Assembly([body]), FLOOR)
    assert found.on("ring")[2] > 0
    assert_allclose(found.depths.max(), DEPTH, rtol=0.05)


@pytest.mark.thorough
@pytest.mark.parametrize("radius", [RADIUS, RADIUS / 20])
def test_a_slender_rod_that_lies_on_a_faceted_floor_fits(radius):
    """The floor has narrow grooves beside the rod, and so is searched in short pieces."""
    floor = trimesh.creation.box([0.5, 0.02, 0.01])
    for _ in range(5):
        floor = floor.subdivide()
    x, y, z = floor.vertices.T
    grooves = 1e-4 * (np.abs(y) > 0.002) * np.cos(np.pi * y / (0.02 / 32))
    vertices = np.column_stack([x, y, z + grooves - 0.005 - 0.99 * radius])
    found = forces_at_rest(
        rod_a(2, radius=[radius] * 2), Mesh((vertices, floor.faces), resolution=0)
    )
    assert_allclose(found.forces.sum(axis=0)[2], K * 0.01 * radius * LENGTH, rtol=0.02)
