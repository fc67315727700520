"""A three-tendon arm under gravity follows a tension schedule. Writes output/demo.png."""

import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from soromox import presets
from soromox.rendering import BackboneColorConfig, MatplotlibRenderer, RendererColorConfig
from soromox.systems import SystemState

jax.config.update("jax_enable_x64", True)

DURATION = 6.0
robot = presets.tendon_arm()
at_rest = SystemState(t=0.0, y=np.zeros(robot.state_size))


def tensions(t):
    """Pull ever harder, and pass the pull from tendon to tendon [N]."""
    phase = 2 * jnp.pi * (t / 3 - jnp.arange(3) / 3)
    return 60 * jnp.tanh(t) * (1 + jnp.cos(phase)) / 2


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
shown = np.array([0, 300, 360, 420, 480, 540])
colors = RendererColorConfig(BackboneColorConfig("soromox:glacier", segment_palette=None))
renderer = MatplotlibRenderer(robot, 900, 700, color_config=colors, actuator_line_width=1.2)
ax = renderer.draw(q[shown], base_offsets=np.zeros((len(shown), 3)))
ax.plot(*tip.T, color="#d55e00", linewidth=1.5, zorder=4, label="path of the tip")
ax.figure.legend(loc="upper right", frameon=False)

path = Path("output/demo.png")
path.parent.mkdir(exist_ok=True)
ax.figure.savefig(path, dpi=150)
print(f"Its shapes and the path of its tip are in {path}.")
