"""The error of a rollout with contact says what touched what, where and when."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.environment import Box, Contact, Plane, Sphere
from soromox.environment.contact._diagnosis import diagnose
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site, SystemState

pytestmark = pytest.mark.thorough

RADIUS, DEPTH = 0.02, 1e-5


def slider(name, shape, position):
    """A body that can only rise and fall."""
    on, joint = Site("world", position=position), JointSpec.prismatic("z")
    return Part(name, RigidBody(shape, mass=0.1), on=on, joint=joint)


BALL = Assembly([slider("ball", Sphere([0, 0, 0], RADIUS), [0.3, -0.2, RADIUS])])


def floor(height=0.0):
    return Contact([Plane([9, 0, 0], [-1, 0, 0]), Plane([0, 0, height], [0, 0, 1])])


def drop(height, contact):
    """Three steps are far too few."""
    start = SystemState(1.0, jnp.array([height, 0.0]))
    return BALL.rollout_to(start, t1=2.0, loads=contact, max_steps=3).y


def message_of(f, *arguments):
    with pytest.raises(Exception, match="ran out of steps") as error:
        jax.block_until_ready(f(*arguments))
    return re.findall(r"RuntimeError: (.*)|$", str(error.value))[0] or str(error.value)


def point_in(message):
    return [float(x) for x in re.search(r"at \[(.*?)\] m", message)[1].split(",")]


def assert_names_the_floor(message, height=0.0):
    assert re.search(r"at t = 1(\.\d+)? s", message)
    assert "`ball` touched obstacle 1 (Plane)" in message and "obstacle 0" not in message
    assert_allclose(point_in(message), [0.3, -0.2, height], atol=1e-3)
    assert "max_steps" not in message and "tolerance" not in message


def test_a_stall_names_the_part_the_obstacle_the_place_and_the_time():
    assert_names_the_floor(message_of(drop, -DEPTH, floor()))


def test_contact_is_not_blamed_while_nothing_touches():
    message = message_of(drop, 1.0, floor())
    assert "touch" not in message and "`max_steps`" in message


def test_a_compiled_call_names_them_too():
    run = jax.jit(lambda height: drop(height - DEPTH, floor(height)))
    assert_names_the_floor(message_of(run, 0.5), 0.5)


def test_a_batch_names_them_for_the_member_that_failed():
    def run(height, t1):
        start, times = SystemState(1.0, jnp.array([height - DEPTH, 0.0])), t1[None]
        return BALL.rollout_to(start, save_ts=times, loads=floor(height), max_steps=3).y

    message = message_of(jax.jit(jax.vmap(run)), np.array([0.25, 0.5]), np.array([1.0, 2.0]))
    assert "Rollout [1] of the batch" in message
    assert_names_the_floor(message, 0.5)


@pytest.mark.parametrize("wrap", [jax.jit, lambda f: f], ids=["compiled", "eager"])
def test_the_forward_pass_of_a_gradient_names_them_too(wrap):
    run = wrap(lambda height: jax.vjp(lambda h: drop(h - DEPTH, floor(h)), height)[0])
    assert_names_the_floor(message_of(run, 0.5), 0.5)


def test_a_sampled_rollout_names_them_too():
    start, idle = SystemState(1.0, np.array([-DEPTH, 0.0])), lambda state: (jnp.zeros(0), None)
    options = dict(duration=1.0, loads=floor(), max_steps=3)
    run = lambda: BALL.rollout_discrete_closed_loop_to(start, idle, **options)
    assert_names_the_floor(message_of(run))


def test_an_obstacle_that_only_the_trace_knows_leaves_the_error_readable():
    rising = lambda speed: Plane(lambda t: speed * (t - 1) * np.array([0, 0, 1]), [0, 0, 1])
    message = message_of(jax.jit(lambda speed: drop(-DEPTH, Contact(rising(speed)))), 0.01)
    assert "Contact may be the cause" in message


def test_pairs_of_parts_are_named_with_the_deepest_first():
    box = slider("box", Box([0, 0, 0], [0.05, 0.05, 0.01]), [0, 0, 0.01])
    ball = slider("ball", Sphere([0, 0, 0], RADIUS), [0.01, 0.02, 0.02 + RADIUS])
    contact = Contact(Plane([0, 0, 0], [0, 0, 1]), self_contact=True)
    found = diagnose(Assembly([box, ball]), [contact], 0.0, [-1e-4, -4e-4, 0, 0], 0.0)
    first, second = found.touches.split("; ")
    assert first.startswith("`box` touched `ball`") and first.endswith("0.0003 m deep")
    assert second.startswith("`box` touched obstacle 0") and second.endswith("0.0001 m deep")
    assert_allclose(point_in(first), [0.01, 0.02, 0.02], atol=1e-3)
    assert not found.overflows


def test_a_list_that_overflows_on_the_way_is_named_with_its_cure():
    """The ball lands on more obstacles at once than the list has room for."""
    pebbles = Contact([Sphere([0.3, -0.2 + 1e-6 * k, -0.05], 0.05) for k in range(30)])
    start = SystemState(0.0, np.array([0.01, 0.0]))
    with pytest.raises(RuntimeError, match=r"t = 0\.04.*overflowed.*higher `resolution`"):
        BALL.rollout_to(start, t1=0.1, loads=pebbles, max_steps=2000)
