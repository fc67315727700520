"""The kinds of rollout, once their arguments are checked: continuous, sampled and held."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from soromox.mechanics.interface import Scalar, StateVector
from soromox.native.interface import (
    call_fused,
    call_stored,
    call_when,
    choose,
    frozen,
    listen_for_interrupts,
    map_over,
    stored_jit,
)
from soromox.simulation._bookmarks import Bookmark, marked, resumed
from soromox.simulation._options import Stepper
from soromox.simulation._progress import ProgressBar
from soromox.simulation._reporting import Ending, raise_on_lost_derivative
from soromox.simulation._sampled_controller import is_replacement
from soromox.simulation._state import SystemState
from soromox.simulation._wiring import Wiring
from soromox.simulation.solver._equations import Input, System
from soromox.simulation.solver._solver_state import Status

__all__ = ["Outcome", "Page", "Switches", "continuous", "held", "sampled", "sampled_periods"]

_ROWS = 4096  # that one kernel call saves at most, which bounds its scratch memory
_TICKS = 50  # of a progress bar


class Outcome(NamedTuple):
    trajectory: SystemState
    ending: Ending


class Switches(NamedTuple):
    progress: bool = False
    throw: bool = False

    @property
    def check(self) -> Callable | None:
        return raise_on_lost_derivative if self.throw else None


class Page(NamedTuple):
    """A part of a sampled rollout, as in `_pages`."""

    bookmark: Bookmark
    first: Int[Array, ""]  # the index of its first period
    used: Int[Array, ""]  # how many of its periods are computed


@stored_jit
def continuous(
    wiring: Wiring, stepper: Stepper, ts: Float[Array, " times"], switches: Switches
) -> Outcome:
    initial = wiring.initial
    if stepper.fits_in_a_kernel and len(ts) <= _ROWS and not switches.progress:
        ys, ending = call_stored(rollout, (wiring, stepper, ts, switches), switches.check)
    else:
        ys, ending = rollout(wiring, stepper, ts, switches)
    trajectory = jax.vmap(wiring.unpack, (0, 0, None))(ts, ys, initial.u)
    if wiring.input_varies:
        trajectory.u = map_over(lambda row: wiring.total_input(*row), (ts, ys))
    return Outcome(trajectory, ending)


def rollout(
    wiring: Wiring, stepper: Stepper, ts: Float[Array, " times"], switches: Switches
) -> tuple[Float[Array, "times state"], Ending]:
    """The solver's states at the times `ts`, and how it has ended."""
    initial = wiring.initial

    def begin(y: StateVector) -> Any:
        return stepper.start(equations, y)

    def advance(solver: Any, times: Array) -> tuple[Any, Array]:
        return stepper.advance(equations, solver, times, offsets[-1], switches.check)

    equations: Any = stepper.equations(wiring.system, initial.t, wiring.pack(), initial.u)
    offsets = _increasing(ts - initial.t)
    solver = call_fused(begin, (frozen(wiring.pack()),), {})._replace(y=wiring.pack())
    calls = max(math.ceil(len(ts) / _ROWS), min(len(ts), _TICKS) if switches.progress else 1)
    if calls == 1 and not switches.progress:
        solver, ys = advance(solver, offsets)
    else:
        rows = math.ceil(len(ts) / calls)
        pieces = jnp.pad(offsets, (0, calls * rows - len(ts)), "edge").reshape(calls, rows)
        solver, ys = _scan(advance, solver, pieces, switches.progress)
        ys = ys.reshape(calls * rows, ys.shape[-1])[: len(ts)]
    status = jnp.where(jnp.isnan(offsets[-1]), Status.UNSORTED, solver.status)
    return ys, frozen(Ending(status, initial.t + solver.t, solver.y))


def _increasing(offsets: Float[Array, " times"]) -> Float[Array, " times"]:
    """NaN throughout if a time lies before the one that precedes it. Only tracing lets that in."""

    def check(before: tuple[Scalar, Array], offset: Scalar) -> tuple[tuple[Scalar, Array], None]:
        rounding = 4 * jnp.finfo(offset.dtype).eps * jnp.abs(offset)
        return (offset, before[1] & (offset - before[0] >= -rounding)), None

    start = jnp.zeros((), offsets.dtype), jnp.array(True)
    (_, is_sorted), _ = jax.lax.scan(check, start, frozen(offsets))
    return jnp.where(is_sorted, offsets, np.nan)


@stored_jit
def sampled(
    wiring: Wiring,
    stepper: Stepper,
    controller: Callable,
    control_state: PyTree,
    save_dt: float,
    periods: int,
    rows: int,
    switches: Switches,
) -> Outcome:
    """`controller` is sampled at the start of each period, which has `rows` saved rows."""
    arguments = wiring, stepper, controller, control_state, save_dt, periods, rows, switches
    return sampled_periods(*arguments, None)[0]


