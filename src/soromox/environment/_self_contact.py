"""The robot as its own obstacle. Each cell meets the nearest part of the body before it."""

from collections.abc import Callable
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment._obstacles import norm
from soromox.environment._patches import Counterpart, Near, Touch, frozen, velocity_at, wrench_at
from soromox.environment._surface import Cell, parabola, row
from soromox.mechanics._spatial import Scalar, Vector
from soromox.native._loops import map_over

__all__ = ["Body", "reactions"]


class Place(NamedTuple):
    """On the backbone."""

    cell: Int[Array, ""]
    u: Scalar
    center: Vector

    def velocity(self, twists: Float[Array, "cell 3 6"], x: Vector) -> Vector:
        """Of the point x, if it is fixed to the section here."""
        return velocity_at(self.u, x - self.center, row(twists, self.cell))


@final
class Body(Counterpart):
    """The `cells` along the backbone, as the cell `own` meets them."""

    cells: Cell
    own: Cell

    def near(self, x: Vector) -> Near:
        index = frozen(self)._nearest_cell(frozen(x))
        place, distance = self._nearest_on(index, x)
        offset = x - place.center
        return Near(x, distance, offset * (1 / jnp.maximum(norm(offset), 1e-12)), place)

    def velocity(self, near: Near, x: Vector) -> Vector:
        return near.place.velocity(self.cells.twist, x)

    def is_in_reach(self) -> Any:
        center, size = self.own.ball()

        def check(found: Array, item: tuple[Cell, tuple]) -> tuple[Array, None]:
            offset, reach = item[1][0] - center, item[1][1] + size
            return found | (self._is_apart(item[0]) & (offset @ offset < reach**2)), None

        return jax.lax.scan(check, jnp.array(False), self._with_balls())[0]

    def least(self, f: Callable[[Scalar, Scalar], Scalar], cell: Cell) -> Scalar:
        center, size = cell.ball()

        def compare(least: Scalar, item: tuple[Cell, tuple]) -> tuple[Scalar, None]:
            other, (middle, reach) = item
            speed = norm(cell.twist[1, 3:] - other.twist[1, 3:])
            value = f(norm(middle - center) - size - reach, speed)
            return jnp.where(self._is_apart(other) & (value < least), value, least), None

        return jax.lax.scan(compare, jnp.full_like(size, np.inf), self._with_balls())[0]

    def _with_balls(self) -> tuple[Cell, tuple]:
        return self.cells, map_over(Cell.ball, self.cells)

    def _is_apart(self, cell: Cell) -> Bool[Array, ""]:
        """Whether enough backbone lies between the two for the tightest U-turn."""
        return self.own.arc[0] - cell.arc[2] > np.pi / 2 * (self.own.radius[0] + cell.radius[2])

    def _nearest_cell(self, x: Vector) -> Int[Array, ""]:
        def compare(best: tuple, item: tuple) -> tuple:
            cell, index = item
            offset = x - parabola(cell.position, _along_chord(cell.position, x))[0]
            power = offset @ offset - (self.own.radius[0] + cell.radius[1]) ** 2
            apart = self._is_apart(cell)
            better = apart & (power < best[0])
            keep = lambda new, old: jnp.where(better, new, old)
            return (
                keep(power, best[0]),
                keep(index, best[1]),
                jnp.where(apart, index, best[2]),
            ), None

        first: tuple = jnp.full_like(x[0], np.inf), np.int32(0), np.int32(0)
        indices = np.arange(len(self.cells.length), dtype=np.int32)
        (_, index, final), _ = jax.lax.scan(compare, first, (self.cells, indices))
        # Outside a bend, chords cannot tell on which side of a border the nearest point is.
        place, distance = self._nearest_on(index, x)
        neighbour = jnp.clip(index + (place.u >= 1) - (place.u <= 0), 0, final)
        return jnp.where(self._nearest_on(neighbour, x)[1] < distance, neighbour, index)

    def _nearest_on(self, index: Int[Array, ""], x: Vector) -> tuple[Place, Scalar]:
        position, radius = row(self.cells.position, index), row(self.cells.radius, index)

        def newton(u: Scalar, _: None) -> tuple[Scalar, None]:
            center, tangent, bend = parabola(position, u)
            offset, square = x - center, tangent @ tangent
            slope = offset @ tangent + parabola(radius, u)[1] * norm(offset)
            curvature = jnp.maximum(square - 2 * offset @ bend, square / 4)
            return jnp.clip(u + slope / jnp.where(curvature > 0, curvature, 1.0), 0, 1), None

        u, _ = jax.lax.scan(newton, _along_chord(position, x), None, 3)
        center = parabola(position, u)[0]
        return Place(index, u, center), norm(x - center) - parabola(radius, u)[0]


def reactions(touches: Touch) -> Float[Array, "cell 3 6"]:
    """The wrenches on the cells that have been touched."""

    def on_cell(index: Int[Array, ""]) -> Array:
        def add_point(total: Array, touch: Touch) -> tuple[Array, None]:
            force = jnp.where(touch.place.cell == index, touch.force, 0.0)
            return total - wrench_at(touch.place.u, touch.point - touch.place.center, force), None

        def add_cell(total: Array, points: Touch) -> tuple[Array, None]:
            add = lambda total: jax.lax.scan(add_point, total, points)[0]
            return jax.lax.cond(points.length[0] > 0, add, lambda total: total, total), None

        collect = lambda none: jax.lax.scan(add_cell, none, touches)[0]
        return jax.lax.cond(jnp.any(touches.length[:, 0] > 0), collect, jnp.copy, jnp.zeros((3, 6)))

    return map_over(on_cell, np.arange(len(touches.u), dtype=np.int32))


def _along_chord(position: Float[Array, "3 3"], x: Vector) -> Scalar:
    chord = position[2] - position[0]
    square = chord @ chord
    return jnp.clip((x - position[0]) @ (chord / jnp.where(square > 0, square, 1.0)), 0, 1)
