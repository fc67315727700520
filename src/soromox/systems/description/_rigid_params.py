"""The checks that the params of planar and spatial rigid chains share."""

from soromox._base.checks import check_finite, check_nonnegative, check_symmetric
from soromox.systems.description._fields import check_each, check_num_dofs, check_shapes, count_of
from soromox.systems.params import BaseArticulatedSoftRobotParams

__all__: list[str] = []


class RigidChainParams(BaseArticulatedSoftRobotParams):
    """Links with one coordinate each."""

    def validate_structure(self) -> None:
        super().validate_structure()
        N = count_of(self, "mass", "link")
        check_num_dofs(N)
        check_shapes(self, "joint_stiffness joint_damping", (N, N), "one row per link of `mass`")
        check_shapes(self, "joint_rest_configuration", (N,), "one entry per link of `mass`")

    def validate_values(self) -> None:
        super().validate_values()
        check_nonnegative("mass", self.mass)
        check_symmetric("joint_stiffness", self.joint_stiffness)
        check_each(self, "joint_damping joint_rest_configuration", check_finite)
