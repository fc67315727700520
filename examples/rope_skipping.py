"""Two hands start a skipping rope. Writes output/rope_skipping.png and rope_skipping.gif."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

from soromox import analysis
from soromox.rendering import MatplotlibRenderer
from soromox.systems import (
    PCS,
    Assembly,
    JointSpec,
    LoopJoint,
    Part,
    PCSParams,
    PCSStructure,
    Site,
    SystemState,
)

jax.config.update("jax_enable_x64", True)

SPAN, SEGMENTS = 1.6, 16
params = PCSParams.horizontal(
    length=[2.0 / SEGMENTS] * SEGMENTS,
    radius=0.008,
    density=1000,
    young_modulus=5e6,
    shear_modulus=2e6,
    material_damping_coefficient=2e4,
    reference_strain=[0, 0, 0, 1, 0, 0],
)
no_shear = PCSStructure(strain_selector=[True, True, True, True, False, False])
rope = PCS(params, no_shear, actuators=())


def hand(x):
    """It goes round a circle of 0.15 m, ever faster, until it makes 1.3 turns a second."""

    def position(t):
        angle = 8.0 * (jnp.sqrt(t**2 + 0.3**2) - 0.3)
        return jnp.array([x, 0.15 * jnp.sin(angle), 0.15 * (1 - jnp.cos(angle))])

    return Site("world", position=position)


pin = JointSpec.spherical()
robot = Assembly(
    [Part("rope", rope, joint=JointSpec.free())],
    loops=[LoopJoint(hand(0.0), Site("rope", 0.0), pin), LoopJoint(hand(SPAN), Site("rope"), pin)],
)

x = np.linspace(0, SPAN, 20)
parabola = np.stack([x, 0 * x, -0.843 * x * (SPAN - x)], axis=1)  # It is as long as the rope.
q0 = analysis.shape_through(robot, parabola)
path = robot.rollout_to(SystemState(0.0, robot.pack_state(q0, 0 * q0)), t1=3.0, save_dt=0.02)
q, qd, _ = robot.split_state(path.y)

points = jax.vmap(lambda q: robot.backbone(q, 41)["rope"][:, :3, 3])(q)
wrenches = jax.vmap(lambda t, q, qd: robot.loop_wrenches(q, qd, t=t))(path.t, q, qd)
pull = np.linalg.norm(wrenches[:, 1, 3:], axis=1)
print(f"The middle rises to {points[:, 20, 2].max():.2f} m. A hand pulls with {pull.max():.1f} N.")

MatplotlibRenderer(robot, 560, 400).render_sequence(
    path.t[::3], q[::3], interval=60, record_path="output/rope_skipping.gif"
)

figure, (side, end, force) = plt.subplots(
    1, 3, figsize=(11, 3.2), width_ratios=[1.3, 1, 1.2], layout="constrained"
)
for row in range(0, len(q), 6):
    side.plot(points[row, :, 0], points[row, :, 2], color=plt.cm.viridis(row / len(q)), lw=1)
side.set(xlabel="x [m]", ylabel="z [m]", aspect="equal", title="The rope, from dark to light")
end.plot(points[:, 20, 1], points[:, 20, 2])
end.plot(points[:, -1, 1], points[:, -1, 2])
end.set(xlabel="y [m]", ylabel="z [m]", aspect="equal", title="Its middle, round a hand")
force.plot(path.t, pull)
force.set(xlabel="t [s]", ylabel="force [N]", title="The pull on a hand")
figure.savefig("output/rope_skipping.png", dpi=90)
