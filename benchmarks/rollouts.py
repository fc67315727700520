"""Rollouts from rest on either side, and the search for each side's best setting."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

import jax
import numpy as np

from .distances import rms_distance
from .robots import DURATION, SAVE_DT, UPSTREAM, Robot
from .timing import best_time, compiled, measure

TIP_ERROR = 1e-4  # m, RMS over the saved times


class UpstreamSetting(NamedTuple):
    """A Diffrax solver under `PIDController`.

    The absolute tolerance on velocities is `slack` times that on positions, which stops the
    controller from chasing shear waves. With a loose tolerance, `max_step` gives constant steps.
    """

    solver: str
    tolerance: float
    slack: float
    max_step: float

    def describe(self) -> str:
        text = f"`{self.solver}`, tolerance {self.tolerance:g}"
        text += f", {self.slack:g} times looser on velocities" if self.slack != 1 else ""
        return text + (f", steps up to {self.max_step:g} s" if self.max_step < DURATION else "")


class OurSetting(NamedTuple):
    """One keyword of `rollout_to`, "tolerance" or "solver_dt", and its value."""

    knob: str
    value: float


Setting = UpstreamSetting | OurSetting

# What `python -m benchmarks --search` found: for each robot, upstream's setting with the shortest
# run, then that with the shortest compilation plus run.
UPSTREAM_BEST = {
    name: (UpstreamSetting(*fastest), UpstreamSetting(*soonest))
    for name, fastest, soonest in [
        ("pcs2", ("Kvaerno5", 1.0, 1e4, 0.07), ("Heun", 0.1, 1.0, 3.0)),
        ("pcs8", ("Kvaerno5", 1.0, 1e4, 0.05), ("Kvaerno5", 1.0, 1e4, 0.05)),
        ("pcs20", ("Kvaerno5", 1.0, 1e4, 0.05), ("Kvaerno5", 1.0, 1e4, 0.05)),
        ("planar4", ("Kvaerno5", 1.0, 1e4, 0.07), ("Heun", 0.1, 1.0, 3.0)),
        ("gvs2", ("Kvaerno5", 1.0, 1e4, 0.07), ("Heun", 0.1, 1.0, 3.0)),
        ("umarm", ("Bosh3", 0.01, 1.0, 3.0), ("Tsit5", 0.03, 1.0, 3.0)),
        # These are not timed from process start, so only their shortest run was searched for.
        ("soft_pcs2", ("Kvaerno5", 1.0, 1e4, 0.05), ("Kvaerno5", 1.0, 1e4, 0.05)),
        ("long_gvs2", ("Kvaerno5", 1.0, 1e4, 0.07), ("Kvaerno5", 1.0, 1e4, 0.07)),
    ]
}

UPSTREAM_CONVERGED = UpstreamSetting("Kvaerno5", 1e-2, 100.0, 0.02)
OUR_CONVERGED = OurSetting("solver_dt", 1e-3)
_STEPS = [ms / 1e3 for ms in (100, 85, 70, 60, 50, 43, 36, 30, 25, 20, 15, 12, 10, 7, 5, 3, 2)]


def upstream_ladders(robot: Robot) -> Iterator[list[Setting]]:
    """Sequences of settings, each from loose to tight."""
    tolerances = [1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6]
    # On larger robots a trial takes up to minutes, so only the usual winner runs there. An explicit
    # solver's stable step also shrinks with the square of the number of segments.
    small = robot.dofs <= 24
    for solver in ("Kvaerno5", "Kvaerno4") if small else ("Kvaerno5",):
        yield [UpstreamSetting(solver, 1.0, 1e4, h) for h in _STEPS]
        for slack in (1e4, 100.0, 1.0):
            yield [UpstreamSetting(solver, tolerance, slack, DURATION) for tolerance in tolerances]
    for solver in ("Heun", "Bosh3", "Tsit5") if small else ():
        yield [UpstreamSetting(solver, tolerance, 1.0, DURATION) for tolerance in tolerances[2:]]


def our_ladders() -> Iterator[list[Setting]]:
    yield [OurSetting("solver_dt", step) for step in _STEPS]
    yield [OurSetting("tolerance", 10 ** (-k / 2)) for k in range(2, 15)]


def from_rest(robot: Robot, u, duration: float = DURATION, **options):
    """The saved states of a rollout from the unloaded shape."""
    return robot.rollout(u, t1=duration, save_dt=SAVE_DT, **options).y


def options_of(robot: Robot, method: str, *numbers) -> dict:
    """The keywords of `rollout_to` for a setting, whose numbers may be traced."""
    if not UPSTREAM:
        return {method: numbers[0], "throw": False}
    import diffrax

    tolerance, slack, max_step = numbers
    is_velocity = np.repeat([0, 1], robot.dofs)
    controller = diffrax.PIDController(tolerance, tolerance * slack**is_velocity, dtmax=max_step)
    solver = getattr(diffrax, method)()
    return {"solver": solver, "stepsize_controller": controller, "max_steps": 200_000}


@cache
def _program(robot: Robot, method: str, count: int) -> tuple[Callable, float]:
    """A compiled rollout whose setting's numbers are arguments, so that a search compiles once."""
    rollout = lambda u, *numbers: from_rest(robot, u, **options_of(robot, method, *numbers))
    return compiled(rollout, robot.u, *[1.0] * count)


