"""What a feature costs: each function times our code with it and without it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .robots import DURATION, LENGTH, RADIUS, SAVE_DT, Robot
from .rollouts import from_rest, time_default
from .timing import measure

TIP_FORCE = (0.0, 0.5, -1.0)  # N
TENDON_STIFFNESS = 1e6  # N/m, that of a steel cable
FRICTION = 0.5
FAR = 10.0  # m
CONTROL_DT = 0.02  # s
NETWORK_BATCH, NETWORK_WIDTH, NETWORK_DEPTH = 16, 16, 2
NETWORK_SCALE = 1e-3  # It keeps the network's force well below that of the tendons.


def compare(measured: dict, reference: dict) -> dict:
    """The times of two measurements. A failed solve can be quick, so it must not count."""
    results = jax.tree.leaves([measured["result"], reference["result"]])
    if not all(np.isfinite(result).all() for result in results):
        raise RuntimeError("A result is not finite.")
    return {"seconds": measured["seconds"], "reference": reference["seconds"]}


def _time_loaded(robot: Robot, load) -> dict:
    _ = robot.model  # built here, since it cannot be under tracing
    return measure(lambda u: from_rest(robot, u, loads=load), robot.u)


def point_load(robot: Robot) -> dict:
    from soromox.environment import PointLoad

    return compare(_time_loaded(robot, PointLoad(LENGTH, TIP_FORCE)), time_default(robot))


def network_gradient(robot: Robot) -> dict:
    """A batch's loss under a neural network as a load, and its gradient by the weights.

    The network maps the state to a generalized force. The members differ in their tensions.
    """
    from soromox.environment import Load

    class Learned(Load):
        network: eqx.nn.MLP

        def __call__(self, robot, t, q, qd):
            return NETWORK_SCALE * self.network(jnp.concatenate([q, qd]))

    sizes = 2 * robot.dofs, robot.dofs, NETWORK_WIDTH, NETWORK_DEPTH
    load = Learned(eqx.nn.MLP(*sizes, activation=jnp.tanh, key=jax.random.key(0)))
    weights, structure = eqx.partition(load, eqx.is_array)
    inputs = np.outer(np.linspace(0.5, 1.0, NETWORK_BATCH), robot.u)

    def loss(weights, inputs):
        rollout = lambda u: from_rest(robot, u, loads=eqx.combine(weights, structure))
        return jnp.mean(jax.vmap(rollout)(inputs)[..., : robot.dofs] ** 2)

    return compare(measure(jax.grad(loss), weights, inputs), measure(loss, weights, inputs))


def far_contact(robot: Robot) -> dict:
    """A floor, a ball and the rod's own body are all looked for, and nothing ever touches."""
    from soromox.environment import Contact, Plane, Sphere

    obstacles = [Plane([0, 0, -FAR], [0, 0, 1]), Sphere([FAR, 0, 0], RADIUS)]
    contact = Contact(obstacles, friction=FRICTION, self_contact=True)
    return compare(_time_loaded(robot, contact), time_default(robot))


def floor(robot: Robot, segments: int) -> dict:
    """The tendons drag the rod over a floor, beside the same rod cut into `segments`.

    Both have four cells a segment. By default the shorter chain would get more, and so be slower.
    """
    from soromox.environment import Contact, Plane

    contact = Contact(Plane([0, 0, -RADIUS], [0, 0, 1]), friction=FRICTION, resolution=4)
    coarse = replace(robot, segments=segments)
    return compare(_time_loaded(robot, contact), _time_loaded(coarse, contact))


def wound_tendons(robot: Robot) -> dict:
    """Either kind takes the rod smoothly from its rest under half the tensions to that under all.

    The winches take in the lengths that give those tensions at those two rests.
    """
    from soromox.analysis import static_equilibrium
    from soromox.systems import SystemState

    ideal, wound = robot.model, replace(robot, tendon_stiffness=TENDON_STIFFNESS).model
    tensions = np.outer([0.5, 1.0], robot.u)
    rests = [static_equilibrium(ideal, tension).q for tension in tensions]
    straight = ideal.actuator_coordinates(np.zeros(robot.dofs))
    shortening = np.array([ideal.actuator_coordinates(q) - straight for q in rests])
    lengths = shortening + tensions / TENDON_STIFFNESS
    for q, length, tension in zip(rests, lengths, tensions, strict=True):
        np.testing.assert_allclose(wound.actuator_efforts(q, length), tension, atol=1e-3)
    start = SystemState(0.0, np.concatenate([rests[0], np.zeros(robot.dofs)]))

    def time_ramp(model, inputs):
        def rollout(first, last):
            u = lambda t: first + (last - first) * jnp.tanh(2 * t) ** 2
            return model.rollout_to(start, u, t1=DURATION, save_dt=SAVE_DT).y

        return measure(rollout, *inputs)

    return compare(time_ramp(wound, lengths), time_ramp(ideal, tensions))


def linearize(robot: Robot) -> dict:
    """The mean over the states of the rollout's first second, which are bent and moving."""
    from soromox.systems import SystemState

    model = robot.model.discretize(CONTROL_DT)
    states = time_default(robot)["result"][1 : 1 + round(1.0 / SAVE_DT)]

    def time_each(method):
        scan = lambda ys, u: jax.lax.map(lambda y: method(SystemState(0.0, y), u), ys)
        return measure(scan, states, robot.u, evaluations=len(states))

    return compare(time_each(model.linearize), time_each(lambda state, u: model.step(state, u).y))


def one_more_segment(robot: Robot, time: Callable[[Robot], dict]) -> dict:
    """The time per segment of the same rod cut into one more, beside that of `robot`."""

    def per_segment(rod):
        _ = rod.model  # built here, since it cannot be under tracing
        measured = time(rod)
        return measured | {"seconds": measured["seconds"] / rod.segments}

    return compare(per_segment(replace(robot, segments=robot.segments + 1)), per_segment(robot))


def far_objects(count: int = 4) -> dict:
    """A hand curls its fingers, while balls float far from it and from each other."""
    from soromox import presets
    from soromox.environment import Contact, Sphere
    from soromox.systems import JointSpec, Part, RigidBody, Site

    ball, free = RigidBody(Sphere([0, 0, 0], 0.025), mass=0.02), JointSpec.free()
    sites = [Site("world", position=[1 + index, 0, 0]) for index in range(count)]
    balls = [Part(f"ball_{index}", ball, on=on, joint=free) for index, on in enumerate(sites)]
    robot = presets.hand().with_parts(*balls).update_params(gravity=[0, 0, 0])
    start, u = robot.rest_state(), np.array([0, 1.0, 1, 1])
    timed = lambda loads: measure(
        lambda u: robot.rollout_to(start, u, t1=DURATION, loads=loads).y, u
    )
    contact = partial(Contact, friction=FRICTION, self_contact=True)
    names = ["palm", "finger_0", "finger_1", "finger_2", *(ball.name for ball in balls)]
    ignored = [(ball.name, name) for ball in balls for name in names]
    return compare(timed(contact()), timed(contact(ignore=ignored)))
