"""What the parameters of all robot families share: mounting, gravity and common fields."""

from typing import Any, ClassVar, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import as_float, as_numbers, check_finite, check_shape, is_traced
from soromox._base.params import BaseSystemParams
from soromox.systems.description._mounting import mounting_pose

__all__ = [
    "DEFAULT_GRAVITY_MAGNITUDE",
    "BaseArticulatedSoftRobotParams",
    "BaseContinuumSoftRobotParams",
    "BaseSoftRobotParams",
    "BaseSystemParams",
    "validate_planar_base_pose",
    "validate_quaternion_base_pose",
]

DEFAULT_GRAVITY_MAGNITUDE = 9.81


def validate_planar_base_pose(name: str, value: Any) -> None:
    """Require a finite `[theta, x, y]`. Of a tracer, only the shape is checked."""
    pose = as_numbers(name, value)
    check_shape(name, pose, (3,), "[theta, x, y]")
    check_finite(name, pose)


def validate_quaternion_base_pose(
    name: str, value: Any, expected_shape: tuple[int, ...], *, min_norm: float = 1e-12
) -> None:
    """Require a finite pose that starts with a quaternion of norm above `min_norm`.

    Of a tracer, only the shape is checked.
    """
    pose = as_numbers(name, value)
    check_shape(name, pose, expected_shape, "starting with the quaternion [qw, qx, qy, qz]")
    check_finite(name, pose)
    if not is_traced(pose) and (np.linalg.norm(pose[..., :4], axis=-1) <= min_norm).any():
        raise ValueError(
            f"`{name}` must start with a quaternion [qw, qx, qy, qz] of norm above {min_norm:g}; "
            f"got {pose[..., :4]}. For no rotation, use [1, 0, 0, 0]."
        )


class BaseSoftRobotParams(BaseSystemParams):
    """Parameters of a robot that is mounted in a gravity field.

    `base_pose` is `[theta, x, y]` or `[qw, qx, qy, qz, x, y, z]`, by default upright at the origin.
    `gravity` [m/s²] is a world vector, by default along −y or −z. A subclass sets `is_planar`, and
    its `validate_structure` and `validate_values` call those of this class.
    """

    is_planar: ClassVar[bool]

    base_pose: Float[Array, " pose"] = eqx.field(default=None, kw_only=True)
    gravity: Float[Array, " world"] = eqx.field(default=None, kw_only=True)

    @classmethod
    def horizontal(cls, *, base_position: Any = None, **kwargs: Any) -> Self:
        """Params with the backbone along +x; `kwargs` go to the constructor."""
        return cls._mounted("horizontal", base_position, kwargs)

    @classmethod
    def upright(cls, *, base_position: Any = None, **kwargs: Any) -> Self:
        """Params with the backbone along +z, or +y if planar; `kwargs` go to the constructor."""
        return cls._mounted("upright", base_position, kwargs)

    @classmethod
    def hanging(cls, *, base_position: Any = None, **kwargs: Any) -> Self:
        """Params with the backbone along −z, or −y if planar; `kwargs` go to the constructor."""
        return cls._mounted("hanging", base_position, kwargs)

    def validate_structure(self) -> None:
        if not hasattr(self, "is_planar"):
            return
        layout = "[theta, x, y]" if self.is_planar else "[qw, qx, qy, qz, x, y, z]"
        check_shape("base_pose", self.base_pose, (3 if self.is_planar else 7,), layout)
        check_shape("gravity", self.gravity, (self._world_dimension(),), "a world-frame vector")

    def validate_values(self) -> None:
        check_finite("base_pose", self.base_pose)
        check_finite("gravity", self.gravity)
        if not getattr(self, "is_planar", True):
            validate_quaternion_base_pose("base_pose", self.base_pose, (7,))

    def _normalized(self) -> dict[str, Any]:
        defaults = super()._normalized()
        if self.base_pose is None:
            defaults["base_pose"] = self._mounting_pose("upright", None)
        if self.gravity is None:
            down = [0.0] * (self._world_dimension() - 1) + [-DEFAULT_GRAVITY_MAGNITUDE]
            defaults["gravity"] = as_float("gravity", down)
        return defaults

    @classmethod
    def _world_dimension(cls) -> int:
        if not hasattr(cls, "is_planar"):
            raise TypeError(
                f"{cls.__name__} must declare `is_planar: ClassVar[bool]` to get a default "
                "mounting or gravity; or pass both `base_pose` and `gravity` to its constructor."
            )
        return 2 if cls.is_planar else 3

    @classmethod
    def _mounting_pose(cls, mounting: str, position: Any) -> Float[Array, " pose"]:
        return mounting_pose(cls._world_dimension() == 2, mounting, position)

    @classmethod
    def _mounted(cls, mounting: str, position: Any, kwargs: dict[str, Any]) -> Self:
        if "base_pose" in kwargs:
            raise TypeError(
                f"`{mounting}` sets `base_pose` itself. Pass `base_position` to move the base, "
                f"or call `{cls.__name__}(base_pose=...)` for another orientation."
            )
        return cls(base_pose=cls._mounting_pose(mounting, position), **kwargs)


class BaseContinuumSoftRobotParams(BaseSoftRobotParams):
    """Each segment's `length` [m] and `density` [kg/m³], and all their reference strains."""

    length: Float[Array, " segment"]
    density: Float[Array, " segment"]
    reference_strain: Float[Array, " strain"]


class BaseArticulatedSoftRobotParams(BaseSoftRobotParams):
    """Each link's `mass` [kg], and the joints' springs K (q − q₀) and dampers D q̇."""

    mass: Float[Array, " link"]
    joint_stiffness: Float[Array, "link link"]
    joint_damping: Float[Array, "link link"]
    joint_rest_configuration: Float[Array, " link"]
