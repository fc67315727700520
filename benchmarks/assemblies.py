"""Assemblies: against their only part, against fewer fingers or loops, and against Pinocchio."""

import time
import warnings
from collections.abc import Callable
from importlib.metadata import distribution

import jax
import numpy as np

from .costs import compare
from .evaluations import mean_rate
from .robots import DURATION, Robot
from .rollouts import time_default
from .timing import best_time, measure

# Of the package example-robot-data. All are taken with a fixed base.
URDF_FILES = {
    "ur5": "ur_description/urdf/ur5_robot.urdf",
    "solo12": "solo_description/robots/solo12.urdf",
    "allegro": "allegro_hand_description/urdf/allegro_right_hand.urdf",
    "talos": "talos_data/robots/talos_reduced.urdf",
}
FINGERS = 3, 30
PLATE_MASS = 0.01  # kg for each finger
EVALUATIONS = 1000
PLATFORM_POSES = 100


def one_part(robot: Robot) -> dict:
    from soromox.systems import Assembly, Part

    alone = Assembly([Part("rod", robot.model)])
    rollout = lambda u: alone.rollout_to(alone.rest_state(), u, t1=DURATION).y
    return compare(measure(rollout, robot.u), time_default(robot))


def hands() -> dict:
    """Every finger is pulled with 2 N. The last round's compile times have no first-use costs."""
    from soromox import presets

    def time_hand(count):
        hand = presets.hand(count)
        start = hand.rest_state()
        return measure(lambda u: hand.rollout_to(start, u, t1=DURATION).y, np.r_[0, [2.0] * count])

    time_hand(2)
    few, many = map(time_hand, FINGERS)
    return compare(many, few) | {"compiles": [many["compile"], few["compile"]]}


def platform() -> dict:
    """The mean over a path on which the legs move by up to 1 mm from one pose to the next.

    The time of compiling is that of the first plain call, which finds the first pose.
    """
    from soromox import presets
    from soromox.analysis import static_equilibrium

    robot = presets.stewart_gough_platform()
    phases = np.linspace(0, 2 * np.pi, PLATFORM_POSES + 1)[:, None] + np.radians(
        [0, 0, 120, 120, 240, 240]
    )
    us = 0.016 * np.sin(phases)

    def follow(q, us):
        def solve(q, u):
            q = static_equilibrium(robot, u, q0=q).q
            return q, q

        return jax.lax.scan(solve, q, us)[1]

    began = time.perf_counter()
    first = np.asarray(static_equilibrium(robot, us[0]).q)
    compiling = time.perf_counter() - began
    return measure(follow, first, us[1:], evaluations=PLATFORM_POSES) | {"compile": compiling}


def _hand_with_plate(count: int):
    """A hand whose fingertips are pinned to one free plate, which makes a loop of each finger."""
    from soromox import presets
    from soromox.environment import Box
    from soromox.systems import Assembly, JointSpec, LoopJoint, Part, RigidBody, Site

    hand, centre = presets.hand(count), np.array([0, 0, 0.1])
    body = RigidBody(Box([0, 0, 0], [0.05, 0.05, 0.002]), mass=PLATE_MASS * count)
    plate = Part("plate", body, on=Site("world", position=centre), joint=JointSpec.free())
    tips = [Site(f"finger_{index}") for index in range(count)]
    places = [hand.forward_kinematics(np.zeros(hand.num_dofs), tip)[:3, 3] for tip in tips]
    pins = [
        LoopJoint(tip, Site("plate", position=place - centre), JointSpec.spherical())
        for tip, place in zip(tips, places, strict=True)
    ]
    return Assembly([*hand.parts, plate], loops=pins)


def _more_loops(program: Callable) -> dict:
    """Time `program(robot)`, a function of the input. The tensions vary round the hand."""

    def time_with(count):
        tensions = 1.0 + 0.5 * np.cos(2 * np.pi * np.arange(count) / count)
        return measure(program(_hand_with_plate(count)), np.r_[0, tensions])

    few, many = map(time_with, FINGERS)
    return compare(many, few)


def loops_statics() -> dict:
    from soromox.analysis import static_equilibrium

    return _more_loops(lambda robot: lambda u: static_equilibrium(robot, u).q)


def loops_rollout() -> dict:
    from soromox.systems import SystemState

    def program(robot):
        start = SystemState(0.0, np.zeros(robot.state_size))
        return lambda u: robot.rollout_to(start, u, t1=1.0).y

    return _more_loops(program)


def _urdf(name: str) -> str:
    share = distribution("example-robot-data").locate_file("cmeel.prefix/share")
    return str(share / "example-robot-data" / "robots" / URDF_FILES[name])


def _state(links: list[str], lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, ...]:
    """q within the limits, q̇, and the order that sorts the joints by the names of their links."""
    order = np.argsort(links)
    shares, qd = np.random.default_rng(0).uniform(0.2, 0.8, (2, len(links)))[:, np.argsort(order)]
    return lower + shares * (upper - lower), qd, order


def our_tree(name: str) -> dict:
    from soromox.systems import Assembly

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of inertias that no real body has
        robot = Assembly.from_urdf(_urdf(name))
    joints = [part for part in robot.parts if part.joint.type != "fixed"]
    q, qd, order = _state([x.name for x in joints], *np.hstack([x.limits for x in joints]))
    y, u = np.concatenate([q, qd]), np.zeros(len(q))
    scan = lambda y, u: mean_rate(robot, y, u, EVALUATIONS)
    measured = measure(scan, y, u, evaluations=EVALUATIONS)
    return measured | {"result": robot.forward_dynamics(0.0, y)[len(q) :][order]}


def pinocchio_tree(name: str) -> dict:
    import pinocchio as pin

    model = pin.buildModelFromUrdf(_urdf(name))
    link_of = {
        frame.parentJoint: frame.name
        for frame in list(model.frames)[::-1]
        if frame.type == pin.BODY
    }
    links = [link_of[joint] for joint in range(1, model.njoints)]
    q, qd, order = _state(links, model.lowerPositionLimit, model.upperPositionLimit)
    inputs, data, pool = (q, qd, -model.damping * qd), model.createData(), pin.ModelPool(model, 1)
    columns = [np.asfortranarray(np.tile(x[:, None], EVALUATIONS)) for x in inputs]
    looped, _ = best_time(lambda: pin.abaInParallel(1, pool, *columns))
    called, qdd = best_time(lambda: [pin.aba(model, data, *inputs) for _ in range(EVALUATIONS)][-1])
    return {"seconds": min(looped, called) / EVALUATIONS, "result": qdd[order]}
