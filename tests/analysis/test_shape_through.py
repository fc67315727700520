"""`backbone` goes from q to a centreline, and `shape_through` goes back."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS, random_state

from soromox import presets
from soromox.analysis import shape_through, static_equilibrium
from soromox.systems import (
    GVS,
    PCS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    LoopJoint,
    Part,
    PCSParams,
    PCSStructure,
    PlanarPCS,
    PlanarPCSParams,
    Site,
    StrainBasisSpec,
)

NUMBERS = dict(radius=0.004, density=1e3, young_modulus=1e7, shear_modulus=3e6)
NUMBERS |= dict(material_damping_coefficient=0.0)
S = np.linspace(0, 1, 121)


def rope(segments=24, strains=6):
    length, straight = [1 / segments] * segments, [0, 0, 0, 1, 0, 0]
    params = PCSParams.horizontal(length=length, reference_strain=straight, **NUMBERS)
    return PCS(params, PCSStructure(strain_selector=np.arange(6) < strains), actuators=())


def arc(curvature, s=S):
    """From the origin along x, and toward y."""
    return jnp.stack([jnp.sin(curvature * s), 1 - jnp.cos(curvature * s), 0 * s], 1) / curvature


def helix(s, radius=0.07, pitch=0.02):
    angle = s / np.hypot(radius, pitch)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle), pitch * angle], axis=1)


@pytest.mark.parametrize("name", ["pcs", "pendulum"])
def test_a_backbone_has_the_poses_at_even_arc_lengths(name):
    robot, q = ROBOTS[name](), random_state(name)[0]
    poses = [robot.forward_kinematics(q, s) for s in np.linspace(0, robot.length, 4)]
    assert_allclose(robot.backbone(q, 4), poses, atol=1e-12)
    with pytest.raises(ValueError, match="`num_points` must be at least 2"):
        robot.backbone(q, 1)


@pytest.mark.thorough
def test_an_assembly_has_a_backbone_for_each_rod():
    robot = presets.hand()
    q = 0.05 * np.random.default_rng(0).normal(size=robot.num_dofs)
    backbones = robot.backbone(q, 5)
    assert len(backbones) == 3
    for name, poses in backbones.items():
        site = Site(name, 0.75 * robot[name].length)
        assert_allclose(poses[3], robot.forward_kinematics(q, site), atol=1e-12)


@pytest.mark.thorough
def test_the_backbone_of_sliding_rods_runs_from_the_port_to_the_tip():
    robot = presets.concentric_tubes()
    q = static_equilibrium(robot, np.array([0, 0.09, 1, 0.06, 2, 0.03])).q
    steps = np.linalg.norm(np.diff((poses := robot.backbone(q, 30))[:, :3, 3], axis=0), axis=1)
    assert_allclose(poses[-1], robot.forward_kinematics(q, robot.length), atol=1e-12)
    assert_allclose(steps, 0.09 / 29, rtol=1e-3)


def test_two_turns_of_a_circle_give_its_curvature_however_they_are_sampled():
    robot = rope(8)
    expected = np.tile([0, 0, 4 * np.pi, 0, 0, 0], 8)
    for s in S, S * (1 + S) / 2:
        assert_allclose(shape_through(robot, arc(4 * np.pi, s)), expected, rtol=1e-3, atol=1e-4)
    with pytest.raises(ValueError, match="misses `points` by"):
        shape_through(robot, arc(1.0) + np.array([0, 0, 0.1]))


@pytest.mark.thorough
def test_a_free_rope_lies_along_a_helix_without_twist_or_shear():
    robot, points = rope().floating(), helix(S)
    q = shape_through(robot, points)
    assert_allclose(robot.backbone(q, len(S))["body"][:, :3, 3], points, atol=1e-4)
    strains = q[6:].reshape(-1, 6)
    assert_allclose(np.hypot(strains[:, 1], strains[:, 2]), 0.07 / (0.07**2 + 0.02**2), rtol=0.02)
    # Frenet's frames, which constant strains could follow exactly, twist by 3.8 rad/m.
    assert np.abs(strains[:, 0]).max() < 0.05 and np.abs(strains[:, 3:]).max() < 1e-3


@pytest.mark.thorough
def test_a_coarse_arm_twists_and_shears_to_meet_its_own_backbone():
    robot = presets.tendon_arm()
    q = np.tile([1, 2, 2, 0.05, 0.03, 0.03], 2) * np.random.default_rng(1).normal(size=12)
    points, s = robot.backbone(q, 30)[:, :3, 3], np.linspace(0, robot.length, 30)
    assert_allclose(
        robot.backbone(shape_through(robot, points, s=s), 30)[:, :3, 3], points, atol=2e-4
    )


@pytest.mark.thorough
def test_a_pinned_rope_that_cannot_stretch_passes_three_points_and_closes_its_loop():
    points, pin = np.array([[0, 0, 0], [0.3, 0.1, -0.35], [0.6, 0, 0]]), JointSpec.spherical()
    far_end = LoopJoint(Site("world", position=[0.6, 0, 0.003]), Site("rope"), pin)
    robot = Assembly([Part("rope", rope(12, 3), joint=pin)], loops=[far_end])
    found = robot.backbone(shape_through(robot, points), 3)["rope"][:, :3, 3]
    assert_allclose(found, [*points[:2], [0.6, 0, 0.003]], atol=2e-5)


@pytest.mark.thorough
def test_a_rod_on_another_is_shaped_and_one_that_is_left_out_stays_straight():
    rod = rope(12).update_params(length=0.5 / 12)
    parts = [Part("a", rod, joint=JointSpec.free()), Part("b", rod, on=Site("a")), Part("c", rod)]
    robot, lines = Assembly(parts), {"a": helix(S / 2), "b": helix(0.5 + S / 2)}
    q = shape_through(robot, lines)
    for name, points in lines.items():
        assert_allclose(robot.backbone(q, len(S))[name][:, :3, 3], points, atol=1e-4)
    assert_allclose(q[robot.coordinates("c")], 0, atol=1e-9)


@pytest.mark.thorough
def test_a_variable_strain_rod_finds_the_curvature_of_a_clothoid():
    from scipy.special import fresnel

    link = LinkSpec.circular(E=1e6, nu=0.5, rho=1e3, eta=0, L=1.0, r=0.01)
    basis = StrainBasisSpec("monomial", ["kappa_y", "kappa_z"], 1)
    robot = GVS.from_segments(
        [GVSSegment(link, JointSpec.fixed(), basis, 12)], base_pose=np.eye(7)[0]
    )
    y, x = fresnel(S)  # Its curvature is π s.
    assert_allclose(shape_through(robot, np.stack([x, y, 0 * S], 1)), [0, 0, 0, np.pi], atol=3e-4)


@pytest.mark.thorough
def test_the_shape_can_be_batched_and_differentiated():
    robot = PlanarPCS(
        PlanarPCSParams.horizontal(length=[0.5] * 2, reference_strain=[0, 1, 0], **NUMBERS)
    )

    def curvature(wanted, length):
        return shape_through(robot.update_params(length=length), arc(wanted)[:, :2])[3]

    batch = jax.jit(jax.vmap(jax.value_and_grad(curvature, (0, 1)), (0, None)))
    wanted = jnp.array([1.0, -4.0])
    values, (by_curvature, by_length) = batch(wanted, 0.5)
    assert_allclose(values, wanted, rtol=1e-5)
    assert_allclose(by_curvature, 1, rtol=1e-4)
    assert_allclose(by_length, -wanted / 0.5, rtol=1e-4)  # The same turn spreads over more rod.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(points=np.zeros((5, 2))), r"`points` must have shape \(points, 3\)"),
        (dict(points=np.zeros((1, 3))), "at least two points"),
        (dict(points=np.zeros((3, 3))), "apart from the next"),
        (dict(points=[[0, 0, 0], [np.nan, 0, 0]]), "`points` must be finite"),
        (dict(points=np.eye(3), s=[0, 0.6, 0.5]), "`s` must be in rising order"),
        (dict(points=np.eye(3), s=[0, 0.6, 1.5]), "at most the robot's length"),
        (dict(points={"rope": np.eye(3)}), "rods of an Assembly"),
        (dict(points=np.eye(3), tolerance=0), "`tolerance` must be positive"),
    ],
)
def test_impossible_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        shape_through(rope(2), **arguments)


def test_the_rods_must_exist_and_be_named():
    pair = Assembly([Part("left", rope(2)), Part("right", rope(2))])
    with pytest.raises(TypeError, match="must be a dict"):
        shape_through(pair, np.eye(3))
    with pytest.raises(ValueError, match="Did you mean 'left'"):
        shape_through(pair, {"lft": np.eye(3)})
    with pytest.raises(TypeError, match="got a Pendulum"):
        shape_through(ROBOTS["pendulum"](), np.eye(2))
