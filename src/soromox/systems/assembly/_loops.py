"""Loop joints, as constraints.

A loop joint's gap is a function of the pose g = g_a⁻¹ g_b of its site b in its site a. The rates of
the gap, and the wrenches of its multipliers, come from differentiating that function.

A site that moves with time is a place on the chain, followed by an offset that is differentiated by
the time. Its rates so enter those of the gap.
"""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.geometry.interface import cross, skew
from soromox.geometry.rotations import matrix_to_rotation_vector
from soromox.mechanics.interface import (
    SERVO_FREQUENCY,
    Chain,
    Constraint,
    Coordinates,
    Cut,
    Gaps,
    Instant,
    Limbs,
    Located,
    Places,
    Pose,
    Scalar,
    Site,
    Sweep,
    Twist,
    Vector,
    Wrench,
    bracket,
    is_moving,
)
from soromox.native.interface import joined, map_over, take
from soromox.systems.assembly._layout import Layout
from soromox.systems.assembly._moving_sites import carrier_of, motion_at
from soromox.systems.assembly._part import directions_of
from soromox.systems.gvs.structures import GVSJointStructure

__all__ = ["Loops"]

Rows = Float[Array, " rows"]

_FREQUENCY = 20.0  # ω [1/s] of loops that stand still, which have only the solver's drift to undo


class _Side(NamedTuple):
    """The motion of one site, in the world's frame."""

    pose: Pose
    twist: Twist
    acceleration: Twist

    def carrying(self, child: "_Side") -> "_Side":
        """The motion of a frame that moves as `child` does, when it is seen from this one."""
        relative = self.pose.twist_to_parent(child.twist)
        turning = bracket(self.twist, relative)
        acceleration = self.acceleration + turning + self.pose.twist_to_parent(child.acceleration)
        return _Side(self.pose @ child.pose, self.twist + relative, acceleration)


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
    moving: tuple[Site | None, ...]  # for each place: the site that moves in its frame, if any
    directions: Float[Array, "loop 3"]  # of the joints' axes, which `joints` leave out
    joints: tuple[GVSJointStructure, ...] = eqx.field(static=True)
    has_rigid_loop: bool = eqx.field(static=True)
    split: Limbs | None = eqx.field(static=True, default=None)
    splits_forces: bool = eqx.field(static=True, default=False)
    is_in_statics: bool = eqx.field(static=True, default=False)

    is_loop: ClassVar[bool] = True

    @staticmethod
    def of(layout: Layout, chain: Chain) -> "Loops":
        loops = layout.members.loops
        sites = [site for loop in loops for site in (loop.a, loop.b)]
        return Loops(
            places=layout.places(chain, list(map(carrier_of, sites))),
            moving=tuple(site if is_moving(site) else None for site in sites),
            directions=directions_of([loop.joint for loop in loops]),
            joints=tuple(loop.joint._kind() for loop in loops),
            has_rigid_loop=any(map(layout.is_rigid_loop, loops)),
        )

    @property
    def frequency(self) -> float:
        """A site's speed may jump. The gap that this opens has to shut as fast as a servo's."""
        return _FREQUENCY if all(site is None for site in self.moving) else SERVO_FREQUENCY

    def with_coupled_forces(self) -> "Loops":
        return dataclasses.replace(self, splits_forces=False)

    def in_statics(self) -> "Loops":
        return dataclasses.replace(self, is_in_statics=True)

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
        located, _, groups = self._evaluate(sweep, now.t)

        def force(multipliers: Rows) -> Coordinates:
            on_b = self._wrenches_on_b(groups, multipliers)
            return located.force(jnp.stack([-on_b, on_b], axis=1).reshape(-1, 6))

        value, rate, acceleration = (
            jnp.concatenate([group[i].ravel() for group in groups]) for i in range(3)
        )
        return Gaps(value, rate, acceleration, force)

    def wrenches(self, sweep: Sweep, t: Scalar, multipliers: Rows) -> Float[Array, "loop 6"]:
        """What each joint applies to its site b, about that site and in the world's axes."""
        _, poses, groups = self._evaluate(sweep, t)
        about = lambda point, wrench: Pose.shift(point).wrench_to_child(wrench)
        return jax.vmap(about)(poses.position[1::2], -self._wrenches_on_b(groups, multipliers))

    def beyond(self, cut: Cut, t: Scalar, multipliers: Rows) -> Wrench:
        on_b = -self._wrenches_on_b(self._evaluate(cut.sweep, t)[2], multipliers)
        return cut.of_places(self.places, jnp.stack([-on_b, on_b], axis=1).reshape(-1, 6))

    def loop_of_row(self) -> np.ndarray:
        """The index of the loop to which each row of the gaps belongs."""
        return np.concatenate(
            [np.repeat(loops, 6 - x._num_dofs) for x, loops in self._loops_by_kind()]
        )

    def _loops_by_kind(self) -> list[tuple[GVSJointStructure, list[int]]]:
        kinds = dict.fromkeys(self.joints)
        return [(kind, [i for i, x in enumerate(self.joints) if x == kind]) for kind in kinds]

    def _evaluate(self, sweep: Sweep, t: Scalar) -> tuple[Located, Pose, list[_JointGaps]]:
        """The places, the poses of the sites, and the gaps, with a stack for each kind of joint."""
        located = Located.of(sweep, self.places, with_rates=True)
        sides, size = self._sides(located, t), sweep.chain.extent

        def of_kind(joint: GVSJointStructure, loops: list[int]) -> _JointGaps:
            a, b = take(sides, 2 * np.array(loops)), take(sides, 2 * np.array(loops) + 1)
            directions = take(self.directions, loops) if joint._has_axis else None
            return map_over(lambda loop: _joint_gaps(joint, size, *loop), (directions, a, b))

        return located, sides.pose, [of_kind(*kind) for kind in self._loops_by_kind()]

    def _sides(self, located: Located, t: Scalar) -> _Side:
        """The motions of all sites, stacked."""
        sides = _Side(located.poses(), *located.rates())
        sites = {i: site for i, site in enumerate(self.moving) if site is not None}
        if not sites:
            return sides
        offsets = [_Side(*motion_at(site, t, not self.is_in_statics)) for site in sites.values()]
        pairs = take(sides, list(sites)), jax.tree.map(lambda *x: jnp.stack(x), *offsets)
        rows = np.arange(len(self.moving))
        rows[list(sites)] = len(rows) + np.arange(len(sites))
        return take(joined([sides, map_over(lambda pair: _Side.carrying(*pair), pairs)]), rows)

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


