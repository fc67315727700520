"""Fit a silicone segment to pulses of pressure, and predict it at pressures in between.

    python examples/fit_pneumatic.py [FOLDER]

FOLDER holds `100mbar.c3d` to `400mbar.c3d`, which the Soft Robotics Lab of ETH Zürich published
with diffPD_sim2real. Without it, the recordings are generated from another segment, plus noise.
Writes output/fit_pneumatic.png.
"""

import argparse
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from soromox.actuation import FirstOrderLag, ThreadlikeActuator, ThreadlikeRouting
from soromox.analysis import (
    Markers,
    MeasuredMotion,
    Parameter,
    fit,
    read_recording,
    static_equilibrium,
)
from soromox.materials import NeoHookean
from soromox.systems import PCS, PCSParams

jax.config.update("jax_enable_x64", True)

FITTED, PREDICTED = (100, 200, 300, 400), (150, 250, 350)  # mbar
LENGTH, BASE = 0.1, np.array([0.025, 0.068, -0.025])  # m; the segment hangs along x
TIP_MARKERS = slice(4, 7)  # The four others are on the frame.

# Each spread says how far off the first guess could plausibly be.
PARAMETERS = [
    Parameter("radius", spread=0.005),
    Parameter("material_damping_coefficient", spread=2e3),
    Parameter("intercept", spread=0.005),
    Parameter("coordinate_scale", spread=1e-4),
    Parameter("wall_compliance", spread=1e-5),
    Parameter("time_constant", spread=0.05),
    Parameter("strengths", spread=0.3),
    Parameter("times", spread=2.0),
    Parameter("markers.offset", spread=0.005),
]


def first_guess():
    """The modulus and the density are the authors'. All else is a guess."""
    params = PCSParams(
        length=[LENGTH],
        radius=[0.018],
        density=[1070.0],
        young_modulus=[264e3],
        shear_modulus=[264e3 / 3],
        material_damping_coefficient=500.0,
        reference_strain=[0, 0, 0, 1, 0, 0],
        base_pose=[1, 0, 0, 0, *BASE],
        gravity=[9.81, 0, 0],
    )
    routing = ThreadlikeRouting.linear(intercept=[0, 0.01, 0])
    chamber = ThreadlikeActuator.pressure_chambers(
        routing, effective_areas=1e-4, wall_compliance=1e-5
    )
    segment = PCS(params, actuators=chamber.with_effort_model(FirstOrderLag(0.03)))
    return segment.with_material(NeoHookean()).with_relaxation(0.1, 2.0)


def markers_at(robot, positions):
    """Where they are on the robot, if these are their positions while it rests."""
    s = np.repeat([0, LENGTH], [4, 3])
    g = robot.forward_kinematics_batched(static_equilibrium(robot).q, s)
    return Markers(s, np.einsum("mij,mi->mj", g[:, :3, :3], positions - g[:, :3, 3]))


def pulse(t, positions, millibars):
    """The pressure was not recorded. The valve is taken to switch just before the tip sets off."""
    tip = positions[:, TIP_MARKERS].mean(axis=1)
    travel = np.linalg.norm(tip - np.median(tip[:30], axis=0), axis=1)
    high = np.flatnonzero(travel > travel.max() / 2)
    on = np.flatnonzero(travel[: high[0]] < 0.03 * travel.max())[-1] - 1
    off = np.flatnonzero(travel > 0.97 * travel[high[-1] - 30])[-1] - 1
    is_on = (np.arange(len(t)) > on) & (np.arange(len(t)) <= off)
    return MeasuredMotion(t, positions, 100.0 * millibars * is_on[:, None], solver_dt=0.005)


def recorded(folder, millibars):
    recording = read_recording(folder / f"{millibars}mbar.c3d", unit="m")
    return pulse(recording.t, recording.positions, millibars)


def generated(rng, millibars):
    real = first_guess().set({"radius": 0.017, "wall_compliance": 1.3e-5, "strengths": 0.2})
    around = [[0, 0.05 * np.cos(angle), 0.05 * np.sin(angle)] for angle in range(4)]
    offsets = [*around, [0, 0, 0.026], [0, 0, -0.026], [0, -0.02, 0]]
    markers, t = Markers(np.repeat([0, LENGTH], [4, 3]), offsets), np.arange(300) / 100
    u = 100.0 * millibars * ((t > 0.5) & (t < 2.5))[:, None]
    exact = MeasuredMotion(t, np.zeros((len(t), 7, 3)), u, solver_dt=0.005).predict(real, markers)
    return pulse(t, np.asarray(exact) + rng.normal(0, 1e-5, exact.shape), millibars)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path)
    folder, rng = parser.parse_args().folder, np.random.default_rng(0)
    data = {p: recorded(folder, p) if folder else generated(rng, p) for p in FITTED + PREDICTED}

    robot = first_guess()
    markers = markers_at(robot, data[FITTED[0]].positions[20])
    # Misses that last for many samples are not independent, so the priors get a larger `noise`.
    result = fit(robot, markers, [data[p] for p in FITTED], PARAMETERS, noise=0.02)
    print(result)

    figure, ax = plt.subplots(figsize=(7, 4.2), layout="constrained")
    squares = {}
    for millibars, motion in sorted(data.items()):
        predicted = motion.predict(result.robot, result.markers)
        squares[millibars] = np.sum((predicted - motion.positions) ** 2, axis=-1)
        for positions, style in (motion.positions, dict(color="0.7", lw=3)), (predicted, {}):
            travel = np.linalg.norm(positions[:, 4] - motion.positions[20, 4], axis=1)
            ax.plot(
                motion.t,
                1e3 * travel,
                **style or dict(color=f"C{int(millibars in PREDICTED)}", lw=1),
            )
    for name, pressures in ("Fitted", FITTED), ("Predicted", PREDICTED):
        own = np.concatenate([squares[p] for p in pressures])
        every, tip = (1e3 * np.sqrt(x.mean()) for x in (own, own[:, TIP_MARKERS]))
        print(f"{name} {pressures} mbar: RMSE {every:.2f} mm; on the tip alone {tip:.2f} mm")
    ax.set(xlabel="Time [s]", ylabel="Travel of a tip marker [mm]")
    ax.legend(ax.lines[:2] + ax.lines[3:4], ["Measured", "Fitted", "Predicted"])
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/fit_pneumatic.png", dpi=110)


if __name__ == "__main__":
    main()
