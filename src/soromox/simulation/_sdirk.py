"""One step of the stiff solver.

A step of length h from y = [q, v, z] has five stages. Their unknowns xᵢ = [v̇ᵢ, żᵢ] give the states

    vᵢ = v + h Σ aᵢⱼ v̇ⱼ,    qᵢ = q + h Σ aᵢⱼ vⱼ,    zᵢ = z + h Σ aᵢⱼ żⱼ,

and each makes the residual at its own state vanish. Newton's method finds them one after another.
It factorises its matrix in every iteration. The mass matrix of a slender rod is nearly singular, in
directions that turn as the rod bends, so one from another stage can make the iteration diverge.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.mechanics._forces import Unknowns
from soromox.mechanics._model import Linearization, StateVector
from soromox.mechanics._momentum import Quadrature
from soromox.mechanics._spatial import Scalar
from soromox.native._trees import frozen
from soromox.simulation._equations import Equations, Lookahead
from soromox.simulation._scale import Scale, norm, rounding
from soromox.simulation._tableau import GAMMA, STAGES, tableau

__all__ = [
    "FURTHER_ITERATIONS",
    "NewtonGoal",
    "NewtonReport",
    "Stage",
    "Stages",
    "Step",
    "interpolate",
    "lookahead",
    "shift",
    "solve_step",
]

Stages = Float[Array, "5 unknowns"]

_FREE_ITERATIONS = (
    2,
    6,
)  # iterations that need not improve: without a memory of the forces, and with one
FURTHER_ITERATIONS = 8
_REDUCTIONS = 0.003, 0.1  # of an error by the whole iteration: without damping, and with much
_NEGLIGIBLE = 1e-4  # of the error that a stage may have
_SPEED_SHARE = 0.002  # of the speed over which a force is linear, that may be left as an error


class Stage(NamedTuple):
    """One row of the tableau, for a step."""

    index: Int[Array, ""]  # type: ignore[assignment]
    t: Scalar
    fraction: Scalar  # of the step
    a_row: Float[Array, "5"]  # its row of a
    a_squared_row: Float[Array, "5"]  # its row of a²
    predict: Float[Array, "6"]

    @staticmethod
    def all(equations: Equations, t: Scalar, h: Scalar) -> "Stage":
        """All five, stacked. The last stays just short of the end, where an input may jump."""
        method, index = tableau(), np.arange(STAGES, dtype=np.int32)
        times = t + method.c * h - (index == STAGES - 1) * equations.nudge(t + h, h)
        return Stage(index, times, method.c, method.a, method.a @ method.a, method.predict)  # type: ignore[arg-type]

    def state(self, y: StateVector, h: Scalar, stages: Stages) -> StateVector:
        """The state at this stage. It is linear in y and the stages, so it serves tangents too."""
        n = len(y) - stages.shape[1]
        q = y[:n] + h * (self.fraction * y[n : 2 * n] + h * (self.a_squared_row @ stages[:, :n]))
        return jnp.concatenate([q, y[n:] + h * (self.a_row @ stages)])

    def guess(self, before: Unknowns, stages: Stages) -> Unknowns:
        """A guess of its unknowns, from those at the step's start and at the earlier stages."""
        return self.predict[0] * before + self.predict[1:] @ stages

    def put(self, x: Unknowns, stages: Stages) -> Stages:
        return jnp.where(self.index == np.arange(STAGES)[:, None], x, stages)


def shift(x: Unknowns, gamma_h: Scalar, n: int) -> StateVector:
    """What a stage's own unknowns add to its state."""
    return jnp.concatenate([gamma_h**2 * x[:n], gamma_h * x])


