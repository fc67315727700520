"""What the transformed dynamics and the controllers share."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from soromox._base.checks import as_pytree, check_finite, is_traced
from soromox.actuation.interface import is_lossless
from soromox.mechanics.interface import body_of
from soromox.systems import SoftRobot
from soromox.systems.interface import actuation_of

__all__: list[str] = []


class HashableModule(eqx.Module):
    """Hashed by identity, as robots are, so that `jax.jit` takes it and its bound methods."""

    def __hash__(self) -> int:
        return id(self)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Static:
    value: Any


def wrap_static(value: Any) -> PyTree:
    """A name or a plain function as a pytree without leaves. A pytree is returned as it is."""
    if callable(value):
        return as_pytree(value)
    return _Static(value) if jax.tree_util.all_leaves([value]) else value


def unwrap_static(wrapped: PyTree) -> Any:
    """Undoes `wrap_static`."""
    if isinstance(wrapped, jax.tree_util.Partial) and not (wrapped.args or wrapped.keywords):
        return wrapped.func
    return wrapped.value if isinstance(wrapped, _Static) else wrapped


def actuation_at_rest(robot: SoftRobot) -> Float[Array, "dof channels"]:
    """A(0). It is concrete whenever the robot is, also inside `jax.jit`."""
    q: Any = np.zeros(robot.num_dofs)
    if is_traced(robot):
        return robot.actuation_matrix(q)
    with jax.core.eval_context():
        A = robot.actuation_matrix(q)
    check_finite("robot.actuation_matrix(0)", A)
    return A


def rank_of(matrix: Any) -> int | None:
    """The numerical rank, or None for a traced matrix."""
    if is_traced(matrix):
        return None
    return int(np.linalg.matrix_rank(np.asarray(matrix))) if np.size(matrix) else 0


def check_lossless(user: object, robot: SoftRobot) -> None:
    """Require that A(q) be the gradient of the actuators' coordinates."""
    for where, actuator, _ in actuation_of(robot).every_actuator():
        if not is_lossless(actuator.transmission):
            raise ValueError(
                f"{type(user).__name__} assumes lossless transmissions, but that of "
                f"`{where}` has friction. Build it on a model of the robot "
                "without friction."
            )


def check_has_no_sliding_rods(user: object, robot: SoftRobot) -> None:
    if body_of(robot).has_sliding_rods:
        raise ValueError(
            f"{type(user).__name__} assumes that each input is an effort, but servos turn and feed "
            "the rods of a Concentric. Steer it with `inverse_statics`, with a planner, or with a "
            "function of your own in `rollout_closed_loop_to`."
        )


def solve_spd(M: Float[Array, "n n"], b: Float[Array, "n ..."]) -> Float[Array, "n ..."]:
    """M⁻¹ b for a symmetric positive definite M, by Cholesky's factorisation."""
    return jax.scipy.linalg.solve(M, b, assume_a="pos")
