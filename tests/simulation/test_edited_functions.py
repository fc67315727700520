"""Robots see the variables of inputs, loads and controllers as they are at each call."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox import presets
from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.analysis import Markers, MeasuredPoses, fit, static_equilibrium
from soromox.environment import Load, PointLoad
from soromox.native import _dispatch
from soromox.simulation import run_batch
from soromox.systems import PCS, Assembly, JointSpec, Part, RigidBody, Site

MASS, STIFFNESS = 2.0, 50.0
push = 0.0  # [N]. The functions below read it, and the tests edit it.


def slider(stiffness=0.0):
    body, joint = (
        RigidBody(mass=MASS, inertia=np.eye(3)),
        JointSpec.prismatic("x", stiffness=[[stiffness]]),
    )
    return Assembly([Part("slider", body, joint=joint, drive="force")], gravity=[0, 0, 0])


class Pusher(Load):
    def __call__(self, robot, t, q, qd):
        return push * jnp.ones(robot.num_dofs)


def end_of(robot, **options):
    return robot.rollout_to(robot.rest_state(), t1=1.0, **options).y[-1, 0]


def under_control(method, **options):
    controller = lambda state: (jnp.array([push]), None)
    return getattr(slider(), method)(slider().rest_state(), controller, **options).y[-1, 0]


def stepped(load):
    return slider().discretize(1.0, loads=load).step(slider().rest_state()).y[0]


def function_load(robot, t, q, qd):
    return jnp.array([push])


def schedule(t):
    return [push]


def pushed(direction):
    return end_of(slider(), u=push * direction)


# Each gives how far the slider goes in a second.
WAYS = {
    "input": lambda: end_of(slider(), u=schedule),
    "load": lambda: end_of(slider(), loads=function_load),
    "class of a load": lambda: end_of(slider(), loads=Pusher()),
    "point load": lambda: end_of(slider(), loads=PointLoad(Site("slider"), lambda t: [push, 0, 0])),
    "environment": lambda: end_of(slider(), environment_model=lambda _: (jnp.array([push]), None)),
    "controller": lambda: under_control("rollout_closed_loop_to", t1=1.0),
    "sampled": lambda: under_control("rollout_discrete_closed_loop_to", duration=1.0),
    "batch": lambda: run_batch(pushed, np.ones((3, 1)), progress=False)[0],
    "discrete model": lambda: stepped(function_load),
}


@pytest.fixture
def compilations(monkeypatch):
    made, init = [], _dispatch.Compiled.__init__
    monkeypatch.setattr(_dispatch.Compiled, "__init__", lambda *x: made.append(1) or init(*x))
    return made


def edit(value):
    globals()["push"] = value


@pytest.mark.parametrize("way", WAYS)
def test_an_edited_force_moves_a_mass_as_newton_says_and_compiles_nothing(way, compilations):
    for count, force in enumerate([1.0, 3.0, -2.0]):
        edit(force)
        compilations.clear()
        assert_allclose(WAYS[way](), force / MASS / 2, rtol=1e-6)
        assert count == 0 or not compilations


def test_an_equilibrium_and_its_derivative_follow_an_edited_load():
    def rest(stiffness):
        return static_equilibrium(slider(stiffness=stiffness), loads=function_load).q[0]

    for force in 1.0, 3.0:
        edit(force)
        assert_allclose(rest(STIFFNESS), force / STIFFNESS)
        assert_allclose(jax.grad(rest)(STIFFNESS), -force / STIFFNESS**2)


def test_the_derivative_of_a_rollout_reaches_a_closure():
    for force in 1.0, 3.0:
        edit(force)
        slope = jax.grad(lambda k: end_of(slider(), u=lambda t: jnp.array([k * push])))(1.0)
        assert_allclose(slope, force / MASS / 2, rtol=1e-6)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="Only Linux lists memory maps.")
def test_new_lambdas_map_no_memory():
    robot, counts = slider(), []
    for force in np.linspace(1, 2, 60):
        assert_allclose(end_of(robot, u=lambda t, force=force: [force]), force / MASS / 2, 1e-6)
        counts.append(Path("/proc/self/maps").read_text().count("\n"))
    assert counts[-1] - counts[10] < 25


def sprung(offset):
    """A mass on a spring, whose other end a drive of the user's holds at `offset`."""
    body, along = RigidBody(mass=MASS, inertia=np.eye(3)), JointSpec.prismatic
    anchor = Part("anchor", body, joint=along("x"), drive=lambda t: offset + t)
    mass = Part(
        "mass", body, on=Site("anchor"), joint=along("x", stiffness=[[STIFFNESS]]), drive="force"
    )
    return Assembly([anchor, mass], gravity=[0, 0, 0])


@pytest.mark.thorough
def test_a_function_inside_a_robot_is_data_for_statics_and_for_fits(compilations):
    for count, offset in enumerate([0.1, 0.3]):
        compilations.clear()
        assert_allclose(static_equilibrium(sprung(offset), [2.0]).q, [offset, 2 / STIFFNESS])
        assert count == 0 or not compilations
    us, markers = np.array([[1.0], [2.0], [3.0]]), Markers([Site("mass")])
    positions = np.pad(us / STIFFNESS, ((0, 0), (0, 2))) + np.array([0.3, 0.01, 0])
    found = fit(
        sprung(0.3), markers, MeasuredPoses(us, positions[:, None]), "offset", progress=False
    )
    assert_allclose(found.values["offset"], [[0, 0.01, 0]], atol=1e-6)


def test_a_routing_sees_an_edited_offset():
    rod, params = presets.tendon_arm(1), ThreadlikeRouting.linear(intercept=[0, 0.01, 0]).params
    offset = lambda path, s: push * path.intercept
    routing = ThreadlikeRouting(params, offset, lambda path, s: path.slope)
    robot = PCS(rod.params, actuators=ThreadlikeActuator.tendons(routing))
    for scale in 1.0, 0.5:
        edit(scale)
        lever = np.abs(robot.actuation_matrix(np.zeros(6))[2, 0]) / robot.length
        assert_allclose(lever, 0.01 * scale)
