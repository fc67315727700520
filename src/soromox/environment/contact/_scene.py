"""All that may touch: the cells that probe, the solids that they meet, and which pairs count.

A *pair* is a cell with a counterpart. The cells are those of the backbones, then those of the rigid
shapes, then those of the obstacles. A sphere or a capsule consists of cells entirely, so its cells
alone meet the other solid. Where both solids have faces, the cells of each probe the other.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from soromox.environment._anatomy import Anatomy
from soromox.environment.contact._cells import Cell, FlatSection
from soromox.environment.contact._counterparts import BodyShape, Counterpart, PlacedObstacle
from soromox.environment.contact._neighbours import hidden_cells
from soromox.environment.contact._self_contact import Parts, SelfPairs
from soromox.environment.contact._surface import Surface
from soromox.environment.solids._obstacles import Obstacle, SignedDistance
from soromox.environment.solids._outline import Outline
from soromox.geometry._screw import cross
from soromox.mechanics._backbone import Located
from soromox.mechanics._chain import Chain
from soromox.mechanics._host import Host, body_of
from soromox.mechanics._shapes import State
from soromox.mechanics._spatial import Pose, Scalar, norm
from soromox.mechanics._sweep import Sweep, sweep
from soromox.native._fuse import call_when
from soromox.native._loops import map_over
from soromox.native._trees import frozen, joined, row, take

__all__ = [
    "NONE",
    "Pairs",
    "PlacedScene",
    "Scene",
    "SceneOptions",
    "groups_of_like_solids",
    "lookup_among",
]

NONE = -1  # in the place of a body or a part: the world
_DESIGN_DEPTH = 0.02  # the depth over the radius, under the force of `Scene.stiffness`
_MOST_RANGES = 7  # a rod in the middle of a bundle has six neighbours


class _Rigid(NamedTuple):
    """An obstacle, or a shape of a body."""

    solid: Obstacle
    body: int = NONE
    part: int = NONE


class Pairs(NamedTuple):
    """Cells with solids of one kind, which are all obstacles or all shapes."""

    solids: list[Obstacle]
    solid: Int[np.ndarray, " pair"]  # an index into `solids`
    body: Int[np.ndarray, " pair"]  # the body that carries the solid
    part: Int[np.ndarray, " pair"]  # the part to which the solid belongs
    cell: Int[np.ndarray, " pair"]
    strand: Int[np.ndarray, " pair"]

    @property
    def are_obstacles(self) -> bool:
        return self.body[0] == NONE


class SceneOptions(NamedTuple):
    """The choices of a `Contact` that fix its structure."""

    self_contact: bool
    ignore: tuple[tuple[str, str], ...]
    resolution: int | None
    has_flat_ends: bool


class PlacedScene(NamedTuple):
    """A scene in one state."""

    t: Scalar
    cells: Cell
    poses: Pose | None  # of the bodies
    twists: Float[Array, "body 6"] | None


class Scene:
    """What may touch what. Which cells and pairs there are does not depend on the state.

    Attributes:
        surface: The cells of the backbones; None if there are none.
        shapes: The solids of the rigid bodies.
        probes: The rigid solids whose cells follow those of the backbones.
        probe_of_cell: For each of those rigid cells, an index into `probes`.
        may_meet: Whether each two parts may touch. The last row and column are the obstacles'.
        pairs: The pairs with rigid solids, in groups that each are one loop.
        self_pairs: The pairs among the backbones; None if those cannot meet.
    """

    def __init__(
        self,
        robot: Host,
        chain: Chain,
        obstacles: Sequence[Obstacle],
        options: SceneOptions,
    ) -> None:
        self.chain, self.is_planar = chain, robot.is_planar
        self.anatomy: Anatomy = body_of(robot).anatomy()
        has_cells = any(run.spans_segment and run.has_backbone for run in chain.runs)
        self.surface: Surface | None = None
        if has_cells:
            skin = body_of(robot).skin()
            self.surface = Surface(skin, chain, options.resolution, options.has_flat_ends)
        segments = self.surface.segment_of_cell() if self.surface else np.zeros(0, np.int32)
        self.num_rod_cells = len(segments)
        self.may_meet = _may_meet(self.anatomy, options.self_contact, options.ignore)

        self.obstacles = [_Rigid(obstacle) for obstacle in obstacles]
        bodies = enumerate(self.anatomy.bodies)
        self.shapes = [_Rigid(shape, i, body.part) for i, body in bodies for shape in body.shapes]
        has_faces = any(not shape.solid._is_round for shape in self.shapes)
        self.probes = self.shapes + [x for x in self.obstacles if has_faces and x.solid._num_cells]
        counts = [probe.solid._num_cells for probe in self.probes]
        self.probe_of_cell = np.repeat(np.arange(len(counts)), counts)

        def by_cell(on_rods: np.ndarray | int, on_probes: list[int]) -> np.ndarray:
            rigid = np.array(on_probes, np.int32)[self.probe_of_cell]
            return np.append(np.broadcast_to(on_rods, segments.shape), rigid).astype(np.int32)

        self.part_of_cell = by_cell(
            self.anatomy.part_of_segment[segments], [x.part for x in self.probes]
        )
        self.body_of_cell = by_cell(NONE, [x.body for x in self.probes])
        self._strands = [
            *(self.surface.strands() if self.surface else ()),
            *[range(1)] * sum(counts),
        ]
        self.rods = np.unique(self.part_of_cell[: self.num_rod_cells])
        found = (self._pairs(alike) for alike in self._groups_of_targets())
        self.pairs = [pairs for pairs in found if len(pairs.cell)]
        rods_meet = self.may_meet[np.ix_(self.rods, self.rods)].any()
        self.self_pairs = self._self_pairs() if rods_meet else None

    def place(self, sweep: Sweep, t: Scalar) -> PlacedScene:
        """Put the cells and the bodies where they are in this state."""
        cells = [self.surface.cells(sweep)] if self.surface else []
        if not self.shapes:
            return PlacedScene(t, cells[0], None, None)
        located = self.locate(sweep)
        poses, twists = located.poses(), located.rates()[0]
        cells.append(self._cells_of_shapes(poses, twists))
        if len(self.probes) > len(self.shapes):
            cells.append(self._cells_of_obstacles(t))
        return PlacedScene(t, joined(cells), poses, twists)

    def locate(self, sweep: Sweep) -> Located:
        """The frames of the rigid bodies."""
        return Located.of(sweep, self.anatomy.frames, with_rates=True)

    def map_pairs(
        self,
        f: Callable,
        pairs: Pairs,
        placed: PlacedScene,
        is_wanted: Bool[Array, " pair"],
        *more: ArrayLike,
        is_planar: bool,
    ) -> PyTree:
        """`f(cell, counterpart, *rows of more)` for each pair that is wanted; zeros for others."""
        solids, count = lookup_among(pairs.solids), len(placed.cells.length)
        is_in_order = np.array_equal(pairs.cell, np.arange(count))

        def of_pair(item: tuple) -> PyTree:
            is_wanted, cell, solid, body, *rows_of_more = item
            cell, solid = cell if is_in_order else row(placed.cells, cell), solids(solid)
            other: Counterpart = PlacedObstacle(solid, placed.t, is_planar)
            if not pairs.are_obstacles:
                assert placed.poses is not None and placed.twists is not None
                other = BodyShape(solid, row(placed.poses, body), row(placed.twists, body))
            return call_when(is_wanted, lambda: f(cell, other, *rows_of_more))

        cells = placed.cells if is_in_order else pairs.cell
        return map_over(of_pair, (is_wanted, cells, pairs.solid, pairs.body, *more))

    def are_apart(self, pairs: Pairs) -> Bool[Array, " pair"]:
        """False for each pair whose cell is joined to its counterpart's part."""
        if pairs.are_obstacles or not self.surface:
            return jnp.ones(len(pairs.cell), bool)
        on_rod = pairs.cell < self.num_rod_cells
        return ~(self._hidden()[pairs.cell * on_rod, pairs.part] & on_rod)

    def rod_cells(self, placed: PlacedScene) -> Cell:
        return take(placed.cells, range(self.num_rod_cells))

    def rod_parts(self) -> Parts | None:
        """Which backbone each cell belongs to, and which it may meet. None unless several meet."""
        if len(self.rods) == 1 or self.self_pairs is None:
            return None
        parts = self.part_of_cell[: self.num_rod_cells]
        return Parts(jnp.asarray(parts), self.may_meet[parts, :-1] & ~self._hidden())

    def thickness_by_cell(self, placed: PlacedScene) -> Float[Array, " cell"]:
        """Half the thickness of the backbone or the solid to which each cell belongs."""
        on_rods = self.rod_cells(placed).half_thickness
        if not self.probes:
            return on_rods
        of_probes = jnp.stack([probe.solid.at(placed.t)._thickness() for probe in self.probes])
        return jnp.concatenate([on_rods, take(of_probes, self.probe_of_cell)])

    def stiffness(self) -> Scalar:
        """The default k [N/m²], at which a point contact stays shallow under a typical force.

        That force is 50 EI/L² of the stiffest segment plus three times the weight. It dents the
        thinnest part by `_DESIGN_DEPTH` of its radius.
        """
        chain, sizes = self.chain, [shape.solid._thickness() for shape in self.shapes]
        force = 3 * chain.total_mass() * jnp.maximum(norm(chain.gravity), 9.81)
        if self.surface:
            force += 50 * self.surface.bending_stiffness() / chain.extent**2
            sizes.append(self.surface.thinnest())
        # A point that is δ deep in a rod of radius r meets the force k · 4/3 · δ √(2 r δ).
        depth = _DESIGN_DEPTH * jnp.stack(sizes).min()
        return force / (4 / 3 * math.sqrt(2 / _DESIGN_DEPTH) * depth**2)

    def _hidden(self) -> Bool[Array, "cell part"]:
        """For each cell of a backbone and each part, whether the two are joined there."""
        assert self.surface is not None
        at_rest = sweep(frozen(self.chain), State.at_rest(jnp.zeros(self.chain.num_dofs)))
        poses = self.locate(at_rest).poses() if self.shapes else None
        cells, parts = self.surface.cells(at_rest), self.part_of_cell[: self.num_rod_cells]
        return hidden_cells(self.anatomy, frozen(cells), parts, frozen(poses))

    def _groups_of_targets(self) -> list[list[_Rigid]]:
        return [
            [rigids[index] for index in alike]
            for rigids in (self.obstacles, self.shapes)
            for alike in groups_of_like_solids([rigid.solid for rigid in rigids])
        ]

    def _pairs(self, targets: list[_Rigid]) -> Pairs:
        """Each of these like solids with each strand of each cell that may meet it."""
        found = []
        for index, target in enumerate(targets):
            probes = np.array([_should_probe(x, target) for x in self.probes], bool)[
                self.probe_of_cell
            ]
            wanted = np.append(np.ones(self.num_rod_cells, bool), probes)
            for cell in np.flatnonzero(wanted & self.may_meet[self.part_of_cell, target.part]):
                strands = self._strands[cell]
                found += [(index, target.body, target.part, cell, strand) for strand in strands]
        return Pairs([x.solid for x in targets], *np.array(found, np.int32).reshape(-1, 5).T)

    def _self_pairs(self) -> SelfPairs:
        ranges = range(min(len(self.rods) + 1, _MOST_RANGES))
        cells = itertools.product(ranges, range(self.num_rod_cells))
        found = [(*pair, strand) for pair in cells for strand in self._strands[pair[1]]]
        return SelfPairs(*np.array(found, np.int32).T)

    def _cells_of_shapes(self, poses: Pose, twists: Float[Array, "body 6"]) -> Cell:
        def in_world(item: tuple[Outline, Array]) -> Cell:
            outline, body = item
            pose, twist = row((poses, twists), body)
            position = pose.position + outline.position @ pose.rotation.T
            speeds = twist[3:] + cross(twist[:3], position.T).T
            return self._cell(outline._replace(position=position), twist[:3], speeds)

        outlines = joined([shape.solid._outline() for shape in self.shapes])
        return map_over(in_world, (outlines, self.body_of_cell[self.body_of_cell != NONE]))

    def _cells_of_obstacles(self, t: Scalar) -> Cell:
        obstacles = self.probes[len(self.shapes) :]
        at = lambda t: joined([obstacle.solid.at(t)._outline() for obstacle in obstacles])
        outlines, rates = jax.jvp(at, (t,), (jnp.ones_like(t),))
        return map_over(lambda x: self._cell(x[0], jnp.zeros(3), x[1]), (outlines, rates.position))

    def _cell(self, outline: Outline, spin: Array, speeds: Float[Array, "3 3"]) -> Cell:
        """A cell of a rigid solid, with the same fields as those of the backbones."""
        section = None
        if self.surface and not self.surface.is_round:
            sizes = jnp.full((3, 2), outline.radius[0])
            outward = jnp.zeros(3) if self.surface.has_flat_ends else None
            section = FlatSection(jnp.zeros((3, 2, 3)), sizes, jnp.array(False), outward)
        twist, zero = jnp.hstack([jnp.tile(spin, (3, 1)), speeds]), jnp.zeros_like(outline.radius)
        return Cell(outline.position, twist, outline.radius, zero, outline.length, zero[0], section)


