"""Contact as a force of a model.

A broad phase first holds a ball round each element against the obstacles and against the other
elements. Only if something is near are the cells placed and searched. The slope of a touch on an
obstacle is a block on its element. That of the body on itself joins two elements, and has low rank.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.environment._obstacles import Obstacle, SignedDistance, norm
from soromox.environment._patches import Counterpart, Law, Solid, Touch, touches, velocity_at
from soromox.environment._self_contact import Body, has_vague_touch, self_touches, strongest_slope
from soromox.environment._surface import Cell, Hull, Surface
from soromox.mechanics._articulated import Block
from soromox.mechanics._forces import (
    Blocks,
    Clearance,
    Force,
    Instant,
    Linearized,
    Loading,
    Slope,
    placed,
)
from soromox.mechanics._spatial import Scalar
from soromox.mechanics._sweep import Sweep
from soromox.native._fuse import call_when
from soromox.native._loops import map_over
from soromox.native._trees import frozen, row

__all__ = ["ContactForce"]


class _Meeting(NamedTuple):
    """What the cells touch. Each `Touch` is stacked by obstacle and cell, and then by point."""

    obstacles: list[Touch]  # one for each kind
    own: Touch | None
    wrenches: Float[Array, "cell 3 6"]  # all of them, on the cells' samples


@final
class ContactForce(Force):
    robot: Any
    obstacles: tuple[Obstacle, ...]
    law: Law  # its stiffness may be None, for the default
    self_contact: bool = eqx.field(static=True)
    resolution: int | None = eqx.field(static=True)

    reads_elements: ClassVar[bool] = True

    @property
    def is_smooth(self) -> bool:
        return False

    def apply(self, sweep: Sweep, now: Instant) -> Loading:
        return self._respond(sweep, now, None).loading

    def linearize(self, sweep: Sweep, now: Instant, lead: Scalar) -> Linearized:
        """The slopes hold the points and the normals fixed."""
        return self._respond(sweep, now, lead)

    def all_touches(self, sweep: Sweep, t: Scalar) -> list[Touch]:
        """A touch of the body on itself appears once for each of its sides."""
        surface = Surface(self.robot._skin(), sweep.chain, self.resolution)
        found, own, _ = self._meet(surface.cells(sweep), self._full_law(surface), t, True)
        return found + ([] if own is None else [own, own._replace(force=-own.force)])

    def clearance(self, sweep: Sweep, now: Instant) -> Clearance:
        """After moving by its room, a cell is at most half its radius deep."""
        bounded = [obstacle for obstacle in self.obstacles if obstacle._is_bounded]
        if not (bounded or self.self_contact):
            return Clearance()
        cells = Surface(self.robot._skin(), sweep.chain, self.resolution).cells(sweep)

        def against(other: Counterpart, cell: Cell) -> Array:
            def limits(gap: Scalar, speed: Scalar) -> Array:
                room = jnp.maximum(gap, 0) + cell.radius[0] / 2
                return jnp.stack([room, 2 * room / speed])  # the state is that of a step's middle

            return jnp.where(cell.radius[0] > 0, other.least(limits, cell), np.inf)

        found = list(_for_pairs(lambda o, c: against(Solid(o, now.t, False), c), bounded, cells))
        if self.self_contact:
            balls = map_over(Cell.ball, cells)
            found.append(map_over(lambda cell: against(Body(cells, balls, cell), cell), cells))
        return Clearance(*jnp.concatenate(found).min(axis=0))

    def _full_law(self, surface: Surface) -> Law:
        if self.law.stiffness is None:
            return self.law._replace(stiffness=surface.stiffness())
        return self.law

    def _respond(self, sweep: Sweep, now: Instant, lead: Scalar | None) -> Linearized:
        """Without slopes if `lead` is None."""
        surface = Surface(self.robot._skin(), sweep.chain, self.resolution)
        law, hulls = self._full_law(surface), frozen(surface.hulls(sweep))
        is_folded = _is_folded(hulls) if self.self_contact else jnp.array(False)

        def narrow_phase(sweep: Sweep) -> tuple[Loading, list[Slope], Bool[Array, ""]]:
            meeting = self._meet(surface.cells(sweep), law, now.t, is_folded)
            loaded = map_over(lambda wrenches: jnp.any(wrenches != 0), frozen(meeting.wrenches))
            loading, slopes = _loading(surface, sweep, meeting.wrenches, loaded), []
            if lead is not None:
                slopes = _slopes(surface, *frozen((sweep, meeting, loaded, law, lead)))
            if lead is not None and meeting.own is not None:
                jumps = has_vague_touch(frozen(meeting.own))
                loading = loading._replace(force=_without_derivative_if(loading.force, jumps))
            return loading, slopes, jnp.any(loaded)

        is_near = is_folded | self._is_near_an_obstacle(hulls, now.t)
        loading, slopes, touching = call_when(is_near, narrow_phase, sweep)
        # A slope of low rank has a column for each unknown, the first-order states included.
        size = len(sweep.state.q) + len(now.z)
        widen = lambda s: s._replace(left=placed(s.left, 0, size), right=placed(s.right, 0, size))
        slopes = [slope if isinstance(slope, Blocks) else widen(slope) for slope in slopes]
        steepness = jnp.maximum(law.damping, (law.friction > 0) / law.creep_speed)
        return Linearized(loading, tuple(slopes), 1 / frozen(touching * steepness))

    def _is_near_an_obstacle(self, hulls: Hull, t: Scalar) -> Bool[Array, ""]:
        def reaches(obstacle: Obstacle, hull: Hull) -> Bool[Array, ""]:
            center, size = hull.ball()
            return ~(obstacle.at(t)._distance(center) > size)

        if not all(obstacle._is_exact for obstacle in self.obstacles):
            return jnp.array(True)
        found = _for_pairs(reaches, frozen(self.obstacles), hulls)
        return jnp.any(jnp.array([False, *map(jnp.any, found)]))

    def _meet(self, cells: Cell, law: Law, t: Scalar, is_folded: Any) -> _Meeting:
        found, own, total = [], None, jnp.zeros_like(cells.twist)
        meet = lambda obstacle, cell: touches(cell, Solid(obstacle, t, self.robot.is_planar), law)
        for points, wrenches in _for_pairs(meet, self.obstacles, cells):
            found.append(points)
            total += _by_cell(wrenches, len(total))

        if self.self_contact:
            own, wrenches = call_when(is_folded, lambda cells: self_touches(cells, law), cells)
            total += wrenches
        return _Meeting(found, own, total)


@jax.custom_jvp
def _without_derivative_if(x: Any, condition: Bool[Array, ""]) -> Array:
    """A rollout's derivative would miss a jump of the force, so it has to fail aloud instead."""
    return x


