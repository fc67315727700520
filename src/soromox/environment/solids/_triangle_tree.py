"""A bounding volume hierarchy, which finds the triangles that are near a point.

The tree is binary and complete, with one triangle in each leaf, and an oriented box round each
node. A node is named by its first leaf and its number of leaves, so a search needs no stack.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.mechanics.interface import Scalar, Vector
from soromox.native.interface import Table

__all__ = ["FARTHEST", "Leaf", "TriangleTree", "row_of"]

Leaf = Int[Array, ""]
Box = Float[Array, "5 3"]
Found = TypeVar("Found")

_BOX_NUMBERS = 15  # three axes, the centre along each, and the half extent along each
# Boxes are stored in single precision. They grow by this much to cover its rounding, for triangles
# within the unit cube.
_BOX_MARGIN = 1e-6
FARTHEST = 1e30  # the squared distance to which a search may reach
_NOWHERE = -1e18  # the half extent of a box that no search reaches


def row_of(table: Table, index: Int[Array, ""], *shape: int) -> Array:
    """One row of a table whose rows have that shape."""
    offsets = np.arange(np.prod(shape)).reshape(shape)
    return table.around(index * offsets.size, offsets)


class _Walk(NamedTuple):
    """The node that a search looks at next."""

    first: Leaf
    num_leaves: Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class TriangleTree:
    """The tree of some triangles that lie within the unit cube about the origin."""

    # The triangle in each leaf. The leaves that only fill the tree repeat one, and are never found.
    triangles: Int[np.ndarray, " leaf"] = dataclasses.field(compare=False, repr=False)
    boxes: Table  # of all nodes, from left to right
    cuts: Table  # the plane between the children of each inner node, level by level from row 1

    @staticmethod
    def of(corners: Float[np.ndarray, "triangle 3 3"]) -> "TriangleTree":
        """Each node is cut at the median of its triangles' centres, along their widest spread."""
        depth = max(len(corners) - 1, 1).bit_length()
        order = np.arange(2**depth) * len(corners) // 2**depth
        boxes = np.empty((2 * len(order) - 1, _BOX_NUMBERS), np.float32)
        centers, cuts = corners.mean(axis=1), np.zeros((len(order), 4), np.float32)
        for level in range(depth):
            nodes = order.reshape(2**level, -1)
            half = nodes.shape[1] // 2
            boxes[2 * half - 1 :: 4 * half] = _boxes(corners[nodes].reshape(len(nodes), -1, 3))
            direction = _principal_axes(centers[nodes])[:, 2]
            along = (centers[nodes] @ direction[:, :, None])[..., 0]
            ranks = np.argpartition(along, [half - 1, half], axis=1)
            median = np.take_along_axis(along, ranks[:, half - 1 : half + 1], 1).mean(axis=1)
            cuts[len(nodes) : 2 * len(nodes)] = np.column_stack([direction, median])
            order = np.take_along_axis(nodes, ranks, axis=1).ravel()
        is_repeat: Bool[np.ndarray, " leaf"] = np.ones(len(order), bool)
        is_repeat[np.unique(order, return_index=True)[1]] = False
        boxes[::2] = _boxes(corners[order])
        boxes[::2][is_repeat, -3:] = _NOWHERE
        return TriangleTree(order, Table(boxes.ravel()), Table(cuts.ravel()))

    def leaf_near(self, x: Vector) -> Leaf:
        """The leaf on x's side of every cut. Its triangle is near, though seldom the nearest."""

        def descend(node: Leaf) -> Leaf:
            cut = row_of(self.cuts, node, 4).astype(x.dtype)
            return 2 * node + (cut[:3] @ x > cut[3]).astype(np.int32)

        count = len(self.triangles)
        return jax.lax.while_loop(lambda node: node < count, descend, jnp.int32(1)) - count

    def search(
        self,
        x: Vector,
        start: Leaf,
        visit: Callable[[Found, Leaf], Found],
        reach: Callable[[Found], Scalar],
        found: Found,
        num_leaves: Int[Array, ""] | None = None,
        half_chord: Vector | None = None,
    ) -> Found:
        """Call `found = visit(found, leaf)` for the leaves whose boxes are near x.

        A box is near if its squared distance is at most `reach(found)`. The search begins at the
        leaf `start` and widens from there: it counts leaves from zero, and takes the exclusive or
        of that count with `start`. It ends after `num_leaves` of them, by default after all.

        With a `half_chord`, the distance is that of the line from x − half_chord to x + half_chord.
        """

        def is_near(found: Found, box: Box) -> Bool[Array, ""]:
            beyond = jnp.abs(box[:3] @ x - box[3]) - box[4]
            if half_chord is not None:
                beyond -= jnp.abs(box[:3] @ half_chord)
            outside = (beyond + jnp.abs(beyond)) / 2  # This is max(beyond, 0), but quicker.
            return outside @ outside <= reach(found)

        end = len(self.triangles) if num_leaves is None else num_leaves
        return self._walk(is_near, visit, found, start, end, x.dtype)

    def along_ray(
        self, x: Vector, direction: np.ndarray, visit: Callable[[Found, Leaf], Found], found: Found
    ) -> Found:
        """The same for the leaves whose boxes a ray from x passes through."""

        def is_hit(_: Found, box: Box) -> Bool[Array, ""]:
            rates = box[:3] @ direction
            middle, half = (box[3] - box[:3] @ x) / rates, box[4] / jnp.abs(rates)
            return ~(jnp.maximum((middle - half).max(), 0) > (middle + half).min())

        return self._walk(is_hit, visit, found, jnp.int32(0), len(self.triangles), x.dtype)

    def _walk(
        self,
        enters: Callable[[Found, Box], Bool[Array, ""]],
        visit: Callable[[Found, Leaf], Found],
        found: Found,
        start: Leaf,
        end: Int[Array, ""] | int,
        dtype: np.dtype,
    ) -> Found:
        """Go through the nodes in order, and pass over those whose boxes it does not enter."""

        def step(state: tuple[_Walk, Found]) -> tuple[_Walk, Found]:
            (first, size), found = state
            leaf = (first ^ start) & -size
            is_near = enters(found, row_of(self.boxes, 2 * leaf + size - 1, 5, 3).astype(dtype))
            found = jax.lax.cond(is_near & (size == 1), visit, lambda x, _: x, found, leaf)
            # The largest node that starts at a leaf has as many leaves as that one's lowest bit.
            descends, after = is_near & (size > 1), first + size
            first = jnp.where(descends, first, after)
            return _Walk(first, jnp.where(descends, size >> 1, after & -after)), found

        state = _Walk(jnp.int32(0), jnp.int32(1)), found
        return jax.lax.while_loop(lambda state: state[0].first < end, step, state)[1]


def _principal_axes(points: Float[np.ndarray, "node point 3"]) -> Float[np.ndarray, "node 3 3"]:
    """As rows, from the least spread to the widest."""
    centered = points - points.mean(axis=1, keepdims=True)
    return np.linalg.eigh(centered.swapaxes(1, 2) @ centered)[1].swapaxes(1, 2)


def _boxes(points: Float[np.ndarray, "node point 3"]) -> Float[np.ndarray, "node 15"]:
    # The axes shrink a little, so that their rounding cannot overstate a large distance.
    axes = (1 - _BOX_MARGIN) * _principal_axes(points)
    along = axes @ points.swapaxes(1, 2)
    low, high = along.min(axis=2), along.max(axis=2)
    return np.hstack([axes.reshape(-1, 9), (low + high) / 2, (high - low) / 2 + _BOX_MARGIN])
