"""Rollouts with Diffrax's solvers and step-size controllers."""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from jaxtyping import Array, Int

from soromox._base.checks import check_type
from soromox.mechanics.interface import Breakdown, Scalar, StateVector, breakdown_at
from soromox.native.interface import Check, Closure, call_fused, filtered_jit, frozen
from soromox.simulation.solver import _sdirk
from soromox.simulation.solver._equations import Equations, Input, System
from soromox.simulation.solver._newton import NewtonGoal
from soromox.simulation.solver._solver_state import Status
from soromox.simulation.solver._tableau import STAGES

__all__ = ["DiffraxStepper"]

_STAGE_TOLERANCE = 1e-7  # of the motion within a step, under a foreign controller


class _Field(eqx.Module):
    """The counterpart of `Equations`. Diffrax works in absolute time."""

    start: Scalar
    held: Input
    n: int = eqx.field(static=True)  # the number of second-order coordinates
    vector_field: Closure
    breakdown: Closure  # Diffrax takes no turns off a joint.
    stiff: Equations | None  # for our own method

    @filtered_jit
    def rate(self, t: Scalar, y: StateVector) -> StateVector:
        """Diffrax's loop runs through XLA, so this kernel is all that is native in its rollout."""

        def rate(field: _Field, t: Scalar, y: StateVector) -> StateVector:
            return field.vector_field(t, y, field.held)

        return call_fused(rate, (self, t, y), {}, is_rollout=True)

    def equations(self) -> Equations:
        assert self.stiff is not None
        return dataclasses.replace(self.stiff, start=jnp.zeros_like(self.start), held=self.held)


class _Interpolation(diffrax.AbstractLocalInterpolation):
    t0: Scalar  # type: ignore[misc]
    t1: Scalar  # type: ignore[misc]
    y1: StateVector
    stages: _sdirk.Stages

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> StateVector:
        if t1 is not None:
            return self.evaluate(t1) - self.evaluate(t0)
        h = self.t1 - self.t0
        theta = (t0 - self.t0) / jnp.where(h == 0, 1.0, h)
        return _sdirk.interpolate(self.y1, h, self.stages, None, theta)[0]


class _StiffSolver(diffrax.AbstractAdaptiveSolver):
    """Our method, for Diffrax's controllers. It finds its `_Field` in `args`."""

    term_structure: ClassVar = diffrax.ODETerm
    interpolation_cls: ClassVar = _Interpolation

    def order(self, terms: Any) -> int:
        return 4

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> tuple:
        return jnp.zeros_like(y0[args.n :]), args.equations().scale_at(y0)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> tuple:
        (guess, scale), equations, h = solver_state, args.equations(), t1 - t0
        start = _sdirk.Step(y0, h, jnp.zeros((STAGES, len(guess)), y0.dtype))
        scale, ahead = scale.including(frozen(y0)), _sdirk.lookahead(equations, t0, start)
        goal, unknown = NewtonGoal(_STAGE_TOLERANCE), jnp.ones((), y0.dtype)
        arguments = equations, t0, start, guess, unknown, scale, goal, ahead
        step, (_, found, *_) = call_fused(_sdirk.solve_step, arguments, {})
        # On an infinite error an adaptive controller tries again; any other fails.
        end = call_fused(_sdirk.Step.corrected_end, (step, equations, t0), {})
        error, y1 = jnp.where(found, step.error(), jnp.inf), jnp.where(found, end, jnp.nan)
        dense, state = {"y1": y1, "stages": step.stages}, (frozen(step.stages[-1]), scale)
        return y1, error, dense, state, diffrax.RESULTS.successful

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> StateVector:
        return terms.vf(t0, y0, args)


class _SemiImplicitEuler(diffrax.Euler):
    """Diffrax's scheme, for forces that also depend on the velocities: q moves first."""

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> tuple:
        n, h = args.n, t1 - t0
        moved = y0.at[:n].add(h * y0[n : 2 * n])
        y1 = moved.at[n:].add(h * terms.vf(t0, moved, args)[n:])
        return y1, None, {"y0": y0, "y1": y1}, None, diffrax.RESULTS.successful


class _Progress(NamedTuple):
    t: Scalar  # from the field's start
    y: StateVector
    attempts: Int[Array, ""]
    status: Int[Array, ""]


