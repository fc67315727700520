"""The two kinds of rollout, once their arguments are checked: continuous and sampled."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from soromox.native._fuse import call_fused, filtered_jit
from soromox.native._loops import map_over
from soromox.simulation._reporting import ProgressBar
from soromox.simulation._state import SystemState
from soromox.simulation._stepping import Status
from soromox.simulation._wiring import Wiring

__all__ = ["Outcome", "continuous", "sampled"]

Outcome = tuple[SystemState, Array, Array]  # the trajectory, a `Status`, and the time reached
_ROWS = 4096  # that one kernel call saves at most, which bounds its scratch memory
_TICKS = 50  # of a progress bar


@filtered_jit
def continuous(wiring: Wiring, stepper: Any, ts: Float[Array, " times"], progress: bool) -> Outcome:
    equations = wiring.equations()
    march = stepper.start(equations, wiring.initial.t, wiring.pack())
    calls = max(math.ceil(len(ts) / _ROWS), min(len(ts), _TICKS) if progress else 1)
    rows = math.ceil(len(ts) / calls)
    advance = lambda march, piece: stepper.advance(equations, march, piece, ts[-1])
    if calls == 1 and not progress:
        march, ys = advance(march, ts)
    else:
        march, ys = _scan(
            advance,
            march,
            jnp.pad(ts, (0, calls * rows - len(ts)), "edge").reshape(calls, rows),
            progress,
        )
        ys = ys.reshape(calls * rows, ys.shape[-1])[: len(ts)]
    trajectory = jax.vmap(wiring.unpack, (0, 0, None))(ts, ys, wiring.initial.u)
    if wiring.schedule is not None or wiring.controller is not None:
        applied = lambda row: wiring.drive(row[0], row[1], wiring.initial.u)[0].u
        trajectory.u = map_over(applied, (ts, ys))
    return trajectory, march.status, march.t


@filtered_jit
def sampled(
    wiring: Wiring,
    stepper: Any,
    controller: Callable,
    control_state: PyTree,
    save_dt: float,
    periods: int,
    rows: int,
    progress: bool,
) -> Outcome:
    """`controller` is sampled at the start of each period, which has `rows` saved rows."""
    equations, initial = wiring.equations(), wiring.initial

    def sample(t: Array, y: Array, control_state: PyTree) -> tuple[Array, PyTree]:
        state = dataclasses.replace(wiring.unpack(t, y, initial.u), control_state=control_state)
        u, rate = wiring.feedback(controller, state)
        euler = lambda value, rate: (value + rows * save_dt * rate).astype(value.dtype)
        return u, jax.tree.map(euler, control_state, rate)

    def period(carry: tuple, times: Array) -> tuple:
        march, control_state = carry
        start = jnp.where(march.status == Status.RUNNING, times[0], march.t)
        u, following = call_fused(sample, (times[0], march.y, control_state), {})
        held = dataclasses.replace(equations, held=u)
        march, ys = stepper.advance(held, stepper.restart(march, start), times[1:], times[-1])
        states = jax.tree.map(
            lambda old, new: jnp.stack([old] * (rows - 1) + [new]), control_state, following
        )
        return (march, following), (ys, jnp.broadcast_to(u, (rows, *u.shape)), states)

    ts, y = initial.t + save_dt * jnp.arange(periods * rows + 1), wiring.pack()
    times = ts[rows * np.arange(periods)[:, None] + np.arange(rows + 1)]
    (march, _), saved = _scan(
        period, (stepper.start(equations, initial.t, y), control_state), times, progress
    )
    first = y, saved[1][0, 0], control_state
    join = lambda first, rest: jnp.concatenate(
        [first[None], rest.reshape(periods * rows, *first.shape)]
    )
    ys, us, control_states = jax.tree.map(join, first, saved)
    trajectory = dataclasses.replace(
        jax.vmap(wiring.unpack)(ts, ys, us), control_state=control_states
    )
    return trajectory, march.status, march.t


def _scan(f: Callable, carry: PyTree, xs: Array, progress: bool) -> tuple[PyTree, PyTree]:
    bar = ProgressBar(len(xs))

    def step(carry: PyTree, item: tuple) -> tuple[PyTree, PyTree]:
        result = f(carry, item[1])
        if progress:
            bar.finish(item[0])
        return result

    return jax.lax.scan(step, carry, (jnp.arange(len(xs)), xs))
