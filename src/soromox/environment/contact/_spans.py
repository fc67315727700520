"""The overlap of a strand with its target within one interval of u.

The two ends of the interval close in on the overlap. Where the target is not convex, what lies
between them is then searched for a gap, and what they have passed for a bump of a mesh.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment.contact._cells import parabola
from soromox.environment.contact._strands import Strand
from soromox.environment.contact._targets import Target, Targets
from soromox.environment.solids._bumps import BallPath
from soromox.mechanics.interface import Scalar, norm
from soromox.native.interface import call_when

__all__ = ["Ends", "Span", "depth_parabola", "ends_by_depth", "gap_in", "missed_bump", "narrowed"]

_MOST_ADVANCES = 20
_CLOSE = 1e-3  # of the width of a patch. Its ends then move by the square of this in a next round.
_CAUTION = 0.5  # of the gaps, that is believed round a peak of a surface which is not convex
_BRACKET = 0.9  # of the bracket round a root. A longer move is replaced by one of half the bracket.
_MOST_GAP_PROBES = 3
_FAINTEST = 1e-6  # of half a cell's thickness. A shallower touch is not worth another search.

Index = Int[Array, ""]
Ends = Float[Array, "2"]  # two values of u
Probe = Callable[[Scalar], tuple[Scalar, ...]]  # gives the `depth_parabola` at some u


class Span(NamedTuple):
    """The two ends between which all overlap lies, with the depth and its slope by u at each."""

    ends: Ends
    depths: Float[Array, "2"]
    slopes: Float[Array, "2"]
    overlaps: Bool[Array, ""]
    is_near: Bool[Array, ""]  # whether it may at least come within the margin


def depth_parabola(
    strand: Strand, targets: Targets, target: Target, u: Scalar
) -> tuple[Scalar, ...]:
    """The depth at u, its slope by u, and half its curvature against the tangent plane there.

    A backbone that bends toward the cell comes out of that plane, which adds to the curvature.
    """
    cell = strand.at(u, lambda x: targets.proximity(target, x).gradient)
    (x, *path), radius = parabola(cell.position, u), parabola(cell.radius, u)
    near = targets.proximity(target, x)
    slope, bend = (r - near.gradient @ p for r, p in zip(radius[1:], path, strict=True))
    if target.stretch is not None:
        is_cell = target.number >= targets.num_solids
        bend += jnp.where(is_cell, target.stretch.bend_toward(near, path[0]), 0.0)
    return radius[0] - near.distance, slope, bend


class _Narrowing(NamedTuple):
    span: Span
    trusted: Ends  # the last place of each end that had certainly not passed any overlap
    entered: Ends  # the last place at which each had gone too far, into the patch; or infinity
    was_rising: Bool[Array, "2"]  # whether the depth rose inward from there
    advances: Index
    goes_on: Bool[Array, ""]


def narrowed(probe: Probe, ends: Ends, margin: Scalar, is_convex: Array, is_wanted: Array) -> Span:
    """The shortest interval that holds all overlap between these ends.

    The two ends move toward each other by conservative advancement. Each goes as far as the cell
    stays clear of the target's tangent plane, behind which a convex solid lies. Inside a hollow
    solid, the chord of the depth between the ends limits it instead, with the cell's bulge.

    A surface that is neither may rise faster than both say. There, an end goes back if it finds
    that it has entered the patch or passed the peak, and a gap is believed only with room to spare.
    """
    inward = np.array([1, -1], ends.dtype)

    def advance_ends(old: _Narrowing) -> _Narrowing:
        ends = old.span.ends
        depth, slopes, bend = jax.lax.map(probe, ends)
        width, gap = ends[1] - ends[0], jnp.maximum(-depth, 0)
        # At the fraction f of the width inward, the depth is −gap + slope f + bend f². That is zero
        # at f = gap / closing_rate.
        slope, bend = inward * width * slopes, width**2 * bend
        closing_rate = (slope + jnp.sqrt(slope**2 + 4 * jnp.maximum(bend, 0) * gap)) / 2
        along_chord = depth[::-1] - depth + jnp.maximum(-bend, 0)
        closing_rate = jnp.maximum(closing_rate, jnp.where(is_convex, 0.0, along_chord))
        advance_over = lambda gap: jnp.where(closing_rate > gap, gap / closing_rate, gap > 0)
        caution = jnp.where(is_convex | jnp.any(slope <= 0), 1.0, _CAUTION)
        advance, careful = advance_over(gap), advance_over(gap * caution)
        advance = width * jnp.where(advance.sum() < 1, advance, careful)

        moved = jnp.abs(ends - old.trusted)
        overshot = ~is_convex & (moved > 0) & ((depth > 0) | (old.was_rising & (slope < 0)))
        to_root = jnp.where((depth > 0) & (slope > 0), width * depth / slope, np.inf)
        # Both moves keep within the bracket round the root, or they could undo each other for ever.
        retreat = jnp.where(to_root < _BRACKET * moved, to_root, moved / 2)
        ahead = jnp.abs(old.entered - ends)
        advance = jnp.where(advance < _BRACKET * ahead, advance, ahead / 2)
        has_passed_peak = jnp.any(overshot & (depth <= 0))
        advance = jnp.where(overshot, -retreat, jnp.where(has_passed_peak, 0.0, advance))

        overlaps = (careful.sum() < 1) | has_passed_peak
        is_near = advance_over(jnp.maximum(gap - margin, 0)).sum() < 1
        new_ends = jnp.where(overlaps, ends + inward * advance, ends)
        return _Narrowing(
            span=Span(new_ends, depth, slopes, overlaps, is_near),
            trusted=jnp.where(overshot, old.trusted, ends),
            entered=jnp.where(overshot & (depth > 0), ends, old.entered),
            was_rising=jnp.where(overshot, old.was_rising, slope > 0),
            advances=old.advances + 1,
            goes_on=overlaps
            & (jnp.abs(advance).sum() > _CLOSE * width)
            & (old.advances < _MOST_ADVANCES),
        )

    none, no = jnp.zeros_like(ends), jnp.array(False)
    span, count = Span(ends, none, none, no, no), jnp.zeros((), np.int32)
    first = _Narrowing(
        span=span,
        trusted=ends,
        entered=none + np.inf,
        was_rising=jnp.zeros(2, bool),
        advances=count,
        goes_on=is_wanted & (ends[1] > ends[0]),
    )
    return jax.lax.while_loop(lambda state: state.goes_on, advance_ends, first).span


class _GapSearch(NamedTuple):
    u: Scalar
    is_clear: Bool[Array, ""]
    goes_on: Bool[Array, ""]
    starts: Index  # those that have been given up
    descents: Index  # from the present one
    middle_depth: Scalar


def gap_in(probe: Probe, span: Span) -> tuple[Scalar, Bool[Array, ""]]:
    """A place within the span that is clear of the target, and whether there is one.

    The search starts in the middle. From there a parabola follows the depth downhill, to the depth
    at that end of the span. If the parabola dips below zero, its lowest point is tried next.

    The depth of a cell that is wound round its target has two waves. So if the cell bulges by more
    than its depth, the search starts again in each half of the span.
    """
    (start, end), depths = span.ends, jnp.maximum(span.depths, 0.0)
    middle = (start + end) / 2

    def try_place(old: _GapSearch) -> _GapSearch:
        u = old.u
        depth, slope, bulge = probe(u)
        middle_depth = jnp.where(old.starts + old.descents == 0, depth, old.middle_depth)
        goal, goal_depth = (jnp.where(slope > 0, x[0], x[1]) for x in (span.ends, depths))
        passes_middle = (old.starts > 0) & ((goal - middle) * (u - middle) < 0)
        goal = jnp.where(passes_middle, middle, goal)
        # At the fraction f of the way to that goal, the parabola is depth − fall f + bend f².
        fall = slope * (u - goal)
        bend = jnp.where(passes_middle, middle_depth, goal_depth) - depth + fall
        dips = (
            (fall < 2 * bend) & (fall**2 > 4 * bend * depth) & (old.descents + 1 < _MOST_GAP_PROBES)
        )
        starts_again = (old.starts < 2) & (bulge * (end - start) ** 2 > middle_depth)
        next_start = (middle + jnp.where(old.starts == 0, start, end)) / 2
        following = jnp.where(dips, u + (goal - u) * fall / (2 * bend), next_start)
        return _GapSearch(
            u=jnp.where(depth < 0, u, following),
            is_clear=depth < 0,
            goes_on=(depth >= 0) & (dips | starts_again),
            starts=old.starts + ~dips,
            descents=jnp.where(dips, old.descents + 1, 0),
            middle_depth=middle_depth,
        )

    none = jnp.zeros((), np.int32)
    first = _GapSearch(middle, jnp.array(False), span.overlaps, none, none, jnp.zeros_like(middle))
    return jax.lax.while_loop(lambda search: search.goes_on, try_place, first)[:2]


def missed_bump(
    strand: Strand,
    targets: Targets,
    target: Target,
    start: Scalar,
    end: Scalar,
    span: Span,
    is_wanted: Bool[Array, ""],
) -> tuple[Scalar, Bool[Array, ""]]:
    """A place outside the span that touches a mesh all the same, and whether there is one."""
    cell, width = strand.fixed, end - start
    center, radius = (jnp.stack(parabola(x, start)) for x in (cell.position, cell.radius))
    scales = jnp.stack([jnp.ones_like(width), width, width**2])
    known = jnp.where(span.overlaps, (span.ends - start) / width, 1.0)
    path = BallPath(scales[:, None] * center, scales * radius, known)

    # The empty balls round the two ends may hold it all, as in `clear_until`.
    widest = cell.radius.max() + norm(path.center[2]) / 4
    distances = jnp.stack([path.radius[0], path.radius.sum()]) - span.depths
    is_held = jnp.sqrt(distances**2 - widest**2).sum() > norm(path.center[1] + path.center[2])
    is_whole = jnp.all(span.ends == jnp.stack([start, end]))
    is_settled = is_whole & (span.overlaps | is_held)

    u = start + width * targets.deepest_bump(target, path, is_wanted & ~is_settled & (width > 0))
    depth = call_when(~jnp.isnan(u), lambda: depth_parabola(strand, targets, target, u)[0])
    return u, depth > _FAINTEST * cell.thickness


def ends_by_depth(span: Span, start: Scalar, end: Scalar) -> Float[Array, "2"]:
    """An end at which the depth is zero moves by −δ(depth) / slope.

    The slope is known only to within `_CLOSE`, since it was taken before the last advance. At the
    bottom of a narrow gap it may be zero but for rounding, which would make the end fly.
    """
    at_zero = span.overlaps & (span.ends != jnp.stack([start, end])) & (span.slopes != 0)
    least = _CLOSE * (jnp.abs(span.slopes).max() + jnp.abs(span.depths).max())
    slopes = jnp.sign(span.slopes) * jnp.maximum(jnp.abs(span.slopes), least)
    return jnp.where(at_zero, -1 / jnp.where(at_zero, slopes, 1.0), 0.0)
