"""The robot as its own obstacle. Each cell meets the nearest part of the body before it."""

from collections.abc import Callable
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment._obstacles import norm
from soromox.environment._patches import Counterpart, Law, Near, Touch, velocity_at, wrench_at
from soromox.environment._surface import Cell, Surface, parabola
from soromox.mechanics._forces import LowRank
from soromox.mechanics._spatial import Scalar, Vector
from soromox.mechanics._sweep import Sweep
from soromox.native._fuse import call_when
from soromox.native._loops import map_over
from soromox.native._trees import frozen, row

__all__ = ["Body", "reactions", "strongest_slope"]

_STIFF_CELLS = 4  # whose slopes reach Newton's matrix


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
    balls: tuple[Array, Array]  # those of the cells
    own: Cell

    def near(self, x: Vector) -> Near:
        index = frozen(self)._nearest_cell(frozen(x))
        place, distance = self._nearest_on(index, x)
        offset = x - place.center
        return Near(x, distance, offset * (1 / jnp.maximum(norm(offset), 1e-12)), place)

    def velocity(self, near: Near, x: Vector) -> Vector:
        return near.place.velocity(self.cells.twist, x)

    def is_in_reach(self) -> Any:
        def check(found: Array, item: tuple[Cell, tuple]) -> tuple[Array, None]:
            return found | self._may_touch(*item), None

        return jax.lax.scan(check, jnp.array(False), self._with_balls())[0]

    def least(self, f: Callable[[Scalar, Scalar], Array], cell: Cell) -> Array:
        center, size = cell.ball()

        def compare(least: Scalar, item: tuple[Cell, tuple]) -> tuple[Scalar, None]:
            other, (middle, reach) = item
            speed = norm(cell.twist[1, 3:] - other.twist[1, 3:])
            value = f(norm(middle - center) - size - reach, speed)
            return jnp.where(self._is_apart(other) & (value < least), value, least), None

        return jax.lax.scan(compare, jnp.full_like(f(size, size), np.inf), self._with_balls())[0]

    def _with_balls(self) -> tuple[Cell, tuple]:
        return self.cells, self.balls

    def _may_touch(self, cell: Cell, ball: tuple[Vector, Scalar]) -> Bool[Array, ""]:
        center, size = self.own.ball()
        offset = ball[0] - center
        return self._is_apart(cell) & (offset @ offset < (ball[1] + size) ** 2)

    def _is_apart(self, cell: Cell) -> Bool[Array, ""]:
        """Whether enough backbone lies between the two for the tightest U-turn."""
        return self.own.arc[0] - cell.arc[2] > np.pi / 2 * (self.own.radius[0] + cell.radius[2])

    def _nearest_cell(self, x: Vector) -> Int[Array, ""]:
        def compare(best: tuple, item: tuple) -> tuple:
            (least, nearest, final), (cell, ball, index) = best, item

            def power(x: Vector, position: Array) -> Scalar:
                offset = x - parabola(position, _along_chord(position, x))[0]
                return offset @ offset - (self.own.radius[0] + cell.radius[1]) ** 2

            far = lambda x, _: jnp.full_like(x[0], np.inf)
            found = jax.lax.cond(self._may_touch(cell, ball), power, far, x, cell.position)
            nearest = jnp.where(found < least, index, nearest)
            final = jnp.where(self._is_apart(cell), index, final)
            return (jnp.minimum(found, least), nearest, final), None

        first: tuple = jnp.full_like(x[0], np.inf), np.int32(0), np.int32(0)
        indices = np.arange(len(self.cells.length), dtype=np.int32)
        (_, index, final), _ = jax.lax.scan(compare, first, (*self._with_balls(), indices))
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


def strongest_slope(
    surface: Surface, sweep: Sweep, touches: Touch, law: Law, lead: Scalar
) -> LowRank:
    """Of the cells that press hardest, each as if it did so at one point: a rank of 3 for each.

    Where more cells press hard, Newton's method needs shorter steps.
    """
    pressures = map_over(lambda points: points.length @ points.depth, touches)

    def take_strongest(left: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        index = jax.lax.argmax(left, 0, np.int32)
        return jnp.where(np.arange(len(left)) == index, 0.0, left), (index, row(left, index) > 0)

    def of_cell(chosen: tuple[Array, Array]) -> tuple[Array, Array]:
        cell, presses = chosen
        points = row(touches, cell)
        slope = jax.lax.map(lambda touch: touch.slope(law, lead), points).sum(axis=0)
        middle = jax.tree.map(lambda x: x[1], points)
        sides = jnp.stack([cell, middle.place.cell]), jnp.stack([middle.u, middle.place.u])
        jacobian = lambda side: surface.point_jacobian(sweep, side[0], side[1], middle.point)
        own, other = jax.lax.map(jacobian, sides)
        relative = jnp.where(presses, own - other, 0.0)
        return -lead * slope.T @ relative, relative

    def rows(pressures: Array) -> tuple[Array, ...]:
        chosen = jax.lax.scan(take_strongest, pressures, None, min(_STIFF_CELLS, len(pressures)))[1]
        return tuple(jax.lax.collapse(x.swapaxes(0, 1), 0, 2) for x in map_over(of_cell, chosen))

    active = jnp.any(pressures > 0)
    left, right = call_when(active, rows, pressures)
    return LowRank(left, right, active)


def _along_chord(position: Float[Array, "3 3"], x: Vector) -> Scalar:
    chord = position[2] - position[0]
    square = chord @ chord
    return jnp.clip((x - position[0]) @ (chord / jnp.where(square > 0, square, 1.0)), 0, 1)
