"""What the stiff solver carries from one step to the next."""

import enum
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from soromox.mechanics.interface import Costly, ElementMatrices, Scalar, StateVector
from soromox.simulation.solver._methods import Plan
from soromox.simulation.solver._scale import Scale
from soromox.simulation.solver._sdirk import Stages, Step
from soromox.simulation.solver._tableau import Method

__all__ = ["Interval", "SolverState", "Status", "Trial"]


class Status(enum.IntEnum):
    RUNNING = 0
    DIVERGED = 1
    OUT_OF_STEPS = 2
    UNSORTED = 3  # the saved times are
    BROKEN_DOWN = 4  # plus the model's `Breakdown`


class SolverState(NamedTuple):
    """A rollout in progress.

    Its clock is set back at each saved row, so that short steps keep their digits late in a run.
    """

    origin: Scalar
    elapsed: Scalar
    y: StateVector
    stages: Stages  # of the last step
    last: Scalar  # the last step's length
    continues: Bool[Array, ""]  # whether its last stage still holds: false after a known jump
    contraction: Scalar  # of Newton's method, in that stage
    proposal: Scalar  # for the next step
    scale: Scale
    steps: Int[Array, ""]  # those accepted since the clock was set back
    attempts: Int[Array, ""]
    status: Int[Array, ""]
    method: Method | None  # of the last step; None if all have the order 4
    plan: Plan
    support: ElementMatrices | None = None  # the mean of the last few steps, as in `Settled`

    @property
    def t(self) -> Scalar:
        return self.origin + self.elapsed

    def from_now(self) -> "SolverState":
        zero = jnp.zeros_like
        return self._replace(origin=self.t, elapsed=zero(self.elapsed), steps=zero(self.steps))


class Interval(NamedTuple):
    """The time up to the next saved row, on the solver's own clock."""

    target: Scalar
    goal: Scalar  # the time that counts as arriving
    bound: Scalar  # which no step passes

    def is_reached_by(self, solver: SolverState) -> Bool[Array, ""]:
        return solver.elapsed >= self.goal

    def is_ahead_of(self, solver: SolverState) -> Bool[Array, ""]:
        return (solver.elapsed < self.goal) & (solver.status == Status.RUNNING)


class Trial(NamedTuple):
    """A step that may yet be rejected."""

    step: Step
    end: StateVector
    breakdown: Int[Array, ""]  # of the model, at that end
    lookahead: Costly
    continues: Bool[Array, ""]  # whether it starts smoothly from the step before
    elapsed: Scalar  # at its end
    ends_at_jump: Bool[Array, ""]
    solved: Bool[Array, ""]
    contraction: Scalar
    scale: Scale  # with its end included
    error_ratio: Scalar  # its error over the tolerance
    safety: float  # as in `step_factor`
    longest_step: Scalar  # as in `Contacts`
    plan: Plan
    needs_other_method: Array | bool  # whether that, and not a shorter step, is to cure its failure
    support: ElementMatrices | None

    @property
    def is_accepted(self) -> Bool[Array, ""]:
        return self.solved & (self.error_ratio <= 1)
