"""Frames that are fixed to the elements of a chain, and the elements that carry them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.mechanics.chain._spatial import Pose, Scalar
from soromox.native.interface import map_over, summed, take

__all__ = ["WORLD", "Anchor", "PlaceGroup", "Places"]

WORLD = -1  # in the place of a run's index

Tree = TypeVar("Tree")


class _Run(Protocol):
    """What places read of a chain's `Run`."""

    @property
    def segments(self) -> tuple[int, ...]: ...


class Anchor(NamedTuple):
    """Where one frame is fixed: to the tip of a known element, or somewhere along a backbone.

    Which segment holds an arc length follows from the lengths, which may be traced. So the second
    kind lists all the runs that may hold it.
    """

    runs: tuple[int, ...] = (WORLD,)
    element: int = 0  # of its only run
    along: tuple[Int[Array, ""], Scalar] | None = None  # a segment, and the fraction X of it


class Along(NamedTuple):
    """Where frames lie along the elements of one run."""

    element: Int[Array, " place"]
    X: Float[Array, " place"]
    holds: Bool[Array, " place"]  # false where another run holds the frame


class PlaceGroup(eqx.Module):
    """The frames of a `Places` that one run carries. They lie all at tips, or all `along`."""

    run: int = eqx.field(static=True)
    members: tuple[int, ...] = eqx.field(static=True)  # their indices among the places
    tips: tuple[int, ...] = eqx.field(static=True)  # their elements, unless they lie `along`
    along: Along | None
    offset: Pose  # from the section's frame

    def pick(self, by_element: Tree) -> Tree:
        """From a row for each element of the run, to the row of each frame's element."""
        if self.along is None:
            return take(by_element, self.tips)
        elements = self.along.element
        return jax.tree.map(lambda x: x.at[elements].get(mode="promise_in_bounds"), by_element)

    def sum_by_element(self, by_frame: Tree, count: int) -> Tree:
        """For each of the run's `count` elements, the sum over the frames that it carries."""
        if self.along is not None:
            carries = (np.arange(count)[:, None] == self.along.element) & self.along.holds
            return jax.tree.map(lambda x: jnp.tensordot(carries.astype(x.dtype), x, 1), by_frame)
        carried: dict[int, list[int]] = {}
        for frame, element in enumerate(self.tips):
            carried.setdefault(element, []).append(frame)
        most = max(map(len, carried.values()))
        table = [frames + [-1] * (most - len(frames)) for frames in carried.values()]
        sums = jax.tree.map(lambda x: x.sum(axis=1), take(by_frame, table))
        return take(sums, _positions(tuple(carried), range(count)))


class Places(eqx.Module):
    """Frames on a chain, in groups of which each is one loop in a kernel."""

    groups: tuple[PlaceGroup, ...] = ()
    count: int = eqx.field(static=True, default=0)

    @staticmethod
    def of(runs: Sequence[_Run], anchors: Sequence[Anchor], offsets: Pose) -> "Places":
        """`offsets` has a row for each anchor."""
        alike: dict[tuple[int, bool], list[int]] = {}
        for index, anchor in enumerate(anchors):
            for run in anchor.runs:
                alike.setdefault((run, anchor.along is None), []).append(index)

        def group_on_run(run: int, at_tips: bool, members: list[int]) -> PlaceGroup:
            own, offset = [anchors[i] for i in members], take(offsets, members)
            if at_tips:
                return PlaceGroup(run, tuple(members), tuple(a.element for a in own), None, offset)
            segment, X = jax.tree.map(lambda *x: jnp.stack(x), *(a.along for a in own))
            matches = segment[:, None] == np.array(runs[run].segments, np.int32)
            along = Along(jax.lax.argmax(matches, 1, np.int32), X, matches.any(axis=1))
            return PlaceGroup(run, tuple(members), (), along, offset)

        return Places(
            tuple(group_on_run(*key, members) for key, members in alike.items()), len(anchors)
        )

    def shifted(self, offsets: Pose) -> "Places":
        """The same places, each moved by its row of `offsets` in its own frame."""

        def of_group(group: PlaceGroup) -> PlaceGroup:
            pairs = group.offset, take(offsets, group.members)
            return dataclasses.replace(group, offset=map_over(lambda x: x[0] @ x[1], pairs))

        return Places(tuple(map(of_group, self.groups)), self.count)

    def on_run(self, run: int) -> list[tuple[int, PlaceGroup]]:
        """The groups that a run carries, each with its index."""
        return [(index, group) for index, group in enumerate(self.groups) if group.run == run]

    def collect(self, by_group: Mapping[int, Tree], wanted: Sequence[int] | None = None) -> Tree:
        """Put values that were computed group by group into the order of the frames.

        The result has a row for each `wanted` frame, by default for all. An index of −1 gives
        zeros.
        """
        wanted, terms = range(self.count) if wanted is None else wanted, []
        for index, values in by_group.items():
            group = self.groups[index]
            rows = _positions(group.members, wanted)
            if max(rows) < 0:
                continue
            if group.along is not None:
                holds = group.along.holds
                values = jax.tree.map(lambda x, holds=holds: jnp.where(holds, x.T, 0.0).T, values)
            terms.append(take(values, rows))
        return summed(terms)


def _positions(items: Sequence[int], wanted: Sequence[int]) -> list[int]:
    """Where each wanted one is among the items, or −1."""
    position = {item: index for index, item in enumerate(items)}
    return [position.get(item, -1) for item in wanted]
