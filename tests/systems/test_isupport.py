"""The I-SUPPORT arm: its pieces, its sections and its chambers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import STRAIGHT, isupport
from scipy.linalg import block_diag

from soromox import presets
from soromox.actuation import ThreadlikeImpedance, ThreadlikeRouting
from soromox.geometry import se3
from soromox.materials import NeoHookean
from soromox.systems import PCS, ISupport, ISupportStructure, PCSParams

WALL, WALL_MOMENT = np.pi * (0.007**2 - 0.005**2), np.pi * (0.007**4 - 0.005**4) / 4


def subdivided(structure=None, **updates):
    """Rigid, two pieces, rigid, one piece, rigid."""
    params = presets.isupport_arm().params.replace(**updates)
    return ISupport(params, structure or ISupportStructure(pcs_segment_counts=(2, 1)))


def test_segments_expand_into_pieces():
    robot = subdivided(pcs_segment_lengths=[0.05, 0.13, 0.18])
    assert (robot.num_pcs_segments, robot.num_segments, robot.num_dofs) == (6, 6, 18)
    assert (robot.num_pneumatic_segments, robot.num_chambers_per_segment) == (2, 3)
    assert robot.structure.rigid_segment_selector == (True, False, True, False, True)
    assert robot.pcs_segment_to_pneumatic_segment.tolist() == [-1, 0, 0, -1, 1, -1]
    assert robot.pcs_segment_is_rigid.tolist() == [True, False, False, True, False, True]
    assert_allclose(robot.pcs_params.length, [0.01, 0.05, 0.13, 0.01, 0.18, 0.01])
    assert_allclose(robot.pcs_params.density, [1200, 1100, 1100, 1200, 1100, 1200])
    assert_allclose(subdivided().segment_length, [0.01, 0.09, 0.09, 0.01, 0.18, 0.01])
    routing = robot.actuators[0].params.transmission.routing
    assert routing.start_segment_index == (1, 1, 1, 4, 4, 4)
    assert routing.end_segment_index == (2, 2, 2, 4, 4, 4)


def test_one_count_serves_all_segments_and_rigid_pieces_stay_rigid():
    structure = ISupportStructure(strain_selector=np.ones((7, 6), bool), pcs_segment_counts=2)
    robot = subdivided(structure)
    assert (robot.structure.pcs_segment_counts, robot.num_dofs) == ((2, 2), 24)


def test_the_section_is_that_of_the_chamber_walls():
    A, I = 3 * WALL, 3 * WALL_MOMENT + 1.5 * WALL * 0.015**2
    expected = 0.15 * np.diag([3.5e5 * 2 * I, 1e6 * I, 1e6 * I, 1e6 * A, 3.5e5 * A, 3.5e5 * A])
    assert_allclose(isupport().stiffness_matrix(), expected, rtol=1e-14)


def test_pressure_pushes_on_the_effective_area_which_follows_the_radii():
    def force(**updates):
        return isupport().update_params(**updates).actuation_force(np.zeros(6), np.eye(3)[0])

    per_area = 0.15 * np.array([0, 0, -0.015, 1, 0, 0])
    assert_allclose(force(), WALL * per_area)
    assert_allclose(force(chamber_inner_radius=[0.0]), np.pi * 0.007**2 * per_area)
    assert_allclose(force(chamber_effective_pressure_area=[1e-4]), 1e-4 * per_area)


def test_updates_move_the_chambers_and_keep_their_bounds():
    robot = isupport().update_actuator_params(0, upper_bounds=[1e5] * 3)
    angles = np.radians([90, -30, 210])
    robot = robot.update_params(chamber_azimuth_angles=[angles])
    assert_allclose(robot.chamber_azimuths(0), angles)
    assert_allclose(robot.local_chamber_offsets(0)[0], [0, 0, 0.015], atol=1e-17)
    intercept = robot.actuators[0].params.transmission.routing.intercept
    assert_allclose(intercept, robot.local_chamber_offsets(0))
    assert_allclose(robot.actuator_input_metadata[0].upper_bounds, 1e5)


@pytest.mark.parametrize("azimuths", [[0.7], [0.7, 0.7 + np.pi]])
def test_one_or_two_chambers_add_up_as_tubes_beside_the_backbone(azimuths):
    params = isupport().params.replace(chamber_azimuth_angles=[azimuths])
    robot, q = ISupport(params), np.zeros(6)
    names = "length", "density", "young_modulus", "shear_modulus"
    tube = PCS(
        PCSParams(
            radius=[0.007],
            wall_thickness=[0.002],
            reference_strain=STRAIGHT,
            material_damping_coefficient=1e3,
            **{name: getattr(params, name)[1:2] for name in names},
        )
    )
    weightless_ends = params.density * np.array([1e-14, 1])
    robot = robot.update_params(material_damping_coefficient=1e3, density=weightless_ends)
    shifts = [se3.exp(np.pad(-offset, (3, 0))) for offset in robot.local_chamber_offsets(0)]
    summed = lambda matrix: sum(se3.adjoint(g).T @ matrix @ se3.adjoint(g) for g in shifts)
    assert_allclose(robot.stiffness_matrix(), summed(tube.stiffness_matrix()), atol=1e-14)
    assert_allclose(robot.damping_matrix(q), summed(tube.damping_matrix(q)), atol=1e-16)
    assert_allclose(robot.inertia_matrix(q), summed(tube.inertia_matrix(q)), atol=1e-16)
    with pytest.raises(ValueError, match="symmetric about y and z"):
        robot.with_material(NeoHookean())


def test_each_piece_takes_its_share_of_a_damping_block():
    first, second = np.eye(6) + 0.1, 2 * np.eye(6)
    expected = block_diag(0.25 * first, 0.75 * first, second)
    for blocks in ([first, second], [np.eye(6), first, np.eye(6), second, np.eye(6)]):
        robot = subdivided(
            material_damping_coefficient=None,
            damping_matrix=block_diag(*blocks),
            pcs_segment_lengths=[0.045, 0.135, 0.18],
        )
        assert_allclose(robot.damping_matrix(np.zeros(18)), expected)
        assert_allclose(np.asarray(robot.pcs_params.damping_matrix)[6:18, 6:18], expected[:12, :12])


def damped(matrix):
    return subdivided(material_damping_coefficient=None, damping_matrix=matrix)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: subdivided(chamber_inner_radius=[0.0078, 0]), ValueError, "below `chamber_outer"),
        (lambda: subdivided(chamber_distance=[-1, 1]), ValueError, "non-negative"),
        (lambda: subdivided(chamber_azimuth_angles=[[0, 1, 2]] * 2), ValueError, "evenly"),
        (lambda: subdivided(chamber_azimuth_angles=[[]] * 2), ValueError, "at least one column"),
        (lambda: subdivided(chamber_effective_pressure_area=[0, 1]), ValueError, "positive"),
        (lambda: subdivided(pcs_segment_lengths=[0.1, 0.1, 0.18]), ValueError, "add up"),
        (lambda: subdivided(pcs_segment_lengths=[0.18, 0.18]), ValueError, r"shape \(3,\)"),
        (
            lambda: subdivided(reference_strain=[[0, 1, 0, 1, 0, 0]] + [STRAIGHT] * 4),
            ValueError,
            "rigid",
        ),
        (lambda: damped(np.ones((12, 12))), ValueError, "block diagonal"),
        (lambda: damped(np.eye(18)), ValueError, r"\(30, 30\).*\(12, 12\)"),
        (lambda: subdivided(ISupportStructure(pcs_segment_counts=(1, 1, 1))), ValueError, "or 2"),
        (
            lambda: subdivided(ISupportStructure(rigid_segment_selector=[False] * 2)),
            ValueError,
            "5 entries",
        ),
        (
            lambda: subdivided(ISupportStructure(rigid_segment_selector=[False] * 5)),
            ValueError,
            "describe 2",
        ),
        (lambda: ISupportStructure(rigid_segment_selector=[True]), ValueError, "pneumatic"),
        (lambda: ISupportStructure(rigid_segment_selector=True), TypeError, "sequence"),
        (lambda: ISupportStructure(pcs_segment_counts=0), ValueError, "at least 1"),
        (lambda: ISupport(isupport().params, actuators=()), TypeError, "actuators"),
        (lambda: isupport().chamber_azimuths(1), IndexError, "between 0 and 0"),
    ],
)
def test_bad_input_is_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_a_passive_spring_spans_pieces_and_outlives_an_update():
    path = ThreadlikeRouting.linear(intercept=[0, 0, 0], end_segment_index=2)
    spring = ThreadlikeImpedance(routing=path, stiffness=100, damping=1, rest_length=0.1)
    arm = ISupport(presets.isupport_arm(1).params, passive_elements=spring)
    arm = arm.update_params(length=[0.01, 0.28, 0.01])
    assert_allclose(arm.passive_elastic_energy(np.zeros(6)), 100 * (0.3 - 0.1) ** 2 / 2)
