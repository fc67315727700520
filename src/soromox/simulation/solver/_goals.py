"""How well Newton's method has to solve the stages of a step."""

import jax.numpy as jnp

from soromox.mechanics.interface import Scalar
from soromox.native.interface import choose
from soromox.simulation.solver._equations import Equations
from soromox.simulation.solver._newton import FURTHER_ITERATIONS, NewtonGoal
from soromox.simulation.solver._solver_state import SolverState
from soromox.simulation.solver._tableau import Kind, Method

__all__ = [
    "expected_contraction",
    "goal_of_constant_step",
    "goal_of_controlled_step",
    "goal_with_contact",
]

_CONSTANT_STEP_REDUCTION = 100  # times the tolerance
_TIGHT, _MANY_ITERATIONS = 1e-6, 50  # Newton's method may need so many for a tolerance below that
_NEWTON_SHARE = 0.003  # of the error that a step may make
# The same for a derivative of a tumbling body. A thin rod's spin about its own axis has next to no
# inertia, and magnifies what the iteration leaves. At the usual value a derivative was 5 % off.
_SPIN_NEWTON_SHARE = 3e-5
_ROUGH_NEWTON_SHARE = 0.1  # where forces have kinks, whose errors are far larger anyway
# Newton's method may leave more in free steps, which are few, and each near the tolerance anyway.
_FREE_NEWTON_SHARE, _FREE_DAMPING_SHARE = 0.01, 0.03

# The rest are for contact. The next two are multiples of the tolerance: with constant steps, and
# under error control.
# Newton's method may leave so much of a step's motion, which is about the error of order 2 itself.
_LOW_ORDER_ERRORS = 10, 3
_FORCE_ERRORS = 1000, 100  # and so much of the forces of contact
# Under error control, a greater tolerance than this loosens the iteration no further. What that
# leaves would pass for errors of the steps: at 0.01, a catheter took five times as many.
_LOOSEST = 2e-4
# The `inner_fraction` with constant steps, and under error control. What the inner solve leaves is
# unseen by the steps, and piles up in a slender rod: at 0.3, one that rubs on itself was 2 % off.
_INNER_FRACTIONS = 0.3, 0.03
_JUMP_ERROR = 0.5  # of the tolerance, which it may leave where a force jumps
# It must reduce the error of a guess by this multiple of the tolerance, which is 0.03 by default.
_LOW_ORDER_REDUCTION, _ENOUGH_REDUCTION = 300, 0.03
_NEGLIGIBLE = 0.1  # of the error that it may leave; a guess that is so good needs no reduction
# Of the creep speed. Only a stage that is solved so well shows a derivative what sticks and slips.
_CREEP_ERROR = 0.02


def goal_of_constant_step(equations: Equations, tolerance: Scalar) -> NewtonGoal:
    """For order 4."""
    # A step that is split makes the result jump, which stops a planner's search.
    persists = equations.is_smooth & (tolerance < _TIGHT)
    iterations = jnp.where(persists, _MANY_ITERATIONS, FURTHER_ITERATIONS)
    return NewtonGoal(_NEWTON_SHARE * tolerance, _CONSTANT_STEP_REDUCTION * tolerance, iterations)


def goal_of_controlled_step(
    equations: Equations, tolerance: Scalar, is_free: bool, is_differentiated: bool
) -> NewtonGoal:
    """For order 4, in a step that has that tolerance. Only its errors limit one that `is_free`."""
    if is_free and not equations.tumbles:
        return NewtonGoal(_FREE_NEWTON_SHARE * tolerance, damping_share=_FREE_DAMPING_SHARE)
    share = _NEWTON_SHARE if equations.is_smooth or is_differentiated else _ROUGH_NEWTON_SHARE
    if is_differentiated and equations.tumbles and equations.is_smooth:
        share = _SPIN_NEWTON_SHARE
    return NewtonGoal(share * tolerance)


def goal_with_contact(
    usual: NewtonGoal,
    method: Method | None,
    tolerance: Scalar,
    is_adaptive: bool,
    is_differentiated: bool,
) -> NewtonGoal:
    """What Newton's method has to reach, in the place of the `usual` goal for order 4."""
    usual = usual._replace(relaxes=not is_adaptive)  # Error control shortens the step instead.
    if is_differentiated:
        return usual._replace(creep_error=_CREEP_ERROR, contact_error=tolerance)
    if is_adaptive:
        tolerance = jnp.minimum(tolerance, _LOOSEST)
    goal = usual._replace(
        discounts_ripples=True,
        contact_error=_FORCE_ERRORS[is_adaptive] * tolerance,
        jump_tolerance=_JUMP_ERROR * tolerance,
    )
    if method is None:
        return goal
    of_low_order = goal._replace(
        tolerance=_LOW_ORDER_ERRORS[is_adaptive] * tolerance,
        reduction=_LOW_ORDER_REDUCTION * tolerance,
        enough_reduction=_ENOUGH_REDUCTION,
        negligible=_NEGLIGIBLE,
        inner_fraction=_INNER_FRACTIONS[is_adaptive],
    )
    return choose(method.kind == Kind.FOURTH_ORDER, goal, of_low_order)


def expected_contraction(solver: SolverState, h: Scalar) -> Scalar:
    """The contraction of Newton's method to expect in a step of h.

    It is assumed to grow with each step, until a stage measures it again. The first stage then
    seldom needs a second iteration only to measure it.
    """
    lengthening = jnp.maximum(h / solver.last, 1.0)
    growth = (
        3 if solver.method is None else jnp.where(solver.method.kind == Kind.FOURTH_ORDER, 3, 1.1)
    )
    return jnp.minimum(growth * jnp.maximum(solver.contraction, 1e-4) * lengthening**2, 1.0)
