"""`floating_base=True`, and the methods with which SoRoMoX 0.5 builds and reads a state.

A floating robot is `robot.floating()`. Its q starts with a rotation vector where SoRoMoX's has a
quaternion, so a program must go through these methods and not slice q itself.
"""

from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._base.checks import as_finite, as_switch
from soromox.geometry import rotations
from soromox.geometry.interface import Screw
from soromox.mechanics.interface import Coordinates, body_of
from soromox.systems.description._quaternion_order import scalar_first

if TYPE_CHECKING:
    from soromox.systems.assembly import Assembly
    from soromox.systems.base._robot import SoftRobot

__all__ = ["FloatingBaseMethods", "as_floating", "constructor_keywords"]


class FloatingBaseMethods:
    """A part of `SoftRobot`, which splits q and q̇ into those of the base and those of the body."""

    if TYPE_CHECKING:
        num_dofs: int  # `SoftRobot` gives it.

    @property
    def floating_base(self) -> bool:
        """Whether the robot is an assembly of one part on a free joint, as `floating()` gives."""
        robot = cast("Assembly", self)
        parts = robot.parts if body_of(robot).has_parts else ()
        return len(parts) == 1 and parts[0].joint.type == "free"

    @property
    def num_coordinates(self) -> int:
        """Another name for `num_dofs`."""
        return self.num_dofs

    @property
    def num_base_coordinates(self) -> int:
        """Six for a floating robot, and otherwise none."""
        return 6 * self.floating_base

    num_velocities = num_coordinates
    num_base_velocities = num_base_coordinates

    @property
    def num_internal_dofs(self) -> int:
        """The number of coordinates without those of a floating base."""
        return self.num_dofs - self.num_base_coordinates

    def pack_configuration(
        self, q_internal: ArrayLike, *, base_pose: ArrayLike | None = None
    ) -> Coordinates:
        """q. A floating robot needs its `base_pose`, `[qx, qy, qz, qw, x, y, z]`: scalar LAST."""
        q = as_finite("q_internal", q_internal, (self.num_internal_dofs,))
        if (base_pose is not None) != self.floating_base:
            raise ValueError("`base_pose` must be given for a floating robot, and for no other.")
        if base_pose is None:
            return q
        pose = jnp.asarray(scalar_first(base_pose, "xyzw"))
        return jnp.concatenate([rotations.quaternion_to_rotation_vector(pose[:4]), pose[4:], q])

    def split_configuration(self, q: ArrayLike) -> tuple[Array | None, Coordinates]:
        """The two arguments of `pack_configuration`, the base's pose first."""
        q = as_finite("q", q, (self.num_dofs,))
        if not self.floating_base:
            return None, q
        quaternion = rotations.rotation_vector_to_quaternion(q[:3])
        return jnp.concatenate([jnp.roll(quaternion, -1), q[3:6]]), q[6:]

    def pack_velocity(
        self,
        qd_internal: ArrayLike,
        *,
        base_velocity: ArrayLike | None = None,
        q: ArrayLike | None = None,
    ) -> Coordinates:
        """q̇. `base_velocity` is [ω, v] in world axes. If ω is not zero, this needs `q` as well."""
        qd = as_finite("qd_internal", qd_internal, (self.num_internal_dofs,))
        if not self.floating_base:
            if base_velocity is not None:
                raise ValueError("`base_velocity` can be given only for a floating robot.")
            return qd
        given = np.zeros(6) if base_velocity is None else base_velocity
        base = as_finite("base_velocity", given, (6,))
        if q is None:
            _require_no_spin(base, "pack_velocity")
            return jnp.concatenate([base, qd])
        rate = jnp.linalg.solve(self._spin_per_rate(q), base[:3])
        return jnp.concatenate([rate, base[3:], qd])

    def split_velocity(
        self, v: ArrayLike, *, q: ArrayLike | None = None
    ) -> tuple[Array | None, Coordinates]:
        """The two arguments of `pack_velocity`, the base's velocity first."""
        v = as_finite("v", v, (self.num_dofs,))
        if not self.floating_base:
            return None, v
        if q is None:
            _require_no_spin(v, "split_velocity")
            return v[:6], v[6:]
        return jnp.concatenate([self._spin_per_rate(q) @ v[:3], v[3:6]]), v[6:]

    def _spin_per_rate(self, q: ArrayLike) -> Float[Array, "3 3"]:
        rotation_vector = as_finite("q", q, (self.num_dofs,))[:3]
        return Screw.along(jnp.pad(rotation_vector, (0, 3))).tangent()[:3, :3]


def _require_no_spin(velocity: Array, method: str) -> None:
    if isinstance(velocity, jax.core.Tracer) or np.any(np.asarray(velocity)[:3]):
        raise ValueError(
            "q̇ holds the rate of the base's rotation vector, which follows from its angular "
            f"velocity only with its pose. Pass `q=` to `{method}`."
        )


def constructor_keywords(
    *, floating_base: bool = False, backend: str = "auto", **others: Any
) -> tuple[dict[str, Any], bool]:
    """The keywords that are left for our own constructor, and whether the base is to float."""
    if backend not in ("auto", "jax"):
        raise ValueError(
            f'`backend` must be "auto" or "jax", which are the same here; got {backend!r}. '
            "Leave it out."
        )
    return others, as_switch("floating_base", floating_base)


def as_floating(
    robot: "SoftRobot", base_pose: ArrayLike | None, quaternion_order: str | None
) -> "Assembly":
    """The robot on a free joint. The other arguments are those that the constructor was given."""
    if base_pose is not None:
        raise ValueError(
            "A robot with `floating_base=True` has its pose in its state, and takes no "
            "`base_pose`. Pass it to `pack_configuration`."
        )
    if robot.is_planar:
        raise NotImplementedError(
            "`floating_base=True` needs a spatial robot. For motion in a plane, mount a `PCS` on "
            "`JointSpec.planar()` in an `Assembly`."
        )
    if quaternion_order == "wxyz":
        raise ValueError(
            "With `floating_base=True` the pose goes to `pack_configuration`, which reads the "
            'scalar last, so `quaternion_order` cannot be "wxyz". Use `robot.floating()` instead.'
        )
    return robot.update_params(base_pose=np.eye(7)[0]).floating()
