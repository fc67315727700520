"""Anything with a state that can be rolled out."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from soromox._base import checks
from soromox._base.params import copy_with
from soromox._base.warning import warn_user
from soromox.environment.loads.interface import Samples, as_loads, is_contact
from soromox.mechanics.interface import Host, Model, StateForce
from soromox.native.interface import (
    as_function,
    listen_for_interrupts,
    on_the_cpu,
    runs_cpu_kernels,
)
from soromox.simulation import SystemState
from soromox.simulation.interface import (
    SAMPLED_ONLY,
    Outcome,
    SampledController,
    Setting,
    Switches,
    Wiring,
    choose_stepper,
    continuous,
    finite,
    raise_on_failure,
    sampled,
    sampled_tolerance,
    sampling,
    save_times,
    shown_if_long,
)
from soromox.systems.base._discrete import DiscreteModel
from soromox.systems.base._methods import bind_methods
from soromox.systems.base._models import ConstantForce, bodiless_model

__all__ = ["DynamicalSystem"]


class DynamicalSystem(eqx.Module):
    """A subclass gives its two sizes and `forward_dynamics`, and gets the three rollouts."""

    num_dofs: int = eqx.field(static=True)
    num_actuators: int = eqx.field(static=True)

    @abc.abstractmethod
    def forward_dynamics(
        self, t: ArrayLike, y: ArrayLike, actuation_args: tuple | None = None
    ) -> Array:
        """ẏ, in the shape of `y`. Rollouts pass `actuation_args = (u, tau_ext)`.

        For y = [q, q̇], the result is [q̇, q̈].
        """

    def __hash__(self) -> int:
        # Arrays have no hash, and `jax.jit(robot.method)` needs one.
        return id(self)

    if not TYPE_CHECKING:
        __getattribute__ = bind_methods

    def discretize(
        self,
        dt: ArrayLike,
        *,
        substeps: int | None = None,
        loads: Sequence[Callable] | Callable = (),
    ) -> DiscreteModel:
        """The system in discrete time, with `step`, `rollout` and `linearize`.

        The input is held for `dt`, which the solver crosses in `substeps` constant steps. By
        default they are as many as keep the model within 2 % of the true motion.
        """
        return DiscreteModel(self, dt, substeps=substeps, loads=loads)

    @on_the_cpu
    def rollout_to(
        self,
        initial_state: SystemState,
        u: ArrayLike | Callable | None = None,
        tau_ext: ArrayLike | None = None,
        environment_model: Callable | None = None,
        t1: float = 10.0,
        solver_dt: float | None = None,
        save_dt: float | None = 0.01,
        save_ts: ArrayLike | None = None,
        solver: Any = None,
        stepsize_controller: Any = None,
        max_steps: int | None = None,
        *,
        loads: Sequence[Callable] | Callable = (),
        tolerance: float | None = None,
        jump_ts: ArrayLike | None = None,
        progress: bool | None = None,
        throw: bool = True,
    ) -> SystemState:
        """Simulate from `initial_state` to `t1`; give the trajectory.

        Args:
            u: A constant input, a function of time or `Samples`. By default `initial_state.u`, or
                zero.
            tau_ext: A constant generalized force.
            environment_model: `state -> (generalized force, rate of environment_state)`.
                Either may be None.
            solver_dt: Constant steps of this size, or the first under a `stepsize_controller`.
                By default the steps follow `tolerance`. Either kind may be longer than `save_dt`.
            save_dt: The time between rows. The last row is at `t1`.
            save_ts: The times of the rows, in place of `save_dt` and `t1`.
            solver: A Diffrax solver, in place of the built-in stiff one. Of those that need
                several terms, only `SemiImplicitEuler` is accepted.
            stepsize_controller: A Diffrax controller.
            max_steps: The steps after which to give up; by default a million more than planned.
            loads: Forces from outside, as in `soromox.environment`.
            tolerance: The error of a step, relative to the size of the motion; by default 1e-4.
            jump_ts: Further times on which steps must land. The built-in solver finds the jumps
                of inputs, loads and drives by itself.
            progress: Whether to show a bar. By default one appears after ten seconds, unless the
                call is under `jit` or `vmap`, has a Diffrax solver, or runs no native CPU kernel.
            throw: Whether a failure raises `RuntimeError`, or fills the remaining rows with NaN.
        """
        wiring = self._wire(initial_state, tau_ext, environment_model, loads, u)
        if initial_state.control_state is not None:
            warn_user("`rollout_to` has no controller, so `control_state` is dropped.")
            wiring = _without_control_state(wiring)
        stepping = solver_dt, solver, stepsize_controller, max_steps, tolerance, jump_ts
        setting = self._setting(wiring, loads)
        return _continuous(wiring, setting, t1, save_dt, save_ts, stepping, progress, throw)

    @on_the_cpu
    def rollout_closed_loop_to(
        self,
        initial_state: SystemState,
        controller: Callable,
        tau_ext: ArrayLike | None = None,
        environment_model: Callable | None = None,
        t1: float = 10.0,
        solver_dt: float | None = None,
        save_dt: float | None = 0.01,
        save_ts: ArrayLike | None = None,
        solver: Any = None,
        stepsize_controller: Any = None,
        max_steps: int | None = None,
        *,
        loads: Sequence[Callable] | Callable = (),
        tolerance: float | None = None,
        jump_ts: ArrayLike | None = None,
        progress: bool | None = None,
        throw: bool = True,
    ) -> SystemState:
        """Like `rollout_to`, under a controller that acts continuously.

        `controller(state)` gives an input, which adds to the feed-forward `initial_state.u`, and
        the rate of `control_state` or None.
        """
        if isinstance(controller, SampledController):
            raise TypeError(SAMPLED_ONLY)
        wiring = self._wire(initial_state, tau_ext, environment_model, loads)
        wiring = dataclasses.replace(wiring, controller=_function("controller", controller))
        stepping = solver_dt, solver, stepsize_controller, max_steps, tolerance, jump_ts
        setting = self._setting(wiring, loads)
        return _continuous(wiring, setting, t1, save_dt, save_ts, stepping, progress, throw)

    @on_the_cpu
    def rollout_discrete_closed_loop_to(
        self,
        initial_state: SystemState,
        controller: Callable,
        tau_ext: ArrayLike | None = None,
        environment_model: Callable | None = None,
        duration: float = 10.0,
        solver_dt: float | None = None,
        control_dt: float = 0.01,
        save_dt: float = 0.01,
        solver: Any = None,
        stepsize_controller: Any = None,
        max_steps: int | None = None,
        *,
        loads: Sequence[Callable] | Callable = (),
        tolerance: float | None = None,
        jump_ts: ArrayLike | None = None,
        progress: bool | None = None,
        throw: bool = True,
    ) -> SystemState:
        """Like `rollout_closed_loop_to`, with the controller sampled every `control_dt` and held.

        Its state takes one Euler step a period. The row at a period's end has that period's input
        and the advanced state. `save_dt` must divide `control_dt`, and that `duration`.
        """
        wiring = self._wire(initial_state, tau_ext, environment_model, loads)
        periods, rows = sampling(duration, control_dt, save_dt, wiring.size)
        if solver_dt is not None and all(
            x is None for x in (solver, stepsize_controller, tolerance)
        ):
            tolerance = sampled_tolerance()
        stepping = solver_dt, solver, stepsize_controller, max_steps, tolerance, jump_ts
        stepper = choose_stepper(duration, save_dt, *stepping, forces=wiring)
        switches = _switches(progress, throw)
        control_state = wiring.initial.control_state
        if isinstance(controller, SampledController):
            controller.check_period(control_dt)
            control_state = controller.first_memory(initial_state)
        run: Callable = functools.partial(
            sampled,
            _without_control_state(wiring),
            stepper,
            as_function(_function("controller", controller)),
            control_state,
            float(save_dt),
            periods,
            rows,
            switches,
        )
        if progress is None:
            run = _watched(run, wiring.initial.t, periods * rows * float(save_dt))
        return _finish(run(), self._setting(wiring, loads), switches.throw)

    @staticmethod
    def _compute_save_times(
        t0: ArrayLike,
        t1: ArrayLike,
        solver_dt: ArrayLike,
        save_dt: ArrayLike | None,
        save_ts: ArrayLike | None = None,
    ) -> Float[Array, " times"]:
        """The times that a rollout saves, whatever `solver_dt` is. SoRoMoX's examples call it."""
        return checks.as_float("save_ts", save_times(t0, t1, save_dt, save_ts, row_size=1))

    def _input_bounds(self) -> tuple[ArrayLike, ArrayLike]:
        """The least and the greatest input, for all channels or for each."""
        return -np.inf, np.inf

    def _check_input(self, name: str, u: ArrayLike) -> None:
        """Refuse an input that it cannot follow. `u` may have leading axes, or be traced."""

    def _sampled_input(self, samples: Samples) -> Samples:
        """Checked. For a system with one input, plain numbers will do in the place of rows."""
        if samples.u.ndim == 1 and self.num_actuators == 1:
            samples = copy_with(samples, u=samples.u[:, None])
        shape = len(samples.t), self.num_actuators
        checks.check_shape("u.u", samples.u, shape, "samples by actuator channels")
        self._check_input("u", samples.u)
        return samples

    def _needed_substeps(self, dt: Array, loads: tuple) -> int | Array | None:
        """Those of its discrete model. None leaves them to error control."""
        return None

    def _model(self, loads: tuple) -> Model:
        """With the loads that `as_loads` has checked."""
        return bodiless_model(self, loads)

    def _setting(self, wiring: Wiring, loads: Any) -> Setting | None:
        """It is None without contact."""
        given = loads if isinstance(loads, Sequence) else (loads,)
        contacts = tuple(filter(is_contact, given))
        return Setting(cast(Host, self), contacts, wiring.initial.t) if contacts else None

    def _wire(
        self, state: SystemState, tau_ext: Any, environment: Any, loads: Any, u: Any = None
    ) -> Wiring:
        checks.check_type("initial_state", state, SystemState)
        listen_for_interrupts()
        u = self._sampled_input(u) if isinstance(u, Samples) else u
        schedule = u if callable(u) else None
        if schedule is not None or (u is None and state.u is None):
            u = np.zeros(self.num_actuators)
        initial = SystemState(
            finite("initial_state.t", state.t, ()),
            finite("initial_state.y", state.y, (getattr(self, "state_size", "size"),)),
            finite(
                "u",
                state.u if u is None else u,
                (self.num_actuators,),
                "one entry per actuator channel",
            ),
            _finite_tree("initial_state.control_state", state.control_state),
            _finite_tree("initial_state.environment_state", state.environment_state),
        )
        self._check_input("u", initial.u)  # type: ignore[arg-type]
        outside: tuple[StateForce, ...] = ()
        if tau_ext is not None:
            meaning = "one entry per coordinate"
            outside = (ConstantForce(finite("tau_ext", tau_ext, (self.num_dofs,), meaning)),)
        if environment is not None:
            environment = _function("environment_model", environment)
        return Wiring(
            plant=jax.tree_util.Partial(type(self)._model, self, as_loads(loads, self)),
            num_dofs=self.num_dofs,
            initial=initial,
            outside=outside,
            environment=environment,
            schedule=schedule,
        )


