"""The two ways through a forest: outward from its roots, and inward from its leaves.

An element starts either where the one before it in the chain ends, or on one of the chain's mounts.
A run is one loop even if it holds many branches: at the start of each, the loop drops what it
carries and takes up what that branch's mount has brought.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from soromox.mechanics.chain._chain import FOLLOWS, Chain, Run
from soromox.mechanics.chain._places import WORLD
from soromox.mechanics.chain._spatial import Pose
from soromox.native.interface import add, choose, map_over, summed, take

__all__ = ["Link", "Links", "Restarts", "inward", "outward", "restarted", "restarts"]


class Link(NamedTuple):
    """The base frame of a child, in the base frame of the element that carries it."""

    pose: Pose
    jacobian: Float[Array, "6 k"]  # by that element's own coordinates


class Links(NamedTuple):
    """How each element carries its children."""

    onward: Sequence[Link]  # by run: from each element to the next one of the chain
    mounts: Sequence[Link | None] = ()  # by group of the chain's mounts; None on the world


Restarts = tuple[np.ndarray, PyTree] | None  # whether each element starts a branch, and with what


def restarts(chain: Chain, run: Run, by_mount_group: dict[int, PyTree]) -> Restarts:
    """For each element of a run, whether it starts a branch, and the value at its mount.

    It is None for a run in which each element follows the one before.
    """
    if not run.mounts:
        return None
    return np.array(run.mounts) != FOLLOWS, chain.mounts.collect(by_mount_group, run.mounts)


def restarted(carry: PyTree, restart: Restarts) -> PyTree:
    """What one element starts with. `restart` is its row of `restarts`."""
    return carry if restart is None else choose(*restart, carry)


def outward(
    chain: Chain,
    links: Links,
    at_root: Callable,
    step: Callable,
    across_link: Callable,
    *inputs: Sequence,
) -> list[tuple[Any, Any]]:
    """Carry a value from the roots to the leaves, as forward kinematics does with poses.

    Args:
        at_root: `pose -> value`. The value at a root that has this pose in the chain's base frame.
        step: `(value, *inputs) -> output`. The work on one element, from the value at its base.
        across_link: `(value, output, link) -> value`. The value at the base of a child.
        inputs: Lists with an entry for each run, stacked over its elements.

    Returns:
        For each run, the values at the bases of its elements, and their outputs.
    """

    def visit(carry: PyTree, row: tuple) -> tuple:
        _, link, restart, own = row
        value = restarted(carry, restart)
        output = step(value, *own)
        return across_link(value, output, link), (value, output)

    carry, results = at_root(Pose.identity()), []
    at_mounts = {
        group_index: map_over(at_root, group.offset)
        for group_index, group in chain.mounts.on_run(WORLD)
    }
    for index, (run, link, *own) in enumerate(zip(chain.runs, links.onward, *inputs, strict=True)):
        carry, result = chain.scan(visit, carry, (run, link, restarts(chain, run, at_mounts), own))
        results.append(result)
        for group_index, group in chain.mounts.on_run(index):
            carriers = *group.pick(result), links.mounts[group_index]
            at_mounts[group_index] = map_over(lambda carrier: across_link(*carrier), carriers)
    return results


def inward(
    chain: Chain,
    links: Links,
    zero: PyTree,
    across_link: Callable,
    step: Callable,
    *inputs: Sequence,
) -> list[Any]:
    """Gather a value from the leaves to the roots, as inverse dynamics does with wrenches.

    Args:
        zero: The value that comes from beyond a leaf. It is all zeros.
        across_link: `(value, link) -> contribution`. What a child adds to the element that
            carries it.
        step: `(sum of the contributions, *inputs) -> (value, output)`. The work on one element.
        inputs: Lists with an entry for each run, stacked over its elements.

    Returns:
        For each run, the outputs of its elements.
    """

    def visit(carry: PyTree, row: tuple) -> tuple:
        _, link, at_mounts, starts_branch, own = row
        contribution = across_link(carry, link)
        value, output = step(
            contribution if at_mounts is None else add(contribution, at_mounts), *own
        )
        if starts_branch is None:
            return value, (None, output)
        return choose(starts_branch, zero, value), (value, output)

    def from_branches(mounts: Sequence[int]) -> PyTree:
        """The value at the first element of the branch on each of these mounts."""
        terms = []
        for index, values in by_run.items():
            element = {mount: i for i, mount in enumerate(chain.runs[index].mounts)}
            if max(rows := [element.get(mount, -1) for mount in mounts]) >= 0:
                terms.append(take(values, rows))
        return summed(terms)

    carry, outputs = zero, []
    by_run: dict[int, PyTree] = {}
    rows = list(enumerate(zip(chain.runs, links.onward, *inputs, strict=True)))
    for index, (run, link, *own) in reversed(rows):
        at_mounts = None
        for group_index, group in chain.mounts.on_run(index):
            children = from_branches(group.members), links.mounts[group_index]
            contributions = map_over(lambda child: across_link(*child), children)
            contributions = group.sum_by_element(contributions, len(run.segments))
            at_mounts = contributions if at_mounts is None else add(at_mounts, contributions)
        starts_branch = jnp.array(run.mounts) != FOLLOWS if run.mounts else None
        row = run, link, at_mounts, starts_branch, own
        carry, (by_run[index], output) = chain.scan(visit, carry, row, reverse=True)
        outputs.append(output)
    return outputs[::-1]