@cache
def time_default(robot: Robot) -> dict:
    """Time our rollout with default arguments; its result is the saved states."""
    return measure(lambda u: from_rest(robot, u), robot.u)


@cache
def time_gradient(robot: Robot, setting: Setting | None) -> dict:
    """Time the reverse gradient, by the input, of the square of the tip's final displacement.

    Without a setting, the rollout has its default arguments.
    """
    unloaded = robot.tip_path(np.zeros((1, 2 * robot.dofs)))[0]
    method, *numbers = setting or (None,)

    def loss(u, *numbers):
        options = options_of(robot, method, *numbers) if method else {}
        displacement = robot.tip(from_rest(robot, u, **options)[-1]) - unloaded
        return displacement @ displacement

    return measure(jax.grad(loss), robot.u, *numbers)


def _run(robot: Robot, setting: Setting, pull: float, budget: float):
    method, *numbers = setting
    program, _ = _program(robot, method, len(numbers))
    u = pull * robot.u
    return best_time(lambda: program(u, *numbers), budget)


@cache
def run_once(robot: Robot, setting: Setting, pull: float):
    """The time and the states of a rollout under `pull` times the robot's input."""
    return _run(robot, setting, pull, budget=0.0)


def trial(robot: Robot, setting: Setting, pull: float = 1.0, budget: float = 0.5) -> dict:
    """Time a rollout; its result is the tip path. A slow one is never run twice."""
    seconds, y = run_once(robot, setting, pull)
    if seconds < max(4 * budget, 1.0):
        seconds = min(seconds, _run(robot, setting, pull, budget)[0])
    return {
        "seconds": seconds,
        "compile": _program(robot, setting[0], len(setting) - 1)[1],
        "result": robot.tip_path(y),
        "setting": setting,
    }


def converged_path(robot: Robot) -> np.ndarray:
    setting = UPSTREAM_CONVERGED if UPSTREAM else OUR_CONVERGED
    return robot.tip_path(run_once(robot, setting, 1.0)[1])


def search(robot: Robot, ladders: Iterable[list[Setting]], converged, budget: float) -> list[dict]:
    """The trials of each ladder's loosest setting that keeps the tip within `TIP_ERROR`.

    A ladder is left as soon as it is slower than an accurate setting of the same method.
    """
    accurate: list[dict] = []
    for ladder in ladders:
        rivals = [t["seconds"] for t in accurate if t["setting"][0] == ladder[0][0]]
        for setting in ladder:
            try:
                attempt = trial(robot, setting, budget=budget)
            except RuntimeError:  # upstream raises when it diverges or runs out of steps
                continue
            if rms_distance(attempt["result"], converged) <= TIP_ERROR:
                accurate.append(attempt)
                break
            if attempt["seconds"] > min(rivals, default=math.inf):
                break
    if not accurate:
        raise RuntimeError(f"No setting keeps the tip of {robot} within {TIP_ERROR} m.")
    return accurate


@cache
def our_best(robot: Robot) -> OurSetting:
    trials = search(robot, our_ladders(), converged_path(robot), budget=0.03)
    return min(trials, key=lambda t: t["seconds"])["setting"]


def search_upstream(robot: Robot) -> tuple[str, UpstreamSetting, UpstreamSetting]:
    """A row of `UPSTREAM_BEST`."""
    trials = search(robot, upstream_ladders(robot), converged_path(robot), budget=0.15)
    fastest = min(trials, key=lambda t: t["seconds"])
    soonest = min(trials, key=lambda t: t["seconds"] + t["compile"])
    return robot.name, fastest["setting"], soonest["setting"]
