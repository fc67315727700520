"""The names of a robot's numbers, as `fit`, `robot.get` and `robot.set` take them.

A name is a field, with as much of its path as makes it unique, and perhaps an index:
`"young_modulus"`, `"actuators[0].intercept"`, `"reference_strain[:, 1:3]"`.
"""

import difflib
import re
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from soromox._base.checks import check_type, is_traced

if TYPE_CHECKING:
    from soromox.systems.base._robot import SoftRobot

__all__ = ["Keys", "Location", "Setup", "full_name", "locate"]

Keys = tuple[Any, ...]  # JAX's path from the root of a pytree to one of its nodes


class Setup(NamedTuple):
    """Everything that has a name. The mounting is a position, and a turn from the robot's own.

    Only a fit has the last two: a turn of the base together with gravity, and the motions' delays.
    """

    robot: "SoftRobot"
    markers: PyTree
    base_position: Float[Array | np.ndarray, " world"]
    base_rotation: Float[Array | np.ndarray, "..."]
    camera_rotation: PyTree = ()
    delay: PyTree = ()

    @staticmethod
    def of(robot: "SoftRobot", markers: PyTree = ()) -> "Setup":
        pose = robot.base_pose if is_traced(robot.base_pose) else np.asarray(robot.base_pose)
        if robot.is_planar:
            return Setup(robot, markers, pose[..., 1:], np.zeros(()))
        return Setup(robot, markers, pose[..., 4:], np.zeros(3))

    def base_pose(self) -> Float[Array | np.ndarray, " pose"]:
        """The robot's base pose, moved to `base_position` and turned by `base_rotation`."""
        traced = is_traced(self.robot.base_pose, self.base_position, self.base_rotation)
        xp: Any = jnp if traced else np
        pose, turn = xp.asarray(self.robot.base_pose), xp.asarray(self.base_rotation)
        if self.robot.is_planar:
            return xp.concatenate([pose[:1] + turn, self.base_position])
        # The turn is the quaternion (w, v), which multiplies that of the pose from the left.
        square = turn @ turn
        half = xp.sqrt(xp.where(square > 0, square, 1.0)) / 2
        w = xp.where(square > 0, xp.cos(half), 1.0)
        v = turn / 2 * xp.where(square > 0, xp.sin(half) / half, 1.0)
        vector = w * pose[1:4] + pose[0] * v + xp.cross(v, pose[1:4])
        return xp.concatenate([(w * pose[0] - v @ pose[1:4])[None], vector, self.base_position])


class Location(NamedTuple):
    """What a name selects in a `Setup`.

    Attributes:
        path: The name without its index.
        keys: The way from the setup to the array.
        array: The whole array, or None if the field is optional and not set.
        shape: The shape in which the index reads the array.
        places: The position of each selected entry in the flattened array.
    """

    path: str
    keys: Keys
    array: Any
    shape: tuple[int, ...]
    places: Int[np.ndarray, "..."]

    @property
    def field(self) -> str:
        return full_name(self.keys).rpartition(".")[2]


def locate(setup: Setup, name: str) -> Location:
    """Find a name. One that is unknown or ambiguous raises a `ValueError` that lists the others."""
    check_type("name", name, str)
    path, index = _split(name)
    keys, array = _find(setup, path)
    if array is None:
        if index:
            raise ValueError(f"{path!r} is not set in this robot, so {name!r} selects nothing.")
        return Location(path, keys, None, (), np.zeros(0, int))
    shape = np.shape(array)
    if full_name(keys).endswith("reference_strain") and len(shape) == 1 and len(index) == 2:
        # A rod may store the strains of all its segments in one row.
        strains = 3 if setup.robot.is_planar else 6
        shape = (shape[0] // strains, strains)
    try:
        places = np.asarray(np.arange(np.size(array)).reshape(shape)[index])
    except IndexError as error:
        raise IndexError(f"In {name!r}, `{path}` has shape {shape}: {error}.") from None
    return Location(path, keys, array, shape, places)


def full_name(keys: Keys) -> str:
    """The name of the array at the end of `keys`, with every step of its path."""
    return ".".join(_steps(jax.tree_util.keystr(keys)))


def _steps(path: str) -> list[str]:
    steps = [re.sub(r"^_law$", "effort_model", step) for step in re.split(r"[./]", path)]
    return [step for step in steps if step not in ("", "robot", "params", "parts", "model")]


def _split(name: str) -> tuple[str, tuple[int | slice, ...]]:
    """A name's path, and its index of integers and slices."""
    match = re.fullmatch(r"(.*)\[([^\[]*)\]", name)
    if match is None:
        return name, ()
    try:
        parts = [[int(x) if x.strip() else None for x in p.split(":")] for p in match[2].split(",")]
        return match[1], tuple(slice(*p) if len(p) > 1 else int(p[0]) for p in parts)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ValueError(f"The index in {name!r} must be made of integers and slices.") from None


def _find(setup: Setup, path: str) -> tuple[Keys, Any]:
    """The field that a path means, and its value. Fields that are set take precedence."""
    wanted = _steps(path)

    def matches(name: str) -> bool:
        """Whether the path ends like the name, and leaves out only steps on the way there."""
        steps = name.split(".")
        remaining = iter(steps)
        return steps[-1:] == wanted[-1:] and all(step in remaining for step in wanted)

    fields = jax.tree.leaves_with_path(setup, is_leaf=lambda node: node is None)
    known = {full_name(keys): (keys, x) for keys, x in fields if eqx.is_inexact_array(x)}
    unset = {full_name(keys): (keys, x) for keys, x in fields if x is None}
    # An actuator without a law stores None for it, but a law is not a number.
    unset = {name: field for name, field in unset.items() if not name.endswith("effort_model")}
    exact = ".".join(wanted)
    for candidates in (known, unset):
        found = [exact] if exact in candidates else list(filter(matches, candidates))
        if len(found) == 1:
            return candidates[found[0]]
        if found:
            raise ValueError(f"{path!r} is ambiguous: it could be {' or '.join(map(repr, found))}.")
    close = difflib.get_close_matches(path, {*known, *(n.split(".")[-1] for n in known)}, 1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ValueError(f"There is no parameter {path!r}.{hint} There are: {', '.join(known)}.")
