"""The search for the intervals of u in which a strand overlaps its target.

Each such interval is a *patch*, however short it is. Two things keep a touch from being missed. The
search only passes over what a bound shows to be clear. And where a target may have bumps, the cell
is cut into fixed pieces that are too short for more than one, and each piece is searched. It
is also cut where it passes the mouth of a tube. No cut jumps, so the force is a continuous function
of the state.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment.contact._backbones import Stretch
from soromox.environment.contact._broad_phase import MARGIN, NearPairs, Pair
from soromox.environment.contact._cells import Cell, next_crossing, parabola
from soromox.environment.contact._placement import Bodies, Placed
from soromox.environment.contact._scene import NONE, Scene
from soromox.environment.contact._skipping import clear_until
from soromox.environment.contact._strands import Strand
from soromox.environment.contact._targets import Target, Targets, Traits
from soromox.mechanics._spatial import Scalar, norm
from soromox.native._lists import Add, Put, loop
from soromox.native._trees import row

__all__ = ["Ends", "Patch", "Patches", "find_patches"]

_MOST_ADVANCES = 20
_CLOSE = 1e-3  # of the width of a patch. Its ends then move by the square of this in a next round.
_CAUTION = 0.5  # of the gaps, that is believed round a peak of a surface which is not convex
_MOST_GAP_PROBES = 3
# Of a strand's radius. A bump that lies between two probes so far apart is under 1 % of it high.
_SHORTEST_PIECE = 0.25
_PIECES_OF_SOLID = 16  # at most, of a solid's cell, whose radius is next to nothing
_SHORTEST_STRIDE = 1.0  # in pieces, by which it pays to look ahead
_SHORTEST_INTERVAL = 1e-7  # in u

Index = Int[Array, ""]
Ends = Float[Array, "2"]  # two values of u
Probe = Callable[[Scalar], tuple[Scalar, ...]]  # gives the `_depth_parabola` at some u


class Patch(NamedTuple):
    """An interval that touches, or else one round a gap that is narrower than the margin."""

    pair: Pair
    strand: Index
    ends: Ends
    is_touching: Bool[Array, ""]
    # If it touches, the derivative of each end by the depth there; zero for an end that stays.
    ends_by_depth: Float[Array, "2"]
    end_depths: Float[Array, "2"]  # the depths at those that stay
    narrowest: Scalar  # otherwise, the u of the gap
    follows_gap: Bool[Array, ""]  # whether it would be one with the patch before, but for a gap


class Patches(NamedTuple):
    size: Index
    coupled: Index  # so many at its start are between two parts of the robot
    patches: Patch  # a list
    is_touched: Bool[Array, " cell"]
    overflows: Bool[Array, ""]


class _Span(NamedTuple):
    """The two ends between which all overlap lies, with the depth and its slope by u at each."""

    ends: Ends
    depths: Float[Array, "2"]
    slopes: Float[Array, "2"]
    overlaps: Bool[Array, ""]
    is_near: Bool[Array, ""]  # whether it may at least come within the margin


class _Cursor(NamedTuple):
    """The state of the search. It goes through the pairs, their strands, and along those."""

    pair: Index
    strand: Index  # counted from the cell's first
    start: Scalar
    limit: Scalar  # a place that is known to be clear, at which the next interval ends
    follows_gap: Bool[Array, ""]  # whether `start` was such a limit, of an interval that touched
    listed: Index
    coupled: Index


def find_patches(
    scene: Scene, targets: Targets, bodies: Bodies, placed: Placed, near: NearPairs
) -> Patches:
    """Nothing in its arguments may have derivatives."""
    most_pairs, capacity = scene.capacities()
    num_pairs, num_cells = jnp.minimum(near.size, most_pairs), len(scene.hull_of_cell)

    def search(_: Index, at: _Cursor, *__: None) -> tuple:
        pair = row(near.pairs, at.pair)
        traits, other = targets.traits(pair.target), pair.target - targets.num_solids
        stretch = None
        if placed.seams is not None:
            stretch = Stretch(row(placed.cells, other), row(placed.seams, other), pair.is_tube)
        target = Target(pair.target, row(bodies.pose, traits.body), stretch)
        first_strand, after_last = row(scene.strands, pair.cell)
        strand = Strand.of(row(placed.cells, pair.cell), first_strand + at.strand)
        cell, roams = strand.fixed, jnp.array(False) if strand.roams is None else strand.roams

        start, margin = jnp.maximum(at.start, cell.exposed_from), MARGIN * cell.thickness
        pieces = _count_pieces(scene, pair.cell, cell, traits)
        end = jnp.minimum((jnp.floor(start * pieces + _SHORTEST_INTERVAL) + 1) / pieces, at.limit)
        is_owned = at.pair < num_pairs  # The lanes of a batch that are done search nothing.
        if traits.mouths is not None:
            points, normals = traits.mouths
            end = jnp.minimum(end, next_crossing(cell, points, normals, start)[0])
        if stretch is not None:
            crossing, owns = stretch.owned_part(cell, start)
            end = jnp.where(other >= 0, jnp.minimum(end, crossing), end)
            is_owned &= owns | (other < 0) | roams

        probe = lambda u: _depth_parabola(strand, targets, target, u)
        # Where a section twists, its other discs may come nearer than the tangent plane tells.
        is_convex = traits.is_convex & ~roams
        span = _narrowed(probe, jnp.stack([start, end]), margin, is_convex, is_owned)
        gap, has_gap = _gap_in(probe, span)
        has_gap &= jnp.minimum(gap - start, end - gap) > _SHORTEST_INTERVAL
        rises = span.slopes * np.array([1, -1], start.dtype) > 0
        # A cell that hovers along a drum is cut at many gaps, which must not fill the list.
        stands_for_cell = (pieces == 1) & (at.limit == 1)
        is_listed = jnp.where(
            span.overlaps, ~has_gap, span.is_near & (rises.all() | stands_for_cell)
        )
        # If pairs have been lost, there has to be a patch whose force can be NaN.
        is_listed |= (near.size > most_pairs) & (at.listed == 0)
        patch = Patch(
            pair=pair,
            strand=first_strand + at.strand,
            ends=span.ends,
            is_touching=span.overlaps,
            ends_by_depth=_ends_by_depth(span, start, end),
            end_depths=span.depths,
            narrowest=_narrowest(span, rises),
            follows_gap=at.follows_gap & span.overlaps,
        )

        # Whole pieces are passed over as far as the distance shows them to be clear.
        room = jnp.where(traits.is_exact & is_owned, -span.depths[1] - margin, 0.0)
        clear = span.ends[1] + room / strand.speed()
        if targets.have_bumps:
            distance_of = lambda x: targets.proximity(target._replace(stretch=None), x).distance
            distance = parabola(cell.radius, span.ends[1])[0] - span.depths[1]
            may_skip = traits.is_exact & is_owned & (pieces > 1) & ~roams & ~span.overlaps
            shortest = _SHORTEST_STRIDE / pieces
            until = clear_until(
                cell, distance_of, span.ends[1], distance, margin, shortest, may_skip
            )
            clear = jnp.where(may_skip, jnp.maximum(clear, until), clear)
        following = jnp.where(pieces > 1, jnp.fmax(end, jnp.floor(clear * pieces) / pieces), end)
        ends_strand = ~has_gap & ~(following < 1 - _SHORTEST_INTERVAL)
        ends_pair = ends_strand & (first_strand + at.strand + 1 == after_last)
        meets_robot = (traits.part != NONE) | (other >= 0)
        is_coupled = meets_robot & (row(scene.part_of_cell, pair.cell) != NONE)
        stops_in_gap = span.overlaps & (end == at.limit) & ~ends_strand
        moved = _Cursor(
            pair=at.pair + ends_pair,
            strand=jnp.where(ends_pair, 0, at.strand + ends_strand),
            start=jnp.where(has_gap, start, jnp.where(ends_strand, 0.0, following)),
            limit=jnp.where(has_gap, gap, 1.0),
            follows_gap=jnp.where(has_gap, at.follows_gap, stops_in_gap),
            listed=at.listed + is_listed,
            coupled=jnp.where(is_listed & is_coupled, at.listed + 1, at.coupled),
        )
        marks = [
            Add(np.int32(1), jnp.where(is_listed, x, NONE), num_cells) for x in (pair.cell, other)
        ]
        listed = Put(patch, jnp.where(is_listed, at.listed, NONE), capacity)
        return moved, None, None, (listed, marks)

    zero, start, limit = jnp.zeros((), np.int32), jnp.zeros(()), jnp.ones(())
    first = _Cursor(
        pair=zero,
        strand=zero,
        start=start,
        limit=limit,
        follows_gap=jnp.array(False),
        listed=zero,
        coupled=zero,
    )
    last, (patches, marks) = loop(
        lambda _, at: (at.pair < num_pairs) & (at.listed <= capacity), search, first
    )
    overflows = (near.size > most_pairs) | (last.listed > capacity)
    count, coupled = (jnp.minimum(x, capacity) for x in (last.listed, last.coupled))
    return Patches(count, coupled, patches, marks[0] + marks[1] > 0, overflows)


def _count_pieces(scene: Scene, index: Index, cell: Cell, traits: Traits) -> Scalar:
    """A user's distance function tells nothing of its bumps. It gets pieces of one radius, but no
    more than the list has room for if all of them touch.
    """
    piece = jnp.maximum(
        traits.detail, jnp.where(traits.is_exact, _SHORTEST_PIECE, 1.0) * cell.radius[1]
    )
    # The `length` of a cap or of a solid's cell only weighs its pressure.
    is_of_backbone, chord = index < scene.num_rod_cells, norm(cell.position[2] - cell.position[0])
    length = jnp.where(is_of_backbone, cell.arc[2] - cell.arc[0], chord)
    most = jnp.where(traits.is_exact, np.inf, scene.pieces_per_strand)
    # The offset keeps rounding from changing the count where the length is a round number.
    count = jnp.ceil(length / piece - 0.01 * np.pi)
    return jnp.clip(count, 1, jnp.where(is_of_backbone, most, _PIECES_OF_SOLID))


def _depth_parabola(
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
    span: _Span
    trusted: Ends  # the last place of each end that had certainly not passed any overlap
    was_rising: Bool[Array, "2"]  # whether the depth rose inward from there
    advances: Index
    goes_on: Bool[Array, ""]


def _narrowed(
    probe: Probe, ends: Ends, margin: Scalar, is_convex: Array, is_wanted: Array
) -> _Span:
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
        retreat = jnp.where(to_root < moved, to_root, moved / 2)
        has_passed_peak = jnp.any(overshot & (depth <= 0))
        advance = jnp.where(overshot, -retreat, jnp.where(has_passed_peak, 0.0, advance))

        overlaps = (careful.sum() < 1) | has_passed_peak
        is_near = advance_over(jnp.maximum(gap - margin, 0)).sum() < 1
        new_ends = jnp.where(overlaps, ends + inward * advance, ends)
        return _Narrowing(
            span=_Span(new_ends, depth, slopes, overlaps, is_near),
            trusted=jnp.where(overshot, old.trusted, ends),
            was_rising=jnp.where(overshot, old.was_rising, slope > 0),
            advances=old.advances + 1,
            goes_on=overlaps
            & (jnp.abs(advance).sum() > _CLOSE * width)
            & (old.advances < _MOST_ADVANCES),
        )

    none, no = jnp.zeros_like(ends), jnp.array(False)
    span, count = _Span(ends, none, none, no, no), jnp.zeros((), np.int32)
    first = _Narrowing(span, ends, jnp.zeros(2, bool), count, is_wanted & (ends[1] > ends[0]))
    return jax.lax.while_loop(lambda state: state.goes_on, advance_ends, first).span


class _GapSearch(NamedTuple):
    u: Scalar
    is_clear: Bool[Array, ""]
    goes_on: Bool[Array, ""]
    starts: Index  # those that have been given up
    descents: Index  # from the present one
    middle_depth: Scalar


def _gap_in(probe: Probe, span: _Span) -> tuple[Scalar, Bool[Array, ""]]:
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


def _ends_by_depth(span: _Span, start: Scalar, end: Scalar) -> Float[Array, "2"]:
    """An end at which the depth is zero moves by −δ(depth) / slope.

    The slope is known only to within `_CLOSE`, since it was taken before the last advance. At the
    bottom of a narrow gap it may be zero but for rounding, which would make the end fly.
    """
    at_zero = span.overlaps & (span.ends != jnp.stack([start, end])) & (span.slopes != 0)
    least = _CLOSE * (jnp.abs(span.slopes).max() + jnp.abs(span.depths).max())
    slopes = jnp.sign(span.slopes) * jnp.maximum(jnp.abs(span.slopes), least)
    return jnp.where(at_zero, -1 / jnp.where(at_zero, slopes, 1.0), 0.0)


def _narrowest(span: _Span, rises: Bool[Array, "2"]) -> Scalar:
    """Where the slope of the depth passes zero between the ends; or else their middle."""
    before, after = jnp.where(rises.all(), jnp.abs(span.slopes), 1.0)
    return span.ends[0] + before / (before + after) * (span.ends[1] - span.ends[0])
