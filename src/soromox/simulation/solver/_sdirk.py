"""One step of the stiff solver, by one of the methods of `_tableau`.

The unknowns of each stage make the residual at that stage's own state vanish. Newton's method finds
them one after another.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.mechanics.interface import (
    Costly,
    ElementMatrices,
    Quadrature,
    Scalar,
    StateVector,
    Unknowns,
)
from soromox.native.interface import choose, frozen
from soromox.simulation.solver._equations import Equations
from soromox.simulation.solver._newton import (
    Accuracy,
    Events,
    Hints,
    NewtonGoal,
    StageProblem,
    shift,
    solve_newton,
)
from soromox.simulation.solver._scale import Scale
from soromox.simulation.solver._tableau import INHERITED, STAGES, Kind, Method, Weights, tableau

__all__ = [
    "NewtonReport",
    "Stage",
    "Stages",
    "Step",
    "inherited",
    "interpolate",
    "lookahead",
    "solve_step",
]

Stages = Float[Array, "5 unknowns"]


class Stage(NamedTuple):
    """One row of the tableau, for a step."""

    index: Int[Array, ""]  # type: ignore[assignment]
    t: Scalar
    fraction: Scalar  # of the step
    a_row: Float[Array, "5"]  # its row of a
    a_q_row: Float[Array, "5"]  # its row of ā
    predict: Float[Array, "6"]
    influence: Scalar
    is_stage: Bool[Array, ""]  # false if the row is inherited, or is not used

    @staticmethod
    def all(equations: Equations, t: Scalar, h: Scalar, method: Method | None) -> "Stage":
        """Those that may be stages, stacked.

        The last stays just short of the end, where an input may jump.
        """
        table, index = tableau(method), np.arange(STAGES, dtype=np.int32)
        times = t + table.c * h - (index == STAGES - 1) * equations.nudge(t + h, h)
        rows = (
            index,
            times,
            table.c,
            table.a,
            table.a_q,
            table.predict,
            table.influence,
            table.is_stage,
        )
        first = INHERITED if method is not None and method.is_multistep else 0
        return jax.tree.map(lambda x: x[first:], Stage(*rows))  # type: ignore[arg-type]

    def state(self, y: StateVector, h: Scalar, stages: Stages) -> StateVector:
        """The state at this stage. It is linear in y and the stages, so it serves tangents too."""
        n = len(y) - stages.shape[1]
        q = y[:n] + h * (self.fraction * y[n : 2 * n] + h * (self.a_q_row @ stages[:, :n]))
        return jnp.concatenate([q, y[n:] + h * (self.a_row @ stages)])

    def guess(self, before: Unknowns, stages: Stages) -> Unknowns:
        """A guess of its unknowns, from those at the step's start and at the earlier stages."""
        return self.predict[0] * before + self.predict[1:] @ stages

    def put(self, x: Unknowns, stages: Stages) -> Stages:
        return jnp.where(self.index == np.arange(STAGES)[:, None], x, stages)


class Step(NamedTuple):
    """Its results are linear in y and the stages together, so a step of tangents is a `Step`."""

    y: StateVector  # at its start
    h: Scalar
    stages: Stages
    method: Method | None = None

    @property
    def gamma_h(self) -> Scalar:
        return tableau(self.method).gamma * self.h

    def end(self) -> StateVector:
        table = tableau(self.method)
        return self.y + self.h * _mean_rate(self.y, self.h, self.stages, table.b, table.b_q)

    def corrected_end(
        self, equations: Equations, t: Scalar, last_corrections: Stages | None = None
    ) -> StateVector:
        """Its end, with the spin and the momentum that the forces have given, and linkages shut.

        The step starts at t. Unlike its other results, this one is not linear. Newton's last
        iteration has balanced each stage's accelerations with the forces of the state before its
        `last_corrections`. In that state, the inner forces cancel to rounding, however loosely the
        stage was solved.
        """
        end, (y, h, stages, method) = self.end(), self
        if not (equations.floats or equations.corrects_spin):
            return equations.with_linkages_shut(t + h, end)
        rows = Stage.all(equations, h, h, method)
        table, solved = tableau(method), slice(STAGES - len(rows.t), None)

        def states(end: StateVector) -> Float[Array, "stages+2 state"]:
            ys = jax.vmap(lambda stage: stage.state(y, h, stages))(rows)
            if last_corrections is not None:
                shifted = lambda x: shift(x, self.gamma_h, equations.n)
                ys += jax.vmap(shifted)(last_corrections[solved])
            return jnp.vstack([y, ys, end])

        weights = h * table.b[solved]
        if method is not None and equations.corrects_spin:
            spun = lambda end: equations.with_true_spin(states(end), stages[solved], weights)
            end = jax.lax.cond(method.kind == Kind.BDF2, lambda end: end, spun, end)
        if equations.floats:
            quadrature = Quadrature(h, weights, h**2 * table.b_q[solved])
            end = equations.conserved(states(end), stages[solved], quadrature)
        return equations.with_linkages_shut(t + h, end)

    def error(self) -> StateVector:
        """The difference from the embedded method."""
        table = tableau(self.method)
        return self.h * _mean_rate(self.y, self.h, self.stages, table.error, table.error_q)

    def unseen_error(self, before: Unknowns) -> Unknowns:
        """The error in [v, z] from a force that jumps before the first stage, which `error` misses.

        `before` are the unknowns at the step's start.
        """
        return self.gamma_h * (tableau(self.method).start @ self.stages - before)


