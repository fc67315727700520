"""Spatial chains of rigid links on elastic joints."""

import os
from typing import Any, ClassVar, Self

from jaxtyping import Array, Float

from soromox._base.checks import as_float, check_type
from soromox.actuation import ArticulatedMcKibbenActuator
from soromox.mechanics.interface import Chain, Coordinates, Frame, Pose, element_frames
from soromox.systems.articulated.params import (
    ArticulatedSoftRobotParams,
    McKibbenActuatedUMArmParams,
)
from soromox.systems.description._fields import with_array_module
from soromox.systems.description._rigid_chain import RigidChain, Vectors

__all__ = ["ArticulatedSoftRobot", "McKibbenActuatedUMArm"]


class ArticulatedSoftRobot(RigidChain):
    """Each link is joint · exp(q Ŝ), and the next joint is fixed to its tip.

    A joint's pose is taken before its own motion. Arc length runs from each link's origin to its
    tip, and skips the offsets in `parent_to_joint_transform`.
    """

    _params_class: ClassVar[type] = ArticulatedSoftRobotParams

    def __init__(
        self,
        params: ArticulatedSoftRobotParams,
        *,
        actuators: Any = None,
        passive_elements: Any = (),
    ) -> None:
        self._build(params, actuators, passive_elements)

    @property
    def segment_length(self) -> Float[Array, " link"]:
        xp, tips = with_array_module(self.params.tip_position)
        square = xp.sum(tips**2, axis=-1)
        length = xp.where(square > 0, xp.sqrt(xp.where(square > 0, square, 1.0)), 0.0)
        return as_float("segment_length", length)

    def _centers(self) -> Vectors:
        return self.params.center_of_mass_position

    def _joint_frames(self, q: Coordinates) -> Frame:
        return element_frames(self._body().chain(), q)[0]

    def _describe(self) -> Chain:
        p, joints = self.params, Pose.from_matrix(self.params.parent_to_joint_transform)
        armature = p.joint_armature if isinstance(p, McKibbenActuatedUMArmParams) else None
        return self._links(
            p.joint_screw, p.tip_position, p.center_of_mass_inertia, joints, armature
        )


class McKibbenActuatedUMArm(ArticulatedSoftRobot):
    """An articulated arm with rotor inertia, whose input is the pressure in each muscle [Pa]."""

    _params_class: ClassVar[type] = McKibbenActuatedUMArmParams

    def __init__(
        self,
        params: McKibbenActuatedUMArmParams,
        *,
        actuator: ArticulatedMcKibbenActuator,
        passive_elements: Any = (),
    ) -> None:
        check_type("actuator", actuator, ArticulatedMcKibbenActuator)
        self._build(params, actuator, passive_elements)

    @classmethod
    def from_cached_parameters(cls, path: str | os.PathLike[str], **kwargs: Any) -> Self:
        """Read body and muscles from one `.npz` file. `kwargs` go to the constructor."""
        if "actuator" not in kwargs:
            kwargs["actuator"] = ArticulatedMcKibbenActuator.from_cached_npz(path)
        return cls(McKibbenActuatedUMArmParams.from_cached_npz(path), **kwargs)

    @property
    def joint_armature(self) -> Float[Array, " link"]:
        return self.params.joint_armature

    @property
    def num_mckibben_groups(self) -> int:
        return self.actuators[0].params.transmission.num_groups

    @property
    def num_segments(self) -> int:
        """Two groups of muscles make one segment."""
        return self.num_mckibben_groups // 2
