"""The keywords of upstream 0.5 in `LinkSpec`, `StrainBasisSpec` and `GVS.from_segments`.

Each public function here takes one of our own, and returns one that accepts both spellings.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, final

import jax.numpy as jnp
import numpy as np

from soromox._checks import as_float, as_shaped, is_traced
from soromox._compat._quaternions import marked_scalar_last
from soromox._compat._systems._floating import as_floating
from soromox._compat._systems._links import DIMENSIONS, Link
from soromox._compat._systems._options import constructor_keywords
from soromox._params import assemble, copy_with
from soromox.systems import (
    GVS,
    CrossSectionGeometry,
    GVSLinkParams,
    GVSParams,
    GVSSegment,
    GVSStructure,
    LinkSpec,
    StrainBasisSpec,
)
from soromox.systems.gvs.structures import as_segments

__all__ = ["basis_constructor", "link_factory", "params_factory", "robot_factory"]

_BASIS_KEYWORDS = {"strain_selector": "active", "basis_order": "orders"}
_SHARED_LINK_KEYWORDS = {field.name for field in dataclasses.fields(Link)} - {
    "cross_section_geometry",
    "torsion",  # It belongs to both sets of keywords.
    *(name for dimensions in DIMENSIONS.values() for name in dimensions),
}
_STRAIGHT = (0, 0, 0, 1, 0, 0)
_MAX_POISSON_RATIO = 0.5
_POSE_NOTE = """\
If the segments use keywords of SoRoMoX 0.5, such as `length` or `strain_selector`, a `base_pose`
needs `quaternion_order`: `"xyzw"` as in that release, or `"wxyz"`."""


def link_factory(ours: Callable, shape: CrossSectionGeometry) -> Callable:
    """`LinkSpec.circular` or a sibling, which gives a `Link` for the long keywords."""
    long_keywords = _SHARED_LINK_KEYWORDS | DIMENSIONS[shape].keys()

    @functools.wraps(ours)
    def factory(cls: type[LinkSpec], *args: Any, **keywords: Any) -> LinkSpec | Link:
        if args or not keywords.keys() & long_keywords:
            return ours(cls, *args, **keywords)
        if others := keywords.keys() - long_keywords - {"torsion"}:
            raise TypeError(
                f"`{min(others)}` cannot be mixed with `{min(keywords.keys() & long_keywords)}`. "
                f"The long keywords of this link are {', '.join(sorted(long_keywords))}."
            )
        return Link(cross_section_geometry=shape, **keywords)

    names = ", ".join(f"`{name}`" for name in sorted(long_keywords))
    return _noted(factory, f"Or use the keywords of SoRoMoX 0.5 throughout: {names}.")


def basis_constructor(ours: Callable) -> Callable:
    """`StrainBasisSpec.__init__`, which notes whether it was given keywords of 0.5."""

    @functools.wraps(ours)
    def constructor(self: Any, *args: Any, **keywords: Any) -> None:
        self._has_long_keywords = not keywords.keys().isdisjoint(_BASIS_KEYWORDS)
        for long, short in _BASIS_KEYWORDS.items():
            if long in keywords:
                if short in keywords:
                    raise TypeError(f"`{long}` is another name for `{short}`; got both.")
                keywords[short] = keywords.pop(long)
        ours(self, *args, **keywords)

    return constructor


def params_factory(ours: Callable) -> Callable:
    """`GVS.params_from_segments`."""

    @functools.wraps(ours)
    def factory(segments: Sequence[GVSSegment], **keywords: Any) -> tuple[GVSParams, GVSStructure]:
        segments = as_segments("segments", segments)
        if _has_matrices(segments):
            raise ValueError(
                "`GVSParams` cannot hold a link's `stiffness` or `damping` matrix. Build the robot "
                "with `GVS.from_segments`."
            )
        order, is_long = keywords.get("quaternion_order"), _has_long_keywords(segments)
        if is_long and order is None and keywords.get("base_pose") is not None:
            raise ValueError(
                "These segments use keywords of SoRoMoX 0.5, which puts the scalar of a quaternion "
                'last, whereas it is first here. With a `base_pose`, pass `quaternion_order="xyzw"`'
                ' for [qx, qy, qz, qw, x, y, z], or `quaternion_order="wxyz"` for '
                "[qw, qx, qy, qz, x, y, z]."
            )
        converted = [_converted(segment) for segment in segments]
        params, structure = ours(converted, **keywords)
        if is_long and order != "wxyz":
            structure = marked_scalar_last(structure)
        return _with_true_poisson_ratios(params, segments), structure

    return _noted(factory, _POSE_NOTE)


def robot_factory(ours: Callable) -> Callable:
    """`GVS.from_segments`, which leaves all but the links' matrices to `params_from_segments`."""

    @functools.wraps(ours)
    def factory(cls: type[GVS], segments: Sequence[GVSSegment], **keywords: Any) -> GVS:
        segments = as_segments("segments", segments)
        if cls is GVS or _long_links(segments):  # A user's subclass may have keywords of its own.
            keywords, is_floating = constructor_keywords(**keywords)
            if is_floating:
                base_pose = keywords.pop("base_pose", None)
                fixed = factory(cls, segments, **keywords)
                return as_floating(fixed, base_pose, keywords.get("quaternion_order"))  # type: ignore[return-value]
        if not _has_matrices(segments):
            return ours(cls, segments, **keywords)
        from soromox._compat._systems._matrices import with_link_matrices  # Few robots need it.

        robot = ours(cls, [_without_matrices(segment) for segment in segments], **keywords)
        # q lists the coordinates of joint 0, link 0, joint 1, link 1, and so on.
        parts = np.split(
            np.arange(robot.num_dofs), np.cumsum(np.asarray(robot.dofs_per_segment))[:-1]
        )
        links = _long_links(segments)
        coordinates = [parts[2 * i + 1] for i in links]
        bases = [jnp.eye(len(own)) for own in coordinates]
        return with_link_matrices(robot, list(links.values()), coordinates, bases)

    return _noted(factory, _POSE_NOTE)


