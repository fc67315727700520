"""Tubes, shear factors, rest shapes, materials and relaxation."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS, STRAIGHT, rod_a
from scipy.integrate import solve_ivp

from soromox import load, save
from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.analysis import static_equilibrium
from soromox.environment import PointLoad
from soromox.geometry import se3
from soromox.materials import Custom, Linear, NeoHookean
from soromox.systems import (
    GVS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    Part,
    PCSStructure,
    StrainBasisSpec,
    SystemState,
)

RUBBER = dict(E=1e6, nu=0.5, rho=1e3, eta=1e4, L=0.2)
AXIAL = PCSStructure(strain_selector=np.arange(6) == 3)
EA = 1e6 * np.pi * 0.01**2


def one_link(link, basis, nodes=5):
    segment = GVSSegment(link, JointSpec.fixed(), basis, nodes)
    return GVS.from_segments([segment], base_pose=np.eye(7)[0], gravity=[0, 0, 0], actuators=())


def test_a_short_thick_tube_bends_and_shears_as_timoshenko_says():
    L, r, wall, nu = 0.03, 0.01, 0.004, 0.5
    link = LinkSpec.circular(**RUBBER | dict(L=L), r=r, wall_thickness=wall, shear_factor="cowper")
    robot = one_link(link, StrainBasisSpec("legendre", ["kappa_z", "sigma_y"], 1))
    A, I, m = np.pi * (r**2 - 0.006**2), np.pi * (r**4 - 0.006**4) / 4, 0.6
    k = 6 * (1 + nu) * (1 + m**2) ** 2 / ((7 + 6 * nu) * (1 + m**2) ** 2 + (20 + 12 * nu) * m**2)
    J = robot.jacobian(np.zeros(4), L)[4]
    expected = L**3 / (3e6 * I) + L / (k * 1e6 / 3 * A)
    assert_allclose(J @ np.linalg.solve(robot.stiffness_matrix(), J), expected, 1e-9)


def test_a_constant_strain_tube_is_the_link_of_the_same_section():
    sizes = dict(wall_thickness=0.003, shear_factor=0.6)
    link = LinkSpec.circular(**RUBBER, r=0.01, **sizes)
    same, tube, q = (
        one_link(link, StrainBasisSpec("legendre", [1] * 6, 0)),
        rod_a(**sizes),
        np.ones(6),
    )
    assert_allclose(tube.stiffness_matrix(), same.stiffness_matrix(), 1e-12)
    assert_allclose(tube.inertia_matrix(0.1 * q), same.inertia_matrix(0.1 * q), 1e-9, 1e-18)
    planar = rod_a(planar=True, **sizes).stiffness_matrix()
    assert_allclose(planar, tube.stiffness_matrix()[2:5, 2:5], 1e-12)


def test_cowpers_factors_of_other_sections():
    def factors(make, **sizes):
        basis = StrainBasisSpec("legendre", ["sigma_y", "sigma_z"], 0)
        K = [one_link(make(**RUBBER, **sizes, shear_factor=k), basis) for k in ("cowper", 1.0)]
        return np.diag(K[0].stiffness_matrix()) / np.diag(K[1].stiffness_matrix())

    assert_allclose(factors(LinkSpec.elliptical, a=0.01, b=0.01), 9 / 10)
    assert_allclose(factors(LinkSpec.rectangular, h=0.02, w=0.01), 15 / 17.5)
    assert_allclose(factors(LinkSpec.rectangular, h=0.02, w=0.02, wall_thickness=1e-3), 30 / 67.5)


def spiral(X):
    return np.array([8.0, 20 * X**2, 15 * np.sin(3 * X), 1, 0, 0])


@pytest.mark.parametrize("xi_ref", [spiral, [spiral(X) for X in np.linspace(0, 1, 41)]])
def test_a_varying_rest_shape_is_the_integral_of_its_strain(xi_ref):
    basis = StrainBasisSpec("legendre", ["kappa_y"], 0, xi_ref)
    robot, q = one_link(LinkSpec.circular(**RUBBER, r=0.01), basis, 16), np.zeros(1)
    hat = lambda xi: np.tensordot(xi, jax.jacfwd(se3.exp)(np.zeros(6)).T.swapaxes(1, 2), 1)
    generators = np.array([hat(row) for row in np.eye(6)])
    slope = lambda X, g: 0.2 * (g.reshape(4, 4) @ np.tensordot(spiral(X), generators, 1)).ravel()
    tip = solve_ivp(slope, (0, 1), np.eye(4).ravel(), rtol=1e-10, atol=1e-12).y[:, -1]
    assert_allclose(robot.forward_kinematics(q, 0.2).ravel(), tip, atol=3e-5)
    assert_allclose(robot.strain(q, 0.07), spiral(0.35), atol=1e-4)
    assert not robot.elastic_force(q).any()


def test_rubber_doubles_its_length():
    robot = rod_a(actuators=()).with_material(NeoHookean())
    rest = static_equilibrium(robot, loads=PointLoad(0.2, [183.2596, 0, 0]))
    assert rest.stable
    assert_allclose(robot.forward_kinematics(rest.q, 0.2)[:3, 3], [0.4, 0, 0], atol=1e-7)
    bending = jax.jacfwd(robot.elastic_force)(rest.q)[1, 1]
    assert_allclose(bending, robot.stiffness_matrix()[1, 1] / 8, 1e-6)


@pytest.mark.parametrize("name", ["planar_pcs", "gvs", "isupport"])
def test_a_materials_force_is_the_gradient_of_its_energy_and_starts_linear(name):
    linear = ROBOTS[name]()
    robot = linear.with_material(NeoHookean())
    q = 0.1 * np.random.default_rng(0).normal(size=robot.num_dofs)
    assert_allclose(robot.elastic_force(q), jax.grad(robot.elastic_energy)(q), 1e-9, 1e-12)
    assert not np.allclose(robot.elastic_force(q), linear.elastic_force(q), 1e-3)
    small = np.abs(robot.elastic_force(1e-6 * q) - linear.elastic_force(1e-6 * q)).max()
    assert small < 1e-5 * np.abs(linear.elastic_force(1e-6 * q)).max()
    assert robot.with_material(Linear()).material is None


class Scaled(eqx.Module):
    factor: jax.Array

    def __call__(self, strain, rest_strain, stiffness):
        return self.factor * Linear().energy(strain, rest_strain, stiffness)


def test_a_custom_energy_has_arrays_that_can_be_named():
    robot, q = rod_a().with_material(Custom(Scaled(jnp.array(1.0)))), np.linspace(0.1, 0.2, 6)
    assert_allclose(robot.set({"factor": 3.0}).elastic_force(q), 3 * rod_a().elastic_force(q))


@pytest.mark.thorough
def test_a_linear_arm_fails_where_it_collapses_in_shear_and_rubber_does_not():
    angles = 2 * np.pi / 3 * np.arange(3)
    offsets = 0.002 * np.column_stack([0 * angles, np.cos(angles), np.sin(angles)])
    routing = ThreadlikeRouting.linear(intercept=offsets)
    chambers = ThreadlikeActuator.pressure_chambers(routing, effective_areas=6e-5)
    robot = rod_a(actuators=chambers, young_modulus=[1e5], shear_modulus=[1e5 / 3])
    with pytest.raises(RuntimeError, match="collapses in shear"):
        static_equilibrium(robot, [1e5, 0.99e5, 0.99e5])
    rest = static_equilibrium(robot.with_material(NeoHookean()), [1e5, 0.99e5, 0.99e5])
    assert rest.stable and rest.q[3] > 0.9 and np.abs(rest.q[4:]).max() < 1e-9


STRENGTHS, TIMES = np.array([0.5, 1.5]), np.array([0.2, 2.0])


@pytest.mark.parametrize("material", [Linear(), NeoHookean()])
def test_after_a_step_in_strain_the_force_follows_the_prony_curve(material):
    routing = ThreadlikeRouting.linear(intercept=[0, 0, 0])
    winch = ThreadlikeActuator.position_tendons(routing, stiffness=1e9)
    bar = rod_a(structure=AXIAL, actuators=winch, density=[1e-3], material_damping_coefficient=10.0)
    robot, ts = bar.with_material(material).with_relaxation(STRENGTHS, TIMES), np.array([0.1, 1, 5])
    u = lambda t: 0.04 * jnp.tanh(t[None] / 1e-5)
    path = robot.rollout_to(robot.rest_state(), u, save_ts=ts, tolerance=1e-6)
    lasting = EA * (0.2 if isinstance(material, Linear) else (1 / 0.8**2 - 0.8) / 3)
    tension = 1e9 * (0.2 * path.y[:, 0] + 0.04)
    assert_allclose(tension, lasting * (1 + np.exp(-ts[:, None] / TIMES) @ STRENGTHS), 1e-3)


@pytest.mark.thorough
def test_parts_of_rubber_that_creep_move_as_each_does_alone():
    rod = rod_a(structure=PCSStructure(strain_selector=np.isin(np.arange(6), [1, 3])))
    rod = rod.update_params(gravity=[5, 0, -9]).with_material(NeoHookean())
    rods = [rod.with_relaxation(g * STRENGTHS, TIMES) for g in (1, 2)]
    robot = Assembly([Part("a", rods[0]), Part("b", rods[1])], gravity=[5, 0, -9])
    end = lambda x, u: x.split_state(x.rollout_to(x.rest_state(), u, t1=0.3, tolerance=1e-7).y[-1])
    whole, alone = end(robot, [0, 9, 0, 9]), [end(x, [0, 9]) for x in rods]
    for found, *expected in zip(whole, *alone, strict=True):
        assert_allclose(found, np.concatenate(expected), 1e-4, 1e-5)
    q = static_equilibrium(rod).q
    at_rest = SystemState(0.0, rods[0].pack_state(q, np.zeros(2)))
    assert_allclose(rods[0].rollout_to(at_rest, [0, 0], t1=0.3, tolerance=1e-7).y[-1, :2], q, 1e-7)


@pytest.mark.parametrize("suffix", [".npz", ".toml"])
def test_they_are_saved(tmp_path, suffix):
    link = LinkSpec.circular(**RUBBER, r=0.01, shear_factor="cowper")
    curved = one_link(link, StrainBasisSpec("legendre", ["kappa_y"], 0, spiral))
    tube = rod_a(wall_thickness=0.003, shear_factor=0.6)
    for robot in curved, tube, tube.floating().with_material(NeoHookean()).with_relaxation(1, 2):
        save(tmp_path / f"robot{suffix}", robot)
        assert eqx.tree_equal(load(tmp_path / f"robot{suffix}"), robot)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rod_a(wall_thickness=0.02), "`wall_thickness` must be at most `radius`"),
        (lambda: rod_a(shear_factor=0.0), "`shear_factor` must be positive"),
        (lambda: LinkSpec.circular(**RUBBER, r=1, shear_factor="timoshenko"), "or 'cowper'"),
        (lambda: StrainBasisSpec("legendre", [1] * 6, 0, lambda X: STRAIGHT[:3]), "xi_ref"),
        (lambda: rod_a().with_relaxation([1, -1], [1, 1]), "`strengths` must be non-negative"),
        (lambda: rod_a().with_relaxation([1, 1], [1]), "`times` must have shape"),
        (lambda: rod_a().with_relaxation(1, 0), "`times` must be positive"),
        (lambda: rod_a().with_material("rubber"), "one of `soromox.materials`"),
        (lambda: rod_a().with_material(Custom(lambda a, b, c: a)), "a single number"),
        (lambda: ROBOTS["hsa"]().with_material(NeoHookean()), "lattices"),
    ],
)
def test_impossible_values_are_refused_by_name(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
