"""The benchmark's robots, described once and built by whichever `soromox` is installed."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

# The rod, in SI units. It points along +x from the origin, and gravity acts along -z.
LENGTH = 0.6
RADIUS = 0.03
YOUNG_MODULUS = 1e6
POISSON_RATIO = 0.5
SHEAR_MODULUS = YOUNG_MODULUS / (2 * (1 + POISSON_RATIO))
DENSITY = 1000.0
DAMPING = 1e4
GRAVITY = 9.81
DURATION = 3.0
SAVE_DT = 0.01
STRAIGHT = (0.0, 0.0, 0.0, 1.0, 0.0, 0.0)

_ANGLES = 2 * np.pi * np.arange(3) / 3
_TENDON_DIRECTIONS = np.stack([0 * _ANGLES, np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)
_PLANAR_TENDON_DIRECTIONS = np.array([[0.0, 1.0, 0.0], [0.0, -1.0, 0.0]])

# Both libraries are imported as `soromox`, and only ours has this package.
UPSTREAM = not Path(find_spec("soromox").origin).with_name("native").is_dir()


class Rod(NamedTuple):
    """A uniform rod with straight tendons, in SI units."""

    length: float = LENGTH
    radius: float = RADIUS
    young_modulus: float = YOUNG_MODULUS
    density: float = DENSITY
    damping: float = DAMPING
    tendon_offset: float = 0.02
    tensions: tuple[float, ...] = (8.0, 2.0, 0.0)
    orders: tuple[int, ...] = (1, 2, 2, 1)  # of a GVS link's twist, two bendings and stretch


@dataclass(frozen=True)
class Robot:
    """A robot's description: `family` names its class in `soromox.systems`."""

    name: str
    family: str
    segments: int
    tendon_stiffness: float | None = None  # N/m; with one, the tendons are wound on winches
    rod: Rod = Rod()

    @property
    def u(self) -> np.ndarray:
        """The constant input: tendon tensions [N], or the UMArm's pressures [Pa]."""
        if self.family == "McKibbenActuatedUMArm":
            return np.tile([6e4, 4e4, 1e4, 2e4], 6)
        return np.array(self.rod.tensions[: 2 if self.family == "PlanarPCS" else 3])

    @cached_property
    def model(self):
        """The `soromox` robot."""
        return _umarm() if self.family == "McKibbenActuatedUMArm" else _rod(self)

    @property
    def dofs(self) -> int:
        return self.model.state_size // 2

    def rollout(self, u, **options):
        """The trajectory from rest in the unloaded shape."""
        from soromox.systems import SystemState

        return self.model.rollout_to(SystemState(t=0.0, y=np.zeros(2 * self.dofs)), u=u, **options)

    def scaled(self, factor):
        """The model made `factor` times as heavy."""
        params = self.model.params
        if hasattr(params, "link"):
            return self.model.update_link_params(density=factor * params.link.density)
        name = "density" if hasattr(params, "density") else "mass"
        return self.model.update_params(**{name: factor * getattr(params, name)})

    def tip_path(self, y) -> np.ndarray:
        """World position of the tip [m] for each row of the states `y`."""
        return np.asarray(self._tips(y))

    def tip(self, y):
        """World position of the tip [m] in the state `y`."""
        pose = self.model.forward_kinematics(y[: self.dofs], self.model.length)
        return pose[1:] if self.model.is_planar else pose[:3, 3]

    @cached_property
    def _tips(self):
        return jax.jit(jax.vmap(self.tip))


def _by_name(*robots: Robot) -> dict[str, Robot]:
    return {robot.name: robot for robot in robots}


ROBOTS = _by_name(
    Robot("pcs2", "PCS", 2),
    Robot("pcs8", "PCS", 8),
    Robot("pcs20", "PCS", 20),
    Robot("planar4", "PlanarPCS", 4),
    Robot("gvs2", "GVS", 2),
    Robot("umarm", "McKibbenActuatedUMArm", 3),
)
# Robots that the library was not tuned on, which only the workloads with targets use.
HELD_OUT = _by_name(
    Robot("soft_pcs2", "PCS", 2, rod=Rod(0.35, 0.018, 5e5, 1120.0, 2.5e3, 0.013, (0.4, 2.5, 1.0))),
    Robot(
        "long_gvs2",
        "GVS",
        2,
        rod=Rod(0.8, 0.035, 3e6, 1200.0, 2e4, 0.025, (5.0, 18.0, 0.0), orders=(1, 3, 3, 0)),
    ),
)
# Other cuts of the same rod, which only some workloads use.
REFINEMENTS = _by_name(
    Robot("gvs1", "GVS", 1),
    Robot("gvs8", "GVS", 8),
    Robot("pcs4", "PCS", 4),
    Robot("pcs80", "PCS", 80),
)


