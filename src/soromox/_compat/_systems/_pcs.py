"""`PCS.from_links` and `PlanarPCS.from_links`."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from soromox._checks import as_shaped, is_traced
from soromox._compat._quaternions import marked_scalar_last
from soromox._compat._systems._floating import as_floating
from soromox._compat._systems._links import Link
from soromox._compat._systems._options import constructor_keywords
from soromox.systems import (
    PCS,
    CrossSectionGeometry,
    ISupport,
    PCSParams,
    PCSStructure,
    PlanarPCS,
    PlanarPCSParams,
    PlanarPCSStructure,
)
from soromox.systems._quaternion_order import as_quaternion_order, scalar_first
from soromox.systems.pcs._rod import strain_coordinates

__all__ = ["from_links"]


def from_links(
    cls: type[PCS] | type[PlanarPCS],
    links: Sequence[Link],
    *,
    structure: PCSStructure | PlanarPCSStructure | None = None,
    gravity: ArrayLike | None = None,
    base_pose: ArrayLike | None = None,
    quaternion_order: str = "xyzw",
    **kwargs: Any,
) -> PCS | PlanarPCS:
    """A rod with one segment for each `LinkSpec.circular(length=..., radius=..., ...)`.

    As in SoRoMoX 0.5, a spatial `base_pose` is `[qx, qy, qz, qw, x, y, z]`, with the scalar LAST.
    With `quaternion_order="wxyz"` the scalar is first. A planar pose is `[theta, x, y]`. `kwargs`,
    such as `actuators`, go to the constructor.
    """
    if issubclass(cls, ISupport):
        raise TypeError(
            "Links do not describe chambers. Build an `ISupport` from `ISupportParams`."
        )
    kwargs, is_floating = constructor_keywords(**kwargs)
    is_planar, order = issubclass(cls, PlanarPCS), as_quaternion_order(quaternion_order)
    if is_floating:
        fixed = from_links(cls, links, structure=structure, gravity=gravity, **kwargs)
        return as_floating(fixed, base_pose, order)  # type: ignore[return-value]
    num_strains = 3 if is_planar else 6
    _check_links(links, num_strains)
    if order == "xyzw" and not is_planar:
        structure = marked_scalar_last(PCSStructure() if structure is None else structure)
    young_moduli, shear_moduli = zip(*(link.moduli() for link in links), strict=True)
    fields: dict[str, Any] = {
        "length": [link.length for link in links],
        "radius": [link.ends("radius")[0] for link in links],
        "density": [link.density for link in links],
        "reference_strain": jnp.concatenate([jnp.asarray(x.reference_strain) for x in links]),
        "young_modulus": young_moduli,
        "shear_modulus": shear_moduli,
        "gravity": gravity,
        "base_pose": base_pose if is_planar else scalar_first(base_pose, order),
    }
    has_stiffness = any(link.stiffness is not None for link in links)
    dampings = [link.damping for link in links if link.damping is not None]
    # Our params hold either a damping matrix or coefficients, and never a stiffness matrix.
    fits_params = not has_stiffness and len(dampings) in (0, len(links))
    if fits_params and dampings:
        from jax.scipy.linalg import block_diag  # It is slow to import, and rarely needed.

        shape = (num_strains, num_strains)
        fields["damping_matrix"] = block_diag(*(as_shaped("damping", D, shape) for D in dampings))
    else:
        fields["material_damping_coefficient"] = [link.viscosity() for link in links]
    params = (PlanarPCSParams if is_planar else PCSParams)(**fields)
    robot = cls(params, structure, **kwargs)  # type: ignore[arg-type]
    if fits_params:
        return robot

    from soromox._compat._systems._matrices import with_link_matrices  # Few robots need it.

    # A link's matrices act on all its strains, of which the coordinates select and scale some.
    active, scales = strain_coordinates(robot)
    coordinates = np.split(np.arange(robot.num_dofs), np.cumsum(active.sum(axis=1))[:-1])
    bases = [jnp.diag(scale)[:, own] for scale, own in zip(scales, active, strict=True)]
    return with_link_matrices(robot, links, coordinates, bases)


def _check_links(links: Sequence[Link], num_strains: int) -> None:
    if not isinstance(links, Sequence):
        raise TypeError(f"`links` must be a list or a tuple; got {type(links).__name__}.")
    if not links:
        raise ValueError("`links` must hold at least one link; got none.")
    for i, link in enumerate(links):
        if not isinstance(link, Link):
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


def _tapers(link: Link) -> bool:
    base, tip = link.ends("radius")
    return base is not tip and (is_traced(base, tip) or bool(base != tip))
