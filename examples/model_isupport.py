"""The two pneumatic modules of an I-SUPPORT arm bend opposite ways. Writes output/isupport.png."""

from pathlib import Path

import jax
import numpy as np

from soromox import presets
from soromox.analysis import static_equilibrium
from soromox.rendering import MatplotlibRenderer

jax.config.update("jax_enable_x64", True)

robot = presets.isupport_arm(num_modules=2)
pressures = 1e3 * np.array([0, 0, 600, 500, 500, 0])  # Pa, three chambers to a module
q = static_equilibrium(robot, pressures).q
print("The tip rests at", np.round(robot.forward_kinematics(q, robot.length)[:3, 3], 3), "m.")

ax = MatplotlibRenderer(robot, 720, 480).draw(q, actuator_inputs=pressures)
Path("output").mkdir(exist_ok=True)
ax.figure.savefig("output/isupport.png")
