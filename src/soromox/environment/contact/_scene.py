"""All that may touch: the cells that probe, the targets that they meet, and which pairs count.

The cells are those of the backbones, then those of the rigid shapes, then those of the obstacles. A
*target* is a solid, or a cell of a backbone. A sphere or a capsule consists of cells entirely, so
its cells alone meet the other solid. Where both solids have faces, the cells of each probe the
other. Of two cells of backbones, the later one probes, unless the earlier fits into its bore.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Int

from soromox.environment._anatomy import Anatomy, solid_body_of
from soromox.environment.contact._sliding_surface import SlidingSurface
from soromox.environment.contact._surface import Surface
from soromox.environment.solids._obstacles import Obstacle
from soromox.mechanics.interface import Chain, Host, body_of

__all__ = ["NONE", "Candidate", "Scene", "SceneOptions", "Solid"]

NONE = -1  # in the place of a body or a part, the world; in the place of any other index, none
# The room in the lists, for each strand: of pairs that are near each other, and of patches.
_PAIRS_PER_CELL, _PATCHES_PER_STRAND = 24, 4
_SPARE_PATCHES = 32
_PATCHES_PER_EDGE = 12  # for a solid's cell. In a tight pile, an edge of a box meets 11 boxes.
# The same for the pieces that may touch a solid with bumps: for each strand, and at least in all.
_PIECES_PER_STRAND, _PIECES = 12, 600


class Solid(NamedTuple):
    """An obstacle, or a shape of a body."""

    shape: Obstacle
    body: int = NONE
    part: int = NONE


class SceneOptions(NamedTuple):
    """The choices of a `Contact` that fix its structure."""

    self_contact: bool
    ignore: tuple[tuple[str, str], ...]
    resolution: int | None
    has_flat_ends: bool


class Candidate(NamedTuple):
    """A hull, and the solid or the hull of a segment that its cells may meet."""

    hull: int
    solid: int
    other: int  # the hull of that segment, or of that solid if it has one


class Scene(eqx.Module):
    """What may touch what. Nothing here depends on the state.

    Attributes:
        surface: The cells of the backbones; None if there are none.
        solids: The shapes of the rigid bodies, and then the obstacles.
        probes: The indices of those solids whose cells follow the backbones'. Each has a hull.
        may_meet: Whether each two parts may touch. The last row and column are the obstacles'.
        candidates: Those in which both sides may move come first.
    """

    chain: Chain
    anatomy: Anatomy
    surface: Surface | None
    solids: list[Solid]
    # The rest is structure, which is read while tracing.
    is_planar: bool
    segments: list[int]
    has_bore: Bool[np.ndarray, " segment"]
    may_meet: Bool[np.ndarray, "part+1 part+1"]
    probes: list[int]
    num_rod_cells: int
    hull_of_cell: Int[np.ndarray, " cell"]
    part_of_hull: Int[np.ndarray, " hull"]
    part_of_cell: Int[np.ndarray, " cell"]
    body_of_cell: Int[np.ndarray, " cell"]
    strands: Int[np.ndarray, "cell 2"]
    candidates: list[Candidate]

    def __init__(
        self, robot: Host, chain: Chain, obstacles: Sequence[Obstacle], options: SceneOptions
    ) -> None:
        self.chain, self.is_planar = chain, robot.is_planar
        self.anatomy = solid_body_of(robot).anatomy()
        self.surface = None
        if any(run.spans_segment and run.has_backbone for run in chain.runs):
            skin = body_of(robot).skin()
            kind: type[Surface] = SlidingSurface if chain.slides else Surface
            self.surface = kind(skin, chain, options.resolution, options.has_flat_ends)
        self.segments = self.surface.segments if self.surface else []
        self.has_bore = np.array(
            [self.surface.skin.has_bore[x] for x in self.segments] if self.surface else [], bool
        )
        self.may_meet = _may_meet(self.anatomy, options.self_contact, options.ignore)
        _check_shapes(self.anatomy, self.may_meet, self.segments, has_obstacles=bool(obstacles))

        bodies = enumerate(self.anatomy.bodies)
        shapes = [Solid(shape, i, body.part) for i, body in bodies for shape in body.shapes]
        self.solids = [*shapes, *map(Solid, obstacles)]
        are_probed = any(not x.shape._is_round for x in shapes) or self.has_bore.any()
        self.probes = [
            index
            for index, solid in enumerate(self.solids)
            if solid.body != NONE or (are_probed and solid.shape._num_cells)
        ]
        probes = [self.solids[index] for index in self.probes]

        on_rods = self.surface.hull_of_cell if self.surface else np.zeros(0, np.int32)
        counts = [probe.shape._num_cells for probe in probes]
        rigid = len(self.segments) + np.repeat(np.arange(len(probes)), counts)
        self.num_rod_cells = len(on_rods)
        self.hull_of_cell = np.append(on_rods, rigid).astype(np.int32)
        parts = [*self.anatomy.part_of_segment[self.segments], *(x.part for x in probes)]
        self.part_of_hull = np.array(parts, np.int32)
        self.part_of_cell = self.part_of_hull[self.hull_of_cell]
        self.body_of_cell = np.array(
            [NONE] * len(self.segments) + [x.body for x in probes], np.int32
        )[self.hull_of_cell]
        self.strands = np.tile(np.array([0, 1], np.int32), (len(self.hull_of_cell), 1))
        if self.surface:
            self.strands[: self.num_rod_cells] = self.surface.strands()
        found = [*self._among_backbones(), *self._with_solids()]
        self.candidates = sorted(found, key=lambda x: not self._is_coupled(x))

    @property
    def backbones_are_targets(self) -> bool:
        return any(candidate.solid == NONE for candidate in self.candidates)

    @property
    def has_second_side(self) -> bool:
        """Whether the robot carries some target."""
        return any(x.solid == NONE or self.solids[x.solid].body != NONE for x in self.candidates)

    @property
    def is_coupled(self) -> bool:
        """Whether the robot may touch itself."""
        return any(map(self._is_coupled, self.candidates))

    @property
    def pieces_per_strand(self) -> int:
        return max(_PIECES_PER_STRAND, _PIECES // int(np.diff(self.strands).sum()))

    def cells_of_hulls(self) -> Int[np.ndarray, "hull 2"]:
        """The first cell of each hull, and that after its last."""
        ends = np.cumsum(np.bincount(self.hull_of_cell), dtype=np.int32)
        return np.column_stack([np.append(np.int32(0), ends[:-1]), ends])

    def capacities(self) -> tuple[int, int]:
        """The room for pairs that are near each other, and for patches."""
        cells = np.bincount(self.hull_of_cell)
        strands = np.bincount(self.hull_of_cell, np.diff(self.strands)[:, 0])
        pairs = patches = pieces = always_near = 0
        for hull, solid, other in self.candidates:
            targets = cells[other] if solid == NONE else 1
            pairs, patches = pairs + cells[hull] * targets, patches + 3 * strands[hull] * targets
            if solid != NONE and self.solids[solid].shape._detail() is not None:
                pieces += self.pieces_per_strand * strands[hull]
            if solid != NONE and not self.solids[solid].shape._is_exact:
                always_near += cells[hull]
        of_rods, of_solids = (x.sum() for x in np.split(strands, [len(self.segments)]))
        most_patches = (
            _PATCHES_PER_STRAND * of_rods + _PATCHES_PER_EDGE * of_solids + _SPARE_PATCHES
        )
        most_pairs = _PAIRS_PER_CELL * cells.sum() + always_near
        return int(min(pairs, most_pairs)), int(min(patches, most_patches) + pieces)

    def _is_coupled(self, candidate: Candidate) -> bool:
        hull, solid, other = candidate
        target = self.part_of_hull[other] if solid == NONE else self.solids[solid].part
        return NONE not in (self.part_of_hull[hull], target)

    def _among_backbones(self) -> list[Candidate]:
        """And rigid solids with the tubes in whose bores they may be."""
        parts = self.part_of_hull

        def probes(hull: int, other: int) -> bool:
            may_be_inside = self.has_bore[other] and parts[hull] != parts[other]
            return may_be_inside or other <= hull < len(self.segments)

        pairs = itertools.product(range(len(parts)), range(len(self.segments)))
        return [
            Candidate(hull, NONE, other)
            for hull, other in pairs
            if self.may_meet[parts[hull], parts[other]] and probes(hull, other)
        ]

    def _with_solids(self) -> list[Candidate]:
        rods = len(self.segments)
        hull_of_solid = {solid: rods + k for k, solid in enumerate(self.probes)}
        return [
            Candidate(hull, index, hull_of_solid.get(index, NONE))
            for index, target in enumerate(self.solids)
            for hull, part in enumerate(self.part_of_hull)
            if self.may_meet[part, target.part]
            and (hull < rods or _should_probe(self.solids[self.probes[hull - rods]], target))
        ]


def _should_probe(probe: Solid, target: Solid) -> bool:
    """Whether the cells of `probe` are to meet `target`. Of two round solids, just one probes."""
    if probe.shape._is_round and target.shape._is_round:
        rank = lambda x: (x.body == NONE, x.shape._num_cells, x.body)
        return rank(probe) < rank(target)
    return not target.shape._is_round


def _check_shapes(
    anatomy: Anatomy,
    may_meet: Bool[np.ndarray, "part+1 part+1"],
    segments: Sequence[int],
    has_obstacles: bool,
) -> None:
    """Refuse a part that lacks a mesh, if there is anything that it may touch."""
    bodies = [*(body.part for body in anatomy.bodies), *anatomy.missing_meshes]
    others = [*[NONE] * has_obstacles, *anatomy.part_of_segment[segments], *bodies]
    for part, mesh in anatomy.missing_meshes.items():
        for other in others:
            if may_meet[part, other]:
                pair = anatomy.names[part], "world" if other == NONE else anatomy.names[other]
                raise ValueError(
                    f"Part {pair[0]!r} may touch {pair[1]!r}, but its collision mesh {mesh!r} is "
                    "missing or unusable. Pass its folder to `from_urdf` in `package_dirs`, or add "
                    f"{pair} to the Contact's `ignore`."
                )


def _may_meet(
    anatomy: Anatomy, self_contact: bool, ignore: Sequence[tuple[str, str]]
) -> Bool[np.ndarray, "part+1 part+1"]:
    """Whether each two parts may touch.

    The last row and column are the obstacles', so that `NONE` indexes them.
    """
    rigid = [*(body.part for body in anatomy.bodies), *anatomy.missing_meshes]
    is_rigid = np.isin(np.arange(len(anatomy.names)), rigid)
    moves = anatomy.can_move
    attached = (anatomy.are_neighbours | np.eye(len(moves), dtype=bool)) & np.outer(*[is_rigid] * 2)
    among_parts = self_contact & ~attached & (moves[:, None] | moves)
    table = np.block([[among_parts, moves[:, None]], [moves, np.zeros(1, bool)]])
    for names in ignore:
        a, b = (np.append(anatomy.parts_named(name), name == "world") for name in names)
        table &= ~(np.outer(a, b) | np.outer(b, a))
    return table
