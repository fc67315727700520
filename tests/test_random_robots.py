"""Seeded random robots, from 0.1 mm to 10 m and from 1 kPa to 200 GPa, obey the laws.

Each seed draws one structure of mixed joints, bases, sections and actuators, which is compiled once
and tried at many sizes and moduli. RANDOM_ROBOTS=40 in the environment draws more structures.
A second test adds features to those robots, and holds their kernels against XLA.
"""

import functools
import os

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sweep.scenes import loose, pebble

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.environment import Contact, Fluid, Magnetic, Sphere, dipole_field
from soromox.materials import NeoHookean
from soromox.native import explain, fuse, use_xla
from soromox.systems import (
    GVS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    Part,
    RigidBody,
    Site,
    StrainBasisSpec,
    SystemState,
)
from soromox.systems.base._models import model_of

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
FEATURES = ["assembly", "discs", "mesh", "rubber", "fluid", "object", "magnets"]
SEEDS = range(int(os.environ.get("RANDOM_ROBOTS", 2)))


def largest_radius(rng, size):
    return size * 10 ** rng.uniform(-2, -1.2)


def random_robot(seed, size, E, has_discs=False):
    """The robot, a force that bends it visibly, and about the period of that bending."""
    rng = np.random.default_rng(seed)
    r, segments = largest_radius(rng, size), []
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
    if has_discs:
        routing = routing.with_guides(size * np.linspace(0.1, 0.9, 4))
    actuator = [
        lambda: ThreadlikeActuator.tendons(routing),
        lambda: ThreadlikeActuator.tendons(routing, friction=0.2),
        lambda: ThreadlikeActuator.push_rods(routing),
    ][seed % 3]()
    pose = np.concatenate([rng.normal(size=4), size * rng.normal(size=3)])
    return GVS.from_segments(segments, base_pose=pose, actuators=actuator), E * r**3 / size, period


@pytest.mark.thorough
@pytest.mark.parametrize("seed", SEEDS)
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


def features_of(seed):
    """Any two successive seeds have all of them between them."""
    shuffled = np.random.default_rng(seed // 2).permutation(FEATURES).tolist()
    return shuffled[seed % 2 :: 2]


def random_scene(seed, size, E):
    """A random robot along +x, its loads, a force and a period, as for `random_robot`.

    A mesh presses on one side of it, and an object on the other.
    """
    features, r = features_of(seed), largest_radius(np.random.default_rng(seed), size)
    rng = np.random.default_rng([seed, 1])
    robot, force, period = random_robot(seed, size, E, "discs" in features)
    gravity = min(size / period**2, 9.81) * np.array([0, rng.choice([-1, 1]), -0.3])
    robot = robot.update_params(base_pose=np.eye(7)[0], gravity=gravity)
    beside = np.array([0.1 * size, 2.3 * r, 0])
    parts, loads, obstacles, mass = [], [], [], 1e3 * r**2 * size
    if "rubber" in features:
        robot = robot.with_material(NeoHookean()).with_relaxation([0.5], [period])
    if "assembly" in features:
        hinge = JointSpec.revolute(rng.normal(size=3), stiffness=[[force * r]])
        weight = RigidBody(Sphere([3 * r, 0, 0], r), mass=0.2 * mass)
        parts.append(Part("weight", weight, on=Site("rod"), joint=hinge))
    if "object" in features:
        parts.append(loose("ball", Sphere([0, 0, 0], 2 * r), beside, 0.5 * mass))
    if "mesh" in features:
        placement = jnp.asarray(beside * [1, -1, 1]), jnp.asarray(2 * r / 0.02)
        obstacles.append(eqx.tree_at(lambda x: (x.position, x.scale), pebble(), placement))
    if "object" in features or obstacles:
        loads.append(Contact(obstacles, friction=0.3, self_contact="object" in features))
    if "fluid" in features:
        flow = size / period * rng.normal(size=3)
        loads.append(Fluid(rng.uniform(100, 1500), 1e3 * r**2 / period, velocity=flow))
    if "magnets" in features:  # The field is about 0.01 T.
        field = dipole_field([3 * size, 0, 0], 1e6 * size**3 * rng.normal(size=3))
        loads.append(
            Magnetic(
                field, 30 * force / (r * size) * rng.normal(size=3), parts="rod" if parts else None
            )
        )
    if parts:
        robot = Assembly([Part("rod", robot), *parts], gravity=gravity)
    return robot, tuple(loads), force, period


@fuse
def accelerations(robot, loads, y, u):
    rates = model_of(robot, loads).vector_field(jnp.zeros(()), y, u)
    return rates[robot.num_dofs : 2 * robot.num_dofs]


@pytest.mark.thorough
@pytest.mark.parametrize("seed", SEEDS)
def test_kernels_agree_with_xla_for_every_feature(seed):
    rng = np.random.default_rng(seed)
    for size, E in [(1e-4, 1e3), (10.0, 2e11), *10 ** rng.uniform([-4, 3], [1, 11.3], (2, 2))]:
        robot, loads, force, period = random_scene(seed, size, E)
        u, rest = force * rng.uniform(0, 1, 2), np.zeros(robot.num_dofs)
        for contact in (load for load in loads if isinstance(load, Contact)):
            assert np.abs(contact.forces(robot, rest).forces).max() > 0

        # In these units each coordinate moves the body by about its size.
        inertias = np.diag(robot.inertia_matrix(rest))
        unit = np.sqrt(size**5 / inertias)
        qs, qds = 1e-4 * unit * rng.uniform(-1, 1, (2, 3, len(unit)))
        ys = np.array(
            [robot.pack_state(q, 1e3 * qd / period) for q, qd in zip(qs, qds, strict=True)]
        )
        one = functools.partial(accelerations, robot, loads, u=u)
        with use_xla():
            expected = np.array(list(map(one, ys))) / unit
        for found in (list(map(one, ys)), jax.vmap(one)(ys)):
            assert_allclose(np.array(found) / unit, expected, atol=1e-8 * np.abs(expected).max())
    assert all(report.native for report in explain(one, ys[0]))
