"""One of the sliding rods by itself, in pieces: as its tendons and the loads along it see it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.mechanics.chain._shapes import Motion, State
from soromox.mechanics.chain._skin import SegmentOutline
from soromox.mechanics.chain._spatial import Coordinates, Scalar, Twist, Vector
from soromox.mechanics.sliding._bundle import ByRod
from soromox.mechanics.sliding._mesh import FeedSlopes
from soromox.mechanics.sliding._nearby import Local, MovingSpan, Nearby, moving_mesh
from soromox.mechanics.sliding._shape import Sliding, Station
from soromox.native.interface import filtered_jit, row

__all__ = [
    "ExposedSegment",
    "Flow",
    "Piece",
    "covered_lengths",
    "force_of_flow",
    "pieces_of",
    "strain_of",
]


class PiecePoint(NamedTuple):
    """A section in a piece of the rod. The strains are its twist rate and its two curvatures."""

    segment: Int[Array, ""]
    start: Scalar  # of the piece, from the rod's gripped end
    length: Scalar  # of the piece, which may be zero
    strain: Vector
    rest_strain: Vector


class PieceSlopes(NamedTuple):
    """How a section of a piece changes with the coordinates."""

    basis: Float[Array, "3 dof"]  # the derivatives of the strain times the piece's length
    strain: Vector
    drift: ByRod  # w: how far the section moves along the rod's material, for a unit of each feed


class Piece(NamedTuple):
    """A stretch of one rod, within one of its segments. X is a fraction of its length."""

    span: FeedSlopes  # that it fills; or the first one, for a piece behind the port
    hidden_segment: Int[Array, ""] | None  # None beyond the port

    def point(self, shape: Sliding, q: Coordinates, X: Scalar) -> PiecePoint:
        return _point(self, shape, q, X)

    def slopes(self, shape: Sliding, q: Coordinates, X: Scalar) -> PieceSlopes:
        return _slopes(self, shape, q, X)


def pieces_of(shape: Sliding, q: Coordinates) -> list[Piece]:
    """Of the rod in `focus`: the stack of its pieces behind the port, and that of the others."""
    assert shape.focus is not None
    spans = moving_mesh(shape.bundle, shape.bundle.modes.split(q).exposed)[1]
    segments = np.arange(shape.bundle.tubes[shape.focus].num_segments, dtype=np.int32)
    first = jax.tree.map(lambda x: jnp.broadcast_to(x[0], (len(segments), *x.shape[1:])), spans)
    return [Piece(first, jnp.asarray(segments)), Piece(spans, None)]


@filtered_jit  # so that all the paths of a robot share one trace
def _point(piece: Piece, shape: Sliding, q: Coordinates, X: Scalar) -> PiecePoint:
    return _local_point(piece, shape, _moving(piece, shape, q).near(q), X)[0]


@filtered_jit
def _slopes(piece: Piece, shape: Sliding, q: Coordinates, X: Scalar) -> PieceSlopes:
    def turn_and_place(near: Nearby) -> Local:
        point, strain_jacobian = _local_point(piece, shape, near, X)
        value = jnp.append(point.length * point.strain, point.start + X * point.length)
        return Local(value, jnp.pad(point.length * strain_jacobian(), ((0, 1), (0, 0))))

    jacobian = _moving(piece, shape, q).jacobian(turn_and_place, q).jacobian
    drift = shape.bundle.modes.split(jacobian[3]).exposed
    return PieceSlopes(jacobian[:3], piece.point(shape, q, X).strain, drift)


class Flow(NamedTuple):
    """The strain times the drift, κ w, in the middle of a piece and at its end."""

    middle: Float[Array, "3 rod"]
    end: Float[Array, "3 rod"]
    has_length: Bool[Array, ""]

    @staticmethod
    def of(at_nodes: PieceSlopes, length: Scalar) -> "Flow":
        """From the slopes at the piece's two Gauss nodes."""
        at = lambda X, x: (x[0] + x[1]) / 2 + np.sqrt(3) * (X - 0.5) * (x[1] - x[0])
        middle, end = (jnp.outer(at(X, at_nodes.strain), at(X, at_nodes.drift)) for X in (0.5, 1))
        return Flow(middle, end, length > 0)


def force_of_flow(
    shape: Sliding, flows: Flow, moments: Float[Array, "piece 2 3 *columns"]
) -> Float[Array, "piece dof *columns"]:
    """What the feeds' rows lack, for moments that act on the material of each half of a piece.

    The pieces drift along the rod. So the turn ∫ κ ds of the material in one changes by as much as
    that of the piece, less the difference of κ w between its ends (Reynolds' transport theorem).
    """
    pass_on = lambda start, flow: (jnp.where(flow.has_length, flow.end, start), start)
    starts = jax.lax.scan(pass_on, jnp.zeros_like(flows.end[0]), flows)[1]
    gains = jnp.stack([starts - flows.middle, flows.middle - flows.end], axis=1)
    by_feeds = jnp.einsum("pnar,pna...->pr...", gains, moments)
    is_feed = shape.bundle.modes.split(np.eye(shape.bundle.modes.num_dofs)).exposed  # type: ignore[arg-type]
    return jnp.einsum("dr,pr...->pd...", is_feed, by_feeds)


def _moving(piece: Piece, shape: Sliding, q: Coordinates) -> MovingSpan:
    extents = moving_mesh(shape.bundle, shape.bundle.modes.split(q).exposed)[0]
    return MovingSpan(shape.bundle, extents, piece.span)


