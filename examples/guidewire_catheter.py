"""A guidewire with a bent tip picks a branch of a vessel, and a straight catheter follows it in.

Both are over a metre long, and only what has passed the port is simulated as a bending rod.
Writes output/guidewire_catheter.gif.
"""

import igl
import jax
import jax.numpy as jnp
import numpy as np

from soromox.environment import Capsule, Contact, Mesh
from soromox.rendering import MatplotlibRenderer
from soromox.systems import PCS, Concentric, PCSParams

jax.config.update("jax_enable_x64", True)


def vessel_with_a_branch():
    """A trunk along z, with a branch toward +x. The grid's edges cut off their ends."""
    pipes = [Capsule([0, 0, -1], [0, 0, 1], 0.004), Capsule([0, 0, 0.04], [0.6, 0, 1], 0.003)]
    counts = 49, 15, 101
    points = 1e-3 * (np.indices(counts).T.reshape(-1, 3) - [8, 7, 2])
    distances = jnp.stack([jax.vmap(pipe.distance)(points) for pipe in pipes])
    blended = -1e-3 * jax.nn.logsumexp(-distances / 1e-3, axis=0)
    return igl.marching_cubes(np.asarray(blended), points, *counts, 0.0)[:2]


def rod(lengths, moduli, radius, density, tip_curvature=0.0, **options):
    """A shaft, and a softer end that may be bent toward the rod's +y."""
    moduli = np.array(moduli)
    params = PCSParams.horizontal(
        length=lengths,
        radius=[radius] * 2,
        density=[density] * 2,
        young_modulus=moduli,
        shear_modulus=moduli / 2.7,
        material_damping_coefficient=0.01 * moduli,
        reference_strain=[0, 0, 0, 1, 0, 0, 0, 0, tip_curvature, 1, 0, 0],
        **options,
    )
    return PCS(params)


wire = rod([1.4, 0.02], [10e9, 3e9], 0.0004, 6450, tip_curvature=45.0)
catheter = rod([1.1, 0.03], [3e8, 5e7], 0.001, 1200, wall_thickness=0.0004)
upward = [0.5, -0.5, -0.5, -0.5, 0, 0, 0]  # The port points along z, and its own y along x.
robot = Concentric([wire, catheter], base_pose=upward, gravity=np.zeros(3))
vessel = Contact(Mesh(vessel_with_a_branch(), inside=True), friction=0.1)


def u(t):
    """The wire is fed to the fork, turned toward the branch, and fed in. The catheter follows."""
    ramp = lambda start, end: (1 - jnp.cos(np.pi * jnp.clip((t - start) / (end - start), 0, 1))) / 2
    wire_exposed = 0.035 * ramp(0, 1) + 0.06 * ramp(2, 3.5)
    return jnp.array(
        [np.pi * (1 - ramp(1, 2)), wire_exposed, 0, 0.02 * ramp(0, 1) + 0.06 * ramp(3.5, 5)]
    )


path = robot.rollout_to(robot.rest_state(), u, t1=5.0, save_dt=0.1, loads=vessel)
q, _, _ = robot.split_state(path.y)

wire_tip, catheter_tip = 1e3 * robot.forward_kinematics_tips(q[-1])[1::-1, :3, 3]
print(f"The wire ends at {np.round(wire_tip)} mm, and the catheter at {np.round(catheter_tip)} mm.")

MatplotlibRenderer(robot, 400, 520).render_sequence(
    path.t, q, interval=100, record_path="output/guidewire_catheter.gif", loads=vessel
)
