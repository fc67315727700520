"""An eel swims, as a wave of bending runs from its head to its tail. Writes output/eel.png."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.environment import Fluid
from soromox.systems import GVS, GVSSegment, JointSpec, LinkSpec, StrainBasisSpec

jax.config.update("jax_enable_x64", True)

# It is 0.4 m long and as dense as water. Towards the tail it grows thinner, but stays as tall.
COUNT, FREQUENCY = 8, 1.5
widths = np.linspace(0.012, 0.005, COUNT + 1)
material = dict(E=5e5, nu=0.5, rho=1000, eta=2e3, L=0.4 / COUNT)
links = [
    LinkSpec.elliptical(**material, a_i=a, a_f=b, b=0.015)
    for a, b in zip(widths, widths[1:], strict=False)
]
basis = StrainBasisSpec("legendre", ["kappa_z"], 0)

# Each segment has a muscle on its left, and one on its right.
owners, sides = np.tile(np.arange(COUNT), 2), np.repeat([1, -1], COUNT)
offsets = np.outer(0.7 * sides * widths[1 + owners], [0, 1, 0])
muscles = ThreadlikeRouting.linear(
    intercept=offsets, start_segment_index=owners, end_segment_index=owners
)
eel = GVS.from_segments(
    [GVSSegment(link, JointSpec.fixed(), basis, 5) for link in links],
    base_pose=[1, 0, 0, 0, 0, 0, 0],
    actuators=ThreadlikeActuator.muscles(muscles),
).floating()


def forces(t):
    """[N]. They shrink with the body's stiffness, so that all segments bend alike."""
    wave = sides * jnp.sin(2 * np.pi * (FREQUENCY * t - owners / COUNT))
    return 1.2e5 * widths[owners] ** 2 * jnp.tanh(t) * jnp.maximum(wave, 0)


path = eel.rollout_to(eel.rest_state(), forces, t1=8.0, save_dt=0.05, loads=Fluid())
q, _, _ = eel.split_state(path.y)
centers = jax.vmap(eel.center_of_mass)(q)
speed = np.linalg.norm(centers[-1] - centers[-41]) / 2
print(f"It swims at {speed:.2f} m/s, which is {speed / 0.4 / FREQUENCY:.2f} of its length a beat.")

figure, ax = plt.subplots(figsize=(9, 3), layout="constrained")
ax.plot(*centers[:, :2].T, ":", color="0.6", label="Centre of mass")
for row in 0, 64, 112, 160:
    points = eel.forward_kinematics_batched(q[row], np.linspace(0, 0.4, 60))[:, :2, 3]
    ax.plot(*points.T, "o-", markevery=[0], linewidth=3, label=f"{path.t[row]:.1f} s")
ax.set(xlabel="x [m]", ylabel="y [m]", aspect="equal", adjustable="datalim")
ax.legend(ncols=5, loc="upper center", frameon=False)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/eel.png", dpi=100)
