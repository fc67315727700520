"""A split of a chain into limbs, which meet only at a hub.

The legs of a parallel robot are limbs, and its platform is the hub. No mass and no constraint
couples two limbs directly, so a matrix over the coordinates has the shape of an arrow:

    [ A₁          B₁ ]
    [      A₂     B₂ ]
    [ C₁   C₂     D  ].

Each limb can then be eliminated onto the hub by itself, in a time that is linear in their number.
Such a matrix is also quick to find from its products with vectors, since one vector can move a
coordinate of every limb at once (Curtis, Powell and Reid 1974).

A limb's *local* coordinates are its own, followed by those of the hub. A chain that does not split
is one limb without a hub.
"""

import collections
import dataclasses
from collections.abc import Iterable, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from soromox.mechanics.chain._spatial import Coordinates
from soromox.native.interface import in_memory, map_over, take, times

__all__ = ["Limbs", "LocalMatrices", "LocalVectors", "Probed"]

LocalVectors = Float[Array, "limb local"]
# Their sum is a matrix over all coordinates, so each holds an equal part of the hub's own block.
LocalMatrices = Float[Array, "limb local local"]
Probed = Float[Array, "dof local"]  # the products of a matrix with the `directions`, in columns
Indices = tuple[int, ...]

# A split has more bookkeeping than a dense solve, so it must save this factor in arithmetic.
_LEAST_SAVING = 4


@dataclasses.dataclass(frozen=True)
class Limbs:
    """The coordinates and the constraints' rows of each limb, and the coordinates of the hub.

    In arrays, the smaller limbs are padded with zeros.
    """

    coordinates: tuple[Indices, ...]
    rows: tuple[Indices, ...]
    hub: Indices = ()

    @staticmethod
    def whole(num_dofs: int, num_rows: int = 0) -> "Limbs":
        return Limbs((tuple(range(num_dofs)),), (tuple(range(num_rows)),))

    @staticmethod
    def of(
        parts: Sequence[Sequence[int]], couplings: Sequence[set[int]], rows: Sequence[set[int]]
    ) -> "Limbs":
        """The cheapest split that is found by moving the most coupled parts into the hub.

        Args:
            parts: The coordinates of each piece that must stay whole.
            couplings: Sets of parts that the mass matrix couples.
            rows: For each row of the constraints, the parts on which it depends.
        """
        ties = {frozenset(tie) for tie in (*couplings, *rows)}
        best = Limbs.whole(sum(map(len, parts)), len(rows))
        least_cost, hub = best._cost() / _LEAST_SAVING, set[int]()
        while sum(len(parts[part]) for part in hub) ** 3 < least_cost and len(hub) < len(parts):
            split = _split(parts, [tie - hub for tie in ties], rows, hub)
            if split.size and split._cost() < least_cost:
                best, least_cost = split, split._cost()
            counts = collections.Counter(part for tie in ties for part in tie)
            hub.add(max(sorted(set(range(len(parts))) - hub), key=counts.__getitem__))
        return best

    @property
    def count(self) -> int:
        return len(self.coordinates)

    @property
    def size(self) -> int:
        """The most coordinates that a limb has of its own."""
        return max(map(len, self.coordinates))

    @property
    def is_padding(self) -> np.ndarray:
        """Whether each local coordinate of each limb stands for none."""
        return self._local_indices() < 0

    def local(self, vector: Coordinates) -> LocalVectors:
        return take(vector, self._local_indices())

    def merged(self, vectors: LocalVectors) -> Coordinates:
        """Undoes `local`."""
        return self._joined(vectors[:, : self.size], vectors[0, self.size :])

    def summed(self, vectors: LocalVectors) -> Coordinates:
        """The transpose of `local`, which adds up what the limbs have for the hub."""
        return self._joined(vectors[:, : self.size], vectors[:, self.size :].sum(axis=0))

    def times(self, matrices: LocalMatrices, vector: Coordinates) -> Coordinates:
        return self.summed(map_over(lambda x: times(*x), (matrices, self.local(vector))))

    def local_rows(self, vector: Float[Array, " rows"]) -> Float[Array, "limb row"]:
        return take(vector, _padded(self.rows))

    def merged_rows(self, vectors: Float[Array, "limb row"]) -> Float[Array, " rows"]:
        """Undoes `local_rows`."""
        return take(vectors.ravel(), _positions(_padded(self.rows).ravel()))

    def directions(self) -> Float[np.ndarray, "local dof"]:
        """Row j moves the local coordinate j of every limb by one."""
        return _indicators(self._local_indices())

    def row_directions(self) -> Float[np.ndarray, "row rows"]:
        """Row j is one in the row j of every limb."""
        return _indicators(_padded(self.rows))

    def matrices(self, probed: Probed) -> LocalMatrices:
        """The matrix must be symmetric where it couples the limbs to the hub."""
        upper, k = in_memory(take(probed, _padded(self.coordinates)), 0), self.size
        if not self.hub:
            return upper
        of_hub = take(probed, self.hub)[:, k:] / self.count
        of_hub = jnp.broadcast_to(of_hub, (self.count, *of_hub.shape))
        return jnp.concatenate([upper, jnp.concatenate([upper[:, :, k:].mT, of_hub], 2)], 1)

    def weights(self) -> Float[np.ndarray, " local"]:
        """The fraction of each local coordinate that falls to one limb."""
        return np.array([1.0] * self.size + [1 / self.count] * len(self.hub))

    def _local_indices(self) -> Int[np.ndarray, "limb local"]:
        hub = np.tile(np.array(self.hub, int), (self.count, 1))
        return np.hstack([_padded(self.coordinates), hub])

    def _joined(self, own: Float[Array, "limb own"], of_hub: Float[Array, " hub"]) -> Coordinates:
        indices = np.append(_padded(self.coordinates), np.array(self.hub, int))
        return take(jnp.concatenate([own.ravel(), of_hub]), _positions(indices))

    def _cost(self) -> float:
        """In proportion to the arithmetic of an elimination."""
        return self.count * (self.size + max(map(len, self.rows)) + len(self.hub)) ** 3


