"""What is measured of each of our scenes. `build` is a scene's function `scene`."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from .clock import least_time, timed
from .scene import Scene

LADDERS = {
    "solver_dt": (0.2, 0.1, 0.05, 0.03, 0.02, 0.01, 0.005, 0.002),
    "tolerance": (0.1, 0.03, 0.01, 1e-3, 1e-4),
}
RESOLUTIONS = 2, 4, None
REFERENCE_RESOLUTION, REFERENCE_TOLERANCE = 16, 1e-6
SPREAD = 0.15  # Each input of a batch's member is up to this fraction stronger or weaker.

Build = Callable[..., Scene]


def compiled(f: Callable, *args) -> tuple[Callable, float]:
    """`f` as a call that waits for its result, and the time [s] to trace and compile it."""
    import jax

    seconds, executable = timed(lambda: jax.jit(f).lower(*args).compile())
    return lambda *args: np.asarray(executable(*args)), seconds


def measure(f: Callable, *args) -> dict:
    run, compile_seconds = compiled(f, *args)
    seconds, result = least_time(partial(run, *args))
    if not np.isfinite(result).all():
        raise FloatingPointError("The result is not finite.")
    return {"seconds": seconds, "compile": compile_seconds, "result": result}


def rollout(build: Build, **options) -> Iterator[dict]:
    scene = build()
    yield measure(partial(scene.path, **options), scene.unit_gains())


def reference(build: Build) -> Iterator[dict]:
    """The path against which errors are taken."""
    return rollout(partial(build, REFERENCE_RESOLUTION), tolerance=REFERENCE_TOLERANCE)


def ladder(build: Build, knob: str) -> Iterator[dict]:
    """The knob's value is an argument, so that each resolution compiles once."""

    def path(scene: Scene, value):
        return scene.path(throw=False, **{knob: value})

    trials = []
    for resolution in RESOLUTIONS:
        run, _ = compiled(partial(path, build(resolution)), 1.0)
        for value in LADDERS[knob]:
            seconds, result = least_time(partial(run, value))
            label = f"`{knob}={value:g}`" + (f", `resolution={resolution}`" if resolution else "")
            trials.append({"seconds": seconds, "result": result, "label": label})
            yield {"trials": trials}


def batch(build: Build, members: int, **options) -> Iterator[dict]:
    """The time for each member, in a batch and one after another, and how far the paths differ."""
    import jax

    from ..distances import rms_distance

    scene = build()
    shape = members, len(scene.unit_gains())
    gains = np.random.default_rng(0).uniform(1 - SPREAD, 1 + SPREAD, shape)
    path = partial(scene.path, **options)
    one, _ = compiled(path, gains[0])
    alone, paths = least_time(lambda: [one(member) for member in gains])
    together = measure(jax.vmap(path), gains)
    yield {
        "seconds": together["seconds"] / members,
        "alone": alone / members,
        "members": members,
        "deviation": max(map(rms_distance, paths, together["result"])),
    }


def gradient(build: Build, **options) -> Iterator[dict]:
    """Of the observed point's mean squared displacement, by the gains of the input."""
    import jax

    scene = build()

    def travel(gains):
        path = scene.path(gains, **options)
        return ((path - path[0]) ** 2).sum(axis=1).mean()

    yield measure(jax.grad(travel), scene.unit_gains())


def forces(build: Build) -> Iterator[dict]:
    scene = build()
    q, qd, _ = scene.robot.split_state(scene.robot.rest_state().y)
    yield measure(lambda q, qd: scene.contact.forces(scene.robot, q, qd).forces, q, qd)


def plain_arm() -> Iterator[dict]:
    """A rollout without contact, whose compile time is the unit of the others."""
    from soromox import presets

    arm = presets.tendon_arm()
    start = arm.rest_state()
    yield measure(lambda u: arm.rollout_to(start, u, t1=3.0).y, np.array([8.0, 2.0, 0.0]))
