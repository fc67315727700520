"""The motion of sliding rods, as the shape of one element whose length is among its coordinates.

The backbone is advanced by one Magnus step over each half of a cell. The ends of those steps are
its *nodes*. They move with the mesh, and the material of each rod flows and spins through them.
"""

from typing import NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from soromox.mechanics.chain._shapes import Motion, Shape, State, chained, screw_motion
from soromox.mechanics.chain._spatial import Coordinates, Pose, Scalar, Vector
from soromox.mechanics.sliding._bundle import Bundle
from soromox.mechanics.sliding._mesh import FeedSlopes
from soromox.mechanics.sliding._nearby import Jet, Local, MovingSpan, Nearby, moving_mesh
from soromox.native.interface import choose, frozen, map_over, row

__all__ = ["Sliding", "Station"]

_ALONG_X = np.eye(6, dtype=int)[3]
_ABOUT_X = np.eye(6, dtype=int)[0]
_ROD_STRIDE = 4  # see `Sliding`


class Station(NamedTuple):
    """A section of one rod."""

    rod: Int[Array, ""]
    s: Scalar  # from the port, and negative behind it
    is_material: Bool[Array, ""]  # whether it moves with the rod's feed, or stays at its s


@final
class Sliding(Shape):
    """Its base frame is the port. A number X names a section, in lengths of the longest rod:

    - From 0 to 1, it counts from the port, on whichever rod is outermost there.
    - From 4 (i + 1) upward, it counts from the port on rod i.
    - From 4 (i + 1) downward, it counts back from the tip of rod i, and moves with that.

    A section that lies past the end means the tip.

    Attributes:
        focus: The rod along which `fraction` counts, for that rod's own actuators.
    """

    bundle: Bundle
    focus: int | None = eqx.field(static=True, default=None)

    def fraction(self, s: Scalar) -> Scalar:
        """The X of an arc length from the port, or with a `focus`, from that rod's gripped end."""
        if self.focus is None:
            return self.from_port(s)
        behind_tip = s - self.bundle.tubes[self.focus].length
        own = jnp.where(behind_tip < 0, behind_tip / self.bundle.length, 1.0)
        return _ROD_STRIDE * (self.focus + 1) + own

    def from_port(self, s: ArrayLike, rod: int = -1) -> Scalar:
        """The X of an arc length from the port, on one rod or on the outermost."""
        X = s / self.bundle.length
        return _ROD_STRIDE * (rod + 1) + jnp.where(X < 0, 0.0, jnp.where(X > 1, 1.0, X))

    def station(self, q: Coordinates, X: Scalar) -> Station:
        exposed, length = self.bundle.modes.split(q).exposed, self.bundle.length
        named = jnp.floor(frozen(X) / _ROD_STRIDE + 0.5)
        x, rods = X - _ROD_STRIDE * named, np.arange(len(exposed), dtype=np.int32)
        reaches = exposed >= jnp.minimum(x * length, exposed.max())
        rod = jnp.where(named > 0, named.astype(np.int32) - 1, jnp.max(rods * reaches))
        tip = row(exposed, rod)
        is_tip = (x >= 1) | (x * length >= tip)
        s = jnp.where(is_tip, tip, x * length + jnp.where(x < 0, tip, 0.0))
        return Station(rod, s, is_tip | (x < 0))

    def motions(self, state: State) -> Motion:
        """Those of the nodes, without the one at the port. Their frames do not twist."""
        extents, spans = moving_mesh(self.bundle, self.bundle.modes.split(state.q).exposed)

        def logarithm(span: FeedSlopes) -> Jet:
            moving = MovingSpan(self.bundle, extents, span)
            return moving.jet(lambda near: near.step(near.span.end), state)

        step = lambda jet, start: screw_motion(*jet, 1.0, start)
        return chained(step, map_over(logarithm, spans))

    def motion_at(self, state: State, X: Scalar) -> Motion:
        return self.motion_of(state, self.motions(state), self.station(state.q, X))

    def motion_of(self, state: State, nodes: Motion, station: Station) -> Motion:
        """The motion of a rod's own frame. One step leads there from the last of the `nodes`."""
        index, jet = self._to_station(state, station)
        at_port: tuple = Pose.identity(), 0.0, 0.0, 0.0
        before = Motion(*choose(index > 0, tuple(row(nodes, jnp.maximum(index - 1, 0))), at_port))
        backbone = before.followed_by(screw_motion(*jet.part(slice(6)), 1.0, before.pose))
        spin = Jet(*(jnp.multiply.outer(_ABOUT_X, x) for x in jet.part(6)))
        return backbone.followed_by(screw_motion(*spin, 1.0, backbone.pose))

    def angle(self, q: Coordinates, station: Station) -> Scalar:
        """By which that rod is turned about the backbone there [rad]."""
        return self._to_station(State.at_rest(q), station)[1].value[6]

    def _to_station(self, state: State, station: Station) -> tuple[Int[Array, ""], Jet]:
        """The span that holds it. And the logarithm of the step in that, and then the angle."""
        bundle, (rod, s, is_material) = self.bundle, station
        extents, spans = moving_mesh(bundle, bundle.modes.split(state.q).exposed)
        counts = np.array([tube.num_segments for tube in bundle.tubes], np.int32)
        has_rod = row((spans.value.segments < counts).T, rod)
        index = jnp.sum(has_rod & (spans.value.start <= jnp.maximum(s, 0.0)), dtype=np.int32) - 1

        def step_and_angle(near: Nearby) -> Local:
            end = s + jnp.where(is_material, row(near.feeds, rod), 0.0)
            outside = jnp.where(s < 0, near.span.start, end)
            step, strains = near.step(outside), near.strains(outside)
            # Behind the port the rod is straight, and its twist is taken to grow evenly.
            turn, hidden = row((near.parts.turns, bundle.lengths - near.parts.exposed), rod)
            weight = 1 + jnp.where(s < 0, end / jnp.where(s < 0, hidden, 1.0), 0.0)
            angle = turn + weight * (row(strains.angles, rod) - turn)
            is_own = (np.arange(len(counts)) == rod)[None].astype(s.dtype)
            rows = strains.through_angles(is_own)
            by_angle = rows._replace(twists=weight * rows.twists).joined()
            shift = jnp.where(s < 0, end, 0.0) * _ALONG_X
            return Local(
                jnp.append(step.value + shift, angle), jnp.vstack([step.jacobian, by_angle])
            )

        return index, MovingSpan(bundle, extents, spans.row(index)).jet(step_and_angle, state)

    def turn(self, q: Coordinates, X: Scalar) -> Scalar:
        return jnp.zeros(())

    def end_pose(self, tip: Pose) -> Pose:
        return tip

    def tip_pose(self, end: Pose) -> Pose:
        return end

    def direction(self) -> Vector:
        return jnp.asarray(np.eye(3)[0])

    def extent(self, q: Coordinates, end: Pose) -> tuple[Vector, Vector, Scalar]:
        return jnp.zeros(3), end.position, self.bundle.modes.split(q).exposed.max()
