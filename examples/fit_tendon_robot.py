"""Fit a robot of three segments and nine wound tendons, and predict its tip in other motions.

    python examples/fit_tendon_robot.py [FOLDER] [--discs N]

FOLDER holds `train.csv` and `validation.csv`, the recordings `ftdcr_v4` that the Continuum Robotics
Lab published with opencr-mujoco. Without it, they are generated from another robot, plus noise.
Writes output/fit_tendon_robot.png.
"""

import argparse
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.analysis import Markers, MeasuredPoses, Parameter, fit, read_recording
from soromox.systems import PCS, PCSParams, PCSStructure, PointMass

jax.config.update("jax_enable_x64", True)

# These are the authors' numbers.
LENGTHS, OFFSET = np.array([0.06, 0.0625, 0.064]), 0.0045  # m
ANGLES = (np.array([[-3.0589], [-2.5615], [-2.0506]]) + 2 * np.pi / 3 * np.arange(3)).ravel()

LAG = 0.1  # [s] by which the tip's record lags behind the motors', as the training rows show
TIP = Markers([LENGTHS.sum()], [[0.003, 0, 0]])

# Each spread says how far off the first guess could plausibly be.
PARAMETERS = [
    Parameter("base_position", spread=0.005),
    Parameter("base_rotation", spread=0.05),
    Parameter("markers.offset", spread=0.005),
    Parameter("intercept", spread=5e-4),
    Parameter("young_modulus", spread=1e10),
    Parameter("reference_strain[:, 1:3]", spread=1.0),
    Parameter("friction", spread=0.1),
    Parameter("stiffness", spread=3000.0),
    Parameter("pretension", spread=3.0),
    Parameter("masses[0].mass", spread=1e-3),
]


def first_guess(discs):
    """It stands upright. Each segment has that many discs, and is two pieces of constant strain."""
    params = PCSParams(
        length=np.repeat(LENGTHS / 2, 2),
        radius=[5e-4] * 6,
        density=[6450.0] * 6,
        young_modulus=[5e10] * 6,
        shear_modulus=[5e10 / 2.6] * 6,
        material_damping_coefficient=1e7,
        reference_strain=[0, 0, 0, 1, 0, 0] * 6,
        base_pose=[0.5, -0.5, -0.5, -0.5, 0, 0, 0],
    )
    routing = ThreadlikeRouting.linear(
        intercept=OFFSET * np.column_stack([0 * ANGLES, np.cos(ANGLES), np.sin(ANGLES)]),
        end_segment_index=np.repeat([1, 3, 5], 3),
    ).with_guides(np.cumsum(np.repeat(LENGTHS / discs, discs)))
    tendons = ThreadlikeActuator.position_tendons(
        routing, stiffness=7000.0, pretension=1.5, friction=0.1, hysteresis_length=2e-4
    )
    bending = PCSStructure(strain_selector=np.tile([0, 1, 1, 0, 0, 0], 6) > 0, num_gauss_points=2)
    return PCS(params, bending, tendons).with_masses(PointMass(np.cumsum(LENGTHS), [1e-3] * 3))


def recorded(path, every):
    """With the motors as they were `LAG` before each row, where the rows have no gap."""
    tip = {"tip": ["tip_x", "tip_y", "tip_z"]}
    recording = read_recording(path, unit="mm", markers=tip, inputs=range(2, 11))
    t, u = recording.t, np.array(recording.u)
    rates = np.diff(u, axis=0) / np.diff(t)[:, None]
    u[1:] -= LAG * rates * (np.diff(t) < 1.5)[:, None]
    # Where one tendon is pulled and all others are slack, the motors move too fast for statics.
    kept = np.flatnonzero(np.median(u, axis=1) > -0.004)[::every]
    return MeasuredPoses(u[kept], recording.positions[kept], sequence=True)


def generated(rng, discs):
    real = first_guess(discs).set({"friction": 0.15, "pretension": 2.5, "stiffness": 5000.0})
    bends = 0.003 * np.sin(np.arange(60)[:, None, None] * rng.uniform(0.1, 0.4, (3, 2)))
    across = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
    u = np.sum(np.repeat(np.cumsum(bends, axis=1), 3, axis=1) * across, axis=-1)
    exact = MeasuredPoses(u, np.zeros((len(u), 1, 3)), sequence=True).predict(real, TIP)
    return MeasuredPoses(u, exact + rng.normal(0, 1e-3, exact.shape), sequence=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--discs", type=int, default=3, help="in each segment")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    if folder := options.folder:
        training = recorded(folder / "train.csv", every=2)
        validation = recorded(folder / "validation.csv", every=1)
    else:
        training, validation = (generated(rng, options.discs) for _ in range(2))

    result = fit(first_guess(options.discs), TIP, training, PARAMETERS, noise=0.005, max_steps=25)
    print(result)
    predicted = np.asarray(validation.predict(result.robot, result.markers))[:, 0]
    misses = np.linalg.norm(predicted - validation.positions[:, 0], axis=1)
    print(f"On the {len(misses)} other rows: RMSE {1e3 * np.sqrt(np.mean(misses**2)):.2f} mm")

    figure, ax = plt.subplots(figsize=(9, 3.6), layout="constrained")
    ax.plot(1e3 * validation.positions[:, 0], color="0.75", linewidth=4)
    ax.plot(1e3 * predicted, linewidth=1, label=["x", "y", "z"])
    ax.set(xlabel="Row", ylabel="Tip [mm]", title="Predicted (thin) and measured (grey)")
    ax.legend(ncols=3, loc="lower right")
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/fit_tendon_robot.png", dpi=100)


if __name__ == "__main__":
    main()
