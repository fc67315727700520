"""Contact as a load."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox import _checks
from soromox.environment._loads import Load
from soromox.environment._obstacles import Obstacle, SignedDistance
from soromox.environment._patches import (
    Counterpart,
    Law,
    Solid,
    Touch,
    touches,
    velocity_at,
    wrench_at,
)
from soromox.environment._self_contact import Body, reactions
from soromox.environment._surface import Cell, Surface, row
from soromox.mechanics._spatial import Coordinates, Scalar
from soromox.native._fuse import fuse
from soromox.native._loops import map_over

__all__ = ["Contact", "ContactForces"]

# [s/m]. A resting body sinks in by microns; with much less, friction would make it chatter.
_DAMPING = 300.0
_MAX_RESOLUTION = 256


class ContactForces(NamedTuple):
    """Forces on the robot's surface, in the world. Rows where nothing touches are zero."""

    points: Float[Array, "K d"]
    forces: Float[Array, "K d"]
    depths: Float[Array, " K"]


@final
class Contact(Load):
    """The push and the friction of obstacles on the robot, and of the robot on itself.

    Where the body is δ deep in something, it feels `stiffness` · δ · max(1 + `damping` · δ̇, 0) per
    length. Friction is `friction` times that, times v / √(v² + `creep_speed`²) at the sliding speed
    v. It vanishes at rest, so statics is frictionless.

    Args:
        obstacles: One or a sequence of `Obstacle`s and signed-distance functions.
        stiffness: [N/m²]. By default it follows from the robot's elasticity, size and weight.
        damping: [s/m], by default 300, at which nothing bounces.
        creep_speed: [m/s].
        resolution: The cells into which each segment is cut; by default from 4 to 16.
    """

    obstacles: tuple[Obstacle, ...]
    friction: Scalar
    stiffness: Scalar | None
    damping: Scalar
    creep_speed: Scalar
    self_contact: bool = eqx.field(static=True)
    resolution: int | None = eqx.field(static=True)

    def __init__(
        self,
        obstacles: Obstacle | Callable | Sequence[Obstacle | Callable] = (),
        *,
        friction: ArrayLike = 0.0,
        self_contact: bool = False,
        stiffness: ArrayLike | None = None,
        damping: ArrayLike | None = None,
        creep_speed: ArrayLike = 1e-3,
        resolution: int | None = None,
    ) -> None:
        given = obstacles if isinstance(obstacles, Sequence) else (obstacles,)
        self.obstacles = tuple(o if isinstance(o, Obstacle) else SignedDistance(o) for o in given)
        self.friction = _scalar("friction", friction, _checks.check_nonnegative)
        self.stiffness = None if stiffness is None else _scalar("stiffness", stiffness)
        damping = _DAMPING if damping is None else damping
        self.damping = _scalar("damping", damping, _checks.check_nonnegative)
        self.creep_speed = _scalar("creep_speed", creep_speed)
        _checks.check_type("self_contact", self_contact, bool)
        if resolution is not None:
            resolution = _checks.as_count("resolution", resolution)
            within = 1 <= resolution <= _MAX_RESOLUTION
            _checks.check_entries("resolution", resolution, within, f"from 1 to {_MAX_RESOLUTION}")
        self.self_contact, self.resolution = self_contact, resolution

    def __call__(self, robot: Any, t: ArrayLike, q: ArrayLike, qd: Any = None) -> Coordinates:
        return self._force(robot, *self._state(robot, t, q, qd))

    def forces(
        self, robot: Any, q: ArrayLike, qd: ArrayLike | None = None, t: ArrayLike = 0.0
    ) -> ContactForces:
        """Where the robot is pushed, how hard [N], and how deep it is there [m].

        The number of rows does not depend on the state. A planar robot's have two components.
        """
        return self._forces(robot, *self._state(robot, t, q, qd))

    def _check_for(self, robot: Any) -> None:
        if not getattr(robot, "_has_chain", False):
            raise TypeError(
                f"Contact needs a `robot` with a body, such as a PCS; got {type(robot).__name__}."
            )

    def _state(self, robot: Any, t: Any, q: Any, qd: Any) -> tuple[Array, Array, Array]:
        self._check_for(robot)
        shape, meaning = (robot.num_dofs,), "one entry per coordinate"
        return (
            _checks.as_shaped("t", t, ()),
            _checks.as_shaped("q", q, shape, meaning),
            _checks.as_shaped("qd", np.zeros(shape) if qd is None else qd, shape, meaning),
        )

    @fuse
    def _force(self, robot: Any, t: Scalar, q: Coordinates, qd: Coordinates) -> Coordinates:
        surface = Surface(robot, self.resolution)
        placed, cells = surface.place(q, qd)
        return surface.generalized(placed, self._meet(surface, cells, t)[2])

    @fuse
    def _forces(self, robot: Any, t: Scalar, q: Coordinates, qd: Coordinates) -> ContactForces:
        surface = Surface(robot, self.resolution)
        found, own, _ = self._meet(surface, surface.place(q, qd)[1], t)
        found += [] if own is None else [own, own._replace(force=-own.force)]
        d = 2 if robot.is_planar else 3
        # With the cells innermost, a kernel copies the rows in long runs.
        flat = lambda x: x.swapaxes(0, 1).reshape(-1, x.shape[-1])
        rows = [(flat(x.point), flat(x.force), x.depth.T.ravel()) for x in found]
        none = np.zeros((0, 3)), np.zeros((0, 3)), np.zeros(0)
        points, forces, depths = map(jnp.concatenate, zip(none, *rows, strict=True))
        return ContactForces(points[:, :d], forces[:, :d], depths)

    @fuse
    def _linearize(
        self, robot: Any, t: Scalar, q: Coordinates, qd: Coordinates, lead: Scalar
    ) -> tuple[Float[Array, "dof dof"], Scalar, Scalar]:
        """For the stiff solver: ∂τ/∂q̇ + `lead` ∂τ/∂q, with the points and normals held fixed.

        Also the longest step about this state [s] that cannot pass through anything, and the
        change of velocity [m/s] over which the force stays about linear.
        """
        surface = Surface(robot, self.resolution)
        (placed, cells), law = surface.place(q, qd), self._law(surface)
        found, own, _ = self._meet(surface, cells, t)
        found += [] if own is None else [own]

        def slopes(points: Touch) -> Array:
            return jax.lax.map(lambda touch: touch.slope(law, lead), points)

        stacks = [(x, map_over(slopes, x)) for x in found]

        def column(change: Coordinates) -> Coordinates:
            twists = surface.twists(placed, change)
            wrenches = sum(_respond(*stack, twists) for stack in stacks)
            return surface.generalized(placed, jnp.zeros_like(twists) + wrenches)

        touching = jnp.any(jnp.array([jnp.any(x.length[:, 0] > 0) for x in found]))
        skipping = lambda change: jax.lax.cond(touching, column, jnp.zeros_like, change)
        longest = self._least(lambda room, speed: 2 * room / speed, cells, t)
        speed = 1 / (touching * jnp.maximum(law.damping, (law.friction > 0) / law.creep_speed))
        return map_over(skipping, jnp.eye(len(q))).T, longest, speed

    def _law(self, surface: Surface) -> Law:
        stiffness = surface.stiffness() if self.stiffness is None else self.stiffness
        return Law(stiffness, self.damping, self.friction, self.creep_speed)

    def _meet(
        self, surface: Surface, cells: Cell, t: Scalar
    ) -> tuple[list[Touch], Touch | None, Float[Array, "cell 3 6"]]:
        """The touches of each stack of obstacles and of the body itself, and all their wrenches."""
        law, found, own = self._law(surface), [], None
        total = jnp.zeros_like(cells.twist)

        meet = lambda o, cell: touches(cell, Solid(o, t, surface.chain.is_planar), law)
        for points, wrenches in _for_pairs(meet, self.obstacles, cells):
            found.append(points)
            total += _by_cell(wrenches, len(total))
        if self.self_contact:
            own, wrenches = map_over(lambda cell: touches(cell, Body(cells, cell), law), cells)
            total += wrenches + reactions(own)
        return found, own, total

    def _stride(self, robot: Any, t: Scalar, q: Coordinates) -> ArrayLike:
        cells = Surface(robot, self.resolution).place(q, jnp.zeros_like(q))[1]
        return self._least(lambda room, _: room, cells, t)

    def _least(self, f: Callable[[Scalar, Scalar], Scalar], cells: Cell, t: Scalar) -> Scalar:
        """The least `f(room, relative speed)` over the cells and all that they could pass through.

        After moving by its room, a cell is at most half its radius deep.
        """

        def against(other: Counterpart, cell: Cell) -> Scalar:
            measure = lambda gap, speed: f(jnp.maximum(gap, 0) + cell.radius[0] / 2, speed)
            return jnp.where(cell.radius[0] > 0, other.least(measure, cell), np.inf)

        bounded = [obstacle for obstacle in self.obstacles if obstacle._is_bounded]
        found = list(_for_pairs(lambda o, cell: against(Solid(o, t, False), cell), bounded, cells))
        if self.self_contact:
            found.append(map_over(lambda cell: against(Body(cells, cell), cell), cells))
        return jnp.min(jnp.array([np.inf, *map(jnp.min, found)]))