class Step(NamedTuple):
    """Its results are linear in y and the stages together, so a step of tangents is a `Step`."""

    y: StateVector  # at its start
    h: Scalar
    stages: Stages

    def end(self) -> StateVector:
        return self.y + self.h * _mean_rate(self.y, self.h, self.stages, tableau().b)

    def corrected_end(
        self, equations: Equations, last_corrections: Stages | None = None
    ) -> StateVector:
        """Its end, with the momentum that the outer forces have given, and with linkages shut.

        Unlike its other results, this one is not linear. Newton's last iteration has balanced each
        stage's accelerations with the forces of the state before its `last_corrections`. In that
        state, the inner forces cancel to rounding, however loosely the stage was solved.
        """
        end, (y, h, stages), method = self.end(), self, tableau()
        if equations.floats:
            ys = jax.vmap(lambda stage: stage.state(y, h, stages))(Stage.all(equations, h, h))
            if last_corrections is not None:
                ys += jax.vmap(lambda x: shift(x, GAMMA * h, equations.n))(last_corrections)
            quadrature = Quadrature(h, h * method.b, h**2 * (method.b @ method.a))
            end = equations.conserved(jnp.vstack([y, ys, end]), stages, quadrature)
        return equations.with_linkages_shut(end)

    def error(self) -> StateVector:
        """The difference from the embedded method."""
        return self.h * _mean_rate(self.y, self.h, self.stages, tableau().error)

    def unseen_error(self, before: Unknowns) -> Unknowns:
        """The error in [v, z] from a force that jumps before the first stage, which `error` misses.

        `before` are the unknowns at the step's start.
        """
        return GAMMA * self.h * (tableau().start @ self.stages - before)


def interpolate(
    end: StateVector, h: Scalar, stages: Stages, theta: Scalar
) -> tuple[StateVector, StateVector]:
    """The state and its rate at the fraction θ of the step that led to `end`."""
    method, n = tableau(), len(end) - stages.shape[1]
    start = end.at[n:].add(-h * (method.b @ stages))  # of which only v is right, and is needed
    weights = jnp.stack([theta**k - 1 for k in (1, 2, 3, 4)]) @ method.dense
    slopes = jnp.stack([k * theta ** (k - 1) for k in (1, 2, 3, 4)]) @ method.dense
    return end + h * _mean_rate(start, h, stages, weights), _mean_rate(start, h, stages, slopes)


def _mean_rate(y: StateVector, h: Scalar, stages: Stages, weights: Array | np.ndarray) -> Array:
    """Σ wᵢ ẏᵢ."""
    n = len(y) - stages.shape[1]
    velocity = weights.sum() * y[n : 2 * n] + h * ((weights @ tableau().a) @ stages[:, :n])
    return jnp.concatenate([velocity, weights @ stages])


def lookahead(equations: Equations, t: Scalar, y: StateVector, h: Scalar) -> Lookahead:
    (equations, t, y, h), n = frozen((equations, t, y, h)), equations.n
    return equations.lookahead(t + h / 2, y.at[:n].add(h / 2 * y[n : 2 * n]), GAMMA * h)


class NewtonGoal(NamedTuple):
    # What the iteration leaves adds up over the steps, so this is relative to one step's motion.
    tolerance: Scalar | float
    # The factor by which it must shrink any error. Finite differences of a step are that accurate.
    reduction: Scalar | float = 1.0
    # How many more it may take while each of them improves the solution.
    further_iterations: Scalar | int = FURTHER_ITERATIONS


class NewtonReport(NamedTuple):
    contraction: Scalar  # the error that a correction leaves, over the size of that correction
    solved: Bool[Array, ""]
    touches: Bool[Array, ""]  # whether the body touches something
    last_corrections: Stages  # what the last iteration took off each stage


