"""The choices that fix the compiled program of a geometric variable strain robot."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import numpy as np

from soromox._base.checks import (
    as_indices,
    as_numbers,
    as_switch,
    check_entries,
    check_shape,
    check_type,
)
from soromox.mechanics.interface import BASES, StrainBasis
from soromox.systems.description._cross_sections import CrossSectionGeometry
from soromox.systems.description._fields import (
    ample_gauss_points,
    as_choice,
    as_gauss_count,
    as_integer,
    check_num_dofs,
    static,
)

__all__ = [
    "GVSJointStructure",
    "GVSLinkStructure",
    "GVSSegmentStructure",
    "GVSStrainBasisStructure",
    "GVSStructure",
]

MAX_BASIS_ORDER = 32
_MAX_PADDED_ENTRIES = 2**25  # of `joint_stiffness`: 256 MB

_STRAINS = ("kappa_x", "kappa_y", "kappa_z", "sigma_x", "sigma_y", "sigma_z")
_AXES = ("x", "y", "z")
_PLANES = {"xy": [2, 3, 4], "yz": [0, 4, 5], "xz": [1, 3, 5]}
JOINT_DOFS = {  # the number of coordinates of each
    **dict(fixed=0, revolute=1, prismatic=1, helical=1),
    **dict(cylindrical=2, planar=3, spherical=3, free=6),
}


def as_torsion(name: str, value: Any) -> str:
    return as_choice(("saint_venant", "polar", "saint_venant_stiffness"), name, value)


def _as_axis(name: str, value: Any) -> str | tuple[float, ...]:
    if isinstance(value, str) or np.ndim(value) != 1:
        return as_choice(_AXES, name, value)
    axis = as_numbers(name, value)
    if not isinstance(axis, np.ndarray):
        raise TypeError(
            f"`{name}` of a joint within a GVS robot is structural and cannot be traced; pass "
            "Python numbers. The joint of a Part may have a traced one."
        )
    if axis.shape != (3,) or not 0 < np.linalg.norm(axis) < np.inf:
        raise ValueError(f"`{name}` must be 'x', 'y', 'z' or a direction in space; got {value!r}.")
    return tuple(axis.astype(float).tolist())


def _as_geometry(name: str, value: Any) -> CrossSectionGeometry:
    try:
        return CrossSectionGeometry(value)
    except ValueError:
        members = ", ".join(member.name for member in CrossSectionGeometry)
        raise ValueError(
            f"`{name}` must be a `CrossSectionGeometry` ({members}); got {value!r}."
        ) from None


def _as_pitch(name: str, value: Any) -> float:
    pitch = as_numbers(name, value)
    if not isinstance(pitch, np.ndarray):
        raise TypeError(f"`{name}` is structural and cannot be traced; pass a Python number.")
    check_shape(name, pitch, ())
    check_entries(name, pitch, np.isfinite(pitch), "finite")
    return float(pitch)


def _as_flags(name: str, value: Any) -> tuple[int, ...]:
    entries = [value] if isinstance(value, str) else value
    if isinstance(entries, Collection) and all(isinstance(entry, str) for entry in entries):
        names = [as_choice(_STRAINS, name, entry) for entry in entries]
        return tuple(int(strain in names) for strain in _STRAINS)
    flags = as_numbers(name, value)
    check_shape(name, flags, (6,), "one flag per strain, or be a list of strain names")
    check_entries(name, flags, np.isin(flags, (0, 1)), "0 or 1")
    return tuple(int(flag) for flag in flags)


def _as_orders(name: str, value: Any) -> tuple[int, ...]:
    orders = np.array(as_indices(name, value) * (6 if np.ndim(value) == 0 else 1))
    check_shape(name, orders, (6,), "one order per strain, or be a single integer")
    valid = (orders >= 0) & (orders <= MAX_BASIS_ORDER)
    check_entries(name, orders, valid, f"between 0 and {MAX_BASIS_ORDER}")
    return tuple(orders.tolist())


def as_segments(name: str, value: Any) -> tuple:
    if not isinstance(value, Iterable):
        raise TypeError(
            f"`{name}` must be a sequence; got one {type(value).__name__}. Put segments in a list."
        )
    return tuple(value)


def _as_padding(name: str, value: Any) -> int | None:
    return None if value is None else as_integer(name, value)


class GVSLinkStructure(eqx.Module):
    """The kind of a link's section.

    A `hollow` link takes its wall from `GVSLinkParams.wall_thickness`. With `cowper`, the shear
    stiffness has the factor that Cowper found for the section's shape.

    `torsion` names the constant in the stiffness and the damping of twist. `"saint_venant"` is the
    true one, and `"polar"` the polar moment. `"saint_venant_stiffness"` has the first in the
    stiffness and the second in the damping, as files before version 3 do. The three agree on a
    round section, which therefore always stores the first.
    """

    cross_section_geometry: CrossSectionGeometry = static(_as_geometry, "cross_section_geometry")
    hollow: bool = static(as_switch, "hollow", default=False, kw_only=True)
    torsion: str = static(as_torsion, "torsion", default="saint_venant", kw_only=True)
    cowper: bool = static(as_switch, "cowper", default=False, kw_only=True)

    def __post_init__(self) -> None:
        shape = _as_geometry("cross_section_geometry", self.cross_section_geometry)
        as_torsion("torsion", self.torsion)
        if shape == CrossSectionGeometry.CIRCULAR:
            self.torsion = "saint_venant"

    def __check_init__(self) -> None:
        if self.hollow and self.cross_section_geometry == CrossSectionGeometry.ELLIPTICAL:
            raise ValueError(
                "Only a circular or rectangular link can be hollow; got an elliptical one. "
                "Leave out `wall_thickness`."
            )


class GVSJointStructure(eqx.Module):
    """The kind of a joint, with its `axis`, `plane` and `pitch` [m/rad] where it has them."""

    type: str = static(partial(as_choice, JOINT_DOFS), "type")
    axis: str | Sequence[float] = static(_as_axis, "axis", default="x")
    plane: str = static(partial(as_choice, _PLANES), "plane", default="xy")
    pitch: float = static(_as_pitch, "pitch", default=0.0)

    @property
    def _screws(self) -> np.ndarray:
        """S, (6, dof): the joint's transform is the exponential of the twist S q."""
        if self._has_axis:
            return np.kron(self._turns_and_slides, self._direction[:, None])
        return np.eye(6)[:, _PLANES[self.plane] if self.type == "planar" else range(self._num_dofs)]

    @property
    def _has_axis(self) -> bool:
        return self.type in ("revolute", "prismatic", "helical", "cylindrical")

    @property
    def _turns_and_slides(self) -> np.ndarray:
        """(2, dof): how far a unit of each coordinate turns about the axis, and slides along it."""
        rates = {"revolute": [[1], [0]], "prismatic": [[0], [1]], "helical": [[1], [self.pitch]]}
        return np.array(rates.get(self.type, np.eye(2)), float)

    @property
    def _direction(self) -> np.ndarray:
        """The unit vector along the joint's axis, or normal to its plane."""
        if self.type == "planar":
            return np.eye(3)[_PLANES[self.plane][0]]
        if isinstance(self.axis, str):
            return np.eye(3)[_AXES.index(self.axis)]
        return np.array(self.axis) / np.linalg.norm(self.axis)

    @property
    def _num_dofs(self) -> int:
        return JOINT_DOFS[self.type]

    @property
    def _is_angle(self) -> list[bool]:
        """Of each coordinate."""
        return [bool(twist[:3].any()) for twist in self._screws.T]

    @property
    def _tumbles(self) -> bool:
        """Whether its coordinates are singular at a full turn."""
        return self.type in ("planar", "spherical", "free")