def _respond(found: Touch, slopes: Array, twists: Array) -> Float[Array, "cell 3 6"]:
    """The change of the wrenches of a stack of touches, for a change of the cells' twists."""

    def of_pair(pair: tuple[Touch, Array, Array]) -> tuple[Array, Array]:
        def add(total: Array, point: tuple[Touch, Array]) -> tuple[Array, Array]:
            touch, slope = point
            velocity = velocity_at(touch.u, touch.lever, row(twists, pair[2]))
            if touch.place is not None:
                velocity -= touch.place.velocity(twists, touch.point)
            return total + wrench_at(touch.u, touch.lever, slope @ velocity), slope @ velocity

        none = jnp.zeros((3, 6)), jnp.zeros_like(pair[0].force)
        respond = lambda points: jax.lax.scan(add, none[0], points)
        return jax.lax.cond(pair[0].length[0] > 0, respond, lambda _: none, pair[:2])

    cells = np.arange(len(slopes), dtype=np.int32) % len(twists)
    wrenches, forces = jax.lax.map(of_pair, (found, slopes, cells))
    wrenches = _by_cell(wrenches, len(twists))
    return wrenches if found.place is None else wrenches + reactions(found._replace(force=forces))


def _for_pairs(f: Callable, obstacles: Sequence[Obstacle], cells: Cell) -> Iterator[Any]:
    """`f(obstacle, cell)`, stacked by obstacle and then by cell. Like obstacles share one loop."""
    kinds: dict[Any, list[Obstacle]] = {}
    for index, obstacle in enumerate(obstacles):
        unique = isinstance(obstacle, SignedDistance) or any(map(callable, vars(obstacle).values()))
        kinds.setdefault(index if unique else type(obstacle), []).append(obstacle)

    def stacked(alike: list[Obstacle]) -> Any:
        if len(alike) == 1:
            return map_over(lambda cell: f(alike[0], cell), cells)
        table, count = jax.tree.map(lambda *x: jnp.stack(x), *alike), len(cells.length)
        pairs = np.divmod(np.arange(len(alike) * count, dtype=np.int32), count)
        return map_over(lambda pair: f(row(table, pair[0]), row(cells, pair[1])), pairs)

    return map(stacked, kinds.values())


def _by_cell(wrenches: Float[Array, "pair 3 6"], count: int) -> Float[Array, "cell 3 6"]:
    """The sum over the obstacles of a stack."""
    if len(wrenches) == count:
        return wrenches
    add = lambda total, pair: (total + row(wrenches, pair), None)
    total = lambda pairs: jax.lax.scan(add, jnp.zeros((3, 6)), pairs)[0]
    return map_over(total, np.arange(len(wrenches), dtype=np.int32).reshape(-1, count).T)


def _scalar(name: str, value: Any, check: Callable = _checks.check_positive) -> Scalar:
    array = _checks.as_shaped(name, value, (), "a single number")
    check(name, array)
    return array
