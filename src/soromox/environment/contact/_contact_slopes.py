"""What touches add to the matrix of Newton's method. Their points and normals are held fixed.

A touch adds Jᵀ S J. J takes q̇ to the relative velocity at its point, and S is −γh times the
derivative of its force by that velocity. The sum takes one of three forms:

    Blocks     for a backbone on an obstacle, since that acts on one element.
    LowRank    for a lone backbone that touches itself, so that the cost stays linear. This leaves
               out the weaker touches, and is therefore not used when things stick.
    Dense      for all others, which join two elements or act on a rigid body.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment.contact._overlaps import PATCHES
from soromox.environment.contact._patches import ContactLaw, Touch, by_patch, velocity_at
from soromox.environment.contact._scene import NONE, Pairs, Scene
from soromox.environment.contact._surface import Surface
from soromox.geometry._screw import cross
from soromox.mechanics._articulated import Block
from soromox.mechanics._forces import Blocks, Dense, Loading, LowRank, Slope, placed, total
from soromox.mechanics._spatial import Coordinates, Scalar, Vector, Wrench
from soromox.mechanics._sweep import Sweep
from soromox.native._fuse import call_when
from soromox.native._loops import map_over
from soromox.native._trees import choose, row

__all__ = ["Slopes"]

_LOW_RANK_PATCHES = 4  # the number of patches whose slopes make up the one of low rank


class _Sides(NamedTuple):
    """The two sides of a touch: first the one that probes, and then its counterpart.

    A side is either the place u on a `cell` of a backbone, or a `body`. The other index is `NONE`.
    """

    cell: Int[Array, "2"]  # of a backbone
    u: Float[Array, "2"]
    body: Int[Array, "2"]


class Slopes:
    """Builds the slopes of a scene's touches in one state."""

    def __init__(
        self, scene: Scene, sweep: Sweep, law: ContactLaw, gamma_h: Scalar, size: int
    ) -> None:
        """`size` is the number of unknowns."""
        self.scene, self.sweep, self.law, self.gamma_h, self.size = scene, sweep, law, gamma_h, size

    def of(
        self, found: Sequence[Touch], on_backbones: Touch | None, is_loaded: Array, sticks: bool
    ) -> list[Slope]:
        """The slopes of the touches of the scene's `pairs`, and of its `self_pairs`."""
        scene, slopes = self.scene, list[Slope]()
        on_obstacles, others = [], list[tuple[Pairs | None, Touch]]()
        for pairs, touches in zip(scene.pairs, found, strict=True):
            is_block = self._is_block(pairs)
            if is_block.any():
                on_obstacles.append((pairs, touches))
            if not is_block.all():
                others.append((pairs, touches))
        if on_obstacles:
            slopes.append(self._blocks(on_obstacles, is_loaded))
        if on_backbones is not None and (sticks or len(scene.rods) > 1):
            others.append((None, on_backbones))
        elif on_backbones is not None:
            slopes.append(self._low_rank(on_backbones))
        return [*slopes, self._dense(others)] if others else slopes

    def _is_block(self, pairs: Pairs) -> Bool[np.ndarray, " pair"]:
        """Whether each pair is a backbone's cell with an obstacle."""
        return (pairs.cell < self.scene.num_rod_cells) & pairs.are_obstacles

    def _blocks(self, kinds: list[tuple[Pairs, Touch]], is_loaded: Array) -> Blocks:
        def of_patch(points: Touch, jacobians: Array) -> Array:
            """Σ Jᵀ S J over the points, where S is the slope and J leads to a point's velocity."""

            def of_point(touch: Touch) -> tuple[Array, Array]:
                J = velocity_at(touch.u, touch.lever, jacobians)
                return J, self._point_slope(touch) @ J

            J, SJ = (jax.lax.collapse(x, 0, 2) for x in jax.lax.map(of_point, points))
            return J.T @ SJ

        def block(cell: Array, jacobians: Array) -> Array:
            def add_kind(total: Array, kind: tuple[Pairs, Touch]) -> Array:
                pairs, touches = kind

                def add_pair(total: Array, pair: Array) -> tuple[Array, None]:
                    def add_patch(total: Array, points: Touch) -> tuple[Array, None]:
                        is_touching = (pair >= 0) & (points.length[0] > 0)
                        add = lambda total: total + of_patch(points, jacobians)
                        return jax.lax.cond(is_touching, add, lambda total: total, total), None

                    patches = by_patch(row(touches, jnp.maximum(pair, 0)))
                    return jax.lax.scan(add_patch, total, patches)[0], None

                return jax.lax.scan(add_pair, total, row(self._pairs_by_cell(pairs), cell))[0]

            none = jnp.zeros((jacobians.shape[-1],) * 2)
            return functools.reduce(add_kind, kinds, none).ravel()

        sums = self._surface.sum_over_cells(self.sweep, block, is_loaded)
        sides = [6 + swept.state.q.shape[1] for swept in self.sweep.elements]
        wholes = [x if x is None else x.reshape(-1, n, n) for x, n in zip(sums, sides, strict=True)]
        return Blocks([Block(whole=whole) for whole in wholes])

    def _pairs_by_cell(self, pairs: Pairs) -> Int[Array, "cell most"]:
        """The indices of the pairs of each cell of the backbones, padded with −1."""
        by_cell = [np.flatnonzero(pairs.cell == cell) for cell in range(self.scene.num_rod_cells)]
        most = max(map(len, by_cell))
        return jnp.asarray(
            [np.pad(x, (0, most - len(x)), constant_values=-1) for x in by_cell], "int32"
        )

    def _dense(self, kinds: list[tuple[Pairs | None, Touch]]) -> Dense:
        """The sum of Jᵀ S J, in a loop that visits only the patches that touch.

        The patches of all kinds are numbered in one series. None stands for the `self_pairs`.
        """

        def touching(pairs: Pairs | None, touches: Touch) -> Bool[Array, " patch"]:
            presses = _pressures(touches) > 0
            return presses if pairs is None else presses & ~np.tile(self._is_block(pairs), PATCHES)

        flags = [touching(*kind) for kind in kinds]
        active, starts = jnp.concatenate(flags), np.cumsum([0, *map(len, flags)], dtype=np.int32)
        indices, n = np.arange(len(active), dtype=np.int32), self.sweep.chain.num_dofs

        def next_touching(index: Array | int) -> Array:
            return jnp.where(active & (indices > index), indices, len(active)).min()

        def add_patch(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            index, columns = carry
            chosen = self._patch(*kinds[0], index)
            for kind, start in zip(kinds[1:], starts[1:], strict=False):
                chosen = choose(index >= start, self._patch(*kind, index - start), chosen)
            points, sides = chosen
            J = self._jacobians(points.point, sides)
            S = map_over(self._point_slope, points)
            # Column i gains Σ (S J)[:, i] · J.
            gain = lambda x: x[0] + jnp.matvec(S, x[1]).ravel() @ J.reshape(9, n)
            return next_touching(index), map_over(gain, (columns, J.transpose(2, 0, 1)))

        def columns() -> Array:
            first = next_touching(-1), jnp.zeros((n, n))
            found = jax.lax.while_loop(lambda carry: carry[0] < len(active), add_patch, first)[1]
            return jnp.pad(found, (0, self.size - n))

        return Dense(call_when(jnp.any(active), columns), jnp.any(active))

    def _low_rank(self, touches: Touch) -> LowRank:
        """The slope of the patches that press hardest, each as if at one point, with a rank of 3.

        Where more of them press hard, Newton's method needs shorter steps.
        """
        pressures = _pressures(touches)

        def take_strongest(remaining: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
            index = jax.lax.argmax(remaining, 0, np.int32)
            rest = jnp.where(np.arange(len(remaining)) == index, 0.0, remaining)
            return rest, (index, row(remaining, index) > 0)

        def of_patch(chosen: tuple[Array, Array]) -> tuple[Array, Array]:
            index, presses = chosen
            points, sides = self._patch(None, touches, index)
            resistance = jax.lax.map(self._point_slope, points).sum(axis=0)
            middle, sides = jax.tree.map(lambda x: x[1], (points.point, sides))
            J = jax.lax.map(lambda axis: self._force(middle, axis, sides), jnp.eye(3))
            J = jnp.where(presses, J, 0.0)
            return resistance.T @ J, J

        def rows(pressures: Array) -> tuple[Array, ...]:
            count = min(_LOW_RANK_PATCHES, len(pressures))
            found = map_over(of_patch, jax.lax.scan(take_strongest, pressures, None, count)[1])
            return tuple(jax.lax.collapse(x.swapaxes(0, 1), 0, 2) for x in found)

        active = jnp.any(pressures > 0)
        left, right = call_when(active, rows, pressures)
        return LowRank(placed(left, 0, self.size), placed(right, 0, self.size), active)

    def _patch(self, pairs: Pairs | None, touches: Touch, number: Array) -> tuple[Touch, _Sides]:
        """The points and the sides of a patch of those pairs, or without them, of `self_pairs`.

        The patches are numbered as by `_pressures`.
        """
        patch, index = jnp.divmod(number, len(touches.length))
        scene, points = self.scene, row(by_patch(row(touches, index)), patch)
        none = np.full(3, NONE, np.int32)
        if pairs is None:
            assert scene.self_pairs is not None
            cell, bodies = row(scene.self_pairs.cell, index), (none, none)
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
            point, point_sides = row((points, sides), item[0])
            return self._force(point, item[1], point_sides)

        items = np.repeat(np.arange(3, dtype=np.int32), 3), jnp.tile(jnp.eye(3), (3, 1))
        return map_over(of_axis, items).reshape(3, 3, -1)

    def _force(self, point: Vector, force: Vector, sides: _Sides) -> Coordinates:
        """The generalized force of `force` on the first side and of its opposite on the second."""
        scene, loadings = self.scene, []
        wrench: Wrench = jnp.concatenate([cross(point, force), force])
        if scene.surface:

            def on_backbone(side: tuple[Array, Scalar, Scalar]) -> Loading:
                cell, u, sign = side
                loading_at = functools.partial(self._surface.loading_at, self.sweep)
                return call_when(cell != NONE, loading_at, cell, u, sign * wrench)

            both = jax.lax.map(on_backbone, (sides.cell, sides.u, jnp.array([1.0, -1.0])))
            loadings.append(jax.tree.map(lambda x: x[0] + x[1], both))
        if scene.shapes:
            is_side = np.arange(len(scene.anatomy.bodies))[:, None] == sides.body
            signs = is_side.astype(wrench.dtype) @ np.array([1, -1], wrench.dtype)
            loadings.append(scene.locate(self.sweep).loading(signs[:, None] * wrench))
        return total(loadings).generalized_force(self.sweep)

    def _point_slope(self, touch: Touch) -> Float[Array, "3 3"]:
        """S, for one point."""
        return -self.gamma_h * touch.slope(self.law, self.gamma_h)

    @property
    def _surface(self) -> Surface:
        assert self.scene.surface is not None
        return self.scene.surface


def _pressures(touches: Touch) -> Float[Array, " patch"]:
    """The integral of the depth over the first patch of each pair, and then over the second."""

    def of_pair(points: Touch) -> Array:
        patches = by_patch(points)
        return jnp.sum(patches.length * patches.depth, axis=1)

    return map_over(of_pair, touches).T.ravel()
