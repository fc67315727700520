"""The seven experiments of cosseratbench 0.3.0, a public suite for simulators of rods.

The scenarios, the metrics and the peers' adapters are the suite's. Ours is `suite_adapter`.
"""

import dataclasses
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from . import ours
from .clock import least_time, timed
from .scene import Scene

# The segments of each of our ropes, and its strains: 6, or 4 without shear. The crossing's
# reference is unstable. Our ropes stay there with this mesh, and slide off without shear.
MESHES = {
    **dict(catenary=(16, 4), cantilever=(16, 4), pendulum=(16, 4), twist=(32, 4)),
    **dict(crossing=(16, 6), capstan=(40, 4), pile=(40, 4)),
}
# The suite measures but does not judge. A run is right here if no metric exceeds its bound.
BOUNDS = {
    "catenary": {"shape_error": 0.005, "sag_error": 0.05},  # in rope lengths, and relative
    "cantilever": {"tip_deflection_error": 0.05},  # This and the next three are relative.
    "pendulum": {"period_error": 0.005, "amplitude_change": 0.05},
    "twist": {"critical_twist_error": 0.05},
    "crossing": {"shape_error": 0.005, "lift_error": 0.05},  # in rope lengths, and relative
    "capstan": {"slide": 0.01, "max_penetration": 1.0},  # in m, and in radii
    "pile": {"max_rod_overlap": 1.0, "settling_residual": 0.1},  # in radii, and lengths a second
}


def _experiment(name: str):
    from cosseratbench.registry import load_experiment

    return load_experiment(name)


def _metrics(experiment, scenario, trajectory) -> dict[str, float]:
    from cosseratbench.experiment import OBSERVATIONS

    metrics = {**experiment.metrics, **OBSERVATIONS}
    return {name: metric(scenario, trajectory) for name, metric in metrics.items()}


def is_right(name: str, result: dict) -> bool:
    bounds = BOUNDS[name].items()
    return "metrics" in result and all(abs(result["metrics"][k]) <= bound for k, bound in bounds)


def peer_run(name: str, solver_name: str) -> Iterator[dict]:
    """With the suite's resolution and steps. A short run comes first, in which Numba compiles."""
    from cosseratbench.registry import load_solver
    from cosseratbench.solver import Diverged

    experiment, solver = _experiment(name), load_solver(solver_name)
    scenario, run = experiment.scenario, partial(solver.run, n_elements=experiment.n_elements)
    run(dataclasses.replace(scenario, duration=scenario.duration / 1000), n_frames=2)
    yield {"preparation": time.process_time()}
    try:
        seconds, trajectory = timed(lambda: run(scenario, n_frames=experiment.n_frames))
    except Diverged:  # MuJoCo always does in the twist, so this is no failure of the benchmark.
        yield {"diverged": True}
    else:
        yield {"seconds": seconds, "metrics": _metrics(experiment, scenario, trajectory)}


def our_run(name: str, **options) -> Iterator[dict]:
    """Only the rollout is timed, and not the first shape, or the sampling for the metrics."""
    from .suite_adapter import trajectory

    experiment, built = _experiment(name), scene(name)
    run, compile_seconds = ours.compiled(
        lambda g: built.rollout(g, **options).y, built.unit_gains()
    )
    seconds, states = least_time(partial(run, built.unit_gains()))
    times = np.linspace(0, built.duration, experiment.n_frames)
    found = trajectory(built.robot, times, states, experiment.n_elements)
    metrics = _metrics(experiment, experiment.scenario, found)
    yield {"seconds": seconds, "compile": compile_seconds, "metrics": metrics}


def scene(name: str, **parameters: float) -> Scene:
    """`parameters` are the experiment's. The tip of the last rope is observed."""
    from soromox.systems import Site

    from .suite_adapter import build

    experiment = _experiment(name)
    scenario = experiment.scenario_for(**parameters)
    robot, start, loads, contact = build(scenario, *MESHES[name])
    return Scene(
        robot=robot,
        contact=contact,
        input=None,
        observe=lambda q: robot.forward_kinematics(q, Site(robot.parts[-1].name))[:3, 3],
        duration=scenario.duration,
        save_dt=scenario.duration / (experiment.n_frames - 1),
        start=start,
        other_loads=tuple(loads),
    )
