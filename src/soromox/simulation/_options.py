"""The checks on a rollout's arguments, and the times and the stepper that they ask for."""

import math
import numbers
from typing import TYPE_CHECKING, Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from soromox._base import checks
from soromox.environment.loads.interface import sample_times
from soromox.native.interface import is_plain, should_widen, usable_memory
from soromox.simulation.solver._stepping import DEFAULT_TOLERANCE, StepControl
from soromox.simulation.solver._stiff import StiffStepper

if TYPE_CHECKING:
    from soromox.simulation._diffrax import DiffraxStepper

__all__ = [
    "FEW_SPARE_STEPS",
    "Stepper",
    "check_fits",
    "choose_stepper",
    "constant_steps",
    "finite",
    "sampled_tolerance",
    "sampling",
    "save_times",
]

Stepper: TypeAlias = "StiffStepper | DiffraxStepper"

_SPARE_STEPS = 1_000_000  # allowed by default, beyond a few for each that the arguments ask for
_MOST_STEPS = 2_000_000_000  # by default, so that their count fits into 32 bits
FEW_SPARE_STEPS = 2000  # the same for a step that must not hold up a loop of many


def finite(name: str, value: Any, shape: tuple, meaning: str = "") -> Array:
    array = _as_float(name, value)
    checks.check_shape(name, array, shape, meaning)
    checks.check_finite(name, array)
    return array


def _as_float(name: str, value: Any) -> Array:
    """An eager call takes NumPy's arrays more quickly. A traced one would compile them in."""
    return (checks.as_argument if is_plain([]) else checks.as_float)(name, value)


def save_times(
    t0: Any, t1: Any, save_dt: Any, save_ts: Any, row_size: int
) -> Float[Array, " times"]:
    if save_ts is not None:
        ts = finite("save_ts", save_ts, ("times",))
        if not len(ts):
            raise ValueError("`save_ts` must hold at least one time; got none.")
        if not checks.is_traced(ts):
            first = -np.inf if checks.is_traced(t0) else np.asarray(t0)
            ascending = np.diff(np.asarray(ts), prepend=first) >= 0
            checks.check_entries(
                "save_ts", ts, ascending, "ascending, and not before `initial_state.t`"
            )
        return ts
    if checks.is_traced(t0, t1, save_dt):
        raise TypeError(
            "`initial_state.t`, `t1` and `save_dt` set the trajectory's length, so they cannot be "
            "traced. Pass Python numbers, or give `save_ts`."
        )
    if save_dt is None:
        raise ValueError("`save_dt` must be positive, unless `save_ts` is given; got None.")
    _positive("save_dt", save_dt)
    rounding = np.finfo(finite("t1", t1, ()).dtype).eps
    start, end, spacing = float(t0), float(t1), float(save_dt)
    slack = 1e-9 * spacing + min(4 * rounding * max(abs(start), abs(end)), spacing / 2)
    if end < start - slack:
        raise ValueError(
            f"`t1` must not lie before `initial_state.t`, which is {start}; got {end}."
        )
    if spacing < 2 * rounding * max(abs(start), abs(end)) and end > start:
        raise ValueError(
            f"In {'single' if rounding > 1e-10 else 'double'} precision, times near {end:g} s "
            f"cannot be `save_dt` = {spacing:g} s apart. Start the clock nearer to zero, or switch "
            "on `jax_enable_x64`."
        )
    count = max((end - start - slack) / spacing, 0)
    _check_rows(count + 1, row_size)
    return _as_float("save_ts", np.append(start + spacing * np.arange(math.ceil(count)), end))


def sampling(duration: Any, control_dt: Any, save_dt: Any, row_size: int) -> tuple[int, int]:
    """The number of periods, and of saved rows in each."""
    for name, value in {"duration": duration, "control_dt": control_dt, "save_dt": save_dt}.items():
        if not isinstance(value, numbers.Real):
            raise TypeError(
                f"`{name}` sets the trajectory's length, so it must be a Python number; "
                f"got {type(value).__name__}."
            )
        _positive(name, value)
    _check_rows(duration / save_dt + 1, row_size)

    def multiple(name: str, value: float, unit_name: str, unit: float) -> int:
        count = round(value / unit)
        if count < 1 or abs(count * unit - value) > 1e-12 * max(value, 1):
            raise ValueError(
                f"`{name}` must be a whole multiple of `{unit_name}`, which is {unit}; got {value}."
            )
        return count

    return multiple("duration", duration, "control_dt", control_dt), multiple(
        "control_dt", control_dt, "save_dt", save_dt
    )


