"""Constant-strain rods against closed forms."""

import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import STRAIGHT, TWO_SEGMENTS, pcs, planar_pcs, random_state, rod_a, tendons

from soromox.systems import (
    PCS,
    CrossSectionGeometry,
    ISupportStructure,
    PCSParams,
    PCSStructure,
    PlanarPCSStructure,
)

both = pytest.mark.parametrize("planar", [False, True], ids=["spatial", "planar"])
IN_PLANE = np.array([2, 3, 4, 8, 9, 10])
AREA, MOMENT = np.pi * 0.01**2, np.pi * 0.01**4 / 4


@both
def test_a_straight_rod_has_the_derivatives_of_an_arc(planar):
    robot = rod_a(planar=planar)

    def tip(kappa):
        pose = robot.forward_kinematics(kappa * np.eye(robot.num_dofs)[0 if planar else 2], 0.2)
        return pose[1:] if planar else pose[:2, 3]

    slope = lambda kappa: jax.jvp(tip, (kappa,), (1.0,))[1]
    nested = jax.grad(lambda kappas: jax.vmap(slope)(kappas)[:, 0].sum())
    modes = jax.jit(lambda k: (slope(k), jax.jacrev(tip)(k), nested(k * np.ones(2))))
    forward, reverse, second = modes(0.0)
    assert_allclose([forward, reverse], [[0, 0.02]] * 2, atol=1e-17)
    assert_allclose(second, -(0.2**3) / 3, rtol=1e-14)


@pytest.mark.parametrize(
    ("x64", "rtol"), [(True, 2e-14), (False, 1e-5)], ids=["float64", "float32"]
)
def test_no_digits_are_lost_at_any_curvature(x64, rtol):
    def exact(kappa, order):
        """A derivative by κ of the tip of an arc, x + iy = (exp(iκL) − 1) / iκ."""
        with mpmath.workdps(120):
            tip = lambda k: (mpmath.expj(k * mpmath.mpf(0.2)) - 1) / (1j * k)
            z = complex(mpmath.diff(tip, mpmath.mpf(kappa), order, h=mpmath.mpf(10) ** -30))
        return z.real, z.imag

    switch = np.sqrt(10) / 0.2  # where the rotation's series gives way to its closed form
    with jax.enable_x64(x64):
        robot = rod_a()
        for kappa in [*np.logspace(-12, 0, 13), switch * (1 - 1e-6), switch * (1 + 1e-6), 25.0]:
            J, Jd = robot.jacobian_and_time_derivative(kappa * np.eye(6)[2], np.eye(6)[2], 0.2)
            assert J.dtype == (np.float64 if x64 else np.float32)
            for actual, order in ((J, 1), (Jd, 2)):
                expected = exact(kappa, order)
                floor = rtol * np.hypot(*expected) * (kappa > 1)  # an entry may cross zero there
                assert_allclose(np.asarray(actual)[3:5, 2], expected, rtol=rtol, atol=floor)


@both
def test_a_tendon_bends_the_rod_toward_itself(planar):
    robot = rod_a(planar=planar, actuators=tendons((0.005, 0)))
    q = np.linalg.solve(
        robot.stiffness_matrix(), robot.actuation_force(np.zeros(robot.num_dofs), [1])
    )
    assert_allclose(q[0 if planar else 2], 0.63662, rtol=1e-6)
    assert_allclose(robot.actuation_force(q, [1]), robot.elastic_force(q), atol=1e-16)


def test_gravity_stays_in_the_world_when_the_mounting_turns():
    level = rod_a(gravity=[0, 0, -9.81])
    hanging = level.update_params(base_pose=np.sqrt([0.5, 0, 0.5, 0, 0, 0, 0]))
    assert_allclose(level.gravitational_force(np.zeros(6))[1], -4.1092e-3, rtol=1e-5)
    assert_allclose(hanging.gravitational_force(np.zeros(6))[:3], 0, atol=1e-17)


def test_stiffness_and_damping_are_those_of_a_round_section():
    robot, A, I = rod_a(), AREA, MOMENT
    shape = 0.2 * np.diag([2 * I / 3, I, I, A, A / 3, A / 3])
    assert_allclose(robot.stiffness_matrix(), 1e6 * shape, rtol=1e-14)
    assert_allclose(robot.damping_matrix(np.zeros(6)), 3e4 * shape, rtol=1e-14)


def test_a_planar_rod_is_a_spatial_rod_in_its_plane():
    planar, (q, qd, u) = planar_pcs(), random_state("planar_pcs")
    theta, x, y = np.asarray(planar.base_pose)
    params = PCSParams(
        reference_strain=STRAIGHT * 2,
        base_pose=[np.cos(theta / 2), 0, 0, np.sin(theta / 2), x, y, 0],
        gravity=[0, -9.81, 0],
        **TWO_SEGMENTS,
    )
    offsets = (0.008, 0), (-0.008, 0), (0, 0)
    spatial, lift = PCS(params, actuators=tendons(*offsets, last=1)), np.eye(12)[:, IN_PLANE]
    y = np.concatenate([lift @ q, lift @ qd])
    rates = spatial.forward_dynamics(0.0, y, ([*u, 0], np.zeros(12)))
    expected = np.asarray(planar.forward_dynamics(0.0, np.concatenate([q, qd]), (u, np.zeros(6))))
    assert_allclose(np.asarray(rates)[12:], lift @ expected[6:], rtol=1e-10, atol=1e-10)
    g, chi = (
        np.asarray(spatial.forward_kinematics(lift @ q, 0.17)),
        planar.forward_kinematics(q, 0.17),
    )
    assert_allclose(chi, [np.arctan2(g[1, 0], g[0, 0]), g[0, 3], g[1, 3]], rtol=1e-13)


