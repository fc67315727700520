"""Newton's method for one stage.

It factorises its matrix in every iteration. The mass matrix of a slender rod is nearly singular, in
directions that turn as the rod bends, so one from another stage can make the iteration diverge.
With contact, each iteration solves a `ContactProblem` in the place of a linear system.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from soromox.mechanics.interface import (
    Costly,
    ElementMatrices,
    Linearization,
    Scalar,
    StateVector,
    Unknowns,
    displacement,
)
from soromox.native.interface import pausable
from soromox.simulation.solver._equations import Equations
from soromox.simulation.solver._scale import CONTACT_LIFETIME, Scale, norm, rounding

__all__ = [
    "FURTHER_ITERATIONS",
    "Accuracy",
    "Events",
    "Hints",
    "NewtonGoal",
    "StageProblem",
    "shift",
    "solve_newton",
]

# The iterations that need not improve: as a rule, and if the forces have a memory or it `relaxes`.
_FREE_ITERATIONS, _PATIENT_ITERATIONS = 2, 6
FURTHER_ITERATIONS = 8
_LEAST_RELAXATION = 0.25  # the least fraction of a correction that is taken
_REDUCTIONS = 0.003, 0.1  # of an error by the whole iteration: without damping, and with much
_NEGLIGIBLE = 1e-4  # of the error that a stage may have
_SPEED_SHARE = 0.002  # of the speed over which a force is linear, that may be left as an error
_SLOW = 0.01  # of the mean speed so far. The errors of a slower body are relative to that.
_SPEEDS_PER_DISTANCE = 4  # is 1/γ, so that the two tests of a stage agree in a step of usual length
_INNER_MARGIN = 0.3  # of the factor by which an iteration must reduce errors, for its inner solve
_LEAST_INNER_REDUCTION = 1e-3  # Further iterations of the robot gain more than a finer one would.
# A correction that is a ripple counts as this multiple of its true motion. At 1 the iteration
# was hardly quicker, and a rope that vibrates on a floor was ten times as far off.
_RIPPLE_SAFETY = 3


class NewtonGoal(NamedTuple):
    # What the iteration leaves adds up over the steps, so this is relative to one step's motion.
    tolerance: Scalar | float
    # The factor by which it must shrink any error. Finite differences of a step are that accurate.
    reduction: Scalar | float = 1.0
    # How many more it may take while each of them improves the solution.
    further_iterations: Scalar | int = FURTHER_ITERATIONS
    # A factor that is always enough, as for a method that damps what the iteration excites.
    enough_reduction: Scalar | float = _REDUCTIONS[0]
    # Dampers let that factor be this share of their retardation time over γh. At about 0.06, the
    # iteration could feed a vibration as fast as they drain it.
    damping_share: Scalar | float = 0.01
    negligible: Scalar | float = _NEGLIGIBLE  # of the tolerance; such an error needs no reduction
    contact_error: Scalar | float = 1e-6  # the relative error that the forces of contact may have
    # Of a negligible error, the fraction that the solution of a `ContactProblem` may have.
    inner_fraction: Scalar | float = 0.3
    # The error in speeds that may be left while things touch, as a fraction of their creep speed.
    creep_error: Scalar | float = np.inf
    # Across a crease, a force of contact jumps, and the iteration may go to and fro for ever. It is
    # then content with this error, which is relative to the whole motion as that of a step is.
    jump_tolerance: Scalar | float = 0.0
    # Whether a correction of a body that `may_ripple` is judged by how far it truly moves that.
    discounts_ripples: Array | bool = False
    # Whether an iteration in contact that goes to and fro is relaxed, and is given more time.
    relaxes: Array | bool = False


class Events(NamedTuple):
    """What a stage has met."""

    has_kink: Bool[Array, ""]  # whether a stiff force other than contact is about to change its law
    touches: Bool[Array, ""]
    impact: Scalar  # as in `Settled`
    longest_step: Scalar  # as in `Contacts`

    @staticmethod
    def none() -> "Events":
        return Events(jnp.array(False), jnp.array(False), jnp.zeros(()), jnp.full((), np.inf))


def shift(x: Unknowns, gamma_h: Scalar, n: int) -> StateVector:
    """What a stage's own unknowns add to its state."""
    return jnp.concatenate([gamma_h**2 * x[:n], gamma_h * x])


