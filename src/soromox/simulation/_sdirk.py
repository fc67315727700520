"""One step of the stiff solver.

The method is the L-stable SDIRK of order 4, with an embedded one of order 3, of Hairer and Wanner
(Solving Ordinary Differential Equations II, table IV.6.5). Each stage is solved by Newton's method,
with one matrix for the whole step, and is differentiated by the implicit function theorem.
"""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from soromox.mechanics._spatial import Scalar
from soromox.simulation._equations import Equations, StateVector, Unknowns

__all__ = ["Step", "interpolate", "norm", "step"]

_GAMMA = 1 / 4
_A = np.array(
    [
        [0, 0, 0, 0, 0],
        [1 / 2, 0, 0, 0, 0],
        [17 / 50, -1 / 25, 0, 0, 0],
        [371 / 1360, -137 / 2720, 15 / 544, 0, 0],
        [25 / 24, -49 / 48, 125 / 16, -85 / 12, 0],
    ]
)
_FULL = _A + _GAMMA * np.eye(5)
_B, _C = _FULL[-1], _FULL.sum(axis=1)
_ERROR = _B - np.array([59 / 48, -17 / 96, 225 / 32, -85 / 12, 0])
_MAX_ITERATIONS = 12
# The continuous extension, of order 3: rows for θ, θ², θ³ and θ⁴.
_DENSE = np.array(
    [
        [11 / 3, 11 / 2, -125 / 18, 0, -11 / 9],
        [-463 / 72, -385 / 16, 20125 / 432, -85 / 4, 557 / 108],
        [217 / 36, 661 / 24, -8875 / 216, 85 / 6, -359 / 54],
        [-20 / 9, -10, 250 / 27, 0, 80 / 27],
    ]
)
# What Newton's method leaves in a stage reaches the result in proportion to that stage's weight.
_INFLUENCE = np.abs(_B) / np.abs(_B).max()


def _predictors() -> Float[np.ndarray, "5 6"]:
    """Each stage's guess, from the step's start and the stages before, to the highest order."""
    terms = np.column_stack([np.eye(4)[0], np.stack([np.ones(5), _C, _C**2, _FULL @ _C])])
    weights = np.zeros((5, 6))
    for known in range(1, 6):
        weights[known - 1, :known] = np.linalg.pinv(terms[:known, :known]) @ terms[:known, known]
    return weights


_PREDICT = _predictors()


class Step(NamedTuple):
    y: StateVector
    x: Unknowns  # at its end
    error: StateVector
    polynomial: Float[Array, "4 state"]  # for `interpolate`
    converged: Bool[Array, ""]


def norm(x: Array) -> Scalar:
    return jnp.sqrt(jnp.sum(x * x))


def interpolate(
    y_end: StateVector, polynomial: Float[Array, "4 state"], theta: Scalar
) -> StateVector:
    """The state at the fraction θ of a step."""
    return y_end + jnp.stack([theta**k - 1 for k in (1, 2, 3, 4)]) @ polynomial


def step(
    equations: Equations, t: Scalar, y: StateVector, h: Scalar, guess: Unknowns, weights: Unknowns
) -> Step:
    """From t to t + h. A stage is solved once the `norm` of `weights` × the error in [q, z] is under 1."""
    n, gh = equations.n, _GAMMA * h
    frozen = jax.lax.stop_gradient
    fixed = jax.tree.map(lambda x: frozen(x) if eqx.is_array(x) else x, equations)
    # The last stage stays just short of the step's end, where an input may jump.
    times = t + _C * h - (_C == _C[-1]) * (1e-9 * h + 4 * jnp.finfo(y.dtype).eps * jnp.abs(t + h))
    halfway = y.at[:n].add(h / 2 * y[n : 2 * n])
    factors = fixed.factorize(frozen(times[3]), frozen(halfway), frozen(gh))
    weights = frozen(
        weights * jnp.concatenate([jnp.full(n, gh**2), jnp.full(len(weights) - n, gh)])
    )

    def stage(carry: tuple, row: tuple) -> tuple:
        rates, contraction, converged = carry
        index, time, a, predict, influence = row
        base = y + h * (a @ rates)
        start = frozen(predict[0] * guess + predict[1:] @ rates[:, n:])
        hints = _Hints(factors, start, influence * weights, contraction, converged)
        x, contraction, converged = _solve_stage((equations, time, base, gh), hints)
        rates = jnp.where(
            index == np.arange(5)[:, None], equations.implicit_rate(base, gh, x), rates
        )
        return (rates, frozen(contraction), converged), None

    first = jnp.zeros((5, len(y)), y.dtype), jnp.ones((), y.dtype), jnp.array(True)
    (rates, _, converged), _ = jax.lax.scan(
        stage, first, (np.arange(5), times, _A, _PREDICT, _INFLUENCE)
    )
    return Step(
        y + h * (_B @ rates), rates[-1, n:], h * (_ERROR @ rates), h * (_DENSE @ rates), converged
    )


