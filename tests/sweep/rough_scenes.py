"""Scenes that are long, slender or abrupt: ropes, jerking servos, singular poses and pulses."""

import numpy as np
from robots import STRAIGHT

from soromox.actuation import Cable
from soromox.environment import Box, Capsule, Sphere
from soromox.systems import PCS, Assembly, JointSpec, LoopJoint, Part, PCSParams, RigidBody, Site

from . import laws
from .scenes import LENGTH, SCENES, Draw, Pulses, scene, spread, tendon_rod

ROPE_SEGMENTS = 17  # With over 96 coordinates, a kernel keeps the state in memory.
ROPE_JOINTS = {
    "fixed": JointSpec.fixed(),
    "revolute": JointSpec.revolute([0, 1, 0.3]),
    "prismatic": JointSpec.prismatic([1, 0.2, 0.4]),
    "helical": JointSpec.helical([0.2, 1, 0.3], pitch=0.02),
    "cylindrical": JointSpec.cylindrical([0.2, 1, 0.3]),
    "planar": JointSpec.planar("xz"),
    "spherical": JointSpec.spherical(),
    "free": JointSpec.free(),
}


def rope_on(joint):
    """A metre or two of lightly damped rope, let go from a wavy shape while it whirls."""

    def draw(rng):
        E, length = spread(rng, 1e6, 1e8), rng.uniform(1, 2)
        values = dict(
            length=length / ROPE_SEGMENTS,
            radius=length / spread(rng, 150, 600),
            density=1000,
            young_modulus=E,
            shear_modulus=E / 3,
        )
        params = PCSParams.horizontal(
            material_damping_coefficient=E * spread(rng, 1e-4, 3e-3),
            reference_strain=STRAIGHT * ROPE_SEGMENTS,
            **{name: [value] * ROPE_SEGMENTS for name, value in values.items()},
        )
        robot = Assembly([Part("rope", PCS(params, actuators=()), joint=joint)])
        waves = np.sin(np.outer(np.linspace(0, 1, ROPE_SEGMENTS), rng.uniform(1, 8, 6)))
        q, qd = (waves * [0, *rng.normal(size=2), 0, 0, 0] / length for _ in range(2))
        own = robot.num_dofs - q.size
        q, qd = np.append(np.zeros(own), 2 * q), np.append(rng.normal(size=own), 3 * qd)
        return Draw(robot, np.zeros(0), np.zeros(0), q=q, qd=qd, duration=0.2, law=laws.energy)

    return draw


SCENES.update({f"rope_on_a_{name}_joint": rope_on(x) for name, x in ROPE_JOINTS.items()})


def pulses(rng):
    return Pulses(spread(rng, 0.002, 0.05), spread(rng, 0.02, 0.5), rng.uniform())


@scene
def pulsed_tendons(rng):
    """Pulse-width modulation, whose pulses are mostly far shorter than a row."""
    draw, _ = tendon_rod(rng, gravity=[0, 0, 0])
    return draw._replace(pulses=pulses(rng))


@scene
def floating_servos(rng):
    """A weightless craft jerks two servos, which carry a soft tail."""
    tail, material = tendon_rod(rng, segments=1)
    mass = material.density * np.pi * material.radius**2 * LENGTH * spread(rng, 1, 30)
    hull = RigidBody(Box([0.01, 0, 0], [0.04, 0.03, 0.02]), mass=3 * mass)
    bar = RigidBody(Capsule([0, 0, 0], [0.1, 0, 0], 0.01), mass=mass)
    end = lambda part: Site(part, position=[0.1, 0, 0], rotation=rng.normal(size=3))
    parts = [
        Part("hull", hull, joint=JointSpec.free()),
        Part("upper", bar, on=end("hull"), joint=JointSpec.revolute("z"), drive="position"),
        Part("lower", bar, on=end("upper"), joint=JointSpec.revolute("y"), drive="position"),
        Part("tail", tail.robot, on=end("lower")),
    ]
    size = np.concatenate([[0.03, 0.03], 0.3 * tail.input_size])
    jerks = Pulses(rng.uniform(0.04, 0.1), 0.5, rng.uniform())
    u = size * rng.uniform(0.3, 1.5, len(size))
    return Draw(Assembly(parts, gravity=[0, 0, 0]), u, size, pulses=jerks, law=laws.momentum)


@scene
def linkage_through_flat_poses(rng):
    """A parallelogram spins on under gravity from any side, against a spring at one crank."""
    a, b, mass, tilt = *rng.uniform(0.05, 0.3, 2), spread(rng, 0.01, 1), rng.normal(size=3)
    bar = lambda *end: RigidBody(Capsule([0, 0, 0], end, 0.005), mass=mass * rng.uniform(0.5, 2))
    speed, hinge = np.sqrt(9.81 / a) * rng.uniform(3, 6), JointSpec.revolute("y")
    sprung = JointSpec.revolute("y", stiffness=[[0.002 * mass * (a * speed) ** 2]])
    parts = [
        Part("crank", bar(0, 0, -a), on=Site("world"), joint=sprung),
        Part("rocker", bar(0, 0, -a), on=Site("world", position=[b, 0, 0]), joint=hinge),
        Part("coupler", bar(b, 0, 0), on=Site("crank", position=[0, 0, -a]), joint=hinge),
    ]
    pin = LoopJoint(Site("coupler", position=[b, 0, 0]), Site("rocker", position=[0, 0, -a]), hinge)
    robot = Assembly(parts, loops=[pin], gravity=9.81 * tilt / np.linalg.norm(tilt))
    along, none = np.array([1, 1, -1]), np.zeros(0)
    motion = dict(q=rng.uniform(-1, 1) * along, qd=speed * along, law=laws.parallel_cranks)
    return Draw(robot, none, none, "coupler.mass", **motion)


@scene
def tendons_that_stick_and_slip(rng):
    """They are pulled at once, so the rod swings against their friction."""
    draw, _ = tendon_rod(rng, friction=dict(friction=rng.uniform(0.05, 0.5)))
    return draw._replace(law=laws.energy)


@scene
def cable_over_rough_pins(rng):
    """It holds, lifts or lets down a weight on a spring, which is set swinging."""
    mass = spread(rng, 0.01, 10)
    rail = JointSpec.prismatic("z", stiffness=[[mass * spread(rng, 10, 1000)]])
    weight = Part("weight", RigidBody(Sphere([0, 0, 0], 0.02), mass=mass), joint=rail)
    pins = [Site("world", position=[*rng.normal(0, 0.3, 2), 1]) for _ in range(2)]
    sites = [*pins, Site("world", position=[0, 0, 1]), Site("weight")]
    robot = Assembly([weight], actuators=Cable(sites, friction=rng.uniform(0.02, 0.3)))
    size, qd = np.array([9.81 * mass]), rng.normal(size=1)
    return Draw(robot, size * spread(rng, 0.3, 3), size, "weight.mass", qd=qd, law=laws.energy)
