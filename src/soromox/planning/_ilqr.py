"""Iterative LQR within bounds (Tassa, Mansard and Todorov 2014).

An iteration expands the model to first order and the costs to second order about a path. The
Riccati recursion then gives a change of each input, and a feedback gain. Four shares of that change
are tried side by side on the SIMD lanes, and the cheapest path is kept.

A user's cost need not be convex. Levenberg–Marquardt damping, which penalises the change of the
inputs, is raised until the recursion finds a minimum at every step.

An MPC knows the path of its last plan, which starts near the present state. Its first iteration
expands about that *stale* path, and follows the plan from the present state through the linearised
model. That saves one of two simulations, and is the real-time iteration of Diehl, Bock and Schlöder
(2005). Rough derivatives are enough for it. If its full change then proves a poor one, a regular
iteration follows.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from soromox._base.numerics import diagonal, least_in_box, precision
from soromox.mechanics.interface import Scalar, StateVector
from soromox.native.interface import choose, in_memory, map_entries, map_over, product, row, times
from soromox.planning._problem import Inputs, Path, Policy, Problem
from soromox.systems.interface import Bounds, linearized

__all__ = ["Search", "improve"]

_LEAST_DAMPING, _MOST_DAMPING, _DAMPING_FACTOR = 1e-4, 1e10, 4.0
# The full change of a stale path is poor if it gains less than it promised, by this fraction of the
# cost. Then a soft arm that whips about is controlled as well as without stale paths.
_STALE_SLACK = 0.01
_PATIENCE = 12  # iterations in a row that gain nothing, after which the search gives up


class _Quadratic(NamedTuple):
    gradient: Float[Array, " n"]
    hessian: Float[Array, "n n"]


class _Expansion(NamedTuple):
    """Of one step, by z = [y, u]."""

    following: StateVector  # the state at its end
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
    is_stale: Bool[Array, ""]  # whether the path has not been simulated from the present state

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
    is_stale: Bool[Array, ""] | None = None,
) -> Search:
    """Iterate from the guess, or from the `alternative` inputs if those are cheaper.

    The search has converged when the least damping promises less than `tolerance` of the cost. If
    the guess `is_stale`, its states are those that its inputs led to from a nearby start.
    """

    def negligible(search: Search) -> Scalar:
        # A cost that falls to zero has converged when only rounding of its first value is left.
        size = jnp.abs(search.path.cost)
        return tolerance * size + precision(1) * (search.first_cost - search.path.cost)

    def propose(search: Search) -> Search:
        path, old = search.path, search.proposal
        steps, final = _expand_along(
            problem, t, path, None if is_stale is None else search.is_stale
        )
        if is_stale is not None:
            expansion = path, steps.cost.gradient, final.gradient
            refresh = lambda: _refreshed(problem, y, path, old.gains, steps, final)
            path, gradients, gradient = jax.lax.cond(search.is_stale, refresh, lambda: expansion)
            steps = steps._replace(cost=steps.cost._replace(gradient=gradients))
            final = final._replace(gradient=gradient)
        proposal = _propose(problem, path, steps, final, old.damping, negligible(search))
        is_still = jnp.abs(proposal.changes) <= precision(1 / 2) * jnp.abs(path.us).max(0)
        is_still = is_still.all() & (proposal.damping == 0) & jnp.isfinite(proposal.promised)
        converged = (proposal.promised <= negligible(search)) | is_still
        return search._replace(path=path, proposal=proposal, converged=converged & ~search.is_stale)

    def try_out(search: Search) -> Search:
        # The first round only simulates the guess: with all, half and none of its feedback.
        is_first, old, proposal = search.iterations < 0, search.path, search.proposal
        shares = jnp.where(is_first, np.array([0, 0, 0, 1.0]), np.array([1, 0.5, 0.2, 0.05]))
        shares = jnp.where(search.is_stale, np.array([1, 0.5, 0.2, 0]), shares)
        feedback = jnp.where(is_first, np.array([1, 0.5, 0, 0]), 1.0)

        def follow(option: tuple[Scalar, Scalar]) -> Path:
            share, feedback = option
            policy = Policy(old.us + share * proposal.changes, old.ys, proposal.gains)
            return problem.follow(t, y, policy, feedback)

        paths = map_over(follow, (shares, feedback))
        best = jnp.argmin(paths.cost).astype(np.int32)
        is_new = is_first | search.is_stale
        path = choose(is_new | (paths.cost.min() < old.cost), _picked(paths, best), old)
        shortfall = proposal.promised - (paths.cost[-1] - paths.cost[0])
        is_poor = search.is_stale & ~(shortfall <= _STALE_SLACK * jnp.abs(path.cost))
        is_fruitful = is_new | (old.cost - path.cost > negligible(search))
        damping = jnp.where(best == 0, _lowered(proposal.damping), proposal.damping)
        damping = jnp.where(is_fruitful & (best < 3), damping, _raised(proposal.damping))
        return search._replace(
            path=path,
            proposal=proposal._replace(
                damping=jnp.where(is_first | is_poor, proposal.damping, damping)
            ),
            first_cost=jnp.where(is_new, path.cost, search.first_cost),
            iterations=search.iterations + ~is_poor,
            is_stale=jnp.array(False),
            fruitless=jnp.where(is_fruitful, 0, search.fruitless + 1),
        )

    def may_go_on(search: Search) -> Bool[Array, ""]:
        return (search.iterations < iterations) & (search.fruitless < _PATIENCE) & ~search.failed

    def iterate(search: Search) -> Search:
        was_stale = search.is_stale
        if is_stale is None:
            search = try_out(search)
        else:  # A stale path has no proposal yet to try out.
            start = lambda search: search._replace(iterations=none)
            search = jax.lax.cond(was_stale & (search.iterations < 0), start, try_out, search)
        search = jax.lax.cond(may_go_on(search), propose, lambda search: search, search)
        return search if is_stale is None else choose(was_stale & search.failed, first, search)

    zero, none = jnp.zeros_like(t), jnp.zeros((), np.int32)
    us, ys, gains = guess
    if ys is None or gains is None:
        ys, gains = jnp.zeros((len(us), len(y))), jnp.zeros((*us.shape, len(y)))
    path, proposal = Path(us, ys, y, zero), _Proposal(alternative - us, gains, zero, damping)
    first = Search(path, proposal, zero, none - 1, none, jnp.array(False), jnp.array(False))
    start = first if is_stale is None else first._replace(is_stale=is_stale)
    return jax.lax.while_loop(lambda search: may_go_on(search) & ~search.converged, iterate, start)


def _picked(paths: Path, index: Int[Array, ""]) -> Path:
    """`row(paths, index)`, as a loop over the steps."""
    by_step = paths.us.swapaxes(0, 1), paths.ys.swapaxes(0, 1)
    us, ys = jax.lax.map(lambda options: row(options, index), by_step)
    return Path(us, ys, *row((paths.end, paths.cost), index))


def _raised(damping: Scalar) -> Scalar:
    return jnp.clip(_DAMPING_FACTOR * damping, _LEAST_DAMPING, _MOST_DAMPING)


def _lowered(damping: Scalar) -> Scalar:
    return jnp.where(damping > _LEAST_DAMPING, damping / _DAMPING_FACTOR, 0.0)


def _expand_along(
    problem: Problem, t: Scalar, path: Path, is_stale: Bool[Array, ""] | None
) -> tuple[_Expansion, _Quadratic]:
    """The steps, side by side on the lanes, and the final cost."""
    ts, n = problem.times(t, len(path.us)), problem.model.robot.num_dofs
    expand = lambda t, y, u: _expand(problem, t, y, u, is_stale)
    steps = map_over(lambda at: expand(*at), (ts[:-1], path.ys, path.us))
    end = path.end if is_stale is None else jnp.where(is_stale, steps.following[-1], path.end)
    return steps, _second_order(lambda y: problem.final(ts[-1], y), end, n)


def _refreshed(
    problem: Problem,
    y: StateVector,
    stale: Path,
    gains: Array,
    steps: _Expansion,
    final: _Quadratic,
) -> tuple[Path, Float[Array, "steps z"], StateVector]:
    """The path from y under the gains, and the costs' gradients on it, all by the expansion."""

    def step(y: StateVector, row: tuple[Array, StateVector, Array, _Expansion]) -> tuple:
        planned_u, planned_y, gain, (following, F, cost, _) = row
        u = problem.bounds.clip(planned_u - gain @ (y - planned_y))
        change = jnp.concatenate([y - planned_y, u - planned_u])
        return following + times(F.T, change), (u, y, cost.gradient + times(cost.hessian, change))

    rows: tuple[Inputs, Array, Array]
    end, rows = jax.lax.scan(step, y, (stale.us, stale.ys, gains, steps))
    us, ys, gradients = rows
    at_end = final.gradient + times(final.hessian, end - steps.following[-1])
    return Path(us, ys, end, stale.cost), gradients, at_end


