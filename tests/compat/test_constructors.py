"""The constructors of SoRoMoX 0.5 give the robots that our own do."""

import jax
import numpy as np
import pytest
import robots
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import soromox
from soromox.actuation import ThreadlikeImpedance, ThreadlikeRouting
from soromox.coordinate_transformations import OperationalSpaceDynamics
from soromox.systems import (
    GVS,
    PCS,
    GVSSegment,
    ISupport,
    JointSpec,
    LinearProfile,
    LinkSpec,
    PCSParams,
    PCSStructure,
    PlanarPCS,
    StrainBasisSpec,
    SystemState,
)

CURVED = [0.0, 0.0, 2.0, 1.0, 0.0, 0.0]
# A turn about z by 2 atan(3/4), at the position (1, 2, 3).
SCALAR_LAST = [0.0, 0.0, 0.6, 0.8, 1.0, 2.0, 3.0]
SCALAR_FIRST = [0.8, 0.0, 0.0, 0.6, 1.0, 2.0, 3.0]
MATERIAL = dict(length=0.2, density=1100.0, reference_strain=CURVED, young_modulus=3e5)
SHORT = dict(L=0.2, rho=1100.0, E=3e5, nu=0.25, eta=0.0)
LONG_BASIS = StrainBasisSpec(type="legendre", strain_selector=["kappa_z"], basis_order=1)
SHORT_BASIS = StrainBasisSpec("legendre", active=["kappa_z"], orders=1, xi_ref=CURVED)


def link(**changes):
    return LinkSpec.circular(**MATERIAL | dict(radius=0.01, poisson_ratio=0.25) | changes)


def matrix_link(stiffness, **changes):
    return link(young_modulus=None, poisson_ratio=None, stiffness=stiffness, **changes)


def segment(link, basis=LONG_BASIS, joint="fixed"):
    return GVSSegment(link, JointSpec(joint), basis, num_gauss_points=5)


def assert_same(robot, other):
    assert jax.tree.structure(robot) == jax.tree.structure(other)
    jax.tree.map(assert_allclose, robot, other)


def test_links_give_the_rod_of_the_same_params(tmp_path):
    links = [link(material_damping_coefficient=40.0), link(poisson_ratio=None, shear_modulus=9e4)]
    params = PCSParams(
        length=[0.2, 0.2],
        density=[1100.0, 1100.0],
        reference_strain=CURVED * 2,
        radius=[0.01, 0.01],
        young_modulus=[3e5, 3e5],
        shear_modulus=[1.2e5, 9e4],
        material_damping_coefficient=[40.0, 0.0],
        base_pose=SCALAR_FIRST,
        gravity=[1.0, 0.0, 0.0],
    )
    robot = PCS.from_links(links, base_pose=SCALAR_LAST, gravity=[1, 0, 0], floating_base=False)
    assert_same(robot, PCS(params))
    assert_allclose(robot.base_transform[:3, 0], [0.28, 0.96, 0], atol=1e-15)
    assert_allclose(robot.params.r, [0.01, 0.01])
    soromox.save(tmp_path / "rod.npz", robot)
    assert_same(soromox.load(tmp_path / "rod.npz"), robot)


def test_a_planar_pose_is_not_reordered():
    robot = PlanarPCS.from_links([link(reference_strain=[0, 1, 0])], base_pose=[0.3, 1.0, 2.0])
    assert_allclose(robot.base_pose, [0.3, 1.0, 2.0])