def solve_step(
    equations: Equations,
    t: Scalar,
    y: StateVector,
    h: Scalar,
    guess: Unknowns,
    contraction: Scalar,
    scale: Scale,
    goal: NewtonGoal,
    ahead: Lookahead,
) -> tuple[Step, NewtonReport]:
    """The step from t. `contraction` is the one to expect; at 1, the first stage measures it."""
    # An error in a stage reaches the result in proportion to the stage's weight.
    influences = np.abs(tableau().b) / np.abs(tableau().b).max()

    def solve_stage(carry: tuple, row: tuple[Stage, Scalar]) -> tuple:
        (stages, contraction, found, memory), (stage, influence) = carry, row
        problem = _Problem(equations, stage.t, stage.state(y, h, stages), GAMMA * h, ahead)
        accuracy = _Accuracy(scale, y, stage.fraction, *goal, influence)
        hints = _Hints(stage.guess(guess, stages), contraction, found, accuracy, memory)
        x, last = _solve_stage(problem, frozen(hints))
        last = frozen(last)
        carry = stage.put(x, stages), last.contraction, last.solved, last.memory
        return carry, (last.touches, last.correction)

    none = jnp.zeros((STAGES, len(guess)), y.dtype)
    first = none, contraction, h <= ahead.longest_step, equations.blank_memory()
    rows = Stage.all(equations, t, h), influences
    touches: Array
    corrections: Stages
    (stages, contraction, found, _), (touches, corrections) = jax.lax.scan(solve_stage, first, rows)
    return Step(y, h, stages), NewtonReport(contraction, found, jnp.any(touches), corrections)


class _Problem(NamedTuple):
    """The equations of one stage."""

    equations: Equations
    t: Scalar
    base: StateVector  # its state if its own unknowns were zero
    gamma_h: Scalar
    lookahead: Lookahead

    def state(self, x: Unknowns) -> StateVector:
        return self.base + shift(x, self.gamma_h, self.equations.n)

    def linearize(self, x: Unknowns, memory: tuple | None = None) -> Linearization:
        return self.equations.linearize(
            self.t, self.state(x), x, self.gamma_h, self.lookahead, memory
        )


class _Accuracy(NamedTuple):
    """How well a stage has to be solved."""

    scale: Scale
    start: StateVector  # of the step
    fraction: Scalar
    tolerance: Scalar | float
    reduction: Scalar | float
    further_iterations: Scalar | int
    influence: Scalar

    def noise(self, linear_speed: Scalar) -> Scalar:
        """The distance [m] below which the iteration sees only rounding; zero if nothing touches.

        The depth of a contact is a difference of places in the world, however small q is.
        """
        length = self.scale.body.length
        return jnp.where(linear_speed < np.inf, rounding(length) * length, 0.0)

    def error_ratio(self, change: StateVector, y: StateVector, linear_speed: Scalar) -> Scalar:
        """The size of a change to the stage's state y, over what may be left as an error."""
        scale, n, eps = self.scale.including(y), len(self.scale.origin), rounding(y)
        motion = scale.distance(y[:n] - self.start[:n]) / self.fraction
        floor = eps * (scale.distance(y[:n]) + scale.displacement) + self.noise(linear_speed)
        metres = self.tolerance * jnp.maximum(motion, 1e-3 * scale.displacement) + floor
        in_states = norm(change[2 * n :] / scale.state_sizes()) / (self.tolerance + eps)
        # In a short step, an error that moves nothing can still turn friction round.
        speed = _SPEED_SHARE * linear_speed + eps * scale.distance(y[n : 2 * n])
        return jnp.maximum(
            self.influence * (scale.distance(change[:n]) / metres + in_states),
            scale.distance(change[n : 2 * n]) / speed,
        )


class _Hints(NamedTuple):
    """What helps to find a stage but does not change it."""

    guess: Unknowns
    contraction: Scalar  # that of the stage before
    is_needed: Bool[Array, ""]  # false once an earlier stage has failed
    accuracy: _Accuracy
    memory: tuple  # of the forces, from the stage before


class _Iterate(NamedTuple):
    x: Unknowns
    correction: Unknowns  # the last one
    size: Scalar  # of that correction
    contraction: Scalar
    count: Int[Array, ""]  # type: ignore[assignment]
    solved: Bool[Array, ""]
    touches: Bool[Array, ""]
    is_running: Bool[Array, ""]
    memory: tuple


