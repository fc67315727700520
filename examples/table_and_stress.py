"""An arm follows a log of tensions. Its motion goes into a table, and its stress is found.

Writes output/table_and_stress.png.
"""

from pathlib import Path

import jax
from matplotlib.figure import Figure

from soromox import presets
from soromox.analysis import tabulate
from soromox.simulation import Samples

jax.config.update("jax_enable_x64", True)

arm = presets.tendon_arm(3)
log = Samples([0.0, 1.0, 2.0], [[0, 0, 0], [0, 40, 0], [0, 0, 0]], hold=True)  # s and N
path = arm.rollout_to(arm.rest_state(), log, t1=3.0)
table = tabulate(arm, path)  # `pandas.DataFrame(table)` takes it as it is.

q, qd, _ = arm.split_state(path.y)
normal, shear = jax.vmap(lambda q, qd, u: arm.stress(q, 0.0, qd, u))(q, qd, path.u).T
print(f"The normal stress at the base peaks at {normal.max() / 1e3:.0f} kPa.")

figure = Figure(figsize=(11, 3.8), layout="constrained")
tip, energy, stress = figure.subplots(1, 3, sharex=True)
for name in ("tip_x", "tip_y", "tip_z"):
    tip.plot("t", name, data=table)
for name in ("kinetic_energy", "elastic_energy", "gravitational_energy"):
    energy.plot("t", name, data=table)
stress.plot(path.t, normal / 1e3, label="normal")
stress.plot(path.t, shear / 1e3, label="shear")
for ax, label in ((tip, "[m]"), (energy, "[J]"), (stress, "largest stress at the base [kPa]")):
    ax.set(xlabel="time [s]", ylabel=label)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/table_and_stress.png", dpi=90)
