"""Distributed, magnetic and fluid loads, and the wrench that a section carries."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS, rod_a
from sweep.scenes import loose

from soromox import load, save
from soromox.actuation import Cable, FirstOrderLag, MagneticActuator
from soromox.analysis import static_equilibrium, vibration_modes
from soromox.environment import (
    Contact,
    DistributedLoad,
    Fluid,
    Magnetic,
    Plane,
    PointLoad,
    Sphere,
    dipole_field,
)
from soromox.systems import (
    GVS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    LoopJoint,
    Part,
    PCSStructure,
    PointMass,
    Site,
    StrainBasisSpec,
    SystemState,
)

G, L, R, DENSITY = 9.81, 0.2, 0.002, 2500.0
A, EI = np.pi * R**2, 1e9 * np.pi * R**4 / 4
NO_DRAG = dict(viscosity=0.0, normal_drag=0.0, tangential_drag=0.0)


def slender(gravity=(0, 0, 0), actuators=(), density=DENSITY, order=3, points=6):
    link = LinkSpec.circular(E=1e9, nu=0.3, rho=density, eta=1e5, L=L, r=R)
    segment = GVSSegment(
        link, JointSpec.fixed(), StrainBasisSpec("legendre", ["kappa_y"], order), points
    )
    return GVS.from_segments(
        [segment], base_pose=np.eye(7)[0], gravity=gravity, actuators=actuators
    )


def posture(robot):
    return 0.2 * np.random.default_rng(0).normal(size=robot.num_dofs)


@pytest.mark.parametrize("planar", [False, True])
def test_a_uniform_load_is_a_weight(planar):
    gravity = np.array([3.0, -9, 2])[: 2 if planar else 3]
    robot = rod_a(2, planar=planar, gravity=gravity)
    weight = np.pad(1e3 * np.pi * 0.01**2 * gravity, (1 if planar else 3, 0))
    q = posture(robot)
    assert_allclose(
        DistributedLoad(weight)(robot, 0.0, q), -robot.gravitational_force(q), 1e-9, 1e-14
    )


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["gvs", "hsa", "articulated"])
def test_a_load_that_reads_the_motion_is_the_integral_of_its_wrench(name):
    robot = ROBOTS[name]()
    q, qd = posture(robot) / 10, posture(robot)[::-1]
    load = DistributedLoad(lambda t, s, pose, twist: -t * s * twist, frame="body")
    nodes, weights = np.polynomial.legendre.leggauss(8)
    lengths = np.asarray(robot.segment_length)[:, None]
    s = (np.cumsum(lengths)[:, None] + lengths * (nodes - 1) / 2).ravel()
    J = robot.jacobian_bodyframe_batched(q, s)
    expected = -2 * np.einsum("p,pik,pi->k", s * (lengths * weights / 2).ravel(), J, J @ qd)
    assert_allclose(load(robot, 2.0, q, qd), expected, 1e-4, 1e-6 * np.abs(expected).max())


def test_a_rod_magnetised_along_itself_is_a_cantilever_under_a_tip_force():
    # The two forces are integrals of different kinds, which agree only as the points get dense.
    robot, M, B = slender(points=12), 1e5, 0.3
    q, at_tip = 8 * posture(robot), PointLoad(L, [0, 0, M * B * A])
    assert_allclose(Magnetic([0, 0, B], [M, 0, 0])(robot, 0.0, q), at_tip(robot, 0.0, q), atol=2e-6)


def test_two_dipoles_in_a_line_attract_as_the_fourth_power():
    robot, field = rod_a(), dipole_field([0.25, 0, 0], [3.0, 0, 0])
    wrench = robot.section_wrench(
        np.zeros(6),
        0.0,
        u=[0, 0, 0, -L * 0.576, 0, 0],
        loads=Magnetic(field, dipoles=[(L, [2.0, 0, 0])]),
    )
    assert_allclose(wrench, [0, 0, 0, 6e-7 * 3 * 2 / 0.05**4, 0, 0], atol=1e-12)


def coils(point):
    return jnp.stack([dipole_field([0.1, 0.1, z], [0, 9.0, 1])(point) for z in (-0.1, 0.1)], axis=1)


@pytest.mark.thorough
def test_an_actuator_is_the_load_of_its_field_wherever_its_robot_is_mounted():
    magnets = dict(magnetization=lambda s: jnp.array([1e5, 0, 4e5 * s]), dipoles=[(L, [0, 0.1, 0])])
    rod = slender(actuators=MagneticActuator(**magnets, coils=coils), order=1)
    on = Site("world", position=[0, 0.01, 0], rotation=[0.3, 0, 0.2])
    robot = Assembly([Part("rod", rod, on=on, joint=JointSpec.revolute("y"), drive="force")])
    q, u = posture(robot), np.array([0.0, 2.0, -1.0])
    expected = Magnetic(lambda point, t: coils(point) @ u[1:], **magnets)(robot, 0.0, q)
    assert_allclose(robot.actuation_force(q, u), expected, 1e-10)
    assert_allclose(robot.actuation_matrix(q) @ u, expected, 1e-10)
    assert_allclose(u @ jax.jacfwd(robot.actuator_coordinates)(q), expected, 1e-10)
    y = robot.pack_state(q, 0 * q)
    assert_allclose(
        robot.forward_dynamics(0, y, (u,)), robot.forward_dynamics(0, y, (0 * u, expected))
    )


@pytest.mark.thorough
def test_a_continuous_controller_drives_the_coils_as_the_same_law_in_a_load_does():
    """A field against the rate of bending damps the rod, and a constant one bends it."""
    robot, bare = slender(actuators=MagneticActuator([1e5, 0, 0]), order=1), slender(order=1)
    field = lambda qd: jnp.array([0, 0, 0.2 + 1e-3 * qd[0]])
    controller = lambda state: (field(state.y[robot.num_dofs :]), None)
    found = robot.rollout_closed_loop_to(robot.rest_state(), controller, t1=0.1).y[-1, :2]
    as_load = lambda _, t, q, qd: robot.actuation_force(q, field(qd))
    expected = bare.rollout_to(bare.rest_state(), t1=0.1, loads=as_load).y[-1, :2]
    assert_allclose(found, expected, 1e-3)
    assert found[0] < -1


@pytest.mark.thorough
def test_a_lagging_field_bends_the_rod_as_the_load_does_and_is_saved(tmp_path):
    actuator = MagneticActuator([1e5, 0, 0]).with_effort_model(FirstOrderLag(0.05))
    save(tmp_path / "rod.toml", slender(actuators=actuator, order=1))
    robot, bare = load(tmp_path / "rod.toml"), slender(order=1)
    field = Magnetic(
        lambda point, t: jnp.array([0, 0, 0.2 - 0.2 * jnp.exp(-t / 0.05)]), [1e5, 0, 0]
    )
    found = robot.rollout_to(robot.rest_state(), [0, 0, 0.2], t1=0.1).y[-1, :2]
    assert_allclose(found, bare.rollout_to(bare.rest_state(), t1=0.1, loads=field).y[-1, :2], 1e-3)
    assert found[0] < -1


@pytest.mark.thorough
def test_in_water_a_cantilever_sags_less_and_rings_slower():
    robot, water, ratio = slender([0, 0, -0.1]), Fluid(**NO_DRAG), 1000 / DENSITY
    dry, wet = (static_equilibrium(robot, loads=x).q for x in ((), water))
    assert_allclose(wet[:3], (1 - ratio) * dry[:3], 1e-5)
    dry, wet = (
        vibration_modes(robot, q, loads=x).frequencies for q, x in ((dry, ()), (wet, water))
    )
    assert_allclose(wet[0], dry[0] / np.sqrt(1 + ratio), 1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize(("density", "viscosity"), [(DENSITY, 0.0), (20.0, 0.0), (DENSITY, 1e3)])
def test_a_free_rod_sinks_or_rises_at_the_terminal_speed_of_its_drag(density, viscosity):
    robot, water = slender([0, 0, -G], density=density, order=0).floating(), Fluid(1e3, viscosity)
    path = robot.rollout_to(robot.rest_state(), save_ts=np.array([1e-8, 1.0]), loads=water)
    first, v = robot.split_state(path.y)[1][:, 5]
    drag = 1e3 * 1.1 * R * abs(v) * v + 4 * np.pi * viscosity * v / (np.log(L / R) + 0.193)
    assert_allclose(drag, (1e3 - density) * A * G, 1e-4)
    assert_allclose(first / 1e-8, G * (1e3 - density) / (1e3 + density), 1e-3)


@pytest.mark.thorough
def test_a_ball_follows_stokes_and_only_named_parts_are_wet():
    parts = [loose(name, Sphere([0.1, 0, 0], 0.01), [0, 0, 0], 0.02) for name in "ab"]
    robot, oil = (
        Assembly(parts),
        Fluid(900.0, 2.0, normal_drag=0.0, velocity=[0.1, 0, 0], parts="a"),
    )
    qd = robot.split_state(robot.rollout_to(robot.rest_state(), t1=1.0, loads=oil).y[-1])[1]
    weight = (0.02 - 900 * 4 / 3 * np.pi * 0.01**3) * G
    assert_allclose(qd[:6], [0, 0, 0, 0.1, 0, -weight / (6 * np.pi * 2 * 0.01)], atol=1e-5)
    assert_allclose(qd[6:], [0, 0, 0, 0, 0, -G], atol=1e-6)


@pytest.mark.thorough
def test_a_rod_of_the_fluids_density_drifts_with_an_accelerating_stream():
    robot = slender([0, 0, -G], density=1e3, order=0).floating()
    stream = Fluid(velocity=lambda point, t: jnp.array([t, 0, 2 * t]))
    y = robot.rollout_to(robot.rest_state(), t1=0.5, loads=stream).y[-1]
    assert_allclose(robot.split_state(y)[1], [0, 0, 0, 0.5, 0, 1, 0], atol=1e-6)


@pytest.mark.thorough
def test_a_wave_of_bending_swims_against_itself_in_water_and_nowhere_in_a_vacuum():
    bending = PCSStructure(strain_selector=np.tile(np.arange(6) == 2, 4))
    robot = rod_a(4, structure=bending).floating()
    u = lambda t: 3e-3 * jnp.tanh(3 * t) * jnp.sin(2 * np.pi * (2 * t - np.arange(4) / 4))

    def travel(density):
        q = robot.rollout_to(robot.rest_state(), u, t1=3.0, loads=Fluid(density, 0.0)).y[
            [0, -1], :10
        ]
        return robot.center_of_mass(q[1]) - robot.center_of_mass(q[0])

    assert travel(1e3)[0] < -0.02 and np.abs(travel(0.0)).max() < 1e-4


@pytest.mark.thorough
def test_at_rest_a_section_carries_the_weight_and_the_loads_beyond_it():
    robot = ROBOTS["pcs"]().with_masses(PointMass(0.15, 0.02))
    u, force, w = np.ones(robot.num_actuators), np.array([0.1, 0.2, -0.1]), np.array([0, 0.5, 0])
    loads = PointLoad(0.1, force), DistributedLoad(np.pad(w, (3, 0)))
    q, gravity = static_equilibrium(robot, u, loads=loads).q, robot.params.gravity
    per_length = robot.params.density * np.pi * robot.params.radius**2

    def in_world(s):
        g = robot.forward_kinematics(q, s)
        return robot.section_wrench(q, s, u=u, loads=loads).reshape(2, 3) @ g[:3, :3].T

    whole = (per_length @ robot.segment_length + 0.02) * gravity
    assert_allclose(in_world(0.0)[1], whole + force + 0.2 * w, atol=1e-9)
    beyond = (per_length @ np.array([0.01, 0.08]) + 0.02) * gravity
    assert_allclose(in_world(0.11)[1], beyond + 0.09 * w, atol=1e-9)
    assert_allclose(in_world(0.2), 0, atol=1e-12)


@pytest.mark.thorough
def test_the_bending_moment_is_the_curvature_times_the_stiffness_also_in_motion():
    robot, q = slender([0, 0, -G], order=4), np.array([1.0, -1, 0.2, 0, 0])
    y = robot.rollout_to(SystemState(0.0, robot.pack_state(q, 0 * q)), t1=0.013, loads=Fluid()).y[
        -1
    ]
    for s in 0.03, 0.11:
        moment = robot.section_wrench(y[:5], s, y[5:], loads=Fluid())[1]
        curvature, rate = (robot.strain(x, s)[1] for x in (y[:5], y[5:]))
        assert_allclose(moment, EI * (curvature + 3e-4 * rate), 0.02)


@pytest.mark.slow
def test_a_section_of_an_assembly_feels_branches_contact_cables_and_loops():
    rod, weight = slender(order=1), DENSITY * A * L * G
    branch = Part("branch", rod, on=Site("stem", 0.1, rotation=[0, 0, 1.5]))
    pin = LoopJoint(Site("world", position=[L, 0, 0]), Site("stem"), JointSpec.planar("xy"))
    cable = Cable([Site("stem", 0.15), Site("world", position=[0.15, 0, 1])])
    robot = Assembly([Part("stem", rod), branch], loops=[pin], actuators=cable)
    floor = Contact(Plane([0, 0, -0.0025], [0, 0, 1]), resolution=4)
    q = static_equilibrium(robot, [0.1], loads=floor).q
    pushes, held = (
        floor.forces(robot, q).forces.sum(axis=0),
        robot.loop_wrenches(q, u=[0.1], loads=floor),
    )
    carried = lambda s: robot.section_wrench(q, Site("stem", s), u=[0.1], loads=floor)[5]
    assert pushes[2] > 1e-3
    assert_allclose(carried(0.0), 0.1 + pushes[2] + held[0, 5] - 2 * weight, 1e-4)
    assert_allclose(carried(0.12), 0.1 + held[0, 5] - 0.4 * weight, 1e-3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Fluid(-1.0), "`density` must be non-negative"),
        (lambda: Fluid(velocity=[1, 0, 0, 0]), "`velocity` must have shape"),
        (lambda: Fluid(parts="fin")(rod_a(), 0, np.zeros(6)), "parts of an Assembly"),
        (lambda: Fluid(parts="fin")(rod_a().floating(), 0, np.zeros(12)), "no part 'fin'"),
        (lambda: DistributedLoad([1, 2]), "`function` must have shape"),
        (lambda: DistributedLoad(np.ones(6), frame="local"), "`frame` must be"),
        (lambda: Magnetic([0, 0, 1]), "`magnetization` or `dipoles`"),
        (lambda: Magnetic([0, 0, np.nan], [1, 0, 0]), "`field` must be finite"),
        (lambda: MagneticActuator(dipoles=(0.1, [1, 0, 0])), "list of pairs"),
        (lambda: rod_a(actuators=MagneticActuator(dipoles=[(1, [1, 0, 0])])), "robot's length"),
        (lambda: MagneticActuator([1, 0, 0], coils=lambda x: jnp.ones((2, 3))), "column for each"),
        (lambda: rod_a().section_wrench(np.zeros(6), 0.3), "robot's length"),
        (lambda: rod_a().section_wrench(np.zeros(6), 0, loads=lambda r, t, q, qd: q), "where each"),
    ],
)
def test_impossible_values_are_refused_by_name(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
