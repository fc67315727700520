"""What a cell can touch: any target tells its distance from a point.

A target is named by one number. The solids come first, and then the cells of the backbones. Solids
of one kind share their code, and a branch chooses the kind, so that the search exists just once.
"""

import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from soromox.environment.contact._backbones import Proximity, Stretch
from soromox.environment.contact._scene import NONE, Scene
from soromox.environment.solids._bumps import BallPath
from soromox.environment.solids._mesh import Mesh
from soromox.environment.solids._obstacles import Obstacle, SignedDistance, Tube
from soromox.mechanics.interface import Pose, Scalar, Vector
from soromox.native.interface import Closure, call_when, map_over, row

__all__ = ["Target", "Targets", "Traits"]

Index = Int[Array, ""]

# Half the width over which a crease of a `SignedDistance` is rounded, over the thickness of what
# touches it. A body in a groove has that much play.
_CREASE = 0.01


class Target(NamedTuple):
    """One target in one state. Only the field that suits its number means anything."""

    number: Index
    pose: Pose  # of the body that carries a solid
    stretch: Stretch | None  # None if the backbones are no targets


class Traits(NamedTuple):
    """What the search has to know of a target."""

    body: Index  # counted as in `Bodies`, so the world is last
    part: Index
    is_convex: Bool[Array, ""]  # these three are as in `Obstacle`
    is_bounded: Bool[Array, ""]
    is_exact: Bool[Array, ""]
    detail: Scalar  # infinite if a cell may be searched whole
    mouths: tuple[Array, ...] | None  # a point and a normal of the plane at each end of a `Tube`


