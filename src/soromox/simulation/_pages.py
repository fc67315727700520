"""Eager rollouts of any length, from one executable.

An executable gives arrays of fixed shapes. So it computes one *page* of rows, and Python calls it
until it has all. The solver's whole state passes from one page to the next, so the steps do not
depend on where the pages end.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from soromox.mechanics.interface import Scalar
from soromox.native.interface import call_fused, call_when, is_plain, map_over, row, stored_partial
from soromox.simulation import _bookmarks, _rollouts
from soromox.simulation._bookmarks import Bits, Bookmark, NoRoom
from soromox.simulation._options import Stepper
from soromox.simulation._reporting import Ending
from soromox.simulation._rollouts import Outcome, Page, Switches
from soromox.simulation._state import SystemState
from soromox.simulation._wiring import Wiring
from soromox.simulation.solver._stiff import StiffStepper

__all__ = ["continuous", "sampled"]

# The rows of a page. A short rollout pays for those that it leaves empty, and a long one for each
# call. At this size, either costs about 0.1 ms for a small robot.
_PAGE = 512
# Diffrax's steps depend on where a call ends, so it gets one page of the least size that will do.
_DIFFRAX_ROWS = 1024, 4096


def continuous(
    wiring: Wiring, stepper: Stepper, ts: Float[Array, " times"], switches: Switches
) -> Outcome:
    """`_rollouts.continuous`. An eager call of the built-in solver compiles once for all `ts`."""
    if _can_be_paged(stepper, switches, wiring, ts):
        with contextlib.suppress(NoRoom):
            return _continuous_by_pages(wiring, stepper, np.asarray(ts))
    elif len(ts) <= max(_DIFFRAX_ROWS) and _is_eager(switches, wiring, stepper, ts):
        return _padded(wiring, stepper, np.asarray(ts), switches)
    return _rollouts.continuous(wiring, stepper, ts, switches)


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
    """`_rollouts.sampled`. Such a call compiles once for any number of `periods`."""
    arguments = wiring, stepper, controller, control_state, save_dt
    has_only_numbers = all(map(_is_of_numbers, jax.tree.leaves(control_state)))
    if has_only_numbers and _can_be_paged(stepper, switches, arguments):
        with contextlib.suppress(NoRoom):
            return _sampled_by_pages(*arguments, periods, rows)
    return _rollouts.sampled(*arguments, periods, rows, switches)


def _can_be_paged(stepper: Stepper, switches: Switches, *others: PyTree) -> bool:
    return isinstance(stepper, StiffStepper) and _is_eager(switches, stepper, others)


def _is_eager(switches: Switches, *arguments: PyTree) -> bool:
    """And without `progress=True`, whose bar counts the rows of one call."""
    return not switches.progress and is_plain(jax.tree.leaves(arguments))


def _is_of_numbers(leaf: Any) -> bool:
    """Whether it is an array that NumPy can hold, which a key of `jax.random` is not."""
    return isinstance(getattr(leaf, "dtype", None), np.dtype)


class _Book:
    """A trajectory in NumPy, where another length needs no compiling. Pages fill it."""

    def __init__(self, rows: int) -> None:
        self.rows, self.filled = rows, 0
        self.structure: Any = None
        self.leaves: list[np.ndarray] = []

    def append(self, page: SystemState, start: int, stop: int) -> None:
        """Those rows of the page."""
        leaves, self.structure = jax.tree.flatten(page)
        if not self.filled:
            self.leaves = [np.empty((self.rows, *x.shape[1:]), x.dtype) for x in leaves]
        for whole, leaf in zip(self.leaves, leaves, strict=True):
            whole[self.filled : self.filled + stop - start] = np.asarray(leaf)[start:stop]
        self.filled += stop - start

    def trajectory(self) -> SystemState:
        return self.structure.unflatten(jax.device_put(self.leaves))


def _padded(wiring: Wiring, stepper: Stepper, ts: np.ndarray, switches: Switches) -> Outcome:
    book, rows = _Book(len(ts)), min(rows for rows in _DIFFRAX_ROWS if rows >= len(ts))
    times: Any = np.pad(ts, (0, rows - len(ts)), "edge")
    page, ending = _rollouts.continuous(wiring, stepper, times, switches)
    book.append(page, 0, len(ts))
    return Outcome(book.trajectory(), ending)


def _continuous_by_pages(wiring: Wiring, stepper: Stepper, ts: np.ndarray) -> Outcome:
    book, bits = _Book(len(ts)), _bookmarks.blank(wiring.size)
    times = np.pad(ts, (0, -len(ts) % _PAGE), "edge").reshape(-1, _PAGE)
    counts = _counts(len(ts), _PAGE)
    run = _continuous_page(bits, times[0], counts[0], ts[-1], wiring, stepper)
    for page_times, count in zip(times, counts, strict=True):
        bits, (page, ending) = run(bits, page_times, count)
        book.append(page, 0, count)
    return Outcome(book.trajectory(), ending)


@stored_partial
def _continuous_page(
    bits: Bits,
    ts: Float[Array, " page"],
    count: Int[Array, ""],
    end: Scalar,
    wiring: Wiring,
    stepper: StiffStepper,
) -> tuple[Bits, Outcome]:
    """The rows at the first `count` of `ts`, in a rollout up to `end`. The others repeat a time."""
    initial = wiring.initial

    def rollout(bookmark: Bookmark) -> tuple[Bookmark, tuple[Array, Array | None, Ending]]:
        equations = stepper.equations(wiring.system, initial.t, wiring.pack(), initial.u)
        solver = _bookmarks.resumed(bookmark, stepper.start(equations, wiring.pack()))
        solver, ys = stepper.resume(equations, solver, ts - initial.t, end - initial.t)
        if equations.has_loops:
            ys = _map_first(count, equations.closed_state, ts - initial.t, ys)
        us = _map_first(count, wiring.total_input, ts, ys) if wiring.input_varies else None
        ending = Ending(solver.status, initial.t + solver.t, solver.y)
        return _bookmarks.marked(bookmark, solver), (ys, us, ending)

    bits, (ys, us, ending) = _bookmarks.with_bookmark(lambda x: call_fused(rollout, (x,), {}), bits)
    trajectory = jax.vmap(wiring.unpack, (0, 0, None))(ts, ys, initial.u)
    return bits, Outcome(
        trajectory if us is None else dataclasses.replace(trajectory, u=us), ending
    )


def _sampled_by_pages(
    wiring: Wiring,
    stepper: Stepper,
    controller: Callable,
    control_state: PyTree,
    save_dt: float,
    periods: int,
    rows: int,
) -> Outcome:
    book, bits = _Book(periods * rows + 1), _bookmarks.blank(wiring.size)
    length = max(_PAGE // rows, 1)
    counts, fixed = _counts(periods, length), (wiring, stepper, controller, save_dt, length, rows)
    run = _sampled_page(bits, np.int32(0), counts[0], control_state, *fixed)
    for k, count in enumerate(counts):
        bits, ((page, ending), control_state) = run(
            bits, np.int32(k * length), count, control_state
        )
        book.append(
            page, min(k, 1), count * rows + 1
        )  # Only the first has a true row at its start.
    return Outcome(book.trajectory(), ending)


@stored_partial
def _sampled_page(
    bits: Bits,
    first: Int[Array, ""],
    count: Int[Array, ""],
    control_state: PyTree,
    wiring: Wiring,
    stepper: StiffStepper,
    controller: Callable,
    save_dt: float,
    periods: int,
    rows: int,
) -> tuple[Bits, tuple[Outcome, PyTree]]:
    """`count` periods from the `first` on, in a page with room for `periods`.

    The last result is the controller's state after them.
    """

    def rollout(bookmark: Bookmark) -> tuple[Bookmark, tuple[Outcome, PyTree]]:
        arguments = wiring, stepper, controller, control_state, save_dt, periods, rows, Switches()
        outcome, bookmark = _rollouts.sampled_periods(*arguments, Page(bookmark, first, count))
        return bookmark, (outcome, row(outcome.trajectory.control_state, count * rows))

    return _bookmarks.with_bookmark(rollout, bits)


def _counts(total: int, per_page: int) -> np.ndarray:
    """How much of each page is in use."""
    return np.minimum(total - np.arange(0, total, per_page), per_page).astype(np.int32)


def _map_first(count: Int[Array, ""], f: Callable, *tables: Array) -> PyTree:
    """`f` on the first `count` rows of the tables, and zeros for the others."""
    indices = np.arange(len(tables[0]), dtype=np.int32)
    return map_over(lambda row: call_when(row[0] < count, f, *row[1:]), (indices, *tables))
