"""A soft trunk on the wrist of a rigid arm from a URDF file, which swings it round."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from soromox import presets
from soromox.analysis import static_equilibrium
from soromox.rendering import MatplotlibRenderer
from soromox.systems import Site, SystemState

jax.config.update("jax_enable_x64", True)

# For an arm of your own: Assembly.from_urdf(path, drive="position").with_parts(Part("trunk", ...))
robot = presets.wrist_mounted_arm()
held = np.array([0.0, 0.5, 1.1, 0.3, 0.0, 0.0, 10.0])  # four angles [rad], three tensions [N]
rest = static_equilibrium(robot, held)


def u(t):
    return jnp.asarray(held).at[robot.inputs("shoulder")].set(1.2 * jnp.tanh(3 * t) ** 2)


start = SystemState(0.0, robot.pack_state(rest.q, 0 * rest.q))
path = robot.rollout_to(start, u, t1=1.5)
q, _, _ = robot.split_state(path.y)
tip = np.asarray(jax.vmap(lambda q: robot.forward_kinematics(q, Site("trunk"))[:3, 3])(q))
print(f"The trunk's tip travels {np.linalg.norm(np.diff(tip, axis=0), axis=1).sum():.2f} m.")

renderer = MatplotlibRenderer(robot, width=700, height=560)
ax = renderer.draw(q[np.array([0, -1])], base_offsets=np.zeros((2, 3)))
ax.plot(*tip.T, "k--", linewidth=1)
Path("output").mkdir(exist_ok=True)
ax.figure.savefig("output/assembly_wrist.png", dpi=90)
