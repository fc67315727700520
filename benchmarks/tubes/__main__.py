"""Each case runs in a process of its own, with an empty cache, and prints its row."""

import os
import subprocess
import sys
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np

from soromox import presets
from soromox.analysis import quasi_static, static_equilibrium
from soromox.environment import Contact, Mesh
from soromox.native import fuse

from ..contact import catheter
from . import shooting

jax.config.update("jax_enable_x64", True)

PATH_POSES, WORKSPACE_POSES, REPEATS = 1000, 100_000, 3
_time = np.linspace(0, 1, PATH_POSES)[:, None]
# The tubes turn by up to 1.4° and slide by up to 0.07 mm from one pose to the next.
PATH = np.array([0, 0.165, 0, 0.13, 0, 0.1]) + np.array([1, 0.01, 2.6, -0.01, -2, 0.005]) * np.sin(
    np.array([6, 7, 9, 7, 4, 5]) * _time
)
WORKSPACE = np.random.default_rng(0).uniform(
    [-np.pi, 0] * 3, [np.pi, 0.2, np.pi, 0.15, np.pi, 0.1], (WORKSPACE_POSES, 6)
)


def timed(f):
    """Its result, the wall time by which its first call is longer, and that of its quickest."""
    times = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        result = jax.block_until_ready(f())
        times.append(time.perf_counter() - start)
    return result, times[0] - min(times[1:]), min(times[1:])


def along_path(solve, start):
    """`solve(u, last)` gives a result and the next `last`."""
    scan = jax.jit(lambda us: jax.lax.scan(lambda last, u: solve(u, last)[::-1], start, us)[1])
    return lambda: scan(PATH)


def our_solver(gravity=0.0):
    robot = presets.concentric_tubes().update_params(gravity=[0, 0, -gravity])

    def solve(u, q0):
        q = static_equilibrium(robot, u, q0=q0).q
        return robot.forward_kinematics(q, robot.length)[:3, 3], q

    return solve, np.pad(PATH[0], (0, robot.num_dofs - 6))


def tubes_row(title, target, ours, theirs, converged, count):
    """`theirs(transform)` gives the shooting's run, after that transformation of its solver."""
    result, compiling, seconds = timed(ours)
    shot, _, native = timed(theirs(fuse))
    show = lambda x: f"{1e6 * x / count:.0f} µs" if count > 1 else f"{x:.2f} s"
    # Under XLA, all of a workspace would wait for its slowest member, for minutes.
    by_xla = show(timed(theirs(lambda f: f))[2]) if count > 1 else ""
    exact = converged()
    pairs = zip((result, shot), exact if isinstance(exact, tuple) else (exact, exact), strict=True)
    errors = [1e3 * np.abs(x - right).reshape(len(x), -1).max(axis=1) for x, right in pairs]
    off = " and ".join(f"{np.quantile(x, 0.99):.2g}" for x in errors)
    return title, show(seconds), target, f"{compiling:.1f} s", by_xla, show(native), off


def pose():
    theirs = lambda transform: along_path(transform(shooting.solve), jnp.zeros(3))
    converged = along_path(lambda u, guess: shooting.solve(u, guess, 40), jnp.zeros(3))
    title = "Three tubes: a pose from the last"
    return tubes_row(title, "60 µs", along_path(*our_solver()), theirs, converged, PATH_POSES)


def jacobian():
    solve, start = our_solver()
    ours = along_path(jax.jacfwd(solve, has_aux=True), start)
    theirs = lambda transform: along_path(transform(shooting.solve_with_jacobian), jnp.zeros(3))
    finely = lambda u, guess: shooting.solve_with_jacobian(u, guess, 40)
    title = "The same with the tip's Jacobian"
    return tubes_row(title, "100 µs", ours, theirs, along_path(finely, jnp.zeros(3)), PATH_POSES)


def workspace():
    def over_all(solve):
        batch = jax.jit(jax.vmap(lambda u: solve(u)[0]))
        return lambda: batch(WORKSPACE)

    solve, _ = our_solver()
    theirs = lambda transform: over_all(lambda u: transform(shooting.solve)(u, jnp.zeros(3)))

    def on_each_branch(u):
        """Some poses have several equilibria, so each solver is held against its own."""
        robot, finely = presets.concentric_tubes(), fuse(shooting.solve)
        ours = (robot.twist(solve(u, None)[1], 0.0) - u[::2]) / (shooting.LENGTHS - u[1::2])
        return ((finely(u, ours, 8)[0], finely(u, jnp.zeros(3), 8)[0]),)

    converged = over_all(on_each_branch)
    title = "A workspace of 100,000 poses"
    return tubes_row(title, "2 s", over_all(lambda u: solve(u, None)), theirs, converged, 1)


def with_weight():
    _, compiling, seconds = timed(along_path(*our_solver(gravity=9.81)))
    measured = f"{1e6 * seconds / PATH_POSES:.0f} µs"
    return "A pose from the last, under gravity", measured, "", f"{compiling:.1f} s", "", "", ""


def catheter_row(title, last_q):
    """The scene is that of the benchmark of contact, where the whole shaft is meshed."""
    robot = presets.steerable_catheter()
    contact = Contact(Mesh(catheter.airway(), inside=True), friction=catheter.FRICTION)
    q, compiling, seconds = timed(lambda: last_q(robot, contact))
    tip = 1e3 * np.asarray(robot.forward_kinematics(q, robot.length))[:3, 3]
    title += f" (the tip ends at {', '.join(f'{x:.1f}' for x in tip)} mm)"
    speed = f"{catheter.DURATION / seconds:.1f}× real time"
    return title, speed, "30×", f"{compiling:.1f} s", "", "", ""


def rollout():
    options = dict(t1=catheter.DURATION, save_dt=catheter.SAVE_DT, progress=False)

    def last_q(robot, contact):
        path = robot.rollout_to(robot.rest_state(), catheter.inputs, loads=contact, **options)
        return path.y[-1, : robot.num_dofs]

    return catheter_row("The catheter, fed and turned", last_q)


def slowly():
    times = np.arange(0, catheter.DURATION + 1e-9, catheter.SAVE_DT)
    us = np.asarray(jax.vmap(catheter.inputs)(times))
    last_q = lambda robot, contact: quasi_static(robot, us, loads=contact).q[-1]
    return catheter_row("The same by `quasi_static`", last_q)


CASES = {f.__name__: f for f in (pose, jacobian, workspace, with_weight, rollout, slowly)}
HEAD = "Case", "Ours", "Target", "Compiling", "Shooting, XLA", "Shooting, `fuse`", "Errors [mm]"

if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        print("|", " | ".join(CASES[sys.argv[2]]()), "|")
        sys.exit()
    print("|", " | ".join(HEAD), "|\n|---|" + "--:|" * (len(HEAD) - 1), flush=True)
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-m", "benchmarks.tubes", "--worker", name]
            subprocess.run(command, env=os.environ | {"SOROMOX_CACHE_DIR": cache}, check=True)
