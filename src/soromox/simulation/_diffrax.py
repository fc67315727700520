"""Rollouts with Diffrax's solvers and step-size controllers."""

import functools
from typing import Any, ClassVar, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from soromox._checks import check_type
from soromox.mechanics._spatial import Scalar
from soromox.native._fuse import fuse_with_reverse
from soromox.simulation import _sdirk
from soromox.simulation._equations import Equations, StateVector
from soromox.simulation._stepping import Scale, Status

__all__ = ["DiffraxStepper"]

_STAGE_TOLERANCE = 1e-9  # of the body's length, under a foreign controller


class _Interpolation(diffrax.AbstractLocalInterpolation):
    t0: Scalar  # type: ignore[misc]
    t1: Scalar  # type: ignore[misc]
    y1: StateVector
    polynomial: Float[Array, "4 state"]

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> StateVector:
        if t1 is not None:
            return self.evaluate(t1) - self.evaluate(t0)
        span = jnp.where(self.t1 == self.t0, 1.0, self.t1 - self.t0)
        return _sdirk.interpolate(self.y1, self.polynomial, (t0 - self.t0) / span)


class _StiffSolver(diffrax.AbstractAdaptiveSolver):
    """Our method, for Diffrax's controllers. It finds its `Equations` in `args`."""

    term_structure: ClassVar = diffrax.ODETerm
    interpolation_cls: ClassVar = _Interpolation

    def order(self, terms: Any) -> int:
        return 4

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> tuple:
        scale = Scale.at(args, y0)
        return jnp.zeros_like(y0[args.n :]), scale._replace(displacement=scale.length)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> tuple:
        guess, scale = solver_state
        scale = scale.including(jax.lax.stop_gradient(y0))
        result = _sdirk.step(
            args, t0, y0, t1 - t0, guess, scale.weights(y0, jnp.array(_STAGE_TOLERANCE))
        )
        # On an infinite error an adaptive controller tries again; any other fails.
        error = jnp.where(result.converged, result.error, jnp.inf)
        y1 = jnp.where(result.converged, result.y, jnp.nan)
        dense = {"y1": y1, "polynomial": result.polynomial}
        return (
            y1,
            error,
            dense,
            (jax.lax.stop_gradient(result.x), scale),
            diffrax.RESULTS.successful,
        )

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> StateVector:
        return terms.vf(t0, y0, args)


class _March(NamedTuple):
    t: Scalar
    y: StateVector
    status: Int[Array, ""]


class DiffraxStepper(eqx.Module):
    """The counterpart of `StiffStepper`. Each `advance` is one `diffeqsolve`."""

    arrays: tuple  # of the solver and the controller
    others: tuple = eqx.field(static=True)  # their other leaves: Diffrax branches on its floats
    dt: Scalar | None
    max_steps: int = eqx.field(static=True)

    def __init__(
        self,
        solver: Any,
        controller: Any,
        dt: Any,
        spacing: Any,
        jumps: Any,
        tolerance: Any,
        max_steps: int,
    ) -> None:
        solver = _StiffSolver() if solver is None else solver
        check_type("solver", solver, diffrax.AbstractSolver)
        if controller is None and dt is None:
            if not isinstance(solver, diffrax.AbstractAdaptiveSolver):
                raise ValueError(
                    f"{type(solver).__name__} has no error estimate, so it needs `solver_dt`."
                )
            controller = diffrax.PIDController(rtol=tolerance, atol=tolerance / 100, dtmax=spacing)
        controller = diffrax.ConstantStepSize() if controller is None else controller
        check_type("stepsize_controller", controller, diffrax.AbstractStepSizeController)
        if len(jumps):
            if not isinstance(controller, diffrax.AbstractAdaptiveStepSizeController):
                raise ValueError(
                    "Diffrax lands on `jump_ts` only under an adaptive `stepsize_controller`. "
                    "Pass one, or leave out `solver`."
                )
            controller = diffrax.ClipStepSizeController(controller, jump_ts=jumps)
        self.arrays, self.others = eqx.partition((solver, controller), eqx.is_array)
        self.dt, self.max_steps = dt, max_steps

    def start(self, equations: Equations, t: Scalar, y: StateVector) -> _March:
        return _March(t, y, jnp.zeros((), jnp.int32))

    def restart(self, march: _March, t: Scalar) -> _March:
        return march._replace(t=t)

    def advance(
        self, equations: Equations, march: _March, ts: Array, end: Scalar
    ) -> tuple[_March, Array]:
        return _solve_both_ways(self, equations, march, ts)


def _solve(
    stepper: DiffraxStepper, equations: Equations, march: _March, ts: Array, reverse: bool = False
) -> tuple[_March, Array]:
    solver, controller = eqx.combine(stepper.arrays, stepper.others)
    running = march.status == Status.RUNNING
    ts = jnp.where(running, jnp.maximum(ts, march.t), march.t)
    lost = lambda t, y, args, **_: ~jnp.all(jnp.isfinite(y))
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, equations: equations.vector_field(t, y)),
        solver,
        march.t,
        ts[-1],
        stepper.dt,
        march.y,
        equations,
        saveat=diffrax.SaveAt(ts=ts),
        stepsize_controller=controller,
        adjoint=diffrax.RecursiveCheckpointAdjoint() if reverse else diffrax.ForwardMode(),
        event=diffrax.Event(lost),
        max_steps=stepper.max_steps,
        throw=False,
    )
    good = running & (solution.ts == ts) & jnp.all(jnp.isfinite(solution.ys), axis=1)
    good = jnp.cumsum(~good) == 0
    exhausted = solution.result == diffrax.RESULTS.max_steps_reached
    status = jnp.where(
        good[-1] | ~running,
        march.status,
        jnp.where(exhausted, Status.OUT_OF_STEPS, Status.DIVERGED),
    )
    t, y = jnp.max(jnp.where(good, ts, march.t)), jnp.where(good[-1], solution.ys[-1], march.y)  # type: ignore[index]
    return _March(t, y, status.astype(jnp.int32)), jnp.where(good[:, None], solution.ys, jnp.nan)


_solve_both_ways = fuse_with_reverse(_solve, functools.partial(_solve, reverse=True))
