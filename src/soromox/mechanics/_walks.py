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

from soromox.mechanics._chain import FOLLOWS, Chain, Run
from soromox.mechanics._places import WORLD
from soromox.mechanics._spatial import Pose
from soromox.native._loops import map_over
from soromox.native._trees import add, choose, summed, take

__all__ = ["Link", "Links", "Restarts", "inward", "outward", "restarted", "restarts"]


class Link(NamedTuple):
    """The base frame of a child, in the base frame of the element that carries it."""

    pose: Pose
    jacobian: Float[Array, "6 k"]  # by that element's own coordinates


class Links(NamedTuple):
    onward: Sequence[Link]  # by run: from each element to the next one of the chain
    mounts: Sequence[Link | None] = ()  # by group of the chain's mounts; None on the world


Restarts = tuple[np.ndarray, PyTree] | None  # whether each element starts a branch, and with what


def restarts(chain: Chain, run: Run, by_mount_group: dict[int, PyTree]) -> Restarts:
    if not run.mounts:
        return None
    return np.array(run.mounts) != FOLLOWS, chain.mounts.collect(by_mount_group, run.mounts)


def restarted(carry: PyTree, restart: Restarts) -> PyTree:
    """What one element starts with. `restart` is its row of `restarts`."""
    return carry if restart is None else choose(*restart, carry)


def outward(
    chain: Chain, links: Links, root: Callable, step: Callable, cross: Callable, *inputs: Sequence
) -> list[tuple[Any, Any]]:
    """By run, the value at each element's base and that element's output.

    Args:
        root: `pose -> value`, at a frame that stands so in the chain's base frame.
        step: `(value, *inputs) -> output`, for one element.
        cross: `(value, output, link) -> value`, at a child's base.
        inputs: Lists by run.
    """

    def visit(carry: PyTree, row: tuple) -> tuple:
        _, link, restart, own = row
        value = restarted(carry, restart)
        output = step(value, *own)
        return cross(value, output, link), (value, output)

    carry, results = root(Pose.identity()), []
    mounted = {group: map_over(root, spots.offset) for group, spots in chain.mounts.on_run(WORLD)}
    for index, (run, link, *own) in enumerate(zip(chain.runs, links.onward, *inputs, strict=True)):
        carry, result = chain.scan(visit, carry, (run, link, restarts(chain, run, mounted), own))
        results.append(result)
        for group, spots in chain.mounts.on_run(index):
            carriers = *spots.pick(result), links.mounts[group]
            mounted[group] = map_over(lambda carrier: cross(*carrier), carriers)
    return results


def inward(
    chain: Chain, links: Links, none: PyTree, cross: Callable, step: Callable, *inputs: Sequence
) -> list[Any]:
    """The outputs of the elements, by run.

    Args:
        none: The value that comes from beyond a leaf. It is all zeros.
        cross: `(value, link) -> share`: what a child's value adds to the element that carries it.
        step: `(sum of the shares, *inputs) -> (value, output)`, for one element.
        inputs: Lists by run.
    """

    def visit(carry: PyTree, row: tuple) -> tuple:
        _, link, mounted, starts_branch, own = row
        share = cross(carry, link)
        value, output = step(share if mounted is None else add(share, mounted), *own)
        if starts_branch is None:
            return value, (None, output)
        return choose(starts_branch, none, value), (value, output)

    def from_branches(mounts: Sequence[int]) -> PyTree:
        """The value at the first element of the branch on each of these mounts."""
        terms = []
        for index, values in by_run.items():
            element = {mount: i for i, mount in enumerate(chain.runs[index].mounts)}
            if max(rows := [element.get(mount, -1) for mount in mounts]) >= 0:
                terms.append(take(values, rows))
        return summed(terms)

    carry, outputs = none, []
    by_run: dict[int, PyTree] = {}
    rows = list(enumerate(zip(chain.runs, links.onward, *inputs, strict=True)))
    for index, (run, link, *own) in reversed(rows):
        mounted = None
        for group, spots in chain.mounts.on_run(index):
            children = from_branches(spots.members), links.mounts[group]
            shares = map_over(lambda child: cross(*child), children)
            shares = spots.sum_by_element(shares, len(run.segments))
            mounted = shares if mounted is None else add(mounted, shares)
        starts_branch = jnp.array(run.mounts) != FOLLOWS if run.mounts else None
        row = run, link, mounted, starts_branch, own
        carry, (by_run[index], output) = chain.scan(visit, carry, row, reverse=True)
        outputs.append(output)
    return outputs[::-1]
