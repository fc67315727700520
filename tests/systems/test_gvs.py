"""Variable-strain chains: their bases, joints and sections."""

import jax
import numpy as np
import pytest
from numpy.polynomial import chebyshev, legendre
from numpy.testing import assert_allclose
from robots import TILTED, gvs, pcs, random_state
from scipy import sparse
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.sparse.linalg import spsolve

from soromox.geometry import se3
from soromox.mechanics.chain._sections import rectangle
from soromox.systems import (
    GVS,
    CrossSectionGeometry,
    GVSSegment,
    JointSpec,
    LinkSpec,
    PCSStructure,
    StrainBasisSpec,
)

MATERIAL = dict(E=1e6, nu=0.25, rho=1000.0, eta=1e3, L=0.2)
LEVEL = [1, 0, 0, 0, 0, 0, 0]


def segment(link=None, joint=None, basis=("monomial", [1] * 6, 0), nodes=5, **material):
    link = link or LinkSpec.circular(**{"r": 0.01} | MATERIAL | material)
    return GVSSegment(link, joint or JointSpec.fixed(), StrainBasisSpec(*basis), nodes)


def chain(*segments, **options):
    return GVS.from_segments(segments, base_pose=LEVEL, **options)


@pytest.mark.thorough
def test_constant_strain_equals_pcs():
    rod, (q, qd, u) = pcs(), random_state("pcs")
    p = jax.tree.map(np.asarray, rod.params)
    nu, eta = p.young_modulus / (2 * p.shear_modulus) - 1, p.material_damping_coefficient
    # The second link has a slope in one strain, held at zero, so that it takes Magnus steps.
    bases = ("fourier", [1] * 6, 0), ("legendre", [1] * 6, [0, 0, 0, 0, 0, 1])
    segments = [
        segment(
            basis=bases[i],
            E=p.young_modulus[i],
            nu=nu[i],
            rho=p.density[i],
            eta=eta[i],
            L=p.length[i],
            r=p.radius[i],
        )
        for i in range(2)
    ]
    robot = GVS.from_segments(segments, base_pose=TILTED, actuators=rod.actuators)
    Q, Qd = np.append(q, 0), np.append(qd, 0)
    assert_allclose(robot.forward_kinematics(Q, 0.17), rod.forward_kinematics(q, 0.17), atol=1e-15)
    M, Cqd, G = map(np.asarray, robot.dynamics_terms(Q, Qd))
    assert_allclose(M[:12, :12], rod.inertia_matrix(q), rtol=1e-11)
    assert_allclose(Cqd[:12], np.asarray(rod.coriolis_matrix(q, qd)) @ qd, rtol=1e-11)
    assert_allclose(G[:12], rod.gravitational_force(q), rtol=1e-11)
    assert_allclose(np.asarray(robot.elastic_force(Q))[:12], rod.elastic_force(q), rtol=1e-13)
    assert_allclose(
        np.asarray(robot.damping_matrix(Q))[:12, :12], rod.damping_matrix(q), rtol=1e-13
    )
    assert_allclose(
        np.asarray(robot.actuation_force(Q, u))[:12], rod.actuation_force(q, u), rtol=1e-12
    )


BASES = {
    "monomial": lambda X: X ** np.arange(4),
    "legendre": lambda X: legendre.legvander(2 * X - 1, 3)[0],
    "chebyshev": lambda X: chebyshev.chebvander(2 * X - 1, 3)[0],
    "fourier": lambda X: [1, *(f(2 * np.pi * j * X) for j in (1, 2, 3) for f in (np.cos, np.sin))],
    "gaussian": lambda X: 16.0 ** -((3 * X - np.arange(4)) ** 2),
    "imq": lambda X: (1 + 12 * (3 * X - np.arange(4)) ** 2) ** -0.5,
}


