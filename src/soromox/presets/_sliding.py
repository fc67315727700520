"""Presets of rods that slide."""

from typing import Any

import numpy as np

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.presets._rods import STRAIGHT
from soromox.systems import (
    PCS,
    Concentric,
    PCSParams,
)

__all__ = ["concentric_tubes", "steerable_catheter"]


def concentric_tubes() -> Concentric:
    """Three nitinol tubes in one another, without gravity. Published, but for density and damping.

    They are 463, 330.5 and 199 mm long, innermost first. The last 50 mm of each is curved, toward
    +y at the angle 0. The input is each tube's angle [rad] and exposed length [m], as in
    `[0, 0.165, 0, 0.13, 0, 0.1]`.
    """

    def tube(bore: float, diameter: float, curvature: float, length: float) -> PCS:
        fields: dict[str, Any] = dict(
            length=[length - 0.05, 0.05],
            radius=[diameter / 2] * 2,
            wall_thickness=(diameter - bore) / 2,
            density=[6450.0] * 2,
            young_modulus=[58e9] * 2,
            shear_modulus=[58e9 / 2.6] * 2,
            material_damping_coefficient=1e7,
            reference_strain=[*STRAIGHT, 0.0, 0.0, curvature, 1.0, 0.0, 0.0],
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


def steerable_catheter() -> Concentric:
    """A catheter, 1.26 m long and 1 mm in radius, that is fed along +x. Plausible, not measured.

    Its last 60 mm are soft, and a tendon bends them toward +z at the angle 0. The input is its
    angle [rad], its exposed length [m] and the tendon's tension [N].
    """
    moduli = np.array([1e9, 1e8])
    fields: dict[str, Any] = dict(
        length=[1.2, 0.06],
        radius=[1e-3] * 2,
        density=[1200.0] * 2,
        young_modulus=moduli,
        shear_modulus=moduli / 2.8,
        material_damping_coefficient=1e-3 * moduli,
        reference_strain=STRAIGHT * 2,
    )
    routing = ThreadlikeRouting.linear(
        intercept=[0.0, 0.0, 7e-4], start_segment_index=1, end_segment_index=1
    )
    tendon = ThreadlikeActuator.tendons(routing)
    return Concentric([PCS(PCSParams.horizontal(**fields), actuators=tendon)])
