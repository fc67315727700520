"""Loops that are solved limb by limb, against closed forms and against whole matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from assemblies import EI, LENGTH, slender
from numpy.testing import assert_allclose

from soromox.analysis import static_equilibrium
from soromox.environment import Box, Capsule
from soromox.mechanics.dynamics._limbs import Limbs
from soromox.systems import Assembly, JointSpec, LoopJoint, Part, RigidBody, Site, SystemState
from soromox.systems.base._models import model_of

UP, LEGS = [0, -np.pi / 2, 0], 5
# Each leg is clamped at both ends and sways, so it buckles under π² EI / L².
CRITICAL_LOAD = LEGS * np.pi**2 * EI / LENGTH**2


def table(mass=1.0, gravity=(0, 0, -9.81), carriage=False):
    """A plate on weightless legs, which cannot stretch and so hold it redundantly."""
    angles = 2 * np.pi * np.arange(LEGS) / LEGS
    feet = 0.1 * np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)
    leg, ground = slender(order=3).update_link_params(density=np.array([1e-3])), "world"
    plate = RigidBody(Box([0, 0, 0], [0.1, 0.1, 0.01]), mass=mass)
    parts = [
        Part("plate", plate, on=Site("world", position=[0, 0, LENGTH]), joint=JointSpec.free())
    ]
    if carriage:
        leg, ground = slender(order=3, stretch=True), "carriage"
        parts.append(Part(ground, plate, joint=JointSpec.prismatic("x"), drive="force"))
    for i, foot in enumerate(feet):
        parts.append(Part(f"leg_{i}", leg, on=Site(ground, position=foot, rotation=UP)))
    loops = [
        LoopJoint(Site(f"leg_{i}"), Site("plate", position=foot, rotation=UP))
        for i, foot in enumerate(feet)
    ]
    return Assembly(parts, loops=loops).update_params(gravity=np.array(gravity, float))


def delta_robot():
    """Three arms with parallelograms of rigid bars. Two follow their inputs, and one is pushed."""
    bar = lambda *end: RigidBody(Capsule([0, 0, 0], end, 0.01), mass=0.05)
    plate = RigidBody(Box([0, 0, 0], [0.05, 0.05, 0.01]), mass=0.3)
    parts = [Part("plate", plate, on=Site("world", position=[0, 0, -0.3]), joint=JointSpec.free())]
    loops, ball = [], JointSpec.spherical()
    for i, angle in enumerate(2 * np.pi * np.arange(3) / 3):
        out, side = np.array(
            [[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0]]
        )
        on = Site("world", position=0.1 * out, rotation=[0, 0, angle])
        hinge = dict(joint=JointSpec.revolute("y"), drive="position" if i else "force")
        parts.append(Part(f"arm_{i}", bar(0.15, 0, 0), on=on, **hinge))
        for y in (-0.03, 0.03):
            name, elbow = f"bar_{i}_{y > 0}", Site(f"arm_{i}", position=[0.15, y, 0])
            parts.append(Part(name, bar(-0.2, 0, -0.3), on=elbow, joint=ball, damping=1e-3))
            wrist = Site("plate", position=0.05 * out + y * side)
            loops.append(LoopJoint(Site(name, position=[-0.2, 0, -0.3]), wrist, ball))
    return Assembly(parts, loops=loops)


def no_force(robot, t, q, qd):
    """A user's load may couple anything, so with this one all is solved by whole matrices."""
    return 0 * q


def limbs_of(robot, loads=()):
    return model_of(robot, loads).constraints[0].limbs_of_forces


def test_the_parts_that_all_loops_share_become_the_hub():
    legs = [range(6 + 4 * i, 10 + 4 * i) for i in range(5)]
    rows = [{0, leg} for leg in range(1, 6) for _ in range(3)]
    limbs = Limbs.of([range(6), *legs], [], [*rows, {0}])
    assert limbs.hub == tuple(range(6)) and limbs.coordinates == tuple(map(tuple, legs))
    assert sorted(row for rows in limbs.rows for row in rows) == list(range(16))
    assert Limbs.of(legs, [], [set(range(5))] * 3).count == 1


def test_a_table_sways_as_its_columns_do():
    assert limbs_of(table()).count == LEGS
    pushed = static_equilibrium(table(gravity=[1e-3, 0, 0]))
    assert_allclose(pushed.q[3], 1e-3 * LENGTH**3 / (12 * EI * LEGS), rtol=1e-4)
    assert pushed.stable


@pytest.mark.thorough
def test_a_table_buckles_as_its_columns_do():
    for fraction in (0.99, 1.01):
        loaded = static_equilibrium(table(gravity=[0, 0, -fraction * CRITICAL_LOAD]))
        assert_allclose(loaded.q, 0, atol=1e-9)
        assert loaded.stable == (fraction < 1)


@pytest.mark.thorough
def test_limbs_on_a_moving_hub_accelerate_as_with_lagranges_equations():
    robot, rng = table(carriage=True), np.random.default_rng(0)
    assert len(limbs_of(robot).hub) == 7
    n, u = robot.num_dofs, np.array([2.0])
    q = static_equilibrium(robot.update_params(gravity=np.zeros(3))).q

    def gaps(q):
        poses = lambda loop: (robot.forward_kinematics(q, site) for site in (loop.a, loop.b))
        relative = [jnp.linalg.solve(*poses(loop)) for loop in robot.loops]
        return jnp.concatenate([g[[0, 1, 2, 2, 0, 1], [3, 3, 3, 1, 2, 0]] for g in relative])

    J, M = np.asarray(jax.jacfwd(gaps)(q)), np.asarray(robot.inertia_matrix(q))
    tau = 1e-3 * rng.normal(size=n)
    force = tau + robot.actuation_force(q, u) - robot.gravitational_force(q)
    saddle = np.block([[M, J.T], [J, np.zeros((len(J), len(J)))]])
    expected = np.linalg.solve(saddle, np.pad(force, (0, len(J))))[:n]
    found = robot.forward_dynamics(0.0, np.pad(q, (0, n)), (u, tau))[n:]
    assert_allclose(found, expected, atol=1e-7 * np.abs(expected).max())


@pytest.mark.thorough
def test_rigid_limbs_rest_and_move_as_with_whole_matrices():
    robot, u = delta_robot(), np.array([-0.3, 0.1, -0.2])
    assert limbs_of(robot).count == 3 and limbs_of(robot, (no_force,)) is None
    start = SystemState(0.0, np.zeros(robot.state_size))
    for loads in [(), (no_force,)]:
        rest = static_equilibrium(robot, u, loads=loads)
        run = robot.rollout_to(start, u, t1=0.5, loads=loads)
        plate = np.vstack([rest.q[:6], run.y[:, :6]])  # The bars are free to spin.
        assert rest.stable and rest.residual < 1e-12
        if not loads:
            by_limbs = plate
    assert_allclose(by_limbs[0], plate[0], atol=1e-10)
    assert_allclose(by_limbs, plate, atol=1e-5)


@pytest.mark.slow
def test_derivatives_through_limbs_are_those_of_finite_differences():
    robot = table(carriage=True)
    start, n = SystemState(0.0, np.zeros(robot.state_size)), robot.num_dofs

    def sway(force):
        y = robot.rollout_to(start, force[None], t1=0.1, solver_dt=0.005).y[-1]
        return y[3] + 0.01 * robot.forward_dynamics(0.0, y, (force[None],))[n + 3]

    force, step = jnp.array(2.0), 0.01
    expected = (sway(force + step) - sway(force - step)) / (2 * step)
    assert_allclose(jax.grad(sway)(force), expected, rtol=1e-3)
