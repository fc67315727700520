"""Random robots and what acts on them. All draws of one scene share their compiled code."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import trimesh
from robots import ROBOTS, SCALES, STRAIGHT

from soromox import presets
from soromox.actuation import FirstOrderLag, MagneticActuator, ThreadlikeActuator, ThreadlikeRouting
from soromox.environment import (
    Box,
    Capsule,
    Contact,
    DistributedLoad,
    Fluid,
    Magnetic,
    Mesh,
    Plane,
    PointLoad,
    Sphere,
    dipole_field,
)
from soromox.geometry import se3
from soromox.materials import NeoHookean
from soromox.systems import (
    GVS,
    PCS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    LoopJoint,
    Part,
    PCSParams,
    PlanarPCS,
    PlanarPCSParams,
    PointMass,
    RigidBody,
    Site,
    StrainBasisSpec,
)

SCENES = {}
LENGTH = 0.2


class Pulses(NamedTuple):
    """The input is on for the first fraction `duty` of each period."""

    period: float
    duty: float
    phase: float

    def is_on(self, t):
        return (t / self.period + self.phase) % 1 < self.duty

    def edges(self, count=130):
        return (np.add.outer(np.arange(count), [0, self.duty]).ravel() - self.phase) * self.period


class Draw(NamedTuple):
    robot: Any
    u: np.ndarray
    input_size: np.ndarray  # of an input that moves the robot visibly
    stiffness: str = "young_modulus"  # the parameter by which it is differentiated
    loads: tuple = ()
    q: np.ndarray | None = None
    qd: np.ndarray | None = None
    controller: Any = None
    sampled: bool = False
    duration: float = 0.25
    pulses: Pulses | None = None
    law: Any = None  # one of `laws`


def scene(draw):
    SCENES[draw.__name__] = draw
    return draw


def spread(rng, low, high):
    """Uniform in the logarithm."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


class Material(NamedTuple):
    """From silicone to steel. Stiffer rods are thinner, so that they all bend."""

    E: float
    density: float
    radius: float
    viscosity: float

    @staticmethod
    def draw(rng):
        E = spread(rng, 1e5, 2e11)
        radius = 0.01 * (1e6 / E) ** 0.25 * rng.uniform(0.7, 1.4)
        return Material(E, 1e3 * (E / 1e5) ** 0.14, radius, E / 3 * spread(rng, 3e-5, 3e-2))

    @property
    def EI(self):
        return self.E * np.pi * self.radius**4 / 4

    @property
    def offset(self):
        """Of the tendons, which on a thin rod run through discs."""
        return min(0.007, 4 * self.radius)

    @property
    def tension(self):
        """That bends the rod by a radian."""
        return self.EI / (LENGTH * self.offset)


def routing(material, segments, planar=False):
    angles = np.radians([0, 180] if planar else [0, 120, 240])
    around = np.column_stack([0 * angles, np.cos(angles), np.sin(angles)])
    return ThreadlikeRouting.linear(
        intercept=material.offset * around, end_segment_index=segments - 1
    )


def mounting(rng):
    turn = rng.normal(size=4)
    return [*turn / np.linalg.norm(turn), 0, 0, 0]


def rod(material, actuators, segments=2, planar=False, **fields):
    values = dict(
        length=LENGTH / segments,
        radius=material.radius,
        density=material.density,
        young_modulus=material.E,
        shear_modulus=material.E / 2.8,
    )
    fields |= {name: [value] * segments for name, value in values.items()}
    fields["reference_strain"] = (STRAIGHT[2:5] if planar else STRAIGHT) * segments
    robot, params = (PlanarPCS, PlanarPCSParams) if planar else (PCS, PCSParams)
    return robot(params(material_damping_coefficient=material.viscosity, **fields), None, actuators)


def pulled(rng, robot, material, **more):
    size = np.full(robot.num_actuators, material.tension)
    return Draw(robot, size * rng.uniform(0, 1.5, len(size)), size, **more)


