"""What a differentiated rollout saves on its way forward."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics._model import StateVector
from soromox.mechanics._spatial import Scalar
from soromox.simulation._methods import Plan
from soromox.simulation._scale import Scale
from soromox.simulation._sdirk import Stages
from soromox.simulation._solver_state import SolverState
from soromox.simulation._tableau import STAGES, Method

__all__ = ["Checkpoint", "SavedRow"]


class Checkpoint(NamedTuple):
    """Some steps, and all that is needed to take just the same ones again.

    Near an impact the derivative changes so quickly with the state that other steps would not do.
    """

    # The solver's state at its start. All are floats, so that a checkpoint fits on a `Stack`.
    origin: Scalar
    elapsed: Scalar
    y: StateVector
    before: Float[Array, "rows unknowns"]  # the last stage before it, or for BDF2 all the rows
    last: Scalar
    continues: Scalar
    contraction: Scalar
    proposal: Scalar
    scale: Scale  # without the parts that never change
    method_before: Method | None
    plan: Plan
    # Where its steps lead, and what they obey.
    end: Scalar
    bound: Scalar
    longest: Scalar
    steps: Scalar
    # Its last step.
    h: Scalar
    stages: Stages
    method: Method | None

    @staticmethod
    def between(
        start: SolverState, end: SolverState, bound: Scalar, longest: Scalar
    ) -> "Checkpoint":
        number = lambda x: x.astype(end.y.dtype)
        clock = start.origin, start.elapsed
        scale = start.scale._replace(body=None, origin=None)  # type: ignore[arg-type]
        rows = STAGES if start.method is not None and start.method.is_multistep else 1
        before = start.stages[-rows:], start.last, number(start.continues), start.contraction
        course = end.elapsed, bound, longest, number(end.steps - start.steps)
        return Checkpoint(
            *clock,
            start.y,
            *before,
            start.proposal,
            scale,
            start.method,
            start.plan,
            *course,
            end.last,
            end.stages,
            end.method,
        )

    def start(self, scale: Scale) -> SolverState:
        """`scale` is that of any time in the same rollout."""
        scale = self.scale._replace(body=scale.body, origin=scale.origin)
        stages = jnp.broadcast_to(self.before, self.stages.shape)
        last_step = stages, self.last, self.continues > 0, self.contraction
        counts = (jnp.zeros((), np.int32),) * 3
        return SolverState(
            self.origin,
            self.elapsed,
            self.y,
            *last_step,
            self.proposal,
            scale,
            *counts,
            self.method_before,
            self.plan,
        )

    def shortened(self, longest: Scalar) -> "Checkpoint":
        """This one step, to be taken as several."""
        steps = jnp.maximum(jnp.ceil(self.h / longest), 2.0)
        h = self.h / steps
        return self._replace(proposal=h, bound=self.end, longest=h, steps=steps)


class SavedRow(NamedTuple):
    """What the forward pass saves for each row."""

    checkpoint: Checkpoint
    end: StateVector  # of that checkpoint's steps
    fraction: Scalar  # of the last step, at which the row lies; NaN if the rollout failed before
    rate: StateVector
