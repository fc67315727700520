"""Paths that run straight from guide to guide, as through the holes of spacer discs.

The *stations* are the guides, and then the borders of the segments, where paths start and end. A
path has a hole at each guide. For a guide outside its span, that hole lies at its own nearer end.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from soromox._base.params import copy_with
from soromox.actuation._builtin import norm_and_inverse
from soromox.actuation._host import Channels, Coordinates, Host, MomentMatrix
from soromox.actuation.threadlike._routing import ThreadlikeRouting
from soromox.mechanics.interface import Located, Pose, Scalar, State, Vector, body_of, sweep
from soromox.native import fuse
from soromox.native.interface import choose, map_over, row, sum_over, take

__all__: list[str] = []

Points = Float[Array, "hole 3"]

_SAME_PLACE = 1e-6  # of the robot's length: a guide that near to a path's end is that end


def chord_lengths(points: Points) -> Float[Array, " chord"]:
    return map_over(lambda chord: norm_and_inverse(chord)[0], jnp.diff(points, axis=0))


def turns(points: Points) -> Float[Array, " chord"]:
    """The angle through which a cable turns before each chord. It skips chords without length."""

    def past_point(arriving: Vector, leaving: Vector) -> tuple[Vector, Scalar]:
        apart, together = (norm_and_inverse(leaving + sign * arriving)[0] for sign in (-1, 1))
        both = (leaving @ leaving > 0) & (arriving @ arriving > 0)
        angle = jnp.where(both, 2 * jnp.arctan2(apart, jnp.where(both, together, 1.0)), 0.0)
        return jnp.where(leaving @ leaving > 0, leaving, arriving), angle

    return jax.lax.scan(past_point, jnp.zeros(3), _directions(points))[1]


def pulled_in(points: Points, friction: Scalar | None) -> Float[Array, " chord"] | None:
    """The tension exp(−friction · θ) of each chord, while a unit tension pulls in the first."""
    return None if friction is None else jnp.exp(-friction * jnp.cumsum(turns(points)))


def pulls_on_guides(points: Points, tensions: Float[Array, " chord"] | None) -> Points:
    """The force on each of the points that a cable passes. By default all tensions are 1."""
    pulls = _directions(points) if tensions is None else tensions[:, None] * _directions(points)
    return jnp.diff(jnp.pad(pulls, ((1, 1), (0, 0))), axis=0)


def chord_jacobian(
    lengths: Callable[[Coordinates], Float[Array, "path chord"]], q: Coordinates
) -> Float[Array, "path chord dof"]:
    columns = map_over(lambda change: jax.jvp(lengths, (q,), (change,))[1], jnp.eye(len(q)))
    return columns.transpose(1, 2, 0)


def _directions(points: Points) -> Float[Array, "chord 3"]:
    return map_over(lambda chord: chord * norm_and_inverse(chord)[1], jnp.diff(points, axis=0))


class _Path(NamedTuple):
    """One of them. Its holes are its start, the guides, and its end."""

    s: Float[Array, " hole"]
    offsets: Points
    ends: Array  # the stations of its start and of its end
    is_before: Array  # for each guide
    is_after: Array

    def points(self, stations: Pose) -> Points:
        start, end = row(stations, self.ends[0]), row(stations, self.ends[1])

        def at_guide(guide: tuple) -> Vector:
            pose, offset, is_before, is_after = guide
            return choose(is_before, start, choose(is_after, end, pose)).point(offset)

        guides = jax.tree.map(lambda x: x[: len(self.is_before)], stations)
        between = map_over(at_guide, (guides, self.offsets[1:-1], self.is_before, self.is_after))
        return jnp.vstack([start.point(self.offsets[0]), between, end.point(self.offsets[-1])])

    def length(self, stations: Pose) -> Scalar:
        chords = jnp.diff(self.points(stations), axis=0)
        return sum_over(lambda chord: norm_and_inverse(chord)[0], chords)

    def wrenches(self, stations: Pose, friction: Scalar | None) -> Float[Array, "station 6"]:
        """Under a unit thrust, which is a tension of −1."""
        points = self.points(stations)
        both = points, -pulls_on_guides(points, pulled_in(points, friction))
        at_holes = map_over(lambda hole: jnp.append(jnp.cross(*hole), hole[1]), both)
        at_guides, only = at_holes[1:-1], lambda mask, x: jnp.where(mask[:, None], x, 0.0)
        on_start = at_holes[0] + only(self.is_before, at_guides).sum(axis=0)
        on_end = at_holes[-1] + only(self.is_after, at_guides).sum(axis=0)
        borders = np.arange(len(at_guides), len(stations.position))
        on_borders = only(borders == self.ends[0], on_start) + only(borders == self.ends[1], on_end)
        return jnp.vstack([only(~(self.is_before | self.is_after), at_guides), on_borders])


def _paths(routing: ThreadlikeRouting, robot: Host) -> tuple[_Path, Float[Array, " station"]]:
    """Stacked; and the arc lengths of the stations."""
    params, guides = routing.params, routing.guides
    assert guides is not None
    spans = np.array([params.start_segment_index, params.end_segment_index]).T + [0, 1]
    used, ends = np.unique(spans, return_inverse=True)
    borders = jnp.append(0.0, jnp.cumsum(robot.segment_length))
    start, end, near = borders[spans[:, :1]], borders[spans[:, 1:]], _SAME_PLACE * borders[-1]
    is_before, is_after = guides <= start + near, guides >= end - near
    s = jnp.hstack([start, jnp.where(is_before, start, jnp.where(is_after, end, guides)), end])
    offsets = map_over(lambda s: routing._offsets(params, s, robot.is_planar)[0], s.T)
    ends = (len(guides) + ends.reshape(-1, 2)).astype(np.int32)
    paths = _Path(s, offsets.swapaxes(0, 1), jnp.asarray(ends), is_before, is_after)
    return paths, jnp.append(guides, borders[used])


def _located(routing: ThreadlikeRouting, robot: Host, q: Coordinates) -> tuple[_Path, Located]:
    """Seen from the robot's base, so that a distant mounting costs no digits."""
    (paths, s), chain = (
        _paths(routing, robot),
        copy_with(body_of(robot).chain(), base=Pose.identity()),
    )
    return paths, Located.of(sweep(chain, State.at_rest(q)), chain.sections(s))


