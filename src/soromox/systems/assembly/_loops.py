"""Loop joints, as constraints.

A loop joint's gap is a function of the pose g = g_a⁻¹ g_b of its site b in its site a. The rates of
the gap, and the wrenches of its multipliers, come from differentiating that function.
"""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.geometry._screw import cross, skew
from soromox.geometry.rotations import matrix_to_rotation_vector
from soromox.mechanics._backbone import Located
from soromox.mechanics._constraints import Constraint, Gaps
from soromox.mechanics._cut import Cut
from soromox.mechanics._forces import Instant
from soromox.mechanics._limbs import Limbs
from soromox.mechanics._places import Places
from soromox.mechanics._spatial import Coordinates, Pose, Scalar, Twist, Wrench, bracket
from soromox.mechanics._sweep import Sweep
from soromox.native._loops import map_over
from soromox.native._trees import take
from soromox.systems.gvs.structures import GVSJointStructure

__all__ = ["Loops"]

Rows = Float[Array, " rows"]


class _Side(NamedTuple):
    """The motion of one site, in the world's frame."""

    pose: Pose
    twist: Twist
    acceleration: Twist


class _JointGaps(NamedTuple):
    """One loop joint in one state."""

    value: Rows
    rate: Rows
    acceleration: Rows
    wrenches: Float[Array, "rows 6"]  # on b per unit multiplier, in the world's frame


@final
class Loops(Constraint):
    """All loop joints of an assembly.

    An angle counts as the arc that it sweeps over the assembly's size, so all gaps are lengths.
    """

    places: Places  # a and then b, of each loop in turn
    joints: tuple[GVSJointStructure, ...] = eqx.field(static=True)
    has_rigid_loop: bool = eqx.field(static=True)
    split: Limbs | None = eqx.field(static=True, default=None)
    splits_forces: bool = eqx.field(static=True, default=False)

    frequency: ClassVar[float] = 20.0
    is_loop: ClassVar[bool] = True

    @property
    def num_rows(self) -> int:
        return len(self.loop_of_row())

    @property
    def is_linkage(self) -> bool:
        return self.has_rigid_loop

    @property
    def limbs(self) -> Limbs | None:
        return self.split

    @property
    def limbs_of_forces(self) -> Limbs | None:
        return self.split if self.splits_forces else None

    def gaps(self, sweep: Sweep, now: Instant) -> Gaps:
        located, groups = self._evaluate(sweep)

        def force(multipliers: Rows) -> Coordinates:
            on_b = self._wrenches_on_b(groups, multipliers)
            return located.force(jnp.stack([-on_b, on_b], axis=1).reshape(-1, 6))

        value, rate, acceleration = (
            jnp.concatenate([group[i].ravel() for group in groups]) for i in range(3)
        )
        return Gaps(value, rate, acceleration, force)

    def wrenches(self, sweep: Sweep, multipliers: Rows) -> Float[Array, "loop 6"]:
        """What each joint applies to its site b, about that site and in the world's axes."""
        located, groups = self._evaluate(sweep)
        about = lambda point, wrench: Pose.shift(point).wrench_to_child(wrench)
        return jax.vmap(about)(
            located.poses().position[1::2], -self._wrenches_on_b(groups, multipliers)
        )

    def beyond(self, cut: Cut, multipliers: Rows) -> Wrench:
        on_b = -self._wrenches_on_b(self._evaluate(cut.sweep)[1], multipliers)
        return cut.of_places(self.places, jnp.stack([-on_b, on_b], axis=1).reshape(-1, 6))

    def loop_of_row(self) -> np.ndarray:
        """The index of the loop to which each row of the gaps belongs."""
        return np.concatenate(
            [np.repeat(loops, 6 - x._num_dofs) for x, loops in self._loops_by_kind()]
        )

    def _loops_by_kind(self) -> list[tuple[GVSJointStructure, list[int]]]:
        kinds = dict.fromkeys(self.joints)
        return [(kind, [i for i, x in enumerate(self.joints) if x == kind]) for kind in kinds]

    def _evaluate(self, sweep: Sweep) -> tuple[Located, list[_JointGaps]]:
        """The sites, and the gaps of the loops, with a stack for each kind of joint."""
        located = Located.of(sweep, self.places, with_rates=True)
        sides, size = _Side(located.poses(), *located.rates()), sweep.chain.extent

        def of_kind(joint: GVSJointStructure, loops: list[int]) -> _JointGaps:
            pairs = take(sides, 2 * np.array(loops)), take(sides, 2 * np.array(loops) + 1)
            return map_over(lambda pair: _joint_gaps(joint, size, *pair), pairs)

        return located, [of_kind(*kind) for kind in self._loops_by_kind()]

    def _wrenches_on_b(
        self, groups: Sequence[_JointGaps], multipliers: Rows
    ) -> Float[Array, "loop 6"]:
        """The wrench of Jᵀλ on the site b of each loop. The reaction is its opposite."""
        ends = np.cumsum([group.value.size for group in groups])
        wrenches = [
            map_over(lambda x: x[0] @ x[1], (own.reshape(group.value.shape), group.wrenches))
            for group, own in zip(groups, jnp.split(multipliers, ends.tolist()), strict=False)
        ]
        order = [index for _, loops in self._loops_by_kind() for index in loops]
        return take(jnp.concatenate(wrenches), np.argsort(order))


