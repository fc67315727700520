"""The stiff solver's step control.

The loop is our own, not Diffrax's, so that a whole rollout is one kernel, a batch of them runs on
SIMD lanes, and the derivatives can choose their own steps.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from soromox.mechanics.interface import Breakdown, Scalar, StateVector
from soromox.native.interface import call_when, choose, frozen, posting
from soromox.simulation.solver._constant_steps import error_of_constant_step
from soromox.simulation.solver._equations import Equations
from soromox.simulation.solver._errors import (
    SAFETY,
    StepStart,
    error_norm,
    error_of_body,
    hidden_input,
    position_error,
    quiet_error,
    repeated_part,
    step_factor,
)
from soromox.simulation.solver._goals import (
    expected_contraction,
    goal_of_constant_step,
    goal_of_controlled_step,
    goal_with_contact,
)
from soromox.simulation.solver._jumps import first_jump
from soromox.simulation.solver._methods import (
    Plan,
    after_constant_step,
    after_controlled_step,
    choose_method,
)
from soromox.simulation.solver._newton import Events, NewtonGoal
from soromox.simulation.solver._roughness import rattles, roughness, touches_calmly
from soromox.simulation.solver._scale import CONTACT_LIFETIME, Scale
from soromox.simulation.solver._sdirk import Step, inherited, interpolate, lookahead, solve_step
from soromox.simulation.solver._solver_state import Interval, SolverState, Status, Trial
from soromox.simulation.solver._tableau import STAGES, Kind, Method, tableau

__all__ = ["DEFAULT_TOLERANCE", "StepControl"]

DEFAULT_TOLERANCE = 1e-4
_CHATTER = 0.02  # of the allowed error; a step fails if it repeats that much of the last one's
_TIE_LIFETIME = 0.02  # as `CONTACT_LIFETIME`, for a tie such as a wound tendon
_TUMBLING_SHARES = 0.3, 0.003  # of the tolerance: for the motion alone, and with a derivative
_KINKED_SHARE = 0.25  # the same for a derivative of forces that have kinks
_FINEST = 1e-9  # the least that those shares make of it
_ROUGH_GUIDE = 0.1  # the relative error of q and z up to which a step tells the motion's size
_CLEARANCE_SHARE = 0.8  # of the longest step that could not have jumped over a contact
# A resting rope keeps hopping by microns, so one step's contacts say little of what holds it.
_SUPPORT_STEPS = 10  # over which those are averaged
# A step whose error would be so many tolerances if its ripples counted is too rough for order 4 to
# pay. At 5, a rope that vibrates on a floor kept order 2 until it was 0.7 % off; at 1, over 2 %.
_ROUGH_RIPPLES = 100
# [rad] by which a joint may turn in a constant step of order 4, and in one of low order. A box that
# tumbles then loses under 0.02 % of its energy in a revolution.
_CONSTANT_TURNS = 0.5, 0.25
_WATCHED_SAFETY = 0.75  # With contact, a step that fails costs as much as several that pass.
_JUMP_HORIZON = 2  # steps, over which jumps are sought, so that the last two before one are even

# The rest are for free steps, which only their errors limit.
_SHORT_STEP = 0.01  # [s], or `spacing` if that is less. A longer one must pass `quiet_error` too.
# In short steps. The first attempt mostly fails, but shows how large the motion is about to become.
_FIRST_STEP = 4
_INPUT_SAMPLES = 4  # for each `spacing`, which is as dense as the stages of such steps would be
_LARGEST_TURN = 1.0  # [rad] in a step, which keeps exponential coordinates far from 2π
_FREE_SAFETY = 0.85  # In a swinging rod, 0.9 had more errors and failed steps for the same work.


class StepControl(eqx.Module):
    """Steps land on `jumps`, which are absolute times, and on the jumps that they find themselves.

    If `adaptive`, they follow the tolerance. Unless `takes_free_steps`, they also land on the saved
    times and on the multiples of `spacing`.

    Otherwise they land on those multiples, and shrink only where Newton's method fails, in impacts,
    and at singular poses.
    """

    spacing: Scalar
    jumps: Float[Array, " jumps"]
    tolerance: Scalar
    max_steps: ArrayLike
    adaptive: bool = eqx.field(static=True)
    is_differentiated: bool = eqx.field(static=True, default=False)
    # Whether constant steps are also split where they are inaccurate. This is for what no trial has
    # vouched for: a system without a body, or contact.
    is_watched: bool = eqx.field(static=True, default=False)
    posts_time: bool = eqx.field(static=True, default=False)  # for a progress bar to read
    has_even_rows: bool = eqx.field(static=True, default=False)  # which are `spacing` apart

    def takes_free_steps(self, equations: Equations) -> bool:
        """Whether only their errors limit the steps.

        An input that varies is watched as closely as steps on the rows would see it. That cannot be
        done for its derivative, which may have a pulse where the input itself has none. A robot
        that floats has its exact momentum only at the end of a step.
        """
        sees_input = self.has_even_rows and not self.is_differentiated
        is_hidden = equations.may_hide_events or (equations.input_varies and not sees_input)
        return self.adaptive and not is_hidden and not equations.floats

    def lands_on_rows(self, equations: Equations) -> bool:
        return self.adaptive and not self.takes_free_steps(equations)

    def tolerance_at(
        self, equations: Equations, scale: Scale, is_held: Array | bool = False
    ) -> Scalar:
        """The tolerance for the next step under error control.

        A rod's spin about its own axis changes all three exponential coordinates, but moves next to
        nothing. That makes a motion or a derivative seem larger than it is, and errors smaller.
        With contact, the sweep finds the motion accurate enough without an allowance for that, and
        a derivative too in a step that `is_held` by calm contact.
        After an impact, a derivative is more sensitive to errors in the motion than the motion is.
        """
        share: Scalar | float = 1.0
        if equations.tumbles and (self.is_differentiated or not equations.has_contact):
            share = _TUMBLING_SHARES[self.is_differentiated]
        elif self.is_differentiated and not equations.is_smooth:
            share = _KINKED_SHARE
        if self.is_differentiated and equations.has_contact:
            share = jnp.where(is_held, _KINKED_SHARE, share)
        finer = jnp.maximum(share * self.tolerance, _FINEST)
        return scale.tightened(jnp.minimum(self.tolerance, finer))

    def start(self, equations: Equations, y: StateVector) -> SolverState:
        zero, none = jnp.zeros((), y.dtype), jnp.zeros((), np.int32)
        stages = jnp.zeros((STAGES, len(y) - equations.n), y.dtype)
        proposal, scale = zero + frozen(self.spacing), equations.scale_at(y)
        if self.takes_free_steps(equations):
            proposal = _FIRST_STEP * jnp.minimum(proposal, _SHORT_STEP)
        no_last_step = stages, zero + 1, jnp.array(False), zero + 1
        kind = zero + (Kind.FOURTH_ORDER if self.adaptive else Kind.BDF2)
        method, plan = None, Plan(kind, calm=zero, stopped=zero)
        if equations.has_low_orders:
            restart = zero + Kind.RESTART, zero + 1
            method = Method(
                *restart, *restart, is_multistep=not self.adaptive, is_trapezoidal=self.adaptive
            )
        return SolverState(
            zero, zero, y, *no_last_step, proposal, scale, none, none, none, method, plan
        )._replace(support=equations.no_support())

    def interval(
        self, equations: Equations, solver: SolverState, t: Scalar, end: Scalar
    ) -> Interval:
        """The interval up to the row at t, in a rollout that stops at `end`."""
        t, end = frozen((t, end))
        target = t - solver.origin
        slack = 2 * jnp.finfo(t.dtype).eps * jnp.abs(t)
        goal = target - (slack if self.adaptive else self.slack(equations, t))
        bound = target if self.lands_on_rows(equations) else end - solver.origin
        return Interval(target, goal, bound)

    def slack(self, equations: Equations, t: Scalar) -> Scalar:
        """Near t, times that differ by less are the same."""
        return frozen(jnp.minimum(equations.resolution(t), self.spacing / 4))

    def try_step(self, equations: Equations, solver: SolverState, interval: Interval) -> Trial:
        control, old = frozen(self), frozen(solver)
        old = old._replace(scale=equations.for_step_from(old.y, old.scale))
        stop, is_jump = control._next_stop(frozen(equations), old, interval)
        if equations.has_pieces:
            span = jnp.minimum(stop - old.elapsed, _JUMP_HORIZON * old.proposal)
            distance, is_found = first_jump(frozen(equations), old.t, span, old.proposal)
            stop, is_jump = jnp.where(is_found, old.elapsed + distance, stop), is_jump & ~is_found
        y, longest = equations.rewrap(solver.y), old.proposal
        spin = equations.turning_rate(y)
        if equations.tumbles and not self.adaptive:
            longest = jnp.minimum(longest, _CONSTANT_TURNS[equations.has_low_orders] / spin)
        pieces = jnp.maximum(jnp.ceil((stop - old.elapsed) / longest - 0.01), 1)
        h = (stop - old.elapsed) / pieces
        elapsed = jnp.where(pieces == 1, stop, old.elapsed + h)
        continues = control._continues(frozen(equations), old, frozen(y), h)
        contraction = jnp.ones_like(h)
        if old.method is not None or (self.adaptive and equations.is_smooth):
            contraction = jnp.where(continues, expected_contraction(old, h), 1.0)
        method = old.method and choose_method(
            old.method, old.plan.kind, continues, old.last / h, equations.floats, h * spin
        )
        start, before = (
            Step(y, h, inherited(method, solver.stages), method),
            StepStart(old.stages[-1], continues),
        )
        ahead, goal = (
            lookahead(equations, old.t, start),
            control._newton_goal(equations, old.scale, method),
        )
        step, newton = solve_step(
            equations, old.t, start, before.x, contraction, old.scale, goal, ahead
        )
        end = step.corrected_end(equations, old.t, newton.last_corrections)
        solved, events = newton.solved & jnp.all(jnp.isfinite(end)), newton.events
        scale = old.scale.including(jnp.where(solved, frozen(end), old.y))
        touches = jnp.any(events.touches)
        scale = scale._replace(touches=touches.astype(h.dtype))
        support = old.support
        if support is not None and newton.support is not None and not self.is_differentiated:
            support += (newton.support - support) / _SUPPORT_STEPS

        def error_ratios(step: Step, before: StepStart) -> tuple[Scalar, Scalar]:
            """The one that counts, and the one that makes no allowance for ripples."""
            plain = control._error_ratio(equations, step, before, scale, events)
            if support is None or self.is_differentiated:
                return plain, plain
            weights = scale.weights(step.y, control.tolerance_at(equations, scale))
            of_body = lambda step: error_of_body(equations, step, before, weights, scale, support)
            smaller = jnp.fmin(plain, call_when(touches, of_body, step))
            return jnp.where(touches, smaller, plain), plain

        error_ratio, with_ripples = error_ratios(frozen(step), before)
        if self.takes_free_steps(equations):
            unseen = control._of_long_step(equations, old.t, frozen(step), scale)
            error_ratio = jnp.maximum(error_ratio, unseen)
        if equations.has_dry_friction:
            repeated = repeated_part(frozen(step), old.stages)
            chatter, _ = error_ratios(repeated, StepStart(repeated.stages[-1], continues))
            solved &= ~(continues & (chatter > _CHATTER))
        plan, bounces = old.plan, jnp.array(False)
        if method is not None and self.adaptive:
            accuracy = control.tolerance
            if self.is_differentiated:  # The large weights of order 4 magnify the error at a kink.
                accuracy = jnp.where(rattles(scale), accuracy, 0.0)
            may_be_calm = solved & (with_ripples < _ROUGH_RIPPLES)
            outcome = touches, jnp.where(may_be_calm, error_ratio, np.inf)
            plan = after_controlled_step(plan, method, *outcome, accuracy)
        elif method is not None:
            plan = after_constant_step(plan, frozen(step), events, scale, solved)
            bounces = (plan.kind == Kind.EULER) & (method.kind != Kind.EULER)
        longest_step = events.longest_step.min()
        if self.takes_free_steps(equations) and equations.tumbles:
            turn = _LARGEST_TURN / equations.turning_rate(jnp.where(solved, end, old.y))
            longest_step = jnp.maximum(turn, _SHORT_STEP)
        return Trial(
            step=step,
            end=end,
            breakdown=equations.breakdown_at(end),
            lookahead=ahead,
            continues=continues,
            elapsed=elapsed,
            ends_at_jump=is_jump & (pieces == 1),
            solved=solved & ~bounces,
            contraction=newton.contraction,
            scale=scale,
            error_ratio=error_ratio,
            safety=self._safety(equations),
            longest_step=longest_step,
            plan=plan,
            needs_other_method=bounces,
            support=support,
        )

    def accept_or_reject(
        self, solver: SolverState, trial: Trial, interval: Interval
    ) -> tuple[SolverState, Bool[Array, ""]]:
        """The solver's state after the trial, and whether the trial was accepted."""
        step, breaks_down = trial.step, trial.is_accepted & (trial.breakdown != Breakdown.NONE)
        accepted = trial.is_accepted & ~breaks_down
        factor = step_factor(trial.error_ratio, tableau(step.method).order, trial.safety)
        retry = jnp.fmin(factor, 1.0) if self.is_watched else 1.0
        factor = jnp.where(trial.needs_other_method, retry, jnp.where(trial.solved, factor, 0.3))
        # A step that a stop has cut short is no reason to shorten the next one.
        proposal = jnp.maximum(step.h * factor, jnp.where(factor >= 4, solver.proposal, 0.0))
        proposal = jnp.minimum(
            proposal, jnp.maximum(_CLEARANCE_SHARE * trial.longest_step, 0.2 * step.h)
        )
        if self.is_watched and step.method is not None:  # BDF2 cannot follow a quicker growth.
            proposal = jnp.minimum(proposal, 2 * jnp.maximum(step.h, solver.proposal))
        moved = solver._replace(
            method=step.method,
            elapsed=trial.elapsed,
            y=trial.end,
            stages=step.stages,
            last=step.h,
            continues=~trial.ends_at_jump,
            contraction=trial.contraction,
            steps=solver.steps + 1,
            support=trial.support,
        )
        # A step that was only too inaccurate tells how large the motion is about to become.
        is_rough_guide = position_error(frozen(step), trial.scale) < _ROUGH_GUIDE
        is_rough_guide &= self.adaptive & trial.solved
        anticipated = choose(is_rough_guide, trial.scale, solver.scale)
        is_disturbed = step.method is not None and step.method.kind != Kind.FOURTH_ORDER
        shortest = 4 * jnp.finfo(proposal.dtype).eps * (solver.elapsed + 1e-3 * interval.target)
        exhausted = solver.attempts + 1 >= self.max_steps
        status = jnp.where(exhausted, Status.OUT_OF_STEPS, Status.RUNNING)
        status = jnp.where(~accepted & ~(proposal > shortest), Status.DIVERGED, status)
        status = jnp.where(breaks_down, Status.BROKEN_DOWN + trial.breakdown, status)
        scale = choose(accepted, trial.scale.after_step(step.h, is_disturbed), anticipated)
        return choose(accepted, moved, solver)._replace(
            proposal=frozen(proposal),
            plan=trial.plan,
            scale=scale._replace(body=solver.scale.body),
            attempts=solver.attempts + 1,
            status=status.astype(np.int32),
        ), accepted

    def posting(self, equations: Equations, solver: SolverState, runs: Array) -> Bool[Array, ""]:
        """The condition of a loop over steps, unchanged. It posts the time for a progress bar."""
        return posting(equations.start + solver.t, runs) if self.posts_time else runs

    def attempt(self, equations: Equations, solver: SolverState, interval: Interval) -> SolverState:
        trial = self.try_step(equations, solver, interval)
        return self.accept_or_reject(solver, trial, interval)[0]

    def row(
        self, equations: Equations, solver: SolverState, interval: Interval
    ) -> tuple[StateVector, StateVector]:
        """The state and its rate at the end of an interval, which lies in the last step.

        Both are linear in the solver's y and stages.
        """
        fraction = frozen(1 + (interval.target - solver.elapsed) / solver.last)
        if self.lands_on_rows(equations):
            fraction = jnp.ones_like(fraction)
        return interpolate(solver.y, solver.last, solver.stages, solver.method, fraction)

    def _continues(
        self, equations: Equations, solver: SolverState, y: StateVector, h: Scalar
    ) -> Bool[Array, ""]:
        """Whether a step of h follows on smoothly. y is the solver's state, rewrapped."""
        continues, t = solver.continues, solver.t
        if self.adaptive or solver.method is not None:
            continues &= jnp.all(y == solver.y) & ~equations.input_jumps_at(t, h)
        if solver.method and solver.method.builds_on_last_step and equations.has_pieces:
            before, after = (
                equations.piece_at(t + side * equations.nudge(t, h)) for side in (-1, 1)
            )
            continues &= jnp.all(before == after)
        return continues

    def _safety(self, equations: Equations) -> float:
        if self.is_watched and equations.has_contact:
            return _WATCHED_SAFETY
        return _FREE_SAFETY if self.takes_free_steps(equations) else SAFETY

    def _newton_goal(self, equations: Equations, scale: Scale, method: Method | None) -> NewtonGoal:
        if self.adaptive:
            tolerance, is_free = (
                self.tolerance_at(equations, scale),
                self.takes_free_steps(equations),
            )
            goal = goal_of_controlled_step(equations, tolerance, is_free, self.is_differentiated)
        else:
            goal = goal_of_constant_step(equations, self.tolerance)
        if not equations.has_contact:
            return goal
        return goal_with_contact(
            goal, method, self.tolerance, self.adaptive, self.is_differentiated
        )

    def _error_ratio(
        self, equations: Equations, step: Step, before: StepStart, scale: Scale, events: Events
    ) -> Scalar:
        """The step's error over what is allowed."""
        if not self.adaptive:
            return error_of_constant_step(equations, step, before, scale, events, self.is_watched)
        touches = jnp.any(events.has_kink | events.touches)
        # Contact and ties undo an error in the velocities sooner than the body itself would.
        share = jnp.where(touches, CONTACT_LIFETIME, _TIE_LIFETIME if equations.has_ties else 1.0)
        weights = scale.weights(step.y, self.tolerance_at(equations, scale, touches_calmly(scale)))
        lifetimes = scale.error_lifetimes(step.h, share)
        error_ratio = error_norm(step, before, weights, lifetimes)
        if self.is_differentiated and not equations.is_smooth:
            return jnp.maximum(error_ratio, roughness(step, before, scale, self.tolerance))
        return error_ratio

    def _of_long_step(self, equations: Equations, t: Scalar, step: Step, scale: Scale) -> Scalar:
        """The same, for what only a free step could miss. A short one always passes."""
        unless_short = lambda ratio, short: jnp.minimum(ratio, (step.h / short) ** 4 / 2)
        ratio = unless_short(quiet_error(step, scale), jnp.minimum(self.spacing, _SHORT_STEP))
        if not equations.input_varies:
            return ratio
        gap = self.spacing / _INPUT_SAMPLES
        hidden = hidden_input(frozen(equations), t, step.h, gap, self.tolerance)
        return jnp.maximum(ratio, unless_short(hidden, self.spacing))

    def _next_stop(
        self, equations: Equations, solver: SolverState, interval: Interval
    ) -> tuple[Scalar, Array]:
        """The time that the next steps must land on, and whether it is one of the `jumps`."""
        slack = self.slack(equations, solver.t + jnp.minimum(self.spacing, interval.bound))
        jumps = self.jumps - equations.start - solver.origin
        between = (jumps > solver.elapsed + slack) & (jumps < interval.bound - slack)
        event = jnp.min(jnp.append(jnp.where(between, jumps, np.inf), interval.bound))
        mark = (jnp.floor((solver.t + slack) / self.spacing) + 1) * self.spacing - solver.origin
        has_mark = (mark > solver.elapsed) & (mark < event - slack)
        stop = event if self.takes_free_steps(equations) else jnp.where(has_mark, mark, event)
        return stop, jnp.any(jnp.abs(jumps - stop) <= slack)
