"""What touches what in one state, in words, for the error of a rollout that has failed there.

Its kernel is compiled only after such a failure.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from soromox.environment._anatomy import solid_body_of
from soromox.environment.contact._contact import Contact
from soromox.environment.contact._patches import Touch
from soromox.environment.contact._scene import NONE
from soromox.mechanics.interface import Coordinates, Host, Scalar, State, sweep
from soromox.native import fuse
from soromox.native.interface import row

__all__ = ["Diagnosis", "diagnose"]

_MOST_PAIRS = 5  # that a diagnosis names


class Diagnosis(NamedTuple):
    touches: str  # a clause for each pair of things, the deepest first; empty if nothing touches
    overflows: bool  # whether a list of contacts has no room for all


class _Deepest(NamedTuple):
    """The deepest point of each patch.

    Its two sides are counted among the robot's parts, and after those among the obstacles.
    """

    sides: Int[Array, "patch 2"]
    position: Float[Array, "patch 3"]
    depth: Float[Array, " patch"]  # It is not positive across a gap that is about to close.


class _Survey(NamedTuple):
    num_patches: Int[Array, ""]
    deepest: _Deepest
    overflows: Bool[Array, ""]


def diagnose(
    robot: Host, contacts: Sequence[Contact], t: ArrayLike, y: ArrayLike, lead: ArrayLike
) -> Diagnosis:
    """For the state y = [q, qd, ...] at the time t.

    A solver accepts no state whose list overflows, and so stops just short of one. The lists are
    therefore also tried after the robot has moved on for the time `lead`.
    """
    n, state = robot.num_dofs, np.asarray(y)
    q, qd = state[:n], state[n : 2 * n]
    ahead = q + np.asarray(lead, q.dtype) * qd

    def survey(contact: Contact, t: ArrayLike, q: np.ndarray) -> _Survey | None:
        return _survey(contact, robot, jnp.asarray(t, q.dtype), jnp.asarray(q), jnp.asarray(qd))

    clauses: list[tuple[float, str]] = []
    overflows = False
    for contact in contacts:
        if (now := survey(contact, t, q)) is None:
            continue
        soon = survey(contact, np.add(t, lead), ahead)
        assert soon is not None
        overflows |= bool(now.overflows) or bool(soon.overflows)
        clauses += _clauses(now, _names(robot, contact), 2 if robot.is_planar else 3)
    ordered = [clause for _, clause in sorted(clauses, reverse=True)]
    if (more := len(ordered) - _MOST_PAIRS) > 0:
        ordered[_MOST_PAIRS:] = [f"and so on, for {more} more"]
    return Diagnosis("; ".join(ordered), overflows)


@fuse
def _survey(
    contact: Contact, robot: Host, t: Scalar, q: Coordinates, qd: Coordinates
) -> _Survey | None:
    """It is None if nothing in the scene can ever touch."""
    force = contact._as_force(robot)
    swept = sweep(force.scene.chain, State(q, qd, jnp.zeros_like(q)))
    if (search := force._search(swept, t, 0.0)) is None:
        return None
    patches, scene = search.patches, search.patches.scene
    # The obstacles are the last of the solids.
    offset = len(scene.anatomy.names) + len(contact.obstacles) - len(scene.solids)
    of_solid = [offset + k if x.part == NONE else x.part for k, x in enumerate(scene.solids)]
    of_hull = [*scene.part_of_hull[: len(scene.segments)], *(of_solid[k] for k in scene.probes)]
    of_cell = np.array(of_hull, np.int32)[scene.hull_of_cell]
    of_target = np.array([*of_solid, *of_cell], np.int32)

    def deepest(i: Array, touches: Touch) -> tuple[list, _Deepest]:
        cell, target, _ = row(patches.found.patches.pair, i)
        sides = jnp.stack([row(of_cell, cell), row(of_target, target)])
        depths = touches.point.depth
        return [], _Deepest(sides, touches.position[jnp.argmax(depths)], depths.max())

    return _Survey(patches.found.size, patches.sum(deepest, [])[1], patches.found.overflows)


def _names(robot: Host, contact: Contact) -> list[str]:
    """Those of the robot's parts, and then of the obstacles."""
    parts = [f"`{name}`" for name in solid_body_of(robot).anatomy().names]
    return parts + [f"obstacle {k} ({type(x).__name__})" for k, x in enumerate(contact.obstacles)]


def _clauses(survey: _Survey, names: list[str], dimensions: int) -> list[tuple[float, str]]:
    """For each pair of things, the greatest depth, and a clause that says where it is."""
    found = jax.tree.map(lambda x: np.asarray(x)[: int(survey.num_patches)], survey.deepest)
    clauses: dict[tuple[int, int], tuple[float, str]] = {}
    for k in np.argsort(-found.depth):
        first, second = sorted(found.sides[k].tolist())
        depth, other = float(found.depth[k]), "itself" if first == second else names[second]
        position = found.position[k, :dimensions]
        # An entry that is only rounding would clutter the message.
        position = np.where(np.abs(position) > 1e-6 * np.abs(position).max(), position, 0.0)
        where = f"{other} at [{', '.join(f'{x:.4g}' for x in position)}] m"
        what = f"touched {where}, {depth:.2g} m deep" if depth > 0 else f"all but touched {where}"
        clauses.setdefault((first, second), (depth, f"{names[first]} {what}"))
    return list(clauses.values())
