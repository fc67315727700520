"""A hand of three soft fingers closes on a ball, lifts it and holds it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from . import mujoco_side
from .scene import Scene

DURATION, SAVE_DT = 4.0, 0.05  # s
BALL_RADIUS, BALL_MASS, TABLE, FRICTION = 0.025, 0.02, 0.085, 0.8  # lengths in m
LIFT, TENSION = 0.05, 4.0  # m and N


def inputs(t, xp=np):
    """The palm's lift, and then each tendon's tension."""
    lift = LIFT * xp.sin(xp.clip(t - 0.5, 0, np.pi / 2)) ** 2
    return xp.append(lift, xp.full(3, TENSION * xp.tanh(5 * t)))


def scene(resolution: int | None = None) -> Scene:
    """The ball's centre is observed."""
    import jax.numpy as jnp

    from soromox import presets
    from soromox.environment import Contact, Plane, Sphere
    from soromox.systems import JointSpec, Part, RigidBody, Site

    ball = RigidBody(Sphere([0, 0, 0], BALL_RADIUS), mass=BALL_MASS)
    on_table = Site("world", position=[0, 0, TABLE + BALL_RADIUS])
    robot = presets.hand().with_parts(Part("ball", ball, on=on_table, joint=JointSpec.free()))
    table = Plane([0, 0, TABLE], [0, 0, 1])
    return Scene(
        robot=robot,
        contact=Contact(table, friction=FRICTION, self_contact=True, resolution=resolution),
        input=partial(inputs, xp=jnp),
        observe=lambda q: robot.forward_kinematics(q, Site("ball"))[:3, 3],
        duration=DURATION,
        save_dt=SAVE_DT,
    )


def mujoco_contents(table: float, ball_radius: float, ball_mass: float) -> str:
    """The hand has the numbers of `presets.hand`."""
    fingers = [mujoco_side.limb(f"finger_{i}", 0.1, 0.008, [(-0.006, 0)], i + 1) for i in range(3)]
    bodies = "".join(
        f'<body euler="0 0 {120 * i}"><body pos="0.04 0 0">{finger.bodies}</body></body>'
        for i, finger in enumerate(fingers)
    )
    return f"""
        <worldbody>
          <geom type="plane" size="1 1 1" pos="0 0 {table}"/>
          <body pos="0 0 {table + ball_radius}">
            <freejoint/><geom size="{ball_radius}" mass="{ball_mass}"/><site name="ball"/>
          </body>
          <body pos="0 0 0.2">
            <joint name="lift" type="slide" axis="0 0 1"/>
            <geom type="box" size="0.05 0.05 0.008" pos="0 0 0.008" contype="0" conaffinity="0"/>
            {bodies}
          </body>
        </worldbody>
        <tendon>{"".join(finger.tendons for finger in fingers)}</tendon>
        <actuator>
          <position joint="lift" kp="5e4" kv="200"/>{"".join(finger.motors for finger in fingers)}
        </actuator>"""


def mujoco_path(step: float, options: dict) -> tuple[float, np.ndarray]:
    contents = mujoco_contents(TABLE, BALL_RADIUS, BALL_MASS)
    model = mujoco_side.chain_model(contents, FRICTION, "ball", step, options)
    return mujoco_side.sensed_path(model, inputs, DURATION, SAVE_DT)


def mujoco_ladder() -> Iterator[dict]:
    return mujoco_side.ladder(mujoco_path, mujoco_side.CHAIN_OPTIONS)