def _joint_gaps(joint: GVSJointStructure, size: Scalar, a: _Side, b: _Side) -> _JointGaps:
    def pose_rate(g: Pose, twist: Twist) -> Pose:
        """ġ, if ġ g⁻¹ is the twist."""
        return Pose(skew(twist[:3]) @ g.rotation, cross(twist[:3], g.position) + twist[3:])

    def gap_and_rate(g: Pose, twist: Twist) -> tuple[Rows, Rows]:
        return jax.jvp(lambda g: _gap(joint, size, g), (g,), (pose_rate(g, twist),))

    # The motion of b, as seen from a.
    g, difference = a.pose.inverse() @ b.pose, b.twist - a.twist
    twist = a.pose.twist_to_child(difference)
    twist_rate = a.pose.twist_to_child(
        b.acceleration - a.acceleration - bracket(a.twist, difference)
    )
    (value, rate), (_, acceleration) = jax.jvp(
        gap_and_rate, (g, twist), (pose_rate(g, twist), twist_rate)
    )
    by_twist: Wrench = jax.jacfwd(lambda twist: gap_and_rate(g, twist)[1])(twist)
    return _JointGaps(value, rate, acceleration, a.pose.wrench_to_parent(by_twist.T).T)


def _gap(joint: GVSJointStructure, size: Scalar, g: Pose) -> Rows:
    """The gap of a joint at the pose g, with a row for each freedom that the joint takes away."""
    if joint.type == "free":
        return g.position[:0]
    if joint.type == "spherical":
        return g.position
    axes = joint._axes  # The first is the joint's own.
    tilt, shift = size * axes[1:] @ g.rotation @ axes[0], axes @ g.position
    if joint.type in ("fixed", "prismatic"):
        turn = size * matrix_to_rotation_vector(g.rotation)
        return jnp.concatenate([turn, shift if joint.type == "fixed" else shift[1:]])
    if joint.type == "helical" and joint.pitch:
        # The gap along the axis is the pitch times the angle by which the turn lags the slide.
        (cos, sin), wanted = axes[1:] @ g.rotation @ axes[1], shift[0] / joint.pitch
        c, s = jnp.cos(wanted), jnp.sin(wanted)
        shift = shift.at[0].set(joint.pitch * jnp.arctan2(s * cos - c * sin, c * cos + s * sin))
    held = {"cylindrical": shift[1:], "planar": shift[:1]}.get(joint.type, shift)
    return jnp.concatenate([tilt, held])
