"""Contact as a force of a model.

A broad phase first holds a ball round each element and each shape against the obstacles and against
the other elements. Only if something is near are the cells placed and searched.
"""

from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from soromox.environment._cells import Cell
from soromox.environment._contact_slopes import Slopes
from soromox.environment._obstacles import Obstacle
from soromox.environment._patches import Counterpart, Grip, Law, Touch, touches
from soromox.environment._scene import NONE, Options, Placed, Scene, kinds_of, stack_of
from soromox.environment._self_contact import Backbones, has_vague_touch, is_folded, self_touches
from soromox.environment._surface import Surface
from soromox.mechanics._cut import Cut
from soromox.mechanics._forces import Clearance, Force, Instant, Linearized, Loading, total
from soromox.mechanics._spatial import Pose, Scalar, Wrench
from soromox.mechanics._sweep import Sweep
from soromox.native._fuse import call_when
from soromox.native._loops import map_over, sum_by
from soromox.native._trees import frozen, row, summed, take

__all__ = ["ContactForce"]


class _Meeting(NamedTuple):
    """What the cells touch. Each `Touch` is stacked by pair, and then by point."""

    solids: list[Touch]  # for each of the scene's `pairs`
    own: Touch | None  # for its `own_pairs`
    on_cells: Float[Array, "cell 3 6"]  # the wrenches on the samples of the backbones' cells
    on_bodies: Float[Array, "body 6"]  # about the world's origin