@_without_derivative_if.defjvp
def _without_derivative_if_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return primals[0], tangents[0] * jnp.where(primals[1], np.nan, 1.0)


def _is_folded(hulls: Hull) -> Bool[Array, ""]:
    """False only if the body cannot be touching itself.

    Two places that touch have at least π/2 − 1 of their radii more backbone than air between them.
    So has any stretch that holds both.
    """
    gaps = map_over(lambda x: norm(x[0] - x[1]), (hulls.start, jnp.roll(hulls.end, 1, axis=0)))
    ends = jnp.cumsum(hulls.length + gaps)

    def meets_an_earlier_one(own: tuple[Hull, Scalar]) -> Bool[Array, ""]:
        def compare(found: Array, other: tuple[Hull, Scalar]) -> tuple[Array, None]:
            (a, a_end), (b, b_end) = own, other
            slack = a_end - (b_end - b.length) - norm(a.end - b.start)
            is_slack = slack > 0.25 * (a.least_radius + b.least_radius)
            is_close = norm(a.ball()[0] - b.ball()[0]) < a.ball()[1] + b.ball()[1]
            return found | (is_slack & is_close), None

        return jax.lax.scan(compare, jnp.array(False), (hulls, ends))[0]

    return jnp.any(map_over(meets_an_earlier_one, (hulls, ends)))


