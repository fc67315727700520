"""Inverse statics and paths against their targets: `python -m benchmarks.reach [CASE ...]`.

Each case runs in a process of its own, with an empty cache, and prints its rows. Times are on the
clock, and every call counts once. Compiling is what the first call takes.
"""

import argparse
import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

from soromox import presets
from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.analysis import inverse_statics, static_equilibrium
from soromox.environment import Sphere
from soromox.export import to_c
from soromox.planning import plan_path
from soromox.systems import PCS, PCSParams, PCSStructure, PointMass

jax.config.update("jax_enable_x64", True)

CALLS_PER_TURN = 400  # of the circle that the tip follows


def wound_robot() -> PCS:
    """0.4 m of nitinol with 20 discs. Three tendons end halfway, and three at the tip."""
    params = PCSParams.upright(
        length=[0.1] * 4,
        radius=7e-4,
        density=6450.0,
        young_modulus=6e10,
        shear_modulus=2.3e10,
        material_damping_coefficient=1e8,
        reference_strain=[0, 0, 0, 1, 0, 0] * 4,
    )
    azimuths, discs = np.radians([0, 120, 240, 60, 180, 300]), np.linspace(0.02, 0.4, 20)
    offsets = 0.008 * np.column_stack([np.zeros(6), np.cos(azimuths), np.sin(azimuths)])
    paths = ThreadlikeRouting.linear(intercept=offsets, end_segment_index=np.repeat([1, 3], 3))
    winches = ThreadlikeActuator.position_tendons(
        paths.with_guides(discs), stiffness=2e4, pretension=1.0
    )
    bends_and_twists = PCSStructure(strain_selector=np.tile(np.arange(6) < 3, 4))
    return PCS(params, bends_and_twists, actuators=winches).with_masses(PointMass(discs, 3e-4))


def circle(count: int, center: list[float], radius: float, plane: list[int]) -> np.ndarray:
    angles = 2 * np.pi / CALLS_PER_TURN * np.arange(count)
    return center + radius * np.column_stack([np.cos(angles), np.sin(angles)]) @ np.eye(3)[plane]


def timed(f, *args):
    start = time.perf_counter()
    result = jax.block_until_ready(f(*args))
    return result, time.perf_counter() - start


def report(title, times, target, compiling, compile_target, failures):
    def show(seconds, limit=None):
        text = f"{1e3 * seconds:.2f} ms" if seconds < 0.05 else f"{seconds:.2f} s"
        return f"**{text}**" if limit and seconds > limit else text

    cells = show(np.median(times), target), show(max(times), target), show(target) * bool(target)
    of_compiling = show(compiling, compile_target), f"{compile_target:g} s" * bool(compile_target)
    print("|", " | ".join([title, *cells, *of_compiling, f"{failures} of {len(times)}"]), "|")


def follow(title, solve, targets, u, target=0, compile_target=0):
    """`solve(target, u)` gives the next input, and whether the target is reached stably."""
    (u, _), compiling = timed(solve, targets[0], u)
    times, failures = [], 0
    for point in targets[1:]:
        (u, is_good), seconds = timed(solve, point, np.asarray(u))
        times.append(seconds)
        failures += not is_good
    report(title, times, target, compiling, compile_target, failures)


def solver(robot, **options):
    def solve(target, u):
        found = inverse_statics(robot, target, u0=u, **options)
        return found.u, found.reached & found.stable

    return solve


def wound_circle(calls):
    return circle(calls + 1, [0, 0, 0.36], 0.12, [0, 1]), np.zeros(6)


def wound(calls):
    solve = jax.jit(solver(wound_robot()))
    follow("Six wound tendons", solve, *wound_circle(calls), target=1e-3, compile_target=10)


def eager(calls):
    robot = wound_robot()

    def solve(target, u):
        found = inverse_statics(robot, target, u0=u)
        return found.u, bool(found.reached) and bool(found.stable)

    follow("The same without `jit`", solve, *wound_circle(calls))