class StageProblem(NamedTuple):
    """The equations of one stage."""

    equations: Equations
    t: Scalar
    base: StateVector  # its state if its own unknowns were zero
    gamma_h: Scalar
    lookahead: Costly

    def state(self, x: Unknowns) -> StateVector:
        return self.base + shift(x, self.gamma_h, self.equations.n)

    def arguments(self, x: Unknowns) -> tuple:
        """Those of `Equations.linearize`."""
        return self.t, self.state(x), x, self.gamma_h, self.lookahead

    def linearize(self, x: Unknowns, memory: tuple | None = None) -> Linearization:
        return self.equations.linearize(*self.arguments(x), memory)


class Accuracy(NamedTuple):
    """How well a stage has to be solved."""

    scale: Scale
    start: StateVector  # of the step
    h: Scalar
    fraction: Scalar
    goal: NewtonGoal
    influence: Scalar

    def noise(self, is_stiff: Array | bool) -> Scalar:
        """The distance [m] below which the iteration sees only rounding; zero if nothing touches.

        The depth of a contact is a difference of places in the world, however small q is.
        """
        length = self.scale.body.length
        return jnp.where(is_stiff, rounding(length) * length, 0.0)

    def distance(self, y: StateVector, is_stiff: Array | bool) -> Scalar:
        """The error [m] that the stage's state y may have."""
        scale, n = self.scale.including(y), len(self.scale.origin)
        motion = scale.distance(y[:n] - self.start[:n]) / self.fraction
        floor = rounding(y) * (scale.distance(y[:n]) + scale.displacement) + self.noise(is_stiff)
        return self.goal.tolerance * jnp.maximum(motion, 1e-3 * scale.displacement) + floor

    def speed(self, y: StateVector) -> Scalar:
        """The error [m/s] that its velocities may have. In a very short step, they move nothing."""
        scale, n = self.scale, len(self.scale.origin)
        usual = scale.distance(y[n : 2 * n]) + _SLOW * scale.displacement / scale.duration
        return _SPEEDS_PER_DISTANCE * self.goal.tolerance * usual

    def is_harmless(self, change: StateVector) -> Bool[Array, ""]:
        """Whether such an error is within the `jump_tolerance`."""
        scale, n = self.scale, len(self.scale.origin)
        lasting = scale.error_lifetimes(self.h, CONTACT_LIFETIME) * change[n : 2 * n]
        moved = (
            jnp.maximum(scale.distance(change[:n]), scale.distance(lasting)) / scale.displacement
        )
        return moved + norm(change[2 * n :] / scale.state_sizes()) < self.goal.jump_tolerance

    def error_ratio(self, change: StateVector, y: StateVector, attempt: "_Attempt") -> Scalar:
        """The size of a change to the stage's state y, over what may be left as an error."""
        scale, n, eps = self.scale.including(y), len(self.scale.origin), rounding(y)
        in_states = norm(change[2 * n :] / scale.state_sizes()) / (self.goal.tolerance + eps)
        distance = lambda x: attempt.discount * scale.distance(x)
        # In a short step, an error that moves nothing can still turn friction round.
        speed = attempt.speed_error + eps * scale.distance(y[n : 2 * n])
        return jnp.maximum(
            self.influence
            * (distance(change[:n]) / self.distance(y, attempt.is_stiff) + in_states),
            distance(change[n : 2 * n]) / speed,
        )


class Hints(NamedTuple):
    """What helps to find a stage but does not change it."""

    guess: Unknowns
    contraction: Scalar  # that of the stage before
    is_needed: Bool[Array, ""]  # false once an earlier stage has failed
    accuracy: Accuracy
    memory: tuple  # of the forces, from the stage before


class _Attempt(NamedTuple):
    """What one iteration finds."""

    correction: Unknowns
    speed_error: Scalar  # [m/s] that it may leave
    is_trusted: Array | bool  # whether the contacts that it has assumed are those that it leads to
    is_possible: Array | bool  # false if only a shorter step can succeed
    events: Events
    memory: tuple
    support: ElementMatrices | None = None  # as in `Settled`, if the equations may ripple
    discount: Scalar | float = 1.0  # on the correction's `Scale.distance`, if that is a ripple

    @property
    def is_stiff(self) -> Bool[Array, ""]:
        return self.events.has_kink | self.events.touches


