"""Obstacles are drawn where the robot meets them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import robots
from numpy.testing import assert_allclose

from soromox.environment import Box, Capsule, Contact, Plane, SignedDistance, Sphere, Tube
from soromox.rendering import MatplotlibRenderer
from soromox.rendering.shapes._obstacles import obstacle_shapes
from soromox.rendering.shapes._shapes import Line

REGION = np.array([[-1.0, -1, -1], [1, 1, 1]])
CENTER = np.array([0.1, 0.2, 0.3])
OBSTACLES = {
    "plane": lambda: Plane(CENTER, [1, 2, 0.5]),
    "sphere": lambda: Sphere(lambda t: t * CENTER, 0.8),
    "capsule": lambda: Capsule(CENTER, -CENTER, 0.4),
    "box": lambda: Box(CENTER, [0.2, 0.4, 0.6], rotation=0.5),
    "tube": lambda: Tube(CENTER, [-0.8, 0, -0.2], 0.4),
    "function": lambda: SignedDistance(lambda x, t: jnp.linalg.norm(x - CENTER) - t / 4),
}


@pytest.mark.parametrize("planar", [False, True], ids=["whole", "slice"])
@pytest.mark.parametrize("name", OBSTACLES)
def test_the_outline_has_zero_distance(name, planar):
    obstacle = OBSTACLES[name]()
    shapes = obstacle_shapes(obstacle, 2.0, REGION, planar)
    points = np.concatenate([x.vertices for x in shapes])
    distances = jax.jit(jax.vmap(lambda point: obstacle.distance(point, 2.0)))
    if planar:
        assert_allclose(points[:, 2], 0, atol=1e-8)
        walls = [x.vertices for x in shapes if isinstance(x, Line)]
        points = np.concatenate(walls or [points[distances(points) > -1e-4]])
    assert np.ptp(points, axis=0).max() > 0.7
    assert_allclose(distances(points), 0, atol=0.005)  # flat faces cut the curves short


@pytest.mark.parametrize("name", ["sphere", "capsule", "box", "function"])
def test_a_solid_faces_outward(name):
    (solid,) = obstacle_shapes(OBSTACLES[name](), 2.0, REGION, False)
    corners = (solid.vertices - solid.vertices.mean(axis=0))[solid.faces]
    normals = np.cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1])
    assert np.sum(normals * corners.mean(axis=1), axis=1).min() > -1e-6


def test_what_misses_a_planar_robots_plane_is_not_drawn():
    for obstacle in (Sphere([0, 0, 1], 0.5), Plane([0, 0, -1], [0, 0, 1])):
        assert obstacle_shapes(obstacle, 0.0, REGION, True) == []


def test_a_contact_force_is_an_arrow_where_the_robot_touches():
    renderer = MatplotlibRenderer(robots.rod_a(planar=True))
    contact = Contact([Sphere([0.1, -0.029], 0.02)])
    _, arrow, _, _ = renderer.meshes(np.zeros(3), loads=contact)
    tail, tip = arrow[0][[0, -1]]
    assert_allclose(tail, [0.1, -0.01, 0], atol=2e-3)
    assert_allclose(tip - tail, [0, 0.05, 0], atol=2e-3)
    assert len(renderer.meshes([5, 0, 0], loads=contact)) == 3  # body, plate and obstacle