def tendon_rod(rng, segments=2, planar=False, friction=None, **fields):
    material = Material.draw(rng)
    tendons = ThreadlikeActuator.tendons(routing(material, segments, planar), **friction or {})
    fields.setdefault("base_pose", [rng.uniform(-3, 3), 0, 0] if planar else mounting(rng))
    return pulled(rng, rod(material, tendons, segments, planar, **fields), material), material


def jointed(rng, joint, orders=(0, 1, 1), gravity=9.81):
    material = Material.draw(rng)
    E, density, radius, viscosity = material
    link = LinkSpec.circular(E=E, nu=0.4, rho=density, eta=viscosity, L=LENGTH, r=radius)
    basis = StrainBasisSpec("legendre", [1, 1, 1, 0, 0, 0], [*orders, 0, 0, 0])
    robot = GVS.from_segments(
        [GVSSegment(link, JointSpec(joint), basis, 5)],
        base_pose=mounting(rng) if joint == "fixed" else np.eye(7)[0],
        gravity=[0, 0, -gravity],
        actuators=ThreadlikeActuator.tendons(routing(material, 1)),
    )
    return pulled(rng, robot, material), material


def stock(rng, name, stiffness, robot=None):
    """One of the tests' own robots, with another stiffness."""
    robot, (sizes, drive) = robot or ROBOTS[name](), SCALES[name]
    robot = robot.set({stiffness: robot.get(stiffness) * spread(rng, 0.5, 20)})
    size = np.full(robot.num_actuators, float(drive))
    q = 0.3 * np.array(sizes[: robot.num_dofs]) * rng.uniform(-1, 1, robot.num_dofs)
    return Draw(robot, size * rng.uniform(0, 1, len(size)), size, stiffness, q=q)


def floor(rng, point, normal):
    return (Contact(Plane(point, normal), friction=rng.uniform(0, 0.8), resolution=4),)


class LengthControl(eqx.Module):
    """PID feedback on the actuators' coordinates."""

    robot: Any
    goal: np.ndarray
    gains: np.ndarray

    def __call__(self, state):
        q, qd, _ = self.robot.split_state(state.y)
        miss = self.goal - self.robot.actuator_coordinates(q)
        terms = jnp.stack([miss, state.control_state, -self.robot.actuator_velocities(q, qd)])
        return self.gains @ terms, miss


def controlled(rng, draw, gain, stroke, lead):
    rest = draw.robot.actuator_coordinates(np.zeros(draw.robot.num_dofs))
    goal = rest + stroke * rng.uniform(-1, 1, len(rest))
    gains = gain * np.array([1, rng.uniform(0, 10), lead * rng.uniform(0.2, 1)])
    return draw._replace(controller=LengthControl(draw.robot, np.asarray(goal), gains))


@scene
def pcs_tendons(rng):
    return tendon_rod(rng)[0]


@scene
def pcs_at_rest(rng):
    """Nothing moves, so only the derivative has anything to resolve."""
    draw, _ = tendon_rod(rng, gravity=[0, 0, 0])
    return draw._replace(u=0 * draw.u)


@scene
def pcs_loads(rng):
    draw, material = tendon_rod(rng, segments=3)
    force, mass = material.EI / LENGTH**2, material.density * np.pi * material.radius**2 * LENGTH
    loads = (
        PointLoad(LENGTH, 2 * force * rng.normal(size=3)),
        PointLoad(0.1, force * rng.normal(size=3), 0.1 * force * rng.normal(size=3), "body"),
    )
    payload = PointMass(rng.uniform(0.05, LENGTH), mass * rng.uniform(0, 2))
    return draw._replace(robot=draw.robot.with_masses(payload), loads=loads)


@scene
def pcs_tendon_friction(rng):
    friction = dict(friction=rng.uniform(0.05, 0.4), hysteresis_length=spread(rng, 1e-5, 1e-3))
    return tendon_rod(rng, friction=friction)[0]


