"""Three experiments of cosseratbench 0.3.0: two ropes that cross, a capstan, and a rope's pile.

The scenarios, the metrics and the peers' adapters are the suite's. This file adapts our library.
"""

import dataclasses
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from . import ours
from .clock import least_time, timed
from .scene import Scene

SEGMENTS = {"crossing": 16, "capstan": 40, "pile": 40}  # of each of our ropes
# The suite measures but does not judge. A run is right here if no metric exceeds its bound.
BOUNDS = {
    "crossing": {"shape_error": 0.005, "lift_error": 0.05},  # in rope lengths, and relative
    "capstan": {"slide": 0.01, "max_penetration": 1.0},  # in m, and in radii
    "pile": {"max_rod_overlap": 1.0, "settling_residual": 0.1},  # in radii, and lengths a second
}


def _experiment(name: str):
    from cosseratbench.registry import load_experiment

    return load_experiment(name)


def _metrics(experiment, scenario, trajectory) -> dict[str, float]:
    from cosseratbench.experiment import OBSERVATIONS

    metrics = {**experiment.metrics, **OBSERVATIONS}
    return {name: metric(scenario, trajectory) for name, metric in metrics.items()}


def faults(name: str, metrics: dict[str, float]) -> list[str]:
    bounds = BOUNDS[name].items()
    return [f"{key} {metrics[key]:.2g}" for key, bound in bounds if not metrics[key] <= bound]


def peer_run(name: str, solver_name: str) -> Iterator[dict]:
    """With the suite's resolution and steps. A short run comes first, in which Numba compiles."""
    from cosseratbench.registry import load_solver

    experiment, solver = _experiment(name), load_solver(solver_name)
    scenario, run = experiment.scenario, partial(solver.run, n_elements=experiment.n_elements)
    run(dataclasses.replace(scenario, duration=scenario.duration / 1000), n_frames=2)
    yield {"preparation": time.process_time()}
    seconds, trajectory = timed(lambda: run(scenario, n_frames=experiment.n_frames))
    yield {"seconds": seconds, "metrics": _metrics(experiment, scenario, trajectory)}


def our_run(name: str, **options) -> Iterator[dict]:
    """Only the rollout is timed, and not the sampling of the ropes for the metrics."""
    import jax
    from cosseratbench import Trajectory

    experiment, built = _experiment(name), scene(name)
    run, compile_seconds = ours.compiled(
        lambda g: built.rollout(g, **options).y, built.unit_gains()
    )
    seconds, states = least_time(partial(run, built.unit_gains()))
    poses = np.asarray(
        jax.jit(jax.vmap(built.observe, out_axes=1))(states[:, : built.robot.num_dofs])
    )
    trajectory = Trajectory(
        times=np.linspace(0, built.duration, experiment.n_frames),
        positions=tuple(poses[:, :, ::2, :3, 3]),
        directors=tuple(poses[:, :, 1::2, :3, 1]),
    )
    metrics = _metrics(experiment, experiment.scenario, trajectory)
    yield {"seconds": seconds, "compile": compile_seconds, "metrics": metrics}


def _section_poses(rod, segments: int) -> np.ndarray:
    """The initial poses at the ends of a rope's segments, with x along it and y its director."""
    from cosseratbench.scenario import parallel_transport
    from scipy.interpolate import make_interp_spline

    centerline = make_interp_spline(rod.rest_arc_length, rod.centerline)
    s = np.linspace(0, rod.length, segments + 1)
    tangents = centerline.derivative()(s)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    # The suite carries a director along a polyline, so it gets one whose pieces are the tangents.
    polyline = np.vstack([np.zeros(3), tangents.cumsum(axis=0)])
    directors = parallel_transport(polyline, np.array(rod.normal))
    poses = np.tile(np.eye(4), (len(s), 1, 1))
    poses[:, :3] = np.stack([tangents, directors, np.cross(tangents, directors), centerline(s)], -1)
    return poses


def _backbone(rod, segments: int, shear: bool):
    """A little viscosity calms the rope's fastest waves, as a quasi-static scenario allows."""
    from soromox.systems import PCS, PCSParams, PCSStructure

    each, material = partial(np.full, segments), rod.material
    params = PCSParams.horizontal(
        length=each(rod.length / segments),
        radius=each(rod.radius),
        density=each(material.density),
        young_modulus=each(material.youngs_modulus),
        shear_modulus=each(material.shear_modulus),
        material_damping_coefficient=material.shear_modulus / 1000,
        reference_strain=np.tile([0.0, 0, 0, 1, 0, 0], segments),
    )
    active = np.arange(6) < (6 if shear else 4)
    return PCS(params, PCSStructure(strain_selector=np.tile(active, segments).tolist()))