@final
class ContactForce(Force):
    robot: Any
    obstacles: tuple[Obstacle, ...]
    law: Law  # its stiffness may be None, for the default
    options: Options = eqx.field(static=True)
    sticks: bool = eqx.field(static=True)

    reads_elements: ClassVar[bool] = True

    @property
    def is_smooth(self) -> bool:
        return False

    def apply(self, sweep: Sweep, now: Instant) -> Loading:
        return self._respond(sweep, now, None, None).loading

    def linearize(self, sweep: Sweep, now: Instant, lead: Scalar) -> Linearized:
        return self._respond(sweep, now, lead, None)

    def relinearize(self, sweep: Sweep, now: Instant, lead: Scalar, memory: PyTree) -> Linearized:
        return self._respond(sweep, now, lead, memory)

    def all_touches(self, sweep: Sweep, t: Scalar) -> list[tuple[Touch, Int[Array, "pair 3"]]]:
        """Each with the part on which it acts. One between two parts appears once for each."""
        scene, found = self._scene(sweep), []
        meeting = _meet(scene, scene.place(sweep, t), self._full_law(scene), True)
        opposite = lambda touch: touch._replace(force=-touch.force)
        by_point = lambda parts: jnp.tile(parts[:, None], 3)
        for pairs, points in zip(scene.pairs, meeting.solids, strict=True):
            parts = scene.part_of_cell[pairs.cell]
            on_robot = np.flatnonzero(parts != NONE)
            found.append((take(points, on_robot), by_point(parts[on_robot])))
            found += [] if pairs.are_obstacles else [(opposite(points), by_point(pairs.part))]
        if scene.own_pairs is not None and (own := meeting.own) is not None:
            found.append((own, by_point(scene.part_of_cell[scene.own_pairs.cell])))
            found.append((opposite(own), jnp.asarray(scene.part_of_cell)[own.place.cell]))
        return found

    def beyond(self, cut: Cut, now: Instant) -> Wrench:
        scene, total = self._scene(cut.sweep), jnp.zeros(6)
        placed = scene.place(cut.sweep, now.t)
        meeting = _meet(scene, placed, self._full_law(scene), True)
        if scene.shapes:
            total += cut.of_places(scene.anatomy.frames, meeting.on_bodies)
        if scene.surface:
            segments, X = scene.surface.places()
            points = scene.rod_cells(placed).position.reshape(-1, 3)
            about_origin = lambda x: Pose.shift(x[0]).wrench_to_parent(x[1])
            wrenches = map_over(about_origin, (points, meeting.on_cells.reshape(-1, 6)))
            total += cut.of_points(jnp.repeat(segments, 3), X.ravel(), wrenches)
        return total

    def clearance(self, sweep: Sweep, now: Instant) -> Clearance:
        """After moving by its room, a cell is at most half its radius deep."""
        scene = self._scene(sweep)
        bounded = [pairs for pairs in scene.pairs if pairs.solids[0]._is_bounded]
        if not bounded and scene.own_pairs is None:
            return Clearance()
        placed = scene.place(sweep, now.t)
        radii = scene.thickness_by_cell(placed)

        def against(cell: Cell, other: Counterpart, radius: Scalar) -> Array:
            def limits(gap: Scalar, speed: Scalar) -> Array:
                room = jnp.maximum(gap, 0) + radius / 2
                return jnp.stack([room, 2 * room / speed])  # the state is that of a step's middle

            return jnp.where((radius > 0) & (cell.first < 1), other.least(limits, cell), np.inf)

        found = [scene.for_pairs(against, x, placed, False, take(radii, x.cell)) for x in bounded]
        if scene.own_pairs is not None:
            cells, indices = scene.rod_cells(placed), np.arange(scene.num_rod_cells, dtype=np.int32)
            others = cells, map_over(Cell.ball, cells), scene.rod_parts()
            of_cell = lambda x: against(x[0], Backbones(*others, x[0], x[1]), x[2])
            found.append(map_over(of_cell, (cells, indices, take(radii, indices))))
        return Clearance(*jnp.concatenate(found).min(axis=0))

    def _scene(self, sweep: Sweep) -> Scene:
        return Scene(self.robot, sweep.chain, self.obstacles, self.options)

    def _full_law(self, scene: Scene) -> Law:
        if self.law.stiffness is None:
            return self.law._replace(stiffness=scene.stiffness())
        return self.law

    def _respond(
        self, sweep: Sweep, now: Instant, lead: Scalar | None, memory: PyTree
    ) -> Linearized:
        """Without slopes if `lead` is None."""
        scene = self._scene(sweep)
        if not scene.pairs and scene.own_pairs is None:
            return Linearized(Loading())
        law, size = self._full_law(scene), len(sweep.state.q) + len(now.z)
        is_near, may_fold = self._broad_phase(scene, frozen(sweep), now.t)

        def narrow_phase(sweep: Sweep) -> tuple:
            meeting = _meet(scene, scene.place(sweep, now.t), law, may_fold)
            loaded = map_over(lambda wrenches: jnp.any(wrenches != 0), frozen(meeting.on_cells))
            loading = _loading(scene, sweep, meeting, loaded)
            if lead is None:
                return loading, [], jnp.array(False), None
            if scene.own_pairs is not None and meeting.own is not None:
                jumps = has_vague_touch(frozen(meeting.own), scene.own_pairs)
                loading = loading._replace(force=_without_derivative_if(loading.force, jumps))
            found, grips = frozen((meeting.solids, meeting.own)), None
            if self.sticks:
                found, grips = _regripped(found, frozen(law), memory)
            slopes = Slopes(self._frozen_scene(sweep), *frozen((sweep, law, lead)), size)
            touching = jnp.any(loaded) | jnp.any(meeting.on_bodies != 0)
            return loading, slopes.of(*found, loaded, self.sticks), touching, grips

        loading, slopes, touching, grips = call_when(is_near, narrow_phase, sweep)
        steepness = jnp.maximum(law.damping, (law.friction > 0) / law.creep_speed)
        return Linearized(loading, tuple(slopes), 1 / frozen(touching * steepness), grips)

    def _frozen_scene(self, sweep: Sweep) -> Scene:
        return frozen(self)._scene(frozen(sweep))

    def _broad_phase(self, scene: Scene, sweep: Sweep, t: Scalar) -> tuple[Array, Array]:
        """Whether anything may touch, and whether backbones may touch each other."""
        may_fold = jnp.array(False)
        if scene.surface is None:
            return jnp.array(True), may_fold
        hulls = frozen(scene.surface.hulls(sweep))
        if scene.own_pairs is not None:
            may_fold = is_folded(hulls, scene.anatomy.part_of_segment[scene.surface.segments])
        if scene.shapes or not all(obstacle._is_exact for obstacle in self.obstacles):
            return jnp.array(True), may_fold
        balls, is_near = map_over(lambda hull: hull.ball(), hulls), may_fold
        for alike in kinds_of(self.obstacles):
            obstacles = stack_of(frozen([self.obstacles[index] for index in alike]))

            def reaches(pair: tuple[Array, Array], obstacles: Any = obstacles) -> Array:
                center, size = row(balls, pair[1])
                return ~(obstacles(pair[0]).at(t)._distance(center) > size)

            count = len(hulls.length)
            pairs = np.divmod(np.arange(len(alike) * count, dtype=np.int32), count)
            is_near |= jnp.any(map_over(reaches, pairs))
        return is_near, may_fold