def _rod(description: Robot):
    from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting

    systems = import_module("soromox.systems")  # untyped, as the two sides' signatures differ
    family, count = getattr(systems, description.family), description.segments
    planar = description.family == "PlanarPCS"
    rod = description.rod
    length, shear_modulus = rod.length / count, rod.young_modulus / (2 * (1 + POISSON_RATIO))
    strain = np.array(STRAIGHT[2:5] if planar else STRAIGHT)
    # Upstream stores a quaternion's scalar last.
    base_pose = np.zeros(3) if planar else np.eye(7)[3 if UPSTREAM else 0]
    offsets = rod.tendon_offset * (_PLANAR_TENDON_DIRECTIONS if planar else _TENDON_DIRECTIONS)
    routing = ThreadlikeRouting.linear(intercept=offsets, end_segment_index=count - 1)
    if (stiffness := description.tendon_stiffness) is None:
        tendons = ThreadlikeActuator.tendons(routing)
    else:
        tendons = ThreadlikeActuator.position_tendons(routing, stiffness=stiffness)
    if UPSTREAM:
        link = systems.LinkSpec.circular(
            length=length,
            radius=rod.radius,
            density=rod.density,
            young_modulus=rod.young_modulus,
            shear_modulus=shear_modulus,
            material_damping_coefficient=rod.damping,
            reference_strain=strain,
        )
    else:
        link = systems.LinkSpec.circular(
            E=rod.young_modulus,
            nu=POISSON_RATIO,
            rho=rod.density,
            eta=rod.damping,
            L=length,
            r=rod.radius,
        )

    if description.family == "GVS":
        basis = systems.StrainBasisSpec("legendre", [1, 1, 1, 1, 0, 0], [*rod.orders, 0, 0])
        segment = systems.GVSSegment(link, systems.JointSpec("fixed"), basis, num_gauss_points=5)
        return family.from_segments([segment] * count, base_pose=base_pose, actuators=tendons)
    if UPSTREAM:
        return family.from_links([link] * count, base_pose=base_pose, actuators=tendons)
    params = getattr(systems, f"{description.family}Params")(
        length=np.full(count, length),
        radius=np.full(count, rod.radius),
        density=np.full(count, rod.density),
        young_modulus=np.full(count, rod.young_modulus),
        shear_modulus=np.full(count, shear_modulus),
        material_damping_coefficient=rod.damping,
        reference_strain=np.tile(strain, count),
        base_pose=base_pose,
    )
    return family(params, actuators=tendons)


def umarm_parameters() -> dict[str, np.ndarray]:
    """The UMArm (Zuo et al. 2025) under the keys of its cache file. Links extend along -z."""

    def turn(degrees, drop=0.0):
        c, s = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        return np.array([[c, -s, 0, 0], [s, c, 0, 0], [0, 0, 1, -drop], [0, 0, 0, 1]])

    def per_link(values):  # the first joint of each universal pair has a massless link
        return np.stack([np.zeros(6), values], axis=1).ravel()

    def per_muscle(segment_values):
        return np.repeat(segment_values, 8).reshape(6, 4)

    length = np.array([0.26505, 0.07249, 0.23414, 0.07326, 0.23166, 0.12987985])
    centre = np.append(length[:5] / 2, 0.03710852857)
    bending = [4.54348e-3, 9.04049e-5, 2.44908e-3, 9.22809e-5, 2.38946e-3, 5.01804e-7]
    twisting = [1.14973e-4, 5.1209e-6, 8.60636e-5, 5.1209e-6, 8.64117e-5, 1.16894e-7]
    moments = np.stack([per_link(bending), per_link(bending), per_link(twisting)], axis=1)
    down, gap = np.array([0.0, 0.0, -1.0]), 0.0437125
    spokes = np.array([[-1.0, 0, 0], [0, -1, 0], [1, 0, 0], [0, 1, 0]])
    bases, moving, fixed = [], [], []
    for span in length[::2]:
        bases += [np.eye(4), turn(45, span)]
        moving += [0.028 * spokes + gap * down, 0.047 * spokes]
        fixed += [0.047 * spokes, 0.028 * spokes @ turn(45)[:3, :3].T + (span - gap) * down]
    turns = [0, 0, 45, 0, -45, 0, 45, 0, -45, 0, 45, 0]
    return {
        "joint_screw": np.tile(np.eye(6)[:2], (6, 1)),
        "parent_to_joint_transform": np.stack([turn(degrees) for degrees in turns]),
        "tip_position": np.outer(per_link(length), down),
        "center_of_mass_position": np.outer(per_link(centre), down),
        "mass": per_link([0.7, 0.2002, 0.5, 0.2002, 0.5, 0.00021]),
        "center_of_mass_inertia": moments[:, :, None] * np.eye(3),
        "joint_stiffness": np.zeros((12, 12)),
        "joint_damping": 2.25 * np.eye(12),
        "joint_rest_configuration": np.zeros(12),
        "joint_armature": np.full(12, 0.01),
        "radius": np.full(12, 0.028),
        "gravity": GRAVITY * down,
        "mckibben_joint_pair_indices": np.arange(12).reshape(6, 2),
        "mckibben_moving_base_transform": np.stack(bases),
        "mckibben_moving_points": np.stack(moving),
        "mckibben_fixed_points": np.stack(fixed),
        "mckibben_reference_length": np.full((6, 4), np.hypot(0.019, gap)),
        "mckibben_length_offset": per_muscle([0.1514, 0.1225, 0.1173]),
        "mckibben_thread_length": per_muscle([0.2, 0.161, 0.155]),
        "mckibben_num_turns": per_muscle([1.04, 1.04, 1.0]),
    }


def _umarm():
    """The arm as loaded, which is horizontal."""
    from soromox.systems import McKibbenActuatedUMArm

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "umarm.npz"
        np.savez(path, **umarm_parameters())
        return McKibbenActuatedUMArm.from_cached_parameters(path)