def _continuous(
    wiring: Wiring,
    setting: Setting | None,
    t1: Any,
    save_dt: Any,
    save_ts: Any,
    stepping: tuple,
    progress: bool | None,
    throw: bool,
) -> SystemState:
    t0, switches = wiring.initial.t, _switches(progress, throw)
    ts = save_times(t0, t1, save_dt, save_ts, wiring.size)
    duration = None if checks.is_traced(t0, ts) else float(np.asarray(ts)[-1]) - float(t0)
    stepper = choose_stepper(
        duration, save_dt, *stepping, forces=wiring, has_even_rows=save_ts is None
    )
    run: Callable = functools.partial(continuous, wiring, stepper, ts, switches)
    if progress is None and duration is not None:
        run = _watched(run, t0, duration)
    return _finish(run(), setting, switches.throw)


def _watched(run: Callable, start: Any, duration: float) -> Callable:
    """`run`, with a progress bar if it proves long."""

    def watched() -> Outcome:
        with shown_if_long(float(start), float(start) + duration):
            outcome = run()
            if not checks.is_traced(outcome.ending):
                outcome.ending.status.block_until_ready()
        return outcome

    return watched if runs_cpu_kernels() and not checks.is_traced(start) else run


def _switches(progress: Any, throw: Any) -> Switches:
    has_bar = progress is not None and checks.as_switch("progress", progress)
    return Switches(has_bar, checks.as_switch("throw", throw))


def _finish(outcome: Outcome, setting: Setting | None, throw: bool) -> SystemState:
    trajectory, ending = outcome
    return (
        dataclasses.replace(trajectory, y=raise_on_failure(trajectory.y, ending, setting))
        if throw
        else trajectory
    )


def _without_control_state(wiring: Wiring) -> Wiring:
    return dataclasses.replace(
        wiring, initial=dataclasses.replace(wiring.initial, control_state=None)
    )


def _finite_tree(name: str, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: finite(name, leaf, np.shape(leaf)), tree)


def _function(name: str, value: Any) -> Callable:
    if not callable(value):
        raise (ValueError if value is None else TypeError)(
            f"`{name}` must be callable; got {type(value).__name__}."
        )
    return value
