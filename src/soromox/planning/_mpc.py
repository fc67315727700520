"""Planning anew at each step of a control loop."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from soromox._base import checks
from soromox._base.params import copy_with
from soromox._base.printing import fields_text
from soromox.environment import Contact
from soromox.mechanics.interface import Scalar, StateVector
from soromox.native import fuse
from soromox.native.interface import choose, filtered_jit
from soromox.planning import _ilqr
from soromox.planning._mppi import Sampler
from soromox.planning._problem import Inputs, Policy, Problem, as_cost, without_derivative
from soromox.simulation import SystemState
from soromox.simulation.interface import SampledController
from soromox.systems import DiscreteModel, SoftRobot
from soromox.systems.interface import (
    bind_methods,
    check_model,
    impatient,
    loosened,
    time_and_state,
    usual_range,
)

__all__ = ["MPC", "MPCMemory"]

_SAMPLES, _TEMPERATURE = 128, 0.1
_MOST_DAMPING = 1.0  # that iLQR hands on, so that one hard step does not slow the next ones
_TOLERANCE = 1e-5  # the share of the cost that is not worth another iteration
_NOISE_SHARE = 0.25  # of the usual range of an input


class MPCMemory(eqx.Module):
    """What `MPC.act` hands to its next call.

    Attributes:
        us: The plan. Its first row is the input that was just returned.
        cost: Of the last good plan. Under MPPI it is that of the best sample.
        failures: How many of the latest calls have failed to plan.
        calls: How many calls there have been.
    """

    us: Inputs
    cost: Scalar
    failures: Int[Array, ""]
    calls: Int[Array, ""]
    # Only iLQR has these: its states, its gains and its damping.
    _ys: Float[Array, "steps state"] | None
    _gains: Float[Array, "steps channels state"] | None
    _damping: Scalar | None

    @property
    def failed(self) -> Bool[Array, ""]:
        """Whether the last call failed to plan, and followed the last good plan instead."""
        return self.failures > 0

    def __repr__(self) -> str:
        return fields_text(self, us="", cost="", failures="", calls="")


@final
class MPC(SampledController):
    """Model-predictive control: each call improves a plan over the next `horizon` steps.

    The costs and `bounds` are those of `optimize_trajectory`. Call `act` once every `model.dt`, or
    pass the MPC to `rollout_discrete_closed_loop_to` with that `control_dt`.

    Args:
        method: `"ilqr"`, or `"mppi"` for contact and for costs without a useful gradient.
        iterations: Of each call, which starts from the plan of the call before.
        samples: The plans that MPPI tries in an iteration; by default 128.
        noise: The standard deviation of its coarsest variations, for all inputs or for each. By
            default it is a quarter of the range within which the input bends the robot well.
        temperature: The lower it is, the more MPPI favours its best samples; by default 0.1. It
            is a fraction of the amount by which a typical sample costs more than the best.
        seed: Of its random numbers.
    """

    horizon: int = eqx.field(static=True)
    iterations: int = eqx.field(static=True)
    _problem: Problem
    _sampler: Sampler | None

    def __init__(
        self,
        model: DiscreteModel,
        cost: Callable,
        *,
        horizon: int,
        final_cost: Callable | None = None,
        bounds: Any = None,
        method: Literal["ilqr", "mppi"] = "ilqr",
        iterations: int = 1,
        samples: int | None = None,
        noise: ArrayLike | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> None:
        if not isinstance(method, str) or method not in ("ilqr", "mppi"):
            raise ValueError(f"`method` must be 'ilqr' or 'mppi'; got {method!r}.")
        self.horizon = checks.as_positive_count("horizon", horizon)
        self.iterations = checks.as_positive_count("iterations", iterations)
        self._problem = Problem.of(model, cost, final_cost, bounds)
        sampling = dict(samples=samples, noise=noise, temperature=temperature, seed=seed)
        given = {name: value for name, value in sampling.items() if value is not None}
        if method == "ilqr" and given:
            raise ValueError(f"`{next(iter(given))}` needs `method='mppi'`; got 'ilqr'.")
        self._sampler = _sampler(self._problem, **given) if method == "mppi" else None

    def __hash__(self) -> int:
        # Arrays have no hash, and `jax.jit(mpc.act)` needs one.
        return id(self)

    if not TYPE_CHECKING:
        __getattribute__ = bind_methods

    @property
    def model(self) -> DiscreteModel:
        return self._problem.model

    def replace(
        self,
        *,
        model: DiscreteModel | None = None,
        cost: Callable | None = None,
        final_cost: Callable | None = None,
    ) -> Self:
        """The same MPC with these changed. If only their numbers differ, nothing is compiled."""
        changes: dict[str, Any] = {}
        if model is not None:
            check_model(model)
            if _sizes(model) != _sizes(self.model):
                raise ValueError(
                    "`model` must have the same numbers of states and inputs as before, "
                    f"{_sizes(self.model)}; got {_sizes(model)}. Build a new MPC for it."
                )
            changes["model"] = model
        for name, function in dict(cost=cost, final_cost=final_cost).items():
            if function is not None:
                changes[name] = as_cost(name, function)
        return copy_with(self, _problem=copy_with(self._problem, **changes))

    def init(self, us: ArrayLike | None = None) -> MPCMemory:
        """The memory before the first call. `us` is a first plan, or one input for all steps."""
        robot, shape = self.model.robot, (self.horizon, self.model.robot.num_actuators)
        us = checks.as_float("us", np.zeros(shape) if us is None else us)
        us = checks.as_finite("us", us, shape[1:] if us.ndim == 1 else shape)
        us = self._problem.bounds.clip(jnp.broadcast_to(us, shape))
        zeros = lambda *shape: checks.as_float("memory", np.zeros(shape))
        none = checks.as_int("memory", 0)
        if self._sampler is not None:
            return MPCMemory(us, zeros(), none, none, None, None, None)
        ys = gains = None
        if size := getattr(robot, "state_size", None):  # A user's own system need not tell it.
            ys, gains = zeros(self.horizon, size), zeros(*shape, size)
        return MPCMemory(us, zeros(), none, none, ys, gains, zeros())

    def check_period(self, control_dt: float) -> None:
        dt = self.model.dt
        if not checks.is_traced(dt) and not np.isclose(control_dt, dt, rtol=1e-5, atol=0):
            raise ValueError(
                f"`control_dt` must be the `dt` of the MPC's model, {float(dt):g} s, since each "
                f"call moves the plan on by that time; got {control_dt}."
            )

    def first_memory(self, state: SystemState) -> MPCMemory:
        memory = self.init() if state.control_state is None else state.control_state
        self._check_memory(memory)
        return memory

    def act(self, state: SystemState, memory: MPCMemory) -> tuple[Array, MPCMemory]:
        """The input to apply now, and the memory for the next call.

        The input is always finite and within the bounds. If planning fails, as it does from a state
        with NaN, it is the next one of the last good plan, and `memory.failed` is set.
        """
        self._check_memory(memory)
        t, y = time_and_state(self.model, state, must_be_finite=False)
        # Outside a kernel, the samples of MPPI spread over all cores.
        act = _act_in_a_kernel if self._sampler is None else _act_on_all_cores
        return act(self, t, y, memory)

    def _check_memory(self, memory: Any) -> None:
        checks.check_type("memory", memory, MPCMemory)
        shape = self.horizon, self.model.robot.num_actuators
        checks.check_shape("memory.us", memory.us, shape, "as from this MPC's `init`")
        if (memory._damping is None) != (self._sampler is not None):
            raise ValueError("`memory` must come from this MPC's `init`; got another method's.")


def _sizes(model: DiscreteModel) -> tuple[int | None, int]:
    return getattr(model.robot, "state_size", None), model.robot.num_actuators


def _sampler(
    problem: Problem,
    samples: Any = _SAMPLES,
    noise: Any = None,
    temperature: Any = _TEMPERATURE,
    seed: Any = 0,
) -> Sampler:
    robot, bounds = problem.model.robot, problem.bounds
    samples = checks.as_count("samples", samples)
    checks.check_entries("samples", samples, samples >= 2, "at least 2")
    if noise is None:
        if checks.is_traced(robot, bounds):
            raise TypeError("`noise` must be given, since the robot or the bounds are traced.")
        with jax.core.eval_context():
            lower, upper = np.array(
                usual_range(robot, bounds) if isinstance(robot, SoftRobot) else bounds
            )
        noise = np.where(np.isfinite(upper - lower), _NOISE_SHARE * (upper - lower), 1.0)
    noise = checks.broadcast("noise", noise, robot.num_actuators)
    checks.check_nonnegative("noise", noise)
    temperature = checks.as_shaped("temperature", temperature, ())
    checks.check_positive("temperature", temperature)
    checks.check_shape("seed", seed, (), "a single integer")
    return Sampler(samples, noise, temperature, checks.as_int("seed", seed))


def _act(mpc: MPC, t: Scalar, y: StateVector, memory: MPCMemory) -> tuple[Array, MPCMemory]:
    # Under a user's own controller, a rollout keeps the counts as floats.
    failures, calls = memory.failures.astype(np.int32), memory.calls.astype(np.int32)

    def advanced(rows: Array) -> Array:
        """One step on, with the last row repeated. The first plan has not begun yet."""
        return jnp.where(calls > 0, jnp.concatenate([rows[1:], rows[-1:]]), rows)

    us, ys, gains = jax.tree.map(advanced, (memory.us, memory._ys, memory._gains))
    kept = MPCMemory(us, memory.cost, failures + 1, calls + 1, ys, gains, memory._damping)
    # A plan that lasts for one step has no use for the model's last digits.
    mpc = mpc.replace(model=impatient(loosened(mpc.model)))
    planned, succeeded = (_by_ilqr if mpc._sampler is None else _by_mppi)(mpc, t, y, kept)
    planned = copy_with(planned, failures=jnp.zeros_like(failures))
    memory = choose(succeeded & jnp.isfinite(planned.us).all(), planned, kept)
    return without_derivative(mpc._problem.bounds.clip(memory.us[0])), memory


def _by_ilqr(mpc: MPC, t: Scalar, y: StateVector, old: MPCMemory) -> tuple[MPCMemory, Array]:
    problem, guess = mpc._problem, Policy(old.us, old._ys, old._gains)
    # If the old plan can no longer be simulated, the search starts from no input at all.
    idle = jnp.broadcast_to(problem.bounds.idle, old.us.shape)
    assert old._damping is not None
    # A linearised model knows nothing of a contact that the last plan did not meet.
    is_stale = None
    if old._ys is not None and not any(isinstance(x, Contact) for x in problem.model.loads):
        is_stale = (old.calls > 1) & (old.failures == 1)  # `old` counts this call as a failure.
    limits = mpc.iterations, _TOLERANCE
    search = _ilqr.improve(problem, t, y, guess, idle, old._damping, *limits, is_stale)
    (us, ys, _, cost), proposal = search.path, search.proposal
    new = copy_with(old, us=us, cost=cost, _damping=jnp.minimum(proposal.damping, _MOST_DAMPING))
    if old._gains is not None:
        new = copy_with(new, _ys=ys, _gains=proposal.gains)
    return new, ~search.failed


def _by_mppi(mpc: MPC, t: Scalar, y: StateVector, old: MPCMemory) -> tuple[MPCMemory, Array]:
    def iterate(index: Array, plan: tuple[Inputs, Scalar]) -> tuple[Inputs, Scalar]:
        assert mpc._sampler is not None
        return mpc._sampler.improve(mpc._problem, t, y, plan[0], old.calls * mpc.iterations + index)

    us, cost = jax.lax.fori_loop(0, mpc.iterations, iterate, (old.us, old.cost))
    return copy_with(old, us=us, cost=cost), jnp.isfinite(cost)


_act_in_a_kernel, _act_on_all_cores = fuse(_act), filtered_jit(_act)