def _meet(scene: Scene, placed: Placed, law: Law, may_fold: Any) -> _Meeting:
    rod_cells, bodies = scene.num_rod_cells, len(scene.anatomy.bodies)
    found, own = [], None
    on_cells, on_bodies = [jnp.zeros((rod_cells, 3, 6))], [jnp.zeros((bodies, 6))]

    def meet(cell: Cell, other: Counterpart, strand: Array) -> tuple[Touch, Array, Wrench]:
        points, wrenches = touches(cell, strand, other, law)
        moment = jnp.cross(points.point, points.force).sum(axis=0)
        return points, wrenches, jnp.concatenate([moment, points.force.sum(axis=0)])

    for pairs in scene.pairs:
        points, wrenches, wrench = scene.for_pairs(
            meet, pairs, placed, scene.is_planar, pairs.strand
        )
        found.append(points)
        on_cells.append(sum_by(pairs.cell, wrenches, rod_cells))
        on_bodies.append(sum_by(scene.body_of_cell[pairs.cell], wrench, bodies))
        on_bodies.append(-sum_by(pairs.body, wrench, bodies))
    if (own_pairs := scene.own_pairs) is not None:
        parts = scene.rod_parts()
        among = lambda cells: self_touches(cells, parts, own_pairs, law)
        own, wrenches = call_when(may_fold, among, scene.rod_cells(placed))
        on_cells.append(wrenches)
    return _Meeting(found, own, summed(on_cells), summed(on_bodies))


def _loading(scene: Scene, sweep: Sweep, meeting: _Meeting, loaded: Array) -> Loading:
    loadings = [scene.locate(sweep).loading(meeting.on_bodies)] if scene.shapes else []
    if scene.surface:
        loadings.append(_on_backbones(scene.surface, sweep, meeting.on_cells, loaded))
    return total(loadings)


def _on_backbones(surface: Surface, sweep: Sweep, wrenches: Array, loaded: Array) -> Loading:
    pull = lambda cell, jacobians: jnp.tensordot(row(wrenches, cell), jacobians)
    by_run = zip(surface.sum_over_cells(sweep, pull, loaded), sweep.elements, strict=True)
    sums = [jnp.pad(0 * swept.state.q, ((0, 0), (6, 0))) if x is None else x for x, swept in by_run]
    return Loading(sweep.chain.join([x[:, 6:] for x in sums]), [x[:, :6] for x in sums])


def _regripped(found: PyTree, law: Law, memory: PyTree) -> tuple[PyTree, PyTree]:
    """The touches with the shares of friction that suit Newton's method, and the next memory."""
    is_touch = lambda x: isinstance(x, Touch)
    if memory is None:
        grip = lambda touch: Grip(touch.velocity, touch.share, touch.depth > 0)
        return found, jax.tree.map(grip, found, is_leaf=is_touch)

    def of_pair(pair: tuple[Touch, Grip]) -> Grip:
        of_points = lambda pair: jax.lax.map(lambda x: x[0].grip(law, x[1]), pair)
        return call_when(pair[0].length[0] > 0, of_points, pair)

    grips = jax.tree.map(lambda *pair: map_over(of_pair, pair), found, memory, is_leaf=is_touch)
    regripped = lambda touch, grip: touch._replace(share=grip.share)
    return jax.tree.map(regripped, found, grips, is_leaf=is_touch), grips


@jax.custom_jvp
def _without_derivative_if(x: Any, condition: Bool[Array, ""]) -> Array:
    """A rollout's derivative would miss a jump of the force, so it has to fail aloud instead."""
    return x


@_without_derivative_if.defjvp
def _without_derivative_if_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return primals[0], tangents[0] * jnp.where(primals[1], np.nan, 1.0)
