"""A hanging tentacle that a tendon wraps round a cylinder, until its tip presses on its own body.

MuJoCo's rod has no tendons. It gets the moment that a tendon applies at the tip, which bends it
alike but does not shorten it, so the two motions resemble each other without being equal. Under
that moment it flutters out of its plane, so it is put back there between steps.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from . import mujoco_side
from .clock import timed
from .scene import DENSITY, VISCOSITY, YOUNG_MODULUS, Scene, silicone_rod

DURATION, SAVE_DT = 3.0, 0.01  # s
SEGMENTS, LENGTH, RADIUS, OFFSET = 8, 0.4, 0.008, 0.006  # lengths in m
CENTER, CYLINDER_RADIUS = (0.18, 0.036), 0.025  # m; gravity is along x, and the tendon at +y
TENSION, FRICTION = 30.0, 0.5  # the first in N
ELEMENTS = 24  # With more of them, the neighbours in MuJoCo's rod would collide.
MUJOCO_OPTIONS = [
    {"integrator": "discrete", "solver": solver, "tolerance": tolerance}
    for solver, tolerance in (("Newton", 1e-8), ("Newton", 1e-3), ("Newton", 0.03), ("CG", 1e-3))
]


def tension(t, xp=np):
    return TENSION * xp.tanh(t / 1.5) ** 2


def scene(resolution: int | None = None) -> Scene:
    """The tip is observed."""
    import jax.numpy as jnp

    from soromox.environment import Capsule, Contact

    robot = silicone_rod(SEGMENTS, LENGTH, RADIUS, OFFSET, gravity=[9.81, 0, 0])
    cylinder = Capsule([*CENTER, -0.1], [*CENTER, 0.1], CYLINDER_RADIUS)
    return Scene(
        robot=robot,
        contact=Contact(cylinder, friction=FRICTION, self_contact=True, resolution=resolution),
        input=lambda t: tension(t, jnp)[None],
        observe=lambda q: robot.forward_kinematics_tips(q)[-1, :3, 3],
        duration=DURATION,
        save_dt=SAVE_DT,
    )


def mujoco_ladder() -> Iterator[dict]:
    return mujoco_side.ladder(mujoco_path, MUJOCO_OPTIONS)


def mujoco_path(step: float, options: dict) -> tuple[float, np.ndarray]:
    """The time [s] and the tip's path. Only the time inside `mj_step` counts."""
    import mujoco

    x = (np.arange(ELEMENTS + 1) - 0.5) * LENGTH / (ELEMENTS - 0.5)
    mass = DENSITY * np.pi * RADIUS**2 * (x[1] - x[0]) * x.size
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <option timestep="{step}" gravity="9.81 0 0" {mujoco_side.attributes(options)}/>
          <worldbody>
            <geom type="capsule" size="{CYLINDER_RADIUS} 0.1" pos="{CENTER[0]} {CENTER[1]} 0"
                  friction="{FRICTION}" solref="0.002 1" solimp="0.99 0.999 0.001"/>
            <flexcomp name="rod" type="direct" dim="1" radius="{RADIUS}" mass="{mass}"
                      point="{" ".join(f"{position} 0 0" for position in x)}">
              <pin id="0 1"/>
              <edge equality="true" solref="0.001 1" solimp="0.99 0.999 0.001"/>
              <elasticity young="{YOUNG_MODULUS}" shear="{YOUNG_MODULUS / 3}"
                          damping="{3 * VISCOSITY / YOUNG_MODULUS}" section="circle"/>
              <contact selfcollide="auto" friction="{FRICTION}" solref="0.002 1"
                       solimp="0.99 0.999 0.001"/>
            </flexcomp>
          </worldbody>
        </mujoco>""")
    data = mujoco.MjData(model)
    slides = model.jnt_dofadr[model.body_jntadr[model.flex_vertbodyid[2:]]][:, None] + np.arange(3)
    places = model.jnt_qposadr[model.body_jntadr[model.flex_vertbodyid[2:]]][:, None] + np.arange(3)

    path, seconds = np.zeros((int(np.ceil(DURATION / step)) + 1, 3)), 0.0
    advance = partial(mujoco.mj_step, model, data)
    for row in path[1:]:
        edge = np.diff(data.qpos[places[-2:]], axis=0)[0] + [x[1] - x[0], 0, 0]
        moment = tension(data.time + step / 2) * OFFSET
        push = moment * np.array([-edge[1], edge[0], 0]) / (edge @ edge)
        data.qfrc_applied[slides[-2:]] = [-push, push]
        data.qvel[slides[:, 2]] = data.qpos[places[:, 2]] = 0
        seconds += timed(advance)[0] - timed(lambda: None)[0]  # Reading the clock takes time too.
        row[:] = data.qpos[places[-1]]
    return seconds, mujoco_side.at_saved_times(path, step, DURATION, SAVE_DT) + [LENGTH, 0, 0]
