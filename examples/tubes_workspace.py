"""Where three concentric tubes reach, and at which feeds turning them would make them snap.

Writes output/tubes_workspace.png.
"""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from soromox import presets
from soromox.analysis import static_equilibrium

jax.config.update("jax_enable_x64", True)

robot = presets.concentric_tubes()


@jax.jit
@jax.vmap
def tip(u):
    rest = static_equilibrium(robot, u)
    return robot.forward_kinematics(rest.q, robot.length)[:3, 3], rest.stable


def solve(turns, exposed):
    """Each argument has a row for each pose, and a column for each tube, innermost first."""
    u = np.stack(np.broadcast_arrays(turns, exposed), axis=-1).reshape(-1, 6)
    return map(np.asarray, tip(u))


# The outer tube is fed by up to 100 mm, and each inner one leads the next by up to 60 mm.
count, rng = 20_000, np.random.default_rng(0)
leads = rng.uniform(0, [0.06, 0.06, 0.1], (count, 3))
exposed = np.cumsum(leads[:, ::-1], axis=1)[:, ::-1]
tips, _ = solve(rng.uniform(-np.pi, np.pi, (count, 3)), exposed)

# A tube snaps on its way round if it is unstable when it is bent exactly against the other two.
stable = [list(solve(opposed, exposed))[1] for opposed in np.pi * np.eye(3)]
snaps = ~np.all(stable, axis=0)
print(f"At {snaps.mean():.0%} of {count} feeds, turning a tube makes it snap.")

figure, (space, feeds) = plt.subplots(
    1, 2, figsize=(11, 3), layout="compressed", width_ratios=(3.6, 1)
)
side = np.hypot(tips[:, 1], tips[:, 2])
for chosen, color, label in [(~snaps, "#0072b2", "turns smoothly"), (snaps, "#d55e00", "can snap")]:
    style = dict(s=2, color=color, linewidths=0)
    space.scatter(1e3 * tips[chosen, 0], 1e3 * side[chosen], label=label, **style)
    feeds.scatter(*(1e3 * leads[chosen, :2].T), **style)
space.set(xlabel="Along the port's axis [mm]", ylabel="From that axis [mm]", aspect="equal")
space.set_title("The tip")
space.legend(markerscale=5, frameon=False, loc="upper left")
feeds.set(xlabel="Inner tube's lead [mm]", ylabel="Middle tube's lead [mm]", aspect="equal")
feeds.set_title("The feeds")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/tubes_workspace.png", dpi=90)
