"""What the two modes of differentiating a rollout share.

Steps that resolve a motion need not resolve its derivative. A rod at rest takes long steps, though
a change of its input would make it ring. So under error control a derivative has an error estimate
of its own, and shortens the steps that fail it. With constant steps, it is the exact derivative of
those steps.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from soromox.mechanics.interface import Costly, Scalar, StateVector, Unknowns
from soromox.simulation.solver._equations import Equations
from soromox.simulation.solver._jumps import effect_of_timing
from soromox.simulation.solver._roughness import touches_calmly
from soromox.simulation.solver._scale import Scale, rounding
from soromox.simulation.solver._sdirk import Stage, Step
from soromox.simulation.solver._solver_state import SolverState
from soromox.simulation.solver._stepping import StepControl

__all__ = [
    "Accuracy",
    "Arguments",
    "Rebuild",
    "stage_residual",
    "step_end",
    "unless_skipped",
]

# On the tolerance, as the estimates are of an order below the steps: without damping, and with.
_ERROR_FACTORS = 1.5, 10.0
_FREE_STEPS = 30  # whose errors may pile up before that factor falls
_SOLVE_SHARE = 0.5  # of the tolerance, that a linear solve may leave with contact
_LOOSEST_SOLVE = 1e-3  # At 2e-3, the gradients of a swinging rod were twice as far off.
_EXACT_SHARE = 1e-4  # the same with constant steps


class Arguments(NamedTuple):
    """The arguments of the function that integrates through the saved times `ts`."""

    control: StepControl
    equations: Equations
    solver: SolverState
    ts: Float[Array, " times"]
    end: Scalar

    def for_derivatives(self) -> "Arguments":
        """With the finer step control of a derivative, and with methods that the adjoint suits."""
        control = dataclasses.replace(self.control, is_differentiated=True)
        if (method := self.solver.method) is not None:
            method = dataclasses.replace(method, is_trapezoidal=False)
        return self._replace(control=control, solver=self.solver._replace(method=method))


Rebuild = Callable[[list], Arguments]  # makes them from the arrays that are varied


def stage_residual(rebuild: Rebuild, t: Scalar, gamma_h: Scalar, lookahead: Costly) -> Callable:
    """(arrays, state, unknowns) -> (residual, Newton's matrix)."""

    def residual(xs: list, y: StateVector, x: Unknowns) -> tuple:
        return Arguments(*rebuild(xs)).equations.linearize(t, y, x, gamma_h, lookahead)[:2]

    return residual


def unless_skipped(stage: Stage, step: Step, f: Callable, carry: PyTree) -> PyTree:
    """`f(carry)`, or the carry as it is for a row that the step's method does not solve."""
    return f(carry) if step.method is None else jax.lax.cond(stage.is_stage, f, lambda x: x, carry)


def step_end(rebuild: Rebuild, xs: list, t: Scalar, step: Step) -> StateVector:
    """The end of the step from t, with all that depends there on the arrays that are varied."""
    equations = Arguments(*rebuild(xs)).equations
    end = step.corrected_end(equations, t)
    return end + effect_of_timing(equations, t, step) if equations.has_pieces else end


class Accuracy(NamedTuple):
    """How accurate a derivative has to be. `scale` is the size of the whole motion."""

    control: StepControl
    equations: Equations
    scale: Scale

    @property
    def weights(self) -> Unknowns:
        """Weights for [q, z], such that the whole motion has a norm of about 1."""
        per_metre = self.scale.body.motion_per_unit / self.scale.displacement
        return jnp.concatenate([per_metre, 1 / self.scale.state_sizes()])

    def tolerance(self, h: Scalar, now: Scale, growth: Scalar | float = 1.0) -> Scalar:
        """The allowed error of a step of h, relative to the size of the derivative.

        A vibration that the step only just resolves lasts for about h / retardation steps. An
        impact can amplify any error. `now` is the scale at that step, which tells of its contact.

        If the derivative is about to grow by the factor `growth`, its errors so far count for less.
        That is only a guess, so it never allows more than a well-damped motion may always have.
        """
        tolerance = self.control.tolerance_at(self.equations, self.scale, touches_calmly(now))
        retardation = jnp.nan_to_num(self.scale.body.retardation, posinf=0.0)  # without springs
        factor = _ERROR_FACTORS[1] * _FREE_STEPS * retardation / h * self.equations.is_smooth
        factor = jnp.maximum(factor, _ERROR_FACTORS[0])
        if not self.equations.has_contact:
            factor *= growth
        return jnp.minimum(factor, _ERROR_FACTORS[1]) * tolerance + 20 * rounding(tolerance)

    def solve_tolerance(self, h: Scalar, now: Scale) -> Scalar:
        """The relative error that the linear solve of a stage may leave.

        Without contact it is alike in all stages, so their large weights do not magnify it.
        """
        if self.control.adaptive and not self.equations.has_contact:
            return jnp.clip(self.tolerance(h, now), 1e-11, _LOOSEST_SOLVE)
        share = _SOLVE_SHARE if self.control.adaptive else _EXACT_SHARE
        tolerance = self.control.tolerance
        if self.control.adaptive:
            tolerance = self.control.tolerance_at(self.equations, self.scale)
        tolerance = jnp.minimum(tolerance, 1e-4)
        return jnp.maximum(share * tolerance, 1e-11) + 20 * rounding(tolerance)

    def max_iterations(self, is_needed: Array) -> Int[Array, ""]:
        """Under error control, a shorter step is the quicker cure for a slow solve."""
        return jnp.where(is_needed, 12 if self.control.adaptive else 200, 0).astype(np.int32)

    def stage_weights(self, gamma_h: Scalar) -> Unknowns:
        """Weights for the unknowns of a stage."""
        n, weights = len(self.scale.origin), self.weights
        return jnp.concatenate([gamma_h * weights[:n], weights[n:]])
