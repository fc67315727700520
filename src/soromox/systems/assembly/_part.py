"""The parts of an assembly, and the joints that close its loops."""

from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._base import checks
from soromox.mechanics.interface import Scalar, Site, is_moving
from soromox.systems.assembly._moving_sites import check_path
from soromox.systems.assembly._rigid_body import RigidBody
from soromox.systems.base._robot import SoftRobot
from soromox.systems.gvs.specs import JointSpec

__all__ = ["WORLD_NAME", "LoopJoint", "Mimic", "Part", "directions_of"]

WORLD_NAME = "world"
Own = Float[Array, " k"]


@jax.tree_util.register_static
class _StaticString(str):
    """A string that is part of a pytree's structure, and so can pass through `jax.jit`."""


@final
class Mimic(eqx.Module):
    """A `drive` that holds a joint at `multiplier` times that of another part, plus `offset`."""

    part: str = eqx.field(static=True)
    multiplier: Scalar
    offset: Scalar

    def __init__(self, part: str, multiplier: ArrayLike = 1.0, offset: ArrayLike = 0.0) -> None:
        checks.check_type("part", part, str)
        self.part = part
        self.multiplier = checks.as_finite("multiplier", multiplier, ())
        self.offset = checks.as_finite("offset", offset, ())


@final
class Part(eqx.Module):
    """A robot, a rigid body or another assembly, and the joint on which it is mounted.

    Attributes:
        on: The site at which its base frame lies while the joint is at zero. Without one, it stands
            in the world where its `base_pose` puts it.
        joint: By default fixed. A free joint has a rotation vector, and then a translation in the
            axes of `on`.
        damping: Of the joint's coordinates: one value, or one for each.
        limits: `(lower, upper)` of the joint's coordinates. Either may be infinite or None.
        drive: None for a passive joint. With `"force"` or `"position"`, each of its coordinates has
            an input, which is the force on it or where it is to be. With a function of time or a
            `Mimic`, the coordinates follow that.
    """

    name: str = eqx.field(static=True)
    model: Any
    on: Site | None
    joint: JointSpec
    damping: Own | None
    limits: tuple[Own, Own] | None
    drive: str | Callable | Mimic | None

    def __init__(
        self,
        name: str,
        model: SoftRobot | RigidBody,
        *,
        on: Site | None = None,
        joint: JointSpec | None = None,
        damping: ArrayLike | Sequence[float] | None = None,
        limits: Sequence | ArrayLike | None = None,
        drive: str | Callable | Mimic | None = None,
    ) -> None:
        checks.check_type("name", name, str)
        if name in ("", WORLD_NAME):
            raise ValueError(f"`name` of a part cannot be {name!r}.")
        self.name, self.model, self.on = name, model, on
        self._check_model()
        if on is not None and not isinstance(on, Site):
            raise TypeError(
                f"`on` of part {name!r} must be a Site, such as `Site('palm')`; got {on!r}."
            )
        self.joint = _as_joint(joint)
        k = self._num_joint_dofs
        for option, value in (("damping", damping), ("limits", limits), ("drive", drive)):
            if value is not None and not k:
                raise ValueError(
                    f"Part {name!r} is fixed, so it takes no `{option}`. Give it a `joint`."
                )
        self.damping = (
            None if damping is None else checks.broadcast("damping", damping, k, "coordinate")
        )
        self.limits = None if limits is None else _as_limits(limits, k)
        self.drive = self._as_drive(drive)
        self._check_values()

    def _check_model(self) -> None:
        if not isinstance(self.model, SoftRobot | RigidBody):
            raise TypeError(
                f"`model` of part {self.name!r} must be a robot, a RigidBody or an Assembly; "
                f"got {type(self.model).__name__}."
            )
        if isinstance(self.model, SoftRobot) and self.model._body().has_sliding_rods:
            raise TypeError(
                f"Part {self.name!r} is a Concentric, whose port is fixed in the world. It can "
                "neither be a part of an assembly nor float. Place its port with `base_pose`."
            )
        if isinstance(self.model, SoftRobot) and self.model.is_planar:
            raise ValueError(
                f"Part {self.name!r} is a planar robot, a {type(self.model).__name__}, and an "
                "assembly is spatial. Model a rod as a `PCS` whose `strain_selector` keeps bending "
                "about z, stretch and shear along y, or as a `GVS`; and a pendulum as an "
                "`ArticulatedSoftRobot`."
            )

    def _check_values(self) -> None:
        self.joint._check_values()
        if self.damping is not None:
            checks.check_nonnegative("damping", self.damping)
        if np.size(self.joint.stiffness):
            checks.check_symmetric("stiffness", self.joint.stiffness, semidefinite=True)
        if self.limits is not None and not checks.is_traced(self.limits):
            lower, upper = map(np.asarray, self.limits)
            checks.check_entries("limits", lower, lower <= upper, "a lower and then an upper bound")

    def _as_drive(self, drive: Any) -> Any:
        if drive is None or isinstance(drive, Mimic):
            return drive
        if isinstance(drive, str) and drive in ("force", "position"):
            return _StaticString(drive)
        if not callable(drive):
            raise (ValueError if isinstance(drive, str) else TypeError)(
                f"`drive` of part {self.name!r} must be None, 'force', 'position', a function of "
                f"time or a Mimic; got {drive!r}."
            )
        with checks.tracing(f"`drive` of part {self.name!r}"):
            jax.eval_shape(lambda t: self._path_at(drive, t), 0.0)
        return checks.as_pytree(drive)

    def _path_at(self, path: Callable, t: Scalar) -> Own:
        """The joint's coordinates at the time t, from a `drive` that is a function."""
        k, value = self._num_joint_dofs, jnp.atleast_1d(checks.as_float("drive(t)", path(t)))
        checks.check_shape("drive(t)", value, (k,), f"one entry per coordinate of {self.name!r}")
        return value

    @property
    def _num_joint_dofs(self) -> int:
        return self.joint._num_dofs

    @property
    def _num_joint_inputs(self) -> int:
        return self._num_joint_dofs if isinstance(self.drive, str) else 0

    @property
    def _is_rigid(self) -> bool:
        return isinstance(self.model, RigidBody)