def _noted(function: Callable, note: str) -> Callable:
    """The function, with a further paragraph for `help` to show."""
    function.__doc__ = f"{inspect.getdoc(function)}\n\n{note}"
    return function


def _long_links(segments: Sequence[Any]) -> dict[int, Link]:
    """The links that were made with the long keywords, by the index of their segment."""
    links = (getattr(segment, "link", None) for segment in segments)
    return {i: link for i, link in enumerate(links) if isinstance(link, Link)}


def _has_matrices(segments: Sequence[Any]) -> bool:
    links = _long_links(segments).values()
    return any(link.stiffness is not None or link.damping is not None for link in links)


def _has_long_keywords(segments: Sequence[Any]) -> bool:
    """Whether any link or basis is written with the keywords of 0.5."""
    bases = (getattr(segment, "basis", None) for segment in segments)
    has_long_basis = any(getattr(basis, "_has_long_keywords", False) for basis in bases)
    return has_long_basis or bool(_long_links(segments))


def _without_matrices(segment: Any) -> Any:
    """The segment with a placeholder material in place of its link's matrices."""
    if not isinstance(link := getattr(segment, "link", None), Link):
        return segment
    E, G = link.moduli()
    material = dataclasses.replace(
        link, young_modulus=E, shear_modulus=G, poisson_ratio=None, stiffness=None, damping=None
    )
    return dataclasses.replace(segment, link=material)


def _converted(segment: Any) -> Any:
    """The segment in our own keywords, where the reference strain belongs to the basis."""
    if not isinstance(link := getattr(segment, "link", None), Link):
        return segment
    sizes: dict[str, Any] = {}
    for name, letter in DIMENSIONS[link.cross_section_geometry].items():
        sizes[f"{letter}_i"], sizes[f"{letter}_f"] = link.ends(name)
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
        if is_traced(basis.xi_ref) or not np.array_equal(basis.xi_ref, _STRAIGHT):
            raise ValueError(
                "A segment has both `reference_strain` in its link and `xi_ref` in its basis. "
                "Leave out `xi_ref`."
            )
        strain = as_shaped("reference_strain", link.reference_strain, (6,), "angular part first")
        basis = dataclasses.replace(basis, xi_ref=strain)
    return dataclasses.replace(segment, link=ours, basis=basis)


def _poisson_ratio(link: Link) -> Any:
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
    links = _long_links(segments)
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