class Targets:
    """The targets of a scene at the time t."""

    def __init__(self, scene: Scene, t: Scalar) -> None:
        self.scene, self.t, self.num_solids = scene, t, len(scene.solids)
        self.shapes = [solid.shape.at(t) for solid in scene.solids]
        kinds: dict[Hashable, list[int]] = {}
        for index in sorted({x.solid for x in scene.candidates} - {NONE}):
            shape, body, _ = scene.solids[index]
            is_unique = isinstance(shape, SignedDistance) or _moves(shape)
            key = index if is_unique else (jax.tree.structure(shape), body == NONE)
            kinds.setdefault(key, []).append(index)
        self.kinds = list(kinds.values())
        # For each solid, and then for all cells: its kind, and its place among those of that kind.
        self.places = np.tile(np.array([len(self.kinds), 0], np.int32), (self.num_solids + 1, 1))
        for kind, members in enumerate(self.kinds):
            self.places[members] = [(kind, place) for place in range(len(members))]
        for shape in self.shapes:
            if isinstance(shape, SignedDistance):  # The solver finds its jumps in time from this.
                shape._distance(jnp.zeros(3))
        self._traits = self._all_traits()
        number, point = jax.ShapeDtypeStruct((), np.int32), jax.ShapeDtypeStruct((3,), t.dtype)
        pose = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, t.dtype), Pose.identity())
        self._of_solid = Closure(self._proximity_of_solid, number, pose, point) if kinds else None

    def traits(self, number: ArrayLike) -> Traits:
        return row(self._traits, jnp.minimum(number, self.num_solids))

    def proximity(self, target: Target, x: Vector) -> Proximity:
        """It is that of a solid if the target has no `stretch`."""
        number, pose, stretch = target

        def of_solid() -> Proximity:
            assert self._of_solid is not None
            return self._of_solid(number, pose, x)

        if stretch is None:
            return of_solid()
        if not self.kinds:
            return stretch.proximity(x)
        return jax.lax.cond(number >= self.num_solids, lambda: stretch.proximity(x), of_solid)

    @property
    def sharp_kinds(self) -> list[int]:
        """The kinds of mesh whose triangles may form bumps of any width."""
        shapes = (self.shapes[members[0]] for members in self.kinds)
        return [k for k, x in enumerate(shapes) if isinstance(x, Mesh) and x._has_sharp_bumps]

    def deepest_bump(self, target: Target, path: BallPath, is_wanted: Bool[Array, ""]) -> Scalar:
        """The fraction of the path at which it may touch such a mesh, or else NaN."""
        kind, place = row(self.places, jnp.minimum(target.number, self.num_solids))

        def of_kind(members: list[int]) -> Scalar:
            is_obstacle = self.scene.solids[members[0]].body == NONE
            pose, mesh = target.pose, _member(self.shapes, members)(place)
            in_body = path if is_obstacle else path.seen_from(pose.position, pose.rotation)
            return mesh._deepest_bump(in_body)

        fraction = jnp.full((), np.nan, path.radius.dtype)
        for k in self.sharp_kinds:
            search = lambda _, k=k: of_kind(self.kinds[k])
            fraction = jax.lax.cond(is_wanted & (kind == k), search, jnp.copy, fraction)
        return fraction

    def rounded(self, target: Target, x: Vector, thickness: Scalar) -> tuple[Proximity, Scalar]:
        """The proximity with its creases rounded, and the factor by which that shortens ∇φ.

        A `SignedDistance` that takes a `min` or a `max` has creases, across which ∇φ jumps. A body
        in such a groove would chatter, and a derivative would miss the jump. Central differences
        blend the gradients of the two sides. The blend is shorter than either, as the mean of two
        normals is, and friction has to know that because it grows with the force on each side.
        """
        near, one = self.proximity(target, x), jnp.ones_like(thickness)
        if all(shape._is_exact for shape in self.shapes):
            return near, one

        def change() -> tuple[Vector, Scalar]:
            width, axes = _CREASE * thickness, np.concatenate([np.eye(3), -np.eye(3)])
            of_solid = target._replace(stretch=None)
            around = map_over(lambda axis: self.proximity(of_solid, x + width * axis), axes)
            blend = (around.distance[:3] - around.distance[3:]) / (2 * width)
            steepest = jnp.sum(around.gradient**2, axis=1).max()
            is_shorter = (blend @ blend < steepest) & (blend @ blend > 0)
            square = jnp.where(is_shorter, blend @ blend / jnp.where(is_shorter, steepest, 1), 1)
            return blend - near.gradient, jnp.sqrt(square) - 1

        added, shrinking = call_when(~self.traits(target.number).is_exact, change)
        return near._replace(gradient=near.gradient + added), one + shrinking

    @property
    def have_hollows(self) -> bool:
        """Whether some obstacle may be concave."""
        solids = (self.scene.solids[members[0]] for members in self.kinds)
        return any(solid.body == NONE and not solid.shape._is_convex for solid in solids)

    @property
    def have_bumps(self) -> bool:
        """Whether some solid with a true distance is searched in pieces."""
        return any(shape._is_exact and shape._detail() is not None for shape in self.shapes)

    def curvature(self, number: Index, x: Vector, thickness: Scalar) -> Float[Array, "3 3"]:
        """The second derivative of the distance from an obstacle that may be concave; or zero."""
        traits, target = self.traits(number), Target(number, Pose.identity(), None)
        gradient = lambda x: self.rounded(target, x, thickness)[0].gradient
        column = lambda axis: jax.jvp(gradient, (x,), (axis,))[1]
        is_wanted = (number < self.num_solids) & (traits.part == NONE) & ~traits.is_convex
        return call_when(is_wanted, lambda: map_over(column, np.eye(3)))

    def surface_velocity(self, number: Index, origin: Vector, x: Vector) -> Vector:
        """That of a moving obstacle at x, which is its point nearest to `origin`; otherwise zero.

        Across the surface it follows from the distance's rate, and along it from `_follow`.
        """

        def of_obstacle(index: int) -> Vector:
            obstacle, now = self.scene.solids[index].shape, self.shapes[index]
            moved = lambda t: (
                self._distance(obstacle.at(t), origin, True),
                obstacle.at(t)._follow(now, x),
            )
            receding, along = jax.jvp(moved, (self.t,), (jnp.ones_like(self.t),))[1]
            g = self._in_plane(jax.grad(self._distance, 1)(now, origin, True))
            along = self._in_plane(along)
            return along - (receding + g @ along) * g / jnp.maximum(g @ g, 1e-6)

        velocity = jnp.zeros(3)
        for index, *_ in self.kinds:
            if _moves(self.scene.solids[index].shape):
                velocity = jax.lax.cond(
                    number == index, lambda _, i=index: of_obstacle(i), jnp.copy, velocity
                )
        return velocity

    def _all_traits(self) -> Traits:
        """Those of each solid, and last those of all cells."""
        solids, shapes, world = self.scene.solids, self.shapes, len(self.scene.anatomy.bodies)
        details = [np.inf if shape._detail() is None else shape._detail() for shape in shapes]
        mouths = None
        if any(isinstance(shape, Tube) for shape in shapes):
            mouths = tuple(jnp.stack(x) for x in zip(*map(_mouths, [*shapes, None]), strict=True))
        return Traits(
            body=jnp.array([*(solid.body % (world + 1) for solid in solids), world], np.int32),
            part=jnp.array([*(solid.part for solid in solids), NONE], np.int32),
            is_convex=jnp.array([*(shape._is_convex for shape in shapes), False]),
            is_bounded=jnp.array([*(shape._is_bounded for shape in shapes), True]),
            is_exact=jnp.array([*(shape._is_exact for shape in shapes), True]),
            detail=jnp.array([*details, np.inf], self.t.dtype),
            mouths=mouths,
        )

    def _proximity_of_solid(self, number: Index, pose: Pose, x: Vector) -> Proximity:
        kind, place = row(self.places, jnp.minimum(number, self.num_solids))

        def of_kind(members: list[int]) -> Callable:
            is_obstacle = self.scene.solids[members[0]].body == NONE
            member = _member(self.shapes, members)

            def proximity() -> tuple[Scalar, Vector]:
                shape = member(place)
                in_body = x if is_obstacle else (x - pose.position) @ pose.rotation
                with_gradient = jax.value_and_grad(self._distance, 1)
                distance, gradient = with_gradient(shape, in_body, is_obstacle)
                in_world = self._in_plane(gradient) if is_obstacle else pose.rotation @ gradient
                return distance, in_world

            return proximity

        distance, gradient = jax.lax.switch(kind, list(map(of_kind, self.kinds)))
        return Proximity(distance, gradient, jnp.zeros_like(distance), jnp.ones_like(distance))

    def _distance(self, shape: Obstacle, x: Vector, is_obstacle: bool) -> Scalar:
        """A planar robot meets the slice of an obstacle by z = 0."""
        if is_obstacle and self.scene.is_planar:
            return shape._distance_in_plane(self._in_plane(x))
        return shape._contact_distance(x)

    def _in_plane(self, x: Vector) -> Vector:
        """x, without its z component if the robot is planar."""
        return x * np.array([1, 1, not self.scene.is_planar], x.dtype)


def _moves(shape: Obstacle) -> bool:
    if isinstance(shape, SignedDistance):
        return shape._time is not None
    return any(map(callable, vars(shape).values()))


def _member(shapes: list[Obstacle], members: list[int]) -> Callable[[Index], PyTree]:
    """The function that gives the shape at a place among these, which are of one kind."""
    if len(members) == 1:
        return lambda _: shapes[members[0]]
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *(shapes[index] for index in members))
    return functools.partial(row, stacked)


def _mouths(shape: Obstacle | None) -> tuple[Float[Array, "2 3"], Float[Array, "2 3"]]:
    if not isinstance(shape, Tube):
        return jnp.zeros((2, 3)), jnp.zeros((2, 3))
    return jnp.stack([shape.start, shape.end]), jnp.tile(shape.end - shape.start, (2, 1))