def choose_stepper(
    duration: float | None,
    save_dt: Any,
    solver_dt: Any,
    solver: Any,
    stepsize_controller: Any,
    max_steps: int | None,
    tolerance: Any,
    jump_ts: Any,
    *,
    forces: PyTree = None,
    has_even_rows: bool = True,
) -> Stepper:
    """`duration` is None if it is not known yet. Even rows are `save_dt` apart.

    Diffrax is told the times of the `Samples` in `forces`. The built-in solver finds them itself.
    """
    if tolerance is not None and stepsize_controller is not None:
        raise ValueError(
            "`tolerance` would be ignored, as `stepsize_controller` has its own. Pass only one."
        )
    dt = None if solver_dt is None else _positive("solver_dt", solver_dt)
    spacing = dt if dt is not None else None if save_dt is None else _positive("save_dt", save_dt)
    tolerance = _positive("tolerance", DEFAULT_TOLERANCE if tolerance is None else tolerance)
    jumps = finite("jump_ts", () if jump_ts is None else jump_ts, ("jumps",))
    if max_steps is None:
        planned = 0
        if duration is not None and spacing is not None and not checks.is_traced(spacing):
            planned = math.ceil(duration / float(spacing))
        max_steps = _allowed_steps(planned)
        if solver is not None or stepsize_controller is not None:
            # Diffrax compiles this number in, so similar durations get the same.
            max_steps = min(2 ** math.ceil(math.log2(max_steps)), _MOST_STEPS)
    elif not isinstance(max_steps, numbers.Integral) or not 0 < max_steps < 2**31 - 1:
        raise ValueError(f"`max_steps` must be a positive integer below 2³¹; got {max_steps!r}.")
    if solver is None and stepsize_controller is None:
        spacing = checks.as_float("save_dt", np.inf) if spacing is None else spacing
        limit = np.int32(max_steps)
        switches = dict(adaptive=dt is None, posts_time=True, has_even_rows=has_even_rows)
        return StiffStepper(StepControl(spacing, jumps, tolerance, limit, **switches))
    from soromox.simulation._diffrax import DiffraxStepper  # Diffrax is slow to import

    return DiffraxStepper(
        solver,
        stepsize_controller,
        dt,
        spacing,
        jumps,
        sample_times(forces),
        tolerance,
        int(max_steps),
    )


def sampled_tolerance() -> float:
    """With constant steps, a tolerance only tells how well their equations are solved.

    Planners and filters difference such steps, so in discrete time it is tight. In single precision
    the rounding of contact forces would keep Newton's method from meeting that.
    """
    return 1e-8 if jnp.result_type(float) == np.float64 or should_widen() else DEFAULT_TOLERANCE


def constant_steps(
    dt: Array, planned: Any, tolerance: float | None, spare_steps: int | None
) -> StiffStepper:
    """By default, as for a sampled rollout that is given `solver_dt` alone."""
    accuracy = checks.as_float("tolerance", tolerance or sampled_tolerance())
    max_steps = _allowed_steps(planned, spare_steps or _SPARE_STEPS)
    return StiffStepper(StepControl(dt, dt[None][:0], accuracy, max_steps, adaptive=False))


def _allowed_steps(planned: Any, spare_steps: int = _SPARE_STEPS) -> Any:
    xp: Any = jnp if checks.is_traced(planned) else np
    return xp.minimum(spare_steps + 4.0 * planned, _MOST_STEPS).astype(np.int32)


def _positive(name: str, value: Any) -> Array:
    array = _as_float(name, value)
    checks.check_shape(name, array, ())
    checks.check_positive(name, array)
    return array


def _check_rows(rows: float, row_size: int) -> None:
    cure = "Raise `save_dt`, or simulate a shorter time."
    check_fits(8 * rows * row_size, f"A trajectory of {rows:.3g} rows", cure)


def check_fits(needed: float, what: str, cure: str) -> None:
    """Refuse a result of more bytes than this process may have."""
    if needed > (memory := usable_memory()):
        raise ValueError(
            f"{what} needs {needed / 1e9:.3g} GB, and there are only {memory / 1e9:.3g} GB. " + cure
        )