@eqx.filter_custom_jvp
def _solve_stage(problem: _Problem, hints: _Hints) -> tuple[Unknowns, _Iterate]:
    """Solve one stage by Newton's method. Gives its unknowns, and its last iterate as a report.

    The stopping rule is that of Hairer and Wanner, section IV.8.
    """
    equations = problem.equations
    free_iterations = _FREE_ITERATIONS[equations.has_memory]
    # Where a force can switch on between two stages, one contraction says little about the next.
    least_contraction = 1e-3 if equations.is_smooth else 0.005

    # A vibration that is not excited has no error to see, but a loosely solved stage would let it
    # grow out of rounding. So the iteration must also reduce errors as such, the more so the less
    # the dampers take from a vibration within a step.
    damped = hints.accuracy.scale.body.retardation / problem.gamma_h
    reduction = jnp.minimum(jnp.clip(0.01 * damped, *_REDUCTIONS), hints.accuracy.reduction)

    def iterate(old: _Iterate) -> _Iterate:
        residual, matrix, linear_speed, memory = problem.linearize(old.x, old.memory)
        correction = equations.solve(matrix, residual)
        x, change = old.x - correction, shift(correction, problem.gamma_h, equations.n)
        size = hints.accuracy.error_ratio(change, problem.state(x), linear_speed)
        ratio = size / old.size
        measured = jnp.where(ratio < 0.5, ratio / (1 - ratio), 1.0)
        contraction = jnp.where(old.count > 0, measured, old.contraction)
        solved = size * jnp.maximum(contraction, least_contraction) <= 1
        moved = hints.accuracy.scale.distance(change[: equations.n])
        is_noise = (moved < hints.accuracy.noise(linear_speed)) & (size <= 1)
        solved &= (contraction ** (old.count + 1) <= reduction) | (size <= _NEGLIGIBLE) | is_noise
        improves = jnp.isfinite(size) & ((old.count < free_iterations) | (ratio < 0.9))
        is_running = (
            ~solved
            & improves
            & (old.count + 1 < free_iterations + hints.accuracy.further_iterations)
        )
        return _Iterate(
            x=x,
            correction=correction,
            size=size,
            contraction=contraction,
            count=old.count + 1,
            solved=solved,
            touches=linear_speed < np.inf,
            is_running=is_running,
            memory=memory,
        )

    first = _Iterate(
        x=hints.guess,
        correction=jnp.zeros_like(hints.guess),
        size=jnp.ones_like(hints.contraction),
        contraction=hints.contraction,
        count=jnp.zeros((), np.int32),
        solved=jnp.array(False),
        touches=jnp.array(False),
        is_running=hints.is_needed,
        memory=hints.memory,
    )
    last = jax.lax.while_loop(lambda iterate: iterate.is_running, iterate, first)
    return last.x, last


@_solve_stage.def_jvp
def _solve_stage_jvp(primals: tuple, tangents: tuple) -> tuple:
    """By the implicit function theorem, with a dense solve that JAX can differentiate again.

    This serves higher derivatives and Diffrax's controllers. `_tangent` and `_adjoint` are faster.
    """
    problem, hints = primals
    x, facts = _solve_stage(problem, hints)
    solved, none = facts.solved, jax.tree.map(lambda _: None, facts)
    at = jnp.where(solved, x, 0.0)  # what a rejected step leaves must not spoil reverse mode
    problem = problem._replace(base=jnp.where(solved, problem.base, hints.accuracy.start))
    _, change = eqx.filter_jvp(lambda p: p.linearize(at).residual, (problem,), tangents[:1])
    if change is None:
        return (x, facts), (None, none)
    slope = jax.jacfwd(lambda x: problem.linearize(x).residual)(at)
    return (x, facts), (-jnp.linalg.solve(slope, change), none)
