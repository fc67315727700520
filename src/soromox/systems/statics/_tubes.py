"""The equilibrium of sliding rods on which nothing acts but their servos.

Such rods carry no bending moment, so only their twists are unknown. Those minimise the elastic
energy, whose Hessian is at hand. That is hundreds of times quicker than the general search.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float, Int

from soromox._base.numerics import diagonal, precision
from soromox.mechanics.interface import Coordinates, Scalar, placed
from soromox.mechanics.sliding.interface import Twisting, Twists
from soromox.native import fuse
from soromox.systems.statics._balance import Balance
from soromox.systems.statics._feeding import LONGEST_TURN, bundle_and_targets
from soromox.systems.statics._search import Outcome

__all__ = ["change_of_twists", "untwist"]

_MOST_ITERATIONS = 200
_LONGEST_STEP = 0.5  # [rad]. Newton's method converges on a sine from within 1.1 rad of its zero.
_LEAST_SHIFT = 0.02  # of the stiffness from torsion alone. A smaller one counts as none.


class _Iterate(NamedTuple):
    twists: Twists
    shift: Scalar
    iterations: Int[Array, ""]
    residual: Scalar
    converged: Bool[Array, ""]
    is_stable: Bool[Array, ""]


@fuse
def untwist(balance: Balance, q0: Coordinates, is_cold: Array, only_judges: Array) -> Outcome:
    """Move the servos from q0 to their targets, and let the twists settle along the way.

    If it `is_cold`, the servos are there from the start. If it `only_judges`, no twist changes.
    """
    bundle, targets = bundle_and_targets(balance.model, balance.u)
    modes, servos = bundle.modes, q0[: len(targets)]
    turns = jnp.abs(targets - servos)[::2]
    num_moves = jnp.where(is_cold, 1.0, jnp.maximum(jnp.ceil(turns.max() / LONGEST_TURN), 1.0))

    def move(before: tuple[Scalar, _Iterate]) -> tuple[Scalar, _Iterate]:
        left = before[0] - 1
        now = targets - left / num_moves * (targets - servos)
        return left, _settled(Twisting.of(bundle, now), before[1].twists, only_judges)

    first = num_moves, _start(modes.split(q0).twists)
    _, last = jax.lax.while_loop(lambda state: state[0] > 0, move, first)
    return Outcome(
        q=placed(jnp.append(targets, last.twists), 0, len(q0)),
        converged=last.converged,
        residual=last.residual,
        is_clearly_stable=last.is_stable,
    )


def _start(twists: Twists) -> _Iterate:
    zero, no = jnp.zeros((), twists.dtype), jnp.array(False)
    return _Iterate(twists, zero, jnp.zeros((), np.int32), zero, no, no)


def _settled(twisting: Twisting, twists: Twists, only_judges: Array) -> _Iterate:
    """Newton's method. Where the Hessian is not definite, it is shifted (Levenberg 1944).

    That leads downhill, unless symmetry leaves no force at all. Rods that are bent exactly against
    each other therefore stay so, even if they are not stable.
    """
    stiffness = twisting.stiffness.ravel()

    def iterate(old: _Iterate) -> _Iterate:
        gradient, hessian = twisting.gradient(old.twists).ravel(), twisting.hessian(old.twists)
        root = jax.lax.linalg.cholesky(
            hessian + old.shift * jnp.diag(stiffness), symmetrize_input=False
        )
        is_definite, is_newton = jnp.all(diagonal(root) > 0), old.shift == 0
        step = -cho_solve((root, True), gradient).reshape(twists.shape)
        size = twisting.angle(step)
        moved = old.twists + step * jnp.minimum(1.0, _LONGEST_STEP / size)
        deflection = gradient.reshape(twists.shape) / twisting.stiffness
        is_balanced = twisting.angle(deflection) < precision(3 / 4)
        lowered = jnp.where(old.shift > _LEAST_SHIFT, old.shift / 3, 0.0)
        return _Iterate(
            twists=jnp.where(is_definite & ~only_judges, moved, old.twists),
            shift=jnp.where(is_definite, lowered, jnp.maximum(2 * old.shift, _LEAST_SHIFT)),
            iterations=old.iterations + 1,
            residual=jnp.linalg.norm(gradient),
            # The error that a step of Newton's method leaves is the square of its size.
            converged=is_newton & (is_balanced | (is_definite & (size < precision(3 / 8)))),
            is_stable=is_newton & is_definite,
        )

    most = jnp.where(only_judges, 1, _MOST_ITERATIONS)
    return jax.lax.while_loop(
        lambda x: ~x.converged & (x.iterations < most), iterate, _start(twists)
    )


def change_of_twists(balance: Balance, q: Coordinates, change: Balance) -> Coordinates:
    """How the equilibrium q follows a change of the robot or the input, to first order."""
    _, (servos, force) = eqx.filter_jvp(lambda x: _targets_and_force(x, q), (balance,), (change,))
    if force is None:
        return jnp.zeros_like(q)
    servos = jnp.zeros(2 * len(force)) if servos is None else servos
    return _response(_hessian(balance, q), force, servos, len(q))


@fuse
def _targets_and_force(balance: Balance, q: Coordinates) -> tuple[Array, Twists]:
    bundle, targets = bundle_and_targets(balance.model, balance.u)
    return targets, Twisting.of(bundle, targets).gradient(bundle.modes.split(q).twists)


@fuse
def _hessian(balance: Balance, q: Coordinates) -> Float[Array, "n n"]:
    bundle, targets = bundle_and_targets(balance.model, balance.u)
    return Twisting.of(bundle, targets).hessian(bundle.modes.split(q).twists)


@fuse
def _response(hessian: Array, force: Twists, servos: Array, num_dofs: int) -> Coordinates:
    """The Hessian need not be definite."""
    twists = -jnp.linalg.solve(hessian, force.ravel())
    return placed(jnp.append(servos, twists), 0, num_dofs)
