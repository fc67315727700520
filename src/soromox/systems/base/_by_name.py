"""Reading and changing a robot's numbers by their names."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import GetAttrKey
from jaxtyping import Array, ArrayLike, Float

from soromox._base.checks import as_float, as_numbers, broadcast, is_traced
from soromox._base.params import BaseSystemParams, copy_with
from soromox.actuation import Actuator, PassiveElement
from soromox.actuation.interface import check_law
from soromox.mechanics.interface import body_of, has_body
from soromox.systems.base._names import Keys, Location, Setup, locate
from soromox.systems.description._point_mass import PointMass, check_payload

if TYPE_CHECKING:
    from soromox.systems.base._robot import SoftRobot

__all__ = ["get_by_name", "set_by_name"]

Robot = TypeVar("Robot", bound="SoftRobot")
Changes = dict[Keys, Array]  # new arrays, by the way to each from some node


def get_by_name(robot: "SoftRobot", name: str) -> Float[Array, "..."]:
    location = locate(Setup.of(robot), name)
    if location.array is None:
        raise ValueError(f"{name!r} is not set in this robot. Give it a value with `set`.")
    return as_float(name, as_numbers(name, location.array).ravel()[location.places])


def set_by_name(robot: Robot, values: Mapping[str, ArrayLike]) -> Robot:
    if not isinstance(values, Mapping):
        raise TypeError(
            "`values` must be a dict of names and values, such as {'density': 1100.0}; "
            f"got {type(values).__name__}."
        )
    setup = Setup.of(robot)
    changes: Changes = {}
    for name, value in values.items():
        location = locate(setup, name)
        array = changes.get(location.keys, location.array)
        changes[location.keys] = _written(array, location, name, value)

    of_robot = _below(changes, "robot")
    of_body = _below(of_robot, "params")
    if mounting := {keys[0].name: array for keys, array in changes.items() if len(keys) == 1}:
        base_pose = (GetAttrKey("base_pose"),)
        if base_pose in of_body:
            raise ValueError(
                "`values` must give either 'base_pose', or 'base_position' and 'base_rotation'; "
                "got both kinds."
            )
        of_body[base_pose] = as_float("base_pose", setup._replace(**mounting).base_pose())  # type: ignore[arg-type]
    of_robot |= {(GetAttrKey("params"), *keys): array for keys, array in of_body.items()}
    return _updated_robot(robot, of_robot)


def _updated_robot(robot: Robot, of_robot: Changes) -> Robot:
    # A family may derive its actuators from its body, so the body goes first.
    if of_body := _below(of_robot, "params"):
        robot = robot.with_params(_updated(robot.params, of_body))
    for field in ("actuators", "passive_elements", "masses"):
        if of_field := _below(of_robot, field):
            robot = copy_with(robot, **{field: _updated(getattr(robot, field), of_field)})
            for index in {keys[0].idx for keys in of_field}:
                _check_on(robot, getattr(robot, field)[index])
            of_robot = {keys: x for keys, x in of_robot.items() if keys[0].name != field}
    # What is left are an assembly's parts, and the fields that a user's subclass has added.
    others = {keys: x for keys, x in of_robot.items() if keys[0].name != "params"}
    robot = _with_children_updated(robot, others) if others else robot
    return robot.with_parts() if others and body_of(robot).has_parts else robot  # type: ignore[union-attr]


def _written(array: Any, location: Location, name: str, value: ArrayLike) -> Array:
    """A copy of `array` with `value` in the selected places."""
    numbers, places = as_numbers(name, value), location.places
    if location.array is None:
        return as_float(name, numbers)
    xp: Any = jnp if is_traced(array, numbers) else np
    try:
        numbers = xp.broadcast_to(numbers, places.shape)
    except ValueError:
        raise ValueError(
            f"The value of {name!r} must have shape {places.shape}, or broadcast to it; "
            f"got {numbers.shape}."
        ) from None
    if xp is np:
        flat: Any = np.array(array, float).ravel()
        flat[places] = numbers
    else:
        flat = jnp.ravel(array).at[places].set(as_float(name, numbers))
    return as_float(name, flat.reshape(np.shape(array)))


def _below(changes: Changes, field: str) -> Changes:
    """The changes inside one field, by the way to each from that field."""
    return {keys[1:]: array for keys, array in changes.items() if keys[0] == GetAttrKey(field)}


def _updated(node: Any, changes: Changes) -> Any:
    """`node` with these changes, each level made by the method that checks it."""
    if not changes:
        return node
    if () in changes:
        return changes[()]
    if has_body(node):
        return _updated_robot(cast("SoftRobot", node), changes)
    return _with_children_updated(node, changes)


def _with_children_updated(node: Any, changes: Changes) -> Any:
    children, structure = jax.tree.flatten_with_path(node, is_leaf=lambda x: x is not node)
    new = {}
    for (key,), child in children:
        if inside := {keys[1:]: array for keys, array in changes.items() if keys[0] == key}:
            new[key] = _updated(child, inside)
            channels = getattr(node, "transmission", node)
            if child is None and hasattr(channels, "num_channels"):
                new[key] = broadcast(key.name, new[key], channels.num_channels)
    fields = {key.name: child for key, child in new.items() if isinstance(key, GetAttrKey)}
    if isinstance(node, BaseSystemParams):
        return node.replace(**fields)
    if isinstance(node, PointMass):
        return PointMass(**{key.name: child for (key,), child in children} | fields)
    if isinstance(node, Actuator | PassiveElement) and "params" in fields:
        return copy_with(node.with_params(fields.pop("params")), **fields)
    node = jax.tree.unflatten(structure, [new.get(key, child) for (key,), child in children])
    if hasattr(node, "_check_values"):
        node._check_values()
    return node


def _check_on(robot: "SoftRobot", part: Actuator | PassiveElement | PointMass) -> None:
    if isinstance(part, PointMass):
        check_payload(robot, part)
        return
    part.validate_for_robot(robot)
    if isinstance(part, Actuator):
        check_law(part)