@scene
def pcs_wound_tendons(rng):
    material = Material.draw(rng)
    stiffness = material.tension / material.offset * spread(rng, 3, 3000)
    tendons = ThreadlikeActuator.position_tendons(routing(material, 2), stiffness=stiffness)
    lagging = tendons.with_effort_model(FirstOrderLag(spread(rng, 0.01, 0.1)))
    size = np.full(3, material.offset)
    u = size * rng.permutation([rng.uniform(0.2, 1), rng.uniform(-0.5, 0), -1])
    return Draw(rod(material, lagging, base_pose=mounting(rng)), u, size)


@scene
def pcs_on_a_floor(rng):
    draw, material = tendon_rod(rng, base_pose=np.eye(7)[0])
    height = -material.radius - rng.uniform(0.002, 0.03)
    return draw._replace(loads=floor(rng, [0, 0, height], [0, 0, 1]), duration=0.15)


@scene
def pcs_feedback(rng):
    draw, material = tendon_rod(rng)
    gain = material.tension / material.offset * spread(rng, 0.3, 30)
    return controlled(rng, draw, gain, 0.3 * material.offset, lead=0.02)


@scene
def planar_sampled_feedback(rng):
    draw, material = tendon_rod(rng, segments=3, planar=True)
    gain = material.tension / material.offset * spread(rng, 0.02, 0.1)
    return controlled(rng, draw, gain, material.offset, lead=0.005)._replace(sampled=True)


@scene
def planar_against_a_ball(rng):
    draw, material = tendon_rod(rng, segments=3, planar=True, base_pose=[0, 0, 0])
    size = rng.uniform(0.005, 0.03)
    center = [rng.uniform(0.1, 0.2), size + material.radius + rng.uniform(0.002, 0.02)]
    contact = Contact(Sphere(center, size), friction=rng.uniform(0, 0.8), resolution=4)
    return draw._replace(u=draw.input_size * [2, 0], loads=(contact,), duration=0.15)


@scene
def planar_self_contact(rng):
    """The outer segments start nearly curled shut, and are bent on until the tip meets the body."""
    material = Material.draw(rng)
    robot = rod(material, None, segments=4, planar=True, base_pose=[0, 0, 0], gravity=[0, 0])
    curled = np.kron([0, 0, 1, 1], [np.pi * 4 / LENGTH, 0, 0])
    size = np.diag(robot.stiffness_matrix()) * curled
    u = size * np.repeat([0, 0, rng.uniform(0.7, 0.8), rng.uniform(0.9, 1.1)], 3)
    contact = Contact(self_contact=True, friction=rng.uniform(0, 0.8))
    return Draw(robot, u, 0.1 * size, loads=(contact,), q=0.55 * curled, duration=0.1)


@scene
def gvs_tendons(rng):
    return jointed(rng, "fixed", orders=(1, 2, 2))[0]


@scene
def gvs_spherical_joint(rng):
    draw, _ = jointed(rng, "spherical")
    return draw._replace(qd=np.pad(20 * rng.normal(size=3), (0, 5)))


@scene
def gvs_tumbling(rng):
    draw, _ = jointed(rng, "free", gravity=0.0)
    return draw._replace(qd=np.concatenate([20 * rng.normal(size=3), rng.normal(size=3), [0] * 5]))


@scene
def gvs_dropped(rng):
    draw, material = jointed(rng, "free")
    tilt, height = rng.uniform(0.1, 0.6), material.radius + rng.uniform(0.002, 0.02)
    pose = np.array(se3.exp(np.array([0, -tilt, 0, 0, 0, 0])))
    pose[2, 3] = height
    q, qd = np.pad(se3.log(pose), (0, 5)), np.pad(0.2 * rng.normal(size=3), (3, 5))
    loads = floor(rng, [0, 0, 0], [0, 0, 1])
    return draw._replace(u=0.1 * draw.u, q=q, qd=qd, loads=loads, duration=0.1)


@scene
def isupport(rng):
    return stock(rng, "isupport", "young_modulus")


@scene
def hsa_hysteresis(rng):
    robot = presets.planar_hsa("fpu_hysteresis_control")
    return stock(rng, "hsa", "nominal_bending_stiffness", robot)


