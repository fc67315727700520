"""A tapered tentacle of variable strain curls up. Writes output/gvs.png."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from soromox import presets
from soromox.rendering import BackboneColorConfig, MatplotlibRenderer, RendererColorConfig
from soromox.systems import SystemState

jax.config.update("jax_enable_x64", True)

robot = presets.tentacle()
ramp = lambda t: jnp.full(2, 1.6 * t)  # N
run = robot.rollout_to(SystemState(0.0, np.zeros(robot.state_size)), ramp, t1=6.0, save_dt=1.5)
q, _, _ = robot.split_state(run.y)

# Unlike in a PCS segment, the curvature grows along the link as it gets thinner.
for s in (0.0, 0.15, 0.3):
    print(f"At s = {s:.2f} m the curvature is {robot.strain(q[-1], s)[1]:.1f} per metre.")

colors = RendererColorConfig(BackboneColorConfig("soromox:glacier"))
renderer = MatplotlibRenderer(robot, 720, 480, color_config=colors, actuator_line_width=1)
ax = renderer.draw(q, base_offsets=np.zeros((len(q), 3)))
Path("output").mkdir(exist_ok=True)
ax.figure.savefig("output/gvs.png")
