"""Inverse statics where an input has no effect: slack tendons, and motors that saturate."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import rod_a

from soromox.actuation import (
    Cable,
    EffortModel,
    Saturation,
    ThreadlikeActuator,
    ThreadlikeRouting,
)
from soromox.analysis import inverse_statics, static_equilibrium
from soromox.environment import Sphere
from soromox.systems import Assembly, JointSpec, Part, PCSStructure, RigidBody, Site

L, D, EI, STIFFNESS = 0.2, 0.008, 1e6 * np.pi * 0.01**4 / 4, 2e4
ANGLES = np.radians([0, 120, 240])
BENDING = PCSStructure(strain_selector=np.isin(np.arange(6), [1, 2]))


class Gear(EffortModel):
    requires_coordinate: ClassVar[bool] = False
    requires_velocity: ClassVar[bool] = False

    def effort(self, control, coordinate, velocity):
        return control / 4


def routing():
    return ThreadlikeRouting.linear(intercept=D * np.c_[0 * ANGLES, np.cos(ANGLES), np.sin(ANGLES)])


def wound_arm():
    tendons = ThreadlikeActuator.position_tendons(routing(), stiffness=STIFFNESS, pretension=1.0)
    return rod_a(structure=BENDING, actuators=tendons)


def tip_of_arc(curvature, heading):
    angle = curvature * L
    aside = (1 - jnp.cos(angle)) * jnp.array([jnp.cos(heading), jnp.sin(heading)])
    return jnp.append(jnp.sin(angle), aside) / curvature


def least_tensions(curvature, heading):
    """Their moment bends the arc, and the least of them is zero."""
    tensions = 2 / 3 * EI * curvature / D * jnp.cos(ANGLES - heading)
    return tensions - tensions.min()


def windings(curvature, heading):
    stretch = (least_tensions(curvature, heading) - 1.0) / STIFFNESS
    return curvature * L * D * jnp.cos(ANGLES - heading) + stretch


HEADINGS = np.linspace(0.1, 2 * np.pi + 0.1, 13)


@pytest.mark.thorough
@pytest.mark.parametrize("x64", [True, False])
def test_warm_starts_follow_a_circle_on_which_each_tendon_goes_slack(x64):
    with jax.enable_x64(x64):
        robot, u = wound_arm(), np.full(3, -0.02)
        for heading in HEADINGS:
            found = inverse_statics(robot, tip_of_arc(5.0, heading), u0=u)
            u = found.u
            assert found.reached and found.stable
            assert_allclose(u, windings(5.0, heading), atol=1e-9 if x64 else 3e-5)
        assert_allclose(static_equilibrium(robot, u).q, found.q, atol=1e-7 if x64 else 0.02)


@pytest.mark.thorough
def test_a_path_is_followed_through_a_law_of_the_motor():
    targets = jax.vmap(tip_of_arc, (None, 0))(5.0, HEADINGS)
    robot = wound_arm().with_effort_model(0, Gear())
    found = inverse_statics(robot, targets, along_path=True, u0=np.zeros(3))
    assert_allclose(found.u, 4 * jax.vmap(windings, (None, 0))(5.0, HEADINGS), atol=4e-9)


@pytest.mark.thorough
def test_derivatives_keep_an_idle_tendon_just_taut():
    robot, arc = wound_arm(), jnp.array([5.0, 0.7])
    found = lambda arc: inverse_statics(robot, tip_of_arc(*arc), u0=np.zeros(3)).u
    assert_allclose(jax.jacrev(found)(arc), jax.jacfwd(lambda x: windings(*x))(arc), atol=1e-8)


@pytest.mark.thorough
def test_an_input_without_any_effect_stays_where_it_is():
    class Idle(Gear):
        def effort(self, control, coordinate, velocity):
            return control * jnp.array([1.0, 1.0, 0.0])

    robot = rod_a(structure=BENDING, actuators=ThreadlikeActuator.tendons(routing()))
    robot = robot.with_effort_model(0, Idle())
    found = inverse_statics(robot, tip_of_arc(5.0, 0.7), u0=[1.0, 1.0, 3.0])
    assert_allclose(found.u, [*least_tensions(5.0, 0.7)[:2], 3.0], atol=1e-6)


def test_a_start_beyond_a_saturation_comes_back():
    tendons = ThreadlikeActuator.tendons(routing()).with_effort_model(Saturation(upper_bounds=8.0))
    robot = rod_a(structure=BENDING, actuators=tendons)
    found = inverse_statics(robot, tip_of_arc(5.0, 0.7), u0=[20.0, 20.0, -3.0])
    assert_allclose(found.u, least_tensions(5.0, 0.7), atol=1e-6)
    too_far = inverse_statics(robot, tip_of_arc(12.0, 0.0), u0=found.u)
    assert not too_far.reached
    assert_allclose(too_far.u, [8, 0, 0], atol=1e-9)


@pytest.mark.thorough
def test_wound_cables_hand_a_load_over_within_the_travel_of_their_winches():
    """A cable at each end pulls a slider against its spring. A winch takes in at most 0.15 m."""
    joint = JointSpec.prismatic("x", stiffness=[[100.0]])
    slider = Part("slider", RigidBody(Sphere([0, 0, 0], 0.02), mass=0.5), joint=joint)
    cables = [
        Cable([Site("world", position=[x, 0, 0]), Site("slider")], stiffness=1e3).with_effort_model(
            Saturation(upper_bounds=0.15)
        )
        for x in (1, -1)
    ]
    xs = np.array([0.1, -0.1, -0.3, 0.05])
    robot, targets = Assembly([slider], actuators=cables), np.outer(xs, [1, 0, 0])
    found = inverse_statics(robot, targets, s=Site("slider"), along_path=True, u0=[-0.5, 0.4])
    assert_allclose(found.q[:, 0], np.maximum(xs, -0.15 / 1.1), atol=1e-8)
    tensions = jax.vmap(robot.actuator_efforts)(found.q, found.u)
    assert_allclose(tensions, np.maximum(100 * found.q * np.array([1, -1]), 0), atol=1e-6)
