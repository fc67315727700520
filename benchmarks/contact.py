"""A hanging tentacle that a tendon wraps round a cylinder, until its tip presses on its own body.

MuJoCo's rod has no tendons. It gets the moment that a tendon applies at the tip, which bends it
alike but does not shorten it, so the two motions resemble each other without being equal. Under
that moment it flutters out of its plane, so it is put back there between steps.
"""

import time
from functools import cache, partial

import numpy as np

from .rollouts import rms_distance
from .timing import best_time, compiled, measure

DURATION, SAVE_DT = 3.0, 0.01  # s
SEGMENTS, LENGTH, RADIUS, OFFSET = 8, 0.4, 0.008, 0.006  # lengths in m
YOUNG_MODULUS, DENSITY, DAMPING, FRICTION = 1e6, 1000.0, 1e4, 0.5
CENTER, CYLINDER_RADIUS = (0.18, 0.036), 0.025  # m; gravity is along x, and the tendon at +y
TENSION = 30.0  # N
ELEMENTS = 24  # of MuJoCo's rod
DEFAULT_LABEL = "default arguments"

# There are twelve settings a side. Ours are the cells of a segment and a keyword of `rollout_to`.
OUR_SETTINGS = [
    *((cells, "tolerance", tolerance) for cells in (2, 4) for tolerance in (0.1, 0.03, 0.01, 1e-3)),
    *((4, "solver_dt", step) for step in (0.05, 0.03, 0.02, 0.01)),
]
# MuJoCo's are its steps between two saved times and the tolerance of its constraint solver.
MUJOCO_SETTINGS = [(n, tolerance) for n in (1, 2, 4, 7, 12, 20) for tolerance in (1e-3, 1e-6)]


def tension(t, xp=np):
    return TENSION * xp.tanh(t / 1.5) ** 2


def scene(resolution: int | None = None):
    from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
    from soromox.environment import Capsule, Contact
    from soromox.systems import PCS, PCSParams

    ones = np.ones(SEGMENTS)
    params = PCSParams(
        length=LENGTH / SEGMENTS * ones,
        radius=RADIUS * ones,
        density=DENSITY * ones,
        young_modulus=YOUNG_MODULUS * ones,
        shear_modulus=YOUNG_MODULUS / 3 * ones,
        material_damping_coefficient=DAMPING,
        reference_strain=[0, 0, 0, 1, 0, 0] * SEGMENTS,
        base_pose=[1, 0, 0, 0, 0, 0, 0],
        gravity=[9.81, 0, 0],
    )
    routing = ThreadlikeRouting.linear(intercept=[0, OFFSET, 0], end_segment_index=SEGMENTS - 1)
    cylinder = Capsule([*CENTER, -0.1], [*CENTER, 0.1], CYLINDER_RADIUS)
    robot = PCS(params, actuators=ThreadlikeActuator.tendons(routing))
    return robot, Contact(cylinder, friction=FRICTION, self_contact=True, resolution=resolution)


def our_trials() -> dict:
    """The error is against three times the cells, at a tight tolerance."""
    import jax
    import jax.numpy as jnp

    from soromox.systems import SystemState

    def tip_path(y, resolution=None, **setting):
        robot, contact = scene(resolution)
        options = dict(t1=DURATION, save_dt=SAVE_DT, loads=contact, **setting)
        path = robot.rollout_to(SystemState(0.0, y), lambda t: tension(t[None], jnp), **options)
        q = path.y[:, : robot.num_dofs]
        return jax.vmap(robot.forward_kinematics_tips)(q)[:, -1, :3, 3]

    at_rest = np.zeros(12 * SEGMENTS)
    converged = jax.jit(partial(tip_path, resolution=12, tolerance=1e-6))(at_rest)

    @cache
    def program(resolution, knob):
        """The knob's value is an argument, so that a ladder compiles once."""
        run = lambda y, value: tip_path(y, resolution, throw=False, **{knob: value})
        return compiled(run, at_rest, 1.0)[0]

    trials = []
    for resolution, knob, value in OUR_SETTINGS:
        seconds, path = best_time(partial(program(resolution, knob), at_rest, value), budget=0.2)
        label = f"`{knob}={value:g}`, `resolution={resolution}`"
        trials.append({"seconds": seconds, "error": rms_distance(path, converged), "label": label})
    default = measure(tip_path, at_rest)
    error = rms_distance(default["result"], converged)
    trials.append({"seconds": default["seconds"], "error": error, "label": DEFAULT_LABEL})
    return {"trials": trials}


