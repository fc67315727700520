"""Equilibria, and small motions about them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS, random_state, rod_a, tendons

from soromox.analysis import (
    compliance,
    damping_for_ratio,
    linearize,
    static_equilibrium,
    vibration_modes,
)
from soromox.environment import PointLoad
from soromox.systems import (
    GVS,
    GVSSegment,
    JointSpec,
    LinkSpec,
    PointMass,
    StrainBasisSpec,
    SystemState,
)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ROBOTS)
def test_forces_balance_at_the_equilibrium(name):
    robot, u = ROBOTS[name](), random_state(name)[2]
    rest = static_equilibrium(robot, u)
    drive = robot.actuation_force(rest.q, u)
    assert rest.converged and rest.stable and rest.residual < 1e-10
    assert_allclose(robot.potential_force(rest.q), drive, atol=1e-10 * np.abs(drive).max())


@pytest.mark.parametrize("modulus", [1e3, 1e6, 3e11])
def test_hard_pull_from_straight_at_any_modulus(modulus):
    rod = rod_a(planar=True, actuators=tendons((0.005, 0)), young_modulus=[modulus])
    q = static_equilibrium(rod, [20 * modulus / 1e6]).q
    assert_allclose(q, [12.732395, -0.06366198, 0], atol=1e-6)


@pytest.mark.thorough
def test_stiff_rod_deflects_as_a_beam():
    link = LinkSpec.circular(E=50e9, nu=0.3, rho=2000.0, eta=0.0, L=1.0, r=0.01)
    basis = StrainBasisSpec("legendre", ["kappa_z", "sigma_x", "sigma_y"], [0, 0, 1, 0, 0, 0])
    rod = GVS.from_segments(
        [GVSSegment(link, JointSpec.fixed(), basis, 5)],
        base_pose=[1, 0, 0, 0, 0, 0, 0],
        gravity=[0, 0, 0],
    )
    q = static_equilibrium(rod, loads=PointLoad(1.0, [0, 1, 0])).q
    assert_allclose(rod.forward_kinematics(q, 1.0)[1, 3], 0.849e-3, atol=5e-7)


@pytest.mark.thorough
def test_heavy_payload_hangs_where_a_damped_rollout_ends():
    rod = rod_a(2, planar=True, gravity=[0, -9.81], material_damping_coefficient=2e5)
    rod = rod.with_masses(PointMass(0.2, 0.5))
    rest = static_equilibrium(rod)
    end = rod.rollout_to(SystemState(0.0, np.zeros(12)), t1=60.0, save_dt=1.0).y[-1]
    assert rest.stable and rod.forward_kinematics(rest.q, 0.2)[2] < -0.15
    assert_allclose(rest.q, end[:6], atol=1e-4)


@pytest.mark.thorough
def test_batches_and_derivatives_by_inputs_loads_and_params():
    robot = ROBOTS["pendulum"]()

    def angles(x):
        model = robot.update_params(mass=x[0] * robot.params.mass)
        load = PointLoad(0.4, x[1] * jnp.array([0.3, -0.5]), frame="body")
        return static_equilibrium(model, x[2] * jnp.array([5.0, 2.0]), loads=load).q

    steps = 1e-5 * np.eye(3)
    above, below = np.split(jax.jit(jax.vmap(angles))(1 + np.vstack([steps, -steps])), 2)
    assert_allclose(jax.jit(jax.jacrev(angles))(np.ones(3)).T, (above - below) / 2e-5, rtol=1e-6)


def test_failure_raises_or_clears_converged():
    robot = ROBOTS["pendulum"]().update_params(joint_stiffness=np.zeros((2, 2)), gravity=[0, 0])
    rest = static_equilibrium(robot, [1.0, 0.0], throw=False)
    assert not rest.converged and not rest.stable and rest.residual > 0.01
    with pytest.raises(RuntimeError, match="No static equilibrium"):
        static_equilibrium(robot, [1.0, 0.0])


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["planar_pcs", "pendulum"])
def test_modes_agree_with_the_linearised_dynamics(name):
    robot, u = ROBOTS[name](), random_state(name)[2]
    q, n = static_equilibrium(robot, u).q, robot.num_dofs
    modes, (A, B), M = (
        vibration_modes(robot, u=u),
        linearize(robot, q, u=u),
        robot.inertia_matrix(q),
    )
    shapes, omega = np.asarray(modes.shapes), 2 * np.pi * np.asarray(modes.frequencies)
    modal = lambda block: -shapes.T @ M @ block @ shapes
    assert_allclose(shapes.T @ M @ shapes, np.eye(n), atol=1e-8)
    assert_allclose(modal(A[n:, :n]) / np.outer(omega, omega), np.eye(n), atol=1e-7)
    assert_allclose(np.diag(modal(A[n:, n:])), 2 * modes.damping_ratios * omega, rtol=1e-7)
    assert_allclose(M @ B[n:], robot.actuation_matrix(q), atol=1e-10)
    assert np.all(np.diff(omega) > 0)


@pytest.mark.thorough
def test_compliance_is_the_slope_of_the_loaded_pose():
    robot, u = ROBOTS["pendulum"](), [5.0, 2.0]

    def pose(wrench):
        q = static_equilibrium(robot, u, loads=PointLoad(0.4, wrench[1:], wrench[0])).q
        return robot.forward_kinematics(q, 0.4)

    slopes = [(pose(step) - pose(-step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    assert_allclose(compliance(robot, static_equilibrium(robot, u).q, 0.4, u), slopes, atol=1e-8)


@pytest.mark.thorough
def test_damping_for_ratio_gives_that_ratio():
    robot = ROBOTS["planar_pcs"]()
    robot = robot.update_params(material_damping_coefficient=damping_for_ratio(robot, 0.2))
    assert_allclose(vibration_modes(robot).damping_ratios[0], 0.2)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda r: static_equilibrium(r, [1.0]), ValueError, r"`u` must have shape \(2,\)"),
        (lambda r: static_equilibrium(r, q0=[np.nan, 0]), ValueError, "`q0` must be finite"),
        (lambda r: static_equilibrium(r, throw="no"), TypeError, "`throw`"),
        (lambda r: static_equilibrium(r.params), TypeError, "`robot`"),
        (lambda r: static_equilibrium(r, loads=[1.0]), TypeError, "`loads`"),
        (lambda r: static_equilibrium(r, loads=PointLoad(0.1, [0, 0, 1])), ValueError, "`force`"),
        (lambda r: compliance(r, [0, 0], 0.6), ValueError, "`s` must be at most"),
        (lambda r: linearize(r, [0, 0], [0]), ValueError, "`qd`"),
        (lambda r: damping_for_ratio(r, -0.1), ValueError, "`ratio`"),
        (lambda r: damping_for_ratio(r, 0.1), TypeError, "material damping"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(ROBOTS["pendulum"]())


@pytest.mark.thorough
def test_a_rod_curls_through_two_hundred_turns():
    curvature, EI = 200 * 2 * np.pi / 0.2, 1e6 * np.pi * 0.01**4 / 4
    rest = static_equilibrium(rod_a(), loads=PointLoad(0.2, moment=[0, 0, curvature * EI]))
    assert_allclose(rest.q, curvature * np.eye(6)[2], atol=1e-9 * curvature)
