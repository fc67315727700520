"""Rods that defeat explicit solvers, and derivatives through their rollouts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS, random_state, rod_a, tendons

from soromox.environment import PointLoad
from soromox.native import explain, use_xla
from soromox.systems import GVS, GVSSegment, JointSpec, LinkSpec, StrainBasisSpec, SystemState


def from_rest(robot, *args, **options):
    return robot.rollout_to(SystemState(0.0, np.zeros(robot.state_size)), *args, **options)


def tip_path(robot, trajectory):
    q = trajectory.y[:, : robot.num_dofs]
    return jax.vmap(robot.forward_kinematics, (0, None))(q, robot.length)[:, :3, 3]


def two_segments(offset, **material):
    fields = {name: [value] * 2 for name, value in material.items()}
    return rod_a(2, actuators=tendons((offset, 0), last=1), **fields)


NITINOL = dict(radius=5e-4, young_modulus=60e9, shear_modulus=20e9, density=6450.0)


@pytest.mark.thorough
@pytest.mark.parametrize("robot", [two_segments(0.005), two_segments(0.003, **NITINOL)])
def test_a_stepped_tendon_converges_with_the_step(robot):
    path = lambda **options: tip_path(robot, from_rest(robot, [1.0], t1=0.5, **options))
    converged = path(solver_dt=2e-5)
    error = lambda **options: np.sqrt(np.mean(np.sum((path(**options) - converged) ** 2, 1)))
    assert error() < 1e-4
    assert 0.01 > error(solver_dt=0.01) > 10 * error(solver_dt=1e-3) > 10 * error(solver_dt=2e-4)


def test_a_thin_rod_pushed_sideways():
    thin = dict(radius=2e-4, young_modulus=750e6, shear_modulus=250e6, length=0.05)
    robot = two_segments(1e-4, **thin)
    push = np.zeros(12)
    push[[2, 8]] = 1e-7
    trajectory = from_rest(robot, tau_ext=push, t1=2.0)
    static = 1e-7 / (0.05 * 750e6 * np.pi * 2e-4**4 / 4)
    assert_allclose(np.mean(trajectory.y[:, 2]), static, rtol=0.02)


@pytest.mark.thorough
def test_an_undamped_stiff_rod_swings_about_its_static_deflection():
    link = LinkSpec.circular(E=50e9, nu=0.3, rho=1000.0, eta=0.0, L=1.0, r=0.01)
    basis = StrainBasisSpec("legendre", [1] * 6, [0, 1, 1, 0, 0, 0])
    robot = GVS.from_segments(
        [GVSSegment(link, JointSpec.fixed(), basis, 5)],
        base_pose=[1, 0, 0, 0, 0, 0, 0],
        gravity=[0, 0, 0],
    )
    trajectory = from_rest(robot, t1=1.0, save_dt=1e-3, loads=PointLoad(1.0, [0, 1, 0]))
    sway = tip_path(robot, trajectory)[:, 1]
    assert_allclose([sway.mean(), sway[-200:].max() / 2], 0.849e-3, rtol=0.03)


@pytest.mark.thorough
def test_the_gradient_of_a_rollout_by_every_leaf():
    robot, (q, qd, u) = ROBOTS["planar_pcs"](), random_state("planar_pcs")

    @jax.jit
    def end(inputs):
        robot, y, u = inputs
        y = robot.rollout_to(SystemState(0.0, y), u, t1=0.05, tolerance=1e-8).y[-1]
        return jnp.sum(robot.forward_kinematics(y[:6], 0.17))

    inputs = robot, np.concatenate([q, qd]), u
    leaves, structure = jax.tree.flatten(inputs)
    slopes = jax.tree.leaves(jax.jit(jax.grad(end, allow_int=True))(inputs))
    rng = np.random.default_rng(0)
    for k, (leaf, slope) in enumerate(zip(leaves, slopes, strict=True)):
        if leaf.dtype.kind == "f" and np.isfinite(leaf).all():
            nudge = 1e-4 * (np.abs(leaf) + 1e-2) * rng.uniform(0.5, 1, leaf.shape)
            at = lambda x, k=k: end(structure.unflatten([*leaves[:k], x, *leaves[k + 1 :]]))
            change = (at(leaf + nudge) - at(leaf - nudge)) / 2
            assert_allclose(np.sum(slope * nudge), change, rtol=1e-3, atol=1e-10)


@pytest.mark.thorough
def test_a_batch_and_xla_give_what_one_native_rollout_does():
    robot = ROBOTS["planar_pcs"]()
    run = lambda u: from_rest(robot, u, t1=0.2).y
    inputs = np.random.default_rng(0).uniform(0, 3, (11, 2))
    assert all(report.native for report in explain(jax.vmap(run), inputs))
    batch = jax.jit(jax.vmap(run))(inputs)
    assert_allclose(batch[9], run(inputs[9]), atol=1e-8)
    with use_xla():
        assert_allclose(batch[4], run(inputs[4]), atol=1e-8)


def test_single_precision():
    path = lambda robot: tip_path(robot, from_rest(robot, [1.0], t1=0.5))
    double = np.asarray(path(two_segments(0.003, **NITINOL)))
    with jax.enable_x64(False):
        single = path(two_segments(0.003, **NITINOL))
    assert single.dtype == np.float32
    assert_allclose(single, double, atol=1e-4)
