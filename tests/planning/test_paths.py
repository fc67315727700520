"""Slow paths past obstacles."""

import arcs
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox import presets
from soromox.analysis import quasi_static, static_equilibrium
from soromox.environment import Capsule, Sphere
from soromox.planning import plan_path
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site

START, GOAL, CLEARANCE = np.array([-8.0, -5.0, -3.0]), np.array([8.0, 5.0, 3.0]), 0.003


def finely(rows, pieces):
    lines = [
        np.linspace(a, b, pieces, endpoint=False) for a, b in zip(rows, rows[1:], strict=False)
    ]
    return np.vstack([*lines, rows[-1]])


def past_balls(centers, radius, target=None):
    balls, target = (
        [Sphere(x, radius) for x in centers],
        arcs.tip(GOAL) if target is None else target,
    )
    return plan_path(arcs.arm(), arcs.STIFFNESS * START, target, avoid=balls, clearance=CLEARANCE)


@pytest.mark.thorough
@pytest.mark.parametrize("radius", [0.02, 1e-4])
def test_the_arm_curls_to_pass_balls_that_block_the_straight_way(radius):
    centers = [[0.18, 0.0], [0.16, 0.06], [0.16, -0.06]]
    gaps = lambda rows: [arcs.gap(k, x, radius) for k in finely(rows, 30) for x in centers]
    assert min(gaps(np.array([START, GOAL]))) < 0
    us = np.asarray(past_balls(centers, radius))
    assert_allclose(us[0], arcs.STIFFNESS * START)
    assert_allclose(arcs.tip(us[-1] / arcs.STIFFNESS), arcs.tip(GOAL), atol=1e-6)
    assert min(gaps(us / arcs.STIFFNESS)) > CLEARANCE - 1e-6
    assert np.array_equal(us, past_balls(centers, radius))


@pytest.mark.thorough
def test_a_free_way_is_straight_and_a_blocked_end_is_named():
    far = [[1.0, 0.0], [1.0, 1.0]]
    us = past_balls([*far, [0.0, 1.0]], 0.02)
    assert np.linalg.matrix_rank(us - us[0], tol=1e-12) == 1
    with pytest.raises(RuntimeError, match="no stable pose was found that reaches the `target`"):
        past_balls([*far, arcs.tip(GOAL)], 0.02)
    with pytest.raises(ValueError, match="`u_start` must keep the `clearance`"):
        past_balls([*far, arcs.tip(START)], 0.02)


@pytest.mark.thorough
def test_it_says_so_if_a_wire_closes_the_only_way():
    joint = JointSpec.prismatic("x", stiffness=[[100.0]])
    bead = Part("bead", RigidBody(Sphere([0, 0, 0], 0.002), mass=0.1), joint=joint, drive="force")
    wire = Capsule([0.0513, -1, 0], [0.0513, 1, 0], 1e-4)
    with pytest.raises(RuntimeError, match="No path was found among"):
        plan_path(Assembly([bead]), [0.0], [0.1, 0, 0], s=Site("bead"), avoid=wire)


@pytest.mark.thorough
def test_tubes_pass_a_ball_without_snapping():
    """The curved ends overlap, so a tube that is turned against the others snaps."""
    robot, s = presets.concentric_tubes(), np.linspace(0, 0.2, 400)
    backbones = jax.jit(jax.vmap(lambda q: robot.forward_kinematics_batched(q, s)[:, :3, 3]))
    start = np.array([0.0, 0.11, 0.0, 0.105, 0.0, 0.1])
    turned = lambda angle: static_equilibrium(robot, start + angle * np.array([1, 0] * 3)).q
    center, target = np.asarray(backbones(np.stack([turned(1.4), turned(2.8)])))[:, -1]
    us = np.asarray(plan_path(robot, start, target, avoid=Sphere(center, 0.004), clearance=0.002))

    path = quasi_static(robot, finely(us, 4))
    points = np.concatenate([backbones(np.stack([q, q]))[:1] for q in path.q])
    assert path.stable.all() and np.abs(np.diff(path.q, axis=0)).max() < 0.15
    assert np.linalg.norm(points - center, axis=2).min() > 0.004 + 0.002 + 1.524e-3 / 2 - 1e-6
    assert_allclose(points[-1, -1], target, atol=1e-6)


def test_bad_arguments_are_refused_by_name():
    arm, target = presets.tendon_arm(), [0.5, 0.0, -0.2]
    with pytest.raises(ValueError, match="`u_start`"):
        plan_path(arm, [0.0], target)
    with pytest.raises(ValueError, match="`u_start` must be within the bounds"):
        plan_path(arm, [-1.0, 0.0, 0.0], target)
    with pytest.raises(TypeError, match="`plan_path` cannot run under `jit`"):
        jax.jit(lambda u: plan_path(arm, u, target))(np.zeros(3))
