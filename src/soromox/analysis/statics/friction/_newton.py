"""Newton's method for one increment.

Its equations are those of a time step, with other matrices. So each iteration searches for the
patches once, and solves a `ContactProblem`. No inertia dominates here, so that problem also gets
the whole stiffness of the geometry, as it was in the pose before. Only forces with kinks give
theirs anew in each iteration.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.analysis.statics.friction._increment import Forces, Increment
from soromox.mechanics.interface import (
    Block,
    Blocks,
    ContactProblem,
    Coordinates,
    Dense,
    HeldConstraints,
    Scalar,
    mass_matrix,
)
from soromox.native.interface import map_entries
from soromox.systems.statics.interface import Matrix

__all__ = ["Goal", "Solution", "solve"]

_INNER_REDUCTION = 0.01  # of the error, by one `ContactProblem`. A finer one saves no iterations.
_MOST_ITERATIONS = 12
_FREE_ITERATIONS = 5  # that need not improve, since patches come and go
_PROGRESS = 0.9  # the greatest ratio of two corrections that counts as an improvement
# A correction is cut to so many tolerances, plus that fraction of the guess. A solution that lies
# much farther from the guess would be refused for its error.
_LONGEST_CORRECTION, _OF_GUESS = 10, 0.2
_CLOSED_CYCLE = 0.1  # of a correction. An iteration that returns so near goes to and fro.
_WIDEST_JUMP = 0.1  # of the tolerance, that such a cycle may span
_LONGEST_SECANT = 4.0  # corrections, by which the secant may reach ahead
_STAND_IN = 1.0  # [m/s²]. The W of a free body is about its mass times this, over its size.


class Solution(NamedTuple):
    change: Coordinates  # Δ
    is_solved: Bool[Array, ""]
    doubt: Scalar  # the size by which a jump of the forces leaves it open
    # The fraction of the increment that cannot have jumped over a contact. It may be above one.
    safe_fraction: Scalar
    iterations: Int[Array, ""]


class _Iterate(NamedTuple):
    solution: Solution
    start: Coordinates  # the Δ from which the last correction was found
    correction: Coordinates
    sizes: Float[Array, "2"]  # of the last two
    is_running: Bool[Array, ""]


class Goal(NamedTuple):
    """Sizes by the `Metric`."""

    tolerance: Scalar  # the error that the increment may make
    allowed: Scalar  # the part of that which the iteration may leave


def solve(
    increment: Increment, guess: Coordinates, stiffness: Matrix, goal: Goal, is_needed: Array
) -> Solution:
    """`stiffness` is as in `Rest`."""
    metric, (tolerance, allowed) = increment.metric, goal
    # A guess may lie off the walls that held the body, which would then fly far through them.
    farthest = _LONGEST_CORRECTION * tolerance + _OF_GUESS * metric.size(guess)

    def iterate(old: _Iterate) -> _Iterate:
        start, count = old.solution.change, old.solution.iterations + 1
        forces = increment.forces(start)
        problem = _problem(increment, forces, start, stiffness, start - old.start)
        scale = problem.gamma_h**2
        settled = problem.settled(0.1 * allowed * metric.units.length / scale, _INNER_REDUCTION)
        whole = metric.size(scale * settled.correction)
        correction = -scale * jnp.minimum(1.0, farthest / whole) * settled.correction
        size, old_size = jnp.minimum(whole, farthest), old.sizes[1]
        end, old_end = start + correction, old.start + old.correction
        differences = [correction - old.correction, end - old.start, end - guess, start - guess]
        turn, miss, of_end, of_start = jax.lax.map(metric.size, jnp.stack(differences))

        # Where a force has a small jump, each of two poses may lead to the other. The one that is
        # nearer to the guess counts.
        returns = jnp.maximum(miss, jnp.abs(size - old_size)) < _CLOSED_CYCLE * size
        cycles = (count > 2) & returns & (size < _WIDEST_JUMP * tolerance)
        # The secant through two corrections makes up for the age of the stiffness (Anderson 1965).
        secant = jnp.maximum((size**2 + turn**2 - old_size**2) / (2 * turn**2), -_LONGEST_SECANT)
        is_steady = (count > 2) & (size < _PROGRESS * old_size) & (size > allowed) & ~cycles
        following = end + jnp.where(is_steady, secant, 0.0) * (old_end - end)

        is_solved = settled.is_solved & ((size <= allowed) | cycles)
        improves = (count <= _FREE_ITERATIONS) | (size < _PROGRESS * old.sizes.max())
        longest = jnp.stack([x.longest_step for x in forces.contacts]).min()
        solution = Solution(
            change=jnp.where(cycles & (of_start < of_end), start, following),
            is_solved=is_solved,
            doubt=jnp.where(cycles, size, 0.0),
            safe_fraction=longest / increment.duration,
            iterations=count,
        )
        return _Iterate(
            solution=solution,
            start=start,
            correction=correction,
            sizes=jnp.stack([old_size, size]),
            is_running=~is_solved & jnp.isfinite(whole) & improves & (count < _MOST_ITERATIONS),
        )

    zero, none = jnp.zeros(()), jnp.zeros((), np.int32)
    unsolved = Solution(guess, jnp.array(False), zero, zero, none)
    first = _Iterate(unsolved, guess, 0 * guess, jnp.zeros(2), is_needed)
    return jax.lax.while_loop(lambda x: x.is_running, iterate, first).solution


def _problem(
    increment: Increment, forces: Forces, change: Coordinates, stiffness: Matrix, last: Coordinates
) -> ContactProblem:
    """The equations as a stage would have them, with the unknowns Δ / (γh)².

    Any γh would do. With this one, the stage's mass is about the W of a free body, which suits the
    norms of the problem. The `last` correction tells which slips are too new to be trusted.
    """
    metric, swept, chain = increment.metric, forces.sweep, forces.sweep.chain
    gamma_h = jnp.sqrt(metric.units.length / _STAND_IN)
    scale, W = gamma_h**2, metric.stiffness
    if (abrupt := increment.abrupt_stiffness(change)) is not None:
        stiffness = map_entries(jnp.add, stiffness, abrupt)
    blocks = chain.diagonal_blocks(scale * W)
    # The problem's matrix starts from the mass and these blocks, so the dense part takes them out.
    beyond = lambda K, W, blocks, M: scale * (K + increment.drag * W) - blocks - M
    parts = stiffness, W, chain.block_diagonal(blocks), mass_matrix(swept)
    slopes = Blocks([Block(own) for own in blocks]), Dense(map_entries(beyond, *parts).T)
    held = None
    if forces.held is not None:
        J, typical = forces.held.jacobian(), 1 / chain.total_mass()
        held = HeldConstraints(J, J, forces.held.gaps.value / scale, typical, None)
    return ContactProblem(
        residual=forces.imbalance + increment.resistance(change),
        held=held,
        sweep=swept._replace(state=swept.state._replace(qdd=last / scale)),
        gamma_h=gamma_h,
        slopes=slopes,
        contacts=tuple(x.sped_up(increment.duration / gamma_h) for x in forces.contacts),
        linear_speed=jnp.full((), np.inf),
        memory=(),
    )
