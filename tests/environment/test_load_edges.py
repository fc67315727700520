"""Distributed loads that jump along the backbone, wherever the Gauss nodes lie."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from assemblies import slender
from jax.tree_util import Partial
from numpy.testing import assert_allclose
from robots import pendulum, rod_a

from soromox.analysis import static_equilibrium
from soromox.environment import DistributedLoad, Magnetic

ROD = rod_a(gravity=[0, 0, 0], actuators=())  # 0.2 m along x, in one segment


def _on_patch(ends, t, s, pose, twist):
    return jnp.where((s > ends[0]) & (s < ends[1]), 1.0, 0.0) * np.array([0, 0, 0, 0, 1, 0])


def patch(ends):
    """1 N/m along y."""
    return DistributedLoad(Partial(_on_patch, jnp.asarray(ends)))


@pytest.mark.parametrize("ends", [(0.11, 0.14), (0.09, 0.11), (0.05, 0.05 + 1e-7), (0.0, 0.2)])
def test_a_patch_has_its_whole_moment(ends):
    a, b = ends
    force = patch(ends)(ROD, 0.0, np.zeros(6))
    # Unit curvature lifts the place s by s²/2, and unit shear by s.
    assert_allclose(force[np.array([2, 4])], [(b**3 - a**3) / 6, (b**2 - a**2) / 2], 1e-7)


def test_the_edges_of_a_patch_have_derivatives():
    shear = lambda ends: patch(ends)(ROD, 0.0, np.zeros(6))[4]
    assert_allclose(jax.grad(shear)(jnp.array([0.11, 0.14])), [-0.11, 0.14], 1e-12)


@pytest.mark.parametrize("build", [slender, pendulum])
def test_a_patch_on_a_bent_robot_is_the_sum_of_its_point_forces(build):
    robot, (nodes, weights) = build(), np.polynomial.legendre.leggauss(8)
    q = np.linspace(1, 2, robot.num_dofs)
    along_y = robot.jacobian_batched(q, 0.125 + 0.015 * nodes)[:, 2 if robot.is_planar else 4]
    assert_allclose(patch((0.11, 0.14))(robot, 0.0, q), 0.015 * weights @ along_y, 1e-6, 1e-12)


@pytest.mark.thorough
def test_a_section_carries_the_part_of_a_patch_beyond_it():
    load = patch((0.11, 0.14))
    q = static_equilibrium(ROD, loads=load).q
    forces = [ROD.section_wrench(q, s, loads=load)[3:] for s in (0.1, 0.13, 0.15)]
    assert_allclose(np.linalg.norm(forces, axis=1), [0.03, 0.01, 0], atol=1e-9)


def test_magnetic_domains_count_by_their_lengths():
    alternating = lambda s: jnp.sign(jnp.sin(np.pi * s / 0.025)) * np.array([1e5, 0, 0])
    force = Magnetic([0, 0.01, 0], alternating)(ROD, 0.0, np.zeros(6))
    # The moment per length is ±M A B. Unit curvature turns the place s by s.
    borders = np.linspace(0, 0.2, 9)
    integral = (-1) ** np.arange(8) @ np.diff(borders**2 / 2)
    assert_allclose(force[2], 1e5 * np.pi * 0.01**2 * 0.01 * integral, 1e-10)
