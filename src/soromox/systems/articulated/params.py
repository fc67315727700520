"""The numbers of a spatial chain of rigid links."""

import dataclasses
import os
from typing import Any, ClassVar, Self, TypeVar

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import check_finite, check_nonnegative, check_symmetric
from soromox._base.npz import NpzFile
from soromox.systems.description._fields import check_each, check_shapes
from soromox.systems.description._rigid_params import RigidChainParams

__all__ = ["ArticulatedSoftRobotParams", "McKibbenActuatedUMArmParams"]

_Params = TypeVar("_Params", bound="ArticulatedSoftRobotParams")


class ArticulatedSoftRobotParams(RigidChainParams):
    """N rigid links on screw joints with springs K (q − q₀) and dampers D q̇; keyword-only.

    Attributes:
        joint_screw: (N, 6), the twist per unit of q in the joint frame, angular part first.
        parent_to_joint_transform: (N, 4, 4), the joint frame in the previous link's tip frame.
        tip_position, center_of_mass_position: (N, 3), in the link frame [m].
        center_of_mass_inertia: (N, 3, 3), about the centre of mass in link axes [kg·m²].
        radius: (N,), only for drawing and contact [m].
    """

    is_planar: ClassVar[bool] = False

    mass: Float[Array, " link"] = eqx.field(kw_only=True)
    joint_stiffness: Float[Array, "link link"] = eqx.field(kw_only=True)
    joint_damping: Float[Array, "link link"] = eqx.field(kw_only=True)
    joint_rest_configuration: Float[Array, " link"] = eqx.field(kw_only=True)
    joint_screw: Float[Array, "link 6"] = eqx.field(kw_only=True)
    parent_to_joint_transform: Float[Array, "link 4 4"] = eqx.field(kw_only=True)
    tip_position: Float[Array, "link 3"] = eqx.field(kw_only=True)
    center_of_mass_position: Float[Array, "link 3"] = eqx.field(kw_only=True)
    center_of_mass_inertia: Float[Array, "link 3 3"] = eqx.field(kw_only=True)
    radius: Float[Array, " link"] = eqx.field(kw_only=True)

    def validate_structure(self) -> None:
        super().validate_structure()
        N, each = len(self.mass), "one per link of `mass`"
        check_shapes(self, "joint_screw", (N, 6), each)
        check_shapes(self, "parent_to_joint_transform", (N, 4, 4), each)
        check_shapes(self, "tip_position center_of_mass_position", (N, 3), each)
        check_shapes(self, "center_of_mass_inertia", (N, 3, 3), each)
        check_shapes(self, "radius", (N,), each)

    def validate_values(self) -> None:
        super().validate_values()
        names = "joint_screw parent_to_joint_transform tip_position center_of_mass_position"
        check_each(self, names, check_finite)
        check_nonnegative("radius", self.radius)
        check_symmetric("center_of_mass_inertia", self.center_of_mass_inertia, semidefinite=True)
        for i, screw in enumerate(np.asarray(self.joint_screw)):
            if not screw.any():
                raise ValueError(
                    f"`joint_screw` must not be zero; got zeros for joint {i}. "
                    "To weld two links, merge them into one."
                )
        for i, g in enumerate(np.asarray(self.parent_to_joint_transform, dtype=float)):
            R = g[:3, :3]
            error = max(np.abs(R.T @ R - np.eye(3)).max(), np.abs(g[3] - [0, 0, 0, 1]).max())
            if error > 1e-6 or np.linalg.det(R) < 0:
                raise ValueError(
                    "`parent_to_joint_transform` must be rigid, a proper rotation to 1e-6 over a "
                    f"last row [0, 0, 0, 1]; got {g.tolist()} for joint {i}."
                )


class McKibbenActuatedUMArmParams(ArticulatedSoftRobotParams):
    """An articulated body with `joint_armature`, (N,): rotor inertia on the diagonal of M."""

    joint_armature: Float[Array, " link"] = eqx.field(kw_only=True)

    @classmethod
    def from_cached_npz(cls, path: str | os.PathLike[str]) -> Self:
        """Read one array per field but `base_pose`, and lay the arm along +x from the origin."""
        file = NpzFile(path)
        names = [field.name for field in dataclasses.fields(cls)]
        names = [name for name in names if name not in ("base_pose", "joint_armature")]
        file.require(*names)
        rank = lambda name: 2 if name in ("joint_stiffness", "joint_damping") else 1
        fields: dict[str, Any] = {name: file.numbers(name, ndim=rank(name)) for name in names}
        fields["joint_armature"] = file.numbers("joint_armature", "armature", ndim=1)
        with file.naming_errors():
            return along_x(cls.horizontal(**fields))

    def validate_structure(self) -> None:
        super().validate_structure()
        check_shapes(self, "joint_armature", self.mass.shape, "one entry per link of `mass`")

    def validate_values(self) -> None:
        super().validate_values()
        check_nonnegative("joint_armature", self.joint_armature)


def along_x(params: _Params) -> _Params:
    """Move the first joint to the base, and turn it so that the first link points along +x."""
    params.validate_for_update()
    tips = np.asarray(params.tip_position, dtype=float)
    if not tips.any():
        return params
    P = np.array(params.parent_to_joint_transform, dtype=float)
    P[0, :3, :3] = _shortest_turn_to_x(P[0, :3, :3] @ tips[tips.any(axis=1)][0]) @ P[0, :3, :3]
    P[0, :3, 3] = 0.0
    return params.replace(parent_to_joint_transform=P)


def _shortest_turn_to_x(direction: np.ndarray) -> np.ndarray:
    """Two reflections, across the planes normal to the bisector and to x; −x turns about y."""
    bisector = direction / np.linalg.norm(direction) + [1.0, 0.0, 0.0]
    norm = np.linalg.norm(bisector)
    bisector = bisector / norm if norm > 1e-8 else np.array([0.0, 0.0, 1.0])
    return np.diag([-1.0, 1.0, 1.0]) @ (np.eye(3) - 2 * np.outer(bisector, bisector))
