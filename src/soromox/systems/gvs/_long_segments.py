"""Segments that use the long keywords of SoRoMoX 0.5, turned into ones that use our own."""

import dataclasses
from collections.abc import Sequence
from typing import Any, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from soromox._base.checks import as_float, as_shaped, is_traced
from soromox._base.params import assemble, copy_with
from soromox.systems.description._quaternion_order import marked_scalar_last, scalar_first
from soromox.systems.gvs._link_spec import LinkSpec
from soromox.systems.gvs._long_links import LETTERS, LongLinkSpec
from soromox.systems.gvs.params import DIMENSIONS, GVSLinkParams, GVSParams
from soromox.systems.gvs.specs import STRAIGHT, GVSSegment, StrainBasisSpec, split_segments
from soromox.systems.gvs.structures import GVSStructure

__all__ = ["has_matrices", "long_links", "split_any_segments", "without_matrices"]

_MAX_POISSON_RATIO = 0.5  # That of an incompressible material, and the most that `LinkSpec` takes.


def split_any_segments(
    segments: Sequence[GVSSegment],
    gravity: ArrayLike | None,
    base_pose: ArrayLike | None,
    quaternion_order: str | None,
    **options: Any,
) -> tuple[GVSParams, GVSStructure]:
    """`split_segments`, for segments in either set of keywords and a pose in either order."""
    if has_matrices(segments):
        raise ValueError(
            "`GVSParams` cannot hold a link's `stiffness` or `damping` matrix. Build the robot "
            "with `GVS.from_segments`."
        )
    is_long = _has_long_keywords(segments)
    if is_long and quaternion_order is None and base_pose is not None:
        raise ValueError(
            "These segments use keywords of SoRoMoX 0.5, which puts the scalar of a quaternion "
            'last, whereas it is first here. With a `base_pose`, pass `quaternion_order="xyzw"`'
            ' for [qx, qy, qz, qw, x, y, z], or `quaternion_order="wxyz"` for '
            "[qw, qx, qy, qz, x, y, z]."
        )
    converted = [_converted(segment) for segment in segments]
    base_pose = scalar_first(base_pose, "wxyz" if quaternion_order is None else quaternion_order)
    params, structure = split_segments(converted, gravity, base_pose, **options)
    if is_long and quaternion_order != "wxyz":
        structure = marked_scalar_last(structure)
    return _with_true_poisson_ratios(params, segments), structure


def long_links(segments: Sequence[Any]) -> dict[int, LongLinkSpec]:
    """The links that were made with the long keywords, by the index of their segment."""
    links = (getattr(segment, "link", None) for segment in segments)
    return {i: link for i, link in enumerate(links) if isinstance(link, LongLinkSpec)}


def has_matrices(segments: Sequence[Any]) -> bool:
    """Whether any link has a `stiffness` or a `damping` matrix."""
    return any(link.has_matrices() for link in long_links(segments).values())


def _has_long_keywords(segments: Sequence[Any]) -> bool:
    """Whether any link or basis is written with the keywords of 0.5."""
    bases = (getattr(segment, "basis", None) for segment in segments)
    has_long_basis = any(getattr(basis, "_has_long_keywords", False) for basis in bases)
    return has_long_basis or bool(long_links(segments))


def without_matrices(segment: Any) -> Any:
    """The segment with a placeholder material in place of its link's matrices."""
    if not isinstance(link := getattr(segment, "link", None), LongLinkSpec):
        return segment
    E, G = link.moduli()
    material = dataclasses.replace(
        link, young_modulus=E, shear_modulus=G, poisson_ratio=None, stiffness=None, damping=None
    )
    return dataclasses.replace(segment, link=material)


def _converted(segment: Any) -> Any:
    """The segment in our own keywords, where the reference strain belongs to the basis."""
    if not isinstance(link := getattr(segment, "link", None), LongLinkSpec):
        return segment
    sizes: dict[str, Any] = {}
    for name in DIMENSIONS[link.cross_section_geometry]:
        sizes[f"{LETTERS[name]}_i"], sizes[f"{LETTERS[name]}_f"] = link.ends(name)
    nu = _poisson_ratio(link)
    ours = LinkSpec(
        link.cross_section_geometry,
        E=link.moduli()[0],
        nu=(jnp if is_traced(nu) else np).minimum(nu, _MAX_POISSON_RATIO),
        rho=link.density,
        eta=link.viscosity(),
        L=link.length,
        torsion=link.torsion,
        **sizes,
    )
    basis = segment.basis
    if isinstance(basis, StrainBasisSpec):  # Anything else is refused when the robot is built.
        if is_traced(basis.xi_ref) or not np.array_equal(basis.xi_ref, STRAIGHT):
            raise ValueError(
                "A segment has both `reference_strain` in its link and `xi_ref` in its basis. "
                "Leave out `xi_ref`."
            )
        strain = as_shaped("reference_strain", link.reference_strain, (6,), "angular part first")
        basis = dataclasses.replace(basis, xi_ref=strain)
    return dataclasses.replace(segment, link=ours, basis=basis)


def _poisson_ratio(link: LongLinkSpec) -> Any:
    """The ν for which G = E / (2 (1 + ν))."""
    E, G = link.moduli()
    return E / (2 * G) - 1 if link.poisson_ratio is None else link.poisson_ratio


@final
class ShearSoftLinkParams(GVSLinkParams):
    """Links with G < E/3. No isotropic material has such moduli, but 0.5 accepts them.

    `poisson_ratio` then exceeds 0.5, and only serves to give G.
    """

    def validate_values(self) -> None:
        capped = np.minimum(np.asarray(self.poisson_ratio), _MAX_POISSON_RATIO)
        GVSLinkParams.validate_values(copy_with(self, poisson_ratio=capped))


def _with_true_poisson_ratios(params: GVSParams, segments: Sequence[Any]) -> GVSParams:
    """Undo the cap that `_converted` puts on ν to pass our own checks."""
    links = long_links(segments)
    if not links:
        return params
    ratios = as_float(
        "poisson_ratio",
        [_poisson_ratio(links[i]) if i in links else x.link.nu for i, x in enumerate(segments)],
    )
    if not is_traced(ratios) and np.max(np.asarray(ratios)) <= _MAX_POISSON_RATIO + 1e-12:
        return params
    fields = {
        field.name: getattr(params.link, field.name) for field in dataclasses.fields(params.link)
    }
    link = assemble(ShearSoftLinkParams, **fields | {"poisson_ratio": ratios})
    return copy_with(params, link=link)
