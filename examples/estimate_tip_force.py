"""The force on a moving arm's tip, from noisy markers. Writes output/estimate_tip_force.png."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

from soromox import presets
from soromox.environment import PointLoad
from soromox.estimation import KalmanFilter, MarkerPositions

jax.config.update("jax_enable_x64", True)

DT, NOISE, STEPS = 0.02, 5e-4, 400  # [s], [m]
robot, markers = presets.tendon_arm(), MarkerPositions([0.15, 0.3, 0.45, 0.6])


def force(t):
    """Someone pushes the tip sideways and lets go, while a weight on it slowly changes [N]."""
    push = (jnp.tanh(8 * (t - 2)) - jnp.tanh(8 * (t - 5))) / 2
    return jnp.array([0 * t, 1.5 * push, -(jnp.sin(0.6 * t) ** 2)])


start, times = robot.rest_state(), DT * np.arange(1, STEPS + 1)
us = 10 * (1 + np.sin(2 * times[:, None] + np.array([0, 2, 4])))
plant = robot.discretize(DT, substeps=4, loads=PointLoad(robot.length, force))
exact = jax.vmap(lambda state: markers(robot, state))(plant.rollout(start, us))[1:]
zs = exact + np.random.default_rng(0).normal(0, NOISE, exact.shape)

kalman = KalmanFilter(
    robot.discretize(DT), markers, measurement_noise=NOISE, unknown_loads=[robot.length]
)
belief, live = kalman.init(start), []
for u, z in zip(us, zs, strict=True):
    belief = kalman.update(belief, u, z)
    live.append(belief.forces[0])
smoothed = kalman.smooth(kalman.init(start), us, zs).forces[:, 0]

truth, live = jax.vmap(force)(times), np.array(live)
for label, estimate in (("Live", live), ("Smoothed", smoothed)):
    error = np.linalg.norm(estimate - truth, axis=1)[times > 1]
    print(f"{label}, the force is {np.sqrt(np.mean(error**2)):.2f} N off, RMS.")

figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), sharey=True, layout="constrained")
for axis, ax in enumerate(axes):
    ax.plot(times, truth[:, axis], "--", color="0.2", label="true", zorder=3)
    ax.plot(times, live[:, axis], linewidth=1, label="live")
    ax.plot(times, smoothed[:, axis], label="smoothed")
    ax.set(xlabel="t [s]", title=f"force along {'xyz'[axis]} [N]", ylim=(-1.5, 2))
axes[0].legend()
Path("output").mkdir(exist_ok=True)
figure.savefig("output/estimate_tip_force.png", dpi=90)
