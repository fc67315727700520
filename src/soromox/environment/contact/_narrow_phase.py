"""The search for the intervals of u in which a strand overlaps its target.

Each such interval is a *patch*, however short it is. Two things keep a touch from being missed. The
search only passes over what a bound shows to be clear. And where a target may have bumps, the cell
is cut into fixed pieces that are too short for more than one, and each piece is searched; the
triangles of a mesh are then asked for any narrower bump. A cell is also cut where it passes the
mouth of a tube. No cut jumps, so the force is a continuous function of the state.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment.contact._backbones import Stretch
from soromox.environment.contact._broad_phase import MARGIN, NearPairs, Pair
from soromox.environment.contact._cells import Cell, next_crossing, parabola
from soromox.environment.contact._placement import Bodies, Placed
from soromox.environment.contact._scene import NONE, Scene
from soromox.environment.contact._skipping import clear_until
from soromox.environment.contact._spans import (
    Ends,
    Span,
    depth_parabola,
    ends_by_depth,
    gap_in,
    missed_bump,
    narrowed,
)
from soromox.environment.contact._strands import Strand
from soromox.environment.contact._targets import Target, Targets, Traits
from soromox.mechanics.interface import Scalar, norm
from soromox.native.interface import Add, Put, loop, row

__all__ = ["Patch", "Patches", "find_patches"]

# Of a strand's radius. A bump that lies between two probes so far apart is under 1 % of it high.
_SHORTEST_PIECE = 0.25
_PIECES_OF_SOLID = 16  # at most, of a solid's cell, whose radius is next to nothing
_SHORTEST_STRIDE = 1.0  # in pieces, by which it pays to look ahead
_SHORTEST_INTERVAL = 1e-7  # in u

Index = Int[Array, ""]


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

        probe = lambda u: depth_parabola(strand, targets, target, u)
        # Where a section twists, its other discs may come nearer than the tangent plane tells.
        is_convex = traits.is_convex & ~roams
        span = narrowed(probe, jnp.stack([start, end]), margin, is_convex, is_owned)
        gap, has_gap = gap_in(probe, span)
        if targets.sharp_kinds:
            # An interval that is cut on a bump has an end in its patch, which cannot be missed.
            # The two halves then merge, as they do when a gap has closed.
            of_solid, is_wanted = target._replace(stretch=None), is_owned & ~has_gap
            bump, is_missed = missed_bump(strand, targets, of_solid, start, end, span, is_wanted)
            gap, has_gap = jnp.where(has_gap, gap, bump), has_gap | is_missed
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
            ends_by_depth=ends_by_depth(span, start, end),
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


def _narrowest(span: Span, rises: Bool[Array, "2"]) -> Scalar:
    """Where the slope of the depth passes zero between the ends; or else their middle."""
    before, after = jnp.where(rises.all(), jnp.abs(span.slopes), 1.0)
    return span.ends[0] + before / (before + after) * (span.ends[1] - span.ends[0])