def limited(calls):
    """The body would pass through each ball, and has to bend round it."""
    centers = circle(CALLS_PER_TURN, [0, 0, 0.27], 0.075, [0, 1])[CALLS_PER_TURN // 20 :: 40]
    options = dict(min_effort=1.0, avoid=[Sphere(x, 0.01) for x in centers], clearance=0.005)
    solve = jax.jit(solver(wound_robot(), **options))
    follow("The same with `min_effort` and ten balls", solve, *wound_circle(calls))


def exported(calls):
    robot, solve = wound_robot(), solver(wound_robot())
    function = lambda target, u: jax.tree.map(lambda x: x.astype(float), solve(target, u))
    library = []

    def build(folder: Path):
        to_c(robot, folder, dt=0.01, functions={"reach": (function, (np.zeros(3), np.zeros(6)))})
        flags = ["-O2", "-march=native", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, "arm_model.c", "-o", "arm.so", "-lm"], cwd=folder, check=True)
        return ctypes.CDLL(str(folder / "arm.so"))

    def in_c(target, u):
        if not library:
            with tempfile.TemporaryDirectory() as scratch:
                library.append(build(Path(scratch) / "arm"))
        found, is_good = np.zeros(6), np.zeros(1)
        library[0].arm_reach(target.ctypes, u.ctypes, found.ctypes, is_good.ctypes)
        return found, is_good[0] == 1

    follow("The same in C, with all the robot's functions", in_c, *wound_circle(calls))


def tubes(calls):
    targets = circle(calls + 1, [0.16, 0, 0], 0.03, [1, 2])
    u = np.array([0.0, 0.165, 0.0, 0.11, 0.0, 0.05])
    follow("Three concentric tubes", jax.jit(solver(presets.concentric_tubes())), targets, u)


def plan_among_balls(title, robot, draw, radius, clearance, calls, target=0):
    """Between random poses. One ball blocks the straight way, and nine lie anywhere near.

    Both ends are clear of them all. Whether any path exists is not known.
    """
    rng, s = np.random.default_rng(0), np.linspace(0, float(robot.length), 200)
    rest = lambda u: static_equilibrium(robot, u, throw=False).q
    shapes = jax.jit(jax.vmap(lambda u: robot.forward_kinematics_batched(rest(u), s)[:, :3, 3]))
    room = (
        radius
        + clearance
        + 1.2 * max(np.max(x.params.radius) for x in getattr(robot, "rods", [robot]))
    )

    def scene():
        while True:
            start, end = draw(rng), draw(rng)
            first, middle, last = np.asarray(shapes(np.linspace(start, end, 3)))
            ends = np.vstack([first, last])
            others = rng.uniform(ends.min(0) - room, ends.max(0) + room, (200, 3))
            centers = np.vstack([middle[-1], others])
            is_free = np.linalg.norm(centers[:, None] - ends, axis=2).min(axis=1) > room
            if is_free[0] and is_free.sum() >= 10:
                return start, last[-1], [Sphere(x, radius) for x in centers[is_free][:10]]

    def is_found(start, point, balls):
        try:
            return len(plan_path(robot, start, point, avoid=balls, clearance=clearance)) > 1
        except RuntimeError:
            return False

    (_, compiling), *others = (timed(is_found, *scene()) for _ in range(calls + 1))
    found, times = zip(*others, strict=True)
    report(title, times, target, compiling, 0, calls - sum(found))


def path(calls):
    draw = lambda rng: rng.uniform(0, 150, 3) * (rng.random(3) < 0.7)
    title = "A path of the tendon arm among ten balls"
    plan_among_balls(title, presets.tendon_arm(), draw, 0.03, 0.01, calls, target=1)


def tube_path(calls):
    draw = lambda rng: rng.uniform([-3, 0.12, -3, 0.07, -3, 0.02], [3, 0.17, 3, 0.12, 3, 0.06])
    title = "A path of three tubes among ten balls"
    plan_among_balls(title, presets.concentric_tubes(), draw, 0.005, 0.002, max(calls // 10, 1))


CASES = {f.__name__: f for f in (wound, eager, limited, exported, tubes, path, tube_path)}
HEAD = "Case", "Median", "Worst", "Target", "Compiling", "Target", "Failures"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--worker", action="store_true", help="run here, with the usual cache")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)!r}")
    if not arguments.worker:
        print("|", " | ".join(HEAD), "|\n|---|" + "--:|" * (len(HEAD) - 1), flush=True)
    for name in arguments.cases or CASES:
        if arguments.worker:
            CASES[name](arguments.calls)
            continue
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-m", "benchmarks.reach", "--worker", name]
            environment = os.environ | {"SOROMOX_CACHE_DIR": cache}
            subprocess.run([*command, f"--calls={arguments.calls}"], env=environment, check=True)
