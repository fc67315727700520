"""Strains at a place, and stresses against the formulas of handbooks and against Hooke's law."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from actuation.hosts import rod
from numpy.testing import assert_allclose
from robots import ROBOTS, concentric, random_state, tree

from soromox import presets
from soromox.actuation import (
    BondedFiber,
    ThreadlikeActuator,
    ThreadlikeImpedance,
    ThreadlikeRouting,
)
from soromox.analysis import static_equilibrium
from soromox.environment import PointLoad
from soromox.mechanics.forces import _stresses
from soromox.systems import (
    GVS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    Part,
    Site,
    StrainBasisSpec,
)

E, RADIUS = 1e6, 0.01
MATERIAL = dict(E=E, nu=0.5, rho=1000, eta=100, L=0.1)
PATHS = ThreadlikeRouting.linear(
    intercept=[[0, 0.008, 0], [0, 0.004, 0]],
    slope=[[0, -0.01, 0], [0, 0, 0]],
    end_segment_index=[1, 0],
)


def bent_links(*links):
    """Without weight. They can only bend about z."""
    basis = StrainBasisSpec("legendre", ["kappa_z"], 0)
    segments = [GVSSegment(link, JointSpec.fixed(), basis, 5) for link in links]
    return GVS.from_segments(segments, gravity=[0, 0, 0], actuators=())


@pytest.mark.parametrize("name", ["pcs", "planar_pcs", "isupport", "hsa"])
def test_the_strain_at_a_place_is_that_of_its_segment(name):
    robot, q = ROBOTS[name](), random_state(name)[0]
    ends = np.cumsum(robot.segment_length)
    at_places = [robot.strain(q, s) for s in ends - np.asarray(robot.segment_length) / 3]
    assert_allclose(np.concatenate(at_places), robot.strain(q))


def test_an_assembly_gives_the_strain_of_the_rod_at_a_site():
    robot, q = tree(), random_state("tree")[0]
    own = robot["right"].strain(q[robot.coordinates("right")])
    assert_allclose(robot.strain(q, Site("right", 0.02)), own)
    with pytest.raises(ValueError, match="'lump' has none"):
        robot.strain(q, Site("lump"))


TORQUE, MOMENT_Y, MOMENT_Z, PULL, SHEAR_Y, SHEAR_Z = np.eye(6)


@pytest.mark.parametrize(
    ("section", "sizes", "wrench", "stresses", "rtol"),
    [
        ("circle", (2, 0), 3 * MOMENT_Y - 4 * MOMENT_Z - PULL, [2.75 / np.pi, 0], 1e-12),
        ("circle", (2, 0), TORQUE + SHEAR_Z, [0, (1 / 4 + 1 / 3) / np.pi], 1e-12),
        ("circle", (1, 0.999), SHEAR_Y, [0, 2 / (2 * np.pi * 1e-3)], 1e-3),
        ("ellipse", (2, 1), TORQUE + MOMENT_Z, [1 / np.pi, 1 / np.pi], 1e-12),
        ("ellipse", (2, 2), TORQUE + 0.6 * SHEAR_Y - 0.8 * SHEAR_Z, [0, 7 / 12 / np.pi], 1e-4),
        ("rectangle", (2, 1, None), MOMENT_Y + MOMENT_Z + PULL, [3 + 1.5 + 0.5, 0], 1e-12),
        # Timoshenko's table gives T / (α a b²) on a long side, and 0.795 of that on a short one.
        ("rectangle", (1, 1, None), TORQUE, [0, 1 / 0.208], 2e-3),
        ("rectangle", (1, 2, None), TORQUE, [0, 1 / 0.492], 2e-3),
        ("rectangle", (1, 2, None), TORQUE + SHEAR_Y, [0, 0.795 / 0.492 + 0.75], 2e-3),
        ("rectangle", (2, 1, 1e-4), TORQUE, [0, 1 / (2 * 2 * 1e-4)], 1e-3),
        ("rectangle", (1, 1, 1e-4), SHEAR_Y, [0, 9 / 16 / 1e-4], 1e-3),
    ],
)
def test_sections_have_the_stresses_of_the_handbooks(section, sizes, wrench, stresses, rtol):
    assert_allclose(getattr(_stresses, f"in_{section}")(wrench, *sizes), stresses, rtol)


@pytest.mark.parametrize("planar", [False, True])
def test_a_cantilever_under_its_weight_and_a_generalized_force(planar):
    robot = rod([0.1], planar=planar).update_params(young_modulus=[1e12], shear_modulus=[1e12])
    q, weight = static_equilibrium(robot).q, 1000 * 9.81 * 0.1  # over the area
    assert_allclose(robot.stress(q, 0.0), [2 * weight * 0.1 / RADIUS, 4 / 3 * weight], 1e-5)
    robot = rod([0.1], planar=planar).update_params(gravity=np.zeros(3 - planar))
    u = 1e-3 * np.eye(robot.num_dofs)[0 if planar else 2]
    q = static_equilibrium(robot, u).q
    assert_allclose(robot.stress(q, 0.03, u=u), [E * RADIUS * np.abs(q).max(), 0], atol=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "components",
    [
        dict(
            actuators=ThreadlikeActuator.tendons(PATHS, friction=0.3),
            passive_elements=BondedFiber(ThreadlikeRouting.linear(intercept=[0, 0.002, 0]), 200),
        ),
        dict(
            actuators=ThreadlikeActuator.tendons(PATHS.with_guides([0.1]), friction=0.3),
            passive_elements=ThreadlikeImpedance(
                routing=PATHS, stiffness=100, damping=0, rest_length=[0.19, 0.1]
            ),
        ),
    ],
)
def test_the_material_carries_what_tendons_springs_and_fibres_leave(components):
    """A segment's constant strain is what Hooke's law makes of the mean stress along it.

    The load is such that no part of the wrench changes its sign within a segment.
    """
    robot, u, load = rod(planar=True, **components), [3.0, 2.0], PointLoad(0.2, [-0.5, 1.0])
    robot = robot.update_params(gravity=[0, 0], young_modulus=[10 * E] * 2)
    q = static_equilibrium(robot, u, loads=load).q
    nodes, weights = np.polynomial.legendre.leggauss(5)
    for middle in (0.05, 0.15):
        stresses = [robot.stress(q, s, u=u, loads=load) for s in middle + 0.05 * nodes]
        curvature, stretch, shear = np.abs(robot.strain(q, middle) - np.eye(3)[1])
        by_hooke = 10 * E * (stretch + RADIUS * curvature), 4 / 3 * E / 3 * shear
        assert_allclose(weights / 2 @ np.array(stresses), by_hooke, 1e-5)


@pytest.mark.thorough
def test_friction_turns_round_where_a_tendon_is_let_out():
    """A circular arc has the tension T exp(±μ κ s), which alone stresses a rod without mass."""
    routing = ThreadlikeRouting.linear(intercept=[0, 0.005, 0])
    robot = rod([0.1], planar=True, actuators=ThreadlikeActuator.tendons(routing, friction=0.3))
    robot, q = robot.update_params(gravity=[0, 0]), np.array([10.0, 0, 0])
    for sign in (1, -1):
        qd = np.array([sign * 1e-3, 0, 0])
        carried, _ = robot._actuation().carried(q, jnp.array(0.08), qd, jnp.array([2.0]))
        assert_allclose(carried[3], 2 * np.exp(-sign * 0.3 * 10 * 0.08), 1e-6)


@pytest.mark.thorough
def test_each_link_has_its_own_section_and_derivatives_reach_it():
    def stresses(height):
        robot = bent_links(
            LinkSpec.rectangular(h=height, w=0.02, **MATERIAL),
            LinkSpec.circular(r_i=0.01, r_f=0.006, wall_thickness=0.002, **MATERIAL),
            LinkSpec.elliptical(a=0.01, b=0.005, **MATERIAL),
        )
        load = PointLoad(0.3, moment=[0, 0, 1e-5], frame="body")
        q = static_equilibrium(robot, loads=load).q
        return jax.vmap(lambda s: robot.stress(q, s, loads=load)[0])(jnp.array([0.05, 0.15, 0.25]))

    moduli = [0.02 * 0.01**2 / 6, np.pi / 4 * (0.008**4 - 0.006**4) / 0.008, np.pi / 4 * 5e-7]
    values, pullback = jax.vjp(jax.jit(stresses), 0.01)
    assert_allclose(values, 1e-5 / np.array(moduli), 1e-5)
    assert_allclose(pullback(jnp.ones(3))[0], -2 * values[0] / 0.01, 1e-4)


@pytest.mark.thorough
def test_the_walls_of_chambers_carry_their_pressure():
    arm = presets.isupport_arm(1).update_params(gravity=[0, 0, 0])
    u = [2e4, 0, 0]
    q = static_equilibrium(arm, u).q
    _, *bending, stretch, _, _ = arm.strain(q, 0.1)
    at_chamber = stretch - 1 - 0.02 * bending[1] + 0.0078 * np.linalg.norm(bending)
    assert_allclose(arm.stress(q, 0.1, u=u), [1.5e6 * at_chamber, 0], 1e-6, atol=1e-3)


@pytest.mark.thorough
def test_a_finger_within_assemblies_is_stressed_as_it_is_alone():
    finger = presets.pneumatic_finger().update_params(gravity=[0, 0, 0])
    pair = Assembly([Part("a", finger), Part("b", finger)])
    robot = Assembly(
        [Part("pair", pair, joint=JointSpec.prismatic("x"), drive="position")], gravity=[0, 0, 0]
    )
    q = static_equilibrium(finger, [5e4]).q
    whole = np.concatenate([[0.0], 0 * q, q])
    site = Site("pair/b", 0.03, position=[0, 0.01, 0])
    normal = robot.stress(whole, site, u=[0, 0, 5e4])[0]
    assert_allclose(normal, finger.stress(q, 0.03, u=[5e4])[0], 1e-6)
    _, _, curvature, stretch, _, _ = finger.strain(q, 0.03)
    assert_allclose(normal, 4e5 * (stretch - 1 + 0.008 * curvature), 1e-6)


@pytest.mark.parametrize("build", [ROBOTS["hsa"], ROBOTS["pendulum"], concentric])
def test_only_a_rod_of_one_material_has_a_stress(build):
    robot = build()
    with pytest.raises(TypeError, match=f"`stress` needs a rod.*{type(robot).__name__}"):
        robot.stress(np.zeros(robot.num_dofs), 0.01)