class _Iterate(NamedTuple):
    x: Unknowns
    correction: Unknowns  # the last one
    relaxation: Scalar  # the fraction of it that was taken
    size: Scalar  # of that correction
    contraction: Scalar
    count: Int[Array, ""]  # type: ignore[assignment]
    solved: Bool[Array, ""]
    events: Events
    is_running: Bool[Array, ""]
    memory: tuple
    support: ElementMatrices | None


def _linear_attempt(problem: StageProblem, old: _Iterate) -> _Attempt:
    residual, matrix, linear_speed, memory = problem.linearize(old.x, old.memory)
    events = Events.none()._replace(has_kink=linear_speed < np.inf)
    correction = problem.equations.solve(matrix, residual)
    return _Attempt(correction, _SPEED_SHARE * linear_speed, True, True, events, memory)


def _contact_attempt(
    problem: StageProblem, old: _Iterate, accuracy: Accuracy, reduction: Scalar
) -> _Attempt:
    posed = problem.equations.contact_problem(*problem.arguments(old.x), old.memory)
    y, gamma_h, goal = problem.state(old.x), problem.gamma_h, accuracy.goal
    speed_error = accuracy.speed(y)
    creep_error = goal.creep_error * jnp.min(jnp.stack([x.law.creep_speed for x in posed.contacts]))
    negligible = goal.negligible * jnp.minimum(accuracy.distance(y, False) / gamma_h, speed_error)
    allowed = jnp.minimum(negligible, creep_error) / gamma_h
    inner_reduction = _INNER_MARGIN * jnp.maximum(reduction, _LEAST_INNER_REDUCTION)
    settled = posed.settled(goal.inner_fraction * allowed, inner_reduction)
    # A relative error of the forces is the damping c times one of the speeds.
    speed_error = jnp.minimum(speed_error, goal.contact_error / settled.damping)
    speed_error = jnp.where(settled.touches, jnp.minimum(speed_error, creep_error), np.inf)
    longest_step = jnp.min(jnp.stack([x.longest_step for x in posed.contacts]))
    attempt = _Attempt(
        correction=settled.correction,
        speed_error=jnp.minimum(_SPEED_SHARE * posed.linear_speed, speed_error),
        is_trusted=settled.is_solved & (settled.doubt <= goal.contact_error),
        is_possible=accuracy.h <= longest_step,
        events=Events(posed.linear_speed < np.inf, settled.touches, settled.impact, longest_step),
        memory=posed.memory,
    )
    if not problem.equations.may_ripple:
        return attempt
    correction = settled.correction[: problem.equations.n]
    ratio = displacement(posed.sweep, correction) / accuracy.scale.distance(correction)
    discount = jnp.where(goal.discounts_ripples, jnp.fmin(_RIPPLE_SAFETY * ratio, 1.0), 1.0)
    return attempt._replace(support=settled.support, discount=discount)


def _relaxation(old: _Iterate, correction: Unknowns, scale: Scale) -> Scalar:
    """Aitken's fraction of the correction, which damps an iteration that goes to and fro.

    In a long step, a patch moves so far between two searches that each correction overshoots. The
    fraction comes from the secant through the last two corrections (Irons and Tuck 1969).
    """
    weights = scale.body.motion_per_unit
    before, now = (weights * x[: len(weights)] for x in (old.correction, correction))
    change = now - before
    fraction = -old.relaxation * (before @ change) / (change @ change)
    return jnp.fmax(jnp.fmin(fraction, 1.0), _LEAST_RELAXATION)


def _power(x: Scalar, count: Int[Array, ""]) -> Scalar:
    """xⁿ for n < 64, by squaring. The C library would take a tenth of a batch's time for it."""
    factors = [jnp.where(count & (1 << bit), x ** (1 << bit), 1.0) for bit in range(6)]
    return math.prod(factors[1:], start=factors[0])