class GVSStrainBasisStructure(eqx.Module):
    """The family of functions along a link, and for each of six strains a flag and an order."""

    type: str = static(partial(as_choice, BASES), "type")
    active: tuple[int, ...] = static(_as_flags, "active")
    orders: tuple[int, ...] = static(_as_orders, "orders")

    @property
    def _basis_functions(self) -> StrainBasis:
        pairs = zip(self.active, self.orders, strict=True)
        orders = tuple(order if flag else None for flag, order in pairs)
        # Constant strains are the same in every family, so such links are alike.
        return StrainBasis(self.type if any(orders) else "monomial", orders)

    @property
    def _ample_gauss_points(self) -> int:
        return ample_gauss_points(
            self.type, max(order or 0 for order in self._basis_functions.orders)
        )


class GVSSegmentStructure(eqx.Module):
    """A joint, the link after it, and that link's discretisation."""

    link: GVSLinkStructure = eqx.field(static=True)
    joint: GVSJointStructure = eqx.field(static=True)
    basis: GVSStrainBasisStructure = eqx.field(static=True)
    num_gauss_points: int = static(partial(as_gauss_count, minimum=5), "num_gauss_points")

    def __check_init__(self) -> None:
        check_type("link", self.link, GVSLinkStructure)
        check_type("joint", self.joint, GVSJointStructure)
        check_type("basis", self.basis, GVSStrainBasisStructure)

    @property
    def _dofs(self) -> tuple[int, int]:
        return self.joint._num_dofs, sum(self.basis._basis_functions.sizes)

    @property
    def _num_nodes(self) -> int:
        """The Gauss points in use. Fewer than a strain has functions would leave K singular."""
        is_singular = max(self.basis._basis_functions.sizes) > self.num_gauss_points
        return self.basis._ample_gauss_points if is_singular else self.num_gauss_points

    @property
    def _warps(self) -> bool:
        """Whether the link can twist and is not round, so that its `torsion` has any effect."""
        is_round = self.link.cross_section_geometry == CrossSectionGeometry.CIRCULAR
        return bool(self.basis.active[0]) and not is_round


