"""What a running rollout tells its user: progress and failure."""

from collections.abc import Sequence
from typing import Any

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from soromox._checks import is_traced
from soromox.mechanics._breakdown import EXPLANATIONS, Breakdown
from soromox.native._callbacks import check_in_python
from soromox.simulation._stepping import Status

__all__ = ["ProgressBar", "raise_on_breakdown", "raise_on_failure", "raise_on_lost_derivative"]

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


class ProgressBar:
    """Driven from inside a jitted loop of `total` rounds."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.bar: Any = None

    def finish(self, index: Array) -> None:
        jax.debug.callback(self._show, index + 1)

    def _show(self, done: ArrayLike) -> None:
        from tqdm import tqdm

        if self.bar is None:
            self.bar = tqdm(
                total=self.total,
                desc="Simulating",
                bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
            )
        self.bar.update(int(done) - self.bar.n)  # type: ignore[arg-type]
        if self.bar.n == self.total:
            self.bar.close()
            self.bar = None


def raise_on_failure(y: Array, status: Array, t: Array) -> Array:
    """Gives `y` back, so that under `jit` the check cannot be dropped while `y` is in use."""
    if not is_traced(status, t):
        _raise(t, status)
        return y
    t = jax.lax.stop_gradient(t)
    check, nothing = lambda: check_in_python(_raise, t, status), lambda: np.zeros((), t.dtype)
    return y + jax.lax.cond(eqxi.unvmap_any(status != Status.RUNNING), check, nothing)


def raise_on_breakdown(status: Array, t: Array) -> None:
    """For steps that otherwise fail with NaN. Only a call that is not traced can tell the cause."""
    if not is_traced(status) and (kind := int(status) - Status.BROKEN_DOWN) > 0:
        raise RuntimeError(
            f"The step had to stop at t = {t:.6g} s. {EXPLANATIONS[Breakdown(kind)]}"
        )


def _raise(t: ArrayLike, status: ArrayLike) -> None:
    status, t = np.asarray(status), np.asarray(t)
    for member in np.argwhere(status != Status.RUNNING)[:1]:
        what, cure = _CAUSES[int(status[tuple(member)])]
        which = f"Rollout {member.tolist()} of the batch" if len(member) else "The rollout"
        raise RuntimeError(
            f"{which} {what} at t = {t[tuple(member)]:.6g} s. {cure} "
            "With `throw=False` it returns, with NaN from that time on."
        )


def raise_on_lost_derivative(given: Sequence[Array], found: Sequence[Array]) -> list[Array]:
    """Gives the derivatives `found` back. NaN is an error, unless it came in with those `given`."""

    def has_nan(arrays: Sequence[Array]) -> Array:
        return jnp.any(jnp.array([jnp.any(jnp.isnan(x)) for x in arrays]))

    def fail(_: Array) -> None:
        raise RuntimeError(
            "The derivative of a rollout failed: the rollout itself did, or the linear equations "
            "of a step did not converge, or a function in it has no finite slope, "
            "as self-contact has not inside a coil that is as narrow as the body. "
            "Lower `solver_dt` or leave it out, or raise `max_steps`. "
            "With `throw=False` the derivative is NaN instead."
        )

    nothing = np.zeros((), found[0].dtype)
    check = lambda: check_in_python(fail, nothing)
    zero = jax.lax.cond(has_nan(found) & ~has_nan(given), check, lambda: nothing)
    return [x + zero.astype(x.dtype) for x in found]