@scene
def pendulum_on_a_floor(rng):
    draw = stock(rng, "pendulum", "joint_stiffness")
    lowest = np.min(draw.robot.forward_kinematics_tips(draw.q)[:, 2]) - 0.02
    loads = floor(rng, [0, min(lowest, -0.04) - rng.uniform(0.002, 0.03)], [0, 1])
    return draw._replace(loads=loads)


@scene
def articulated_feedback(rng):
    draw = stock(rng, "articulated", "joint_stiffness")
    return controlled(rng, draw, spread(rng, 1, 300), 0.03, lead=0.05)


@scene
def umarm_against_a_bar(rng):
    draw = stock(rng, "umarm", "joint_stiffness")
    tip = np.array(draw.robot.forward_kinematics(draw.q, draw.robot.length)[:3, 3])
    below = tip - [0, 0, 0.035 + rng.uniform(0.002, 0.02)]
    bar = Capsule(below - [0, 0.2, 0], below + [0, 0.2, 0], 0.02)
    return draw._replace(loads=(Contact(bar, friction=rng.uniform(0, 0.8), resolution=4),))


@scene
def floating_hand(rng):
    """Two fingers on a palm that is thrown, one of them on a hinge."""
    finger, material = tendon_rod(rng, segments=1)
    mass = material.density * np.pi * material.radius**2 * LENGTH * spread(rng, 0.3, 30)
    palm = RigidBody(Box([0, 0, 0], [0.02, 0.04, 0.01]), mass=mass)
    hinge = dict(joint=JointSpec.revolute("z"), damping=1e-2 * material.EI)
    parts = [
        Part("palm", palm, joint=JointSpec.free()),
        Part("left", finger.robot, on=Site("palm", position=[0, 0.04, 0], rotation=[0, 0, 0.5])),
        Part("right", finger.robot, on=Site("palm", position=[0, -0.04, 0]), **hinge),
    ]
    qd = np.pad(np.concatenate([5 * rng.normal(size=3), rng.normal(size=3)]), (0, 13))
    return pulled(
        rng, Assembly(parts), material, stiffness="left.young_modulus", qd=qd, duration=0.1
    )


@scene
def rod_against_a_stop(rng):
    """It falls on a hinge until that meets its limit."""
    draw, material = tendon_rod(rng, segments=1)
    hinge = dict(joint=JointSpec.revolute("y"), damping=1e-2 * material.EI, limits=(-0.1, 0.1))
    robot = Assembly([Part("rod", draw.robot, on=Site("world"), **hinge)])
    return draw._replace(robot=robot, duration=0.1)


@scene
def rod_on_a_servo(rng):
    """A light rod slides to where it is told, on the end of a heavy link that follows a path."""
    draw, material = tendon_rod(rng)
    link = RigidBody(Capsule([0, 0, 0], [0.3, 0, 0], 0.03), mass=5.0)
    swing = jax.tree_util.Partial(_swing, np.array([rng.uniform(0.1, 1), rng.uniform(2, 20)]))
    end = Site("link", position=[0.3, 0, 0], rotation=rng.normal(size=3))
    parts = [
        Part("link", link, joint=JointSpec.revolute("y"), drive=swing),
        Part("rod", draw.robot, on=end, joint=JointSpec.prismatic("x"), drive="position"),
    ]
    size = np.append(1e-3, draw.input_size)
    return Draw(Assembly(parts), size * rng.uniform(0, 1.5, len(size)), size)


def _swing(shape, t):
    return shape[0] * (1 - jnp.cos(shape[1] * t))


