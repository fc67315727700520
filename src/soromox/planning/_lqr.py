"""The linear-quadratic regulator of a model in discrete time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from soromox._base import checks
from soromox._base.numerics import precision
from soromox.native.interface import filtered_jit
from soromox.simulation import SystemState
from soromox.systems import DiscreteModel
from soromox.systems.interface import check_model

__all__ = ["lqr"]

Matrix = Float[Array, "n n"]

_DOUBLINGS = 32  # The horizon grows to 2³² steps.
_FAILURE = (
    "`lqr` found no gain. Either the model cannot be stepped from `state` under `u`, or `Q` weighs "
    "a motion that does not die away and that no input can stop."
)


def lqr(
    model: DiscreteModel, state: SystemState, u: ArrayLike | None, Q: ArrayLike, R: ArrayLike
) -> Float[Array, "channels state"]:
    """The gain K of the law `u - K @ (y - state.y)`, about the equilibrium `state` under `u`.

    It minimises Σ δyᵀ Q δy + δuᵀ R δu over all steps of the linearised model, without bounds.
    `Q` and `R` are each a matrix, its diagonal or one number.
    """
    check_model(model)
    size = np.size(state.y) if isinstance(state, SystemState) else 0
    size = getattr(model.robot, "state_size", size)
    Q, R = _as_weights("Q", Q, size), _as_weights("R", R, model.robot.num_actuators)
    if not checks.is_traced(R) and not (np.linalg.eigvalsh(np.asarray(R)) > 0).all():
        raise ValueError("`R` must be positive definite; got an eigenvalue of 0.")
    K, found = _gain(*model.linearize(state, u), Q, R)
    return checks.require(K, found, _FAILURE)


def _as_weights(name: str, value: Any, size: int) -> Matrix:
    weights = checks.as_float(name, value)
    if weights.ndim < 2:
        weights = jnp.diag(checks.broadcast(name, weights, size, "row"))
    checks.check_shape(name, weights, (size, size))
    checks.check_symmetric(name, weights, semidefinite=True)
    return weights


@filtered_jit
def _gain(A: Matrix, B: Array, Q: Matrix, R: Array) -> tuple[Array, Bool[Array, ""]]:
    """By the doubling algorithm (Anderson 1978), whose k-th P is the cost to go of 2ᵏ steps."""

    def double(carry: tuple, _: None) -> tuple:
        E, G, P, settled = carry
        shrunk_E, shrunk_G = jnp.split(
            jnp.linalg.solve(np.eye(len(A)) + G @ P, jnp.hstack([E, G])), 2, axis=1
        )
        growth = E.T @ P @ shrunk_E
        following = E @ shrunk_E, G + E @ shrunk_G @ E.T, P + (growth + growth.T) / 2
        # From then on, only rounding would grow, in directions that cost nothing.
        kept = jax.tree.map(lambda old, new: jnp.where(settled, old, new), (E, G, P), following)
        floor = precision(1) * jnp.diag(P).max()
        settled |= (jnp.abs(jnp.diag(growth)) <= precision(3 / 4) * jnp.diag(P) + floor).all()
        return (*kept, settled), None

    first = A, B @ jnp.linalg.solve(R, B.T), Q, jnp.array(False)
    (_, _, P, settled), _ = jax.lax.scan(double, first, length=_DOUBLINGS)
    K = jnp.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
    return K, settled & jnp.isfinite(K).all()
