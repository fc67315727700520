"""The linear equations of a stage's derivative, solved with Newton's matrix as a preconditioner.

The method is Orthomin (Vinsome 1976): each direction is the preconditioned residual, made
orthogonal in its effect to the last few, and each step makes that residual as small as it can be.
That can stall. A step of Newton's own iteration then gets it going again.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from soromox.mechanics.interface import Scalar, Unknowns
from soromox.simulation.solver._scale import norm

__all__ = ["Solution", "solve"]

_MEMORY = 2
_STALLED = 0.1  # the cosine between a direction's effect and the residual


class Solution(NamedTuple):
    x: Unknowns
    residual: Unknowns  # preconditioned, so that x + residual is better still
    byproduct: PyTree  # at x

    def plus(self, factor: Scalar, other: "Solution") -> "Solution":
        return jax.tree.map(lambda a, b: a + factor * b, self, other)


class _Search(NamedTuple):
    best: Solution
    directions: tuple[Solution, ...]  # each with its effect on the residual, of norm 1 or 0
    count: Int[Array, ""]  # type: ignore[assignment]
    converged: Bool[Array, ""]


def solve(
    evaluate: Callable[[Unknowns, Scalar], tuple[Unknowns, PyTree]],
    guess: Unknowns,
    byproduct: PyTree,
    weights: Unknowns,
    tolerance: Scalar,
    max_iterations: Int[Array, ""],
) -> tuple[Solution, Bool[Array, ""]]:
    """The solution of J x = b, and whether its residual is under `tolerance` times its size.

    `evaluate(x, share)` gives W⁻¹ (share b − J x), and a linear function of x like `byproduct`.
    """
    weights = weights * (1 / jnp.max(weights))
    inner = lambda a, b: jnp.sum((weights * a.residual) * (weights * b.residual))

    def iterate(old: _Search) -> _Search:
        first = old.count == 0
        length = jnp.where(first, 1.0, norm(weights * old.best.residual))
        x = old.best.residual * (1 / jnp.where(length > 0, length, 1.0))
        tried = direction = Solution(x, *evaluate(x, first.astype(x.dtype)))
        for earlier in old.directions:
            direction = direction.plus(-inner(direction, earlier), earlier)
        effect = jnp.sqrt(inner(direction, direction))
        usable = ~first & (effect > 0)
        direction = jax.tree.map(lambda a: a * jnp.where(usable, 1 / effect, 0.0), direction)
        gain = inner(old.best, direction)
        is_plain = first | (jnp.abs(gain) < _STALLED * length)
        best = old.best._replace(residual=jnp.where(first, 0.0, old.best.residual))
        best = best.plus(jnp.where(is_plain, length, 0.0), tried)
        best = best.plus(jnp.where(is_plain, 0.0, -gain), direction)
        converged = norm(weights * best.residual) <= tolerance * norm(weights * best.x)
        return _Search(best, (direction, *old.directions[:-1]), old.count + 1, converged)

    def is_running(search: _Search) -> Bool[Array, ""]:
        finite = jnp.isfinite(jnp.sum(search.best.residual))
        return ~search.converged & finite & (search.count < max_iterations)

    none = jax.tree.map(jnp.zeros_like, Solution(guess, guess, byproduct))
    count, no = jnp.zeros((), np.int32), jnp.array(False)
    start = _Search(none._replace(residual=guess), (none,) * _MEMORY, count, no)
    found = jax.lax.while_loop(is_running, iterate, start)
    return found.best, found.converged
