"""From the names of parameters to a vector θ, and from θ back to a robot, markers and delays.

θ is zero at the start. An entry that has to stay positive is its first value times exp θ, and any
other is its first value plus θ.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from soromox._base import checks
from soromox._base.params import copy_with
from soromox.actuation import Actuator, PassiveElement
from soromox.analysis.fitting._measurements import Markers, MeasuredMotion, Measurements
from soromox.geometry.rotations import rotation_vector_to_matrix
from soromox.native.interface import original_places
from soromox.systems import SoftRobot
from soromox.systems.interface import Location, Setup, locate, with_bodies_of

__all__ = ["Parameter"]

Index = tuple[int, ...]  # of one entry of an array

# Fields by how their names end. Of a matrix, only the diagonal is positive.
_POSITIVE = re.compile(
    r"(?<!center_of_mass_)(length|radius|density|modulus|mass|(?<!bending_shear_)stiffness|damping"
    r"|damping_coefficient|damping_matrix|time_constant|thickness|area|inertia|armature|num_turns"
    r"|distance|dimension|shear_factor|strengths|times|wall_compliance|pretension"
    r"|_initial|_final)$|center_of_mass_inertia$"
)
_SYMMETRIC = re.compile(r"(joint_stiffness|joint_damping|damping_matrix|inertia)$")
_ACROSS = ("intercept", "slope")  # their x entries are always zero
_POSES = {
    "base_pose": ("base_position", "base_rotation"),
    "camera_pose": ("base_position", "camera_rotation"),
}
_LIMITS = {"poisson_ratio": (-0.999, 0.5), "friction": (0.0, np.inf)}


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A parameter to fit, with more to say about it than its name.

    Attributes:
        name: A field, with enough of its path to be unique, and perhaps an index:
            `"young_modulus"`, `"reference_strain[0, 1:3]"`, `"actuators[0].intercept"`.
        shared: Whether its entries change together: positive ones by a factor, others by a shift.
        bounds: The least and the greatest value. Either may be None.
        spread: The standard deviation of what is known beforehand about the starting value.
    """

    name: str
    _: dataclasses.KW_ONLY
    shared: bool = False
    bounds: tuple[ArrayLike | None, ArrayLike | None] = (None, None)
    spread: ArrayLike | None = None

    def __post_init__(self) -> None:
        checks.check_type("name", self.name, str)
        checks.check_type("shared", self.shared, bool)
        if not isinstance(self.bounds, tuple | list) or len(self.bounds) != 2:
            raise ValueError(f"`bounds` must be a pair (least, greatest); got {self.bounds!r}.")
        if self.spread is not None:
            checks.check_positive("spread", checks.as_numbers("spread", self.spread))


class Change(eqx.Module):
    """How the entries of one leaf of a `Setup` follow θ."""

    leaf: int = eqx.field(static=True)
    source: Any  # for each entry, its place in θ, or −1
    logarithmic: Any  # for each entry


def setup_of(robot: SoftRobot, markers: Markers, data: Sequence[Measurements]) -> Setup:
    """With a delay for each motion. That of a single motion is a scalar."""
    setup = Setup.of(robot, markers)
    delays = np.array([part.delay for part in data if isinstance(part, MeasuredMotion)], float)
    delay = () if not len(delays) else delays.reshape(()) if len(delays) == 1 else delays
    return setup._replace(camera_rotation=np.zeros_like(setup.base_rotation), delay=delay)


