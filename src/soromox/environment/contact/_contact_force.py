"""Contact as a force of a model.

Only if the *broad phase* finds something near does the *narrow phase* place the cells. It searches
the pairs that are near for their patches, and then integrates the force over those that it found.
"""

import functools
from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from soromox.environment.contact._broad_phase import Nearness
from soromox.environment.contact._cells import Cell
from soromox.environment.contact._contact_slopes import Slopes
from soromox.environment.contact._counterparts import Counterpart
from soromox.environment.contact._overlaps import Patches, find_patches, is_touching
from soromox.environment.contact._patches import ContactLaw, FrictionEstimate, Touch, cell_touches
from soromox.environment.contact._rocking import rocking_frequency
from soromox.environment.contact._scene import NONE, Pairs, PlacedScene, Scene, SceneOptions
from soromox.environment.contact._self_contact import Backbones, has_ambiguous_touch, self_touches
from soromox.environment.contact._strands import strand
from soromox.environment.contact._surface import Surface
from soromox.environment.solids._obstacles import Obstacle
from soromox.mechanics._cut import Cut
from soromox.mechanics._forces import Clearance, Force, Instant, Linearized, Loading, Slope, total
from soromox.mechanics._host import Host
from soromox.mechanics._spatial import Pose, Scalar, Wrench
from soromox.mechanics._sweep import Sweep
from soromox.native._fuse import call_when
from soromox.native._loops import map_over, sum_by
from soromox.native._trees import frozen, row, summed, take

__all__ = ["ContactForce"]


class _Touches(NamedTuple):
    """What the cells touch. Each `Touch` is stacked by pair, and then by point."""

    on_solids: list[Touch]  # for each of the scene's `pairs`
    on_backbones: Touch | None  # for its `self_pairs`
    cell_wrenches: Float[Array, "cell 3 6"]  # on the samples of the backbones' cells
    body_wrenches: Float[Array, "body 6"]  # about the world's origin


class _NarrowPhase(NamedTuple):
    """What the narrow phase finds. If it is skipped, all of this is zero."""

    loading: Loading
    slopes: list[Slope]
    is_touching: Bool[Array, ""]
    memory: PyTree


