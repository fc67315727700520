"""Sums over the iterations of a loop, moved into that loop."""

import numpy as np

from soromox.native._graph import ELEMENT, Graph, Ids, Region
from soromox.native._regions import stack

__all__ = ["running_sums", "total"]


def total(g: Graph, terms: list[int]) -> int | None:
    """The sum, if the terms are what a sequential loop computes: it then stores none of them."""
    region, value = _source(g, terms)
    if region is None or region.parent is None or region.is_spread:
        return None
    carry, _ = _accumulate(g, region, value)
    return g.shared("result", (carry, region), g.dtypes[value], region.parent)


def running_sums(g: Graph, terms: list[int], reverse: bool) -> Ids | None:
    """The cumulative sums, if the terms come from a loop that can form them itself."""
    region, value = _source(g, terms)
    if region is None:
        return None
    if region.is_spread and region.length <= region.lanes:
        # Doubling shifts across the lanes (Hillis and Steele 1986).
        for distance in 2 ** np.arange((region.length - 1).bit_length()):
            lanes = np.arange(region.lanes) + (distance if reverse else -distance)
            picks = np.where((lanes >= 0) & (lanes < region.length), lanes, region.lanes)
            value = g.add(
                value, g.shared("shuffle", (value, tuple(picks.tolist())), g.dtypes[value], region)
            )
    elif not region.is_spread and region.reverse == reverse:
        _, value = _accumulate(g, region, value)
    else:
        return None
    return stack(g, region, np.array(value), {})


def _source(g: Graph, terms: list[int]) -> tuple[Region | None, int]:
    """The loop and the node whose values, in all iterations, are these terms."""
    if len(terms) > 1 and terms[0] >= ELEMENT:
        buffer, place = g.args[terms[0] // ELEMENT - 1], terms[0] % ELEMENT
        if buffer.kind == "stack" and len(terms) == buffer.loop.length:
            step, width = buffer.strides
            column, rest = divmod(place, width)
            whole = terms == list(range(terms[0], terms[0] + step * len(terms), step))
            if whole and rest == 0 and column < len(buffer.content):
                return buffer.loop, buffer.content[column]
    return None, -1


def _accumulate(g: Graph, region: Region, value: int) -> tuple[int, int]:
    """A carry that adds up `value`, and its next value."""
    if ("sum", value) not in g.memo:
        carry = g.memo["sum", value] = g.new("carry", (), g.dtypes[value], region)
        region.carries[carry] = g.constant(0, g.dtypes[value]), g.add(carry, value)
    carry = g.memo["sum", value]
    return carry, region.carries[carry][1]