def mujoco_trials() -> dict:
    """The error is against much shorter steps. With more elements, neighbours would collide."""
    _, converged = mujoco_wrap(ELEMENTS, 100, 1e-8, repeats=1)
    trials = []
    for substeps, tolerance in MUJOCO_SETTINGS:
        seconds, path = mujoco_wrap(ELEMENTS, substeps, tolerance)
        label = f"steps of {1e3 * SAVE_DT / substeps:.2g} ms, tolerance {tolerance:g}"
        trials.append({"seconds": seconds, "error": rms_distance(path, converged), "label": label})
    return {"trials": trials}


def mujoco_wrap(
    elements: int, substeps: int, tolerance: float, repeats: int = 3
) -> tuple[float, np.ndarray]:
    """The time [s] and the tip path. Only the time inside `mj_step` counts."""
    import mujoco

    x = (np.arange(elements + 1) - 0.5) * LENGTH / (elements - 0.5)
    mass = DENSITY * np.pi * RADIUS**2 * (x[1] - x[0]) * x.size
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <option timestep="{SAVE_DT / substeps}" integrator="discrete" tolerance="{tolerance}"
                  gravity="9.81 0 0"/>
          <worldbody>
            <geom type="capsule" size="{CYLINDER_RADIUS} 0.1" pos="{CENTER[0]} {CENTER[1]} 0"
                  friction="{FRICTION}" solref="0.002 1" solimp="0.99 0.999 0.001"/>
            <flexcomp name="rod" type="direct" dim="1" radius="{RADIUS}" mass="{mass}"
                      point="{" ".join(f"{position} 0 0" for position in x)}">
              <pin id="0 1"/>
              <edge equality="true" solref="0.001 1" solimp="0.99 0.999 0.001"/>
              <elasticity young="{YOUNG_MODULUS}" shear="{YOUNG_MODULUS / 3}"
                          damping="{3 * DAMPING / YOUNG_MODULUS}" section="circle"/>
              <contact selfcollide="auto" friction="{FRICTION}" solref="0.002 1"
                       solimp="0.99 0.999 0.001"/>
            </flexcomp>
          </worldbody>
        </mujoco>""")
    data = mujoco.MjData(model)
    slides = model.jnt_dofadr[model.body_jntadr[model.flex_vertbodyid[2:]]][:, None] + np.arange(3)
    places = model.jnt_qposadr[model.body_jntadr[model.flex_vertbodyid[2:]]][:, None] + np.arange(3)

    steps = round(DURATION / SAVE_DT) * substeps
    path = np.zeros((steps + 1, 3))

    def run() -> float:
        mujoco.mj_resetData(model, data)
        seconds = 0.0
        for row in path[1:]:
            edge = np.diff(data.qpos[places[-2:]], axis=0)[0] + [x[1] - x[0], 0, 0]
            push = tension(data.time) * OFFSET * np.array([-edge[1], edge[0], 0]) / (edge @ edge)
            data.qfrc_applied[slides[-2:]] = [-push, push]
            data.qvel[slides[:, 2]] = data.qpos[places[:, 2]] = 0
            start = time.perf_counter()
            mujoco.mj_step(model, data)
            seconds += time.perf_counter() - start
            row[:] = data.qpos[places[-1]]
        return seconds

    seconds = min(run() for _ in range(repeats))
    return seconds, path[::substeps] + [LENGTH, 0, 0]
