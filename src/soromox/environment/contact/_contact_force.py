"""Contact as a force of a model: the search, and the sums over the list that it gives."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from soromox.environment.contact._broad_phase import MARGIN, BroadPhase, NearPairs
from soromox.environment.contact._cells import sample_weights
from soromox.environment.contact._defaults import GivenLaw
from soromox.environment.contact._narrow_phase import find_patches
from soromox.environment.contact._neighbours import hidden_cells
from soromox.environment.contact._patches import PatchList, Touch
from soromox.environment.contact._placement import Bodies, Placed, hulls_of
from soromox.environment.contact._scene import NONE, Scene
from soromox.environment.contact._targets import Targets
from soromox.mechanics.interface import (
    ContactLaw,
    ContactPoint,
    Contacts,
    Cut,
    Force,
    Instant,
    Linearized,
    Loading,
    Scalar,
    State,
    Sweep,
    Wrench,
    as_blocks,
    as_loading,
    first_elements,
    sweep,
)
from soromox.native.interface import Put, Rows, call_when, for_each, frozen, map_over, row, summed

__all__ = ["ContactForce"]

_LEAST_CONVEXITY = 0.04  # below this, the nearest place of a bend is not well defined
_HORIZON = 4  # times γh: the longest step that has a stage with this γh


class _Search(NamedTuple):
    """What the search has found in one state."""

    law: ContactLaw
    patches: PatchList
    near: NearPairs
    margin: Scalar

    def forces(self, touches: Touch) -> Float[Array, "point 3"]:
        """On the first side of a patch. They are NaN if the list has had no room for all."""
        force = ContactPoint.held_force if self.patches.holds_pressures else ContactPoint.force
        forces = jax.vmap(lambda point: force(point, self.law))(touches.point)
        return forces * jnp.where(self.patches.found.overflows, np.nan, 1.0)

    def turning_stiffness(
        self, i: Array, touches: Touch, forces: Array
    ) -> Float[Array, "width width"]:
        """What the turning of its normals adds to the stiffness of a patch's first side.

        In a narrow bore, that can be far more than the rod's own stiffness.
        """
        pair, J = row(self.patches.found.patches.pair, i), touches.center_jacobian[1]
        thickness = frozen(row(self.patches.placed.cells.thickness, pair.cell))
        curvature = self.patches.targets.curvature(pair.target, touches.center[1], thickness)
        turning = -jnp.sum(forces * touches.point.normal) * curvature @ J
        return map_over(lambda column: column @ turning, J.T)


@final
class ContactForce(Force):
    """The force of one `Contact` on one robot."""

    scene: Scene
    law: GivenLaw
    duration: Scalar | None = None  # these two are the arguments of `in_increment`
    holds_pressures: bool = eqx.field(static=True, default=False)

    reads_elements: ClassVar[bool] = True
    is_contact: ClassVar[bool] = True

    @property
    def is_smooth(self) -> bool:
        return False

    def can_touch(self) -> bool:
        return bool(self.scene.candidates)

    def in_increment(self, duration: Scalar, holds_pressures: bool) -> "ContactForce":
        return dataclasses.replace(self, duration=duration, holds_pressures=holds_pressures)

    def apply(self, sweep: Sweep, now: Instant) -> Loading:
        return self.linearize(sweep, now, jnp.zeros(())).loading

    def linearize(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Linearized:
        if (search := self._search(sweep, now.t, _HORIZON * gamma_h)) is None:
            return Linearized(Loading())
        patches, found = search.patches, search.patches.found
        turns = patches.targets.have_hollows and self.duration is None

        def term(i: Array, touches: Touch) -> tuple:
            forces = search.forces(touches)
            if patches.scene.backbones_are_targets:
                is_flat = (touches.point.depth > 0) & (touches.convexity < _LEAST_CONVEXITY)
                forces = _without_derivative_if(forces, jnp.any(is_flat))
            added = [jnp.tensordot(forces, J) for J in touches.jacobians]
            if turns:
                stiffness = search.turning_stiffness(i, *frozen((touches, forces)))
                added.append(frozen(gamma_h**2 * stiffness))
            return added, (touches.point, touches.jacobians)

        elements = tuple(side.element for side in patches.sides)
        sums = [Rows(first_elements(sweep.chain)[-1], x) for x in (*elements, *elements[:turns])]
        loads, (points, jacobians) = patches.sum(term, sums)
        slopes = (as_blocks(sweep.chain, loads.pop()),) if turns else ()
        contacts = Contacts(
            law=search.law,
            count=found.size,
            coupled=found.coupled if patches.scene.is_coupled else None,
            points=points,
            elements=elements,
            jacobians=jacobians,
            margin=search.margin,
            longest_step=search.near.longest_step,
        )
        return Linearized(as_loading(sweep.chain, summed(loads)), slopes, contacts=contacts)

    def rows(self, sweep: Sweep, t: Scalar) -> tuple[Array, Array, Array, Int[Array, " row"]]:
        """The points, forces, depths and parts of `ContactForces`."""
        if (search := self._search(sweep, t, 0.0)) is None:
            return jnp.zeros((0, 3)), jnp.zeros((0, 3)), jnp.zeros(0), jnp.zeros(0, np.int32)
        patches, scene = search.patches, search.patches.scene
        size = len(patches.sides) * patches.capacity

        def parts_and_rows(i: Array, _: None) -> tuple:
            pair = row(patches.found.patches.pair, i)
            cell, target = pair.cell, pair.target
            other = target - patches.targets.num_solids
            of_target = jnp.where(
                other >= 0, row(scene.part_of_cell, other), patches.targets.traits(target).part
            )
            parts = [row(scene.part_of_cell, cell), of_target][: len(patches.sides)]
            rows = [
                jnp.where(part == NONE, NONE, len(parts) * i + k) for k, part in enumerate(parts)
            ]
            return None, Put((parts, rows), i, patches.capacity)

        parts, rows = for_each(patches.found.size, parts_and_rows)[1]

        def term(i: Array, touches: Touch) -> tuple:
            assert touches.peak_depth is not None
            presses = ((touches.point.depth > 0) & (touches.point.length > 0)).astype(t.dtype)
            forces = search.forces(touches)
            points, depths = presses[:, None] * touches.position, presses * touches.peak_depth
            sides = zip((1, -1), row(parts, i), strict=False)
            return [(points, sign * forces, depths, presses * part) for sign, part in sides], None

        by_side, _ = patches.sum(term, [Rows(size, x) for x in rows], finds_peaks=True)
        points, forces, depths, parts = jax.tree.map(
            lambda x: jax.lax.collapse(x, 0, 2), summed(by_side)
        )
        return points, forces, depths, frozen(parts).astype(np.int32)

    def beyond(self, cut: Cut, now: Instant) -> Wrench:
        if (search := self._search(cut.sweep, now.t, 0.0)) is None:
            return jnp.zeros(6)
        patches, scene, total = search.patches, search.patches.scene, jnp.zeros(6)

        def term(_: Array, touches: Touch) -> tuple:
            """The wrenches about the world's origin on each side's samples, and on its body."""
            forces = search.forces(touches)
            wrenches = jnp.hstack([jnp.cross(touches.position, forces), forces])
            sides = [(sign * wrenches, u) for sign, u in zip((1, -1), touches.places, strict=False)]
            on_samples = [jax.vmap(sample_weights)(u).T @ w for w, u in sides]
            return on_samples + [w.sum(axis=0) for w, _ in sides], None

        sums = [Rows(len(scene.hull_of_cell), side.cell) for side in patches.sides]
        sums += [Rows(len(patches.bodies.element), side.body) for side in patches.sides]
        wrenches, count = patches.sum(term, sums)[0], len(patches.sides)
        if scene.anatomy.bodies:
            total += cut.of_places(scene.anatomy.frames, summed(wrenches[count:])[:-1])
        if surface := scene.surface:
            on_samples = summed(wrenches[:count])[: scene.num_rod_cells].reshape(-1, 6)
            X = surface.fractions()[surface.nodes].ravel()
            total += cut.of_points(jnp.repeat(surface.segment_of_cell, 3), X, on_samples)
        return total

    def clearance(self, sweep: Sweep, now: Instant) -> ArrayLike:
        """The distance after which some cell may be half its radius deep."""
        search = self._search(sweep, now.t, 0.0)
        return np.inf if search is None else search.near.room

    def _search(self, swept: Sweep, t: Scalar, horizon: Scalar | float) -> _Search | None:
        """It is None if nothing in the scene can ever touch."""
        if not self.can_touch():
            return None
        scene = self.scene
        at_rest = sweep(scene.chain, State.at_rest(scene.chain.usual()))
        targets, bodies = Targets(scene, t), Bodies.of(scene, swept)
        broad = BroadPhase(
            scene, targets, frozen(bodies), frozen(hulls_of(scene, swept, bodies, t))
        )
        near_hulls = broad.near_hulls(frozen(horizon))
        placed = call_when(
            near_hulls.size > 0, lambda swept: Placed.of(scene, swept, bodies, t), swept
        )
        near = broad.near_pairs(near_hulls, frozen(placed.cells), _hidden(scene, frozen(at_rest)))
        found = find_patches(scene, targets, *frozen((bodies, placed)), near)
        patches = PatchList(scene, swept, targets, bodies, placed, found, self.holds_pressures)
        if self.duration is None:
            law = self.law.completed(scene, at_rest)
        else:
            law = self.law.in_increment(scene, at_rest, self.duration)
        return _Search(law, patches, near, MARGIN * broad.hulls.thickness.min())


def _hidden(scene: Scene, at_rest: Sweep) -> Bool[Array, "cell part"] | None:
    """For each cell and each part, whether the two are joined there. None if no two can be."""
    anatomy, rods = scene.anatomy, scene.part_of_cell[: scene.num_rod_cells]
    are_joined = anatomy.are_neighbours & scene.may_meet[:-1, :-1]
    if not scene.surface or not are_joined[rods].any():
        return None
    poses = frozen(Bodies.of(scene, at_rest).pose)
    hidden = hidden_cells(anatomy, frozen(scene.surface.cells(at_rest)), rods, poses)
    return jnp.pad(hidden, ((0, len(scene.hull_of_cell) - len(rods)), (0, 0)))


@jax.custom_jvp
def _without_derivative_if(x: Any, condition: Bool[Array, ""]) -> Array:
    """x, whose derivative is NaN if the condition holds.

    At the centre of a bend, as in a coil of the body's own width, all of the bend is about equally
    near, and the force jumps. A derivative would miss that, so it has to fail aloud instead.
    """
    return x


@_without_derivative_if.defjvp
def _without_derivative_if_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return primals[0], tangents[0] * jnp.where(primals[1], np.nan, 1.0)
