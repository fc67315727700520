"""The numbers of a planar chain of rigid links."""

from typing import ClassVar

from jaxtyping import Array, Float

from soromox._base.checks import check_finite, check_nonnegative
from soromox.systems.description._fields import check_each, check_shapes
from soromox.systems.description._rigid_params import RigidChainParams

__all__ = ["PendulumParams"]


class PendulumParams(RigidChainParams):
    """N rigid links on revolute joints with springs K (q − q₀) and dampers D q̇.

    Attributes:
        moment_inertia: (N,), about the centre of mass [kg·m²].
        length: (N,) [m].
        center_of_mass_length: (N,), from the joint along the link [m].
        radius: (N,), only for drawing and contact [m].
    """

    is_planar: ClassVar[bool] = True

    moment_inertia: Float[Array, " link"]
    length: Float[Array, " link"]
    center_of_mass_length: Float[Array, " link"]
    radius: Float[Array, " link"]

    def validate_structure(self) -> None:
        super().validate_structure()
        names = "moment_inertia length center_of_mass_length radius"
        check_shapes(self, names, self.mass.shape, "one entry per link of `mass`")

    def validate_values(self) -> None:
        super().validate_values()
        check_each(self, "moment_inertia length radius", check_nonnegative)
        check_finite("center_of_mass_length", self.center_of_mass_length)
