"""Sums over the iterations of a loop, moved into that loop."""

import collections

import numpy as np

from soromox.native.graph._graph import Graph, Ids, Region, buffer_of, is_element, position_of
from soromox.native.rules._regions import stacked

__all__ = ["running_sums", "sum_side_by_side", "total"]

_FEWEST_TERMS = 4  # of a sum. Fewer are as quickly added one by one.


def total(g: Graph, terms: list[int]) -> int | None:
    """The sum, if the terms are what a sequential loop computes: it then stores none of them."""
    loop, term = _loop_that_computes(g, terms)
    if ("total", term) in g.memo:
        return g.memo["total", term]
    if loop is None and g.saves_memory and _loop_that_computes(g, terms[:-1])[0] is not None:
        leading = total(g, terms[:-1])  # `_short_loops` has split off the last iteration.
        return None if leading is None else g.add(leading, terms[-1])
    if loop is None or loop.parent is None or loop.is_spread:
        return None
    carry, _ = _accumulate(g, loop, term)
    return g.shared("result", (carry, loop), g.dtypes[term], loop.parent)


def sum_side_by_side(g: Graph, rows: list[list[int]]) -> None:
    """Prepare the `total` of those rows that a spread loop computes in a single vector each.

    Summing as many vectors as there are lanes into one takes under three instructions for each.
    """
    by_loop: dict[Region, dict[int, None]] = collections.defaultdict(dict)
    for loop, term in (_loop_that_computes(g, row) for row in rows):
        if loop is None or ("total", term) in g.memo:
            continue
        if loop.is_spread and _FEWEST_TERMS <= loop.length <= loop.lanes:
            by_loop[loop][term] = None
    for loop, terms in by_loop.items():
        for start in range(0, len(terms) - loop.lanes // 2, loop.lanes):
            vectors = list(terms)[start : start + loop.lanes]
            first = int(stacked(g, loop, np.array(_sums_of_vectors(g, loop, vectors)), {})[0])
            g.memo.update({("total", term): first + lane for lane, term in enumerate(vectors)})


def running_sums(g: Graph, terms: list[int], reverse: bool) -> Ids | None:
    """The cumulative sums, if the terms come from a loop that can form them itself."""
    loop, term = _loop_that_computes(g, terms)
    if loop is None:
        return None
    if loop.is_spread and loop.length <= loop.lanes:
        sum_so_far = _sum_across_lanes(g, loop, term, reverse)
    elif not loop.is_spread and loop.reverse == reverse:
        _, sum_so_far = _accumulate(g, loop, term)
    else:
        return None
    return stacked(g, loop, np.array(sum_so_far), {})


def _loop_that_computes(g: Graph, terms: list[int]) -> tuple[Region | None, int]:
    """The loop and the node whose values, in all iterations, are these terms."""
    if len(terms) > 1 and is_element(terms[0]):
        buffer = g.args[buffer_of(terms[0])]
        if buffer.kind == "stacked" and len(terms) == buffer.writer.length:
            row_stride, column_stride = buffer.strides
            column, row = divmod(position_of(terms[0]), column_stride)
            whole_column = range(terms[0], terms[0] + row_stride * len(terms), row_stride)
            if row == 0 and column < len(buffer.content) and terms == list(whole_column):
                return buffer.writer, buffer.content[column]
    return None, -1


def _sum_across_lanes(g: Graph, loop: Region, vector: int, reverse: bool) -> int:
    """Add the vector to itself, shifted by 1, 2, 4, … lanes (Hillis and Steele 1986)."""
    for distance in 2 ** np.arange((loop.length - 1).bit_length()):
        sources = np.arange(loop.lanes) + (distance if reverse else -distance)
        # A pick beyond the last lane gives zero.
        picks = np.where((sources >= 0) & (sources < loop.length), sources, loop.lanes)
        shifted = g.shared("shuffle", (vector, tuple(picks.tolist())), g.dtypes[vector], loop)
        vector = g.add(vector, shifted)
    return vector


def _sums_of_vectors(g: Graph, loop: Region, vectors: list[int]) -> int:
    """A vector whose lane k is the sum over the lanes of vector k, without the spare ones.

    Each round packs two vectors into one, by adding neighbours. The first takes single lanes and
    the others take pairs, since processors have instructions for just those two patterns.
    """

    def packed(first: int, second: int, left: np.ndarray, right: np.ndarray) -> int:
        halves = ((first, second, tuple(picks.tolist())) for picks in (left, right))
        return g.add(*(g.shared("merge", half, g.dtypes[first], loop) for half in halves))

    both = np.arange(2 * loop.lanes)
    used = np.where(both % loop.lanes < loop.length, both, -1).reshape(2, -1, 2)
    picks = [used[:, :, side].T.ravel() for side in (0, 1)]
    for _ in range(loop.lanes.bit_length() - 1):
        vectors = vectors + vectors[-1:] * (len(vectors) % 2)
        vectors = [packed(a, b, *picks) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
        picks = [both.reshape(-1, 2, 2)[:, side].ravel() for side in (0, 1)]
    return vectors[0]


def _accumulate(g: Graph, loop: Region, term: int) -> tuple[int, int]:
    """A carry that adds up the term, and its next value."""
    if ("sum", term) not in g.memo:
        carry = g.memo["sum", term] = g.new("carry", (), g.dtypes[term], loop)
        loop.carries[carry] = g.constant(0, g.dtypes[term]), g.add(carry, term)
    carry = g.memo["sum", term]
    return carry, loop.carries[carry][1]
