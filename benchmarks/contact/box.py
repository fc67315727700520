"""A soft finger on a carriage shoves a box over a table, off centre, so that the box also turns."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from . import mujoco_side
from .scene import Scene, silicone_rod

DURATION, SAVE_DT = 3.0, 0.05  # s
LENGTH, RADIUS, OFFSET, HEIGHT = 0.1, 0.008, 0.006, 0.115  # of the finger and its base [m]
HALF_EXTENTS, CENTER = (0.025, 0.04, 0.02), (0.045, 0.004, 0.02)  # of the box [m]
MASS, FRICTION = 0.03, 0.4  # the first in kg
STROKE, TENSION = 0.08, 2.0  # m and N


def inputs(t, xp=np):
    """The carriage's position, and the tension that curls the finger toward the box."""
    ramp = xp.sin(np.pi / 2 * xp.clip(xp.array([t / 2, t - 1.5]), 0, 1)) ** 2
    return xp.array([STROKE, TENSION]) * ramp


def scene(resolution: int | None = None) -> Scene:
    """An upper corner of the box is observed."""
    import jax.numpy as jnp

    from soromox.environment import Box, Contact, Plane
    from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site

    # The finger's own x points down, and its y along the stroke.
    base = Site("world", position=[0, 0, HEIGHT], rotation=[[0, 1, 0], [0, 0, -1], [-1, 0, 0]])
    finger = silicone_rod(2, LENGTH, RADIUS, OFFSET)
    box = RigidBody(Box([0, 0, 0], HALF_EXTENTS), mass=MASS)
    robot = Assembly(
        [
            Part("finger", finger, on=base, joint=JointSpec.prismatic("y"), drive="position"),
            Part("box", box, on=Site("world", position=CENTER), joint=JointSpec.free()),
        ]
    )
    table, corner = Plane([0, 0, 0], [0, 0, 1]), Site("box", position=HALF_EXTENTS)
    return Scene(
        robot=robot,
        contact=Contact(table, friction=FRICTION, self_contact=True, resolution=resolution),
        input=partial(inputs, xp=jnp),
        observe=lambda q: robot.forward_kinematics(q, corner)[:3, 3],
        duration=DURATION,
        save_dt=SAVE_DT,
    )


def mujoco_path(step: float, options: dict) -> tuple[float, np.ndarray]:
    finger = mujoco_side.limb("finger", LENGTH, RADIUS, [(OFFSET, 0)])
    size, center = (" ".join(map(str, vector)) for vector in (HALF_EXTENTS, CENTER))
    contents = f"""
        <worldbody>
          <geom type="plane" size="1 1 1"/>
          <body pos="{center}">
            <freejoint/><geom type="box" size="{size}" mass="{MASS}"/>
            <site name="corner" pos="{size}"/>
          </body>
          <body pos="0 0 {HEIGHT}">
            <joint name="carriage" type="slide" axis="1 0 0"/>
            <inertial pos="0 0 0" mass="0.2" diaginertia="1e-4 1e-4 1e-4"/>{finger.bodies}
          </body>
        </worldbody>
        <tendon>{finger.tendons}</tendon>
        <actuator><position joint="carriage" kp="5e4" kv="200"/>{finger.motors}</actuator>"""
    model = mujoco_side.chain_model(contents, FRICTION, "corner", step, options)
    return mujoco_side.sensed_path(model, inputs, DURATION, SAVE_DT)


def mujoco_ladder() -> Iterator[dict]:
    return mujoco_side.ladder(mujoco_path, mujoco_side.CHAIN_OPTIONS)
