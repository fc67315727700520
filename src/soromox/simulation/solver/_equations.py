"""A model as the solver sees it: a few functions of the time and the state, each traced once.

Tracing turns whatever a user's function closes over into arrays of a pytree, which is what lets
the solver differentiate by them. Times count from `start`.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float, Int

from soromox.mechanics.interface import (
    ContactMatrix,
    ContactProblem,
    Coordinates,
    Costly,
    ElementMatrices,
    Excursion,
    Instant,
    Linearization,
    Matrix,
    Model,
    Quadrature,
    Scalar,
    State,
    StateVector,
    Unknowns,
    breakdown_at,
    conserve_momentum,
    excursion,
    rewrapped,
    tumbles,
    turning_rate,
)
from soromox.native.interface import Closure, depends_on, frozen, map_over, piece_of, switches_of
from soromox.simulation.solver._scale import BodySizes, Scale, sizes_of
from soromox.simulation.solver._spin import rates_with_true_spin
from soromox.simulation.solver._tableau import INHERITED, STAGES

__all__ = ["Equations", "Input", "System"]

Input = Float[Array, " channels"]
# (t, the input that is held) -> the model, and its input at that time. It is a function so that
# each of the solver's functions builds the model within its own trace. Handing them all the arrays
# of one finished model made rollouts take 1.3 to 1.6 times as long.
System = Callable[[Scalar, Input], tuple[Model, Input]]

# Elements in a row. Among fewer, errors cancel too little to pay for a finer measure of them.
_LONG_LIMB = 10


class Equations(eqx.Module):
    start: Scalar
    held: Input
    n: int = eqx.field(static=True)  # the number of second-order coordinates
    is_smooth: bool = eqx.field(static=True)
    has_ties: bool = eqx.field(static=True)
    has_dry_friction: bool = eqx.field(static=True)
    has_linkage: bool = eqx.field(static=True)
    has_contact: bool = eqx.field(static=True)
    # Whether steps may have a low order. Only the fourth shows a chatter or a linkage's false kick.
    has_low_orders: bool = eqx.field(static=True)
    tumbles: bool = eqx.field(static=True)  # whether a joint has exponential coordinates
    # Whether something other than the input could come and go between the stages of a long step,
    # and leave no sign in them: a function of time, a force with kinks or of the user's own, a
    # field that the body crosses, or a linkage's singular pose.
    may_hide_events: bool = eqx.field(static=True)
    input_varies: bool = eqx.field(static=True)  # with time
    _lookahead: Closure
    _linearize: Closure
    _relinearize: Closure | None  # None if no force has a memory
    _solve: Closure | None  # None with contact, whose matrix brings its own chain
    _body: Closure
    _momentary_body: Closure | None  # None unless rods slide
    _excursion: Closure | None  # None unless it `may_ripple`
    _rewrap: Closure
    _turning_rate: Closure
    _input: Closure
    _piece: Closure | None  # None if nothing jumps or kinks at set times
    _closed: Closure | None  # None without loops
    _conserved: Closure | None  # None if nothing floats
    _with_true_spin: Closure | None  # None unless a joint tumbles in constant steps of low order
    _breakdown: Closure

    @staticmethod
    def of(
        system: System,
        t: Scalar,
        y: StateVector,
        u: Input,
        has_constant_steps: bool,
        imitates_contact: bool = False,
    ) -> "Equations":
        """Trace the system at its first time, state and input."""
        models: list[Model] = []  # Only their structure may be read outside of their own traces.

        def at(t: Scalar, y: StateVector, u: Input) -> tuple[Model, State, Instant]:
            model, u = system(t, u)
            models.append(model)
            q, qd, z = model.split(y)
            return (
                model,
                State(q, qd, jnp.zeros_like(q)),
                Instant(t, checkpoint_name(u, "input"), z),
            )

        def lookahead(t: Scalar, y: StateVector, u: Input, gamma_h: Scalar) -> Costly:
            model, state, now = at(t, y, u)
            return model.costly_part(state, now, gamma_h)

        def linearize(
            t: Scalar,
            y: StateVector,
            u: Input,
            gamma_h: Scalar,
            x: Unknowns,
            costly: Costly,
            memory: tuple | None = None,
        ) -> Linearization | ContactProblem:
            model, state, now = at(t, y, u)
            n = model.chain.num_dofs
            state = state._replace(qdd=x[:n])
            return model.for_speed().linearize(state, now, x[n:], gamma_h, costly, memory)

        def solve(matrix: Matrix, r: Unknowns) -> Unknowns:
            return matrix.solve(at(t, y, u)[0].for_speed().chain, r)

        def body(y: StateVector, is_momentary: bool = False) -> BodySizes:
            model, state, _ = at(t, y, u)
            sizes = sizes_of(model.chain, state.q, is_momentary)
            follows_loosely = has_low_orders or model.chain.slides
            for constraint in (
                model.constraints if follows_loosely and not has_constant_steps else ()
            ):
                # A servo soon undoes the errors that a step makes in following its target.
                is_held = np.isin(np.arange(n), constraint.coupled_coordinates)
                lifetime = jnp.where(is_held, 1 / constraint.frequency, np.inf)
                sizes = sizes._replace(error_lifetime=jnp.minimum(sizes.error_lifetime, lifetime))
            return sizes

        def excursion_of(
            y: StateVector, change: Coordinates, duration: Scalar, braking: ElementMatrices
        ) -> Excursion:
            model, state, _ = at(t, y, u)
            for constraint in model.constraints:  # A servo soon undoes its errors.
                is_held = np.isin(np.arange(n), constraint.coupled_coordinates)
                change *= jnp.where(is_held, 1 / jnp.maximum(constraint.frequency * duration, 1), 1)
            return excursion(model.chain, state.q, change, duration, braking)

        def rewrap(y: StateVector, toward: StateVector) -> StateVector:
            model, state, now = at(t, y, u)
            q, qd = rewrapped(model.chain, state.q, state.qd, toward[: len(state.q)])
            return jnp.concatenate([q, qd, now.z])

        def turning(y: StateVector) -> Scalar:
            model, state, _ = at(t, y, u)
            return turning_rate(model.chain, state.qd)

        def closed(t: Scalar, y: StateVector) -> StateVector:
            model, _, now = at(t, y, u)
            return model.closed(t, y, now.u)

        def states_of(ys: Array, stages: Array) -> State:
            return State(ys[:, :n], ys[:, n : 2 * n], jnp.pad(stages[:, :n], ((1, 1), (0, 0))))

        def with_true_spin(ys: Array, stages: Array, weights: Array) -> StateVector:
            qd = rates_with_true_spin(at(t, y, u)[0].chain, states_of(ys, stages), weights)
            return ys[-1].at[n : 2 * n].set(qd)

        def conserved(ys: Array, stages: Array, quadrature: Quadrature) -> StateVector:
            model, states = at(t, y, u)[0], states_of(ys, stages)
            q, qd = conserve_momentum(model.chain, model.free_roots, states, quadrature)
            return jnp.concatenate([q, qd, ys[-1, 2 * n :]])

        def breakdown(y: StateVector) -> Int[Array, ""]:
            model, state, _ = at(t, y, u)
            return breakdown_at(model.chain, state.q)

        ahead = Closure(lookahead, t, y, u, t)
        model, like = models[0], lambda *shape: jax.ShapeDtypeStruct(shape, y.dtype)
        n = model.chain.num_dofs
        x = like(len(y) - n)
        arguments = t, y, u, t, x, ahead.shapes()
        linearized = Closure(linearize, *arguments)
        memory = linearized.shapes().memory
        piece = Closure(lambda t: piece_of(linearized.jaxpr, linearized.arrays, t), t)
        has_contact = isinstance(linearized.shapes(), ContactProblem)
        has_dry_friction = any(force.has_dry_friction for force in model.forces)
        has_low_orders = (has_contact or imitates_contact) and not (
            has_dry_friction or model.has_linkage
        )
        stages = STAGES - INHERITED if has_low_orders and has_constant_steps else STAGES
        step = like(stages + 2, len(y)), like(stages, len(y) - n)
        quadrature = Quadrature(t, like(stages), like(stages))  # type: ignore[arg-type]
        has_memory = bool(jax.tree.leaves(memory))
        reads_time = depends_on(linearized.jaxpr, len(linearized.arrays), except_through="input")
        of_input = Closure(lambda t, u: system(t, u)[1], t, u)
        has_fields = any(force.is_field for force in model.forces)
        has_tumbling_joint = any(map(tumbles, model.chain.runs))
        spin = measure = None
        if has_tumbling_joint and has_low_orders and has_constant_steps:
            spin = Closure(with_true_spin, *step, like(stages))
        if has_contact and not has_constant_steps and model.chain.longest_limb() >= _LONG_LIMB:
            measure = Closure(excursion_of, y, like(n), t, linearized.shapes().no_support())
        return Equations(
            start=t,
            held=u,
            n=n,
            is_smooth=model.is_smooth,
            has_ties=any(force.is_tie for force in model.forces),
            has_dry_friction=has_dry_friction,
            has_contact=has_contact,
            has_low_orders=has_low_orders,
            has_linkage=model.has_linkage,
            tumbles=has_tumbling_joint,
            may_hide_events=reads_time or has_fields or model.has_linkage or not model.is_smooth,
            input_varies=depends_on(of_input.jaxpr, len(of_input.arrays)),
            _lookahead=ahead,
            _linearize=linearized,
            _relinearize=Closure(linearize, *arguments, memory) if has_memory else None,
            _solve=None if has_contact else Closure(solve, linearized.shapes().matrix, x),
            _body=Closure(body, y),
            _momentary_body=Closure(lambda y: body(y, True), y) if model.chain.slides else None,
            _excursion=measure,
            _rewrap=Closure(rewrap, y, y),
            _turning_rate=Closure(turning, y),
            _input=of_input,
            _piece=piece if piece.shapes().size else None,
            _closed=Closure(closed, t, y) if model.has_loops else None,
            _conserved=Closure(conserved, *step, quadrature) if model.free_roots else None,
            _with_true_spin=spin,
            _breakdown=Closure(breakdown, y),
        )

    def lookahead(self, t: Scalar, y: StateVector, gamma_h: Scalar) -> Costly:
        return self._lookahead(self.start + t, y, self.held, gamma_h)

    def linearize(self, *arguments: Any) -> Linearization:
        """It takes t, y, the unknowns x, γh, the `lookahead`, and optionally the forces' memory."""
        found = self._linearized(*arguments)
        if not self.has_contact:
            return found
        residual, matrix = found.factorized()
        return Linearization(residual, matrix, found.linear_speed, found.memory)

    def contact_problem(self, *arguments: Any) -> ContactProblem:
        """It takes the same."""
        return self._linearized(*arguments)

    def _linearized(
        self,
        t: Scalar,
        y: StateVector,
        x: Unknowns,
        gamma_h: Scalar,
        lookahead: Costly,
        memory: tuple | None = None,
    ) -> Any:
        arguments = self.start + t, y, self.held, gamma_h, x, lookahead
        if memory is None or self._relinearize is None:
            return self._linearize(*arguments)
        return self._relinearize(*arguments, memory)

    @property
    def has_memory(self) -> bool:
        return self._relinearize is not None

    def blank_memory(self) -> tuple:
        """The memory of the forces before the first iteration of Newton's method."""
        return jax.tree.map(jnp.zeros_like, self._linearize.shapes().memory)

    def solve(self, matrix: Matrix | ContactMatrix, r: Unknowns) -> Unknowns:
        if isinstance(matrix, ContactMatrix):
            return matrix.solve(r)
        assert self._solve is not None
        return self._solve(matrix, r)

    def scale_at(self, y: StateVector) -> Scale:
        """The scale of errors at the start of a motion."""
        return Scale.at(frozen(self._body)(frozen(y)), frozen(y))

    def for_step_from(self, y: StateVector, scale: Scale) -> Scale:
        """The scale with the sizes that sliding rods have in this state."""
        if self._momentary_body is None:
            return scale
        return scale._replace(body=frozen(self._momentary_body)(y))

    @property
    def may_ripple(self) -> bool:
        """Whether it has a long limb, contact that can make that ripple, and error control."""
        return self._excursion is not None

    def no_support(self) -> ElementMatrices | None:
        """That of a body which touches nothing. It is None unless the body `may_ripple`."""
        return self._linearize.shapes().no_support() if self.may_ripple else None

    def excursion(
        self, y: StateVector, change: Coordinates, duration: Scalar, braking: ElementMatrices
    ) -> Excursion:
        """How far a small change of q moves the body, or one of q̇ within that time."""
        assert self._excursion is not None
        return frozen(self._excursion)(y, change, duration, braking)

    def resolution(self, t: Scalar) -> Scalar:
        """The least difference in time that the clock can tell near t."""
        return 4 * jnp.finfo(t.dtype).eps * frozen(jnp.abs(self.start) + jnp.abs(t))

    def nudge(self, t: Scalar, h: Scalar) -> Scalar:
        """A time that is just long enough to lead from t to one side of a jump there."""
        return jnp.minimum(1e-9 * h + self.resolution(t), h / 4)

    def input_at(self, t: Scalar) -> Input:
        return frozen(self._input(self.start + t, self.held))

    def input_jumps_at(self, t: Scalar, h: Scalar) -> Bool[Array, ""]:
        """Whether the input changes more right at t than a smooth one would within a step of h."""
        at = lambda offset: self.input_at(t + offset)
        before, after = at(-self.nudge(t, h)), at(self.nudge(t, h))
        return jnp.any(jnp.abs(after - before) > 0.1 * jnp.abs(at(h / 2) - before))

    @property
    def has_pieces(self) -> bool:
        return self._piece is not None

    def piece_at(self, t: Scalar) -> Float[Array, " outcomes"]:
        """It changes wherever an input, a load or a drive jumps or kinks at a set time."""
        assert self._piece is not None
        return frozen(self._piece)(frozen(self.start + t))

    def switches_at(self, t: Scalar) -> Float[Array, " switches"]:
        """One of them passes an integer at each such jump."""
        return switches_of(self._linearize.jaxpr, self._linearize.arrays, self.start + t)

    def breakdown_at(self, y: StateVector) -> Int[Array, ""]:
        return frozen(self._breakdown)(frozen(y))

    @property
    def floats(self) -> bool:
        return self._conserved is not None

    def conserved(
        self,
        ys: Float[Array, "stages+2 state"],
        stages: Float[Array, "stages unknowns"],
        quadrature: Quadrature,
    ) -> StateVector:
        """The end of a step, with the right momentum. `ys` are its start, stages and end."""
        assert self._conserved is not None
        return self._conserved(ys, stages, quadrature)

    @property
    def corrects_spin(self) -> bool:
        return self._with_true_spin is not None

    def with_true_spin(
        self,
        ys: Float[Array, "stages+2 state"],
        stages: Float[Array, "stages unknowns"],
        weights: Float[Array, " stages"],
    ) -> StateVector:
        """The end of a step, with the right angular velocities. `ys` are as in `conserved`."""
        assert self._with_true_spin is not None
        return self._with_true_spin(ys, stages, weights)

    def rewrap(self, y: StateVector) -> StateVector:
        """The same state, in coordinates that are safe for one more step."""
        return self._rewrap(y, jnp.zeros_like(y))

    def turning_rate(self, y: StateVector) -> Scalar:
        """That of the fastest joint with exponential coordinates [rad/s]."""
        return frozen(self._turning_rate)(frozen(y))

    def with_linkages_shut(self, t: Scalar, y: StateVector) -> StateVector:
        """The first pass shuts them, and the second suits the velocities to the shut pose."""
        if not self.has_linkage:
            return y
        return jax.lax.scan(lambda y, _: (self.closed_state(t, y), None), y, None, 2)[0]

    @property
    def has_loops(self) -> bool:
        return self._closed is not None

    def closed_state(self, t: Scalar, y: StateVector) -> StateVector:
        """The state without the drift of its loops."""
        return y if self._closed is None else self._closed(self.start + t, y)

    def closed(
        self, ts: Float[Array, " rows"], ys: Float[Array, "rows state"]
    ) -> Float[Array, "rows state"]:
        """These states without the drift of their loops."""
        return map_over(lambda row: self.closed_state(*row), (ts, ys)) if self.has_loops else ys

    def align(self, y: StateVector, like: StateVector) -> StateVector:
        """The same state, in the coordinates of a nearby one, which other steps have led to."""
        return self._rewrap(y, like)
