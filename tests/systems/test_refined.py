"""`robot.refined` gives the same physical robot."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import robots
from numpy.testing import assert_allclose
from test_saving import assert_same

import soromox
from soromox import native, presets
from soromox.actuation import (
    BondedFiber,
    MagneticActuator,
    PassiveElement,
    ThreadlikeActuator,
    ThreadlikeImpedance,
    ThreadlikeRouting,
)
from soromox.materials import NeoHookean
from soromox.systems import (
    GVS,
    PCS,
    Assembly,
    GVSSegment,
    ISupport,
    ISupportStructure,
    JointSpec,
    LinkSpec,
    Part,
    PCSParams,
    PCSStructure,
    PointMass,
    Site,
    StrainBasisSpec,
)
from soromox.systems.refinement._mesh import cut
from soromox.systems.refinement.interface import mesh_of, remeshed, rods_of, transfer


def path(first, last):
    return ThreadlikeRouting.linear(
        intercept=[0, 0.006, 0.002],
        slope=[0, -0.01, 0],
        start_segment_index=first,
        end_segment_index=last,
    )


def laden_pcs():
    """A curved tube of rubber, with one of everything that can be fitted to a rod."""
    fields = dict(wall_thickness=[0.004, 0.003], shear_factor=0.8)
    curved = [0, 2, 0, 1, 0, 0, 1, 0, -3, 1, 0, 0]
    params = PCSParams(reference_strain=curved, **robots.TWO_SEGMENTS | fields)
    selector = [True] * 4 + [False] * 3 + [True] * 5
    rod = PCS(
        params,
        PCSStructure(strain_selector=selector, scale_rotational_basis_by_length=True),
        actuators=[
            ThreadlikeActuator.tendons(path(1, 1), labels=["upper"]),
            ThreadlikeActuator.tendons(path(0, 0).with_guides([0.03, 0.07])),
            MagneticActuator(dipoles=[(0.13, [0.1, 0, 0])]),
        ],
        passive_elements=[
            ThreadlikeImpedance(routing=path(0, 0), stiffness=50, damping=1, rest_length=0.1),
            BondedFiber(path(1, 1), 200.0),
        ],
    )
    rubber = rod.with_material(NeoHookean()).with_relaxation(0.3, 2.0)
    return rubber.with_masses(PointMass(0.13, 0.02))


def wavy_gvs():
    """A taper with a rest curvature that varies, on a sprung joint. Its input is q's own force."""
    link = LinkSpec.elliptical(
        E=1e6, nu=0.4, rho=1e3, eta=1e3, L=0.2, a_i=0.02, a_f=0.01, b_i=0.01, b_f=0.012
    )
    rest = [[0, 0, k, 1, 0, 0] for k in (0, 2, 5, 3, 1, -2)]
    basis = StrainBasisSpec("chebyshev", [0, 1, 1, 1, 0, 0], [0, 1, 2, 0, 0, 0], rest)
    joint = JointSpec.revolute("y", stiffness=[[0.3]])
    segment = GVSSegment(link, joint, basis, 12)
    return GVS.from_segments([segment], scale_rotational_basis_by_length=True)


def uneven_isupport():
    params = robots.isupport().params.replace(pcs_segment_lengths=[0.05, 0.1])
    arm = ISupport(
        params, ISupportStructure(rigid_segment_selector=(False, True), pcs_segment_counts=2)
    )
    return arm.update_actuator_params(0, upper_bounds=np.full(3, 1e5))


def nested():
    hand = Part("hand", robots.tree(), on=Site("arm", 0.15))
    return Assembly([Part("arm", robots.rod_a(2)), hand])


CASES = [
    robots.planar_pcs,
    *(
        pytest.param(x, marks=pytest.mark.thorough)
        for x in (laden_pcs, wavy_gvs, uneven_isupport, nested)
    ),
]


@native.fuse
def physics(robot, q, qd):
    """Numbers that do not depend on the choice of coordinates."""
    motion = robot.center_of_mass(q), robot.forward_kinematics_tips(q)[-1]
    energies = robot.elastic_energy(q), qd @ robot.damping_matrix(q) @ qd
    return *motion, *energies, robot.actuator_coordinates(q)


def assert_same_physics(robot, fine, meshes):
    to_fine = transfer(robot, meshes).to_fine
    q, qd = np.random.default_rng(0).uniform(-0.2, 0.2, (2, robot.num_dofs))
    both = zip(physics(fine, to_fine @ q, to_fine @ qd), physics(robot, q, qd), strict=True)
    for after, before in both:  # They differ by the error of the coarse quadrature.
        assert_allclose(after, before, rtol=1e-4, atol=1e-4 * np.abs(before).max())


