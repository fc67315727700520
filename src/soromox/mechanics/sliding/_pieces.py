"""One of the sliding rods by itself, in pieces: as its tendons and the loads along it see it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from soromox.mechanics._shapes import Motion, State
from soromox.mechanics._skin import SegmentOutline
from soromox.mechanics._spatial import Coordinates, Scalar, Vector
from soromox.mechanics.sliding._bundle import ByRod
from soromox.mechanics.sliding._mesh import FeedSlopes
from soromox.mechanics.sliding._nearby import Local, MovingSpan, Nearby, moving_mesh
from soromox.mechanics.sliding._shape import Sliding, Station
from soromox.native._trees import row, take

__all__ = ["ExposedSegment", "PointFunction", "covered_lengths", "pieces_of"]


class PiecePoint(NamedTuple):
    """A section in a piece of the rod. The strains are its twist rate and its two curvatures."""

    segment: Int[Array, ""]
    start: Scalar  # of the piece, from the rod's gripped end
    length: Scalar  # of the piece, which may be zero
    strain: Vector
    rest_strain: Vector
    # The derivatives of the strain times the length. Both of those change with the feeds.
    basis: Float[Array, "3 dof"]


PointFunction = Callable[[PyTree, Scalar], PiecePoint]  # of a piece, and a fraction of its length


def pieces_of(shape: Sliding, q: Coordinates) -> list[tuple[PointFunction, PyTree]]:
    """Of the rod in `focus`: the stack of its pieces behind the port, and that of the others."""
    bundle, index = shape.bundle, shape.focus
    assert index is not None
    tube = bundle.tubes[index]
    extents, spans = moving_mesh(bundle, bundle.modes.split(q).exposed)

    def with_feeds(point: Callable[[Nearby], PiecePoint], span: FeedSlopes) -> PiecePoint:
        def turn(near: Nearby) -> Local:
            found = point(near)
            return Local(found.length * found.strain, found.basis)

        moving = MovingSpan(bundle, extents, span)
        return point(moving.near(q))._replace(basis=moving.jacobian(turn, q).jacobian)

    def behind_port(own: Int[Array, ""], X: Scalar) -> PiecePoint:
        def point(near: Nearby) -> PiecePoint:
            exposed, at_port = near.extents.exposed[index], near.span.segments[index]
            # A segment that is wholly exposed leaves a piece without length at the port.
            segment = jnp.minimum(own, at_port)
            end, length = row((tube.ends(), tube.lengths), segment)
            far = jnp.where(own > at_port, exposed, end + length)
            length = far - jnp.where(own < at_port, end, exposed)
            rest = tube.rest_strain(segment, far - X * length)
            stiffness = tube.section(segment, far - X * length).twist_stiffness
            per_twist = 1 / (near.extents.hidden_compliance[index] * stiffness)
            strain = (rest[0] + per_twist * near.parts.twists[index, 0]) * np.eye(3)[0]
            slot = bundle.modes.split(np.arange(len(q))).twists[index, 0]  # type: ignore[arg-type]
            basis = length * per_twist * np.outer(np.eye(3)[0], np.eye(len(q))[slot])
            return PiecePoint(segment, tube.length - far, length, strain, rest, basis)

        return with_feeds(point, take(spans, 0))

    def beyond_port(span: FeedSlopes, X: Scalar) -> PiecePoint:
        def point(near: Nearby) -> PiecePoint:
            start, end, segments = near.span
            strains = near.strains(start + X * (end - start))
            is_there = strains.is_there[index]
            length = jnp.where(is_there, end - start, 0.0)
            return PiecePoint(
                segment=segments[index] - ~is_there,
                start=tube.length - jnp.where(is_there, near.extents.exposed[index] - start, 0.0),
                length=length,
                strain=strains.of_rod(index),
                rest_strain=strains.rest_strains[index],
                basis=length * strains.of_rod_jacobian(index),
            )

        return with_feeds(point, span)

    return [(behind_port, np.arange(tube.num_segments, dtype=np.int32)), (beyond_port, spans)]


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