def changed(
    setup: Setup, changes: tuple[Change, ...], theta: Any
) -> tuple[SoftRobot, Markers, Any]:
    """The robot, its markers and the delays at θ.

    If θ is concrete, an invalid robot raises `ValueError`.
    """
    xp: Any = jnp if checks.is_traced(setup, theta) else np
    leaves, places = jax.tree.leaves(setup), original_places(setup)
    new = {
        places[c.leaf]: checks.as_float("θ", value(leaves[places[c.leaf]], c, theta, xp))
        for c in changes
    }
    put = lambda tree: jax.tree.unflatten(
        jax.tree.structure(setup),
        [new.get(k, leaf) for k, leaf in enumerate(jax.tree.leaves(tree))],
    )
    moved = put(setup)
    bodies = moved.robot
    fields = {
        keys[0].name for k, (keys, _) in enumerate(jax.tree.leaves_with_path(setup)) if k in new
    }
    if fields & {"base_position", "base_rotation"}:
        bodies = _with_params(bodies, base_pose=moved.base_pose())
    if "camera_rotation" in fields:
        bodies = _turned_with_gravity(bodies, moved.camera_rotation)
    # A family may derive its actuators from its body, so the body goes first.
    robot, markers, *_ = put(setup._replace(robot=with_bodies_of(setup.robot, bodies)))
    is_component = lambda node: isinstance(node, Actuator | PassiveElement)
    for component in filter(is_component, jax.tree.leaves(robot, is_leaf=is_component)):
        component.params.validate_for_update()

    def carried(part: Any, first: Any) -> Any:
        """What sat at the tip stays there if the length changes, and nothing falls off."""
        if not eqx.is_array(part.s):  # A site without an arc length follows the tip by itself.
            return part
        at_tip = first.s >= setup.robot.length * (1 - 1e-6)
        s = jnp.where(at_tip, part.s * (robot.length / setup.robot.length), part.s)
        return copy_with(part, s=jnp.where(s > robot.length * (1 + 1e-6), robot.length, s))

    masses = tuple(map(carried, robot.masses, setup.robot.masses))
    markers = markers and carried(markers, setup.markers)  # A filter has none.
    return copy_with(robot, masses=masses), markers, moved.delay


def _with_params(robot: SoftRobot, **fields: Any) -> SoftRobot:
    converted = {name: checks.as_float(name, numbers) for name, numbers in fields.items()}
    return copy_with(robot, params=copy_with(robot.params, **converted))


def _turned_with_gravity(robot: SoftRobot, turn: Any) -> SoftRobot:
    """About its base, by a rotation vector in world axes, or by an angle in the plane."""
    gravity = robot.params.gravity
    vector = jnp.append(jnp.zeros(2), turn) if robot.is_planar else turn
    R = rotation_vector_to_matrix(vector)[: len(gravity), : len(gravity)]
    pose = Setup.of(robot)._replace(base_rotation=turn).base_pose()
    return _with_params(robot, base_pose=pose, gravity=R @ gravity)


def value(start: Any, change: Change, theta: Any, xp: Any = np) -> Any:
    start, step = xp.asarray(start), xp.append(theta, xp.zeros(1))[change.source]
    exponent = xp.where(change.logarithmic, step, 0.0)
    return start * xp.exp(exponent) + (step - exponent)


class Unknown(NamedTuple):
    """One entry of θ."""

    label: str
    lower: float
    upper: float
    spread: float
    logarithmic: bool


