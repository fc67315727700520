"""One small, generic robot of each family. Sharing them lets tests share compiled code.

`ROBOTS[name]()` gives the same object every time. The mountings are tilted and the segments differ,
so that no term of the dynamics vanishes by symmetry.
"""

from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from soromox import presets
from soromox.actuation import (
    ArticulatedMcKibbenActuator,
    ArticulatedMcKibbenActuatorParams,
    ArticulatedMcKibbenTransmissionParams,
    ArticulatedTendonActuator,
    Cable,
    ThreadlikeActuator,
    ThreadlikeRouting,
)
from soromox.environment import Box, Capsule, Sphere
from soromox.systems import (
    GVS,
    PCS,
    ArticulatedSoftRobot,
    ArticulatedSoftRobotParams,
    Assembly,
    Concentric,
    GVSSegment,
    ISupport,
    ISupportParams,
    ISupportStructure,
    JointSpec,
    LinkSpec,
    McKibbenActuatedUMArm,
    McKibbenActuatedUMArmParams,
    Part,
    PCSParams,
    Pendulum,
    PendulumParams,
    PlanarHSA,
    PlanarHSAParams,
    PlanarHSAStructure,
    PlanarPCS,
    PlanarPCSParams,
    PointMass,
    RigidBody,
    Site,
    StrainBasisSpec,
)

STRAIGHT = [0.0, 0.0, 0.0, 1.0, 0.0, 0.0]
TILTED = [0.9, 0.1, 0.3, -0.2, 0.02, -0.01, 0.03]
TILTED_PLANAR = [-0.4, 0.02, -0.01]
TWO_SEGMENTS = dict(
    length=[0.12, 0.08],
    radius=[0.012, 0.01],
    density=[1000.0, 1100.0],
    young_modulus=[1e6, 8e5],
    shear_modulus=[3.5e5, 3e5],
    material_damping_coefficient=[5e3, 4e3],
)


def tendons(*offsets, last=0):
    """Straight tendons at these offsets (y, z), from the base to the end of segment `last`."""
    intercept = [[0.0, y, z] for y, z in offsets]
    routing = ThreadlikeRouting.linear(intercept=intercept, end_segment_index=last)
    return ThreadlikeActuator.tendons(routing)


def rod_a(segments=1, *, planar=False, structure=None, actuators=None, **fields):
    """A straight, weightless rod along +x: 0.2 m by 10 mm radius, E = 1 MPa, G = E/3."""
    values = dict(length=0.2 / segments, radius=0.01, density=1e3, young_modulus=1e6)
    defaults = {name: [value] * segments for name, value in values.items()} | dict(
        shear_modulus=[1e6 / 3] * segments,
        reference_strain=(STRAIGHT[2:5] if planar else STRAIGHT) * segments,
        material_damping_coefficient=1e4,
        base_pose=[0, 0, 0] if planar else [1, 0, 0, 0, 0, 0, 0],
        gravity=[0] * (2 if planar else 3),
    )
    robot, params = (PlanarPCS, PlanarPCSParams) if planar else (PCS, PCSParams)
    return robot(params(**defaults | fields), structure, actuators)


def loose_rod_a(joint, strains, order=1, gravity=9.81):
    """The same rod on a joint, with only these strains."""
    link = LinkSpec.circular(E=1e6, nu=0.5, rho=1000, eta=1e4, L=0.2, r=0.01)
    basis = StrainBasisSpec("legendre", strains or [0] * 6, order)
    return GVS.from_segments(
        [GVSSegment(link, JointSpec(joint), basis, 5)],
        gravity=[0, 0, -gravity],
        base_pose=np.eye(7)[0],
        actuators=(),
    )


@cache
def pcs():
    """Two segments, 12 coordinates and three tendons."""
    params = PCSParams(reference_strain=STRAIGHT * 2, base_pose=TILTED, **TWO_SEGMENTS)
    return PCS(params, actuators=tendons((0.008, 0), (-0.004, 0.007), (-0.004, -0.007), last=1))


@cache
def planar_pcs():
    """Two segments, 6 coordinates and two tendons."""
    params = PlanarPCSParams(
        reference_strain=[0, 1, 0] * 2, base_pose=TILTED_PLANAR, **TWO_SEGMENTS
    )
    return PlanarPCS(params, actuators=tendons((0.008, 0), (-0.008, 0), last=1))


@cache
def gvs():
    """A tapered link, a sprung hinge and a rectangular link: 8 coordinates and two tendons."""
    material = dict(E=1e6, nu=0.45, rho=1000.0, eta=5e3)
    segments = [
        GVSSegment(
            LinkSpec.circular(L=0.12, r_i=0.014, r_f=0.01, **material),
            JointSpec.fixed(),
            StrainBasisSpec("legendre", [1, 1, 1, 0, 0, 0], [0, 1, 1, 0, 0, 0]),
            5,
        ),
        GVSSegment(
            LinkSpec.rectangular(L=0.08, h=0.018, w=0.014, **material),
            JointSpec.revolute("z", stiffness=[[0.2]]),
            StrainBasisSpec("monomial", ["kappa_y", "sigma_x"], 0),
            5,
        ),
    ]
    actuators = tendons((0.006, 0), (-0.003, 0.005), last=1)
    return GVS.from_segments(segments, base_pose=TILTED, actuators=actuators)


