"""The actuators and passive elements of an assembly's parts, as forces on the whole.

Like parts are one loop, so that ten fingers compile as quickly as one.
"""

from collections.abc import Callable, Iterator
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from soromox.actuation.interface import CHEAP_RANK
from soromox.mechanics.interface import (
    Chain,
    Coordinates,
    Dense,
    ElementBlocks,
    Instant,
    Linearized,
    Loading,
    LowRank,
    Scalar,
    Slope,
    State,
    StateForce,
    States,
    Sweep,
    linearize_all,
    moved,
    placed,
    scattered,
    stacked,
    total,
)
from soromox.native.interface import alike, map_stacked
from soromox.systems.assembly._members import Offsets, part_offsets
from soromox.systems.assembly._part import Part
from soromox.systems.base._robot import SoftRobot

__all__ = ["PartForces", "part_forces"]


def part_forces(parts: tuple[Part, ...]) -> Iterator["PartForces"]:
    """One force for each group of like robots among the parts that have forces of their own."""
    robots = [
        (part.model, start.after_joint(part))
        for part, start in zip(parts, part_offsets(parts), strict=False)
        if not part._is_rigid and part.model._own_forces()
    ]
    for group in alike([robot for robot, _ in robots]):
        yield PartForces(*zip(*(robots[index] for index in group), strict=True))