def groups_of_like_solids(solids: Sequence[Obstacle]) -> list[list[int]]:
    """The indices of the solids, in groups that can share one loop."""
    kinds: dict[Hashable, list[int]] = {}
    for index, solid in enumerate(solids):
        unique = isinstance(solid, SignedDistance) or any(map(callable, vars(solid).values()))
        kinds.setdefault(index if unique else jax.tree.structure(solid), []).append(index)
    return list(kinds.values())


def lookup_among(solids: Sequence[Obstacle]) -> Callable[[Array], Obstacle]:
    """A function from a traced index to that one among some like solids."""
    if len(solids) == 1:
        return lambda _: solids[0]
    table = jax.tree.map(lambda *x: jnp.stack(x), *solids)
    return lambda index: row(table, index)


def _should_probe(probe: _Rigid, target: _Rigid) -> bool:
    """Whether the cells of `probe` are to meet `target`. Of two round solids, just one probes."""
    if probe.solid._is_round and target.solid._is_round:
        rank = lambda x: (x.body == NONE, x.solid._num_cells, x.body)
        return rank(probe) < rank(target)
    return not target.solid._is_round


def _may_meet(
    anatomy: Anatomy, self_contact: bool, ignore: Sequence[tuple[str, str]]
) -> Bool[np.ndarray, "part+1 part+1"]:
    """Whether each two parts may touch.

    The last row and column are the obstacles', so that `NONE` indexes them.
    """
    is_rigid = np.isin(np.arange(len(anatomy.names)), [body.part for body in anatomy.bodies])
    moves = anatomy.can_move
    attached = (anatomy.are_neighbours | np.eye(len(moves), dtype=bool)) & np.outer(*[is_rigid] * 2)
    among_parts = self_contact & ~attached & (moves[:, None] | moves)
    table = np.block([[among_parts, moves[:, None]], [moves, np.zeros(1, bool)]])
    for names in ignore:
        a, b = (np.append(anatomy.parts_named(name), name == "world") for name in names)
        table &= ~(np.outer(a, b) | np.outer(b, a))
    return table
