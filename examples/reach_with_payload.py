"""The tensions that carry a payload to a target, and what happens if it is forgotten."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.analysis import inverse_statics, static_equilibrium
from soromox.systems import PlanarPCS, PlanarPCSParams, PointMass

jax.config.update("jax_enable_x64", True)

params = PlanarPCSParams.hanging(
    length=[0.15, 0.15],
    radius=[0.015, 0.015],
    density=[1000.0, 1000.0],
    young_modulus=[1e6, 1e6],
    shear_modulus=[3.4e5, 3.4e5],
    reference_strain=[0, 1, 0] * 2,
    material_damping_coefficient=1e4,
)
# Two tendons end with the first segment, and two at the tip. Each motor pulls up to 40 N.
routing = ThreadlikeRouting.linear(
    intercept=[[0, 0.012, 0], [0, -0.012, 0]] * 2, end_segment_index=[0, 0, 1, 1]
)
motors = ThreadlikeActuator.tendons(routing).update_params(upper_bounds=[40.0] * 4)
arm = PlanarPCS(params, actuators=motors)
empty, laden = (arm.with_masses(PointMass(arm.length, mass)) for mass in (0.0, 0.1))

target, too_far = np.array([0.18, -0.18]), np.array([-0.3, -0.12])
without, carrying = inverse_statics(empty, target), inverse_statics(laden, target)
nearest = inverse_statics(laden, too_far)
shapes = {
    "No payload": (without.u, without.q),
    "100 g, same tensions": (without.u, static_equilibrium(laden, without.u).q),
    "100 g, allowed for": (carrying.u, carrying.q),
    f"100 g, {1e3 * nearest.error:.0f} mm short": (nearest.u, nearest.q),
}
print(f"Reached: {without.reached}, {carrying.reached}, {nearest.reached}")

figure, ax = plt.subplots(figsize=(7, 5.2), layout="constrained")
for name, (u, q) in shapes.items():
    label = f"{name}: {', '.join(f'{tension:.1f}' for tension in u)} N"
    print(label)
    _, x, y = arm.forward_kinematics_batched(q, np.linspace(0, arm.length, 60)).T
    ax.plot(x, y, linewidth=7, alpha=0.7, solid_capstyle="round", label=label)
ax.plot(*np.array([target, too_far]).T, "kx", markersize=10, label="Targets")
ax.set(xlabel="x [m]", ylabel="y [m]", aspect="equal")
figure.legend(loc="outside lower center", frameon=False)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/reach_with_payload.png", dpi=90)