@pytest.mark.parametrize(
    ("shape", "long", "short"),
    [
        ("circular", dict(radius=LinearProfile(0.02, 0.01)), dict(r_i=0.02, r_f=0.01)),
        ("rectangular", dict(height=0.02, width=0.01), dict(h=0.02, w=0.01)),
        ("elliptical", dict(semi_major=0.02, semi_minor=0.01), dict(a=0.02, b=0.01)),
    ],
)
def test_both_sets_of_keywords_give_one_robot_in_either_order(shape, long, short):
    make = getattr(LinkSpec, shape)
    theirs = [segment(make(**MATERIAL, **long, shear_modulus=1.2e5))]
    ours = [segment(make(**SHORT, **short), SHORT_BASIS)]
    robot = GVS.from_segments(ours, base_pose=SCALAR_FIRST)
    assert_allclose(robot.base_pose, SCALAR_FIRST)
    for segments in (theirs, ours):
        for order, pose in (("wxyz", SCALAR_FIRST), ("xyzw", SCALAR_LAST)):
            mounting = dict(base_pose=pose, quaternion_order=order)
            assert_same(GVS.from_segments(segments, **mounting), robot)
            assert_same(GVS(*GVS.params_from_segments(segments, **mounting)), robot)
    assert_same(GVS.from_segments(theirs), GVS.from_segments(ours))
    assert robot.num_padded_dofs == 4
    assert_same(
        GVS.from_segments([segment(make(**MATERIAL, **long, poisson_ratio=0.25, torsion="polar"))]),
        GVS.from_segments([segment(make(**SHORT, **short, torsion="polar"), SHORT_BASIS)]),
    )


def test_a_pose_among_any_long_keywords_needs_its_order():
    short_link = LinkSpec.circular(**SHORT, r=0.01)
    for segments in (
        [segment(link())],
        [segment(matrix_link(np.eye(2)))],
        [segment(short_link, LONG_BASIS)],
        [segment(link(), StrainBasisSpec("legendre", active=["kappa_z"], orders=1))],
        [segment(link()), segment(short_link, SHORT_BASIS)],
    ):
        assert GVS.from_segments(segments).num_dofs == 2 * len(segments)
        with pytest.raises(ValueError, match='quaternion_order="xyzw".*quaternion_order="wxyz"'):
            GVS.from_segments(segments, base_pose=SCALAR_LAST)
        robot = GVS.from_segments(segments, base_pose=SCALAR_LAST, quaternion_order="xyzw")
        assert_allclose(robot.base_pose, SCALAR_FIRST)


def test_links_take_either_order():
    for order, pose in (("wxyz", SCALAR_FIRST), ("xyzw", SCALAR_LAST)):
        robot = PCS.from_links([link()], base_pose=pose, quaternion_order=order)
        assert_allclose(robot.base_pose, SCALAR_FIRST)


@pytest.mark.parametrize("family", [PCS, GVS])
def test_a_task_refuses_quaternions_for_a_robot_built_in_the_other_order(family):
    build, parts = PCS.from_links, [link()]
    if family is GVS:
        build, parts = GVS.from_segments, [segment(link())]
    robot = build(parts)
    for copy in (robot, robot.update_params(gravity=[0, 0, 0]), robot.floating()):
        OperationalSpaceDynamics(copy, [0.1])
        with pytest.raises(ValueError, match='quaternion_order="wxyz"'):
            OperationalSpaceDynamics(copy, [0.1], rotation_representation="quaternion")
    for other in (robots.pcs(), build(parts, quaternion_order="wxyz")):
        OperationalSpaceDynamics(other, [0.1], rotation_representation="quaternion")


def test_a_shear_modulus_below_a_third_of_youngs_is_kept():
    twist = StrainBasisSpec("monomial", ["kappa_x"], 0)
    robot = GVS.from_segments([segment(link(poisson_ratio=None, shear_modulus=2e4), twist)])
    torsional_stiffness = 2e4 * np.pi * 0.01**4 / 2 * 0.2
    assert_allclose(
        robot.update_link_params(density=[900.0]).stiffness_matrix(), torsional_stiffness
    )


def test_the_matrices_of_a_rods_link_act_on_its_active_strains():
    K, D = np.eye(6) + 0.1, 2 * np.eye(6) + 0.3
    active = np.isin(np.arange(12), [2, 7, 9])
    structure = PCSStructure(strain_selector=active, scale_rotational_basis_by_length=True)
    B = np.diag([5, 5, 5, 1, 1, 1])[:, [1, 3]]  # An angle over 0.2 m is five times the curvature.
    bending = 3e5 * np.pi * 0.01**4 / 4 / 0.2
    robot = PCS.from_links([link(), matrix_link(K, damping=D)], structure=structure)
    assert_allclose(robot.stiffness_matrix(), block_diag(bending, B.T @ K @ B))
    assert_allclose(robot.damping_matrix(np.zeros(3)), block_diag(0, B.T @ D @ B))

    damped = PCS.from_links([link(damping=D)] * 2)
    assert type(damped) is PCS
    assert_allclose(damped.params.damping_matrix, block_diag(D, D))