@final
class LoopJoint(eqx.Module):
    """Holds the sites `a` and `b` together, but for the freedoms of `joint` in the frame of `a`.

    A site in the world may move with time. The other site then follows it, as a servo does.
    """

    a: Site
    b: Site
    joint: JointSpec

    def __init__(self, a: Site, b: Site, joint: JointSpec | None = None) -> None:
        checks.check_type("a", a, Site)
        checks.check_type("b", b, Site)
        for site in filter(is_moving, (a, b)):
            check_path(site)
        self.a, self.b, self.joint = a, b, _as_joint(joint)
        if np.size(self.joint.stiffness):
            raise ValueError(
                "`joint` of a LoopJoint has no coordinates, and so cannot have a `stiffness`. "
                "Put that spring on the joint of a Part, and close the loop elsewhere."
            )


def _as_joint(given: JointSpec | None) -> JointSpec:
    """A checked copy of the joint, with arrays for its numbers. By default it is fixed."""
    if given is None:
        return JointSpec.fixed()
    checks.check_type("joint", given, JointSpec)
    joint = given._with_axis_as_leaf()
    stiffness = checks.as_float("stiffness", given.stiffness)
    joint.stiffness = stiffness if stiffness.size else []
    if stiffness.size:
        shape = (joint._num_dofs,) * 2
        checks.check_shape("stiffness", stiffness, shape, f"or be empty, for a {joint.type} joint")
    return joint


def directions_of(joints: Sequence[JointSpec]) -> Float[Array, "joint 3"]:
    """The unit vector along each joint's axis, or normal to its plane."""
    axes = jnp.stack([x.axis if x._axis_is_leaf else x._kind()._direction for x in joints])  # type: ignore[misc]
    return axes / jnp.linalg.norm(axes, axis=1, keepdims=True)


def _as_limits(limits: Any, k: int) -> tuple[Own, Own]:
    if not np.iterable(limits) or len(list(limits)) != 2:
        raise ValueError(f"`limits` must be a pair (lower, upper); got {limits!r}.")
    bounds = zip(limits, (-np.inf, np.inf), strict=True)
    lower, upper = (
        checks.broadcast("limits", open_ if x is None else x, k, "coordinate")
        for x, open_ in bounds
    )
    return lower, upper
