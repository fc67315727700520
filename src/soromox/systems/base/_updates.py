"""The checks that a robot passes when it is built, and when its params or components change."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import equinox as eqx
import numpy as np

from soromox._base.checks import check_type
from soromox._base.params import copy_with
from soromox.systems.description._fields import as_integer
from soromox.systems.description._point_mass import kept_on_backbone

if TYPE_CHECKING:
    from soromox.systems.base._robot import SoftRobot

__all__ = [
    "as_components",
    "check_params",
    "component_at",
    "with_bodies_of",
    "with_component",
    "with_params",
]

Robot = TypeVar("Robot", bound="SoftRobot")


def check_params(robot: "SoftRobot", params: Any) -> None:
    """Refuse params that do not suit the robot's family, or its `structure` if it has one."""
    check_type("params", params, robot._params_class)
    if hasattr(robot, "structure"):
        params.validate_for_update_against_structure(robot.structure)
    else:
        params.validate_for_update()


def with_params(robot: Robot, params: Any) -> Robot:
    check_type("params", params, robot._params_class)
    params.validate_structure()
    old = robot._fixed_sizes(robot.params)
    for name, size in robot._fixed_sizes(params).items():
        if size != old[name]:
            raise ValueError(
                f"An update cannot change the number of {name} from {old[name]} to {size}. "
                "The robot has to be constructed anew: reconstruct it from the new params."
            )
    check_params(robot, params)
    updated = copy_with(robot, params=params)
    if not robot.masses:
        return updated
    return copy_with(updated, masses=kept_on_backbone(robot.masses, updated.segment_length))


def with_bodies_of(robot: Robot, other: Robot) -> Robot:
    """The robot with the body params of a like one, checked, and with what follows from them."""
    return robot._with_bodies_of(other)


def component_at(robot: "SoftRobot", field: str, index: int) -> Any:
    """One of its `actuators` or `passive_elements`."""
    components = getattr(robot, field)
    if not 0 <= as_integer("index", np.asarray(index)[()]) < len(components):
        raise IndexError(
            f"`index` counts components from 0, and this robot has {len(components)} in "
            f"`{field}`; got {index}."
        )
    return components[index]


def with_component(robot: Robot, field: str, index: int, component: Any) -> Robot:
    old = getattr(robot, field)
    robot = copy_with(robot, **{field: (*old[:index], component, *old[index + 1 :])})
    component.validate_for_robot(robot)
    return robot


def as_components(name: str, given: Any, kind: type) -> tuple:
    """None, one or several as a tuple, all of which must be of that kind."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str | eqx.Module)
    components = () if given is None else tuple(given) if is_several else (given,)
    for component in components:
        if not isinstance(component, kind):
            raise TypeError(
                f"`{name}` must be one {kind.__name__} or a sequence of them; "
                f"got {type(component).__name__}."
            )
    return components
