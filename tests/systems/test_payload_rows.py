"""A row of masses is the same as its members, one by one."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import rod_a

from soromox.systems import PointMass

PLACES = [0.05, 0.1, 0.2]


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_a_row_has_the_inertia_of_its_members(planar, shared):
    rod, rng = rod_a(planar=planar), np.random.default_rng(0)
    mass, offset = rng.uniform(0.01, 0.1, 3), rng.normal(0, 0.01, (3, 2 if planar else 3))
    inertia = 1e-4 * (rng.random(3) if planar else rng.random((3, 3, 1)) * np.eye(3))
    fields = [x[[0, 0, 0]] if shared else x for x in (mass, offset, inertia)]
    row = PointMass(PLACES, *(x[0] if shared else x for x in fields))
    members, q = map(PointMass, PLACES, *fields), rng.normal(0, 0.1, rod.num_dofs)
    expected = rod.with_masses(*members).inertia_matrix(q)
    assert_allclose(rod.with_masses(row).inertia_matrix(q), expected, rtol=1e-12, atol=1e-20)


def test_the_energy_of_a_hanging_row_follows_its_traced_places():
    rod = rod_a(gravity=[10, 0, 0]).with_masses(PointMass(0.1, 0.5))
    energy = lambda s: rod.with_masses(PointMass(list(s), [1, 2, 3])).gravitational_energy([0] * 6)
    assert_allclose(jax.grad(energy)(np.array([0.05, 0.1, 0.15])), [-10, -20, -30])


@pytest.mark.parametrize(
    "arguments, message",
    [
        (([], 1.0), "at least one"),
        (([[0.1]], 1.0), "`s` must have shape"),
        ((0.1, [1.0, 2.0]), r"`mass` must have shape \(\)"),
        ((PLACES, [1.0, 2.0]), r"`mass` .* or \(3,\) with one per place"),
        ((PLACES, 1.0, np.zeros((2, 3))), r"`offset` .* or \(3, 3\) with one per place"),
        ((PLACES, 1.0, None, np.ones(3)), r"`inertia` must have shape \(3, 3\)"),
        (([0.1, 0.3], 1.0), "at most the robot's length.* at index 1"),
    ],
)
def test_a_bad_row_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        rod_a().with_masses(PointMass(*arguments))
