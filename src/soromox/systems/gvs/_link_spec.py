"""The description of one soft link, in our short keywords or in the long ones of SoRoMoX 0.5."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, Unpack, overload

from jaxtyping import ArrayLike

from soromox.systems.description._cross_sections import CrossSectionGeometry
from soromox.systems.gvs._long_links import LETTERS, Dimension, LongKeywords, LongLinkSpec
from soromox.systems.gvs.params import DIMENSIONS
from soromox.systems.gvs.structures import GVSLinkStructure

__all__ = ["LinkSpec"]

Size = ArrayLike | None
Factor = ArrayLike | str | None


@dataclass
class LinkSpec:
    """A soft link; build one with `circular`, `rectangular` or `elliptical`.

    Attributes:
        E, nu, rho, eta, L: Young's modulus [Pa], Poisson's ratio, density [kg/m³], damping
            coefficient [Pa·s] and length [m].
        r_i, r_f: The radius at the start and the end [m]. Likewise the height `h` along y and the
            width `w` along z of a rectangle, and the semi-axes `a` along y and `b` along z.
        wall_thickness: Makes a circular or rectangular link hollow [m].
        torsion: The constant J in the stiffness GJ and the damping ηJ of twist. It is the section's
            true one by default. `"polar"` takes the polar moment instead, as SoRoMoX does.
        shear_factor: Multiplies GA: a number, by default 1, or `"cowper"` for the section's own.

    The three also take the long keywords of SoRoMoX 0.5, in place of the short ones: `length`,
    `density`, `reference_strain`, the section's dimensions, `young_modulus` with `shear_modulus` or
    `poisson_ratio`, `material_damping_coefficient`, and the matrices `stiffness` and `damping`.
    """

    cross_section_geometry: CrossSectionGeometry
    E: ArrayLike
    nu: ArrayLike
    rho: ArrayLike
    eta: ArrayLike
    L: ArrayLike
    r_i: ArrayLike = 0.0
    r_f: ArrayLike = 0.0
    h_i: ArrayLike = 0.0
    h_f: ArrayLike = 0.0
    w_i: ArrayLike = 0.0
    w_f: ArrayLike = 0.0
    a_i: ArrayLike = 0.0
    a_f: ArrayLike = 0.0
    b_i: ArrayLike = 0.0
    b_f: ArrayLike = 0.0
    _: KW_ONLY
    wall_thickness: Size = None
    torsion: str = "saint_venant"
    shear_factor: Factor = None

    def __post_init__(self) -> None:
        self.cross_section_geometry = self._structure().cross_section_geometry

    # fmt: off
    @overload
    @classmethod
    def circular(
        cls, *, E: ArrayLike, nu: ArrayLike, rho: ArrayLike, eta: ArrayLike, L: ArrayLike,
        r: Size = None, r_i: Size = None, r_f: Size = None,
        wall_thickness: Size = None, torsion: str = "saint_venant", shear_factor: Factor = None,
    ) -> Self: ...
    @overload
    @classmethod
    def circular(
        cls, *, radius: Dimension, torsion: str = "saint_venant",
        **long_keywords: Unpack[LongKeywords],
    ) -> LongLinkSpec: ...
    @classmethod
    def circular(
        cls, *, E: Size = None, nu: Size = None, rho: Size = None, eta: Size = None, L: Size = None,
        r: Size = None, r_i: Size = None, r_f: Size = None,
        wall_thickness: Size = None, torsion: str = "saint_venant", shear_factor: Factor = None,
        **long_keywords: Any,
    ) -> Self | LongLinkSpec:
        """A round link. `r` stands for whichever of `r_i` and `r_f` is not given.

        Or use the keywords of SoRoMoX 0.5 throughout, with `radius`.
        """
        short = dict(
            E=E, nu=nu, rho=rho, eta=eta, L=L, r=r, r_i=r_i, r_f=r_f,
            wall_thickness=wall_thickness, shear_factor=shear_factor,
        )
        return cls._of_shape(CrossSectionGeometry.CIRCULAR, torsion, short, long_keywords)

    @overload
    @classmethod
    def rectangular(
        cls, *, E: ArrayLike, nu: ArrayLike, rho: ArrayLike, eta: ArrayLike, L: ArrayLike,
        h: Size = None, w: Size = None,
        h_i: Size = None, h_f: Size = None, w_i: Size = None, w_f: Size = None,
        wall_thickness: Size = None, torsion: str = "saint_venant", shear_factor: Factor = None,
    ) -> Self: ...
    @overload
    @classmethod
    def rectangular(
        cls, *, height: Dimension, width: Dimension, torsion: str = "saint_venant",
        **long_keywords: Unpack[LongKeywords],
    ) -> LongLinkSpec: ...
    @classmethod
    def rectangular(
        cls, *, E: Size = None, nu: Size = None, rho: Size = None, eta: Size = None, L: Size = None,
        h: Size = None, w: Size = None,
        h_i: Size = None, h_f: Size = None, w_i: Size = None, w_f: Size = None,
        wall_thickness: Size = None, torsion: str = "saint_venant", shear_factor: Factor = None,
        **long_keywords: Any,
    ) -> Self | LongLinkSpec:
        """A bar of height `h` along y and width `w` along z, which stand for ends not given.

        Or use the keywords of SoRoMoX 0.5 throughout, with `height` and `width`.
        """
        short = dict(
            E=E, nu=nu, rho=rho, eta=eta, L=L, h=h, w=w, h_i=h_i, h_f=h_f, w_i=w_i, w_f=w_f,
            wall_thickness=wall_thickness, shear_factor=shear_factor,
        )
        return cls._of_shape(CrossSectionGeometry.RECTANGULAR, torsion, short, long_keywords)

    @overload
    @classmethod
    def elliptical(
        cls, *, E: ArrayLike, nu: ArrayLike, rho: ArrayLike, eta: ArrayLike, L: ArrayLike,
        a: Size = None, b: Size = None,
        a_i: Size = None, a_f: Size = None, b_i: Size = None, b_f: Size = None,
        wall_thickness: Size = None, torsion: str = "saint_venant", shear_factor: Factor = None,
    ) -> Self: ...
    @overload
    @classmethod
    def elliptical(
        cls, *, semi_major: Dimension, semi_minor: Dimension, torsion: str = "saint_venant",
        **long_keywords: Unpack[LongKeywords],
    ) -> LongLinkSpec: ...
    @classmethod
    def elliptical(
        cls, *, E: Size = None, nu: Size = None, rho: Size = None, eta: Size = None, L: Size = None,
        a: Size = None, b: Size = None,
        a_i: Size = None, a_f: Size = None, b_i: Size = None, b_f: Size = None,
        wall_thickness: Size = None, torsion: str = "saint_venant", shear_factor: Factor = None,
        **long_keywords: Any,
    ) -> Self | LongLinkSpec:
        """A solid link of semi-axes `a` along y and `b` along z, which stand for missing ends.

        Or use the keywords of SoRoMoX 0.5 throughout, with `semi_major` and `semi_minor`.
        """
        short = dict(
            E=E, nu=nu, rho=rho, eta=eta, L=L, a=a, b=b, a_i=a_i, a_f=a_f, b_i=b_i, b_f=b_f,
            wall_thickness=wall_thickness, shear_factor=shear_factor,
        )
        return cls._of_shape(CrossSectionGeometry.ELLIPTICAL, torsion, short, long_keywords)
    # fmt: on

    @classmethod
    def _of_shape(
        cls, shape: CrossSectionGeometry, torsion: str, short: dict[str, Any], long: dict[str, Any]
    ) -> Self | LongLinkSpec:
        """`short` has all of the shape's short keywords, with None for those not given."""
        if long:
            _check_long_keywords(shape, short, long)
            return LongLinkSpec(cross_section_geometry=shape, torsion=torsion, **long)
        fields = {name: short[name] for name in ("E", "nu", "rho", "eta", "L")}
        if missing := [name for name, value in fields.items() if value is None]:
            raise TypeError(f"`{missing[0]}` is missing from the keywords of this link.")
        for letter in (LETTERS[name] for name in DIMENSIONS[shape]):
            fields |= _ends(letter, short[letter], short[f"{letter}_i"], short[f"{letter}_f"])
        options = {name: short[name] for name in ("wall_thickness", "shear_factor")}
        return cls(shape, **fields, **options, torsion=torsion)

    def _structure(self) -> GVSLinkStructure:
        hollow, cowper = self.wall_thickness is not None, isinstance(self.shear_factor, str)
        if cowper and self.shear_factor != "cowper":
            raise ValueError(
                f"`shear_factor` must be a number or 'cowper'; got {self.shear_factor!r}."
            )
        return GVSLinkStructure(
            self.cross_section_geometry, hollow=hollow, torsion=self.torsion, cowper=cowper
        )


def _ends(name: str, both: Size, initial: Size, final: Size) -> dict[str, Any]:
    ends = {f"{name}_i": initial, f"{name}_f": final}
    for end, value in ends.items():
        if value is None and both is None:
            raise ValueError(f"`{end}` is missing: give `{name}`, or `{name}_i` and `{name}_f`.")
    return {end: both if value is None else value for end, value in ends.items()}


def _check_long_keywords(
    shape: CrossSectionGeometry, short: dict[str, Any], long: dict[str, Any]
) -> None:
    """Refuse a short keyword among long ones, and one that is neither."""
    known = {*LongKeywords.__annotations__, *DIMENSIONS[shape]}
    if known.isdisjoint(long):
        raise TypeError(f"`LinkSpec.{shape.name.lower()}` has no keyword `{min(long)}`.")
    given = {*long, *(name for name, value in short.items() if value is not None)}
    if others := given - known:
        raise TypeError(
            f"`{min(others)}` cannot be mixed with `{min(given & known)}`. "
            f"The long keywords of this link are {', '.join(sorted(known))}."
        )
