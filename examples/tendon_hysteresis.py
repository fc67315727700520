"""A motor winds a tendon in and out, and friction opens a loop.

Writes output/tendon_hysteresis.png and output/tendon_hysteresis.gif.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.rendering import MatplotlibRenderer
from soromox.systems import PlanarPCS, PlanarPCSParams, SystemState

jax.config.update("jax_enable_x64", True)

PERIOD = 20.0  # s, so slow that the body's own damping hardly counts
params = PlanarPCSParams.hanging(
    length=[0.05] * 4,
    radius=[0.01] * 4,
    density=[1000] * 4,
    young_modulus=[1e6] * 4,
    shear_modulus=[3.3e5] * 4,
    material_damping_coefficient=3e3,
    reference_strain=[0, 1, 0] * 4,
)
routing = ThreadlikeRouting.linear(intercept=[0, 0.008, 0], end_segment_index=3)


def winding(t):
    """The length taken in [m]."""
    return 0.015 * (1 - jnp.cos(2 * np.pi / PERIOD * jnp.array([t])))


figure = Figure(figsize=(8, 3.2), layout="constrained")
left, right = figure.subplots(1, 2, sharex=True)
for friction in (0.0, 0.4):
    steel = ThreadlikeActuator.position_tendons(
        routing, stiffness=1e6, friction=friction, hysteresis_length=3e-4
    )
    robot = PlanarPCS(params, actuators=steel)
    start = SystemState(0.0, np.zeros(robot.state_size))
    path = robot.rollout_to(start, winding, t1=PERIOD, save_dt=0.05)
    q, _, _ = robot.split_state(path.y)
    tension = jax.vmap(robot.actuator_efforts)(q, path.u)[:, 0]
    tip = jax.vmap(robot.forward_kinematics_tips)(q)[:, -1]
    lost = np.trapezoid(tension, path.u[:, 0])
    print(f"With μ = {friction}, a cycle costs the motor {1e3 * lost:.1f} mJ.")
    left.plot(1e3 * path.u, tension, label=f"μ = {friction}")
    right.plot(1e3 * path.u, 1e3 * np.abs(tip[:, 1]))

left.set(xlabel="length taken in [mm]", ylabel="tension at the motor [N]")
right.set(xlabel="length taken in [mm]", ylabel="sideways reach of the tip [mm]")
left.legend(frameon=False)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/tendon_hysteresis.png", dpi=100)

MatplotlibRenderer(robot, 400, 400).render_sequence(
    path.t[::8], q[::8], record_path="output/tendon_hysteresis.gif", trace_tip=True
)
