"""How the cotangents of the saved rows enter the backward pass of a rollout.

Each goes through the transposed interpolant of the step in which its row lies. A cotangent that
acted on single stages would look like an error of the adjoint. That of a position does not, since
Hermite's cubic reads only the two ends of the step, and so a velocity is taken as the slope of that
cubic. A first-order state has no such form. If one has a cotangent, the steps land on the rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.mechanics.interface import Scalar, StateVector
from soromox.native.interface import ResultTable, add, row
from soromox.simulation.derivatives._checkpoints import Recording
from soromox.simulation.solver._rows import Index, Rows
from soromox.simulation.solver._scale import norm
from soromox.simulation.solver._sdirk import Stages
from soromox.simulation.solver._solver_state import SolverState

__all__ = ["PendingRows", "RowCotangents"]


class PendingRows(NamedTuple):
    count: Index  # type: ignore[assignment]  # of the rows that the backward pass has yet to meet
    times_bar: ResultTable  # the cotangents of the times of the others
    weight_met: Scalar  # the sum of the norms of the others' own cotangents


class RowCotangents(NamedTuple):
    rows: Rows
    saved: Recording
    cotangents: Float[Array, "times state"]
    last_used: Index  # the last row whose cotangent is not zero, or −1
    needs_landing: Bool[Array, ""]
    weight: Scalar  # the sum of the norms of the cotangents

    @staticmethod
    def of(rows: Rows, saved: Recording, cotangents: Array) -> "RowCotangents":
        def look(found: tuple, item: tuple[Index, StateVector]) -> tuple[tuple, None]:
            (last_used, has_states, weight), (index, cotangent) = found, item
            is_inner = index < len(cotangents) - 1  # The steps land on the last row anyway.
            has_states |= is_inner & jnp.any(cotangent[2 * rows.equations.n :] != 0)
            last_used = jnp.where(jnp.any(cotangent != 0), index, last_used)
            return (last_used, has_states, weight + norm(cotangent)), None

        nothing: tuple = jnp.array(-1, np.int32), jnp.array(False), jnp.zeros((), rows.ts.dtype)
        indices = jnp.arange(len(cotangents), dtype=np.int32)
        found, _ = jax.lax.scan(look, nothing, (indices, cotangents))
        return RowCotangents(rows, saved, cotangents, *found)

    def has_lost_rows(self) -> Bool[Array, ""]:
        """Whether a row beyond a failure has a cotangent."""
        return self.last_used >= self.saved.reached

    def all_pending(self) -> PendingRows:
        times_bar = ResultTable.empty(len(self.rows.ts), self.rows.ts[:1])
        return PendingRows(self.saved.reached, times_bar, jnp.zeros_like(self.weight))

    def expected_growth(self, pending: PendingRows) -> Scalar:
        """The factor by which the rows that are pending will probably enlarge the derivative."""
        return jnp.where(pending.weight_met > 0, self.weight / pending.weight_met, 1.0)

    def next_stop(self, origin: Scalar, start: Scalar, end: Scalar) -> Scalar:
        """The first time between two others on which a step has to land, or else infinity.

        All three count from `origin`.
        """
        control, equations, ts, _ = self.rows
        has_states = self.cotangents.shape[1] > 2 * equations.n
        if not (control.takes_free_steps(equations) and has_states):
            return jnp.full_like(start, np.inf)
        slack = 4 * jnp.finfo(ts.dtype).eps * jnp.abs(origin + end)

        def halve(bracket: tuple[Index, Index]) -> tuple[Index, Index]:
            low, high = bracket
            middle = (low + high) >> 1
            is_later = row(ts, middle) - origin > start + slack
            return jnp.where(is_later, low, middle + 1), jnp.where(is_later, middle, high)

        is_open = lambda bracket: self.needs_landing & (bracket[0] < bracket[1])
        whole = jnp.array(0, np.int32), jnp.array(len(ts) - 1, np.int32)
        index, _ = jax.lax.while_loop(is_open, halve, whole)
        stop = row(ts, index) - origin
        is_between = (stop > start + slack) & (stop < end - slack)
        return jnp.where(self.needs_landing & is_between, stop, np.inf)

    def of_step(
        self, solver: SolverState, start: Scalar | float, pending: PendingRows
    ) -> tuple[PendingRows, tuple[StateVector, Stages]]:
        """The cotangents of the solver's y and stages, from the pending rows after `start`.

        That time is on the solver's clock, and its last step began then.
        """
        control, equations, n = self.rows.control, self.rows.equations, self.rows.equations.n
        latest = lambda pending: jnp.maximum(pending.count - 1, 0)

        def has_another(carry: tuple[PendingRows, tuple]) -> Bool[Array, ""]:
            goal = self.rows.interval(solver, latest(carry[0])).goal
            return (carry[0].count > 0) & (goal > start)

        def take_one(carry: tuple[PendingRows, tuple]) -> tuple[PendingRows, tuple]:
            index = latest(carry[0])
            interval = self.rows.interval(solver, index)

            def at_row(y: StateVector, stages: Stages) -> tuple[StateVector, StateVector]:
                y, rate = control.row(equations, solver._replace(y=y, stages=stages), interval)
                if control.takes_free_steps(equations):
                    y = jnp.concatenate([y[:n], rate[:n], y[2 * n :]])
                return y, rate

            y, back, rate = jax.vjp(at_row, solver.y, solver.stages, has_aux=True)
            y_bar = row(self.cotangents, index)
            weight_met = carry[0].weight_met + norm(y_bar)
            if control.adaptive:
                (y_bar,) = jax.vjp(lambda y: self.saved.aligned(equations, y, index), y)[1](y_bar)
            times_bar = carry[0].times_bar.write(index, (rate @ y_bar)[None])
            return PendingRows(index, times_bar, weight_met), add(carry[1], back(y_bar))

        zeros = jnp.zeros_like(solver.y), jnp.zeros_like(solver.stages)
        return jax.lax.while_loop(has_another, take_one, (pending, zeros))

    def of_times(self, pending: PendingRows) -> Float[Array, " times"]:
        """The cotangents of the rows' times, once none is pending."""
        is_reached = np.arange(len(self.cotangents), dtype=np.int32) < self.saved.reached
        return jnp.where(is_reached, pending.times_bar.finished()[:, 0], 0.0)
