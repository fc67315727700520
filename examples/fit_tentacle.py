"""Fit the model of a tendon-driven tentacle to motion capture, and test it on other poses.

    python examples/fit_tentacle.py [FOLDER]

FOLDER holds the 22 recordings that the SoRoMoX authors published with their release 0.2.1. Without
it, the poses are generated from a tentacle with other parameters, plus noise.
"""

import argparse
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from soromox import presets
from soromox.analysis import Markers, MeasuredPoses, Parameter, fit, read_recording

jax.config.update("jax_enable_x64", True)

# For each file: the two motor commands, and the slots of the base marker and of the other four.
TRAINING = {
    "m1_u01": (0.10, 0, "40312"),
    "m1_u015": (0.15, 0, "32410"),
    "m1_u02": (0.20, 0, "32410"),
    "m1_u025": (0.25, 0, "43021"),
    "m2_u01": (0, 0.10, "20431"),
    "m2_u015": (0, 0.15, "32410"),
    "m2_u02": (0, 0.20, "32410"),
    "m2_u025": (0, 0.25, "21304"),
}
HELD_OUT = {
    "m1_u005": (0.05, 0, "31240"),
    "m1_u012": (0.12, 0, "32410"),
    "m1_u018": (0.18, 0, "21304"),
    "m2_u005": (0, 0.05, "21304"),
    "m2_u012": (0, 0.12, "21340"),
    "m2_u018": (0, 0.18, "10234"),
    "m12_u001": (0.10, 0.10, "24301"),
    "m12_u002": (0.20, 0.20, "32410"),
    "m12_u001002": (0.10, 0.20, "32104"),
    "m12_u0015002": (0.15, 0.20, "41320"),
    "m12_u002001": (0.20, 0.10, "42310"),
    "m12_u0020015": (0.20, 0.15, "31204"),
    "m12_u00100005": (0.10, 0.05, "32410"),
    "m12_u00050010": (0.05, 0.10, "32410"),
}
PULLEY_RADIUS = 0.0325  # m
MARKERS = Markers(
    s=[0.1291, 0.2195, 0.28, 0.36],
    offset=[[0, 0, 0.025], [0, 0, -0.021], [0, 0, 0.02], [0.008, 0, 0]],
)

# Each spread says how far off the first guess could plausibly be.
PARAMETERS = [
    Parameter("young_modulus", shared=True, spread=2.5e5),
    Parameter("density", shared=True, spread=300.0),
    Parameter("base_position", spread=0.01),
    Parameter("base_rotation", spread=0.1),
    Parameter("reference_strain[:, :3]", spread=1.0),
    Parameter("intercept", spread=0.002),
    Parameter("slope", spread=0.007),
    Parameter("markers.s[:3]", spread=0.005),
    Parameter("markers.offset", spread=0.005),
    Parameter("coordinate_scale", spread=0.2),
]


def tensions(files):
    return np.array([row[:2] for row in files.values()]) / PULLEY_RADIUS


def recorded(folder, files):
    """The mean of each recording, from the capture's frame to the model's."""
    poses = []
    for name, (*_, slots) in files.items():
        take = read_recording(folder / f"{name}.csv", unit="m", markers=list(map(int, slots)))
        base, *markers = np.nanmean(take.positions, axis=0)
        x, y, z = (markers - base + [0.03, 0.013, 0]).T
        poses.append(np.column_stack([x, z, -y]))
    return MeasuredPoses(tensions(files), poses)


def generated(rng, files):
    """Poses of a softer, lighter, slightly curved tentacle, with 1 mm of noise."""
    curved = np.array([[0, 0.5, -0.3, 1, 0, 0], [0, 0, 0, 1, 0, 0]])
    truth = presets.tentacle().update_params(reference_strain=curved)
    blank = MeasuredPoses(tensions(files), np.zeros((len(files), 4, 3)))
    exact = blank.predict(truth, MARKERS)
    return MeasuredPoses(blank.u, exact + rng.normal(0, 1e-3, exact.shape))


def draw(robot, result, data):
    """The held-out poses from two sides: the fitted model's backbones, and the markers."""
    backbone = Markers(np.linspace(0, float(robot.length), 40))
    blank = MeasuredPoses(data.u, np.zeros((len(data.u), 40, 3)))
    curves = 1e3 * np.asarray(blank.predict(result.robot, backbone))
    points = {
        "measured": (data.positions, dict(color="k", marker="o", s=14)),
        "first guess": (data.predict(robot, MARKERS), dict(color="C1", marker="+", s=22, lw=0.8)),
        "fitted": (data.predict(result.robot, result.markers), dict(color="C0", marker="x", s=22)),
    }
    figure, axes = plt.subplots(1, 2, figsize=(9, 5), sharey=True, layout="constrained")
    for k, ax in enumerate(axes):
        ax.plot(curves[..., k].T, curves[..., 2].T, color="C0", alpha=0.3)
        for label, (positions, style) in points.items():
            ax.scatter(1e3 * positions[..., k], 1e3 * positions[..., 2], label=label, **style)
        ax.set(xlabel=f"{'xy'[k]} [mm]", aspect="equal", adjustable="datalim")
    axes[0].set_ylabel("z [mm]")
    axes[0].legend()
    figure.suptitle(f"{len(data.u)} poses that the fit has not seen")
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/fit_tentacle.png", dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path)
    folder, rng = parser.parse_args().folder, np.random.default_rng(0)
    training, held_out = (
        recorded(folder, files) if folder else generated(rng, files)
        for files in (TRAINING, HELD_OUT)
    )

    robot = presets.tentacle().update_link_params(young_modulus=[5.05e5] * 2, density=[1500] * 2)
    result = fit(robot, MARKERS, training, PARAMETERS)
    print(result)

    before, after = held_out.rmse(robot, MARKERS), held_out.rmse(result.robot, result.markers)
    print(f"On the other poses: RMSE {1e3 * before:.1f} mm before, {1e3 * after:.1f} mm after")
    draw(robot, result, held_out)


if __name__ == "__main__":
    main()
