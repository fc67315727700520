"""The numbers of a planar robot made of handed shearing auxetics."""

import dataclasses
import os
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import (
    check_entries,
    check_finite,
    check_nonnegative,
    check_positive,
    check_type,
)
from soromox._base.npz import NpzFile
from soromox.systems.description._fields import (
    check_each,
    check_shapes,
    count_in,
    count_of,
    repeated,
    selection,
)
from soromox.systems.hsa.structures import PlanarHSAStructure
from soromox.systems.params import BaseSoftRobotParams

__all__ = ["PlanarHSAParams"]

PerSegment = Float[Array, " segment"]
PerRod = Float[Array, "segment rod"]
PerState = Float[Array, " hysteresis"]

_PER_SEGMENT = "length proximal_cap_length distal_cap_length platform_density end_cap_density"
_PER_ROD = """
    rod_height rod_outer_radius rod_inner_radius rod_offset bending_reference shear_reference
    axial_reference strain_coupling rod_density nominal_bending_stiffness nominal_shear_stiffness
    nominal_axial_stiffness bending_shear_stiffness bending_stiffness_correction
    shear_stiffness_correction axial_stiffness_correction bending_damping shear_damping
    axial_damping phi_max
"""
_PER_STATE = "hysteresis_A hysteresis_n hysteresis_beta hysteresis_gamma"
_NONNEGATIVE = """
    proximal_cap_length distal_cap_length rod_inner_radius platform_dimension platform_density
    end_cap_density bending_damping shear_damping axial_damping platform_mass
"""
# The axes to give a lone number in a file.
_RANKS = {
    **dict.fromkeys(f"{_PER_SEGMENT} {_PER_STATE}".split(), 1),
    **dict.fromkeys(_PER_ROD.split(), 2),
    "platform_mass": 0,
}