class GVSStructure(eqx.Module):
    """The segments of a robot from base to tip.

    Attributes:
        max_dof: The padded size of `GVSParams.joint_stiffness`, by default the largest number of
            coordinates of one joint or link.
        max_num_gauss_points: A bound on the segments' node counts. Like `max_dof`, it affects
            neither results nor cost.
        scale_rotational_basis_by_length: Whether a link's rotational coordinates are angles over
            its length instead of curvatures.
    """

    segments: tuple[GVSSegmentStructure, ...] = static(as_segments, "segments")
    max_dof: int | None = static(_as_padding, "max_dof", default=None)
    max_num_gauss_points: int | None = static(_as_padding, "max_num_gauss_points", default=None)
    scale_rotational_basis_by_length: bool = static(
        as_switch, "scale_rotational_basis_by_length", default=False
    )

    def __check_init__(self) -> None:
        if not self.segments:
            raise ValueError("`segments` must hold at least one segment; got none.")
        for i, segment in enumerate(self.segments):
            check_type(f"segments[{i}]", segment, GVSSegmentStructure)
        dofs = self._dofs
        check_num_dofs(dofs.sum())
        check_num_dofs(self.max_dof or 0, "`max_dof`")
        nodes = max(segment.num_gauss_points for segment in self.segments)
        for name, needed in (("max_dof", dofs.max()), ("max_num_gauss_points", nodes)):
            if (given := getattr(self, name)) is not None and given < needed:
                raise ValueError(
                    f"`{name}` must be at least {needed} for these segments; got {given}. "
                    "Leave it out to have it chosen."
                )
        if self._padding > dofs.max() and len(dofs) * self._padding**2 > _MAX_PADDED_ENTRIES:
            raise ValueError(
                f"`max_dof` must not pad `joint_stiffness` beyond 256 MB; got {self.max_dof} for "
                f"{len(dofs)} segments, where {dofs.max()} is enough. Leave it out."
            )

    @property
    def _dofs(self) -> np.ndarray:
        """The number of coordinates of each joint and link, (N, 2)."""
        return np.array([segment._dofs for segment in self.segments])

    @property
    def _padding(self) -> int:
        return int(self._dofs.max()) if self.max_dof is None else self.max_dof
