"""What MuJoCo's scenes share: a soft limb, a timed rollout, and the ladder of settings.

MuJoCo's rod takes no tendons, so a limb is a chain of capsules on sprung ball joints, with tendons
through it. It does not stretch or shear, so its motion is like ours but not equal to it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..distances import rms_distance
from .clock import least, timed
from .scene import DENSITY, VISCOSITY, YOUNG_MODULUS

LEVELS = {"3 mm": 3e-3, "1 mm": 1e-3, "0.15 mm": 1.5e-4}  # RMS errors of a path
STEPS = 1e-3 * np.array(
    [200, 100, 50, 30, 20, 14, 10, 7, 5, 3.5, 2.5, 2, 1.4, 1, 0.7, 0.5, 0.35, 0.2]
)  # s
REFERENCE_STEP = 5e-5  # s
LINKS = 8  # of a limb
# A chain's ladder is climbed with each of these. An integrator's first is its reference's.
CHAIN_OPTIONS = [
    {"integrator": integrator, "cone": cone, "tolerance": tolerance}
    for integrator in ("discrete", "implicitfast")
    for cone, tolerance in (("elliptic", 1e-8), ("elliptic", 1e-3), ("pyramidal", 1e-3))
]


class Limb(NamedTuple):
    """Pieces of a model's XML."""

    bodies: str
    tendons: str
    motors: str


def limb(name: str, length: float, radius: float, offsets: Sequence, bit: int = 1) -> Limb:
    """A limb that hangs along −z, with a tendon at each (x, y) of `offsets`, and a site at its tip.

    It meets the geoms whose `contype` has another of the four lowest bits than `bit`.
    """
    piece = length / LINKS
    per_modulus, mass = np.pi * radius**4 / 4 / piece, DENSITY * np.pi * radius**2 * piece

    def guides(row: int, z: float) -> str:
        return "".join(
            f'<site name="{name}_{tendon}_{row}" pos="{x} {y} {z}"/>'
            for tendon, (x, y) in enumerate(offsets)
        )

    bodies = f'<site name="{name}_tip" pos="0 0 {-piece}"/>'
    for link in reversed(range(LINKS)):
        factor = 2 if link == 0 else 1  # The first joint stands for half a link.
        bodies = f"""
            <body pos="0 0 {-piece * (link > 0)}">
              <joint type="ball" stiffness="{factor * YOUNG_MODULUS * per_modulus}"
                     damping="{factor * 3 * VISCOSITY * per_modulus}"/>
              <geom type="capsule" size="{radius}" fromto="0 0 0 0 0 {-piece}" mass="{mass}"
                    contype="{1 << bit}" conaffinity="{15 - (1 << bit)}"/>
              {guides(link + 1, -piece / 2)}{bodies}
            </body>"""
    tendons = motors = ""
    for tendon in range(len(offsets)):
        route = "".join(f'<site site="{name}_{tendon}_{row}"/>' for row in range(LINKS + 1))
        tendons += f'<spatial name="{name}_{tendon}">{route}</spatial>'
        motors += f'<motor tendon="{name}_{tendon}" gear="-1"/>'
    return Limb(guides(0, 0.0) + bodies, tendons, motors)


def attributes(options: dict) -> str:
    return " ".join(f'{name}="{value}"' for name, value in options.items())


def chain_model(contents: str, friction: float, site: str, step: float, options: dict):
    """A model with hard contacts and little creep, whose one sensor is the position of `site`."""
    import mujoco

    return mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <option timestep="{step}" impratio="10" {attributes(options)}>
            <flag autoreset="disable"/>
          </option>
          <default>
            <geom friction="{friction}" solref="0.004 1" solimp="0.99 0.999 0.001"/>
          </default>
          {contents}
          <sensor><framepos objtype="site" objname="{site}"/></sensor>
        </mujoco>""")


def initial_state(model) -> np.ndarray:
    import mujoco

    kind = mujoco.mjtState.mjSTATE_FULLPHYSICS
    state = np.zeros(mujoco.mj_stateSize(model, kind))
    mujoco.mj_getState(model, mujoco.MjData(model), state, kind)
    return state


def at_saved_times(path: np.ndarray, step: float, duration: float, save_dt: float) -> np.ndarray:
    """`path` has a row at each multiple of `step`."""
    saved, known = np.arange(round(duration / save_dt) + 1) * save_dt, np.arange(len(path)) * step
    return np.column_stack([np.interp(saved, known, column) for column in path.T])


def sensed_path(model, inputs: Callable, duration: float, save_dt: float) -> tuple:
    """The time [s] of `mujoco.rollout`, and the sensor's path. A step has its middle's input."""
    import mujoco
    from mujoco import rollout

    step, data, start = model.opt.timestep, mujoco.MjData(model), initial_state(model)
    middles = step * (np.arange(np.ceil(duration / step) + 1) + 0.5)
    controls = np.array([inputs(t) for t in middles])
    seconds, (_, sensed) = timed(lambda: rollout.rollout(model, data, start, controls))
    failed = any(warning.number for warning in data.warning)
    return seconds, at_saved_times(sensed[0], step, duration, save_dt) + (np.nan if failed else 0)


def describe(step: float, options: dict) -> str:
    words = (f"tolerance {v:g}" if k == "tolerance" else v for k, v in options.items())
    return f"steps of {1e3 * step:.2g} ms, {', '.join(words)}"


def ladder(simulate: Callable, variants: list[dict]) -> Iterator[dict]:
    """`simulate(step, options)` gives a time and a path. Each variant tries ever shorter steps.

    A variant stops once it has reached the finest level, or is slower than one that has.
    """
    trials, references, to_beat = [], {}, np.inf
    for options in variants:
        integrator = options["integrator"]  # Each has its own contact law, and so its own limit.
        if integrator not in references:
            references[integrator] = simulate(REFERENCE_STEP, options)[1]
        reference = references[integrator]
        for step in STEPS:
            seconds, path = least(lambda: simulate(step, options))  # noqa: B023
            error = rms_distance(path, reference)
            trials.append({"seconds": seconds, "error": error, "label": describe(step, options)})
            yield {"trials": trials, "travel": reference[-1] - reference[0]}
            if error <= min(LEVELS.values()):
                to_beat = min(to_beat, seconds)
            if np.isfinite(error) and seconds >= to_beat:
                break