@cache
def isupport():
    """A pneumatic segment and a rigid cap: 6 coordinates and three pressures."""
    params = ISupportParams(
        reference_strain=STRAIGHT * 2,
        chamber_inner_radius=[0.005],
        chamber_outer_radius=[0.007],
        chamber_distance=[0.015],
        base_pose=TILTED,
        **TWO_SEGMENTS | dict(length=[0.15, 0.02], radius=[0.025, 0.02]),
    )
    return ISupport(params, ISupportStructure(rigid_segment_selector=(False, True)))


@cache
def hsa():
    """Two FPU segments of two rods and a payload: 6 coordinates and four motor angles."""
    one = presets.planar_hsa("fpu_control").params
    names = [name for name in vars(one) if np.shape(getattr(one, name))[:1] == (1,)]
    two = {name: np.concatenate([getattr(one, name)] * 2) for name in names}
    fields = {name: value for name, value in vars(one).items() if not name.startswith("_")} | two
    fields |= dict(
        length=[0.059, 0.05],
        proximal_cap_length=[0.025, 0.02],
        rod_offset=[[-0.024, 0.024], [-0.02, 0.026]],
        axial_reference=[[1.0, 1.02], [1.0, 1.0]],
        rod_height=[[1, 1], [1, -1]],
        nominal_bending_stiffness=np.full((2, 2), 0.01),
        platform_mass=0.02,
        platform_center_of_gravity=[0.004, 0.01],
        end_effector_offset=[0.2, 0.003, 0.015],
        base_pose=[1.3, 0.02, -0.01],
    )
    return PlanarHSA(PlanarHSAParams(**fields), PlanarHSAStructure())


@cache
def pendulum():
    """Two links with coupled springs, and two tendons."""
    params = PendulumParams(
        mass=[0.5, 0.3],
        joint_stiffness=[[2.0, 0.2], [0.2, 1.0]],
        joint_damping=[[0.05, 0.01], [0.01, 0.03]],
        joint_rest_configuration=[0.1, -0.2],
        moment_inertia=[0.004, 0.001],
        length=[0.3, 0.2],
        center_of_mass_length=[0.14, 0.11],
        radius=[0.02, 0.015],
        base_pose=TILTED_PLANAR,
    )
    return Pendulum(
        params, actuators=ArticulatedTendonActuator.from_routing([[0.02, 0], [-0.02, 0.015]])
    )


def _spatial_links():
    """A revolute, a prismatic and a helical joint, with offsets between them."""
    joints = np.tile(np.eye(4), (3, 1, 1))
    turns = np.array([[0.2, 0, 0.1], [0, 0.5, 0], [0.3, -0.2, 0.4]])
    joints[:, :3, :3] = Rotation.from_rotvec(turns).as_matrix()
    joints[:, :3, 3] = [[0.01, 0, 0.02], [0, 0.02, 0], [0.01, -0.01, 0]]
    inertia = np.array([[2.0, 0.2, 0.1], [0.2, 4.0, 0.3], [0.1, 0.3, 5.0]])
    return dict(
        mass=[0.5, 0.3, 0.2],
        joint_stiffness=[[3.0, 0.5, 0.1], [0.5, 200.0, 0.0], [0.1, 0.0, 1.0]],
        joint_damping=np.diag([0.05, 2.0, 0.02]),
        joint_rest_configuration=[0.1, 0.01, -0.2],
        joint_screw=[[0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 0, 0], [0, 1, 0, 0, 0.02, 0]],
        parent_to_joint_transform=joints,
        tip_position=[[0.2, 0, 0], [0.15, 0.02, 0], [0.1, 0, 0.03]],
        center_of_mass_position=[[0.1, 0.01, 0], [0.07, 0, 0.01], [0.05, 0, 0.01]],
        center_of_mass_inertia=np.multiply.outer([5e-4, 2e-4, 1e-4], inertia),
        radius=[0.02, 0.015, 0.01],
        base_pose=TILTED,
    )


@cache
def articulated():
    """Three links, driven by their joint forces."""
    return ArticulatedSoftRobot(ArticulatedSoftRobotParams(**_spatial_links()))


