"""The JAX functions that become C functions: those of every robot, and the user's own."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from soromox.systems import DiscreteModel, SoftRobot, SystemState
from soromox.systems.interface import has_arc_length, model_of, tip_position

__all__ = ["Routine", "in_double", "robot_routines", "routine_of", "tip_in_space", "user_routines"]


class Routine(NamedTuple):
    """`arguments` holds an example of each, by its name. Without `results`, they are numbered."""

    name: str
    summary: str
    function: Callable
    arguments: dict[str, PyTree]
    results: Sequence[str] | None


def in_double(tree: PyTree) -> PyTree:
    """With all its floats in double precision. Call it with `jax_enable_x64` on."""
    widen = lambda x: jnp.asarray(x, float) if eqx.is_inexact_array(x) else x
    return jax.tree.map(widen, tree)


def routine_of(robot: SoftRobot, name: str, summary: str, f: Callable, *results: str) -> Routine:
    """The examples of its arguments follow from their names: `q` is the coordinates, and so on."""
    t, q, y, u = 0.0, *map(np.zeros, (robot.num_dofs, robot.state_size, robot.num_actuators))
    known = dict(t=t, dt=1.0, s=0.0, q=q, qd=q, y=y, u=u, state=SystemState(t, y, u))
    needed = [p.name for p in inspect.signature(f).parameters.values() if p.default is p.empty]
    if unknown := [argument for argument in needed if argument not in known]:
        raise TypeError(
            f"The size of the argument `{unknown[0]}` of {name!r} is not known. Give examples, as "
            f"in `functions={{{name!r}: (function, (example, ...))}}`, or call the arguments "
            f"{', '.join(known)}."
        )
    return Routine(name, summary, f, {key: known[key] for key in needed}, results or None)


def tip_in_space(robot: SoftRobot, q: Array) -> Array:
    return jnp.pad(tip_position(robot, q), (0, int(robot.is_planar)))


def robot_routines(model: DiscreteModel, robot: SoftRobot) -> list[Routine]:
    rest = np.asarray(robot.rest_state().y), np.asarray(robot.rest_input())
    pose = "[theta, x, y]" if robot.is_planar else "a homogeneous matrix"
    if has_arc_length(robot):
        where = "at the arc length s"
        poses: Callable = lambda q, s: robot.forward_kinematics(q, s)
        jacobians: Callable = lambda q, s: robot.jacobian(q, s)
    else:
        where = "at the end of each segment, or without a rod at each body"
        poses = lambda q: robot.forward_kinematics_tips(q)
        jacobians = lambda q: robot.jacobian_tips(q)
    # fmt: off
    table: list[tuple] = [
        ("rest_state", "The state and the input to start from.",
         lambda: rest, "y", "u"),
        ("step", "The state one time step after t, with the input u held. A failure gives NaN.",
         lambda t, y, u: model.step(SystemState(t, y), u).y, "y_next"),
        ("forward_dynamics", "The rate of the state, under the input u and the loads.",
         lambda t, y, u: model_of(robot, model.loads).vector_field(t, y, u), "y_rate"),
        ("tip_position", "[x, y, z] of the tip in the world.",
         lambda q: tip_in_space(robot, q), "position"),
        ("forward_kinematics", f"The pose in the world {where}: {pose}.",
         poses, "pose"),
        ("jacobian", f"From qd to the angular and linear velocity in world axes, {where}.",
         jacobians, "J"),
        ("dynamics_terms", "M, C qd and G, of M qdd + C qd + G + tau_el + D qd = tau_u.",
         lambda q, qd: robot.dynamics_terms(q, qd), "M", "C_qd", "G"),
        ("elastic_force", "tau_el, of the body and its passive elements.",
         lambda q: robot.elastic_force(q), "tau_el"),
        ("damping_matrix", "D, of the body and its passive elements.",
         lambda q: robot.damping_matrix(q), "D"),
        ("actuation_matrix", "From the actuators' efforts to generalized forces.",
         lambda q: robot.actuation_matrix(q), "A"),
        ("actuation_force", "tau_u, with the actuators' own states steady.",
         lambda q, u, qd: robot.actuation_force(q, u, qd), "tau_u"),
    ]
    # fmt: on
    return [routine_of(robot, *row) for row in table]


def user_routines(robot: SoftRobot, functions: Any) -> Iterator[Routine]:
    if functions is not None and not isinstance(functions, Mapping):
        raise TypeError(
            f"`functions` must be a dict from names to functions; got {type(functions).__name__}."
        )
    for name, given in (functions or {}).items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
            raise ValueError(
                f"A name in `functions` must be made of ASCII letters, digits and underscores, and "
                f"start with a letter; got {name!r}."
            )
        summary = "A function that was exported with the robot."
        if callable(given):
            yield routine_of(robot, name, summary, given)
        elif isinstance(given, tuple | list) and len(given) == 2 and callable(given[0]):
            function, examples = given
            examples = examples if type(examples) in (tuple, list) else (examples,)
            arguments = {str(k): example for k, example in enumerate(in_double(examples))}
            yield Routine(name, summary, function, arguments, None)
        else:
            raise TypeError(
                f"`functions[{name!r}]` must be a function, or a pair of one and a tuple with an "
                f"example of each argument; got {type(given).__name__}."
            )