def _split(
    parts: Sequence[Sequence[int]],
    ties: Iterable[frozenset[int]],
    rows: Sequence[set[int]],
    hub: set[int],
) -> Limbs:
    """The limbs are what stays connected without the hub."""
    limb_of = {part: frozenset([part]) for part in range(len(parts)) if part not in hub}
    for tie in ties:
        joined = frozenset().union(*(limb_of[part] for part in tie))
        limb_of |= dict.fromkeys(joined, joined)
    rows_of: dict[frozenset[int], list[int]] = {limb: [] for limb in limb_of.values()}
    of_hub_alone: list[int] = []
    for index, row in enumerate(rows):
        (rows_of[limb_of[min(row - hub)]] if row - hub else of_hub_alone).append(index)
    for index in of_hub_alone:  # Any limb can take these.
        min(rows_of.values(), key=len).append(index)
    coordinates = lambda members: tuple(i for part in sorted(members) for i in parts[part])
    return Limbs(
        tuple(map(coordinates, rows_of)), tuple(map(tuple, rows_of.values())), coordinates(hub)
    )


def _padded(lists: Sequence[Indices]) -> Int[np.ndarray, "list entry"]:
    longest = max(map(len, lists))
    return np.array([[*x, *[-1] * (longest - len(x))] for x in lists], int)


def _positions(indices: Int[np.ndarray, " entry"]) -> Int[np.ndarray, " index"]:
    """Where each of 0, 1, 2, … stands among the indices."""
    return np.argsort(indices)[np.sum(indices < 0) :]


def _indicators(indices: Int[np.ndarray, "limb entry"]) -> Float[np.ndarray, "entry index"]:
    """Row j is one at the indices of column j."""
    return (indices[:, :, None] == np.arange(indices.max() + 1)).any(axis=0).astype(float)
