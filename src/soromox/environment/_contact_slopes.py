"""What touches add to the matrix of Newton's method. Their points and normals are held fixed.

A backbone on an obstacle gives a block on its element. Every other touch joins two elements, or
acts on a rigid body, and goes into one dense slope. A lone backbone that touches itself gives a
slope of low rank instead, so that its cost stays linear. That leaves out the weaker touches, which
sticking does not allow.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment._patches import Law, Touch, velocity_at
from soromox.environment._scene import NONE, Pairs, Scene
from soromox.environment._surface import Surface
from soromox.geometry._screw import cross
from soromox.mechanics._articulated import Block
from soromox.mechanics._dynamics import transmit
from soromox.mechanics._forces import Blocks, Dense, Loading, LowRank, Slope, placed, total
from soromox.mechanics._spatial import Coordinates, Scalar, Vector, Wrench
from soromox.mechanics._sweep import Sweep
from soromox.native._fuse import call_when
from soromox.native._loops import map_over
from soromox.native._trees import choose, row

__all__ = ["Slopes"]

_STIFF_CELLS = 4  # whose slopes make up the one of low rank


class _Sides(NamedTuple):
    """Of a touch: the one that probes, and its counterpart. What a side is not is `NONE`."""

    cell: Int[Array, "2"]  # of a backbone
    u: Float[Array, "2"]
    body: Int[Array, "2"]


class Slopes:
    def __init__(self, scene: Scene, sweep: Sweep, law: Law, lead: Scalar, size: int) -> None:
        """`size` is the number of unknowns."""
        self.scene, self.sweep, self.law, self.lead, self.size = scene, sweep, law, lead, size

    def of(
        self, found: Sequence[Touch], own: Touch | None, loaded: Array, sticks: bool
    ) -> list[Slope]:
        """`found` has the touches of the scene's `pairs`."""
        scene, slopes = self.scene, list[Slope]()
        on_obstacles, others = [], list[tuple[Pairs | None, Touch]]()
        for pairs, touches in zip(scene.pairs, found, strict=True):
            is_block = self._is_block(pairs)
            on_obstacles += [(pairs, touches)] if is_block.any() else []
            others += [] if is_block.all() else [(pairs, touches)]
        if on_obstacles:
            slopes.append(self._blocks(on_obstacles, loaded))
        if own is not None and (sticks or len(scene.rods) > 1):
            others.append((None, own))
        elif own is not None:
            slopes.append(self._strongest(own))
        return [*slopes, self._dense(others)] if others else slopes

    def _is_block(self, pairs: Pairs) -> Bool[np.ndarray, " pair"]:
        return (pairs.cell < self.scene.num_rod_cells) & pairs.are_obstacles

    def _blocks(self, kinds: list[tuple[Pairs, Touch]], loaded: Array) -> Blocks:
        def of_pair(points: Touch, jacobians: Array) -> Array:
            """Σ Jᵀ S J over the points, where S is the slope and J leads to a point's velocity."""

            def of_point(touch: Touch) -> tuple[Array, Array]:
                J = velocity_at(touch.u, touch.lever, jacobians)
                return J, self._resistance(touch) @ J

            J, SJ = (jax.lax.collapse(x, 0, 2) for x in jax.lax.map(of_point, points))
            return J.T @ SJ

        def block(cell: Array, jacobians: Array) -> Array:
            def add_kind(total: Array, kind: tuple[Pairs, Touch]) -> Array:
                def add(total: Array, pair: Array) -> tuple[Array, None]:
                    points = row(kind[1], jnp.maximum(pair, 0))
                    touches = (pair >= 0) & (points.length[0] > 0)
                    return total + call_when(touches, of_pair, points, jacobians), None

                return jax.lax.scan(add, total, row(self._pairs_by_cell(kind[0]), cell))[0]

            none = jnp.zeros((jacobians.shape[-1],) * 2)
            return functools.reduce(add_kind, kinds, none).ravel()

        sums = self._surface.sum_over_cells(self.sweep, block, loaded)
        sides = [6 + swept.state.q.shape[1] for swept in self.sweep.elements]
        wholes = [x if x is None else x.reshape(-1, n, n) for x, n in zip(sums, sides, strict=True)]
        return Blocks([Block(whole=whole) for whole in wholes])

    def _pairs_by_cell(self, pairs: Pairs) -> Int[Array, "cell most"]:
        """Filled up with −1."""
        own = [np.flatnonzero(pairs.cell == cell) for cell in range(self.scene.num_rod_cells)]
        most = max(map(len, own))
        return jnp.asarray(
            [np.pad(x, (0, most - len(x)), constant_values=-1) for x in own], "int32"
        )

    def _dense(self, kinds: list[tuple[Pairs | None, Touch]]) -> Dense:
        """The loop visits only the pairs that touch."""

        def touching(pairs: Pairs | None, touches: Touch) -> Bool[Array, " pair"]:
            presses = map_over(lambda depths: jnp.any(depths > 0), touches.depth)
            return presses if pairs is None else presses & ~self._is_block(pairs)

        flags = [touching(*kind) for kind in kinds]
        active, starts = jnp.concatenate(flags), np.cumsum([0, *map(len, flags)], dtype=np.int32)
        indices, n = np.arange(len(active), dtype=np.int32), self.sweep.chain.num_dofs
        after = lambda index: jnp.where(active & (indices > index), indices, len(active)).min()

        def add_pair(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            index, columns = carry
            chosen = self._pair(*kinds[0], index)
            for kind, start in zip(kinds[1:], starts[1:], strict=False):
                chosen = choose(index >= start, self._pair(*kind, index - start), chosen)
            points, sides = chosen
            J = self._jacobians(points.point, sides)
            S = map_over(self._resistance, points)
            # Column i gains Σ (S J)[:, i] · J.
            gain = lambda x: x[0] + jnp.matvec(S, x[1]).ravel() @ J.reshape(9, n)
            return after(index), map_over(gain, (columns, J.transpose(2, 0, 1)))

        def columns() -> Array:
            first = after(-1), jnp.zeros((n, n))
            found = jax.lax.while_loop(lambda carry: carry[0] < len(active), add_pair, first)[1]
            return jnp.pad(found, (0, self.size - n))

        return Dense(call_when(jnp.any(active), columns), jnp.any(active))

    def _strongest(self, touches: Touch) -> LowRank:
        """Of the cells that press hardest, each as if it did so at one point: a rank of 3 for each.

        Where more cells press hard, Newton's method needs shorter steps.
        """
        pressures = map_over(lambda points: points.length @ points.depth, touches)

        def take_strongest(left: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
            index = jax.lax.argmax(left, 0, np.int32)
            rest = jnp.where(np.arange(len(left)) == index, 0.0, left)
            return rest, (index, row(left, index) > 0)

        def of_cell(chosen: tuple[Array, Array]) -> tuple[Array, Array]:
            points, sides = self._pair(None, touches, chosen[0])
            resistance = jax.lax.map(self._resistance, points).sum(axis=0)
            middle, sides = jax.tree.map(lambda x: x[1], (points.point, sides))
            J = jax.lax.map(lambda axis: self._force(middle, axis, sides), jnp.eye(3))
            J = jnp.where(chosen[1], J, 0.0)
            return resistance.T @ J, J

        def rows(pressures: Array) -> tuple[Array, ...]:
            count = min(_STIFF_CELLS, len(pressures))
            found = map_over(of_cell, jax.lax.scan(take_strongest, pressures, None, count)[1])
            return tuple(jax.lax.collapse(x.swapaxes(0, 1), 0, 2) for x in found)

        active = jnp.any(pressures > 0)
        left, right = call_when(active, rows, pressures)
        return LowRank(placed(left, 0, self.size), placed(right, 0, self.size), active)

    def _pair(self, pairs: Pairs | None, touches: Touch, index: Array) -> tuple[Touch, _Sides]:
        """The points of one of those pairs, or else of the scene's `own_pairs`; and their sides."""
        scene, points = self.scene, row(touches, index)
        none = np.full(3, NONE, np.int32)
        if pairs is None:
            assert scene.own_pairs is not None
            cell, bodies = row(scene.own_pairs.cell, index), (none, none)
            other, other_u = points.place.cell, points.place.u
        else:
            on_rod = np.where(pairs.cell < scene.num_rod_cells, pairs.cell, NONE)
            cell, *bodies = row((on_rod, scene.body_of_cell[pairs.cell], pairs.body), index)  # type: ignore[assignment]
            other, other_u = none, points.u
        both = lambda a, b: jnp.stack([jnp.broadcast_to(x, (3,)) for x in (a, b)], axis=1)
        sides = _Sides(both(cell, other), both(points.u, other_u), both(*bodies))
        return points._replace(place=None), sides

    def _jacobians(self, points: Float[Array, "3 3"], sides: _Sides) -> Float[Array, "3 3 dof"]:
        """From q̇ to the velocity of the first side against the second, at each point."""

        def of_axis(item: tuple[Array, Vector]) -> Coordinates:
            point, own = row((points, sides), item[0])
            return self._force(point, item[1], own)

        items = np.repeat(np.arange(3, dtype=np.int32), 3), jnp.tile(jnp.eye(3), (3, 1))
        return map_over(of_axis, items).reshape(3, 3, -1)

    def _force(self, point: Vector, force: Vector, sides: _Sides) -> Coordinates:
        """The generalized force of one on the first side, and of its opposite on the second."""
        scene, loadings = self.scene, []
        wrench: Wrench = jnp.concatenate([cross(point, force), force])
        if scene.surface:

            def on_backbone(side: tuple[Array, Scalar, Scalar]) -> Loading:
                at = functools.partial(self._surface.loading_at, self.sweep)
                return call_when(side[0] != NONE, at, side[0], side[1], side[2] * wrench)

            both = jax.lax.map(on_backbone, (sides.cell, sides.u, jnp.array([1.0, -1.0])))
            loadings.append(jax.tree.map(lambda x: x[0] + x[1], both))
        if scene.shapes:
            is_side = np.arange(len(scene.anatomy.bodies))[:, None] == sides.body
            signs = is_side.astype(wrench.dtype) @ np.array([1, -1], wrench.dtype)
            loadings.append(scene.locate(self.sweep).loading(signs[:, None] * wrench))
        generalized, on_elements, *_ = total(loadings)
        assert generalized is not None and on_elements is not None
        return generalized + transmit(self.sweep, on_elements)

    def _resistance(self, touch: Touch) -> Float[Array, "3 3"]:
        return -self.lead * touch.slope(self.law, self.lead)

    @property
    def _surface(self) -> Surface:
        assert self.scene.surface is not None
        return self.scene.surface
