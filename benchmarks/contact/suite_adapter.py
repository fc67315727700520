"""The scenarios of cosseratbench 0.3.0 as our robots, and our rollouts as its trajectories."""

import jax
import numpy as np
from cosseratbench import End, Trajectory

from soromox import analysis, systems
from soromox.environment import Capsule, Contact, DistributedLoad, Plane, PointLoad
from soromox.systems import Assembly, JointSpec, LoopJoint, Part, Samples, Site, SystemState

JOINTS = {"free": JointSpec.free(), "pinned": JointSpec.spherical(), "clamped": JointSpec.fixed()}


def end_axes(rod, end: int) -> np.ndarray:
    x, y = np.diff(rod.nodes(1000), axis=0)[end], rod.directors(1000)[end]
    return np.column_stack([x := x / np.linalg.norm(x), y, np.cross(x, y)])


def part(name: str, rod, segments: int, strains: int, is_damped: bool) -> Part:
    E, G, density = rod.material.youngs_modulus, rod.material.shear_modulus, rod.material.density
    numbers = [rod.length / segments] * segments, density, [0, 0, 0, 1, 0, 0], rod.radius, E, G
    params = systems.PCSParams(*numbers, material_damping_coefficient=is_damped * G / 1000)
    rope = systems.PCS(params, systems.PCSStructure(strain_selector=np.arange(6) < strains), ())
    base = Site("world", position=rod.centerline[0], rotation=(R := end_axes(rod, 0)))
    if not (motion := rod.start_motion):
        return Part(name, rope, on=base, joint=JOINTS[rod.start.value])
    path = Samples(motion.times, np.hstack([motion.rotation @ R, motion.displacement @ R]))
    return Part(name, rope, on=base, joint=JOINTS["free"], drive=path)


def loop(name: str, rod) -> LoopJoint:
    point, turn, joint = np.array(rod.centerline[-1]), None, JOINTS[rod.end.value]
    if motion := rod.end_motion:
        point = Samples(motion.times, point + motion.displacement)
        turn = Samples(motion.times, motion.rotation)
        joint = JointSpec.prismatic(motion.axis) if motion.slides_along else joint
    tip = Site(name, rotation=end_axes(rod, -1).T)  # At first it has the world's axes.
    return LoopJoint(Site("world", position=point, rotation=turn), tip, joint)


def drag(name: str, rod, rate: float) -> DistributedLoad:
    section = np.repeat([rod.second_moment_of_area, rod.area], 3) * [2, 1, 1, 1, 1, 1]
    wrench = lambda t, s, pose, twist: -rate * rod.material.density * section * twist
    return DistributedLoad(wrench, frame="body", parts=[name])


def solid(obstacle) -> Plane | Capsule:
    if obstacle.kind == "plane":
        return Plane(obstacle.point, obstacle.normal)
    half = obstacle.length / 2 * obstacle.unit_axis
    return Capsule(obstacle.center - half, obstacle.center + half, obstacle.radius)


def build(scenario, segments: int, strains: int) -> tuple:
    """The robot, its first state, its loads, and its contact. With 4 `strains`, nothing shears."""
    rods, is_damped = {f"rope_{k}": x for k, x in enumerate(scenario.rods)}, scenario.quasi_static
    parts = [part(name, rod, segments, strains, is_damped) for name, rod in rods.items()]
    loops = [loop(name, rod) for name, rod in rods.items() if rod.end.value != "free"]
    robot = Assembly(parts, loops=loops, gravity=scenario.gravity)
    loads = [drag(*rod, 2 * scenario.slowest_frequency()) for rod in rods.items() if is_damped]
    for name, rod in rods.items():
        loads += [PointLoad(Site(name, None if x.at is End.END else 0), x.force) for x in rod.loads]
    solids, ropes_meet = [*map(solid, scenario.obstacles)], scenario.self_contact or len(rods) > 1
    friction = max(thing.friction for thing in (*scenario.rods, *scenario.obstacles))
    contact = Contact(solids, friction=friction, self_contact=ropes_meet)
    s = {name: np.linspace(0, rod.length, 201) for name, rod in rods.items()}
    q = analysis.shape_through(robot, {name: rod.nodes(200) for name, rod in rods.items()}, s=s)
    start = SystemState(0.0, robot.pack_state(q, 0 * q))
    return robot, start, loads, contact if solids or ropes_meet else None


def trajectory(robot: Assembly, times, states, elements: int) -> Trajectory:
    poses = jax.vmap(lambda y: robot.backbone(y[: robot.num_dofs], 2 * elements + 1))(states)
    g = np.array([poses[part.name] for part in robot.parts])
    return Trajectory(times, tuple(g[:, :, ::2, :3, 3]), tuple(g[:, :, 1::2, :3, 1]))