class DiffraxStepper(eqx.Module):
    """The counterpart of `StiffStepper`. Each `advance` is one `diffeqsolve`."""

    arrays: tuple  # of the solver and the controller
    others: tuple = eqx.field(static=True)  # their other leaves: Diffrax branches on its floats
    dt: Scalar | None
    max_steps: int = eqx.field(static=True)

    fits_in_a_kernel: ClassVar[bool] = False

    def __init__(
        self,
        solver: Any,
        controller: Any,
        dt: Any,
        spacing: Any,
        jumps: Any,
        sample_times: list[Array],
        tolerance: Any,
        max_steps: int,
    ) -> None:
        solver = _StiffSolver() if solver is None else _for_one_field(solver)
        if controller is None and dt is None:
            if not isinstance(solver, diffrax.AbstractAdaptiveSolver):
                raise ValueError(
                    f"{type(solver).__name__} has no error estimate, so it needs `solver_dt`."
                )
            controller = diffrax.PIDController(rtol=tolerance, atol=tolerance / 100, dtmax=spacing)
        controller = diffrax.ConstantStepSize() if controller is None else controller
        check_type("stepsize_controller", controller, diffrax.AbstractStepSizeController)
        if not isinstance(controller, diffrax.AbstractAdaptiveStepSizeController):
            solver = _with_newtons_method(solver, tolerance)
        elif sample_times:
            jumps = jax.lax.stop_gradient(jnp.concatenate([jumps, *sample_times]))
        if len(jumps):
            if not isinstance(controller, diffrax.AbstractAdaptiveStepSizeController):
                raise ValueError(
                    "Diffrax lands on `jump_ts` only under an adaptive `stepsize_controller`. "
                    "Pass one, or leave out `solver`."
                )
            controller = diffrax.ClipStepSizeController(controller, jump_ts=jumps)
        self.arrays, self.others = eqx.partition((solver, controller), eqx.is_array)
        self.dt, self.max_steps = dt, max_steps

    def equations(self, system: System, t: Scalar, y: StateVector, u: Input) -> _Field:
        def vector_field(t: Scalar, y: StateVector, u: Input) -> StateVector:
            model, u = system(t, u)
            return model.vector_field(t, y, u)

        is_ours = isinstance(self.others[0], _StiffSolver)
        stiff, n = (
            Equations.of(system, t, y, u, has_constant_steps=False) if is_ours else None,
            system(t, u)[0].chain.num_dofs,
        )
        breakdown = Closure(lambda y: breakdown_at(system(t, u)[0].chain, y[:n], False), y)
        return _Field(t, u, n, Closure(vector_field, t, y, u), breakdown, stiff)

    def start(self, field: _Field, y: StateVector) -> _Progress:
        none = jnp.zeros((), np.int32)
        return _Progress(jnp.zeros((), y.dtype), y, none, none)

    def restart(self, field: _Field, solver_state: _Progress) -> _Progress:
        """As in Diffrax, `max_steps` holds for each period."""
        return self.start(field, solver_state.y)._replace(status=solver_state.status)

    def advance(
        self,
        field: _Field,
        solver_state: _Progress,
        ts: Array,
        end: Scalar,
        check: Check | None = None,
    ) -> tuple[_Progress, Array]:
        reverse = functools.partial(_solve, reverse=True)
        return call_fused(_solve, (self, field, solver_state, ts), {}, reverse)


def _for_one_field(solver: Any) -> diffrax.AbstractSolver:
    check_type("solver", solver, diffrax.AbstractSolver)
    if type(solver) is diffrax.SemiImplicitEuler:
        return _SemiImplicitEuler()
    terms = solver.term_structure
    if not isinstance(terms, type):
        raise ValueError(
            f"`solver` must take a single ordinary differential equation; {type(solver).__name__} "
            "takes several terms. Leave `solver` out, or use one such as `Tsit5` or `Kvaerno5`."
        )
    return solver


def _with_newtons_method(solver: Any, tolerance: Any) -> diffrax.AbstractSolver:
    """For constant steps. Diffrax's own iteration needs an adaptive controller.

    It takes its tolerances from that, and relies on it to shorten a step that does not converge.
    """
    finder = getattr(solver, "root_finder", None)
    if finder is None or eqx.is_array_like(finder.rtol):
        return solver
    newton: optx.Newton = optx.Newton(tolerance, tolerance, optx.rms_norm)
    return eqx.tree_at(lambda s: s.root_finder, solver, newton)


def _solve(
    stepper: DiffraxStepper,
    field: _Field,
    solver_state: _Progress,
    ts: Array,
    reverse: bool = False,
) -> tuple[_Progress, Array]:
    solver, controller = eqx.combine(stepper.arrays, stepper.others)
    running = (solver_state.status == Status.RUNNING) & ~jnp.isnan(ts[-1])
    offsets = jnp.where(running, jnp.where(ts < solver_state.t, solver_state.t, ts), solver_state.t)
    ts = field.start + offsets
    lost = lambda t, y, args, **_: ~jnp.all(jnp.isfinite(y))
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, field: field.rate(t, y)),
        solver,
        field.start + solver_state.t,
        ts[-1],
        stepper.dt,
        solver_state.y,
        field,
        saveat=diffrax.SaveAt(ts=ts),
        stepsize_controller=controller,
        adjoint=diffrax.RecursiveCheckpointAdjoint() if reverse else diffrax.ForwardMode(),
        event=diffrax.Event(lost),
        max_steps=stepper.max_steps,
        throw=False,
    )
    attempts = solver_state.attempts + solution.stats["num_steps"].astype(np.int32)
    good = running & (solution.ts == ts) & jnp.all(jnp.isfinite(solution.ys), axis=1)
    breakdowns = jnp.where(good, jax.vmap(frozen(field.breakdown))(frozen(solution.ys)), 0)
    good &= breakdowns == Breakdown.NONE
    good = (jnp.cumsum(~good) == 0) & (attempts <= stepper.max_steps)
    exhausted = (solution.result == diffrax.RESULTS.max_steps_reached) | (
        attempts > stepper.max_steps
    )
    failure = jnp.where(exhausted, Status.OUT_OF_STEPS, Status.DIVERGED)
    breakdown = breakdowns[jnp.argmin(good)]
    failure = jnp.where(breakdown != Breakdown.NONE, Status.BROKEN_DOWN + breakdown, failure)
    status = jnp.where(good[-1] | ~running, solver_state.status, failure).astype(np.int32)
    t = jnp.max(jnp.where(good, offsets, solver_state.t))
    last_good = solution.ys[jnp.sum(good) - 1]  # type: ignore[index]
    y = jnp.where(good[0], last_good, solver_state.y)
    return _Progress(t, y, attempts, status), jnp.where(good[:, None], solution.ys, jnp.nan)
