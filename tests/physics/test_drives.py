"""Tendons through discs, slow sequences, chambers that balloon, and flat ends."""

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS, rod_a

from soromox import load, save
from soromox.actuation import ThreadlikeActuator, ThreadlikeImpedance, ThreadlikeRouting
from soromox.analysis import Markers, MeasuredPoses, fit, quasi_static, static_equilibrium
from soromox.environment import Capsule, Contact, Plane
from soromox.systems import PCSStructure

L, D, KAPPA = 0.2, 0.008, 9.0
STRAIGHT = ThreadlikeRouting.linear(intercept=[0, D, 0])
ARC = np.array([0, 0, KAPPA, 0, 0, 0])
BENDING = PCSStructure(strain_selector=np.arange(6) == 2)


def through(gaps, **options):
    return ThreadlikeActuator.tendons(STRAIGHT.with_guides(np.linspace(0, L, gaps + 1)), **options)


@pytest.mark.parametrize("gaps", [1, 4, 100])
def test_a_tendon_through_discs_is_a_polygon_that_tends_to_the_arc(gaps):
    length = -rod_a(actuators=through(gaps)).actuator_coordinates(ARC)[0]
    assert_allclose(length, 2 * gaps * (1 / KAPPA - D) * np.sin(KAPPA * L / (2 * gaps)), 1e-12)
    assert gaps < 100 or abs(length / (L * (1 - KAPPA * D)) - 1) < 2e-5


@pytest.mark.parametrize("name", ["planar_pcs", "gvs"])
def test_guided_paths_pull_along_the_gradient_of_their_lengths(name):
    robot = ROBOTS[name]()
    routing = ThreadlikeRouting.linear(
        intercept=[[0, D, 0], [0, -D, 0]], start_segment_index=[0, 1], end_segment_index=[0, 1]
    )
    tendons = ThreadlikeActuator.tendons(routing.with_guides(robot.length * np.linspace(0.1, 1, 7)))
    q = 0.2 * np.random.default_rng(0).normal(size=robot.num_dofs)
    gradient = jax.jacfwd(lambda q: tendons.path_lengths(robot, q))(q)
    assert_allclose(tendons.moment_matrix(robot, q), -gradient.T, 1e-9, 1e-13)


def test_friction_takes_its_share_at_each_hole():
    robot, gaps = rod_a(actuators=through(4, friction=0.3)), np.arange(4)
    chord = lambda kappa: 2 * (1 / kappa - D) * jax.numpy.sin(kappa * L / 8)
    expected = -jax.grad(chord)(KAPPA) * np.exp(-0.3 * gaps * KAPPA * L / 4).sum()
    assert_allclose(robot.actuation_force(ARC, [1.0])[2], expected, 1e-10)


def test_a_path_is_straight_between_its_holes():
    robot = rod_a(actuators=through(4))
    at = lambda s: robot.actuators[0].path_poses(robot, ARC, s)[0]
    assert_allclose(at(0.05), (robot.forward_kinematics(ARC, 0.05) @ np.array([0, D, 0, 1]))[:3])
    assert_allclose(at(0.06), 0.8 * at(0.05) + 0.2 * at(0.1))


def test_pretension_is_the_tension_at_rest():
    robot = rod_a(
        actuators=ThreadlikeActuator.position_tendons(STRAIGHT, stiffness=1e3, pretension=2)
    )
    tensions = [robot.actuator_efforts(np.zeros(6), [u])[0] for u in (0, 0.001, -0.003)]
    assert_allclose(tensions, [2, 3, 0])


def remembering(friction=0.5):
    return rod_a(structure=BENDING, actuators=through(4, friction=friction, hysteresis_length=5e-4))


CYCLE = 8 * np.sin(np.linspace(0, np.pi, 61))[1:-5, None] ** 2


