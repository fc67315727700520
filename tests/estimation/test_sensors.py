"""The ready measurements, on arcs whose shape is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import rod_a, tendons

from soromox.analysis import Markers, static_equilibrium
from soromox.environment import PointLoad
from soromox.estimation import (
    BaseWrench,
    FiberCurvature,
    ImuOrientation,
    ImuRate,
    KalmanFilter,
    MarkerPositions,
    TendonLengths,
)
from soromox.systems import Assembly, JointSpec, Part, Site, SystemState

KAPPA, RATE = 5.0, 2.0  # about z
ROD = rod_a(actuators=tendons((0.005, 0), (0, 0.005)))
BENT = SystemState(0.0, np.outer([KAPPA, RATE], np.eye(6)[2]).ravel())
FLAT = rod_a(planar=True, actuators=tendons((0.005, 0), (-0.005, 0)))
FLAT_BENT = SystemState(0.0, np.array([KAPPA, 0, 0, RATE, 0, 0]))


def test_markers_tendons_and_a_fibre_on_an_arc():
    tip = np.array([np.sin(1), 1 - np.cos(1)]) / KAPPA
    assert_allclose(MarkerPositions(Markers([0.2]))(FLAT, FLAT_BENT), [tip])
    assert_allclose(TendonLengths()(FLAT, FLAT_BENT), [0.2 - 0.005, 0.2 + 0.005])
    assert_allclose(FiberCurvature([0.0, 0.2])(FLAT, FLAT_BENT), [[KAPPA]] * 2)
    assert_allclose(FiberCurvature(0.1)(ROD, BENT), [[0, KAPPA]])


def test_an_imu_on_an_arc():
    assert_allclose(ImuOrientation(0.2)(FLAT, FLAT_BENT), [1.0])
    assert_allclose(ImuRate(0.1)(FLAT, FLAT_BENT), [0.1 * RATE])
    assert_allclose(ImuOrientation(0.2)(ROD, BENT), [np.cos(0.5), 0, 0, np.sin(0.5)], atol=1e-12)
    # A quarter turn about x lays the IMU's y axis along the section's z.
    turned = ImuOrientation(0.2, [np.pi / 2, 0, 0])(ROD, BENT)
    assert_allclose(turned, np.repeat([np.cos(0.5), np.sin(0.5)], 2) / np.sqrt(2))
    assert_allclose(ImuRate(0.2, [np.pi / 2, 0, 0])(ROD, BENT), [0, 0.2 * RATE, 0], atol=1e-12)


def test_an_orientation_wraps_round():
    imu, quaternion = ImuOrientation(0.2), np.array([0.6, 0, 0.8, 0])
    assert_allclose(imu.difference(-quaternion, quaternion), 0)
    assert_allclose(imu.difference(np.array([0.1]), np.array([2 * np.pi])), 0.1)
    assert np.isnan(imu.difference(np.nan * quaternion, quaternion)).all()


def test_on_an_assembly_they_read_their_own_part():
    robot = Assembly([Part("rod", ROD, joint=JointSpec.revolute("z"), drive="force")])
    state = SystemState(0.0, np.hstack([0.3, BENT.y[:6], 1.0, BENT.y[6:]]))
    assert_allclose(FiberCurvature([Site("rod"), 0.1])(robot, state), [[0, KAPPA]] * 2)
    assert_allclose(TendonLengths()(robot, state), [0.2 - 0.005, 0.2])


@pytest.mark.slow
def test_a_list_of_sensors_finds_a_shape_without_markers():
    sensors, noises = [ImuOrientation(0.2), ImuRate(0.2), TendonLengths()], [1e-3, 1e-2, 1e-5]
    model, u = ROD.discretize(0.005), np.zeros(2)
    kalman = KalmanFilter(model, sensors, measurement_noise=noises)
    belief, state = kalman.init(ROD.rest_state()), SystemState(0.0, 0.2 * BENT.y)
    for _ in range(3):
        state = model.step(state, u)
        z = np.concatenate([sensor(ROD, state) for sensor in sensors])
        z[:4] *= -1
        belief = kalman.update(belief, u, z)
    assert_allclose(belief.state.y[:6], state.y[:6], atol=0.01)
    assert state.y[2] > 0.5


@pytest.mark.slow
def test_a_load_cell_reads_the_loads_of_the_moment_and_shows_an_unknown_force():
    force = np.array([0.0, 0.05])
    q = static_equilibrium(FLAT, loads=PointLoad(0.2, force)).q
    state = SystemState(2.0, FLAT.pack_state(q, 0 * q))
    z = BaseWrench()(FLAT, state, PointLoad(0.2, lambda t: force * t / 2))
    assert_allclose(z, FLAT.section_wrench(q, 0.0, loads=PointLoad(0.2, force)), atol=1e-9)
    assert_allclose(z[1:], force, atol=1e-6)

    options = dict(measurement_noise=[1e-4, 1e-3, 1e-3], unknown_loads=0.2)
    kalman = KalmanFilter(FLAT.discretize(0.02), BaseWrench(), **options)
    belief = kalman.init(FLAT.rest_state())
    for _ in range(300):
        belief = kalman.update(belief, None, z)
    assert_allclose(belief.forces[0], force, atol=1e-3)
