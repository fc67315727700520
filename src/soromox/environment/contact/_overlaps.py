"""The search for the intervals of u in which a round cell overlaps its counterpart.

Each such interval is a *patch*, however short it is. A cell that arches over a face touches it in
two places, so the search finds up to two. Derivatives do not go through the search: the ends of a
patch move as the implicit function theorem says.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.environment.contact._cells import Cell, parabola
from soromox.environment.contact._counterparts import Counterpart
from soromox.mechanics._spatial import Scalar
from soromox.native._trees import frozen

__all__ = ["PATCHES", "Patches", "find_patches", "is_touching", "with_implicit_derivative"]

PATCHES = 2
_MOST_ADVANCES = 20
_MOST_GAP_PROBES = 3

Ends = Float[Array, "2"]  # the values of u between which a patch lies; equal if it is empty
Patches = Float[Array, "2 2"]  # the ends of each. The second is empty if the first is.
Probe = Callable[[Scalar], tuple[Scalar, ...]]  # gives the `_depth_parabola` at some u


class _Span(NamedTuple):
    """An interval of u outside which nothing overlaps, and the depths at its ends."""

    ends: Ends
    depths: Float[Array, "2"]


def find_patches(cell: Cell, other: Counterpart) -> Patches:
    """First the span that holds all overlap is found, and then a gap within that span."""
    cell, other = frozen((cell, other))
    # Frozen again, since an obstacle's functions may close over what is being differentiated.
    probe = lambda u: frozen(_depth_parabola(cell, other, u))
    is_exposed = (cell.exposed_from < 1) & (cell.length > 0)
    exposed = jnp.stack([cell.exposed_from, jnp.where(is_exposed, 1.0, cell.exposed_from)])
    span = _narrowed(probe, exposed)
    (start, end), (gap, has_gap) = span.ends, _gap_in(probe, span)

    def as_two() -> Patches:
        halves = jnp.array([[start, gap], [gap, end]])
        patches = jax.lax.map(lambda ends: _narrowed(probe, ends).ends, halves)
        return jnp.where(is_touching(patches), patches, patches[::-1])

    return jax.lax.cond(has_gap, as_two, lambda: jnp.array([[start, end], [end, end]]))


def is_touching(patches: Float[Array, "... 2 2"]) -> Bool[Array, "..."]:
    return patches[..., 0, 1] > patches[..., 0, 0]


def with_implicit_derivative(ends: Ends, cell: Cell, other: Counterpart) -> Ends:
    """The same ends of a patch, with their derivatives attached.

    An end at which the depth is zero moves by −δ(depth) / slope. One that lies where the cell
    starts to be exposed moves with that place. Any other stays.
    """
    depth, slope, _ = jax.lax.map(functools.partial(_depth_parabola, cell, other), ends)
    at_exposure = jnp.stack([ends[0] <= cell.exposed_from, False])
    is_shallow = jnp.abs(depth) < 0.1 * (ends[1] - ends[0]) * jnp.abs(slope)
    at_zero = ~at_exposure & (ends < 1) & is_shallow
    end_by_depth = frozen(jnp.where(at_zero, -1 / jnp.where(at_zero, slope, 1.0), 0.0))
    # Each x − frozen(x) is zero, but has the derivative of x.
    moved = ends + end_by_depth * (depth - frozen(depth))
    return moved + at_exposure * (cell.exposed_from - frozen(cell.exposed_from))


def _depth_parabola(cell: Cell, other: Counterpart, u: Scalar) -> tuple[Scalar, ...]:
    """The depth at u, its slope by u, and half its curvature against the tangent plane there."""
    (x, *path), radius = parabola(cell.position, u), parabola(cell.radius, u)
    near = other.proximity(x)
    rates = (r - near.gradient @ p for r, p in zip(radius[1:], path, strict=True))
    return radius[0] - near.distance, *rates


def _narrowed(probe: Probe, ends: Ends) -> _Span:
    """The shortest interval that holds all overlap between these ends.

    The two ends move toward each other by conservative advancement. Each goes as far as the cell
    stays clear of the counterpart's tangent plane, behind which a convex solid lies. Inside a
    hollow solid, the chord of the depth between the ends limits it instead.
    """
    inward = np.array([1, -1], ends.dtype)

    def advance_ends(state: tuple[_Span, Bool[Array, ""], Array | int]) -> tuple:
        (ends, _), _, count = state
        depth, slope, bend = jax.lax.map(probe, ends)
        width, gap = ends[1] - ends[0], jnp.maximum(-depth, 0)
        # At the fraction f of the width inward, the depth is −gap + slope f + bend f². That is zero
        # at f = gap / closing_rate.
        slope, bend = inward * width * slope, width**2 * bend
        closing_rate = (slope + jnp.sqrt(slope**2 + 4 * jnp.maximum(bend, 0) * gap)) / 2
        closing_rate = jnp.maximum(closing_rate, depth[::-1] - depth)
        advance = jnp.where(closing_rate > gap, gap / closing_rate, gap > 0)
        may_overlap = advance.sum() < 1
        ends = jnp.where(may_overlap, ends + inward * width * advance, ends[0])
        goes_on = may_overlap & (advance.sum() > 1e-3) & (count < _MOST_ADVANCES)
        return _Span(ends, jnp.maximum(depth, 0)), goes_on, count + 1

    first = _Span(ends, jnp.zeros_like(ends)), ends[1] > ends[0], 0
    return jax.lax.while_loop(lambda state: state[1], advance_ends, first)[0]


def _gap_in(probe: Probe, span: _Span) -> tuple[Scalar, Bool[Array, ""]]:
    """A place within the span that is clear of the counterpart, and whether there is one.

    The search starts in the middle. From there a parabola follows the depth downhill, to the depth
    at that end of the span. If the parabola dips below zero, its lowest point is tried next.
    """

    def try_place(state: tuple[Scalar, Bool[Array, ""], Bool[Array, ""], Array | int]) -> tuple:
        u, _, _, count = state
        depth, slope, _ = probe(u)
        end, end_depth = (jnp.where(slope > 0, x[0], x[1]) for x in span)
        # At the fraction f of the way to that end, the parabola is depth − fall f + bend f².
        fall = slope * (u - end)
        bend = end_depth - depth + fall
        is_clear, dips = depth < 0, (fall < 2 * bend) & (fall**2 > 4 * bend * depth)
        goes_on = ~is_clear & dips & (count < _MOST_GAP_PROBES)
        return (
            jnp.where(goes_on, u + (end - u) * fall / (2 * bend), u),
            is_clear,
            goes_on,
            count + 1,
        )

    first = span.ends.mean(), jnp.array(False), span.ends[1] > span.ends[0], 1
    return jax.lax.while_loop(lambda state: state[2], try_place, first)[:2]
