"""The params of a rod whose segments are given as the links of SoRoMoX 0.5."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import ArrayLike

from soromox._base.checks import as_shaped, is_traced
from soromox.systems.description._cross_sections import CrossSectionGeometry
from soromox.systems.gvs._long_links import LongLinkSpec
from soromox.systems.pcs.params import PCSParams, PlanarPCSParams

__all__ = ["params_can_hold", "params_of_links"]


def params_of_links(
    links: Sequence[LongLinkSpec],
    is_planar: bool,
    gravity: ArrayLike | None,
    base_pose: ArrayLike | None,
) -> PCSParams | PlanarPCSParams:
    """They leave out the links' matrices, unless `params_can_hold` them."""
    num_strains = 3 if is_planar else 6
    _check_links(links, num_strains)
    young_moduli, shear_moduli = zip(*(link.moduli() for link in links), strict=True)
    fields: dict[str, Any] = {
        "length": [link.length for link in links],
        "radius": [link.ends("radius")[0] for link in links],
        "density": [link.density for link in links],
        "reference_strain": jnp.concatenate([jnp.asarray(x.reference_strain) for x in links]),
        "young_modulus": young_moduli,
        "shear_modulus": shear_moduli,
        "gravity": gravity,
        "base_pose": base_pose,
    }
    dampings = [link.damping for link in links if link.damping is not None]
    if dampings and params_can_hold(links):
        from jax.scipy.linalg import block_diag  # It is slow to import, and rarely needed.

        shape = (num_strains, num_strains)
        fields["damping_matrix"] = block_diag(*(as_shaped("damping", D, shape) for D in dampings))
    else:
        fields["material_damping_coefficient"] = [link.viscosity() for link in links]
    return (PlanarPCSParams if is_planar else PCSParams)(**fields)


def params_can_hold(links: Sequence[LongLinkSpec]) -> bool:
    """Params hold either a damping matrix or coefficients, and never a stiffness matrix."""
    has_stiffness = any(link.stiffness is not None for link in links)
    return not has_stiffness and sum(link.damping is not None for link in links) in (0, len(links))


def _check_links(links: Sequence[LongLinkSpec], num_strains: int) -> None:
    if not isinstance(links, Sequence):
        raise TypeError(f"`links` must be a list or a tuple; got {type(links).__name__}.")
    if not links:
        raise ValueError("`links` must hold at least one link; got none.")
    for i, link in enumerate(links):
        if not isinstance(link, LongLinkSpec):
            raise TypeError(
                f"`links[{i}]` must be made by `LinkSpec.circular` with the keywords `length`, "
                f"`radius`, `density` and so on; got {type(link).__name__}. The short keywords, "
                "such as `L` and `E`, describe links for `GVS.from_segments` alone."
            )
        if link.cross_section_geometry != CrossSectionGeometry.CIRCULAR or _tapers(link):
            raise ValueError(
                f"`links[{i}]` must be circular, with a constant `radius`. For other sections and "
                "for tapers, use `GVS.from_segments`."
            )
        as_shaped("reference_strain", link.reference_strain, (num_strains,), f"in `links[{i}]`")


def _tapers(link: LongLinkSpec) -> bool:
    base, tip = link.ends("radius")
    return base is not tip and (is_traced(base, tip) or bool(base != tip))