@scene
def rods_in_a_loop(rng):
    """Two rods side by side carry a bar, to which one is welded and the other is pinned."""
    draw, material = jointed(rng, "fixed", orders=(0, 2, 2))
    turn = rng.normal(size=3)
    mass = material.density * np.pi * material.radius**2 * LENGTH * spread(rng, 0.1, 3)
    bar = RigidBody(Capsule([0, 0, 0], [0, 0.05, 0], 0.005), mass=mass)
    beside = np.asarray(se3.exp(np.pad(turn, (0, 3))))[:3, 1] * 0.05
    parts = [
        Part("left", draw.robot, on=Site("world", rotation=turn)),
        Part("bar", bar, on=Site("left")),
        Part(
            "right",
            draw.robot,
            on=Site("world", position=beside, rotation=turn),
            joint=JointSpec.prismatic("x"),
        ),
    ]
    pin = LoopJoint(Site("bar", position=[0, 0.05, 0]), Site("right"), JointSpec.spherical())
    return pulled(rng, Assembly(parts, loops=[pin]), material, stiffness="left.young_modulus")


def loose(name, shape, position, mass):
    """An object."""
    on = Site("world", position=position)
    return Part(name, RigidBody(shape, mass=mass), on=on, joint=JointSpec.free())


def pushing(rng, shape, size, **law):
    """A rod bends sideways into an object of that half size, which lies on a floor."""
    draw, material = tendon_rod(rng, segments=1, base_pose=np.eye(7)[0], gravity=[0, 0, 0])
    mass = material.EI / LENGTH**2 / 9.81 * spread(rng, 0.1, 1)
    beside = [rng.uniform(0.1, 0.15), size + material.radius + rng.uniform(0.001, 0.005), 0]
    robot = Assembly([Part("rod", draw.robot), loose("object", shape, beside, mass)])
    ground = Plane([0, 0, -size], [0, 0, 1])
    law |= dict(friction=rng.uniform(0.1, 0.8), self_contact=True, resolution=4)
    contact = Contact(ground, ignore=[("rod", "world")], **law)
    u = draw.input_size * [rng.uniform(1, 2), 0, 0]
    return draw._replace(robot=robot, u=u, loads=(contact,), duration=0.1)


@scene
def rod_pushes_a_ball(rng):
    size = rng.uniform(0.015, 0.03)
    return pushing(rng, Sphere([0, 0, 0], size), size)


@scene
def rod_pushes_a_sticking_box(rng):
    size = rng.uniform(0.015, 0.03)
    return pushing(rng, Box([0, 0, 0], [0.02, size, size]), size, creep_speed=0)


@scene
def fingers_meet(rng):
    """Two rods that cross are bent against each other."""
    draw, material = tendon_rod(rng, segments=1, base_pose=np.eye(7)[0], gravity=[0, 0, 0])
    gap = 2 * material.radius + rng.uniform(0.001, 0.005)
    across = Site("world", position=[0.13, gap, 0.14], rotation=[0, np.pi / 2, 0])
    robot = Assembly([Part("a", draw.robot), Part("b", draw.robot, on=across)], gravity=[0, 0, 0])
    contact = Contact(friction=rng.uniform(0, 0.8), self_contact=True, resolution=8)
    size = np.tile(draw.input_size, 2)
    u = size * [rng.uniform(0.5, 1), 0, 0, 0, rng.uniform(0, 0.3), 0]
    return Draw(robot, u, size, "a.young_modulus", (contact,), duration=0.1)


@functools.cache
def pebble():
    ball = trimesh.creation.icosphere(4)
    return Mesh((ball.vertices * [0.04, 0.02, 0.03], ball.faces), resolution=24)


@scene
def flat_rod_against_a_mesh(rng):
    E, density, radius, viscosity = material = Material.draw(rng)
    sides = dict(h=1.5 * radius, w=rng.uniform(2, 4) * radius)
    link = LinkSpec.rectangular(E=E, nu=0.4, rho=density, eta=viscosity, L=LENGTH, **sides)
    basis = StrainBasisSpec("legendre", [1, 1, 1, 0, 0, 0], [0, 0, 1, 0, 0, 0])
    robot = GVS.from_segments(
        [GVSSegment(link, JointSpec.fixed(), basis, 5)],
        base_pose=np.eye(7)[0],
        gravity=[0, 0, 0],
        actuators=ThreadlikeActuator.tendons(routing(material, 1)),
    )
    beside = [rng.uniform(0.1, 0.17), 0.02 + radius + rng.uniform(0, 0.005), rng.normal(0, 0.003)]
    mesh = eqx.tree_at(lambda mesh: mesh.position, pebble(), jnp.array(beside))
    contact = Contact(mesh, friction=rng.uniform(0, 0.8), resolution=8)
    size = np.full(3, material.tension)
    return Draw(robot, size * [rng.uniform(1, 2), 0, 0], size, loads=(contact,), duration=0.1)


