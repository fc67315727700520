"""Three pneumatic fingers lift a box from a table. Writes output/pneumatic_gripper.gif."""

import jax
import numpy as np

from soromox import presets
from soromox.environment import Box, Contact, Plane
from soromox.rendering import MatplotlibRenderer
from soromox.simulation import Samples
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site

jax.config.update("jax_enable_x64", True)

finger, down = presets.pneumatic_finger(), np.array([0, 0, -1.0])


def mounted(name: str, x: float, y: float) -> Part:
    """The finger's own x points down, and its layer faces the box."""
    inward = np.array([-np.sign(x), 0, 0])
    axes = np.column_stack([down, inward, np.cross(down, inward)])
    return Part(name, finger, on=Site("palm", position=[x, y, 0], rotation=axes))


above_table = lambda height: Site("world", position=[0, 0, height])
palm = RigidBody(Box([0, 0, 0.005], [0.05, 0.035, 0.005]), mass=0.1)
box = RigidBody(Box([0, 0, 0], [0.02, 0.04, 0.025]), mass=0.05)
scene = Assembly(
    [
        Part("palm", palm, on=above_table(0.125), joint=JointSpec.prismatic("z"), drive="position"),
        mounted("thumb", -0.04, 0.0),
        mounted("index", 0.04, -0.02),
        mounted("middle", 0.04, 0.02),
        Part("box", box, on=above_table(0.025), joint=JointSpec.free()),
    ]
)
contact = Contact(Plane([0, 0, 0], [0, 0, 1]), friction=0.8, self_contact=True, ends="flat")

# The palm's lift [m], and each finger's pressure [Pa]. The thumb opposes both other fingers.
closed = [100e3, 60e3, 60e3]
u = Samples([0.0, 0.5, 0.6, 1.3], [[0, 0, 0, 0], [0, *closed], [0, *closed], [0.05, *closed]])
path = scene.rollout_to(scene.rest_state(), u, t1=2.0, save_dt=0.08, loads=contact)
q, qd, _ = scene.split_state(path.y)

height = q[-1, scene.coordinates("box")][5]
grip = contact.forces(scene, q[-1], qd[-1]).on("thumb")[0]
print(f"The box is {1e3 * height:.0f} mm up, and the thumb presses with {abs(grip):.2f} N.")

MatplotlibRenderer(scene, 480, 480).render_sequence(
    path.t, q, interval=80, record_path="output/pneumatic_gripper.gif", loads=contact
)
