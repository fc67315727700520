"""A hand of three soft fingers curls them, while its palm rises on a slide."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

from soromox import presets
from soromox.rendering import MatplotlibRenderer
from soromox.systems import Site

jax.config.update("jax_enable_x64", True)

hand = presets.hand()
print(hand)


def u(t):
    """The palm's lift [m], and then each tendon's tension [N]."""
    lift, tension = 0.05 * jnp.tanh(t) ** 2, 3.2 * jnp.tanh(3 * t)
    return jnp.array([lift, tension, tension, tension])


path = hand.rollout_to(hand.rest_state(), u, t1=2.0)
q, _, _ = hand.split_state(path.y)
tips = hand.forward_kinematics_batched(q[-1], [Site("finger_0"), Site("finger_1")])[:, :3, 3]
print(f"The fingertips end {1e3 * jnp.linalg.norm(tips[0] - tips[1]):.0f} mm apart.")

figure, axes = plt.subplots(1, 2, figsize=(9, 4.6), subplot_kw={"projection": "3d"})
for ax, row in zip(axes, (0, -1), strict=True):
    MatplotlibRenderer(hand).draw(q[row], ax).set_title(f"t = {path.t[row]:.0f} s")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/assembly_hand.png", dpi=90)
