"""Presets of one rod."""

from typing import Any

import numpy as np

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
from soromox.systems.description.interface import as_number_of, distant_paths_allowed

__all__ = ["isupport_arm", "nitinol_robot", "pneumatic_finger", "tendon_arm", "tentacle"]

STRAIGHT = [0.0, 0.0, 0.0, 1.0, 0.0, 0.0]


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
        reference_strain=STRAIGHT * (2 * P + 1),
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


def _uniform_rod(num_segments: int, length: float, **values: float) -> dict[str, Any]:
    N = as_number_of("num_segments", num_segments)
    fields = {name: [value] * N for name, value in values.items()}
    return dict(length=[length / N] * N, reference_strain=STRAIGHT * N, **fields)


def _radial(azimuths: np.ndarray) -> np.ndarray:
    return np.column_stack([np.zeros_like(azimuths), np.cos(azimuths), np.sin(azimuths)])


def _three_tendons(distance: float, num_segments: int) -> ThreadlikeActuator:
    offsets = distance * _radial(np.radians([0.0, 120.0, 240.0]))
    routing = ThreadlikeRouting.linear(intercept=offsets, end_segment_index=num_segments - 1)
    return ThreadlikeActuator.tendons(routing)