@pytest.mark.parametrize("build", CASES)
def test_a_shape_of_the_coarse_robot_has_the_same_physics_on_the_fine_one(build):
    robot = build()
    fine = robot.refined(3)
    assert type(fine) is type(robot) and fine.num_dofs > 2 * robot.num_dofs - 12
    meshes = {name: cut(mesh_of(x.rod), 3) for name, x in rods_of(robot).items()}
    assert_same_physics(robot, fine, meshes)


@pytest.mark.thorough
def test_a_pcs_has_the_same_physics_as_a_gvs_of_uneven_links():
    robot = laden_pcs()
    first, second = (piece.with_orders([1] * 6) for piece in mesh_of(robot))
    near, far = first.cut(2)
    meshes = {"": (*near.cut(2), far, second)}
    assert isinstance(fine := remeshed(robot, meshes), GVS)
    assert_same_physics(robot, fine, meshes)


@pytest.mark.parametrize("suffix", ["npz", "toml"])
@pytest.mark.parametrize("build", [laden_pcs, wavy_gvs, uneven_isupport, nested, robots.concentric])
def test_the_inputs_stay_and_the_result_can_be_saved(build, suffix, tmp_path):
    robot = build()
    fine = robot.refined()
    both = zip(fine.actuator_input_metadata, robot.actuator_input_metadata, strict=True)
    for after, before in both:
        assert after.labels == before.labels
        assert_allclose(after.upper_bounds, before.upper_bounds)
    soromox.save(tmp_path / f"fine.{suffix}", fine)
    assert_same(soromox.load(tmp_path / f"fine.{suffix}"), fine)


def test_a_refined_preset_is_the_preset_of_more_segments():
    fine, built = presets.tendon_arm().refined(3), presets.tendon_arm(6)
    assert jax.tree.structure(fine) == jax.tree.structure(built)
    jax.tree.map(assert_allclose, fine, built)
    assert presets.concentric_tubes().refined().resolution == 20
    assert presets.hand().refined().get("finger_0.young_modulus").size > 1


def test_a_damping_matrix_damps_every_new_coordinate_and_the_old_motions_as_before():
    root = np.random.default_rng(0).normal(size=(6, 6))
    robot = robots.rod_a(
        2, planar=True, material_damping_coefficient=None, damping_matrix=root @ root.T
    )
    matrix = np.asarray(robot.refined(3).params.damping_matrix)
    to_fine = np.kron(np.repeat(np.eye(2), 3, axis=0), np.eye(3))
    assert_allclose(to_fine.T @ matrix @ to_fine, root @ root.T)
    assert np.linalg.eigvalsh(matrix).min() > 0


def test_a_basis_without_constants_becomes_one_that_converges():
    link = LinkSpec.circular(E=1e6, nu=0.4, rho=1e3, eta=1e3, L=0.2, r=0.01)
    segment = GVSSegment(link, JointSpec.fixed(), StrainBasisSpec("gaussian", ["kappa_z"], 2), 9)
    fine = GVS.from_segments([segment]).refined()
    assert {x.basis.type for x in fine.structure.segments} == {"legendre"} and fine.num_dofs == 6


def test_derivatives_reach_the_coarse_params():
    def volume(radius):
        link = robots.gvs().update_link_params(radius_initial=radius).refined(4).params.link
        return jnp.sum(link.length * (link.radius_initial + link.radius_final) / 2)

    assert_allclose(jax.jit(jax.grad(volume))(np.array([0.014, 0.0])), [0.06, 0.04])


@pytest.mark.parametrize("build", [robots.pendulum, robots.hsa])
def test_a_robot_without_a_mesh_stays_as_it_is(build):
    assert build().refined(4) is build()


def test_what_cannot_be_refined_is_refused():
    class Spring(PassiveElement):
        params: None = eqx.field(static=True, default=None)

        def with_params(self, params):
            return self

    for factor in (0, -1, 1.5, True):
        with pytest.raises((TypeError, ValueError), match="`factor`"):
            robots.pcs().refined(factor)
    with pytest.raises(ValueError, match="coordinates on the finer mesh must be at most 2000"):
        robots.pcs().refined(200)
    with pytest.raises(TypeError, match="A Spring cannot follow"):
        PCS(robots.pcs().params, passive_elements=Spring()).refined()
