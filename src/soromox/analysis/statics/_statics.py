"""Where a robot rests, and how far it gives there."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from soromox._base.checks import as_switch, is_traced
from soromox._base.printing import fields_text
from soromox.analysis.statics._stability import is_stable
from soromox.mechanics.interface import EXPLANATIONS, Coordinates, Scalar, Site, as_place, body_of
from soromox.native.interface import call_when, filtered_jit, frozen
from soromox.systems import SoftRobot
from soromox.systems.statics.interface import (
    Balance,
    as_vector,
    breakdown_in,
    scales,
    search,
    settle,
    tangent,
    untwist,
)

__all__ = ["Equilibrium", "compliance", "static_equilibrium"]

_FAILURE = (
    "No static equilibrium was found. Check that springs or contact hold every joint against the "
    "loads, that every loop can be closed "
    "and that the forces are finite, or start from another `q0`. With `throw=False`, "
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
    balance = Balance.of(robot, u, loads)
    result = find_equilibrium(balance, None if q0 is None else as_vector(robot, "q0", q0, "q"))
    return _decided(balance, required(balance, result) if throw else result)


def find_equilibrium(balance: Balance, q0: Coordinates | None = None) -> Equilibrium:
    """It may not have converged, and it is `stable` only if its energy shows that clearly."""
    start = body_of(balance.robot).initial_guess() if q0 is None else q0
    return _equilibrium(balance, start, np.bool_(q0 is None))


def required(balance: Balance, result: Equilibrium, failure: str = _FAILURE) -> Equilibrium:
    """The result, or an error that says why it has not converged. It may have leading axes."""
    converged = np.all(result.converged) if not is_traced(result) else jnp.all(result.converged)
    if not is_traced(converged) and converged:
        return result
    qs, found = jnp.atleast_2d(frozen(result.q)), jnp.atleast_1d(result.converged)
    breakdown = call_when(
        ~converged, lambda: breakdown_in(*frozen((balance, qs[jnp.argmin(found)])))
    )
    messages = [failure, *(f"No equilibrium was found. {x}" for x in EXPLANATIONS.values())]
    if not is_traced(converged, breakdown):
        raise RuntimeError(messages[breakdown])
    return eqx.branched_error_if(result, ~converged, breakdown, messages)


def compliance(
    robot: SoftRobot,
    q: ArrayLike,
    s: ArrayLike | Site,
    u: ArrayLike | None = None,
    *,
    loads: Any = (),
) -> Float[Array, "d d"]:
    """The small rotation and displacement at `s` per unit [moment, force] there, in world axes.

    It includes the stiffness that gravity, `u` and the `loads` give about `q`.
    """
    balance = Balance.of(robot, u, loads)
    return _compliance(balance, as_vector(robot, "q", q), place_on(robot, s))


def place_on(robot: SoftRobot, s: Any) -> Scalar | Site:
    """A site or one arc length, checked."""
    body_of(robot).check_place("s", place := as_place(s))
    return place


@filtered_jit
def _equilibrium(balance: Balance, q0: Coordinates, ramped: Any) -> Equilibrium:
    return _judged(balance, *settle(balance, q0, ramped, will_be_judged=True))


def with_stability(balance: Balance, q: Coordinates, converged: Bool[Array, ""]) -> Equilibrium:
    return _decided(balance, _judged(balance, q, converged))


def _judged(balance: Balance, q: Coordinates, converged: Bool[Array, ""]) -> Equilibrium:
    """It is `stable` only if its energy shows that clearly."""
    judge = untwist if balance.only_twists else search
    outcome = judge(*frozen((balance, q)), jnp.array(False), jnp.array(True))
    return Equilibrium(q, converged, outcome.residual, converged & outcome.is_clearly_stable)


def _decided(balance: Balance, judged: Equilibrium) -> Equilibrium:
    """With `stable` decided in every case. An eager call compiles that only if it needs it."""
    converged, stable = judged.converged, judged.stable
    if balance.only_twists or (not is_traced(converged, stable) and (stable or not converged)):
        return judged
    stable = is_stable(*frozen((balance, judged.q)), converged, stable)
    return Equilibrium(judged.q, converged, judged.residual, stable)


@filtered_jit
def _compliance(balance: Balance, q: Coordinates, s: Scalar | Site) -> Float[Array, "d d"]:
    J, units = balance.robot.jacobian(q, s), scales(balance.robot)
    local = tangent(balance, units, q)
    deflections = jax.vmap(units.solve, (None, 0), 1)(local.stiffness, J)
    if local.blocked is None:
        return J @ deflections
    return J @ (deflections - units.basis @ local.blocked @ (J @ units.basis).T)