def sampled_periods(
    wiring: Wiring,
    stepper: Stepper,
    controller: Callable,
    control_state: PyTree,
    save_dt: float,
    periods: int,
    rows: int,
    switches: Switches,
    page: Page | None,
) -> tuple[Outcome, Bookmark]:
    """The same, or one page of it. The bookmark after that is None without a page."""
    initial, y = wiring.initial, wiring.pack()

    def sample(t: Scalar, y: StateVector, control_state: PyTree, _: None) -> tuple[Input, PyTree]:
        state = dataclasses.replace(wiring.unpack(t, y, initial.u), control_state=control_state)
        u, rate = wiring.feedback(controller, state)
        return u, jax.tree.map(advanced, rate, control_state, is_leaf=is_replacement)

    def advanced(rate: Any, old: PyTree) -> PyTree:
        new = rate.value if is_replacement(rate) else old + rows * save_dt * rate
        return jax.tree.map(lambda new, old: new.astype(old.dtype), new, old)

    first_row = 0 if page is None else page.first * rows
    ts = initial.t + save_dt * (first_row + jnp.arange(periods * rows + 1))
    schedule = _Schedule(ts[:-1:rows], save_dt * jnp.arange(1, rows + 1), None)
    ending, (ys, us, states), bookmark = _periods(
        stepper, wiring.system, y, initial.u, sample, control_state, schedule, switches, page
    )
    # Within a period, the controller still has the state from before its sample.
    by_row = lambda first, later: jnp.concatenate([first[None], later])[np.arange(len(ts)) // rows]
    ys = jnp.vstack([y, ys.reshape(periods * rows, len(y))])
    us = us[np.maximum(np.arange(len(ts)) - 1, 0) // rows]
    trajectory = jax.vmap(wiring.unpack)(ts, ys, us)
    trajectory.control_state = jax.tree.map(by_row, control_state, states)
    return Outcome(trajectory, ending), bookmark


def held(
    stepper: Stepper, system: System, t: Scalar, y: StateVector, us: Array, dt: Scalar
) -> tuple[Float[Array, "steps state"], Array, Scalar]:
    """The state after each of the inputs `us` has been held for `dt`; the status; and its time."""
    schedule = _Schedule(t + dt * jnp.arange(len(us)), dt[None], us)
    sample = lambda t, y, memory, u: (u, memory)
    ending, (ys, _, _), _ = _periods(stepper, system, y, us[0], sample, None, schedule, Switches())
    return ys[:, 0], ending.status, ending.t


class _Schedule(NamedTuple):
    starts: Float[Array, " periods"]
    offsets: Float[Array, " rows"]  # of the saved rows, from the start of their period
    given: PyTree  # with a leading axis over the periods


def _periods(
    stepper: Stepper,
    system: System,
    y: StateVector,
    u: Input,
    sample: Callable,
    memory: PyTree,
    schedule: _Schedule,
    switches: Switches,
    page: Page | None = None,
) -> tuple[Ending, tuple[Array, Array, PyTree], Bookmark]:
    """`sample(t, y, memory, given)` gives a period's input, like `u`, and the next memory.

    The result is how the rollout has ended; each period's states, input and memory; and, for a
    page, the next bookmark.
    """

    def rollout(y: StateVector, memory: PyTree, schedule: _Schedule) -> tuple:
        equations: Any = stepper.equations(system, schedule.starts[0], y, u)

        def period(carry: tuple, item: tuple[Scalar, PyTree]) -> tuple:
            (solver, memory, reached), (start, given) = carry, item
            held, memory = call_fused(sample, (start, solver.y, memory, given), {})
            now, running = dataclasses.replace(equations, start=start, held=held), solver.status
            fresh: Any = stepper.restart(now, solver)
            solver, ys = stepper.advance(now, fresh, schedule.offsets, duration, switches.check)
            reached = choose(running == Status.RUNNING, frozen(start + solver.t), reached)
            return (solver, memory, reached), (ys, held, memory)

        def period_if_used(carry: Any, item: tuple) -> tuple[Any, Any]:
            following, saved = call_when(item[0], period, carry, item[1])
            return choose(item[0], following, carry), saved

        duration, items = schedule.offsets[-1], (schedule.starts, schedule.given)
        solver, reached = stepper.start(equations, y), frozen(schedule.starts[0])
        if page is None:
            last, saved = _scan(period, (solver, memory, reached), items, switches.progress)
        else:
            solver, reached = resumed(page.bookmark, (solver, reached))
            is_used = np.arange(len(schedule.starts), dtype=np.int32) < page.used
            last, saved = jax.lax.scan(period_if_used, (solver, memory, reached), (is_used, items))
        solver, _, reached = last
        bookmark = page and marked(page.bookmark, (solver, reached))
        return Ending(solver.status, reached, frozen(solver.y)), saved, bookmark

    listen_for_interrupts()
    if len(schedule.starts) * len(schedule.offsets) > _ROWS or not stepper.fits_in_a_kernel:
        return rollout(y, memory, schedule)
    return call_fused(rollout, (y, memory, schedule), {}, check=switches.check)


def _scan(f: Callable, carry: PyTree, xs: PyTree, progress: bool) -> tuple[PyTree, PyTree]:
    count = len(jax.tree.leaves(xs)[0])
    bar = ProgressBar(count)

    def step(carry: PyTree, item: tuple) -> tuple[PyTree, PyTree]:
        result = f(carry, item[1])
        if progress:
            bar.finish(item[0])
        return result

    return jax.lax.scan(step, carry, (jnp.arange(count), xs))