def _local_point(
    piece: Piece, shape: Sliding, near: Nearby, X: Scalar
) -> tuple[PiecePoint, Callable[[], Float[Array, "3 dof"]]]:
    """With a function for the derivatives of its strain by all coordinates but the feeds."""
    assert shape.focus is not None
    if piece.hidden_segment is None:
        return _beyond_port(near, shape.focus, X)
    return _behind_port(near, shape.focus, piece.hidden_segment, X)


def _behind_port(near: Nearby, rod: int, own: Int[Array, ""], X: Scalar) -> tuple:
    tube, modes = near.bundle.tubes[rod], near.bundle.modes
    exposed, at_port = near.extents.exposed[rod], near.span.segments[rod]
    # A segment that is wholly exposed leaves a piece without length at the port.
    segment = jnp.minimum(own, at_port)
    end, length = row((tube.ends(), tube.lengths), segment)
    far = jnp.where(own > at_port, exposed, end + length)
    length = far - jnp.where(own < at_port, end, exposed)
    rest = tube.rest_strain(segment, far - X * length)
    stiffness = tube.section(segment, far - X * length).twist_stiffness
    per_twist = 1 / (near.extents.hidden_compliance[rod] * stiffness)
    strain = (rest[0] + per_twist * near.parts.twists[rod, 0]) * np.eye(3)[0]
    is_its_twist = modes.split(np.eye(modes.num_dofs)).twists[:, rod, 0]  # type: ignore[arg-type]
    point = PiecePoint(segment, tube.length - far, length, strain, rest)
    return point, lambda: per_twist * np.outer(np.eye(3)[0], is_its_twist)


def _beyond_port(near: Nearby, rod: int, X: Scalar) -> tuple:
    start, end, segments = near.span
    strains = near.strains(start + X * (end - start))
    is_there = strains.is_there[rod]
    to_tip = jnp.where(is_there, near.extents.exposed[rod] - start, 0.0)
    point = PiecePoint(
        segment=segments[rod] - ~is_there,
        start=near.bundle.tubes[rod].length - to_tip,
        length=jnp.where(is_there, end - start, 0.0),
        strain=strains.of_rod(rod),
        rest_strain=strains.rest_strains[rod],
    )
    return point, lambda: strains.of_rod_jacobian(rod)


def strain_of(shape: Sliding, q: Coordinates, rod: Int[Array, ""], s: Scalar) -> Twist:
    """The strain g⁻¹ ∂g/∂s of one rod, at an arc length from the port."""
    state = State.at_rest(q)
    nodes = shape.motions(state)
    pose_at = lambda s: shape.motion_of(state, nodes, Station(rod, s, jnp.array(False))).pose
    pose, change = jax.jvp(pose_at, (s,), (jnp.ones_like(s),))
    turning = pose.rotation.T @ change.rotation
    return jnp.stack([turning[2, 1], turning[0, 2], turning[1, 0], *np.eye(3, dtype=q.dtype)[0]])


def covered_lengths(exposed: ByRod) -> ByRod:
    """For each rod, the length from the port over which another one is outside it."""
    outer = [jnp.append(0.0, exposed[index + 1 :]).max() for index in range(len(exposed))]
    return jnp.where(jnp.stack(outer) < exposed, jnp.stack(outer), exposed)


class ExposedSegment(NamedTuple):
    """The part of a rod's segment that lies between two arc lengths from the port."""

    shape: Sliding
    nodes: Motion
    rod: int
    segment: Int[Array, ""]
    tip: Scalar  # the rod's exposed length
    start: Scalar
    length: Scalar

    @staticmethod
    def of(
        shape: Sliding, nodes: Motion, rod: int, segment: Array, first: Scalar, tip: Scalar
    ) -> "ExposedSegment":
        tube = shape.bundle.tubes[rod]
        to_tip, length = row((tube.ends(), tube.lengths), segment)
        start, end = (jnp.where(s < first, first, s) for s in (tip - to_tip - length, tip - to_tip))
        return ExposedSegment(shape, nodes, rod, segment, tip, start, end - start)

    @property
    def num_nodes(self) -> int:
        return self.shape.bundle.modes.moments + 2

    def direction(self) -> Vector:
        return self.shape.direction()

    def motion_at(self, state: State, X: Scalar) -> Motion:
        station = Station(jnp.int32(self.rod), self.start + X * self.length, jnp.array(True))
        return self.shape.motion_of(state, self.nodes, station)

    def outline(self, counts_from_grip: bool, backbone_length: Scalar) -> SegmentOutline:
        """Its arc lengths count from the port, or from the rod's gripped end."""
        tube = self.shape.bundle.tubes[self.rod]
        # Without a length, it may lie outside its segment, where a taper means nothing.
        near_end = row(tube.ends(), self.segment)
        distance = lambda X: jnp.where(
            self.length > 0, self.tip - self.start - X * self.length, near_end
        )
        sections = [tube.section(self.segment, distance(X)) for X in (0.0, 0.5, 1.0)]
        radii = jnp.stack([sections[0].radius, sections[2].radius])
        return SegmentOutline(
            start=self.start + counts_from_grip * (tube.length - self.tip),
            half_sizes=jnp.column_stack([radii, radii]),
            areas=jnp.stack([section.area for section in sections]),
            fullness=jnp.asarray(np.pi),
            backbone_length=backbone_length,
        )
