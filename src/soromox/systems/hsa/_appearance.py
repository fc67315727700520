"""How an HSA robot is shown: as its rods and platforms, since its backbone is only virtual."""

from collections.abc import Iterator

import jax
import numpy as np

from soromox.systems.base._appearance import Appearance, EndEffector, Platform, SideRod
from soromox.systems.hsa._rods import ALONG
from soromox.systems.hsa.params import PlanarHSAParams

__all__ = ["hsa_appearance"]


def hsa_appearance(params: PlanarHSAParams, has_motors: bool) -> Appearance:
    p = jax.device_get(params)
    thickness = p.platform_dimension[:, 1]
    heights = p.distal_cap_length + thickness / 2
    appearance = Appearance(
        side_rods=tuple(_side_rods(p, has_motors)),
        backbone_axis=1,
        platforms=tuple(
            Platform(i, height * ALONG, p.platform_dimension[i]) for i, height in enumerate(heights)
        ),
        end_effector=EndEffector(p.platform_mass, p.platform_center_of_gravity, thickness[-1] / 8),
    )
    if not has_motors:
        return appearance
    # A motor turns the way in which its rod lengthens, which is the sign of `rod_height`.
    limits = np.ravel(p.rod_height * p.phi_max)
    ranges = np.sort(np.column_stack([np.zeros(len(limits)), np.where(limits, limits, 1)]))
    return appearance._replace(actuator_label="work per motor angle [J/rad]", input_ranges=ranges)


def _side_rods(p: PlanarHSAParams, has_motors: bool) -> Iterator[SideRod]:
    for channel, (segment, rod) in enumerate(np.ndindex(p.rod_offset.shape)):
        x, radius = p.rod_offset[segment, rod], p.rod_outer_radius[segment, rod]
        # Rods that coincide in the plane stand behind one another, across the platform's depth.
        coincides = np.asarray(p.rod_offset[segment] == x)
        count, before = coincides.sum(), coincides[:rod].sum()
        spacing = max(1.2 * p.platform_dimension[segment, 2] / count, 2 * radius)
        offset = np.array([x, 0.0, (before - (count - 1) / 2) * spacing])
        caps = float(p.proximal_cap_length[segment]), float(p.distal_cap_length[segment])
        yield SideRod(segment, offset, float(radius), caps, channel if has_motors else None)
