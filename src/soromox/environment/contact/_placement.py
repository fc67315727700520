"""Where the cells and the solids of a scene are in one state, and which elements carry them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment.contact._backbones import Seams
from soromox.environment.contact._cells import Cell, FlatSection
from soromox.environment.contact._scene import Scene
from soromox.environment.contact._surface import Hull, node_jacobian
from soromox.environment.solids._obstacles import Obstacle
from soromox.environment.solids._outline import Outline
from soromox.geometry.interface import cross
from soromox.mechanics.interface import (
    NO_ELEMENT,
    Located,
    Pose,
    Scalar,
    Sweep,
    first_elements,
    norm,
    own_width,
)
from soromox.native.interface import joined, map_alike, map_over, row, take

__all__ = ["Bodies", "Placed", "hulls_of", "node_tables"]


class Bodies(NamedTuple):
    """The rigid bodies that have shapes, stacked, and last the world."""

    pose: Pose
    twist: Float[Array, "body 6"]  # about the world's origin
    element: Int[Array, " body"]  # that carries it
    jacobian: Float[Array, "body 6 k"]  # as in `node_jacobian`

    @staticmethod
    def of(scene: Scene, sweep: Sweep) -> "Bodies":
        chain, places = scene.chain, scene.anatomy.frames
        none = jnp.zeros((1, 6, own_width(chain)))
        world = Bodies(
            Pose.shift(np.zeros((1, 3))), jnp.zeros((1, 6)), jnp.full(1, NO_ELEMENT, np.int32), none
        )
        if not scene.anatomy.bodies:
            return world
        located, carriers = Located.of(sweep, places, with_rates=True), {}
        for index, (_, motions) in located.groups.items():
            group = places.groups[index]
            own = jnp.array(group.tips) if group.along is None else group.along.element
            # `collect` gives zero for a body that nothing carries, so the elements count from one.
            numbers = (first_elements(chain)[group.run] + own + 1).astype(float)
            carriers[index] = (
                numbers,
                map_over(lambda motion: node_jacobian(chain, motion), motions),
            )
        unmoved = take((jnp.zeros(1), none), [0] * places.count)
        numbers, jacobians = places.collect(carriers) if carriers else unmoved
        bodies = Bodies(
            located.poses(), located.rates()[0], numbers.astype(np.int32) - 1, jacobians
        )
        return joined([bodies, world])


class Placed(NamedTuple):
    """The cells of a scene in one state."""

    cells: Cell
    seams: Seams | None  # of the backbones' cells, if those are targets

    @staticmethod
    def of(scene: Scene, sweep: Sweep, bodies: Bodies, t: Scalar) -> "Placed":
        cells = [scene.surface.cells(sweep)] if scene.surface else []
        seams = Seams.of(cells[0]) if scene.backbones_are_targets else None
        if scene.probes:
            cells.append(_rigid_cells(scene, bodies, t))
        return Placed(joined(cells), seams)


def hulls_of(scene: Scene, sweep: Sweep, bodies: Bodies, t: Scalar) -> Hull:
    """Those of the segments, and then a ball round each solid that probes."""
    hulls = [scene.surface.hulls(sweep)] if scene.surface else []
    if not scene.probes:
        return hulls[0]

    def around(shape: Obstacle) -> Hull:
        outline = shape._outline()
        points = outline.position.reshape(-1, 3)
        center = (points.min(axis=0) + points.max(axis=0)) / 2
        radius = map_over(lambda x: norm(x - center), points).max() + outline.radius.max()
        return Hull(center, center, 0 * radius, radius, shape._thickness(), 0 * center, 0 * radius)

    def in_world(item: tuple[Hull, Hull, Array]) -> Hull:
        hull, rate, body = item
        pose, twist = row((bodies.pose, bodies.twist), body)
        center = pose.point(hull.start)
        velocity = twist[3:] + cross(twist[:3], center) + rate.start
        spread = norm(twist[:3]) * hull.radius
        return hull._replace(start=center, end=center, velocity=velocity, spread=spread)

    probes = [scene.solids[index] for index in scene.probes]
    own = _with_rate(lambda t: map_alike(around, [x.shape.at(t) for x in probes]), t)
    carriers = np.array([x.body for x in probes], np.int32) % len(bodies.element)
    return joined([*hulls, map_over(in_world, (*own, carriers))])


def node_tables(
    scene: Scene, sweep: Sweep, bodies: Bodies, is_touched: Bool[Array, " cell"]
) -> tuple[Float[Array, "node 6 k"], Int[np.ndarray, "cell 3"], Int[Array, " cell"]]:
    """The Jacobians of the nodes of the touched cells; and each cell's nodes and its element.

    Each body counts as one node, after those of the backbones.
    """
    surface, body = scene.surface, scene.body_of_cell[scene.num_rod_cells :] % len(bodies.element)
    nodes, elements = np.tile(body[:, None], 3), take(bodies.element, body)
    if not surface:
        return bodies.jacobian, nodes, elements
    cells_at = [
        np.flatnonzero((surface.nodes == node).any(axis=1)) for node in range(surface.num_nodes)
    ]
    table = np.array([np.resize(cells, 2) for cells in cells_at], np.int32)
    jacobians = surface.jacobians(sweep, take(is_touched, table).any(axis=1))
    return (
        jnp.concatenate([jacobians, bodies.jacobian]),
        np.vstack([surface.nodes, surface.num_nodes + nodes]).astype(np.int32),
        jnp.concatenate([surface.elements(), elements]),
    )


def _with_rate(f: Callable, t: Scalar) -> tuple:
    return jax.jvp(f, (t,), (jnp.ones_like(t),))


def _rigid_cells(scene: Scene, bodies: Bodies, t: Scalar) -> Cell:
    """The cells of the solids, with the same fields as those of the backbones."""
    surface, shapes = scene.surface, [scene.solids[index].shape for index in scene.probes]

    def in_world(item: tuple[Outline, Array, Scalar, Array]) -> Cell:
        outline, rates, thickness, body = item
        pose, twist = row((bodies.pose, bodies.twist), body)
        position = pose.position + outline.position @ pose.rotation.T
        velocity = twist[3:] + cross(twist[:3], position.T).T + rates
        section, zero = None, jnp.zeros(3)
        if surface and not surface.is_round:
            sizes = jnp.full((3, 2), outline.radius[0])
            outward = zero if surface.has_flat_ends else None
            # A circle has no long axis. Any will do, but zeros would make derivatives NaN.
            axes = jnp.tile(jnp.eye(3)[1:], (3, 1, 1))
            section = FlatSection(axes, sizes, jnp.array(False), outward)
        bore = zero if scene.has_bore.any() else None
        return Cell(
            position=position,
            velocity=velocity,
            radius=outline.radius,
            arc=zero,
            length=outline.length,
            exposed_from=zero[0],
            thickness=thickness,
            section=section,
            bore=bore,
        )

    outlines, rates = _with_rate(lambda t: joined([shape.at(t)._outline() for shape in shapes]), t)
    rigid = slice(scene.num_rod_cells, None)
    thickness = jnp.stack([shape.at(t)._thickness() for shape in shapes])
    thickness = take(thickness, scene.hull_of_cell[rigid] - len(scene.segments))
    carriers = scene.body_of_cell[rigid] % len(bodies.element)
    return map_over(in_world, (outlines, rates.position, thickness, carriers))
