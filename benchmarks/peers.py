"""The rod in MuJoCo and PyElastica, and the UMArm's chain in Pinocchio.

Neither rod code has tendons, so the rod only falls from the horizontal under its own weight.
Both clamp a whole element, and converge an order faster when it straddles the mounting.
"""

import math

import numpy as np

from .robots import (
    DAMPING,
    DENSITY,
    DURATION,
    GRAVITY,
    LENGTH,
    RADIUS,
    SAVE_DT,
    SHEAR_MODULUS,
    YOUNG_MODULUS,
    umarm_parameters,
)
from .timing import best_time

MASS_PER_LENGTH = DENSITY * np.pi * RADIUS**2
RETARDATION_TIME = 3 * DAMPING / YOUNG_MODULUS  # s, bending damping over bending stiffness
FIRST_FREQUENCY = 3.516 * np.sqrt(YOUNG_MODULUS / DENSITY) * RADIUS / 2 / LENGTH**2  # rad/s


def _nodes(elements: int) -> np.ndarray:
    return (np.arange(elements + 1) - 0.5) * LENGTH / (elements - 0.5)


def mujoco_fall(elements: int, substeps: int, duration: float = DURATION):
    """A function that returns the tip path of an inextensible 1-D flex.

    The edges are as hard as MuJoCo allows. With softer ones, a finer rod stretches more, and the
    motion does not converge.
    """
    import mujoco

    x = _nodes(elements)
    node_mass = MASS_PER_LENGTH * (x[1] - x[0])
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <option timestep="{SAVE_DT / substeps}" integrator="discrete" tolerance="1e-6"
                  gravity="0 0 {-GRAVITY}"><flag contact="disable"/></option>
          <worldbody>
            <flexcomp name="rod" type="direct" dim="1" radius="{RADIUS}" mass="{node_mass * x.size}"
                      point="{" ".join(f"{position} 0 0" for position in x)}">
              <pin id="0 1"/>
              <edge equality="true" solref="0.001 1" solimp="0.9999 0.9999 0.001"/>
              <elasticity young="{YOUNG_MODULUS}" shear="{SHEAR_MODULUS}"
                          damping="{RETARDATION_TIME}" section="circle"/>
              <contact selfcollide="none"/>
            </flexcomp>
          </worldbody>
        </mujoco>""")
    data = mujoco.MjData(model)
    tip = model.flex_vertbodyid[-1]
    model.body_mass[tip] /= 2  # the last node carries half an element
    mujoco.mj_setConst(model, data)
    slides = model.jnt_qposadr[model.body_jntadr[tip]] + np.arange(3)

    def run():
        mujoco.mj_resetData(model, data)
        path = np.zeros((round(duration / SAVE_DT) + 1, 3))
        for row in path[1:]:
            mujoco.mj_step(model, data, substeps)
            row[:] = data.qpos[slides]
        return path + [LENGTH, 0, 0]

    return run


def elastica_fall(elements: int, substeps: int, damping_rate: float | None = None):
    """A function that returns the tip path of a Cosserat rod.

    PyElastica damps velocities, not strain rates. The default `damping_rate` [1/s] gives the first
    bending mode the decay that it has in the other codes.
    """
    import elastica as ea

    class Simulator(ea.BaseSystemCollection, ea.Constraints, ea.Forcing, ea.Damping):
        pass

    x, dt, axes = _nodes(elements), SAVE_DT / substeps, np.eye(3)
    rate = damping_rate or RETARDATION_TIME * FIRST_FREQUENCY**2
    simulator, stepper = Simulator(), ea.PositionVerlet()
    rod = ea.CosseratRod.straight_rod(
        *(elements, x[0] * axes[0], axes[0], axes[2], x[-1] - x[0], RADIUS, DENSITY),
        youngs_modulus=YOUNG_MODULUS,
        shear_modulus=SHEAR_MODULUS,
    )
    simulator.append(rod)
    simulator.constrain(rod).using(
        ea.OneEndFixedBC, constrained_position_idx=(0,), constrained_director_idx=(0,)
    )
    simulator.add_forcing_to(rod).using(ea.GravityForces, acc_gravity=-GRAVITY * axes[2])
    simulator.dampen(rod).using(
        ea.AnalyticalLinearDamper, uniform_damping_constant=rate, time_step=dt
    )
    simulator.finalize()
    state = [getattr(rod, f"{x}_collection") for x in ("position", "director", "velocity", "omega")]
    initial = [array.copy() for array in state]
    stepper.step(simulator, 0.0, dt)  # Numba compiles here

    def run():
        for array, values in zip(state, initial, strict=True):
            array[:] = values
        t, path = 0.0, [rod.position_collection[:, -1].copy()]
        for _ in range(round(DURATION / SAVE_DT)):
            for _ in range(substeps):
                t = stepper.step(simulator, t, dt)
            path.append(rod.position_collection[:, -1].copy())
        return np.array(path)

    return run


def _trials(fall, settings) -> list[dict]:
    timed = [(best_time(fall(*setting), budget=0.1), setting) for setting in settings]
    return [{"seconds": t, "result": path, "setting": setting} for (t, path), setting in timed]


def mujoco_trials() -> dict:
    settings = [(n, substeps) for n in (6, 12, 24, 48, 96) for substeps in (1, 2, 5, 10, 20, 50)]
    # The integrator is of first order, so Richardson's extrapolation removes its leading error.
    coarse, fine = (mujoco_fall(192, substeps)() for substeps in (25, 50))
    return {
        "trials": _trials(mujoco_fall, settings),
        "converged": 2 * fine - coarse,
        "sag": mujoco_fall(64, 1, duration=30.0)()[-1],
    }


def elastica_trials() -> dict:
    # These numbers of elements and substeps are just inside the stability limit. Other rods get
    # the substeps in between, and every rod is also tried with fewer, in case it stays stable.
    stable = {5: 8, 10: 9, 20: 13, 40: 24, 80: 46}
    settings = [
        (n, math.ceil(share * np.interp(n, list(stable), list(stable.values()))))
        for n in (5, 6, 8, 10, 12, 14, 17, 20, 24, 28, 34, 40, 56, 80)
        for share in (0.85, 1.0)
    ]
    # Beyond about 150 elements the rod goes unstable, so extrapolate, to first order again.
    coarse, fine = elastica_fall(60, 40)(), elastica_fall(120, 80)()
    return {
        "trials": _trials(elastica_fall, settings),
        "converged": 2 * fine - coarse,
        "sag": elastica_fall(80, 46, damping_rate=12.0)()[-1],
    }


def pinocchio_chain(y: np.ndarray, evaluations: int = 1000) -> dict:
    """Time `aba` on the horizontal UMArm, given the joint torques; the result is q̈."""
    import pinocchio as pin

    arm, model = umarm_parameters(), pin.Model()
    mounting = np.array([[0.0, 0, -1], [0, 1, 0], [1, 0, 0]])  # takes -z to +x
    joint, tip = 0, pin.SE3(mounting, np.zeros(3))
    for i, mass in enumerate(arm["mass"]):
        axis = pin.JointModelRY() if i % 2 else pin.JointModelRX()
        placement = tip * pin.SE3(arm["parent_to_joint_transform"][i])
        joint = model.addJoint(joint, axis, placement, f"joint {i}")
        body = pin.Inertia(
            mass, arm["center_of_mass_position"][i], arm["center_of_mass_inertia"][i]
        )
        model.appendBodyToJoint(joint, body, pin.SE3.Identity())
        tip = pin.SE3(np.eye(3), arm["tip_position"][i])
    model.armature, model.gravity.linear = arm["joint_armature"], arm["gravity"]

    q, qd = np.split(y, 2)
    inputs = (q, qd, -arm["joint_damping"] @ qd)
    data, pool = model.createData(), pin.ModelPool(model, 1)
    columns = [np.asfortranarray(np.tile(x[:, None], evaluations)) for x in inputs]
    # On one thread, the batched call loops in C++, which leaves out the cost of Python calls.
    looped, _ = best_time(lambda: pin.abaInParallel(1, pool, *columns))
    called, qdd = best_time(lambda: [pin.aba(model, data, *inputs) for _ in range(evaluations)][-1])
    return {"seconds": min(looped, called) / evaluations, "result": qdd}