@cache
def umarm():
    """The links of `articulated` with rotor inertia, and one group of four muscles."""
    whole = presets.umarm().actuators[0].params.transmission
    group = {name: np.asarray(value)[:1] for name, value in vars(whole).items() if name[0] != "_"}
    transmission = ArticulatedMcKibbenTransmissionParams(
        **group | dict(joint_pair_indices=[[0, 2]])
    )
    muscles = ArticulatedMcKibbenActuatorParams(transmission, np.zeros(4), np.full(4, np.inf))
    params = McKibbenActuatedUMArmParams(joint_armature=[0.01, 0.02, 0.005], **_spatial_links())
    return McKibbenActuatedUMArm(params, actuator=ArticulatedMcKibbenActuator(params=muscles))


@cache
def tree():
    """A floating body with two like fingers, a rod that branches midway, payloads and a cable."""
    finger = rod_a(actuators=tendons((0.006, 0)), length=[0.1]).with_masses(PointMass(0.07, 0.01))
    body = RigidBody(Box([0.01, 0, 0], [0.03, 0.04, 0.01], 0.3), density=900)
    lump = RigidBody(Sphere([0, 0.01, 0], 0.015), mass=0.03)
    flap = RigidBody(Capsule([0, 0, 0], [0.05, 0.01, 0], 0.005), density=2000)
    parts = [
        Part("flap", flap, on=Site("left", 0.04, position=[0, 0, 0.01]), **_hinge([1, 2, 2])),
        Part("body", body, on=Site("world", rotation=[0.2, 0, 0.1]), joint=JointSpec.free()),
        Part("lump", lump, on=Site("body", position=[0, 0, 0.02], rotation=[0, 0.4, 0])),
        Part("left", finger, on=Site("lump", position=[0, 0.03, 0], rotation=[0, 1, 0])),
        Part("right", finger, on=Site("body", position=[0, -0.03, 0], rotation=[0.3, 1, 0])),
    ]
    sites = Site("body", position=[0.02, 0, 0]), Site("left", 0.05), Site("right")
    assembly = Assembly(parts, actuators=Cable(sites))
    return assembly.with_masses(PointMass(Site("right"), 0.02, offset=[0, 0.01, 0]))


@cache
def concentric():
    """A rod with a tendon and a payload, in a tube. The last segment of each is curved."""

    def rod(length, radius, moduli, curvature, actuators=(), **wall):
        params = PCSParams(
            length=length,
            radius=[radius] * 2,
            density=[1100.0] * 2,
            young_modulus=moduli,
            shear_modulus=np.divide(moduli, 2.8),
            material_damping_coefficient=np.multiply(moduli, 1e-3),
            reference_strain=[*STRAIGHT, 0, *curvature, 1, 0, 0],
            **wall,
        )
        return PCS(params, actuators=actuators)

    path = dict(intercept=[0, 0, 0.0015], start_segment_index=1, end_segment_index=1)
    tendon = ThreadlikeActuator.tendons(ThreadlikeRouting.linear(**path))
    inner = rod([0.2, 0.06], 0.002, [2e8, 5e7], (3, 8), tendon).with_masses(PointMass(0.25, 2e-4))
    outer = rod([0.1, 0.05], 0.003, [5e7, 4e7], (0, 6), wall_thickness=8e-4)
    return Concentric([inner, outer], base_pose=TILTED, gravity=[0, 0, -9.81])


def _hinge(axis):
    joint = JointSpec.revolute(axis, stiffness=[[0.01]])
    return dict(joint=joint, damping=1e-4, drive="force")


ROBOTS = {
    build.__name__: build
    for build in (pcs, planar_pcs, gvs, isupport, hsa, pendulum, articulated, umarm)
}
ROBOTS_AND_ASSEMBLIES = ROBOTS | {"tree": tree}

# For each robot, sizes of the coordinates that bend it visibly, and of an input that moves it.
SCALES = {
    "pcs": ([5, 8, 8, 0.1, 0.1, 0.1] * 2, 1.0),
    "planar_pcs": ([8, 0.1, 0.1] * 2, 1.0),
    "gvs": ([5, 8, 4, 8, 4, 0.5, 8, 0.1], 1.0),
    "isupport": ([3, 6, 6, 0.1, 0.1, 0.1], 2e4),
    "hsa": ([8, 0.1, 0.2] * 2, 1.0),
    "pendulum": ([1, 1], 10.0),
    "articulated": ([1, 0.03, 1], 0.5),
    "umarm": ([0.4, 0.03, 0.4], 2e4),
    "tree": ([0.5] * 4 + [0.1] * 3 + [5, 8, 8, 0.1, 0.1, 0.1] * 2, 0.01),
}


def random_state(name, seed=0):
    """(q, qd, u) of a robot that is bent, moving and driven, as NumPy arrays."""
    rng, (sizes, drive) = np.random.default_rng(seed), SCALES[name]
    q, qd = np.array(sizes) * rng.uniform(-1, 1, (2, len(sizes)))
    return q, 3 * qd, drive * rng.uniform(0.2, 1, ROBOTS_AND_ASSEMBLIES[name]().num_actuators)
