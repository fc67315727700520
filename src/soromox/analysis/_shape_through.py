"""The coordinates at which a rod's backbone runs through given points. `_shape_fit` finds them."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from soromox._base import checks
from soromox._base.printing import nearest
from soromox.analysis._shape_fit import Centreline, Misses, fitted_shape
from soromox.environment.loads.interface import as_number, check_on_backbone
from soromox.mechanics.interface import Coordinates, Host, Scalar, body_of
from soromox.systems import SoftRobot

__all__ = ["shape_through"]

_CURE = (
    "Check that the points start at the rod's base, that its joint and its loops allow their "
    "direction and their end, and that a rod which cannot stretch has their length. Otherwise give "
    "it more segments, or raise `tolerance`."
)


def shape_through(
    robot: SoftRobot,
    points: ArrayLike | Mapping[str, ArrayLike],
    *,
    s: ArrayLike | Mapping[str, ArrayLike] | None = None,
    tolerance: ArrayLike = 0.01,
) -> Coordinates:
    """The q at which the backbone runs through a centreline, with little twist and shear.

    The joints of an assembly move as is needed, within their limits. Its loops stay closed, and its
    servos stay at their start.

    Args:
        points: (P, 3) in the world [m], or (P, 2) for a planar robot, from the base to the tip. An
            assembly of several rods takes a dict by their names. A rod that is left out keeps its
            unloaded shape, as far as the loops allow.
        s: The arc length [m] on the undeformed rod at each point, or a dict of those. By default
            the rod is stretched evenly to the length of the centreline.
        tolerance: It is an error if a point is missed by over this fraction of its rod's length.
    """
    checks.check_type("robot", robot, SoftRobot)
    tolerance = as_number("tolerance", tolerance, checks.check_positive)
    points_of = _by_rod("points", robot, points)
    s_of = {} if s is None else _by_rod("s", robot, s)
    if others := sorted(s_of.keys() - points_of.keys()):
        raise ValueError(f"`s` names {others[0]!r}, for which there are no `points`.")
    backbones = body_of(robot).backbones()
    lines = {
        name: _centreline(backbones[name][0], f"[{name!r}]" if name else "", own, s_of.get(name))
        for name, own in points_of.items()
    }
    return _checked(*fitted_shape(robot, lines), tolerance)


def _by_rod(argument: str, robot: SoftRobot, given: Any) -> dict[str, Any]:
    """What is given for each rod, by the names of `RobotBody.backbones`."""
    body = body_of(robot)
    rods = [name for name, (model, _) in body.backbones().items() if hasattr(model, "material")]
    if not rods:
        raise TypeError(
            "`robot` must be a PCS, a PlanarPCS, a GVS or an ISupport, or an Assembly that holds "
            f"one; got a {type(robot).__name__}{' without any' if body.has_parts else ''}."
        )
    if not isinstance(given, Mapping):
        if len(rods) > 1:
            raise TypeError(
                f"`{argument}` must be a dict by the names of the rods, such as "
                f"`{{{rods[0]!r}: ...}}`, since this assembly has {len(rods)} of them."
            )
        return {rods[0]: given}
    if not (body.has_parts and given):
        raise ValueError(
            f"`{argument}` must be an array, or a dict that names rods of an Assembly."
        )
    for name in given.keys() - rods:
        raise ValueError(
            f"`{argument}` names {name!r}, which is no rod. {nearest(str(name), rods)}"
        )
    return dict(given)


def _centreline(rod: Host, key: str, points: Any, s: Any) -> Centreline:
    """Check what is given for one rod. `key` follows an argument's name in a message."""
    name, d = f"points{key}", 2 if rod.is_planar else 3
    points = checks.as_finite(name, points, ("points", d), "from the base to the tip")
    if len(points) < 2:
        raise ValueError(f"`{name}` must hold at least two points; got {len(points)}.")
    if not checks.is_traced(points):
        gaps = np.linalg.norm(np.diff(np.asarray(points), axis=0), axis=1)
        checks.check_entries(name, np.asarray(points)[1:], gaps > 0, "apart from the next")
    if s is not None:
        s = checks.as_finite(f"s{key}", s, (len(points),), f"one arc length for each of `{name}`")
        check_on_backbone(f"s{key}", s, rod.segment_length)
        if not checks.is_traced(s):
            checks.check_entries(f"s{key}", s, np.diff(s, prepend=-1.0) > 0, "in rising order")
    return Centreline(points, s)


def _checked(q: Coordinates, misses: Misses, tolerance: Scalar) -> Coordinates:
    if checks.is_traced(misses, tolerance):
        worst = jnp.stack([*misses.of_rods.values(), misses.of_joints]).max()
        return checks.require(q, worst <= tolerance, f"The robot cannot take that shape. {_CURE}")
    for name, miss in misses.of_rods.items():
        if not float(miss) <= float(tolerance):
            raise ValueError(
                f"The nearest shape of {repr(name) if name else 'the rod'} misses `points` by "
                f"{float(miss):.3g} of its length. {_CURE}"
            )
    if not float(misses.of_joints) <= float(tolerance):
        raise ValueError(f"In the shape nearest to `points`, a loop stays open. {_CURE}")
    return q
