"""The stiff solver as rollouts use it: one kernel from a march to the states at the saved times."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics._model import StateVector
from soromox.mechanics._spatial import Scalar
from soromox.native._custom import Derivatives, call_with_derivatives
from soromox.native._program import Check
from soromox.native._trees import frozen
from soromox.simulation._adjoint import pull_back
from soromox.simulation._equations import Equations, Input, System
from soromox.simulation._spans import Row, Span
from soromox.simulation._stepping import Control, March
from soromox.simulation._tangent import push_forward

__all__ = ["StiffStepper"]

_CHECKPOINTS = 16  # between two saved times, for second derivatives


class StiffStepper(eqx.Module):
    control: Control

    fits_in_a_kernel: ClassVar[bool] = True

    def equations(self, system: System, t: Scalar, y: StateVector, u: Input) -> Equations:
        return Equations.of(system, t, y, u)

    def start(self, equations: Equations, y: StateVector) -> March:
        return self.control.start(equations, y)

    def restart(self, equations: Equations, march: March) -> March:
        """With the clock at zero. Constant steps remember nothing, so only y carries over."""
        if self.control.adaptive:
            return march._replace(
                origin=0 * march.origin, elapsed=0 * march.elapsed, continues=jnp.array(False)
            )
        fresh = self.start(equations, march.y)
        return fresh._replace(attempts=march.attempts, status=march.status)

    def advance(
        self,
        equations: Equations,
        march: March,
        ts: Float[Array, " times"],
        end: Scalar,
        check: Check | None = None,
    ) -> tuple[March, Float[Array, "times state"]]:
        """The states at `ts`, which are NaN from a failure on. No step passes `end`."""
        arguments = self.control, equations, march, ts, end
        (y, stages, rows), march = call_with_derivatives(rollout, _RULES, arguments, check)
        return march._replace(y=y, stages=stages), equations.closed(rows)


def rollout(*arguments: Any) -> tuple:
    return _march(*arguments)[0]


def _march(
    control: Control,
    equations: Equations,
    march: March,
    ts: Array,
    end: Scalar,
    checkpointed: bool = False,
) -> tuple:
    """((What has derivatives, the rest of the march), what the derivatives need to know)."""
    loop: Callable = jax.lax.while_loop
    if checkpointed:
        loop = functools.partial(eqxi.while_loop, kind="checkpointed", checkpoints=_CHECKPOINTS)

    def to_row(march: March, t: Scalar) -> tuple[March, tuple[StateVector, Row]]:
        start = march.from_now()
        leg = control.leg(equations, start, t, end)
        march = control.travel(equations, start, leg, loop)
        y, rate = control.row(march, leg)
        fraction = jnp.where(leg.is_reached_by(march), control.fraction(march, leg), np.nan)
        saved = Row(
            Span.between(start, march, leg.bound, march.last + np.inf), march.y, fraction, rate
        )
        return march, (y + rate * (t - frozen(t)), saved)

    body: Callable = jax.checkpoint(to_row) if checkpointed else to_row
    march, (ys, rows) = jax.lax.scan(body, march, ts)
    rest = march._replace(y=None, stages=None)  # type: ignore[arg-type]
    return ((march.y, march.stages, ys), rest), (march.scale, rows)


def _record(control: Control, equations: Equations, *arguments: Any, **options: Any) -> tuple:
    return _march(control.for_derivatives(), equations, *arguments, **options)


_RULES = Derivatives(
    record=_record,
    push_forward=push_forward,
    pull_back=pull_back,
    reverse=lambda *arguments: _record(*arguments, checkpointed=True)[0],
)
