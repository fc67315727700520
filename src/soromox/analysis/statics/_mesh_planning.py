"""Which mesh a rod needs, judged from the strains of one accurate solution.

Every mesh that is tried for real has to be compiled. So meshes are judged here, in NumPy, by the
remainder r of the accurate strain that their bases cannot fit. With the section's pose (R, x), and
r = (r_κ, r_σ), the remainder moves the backbone at s by

    δx(s) = ∫₀ˢ R r_κ × (x(s) − x) + R r_σ.

In a mode of unit mass and the frequency ω, it raises that frequency by the share ∫ rᵀ K r / 2ω²,
where K is the section's stiffness. Both leave out that loads change with the shape. The caller
makes up for that with factors that it has measured.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from soromox.mechanics.interface import Pose
from soromox.systems.refinement import interface as meshing
from soromox.systems.refinement.interface import Mesh, Piece, count_dofs, count_soft

__all__ = ["Planner", "Solved", "cheapest_meshes"]

# Both bendings get the same order, and so do both shears. A round rod then stays round.
_BENDING = (1, 2)
_KINDS_OF_STRAIN = ((0,), _BENDING, (3,), (4, 5))
_HIGHEST_ORDER = 6  # Beyond it, a link takes long to compile, and two links serve better.
# Unlike links compile separately. So segments, and rods that were alike, get meshes of their own
# only if that brings the coordinates down to this share.
_WORTH_UNLIKE = 0.7
_MOST_UNLIKE_SEGMENTS = 4  # A rod with more has the same orders in all of them.
_FEWEST_CELLS = 16  # in each piece. The integrals are sums over cells.

Errors = Float[np.ndarray, " case+mode"]


class Solved(NamedTuple):
    """One rod of the accurate robot, at rest in each case."""

    rod: meshing.Rod
    qs: Float[np.ndarray, "case dof"]
    poses: Pose  # (case, place), at even steps along the rod
    units: Float[np.ndarray, " case"]  # the lengths [m] of which the errors are shares
    modes: Float[np.ndarray, "mode dof"]  # φ / ω, of all cases
    beyond: float  # how far the robot may reach past this rod's tip [m]


class Planner:
    """The meshes of one rod. Errors have an entry for each case, and then one for each mode."""

    def __init__(self, rod: meshing.Rod, solved: Solved, can_vary: bool) -> None:
        self.own, self.solved, self.can_vary = meshing.mesh_of(rod), solved, can_vary
        lengths = np.asarray(rod.segment_length, float)
        starts = np.cumsum(lengths) - lengths
        self.counts = _cell_counts(starts, lengths, np.asarray(solved.rod.segment_length, float))
        self.first_cells = np.cumsum(self.counts) - self.counts
        fractions = [(np.arange(count) + 0.5) / count for count in self.counts]
        self.ds = np.repeat(lengths / self.counts, self.counts)
        s = np.cumsum(self.ds) - self.ds / 2
        self.levers = lengths.sum() - s + solved.beyond
        self.strains = meshing.strains_at(solved.rod, np.vstack([solved.qs, solved.modes]), s)
        sections = zip(np.asarray(meshing.section_stiffness(rod)), fractions, strict=True)
        self.stiffness = np.vstack([_between(table, X) for table, X in sections])
        at_cells = lambda x: _between(np.moveaxis(x, 1, 0), s / lengths.sum()).swapaxes(0, 1)
        self.rotations, self.positions = map(at_cells, solved.poses)
        self._remainder = functools.cache(self._fitted_remainder)
        self._share = functools.cache(lambda piece: self.errors((piece,)))

    def errors(self, pieces: Mesh) -> Errors:
        """Those that these consecutive pieces cause."""
        cells = slice(self._cells(pieces[0]).start, self._cells(pieces[-1]).stop)
        remainder = np.concatenate([self._remainder(piece) for piece in pieces], axis=1)
        of_cases, of_modes = np.split(remainder, [len(self.solved.qs)])
        R, x, ds = self.rotations[:, cells], self.positions[:, cells], self.ds[cells, None]
        turns, shifts = (np.einsum("cpij,cpj->cpi", R, r * ds) for r in np.split(of_cases, 2, -1))
        turned = np.cumsum(turns, axis=1)
        moved = np.cumsum(shifts - np.cross(turns, x), axis=1) + np.cross(turned, x)
        farther_on = np.linalg.norm(turned[:, -1], axis=-1) * self.levers[cells][-1]
        distances = np.linalg.norm(moved, axis=-1).max(axis=1) + farther_on
        energies = np.sum(of_modes**2 * self.stiffness[cells] * ds, axis=(1, 2)) / 2
        return np.append(distances / self.solved.units, energies)

    def cheapest(self, allowed: Errors) -> Mesh:
        """About the cheapest mesh that keeps the rod's segments, and has at most these errors.

        If the accurate solution is too coarse to show one, it is the mesh that comes nearest.
        """
        alike = self._best(allowed, by_segment=False)
        if not self.can_vary or not 1 < count_soft(self.own) <= _MOST_UNLIKE_SEGMENTS:
            return alike
        unlike = self._best(allowed, by_segment=True)
        is_lean = count_dofs(unlike) <= _WORTH_UNLIKE * count_dofs(alike)
        return unlike if is_lean and (self.errors(unlike) <= allowed).all() else alike

    def _best(self, allowed: Errors, by_segment: bool) -> Mesh:
        """A greedy search would cut too early, so one starts from each order of the bending."""
        excess = lambda mesh: max((self.errors(mesh) / allowed).max(), 1.0)
        best, most_dofs = self.own, self.solved.rod.num_dofs
        for order in range(_HIGHEST_ORDER if self.can_vary else 0, -1, -1):
            start = tuple(_raised(piece, _BENDING, order) for piece in self.own)
            grown = self.grown(start, allowed, by_segment, most_dofs)
            best = min(best, grown, key=lambda mesh: (excess(mesh), count_dofs(mesh)))
            most_dofs = count_dofs(best) if excess(best) == 1 else most_dofs
        return best

    def grown(self, mesh: Mesh, allowed: Errors, by_segment: bool, most_dofs: int) -> Mesh:
        """Refine it step by step, by what gains most for each coordinate that it adds."""
        while count_dofs(mesh) < most_dofs and (is_over := self.errors(mesh) > allowed).any():
            weights = is_over / allowed

            def worth(change: dict[Piece, Mesh], weights: Errors = weights) -> float:
                old, new = tuple(change), sum(change.values(), ())
                gain = sum(map(self._share, old)) - sum(map(self._share, new))
                return gain @ weights / (count_dofs(new) - count_dofs(old))

            best = max(self._changes(mesh, by_segment), key=worth, default=None)
            if best is None or worth(best) <= 0:
                break
            mesh = tuple(new for piece in mesh for new in best.get(piece, (piece,)))
        return mesh

    def _changes(self, mesh: Mesh, by_segment: bool) -> Iterator[dict[Piece, Mesh]]:
        """Each way to refine the mesh by one step, as the pieces that take the place of others."""
        soft = [piece for piece in mesh if piece.num_dofs]
        for piece in soft:
            if piece.width * self.counts[piece.segment] >= 2 * _FEWEST_CELLS:
                yield {piece: piece.cut(2)}
        if not self.can_vary:
            return
        segments = sorted({piece.segment for piece in soft})
        groups = [[x for x in soft if x.segment == segment] for segment in segments]
        for group in groups if by_segment else [soft]:
            for strains in _KINDS_OF_STRAIN:
                orders = [x.orders[i] for x in group for i in strains if x.orders[i] >= 0]
                lowest = min(orders, default=_HIGHEST_ORDER)
                # One more order gains nothing where the strain is symmetric, so two are tried too.
                for order in range(lowest + 1, min(lowest + 2, _HIGHEST_ORDER) + 1):
                    yield {x: (_raised(x, strains, order),) for x in group}

    def _cells(self, piece: Piece) -> slice:
        first, count = self.first_cells[piece.segment], self.counts[piece.segment]
        return slice(first + round(piece.start * count), first + round(piece.end * count))

    def _fitted_remainder(self, piece: Piece) -> Float[np.ndarray, "case+mode cell 6"]:
        """What is left of the strains after the fit that leaves the least elastic energy."""
        remainder = self.strains[:, self._cells(piece)].copy()
        count, roots = remainder.shape[1], np.sqrt(self.stiffness[self._cells(piece)])
        functions = piece.functions((np.arange(count) + 0.5) / count)
        for strain in piece.basis.active:
            basis, root = functions[:, strain], roots[:, strain, None]
            fit = np.linalg.lstsq(root * basis, root * remainder[..., strain].T, rcond=None)[0]
            remainder[..., strain] -= (basis @ fit).T
        return remainder


def cheapest_meshes(planners: dict[str, Planner], allowed: Errors) -> dict[str, Mesh]:
    """For all rods of a robot, by name. Like rods share one mesh, unless that is wasteful."""
    meshes = {name: planner.cheapest(allowed) for name, planner in planners.items()}
    groups: dict[tuple, list[str]] = {}
    for name, planner in planners.items():
        groups.setdefault((planner.own, planner.can_vary, *planner.counts), []).append(name)
    for names in groups.values():
        shared = max((meshes[name] for name in names), key=count_dofs)
        for planner in map(planners.__getitem__, names):
            shared = planner.grown(shared, allowed, False, planner.solved.rod.num_dofs)
        apart = sum(count_dofs(meshes[name]) for name in names)
        if apart > _WORTH_UNLIKE * len(names) * count_dofs(shared):
            meshes |= dict.fromkeys(names, shared)
    return meshes


def _raised(piece: Piece, strains: tuple[int, ...], order: int) -> Piece:
    """With at least this order in those of these strains that it has."""
    if all(not 0 <= piece.orders[i] < order for i in strains):
        return piece
    return piece.with_orders([max(x, order * (i in strains)) for i, x in enumerate(piece.orders)])


def _cell_counts(starts: np.ndarray, lengths: np.ndarray, fine_lengths: np.ndarray) -> np.ndarray:
    """For each segment, a power of two that resolves the shortest of the fine pieces in it."""
    owners = np.searchsorted(starts, np.cumsum(fine_lengths) - fine_lengths / 2) - 1
    shortest = np.array([fine_lengths[owners == k].min() for k in range(len(lengths))])
    halvings = np.ceil(np.log2(lengths / shortest) - 1e-6).astype(int)
    return 2 * _FEWEST_CELLS * 2**halvings


def _between(table: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Linear interpolation in a table whose rows are at even steps from X = 0 to 1."""
    place = X * (len(table) - 1)
    row = np.minimum(place.astype(int), len(table) - 2)
    share = (place - row).reshape(-1, *[1] * (table.ndim - 1))
    return (1 - share) * table[row] + share * table[row + 1]