def test_the_matrices_of_a_gvs_link_act_on_its_coordinates():
    K = np.array([[2.0, 0.5], [0.5, 1.0]])
    robot = GVS.from_segments([segment(matrix_link(K, damping=K / 10), joint="revolute")])
    assert_allclose(robot.stiffness_matrix(), block_diag(0, K))
    assert_allclose(robot.damping_matrix(np.zeros(3)), block_diag(0, K / 10))


def test_gradients_reach_the_keywords_of_a_link():
    def moduli(E, angle):
        theirs = link(young_modulus=E, poisson_ratio=None, shear_modulus=1e5, radius=E * 1e-7)
        pose = [0.0, 0.0, angle, 1.0, 0.0, 0.0, 0.0]
        rod = PCS.from_links([theirs], base_pose=pose)
        chain = GVS.from_segments([segment(theirs)], base_pose=pose, quaternion_order="xyzw")
        return rod.params.young_modulus[0] + chain.params.link.poisson_ratio[0] + rod.base_pose[3]

    slopes = jax.jit(jax.grad(moduli, (0, 1)))(3e5, 0.1)
    assert_allclose(slopes, [1 + 1 / 2e5, 1], rtol=1e-12)


def test_the_methods_over_arc_lengths_are_our_batched_ones():
    robot = PlanarPCS.from_links([link(reference_strain=[0, 1, 0])], base_pose=np.zeros(3))
    q, s = np.array([4.0, 0.0, 0.0]), np.array([0.05, 0.2])
    arc = np.column_stack([4 * s, np.sin(4 * s) / 4, (1 - np.cos(4 * s)) / 4])
    assert_allclose(jax.jit(robot.forward_kinematics_abscissa_batched)(q, s_ps=s), arc)
    poses, J = robot.forward_kinematics_and_jacobian_inertialframe_abscissa_batched(q, s)
    assert_allclose(poses, arc)
    assert_allclose(J[:, 0, 0], s)
    assert_allclose(robot.jacobian_inertialframe_abscissa_batched(q, s), J)
    assert_allclose(robot._compute_save_times(0.0, 0.05, 1e-3, 0.02), [0, 0.02, 0.04, 0.05])


def test_a_negative_rest_length_preloads_a_spring():
    routing = ThreadlikeRouting.linear(intercept=[0.0, 0.0, 0.0])
    spring = ThreadlikeImpedance(routing=routing, stiffness=10.0, damping=0.0, rest_length=-0.1)
    robot = PlanarPCS.from_links([link(reference_strain=[0, 1, 0])], passive_elements=spring)
    assert_allclose(robot.elastic_energy(np.zeros(3)), 10.0 * 0.3**2 / 2)


def test_a_pendulum_has_the_short_name_for_its_lengths():
    pendulum = robots.pendulum()
    assert_allclose(pendulum.L, pendulum.params.length)


