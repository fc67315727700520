"""Large batches on a GPU, each beside the rate that it should reach on an H100.

All are in float64. Each member's inputs are 0.5 to 1 times those of the last one.
"""

import argparse
import dataclasses
import sys
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from soromox import presets
from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.systems import PCS, PCSParams

from .contact import hand
from .timing import best_time, compiled

DURATION = 3.0  # s
TENSIONS = np.array([6.0, 1.0, 0.0])  # N
CHECKED = 4  # members, which the CPU computes again
ALLOWED = 1e-3  # of the largest result; rounding can tip a decision of the solver


class Batch(NamedTuple):
    member: Callable  # of its inputs
    inputs: np.ndarray
    members: int
    duration: float  # s
    target: float | None = None  # simulated seconds a second


def rod(segments: int = 2) -> PCS:
    """Horizontal, 0.5 m by 25 mm, lightly damped, and with three tendons at 18 mm."""
    ones, angles = np.ones(segments), 2 * np.pi * np.arange(3) / 3
    params = PCSParams.horizontal(
        length=0.5 / segments * ones,
        radius=0.025 * ones,
        density=1070 * ones,
        young_modulus=8e5 * ones,
        shear_modulus=8e5 / 3 * ones,
        material_damping_coefficient=4e3,
        reference_strain=np.tile([0.0, 0, 0, 1, 0, 0], segments),
    )
    offsets = 0.018 * np.stack([0 * angles, np.cos(angles), np.sin(angles)], axis=1)
    routing = ThreadlikeRouting.linear(intercept=offsets, end_segment_index=segments - 1)
    return PCS(params, actuators=ThreadlikeActuator.tendons(routing))


def states_of(robot, **options) -> Callable:
    start = robot.rest_state()
    return lambda u: robot.rollout_to(start, u, t1=DURATION, **options).y


def gradient() -> Batch:
    """Of the tip's last squared distance from the base, by the tensions. It saves 31 rows."""
    robot = rod()
    states = states_of(robot, save_dt=0.1)

    def loss(u):
        pose = robot.forward_kinematics(states(u)[-1, : robot.num_dofs], robot.length)
        return jnp.sum(pose[:3, 3] ** 2)

    return Batch(jax.grad(loss), TENSIONS, 30_000, DURATION, 120_000)


def grasp(target: float | None = None, **options) -> Batch:
    """The first second of the hand with the ball."""
    scene = dataclasses.replace(hand.scene(), duration=1.0)
    return Batch(lambda gains: scene.path(gains, **options), scene.unit_gains(), 16_000, 1, target)


BATCHES: dict[str, Callable[[], Batch]] = {
    "rod": lambda: Batch(states_of(rod()), TENSIONS, 100_000, DURATION, 600_000),
    "gradient": gradient,
    "hand": lambda: grasp(target=15_000),
    "hand_stepped": lambda: grasp(solver_dt=0.02),
    "rod_stepped": lambda: Batch(states_of(rod(), solver_dt=0.05), TENSIONS, 100_000, DURATION),
    "eight_segments": lambda: Batch(states_of(rod(8), save_dt=0.1), TENSIONS, 30_000, DURATION),
    "preset_arm": lambda: Batch(states_of(presets.tendon_arm()), TENSIONS, 100_000, DURATION),
}


def measure(batch: Batch) -> tuple[float, float]:
    """Simulated seconds a second, and the time [s] that compiling took."""
    inputs = np.outer(np.linspace(0.5, 1, batch.members), batch.inputs)
    on_device = jax.device_put(inputs)
    executable, compile_seconds = compiled(jax.vmap(batch.member), on_device)
    if "soromox_cuda_" not in executable.as_text():
        raise RuntimeError("The batch does not run in a GPU's kernel.")
    seconds, results = best_time(lambda: executable(on_device))
    checked = np.linspace(0, batch.members - 1, CHECKED).astype(int)
    with jax.default_device("cpu"):
        expected = np.asarray(jax.jit(jax.vmap(batch.member))(inputs[checked]))
    np.testing.assert_allclose(results[checked], expected, 0, ALLOWED * np.abs(expected).max())
    assert jnp.isfinite(results).all()
    return batch.members * batch.duration / seconds, compile_seconds


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_targets", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(BATCHES)}")
    names = parser.parse_args().names or BATCHES
    if jax.default_backend() != "gpu":
        parser.error("JAX has found no GPU.")
    print(f"On: {jax.devices()[0].device_kind}.\n")
    print("| Batch | Members | Simulated seconds a second | Target | Compiling [s] |")
    print("|---|--:|--:|--:|--:|")
    misses = 0
    for name in names:
        batch = BATCHES[name]()
        rate, compile_seconds = measure(batch)
        is_missed = batch.target is not None and rate < batch.target
        target = "" if batch.target is None else f"{batch.target:,}" + ", missed" * is_missed
        print(f"| `{name}` | {batch.members:,} | {rate:,.0f} | {target} | {compile_seconds:.0f} |")
        misses += is_missed
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
