"""The estimate of a mesh's error, and `refine`, against exact and converged rods."""

import jax
import numpy as np
import pytest
import robots
from numpy.testing import assert_allclose
from scipy.integrate import solve_bvp
from test_saving import assert_same

import soromox
from soromox import analysis, presets
from soromox.environment import Contact, Plane, PointLoad, Sphere
from soromox.systems import (
    GVS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    LoopJoint,
    Part,
    PCSStructure,
    PlanarPCSStructure,
    Site,
    StrainBasisSpec,
)

FRACTIONS = np.linspace(0, 1, 301)
IN_PLANE = PCSStructure(strain_selector=[False, False, True, True, True, False])


def backbone(robot, u=None, loads=()):
    q = analysis.static_equilibrium(robot, u, loads=loads).q
    poses = np.asarray(robot.forward_kinematics_batched(q, FRACTIONS * float(robot.length)))
    return poses[:, 1:] if robot.is_planar else poses[:, :2, 3]


def true_error(points, exact, length):
    farthest = lambda a, b: np.linalg.norm(a - b, axis=1).max()
    return farthest(points, exact) / farthest(exact, np.outer(FRACTIONS, [length, 0]))


def random_cantilever(seed):
    """A rod in the xy plane with a weight and a load, and where SciPy finds its backbone."""
    rng = np.random.default_rng(seed)
    L, E, density = rng.uniform(0.1, 0.6), 10 ** rng.uniform(5, 10), rng.uniform(900, 8000)
    r = L / rng.uniform(10, 80)
    area, EI = np.pi * r**2, E * np.pi * r**4 / 4
    # In units of L and EI, at the fraction `place` of the rod.
    weight, force = rng.uniform([0, -5], [5, 5]), rng.uniform([-0.5, -2], [2, 2])
    moment, place = rng.uniform(-1, 1), rng.uniform(0.2, 0.95)
    compliance = EI / (L**2 * area * np.array([E, E / 3]))

    def rates(X, state, point_force):
        angle, bending, _, _ = state
        n = np.outer(weight, 1 - X) + point_force[:, None]
        axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        strain = compliance[:, None] * np.einsum("ijp,jp->ip", axes, n) + [[1], [0]]
        tangent = np.einsum("ijp,ip->jp", axes, strain)
        return np.vstack([bending, tangent[1] * n[0] - tangent[0] * n[1], tangent])

    def both_sides(x, y):
        before = place * rates(place * x, y[:4], force)
        return np.vstack([before, (1 - place) * rates(place + (1 - place) * x, y[4:], 0 * force)])

    ends = lambda a, b: np.array([*a[[0, 2, 3]], b[5], *(b[:4] - a[4:] - [0, moment, 0, 0])])
    solved = solve_bvp(both_sides, ends, np.linspace(0, 1, 20), np.zeros((8, 20)), tol=1e-8)
    assert solved.success
    before, after = solved.sol(FRACTIONS / place), solved.sol((FRACTIONS - place) / (1 - place))
    exact = L * np.where(place >= FRACTIONS, before[2:4], after[6:]).T

    share = rng.uniform(0.3, 0.7)
    rod = robots.rod_a(
        2,
        structure=IN_PLANE,
        actuators=(),
        length=[share * L, (1 - share) * L],
        radius=r,
        density=density,
        young_modulus=E,
        shear_modulus=E / 3,
        gravity=[*(weight * EI / L**3 / (density * area)), 0],
    )
    return rod, PointLoad(place * L, [*(force * EI / L**2), 0], [0, 0, moment * EI / L]), exact


@pytest.mark.thorough
def test_the_estimate_is_the_distance_to_a_boundary_value_solution():
    for seed in range(25):
        rod, load, exact = random_cantilever(seed)
        true = true_error(backbone(rod, loads=load), exact, float(rod.length))
        assert 0.8 < analysis.discretization_error(rod, loads=load) / true < 1.25, seed


