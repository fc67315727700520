"""Signed distances, and what the obstacles refuse."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.environment import Box, Capsule, Contact, Cylinder, Plane, SignedDistance, Sphere, Tube

ORIGIN, X = [0, 0, 0], [1, 0, 0]


@jax.jit
def measure(obstacle, points, t=0.0):
    return jax.vmap(jax.value_and_grad(obstacle.distance), (0, None))(points, t)


@pytest.mark.parametrize(
    ("obstacle", "points", "distances"),
    [
        (Plane([0, 0, 1], [0, 3, 4]), [[7, 0, 1], [0, 3, 5], [0, 0, 0]], [0, 5, -0.8]),
        (Sphere(X, 0.5), [[1, 3, 4], X], [4.5, -0.5]),
        (Capsule(ORIGIN, X, 0.1), [[0.5, 3, 4], [4, 4, 0], [0.5, 0, 0]], [4.9, 4.9, -0.1]),
        (Capsule(X, X, 0.1), [[1, 3, 4]], [4.9]),
        (
            Cylinder(ORIGIN, X, 2),
            [[0.5, 3, 4], [4, 6, 0], [-1, 0, 0], [0.7, 0, 0]],
            [3, 5, 1, -0.3],
        ),
        (Cylinder(ORIGIN, X, 0.1), [[0.5, 0, 0], [1, 0.1, 0]], [-0.1, 0]),
        (Tube(ORIGIN, X, 0.1), [[0.5, 0, 0], [0.5, 0.3, 0], [1.2, 5, 0]], [0.1, -0.2, 0.2]),
        (Tube(ORIGIN, X, 0.4), [[1.3, 0, 0], [-0.3, 0, 0]], [0.5, 0.5]),
        (Box(X, [1, 2, 3]), [[5, 6, 0], [1, 0, 4], [1.5, 0, 0], [2, 2, 3]], [5, 1, -0.5, 0]),
        (Box([0, 0], [1, 2], np.pi / 2), [[3, 0, 0], [0, 3, 0]], [1, 2]),
        (SignedDistance(lambda x, level=2: x[2] - level), [[0, 0, 3]], [1]),
    ],
)
def test_known_distances_have_finite_gradients(obstacle, points, distances):
    values, gradients = measure(obstacle, np.array(points, float))
    assert_allclose(values, distances, atol=1e-14)
    assert np.isfinite(gradients).all()


def test_fields_and_functions_can_follow_the_time():
    ball = Sphere(lambda t: jnp.array([t, 0]), lambda t: t / 4)
    assert_allclose(ball.at(2.0).center, [2, 0, 0])
    for obstacle in ball, SignedDistance(lambda x, t: jnp.abs(x[0] - t) - t / 4):
        assert_allclose(measure(obstacle, np.zeros((1, 3)), 2.0)[0], [1.5])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Plane(ORIGIN, ORIGIN), ValueError, "`normal` must be a direction"),
        (lambda: Plane([0, 0, np.nan], X), ValueError, "`point` must be finite"),
        (lambda: Sphere([0] * 4, 1), ValueError, r"`center` must have shape \(3,\) or \(2,\)"),
        (lambda: Sphere(ORIGIN, 0), ValueError, "`radius` must be positive"),
        (lambda: Sphere(lambda t: t, 1).at(0.0), ValueError, "`center` must have shape"),
        (lambda: Tube(X, X, 1), ValueError, "`end` of a Tube must differ"),
        (lambda: Cylinder(X, X, 1), ValueError, "`end` of a Cylinder must differ"),
        (lambda: Box(ORIGIN, [1, -1, 1]), ValueError, "`half_extents` must be positive"),
        (lambda: Box(ORIGIN, [1, 1, 1], np.ones((3, 3))), ValueError, "`rotation` must have"),
        (lambda: SignedDistance(jnp.sin).distance(X), ValueError, "one signed distance"),
        (lambda: Contact([Sphere]), TypeError, "An obstacle must be an instance"),
        (lambda: Contact(3.0), TypeError, "An obstacle must be an instance"),
        (lambda: Contact(friction=-1), ValueError, "`friction` must be non-negative"),
        (lambda: Contact(stiffness=0), ValueError, "`stiffness` must be positive"),
        (lambda: Contact(damping=[1, 2]), ValueError, "`damping` must have shape"),
        (lambda: Contact(creep_speed=-1), ValueError, "`creep_speed` must be non-negative"),
        (lambda: Contact(resolution=0), ValueError, "`resolution` must be from 1"),
        (lambda: Contact(self_contact="no"), TypeError, "`self_contact` must be of type bool"),
        (lambda: Contact().forces(None, [0]), TypeError, "needs a `robot` with a body"),
    ],
)
def test_bad_input_is_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.parametrize(
    "solid, place, across",
    [
        (Box([0, 0, 0], [1, 2, 3]), [0.9, 1.9, 0], [1, -1, 0]),
        (Box([0, 0, 0], [1, 2, 3]), [0, 0, 0], [1, 0, 0]),
        (Cylinder([0, 0, -1], [0, 0, 1], 1.0), [0.9, 0, 0.9], [1, 0, -1]),
        (Tube([0, 0, -1], [0, 0, 1], 1.0), [1.1, 0, 0.9], [1, 0, 1]),
    ],
)
def test_the_normal_of_contact_has_no_jump_where_two_faces_are_equally_near(solid, place, across):
    beside = place + 1e-7 * np.outer([1, -1], across)
    change = lambda f: np.ptp(jax.jit(jax.vmap(jax.grad(f)))(beside), axis=0).max()
    assert change(solid._distance) > 0.9
    assert change(solid._contact_distance) < 1e-4