@pytest.mark.parametrize("kind", BASES)
def test_the_strain_follows_its_basis(kind):
    basis = kind.upper(), ["sigma_x", "kappa_y"], [9, 3, 9, 0, 9, 9], [0, 0, 2, 1, 0, 0]
    robot = chain(segment(basis=basis, nodes=7), scale_rotational_basis_by_length=True)
    q = np.cos(np.arange(robot.num_dofs))
    expected = [0, BASES[kind](0.3) @ q[:-1] / 0.2, 2, 1 + q[-1], 0, 0]
    assert_allclose(robot.strain(q, 0.06), expected, rtol=1e-14)


def test_poses_converge_at_fourth_order():
    q = np.array([6.0, -9, 8, 5, -7, 12])
    strain = lambda s: np.append(q.reshape(3, 2) @ [1, s / 0.2], [1, 0, 0])
    flow = lambda s, g: (g.reshape(4, 4) @ np.asarray(se3.hat(strain(s)))).ravel()
    exact = solve_ivp(flow, (0, 0.17), np.eye(4).ravel(), "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
    robots = [chain(segment(basis=("monomial", [1, 1, 1, 0, 0, 0], 1), nodes=n)) for n in (5, 20)]
    coarse, fine = (np.abs(np.ravel(r.forward_kinematics(q, 0.17)) - exact).max() for r in robots)
    assert coarse < 1e-3
    assert fine < coarse / 3.5**4  # 6 cells become 21


def test_each_joint_is_one_exponential_of_its_twists():
    e = np.eye(6)
    joints = [
        (JointSpec.revolute("y"), e[[1]]),
        (JointSpec.prismatic("z"), e[[5]]),
        (JointSpec.helical("x", pitch=0.3), e[[0]] + 0.3 * e[[3]]),
        (JointSpec.cylindrical("z"), e[[2, 5]]),
        (JointSpec.planar("xz"), e[[1, 3, 5]]),
        (JointSpec.spherical(), e[:3]),
        (JointSpec.free(), e),
    ]
    robot = chain(*(segment(joint=joint, basis=("monomial", [], 0), L=0.25) for joint, _ in joints))
    assert robot.dofs_per_segment.tolist() == [[len(S), 0] for _, S in joints]
    q = np.cos(np.arange(robot.num_dofs))
    g, rest, link = np.eye(4), q, np.asarray(se3.exp(0.25 * e[3]))
    for i, (_, S) in enumerate(joints):
        g, rest = g @ expm(np.asarray(se3.hat(rest[: len(S)] @ S))), rest[len(S) :]
        if i == 0:  # the start lies after the first joint, and what is before it is clamped
            assert_allclose([robot.forward_kinematics(q, s) for s in (-1, 0)], [g, g], atol=1e-15)
        g = g @ link
        assert_allclose(robot.forward_kinematics(q, 0.25 * (i + 1)), g, atol=1e-14)
    assert_allclose(robot.forward_kinematics(q, 9.0), g, atol=1e-14)


def test_a_joint_has_its_spring_and_no_damper():
    K, D = np.asarray(gvs().stiffness_matrix()), np.asarray(gvs().damping_matrix(np.zeros(8)))
    assert_allclose([K[5], D[5]], [0.2 * np.eye(8)[5], np.zeros(8)])


def test_sections_have_their_textbook_constants():
    pi, polar = np.pi, dict(torsion="polar")
    ring = pi * (2**4 - 1.5**4) / 4
    # A link, with its A, I_y, I_z and torsion constant.
    sections = [
        (LinkSpec.circular(r=2, **MATERIAL), 4 * pi, 4 * pi, 4 * pi, 8 * pi),
        (
            LinkSpec.circular(r=2, wall_thickness=0.5, **polar, **MATERIAL),
            1.75 * pi,
            ring,
            ring,
            2 * ring,
        ),
        (LinkSpec.rectangular(h=4, w=1, **polar, **MATERIAL), 4, 1 / 3, 16 / 3, 17 / 3),
        (LinkSpec.rectangular(h=4, w=1, **MATERIAL), 4, 1 / 3, 16 / 3, 4 * 0.280813),
        (LinkSpec.rectangular(h=1, w=1, **MATERIAL), 1, 1 / 12, 1 / 12, 0.140577),
        (
            LinkSpec.rectangular(h=4, w=3, wall_thickness=1, **polar, **MATERIAL),
            10,
            53 / 6,
            92 / 6,
            145 / 6,
        ),
        (LinkSpec.elliptical(a=2, b=1, **polar, **MATERIAL), 2 * pi, pi / 2, 2 * pi, 2.5 * pi),
        (LinkSpec.elliptical(a=2, b=1, **MATERIAL), 2 * pi, pi / 2, 2 * pi, 1.6 * pi),
    ]
    robot = chain(*(segment(link) for link, *_ in sections))
    K = np.diag(robot.stiffness_matrix()).reshape(-1, 6) / (0.2 * 1e6)
    expected = [[0.4 * J, I_y, I_z, A, 0.4 * A, 0.4 * A] for _, A, I_y, I_z, J in sections]
    assert_allclose(K, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("h", "w", "wall", "rtol"), [(80, 80, 8, 0.005), (160, 80, 4, 0.005), (80, 80, 28, 0.025)]
)
def test_the_torsion_of_a_box_agrees_with_prandtls_stress_function(h, w, wall, rtol):
    i, j = np.indices((h - 1, w - 1)).reshape(2, -1) + 1
    hole = (np.minimum(i, h - i) >= wall) & (np.minimum(j, w - j) >= wall)
    unknown = np.where(hole, 0, np.cumsum(~hole))  # the function is level over the hole
    spread = sparse.csr_array((np.ones(len(i)), (np.arange(len(i)), unknown)))
    second = lambda n: sparse.diags_array(
        [-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n - 1, n - 1)
    )
    load = spread.T @ np.full(len(i), 2.0)
    J = load @ spsolve((spread.T @ sparse.kronsum(second(w), second(h)) @ spread).tocsc(), load)
    assert_allclose(rectangle(h, w, wall).torsion_constant, J, rtol=rtol)


def test_sections_taper_and_report_their_dimensions():
    robot, q = gvs(), np.zeros(8)
    for s, shape, expected in [(0.03, "CIRCULAR", [0.013]), (0.15, "RECTANGULAR", [0.018, 0.014])]:
        tag, dimensions = robot.cross_section_geometry(q, s)
        assert tag.item() == CrossSectionGeometry[shape]
        assert_allclose(dimensions, expected, strict=True)
    assert_allclose(jax.jit(robot.cross_section_geometry)(q, 0.03)[1], [0.013, 0.013])
    mean_fourth_power = (0.014**5 - 0.01**5) / (5 * 0.004)
    assert_allclose(robot.stiffness_matrix()[1, 1], 0.12 * 1e6 * np.pi / 4 * mean_fourth_power)


def test_specs_may_be_traced():
    def twist_stiffness(wall):
        return chain(segment(wall_thickness=wall)).stiffness_matrix()[0, 0]

    assert_allclose(jax.grad(twist_stiffness)(0.002), 0.2 * 4e5 * 2 * np.pi * 0.008**3)


def test_padding_is_resolved_and_changes_only_the_joint_stiffness_array():
    segments = [
        segment(joint=JointSpec.revolute(stiffness=[[2]]), basis=("imq", ["kappa_y"], 2), nodes=6)
    ]
    robot, padded = chain(*segments), chain(*segments, max_dof=5, max_num_gauss_points=9)
    assert (robot.structure.max_dof, robot.max_dof, robot.max_num_gauss_points) == (3, 3, 6)
    assert (padded.params.joint_stiffness.shape, padded.max_num_gauss_points) == ((1, 5, 5), 9)
    assert_allclose(padded.stiffness_matrix(), robot.stiffness_matrix(), rtol=0)
    assert_allclose(robot.update_link_params(length=[0.3]).segment_end_positions, [0, 0.3])


def test_a_strip_twists_and_creeps_by_saint_venants_constant():
    strip = LinkSpec.rectangular(h=0.02, w=0.005, E=1e6, nu=0.25, rho=1e3, eta=1e4, L=0.2)
    robot, J = chain(segment(strip, basis=("legendre", ["kappa_x"], 0))), 0.280813 * 0.02 * 0.005**3
    assert_allclose(robot.stiffness_matrix(), 0.2 * 4e5 * J, rtol=2e-6)
    assert_allclose(robot.damping_matrix(np.zeros(1)), 0.2 * 1e4 * J, rtol=2e-6)


@pytest.mark.parametrize(
    ("basis", "order"), [("legendre", 8), ("fourier", 3), ("gaussian", 7), ("imq", 5)]
)
def test_a_basis_with_more_functions_than_gauss_points_is_integrated_in_full(basis, order):
    few, many = (
        chain(segment(basis=(basis, ["kappa_z"], order), nodes=nodes)).stiffness_matrix()
        for nodes in (5, 64)
    )
    assert_allclose(np.linalg.eigvals(np.linalg.solve(many, few)).real, 1, atol=0.01)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: chain(), "at least one segment"),
        (lambda: chain(segment(nodes=4)), "between 5 and 64"),
        (lambda: chain(segment(), max_dof=5), "`max_dof` must be at least 6"),
        (lambda: chain(segment(), max_num_gauss_points=4), "at least 5"),
        (lambda: chain(*[segment(basis=("imq", [1] * 6, 32))] * 11), "at most 2000"),
        (lambda: chain(segment(nu=0.6)), "`poisson_ratio`"),
        (lambda: chain(segment(nu=-1)), "`poisson_ratio`"),
        (lambda: chain(segment(eta=-1)), "`damping_coefficient`"),
        (lambda: chain(segment(L=0)), "`length`"),
        (lambda: chain(segment(L=[0.1, 0.2])), "`L` must have shape"),
        (lambda: chain(segment(r=0)), "not both zero"),
        (lambda: chain(segment(r_f=-0.001)), "non-negative"),
        (lambda: chain(segment(wall_thickness=0.011)), "at most 0.01"),
        (lambda: chain(segment(joint=JointSpec.spherical(np.eye(2)))), r"shape \(3, 3\)"),
        (lambda: LinkSpec.circular(r_i=0.01, **MATERIAL), "`r_f` is missing"),
        (lambda: LinkSpec.circular(r=1, torsion="true", **MATERIAL), "'saint_venant'"),
        (lambda: LinkSpec.elliptical(a=2, b=1, wall_thickness=0.1, **MATERIAL), "hollow"),
        (lambda: JointSpec("hinge"), "'revolute'"),
        (lambda: JointSpec.revolute("w"), "`axis`"),
        (lambda: JointSpec.planar("zx"), "`plane`"),
        (lambda: StrainBasisSpec("spline", [1] * 6, 0), "'legendre'"),
        (lambda: StrainBasisSpec("imq", ["kappa"], 0), "'kappa_x'"),
        (lambda: StrainBasisSpec("imq", [2] * 6, 0), "0 or 1"),
        (lambda: StrainBasisSpec("imq", [1] * 5, 0), r"shape \(6,\)"),
        (lambda: StrainBasisSpec("imq", [1] * 6, -1), "between 0 and 32"),
        (lambda: StrainBasisSpec("imq", [1] * 6, 33), "between 0 and 32"),
        (lambda: StrainBasisSpec("imq", [1] * 6, 1.5), "integer"),
        (lambda: StrainBasisSpec("imq", [1] * 6, 0, [0, 1, 0]), "`xi_ref`"),
    ],
)
def test_bad_values_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_structure_of_another_family_is_refused():
    with pytest.raises(TypeError, match="GVSStructure"):
        GVS(gvs().params, PCSStructure())
    with pytest.raises(TypeError, match="GVSStructure"):
        gvs().params.validate_against_structure(PCSStructure())