@fuse
def lengths(routing: ThreadlikeRouting, robot: Host, q: Coordinates) -> Channels:
    paths, located = _located(routing, robot, q)
    stations = located.poses()
    return map_over(lambda path: path.length(stations), paths)


def elongations(routing: ThreadlikeRouting, robot: Host, q: Coordinates) -> Channels:
    alone = body_of(robot).alone()
    return lengths(routing, robot, q) - lengths(routing, alone, jnp.zeros(alone.num_dofs, q.dtype))


def lengths_and_gradient(
    routing: ThreadlikeRouting, robot: Host, q: Coordinates
) -> tuple[Channels, MomentMatrix]:
    return lengths(routing, robot, q), force(
        routing, robot, q, jnp.ones(routing.num_paths), by_path=True
    )


@fuse
def force(
    routing: ThreadlikeRouting,
    robot: Host,
    q: Coordinates,
    thrust: Channels,
    friction: Channels | None = None,
    by_path: bool = False,
) -> Float[Array, "dof *path"]:
    """The generalized force of the thrusts: their sum, or a column for each."""
    paths, located = _located(routing, robot, q)
    stations, rows = located.poses(), (paths, thrust, friction)
    wrenches = lambda path: path[1] * path[0].wrenches(stations, path[2])
    if by_path:
        return map_over(lambda path: located.force(wrenches(path)), rows).T
    return located.force(sum_over(wrenches, rows))


@fuse
def pieces(
    routing: ThreadlikeRouting, robot: Host, q: Coordinates
) -> tuple[Float[Array, "path piece dof"], Float[Array, "path piece"]]:
    """The Jacobian of each chord's length, and the angle turned at the hole before it."""

    def of_each_path(f: Callable[[Points], Array], q: Coordinates) -> Float[Array, "path piece"]:
        paths, located = _located(routing, robot, q)
        stations = located.poses()
        return map_over(lambda path: f(path.points(stations)), paths)

    return chord_jacobian(lambda q: of_each_path(chord_lengths, q), q), of_each_path(turns, q)


@fuse
def positions(
    routing: ThreadlikeRouting, robot: Host, q: Coordinates, s: Scalar
) -> Float[Array, "path world"]:
    """On the straight line between the holes before and after s."""
    (paths, located), base = _located(routing, robot, q), body_of(robot).chain().base
    stations = located.poses()

    def of_path(path: _Path) -> Vector:
        points, gaps = path.points(stations), jnp.diff(path.s)
        passed = jnp.clip((s - path.s[:-1]) / jnp.where(gaps > 0, gaps, 1.0), 0, 1)
        return base.point(points[0] + passed @ jnp.diff(points, axis=0))

    return map_over(of_path, paths)[:, : 2 if robot.is_planar else 3]


def chords_at(
    routing: ThreadlikeRouting, robot: Host, q: Coordinates, s: Scalar
) -> tuple[Float[Array, "path 3"], Float[Array, "path 3"], Int[Array, " path"]]:
    """The start, the vector and the index of the chord that passes s, in that section's frame."""
    paths, located = _located(routing, robot, q)
    section = Located.of(located.sweep, located.sweep.chain.sections(s[None])).poses()
    stations, into_section = located.poses(), take(section, 0).inverse()

    def of_path(path: _Path) -> tuple[Vector, Vector, Array]:
        is_passed = path.is_before | ((path.s[1:-1] < s) & ~path.is_after)
        chord, points = jnp.sum(is_passed, dtype=np.int32), path.points(stations)
        start, end = (into_section.point(row(points, k)) for k in (chord, chord + 1))
        return start, end - start, chord

    return map_over(of_path, paths)