class Unknowns:
    """The `entries` of θ, the `changes` that they make, and for each name its leaf and places."""

    def __init__(self, setup: Setup, parameters: Any) -> None:
        self.setup, self.leaves = setup, jax.tree.leaves(setup)
        self.entries: list[Unknown] = []
        self.changes: dict[int, Change] = {}
        self.named: dict[str, tuple[int, np.ndarray]] = {}
        for parameter in _as_parameters(parameters):
            self._add(parameter)

    def column(self, field: str) -> np.ndarray:
        return np.array([getattr(entry, field) for entry in self.entries])

    def _add(self, parameter: Parameter) -> None:
        name = parameter.name
        location = self._locate(name)
        field, places, start = location.field, location.places, np.asarray(location.array, float)
        leaf = [keys for keys, _ in jax.tree.leaves_with_path(self.setup)].index(location.keys)
        self.named[name] = leaf, places

        is_symmetric = start.ndim >= 2 and _SYMMETRIC.search(field) is not None
        on_diagonal = np.eye(start.shape[-1], dtype=bool) if is_symmetric else True
        positive = (start >= 0) & on_diagonal & (_POSITIVE.search(field) is not None)
        unchanged = Change(leaf, np.full(start.shape, -1, np.int32), positive & (start > 0))
        change = self.changes.setdefault(leaf, unchanged)
        ranges = self._ranges(parameter, field, start, positive, places)
        if parameter.shared and positive.any():  # a common factor, which leaves zeros as they are
            np.put(change.logarithmic, places, np.take(change.logarithmic, places).any())

        # The entries of a group share one entry of θ. Its key is their first, or () if all share.
        groups: dict[Index, list[Index]] = {}
        for place in np.ravel(places):
            at = tuple(map(int, np.unravel_index(place, start.shape)))
            if field in _ACROSS and at[-1] == 0:
                continue
            twins = sorted({at, (*at[:-2], at[-1], at[-2])}) if is_symmetric else [at]
            groups.setdefault(() if parameter.shared else twins[0], []).extend(twins)
            for twin in twins:
                ranges[twin] = ranges[at]
        if not groups:
            raise ValueError(f"{name!r} selects no entry that can change.")

        for key, members in groups.items():
            if any(change.source[at] >= 0 for at in members):
                raise ValueError(f"`parameters` names an entry twice, again in {name!r}.")
            for at in members:
                change.source[at] = len(self.entries)
            label = name
            if key:
                index = np.unravel_index(np.ravel_multi_index(key, start.shape), location.shape)
                label = f"{location.path}{list(map(int, index))}"
            starts, own_ranges = (np.array([x[at] for at in members]) for x in (start, ranges))
            is_logarithmic = bool(change.logarithmic[members[-1]])
            self.entries.append(_unknown(label, starts, own_ranges, is_logarithmic))

    def _locate(self, name: str) -> Location:
        if name == "delay" and np.size(self.setup.delay) == 0:
            raise ValueError("'delay' is a parameter of `MeasuredMotion`, and `data` has none.")
        location = locate(self.setup, name)
        if location.array is None:
            raise ValueError(
                f"{location.path!r} is not set in this robot. Give it a first guess, not 0."
            )
        if location.field == "base_pose":
            raise ValueError(
                f"{name!r} cannot be fitted. Name 'base_pose' as a whole, or entries of "
                "'base_position' and 'base_rotation'."
            )
        return location

    def _ranges(
        self, parameter: Parameter, field: str, start: Any, positive: Any, places: Any
    ) -> Float[np.ndarray, "*leaf 3"]:
        """For each entry of a leaf: its least value, its greatest value and its spread."""

        def spread_out(name: str, given: Any, default: float) -> np.ndarray:
            full = np.full(start.shape, default)
            if given is not None:
                numbers = checks.as_numbers(name, given)
                if numbers.ndim:
                    each = f"like {parameter.name!r}, or be a scalar"
                    checks.check_shape(name, numbers, np.shape(places), each)
                np.put(full, places, numbers)
            return full

        limits = _LIMITS | {"s": (0.0, float(self.setup.robot.length) * (1 + 1e-6))}
        least, greatest = limits.get(field, (-np.inf, np.inf))
        low = spread_out("bounds", parameter.bounds[0], -np.inf)
        low = np.maximum(low, np.where(positive, 0.0, least))
        high = np.minimum(spread_out("bounds", parameter.bounds[1], np.inf), greatest)
        within = np.isfinite(start) & (low <= start) & (start <= high)
        chosen = np.take(start, places), np.take(within, places)
        checks.check_entries(parameter.name, *chosen, "finite and within its bounds at the start")
        return np.stack([low, high, spread_out("spread", parameter.spread, np.inf)], axis=-1)


def _unknown(
    label: str,
    starts: Float[np.ndarray, " entry"],
    ranges: Float[np.ndarray, "entry 3"],
    is_logarithmic: bool,
) -> Unknown:
    """The entry of θ that moves all these entries, and keeps each of them within its range."""
    if is_logarithmic:
        ratios = ranges[starts > 0] / starts[starts > 0, None]
        with np.errstate(divide="ignore"):
            lowers, uppers = np.log(np.maximum(ratios[:, :2], 0)).T
        spreads = ratios[:, 2]
    else:
        lowers, uppers, spreads = ranges[:, 0] - starts, ranges[:, 1] - starts, ranges[:, 2]
    return Unknown(label, lowers.max(), uppers.min(), spreads.min(), is_logarithmic)


def _as_parameters(given: Any) -> list[Parameter]:
    items = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if not items:
        raise ValueError("`parameters` must name at least one parameter; got none.")
    parameters = []
    for item in items:
        if not isinstance(item, str | Parameter):
            raise TypeError(
                f"`parameters` must hold names or `Parameter`s; got {type(item).__name__}."
            )
        item = Parameter(item) if isinstance(item, str) else item
        names = _POSES.get(item.name, (item.name,))
        parameters += [dataclasses.replace(item, name=name) for name in names]
    return parameters