def _propose(
    problem: Problem,
    path: Path,
    steps: _Expansion,
    final: _Quadratic,
    damping: Scalar,
    negligible: Scalar,
) -> _Proposal:
    """With the least damping, from this one on, under which the expansion has a minimum."""
    last_B = steps.dynamics[-1, len(path.end) :]
    curvature = steps.curvature.max(axis=0) + jnp.abs(
        jnp.sum(product(final.hessian, last_B.T) * last_B.T, 0)
    )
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


def _expand(
    problem: Problem, t: Scalar, y: StateVector, u: Array, is_rough: Bool[Array, ""] | None
) -> _Expansion:
    following, A, B = linearized(problem.model, t, y, u, is_rough)
    of_both = lambda z: problem.running(t, z[: len(y)], z[len(y) :])
    cost = _second_order(of_both, jnp.concatenate([y, u]), problem.model.robot.num_dofs)
    through_state = jnp.sum(B * product(cost.hessian[: len(y), : len(y)], B), axis=0)
    curvature = jnp.abs(diagonal(cost.hessian)[len(y) :]) + jnp.abs(through_state)
    return _Expansion(following, jnp.vstack([A.T, B.T]), cost, curvature)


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
        (_, F, cost, _), u = item
        F = in_memory(F, 0)
        gradient = cost.gradient + times(F, V.gradient)
        hessian = map_entries(jnp.add, cost.hessian, product(product(F, V.hessian), F.T))
        Q_u, Q_uy, Q_uu = gradient[n:], hessian[n:, :n], hessian[n:, n:] + jnp.diag(damping)
        change, K = _best_change(Q_u, Q_uy, Q_uu, bounds.lower - u, bounds.upper - u)
        V_y = gradient[:n] + change @ Q_uy - (Q_u + Q_uu @ change) @ K
        Q_yy = hessian[:n, :n]
        # The mean with its transpose keeps rounding errors from growing.
        of_row = lambda q, q_T, by_u, gain: (q + q_T - by_u @ K - gain @ Q_uy) / 2
        V_yy = map_over(lambda rows: of_row(*rows), (Q_yy, Q_yy.T, Q_uy.T, K.T)).T
        fall = -change @ (Q_u + Q_uu @ change / 2)
        return _Quadratic(V_y, V_yy), (change, K, fall)

    rows: tuple[Inputs, Array, Array]
    V, rows = jax.lax.scan(step_back, final, (steps, us), reverse=True)
    changes, gains, falls = rows
    return (
        changes,
        in_memory(gains, 2),
        jnp.where(jnp.isfinite(V.gradient).all(), falls.sum(), np.nan),
    )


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