def test_selected_and_scaled_strains_are_a_change_of_coordinates():
    full, (q, _, _) = pcs(), random_state("pcs")
    active = np.array([0, 1, 1, 1, 0, 0, 1, 0, 1, 0, 0, 0], dtype=bool)
    root = np.random.default_rng(0).normal(size=(12, 12))
    params = full.params.replace(material_damping_coefficient=None, damping_matrix=root @ root.T)
    robot = PCS(params, PCSStructure(5, active.reshape(2, 6), True))
    B, q = np.diag(np.repeat([1 / 0.12, 1, 1 / 0.08, 1], 3))[:, active], q[active] / 10
    assert (robot.num_segments, robot.num_strains, robot.num_active_strains) == (2, 12, 5)
    assert_allclose(robot.L_cum, [0, 0.12, 0.2])
    assert_allclose(robot.strain(q), B @ q + STRAIGHT * 2)
    assert_allclose(robot.inertia_matrix(q), B.T @ full.inertia_matrix(B @ q) @ B, rtol=1e-11)
    assert_allclose(robot.elastic_force(q), B.T @ full.elastic_force(B @ q))
    assert_allclose(robot.damping_matrix(q), B.T @ root @ root.T @ B)
    assert_allclose(robot.inverse_kinematics(full.forward_kinematics_tips(B @ q)), q)


def test_planar_inverse_kinematics_goes_beyond_half_a_turn():
    robot, q = planar_pcs(), np.array([5.5 / 0.12, 0.1, -0.05, -4 / 0.08, 0.0, 0.1])
    tips = robot.forward_kinematics_tips(q)
    assert_allclose(np.asarray(tips)[:, 0], [5.1, 1.1])
    assert_allclose(robot.inverse_kinematics(tips), q, atol=1e-13)


def test_a_boundary_belongs_to_the_segment_before_it_and_the_ends_continue():
    robot, q = pcs(), np.zeros(12)
    for s, radius in [(-1, 0.012), (0, 0.012), (0.12, 0.012), (0.1201, 0.01), (1, 0.01)]:
        tag, dimensions = robot.cross_section_geometry(q, s)
        assert (tag.item(), dimensions.tolist()) == (CrossSectionGeometry.CIRCULAR, [radius])
        expected = np.asarray(robot.base_transform) @ [s, 0, 0, 1]
        assert_allclose(np.asarray(robot.forward_kinematics(q, s))[:, 3], expected, atol=1e-15)


def test_batched_methods_equal_the_pointwise_ones():
    robot, (q, qd, _), points = planar_pcs(), random_state("planar_pcs"), [0.0, 0.12, 0.17]
    for name, arguments in [
        ("forward_kinematics", [q]),
        ("jacobian", [q]),
        ("jacobian_bodyframe", [q]),
        ("jacobian_and_time_derivative", [q, qd]),
        ("jacobian_and_time_derivative_bodyframe", [q, qd]),
    ]:
        batched = np.asarray(getattr(robot, name + "_batched")(*arguments, points))
        pointwise = np.asarray([getattr(robot, name)(*arguments, s) for s in points])
        assert_allclose(batched.swapaxes(0, len(arguments) - 1), pointwise, atol=1e-15)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: rod_a(length=[0.0]), ValueError, "`length` must be positive; got 0.0"),
        (lambda: rod_a(length=[]), ValueError, "at least one segment"),
        (lambda: rod_a(young_modulus=[-1]), ValueError, "`young_modulus` must be positive"),
        (lambda: rod_a(material_damping_coefficient=-1), ValueError, "non-negative"),
        (lambda: rod_a(material_damping_coefficient=None), ValueError, "got neither"),
        (lambda: rod_a(damping_matrix=np.eye(6)), ValueError, "got both"),
        (lambda: rod_a(reference_strain=[0, 1, 0]), ValueError, r"shape \(6,\), or \(1, 6\)"),
        (lambda: rod_a(334), ValueError, "at most 2000; got 2004"),
        (lambda: rod_a(structure=PlanarPCSStructure()), TypeError, "PCSStructure"),
        (lambda: rod_a(structure=ISupportStructure()), TypeError, "PCSStructure"),
        (lambda: rod_a(planar=True, structure=PCSStructure()), TypeError, "PlanarPCSStructure"),
        (lambda: rod_a(structure=PCSStructure(5, [True] * 5)), ValueError, "6 entries"),
        (lambda: PCSStructure(strain_selector=[1] * 6), TypeError, "booleans"),
        (lambda: PCSStructure(5.0), TypeError, "`num_gauss_points` must be an int"),
        (lambda: PCSStructure(0), ValueError, "between 1 and 64"),
        (lambda: PCSStructure(65), ValueError, "between 1 and 64"),
        (lambda: PCSStructure(5, None, "no"), TypeError, "True or False"),
        (lambda: pcs().inverse_kinematics(np.eye(4)), ValueError, "`g_tips` must have shape"),
    ],
)
def test_bad_input_is_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()
