"""The slopes of the stiff forces, whatever their structure, give Newton's method its matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from robots import ROBOTS, rod_a

from soromox import presets
from soromox.actuation import BondedFiber, FirstOrderLag, ThreadlikeActuator, ThreadlikeImpedance
from soromox.environment import Contact, Plane
from soromox.environment.loads._loads import as_loads
from soromox.mechanics.chain._shapes import State
from soromox.mechanics.forces._forces import Instant
from soromox.native import fuse
from soromox.systems import PCS, Assembly, Part, Site
from soromox.systems.base._models import model_of

ROD, LEAD = ROBOTS["pcs"](), 1e-3
ROUTING = ROD.actuators[0].routing


def wound():
    tendons = ThreadlikeActuator.position_tendons(
        ROUTING, stiffness=1e5, friction=0.2, hysteresis_length=1e-4
    )
    robot = PCS(ROD.params, actuators=tendons.with_effort_model(FirstOrderLag(1e-4)))
    return robot, (), np.tile([0, 0.02, 0.01, 0, 0, 0], 2), np.repeat([5e-5, 0.5], 3)


def sprung():
    springs = ThreadlikeImpedance(routing=ROUTING, stiffness=1e5, damping=1e3, rest_length=0.2)
    return PCS(ROD.params, passive_elements=springs), (), np.zeros(12), []


def layered():
    return PCS(ROD.params, passive_elements=BondedFiber(ROUTING, 1e5)), (), np.full(12, 0.01), []


def layered_parts():
    """Like parts, of which two are nested, behind a part that has no fibres."""
    finger = presets.pneumatic_finger()
    pair = Assembly([Part("a", finger), Part("b", finger, on=Site("a"))])
    robot = Assembly([Part("rod", ROD), Part("pair", pair, on=Site("rod")), Part("c", finger)])
    return robot, (), np.zeros(robot.num_dofs), []


def coupled():
    robot = ROBOTS["pendulum"]()
    stiffer = robot.update_params(joint_stiffness=1e5 * robot.params.joint_stiffness)
    return stiffer, (), robot.params.joint_rest_configuration, []


def own_load():
    return ROD, [lambda robot, t, q, qd: -50 * jnp.sum(qd) * jnp.ones(12)], np.zeros(12), []


def on_a_floor():
    floor = Contact(Plane([0, 0, -0.00999], [0, 0, 1]), friction=0.5)
    return rod_a(2), floor, np.zeros(12), []


def on_itself():
    kappa = 2 * np.pi * 0.75 / 0.15  # three quarters of a circle, and then down on the rod
    robot = rod_a(2, length=[0.1, 0.15], radius=[(1 / kappa + 1e-5) / 2] * 2)
    return robot, Contact(self_contact=True, friction=0.5, stiffness=1e9), np.eye(12)[8] * kappa, []


@fuse
def leftover(robot, loads, q, z, x):
    """The share of the error x that an iteration leaves: with all slopes, and with the body's."""
    model, bare, n = model_of(robot, loads), model_of(robot), len(q)
    bare = type(bare)(bare.chain, bare.forces[:1])
    state = State(q, 1e-3 * jnp.cos(jnp.arange(n)), jnp.zeros(n))
    now = Instant(jnp.zeros(()), jnp.zeros(robot.num_actuators), z)

    def residual(x):
        moved = State(q + LEAD**2 * x[:n], state.qd + LEAD * x[:n], x[:n])
        return model.residual(moved, now._replace(z=z + LEAD * x[n:]), x[n:])

    def left_by(model):
        costly = model.costly_part(state, now, LEAD)
        found, change = (
            model.linearize(state, now, 0 * z, LEAD, costly),
            jax.jvp(residual, (0 * x,), (x,))[1],
        )
        if model.has_contact:
            return size(x - found.factorized()[1].solve(change))
        return size(x - found.matrix.solve(model.chain, change))

    # Accelerations count by how they move the body.
    mass = robot.inertia_matrix(q)
    size = lambda e: jnp.sqrt(e[:n] @ mass @ e[:n] / (x[:n] @ mass @ x[:n]) + e[n:] @ e[n:])
    return left_by(model) / size(x), left_by(bare) / size(x)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "case", [wound, sprung, layered, layered_parts, coupled, own_load, on_a_floor, on_itself]
)
def test_an_iteration_leaves_little_of_an_error(case):
    robot, loads, q, z = case()
    x = np.random.default_rng(0).normal(size=robot.num_dofs + len(z))
    q, z = np.array(q, float), np.array(z, float)
    left, without = leftover(robot, as_loads(loads, robot), q, z, x)
    assert left < 0.05
    assert case is coupled or without > 0.5
