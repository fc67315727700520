"""The numbers of a piecewise constant strain robot."""

from typing import Any, ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import (
    check_entries,
    check_finite,
    check_nonnegative,
    check_positive,
    check_shape,
    check_type,
)
from soromox.systems.description._fields import (
    check_each,
    check_shapes,
    count_in,
    count_of,
    repeated,
    selection,
)
from soromox.systems.params import BaseContinuumSoftRobotParams
from soromox.systems.pcs.structures import ISupportStructure, PCSStructure, PlanarPCSStructure

__all__ = ["ISupportParams", "PCSParams", "PlanarPCSParams"]

_PER_SEGMENT = "length density radius young_modulus shear_modulus"
_SCALAR_OR_PER_SEGMENT = "material_damping_coefficient wall_thickness shear_factor"
_PER_PNEUMATIC = """
    chamber_inner_radius chamber_outer_radius chamber_distance chamber_effective_pressure_area
"""


class _RodParams(BaseContinuumSoftRobotParams):
    radius: Float[Array, " segment"]
    young_modulus: Float[Array, " segment"]
    shear_modulus: Float[Array, " segment"]
    material_damping_coefficient: Float[Array, "*segment"] | None = eqx.field(
        default=None, kw_only=True
    )
    damping_matrix: Float[Array, "strain strain"] | None = eqx.field(default=None, kw_only=True)
    wall_thickness: Float[Array, "*segment"] | None = eqx.field(default=None, kw_only=True)
    shear_factor: Float[Array, "*segment"] | None = eqx.field(default=None, kw_only=True)

    @property
    def r(self) -> Float[Array, " segment"]:
        """Another name for `radius`."""
        return self.radius

    def validate_structure(self) -> None:
        super().validate_structure()
        N, d = count_of(self, "length", "segment"), self._strains_per_segment
        check_shapes(self, _PER_SEGMENT, (N,), "one entry per segment of `length`")
        if np.shape(self.reference_strain) != (N, d):
            meaning = f"or ({N}, {d}), {d} strains per segment, or ({d},) for all of them"
            check_shape("reference_strain", self.reference_strain, (N * d,), meaning)
        viscosity = self.material_damping_coefficient
        if (viscosity is None) == (self.damping_matrix is None):
            raise ValueError(
                "Exactly one of `material_damping_coefficient` and `damping_matrix` must be set; "
                f"got {'neither' if viscosity is None else 'both'}. For an undamped rod, pass "
                "`material_damping_coefficient=0.0` alone."
            )
        if viscosity is None:
            self._check_damping_shape()
        for name in _SCALAR_OR_PER_SEGMENT.split():
            if np.ndim(value := getattr(self, name)):
                check_shape(name, value, (N,), "or be a scalar")

    def validate_values(self) -> None:
        super().validate_values()
        check_each(self, "length density radius young_modulus shear_modulus", check_positive)
        check_each(self, "reference_strain damping_matrix", check_finite)
        check_each(self, "material_damping_coefficient", check_nonnegative)
        check_each(self, "wall_thickness shear_factor", check_positive)
        if self.wall_thickness is not None:
            wall, radius = np.broadcast_arrays(self.wall_thickness, self.radius)
            check_entries("wall_thickness", wall, wall <= radius, "at most `radius`")

    def validate_structure_compatibility(self, structure: Any) -> None:
        check_type("structure", structure, PlanarPCSStructure if self.is_planar else PCSStructure)
        selection(structure.strain_selector, len(self.length), self._strains_per_segment)

    def _normalized(self) -> dict[str, Any]:
        N = count_in(self, f"{_PER_SEGMENT} {_SCALAR_OR_PER_SEGMENT}")
        d = self._strains_per_segment
        strains = repeated(self, "reference_strain", (N * d,), given=(d,))
        return super()._normalized() | repeated(self, _PER_SEGMENT, (N,)) | strains

    @property
    def _strains_per_segment(self) -> int:
        return 3 if self.is_planar else 6

    def _check_damping_shape(self) -> None:
        size = self._strains_per_segment * len(self.length)
        check_shape("damping_matrix", self.damping_matrix, (size, size), "over all strains")


class PCSParams(_RodParams):
    """A spatial rod of N circular segments.

    In any field, one number stands for all segments, and so does one row of `reference_strain`.
    `length` is that of each segment, so `length=[0.05] * 20` makes a rod of 1 m.

    Attributes:
        length, radius: (N,) [m].
        density: (N,) [kg/m³].
        reference_strain: (6N,) or (N, 6), the unloaded shape; straight is `[0, 0, 0, 1, 0, 0]`.
        young_modulus, shear_modulus: (N,) [Pa].
        material_damping_coefficient: (N,) [Pa·s].
        damping_matrix: (6N, 6N), over all strains, in place of the coefficient.
        wall_thickness: (N,) [m], which makes the rod a tube.
        shear_factor: (N,), which multiplies GA. By default it is 1.
    """

    is_planar: ClassVar[bool] = False


class PlanarPCSParams(_RodParams):
    """The fields of `PCSParams`, with the three strains `[κz, σx, σy]`; straight is `[0, 1, 0]`."""

    is_planar: ClassVar[bool] = True