@final
class PartForces(StateForce):
    """The own forces of some like robots. Each is evaluated on its own slices of q, u and z."""

    robots: tuple[SoftRobot, ...]  # all alike
    starts: tuple[Offsets, ...] = eqx.field(static=True)
    is_in_statics: bool = eqx.field(static=True, default=False)

    def in_statics(self) -> "PartForces":
        return PartForces(self.robots, self.starts, is_in_statics=True)

    @property
    def has_dense_slope(self) -> bool:
        return False

    @property
    def is_smooth(self) -> bool:
        return all(force.is_smooth for force in self.robots[0]._own_forces())

    @property
    def has_dry_friction(self) -> bool:
        return any(force.has_dry_friction for force in self.robots[0]._own_forces())

    @property
    def is_tie(self) -> bool:
        return any(force.is_tie for force in self.robots[0]._own_forces())

    def of_state(self, state: State, now: Instant) -> Loading:
        def of_part(forces: tuple, sweep: Sweep, now: Instant) -> Array:
            return stacked(total(force.apply(sweep, now) for force in forces), sweep.state, now)

        return self._loading(self._each(of_part, state, now), state, now)

    def linearize(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Linearized:
        return self.relinearize(sweep, now, gamma_h, None)

    def relinearize(
        self, sweep: Sweep, now: Instant, gamma_h: Scalar, memory: PyTree
    ) -> Linearized:
        whole = self._linearized(sweep.state, now, gamma_h, memory)
        blocks = tuple(slope for slope in whole.slopes if isinstance(slope, ElementBlocks))
        return whole if _is_renewed(whole) else whole._replace(slopes=blocks)

    def costly_slopes(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> tuple[Slope, ...]:
        def of_part(forces: tuple, sweep: Sweep, now: Instant) -> list[Slope]:
            return [slope for force in forces for slope in force.costly_slopes(sweep, now, gamma_h)]

        costly = self._slopes(self._each(of_part, sweep.state, now), sweep.state, now)
        others = self._linearized(sweep.state, now, gamma_h, None)
        low_rank = tuple(slope for slope in others.slopes if isinstance(slope, LowRank))
        return costly if _is_renewed(others) else costly + low_rank

    def steady_states(self, q: Coordinates, now: Instant) -> States | None:
        return self._states(
            lambda force, x, now: force.steady_states(x.q, now), State.at_rest(q), now
        )

    def states_after(self, before: Coordinates, q: Coordinates, now: Instant) -> States | None:
        # The change of q takes the place of q̇, so that each part gets its slice of that too.
        move = State(q, q - before, jnp.zeros_like(q))
        return self._states(
            lambda force, x, now: force.states_after(x.q - x.qd, x.q, now), move, now
        )

    def _states(self, f: Callable, state: State, now: Instant) -> States | None:
        """The sum of `f(force, state, instant)` over the forces of each part, in its place."""

        def of_part(forces: tuple, sweep: Sweep, now: Instant) -> States:
            states = (f(force, sweep.state, now) for force in forces)
            return sum((z for z in states if z is not None), jnp.zeros_like(now.z))

        if not self.robots[0]._num_auxiliary:
            return None
        states = self._each(of_part, state, now)
        return scattered(states, self._indices()[2], len(now.z))

    def _linearized(
        self, state: State, now: Instant, gamma_h: Scalar, memory: PyTree
    ) -> Linearized:
        def of_part(forces: tuple, sweep: Sweep, now: Instant, memory: PyTree) -> tuple:
            loading, *others, _ = linearize_all(forces, sweep, now, gamma_h, memory)
            return stacked(loading, sweep.state, now), *others

        loadings, slopes, speeds, memory = self._each(of_part, state, now, memory)
        return Linearized(
            loading=self._loading(loadings, state, now),
            slopes=self._slopes(slopes, state, now),
            linear_speed=jnp.min(speeds),
            memory=memory,
        )

    def _indices(self) -> list[np.ndarray]:
        """The indices (part, entry) of the parts' entries in q, in u and in z."""
        robot = self.robots[0]
        sizes = robot.num_dofs, robot.num_actuators, robot._num_auxiliary
        by_vector = zip(np.array(self.starts).T, sizes, strict=True)
        return [starts[:, None] + np.arange(size) for starts, size in by_vector]

    def _each(self, f: Callable, state: State, now: Instant, *stacks: PyTree) -> PyTree:
        """`f(forces, sweep, instant, *its rows of the stacks)` of each part by itself, stacked."""

        def of_part(robot: SoftRobot, state: State, u: Array, z: States, *rows: PyTree) -> PyTree:
            forces = tuple(x.in_statics() if self.is_in_statics else x for x in robot._own_forces())
            return f(forces, Sweep(Chain.empty(), state, []), Instant(now.t, u, z), *rows)

        q, u, z = self._indices()
        own = jax.tree.map(lambda x: x[q], state), now.u[u], now.z[z]
        return map_stacked(of_part, self.robots, *own, *stacks)

    def _loading(self, parts: Float[Array, "part unknowns"], state: State, now: Instant) -> Loading:
        q, _, z = self._indices()
        force, rate = jnp.split(parts, [q.shape[1]], axis=1)
        return Loading(
            scattered(force, q, len(state.q)),
            rate=scattered(rate, z, len(now.z)),
        )

    def _slopes(self, slopes: list, state: State, now: Instant) -> tuple[Slope, ...]:
        """Widen the parts' stacked slopes from their own unknowns to those of the assembly."""
        n = self.robots[0].num_dofs

        def widened(stack: Float[Array, "part rank unknowns"]) -> Array:
            def of_part(rows: Array, start: Offsets) -> Array:
                on_q = placed(rows[:, :n], start.q, len(state.q))
                return jnp.hstack([on_q, placed(rows[:, n:], start.z, len(now.z))])

            return jnp.vstack(list(map(of_part, stack, self.starts)))

        def of_slope(slope: LowRank | Dense | ElementBlocks) -> Slope:
            if isinstance(slope, ElementBlocks):
                coordinates = moved(slope.coordinates, [start.q for start in self.starts])
                return ElementBlocks(jax.lax.collapse(slope.blocks, 0, 2), coordinates)
            if isinstance(slope, LowRank):
                return LowRank(widened(slope.left), widened(slope.right))
            eye = jnp.broadcast_to(np.eye(slope.columns.shape[1]), slope.columns.shape)
            return LowRank(widened(slope.columns), widened(eye))

        return tuple(map(of_slope, slopes))


def _is_renewed(whole: Linearized) -> bool:
    """Whether the slopes of low rank are renewed in each iteration, and not once a step.

    They are if that is cheap. They must be if a force has a memory, as one that can stick does.
    """
    rank = sum(len(slope.left) for slope in whole.slopes if isinstance(slope, LowRank))
    return rank <= CHEAP_RANK or bool(jax.tree.leaves(whole.memory))