@pytest.mark.thorough
def test_a_slow_sequence_has_the_hysteresis_of_a_slow_rollout():
    robot, ts = remembering(), 20.0 * np.arange(len(CYCLE) + 1)
    found = quasi_static(robot, CYCLE)
    assert found.stable.all()
    u = lambda t: 8 * jax.numpy.sin(np.pi / 1200 * t[None]) ** 2
    slow = robot.rollout_to(robot.rest_state(), u, save_ts=ts).y[1:, :1]
    assert_allclose(found.q, slow, atol=0.01)
    assert found.q[44, 0] > 1.2 * found.q[14, 0]  # under the same tension


@pytest.mark.slow
def test_a_fit_to_a_sequence_finds_the_friction():
    tip = Markers([L])
    positions = MeasuredPoses(CYCLE, np.zeros((55, 1, 3)), sequence=True).predict(
        remembering(), tip
    )
    data = MeasuredPoses(CYCLE, positions, sequence=True)
    found = fit(remembering(0.2), tip, data, ["friction", "young_modulus"], progress=False)
    assert_allclose(found.values["friction"], 0.5, 1e-5)


def ballooning(compliance=1e-5):
    routing = ThreadlikeRouting.linear(intercept=[0, 0, 0])
    return ThreadlikeActuator.pressure_chambers(
        routing, effective_areas=1e-4, wall_compliance=compliance
    )


def test_a_chamber_swells_with_pressure_and_stretch_until_it_bursts():
    robot = rod_a(structure=PCSStructure(strain_selector=np.arange(6) == 3), actuators=ballooning())
    (strain,) = static_equilibrium(robot, [6e4]).q
    assert_allclose(1e6 * np.pi * 0.01**2 * strain, 6.0 / (1 - 0.6 * (1 + strain)), 1e-9)
    assert not static_equilibrium(robot, [9e4], throw=False).converged


@pytest.mark.thorough
def test_a_flat_end_stops_at_the_last_section():
    def push(obstacle, ends="flat"):
        return (
            Contact(obstacle, ends=ends, resolution=4).forces(rod_a(), np.zeros(6)).on("backbone")
        )

    def bar(gap, y):
        return Capsule([L + 0.003 + gap, y, -1], [L + 0.003 + gap, y, 1], 0.003)

    assert push(bar(0.002, 0), "round")[0] < -1
    for y in 0, 0.004, 0.0085:
        assert not push(bar(1e-5, y)).any() and push(bar(-3e-4, y))[0] < 0
    # A tilted plane is met by the rim.
    tilted = lambda depth: Plane([L - depth, 0.01, 0], [-1, -1, 0])
    assert not push(tilted(0.0)).any() and push(tilted(8e-4))[0] < 0
    beside = Plane([0, 0, -0.0099], [0, 0, 1])
    assert_allclose(push(beside), push(beside, "round"), 0.02, 1e-9)


@pytest.mark.parametrize("suffix", [".npz", ".toml"])
def test_they_are_saved(tmp_path, suffix):
    guided = STRAIGHT.with_guides([0.05, 0.1])
    wound = ThreadlikeActuator.position_tendons(guided, stiffness=1e3, pretension=2, friction=0.1)
    spring = ThreadlikeImpedance(routing=guided, stiffness=10, damping=1, rest_length=L)
    bare = rod_a()
    robot = type(bare)(bare.params, actuators=[wound, ballooning()], passive_elements=spring)
    save(tmp_path / f"robot{suffix}", robot)
    assert eqx.tree_equal(load(tmp_path / f"robot{suffix}"), robot)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: STRAIGHT.with_guides([0.1, 0.05]), "`s` must be rising"),
        (lambda: STRAIGHT.with_guides([-0.1]), "`s` must be non-negative"),
        (lambda: rod_a(actuators=ThreadlikeActuator.tendons(STRAIGHT.with_guides(50))), "length"),
        (
            lambda: ThreadlikeActuator.position_tendons(STRAIGHT, stiffness=1, pretension=-1),
            "prete",
        ),
        (lambda: ballooning(-1.0), "`wall_compliance` must be non-negative"),
        (lambda: Contact(ends="square"), "`ends` must be"),
        (lambda: quasi_static(remembering(), [1.0, 2.0]), "`us` must have shape"),
    ],
)
def test_impossible_values_are_refused_by_name(build, message):
    with pytest.raises(ValueError, match=message):
        build()