@scene
def rubber_that_balloons_and_creeps(rng):
    E = spread(rng, 1e5, 1e7)
    material = Material(E, 1e3, 0.012, E / 3 * spread(rng, 3e-4, 3e-2))
    area = 0.1 * np.pi * material.radius**2
    chambers = ThreadlikeActuator.pressure_chambers(
        routing(material, 2), effective_areas=area, wall_compliance=rng.uniform(0.1, 1) / E
    ).with_effort_model(FirstOrderLag(spread(rng, 0.01, 0.1)))
    robot = rod(material, chambers, base_pose=mounting(rng)).with_material(NeoHookean())
    robot = robot.with_relaxation(
        rng.uniform(0.1, 1, 2), [spread(rng, 1e-3, 0.1), spread(rng, 0.1, 10)]
    )
    size = np.full(3, 0.25 * E)
    return Draw(robot, size * rng.uniform(0, 1.5, 3), size)


@scene
def wound_tendons_through_discs(rng):
    material = Material.draw(rng)
    stroke, guided = material.offset, routing(material, 2).with_guides(np.linspace(0.02, 0.18, 6))
    tendons = ThreadlikeActuator.position_tendons(
        guided,
        stiffness=material.tension / stroke * spread(rng, 1, 100),
        pretension=material.tension * rng.uniform(0, 0.5),
        friction=rng.uniform(0.01, 0.3),
        hysteresis_length=stroke * spread(rng, 0.01, 0.3),
    ).with_effort_model(FirstOrderLag(0.05))
    robot = rod(material, tendons, base_pose=mounting(rng))
    return Draw(robot, stroke * rng.uniform(-0.5, 0.5, 3), np.full(3, stroke))


@scene
def magnetic_rod_on_a_bed(rng):
    """A field is its input, a magnet outside pulls on its tip, and a bed of springs resists."""
    material = Material.draw(rng)
    force = material.EI / LENGTH**2
    magnetization = force / (np.pi * material.radius**2) * rng.normal(size=3)
    robot = rod(material, MagneticActuator(magnetization), base_pose=mounting(rng))
    magnet = dipole_field([0.4, 0, 0], 1e4 * rng.normal(size=3))
    pull = Magnetic(magnet, dipoles=[(LENGTH, 0.1 * force * rng.normal(size=3))])
    bed = DistributedLoad(
        jax.tree_util.Partial(springs, np.array(spread(rng, 1, 100) * force / LENGTH**2))
    )
    return Draw(robot, rng.normal(size=3), np.ones(3), loads=(pull, bed))


def springs(stiffness, t, s, pose, twist):
    return jnp.zeros(6).at[5].set(-stiffness * pose[2, 3])


@scene
def free_rod_in_a_fluid(rng):
    draw, material = tendon_rod(rng)
    density = material.density * spread(rng, 0.1, 10)
    fluid = Fluid(density, spread(rng, 1e-3, 100), velocity=0.3 * rng.normal(size=3))
    return draw._replace(robot=draw.robot.floating(), loads=(fluid,))


@scene
def flat_end_against_a_wall(rng):
    draw, material = tendon_rod(rng, segments=1, base_pose=np.eye(7)[0], gravity=[0, 0, 0])
    wall = Plane(
        [LENGTH, material.radius + rng.uniform(0.002, 0.01), 0], [-0.1, -1, rng.normal(0, 0.2)]
    )
    contact = Contact(wall, friction=rng.uniform(0, 0.8), resolution=4, ends="flat")
    u = draw.input_size * [rng.uniform(0.5, 1.5), 0, 0]
    return draw._replace(u=u, loads=(contact,), duration=0.1)
