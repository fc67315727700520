"""What a rollout tells its user when it fails."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from soromox._base.checks import is_traced
from soromox.mechanics.interface import EXPLANATIONS, Breakdown, Host, Scalar, StateVector
from soromox.native.interface import check_in_python, gathered, guarded
from soromox.simulation.solver._solver_state import Status

if TYPE_CHECKING:
    from soromox.environment import Contact

__all__ = [
    "Ending",
    "Setting",
    "raise_on_breakdown",
    "raise_on_failure",
    "raise_on_lost_derivative",
]

_CAUSES: dict[int, tuple[str, str]] = {
    Status.DIVERGED: (
        "left the finite numbers, or could take no further step,",
        "Check the inputs, loads and gains at that time, and the units of the parameters. "
        "An explicit `solver` needs a far smaller `solver_dt`; the default solver needs none.",
    ),
    Status.OUT_OF_STEPS: (
        "ran out of steps",
        "If the motion was growing, the robot or its controller is unstable. Otherwise raise "
        "`max_steps` or `tolerance`, or add damping.",
    ),
    Status.UNSORTED: (
        "could not start",
        "`save_ts` must be finite and ascending, and not before `initial_state.t`.",
    ),
    **{Status.BROKEN_DOWN + kind: ("had to stop", why) for kind, why in EXPLANATIONS.items()},
}
_STALL = (
    "Contact takes short steps where parts start inside each other, are wedged, or rattle. Look at "
    "the scene there, and at the `stiffness`, `damping` and `resolution` of the `Contact`."
)
_OVERFLOW = (
    "The list of contacts has overflowed, since more places touch than it has room for. "
    "A higher `resolution` of the `Contact` gives more room."
)
_UNKNOWN = "Contact may be the cause too. Outside of JAX's transformations, this error names it."
# The fraction of the time simulated so far by which the search for an overflow looks ahead. It is
# far above the rounding of a state in single precision, and too short for a visible motion.
_LEAD = 1e-4


class Ending(NamedTuple):
    """The solver's last state."""

    status: Int[Array, ""]
    t: Scalar
    y: StateVector


class Setting(NamedTuple):
    """What it takes to tell which parts touch at the end of a rollout."""

    robot: Host
    contacts: tuple["Contact", ...]
    start: Scalar  # the time


def raise_on_failure(y: Array, ending: Ending, setting: Setting | None) -> Array:
    """Gives `y` back, so that under `jit` the check cannot be dropped while `y` is in use."""
    if not is_traced(ending):
        if np.asarray(ending.status) != Status.RUNNING:
            _raise("The rollout", ending, _without_derivatives(setting))
        return y
    traced, known = eqx.partition((ending, setting), is_traced)
    arrays, structure = jax.tree.flatten(jax.lax.stop_gradient(traced))
    is_double = jax.enable_x64.value

    def check(status: ArrayLike, *arrays: ArrayLike) -> None:
        for member in np.argwhere(np.asarray(status) != Status.RUNNING)[:1]:
            own = jax.tree.unflatten(structure, [np.asarray(x)[(*member, ...)] for x in arrays])
            which = f"Rollout {member.tolist()} of the batch" if len(member) else "The rollout"
            with jax.enable_x64(is_double):  # XLA calls this from a thread of its own.
                _raise(which, *eqx.combine(own, known))

    return guarded(y, check, ending.status, *arrays)  # `Status.RUNNING` is zero.


def raise_on_breakdown(status: Array, t: Array) -> None:
    """For steps that otherwise fail with NaN. Only a call that is not traced can tell the cause."""
    if not is_traced(status) and (kind := int(status) - Status.BROKEN_DOWN) > 0:
        raise RuntimeError(
            f"The step had to stop at t = {t:.6g} s. {EXPLANATIONS[Breakdown(kind)]}"
        )


def _without_derivatives(setting: Setting | None) -> Setting | None:
    """Under `grad` without `jit`, this turns its tracers back into plain arrays."""
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if is_traced(x) else x, setting)


def _raise(which: str, ending: Ending, setting: Setting | None) -> NoReturn:
    status = int(ending.status)
    what, cure = _CAUSES[status]
    if setting is not None and status != Status.UNSORTED:
        cure = _with_contact(cure, ending, setting)
    raise RuntimeError(
        f"{which} {what} at t = {float(ending.t):.6g} s. {cure} "
        "With `throw=False` it returns, with NaN from that time on."
    )


def _with_contact(cure: str, ending: Ending, setting: Setting) -> str:
    """What touched in the last state, and the cure that suits that."""
    from soromox.environment.contact.interface import diagnose  # Most robots need no contact.

    status, lead = int(ending.status), _LEAD * (float(ending.t) - float(setting.start))
    try:
        found = diagnose(setting.robot, setting.contacts, ending.t, ending.y, lead)
    except Exception:  # An obstacle's function may close over a value that only the trace had.
        return f"{cure} {_UNKNOWN}"
    if status < Status.BROKEN_DOWN and found.overflows:
        cure = _OVERFLOW
    elif status == Status.OUT_OF_STEPS and found.touches:
        cure = _STALL
    return f"At that time, {found.touches}. {cure}" if found.touches else cure


def raise_on_lost_derivative(given: Sequence[Array], found: Sequence[Array]) -> list[Array]:
    """Gives the derivatives `found` back. NaN is an error, unless it came in with those `given`."""

    def fail(_: Array, *given: Array) -> None:
        if any(np.isnan(x).any() for x in given):
            return
        raise RuntimeError(
            "The derivative of a rollout failed: the rollout itself did, or the linear equations "
            "of a step did not converge, or a function in it has no finite slope, "
            "as self-contact has not inside a coil that is as narrow as the body. "
            "Lower `solver_dt` or leave it out, or raise `max_steps`. "
            "With `throw=False` the derivative is NaN instead."
        )

    nothing = np.zeros((), found[0].dtype)
    check = lambda: check_in_python(fail, nothing, *map(gathered, given))
    has_nan = functools.reduce(jnp.logical_or, [jnp.any(jnp.isnan(x)) for x in found])
    zero = jax.lax.cond(has_nan, check, lambda: nothing)
    return [x + zero.astype(x.dtype) for x in found]
