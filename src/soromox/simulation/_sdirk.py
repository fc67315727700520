"""One step of the stiff solver.

Each stage is solved by Newton's method, with one matrix for the whole step, and is differentiated
by the implicit function theorem.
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
from soromox.simulation._tableau import GAMMA, tableau

__all__ = ["Step", "interpolate", "norm", "step"]

_MAX_ITERATIONS = 12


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
    """From t to t + h. A stage is solved once `norm(weights × error in [q, z])` is under 1."""
    n, gh, method = equations.n, GAMMA * h, tableau()
    frozen = jax.lax.stop_gradient
    fixed = jax.tree.map(lambda x: frozen(x) if eqx.is_array(x) else x, equations)
    # The last stage stays just short of the step's end, where an input may jump.
    times = (
        t
        + method.c * h
        - (np.arange(5) == 4) * (1e-9 * h + 4 * jnp.finfo(y.dtype).eps * jnp.abs(t + h))
    )
    halfway = y.at[:n].add(h / 2 * y[n : 2 * n])
    factors = fixed.factorize(frozen(times[3]), frozen(halfway), frozen(gh))
    weights = frozen(
        weights * jnp.concatenate([jnp.full(n, gh**2), jnp.full(len(weights) - n, gh)])
    )
    weights = fixed.sharpened(factors, weights)

    def stage(carry: tuple, row: tuple) -> tuple:
        rates, contraction, converged = carry
        index, time, a, predict, influence = row
        base = y + h * (a @ rates)
        start = frozen(predict[0] * guess + predict[1:] @ rates[:, n:])
        hints = _Hints(factors, start, influence * weights, contraction, converged)
        x, contraction, converged = _solve_stage(_Stage(equations, time, base, gh), hints)
        rates = jnp.where(
            index == np.arange(5)[:, None], equations.implicit_rate(base, gh, x), rates
        )
        return (rates, frozen(contraction), converged), None

    # What Newton's method leaves in a stage reaches the result in proportion to its weight.
    influences = np.abs(method.b) / np.abs(method.b).max()
    first = jnp.zeros((5, len(y)), y.dtype), jnp.ones((), y.dtype), fixed.allows(factors, h)
    (rates, _, converged), _ = jax.lax.scan(
        stage, first, (np.arange(5), times, method.a, method.predict, influences)
    )
    return Step(
        y + h * (method.b @ rates),
        rates[-1, n:],
        h * (method.error @ rates),
        h * (method.dense @ rates),
        converged,
    )


class _Stage(NamedTuple):
    equations: Equations
    t: Scalar
    base: StateVector
    gh: Scalar

    def residual(self, x: Unknowns) -> Unknowns:
        return self.equations.residual(self.t, self.base, self.gh, x)


class _Hints(NamedTuple):
    """What helps to find a stage but does not change it."""

    factors: PyTree
    start: Unknowns
    weights: Unknowns
    contraction: Scalar  # in the last stage: the error left by a correction, over that correction
    hopeful: Bool[Array, ""]  # false once a stage of this step has failed


@eqx.filter_custom_jvp
def _solve_stage(problem: _Stage, hints: _Hints) -> tuple[Unknowns, Scalar, Bool[Array, ""]]:
    equations = problem.equations
    # Stiff forces can switch on between two stages, so the last rate says less about the next.
    optimism = 0.05 if equations.is_stiff else 1e-3

    def iterate(state: tuple) -> tuple:
        x, last, contraction, count, _, _ = state
        correction = equations.solve(hints.factors, problem.residual(x))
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
        jnp.array(False),
        hints.hopeful,
    )
    x, _, contraction, _, solved, _ = jax.lax.while_loop(lambda state: state[-1], iterate, first)
    return x, contraction, solved


@_solve_stage.def_jvp
def _solve_stage_jvp(primals: tuple, tangents: tuple) -> tuple:
    problem, hints = primals
    equations, solution = problem.equations, _solve_stage(problem, hints)
    x = solution[0]
    _, change = eqx.filter_jvp(lambda problem: problem.residual(x), (problem,), tangents[:1])
    slope = lambda dx: jax.jvp(problem.residual, (x,), (dx,))[1]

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
