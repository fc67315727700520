"""A `Concentric` under a planner and the filter, which share one discrete model."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import rod_a

from soromox.environment import PointLoad
from soromox.estimation import FiberCurvature, KalmanFilter, MarkerPositions
from soromox.planning import optimize_trajectory
from soromox.systems import Concentric, SystemState

pytestmark = pytest.mark.slow

ROD = rod_a(reference_strain=[0, 0, 4, 1, 0, 0], young_modulus=[1e7], shear_modulus=[4e6])
ROBOT = Concentric([ROD.update_params(material_damping_coefficient=1e5)], resolution=4)
START = SystemState(0.0, np.pad([0, 0.1], (0, ROBOT.state_size - 2)))
US = np.linspace([0, 0.1], [0.6, 0.14], 20)


@cache
def model():
    return ROBOT.discretize(0.02)


def tip(y):
    return ROBOT.forward_kinematics(y[: ROBOT.num_dofs], ROBOT.length)[:3, 3]


def test_the_default_substeps_follow_the_motion():
    found = jax.vmap(tip)(model().rollout(START, US).y)
    expected = jax.vmap(tip)(ROBOT.discretize(0.02, substeps=64).rollout(START, US).y)
    assert np.abs(found - expected).max() < 0.02 * np.ptp(expected, axis=0).max()


def test_the_filter_finds_a_force_on_the_tip():
    pushed = ROBOT.discretize(0.02, substeps=model().substeps, loads=PointLoad(0.2, [0, 0, 0.3]))
    ys = pushed.rollout(START, US).y[1:]
    sensors = [MarkerPositions([0.2]), FiberCurvature([0.02])]
    kalman = KalmanFilter(model(), sensors, measurement_noise=[1e-4, 0.01], unknown_loads=[0.2])
    belief = kalman.init(START)
    for u, y in zip(US, ys, strict=True):
        curvatures = ROBOT.strain(y[: ROBOT.num_dofs], 0.02)[1:3]
        belief = kalman.update(belief, u, np.append(tip(y), curvatures))
    assert_allclose(tip(belief.state.y), tip(ys[-1]), rtol=0, atol=2e-4)
    assert_allclose(belief.forces[0], [0, 0, 0.3], rtol=0, atol=0.01)


def test_a_plan_feeds_and_turns_the_tip_to_its_goal():
    goal = tip(np.pad([0.5, 0.15], (0, ROBOT.state_size - 2)))
    cost = lambda state, u: jnp.sum((tip(state.y) - goal) ** 2) + 1e-8 * u @ u
    plan = optimize_trajectory(model(), START, cost, steps=10, us=US[:10], max_iterations=40)
    assert_allclose(tip(plan.states.y[-2]), goal, rtol=0, atol=1e-3)