@pytest.mark.thorough
def test_semi_implicit_euler_moves_by_the_new_velocity():
    robot = PlanarPCS.from_links([link(reference_strain=[0, 1, 0])])
    y, h = np.array([1.0, 0.01, 0.0, 3.0, 0.0, 0.1]), 1e-4
    options = dict(t1=2 * h, solver_dt=h, save_dt=h)
    run = robot.rollout_to(SystemState(0.0, y), solver=soromox.SemiImplicitEuler(robot), **options)
    for row in run.y[1:]:
        qd = y[3:] + h * robot.forward_dynamics(0.0, y)[3:]
        y = np.concatenate([y[:3] + h * qd, qd])
        assert_allclose(row, y, rtol=1e-9)

    foreign = soromox.SemiImplicitEuler(PCS.from_links([link()]))
    with pytest.raises(ValueError, match="6 coordinates"):
        robot.rollout_to(SystemState(0.0, y), solver=foreign, **options)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: link(L=0.2), TypeError, "`L` cannot be mixed"),
        (lambda: link(wall_thickness=0.001), TypeError, "`wall_thickness` cannot be mixed"),
        (lambda: LinkSpec.circular(**SHORT, height=0.1), TypeError, "no keyword `height`"),
        (lambda: LinkSpec.circular(**SHORT | dict(nu=None), r=0.1), TypeError, "`nu` is missing"),
        (lambda: StrainBasisSpec("imq", strain_selector=[]), TypeError, "`orders` is missing"),
        (lambda: soromox.SemiImplicitEuler(link()), TypeError, "`system`.*SoftRobot"),
        (lambda: link(density=None), TypeError, "`density` is missing"),
        (lambda: link(shear_modulus=1e5), ValueError, "one of `shear_modulus`"),
        (lambda: link(poisson_ratio=0.7), ValueError, "`poisson_ratio`"),
        (lambda: link(radius=LinearProfile(0.01, -0.01)), ValueError, "`radius`"),
        (lambda: link(damping=np.eye(6), material_damping_coefficient=1), ValueError, "both"),
        (lambda: matrix_link(np.tri(6)), ValueError, "`stiffness`.*symmetric"),
        (lambda: PCS.from_links([matrix_link(np.eye(3))]), ValueError, r"`stiffness`.*\(6, 6\)"),
        (lambda: PCS.from_links([]), ValueError, "at least one"),
        (lambda: PCS.from_links(link()), TypeError, "list"),
        (lambda: PCS.from_links([LinkSpec.circular(**SHORT, r=0.1)]), TypeError, "short keywords"),
        (lambda: PCS.from_links([link(radius=LinearProfile(0.2, 0.1))]), ValueError, "constant"),
        (lambda: PCS.from_links([link()], base_pose=np.zeros(7)), ValueError, "qz, qw"),
        (lambda: PCS.from_links([link()], quaternion_order="zyx"), ValueError, "'wxyz', 'xyzw'"),
        (lambda: GVS.from_segments([segment(link())], quaternion_order=1), ValueError, "'xyzw'"),
        (
            lambda: PCS.from_links([link()], floating_base=True, quaternion_order="wxyz"),
            ValueError,
            "reads the scalar last",
        ),
        (lambda: PCS.from_links([link()], backend="warp"), ValueError, "`backend`"),
        (
            lambda: PCS.from_links([link()], floating_base=True, base_pose=SCALAR_LAST),
            ValueError,
            "pack_configuration",
        ),
        (lambda: PlanarPCS.from_links([link()]), ValueError, r"`reference_strain`.*\(3,\)"),
        (lambda: ISupport.from_links([link()]), TypeError, "`ISupportParams`"),
        (lambda: StrainBasisSpec("imq", active=[], strain_selector=[]), TypeError, "both"),
        (lambda: GVS.from_segments([segment(link(), SHORT_BASIS)]), ValueError, "`xi_ref`"),
        (lambda: GVS.params_from_segments([segment(matrix_link(np.eye(2)))]), ValueError, "hold"),
    ],
)
def test_bad_input_is_refused_by_name(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.thorough
@pytest.mark.parametrize("family", ["PCS", "GVS"])
def test_a_floating_base_takes_its_pose_and_its_velocity_from_the_state(family):
    build, parts = (PCS.from_links, [link()])
    if family == "GVS":
        build, parts = GVS.from_segments, [segment(link())]
    robot = build(parts, floating_base=True)
    fixed = build(parts, base_pose=SCALAR_LAST, quaternion_order="xyzw")
    internal, twist = np.full(robot.num_internal_dofs, 0.1), np.arange(6.0)
    q = robot.pack_configuration(internal, base_pose=SCALAR_LAST)
    assert_allclose(
        robot.forward_kinematics(q, 0.05), fixed.forward_kinematics(internal, 0.05), atol=1e-14
    )
    qd = robot.pack_velocity(0 * internal, base_velocity=twist, q=q)
    assert_allclose(robot.jacobian(q, 0.0) @ qd, twist, atol=1e-13)
    assert_allclose(robot.split_velocity(qd, q=q)[0], twist, atol=1e-13)
    with pytest.raises(ValueError, match="`q=`"):
        robot.pack_velocity(internal, base_velocity=twist)