@final
class ContactForce(Force):
    """The force of one `Contact` on one robot."""

    robot: Host
    obstacles: tuple[Obstacle, ...]
    law: ContactLaw  # its stiffness may be None, for the default
    rocking_time: Scalar  # If things rock at ω, a shallow touch has ω times this times the damping.
    options: SceneOptions = eqx.field(static=True)
    sticks: bool = eqx.field(static=True)  # whether Newton's method needs a `FrictionEstimate`

    reads_elements: ClassVar[bool] = True

    @property
    def is_smooth(self) -> bool:
        return False

    def apply(self, sweep: Sweep, now: Instant) -> Loading:
        return self._evaluate(sweep, now, None, None).loading

    def linearize(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Linearized:
        return self._evaluate(sweep, now, gamma_h, None)

    def relinearize(
        self, sweep: Sweep, now: Instant, gamma_h: Scalar, memory: PyTree
    ) -> Linearized:
        return self._evaluate(sweep, now, gamma_h, memory)

    def all_touches(self, sweep: Sweep, t: Scalar) -> list[tuple[Touch, Int[Array, "pair #point"]]]:
        """The touches, in stacks, each with the indices of the parts on which they act.

        A touch between two parts appears twice, with opposite forces.
        """
        scene, found = self._scene(sweep), []
        touches = _find_touches(
            scene, scene.place(sweep, t), self._full_law(scene), Nearness.untested(scene)
        )
        opposite = lambda touch: touch._replace(force=-touch.force)
        by_point = lambda parts: parts[:, None]
        for pairs, points in zip(scene.pairs, touches.on_solids, strict=True):
            parts = scene.part_of_cell[pairs.cell]
            on_robot = np.flatnonzero(parts != NONE)
            found.append((take(points, on_robot), by_point(parts[on_robot])))
            if not pairs.are_obstacles:
                found.append((opposite(points), by_point(pairs.part)))
        if scene.self_pairs is not None and (on_backbones := touches.on_backbones) is not None:
            found.append((on_backbones, by_point(scene.part_of_cell[scene.self_pairs.cell])))
            found.append(
                (opposite(on_backbones), jnp.asarray(scene.part_of_cell)[on_backbones.place.cell])
            )
        return found

    def beyond(self, cut: Cut, now: Instant) -> Wrench:
        scene, total = self._scene(cut.sweep), jnp.zeros(6)
        placed = scene.place(cut.sweep, now.t)
        touches = _find_touches(scene, placed, self._full_law(scene), Nearness.untested(scene))
        if scene.shapes:
            total += cut.of_places(scene.anatomy.frames, touches.body_wrenches)
        if scene.surface:
            segments, X = scene.surface.places()
            points = scene.rod_cells(placed).position.reshape(-1, 3)
            about_origin = lambda x: Pose.shift(x[0]).wrench_to_parent(x[1])
            wrenches = map_over(about_origin, (points, touches.cell_wrenches.reshape(-1, 6)))
            total += cut.of_points(jnp.repeat(segments, 3), X.ravel(), wrenches)
        return total

    def clearance(self, sweep: Sweep, now: Instant) -> Clearance:
        """The distance and the time after which some cell may be half its radius deep."""
        scene = self._scene(sweep)
        bounded = [pairs for pairs in scene.pairs if pairs.solids[0]._is_bounded]
        if not bounded and scene.self_pairs is None:
            return Clearance()
        placed = scene.place(sweep, now.t)
        radii = scene.thickness_by_cell(placed)

        def against(cell: Cell, other: Counterpart, radius: Scalar) -> Array:
            def limits(gap: Scalar, speed: Scalar) -> Array:
                room = jnp.maximum(gap, 0) + radius / 2
                # The solver asks at the middle of a step, so the step may last twice as long.
                return jnp.stack([room, 2 * room / speed])

            return jnp.where(
                (radius > 0) & (cell.exposed_from < 1),
                other.minimum_over_pieces(limits, cell),
                np.inf,
            )

        def of_pairs(pairs: Pairs) -> Array:
            are_apart, own_radii = scene.are_apart(pairs), take(radii, pairs.cell)
            limits = scene.map_pairs(against, pairs, placed, are_apart, own_radii, is_planar=False)
            return jnp.where(are_apart[:, None], limits, np.inf)

        found = list(map(of_pairs, bounded))
        if scene.self_pairs is not None:
            cells, indices = scene.rod_cells(placed), np.arange(scene.num_rod_cells, dtype=np.int32)
            balls, parts = map_over(Cell.ball, cells), scene.rod_parts()

            def of_cell(item: tuple[Cell, Array, Scalar]) -> Array:
                cell, index, radius = item
                return against(cell, Backbones(cells, balls, parts, cell, index), radius)

            found.append(map_over(of_cell, (cells, indices, take(radii, indices))))
        return Clearance(*jnp.concatenate(found).min(axis=0))

    def _scene(self, sweep: Sweep) -> Scene:
        return Scene(self.robot, sweep.chain, self.obstacles, self.options)

    def _full_law(self, scene: Scene) -> ContactLaw:
        """The law, with the defaults that follow from the scene."""
        law = self.law
        if law.stiffness is None:
            law = law._replace(stiffness=scene.stiffness())
        if (frequency := rocking_frequency(scene, law.stiffness)) is not None:
            extra = law.damping * jnp.maximum(self.rocking_time * frequency - 1, 0.0)
            law = law._replace(shallow_damping=extra)
        return law

    def _evaluate(
        self, sweep: Sweep, now: Instant, gamma_h: Scalar | None, memory: PyTree
    ) -> Linearized:
        """The loading, and unless `gamma_h` is None, the slopes and the next memory."""
        scene = self._scene(sweep)
        if not scene.pairs and scene.self_pairs is None:
            return Linearized(Loading())
        law, size = self._full_law(scene), len(sweep.state.q) + len(now.z)
        nearness = Nearness.of(self._frozen_scene(sweep), *frozen((sweep, now.t)))

        def narrow_phase(sweep: Sweep) -> _NarrowPhase:
            touches = _find_touches(scene, scene.place(sweep, now.t), law, nearness)
            is_loaded = map_over(
                lambda wrenches: jnp.any(wrenches != 0), frozen(touches.cell_wrenches)
            )
            loading = _loading(scene, sweep, touches, is_loaded)
            if gamma_h is None:
                return _NarrowPhase(loading, [], jnp.array(False), None)
            if scene.self_pairs is not None and touches.on_backbones is not None:
                jumps = has_ambiguous_touch(frozen(touches.on_backbones), scene.self_pairs)
                loading = loading._replace(force=_without_derivative_if(loading.force, jumps))
            found, estimates = frozen((touches.on_solids, touches.on_backbones)), None
            if self.sticks:
                found, estimates = _with_estimated_friction(found, frozen(law), memory)
            slopes = Slopes(self._frozen_scene(sweep), *frozen((sweep, law, gamma_h)), size)
            touching = jnp.any(is_loaded) | jnp.any(touches.body_wrenches != 0)
            return _NarrowPhase(
                loading, slopes.of(*found, is_loaded, self.sticks), touching, estimates
            )

        loading, slopes, touching, estimates = call_when(nearness.any(), narrow_phase, sweep)
        # The force is about linear in the speed over 1/c, or with friction, over v₀.
        steepness = jnp.maximum(law.damping_at(0.0), (law.friction > 0) / law.creep_speed)
        return Linearized(loading, tuple(slopes), 1 / frozen(touching * steepness), estimates)

    def _frozen_scene(self, sweep: Sweep) -> Scene:
        return frozen(self)._scene(frozen(sweep))


def _find_touches(
    scene: Scene, placed: PlacedScene, law: ContactLaw, nearness: Nearness
) -> _Touches:
    """Search the pairs that are near, and sum the wrenches of their touches."""
    found, on_backbones = [], None
    cell_wrenches = [jnp.zeros((scene.num_rod_cells, 3, 6))]
    body_wrenches = [jnp.zeros((len(scene.anatomy.bodies), 6))]
    for pairs, are_near in zip(scene.pairs, nearness.of_pairs, strict=True):
        points, on_cells, on_bodies = _touches_of_pairs(scene, placed, law, pairs, are_near)
        found.append(points)
        cell_wrenches.append(on_cells)
        body_wrenches.append(on_bodies)
    if (self_pairs := scene.self_pairs) is not None:
        among = lambda cells: self_touches(cells, nearness.parts, self_pairs, law)
        on_backbones, wrenches = call_when(nearness.of_backbones, among, scene.rod_cells(placed))
        cell_wrenches.append(wrenches)
    return _Touches(found, on_backbones, summed(cell_wrenches), summed(body_wrenches))


def _touches_of_pairs(
    scene: Scene, placed: PlacedScene, law: ContactLaw, pairs: Pairs, are_near: Bool[Array, " pair"]
) -> tuple[Touch, Float[Array, "cell 3 6"], Float[Array, "body 6"]]:
    """The touches of one group of pairs, and their wrenches on the cells and on the bodies."""
    map_pairs = functools.partial(scene.map_pairs, is_planar=scene.is_planar)

    def search(cell: Cell, other: Counterpart, strand_index: Array) -> Patches:
        return find_patches(strand(cell, strand_index, other), other)

    def of_pair(
        cell: Cell, other: Counterpart, strand_index: Array, patches: Patches
    ) -> tuple[Touch, Array, Wrench]:
        points, wrenches = cell_touches(strand(cell, strand_index, other), other, patches, law)
        moment = jnp.cross(points.point, points.force).sum(axis=0)
        return points, wrenches, jnp.concatenate([moment, points.force.sum(axis=0)])

    def integrate(placed: PlacedScene, patches: Patches) -> tuple[Touch, Array, Array]:
        points, wrenches, wrench = map_pairs(
            of_pair, pairs, placed, is_touching(patches), pairs.strand, patches
        )
        bodies = len(scene.anatomy.bodies)
        on_probes = sum_by(scene.body_of_cell[pairs.cell], wrench, bodies)
        on_bodies = on_probes - sum_by(pairs.body, wrench, bodies)
        return points, sum_by(pairs.cell, wrenches, scene.num_rod_cells), on_bodies

    search_all = lambda placed: map_pairs(search, pairs, placed, are_near, pairs.strand)
    patches = frozen(call_when(jnp.any(are_near), search_all, frozen(placed)))
    return call_when(jnp.any(is_touching(patches)), integrate, placed, patches)


def _loading(scene: Scene, sweep: Sweep, touches: _Touches, is_loaded: Array) -> Loading:
    loadings = [scene.locate(sweep).loading(touches.body_wrenches)] if scene.shapes else []
    if scene.surface:
        loadings.append(_backbone_loading(scene.surface, sweep, touches.cell_wrenches, is_loaded))
    return total(loadings)


def _backbone_loading(surface: Surface, sweep: Sweep, wrenches: Array, is_loaded: Array) -> Loading:
    """The loading of the wrenches on the cells' samples. Only the loaded cells are visited."""
    on_element = lambda cell, jacobians: jnp.tensordot(row(wrenches, cell), jacobians)
    sums = surface.sum_over_cells(sweep, on_element, is_loaded)
    by_run = [
        jnp.pad(0 * swept.state.q, ((0, 0), (6, 0))) if rows is None else rows
        for rows, swept in zip(sums, sweep.elements, strict=True)
    ]
    return Loading.of_elements(sweep.chain, by_run)


def _with_estimated_friction(
    found: PyTree, law: ContactLaw, memory: PyTree
) -> tuple[PyTree, PyTree]:
    """The touches with the friction ratios that suit Newton's method, and the next memory.

    `found` is a tree of `Touch`es, and `memory` a like tree of `FrictionEstimate`s.
    """
    map_touches = functools.partial(jax.tree.map, is_leaf=lambda x: isinstance(x, Touch))

    def first_estimate(touch: Touch) -> FrictionEstimate:
        return FrictionEstimate(touch.velocity, touch.friction_ratio, touch.depth > 0)

    def of_point(point: tuple[Touch, FrictionEstimate]) -> FrictionEstimate:
        touch, before = point
        return touch.estimate_friction(law, before)

    def of_pair(pair: tuple[Touch, FrictionEstimate]) -> FrictionEstimate:
        touches = pair[0].length[0] > 0
        return call_when(touches, lambda points: jax.lax.map(of_point, points), pair)

    def with_estimate(touch: Touch, estimate: FrictionEstimate) -> Touch:
        return touch._replace(friction_ratio=estimate.friction_ratio)

    if memory is None:
        return found, map_touches(first_estimate, found)
    estimates = map_touches(lambda *stacks: map_over(of_pair, stacks), found, memory)
    return map_touches(with_estimate, found, estimates), estimates


@jax.custom_jvp
def _without_derivative_if(x: Any, condition: Bool[Array, ""]) -> Array:
    """x, whose derivative is NaN if the condition holds.

    A rollout's derivative would miss a jump of the force, so it has to fail aloud instead.
    """
    return x


@_without_derivative_if.defjvp
def _without_derivative_if_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return primals[0], tangents[0] * jnp.where(primals[1], np.nan, 1.0)
