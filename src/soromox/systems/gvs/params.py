"""The numbers of a geometric variable strain robot."""

import dataclasses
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
from soromox.systems.description._cross_sections import CrossSectionGeometry
from soromox.systems.description._fields import (
    check_each,
    check_shapes,
    count_in,
    count_of,
    repeated,
)
from soromox.systems.gvs.structures import GVSLinkStructure, GVSStructure
from soromox.systems.params import BaseSoftRobotParams, BaseSystemParams

__all__ = ["GVSLinkParams", "GVSParams"]

# The dimensions of each shape; the first of two lies along local y.
DIMENSIONS = {
    CrossSectionGeometry.CIRCULAR: ("radius",),
    CrossSectionGeometry.RECTANGULAR: ("height", "width"),
    CrossSectionGeometry.ELLIPTICAL: ("semi_major", "semi_minor"),
}

PerLink = Float[Array, " link"]


class GVSLinkParams(BaseSystemParams):
    """The material and dimensions of all N links, each field (N,) and in SI units.

    In any field, one number stands for all links.

    A dimension varies linearly from its `_initial` to its `_final` value, and is ignored by a link
    whose shape does not have it. So is `wall_thickness` by a solid link. `shear_factor`
    multiplies GA, and is 1 by default.
    """

    length: PerLink
    young_modulus: PerLink
    poisson_ratio: PerLink
    density: PerLink
    damping_coefficient: PerLink
    radius_initial: PerLink
    radius_final: PerLink
    height_initial: PerLink
    height_final: PerLink
    width_initial: PerLink
    width_final: PerLink
    semi_major_initial: PerLink
    semi_major_final: PerLink
    semi_minor_initial: PerLink
    semi_minor_final: PerLink
    wall_thickness: PerLink | None = eqx.field(default=None, kw_only=True)
    shear_factor: PerLink | None = eqx.field(default=None, kw_only=True)

    def validate_structure(self) -> None:
        N = count_of(self, "length", "link")
        check_shapes(self, self._names(), (N,), "one entry per link of `length`")

    def validate_values(self) -> None:
        check_each(self, self._names(), check_finite)
        check_each(self, "length young_modulus density shear_factor", check_positive)
        check_nonnegative("damping_coefficient", self.damping_coefficient)
        nu = np.asarray(self.poisson_ratio)
        check_entries("poisson_ratio", nu, (nu > -1) & (nu <= 0.5), "in (−1, 0.5]")

    def validate_structure_compatibility(self, structure: Any) -> None:
        check_type("structure", structure, GVSStructure)
        shape = (len(structure.segments),)
        check_shape("length", self.length, shape, "one entry per segment of the structure")
        if any(segment.link.hollow for segment in structure.segments):
            check_shape("wall_thickness", self.wall_thickness, shape, "since a link is hollow")

    def validate_value_compatibility(self, structure: Any) -> None:
        for i, segment in enumerate(structure.segments):
            self._check_section(i, segment.link)

    def _normalized(self) -> dict[str, Any]:
        return repeated(self, self._names(), (count_in(self, self._names()),))

    def _names(self) -> str:
        is_unset = lambda field: field.default is None and getattr(self, field.name) is None
        return " ".join(field.name for field in dataclasses.fields(self) if not is_unset(field))

    def _check_section(self, i: int, link: GVSLinkStructure) -> None:
        smallest = np.inf
        for name in DIMENSIONS[link.cross_section_geometry]:
            ends = [np.asarray(getattr(self, f"{name}_{end}"))[i] for end in ("initial", "final")]
            if min(ends) < 0 or max(ends) == 0:
                raise ValueError(
                    f"`{name}_initial` and `{name}_final` of link {i} must be non-negative and not "
                    f"both zero; got {ends[0]} and {ends[1]}."
                )
            smallest = min(smallest, *ends)
        if link.hollow:
            wall = np.asarray(self.wall_thickness)[i]
            circular = link.cross_section_geometry == CrossSectionGeometry.CIRCULAR
            limit = smallest if circular else smallest / 2
            if not 0 < wall <= limit:
                raise ValueError(
                    f"`wall_thickness` of link {i} must be positive and at most {limit}, where the "
                    f"walls meet at its narrowest; got {wall}."
                )


class GVSParams(BaseSoftRobotParams):
    """A chain of N segments, each a joint and a soft link.

    Attributes:
        link: Materials and dimensions.
        reference_strain: (N, 6), the unloaded strain of each link, or (6,) for all.
        reference_variation: (N, samples, 6), which is added to that. The samples are evenly spaced
            from a link's start to its end, and are joined by cubics.
        joint_stiffness: (N, max_dof, max_dof). A joint uses the leading block that fits its
            coordinates.
    """

    is_planar: ClassVar[bool] = False

    link: GVSLinkParams
    reference_strain: Float[Array, "link 6"]
    joint_stiffness: Float[Array, "link max_dof max_dof"]
    reference_variation: Float[Array, "link sample 6"] | None = eqx.field(
        default=None, kw_only=True
    )

    def validate_structure(self) -> None:
        super().validate_structure()
        check_type("link", self.link, GVSLinkParams)
        self.link.validate_structure()
        N = len(self.link.length)
        check_shapes(self, "reference_strain", (N, 6), "one row per link")
        if self.reference_variation is not None:
            check_shapes(self, "reference_variation", (N, "samples", 6), "samples along each link")
            if self.reference_variation.shape[1] < 2:
                raise ValueError("`reference_variation` must have at least two samples a link.")
        check_shapes(self, "joint_stiffness", (N, "max_dof", "max_dof"), "one matrix per joint")
        size = self.joint_stiffness.shape[-1]
        check_shapes(self, "joint_stiffness", (N, size, size), "one square matrix per joint")

    def validate_values(self) -> None:
        super().validate_values()
        self.link.validate()
        check_each(self, "reference_strain reference_variation joint_stiffness", check_finite)

    def validate_structure_compatibility(self, structure: Any) -> None:
        self.link.validate_structure_compatibility(structure)
        shape = (len(structure.segments), structure._padding, structure._padding)
        check_shapes(self, "joint_stiffness", shape, "padded to the structure's `max_dof`")

    def validate_value_compatibility(self, structure: Any) -> None:
        self.link.validate_value_compatibility(structure)

    def _normalized(self) -> dict[str, Any]:
        shape = (np.size(getattr(self.link, "length", 0)), 6)  # A wrong `link` is refused later.
        return super()._normalized() | repeated(self, "reference_strain", shape, given=(6,))