@pytest.mark.thorough
def test_refine_meets_its_tolerance_with_few_coordinates(tmp_path):
    rod, load, exact = random_cantilever(0)
    fine = analysis.refine(rod, loads=load)
    true = true_error(backbone(fine, loads=load), exact, float(rod.length))
    assert true < 1e-3 and 0.5 < analysis.discretization_error(fine, loads=load) / true < 2
    assert isinstance(fine, GVS) and fine.num_dofs <= 24
    assert analysis.refine(fine, loads=load) is fine
    soromox.save(tmp_path / "fine.toml", fine)
    assert_same(soromox.load(tmp_path / "fine.toml"), fine)


def bending_rod(segments, **fields):
    structure = PlanarPCSStructure(strain_selector=[True, False, False])
    return robots.rod_a(segments, planar=True, structure=structure, **fields)


def test_the_estimate_has_its_closed_form_under_jit_and_vmap():
    """A light force at the tip leaves N constant curvatures short by 1 / 4N²."""
    rod = bending_rod(2)

    def error(force):
        return analysis.discretization_error(rod, loads=PointLoad(0.2, [0, force]))

    assert_allclose(
        jax.jit(jax.vmap(error))(np.array([1e-6, -1e-4, 0])), [1 / 16, 1 / 16, 0], 0.01, 1e-12
    )


@pytest.mark.slow
def test_the_estimate_has_a_derivative():
    error = lambda force: analysis.discretization_error(
        bending_rod(2), loads=PointLoad(0.2, [0, force])
    )
    assert_allclose(jax.grad(error)(0.3), (error(0.30001) - error(0.29999)) / 2e-5, rtol=1e-5)


@pytest.mark.thorough
def test_refine_cuts_only_where_the_rod_bends_and_meets_every_case():
    """The input is a moment in each segment, which alone needs no finer mesh."""
    rod, load = bending_rod(2), PointLoad(0.1, [0, 0.1])
    cases = [[1e-4, 1e-3], [0, 0]]
    fine = analysis.refine(rod, cases, loads=load, tolerance=3e-3)
    assert fine.segment_length[-1] == 0.1 and fine.num_dofs <= 16
    assert all(analysis.discretization_error(fine, u, loads=load) < 3e-3 for u in cases)


@pytest.mark.thorough
def test_refine_finds_the_frequencies_of_a_cantilever():
    link = LinkSpec.circular(E=2e11, nu=0.3, rho=7800, eta=0, L=1.0, r=1e-4)
    segment = GVSSegment(link, JointSpec.fixed(), StrainBasisSpec("monomial", ["kappa_z"], 0), 5)
    fine = analysis.refine(GVS.from_segments([segment], gravity=[0, 0, 0], actuators=()), modes=3)
    exact = np.array([1.8751041, 4.6940911, 7.8547574]) ** 2 * np.sqrt(2e11 / 7800) * 0.5e-4
    assert_allclose(2 * np.pi * analysis.vibration_modes(fine).frequencies[:3], exact, rtol=1e-3)
    assert fine.num_dofs <= 12  # Constant strains would need 100.


@pytest.mark.thorough
def test_the_estimate_holds_in_contact():
    """A heavy rod drapes over a ball and lies down on the floor."""
    for seed in range(6):
        rng = np.random.default_rng(seed)
        gravity = rng.uniform([0, -100], [20, -10])
        ball = Sphere([rng.uniform(0.05, 0.15), rng.uniform(-0.06, -0.035), 0], 0.02)
        contact = Contact([Plane([0, rng.uniform(-0.08, -0.02), 0], [0, 1, 0]), ball])
        rod, converged = (bending_rod(n, gravity=gravity, actuators=()) for n in (3, 64))
        true = true_error(*(backbone(x, loads=contact) for x in (rod, converged)), 0.2)
        assert 0.5 < analysis.discretization_error(rod, loads=contact) / true < 2, seed


