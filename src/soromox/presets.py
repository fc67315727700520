"""Ready robots, in one call each.

`tentacle`, `planar_hsa` and `umarm` are real robots, with the parameters that the SoRoMoX authors
published for them. `concentric_tubes` has the tubes of the TIMC laboratory's public example. The
others are only plausible.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from soromox._lazy import on_first_use
from soromox.actuation import BondedFiber, ThreadlikeActuator, ThreadlikeRouting
from soromox.systems import (
    GVS,
    PCS,
    GVSSegment,
    ISupport,
    ISupportParams,
    JointSpec,
    LinkSpec,
    PCSParams,
    StrainBasisSpec,
)
from soromox.systems._distant_paths import distant_paths_allowed
from soromox.systems._fields import as_choice, as_number_of

if TYPE_CHECKING:  # The presets that need these import them, which keeps the others quick.
    from soromox._whole_robots import flying_arm, hand, stewart_gough_platform, wrist_mounted_arm
    from soromox.actuation import ArticulatedMcKibbenActuator
    from soromox.systems import Concentric, McKibbenActuatedUMArm, PlanarHSA

__all__ = [
    "concentric_tubes",
    "flying_arm",
    "hand",
    "isupport_arm",
    "nitinol_robot",
    "planar_hsa",
    "pneumatic_finger",
    "steerable_catheter",
    "stewart_gough_platform",
    "tendon_arm",
    "tentacle",
    "umarm",
    "wrist_mounted_arm",
]

__getattr__, __dir__ = on_first_use(globals(), "_whole_robots")

_STRAIGHT = [0.0, 0.0, 0.0, 1.0, 0.0, 0.0]


def tendon_arm(num_segments: int = 2) -> PCS:
    """A horizontal silicone arm, 0.6 m long and 30 mm in radius. Plausible, not measured.

    Three tendons run to its tip at 20 mm from the backbone, the first on +y. The input is their
    tension [N].
    """
    material = dict(density=1000.0, young_modulus=1e6, shear_modulus=1e6 / 3)
    fields = _uniform_rod(num_segments, 0.6, radius=0.03, **material)
    params = PCSParams.horizontal(material_damping_coefficient=1e4, **fields)
    return PCS(params, actuators=_three_tendons(0.02, num_segments))


def nitinol_robot(num_segments: int = 2) -> PCS:
    """An upright nitinol backbone, 0.2 m long and 0.5 mm in radius. Plausible, not measured.

    Three tendons run to its tip at 3 mm from the backbone, the first on +y. The input is their
    tension [N].
    """
    material = dict(density=6450.0, young_modulus=60e9, shear_modulus=60e9 / 2.6)
    fields = _uniform_rod(num_segments, 0.2, radius=5e-4, **material)
    params = PCSParams.upright(material_damping_coefficient=1e6, **fields)
    with distant_paths_allowed():  # Discs hold the tendons six radii out.
        return PCS(params, actuators=_three_tendons(0.003, num_segments))


def tentacle() -> GVS:
    """A hanging, tapered tentacle, 0.36 m long. Published, but for its damping.

    Two tendons converge along its first link. The input is their tension [N], up to the 7.7 N of
    its published measurements.
    """

    def segment(L: float, r_i: float, r_f: float, active: list, orders: list) -> GVSSegment:
        link = LinkSpec.circular(E=3.151e5, nu=0.45, rho=1317.7, eta=1e4, L=L, r_i=r_i, r_f=r_f)
        return GVSSegment(link, JointSpec.fixed(), StrainBasisSpec("monomial", active, orders), 8)

    directions = _radial(np.radians([30.0, 150.0]))
    routing = ThreadlikeRouting.linear(intercept=0.0114 * directions, slope=-0.0295 * directions)
    tendons = ThreadlikeActuator.tendons(routing)
    return GVS.from_segments(
        [
            segment(0.305, 0.01541, 0.00642, [1, 1, 1, 1, 0, 0], [0, 1, 1, 1, 0, 0]),
            segment(0.055, 0.00642, 0.00480, [0, 1, 1, 0, 0, 0], [0, 0, 0, 0, 0, 0]),
        ],
        base_pose=np.sqrt([0.5, 0, 0.5, 0, 0, 0, 0]),
        scale_rotational_basis_by_length=True,
        actuators=tendons.with_params(tendons.params.replace(upper_bounds=np.full(2, 7.7))),
    )


def isupport_arm(num_modules: int = 2) -> ISupport:
    """A hanging arm of pneumatic modules, 0.18 m each. Plausible, not measured.

    A rigid disc 10 mm thick stands before and after each module. The input is the pressure in its
    three chambers [Pa], module by module.
    """
    P = as_number_of("num_modules", num_modules)
    alternate = lambda rigid, soft: [rigid, soft] * P + [rigid]
    fields: dict[str, Any] = dict(
        length=alternate(0.01, 0.18),
        radius=alternate(0.03, 0.03),
        density=alternate(1200.0, 1100.0),
        young_modulus=alternate(2e9, 1.5e6),
        shear_modulus=alternate(8e8, 5e5),
        reference_strain=_STRAIGHT * (2 * P + 1),
        material_damping_coefficient=3e3,
        chamber_inner_radius=[0.0064] * P,
        chamber_outer_radius=[0.0078] * P,
        chamber_distance=[0.02] * P,
    )
    return ISupport(ISupportParams.hanging(**fields))


def pneumatic_finger() -> GVS:
    """A hanging silicone finger with a strain-limiting layer. Plausible, not measured.

    It is 0.1 m long, 16 mm thick along y and 20 mm wide, with flat sides. Its chambers share one
    supply, and so act as one cavity within walls of 3 mm. The input is their pressure [Pa], up to
    150 kPa. A layer of paper on the +y side does not stretch, so the finger curls toward that side.
    """
    height, width, wall = 0.016, 0.02, 0.003
    link = LinkSpec.rectangular(
        L=0.1, h=height, w=width, wall_thickness=wall, E=4e5, nu=0.5, rho=1100.0, eta=4e3
    )
    basis = StrainBasisSpec("legendre", ["kappa_x", "kappa_y", "kappa_z", "sigma_x"], 2)
    chambers = ThreadlikeActuator.pressure_chambers(
        ThreadlikeRouting.linear(intercept=np.zeros(3)),
        effective_areas=(height - 2 * wall) * (width - 2 * wall),
    )
    # Two fibres this far apart have the second moment of a flat layer, and resist bending sideways.
    offsets = [[0.0, height / 2, side * width / np.sqrt(12)] for side in (-1, 1)]
    return GVS.from_segments(
        [GVSSegment(link, JointSpec.fixed(), basis, 5)],
        base_pose=np.sqrt([0.5, 0, 0.5, 0, 0, 0, 0]),
        actuators=chambers.update_params(upper_bounds=[150e3]),
        passive_elements=BondedFiber(ThreadlikeRouting.linear(intercept=offsets), stiffness=2e3),
    )


def concentric_tubes() -> "Concentric":
    """Three nitinol tubes in one another, without gravity. Published, but for density and damping.

    They are 463, 330.5 and 199 mm long, innermost first. The last 50 mm of each is curved, toward
    +y at the angle 0. The input is each tube's angle [rad] and exposed length [m], as in
    `[0, 0.165, 0, 0.13, 0, 0.1]`.
    """
    from soromox.systems import Concentric

    def tube(bore: float, diameter: float, curvature: float, length: float) -> PCS:
        fields: dict[str, Any] = dict(
            length=[length - 0.05, 0.05],
            radius=[diameter / 2] * 2,
            wall_thickness=(diameter - bore) / 2,
            density=[6450.0] * 2,
            young_modulus=[58e9] * 2,
            shear_modulus=[58e9 / 2.6] * 2,
            material_damping_coefficient=1e7,
            reference_strain=[*_STRAIGHT, 0.0, 0.0, curvature, 1.0, 0.0, 0.0],
            gravity=np.zeros(3),
        )
        return PCS(PCSParams.horizontal(**fields))

    return Concentric(
        [
            tube(1.30e-3, 1.524e-3, 10.0, 0.463),
            tube(1.62e-3, 1.80e-3, 5.0, 0.3305),
            tube(2.06e-3, 2.35e-3, 7.0, 0.199),
        ]
    )


def steerable_catheter() -> "Concentric":
    """A catheter, 1.26 m long and 1 mm in radius, that is fed along +x. Plausible, not measured.

    Its last 60 mm are soft, and a tendon bends them toward +z at the angle 0. The input is its
    angle [rad], its exposed length [m] and the tendon's tension [N].
    """
    from soromox.systems import Concentric

    moduli = np.array([1e9, 1e8])
    fields: dict[str, Any] = dict(
        length=[1.2, 0.06],
        radius=[1e-3] * 2,
        density=[1200.0] * 2,
        young_modulus=moduli,
        shear_modulus=moduli / 2.8,
        material_damping_coefficient=1e-3 * moduli,
        reference_strain=_STRAIGHT * 2,
    )
    routing = ThreadlikeRouting.linear(
        intercept=[0.0, 0.0, 7e-4], start_segment_index=1, end_segment_index=1
    )
    tendon = ThreadlikeActuator.tendons(routing)
    return Concentric([PCS(PCSParams.horizontal(**fields), actuators=tendon)])


# One rod of FPU and of EPU. These values add up when rods are merged.
_HSA_RODS = {
    "rod_density": (798.38, 827.94),
    "nominal_bending_stiffness": (5.71346377e-4, -2.53938133e-5),
    "nominal_shear_stiffness": (0.591462074, 0.0428135773),
    "nominal_axial_stiffness": (5.66472469, 0.0),
    "bending_shear_stiffness": (4.48419541e-3, 5.04204068e-4),
    "bending_stiffness_correction": (-9.67560524e-6, 3.90666351e-7),
    "shear_stiffness_correction": (-4.75687961e-4, 2.93344701e-3),
    "axial_stiffness_correction": (0.01508165, 0.00981059),
    "bending_damping": (2e-6, 4e-6),
    "shear_damping": (1e-5, 8e-5),
    "axial_damping": (8e-4, 5e-3),
}
_HSA_NAMES = [
    f"{material}_{model}"
    for material in ("fpu", "epu")
    for model in ("system_id", "control", "hysteresis_control")
]


def planar_hsa(name: str = "fpu_control") -> "PlanarHSA":
    """A hanging HSA robot of one segment. Published.

    `name` is a material, `fpu` or `epu`, and then a model: `_system_id` has the four real rods,
    `_control` merges them into two, and `_hysteresis_control` adds axial hysteresis to that. The
    input is each rod's motor angle [rad]. The EPU robot is stable only with its rods twisted, as
    they are under its `rest_input()`.
    """
    from soromox.systems import PlanarHSA, PlanarHSAParams, PlanarHSAStructure

    material, _, model = as_choice(_HSA_NAMES, "name", name).partition("_")
    column, hysteresis = ("fpu", "epu").index(material), model == "hysteresis_control"
    if model == "system_id":
        merged, handedness, sides = 1, [1, -1, 1, -1], [1, 1, -1, -1]
    else:
        merged, handedness, sides = 2, [1, 1], [-1, 1]
    rods = {field: merged * values[column] for field, values in _HSA_RODS.items()} | dict(
        rod_outer_radius=0.0127,
        rod_inner_radius=(0.01027, 0.00794)[column],
        strain_coupling=(0.00984819, 0.0079049)[column],
        phi_max=np.radians((200.0, 270.0)[column]),
        bending_reference=0.0,
        shear_reference=0.0,
        axial_reference=1.0,
    )
    bouc_wen = dict(hysteresis_A=1.0, hysteresis_n=1.0, hysteresis_beta=30.0, hysteresis_gamma=1.0)
    params = PlanarHSAParams.upright(
        gravity=[0.0, 9.81],
        length=[0.059],
        proximal_cap_length=[0.025],
        distal_cap_length=[0.014],
        rod_height=[handedness],
        rod_offset=0.024 * np.array([sides]),
        platform_dimension=[[0.08, 0.012, 0.08]],
        platform_density=[925.0],
        end_cap_density=[merged * 710.4],
        platform_mass=0.0,
        platform_center_of_gravity=np.zeros(2),
        end_effector_offset=np.zeros(3),
        hysteresis_basis=[[0.0], [0.0], [1.0]] if hysteresis else np.zeros((0, 0)),
        hysteresis_alpha=[1.0, 1.0, 0.6] if hysteresis else [],
        **{field: [value if hysteresis else 0.0] for field, value in bouc_wen.items()},
        **{field: np.full((1, len(sides)), value) for field, value in rods.items()},
    )
    return PlanarHSA(params, PlanarHSAStructure(consider_hysteresis=hysteresis))


# The link after each universal joint: length, centre of mass, mass, I_xx = I_yy, I_zz.
_UMARM_LINKS = np.array(
    [
        [0.26505, 0.132525, 0.7, 4.5434751932e-3, 1.1497314071e-4],
        [0.07249, 0.036245, 0.2002, 9.0404858333e-5, 5.1209e-6],
        [0.23414, 0.11707, 0.5, 2.4490774382e-3, 8.6063604041e-5],
        [0.07326, 0.03663, 0.2002, 9.2280928047e-5, 5.1209e-6],
        [0.23166, 0.11583, 0.5, 2.3894606339e-3, 8.6411659992e-5],
        [0.12987985, 0.03710852857, 0.00021, 5.0180359475e-7, 1.16894e-7],
    ]
)


def umarm() -> "McKibbenActuatedUMArm":
    """The UMArm, hanging: six universal joints and 24 McKibben muscles over 1 m. Published.

    The input is the pressure in each muscle [Pa], four to a joint, up to its working 150 kPa.
    """
    from soromox.systems import McKibbenActuatedUMArm, McKibbenActuatedUMArmParams
    from soromox.systems.articulated.params import along_x

    links = np.zeros((12, 5))  # a massless link of zero length joins the two axes of each joint
    links[1::2] = _UMARM_LINKS
    length, center, mass, across, axial = links.T
    down = np.array([0.0, 0.0, -1.0])
    params = McKibbenActuatedUMArmParams.hanging(
        joint_screw=np.tile(np.eye(6)[:2], (6, 1)),
        parent_to_joint_transform=[_turn(a) for a in (0, 0, 45, 0, -45, 0, 45, 0, -45, 0, 45, 0)],
        tip_position=length[:, None] * down,
        center_of_mass_position=center[:, None] * down,
        center_of_mass_inertia=np.column_stack([across, across, axial])[:, None] * np.eye(3),
        mass=mass,
        radius=np.full(12, 0.028),
        joint_stiffness=np.zeros((12, 12)),
        joint_damping=2.25 * np.eye(12),
        joint_rest_configuration=np.zeros(12),
        joint_armature=np.full(12, 0.01),
    )
    return McKibbenActuatedUMArm(along_x(params), actuator=_umarm_muscles(length[1::4]))


def _umarm_muscles(long_links: np.ndarray) -> "ArticulatedMcKibbenActuator":
    """On each long link, one group reaches up to the joint before it and one down to the next."""
    from soromox.actuation import (
        ArticulatedMcKibbenActuator,
        ArticulatedMcKibbenActuatorParams,
        ArticulatedMcKibbenTransmissionParams,
    )

    around = np.array([[-1.0, 0, 0], [0, -1, 0], [1, 0, 0], [0, 1, 0]])
    inner, outer, inset, z = 0.028 * around, 0.047 * around, 0.0437125, np.eye(3)[2]
    bases, moving, fixed = [], [], []
    for length in long_links:
        bases += [np.eye(4), _turn(45, -length)]
        moving += [inner - inset * z, outer]
        fixed += [outer, inner @ _turn(45)[:3, :3].T + (inset - length) * z]
    by_segment = lambda *values: np.repeat(values, 8).reshape(6, 4)
    fields: dict[str, Any] = dict(
        moving_base_transform=bases,
        moving_points=moving,
        fixed_points=fixed,
        reference_length=np.full((6, 4), np.hypot(0.019, inset)),
        length_offset=by_segment(0.1514, 0.1225, 0.1173),
        thread_length=by_segment(0.2, 0.161, 0.155),
        num_turns=by_segment(1.04, 1.04, 1.0),
        joint_pair_indices=np.arange(12).reshape(6, 2),
    )
    bounds: Any = np.zeros(24), np.full(24, 150e3)
    transmission = ArticulatedMcKibbenTransmissionParams(**fields)
    return ArticulatedMcKibbenActuator(
        params=ArticulatedMcKibbenActuatorParams(transmission, *bounds)
    )


def _turn(degrees: float, height: float = 0.0) -> np.ndarray:
    """A turn about z and a shift along it."""
    c, s = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[c, -s, 0, 0], [s, c, 0, 0], [0, 0, 1, height], [0, 0, 0, 1]])


def _uniform_rod(num_segments: int, length: float, **values: float) -> dict[str, Any]:
    N = as_number_of("num_segments", num_segments)
    fields = {name: [value] * N for name, value in values.items()}
    return dict(length=[length / N] * N, reference_strain=_STRAIGHT * N, **fields)


def _radial(azimuths: np.ndarray) -> np.ndarray:
    return np.column_stack([np.zeros_like(azimuths), np.cos(azimuths), np.sin(azimuths)])


def _three_tendons(distance: float, num_segments: int) -> ThreadlikeActuator:
    offsets = distance * _radial(np.radians([0.0, 120.0, 240.0]))
    routing = ThreadlikeRouting.linear(intercept=offsets, end_segment_index=num_segments - 1)
    return ThreadlikeActuator.tendons(routing)