def _axes_about(direction: Vector) -> Float[Array, "3 3"]:
    """Right-handed axes as rows, of which the first is this unit vector (Duff et al. 2017)."""
    x, y, z = direction
    sign = jnp.where(x < 0, -1.0, 1.0)
    across = jnp.stack([-sign * y, 1 - y * y / (1 + sign * x), -y * z / (1 + sign * x)])
    return jnp.stack([direction, across, cross(direction, across)])


def _joint_gaps(
    joint: GVSJointStructure, size: Scalar, direction: Vector | None, a: _Side, b: _Side
) -> _JointGaps:
    """A joint without an axis has no `direction`."""
    axes = _axes_about(jnp.asarray(joint._direction) if direction is None else direction)

    def pose_rate(g: Pose, twist: Twist) -> Pose:
        """ġ, if ġ g⁻¹ is the twist."""
        return Pose(skew(twist[:3]) @ g.rotation, cross(twist[:3], g.position) + twist[3:])

    def gap_and_rate(g: Pose, twist: Twist) -> tuple[Rows, Rows]:
        return jax.jvp(lambda g: _gap(joint, axes, size, g), (g,), (pose_rate(g, twist),))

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


def _gap(joint: GVSJointStructure, axes: Float[Array, "3 3"], size: Scalar, g: Pose) -> Rows:
    """The gap of a joint at the pose g, with a row for each freedom that the joint takes away.

    The first of the `axes` is the joint's own, or the normal of its plane.
    """
    if joint.type == "free":
        return g.position[:0]
    if joint.type == "spherical":
        return g.position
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