class ISupportParams(PCSParams):
    """The fields of `PCSParams` for N physical segments, and the chambers of the P pneumatic ones.

    One number stands for all P, provided that another field of the chambers has P entries.

    Attributes:
        chamber_inner_radius, chamber_outer_radius: (P,) [m].
        chamber_distance: (P,), from the backbone [m].
        chamber_azimuth_angles: (P, c), evenly spread, from +y toward +z [rad]. By default three
            chambers, the first on +y.
        pcs_segment_lengths: The lengths of all pneumatic pieces [m], by default equal in a segment.
        chamber_effective_pressure_area: (P,) [m²], by default the area of a chamber's wall.
        damping_matrix: (6P, 6P) or (6N, 6N), block diagonal by segment.
            The pieces of a segment share its block by length.
    """

    chamber_inner_radius: Float[Array, " pneumatic"]
    chamber_outer_radius: Float[Array, " pneumatic"]
    chamber_distance: Float[Array, " pneumatic"]
    chamber_azimuth_angles: Float[Array, "pneumatic chamber"] | None = None
    pcs_segment_lengths: Float[Array, " piece"] | None = None
    chamber_effective_pressure_area: Float[Array, " pneumatic"] | None = None

    def validate_structure(self) -> None:
        super().validate_structure()
        if self.wall_thickness is not None:
            raise ValueError("I-SUPPORT takes no `wall_thickness`: its chambers have their radii.")
        P, each = self._num_pneumatic(), "one entry per pneumatic segment"
        check_shapes(self, "chamber_outer_radius chamber_distance", (P,), each)
        if self.chamber_effective_pressure_area is not None:
            check_shapes(self, "chamber_effective_pressure_area", (P,), each)
        if self.pcs_segment_lengths is not None:
            check_shapes(self, "pcs_segment_lengths", ("pieces",), "one entry per pneumatic piece")
        if self.chamber_azimuth_angles is not None:
            check_shapes(self, "chamber_azimuth_angles", (P, "c"), "one column per chamber")
            if self.chamber_azimuth_angles.size == 0:
                raise ValueError("`chamber_azimuth_angles` must have at least one column; got 0.")

    def validate_values(self) -> None:
        super().validate_values()
        check_each(self, "chamber_inner_radius chamber_distance", check_nonnegative)
        positive = "chamber_outer_radius pcs_segment_lengths chamber_effective_pressure_area"
        check_each(self, positive, check_positive)
        inner, outer = np.asarray(self.chamber_inner_radius), np.asarray(self.chamber_outer_radius)
        check_entries("chamber_inner_radius", inner, inner < outer, "below `chamber_outer_radius`")
        if self.chamber_azimuth_angles is not None:
            _check_evenly_spread("chamber_azimuth_angles", np.asarray(self.chamber_azimuth_angles))

    def validate_structure_compatibility(self, structure: Any) -> None:
        check_type("structure", structure, ISupportStructure)
        physical, pneumatic = structure._arm_pieces(len(self.length), self._num_pneumatic())
        selection(structure.strain_selector, len(physical), 6)
        if self.pcs_segment_lengths is not None:
            shape = (int(np.sum(pneumatic >= 0)),)
            check_shapes(self, "pcs_segment_lengths", shape, "the sum of `pcs_segment_counts`")

    def validate_value_compatibility(self, structure: Any) -> None:
        flags, counts = structure._layout(len(self.length), self._num_pneumatic())
        rigid, strain = np.array(flags), np.asarray(self.reference_strain).reshape(-1, 6)
        straight = np.isclose(strain, np.eye(6)[3], rtol=0, atol=1e-12) | ~rigid[:, None]
        check_entries("reference_strain", strain, straight, "[0, 0, 0, 1, 0, 0] in a rigid segment")
        if self.pcs_segment_lengths is not None:
            pieces, length = np.asarray(self.pcs_segment_lengths), np.asarray(self.length)[~rigid]
            sums = np.add.reduceat(pieces, np.cumsum((0, *counts[:-1])))
            if not np.allclose(sums, length, rtol=max(1e-9, _rounding(pieces)), atol=1e-12):
                raise ValueError(
                    "`pcs_segment_lengths` must add up to the `length` of each pneumatic segment, "
                    f"{length}; got {sums}. Update the two fields together."
                )
        if self.damping_matrix is not None:
            D = np.asarray(self.damping_matrix)
            segment = np.arange(len(D)) // 6
            uncoupled = (D == 0) | (segment[:, None] == segment)
            check_entries("damping_matrix", D, uncoupled, "block diagonal, 6 × 6 per segment")

    def _normalized(self) -> dict[str, Any]:
        chambers = repeated(self, _PER_PNEUMATIC, (count_in(self, _PER_PNEUMATIC),))
        return super()._normalized() | chambers

    def _num_pneumatic(self) -> int:
        return count_of(self, "chamber_inner_radius", "pneumatic segment")

    def _check_damping_shape(self) -> None:
        soft, every = 6 * self._num_pneumatic(), 6 * len(self.length)
        if getattr(self.damping_matrix, "shape", None) != (soft, soft):
            meaning = f"over all segments, or ({soft}, {soft}) over the pneumatic ones"
            check_shape("damping_matrix", self.damping_matrix, (every, every), meaning)


def _rounding(values: np.ndarray) -> float:
    """A relative tolerance that single precision can meet too."""
    return 16 * float(np.finfo(values.dtype).eps)


def _check_evenly_spread(name: str, angles: np.ndarray) -> None:
    check_finite(name, angles)
    ordered = np.sort(angles % (2 * np.pi))
    gaps = np.diff(ordered, append=ordered[:, :1] + 2 * np.pi)
    even = 2 * np.pi / angles.shape[1]
    if not np.allclose(gaps, even, rtol=1e-6, atol=max(1e-8, _rounding(angles))):
        raise ValueError(
            f"Each row of `{name}` must be spread evenly round the circle, {even:.6g} rad apart; "
            f"got gaps of {gaps.tolist()} rad."
        )
