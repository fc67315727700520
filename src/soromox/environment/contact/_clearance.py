"""How far a robot's surface is from obstacles that it is to keep clear of.

The surface consists of the cells that contact uses. Each is held against each obstacle. A rigid
shape with faces has cells only along its edges, so the obstacles' cells are held against it too.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox.environment._anatomy import solid_body_of
from soromox.environment.contact._cells import parabola
from soromox.environment.contact._placement import Bodies, Placed
from soromox.environment.contact._scene import NONE, Scene, SceneOptions
from soromox.environment.loads._loads import Load, as_number
from soromox.environment.solids._obstacles import Obstacle, SignedDistance
from soromox.mechanics.interface import Coordinates, Host, Scalar, body_of
from soromox.native.interface import alike, frozen, joined, map_over, map_stacked, take

__all__ = ["Clearance", "Probes"]

# The nearest place on a cell is sought at the ends of so many pieces, and then between ever closer
# neighbours. A parabola through the last three finds it to about a millionth of the cell.
_PIECES, _HALVINGS = 4, 7
_FINEST = 0.5**_HALVINGS / _PIECES


class Probes(NamedTuple):
    """Cells, in a frame in which the solids that they are held against stand still."""

    position: Float[Array, "cell 3 3"]
    radius: Float[Array, "cell 3"]
    exposed_from: Float[Array, " cell"]  # as in `Cell`


class Clearance(NamedTuple):
    """Obstacles as they stand at t = 0, and the `distance` [m] to keep from them."""

    obstacles: tuple[Obstacle, ...]
    distance: Scalar

    @staticmethod
    def of(robot: Host, avoid: Any, clearance: ArrayLike) -> "Clearance | None":
        """From the user's arguments. It is None without obstacles."""
        distance = as_number("clearance", clearance)
        given = avoid if isinstance(avoid, Sequence) else () if avoid is None else (avoid,)
        for item in given:
            is_function = callable(item) and not isinstance(item, type | Load)
            if not (isinstance(item, Obstacle) or is_function):
                raise TypeError(
                    "`avoid` must be an obstacle such as `Sphere(center, radius)`, a "
                    f"signed-distance function, or a sequence of them; got {type(item).__name__}."
                )
        if not given:
            return None
        solid_body_of(robot).check_contact()
        obstacles = tuple(x if isinstance(x, Obstacle) else SignedDistance(x) for x in given)
        return Clearance(obstacles, distance)

    def gaps(self, robot: Host, q: Coordinates) -> Float[Array, " pair"]:
        """For each pair of a cell and a solid, by how much [m] it is farther apart than it must."""
        return jnp.concatenate([gaps.ravel() for _, gaps in self.by_cell(robot, q)])

    def by_cell(
        self, robot: Host, q: Coordinates
    ) -> list[tuple[Probes, Float[Array, "solid cell"]]]:
        """The same gaps, in groups of cells. That of a hidden cell is infinite."""
        swept, t = body_of(robot).sweep(q), jnp.zeros(())
        options = SceneOptions(self_contact=False, ignore=(), resolution=None, has_flat_ends=False)
        scene = Scene(robot, swept.chain, self.obstacles, options)
        bodies = Bodies.of(scene, swept)
        placed = Placed.of(scene, swept, bodies, t).cells
        cells = Probes(placed.position, placed.radius, placed.exposed_from)
        can_move = scene.may_meet[:, NONE]
        if not can_move[scene.part_of_cell].any():
            raise ValueError("`avoid` needs a robot with a backbone or a shape that can move.")
        own = take(cells, np.flatnonzero(can_move[scene.part_of_cell]))
        groups = [(own, self._gaps_to([x.at(t) for x in self.obstacles], own))]
        of_obstacles = np.flatnonzero(scene.part_of_cell == NONE)
        for shape, body, part in scene.solids:
            if can_move[part] and not shape._is_round and len(of_obstacles):
                pose, others = take(bodies.pose, body), take(cells, of_obstacles)
                others = others._replace(position=(others.position - pose.position) @ pose.rotation)
                groups.append((others, self._gaps_to([shape], others)))
        return groups

    def _gaps_to(self, solids: list[Obstacle], cells: Probes) -> Float[Array, "solid cell"]:
        """With the solids of one kind in adjacent rows."""

        def of_kind(kind: list[Obstacle]) -> Array:
            # The search is a loop of its own, so that derivatives do not repeat it.
            fixed = frozen(cells)
            search = lambda solid: map_over(lambda cell: _near_the_least(solid, cell), fixed)
            measure = lambda solid, us: map_over(lambda x: _least_distance(solid, *x), (cells, us))
            return map_stacked(measure, kind, map_stacked(search, frozen(kind)))

        return joined([of_kind([solids[i] for i in x]) for x in alike(solids)]) - self.distance


def _distance_at(solid: Obstacle, cell: Probes, u: Scalar) -> Scalar:
    return solid._distance(parabola(cell.position, u)[0]) - parabola(cell.radius, u)[0]


def _near_the_least(solid: Obstacle, cell: Probes) -> Scalar:
    """The u of a cell that is nearest to the solid, to within `_FINEST`."""

    def try_offset(best: tuple[Array, Array], move: tuple[Array, Array]) -> tuple[Any, None]:
        (place, least), (offset, is_relative) = best, move
        u = jnp.clip(jnp.where(is_relative, place, 0.0) + offset, cell.exposed_from, 1.0)
        distance = _distance_at(solid, cell, u)
        return (jnp.where(distance < least, u, place), jnp.minimum(distance, least)), None

    steps = 0.5 ** np.arange(1, _HALVINGS + 1) / _PIECES
    offsets = np.append(np.linspace(0, 1, _PIECES + 1), np.outer(steps, [-1, 1]))
    moves = jnp.asarray(offsets), jnp.asarray(np.arange(len(offsets)) > _PIECES)
    return jax.lax.scan(try_offset, (jnp.zeros(()), jnp.full((), np.inf)), moves)[0][0]


def _least_distance(solid: Obstacle, cell: Probes, u: Scalar) -> Scalar:
    """From the surface of one cell, after a last step from u to the vertex of a parabola.

    That step has derivatives, so that the second derivatives of the distance are right.
    """
    around = np.array([-_FINEST, 0.0, _FINEST])
    before, here, after = jax.lax.map(lambda x: _distance_at(solid, cell, u + x), around)
    curvature = frozen(before - 2 * here + after)
    is_curved = (curvature > 0) & (jnp.abs(before - after) <= 4 * curvature)
    vertex = u + _FINEST * (before - after) / (2 * jnp.where(is_curved, curvature, 1.0))
    u = jnp.where(is_curved, vertex, u)
    u = jnp.where(u <= cell.exposed_from, cell.exposed_from, jnp.where(u > 1, 1.0, u))
    return jnp.where(cell.exposed_from >= 1, np.inf, _distance_at(solid, cell, u))