class _Hints(NamedTuple):
    """What helps to find a stage but does not change it."""

    factors: PyTree
    start: Unknowns
    weights: Unknowns
    contraction: (
        Scalar  # the error left after a correction, over that correction, in the last stage
    )
    hopeful: Bool[Array, ""]  # false once a stage of this step has failed


@eqx.filter_custom_jvp
def _solve_stage(problem: tuple, hints: _Hints) -> tuple[Unknowns, Scalar, Bool[Array, ""]]:
    equations = problem[0]
    # Stiff forces can switch on between two stages, so the last rate says less about the next.
    optimism = 0.05 if equations.is_stiff else 1e-3

    def iterate(state: tuple) -> tuple:
        x, last, contraction, count, _, _ = state
        correction = equations.solve(hints.factors, Equations.residual(*problem, x))
        size = norm(hints.weights * correction)
        ratio = size / last
        contraction = jnp.where(
            count > 0, jnp.where(ratio < 0.5, ratio / (1 - ratio), 1.0), contraction
        )
        solved = size * jnp.maximum(contraction, optimism) <= 1
        going = (
            ~solved
            & jnp.isfinite(size)
            & ((count < 2) | (ratio < 0.9))
            & (count + 1 < _MAX_ITERATIONS)
        )
        return x - correction, size, contraction, count + 1, solved, going

    first = (
        hints.start,
        jnp.ones_like(hints.contraction),
        hints.contraction,
        0,
        False,
        hints.hopeful,
    )
    x, _, contraction, _, solved, _ = jax.lax.while_loop(lambda state: state[-1], iterate, first)
    return x, contraction, solved


@_solve_stage.def_jvp
def _solve_stage_jvp(primals: tuple, tangents: tuple) -> tuple:
    problem, hints = primals
    equations, solution = problem[0], _solve_stage(problem, hints)
    x = solution[0]
    _, change = eqx.filter_jvp(
        lambda problem: Equations.residual(*problem, x), (problem,), tangents[:1]
    )
    slope = lambda dx: jax.jvp(functools.partial(Equations.residual, *problem), (x,), (dx,))[1]

    def refine(transposed: bool, product: PyTree, b: Unknowns) -> Unknowns:
        """The same iteration as Newton's, on the exact linear equations."""

        def iterate(state: tuple) -> tuple:
            dx, count, _ = state
            correction = equations.solve(hints.factors, b - product(dx), transposed)
            settled = norm(hints.weights * correction) <= precision * norm(hints.weights * dx)
            return (
                dx + correction,
                count + 1,
                hints.hopeful & ~settled & (count < 2 * _MAX_ITERATIONS),
            )

        precision = max(1e-7, 100 * jnp.finfo(b.dtype).eps)
        return jax.lax.while_loop(
            lambda state: state[-1],
            iterate,
            (equations.solve(hints.factors, b, transposed), 0, solution[2]),
        )[0]

    if change is None:
        return solution, (None, None, None)
    dx = jax.lax.custom_linear_solve(
        slope, -change, functools.partial(refine, False), functools.partial(refine, True)
    )
    return solution, (dx, None, None)