@pytest.mark.thorough
def test_the_estimate_holds_for_rods_that_a_loop_joins():
    """A rod that is clamped at both ends sags by w L⁴ / 384 EI, and by 3/4 of that in thirds."""
    structure = PCSStructure(strain_selector=[False, True, False, True, False, False])
    beam = robots.rod_a(3, structure=structure, actuators=(), young_modulus=1e10, shear_modulus=4e9)
    clamp = LoopJoint(Site("world", position=[0.2, 0, 0]), Site("beam"))
    bridge = Assembly([Part("beam", beam)], loops=[clamp])
    q = analysis.static_equilibrium(bridge).q
    sag = -np.asarray(bridge.forward_kinematics_batched(q, 0.2 * FRACTIONS))[:, 2, 3]
    exact = 1e3 * 9.81 * 0.2**4 / (6 * 1e10 * 0.01**2) * (FRACTIONS * (1 - FRACTIONS)) ** 2
    true = np.abs(sag - exact).max() / exact.max()
    assert true > 0.1
    assert_allclose(analysis.discretization_error(bridge), true, rtol=0.02)


@pytest.mark.slow
def test_refine_gives_like_rods_one_mesh_and_leaves_an_idle_rod_alone():
    def finger(strains):
        return robots.rod_a(structure=PCSStructure(strain_selector=strains), actuators=())

    flexible, idle = finger(np.arange(6) == 2), finger(np.arange(6) == 1)
    hand = Assembly([Part("a", flexible), Part("b", flexible), Part("c", idle)], gravity=[0, 0, 0])
    loads = [PointLoad(Site("a"), [0, 0.5, 0]), PointLoad(Site("b"), [0, -0.3, 0])]
    fine = analysis.refine(hand, loads=loads)
    assert fine["a"].structure == fine["b"].structure and fine["c"] is idle
    assert analysis.discretization_error(fine, loads=loads) < 1e-3 and fine.num_dofs <= 11


@pytest.mark.slow
def test_sliding_rods_get_the_resolution_that_they_need():
    catheter = presets.steerable_catheter()
    coarse = type(catheter)(catheter.rods, resolution=6)
    u, load = [0.3, 0.2, 0.3], PointLoad(0.05, [0, 0.05, 0])

    def points(robot):
        q = analysis.static_equilibrium(robot, u, loads=load).q
        return np.asarray(robot.forward_kinematics_batched(q, 0.2 * FRACTIONS))[:, :3, 3]

    exact = points(coarse.refined(4))
    moved = np.linalg.norm(exact - np.outer(FRACTIONS, [0.2, 0, 0]), axis=1).max()
    true = lambda robot: np.linalg.norm(points(robot) - exact, axis=1).max() / moved
    assert 0.5 < analysis.discretization_error(coarse, u, loads=load) / true(coarse) < 2
    fine = analysis.refine(coarse, u, loads=load, tolerance=true(coarse) / 2)
    assert true(fine) < true(coarse) / 2 and fine.resolution <= 12


def test_a_robot_without_a_mesh_has_no_such_error():
    pendulum = robots.pendulum()
    assert analysis.discretization_error(pendulum) == 0 and analysis.refine(pendulum) is pendulum


@pytest.mark.parametrize(
    "arguments, message",
    [
        (dict(tolerance=0), "`tolerance`"),
        (dict(tolerance=np.nan), "`tolerance`"),
        (dict(tolerance=[0.1, 0.1]), "`tolerance`"),
        (dict(modes=-1), "`modes`"),
        (dict(modes=1.5), "`modes`"),
        (dict(u=[[1, 2]]), "`u`"),
        (dict(u=np.zeros((0, 3))), "`u`"),
        (dict(loads=3), "`loads`"),
    ],
)
def test_refine_refuses_impossible_values(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        analysis.refine(robots.pcs(), **arguments)


def test_refine_says_that_it_cannot_be_traced():
    with pytest.raises(TypeError, match="cannot run under `jit`"):
        jax.jit(analysis.refine)(robots.pcs())
