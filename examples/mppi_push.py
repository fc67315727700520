"""MPPI pushes a puck over a table to a target. Writes output/mppi_push.gif and .png."""

import time
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

from soromox import presets
from soromox.environment import Capsule, Contact
from soromox.planning import MPC
from soromox.rendering import MatplotlibRenderer
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site

jax.config.update("jax_enable_x64", True)

MASS, FRICTION, DT = 0.2, 0.5, 0.05
arm = presets.tendon_arm().update_params(base_pose=np.sqrt([0.5, 0, 0.5, 0, 0, 0, 0]))  # hanging
puck = RigidBody(Capsule([0, 0, -0.03], [0, 0, 0.05], 0.04), mass=MASS)
beside = Site("world", position=[0, 0.08, -0.6])
scene = Assembly([Part("arm", arm), Part("puck", puck, on=beside, joint=JointSpec.planar())])
target = np.array([0.05, 0.17])


def table(robot, t, q, qd):
    """Dry friction on the puck's sliding, and on its spin at a lever of 30 mm."""
    J = robot.jacobian(q, Site("puck"))[2:5] * np.array([[0.03], [1], [1]])
    v = J @ qd
    return -FRICTION * MASS * 9.81 * v / jnp.sqrt(v @ v + 0.01**2) @ J


def place(state, part):
    return scene.forward_kinematics(state.y[: scene.num_dofs], Site(part))[:2, 3]


def cost(state, u):
    """The puck's distance from the target, and a little for a tip that is not behind the puck."""
    way = target - place(state, "puck")
    behind = place(state, "puck") - 0.07 * way / (jnp.linalg.norm(way) + 0.002)
    return jnp.linalg.norm(way) + 0.1 * jnp.linalg.norm(place(state, "arm") - behind)


contact = Contact(self_contact=True, ignore=[("arm", "arm")], friction=0.3, resolution=2)
model = scene.discretize(DT, loads=[contact, table])
mpc = MPC(model, cost, horizon=8, bounds=(0, 150), method="mppi", samples=64, noise=35.0)
memory, states, seconds = mpc.init(), [scene.rest_state()], []
for _ in range(44):
    start = time.perf_counter()
    u, memory = jax.block_until_ready(mpc.act(states[-1], memory))
    seconds.append(time.perf_counter() - start)
    states.append(model.step(states[-1], u))

pucks, tips = (np.array([place(state, part) for state in states]) for part in ("puck", "arm"))
misses = 1e3 * np.linalg.norm(pucks - target, axis=1)
print(f"The puck starts {misses[0]:.0f} mm from the target, and ends {misses[-1]:.1f} mm from it.")
print(f"A replan takes {np.median(seconds):.2f} s.")

ts, qs = np.array([x.t for x in states]), np.array([x.y[: scene.num_dofs] for x in states])
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
left.plot(*pucks.T, ".-", label="puck")
left.plot(*tips.T, ".-", label="tip")
left.plot(*target, "*", color="C3", markersize=12, label="target")
left.set(xlabel="x [m]", ylabel="y [m]", aspect="equal", adjustable="datalim")
left.legend()
right.plot(ts, misses)
right.set(xlabel="t [s]", ylabel="the puck's distance from the target [mm]", ylim=(0, None))
Path("output").mkdir(exist_ok=True)
figure.savefig("output/mppi_push.png", dpi=90)
MatplotlibRenderer(scene, 480, 480).render_sequence(
    ts,
    qs,
    interval=100,
    record_path="output/mppi_push.gif",
    static_spheres_positions=np.array([[*target, -0.49]]),
    static_spheres_radii=0.012,
)
