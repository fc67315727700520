"""From elements and their parents to a chain whose runs are few, however many its branches.

This is the heavy-path decomposition of Sleator and Tarjan (1983). An element's *heavy child* is the
child of the same kind at its tip that has the most descendants. It continues its parent's branch.
Every other child starts a new branch, one level further out. All like elements of a level then form
one run. Ten like fingers are one loop, and a rigid tree of n bodies has at most log₂ n levels.
"""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from soromox.mechanics.chain._chain import FOLLOWS, Run
from soromox.mechanics.chain._places import Anchor, Places
from soromox.mechanics.chain._spatial import Pose, Scalar
from soromox.native.interface import joined, map_over, take

__all__ = ["Element", "Forest", "Parent", "build_forest", "without_indices"]


class Parent(NamedTuple):
    """What carries an element.

    It is the tip of one element, or a place `along` a backbone, which any of several elements may
    hold. Without elements, it is the world.
    """

    elements: tuple[int, ...] = ()
    along: tuple[Int[Array, ""], Scalar] | None = None  # as in `Anchor`


class Element(NamedTuple):
    """One element of an assembly, before it has its place in a run."""

    source: int  # the index of the run among the `sources` that describes it
    row: int  # in that run
    coordinates: tuple[int, ...]
    segment: int
    parent: Parent
    # The row of the offsets that leads from the parent to its base. None within a robot, where the
    # parent's own `exit` does.
    offset: int | None


class Forest(NamedTuple):
    """The fields of a chain that say how its elements are joined."""

    runs: tuple[Run, ...]
    base: Pose
    mounts: Places


def without_indices(run: Run) -> Run:
    """The run without its indices, so that runs of different robots have the same structure."""
    return dataclasses.replace(run, coordinates=(), segments=())


def build_forest(sources: Sequence[Run], elements: Sequence[Element], offsets: Pose) -> Forest:
    """Sort the elements into as few runs as possible, and find the mounts of their branches.

    Args:
        sources: Runs that hold the shapes, masses and springs of the elements.
        elements: In any order in which each comes after its parent.
        offsets: The stacked poses to which `Element.offset` refers.
    """
    structures = [_structure_of(source) for source in sources]
    kinds = [structures.index(structure) for structure in structures]
    heavy_children = _heavy_children(elements, [kinds[element.source] for element in elements])
    groups = _elements_by_run(elements, heavy_children, kinds)
    order = [index for group in groups for index in group]
    place = {index: (run, i) for run, group in enumerate(groups) for i, index in enumerate(group)}

    has_one_root = sum(not element.parent.elements for element in elements) == 1
    follows = {order[0]} if has_one_root else set()
    successor: dict[int, int] = {}
    for before, index in zip(order, order[1:], strict=False):
        parent = elements[index].parent
        if parent.elements == (before,) and parent.along is None:
            follows.add(index)
            successor[before] = index
    branches = [index for index in order if index not in follows]
    mount_of = {index: mount for mount, index in enumerate(branches)}

    def run_of(group: list[int]) -> Run:
        own = [elements[index] for index in group]
        run = _stacked_elements(sources, own)
        following = [elements[successor[i]].offset if i in successor else None for i in group]
        mounts = tuple(mount_of.get(index, FOLLOWS) for index in group)
        return dataclasses.replace(
            run,
            exit=_exits(run, following, offsets),
            coordinates=tuple(element.coordinates for element in own),
            segments=tuple(element.segment for element in own),
            mounts=mounts if max(mounts) != FOLLOWS else (),
        )

    def anchor(parent: Parent) -> Anchor:
        if not parent.elements:
            return Anchor()
        runs = tuple(dict.fromkeys(place[index][0] for index in parent.elements))
        return Anchor(runs, place[parent.elements[0]][1], parent.along)

    runs, mounts = tuple(map(run_of, groups)), Places()
    if branches:
        # A robot of several runs has no offset between them.
        none, table = len(offsets.position), joined([offsets, Pose.shift(np.zeros((1, 3)))])
        rows = [none if elements[i].offset is None else elements[i].offset for i in branches]
        mounts = Places.of(runs, [anchor(elements[i].parent) for i in branches], take(table, rows))
    base = take(offsets, elements[order[0]].offset) if has_one_root else Pose.identity()
    return Forest(runs, base, mounts)


def _structure_of(source: Run) -> Hashable:
    leaves, structure = jax.tree.flatten(source)
    return structure, tuple(leaf.shape[1:] for leaf in leaves)


def _heavy_children(elements: Sequence[Element], kinds: list[int]) -> dict[int, int]:
    """The heavy child of each element that has one. The next one of the same robot wins."""
    descendants = [0] * len(elements)
    heavy_children: dict[int, int] = {}
    priority = lambda index: (elements[index].offset is None, descendants[index])
    for index in reversed(range(len(elements))):
        parents, along = elements[index].parent
        if not parents:
            continue
        descendants[parent := parents[0]] += 1 + descendants[index]
        is_eligible = along is None and kinds[parent] == kinds[index]
        if is_eligible and (
            parent not in heavy_children or priority(index) >= priority(heavy_children[parent])
        ):
            heavy_children[parent] = index
    return heavy_children


def _elements_by_run(
    elements: Sequence[Element], heavy_children: dict[int, int], kinds: list[int]
) -> list[list[int]]:
    """The elements of each run, branch by branch, from the roots outward."""
    levels: dict[int, int] = {}
    groups: dict[tuple[int, int], list[int]] = {}
    for first, element in enumerate(elements):
        if first in levels:
            continue
        level = 1 + max((levels[parent] for parent in element.parent.elements), default=0)
        group = groups.setdefault((level, kinds[element.source]), [])
        index: int | None = first
        while index is not None:
            group.append(index)
            levels[index], index = level, heavy_children.get(index)
    return [groups[key] for key in sorted(groups)]


def _stacked_elements(sources: Sequence[Run], elements: list[Element]) -> Run:
    """One run of these elements, each taken from its source."""
    used = list(dict.fromkeys(element.source for element in elements))
    sizes = [len(sources[source].stiffness) for source in used]
    firsts = dict(zip(used, np.cumsum(sizes) - sizes, strict=True))
    table = joined([sources[source] for source in used])
    return take(table, [firsts[element.source] + element.row for element in elements])


def _exits(run: Run, following: list[int | None], offsets: Pose) -> Pose:
    """The `exit` of each element of a run.

    `following` has the offset of the element that follows each one, or None. With an offset, the
    exit leads to the tip and then on by that offset. Without, it stays as it is.
    """
    changed = [index for index, offset in enumerate(following) if offset is not None]
    if not changed:
        return run.exit
    onward = take(run.shape, changed), take(offsets, [following[index] for index in changed])
    exits = map_over(lambda x: x[0].tip_pose(Pose.identity()) @ x[1], onward)
    rows = np.arange(len(following))
    rows[changed] = len(following) + np.arange(len(changed))
    return take(joined([run.exit, exits]), rows)