def inherited(method: Method | None, last_stages: Stages) -> Stages:
    """The rows with which a step starts, from those of the step before."""
    if method is None:
        return jnp.zeros_like(last_stages)
    return jnp.matmul(tableau(method).inherit, last_stages)


def interpolate(
    end: StateVector, h: Scalar, stages: Stages, method: Method | None, theta: Scalar
) -> tuple[StateVector, StateVector]:
    """The state and its rate at the fraction θ of the step that led to `end`."""
    table, n = tableau(method), len(end) - stages.shape[1]
    start = end.at[n:].add(-h * (table.b @ stages))  # of which only v is right, and is needed
    powers = jnp.stack([theta**k - 1 for k in (1, 2, 3, 4)])
    slopes = jnp.stack([k * theta ** (k - 1) for k in (1, 2, 3, 4)])
    mean_rate = lambda x: _mean_rate(start, h, stages, x @ table.dense, x @ table.dense_q)
    return end + h * mean_rate(powers), mean_rate(slopes)


def _mean_rate(y: StateVector, h: Scalar, stages: Stages, weights: Weights, of_q: Weights) -> Array:
    """Σ wᵢ ẏᵢ, where `of_q` are the weights that this gives the accelerations in q̇."""
    n = len(y) - stages.shape[1]
    velocity = weights.sum() * y[n : 2 * n] + h * (of_q @ stages[:, :n])
    return jnp.concatenate([velocity, weights @ stages])


def lookahead(equations: Equations, t: Scalar, step: Step) -> Costly:
    """The costly part of Newton's matrix, at a guess of the step's middle."""
    (equations, t, step), n = frozen((equations, t, step)), equations.n
    y, h = step.y, step.h
    return equations.lookahead(t + h / 2, y.at[:n].add(h / 2 * y[n : 2 * n]), step.gamma_h)


class NewtonReport(NamedTuple):
    contraction: Scalar  # the error that a correction leaves, over the size of that correction
    solved: Bool[Array, ""]
    events: Events  # stacked by stage
    last_corrections: Stages  # what the last iteration took off each stage
    support: ElementMatrices | None  # of the last stage


def solve_step(
    equations: Equations,
    t: Scalar,
    start: Step,
    guess: Unknowns,
    contraction: Scalar,
    scale: Scale,
    goal: NewtonGoal,
    ahead: Costly,
) -> tuple[Step, NewtonReport]:
    """The step from t, of which `start` has all but the stages.

    `contraction` is the one to expect of Newton's method; at 1, the first stage measures it.
    """
    y, h, inherited, method = start

    def solve_stage(carry: tuple, stage: Stage) -> tuple:
        stages, before = carry
        problem = StageProblem(equations, stage.t, stage.state(y, h, stages), start.gamma_h, ahead)
        accuracy = Accuracy(scale, y, h, stage.fraction, goal, stage.influence)
        is_needed = before.solved & stage.is_stage
        hints = Hints(
            stage.guess(guess, stages), before.contraction, is_needed, accuracy, before.memory
        )
        x, report = solve_newton(problem, frozen(hints))
        report = frozen(report)
        after = _Progress(report.contraction, report.solved, report.memory, report.support)
        carry = choose(stage.is_stage, (stage.put(x, stages), after), carry)
        return carry, (report.events, report.correction)

    blanks = equations.blank_memory(), equations.no_support()
    first = inherited, _Progress(contraction, jnp.array(True), *blanks)
    events: Events
    corrections: Stages
    (stages, last), (events, corrections) = jax.lax.scan(
        solve_stage, first, Stage.all(equations, t, h, method)
    )
    corrections = jnp.pad(corrections, ((STAGES - len(corrections), 0), (0, 0)))
    report = NewtonReport(last.contraction, last.solved, events, corrections, last.support)
    return start._replace(stages=stages), report


class _Progress(NamedTuple):
    """What one stage hands to the next."""

    contraction: Scalar
    solved: Bool[Array, ""]
    memory: tuple
    support: ElementMatrices | None
