"""The surface of rods that slide in one another.

Each rod has one hull, and cells on the stretch where it is outermost. Those stretches grow and
shrink with the feeds, and the rod's material flows through their cells.
"""

from collections.abc import Callable
from typing import final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from soromox.environment.contact._surface import Hull, Surface
from soromox.environment.solids._outline import BALL_PROFILE
from soromox.mechanics.interface import Scalar, Sweep, base_poses, norm
from soromox.mechanics.sliding.interface import ByRod, Sliding, Station, covered_lengths
from soromox.native.interface import call_when, joined, map_over, take

__all__ = ["SlidingSurface"]


@final
class SlidingSurface(Surface):
    """Its hulls run from the outermost rod to the innermost, and so from the port to the tip."""

    def _segments(self) -> list[int]:
        if self.has_flat_ends:
            raise ValueError("The rods of a Concentric touch with round ends, and not flat ones.")
        return [0] * len(self._shape.bundle.tubes)

    @property
    def _shape(self) -> Sliding:
        assert self.chain.sliding is not None
        return self.chain.sliding

    def elements(self) -> Int[np.ndarray, " cell"]:
        return np.zeros_like(self.hull_of_cell)

    def thicknesses(self) -> Float[Array, " hull"]:
        return jnp.stack([tube.sections.radius.min() for tube in self._shape.bundle.tubes[::-1]])

    def hulls(self, sweep: Sweep) -> Hull:
        """Each holds the whole exposed backbone."""
        bundle, port = self._shape.bundle, take(base_poses(sweep)[0], 0)
        swept = take(sweep.elements[0], 0)
        tip, twist = swept.end.position, swept.end_rates[0]
        velocity = port.rotation @ (twist[3:] + jnp.cross(twist[:3], tip)) / 2
        exposed, feeds = (bundle.modes.split(x).exposed for x in sweep.state[:2])
        each = lambda x: jnp.broadcast_to(x, (len(exposed), *x.shape))
        return Hull(
            start=each(port.position),
            end=each(port.point(tip)),
            length=each(exposed.max()),
            radius=jnp.stack([tube.sections.radius.max() for tube in bundle.tubes[::-1]]),
            thickness=self.thicknesses(),
            velocity=each(velocity),
            spread=norm(velocity) + jnp.abs(feeds[::-1]),
        )

    def _at_nodes(self, f: Callable, sweep: Sweep, is_wanted: Array | None = None) -> PyTree:
        shape, port = self._shape, take(base_poses(sweep)[0], 0)
        nodes, count = sweep.elements[0].sliding_nodes()[1], len(self.segments)

        def at(rod: Int[Array, ""], s: Scalar) -> PyTree:
            motion = shape.motion_of(sweep.state, nodes, Station(rod, s, jnp.array(True)))
            return f(motion, port, jnp.zeros(6), shape.direction())

        rods = np.arange(count, dtype=np.int32)[::-1].repeat(self.nodes_per_segment)
        arcs = self._arcs(sweep)[::-1].ravel()
        if is_wanted is None:
            return map_over(lambda node: at(*node), (rods, arcs))
        return map_over(lambda node: call_when(node[0], at, *node[1:]), (is_wanted, rods, arcs))

    def _arcs(self, sweep: Sweep) -> Float[Array, "rod node"]:
        exposed = self._exposed(sweep)
        back = np.linspace(1, 0, self.nodes_per_segment)
        return exposed[:, None] - (exposed - covered_lengths(exposed))[:, None] * back

    def _exposed(self, sweep: Sweep) -> ByRod:
        return self._shape.bundle.modes.split(sweep.state.q).exposed

    def _outline_fields(self, sweep: Sweep) -> tuple[Array, ...]:
        exposed, arcs = self._exposed(sweep), self._arcs(sweep)
        is_of_first = self.hull_of_cell == 0
        nodes, are_caps = self.nodes[is_of_first], self.cap_sides[is_of_first] != 0

        def of_rod(rod: int) -> tuple[Array, ...]:
            tube, is_covered = self._shape.bundle.tubes[rod], arcs[rod, 0] >= exposed[rod]

            def of_cell(cell: tuple[Array, Array]) -> tuple[Array, ...]:
                arc, is_cap = cell
                distances = exposed[rod] - arc
                radius = jnp.stack([tube.section(tube.segment_at(x), x).radius for x in distances])
                length = jnp.where(is_cap, radius[0], arc[2] - arc[0])
                # The port may lie in a wall, so nothing touches within a radius of it.
                hidden = (radius[0] - arc[0]) / jnp.where(length > 0, length, 1.0)
                exposed_from = jnp.where(is_cap, hidden > 0, jnp.clip(hidden, 0, 1))
                exposed_from = jnp.where(is_covered, 1.0, exposed_from)
                outline = jnp.where(is_cap, radius * np.array(BALL_PROFILE), radius)
                return outline, arc, length, exposed_from, radius[1]

            return map_over(of_cell, (take(arcs[rod], nodes), are_caps))

        return joined([of_rod(rod) for rod in reversed(range(len(exposed)))])
