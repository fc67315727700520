"""A three-tendon arm under gravity follows a tension schedule. Writes output/demo.png.

With `--gif`, it also writes the README's animation to output/demo.gif.
"""

import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from soromox import presets
from soromox.rendering import MatplotlibRenderer, get_color_theme
from soromox.systems import SystemState

jax.config.update("jax_enable_x64", True)

DURATION, LAP = 12.0, 4.0  # s
HANGING = np.sqrt([0.5, 0, 0.5, 0, 0, 0, 0])
robot = presets.tendon_arm().update_params(base_pose=HANGING)
at_rest = SystemState(t=0.0, y=np.zeros(robot.state_size))


def tensions(t):
    """Pass the pull from tendon to tendon, harder on each lap [N]."""
    phase = 2 * jnp.pi * (t / LAP - jnp.arange(3) / 3)
    return 190 * jnp.sin(jnp.pi / 2 * t / DURATION) * (1 + jnp.cos(phase)) / 2


def simulate():
    start = time.perf_counter()
    trajectory = jax.block_until_ready(robot.rollout_to(at_rest, u=tensions, t1=DURATION))
    return trajectory, time.perf_counter() - start


print("Simulating a silicone arm, 0.6 m long, with three tendons...", flush=True)
_, first = simulate()
trajectory, seconds = simulate()
print(f"The first run, with compilation, took {first:.1f} s.")
print(
    f"Once compiled, {DURATION:g} s of motion took {1e3 * seconds:.1f} ms: "
    f"{DURATION / seconds:.0f} times faster than real time."
)

q, _, _ = robot.split_state(trajectory.y)
tip = jax.vmap(robot.forward_kinematics_tips)(q)[:, -1, :3, 3]
shown = np.array([0, 840, 930, 1020, 1110, 1200])
colors = get_color_theme("soromox:cool")
colors.backbone.robot_palette, colors.backbone.segment_palette = "soromox:glacier", None
renderer = MatplotlibRenderer(robot, 800, 700, color_config=colors, actuator_line_width=1.2)
ax = renderer.draw(q[shown], base_offsets=np.zeros((len(shown), 3)))
ax.plot(*tip.T, color="0.25", linewidth=1.2, zorder=4, label="path of the tip")
ax.figure.legend(loc="upper right", frameon=False)

path = Path("output/demo.png")
path.parent.mkdir(exist_ok=True)
ax.figure.savefig(path, dpi=150)
print(f"Its shapes and the path of its tip are in {path}.")

if "--gif" in sys.argv:
    colors = get_color_theme("soromox:paper")
    colors.actuators.scalar_colormap = ["#fdd49e", "#d7301f", "#7f0000"]
    MatplotlibRenderer(robot, 640, 440, color_config=colors).render_sequence(
        trajectory.t[::6],
        q[::6],
        interval=40,
        record_path=path.with_suffix(".gif"),
        actuator_inputs=trajectory.u[::6],
        trace_tip=True,
    )
