"""The laws of mechanics, for every family: straight, nearly straight and bent.

The masses of sliding rods sit on a mesh that moves with the feeds. So the laws that involve masses
are exact only while the feeds stand still. The last tests here say how well they hold otherwise.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS_AND_ASSEMBLIES as ROBOTS
from robots import concentric, random_state
from scipy.integrate import simpson

from soromox import native, presets
from soromox.mechanics._host import body_of
from soromox.systems import Assembly, Concentric, Site, SystemState

SLIDING = pytest.param("concentric", marks=pytest.mark.thorough)
SERVOS, FEEDS = [0, 1, 2, 3], [1, 3]  # its coordinates of these kinds


def robot_and_state(name, bend, exposed=(0.137, 0.093)):
    """(robot, q, qd, u). The feeds of sliding rods stand still, and their servos are on target."""
    if name != "concentric":
        q, qd, u = random_state(name)
        return ROBOTS[name](), bend * q, qd, u
    q, qd = np.random.default_rng(0).uniform(-0.4, 0.4, (2, concentric().num_dofs))
    q, qd = bend * q, 3 * qd
    q[FEEDS], qd[FEEDS] = exposed, 0
    return concentric(), q, qd, np.insert(q[SERVOS], 2, 0.5)


def without(robot, coordinates):
    """The indices of q, but for these coordinates of sliding rods."""
    return np.delete(
        np.arange(robot.num_dofs), coordinates if isinstance(robot, Concentric) else []
    )


@pytest.fixture(params=[0.0, 1e-9, 1.0], ids=["straight", "nearly straight", "bent"])
def bend(request):
    return request.param


@pytest.fixture(params=[*ROBOTS, SLIDING])
def case(request, bend):
    return robot_and_state(request.param, bend)


def rate(f, q, qd, h=1e-4):
    """d f(q)/dt, by differences of fourth order."""
    at = lambda k: np.asarray(f(q + k * h * qd))
    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * h)


def assert_close(actual, expected, tolerance=1e-9, floor=0.0):
    expected = np.asarray(expected)
    assert_allclose(actual, expected, rtol=0, atol=tolerance * max(np.abs(expected).max(), floor))


def arc_lengths(robot):
    if isinstance(robot, Assembly):
        return [Site("right"), Site("left", 0.06), Site("flap", position=[0.05, 0, 0.01])]
    if isinstance(robot, Concentric):
        return [0.03, Site("rod_1"), Site("rod_0"), Site("rod_0", 0.05), robot.length]
    return np.sum(np.asarray(robot.segment_length)) * np.array([0.0, 0.31, 0.83, 1.0])


def twists(robot, pose, change):
    """The inertial and the body twist of a pose that changes at this rate."""
    if robot.is_planar:
        c, s = np.cos(pose[0]), np.sin(pose[0])
        return change, np.array([[1, 0, 0], [0, c, s], [0, -s, c]]) @ change
    R, v = pose[:3, :3], change[:3, 3]
    w = (change[:3, :3] @ R.T)[[2, 0, 1], [1, 2, 0]]
    return np.concatenate([w, v]), np.concatenate([R.T @ w, R.T @ v])


def test_jacobians_are_the_rates_of_poses(case):
    robot, q, qd, _ = case
    for s in arc_lengths(robot):
        pose = lambda q, s=s: np.asarray(robot.forward_kinematics(q, s))
        inertial, body = twists(robot, pose(q), rate(pose, q, qd))
        assert_close(np.asarray(robot.jacobian(q, s)) @ qd, inertial, floor=1)
        assert_close(np.asarray(robot.jacobian_bodyframe(q, s)) @ qd, body, floor=1)


def test_the_jacobian_derivative_is_the_rate_of_the_jacobian(case):
    robot, q, qd, _ = case
    s = arc_lengths(robot)[2]
    J, Jd = robot.jacobian_and_time_derivative(q, qd, s)
    assert_close(J, robot.jacobian(q, s), 1e-14)
    assert_close(Jd, rate(lambda q: robot.jacobian(q, s), q, qd))


def test_tips_are_the_poses_at_segment_ends(case):
    robot, q, _, _ = case
    ends = np.cumsum(np.asarray(robot.segment_length)) * (1 - 1e-14)
    ends = [Site("left"), Site("right")] if isinstance(robot, Assembly) else ends
    ends = [Site("rod_1"), Site("rod_0"), robot.length] if isinstance(robot, Concentric) else ends
    assert_close(
        robot.forward_kinematics_tips(q), [robot.forward_kinematics(q, s) for s in ends], 1e-12
    )


def test_forces_are_the_slopes_of_energies(case):
    robot, q, qd, _ = case
    assert_close(qd @ robot.gravitational_force(q), rate(robot.gravitational_energy, q, qd))
    assert_close(qd @ robot.elastic_force(q), rate(robot.elastic_energy, q, qd), floor=1e-3)


def test_the_mass_matrix_is_positive_definite_and_gives_the_kinetic_energy(case):
    robot, q, qd, _ = case
    M = np.asarray(robot.inertia_matrix(q))
    assert_close(M, M.T, 1e-15)
    assert np.linalg.eigvalsh(M).min() > 0
    assert_close(robot.kinetic_energy(q, qd), qd @ M @ qd / 2, 1e-13)


def test_linear_momentum_is_that_of_the_centre_of_mass(case):
    robot, q, qd, _ = case
    d, mass = len(robot.params.gravity), float(body_of(robot).chain().total_mass())
    assert_close(robot.momentum(q, qd)[-d:], mass * rate(robot.center_of_mass, q, qd))


def test_the_coriolis_matrix_is_the_christoffel_form(case):
    robot, q, qd, _ = case
    own = without(robot, FEEDS)
    block = lambda matrix: np.asarray(matrix)[np.ix_(own, own)]
    slopes = [block(rate(robot.inertia_matrix, q, e, h=1e-3)) for e in np.eye(len(q))[own]]
    dM, C, qd = np.stack(slopes, axis=-1), block(robot.coriolis_matrix(q, qd)), qd[own]
    Md = dM @ qd
    floor = np.abs(np.asarray(robot.inertia_matrix(q))).max()
    assert_close(C, (dM + dM.transpose(0, 2, 1) - dM.transpose(2, 0, 1)) @ qd / 2, floor=floor)
    assert_close(C + C.T, Md, floor=floor)  # Ṁ − 2C is skew


def test_forward_dynamics_solves_the_equation_of_motion(case):
    robot, q, qd, u = case
    tau = 1e-3 * np.cos(np.arange(len(q)))
    yd = np.asarray(robot.forward_dynamics(0.0, np.concatenate([q, qd]), (u, tau)))
    damping = np.asarray(robot.coriolis_matrix(q, qd)) + np.asarray(robot.damping_matrix(q))
    forces = robot.actuation_force(q, u), robot.gravitational_force(q), robot.elastic_force(q)
    drive, G, spring = map(np.asarray, forces)
    assert_close(yd[: len(q)], qd, 0)
    free = without(robot, SERVOS)  # The other rows have the servos' reactions.
    assert_close(
        np.asarray(robot.inertia_matrix(q))[free] @ yd[len(q) :],
        (drive + tau - damping @ qd - G - spring)[free],
        1e-7 if isinstance(robot, Concentric) else 1e-11,  # A step mode has almost no mass.
    )


def test_actuators_put_in_the_power_that_their_coordinates_show(case):
    robot, q, qd, u = case
    if isinstance(robot, Concentric):  # Servos work through their reactions.
        qd[SERVOS] = 0
    velocities = rate(robot.actuator_coordinates, q, qd)
    assert_close(qd @ robot.actuation_matrix(q), velocities)
    # The HSA's force is quadratic in u, and the identity holds for its odd part.
    opposite = u * [1, 1, -1, 1, 1] if isinstance(robot, Concentric) else -u
    forces = [np.asarray(robot.actuation_force(q, x)) for x in (u, opposite)]
    force = (forces[0] - forces[1]) / 2
    assert_close(qd @ force, velocities @ u)


@pytest.mark.parametrize("name", [*ROBOTS, pytest.param("concentric", marks=pytest.mark.slow)])
def test_energy_changes_by_the_work_done_less_the_work_damped(name):
    robot, q, qd, u = robot_and_state(name, 0.3)
    start = SystemState(t=0.0, y=np.concatenate([q, 0 * qd]))
    times = 0.05 * np.linspace(0, 1, 401) ** 3  # dense at first, while shear and stretch relax
    ys = np.asarray(robot.rollout_to(start, u=u, t1=0.05, save_ts=times, tolerance=1e-8).y)
    states = [np.split(y, 2) for y in ys]
    D = lambda q: np.asarray(robot.damping_matrix(q))
    power = [qd @ (np.asarray(robot.actuation_force(q, u)) - D(q) @ qd) for q, qd in states]
    first, last = (
        sum(
            map(
                float,
                (
                    robot.kinetic_energy(q, qd),
                    robot.gravitational_energy(q),
                    robot.elastic_energy(q),
                ),
            )
        )
        for q, qd in (states[0], states[-1])
    )
    assert_close(simpson(power, x=times), last - first, 1e-4)


@pytest.mark.parametrize("name", [*ROBOTS, *presets.__all__])
def test_no_robot_falls_back_to_xla(name):
    robot = ROBOTS[name]() if name in ROBOTS else getattr(presets, name)()
    q, u = np.zeros(robot.num_dofs), np.zeros(robot.num_actuators)
    s = Site(robot.parts[-1].name) if isinstance(robot, Assembly) else 0.1

    def calls():
        return (
            robot.forward_dynamics(0.0, np.zeros(robot.state_size), (u, q)),
            robot.forward_kinematics(q, s),
            robot.jacobian(q, s),
            robot.inertia_matrix(q),
            robot.actuation_matrix(q),
        )

    reports = native.explain(calls)
    assert len(reports) == 5
    assert [report for report in reports if not report.native] == []


# All but the first lie 0.1 mm to either side of a place where two things pass each other.
EXPOSED = {
    "staggered": (0.137, 0.093),
    "the inner tip is about to appear": (0.0929, 0.093),
    "the inner tip has appeared": (0.0931, 0.093),
    "a border is about to leave the port": (0.0599, 0.031),
    "a border has left the port": (0.0601, 0.031),
    "the outer tip has left the port": (0.083, 0.0001),
}


@pytest.fixture(params=EXPOSED)
def feeding(request):
    """Sliding rods that are bent, and are being fed in opposite directions."""
    robot, q, qd, _ = robot_and_state("concentric", 1.0, EXPOSED[request.param])
    qd[FEEDS] = 0.1, -0.07
    robot._modes.split(q).twists[:, 1:] *= q[FEEDS, None] / 0.1  # A short stretch twists little.
    return robot, q, qd


@pytest.mark.thorough
def test_kinematics_and_springs_are_exact_while_rods_are_fed(feeding):
    robot, q, qd = feeding
    for s in arc_lengths(robot):
        pose = lambda q, s=s: np.asarray(robot.forward_kinematics(q, s))
        assert_close(robot.jacobian(q, s) @ qd, twists(robot, pose(q), rate(pose, q, qd))[0])
    assert_close(qd @ robot.elastic_force(q), rate(robot.elastic_energy, q, qd, h=3e-6), 1e-6)


@pytest.mark.thorough
def test_the_tendon_shortens_at_about_the_rate_of_its_jacobian_while_rods_are_fed(feeding):
    """By the feeds, it is right to the square of the angle between the tendon and the backbone."""
    robot, q, qd = feeding
    expected = rate(robot.actuator_coordinates, q, qd)[2]
    assert abs(qd @ robot.actuation_matrix(q)[:, 2] - expected) < 5e-4 * np.abs(qd[FEEDS]).max()


@pytest.mark.thorough
def test_the_laws_of_masses_hold_to_the_accuracy_of_the_mesh_while_rods_are_fed(feeding):
    robot, q, qd = feeding
    mass = float(body_of(robot).chain().total_mass())
    weight = qd @ robot.gravitational_force(q)
    assert_close(weight, rate(robot.gravitational_energy, q, qd), 1e-4)
    assert_close(robot.momentum(q, qd)[3:], mass * rate(robot.center_of_mass, q, qd), 1e-4)


@pytest.mark.thorough
def test_a_feed_moves_the_mass_of_its_rod_and_adds_no_other_inertial_force(feeding):
    robot, q, qd = feeding
    runs = [body_of(rod).chain().runs for rod in robot.rods]  # They hold no payloads.
    masses = [sum(float(run.inertia.mass.sum()) for run in own) for own in runs]
    expected = np.eye(len(q))[FEEDS] * np.array(masses)[:, None]
    assert_close(np.asarray(robot.inertia_matrix(q))[FEEDS], expected)
    standing = np.where(np.isin(np.arange(len(q)), FEEDS), 0, qd)
    assert_close(robot.coriolis_matrix(q, qd) @ qd, robot.coriolis_matrix(q, standing) @ standing)


@pytest.mark.slow
@pytest.mark.parametrize("exposed", [(0.12, 0.07), (0.05, 0.11), (0.26, 0.15)])
def test_sliding_rods_come_to_rest_after_a_step_from_nothing_exposed(exposed):
    robot, u = concentric(), np.array([1.0, exposed[0], 2.0, -0.5, exposed[1]])
    start, times = SystemState(t=0.0, y=np.zeros(robot.state_size)), np.linspace(0, 30, 401)
    q = np.asarray(robot.rollout_to(start, u, t1=30.0, save_ts=times, tolerance=1e-4).y)[
        -1, : robot.num_dofs
    ]
    assert_close(q[SERVOS], np.delete(u, 2), 1e-6)
    free = without(robot, SERVOS)
    resisting = np.asarray(robot.gravitational_force(q)) + np.asarray(robot.elastic_force(q))
    assert_close(resisting[free], np.asarray(robot.actuation_force(q, u))[free], 1e-3)
