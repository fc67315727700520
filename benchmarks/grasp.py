"""A hand of three soft fingers closes on a ball, lifts it and holds it.

MuJoCo's rod takes no tendons, so its fingers are chains of capsules on sprung ball joints, with a
tendon through each. They do not stretch or shear, so the two motions are alike but not equal.
"""

import time
from functools import partial

import numpy as np

from .contact import DEFAULT_LABEL
from .rollouts import rms_distance
from .timing import best_time, compiled, measure

DURATION, SAVE_DT = 4.0, 0.05  # s
BALL_RADIUS, BALL_MASS, TABLE, FRICTION = 0.025, 0.02, 0.085, 0.8  # lengths in m
LIFT, TENSION = 0.05, 4.0  # m and N
LINKS = 8  # of each of MuJoCo's fingers

OUR_TOLERANCES = 0.1, 0.03, 0.01, 1e-3
MUJOCO_SUBSTEPS = 5, 10, 25, 50, 100, 250  # between two saved times


def inputs(t, xp=np):
    """The palm's lift, and then each tendon's tension."""
    lift = LIFT * xp.sin(xp.clip(t - 0.5, 0, np.pi / 2)) ** 2
    return xp.append(lift, xp.full(3, TENSION * xp.tanh(5 * t)))


def _trial(seconds: float, path, converged, label: str) -> dict:
    if not converged[-1, 2] > 0.9 * LIFT:
        raise RuntimeError("The hand has not lifted the ball.")
    return {"seconds": seconds, "error": rms_distance(path, converged), "label": label}


def our_trials() -> dict:
    """The error of the ball's path is against a tight tolerance."""
    import jax.numpy as jnp

    from soromox import presets
    from soromox.environment import Contact, Plane, Sphere
    from soromox.systems import JointSpec, Part, RigidBody, Site, SystemState

    ball = RigidBody(Sphere([0, 0, 0], BALL_RADIUS), mass=BALL_MASS)
    on_table = Site("world", position=[0, 0, TABLE + BALL_RADIUS])
    robot = presets.hand().with_parts(Part("ball", ball, on=on_table, joint=JointSpec.free()))
    contact = Contact(Plane([0, 0, TABLE], [0, 0, 1]), friction=FRICTION, self_contact=True)

    def ball_path(y, **setting):
        options = dict(t1=DURATION, save_dt=SAVE_DT, loads=contact, **setting)
        path = robot.rollout_to(SystemState(0.0, y), partial(inputs, xp=jnp), **options)
        return path.y[:, robot.coordinates("ball")][:, 3:]

    at_rest = robot.rest_state().y
    run = compiled(lambda y, value: ball_path(y, tolerance=value, throw=False), at_rest, 1.0)[0]
    converged = run(at_rest, 1e-6)
    trials = [
        _trial(*best_time(partial(run, at_rest, value)), converged, f"`tolerance={value:g}`")
        for value in OUR_TOLERANCES
    ]
    default = measure(ball_path, at_rest)
    return {
        "trials": [*trials, _trial(default["seconds"], default["result"], converged, DEFAULT_LABEL)]
    }


def mujoco_trials() -> dict:
    """The error is against much shorter steps."""
    _, converged = mujoco_grasp(1000, repeats=1)
    label = lambda substeps: f"steps of {1e3 * SAVE_DT / substeps:.2g} ms"
    return {"trials": [_trial(*mujoco_grasp(n), converged, label(n)) for n in MUJOCO_SUBSTEPS]}


def _mujoco_finger(index: int) -> tuple[str, str]:
    """Its bodies and its tendon. The numbers are those of `presets.hand`."""
    radius, length, young_modulus, viscosity = 0.008, 0.1 / LINKS, 1e6, 1e4
    per_modulus, mass = np.pi * radius**4 / 4 / length, 1000 * np.pi * radius**2 * length
    links = ""
    for link in reversed(range(LINKS)):
        share = 2 if link == 0 else 1  # The first joint stands for half a link.
        links = f"""
            <body pos="0 0 {-length * (link > 0)}">
              <joint type="ball" stiffness="{share * young_modulus * per_modulus}"
                     damping="{share * 3 * viscosity * per_modulus}"/>
              <geom type="capsule" size="{radius}" fromto="0 0 0 0 0 {-length}" mass="{mass}"
                    contype="{2 << index}" conaffinity="{15 - (2 << index)}"/>
              <site name="guide_{index}_{link + 1}" pos="-0.006 0 {-length / 2}"/>{links}
            </body>"""
    body = f"""
        <body euler="0 0 {120 * index}"><body pos="0.04 0 0">
          <site name="guide_{index}_0" pos="-0.006 0 0"/>{links}
        </body></body>"""
    guides = "".join(f'<site site="guide_{index}_{link}"/>' for link in range(LINKS + 1))
    return body, f'<spatial name="tendon_{index}">{guides}</spatial>'


def mujoco_grasp(substeps: int, repeats: int = 3) -> tuple[float, np.ndarray]:
    """The time [s] and the ball's path. Only the time inside `mj_step` counts."""
    import mujoco

    bodies, tendons = map("".join, zip(*map(_mujoco_finger, range(3)), strict=True))
    motors = "".join(f'<motor tendon="tendon_{index}" gear="-1"/>' for index in range(3))
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <option timestep="{SAVE_DT / substeps}" integrator="implicitfast" cone="elliptic"
                  impratio="10"/>
          <default>
            <geom friction="{FRICTION}" solref="0.004 1" solimp="0.99 0.999 0.001"/>
          </default>
          <worldbody>
            <geom type="plane" size="1 1 1" pos="0 0 {TABLE}"/>
            <body pos="0 0 {TABLE + BALL_RADIUS}">
              <freejoint/><geom size="{BALL_RADIUS}" mass="{BALL_MASS}"/>
            </body>
            <body pos="0 0 0.2">
              <joint name="lift" type="slide" axis="0 0 1"/>
              <geom type="box" size="0.05 0.05 0.008" pos="0 0 0.008" contype="0" conaffinity="0"/>
              {bodies}
            </body>
          </worldbody>
          <tendon>{tendons}</tendon>
          <actuator><position joint="lift" kp="5e4" kv="200"/>{motors}</actuator>
        </mujoco>""")
    data = mujoco.MjData(model)
    path = np.zeros((round(DURATION / SAVE_DT) * substeps + 1, 3))

    def run() -> float:
        mujoco.mj_resetData(model, data)
        seconds = 0.0
        for row in path[1:]:
            data.ctrl[:] = inputs(data.time)
            start = time.perf_counter()
            mujoco.mj_step(model, data)
            seconds += time.perf_counter() - start
            row[:] = data.qpos[:3] - model.qpos0[:3]
        return seconds

    return min(run() for _ in range(repeats)), path[::substeps]
