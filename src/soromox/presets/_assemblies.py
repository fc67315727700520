"""The presets that are assemblies. They are plausible, not measured."""

from importlib import resources

import numpy as np

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.environment import Box, Capsule, Sphere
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
    RigidBody,
    Site,
    StrainBasisSpec,
)
from soromox.systems.description.interface import as_number_of

__all__ = ["flying_arm", "hand", "stewart_gough_platform", "wrist_mounted_arm"]

_DOWN, _UP = [0, np.pi / 2, 0], [0, -np.pi / 2, 0]  # These turn a rod's +x to −z and to +z.


def hand(num_fingers: int = 3) -> Assembly:
    """Silicone fingers, 0.1 m long, that hang from a `"palm"` 0.2 m above the ground. Plausible.

    The first input is how far the palm is lifted [m]. Each of `"finger_0"`, `"finger_1"` and so on
    then has a tendon, whose tension [N] curls it inward.
    """
    count = as_number_of("num_fingers", num_fingers)
    radius = 0.04 * max(1, count / 10)
    palm = RigidBody(Box([0, 0, 0.008], [radius + 0.01, radius + 0.01, 0.008]), density=1200)
    lift: dict = dict(joint=JointSpec.prismatic("z"), drive="position")
    parts = [Part("palm", palm, on=Site("world", position=[0, 0, 0.2]), **lift)]
    finger = _silicone_rod(0.1, 0.008, tendons=[[0, 0.006, 0]])
    for index, angle in enumerate(np.linspace(0, 2 * np.pi, count, endpoint=False)):
        outward, down = _radial(angle), np.array([0, 0, -1.0])
        axes = np.column_stack([down, -outward, np.cross(outward, down)])
        on = Site("palm", position=radius * outward, rotation=axes)
        parts.append(Part(f"finger_{index}", finger, on=on))
    return Assembly(parts)


def stewart_gough_platform() -> Assembly:
    """A `"platform"` on six steel rods, 0.4 m long and 1.3 mm thick. Plausible, not measured.

    The inputs are how far the foot of each of `"leg_0"` to `"leg_5"` is pushed up [m]. A leg is
    clamped at both ends, but is free to turn about itself at the platform. The legs are straight at
    q = 0, and `rest_state()` bends them to meet it.
    """
    link = LinkSpec.circular(E=207e9, nu=0.3, rho=7850, eta=2e8, L=0.4, r=0.00065)
    bending = StrainBasisSpec("legendre", ["kappa_y", "kappa_z"], 2)
    leg = GVS.from_segments([GVSSegment(link, JointSpec.fixed(), bending, 5)], actuators=())
    thirds, sides = np.repeat([0, 120, 240], 2), np.tile([-1, 1], 3)
    feet, heads = (0.087 * _radial(np.radians(thirds + spread * sides)) for spread in (10, 50))
    bars = [Capsule(head, heads[index - 1], 0.004) for index, head in enumerate(heads)]
    slide: dict = dict(joint=JointSpec.prismatic("x"), drive="position", limits=(-0.1, 0.1))
    parts, loops = [], []
    for index, (foot, head) in enumerate(zip(feet, heads, strict=True)):
        on = Site("world", position=foot, rotation=_UP)
        parts.append(Part(f"leg_{index}", leg, on=on, **slide))
        ends = Site("platform", position=head, rotation=_UP), Site(f"leg_{index}")
        loops.append(LoopJoint(*ends, JointSpec.revolute("x")))
    above = Site("world", position=[0, 0, 0.4])
    platform = Part("platform", RigidBody(bars, mass=0.05), on=above, joint=JointSpec.free())
    return Assembly([*parts, platform], loops=loops)


def wrist_mounted_arm() -> Assembly:
    """A silicone `"trunk"`, 0.3 m long, on the `"flange"` of a rigid arm. Plausible, not measured.

    The arm is read from a URDF file, which needs the `urdf` extra. The inputs are the angles of
    its four joints [rad], and then the tension in the trunk's three tendons [N].
    """
    with resources.as_file(resources.files(__package__) / "arm.urdf") as path:
        arm = Assembly.from_urdf(path, drive="position")
    return arm.with_parts(Part("trunk", _trunk(), on=Site("flange", rotation=_UP)))


def flying_arm() -> Assembly:
    """A silicone `"trunk"`, 0.3 m long, under a `"drone"` of 1.2 kg. Plausible, not measured.

    The drone starts 1 m up, on a free joint. The inputs are the generalized forces on that joint,
    three moments [N·m] and three forces [N], and then the tension in the trunk's tendons [N].
    """
    corners = 0.13 * _radial(np.radians([45, 135, 225, 315]))
    frame = [Capsule(corner, -corner, 0.008) for corner in corners[:2]]
    motors = [Sphere(corner, 0.02) for corner in corners]
    drone = RigidBody([Box([0, 0, 0], [0.05, 0.04, 0.02]), *frame, *motors], mass=1.2)
    aloft, below = Site("world", position=[0, 0, 1]), [0, 0, -0.02]
    return Assembly(
        [
            Part("drone", drone, on=aloft, joint=JointSpec.free(), drive="force"),
            Part("trunk", _trunk(), on=Site("drone", position=below, rotation=_DOWN)),
        ]
    )


def _trunk() -> PCS:
    angles = np.radians([0, 120, 240])
    return _silicone_rod(0.3, 0.015, tendons=0.011 * np.roll(_radial(angles), 1, axis=1))


def _silicone_rod(length: float, radius: float, tendons: object) -> PCS:
    """Of two segments. `tendons` are offsets in its section."""
    per_segment = dict(length=length / 2, radius=radius, density=1000.0, young_modulus=1e6)
    fields: dict = {name: [value] * 2 for name, value in per_segment.items()}
    fields |= dict(shear_modulus=[1e6 / 3] * 2, reference_strain=[0, 0, 0, 1, 0, 0] * 2)
    params = PCSParams.horizontal(material_damping_coefficient=1e4, **fields)
    routing = ThreadlikeRouting.linear(intercept=tendons, end_segment_index=1)
    return PCS(params, actuators=ThreadlikeActuator.tendons(routing))


def _radial(angles: np.ndarray) -> np.ndarray:
    """Directions in the xy plane."""
    return np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=-1)
