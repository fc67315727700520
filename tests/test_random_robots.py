"""Seeded random robots, from 0.1 mm to 10 m and from 1 kPa to 200 GPa, obey the laws.

Each seed draws one structure of mixed joints, bases, sections and actuators, which is compiled once
and tried at many sizes and moduli. RANDOM_ROBOTS=40 in the environment draws more structures.
"""

import os

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.native import explain, use_xla
from soromox.systems import GVS, GVSSegment, JointSpec, LinkSpec, StrainBasisSpec, SystemState

# For each coordinate of a joint, whether it is an angle.
JOINTS = {
    "revolute": [1],
    "prismatic": [0],
    "helical": [1],
    "cylindrical": [1, 0],
    "planar": [1, 0, 0],
    "spherical": [1, 1, 1],
    "free": [1, 1, 1, 0, 0, 0],
}
BASES = ["monomial", "legendre", "chebyshev", "fourier", "gaussian", "imq"]


def random_robot(seed, size, E):
    """The robot, a force that bends it visibly, and about the period of that bending."""
    rng = np.random.default_rng(seed)
    r, segments = size * 10 ** rng.uniform(-2, -1.2), []
    period = size**2 / r * np.sqrt(1e3 / E)
    material = dict(E=E, nu=0.4, rho=1e3, eta=E * period * 10 ** rng.uniform(-4, -1), L=size / 2)
    for k in range(2):
        link = [
            lambda: LinkSpec.circular(r_i=r, r_f=0.6 * r, **material),
            lambda: LinkSpec.rectangular(h=2 * r, w=r, wall_thickness=r / 4, **material),
            lambda: LinkSpec.elliptical(a=r, b_i=r, b_f=r / 2, **material),
        ][rng.integers(3)]()
        active = np.concatenate([[rng.random() < 0.5, 1, 1], rng.random(3) < 0.3]).astype(int)
        basis = StrainBasisSpec(BASES[(2 * seed + k) % 6], active, [0, rng.integers(2), 0, 0, 0, 0])
        joint = JointSpec.fixed()
        if k == seed % 2:
            kind, turns = list(JOINTS.items())[seed % 7]
            stiffness = E * r**4 / size * np.diag(np.where(turns, 1, 100 / size**2))
            joint = JointSpec(kind, "xyz"[rng.integers(3)], stiffness=stiffness)
        segments.append(GVSSegment(link, joint, basis, 5))
    offsets = 0.5 * r * rng.uniform(-1, 1, (2, 3)) * [0, 1, 1]
    routing = ThreadlikeRouting.linear(intercept=offsets, end_segment_index=(0, 1))
    actuator = [
        lambda: ThreadlikeActuator.tendons(routing),
        lambda: ThreadlikeActuator.tendons(routing, friction=0.2),
        lambda: ThreadlikeActuator.push_rods(routing),
    ][seed % 3]()
    pose = np.concatenate([rng.normal(size=4), size * rng.normal(size=3)])
    return GVS.from_segments(segments, base_pose=pose, actuators=actuator), E * r**3 / size, period


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_ROBOTS", 2))))
def test_the_laws_hold_at_every_scale(seed):
    rng = np.random.default_rng(seed)
    corners = [(1e-4, 1e3), (1e-4, 2e11), (10.0, 1e3), (10.0, 2e11)]
    for size, E in [*corners, *10 ** rng.uniform([-4, 3], [1, 11.3], (4, 2))]:
        robot, force, period = random_robot(seed, size, E)
        n, u = robot.num_dofs, force * rng.uniform(0, 1, 2)
        # In these units each coordinate stores about the same elastic energy.
        K = np.asarray(robot.stiffness_matrix())
        unit = np.sqrt(0.01 * force * size / np.diag(K)) * 0.1
        q, qd = unit * rng.uniform(-1, 1, (2, n)) / [[1], [period]]

        M = np.asarray(robot.inertia_matrix(q))
        whiten = 1 / np.sqrt(np.diag(M))
        assert np.linalg.eigvalsh(M * np.outer(whiten, whiten)).min() > 0
        assert_allclose(robot.kinetic_energy(q, qd), qd @ M @ qd / 2, rtol=1e-10)
        slope = jax.jvp(robot.potential_energy, (q,), (qd,))[1]
        assert_allclose(slope, qd @ robot.potential_force(q), rtol=1e-9)

        y = np.concatenate([q, qd])
        dynamics = lambda robot=robot, y=y, u=u: robot.forward_dynamics(0.0, y, (u,))[len(y) // 2 :]
        with use_xla():
            expected = dynamics() / whiten
        assert_allclose(dynamics() / whiten, expected, atol=1e-8 * np.abs(expected).max())

        # The robot's own time is that of its bending or of its fall, whichever is shorter.
        t1 = 5 * min(period, np.sqrt(size / 9.81))
        trajectory = robot.rollout_to(SystemState(0.0, y), u, t1=t1, save_dt=t1 / 20)
        assert np.isfinite(trajectory.y).all()
    assert all(report.native for report in explain(dynamics))
