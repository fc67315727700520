"""Controllers and environments, as forces of a model."""

from collections.abc import Callable
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from soromox.mechanics.interface import (
    Force,
    Instant,
    Linearized,
    Loading,
    LowRank,
    Model,
    Scalar,
    Slope,
    State,
    StateForce,
    States,
    Sweep,
    derivatives_by_unknowns,
    linearize_all,
    placed,
    stacked,
    total,
)
from soromox.native.interface import map_over

__all__ = ["Environment", "with_feedback"]

# The total input, and the rates of the controller's states.
ControlLaw = Callable[[State, Instant], tuple[Array, States]]


@final
class Environment(StateForce):
    law: Callable[[State, Instant], Loading] = eqx.field(static=True)

    def of_state(self, state: State, now: Instant) -> Loading:
        return self.law(state, now)


def with_feedback(model: Model, law: ControlLaw, first_state: int) -> Model:
    """The model in closed loop: every force that reads the input gets that of the law."""
    driven = tuple(force for force in model.forces if isinstance(force, StateForce))
    others = (
        _DrivenField(law, force) if force.reads_input else force
        for force in model.forces
        if not isinstance(force, StateForce)
    )
    return Model(model.chain, (*others, _Feedback(law, first_state, driven)), model.constraints)


@final
class _DrivenField(Force):
    """The force of a field that an actuator makes, under the input of a continuous controller.

    Its slope leaves out the controller, so a high gain shortens the steps.
    """

    law: ControlLaw = eqx.field(static=True)
    force: Force

    reads_elements: ClassVar[bool] = True
    is_field: ClassVar[bool] = True

    def apply(self, sweep: Sweep, now: Instant) -> Loading:
        return self.force.apply(sweep, self._with_feedback(sweep, now))

    def linearize(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Linearized:
        return self.force.linearize(sweep, self._with_feedback(sweep, now), gamma_h)

    def _with_feedback(self, sweep: Sweep, now: Instant) -> Instant:
        return now._replace(u=self.law(sweep.state, now)[0])


@final
class _Feedback(StateForce):
    """The `driven` forces, under the input of a controller that acts continuously.

    `law` gives the total input and the rates of the controller's states, which lie in z from
    `first_state` on. The slope passes through these few numbers, so its rank is low.
    """

    law: ControlLaw = eqx.field(static=True)
    first_state: int = eqx.field(static=True)
    driven: tuple[StateForce, ...]

    @property
    def has_dry_friction(self) -> bool:
        return any(force.has_dry_friction for force in self.driven)

    def of_state(self, state: State, now: Instant) -> Loading:
        return self._under(state, now, *self.law(state, now))

    def linearize(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Linearized:
        return self.relinearize(sweep, now, gamma_h, None)

    def relinearize(
        self, sweep: Sweep, now: Instant, gamma_h: Scalar, memory: tuple | None
    ) -> Linearized:
        u, rate = self.law(sweep.state, now)
        driven = linearize_all(self.driven, sweep, now._replace(u=u), gamma_h, memory)
        return driven._replace(loading=total([self._own(now, u, rate), driven.loading]))

    def costly_slopes(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> tuple[Slope, ...]:
        state, channels = sweep.state, len(now.u)
        outputs_of = lambda state, now: jnp.concatenate(self.law(state, now))
        outputs = outputs_of(state, now)

        def resistance(outputs: Array) -> Array:
            loading = self._under(state, now, outputs[:channels], outputs[channels:])
            return -stacked(loading, state, now)

        now_driven = now._replace(u=outputs[:channels])
        slopes = [
            s for force in self.driven for s in force.costly_slopes(sweep, now_driven, gamma_h)
        ]
        if len(outputs):
            by_output = lambda change: jax.jvp(resistance, (outputs,), (change,))[1]
            left = map_over(by_output, jnp.eye(len(outputs)))
            slopes.append(LowRank(left, derivatives_by_unknowns(outputs_of, state, now, gamma_h).T))
        return tuple(slopes)

    def _under(self, state: State, now: Instant, u: Array, rate: States) -> Loading:
        driven = [force.of_state(state, now._replace(u=u)) for force in self.driven]
        return total([self._own(now, u, rate), *driven])

    def _own(self, now: Instant, u: Array, rate: States) -> Loading:
        return Loading(rate=placed(rate, self.first_state, len(now.z)), feedback=u - now.u)
