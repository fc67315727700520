"""A load that is spread along the backbone."""

from collections.abc import Sequence
from typing import Any, Literal, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from soromox._base import checks
from soromox.environment.loads._loads import PlacedLoad, as_frame
from soromox.environment.loads._samples import Samples
from soromox.mechanics.interface import (
    PLANAR,
    BodyForce,
    Host,
    Instant,
    Moving,
    Places,
    Pose,
    Slice,
    Wrench,
    body_of,
)

__all__ = ["DistributedLoad"]


@final
class DistributedLoad(PlacedLoad):
    """A moment [N·m/m] and a force [N/m] per unit of rest length, as six numbers.

    On a planar robot, three numbers `[moment, x, y]` will do. The load may jump or kink
    anywhere along s, as one on a patch does.

    Args:
        function: Those numbers, their `Samples`, or `function(t, s, pose, twist)` that gives them.
            `pose` is as from `forward_kinematics`. `twist` is the angular velocity and then the
            velocity.
        frame: The axes of `twist` and of the result: the `"world"`'s, or the section's (`"body"`).
        parts: Those of an assembly on which it acts; by default all backbones.
    """

    function: Any
    frame: str = eqx.field(static=True)
    parts: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        function: Any,
        *,
        frame: Literal["world", "body"] = "world",
        parts: str | Sequence[str] | None = None,
    ) -> None:
        self.function = checks.as_signal("function", function)
        self.frame, self.parts = as_frame(frame), checks.as_names("parts", parts)
        if not callable(function) and self.function.shape != (3,):
            checks.check_shape("function", self.function, (6,), "the moment and then the force")

    def _check_for(self, robot: Host) -> None:
        super()._check_for(robot)
        body_of(robot).check_parts("parts", self.parts)

    def _as_force(self, robot: Host) -> "_DistributedForce":
        acts_on = body_of(robot).segments_of(self.parts)
        return _DistributedForce(
            body_of(robot).skin(), acts_on, Places(), None, self, robot.is_planar
        )


@final
class _DistributedForce(BodyForce):
    load: DistributedLoad
    is_planar: bool = eqx.field(static=True)

    @property
    def is_smooth(self) -> bool:
        return not self.reads_arc_length

    @property
    def reads_arc_length(self) -> bool:
        return callable(self.load.function) and not isinstance(self.load.function, Samples)

    def on_slice(self, moving: Moving, section: Slice, now: Instant) -> Wrench:
        pose, given = moving.pose, self.load.function
        axes = Pose(pose.rotation, jnp.zeros(3)) if self.load.frame == "body" else Pose.identity()
        if isinstance(given, Samples):
            given = given(now.t)
        elif callable(given):
            twist = axes.twist_to_child(moving.twist)
            shown = (_in_plane(pose), twist[PLANAR]) if self.is_planar else (pose.matrix(), twist)
            given = checks.as_float("function(...)", given(now.t, section.s, *shown))
        if self.is_planar and given.shape == (3,):
            given = jnp.pad(given, (2, 1))
        checks.check_shape("function(...)", given, (6,), "the moment and then the force")
        return axes.wrench_to_parent(given)


def _in_plane(pose: Pose) -> Array:
    return jnp.append(jnp.arctan2(pose.rotation[1, 0], pose.rotation[0, 0]), pose.position[:2])
