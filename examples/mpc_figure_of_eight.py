"""MPC tracks a figure of eight from noisy markers, on an arm 20 % stiffer than its model.

A Kalman filter estimates the state and the stiffness. Writes output/mpc_figure_of_eight.png.
"""

import time
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

from soromox import presets
from soromox.analysis import Parameter
from soromox.estimation import KalmanFilter, MarkerPositions
from soromox.planning import MPC

jax.config.update("jax_enable_x64", True)

DT, NOISE = 0.02, 1e-3  # [s], [m]
robot = presets.tendon_arm().update_params(base_pose=np.sqrt([0.5, 0, 0.5, 0, 0, 0, 0]))  # hanging
moduli = {name: 1.2 * robot.get(name) for name in ("young_modulus", "shear_modulus")}
model, plant = robot.discretize(DT), robot.set(moduli).discretize(DT, substeps=4)
markers = MarkerPositions([0.2, 0.4, 0.6])


def reference(t):
    size = 0.15 * jnp.tanh(t) ** 2
    return jnp.array([size * jnp.sin(2 * t), size * jnp.sin(4 * t) / 2, -0.6 + 0.06 * jnp.tanh(t)])


def cost(state, u):
    miss = markers(robot, state)[-1] - reference(state.t)
    return miss @ miss + 1e-9 * u @ u


stiffness = Parameter("young_modulus", shared=True)
kalman = KalmanFilter(model, markers, measurement_noise=NOISE, parameters=stiffness)
mpc = MPC(model, cost, horizon=20, bounds=(0, 150))


@jax.jit
def control(belief, memory, u, z):
    """From the input of the last period and the markers at its end, to the next input."""
    belief = kalman.update(belief, u, z)
    u, memory = mpc.replace(model=kalman.model_for(belief)).act(belief.state, memory)
    return belief, memory, u


rng, state, u = np.random.default_rng(0), robot.rest_state(), jnp.zeros(3)
belief, memory, rows = kalman.init(state), mpc.init(), []
for _ in range(400):
    state = plant.step(state, u)
    truth = np.asarray(markers(robot, state))
    z = truth + rng.normal(0, NOISE, truth.shape)
    start = time.perf_counter()
    belief, memory, u = jax.block_until_ready(control(belief, memory, u, z))
    rows.append(
        (state.t, truth[-1], belief.parameters["young_modulus"][0], time.perf_counter() - start)
    )

ts, tips, estimates, seconds = map(np.array, zip(*rows, strict=True))
wanted = jax.vmap(reference)(ts)
errors = 1e3 * np.linalg.norm(tips - wanted, axis=1)
print(f"After two seconds the tip is {np.sqrt(np.mean(errors[ts > 2] ** 2)):.2f} mm off, RMS.")
print(f"Young's modulus is estimated at {estimates[-1] / 1e6:.3f} MPa; the truth is 1.2 MPa.")
print(f"Filter and MPC together take {1e3 * np.median(seconds):.1f} ms of each 20 ms.")

figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
axes[0].plot(*wanted[:, :2].T, "--", color="0.4", label="reference")
axes[0].plot(*tips[:, :2].T, linewidth=1, label="tip")
axes[0].set(xlabel="x [m]", ylabel="y [m]", aspect="equal", adjustable="datalim")
axes[0].locator_params(nbins=4)
axes[0].legend(ncols=2, loc="upper center")
axes[1].plot(ts, errors)
axes[1].set(xlabel="t [s]", ylabel="tip error [mm]", ylim=(0, 6))
axes[2].plot(ts, estimates / 1e6)
axes[2].axhline(1.2, linestyle="--", color="0.4")
axes[2].set(xlabel="t [s]", ylabel="estimated E [MPa]")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/mpc_figure_of_eight.png", dpi=90)