class PlanarHSAParams(BaseSoftRobotParams):
    """N segments of R parallel rods between rigid platforms, in SI units.

    One number stands for all segments, or for all rods. `rod_offset` says how many rods there are.

    Stiffness and damping are those of a whole rod, and not per length. The fields of the rods are
    (N, R), and those of the segments (N,).

    Attributes:
        length, proximal_cap_length, distal_cap_length: The soft part and the rigid rod ends [m].
        rod_height: The handedness of each rod, +1 or −1.
        rod_offset: Each rod's signed distance from the backbone [m].
        bending_reference, shear_reference, axial_reference: Each rod's rest strain.
        strain_coupling: Rest elongation per twist strain [m/rad].
        platform_dimension: (N, 3): width, thickness along the backbone, and depth [m].
        end_cap_density: A cap weighs this times its length times r², so give π times its density.
        nominal_bending_stiffness: Of the untwisted rod [N·m³]. It may have either sign.
        nominal_shear_stiffness, nominal_axial_stiffness: Likewise [N·m].
        bending_shear_stiffness: Couples bending and shear [N·m²].
        bending_stiffness_correction: Like the other two corrections, stiffness per twist strain.
        bending_damping, shear_damping, axial_damping: In the unit of their stiffness, times s.
        phi_max: The motors' range [rad], which is never enforced.
        platform_mass, platform_center_of_gravity: A point payload in the end-effector frame.
        end_effector_offset: `[theta, x, y]` from the top of the last platform.
        hysteresis_basis: (3N, H). It maps the H Bouc–Wen variables to strains. If it is empty, H
            is 0 and the other hysteresis fields are ignored.
        hysteresis_alpha: (3N,), the elastic fraction of each strain's force.
        hysteresis_A, hysteresis_n, hysteresis_beta, hysteresis_gamma: (H,), of the Bouc–Wen law.
    """

    is_planar: ClassVar[bool] = True

    length: PerSegment
    proximal_cap_length: PerSegment
    distal_cap_length: PerSegment
    rod_height: PerRod
    rod_outer_radius: PerRod
    rod_inner_radius: PerRod
    rod_offset: PerRod
    bending_reference: PerRod
    shear_reference: PerRod
    axial_reference: PerRod
    strain_coupling: PerRod
    platform_dimension: Float[Array, "segment 3"]
    rod_density: PerRod
    platform_density: PerSegment
    end_cap_density: PerSegment
    nominal_bending_stiffness: PerRod
    nominal_shear_stiffness: PerRod
    nominal_axial_stiffness: PerRod
    bending_shear_stiffness: PerRod
    bending_stiffness_correction: PerRod
    shear_stiffness_correction: PerRod
    axial_stiffness_correction: PerRod
    bending_damping: PerRod
    shear_damping: PerRod
    axial_damping: PerRod
    phi_max: PerRod
    platform_mass: Float[Array, ""]
    platform_center_of_gravity: Float[Array, "2"]
    end_effector_offset: Float[Array, "3"]
    hysteresis_basis: Float[Array, "strain hysteresis"]
    hysteresis_alpha: Float[Array, " strain"]
    hysteresis_A: PerState
    hysteresis_n: PerState
    hysteresis_beta: PerState
    hysteresis_gamma: PerState

    @classmethod
    def from_npz(cls, path: str | os.PathLike[str]) -> Self:
        """Read one array per field; `base_pose` and `gravity` may be missing.

        A file with the `schema_version` "planar_hsa_params_v1" measures its base angle from +y, so
        π/2 is added to it.
        """
        file = NpzFile(path)
        names = [field.name for field in dataclasses.fields(cls)]
        file.require(*(name for name in names if name not in ("base_pose", "gravity")))
        fields: dict[str, Any] = {
            name: file.numbers(name, ndim=_RANKS.get(name)) for name in names if name in file
        }
        from_y = file.text("schema_version") == "planar_hsa_params_v1"
        if from_y and np.shape(fields.get("base_pose", ())) == (3,):
            fields["base_pose"] = fields["base_pose"] + np.array([np.pi / 2, 0.0, 0.0])
        with file.naming_errors():
            params = cls(**fields)
            params.validate_for_update()
        return params

    def validate_structure(self) -> None:
        super().validate_structure()
        N = count_of(self, "length", "segment")
        check_shapes(self, _PER_SEGMENT, (N,), "one entry per segment of `length`")
        check_shapes(self, "rod_offset", (N, "R"), "segments by rods")
        if self.rod_offset.size == 0:
            raise ValueError("`rod_offset` must have a column for at least one rod; got none.")
        check_shapes(self, _PER_ROD, self.rod_offset.shape, "segments by rods, like `rod_offset`")
        check_shapes(self, "platform_dimension", (N, 3), "width, thickness and depth")
        check_shapes(self, "platform_mass", (), "a single number")
        check_shapes(self, "platform_center_of_gravity", (2,), "[x, y]")
        check_shapes(self, "end_effector_offset", (3,), "[theta, x, y]")
        if np.size(self.hysteresis_basis):
            check_shapes(self, "hysteresis_basis", (3 * N, "H"), "or be empty")
            check_shapes(self, "hysteresis_alpha", (3 * N,), "one entry per strain")
            each = "one entry per column of `hysteresis_basis`"
            check_shapes(self, _PER_STATE, (self._num_hysteresis,), each)

    def validate_values(self) -> None:
        super().validate_values()
        offsets = "platform_center_of_gravity end_effector_offset"
        check_each(self, f"{_PER_ROD} {offsets}", check_finite)
        check_each(self, "length rod_outer_radius rod_density", check_positive)
        check_each(self, _NONNEGATIVE, check_nonnegative)
        h, inner = np.asarray(self.rod_height), np.asarray(self.rod_inner_radius)
        check_entries("rod_height", h, np.abs(h) == 1, "a handedness, +1 or −1")
        thin = inner < np.asarray(self.rod_outer_radius)
        check_entries("rod_inner_radius", inner, thin, "below `rod_outer_radius`")
        if self._num_hysteresis:
            check_each(self, f"hysteresis_basis hysteresis_alpha {_PER_STATE}", check_finite)

    def validate_structure_compatibility(self, structure: Any) -> None:
        check_type("structure", structure, PlanarHSAStructure)
        selection(structure.strain_selector, len(self.length), 3)

    def _normalized(self) -> dict[str, Any]:
        segments = repeated(self, _PER_SEGMENT, (count_in(self, f"{_PER_SEGMENT} rod_offset"),))
        rods = repeated(self, _PER_ROD, np.shape(self.rod_offset))
        return super()._normalized() | segments | rods

    @property
    def _num_hysteresis(self) -> int:
        return self.hysteresis_basis.shape[-1] if self.hysteresis_basis.size else 0
