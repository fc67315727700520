"""By default, a discrete model takes as many substeps as it needs, and no more."""

import jax
import numpy as np
import pytest

from soromox import presets
from soromox.environment import Box, Contact, Sphere
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site, SystemState
from soromox.systems.base._readouts import tip_path

thorough = lambda *case: pytest.param(*case, marks=pytest.mark.thorough)


@pytest.mark.parametrize(
    ("preset", "u", "most"),
    [
        (presets.tendon_arm, [20, 5, 0], 1),
        (presets.nitinol_robot, [3, 1, 0], 12),
        (presets.planar_hsa, [2, 1], 8),
        thorough(presets.isupport_arm, [1e5, 0, 3e4, 0, 1e5, 0], 4),
        thorough(presets.hand, [0.02, 4, 3, 2], 4),
    ],
)
def test_the_tip_stays_within_two_per_cent_of_its_travel(preset, u, most):
    robot = preset()
    model, start = robot.discretize(0.02), robot.rest_state()
    paths = model.rollout(start, [u] * 100), robot.rollout_to(start, u, t1=2.0, save_dt=0.02)
    found, true = (np.array(tip_path(robot, x.y[:, : robot.num_dofs])) for x in paths)
    farthest = lambda change: np.linalg.norm(change, axis=1).max()
    assert farthest(found - true) < 0.02 * farthest(true - true[0])
    assert model.substeps <= most


def test_tracing_gives_the_same_count():
    robot = presets.nitinol_robot()
    count = lambda robot: robot.discretize(0.02).substeps
    assert jax.jit(count)(robot) == count(robot) > 1

    @jax.jit
    def with_a_known_robot():
        assert type(count(robot)) is int  # So the trial is not a part of each call.

    with_a_known_robot()


def test_a_vibration_that_no_input_excites_counts_too():
    omega, ball = 100.0, RigidBody(Sphere([0, 0, 0], 0.05), mass=1.0)
    robot = Assembly([Part("mass", ball, joint=JointSpec.prismatic("x", stiffness=[[omega**2]]))])
    path = robot.discretize(0.02).rollout(SystemState(0.0, [1.0, 0]), np.zeros((150, 0)))
    np.testing.assert_allclose(path.y[:, 0], np.cos(omega * path.t), atol=0.02)


@pytest.mark.parametrize("jump", [0.004, 0.02])
def test_a_servo_that_jumps_throws_a_ball_as_high_as_it_should(jump):
    """The servo reaches its greatest speed, jump · ω / e, after 1 / ω = 2 ms. There they part."""
    tray = RigidBody(Box([0, 0, -0.02], [0.05, 0.05, 0.02]), mass=1.0)
    ball, above = (
        RigidBody(Sphere([0, 0, 0], 0.02), mass=0.01),
        Site("world", position=[0, 0, 0.02]),
    )
    scene = Assembly(
        [
            Part("tray", tray, joint=JointSpec.prismatic("z"), drive="position"),
            Part("ball", ball, on=above, joint=JointSpec.free()),
        ]
    )
    model = scene.discretize(0.02, loads=Contact(self_contact=True, stiffness=1e10))
    y = model.rollout(scene.rest_state(), [[jump]] * 2).y[-1]
    speed = scene.split_state(y)[1][scene.coordinates("ball")][5]
    assert speed == pytest.approx(jump * 500 / np.e - 9.81 * (0.04 - 0.002), rel=0.02, abs=0.01)
