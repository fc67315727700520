"""The cells in which the exposed backbone is integrated. They move with the feeds.

A cell ends at every tip and at every border between two segments, so all is smooth inside it.
Further cuts lie at fixed fractions of the exposed length. The cells have no coordinates of their
own. So one may shrink to nothing, as two borders pass each other or the port, and no equation
becomes singular.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from soromox.mechanics.chain._shapes import gauss_legendre
from soromox.mechanics.chain._spatial import Scalar
from soromox.mechanics.sliding._bundle import Bundle, ByRod
from soromox.native.interface import frozen, map_over, row, sum_over

__all__ = ["Extents", "FeedSlopes", "Mesh", "Span", "bending_stiffness", "with_feed_slopes"]

# The least exposed length, over the rod's radius at its tip. With it, a rod that is drawn in all
# the way still has a mass and a finite stiffness. No pose is taken beyond the true tip.
_STUB = 1e-3
# The least compliance behind the port, over that of the rod, for one that is gripped at the port.
_LEAST_COMPLIANCE = 1e-7
_CELLS_IN_A_VECTOR = (
    4  # Their halves fill the SIMD lanes, so up to a multiple of this they are free.
)


class Extents(NamedTuple):
    """What the modes are scaled by."""

    exposed: ByRod
    length: Scalar  # of the exposed backbone
    bending_compliance: Scalar  # about ∫ ds / Σ EI over it
    exposed_compliance: ByRod  # ∫ ds / GJ beyond the port
    hidden_compliance: ByRod  # and behind it


class Span(NamedTuple):
    """A cell, or a part of one. Arc lengths count from the port."""

    start: Scalar
    end: Scalar
    segments: Int[Array, " rod"]  # a rod that ends before it has its number of segments


class Mesh(NamedTuple):
    extents: Extents
    cells: Span  # stacked from the port to the tip

    @staticmethod
    def of(bundle: Bundle, exposed: ByRod) -> "Mesh":
        tubes = bundle.tubes
        stubs = _STUB * jnp.stack([tube.sections.radius[-1, -1] for tube in tubes])
        exposed = exposed + frozen(jnp.maximum(stubs - exposed, 0.0))
        length = exposed[0]
        for other in exposed[1:]:  # At a tie, the derivative is that of the outer rod.
            length = jnp.where(other >= length, other, length)
        cells = _cells(bundle, exposed, length)
        beyond = jnp.stack(
            [x.to_tip(x.segment_at(e), e)[0] for x, e in zip(tubes, exposed, strict=True)]
        )
        whole = jnp.stack([tube.whole()[0] for tube in tubes])
        hidden = whole - beyond
        hidden += frozen(jnp.maximum(_LEAST_COMPLIANCE * whole - hidden, 0.0))
        of_cell = lambda cell: (cell.end - cell.start) / bending_stiffness(bundle, exposed, cell)
        compliance = sum_over(of_cell, cells)
        return Mesh(Extents(exposed, length, compliance, beyond, hidden), cells)

    def halves(self) -> "Mesh":
        """With each cell cut in two."""
        start, end, segments = self.cells
        middle = (start + end) / 2
        in_turn = lambda first, second: jnp.stack([first, second], axis=1).ravel()
        halves = Span(in_turn(start, middle), in_turn(middle, end), jnp.repeat(segments, 2, axis=0))
        return Mesh(self.extents, halves)

    def gauss_points(self) -> tuple[Float[Array, " point"], Float[Array, " point"], Array]:
        """The arc lengths, weights and segments at which the Magnus steps take the strain."""
        start, end, segments = self.halves().cells
        arcs = start[:, None] + (end - start)[:, None] * gauss_legendre(2)[0]
        return arcs.ravel(), jnp.repeat((end - start) / 2, 2), jnp.repeat(segments, 2, axis=0)


def bending_stiffness(bundle: Bundle, exposed: ByRod, cell: Span) -> Scalar:
    """Of all the rods together, in the middle of a cell."""
    middle, stiffness = (cell.start + cell.end) / 2, jnp.zeros(())
    for tube, segment, tip in zip(bundle.tubes, cell.segments, exposed, strict=True):
        is_there = segment < tube.num_segments
        section = tube.section(segment - ~is_there, jnp.where(is_there, tip - middle, 0))
        stiffness += jnp.where(is_there, section.bending_stiffness, 0.0)
    return stiffness


def _cells(bundle: Bundle, exposed: ByRod, length: Scalar) -> Span:
    """The spans between the sorted cuts. Those behind the port have no length.

    A cell's segments follow from the order of the cuts, and not from their positions. So the
    derivatives at a tie are those of one side of it.
    """
    borders = [tip - tube.ends() for tube, tip in zip(bundle.tubes, exposed, strict=True)]
    count = bundle.modes.moments
    count += -(count + sum(map(len, borders))) % _CELLS_IN_A_VECTOR
    # These fractions crowd towards both ends, as the zeros of the modes do. The port is cut twice,
    # so the first cell never has a length, and no mass lies at its start.
    fractions = np.append(0.0, (1 - np.cos(np.pi * np.arange(count) / count)) / 2)
    cuts = jnp.concatenate([*borders, length * fractions])
    index, fixed = np.arange(len(cuts), dtype=np.int32), frozen(cuts)

    def rank_of(cut: tuple[Scalar, Array]) -> Int[Array, ""]:
        position, own = cut
        is_before = (fixed < position) | ((fixed == position) & (index < own))
        return jnp.sum(is_before, dtype=np.int32)

    ranks = map_over(rank_of, (fixed, index))
    firsts = np.cumsum([0, *map(len, borders)])
    of_port = ranks[firsts[-1] + 1]

    def cell(rank: Int[Array, ""]) -> Span:
        at = lambda rank: jnp.where(ranks == jnp.maximum(rank, of_port), cuts, 0.0).sum()
        passed = ranks <= jnp.maximum(rank, of_port)
        segments = [jnp.sum(x, dtype=np.int32) for x in jnp.split(passed, firsts[1:].tolist())]
        return Span(at(rank), at(rank + 1), jnp.stack(segments[:-1]))

    return map_over(cell, index[:-1])


class FeedSlopes(NamedTuple):
    """Numbers that depend on the feeds, with their derivatives by those along a last axis."""

    value: PyTree
    slopes: PyTree

    def map(self, f: Callable) -> "FeedSlopes":
        return FeedSlopes(f(self.value), f(self.slopes))

    def row(self, index: Int[Array, ""]) -> "FeedSlopes":
        return row(self, index)

    def moved(self, feeds: ByRod) -> PyTree:
        """To first order in a change of the feeds. Integers stay as they are."""
        move = lambda x, slope: x + slope @ feeds if jnp.issubdtype(x.dtype, jnp.floating) else x
        return jax.tree.map(move, self.value, self.slopes)


def with_feed_slopes(f: Callable[[ByRod], PyTree], exposed: ByRod) -> FeedSlopes:
    def along(direction: Float[Array, " rod"]) -> tuple:
        value, slope = jax.jvp(f, (exposed,), (direction,))
        is_float = lambda x: jnp.issubdtype(x.dtype, jnp.floating)
        return value, jax.tree.map(lambda x, dx: dx if is_float(x) else x, value, slope)

    return FeedSlopes(*jax.vmap(along, out_axes=(None, -1))(jnp.asarray(np.eye(len(exposed)))))
