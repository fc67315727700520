"""The I-SUPPORT arm: pneumatic modules between rigid connectors."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox._base.checks import as_float, check_type, is_traced, to_device
from soromox._base.params import copy_with
from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.materials import Material
from soromox.mechanics.interface import (
    Asymmetry,
    Scalar,
    Section,
    circle,
    circular_pattern,
    in_tubes,
)
from soromox.systems.base._appearance import Appearance
from soromox.systems.base._updates import check_params
from soromox.systems.description._fields import as_index, with_array_module
from soromox.systems.pcs._rod import PCS, Blocks
from soromox.systems.pcs.params import ISupportParams, PCSParams
from soromox.systems.pcs.structures import ISupportStructure

__all__ = ["ISupport"]

_INHERITED = ("density", "radius", "young_modulus", "shear_modulus")


class ISupport(PCS):
    """The `PCS` rod of a chain of pieces: one per rigid segment, and some per pneumatic one.

    The input is the pressure in each chamber [Pa], segment by segment. `params` describes the
    physical segments, and `pcs_params` the pieces. The spans of passive paths count pieces.
    """

    _params_class: ClassVar[type] = ISupportParams

    def __init__(
        self,
        params: ISupportParams,
        structure: ISupportStructure | None = None,
        passive_elements: Any = (),
    ) -> None:
        self.structure = ISupportStructure() if structure is None else structure
        check_params(self, params)
        rigid, counts = self.structure._layout(len(params.length), params._num_pneumatic())
        structure = dataclasses.replace(
            self.structure, pcs_segment_counts=counts, rigid_segment_selector=rigid
        )
        self.params = _with_azimuths(params)
        self._build(self.params, structure, self._chambers(), passive_elements)

    def with_params(self, params: ISupportParams) -> Self:
        """The same arm with other parameters. The chambers follow them, and keep their bounds."""
        check_type("params", params, ISupportParams)
        robot = super().with_params(_with_azimuths(params))
        robot._check_material()
        return robot.update_actuator_params(0, transmission=robot._chambers().params.transmission)

    def with_material(self, material: Material) -> Self:
        """The same arm, made of one of `soromox.materials`. Its moduli stay as they are."""
        robot = super().with_material(material)
        robot._check_material()
        return robot

    def _check_material(self) -> None:
        if self.material is None or self.num_chambers_per_segment > 2 or is_traced(self.params):
            return
        _, y, z = np.moveaxis(np.asarray(self._offsets()), -1, 0)
        radius = np.asarray(self.params.chamber_outer_radius)
        moments = np.array([y.sum(axis=1), z.sum(axis=1), (y * z).sum(axis=1) / radius])
        if (np.abs(moments) > 1e-4 * radius).any():
            raise ValueError(
                "A `material` other than `Linear()` needs sections that are symmetric about y and "
                "z. Put two chambers on one of these axes with `chamber_azimuth_angles`, or a "
                "single one at a `chamber_distance` of 0."
            )

    @property
    def segment_length(self) -> Float[Array, " piece"]:
        return as_float("length", self._piece_lengths())

    @property
    def num_segments(self) -> int:
        return len(self._arm_pieces[0])

    @property
    def num_pcs_segments(self) -> int:
        """The number of pieces, which is also `num_segments`."""
        return self.num_segments

    @property
    def num_pneumatic_segments(self) -> int:
        return self.params.chamber_azimuth_angles.shape[-2]

    @property
    def num_chambers_per_segment(self) -> int:
        return self.params.chamber_azimuth_angles.shape[-1]

    @property
    def pcs_segment_is_rigid(self) -> Bool[Array, " piece"]:
        return to_device(self._arm_pieces[1] < 0)

    @property
    def pcs_segment_to_pneumatic_segment(self) -> Int[Array, " piece"]:
        """The pneumatic segment of each piece, or −1 if it is rigid."""
        return to_device(self._arm_pieces[1].astype(np.int32))

    @property
    def pcs_params(self) -> PCSParams:
        """The params of the pieces, which inherit material and reference strain."""
        (_, p), physical = with_array_module(self.params), self._arm_pieces[0]
        fields = {name: getattr(p, name)[physical] for name in _INHERITED}
        for name in ("material_damping_coefficient", "shear_factor"):
            value = getattr(p, name)
            fields[name] = value[physical] if np.ndim(value) else value
        if p.damping_matrix is not None:
            blocks = self._damping_blocks()[:, :, None] * np.eye(len(physical))[:, None, :, None]
            fields["damping_matrix"] = blocks.reshape(6 * len(physical), -1)
        return PCSParams(
            length=self._piece_lengths(),
            reference_strain=p.reference_strain.reshape(-1, 6)[physical].ravel(),
            base_pose=p.base_pose,
            gravity=p.gravity,
            **fields,
        )

    def chamber_azimuths(self, pneumatic_segment_idx: int) -> Float[Array, " chamber"]:
        """The angle of each chamber, from +y toward +z [rad]."""
        return self.params.chamber_azimuth_angles[self._pneumatic_index(pneumatic_segment_idx)]

    def local_chamber_offsets(self, pneumatic_segment_idx: int) -> Float[Array, "chamber 3"]:
        """The centre of each chamber in the section's frame [m]."""
        offsets = as_float("offsets", self._offsets())
        return offsets[self._pneumatic_index(pneumatic_segment_idx)]

    def _pneumatic_index(self, index: int) -> Any:
        return as_index("pneumatic_segment_idx", index, self.num_pneumatic_segments)

    @property
    def _arm_pieces(self) -> tuple[np.ndarray, np.ndarray]:
        return self.structure._arm_pieces(self.params.length.shape[-1], self.num_pneumatic_segments)

    @property
    def _segments(self) -> PCSParams:
        return self.pcs_params

    @property
    def _active(self) -> Bool[np.ndarray, "piece 6"]:
        return super()._active & (self._arm_pieces[1] >= 0)[:, None]

    def _fixed_sizes(self, params: ISupportParams) -> dict[str, int]:
        P, c = np.shape(params.chamber_azimuth_angles)  # type: ignore[arg-type]
        return {"segments": len(params.length), "pneumatic segments": P, "chambers": c}

    def _piece_lengths(self) -> Any:
        (xp, p), (physical, pneumatic) = with_array_module(self.params), self._arm_pieces
        equal = p.length[physical] / np.bincount(physical)[physical]
        if p.pcs_segment_lengths is None:
            return equal
        soft = pneumatic >= 0
        return xp.where(soft, p.pcs_segment_lengths[np.cumsum(soft) - 1], equal)

    def _damping_blocks(self) -> Any:
        """Each piece's share of its segment's block of `damping_matrix`."""
        (_, p), (physical, pneumatic) = with_array_module(self.params), self._arm_pieces
        count, share = len(p.damping_matrix) // 6, self._piece_lengths() / p.length[physical]
        index = physical
        if count < len(p.length):  # the matrix leaves out the rigid segments
            index, share = pneumatic, share * (pneumatic >= 0)
        return p.damping_matrix.reshape(count, 6, count, 6)[index, :, index] * share[:, None, None]

    def _matrix_damping(self) -> tuple[Blocks, None]:
        return self._damping_blocks(), None

    def _section(self) -> Section:
        p, pneumatic = self.params, self._arm_pieces[1]
        wall = circle(p.chamber_outer_radius, p.chamber_inner_radius)
        chambers = circular_pattern(wall, p.chamber_distance, p.chamber_azimuth_angles)
        choose = lambda disc, soft: jnp.where(pneumatic < 0, disc, soft[pneumatic])
        return jax.tree.map(choose, super()._section(), chambers)

    def _asymmetry(self) -> Asymmetry | None:
        if self.num_chambers_per_segment > 2:
            return None
        p, pneumatic = self.params, self._arm_pieces[1]
        area = circle(p.chamber_outer_radius, p.chamber_inner_radius).area
        _, y, z = jnp.moveaxis(jnp.asarray(self._offsets()), -1, 0)
        of_pieces = lambda arm: jnp.where(pneumatic < 0, 0.0, (area * arm.sum(axis=1))[pneumatic])
        return Asymmetry(y=of_pieces(y), z=of_pieces(z), yz=of_pieces(y * z))

    def _largest_stresses(self, wrench: Float[Array, "6"], s: Scalar) -> Float[Array, "2"]:
        p, piece = self.params, self._body().chain().place(s)[0]
        module = jnp.asarray(self._arm_pieces[1])[piece]
        whole, asymmetry = jax.tree.map(lambda x: x[piece], (self._section(), self._asymmetry()))
        radii = p.chamber_outer_radius[module], p.chamber_inner_radius[module]
        in_walls = in_tubes(wrench, whole, asymmetry, jnp.asarray(self._offsets())[module], *radii)
        return jnp.where(module < 0, super()._largest_stresses(wrench, s), in_walls)

    def _offsets(self) -> Any:
        xp, p = with_array_module(self.params)
        phi = p.chamber_azimuth_angles
        directions = xp.stack([np.zeros(phi.shape), xp.cos(phi), xp.sin(phi)], axis=-1)
        return p.chamber_distance[:, None, None] * directions

    def _appearance(self) -> Appearance:
        radii = np.repeat(
            np.asarray(self.params.chamber_outer_radius), self.num_chambers_per_segment
        )
        pneumatic = np.flatnonzero(~np.asarray(self.pcs_segment_is_rigid))
        return (
            super()
            ._appearance()
            ._replace(
                chamber_radii=tuple(radii.tolist()), chambered_segments=tuple(pneumatic.tolist())
            )
        )

    def _chambers(self) -> ThreadlikeActuator:
        (_, p), pneumatic = with_array_module(self.params), self._arm_pieces[1]
        area = p.chamber_effective_pressure_area
        if area is None:
            area = circle(p.chamber_outer_radius, p.chamber_inner_radius).area
        owners = np.repeat(np.arange(self.num_pneumatic_segments), self.num_chambers_per_segment)
        spans = [np.flatnonzero(pneumatic == owner) for owner in owners]
        routing = ThreadlikeRouting.linear(
            intercept=self._offsets().reshape(-1, 3),
            start_segment_index=tuple(int(span[0]) for span in spans),
            end_segment_index=tuple(int(span[-1]) for span in spans),
        )
        return ThreadlikeActuator.pressure_chambers(routing, effective_areas=area[owners])


def _with_azimuths(params: ISupportParams) -> ISupportParams:
    if params.chamber_azimuth_angles is not None:
        return params
    angles = np.tile(2 * np.pi / 3 * np.arange(3), (params._num_pneumatic(), 1))
    return copy_with(params, chamber_azimuth_angles=as_float("chamber_azimuth_angles", angles))