def _loading(surface: Surface, sweep: Sweep, wrenches: Array, loaded: Array) -> Loading:
    pull = lambda cell, jacobians: jnp.tensordot(row(wrenches, cell), jacobians)
    by_run = zip(surface.sum_over_cells(sweep, pull, loaded), sweep.elements, strict=True)
    sums = [jnp.pad(0 * swept.state.q, ((0, 0), (6, 0))) if x is None else x for x, swept in by_run]
    return Loading(sweep.chain.join([x[:, 6:] for x in sums]), [x[:, :6] for x in sums])


def _slopes(
    surface: Surface, sweep: Sweep, meeting: _Meeting, loaded: Array, law: Law, lead: Scalar
) -> list[Slope]:
    def of_pair(points: Touch, jacobians: Array) -> Array:
        """Σ Jᵀ S J over the points, where S is the slope and J leads to a point's velocity."""

        def of_point(touch: Touch) -> tuple[Array, Array]:
            J = velocity_at(touch.u, touch.lever, jacobians)
            return J, (-lead * touch.slope(law, lead)) @ J

        J, SJ = (jax.lax.collapse(x, 0, 2) for x in jax.lax.map(of_point, points))
        return J.T @ SJ

    def block(cell: Array, jacobians: Array) -> Array:
        def add_kind(total: Array, points: Touch) -> Array:
            add = lambda total, pair: (total + of_pair(row(points, pair), jacobians), None)
            pairs = cell + np.arange(0, len(points.u), len(loaded), dtype=np.int32)
            return jax.lax.scan(add, total, pairs)[0]

        none = jnp.zeros((jacobians.shape[-1],) * 2)
        return functools.reduce(add_kind, meeting.obstacles, none).ravel()

    slopes: list[Slope] = []
    if meeting.obstacles:
        by_run = zip(surface.sum_over_cells(sweep, block, loaded), sweep.elements, strict=True)
        side = lambda swept: 6 + swept.state.q.shape[1]
        wholes = [
            x if x is None else x.reshape(-1, side(swept), side(swept)) for x, swept in by_run
        ]
        slopes.append(Blocks([Block(whole=whole) for whole in wholes]))
    if meeting.own is not None:
        slopes.append(strongest_slope(surface, sweep, meeting.own, law, lead))
    return slopes


def _for_pairs(f: Callable, obstacles: Sequence[Obstacle], parts: Cell | Hull) -> Iterator[Any]:
    """`f(obstacle, part)`, stacked by obstacle and then by part. Like obstacles share one loop."""
    kinds: dict[Any, list[Obstacle]] = {}
    for index, obstacle in enumerate(obstacles):
        unique = isinstance(obstacle, SignedDistance) or any(map(callable, vars(obstacle).values()))
        kinds.setdefault(index if unique else type(obstacle), []).append(obstacle)

    def stacked(alike: list[Obstacle]) -> Any:
        if len(alike) == 1:
            return map_over(lambda part: f(alike[0], part), parts)
        table, count = jax.tree.map(lambda *x: jnp.stack(x), *alike), len(parts.length)
        pairs = np.divmod(np.arange(len(alike) * count, dtype=np.int32), count)
        return map_over(lambda pair: f(row(table, pair[0]), row(parts, pair[1])), pairs)

    return map(stacked, kinds.values())


def _by_cell(wrenches: Float[Array, "pair 3 6"], count: int) -> Float[Array, "cell 3 6"]:
    """The sum over the obstacles of a stack."""
    if len(wrenches) == count:
        return wrenches
    add = lambda total, pair: (total + row(wrenches, pair), None)
    total = lambda pairs: jax.lax.scan(add, jnp.zeros((3, 6)), pairs)[0]
    return map_over(total, np.arange(len(wrenches), dtype=np.int32).reshape(-1, count).T)
