"""Iterative LQR within bounds (Tassa, Mansard and Todorov 2014).

An iteration expands the model to first order and the costs to second order about a path. The
Riccati recursion then gives a change of each input, and a feedback gain. Four shares of that change
are tried side by side on the SIMD lanes, and the cheapest path is kept.

A user's cost need not be convex. Levenberg–Marquardt damping, which penalises the change of the
inputs, is raised until the recursion finds a minimum at every step.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from soromox.analysis._descent import least_in_box
from soromox.mechanics._model import StateVector
from soromox.mechanics._spatial import Scalar
from soromox.native._loops import map_over
from soromox.native._trees import choose, row
from soromox.planning._problem import Inputs, Path, Policy, Problem
from soromox.simulation import SystemState
from soromox.systems._input_ranges import Bounds
from soromox.systems._statics._balance import diagonal, precision

__all__ = ["Search", "improve"]

_LEAST_DAMPING, _MOST_DAMPING, _DAMPING_FACTOR = 1e-4, 1e10, 4.0
_PATIENCE = 12  # iterations in a row that gain nothing, after which the search gives up


class _Quadratic(NamedTuple):
    gradient: Float[Array, " n"]
    hessian: Float[Array, "n n"]


class _Expansion(NamedTuple):
    """Of one step, by z = [y, u]."""

    dynamics: Float[Array, "z state"]  # [A, B] transposed
    cost: _Quadratic
    curvature: Float[Array, " channels"]  # the size of the cost's second derivative by each input


class _Proposal(NamedTuple):
    changes: Inputs
    gains: Float[Array, "steps channels state"]
    promised: Scalar  # the fall in cost that the expansion predicts; NaN if it has no minimum
    damping: Scalar


class Search(NamedTuple):
    path: Path
    proposal: _Proposal
    first_cost: Scalar
    iterations: Int[Array, ""]
    fruitless: Int[Array, ""]  # how many of the latest iterations have gained nothing
    converged: Bool[Array, ""]

    @property
    def failed(self) -> Bool[Array, ""]:
        """Whether no path could be simulated, or a derivative is not finite."""
        return ~jnp.isfinite(self.path.cost + self.proposal.promised)


def improve(
    problem: Problem,
    t: Scalar,
    y: StateVector,
    guess: Policy,
    alternative: Inputs,
    damping: Scalar,
    iterations: ArrayLike,
    tolerance: ArrayLike,
) -> Search:
    """Iterate from the guess, or from the `alternative` inputs if those are cheaper.

    The search has converged when the least damping promises less than `tolerance` of the cost.
    """

    def negligible(search: Search) -> Scalar:
        # A cost that falls to zero has converged when only rounding of its first value is left.
        size = jnp.abs(search.path.cost)
        return tolerance * size + precision(1) * (search.first_cost - search.path.cost)

    def propose(search: Search) -> Search:
        proposal = _propose(problem, t, search.path, search.proposal.damping, negligible(search))
        is_still = jnp.abs(proposal.changes) <= precision(1 / 2) * jnp.abs(search.path.us).max(0)
        is_still = is_still.all() & (proposal.damping == 0) & jnp.isfinite(proposal.promised)
        converged = (proposal.promised <= negligible(search)) | is_still
        return search._replace(proposal=proposal, converged=converged)

    def try_out(search: Search) -> Search:
        # The first round only simulates the guess: with all, half and none of its feedback.
        is_first, old, proposal = search.iterations < 0, search.path, search.proposal
        shares = jnp.where(is_first, np.array([0, 0, 0, 1.0]), np.array([1, 0.5, 0.2, 0.05]))
        feedback = jnp.where(is_first, np.array([1, 0.5, 0, 0]), 1.0)

        def follow(option: tuple[Scalar, Scalar]) -> Path:
            share, feedback = option
            gains = jax.lax.map(lambda gain: feedback * gain, proposal.gains)
            return problem.follow(t, y, Policy(old.us + share * proposal.changes, old.ys, gains))

        paths = map_over(follow, (shares, feedback))
        best = jnp.argmin(paths.cost).astype(np.int32)
        path = choose(is_first | (paths.cost.min() < old.cost), row(paths, best), old)
        is_fruitful = is_first | (old.cost - path.cost > negligible(search))
        damping = jnp.where(best == 0, _lowered(proposal.damping), proposal.damping)
        damping = jnp.where(is_fruitful & (best < 3), damping, _raised(proposal.damping))
        return search._replace(
            path=path,
            proposal=proposal._replace(damping=jnp.where(is_first, proposal.damping, damping)),
            first_cost=jnp.where(is_first, path.cost, search.first_cost),
            iterations=search.iterations + 1,
            fruitless=jnp.where(is_fruitful, 0, search.fruitless + 1),
        )

    def may_go_on(search: Search) -> Bool[Array, ""]:
        return (search.iterations < iterations) & (search.fruitless < _PATIENCE) & ~search.failed

    def iterate(search: Search) -> Search:
        search = try_out(search)
        return jax.lax.cond(may_go_on(search), propose, lambda search: search, search)

    zero, none = jnp.zeros_like(t), jnp.zeros((), np.int32)
    us, ys, gains = guess
    if ys is None or gains is None:
        ys, gains = jnp.zeros((len(us), len(y))), jnp.zeros((*us.shape, len(y)))
    path, proposal = Path(us, ys, y, zero), _Proposal(alternative - us, gains, zero, damping)
    first = Search(path, proposal, zero, none - 1, none, jnp.array(False))
    return jax.lax.while_loop(lambda search: may_go_on(search) & ~search.converged, iterate, first)


def _raised(damping: Scalar) -> Scalar:
    return jnp.clip(_DAMPING_FACTOR * damping, _LEAST_DAMPING, _MOST_DAMPING)


def _lowered(damping: Scalar) -> Scalar:
    return jnp.where(damping > _LEAST_DAMPING, damping / _DAMPING_FACTOR, 0.0)


def _propose(
    problem: Problem, t: Scalar, path: Path, damping: Scalar, negligible: Scalar
) -> _Proposal:
    """With the least damping, from this one on, under which the expansion has a minimum."""
    ts, n = problem.times(t, len(path.us)), problem.model.robot.num_dofs
    final = _second_order(lambda y: problem.final(ts[-1], y), path.end, n)
    steps = jax.lax.map(lambda at: _expand(problem, *at), (ts[:-1], path.ys, path.us))
    last_B = steps.dynamics[-1, len(path.end) :]
    curvature = steps.curvature.max(axis=0) + jnp.abs(jnp.sum(last_B @ final.hessian * last_B, 1))
    weights = jnp.where(curvature > 0, curvature, 1.0)

    def attempt(carry: tuple) -> tuple:
        _, damping, is_least, _ = carry
        found = _riccati(steps, final, path.us, problem.bounds, damping * weights)
        proposal, is_least = _Proposal(*found, damping), is_least | (damping == 0)
        has_no_minimum = jnp.isnan(proposal.promised) & (damping < _MOST_DAMPING)
        # A small promise says that the path is optimal only if less damping is not possible.
        is_held_back = (proposal.promised <= negligible) & ~is_least
        following = jnp.where(has_no_minimum, _raised(damping), 0.0)
        return proposal, following, is_least, has_no_minimum | is_held_back

    gains = jnp.zeros((*path.us.shape, len(path.end)))
    blank = _Proposal(jnp.zeros_like(path.us), gains, damping, damping)
    first = blank, damping, jnp.array(False), jnp.array(True)
    return jax.lax.while_loop(lambda carry: carry[-1], attempt, first)[0]


def _expand(problem: Problem, t: Scalar, y: StateVector, u: Array) -> _Expansion:
    A, B = problem.model.linearize(SystemState(t, y), u)
    of_both = lambda z: problem.running(t, z[: len(y)], z[len(y) :])
    cost = _second_order(of_both, jnp.concatenate([y, u]), problem.model.robot.num_dofs)
    through_state = jnp.sum(B * (cost.hessian[: len(y), : len(y)] @ B), axis=0)
    curvature = jnp.abs(diagonal(cost.hessian)[len(y) :]) + jnp.abs(through_state)
    return _Expansion(jnp.vstack([A.T, B.T]), cost, curvature)


def _second_order(f: Callable, z: Array, num_dofs: int) -> _Quadratic:
    """The derivatives by q are taken apart from the others, which need no kinematics."""
    parts = jnp.split(z, [num_dofs])
    gradient = lambda *parts: jnp.concatenate(
        jax.grad(lambda parts: f(jnp.concatenate(parts)))(parts)
    )

    def rows(of_part: Callable, at: Array) -> Array:
        if not len(at):
            return jnp.zeros((0, len(z)))
        return map_over(lambda change: jax.jvp(of_part, (at,), (change,))[1], jnp.eye(len(at)))

    by_q = rows(lambda q: gradient(q, parts[1]), parts[0])
    by_others = rows(lambda others: gradient(parts[0], others), parts[1])
    return _Quadratic(gradient(*parts), jnp.vstack([by_q, by_others]))


def _riccati(
    steps: _Expansion, final: _Quadratic, us: Inputs, bounds: Bounds, damping: Array
) -> tuple[Inputs, Array, Scalar]:
    """The changes, the gains and the promised fall in cost.

    V is the cost to go as a function of the state, and Q that of the state and the input.
    """
    n = len(final.gradient)

    def step_back(V: _Quadratic, item: tuple[_Expansion, Array]) -> tuple:
        (F, cost, _), u = item
        gradient = cost.gradient + F @ V.gradient
        hessian = cost.hessian + map_over(lambda column: F @ (V.hessian @ column), F)
        Q_u, Q_uy, Q_uu = gradient[n:], hessian[n:, :n], hessian[n:, n:] + jnp.diag(damping)
        change, K = _best_change(Q_u, Q_uy, Q_uu, bounds.lower - u, bounds.upper - u)
        V_y = gradient[:n] + change @ Q_uy - (Q_u + Q_uu @ change) @ K
        V_yy = hessian[:n, :n] - map_over(lambda column: column @ K, Q_uy.T)
        fall = -change @ (Q_u + Q_uu @ change / 2)
        return _Quadratic(V_y, (V_yy + V_yy.T) / 2), (change, K, fall)

    rows: tuple[Inputs, Array, Array]
    V, rows = jax.lax.scan(step_back, final, (steps, us), reverse=True)
    changes, gains, falls = rows
    return changes, gains, jnp.where(jnp.isfinite(V.gradient).all(), falls.sum(), np.nan)


def _best_change(
    Q_u: Array, Q_uy: Array, Q_uu: Array, least: Array, greatest: Array
) -> tuple[Array, Array]:
    """The change of one input within its box, and its gain. Both are NaN without a minimum.

    Entries that end on a bound have no feedback. Neither have those that nothing depends on.
    """
    is_pressed = ((least >= 0) & (Q_u > 0)) | ((greatest <= 0) & (Q_u < 0))
    moves = ~is_pressed & ((Q_u != 0) | (diagonal(Q_uu) != 0))
    is_convex = (diagonal(_root(Q_uu, moves)) > 0).all()
    box = jnp.where(moves, least, 0.0), jnp.where(moves, greatest, 0.0)
    change = least_in_box(Q_uu, Q_u, *box, _solve_free)
    gain = _solve_free(Q_uu, Q_uy.T, moves & (change > least) & (change < greatest)).T
    return jnp.where(is_convex, change, np.nan), jnp.where(is_convex, gain, np.nan)


def _root(H: Array, free: Bool[Array, " channels"]) -> Array:
    """The Cholesky factor of H among the free entries, and of the identity among the others."""
    return jnp.linalg.cholesky(jnp.where(free[:, None] & free, H, np.eye(len(H))))


def _solve_free(H: Array, rows: Array, free: Bool[Array, " channels"]) -> Array:
    """H⁻¹ times a vector, or times each row, among the free entries; and zero for the others."""
    return cho_solve((_root(H, free), True), jnp.where(free, rows, 0.0).T).T