@eqx.filter_custom_jvp
def solve_newton(problem: StageProblem, hints: Hints) -> tuple[Unknowns, _Iterate]:
    """Solve one stage. Gives its unknowns, and its last iterate as a report.

    The stopping rule is that of Hairer and Wanner, section IV.8.
    """
    equations, accuracy, goal = problem.equations, hints.accuracy, hints.accuracy.goal
    is_patient = equations.has_memory | goal.relaxes
    free_iterations = jnp.where(is_patient, _PATIENT_ITERATIONS, _FREE_ITERATIONS)
    # Where a force can switch on between two stages, one contraction says little about the next.
    least_contraction = 1e-3 if equations.is_smooth else 0.005

    # A vibration that is not excited has no error to see, but a loosely solved stage would let it
    # grow out of rounding. So the iteration must also reduce errors as such, the more so the less
    # the dampers take from a vibration within a step.
    damped = accuracy.scale.body.retardation / problem.gamma_h
    reduction = jnp.minimum(
        jnp.clip(goal.damping_share * damped, goal.enough_reduction, _REDUCTIONS[1]), goal.reduction
    )

    def iterate(old: _Iterate) -> _Iterate:
        if equations.has_contact:
            attempt = _contact_attempt(problem, old, accuracy, reduction)
        else:
            attempt = _linear_attempt(problem, old)
        x = old.x - attempt.correction
        change = shift(attempt.correction, problem.gamma_h, equations.n)
        size = accuracy.error_ratio(change, problem.state(x), attempt)
        ratio = size / old.size
        measured = jnp.where(ratio < 0.5, ratio / (1 - ratio), 1.0)
        contraction = jnp.where(old.count > 0, measured, old.contraction)
        solved = size * jnp.maximum(contraction, least_contraction) <= 1
        moved = accuracy.scale.distance(change[: equations.n])
        is_noise = (moved < accuracy.noise(attempt.is_stiff)) & (size <= 1)
        is_reduced = _power(contraction, old.count + 1) <= reduction
        solved &= is_reduced | (size <= goal.negligible) | is_noise
        solved &= (attempt.is_trusted | is_noise) & attempt.is_possible
        if equations.has_contact:
            cycles = (old.count >= _FREE_ITERATIONS) & (ratio > 0.5) & attempt.events.touches
            solved |= cycles & attempt.is_possible & accuracy.is_harmless(change)
        improves = jnp.isfinite(size) & ((old.count < free_iterations) | (ratio < 0.9))
        has_time = old.count + 1 < free_iterations + goal.further_iterations
        is_running, relaxation = ~solved & improves & has_time & attempt.is_possible, old.relaxation
        if equations.has_contact:
            relaxes = goal.relaxes & is_running & (old.count >= _FREE_ITERATIONS)
            relaxation = jnp.where(relaxes, _relaxation(old, attempt.correction, accuracy.scale), 1)
            x = old.x - relaxation * attempt.correction
        return _Iterate(
            x=x,
            correction=attempt.correction,
            relaxation=relaxation,
            size=size,
            contraction=contraction,
            count=old.count + 1,
            solved=solved,
            events=attempt.events,
            is_running=is_running,
            memory=attempt.memory,
            support=attempt.support,
        )

    first = _Iterate(
        x=hints.guess,
        correction=jnp.zeros_like(hints.guess),
        relaxation=jnp.ones_like(hints.contraction),
        size=jnp.ones_like(hints.contraction),
        contraction=hints.contraction,
        count=jnp.zeros((), np.int32),
        solved=jnp.array(False),
        events=Events.none(),
        is_running=hints.is_needed,
        memory=hints.memory,
        support=equations.no_support(),
    )
    # With contact, the members of a batch need their iterations in different steps.
    marked = pausable if equations.has_contact else lambda condition: condition
    last = jax.lax.while_loop(lambda iterate: marked(iterate.is_running), iterate, first)
    return last.x, last


@solve_newton.def_jvp
def _solve_newton_jvp(primals: tuple, tangents: tuple) -> tuple:
    """By the implicit function theorem, with a dense solve that JAX can differentiate again.

    This serves higher derivatives and Diffrax's controllers. `_tangent` and `_adjoint` are faster.
    """
    problem, hints = primals
    x, facts = solve_newton(problem, hints)
    solved, none = facts.solved, jax.tree.map(lambda _: None, facts)
    at = jnp.where(solved, x, 0.0)  # what a rejected step leaves must not spoil reverse mode
    problem = problem._replace(base=jnp.where(solved, problem.base, hints.accuracy.start))
    _, change = eqx.filter_jvp(lambda p: p.linearize(at).residual, (problem,), tangents[:1])
    if change is None:
        return (x, facts), (None, none)
    slope = jax.jacfwd(lambda x: problem.linearize(x).residual)(at)
    return (x, facts), (-jnp.linalg.solve(slope, change), none)