def _mounting(rod, g_world_base: np.ndarray) -> dict:
    """The joint at a rope's start, as keywords of `Part`. A driven clamp moves along a line."""
    import jax.numpy as jnp

    from soromox.systems import JointSpec

    if rod.start_motion is None:
        joints = {"free": JointSpec.free, "pinned": JointSpec.spherical, "clamped": JointSpec.fixed}
        return {"joint": joints[rod.start.value]()}
    times, shifts = np.array(rod.start_motion.times), np.array(rod.start_motion.displacement)
    direction = shifts[-1] / np.linalg.norm(shifts[-1])
    return {
        "joint": JointSpec.prismatic(direction @ g_world_base[:3, :3]),
        "drive": lambda t: jnp.interp(t, times, shifts @ direction),
    }


def _drag(rod, rate: float) -> Callable:
    """A wrench per length that takes momentum away at `rate` [1/s], as the peers' adapters do."""
    second_moment = rod.second_moment_of_area
    section = np.array([2 * second_moment, second_moment, second_moment, *[rod.area] * 3])
    return lambda t, s, pose, twist: -rate * rod.material.density * section * twist


def _obstacle(obstacle):
    from soromox.environment import Capsule, Plane

    if obstacle.kind == "plane":
        return Plane(obstacle.point, obstacle.normal)
    ends = obstacle.center + np.outer([-0.5, 0.5], obstacle.length * obstacle.unit_axis)
    return Capsule(*ends, obstacle.radius)


def scene(name: str, resolution: int | None = None, **parameters: float) -> Scene:
    """`parameters` are the experiment's. Each rope's poses are observed, at nodes and between."""
    import jax
    import jax.numpy as jnp

    from soromox.environment import Contact, DistributedLoad
    from soromox.systems import Assembly, JointSpec, LoopJoint, Part, Site, SystemState

    experiment = _experiment(name)
    scenario = experiment.scenario_for(**parameters)
    rods = {f"rope_{index}": rod for index, rod in enumerate(scenario.rods)}
    fixed_at = lambda pose: Site("world", position=pose[:3, 3], rotation=pose[:3, :3])
    parts, pins, drags, strains = [], [], [], {}
    for part, rod in rods.items():
        poses, is_pinned = _section_poses(rod, SEGMENTS[name]), rod.end.value == "pinned"
        # Only with shear do constant strains pass through every pose, and so meet a second pin.
        backbone = _backbone(rod, SEGMENTS[name], shear=is_pinned)
        strains[part] = backbone.inverse_kinematics(np.linalg.solve(poses[0], poses[1:]))
        parts.append(Part(part, backbone, on=fixed_at(poses[0]), **_mounting(rod, poses[0])))
        if is_pinned:
            pins.append(LoopJoint(fixed_at(poses[-1]), Site(part), JointSpec.spherical()))
        drag = _drag(rod, 2 * scenario.slowest_frequency())
        drags.append(DistributedLoad(drag, frame="body", parts=[part]))
    robot = Assembly(parts, loops=pins, gravity=scenario.gravity)

    q = np.zeros(robot.num_dofs)
    for part, values in strains.items():
        with_joint = np.arange(robot.num_dofs)[robot.coordinates(part)]
        q[with_joint[-len(values) :]] = values

    def observe(q):
        along = lambda part, s: jax.vmap(lambda s: robot.forward_kinematics(q, Site(part, s)))(s)
        fractions = np.linspace(0, 1, 2 * experiment.n_elements + 1)
        return jnp.stack([along(part, rod.length * fractions) for part, rod in rods.items()])

    contact = Contact(
        [_obstacle(obstacle) for obstacle in scenario.obstacles],
        friction=max(thing.friction for thing in (*scenario.rods, *scenario.obstacles)),
        self_contact=scenario.self_contact or len(rods) > 1,
        resolution=resolution,
    )
    return Scene(
        robot=robot,
        contact=contact,
        input=None,
        observe=observe,
        duration=scenario.duration,
        save_dt=scenario.duration / (experiment.n_frames - 1),
        start=SystemState(0.0, robot.pack_state(q, np.zeros_like(q))),
        other_loads=tuple(drags),
    )
