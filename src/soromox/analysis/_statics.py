"""Where a robot rests, and how far it gives there."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from jaxtyping import Array, ArrayLike, Bool, Float

from soromox._checks import as_shaped, as_switch, is_traced
from soromox.analysis._balance import Balance, as_vector, imbalance, scales, tangent
from soromox.analysis._result_text import fields_text
from soromox.analysis._settling import Settling
from soromox.analysis._stability import is_stable
from soromox.environment._loads import check_on_backbone
from soromox.mechanics._spatial import Coordinates, Scalar
from soromox.native._fuse import filtered_jit
from soromox.native._trees import frozen
from soromox.systems import SoftRobot

__all__ = ["Equilibrium", "compliance", "static_equilibrium"]

_MAX_STEPS = 2000
_FAILURE = (
    "No static equilibrium was found. Check that springs or contact hold every joint against the "
    "loads and that the forces are finite, or start from another `q0`. With `throw=False`, "
    "`static_equilibrium` clears `.converged` instead of raising."
)


class Equilibrium(eqx.Module):
    """A robot at rest.

    Attributes:
        q: Its coordinates. Unless `converged`, they are where the search ended.
        residual: The norm of the generalized force that is left unbalanced.
        stable: Whether no eigenvalue of the linearised dynamics grows, by buckling or by flutter.
    """

    q: Coordinates
    converged: Bool[Array, ""]
    residual: Scalar
    stable: Bool[Array, ""]

    def __repr__(self) -> str:
        return fields_text(self, q="", converged="", residual="", stable="")


def static_equilibrium(
    robot: SoftRobot,
    u: ArrayLike | None = None,
    *,
    loads: Any = (),
    q0: ArrayLike | None = None,
    throw: bool = True,
) -> Equilibrium:
    """Where the robot rests under gravity, the input `u` and the `loads` at t = 0.

    The loads are raised from the unloaded shape, or the robot creeps from `q0` under all of them.
    A perfectly symmetric rod stays straight past its buckling load, and is then not `stable`.
    Derivatives of `.q` come from the implicit function theorem.
    """
    throw = as_switch("throw", throw)
    balance, ramped = Balance.of(robot, u, loads), np.bool_(q0 is None)
    result = _equilibrium(balance, as_vector(robot, "q0", q0, "q"), ramped)
    return require(result, result.converged, _FAILURE) if throw else result


def compliance(
    robot: SoftRobot, q: ArrayLike, s: ArrayLike, u: ArrayLike | None = None, *, loads: Any = ()
) -> Float[Array, "d d"]:
    """The small rotation and displacement at `s` per unit [moment, force] there, in world axes.

    It includes the stiffness that gravity, `u` and the `loads` give about `q`.
    """
    balance = Balance.of(robot, u, loads)
    return _compliance(balance, as_vector(robot, "q", q), as_arc_length(robot, s))


def as_arc_length(robot: SoftRobot, s: Any) -> Scalar:
    s = as_shaped("s", s, (), "one arc length")
    check_on_backbone("s", s, robot.segment_length)
    return s


def require(value: Any, holds: Any, message: str) -> Any:
    """`value`; or a `RuntimeError`, now if `holds` is known and else when the program runs."""
    if is_traced(holds):
        return eqx.error_if(value, ~holds, message)
    if not holds:
        raise RuntimeError(message)
    return value


@filtered_jit
def settle(balance: Balance, q0: Coordinates, ramped: Any) -> tuple[Coordinates, Bool[Array, ""]]:
    """The equilibrium, and whether it was found."""
    options: dict[str, Any] = dict(scales=scales(balance.robot), ramped=jnp.asarray(ramped, bool))

    def search(_: Any, q0: Coordinates) -> tuple[Coordinates, Scalar]:
        residual = lambda q, balance: imbalance(balance, q)
        found: Any = optx.root_find(
            residual, Settling(), q0, balance, options, max_steps=_MAX_STEPS, throw=False
        )
        return found.value, found.state.converged.astype(float)

    def respond(linearised: Any, force: Coordinates) -> Coordinates:
        return options["scales"].solve(jax.jacfwd(linearised)(jnp.zeros_like(force)), force)

    q, converged = jax.lax.custom_root(
        lambda q: imbalance(balance, q), q0, search, respond, has_aux=True
    )
    return q, converged > 0


@filtered_jit
def _equilibrium(balance: Balance, q0: Coordinates, ramped: Any) -> Equilibrium:
    q, converged = settle(balance, q0, ramped)
    balance, at = frozen((balance, q))
    force, stiffness, _ = tangent(balance, at)
    stable = is_stable(balance, at, stiffness, converged)
    return Equilibrium(q, converged, jnp.linalg.norm(force), stable)


@filtered_jit
def _compliance(balance: Balance, q: Coordinates, s: Scalar) -> Float[Array, "d d"]:
    J, stiffness = balance.robot.jacobian(q, s), tangent(balance, q).stiffness
    return J @ jax.vmap(scales(balance.robot).solve, (None, 0), 1)(stiffness, J)
