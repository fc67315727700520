"""Links as SoRoMoX 0.5 describes them, with long keywords and their own reference strain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Required, TypedDict

from jaxtyping import ArrayLike

from soromox._base import checks
from soromox.systems.description._cross_sections import CrossSectionGeometry
from soromox.systems.gvs.params import DIMENSIONS
from soromox.systems.gvs.structures import as_torsion

__all__ = ["LETTERS", "Dimension", "LinearProfile", "LongKeywords", "LongLinkSpec"]

# The letter that each dimension of a section has in `LinkSpec`.
LETTERS = {"radius": "r", "height": "h", "width": "w", "semi_major": "a", "semi_minor": "b"}


@dataclass(frozen=True)
class LinearProfile:
    """A dimension of a link's section that changes linearly from its `base` to its `tip` [m]."""

    base: ArrayLike
    tip: ArrayLike


Dimension = ArrayLike | LinearProfile | None


class LongKeywords(TypedDict, total=False):
    """The long keywords that links of all shapes take, beside the dimensions of their section."""

    length: Required[ArrayLike]
    density: Required[ArrayLike]
    reference_strain: Required[ArrayLike | Sequence[ArrayLike]]
    young_modulus: ArrayLike | None
    shear_modulus: ArrayLike | None
    poisson_ratio: ArrayLike | None
    material_damping_coefficient: ArrayLike | None
    stiffness: ArrayLike | Sequence[Sequence[ArrayLike]] | None
    damping: ArrayLike | Sequence[Sequence[ArrayLike]] | None


@dataclass(kw_only=True)
class LongLinkSpec:
    """What `LinkSpec.circular` and its siblings return when given the long keywords.

    Its elasticity is `young_modulus` with `shear_modulus` or `poisson_ratio`, or else a `stiffness`
    matrix. Its damping is `material_damping_coefficient`, a `damping` matrix, or none.
    """

    cross_section_geometry: CrossSectionGeometry
    length: Any = None
    density: Any = None
    reference_strain: Any = None
    radius: Dimension = None
    height: Dimension = None
    width: Dimension = None
    semi_major: Dimension = None
    semi_minor: Dimension = None
    young_modulus: Any = None
    shear_modulus: Any = None
    poisson_ratio: Any = None
    material_damping_coefficient: Any = None
    stiffness: Any = None
    damping: Any = None
    torsion: str = "saint_venant"

    def __post_init__(self) -> None:
        dimensions = DIMENSIONS[self.cross_section_geometry]
        for name in ("length", "density", "reference_strain", *dimensions):
            if getattr(self, name) is None:
                raise TypeError(f"`{name}` is missing from the keywords of this link.")
        for name in ("length", "density", "young_modulus", "shear_modulus"):
            if (value := getattr(self, name)) is not None:
                checks.check_positive(name, checks.as_shaped(name, value, ()))
        for name in dimensions:
            for end in self.ends(name):
                checks.check_positive(name, checks.as_shaped(name, end, ()))
        checks.as_finite("reference_strain", self.reference_strain, ("strains",))
        as_torsion("torsion", self.torsion)
        self._check_elasticity()
        self._check_damping()

    def ends(self, dimension: str) -> tuple[ArrayLike, ArrayLike]:
        """A dimension at the base and at the tip."""
        size = getattr(self, dimension)
        return (size.base, size.tip) if isinstance(size, LinearProfile) else (size, size)

    def moduli(self) -> tuple[Any, Any]:
        """Young's modulus and the shear modulus; placeholders if `stiffness` takes their place."""
        if self.stiffness is not None:
            return 1.0, 0.5
        if self.shear_modulus is not None:
            return self.young_modulus, self.shear_modulus
        return self.young_modulus, self.young_modulus / (2 * (1 + self.poisson_ratio))

    def viscosity(self) -> Any:
        """The damping coefficient of the material, which is zero if none was given."""
        coefficient = self.material_damping_coefficient
        return 0.0 if coefficient is None else coefficient

    def has_matrices(self) -> bool:
        """Whether it has a `stiffness` or a `damping` matrix."""
        return self.stiffness is not None or self.damping is not None

    def _check_elasticity(self) -> None:
        given = self._given("young_modulus", "shear_modulus", "poisson_ratio", "stiffness")
        if given not in (
            ["young_modulus", "shear_modulus"],
            ["young_modulus", "poisson_ratio"],
            ["stiffness"],
        ):
            raise ValueError(
                "A link needs `young_modulus` with one of `shear_modulus` and `poisson_ratio`, or "
                f"else `stiffness` alone; got {' and '.join(given) or 'none of them'}."
            )
        if self.poisson_ratio is not None:
            nu = checks.as_shaped("poisson_ratio", self.poisson_ratio, ())
            if not checks.is_traced(nu):
                valid = -1 < float(nu) <= 0.5
                checks.check_entries("poisson_ratio", nu, valid, "in (−1, 0.5]")
        if self.stiffness is not None:
            _check_matrix("stiffness", self.stiffness)

    def _check_damping(self) -> None:
        name = "material_damping_coefficient"
        if len(self._given(name, "damping")) == 2:
            raise ValueError(f"A link takes `{name}` or `damping`; got both.")
        checks.check_nonnegative(name, checks.as_shaped(name, self.viscosity(), ()))
        if self.damping is not None:
            _check_matrix("damping", self.damping)

    def _given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]


def _check_matrix(name: str, value: Any) -> None:
    matrix = checks.as_finite(name, value, ("n", "n"))
    checks.check_shape(name, matrix, (len(matrix), len(matrix)), "a square matrix")
    checks.check_symmetric(name, matrix)
