"""Where the frames of a chain are, and how its coordinates move them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox.geometry.interface import cross
from soromox.mechanics.chain._chain import Chain, Run
from soromox.mechanics.chain._shapes import State, last
from soromox.mechanics.chain._spatial import PLANAR, Coordinates, Pose, Scalar

__all__ = ["Frame", "element_frames", "frame_at", "frame_in"]


class Frame(NamedTuple):
    """A frame in the world."""

    pose: Pose
    angle: Scalar | None  # about z and not wrapped, in a planar chain
    # Per unit q̇, in world axes: the angular velocity, and the velocity of the frame's origin.
    velocities: Float[Array, "6 dof"]

    def shifted(self, offset: Pose, turn: ArrayLike = 0.0) -> "Frame":
        """A frame fixed to this one; `turn` is the angle of a planar offset."""
        w, lever = self.velocities[:3], self.pose.rotation @ offset.position
        velocities = jnp.concatenate([w, self.velocities[3:] - cross(lever, w)])
        return Frame(
            self.pose @ offset, None if self.angle is None else self.angle + turn, velocities
        )

    def public_pose(self) -> Float[Array, "4 4"] | Float[Array, "3"]:
        """The homogeneous matrix, or [θ, x, y]."""
        if self.angle is None:
            return self.pose.matrix()
        return jnp.append(self.angle, self.pose.position[:2])

    def inertial_jacobian(self) -> Float[Array, "d dof"]:
        """From q̇ to the angular velocity and the velocity of the origin, in the world's axes."""
        return self._rows(self.velocities)

    def body_jacobian(self) -> Float[Array, "d dof"]:
        """From q̇ to the angular velocity and the velocity of the origin, in the frame's axes."""
        R, J = self.pose.rotation, self.velocities
        return self._rows(jnp.concatenate([R.T @ J[:3], R.T @ J[3:]]))

    def _rows(self, jacobian: Float[Array, "6 dof"]) -> Float[Array, "d dof"]:
        return jacobian if self.angle is None else jacobian[PLANAR]


def frame_at(chain: Chain, q: Coordinates, s: Scalar) -> Frame:
    """The frame of a serial chain's backbone at the arc length s."""
    return frame_in(chain, q, *chain.place(s))


def frame_in(chain: Chain, q: Coordinates, segment: ArrayLike, X: ArrayLike) -> Frame:
    """The frame of a serial chain's backbone at the fraction X of a segment."""

    def advance(carry: tuple[Pose, Scalar], element: Run, q: Array, index: Array) -> tuple:
        g, angle = carry
        # The segment may be traced, so all elements are visited, and the later ones do nothing.
        reached = index <= segment
        inside = (index == segment) & element.spans_segment
        shape, state = element.shape, State.at_rest(q)
        fraction = jnp.where(inside, X, 1.0)
        motion = shape.motion_at(state, fraction)
        passed = shape.end_pose(motion.pose) @ element.exit
        step = jax.tree.map(lambda a, b: jnp.where(inside, a, b), motion.pose, passed)
        turn = shape.turn(q, fraction) if chain.is_planar else 0.0
        carry = jax.tree.map(lambda a, b: jnp.where(reached, a, b), (g @ step, angle + turn), carry)
        return carry, jnp.where(reached, g.twist_to_parent(motion.jacobian).T, 0.0)

    # Positions are measured from the base, so that a robot far from the origin loses no digits.
    start = (chain.base._replace(position=jnp.zeros(3)), jnp.zeros(()))
    (g, angle), twists = chain.walk(advance, start, chain.split(q), chain.segment_indices())
    base = Frame(Pose.shift(chain.base.position), chain.base_angle, chain.join(twists).T)
    return base.shifted(g, angle)


def element_frames(chain: Chain, q: Coordinates) -> tuple[Frame, Frame]:
    """The base frames and the end frames of all elements, stacked."""

    def advance(g: Pose, element: Run, q: Array) -> tuple:
        end = last(element.shape.motions(State.at_rest(q)))
        g_end, turn = g @ end.pose, element.shape.turn(q, jnp.ones(()))
        return g_end @ element.exit, ((g, g_end, turn), g.twist_to_parent(end.jacobian).T)

    _, outputs = chain.walk(advance, chain.base._replace(position=jnp.zeros(3)), chain.split(q))
    bases, ends, turns = jax.tree.map(
        lambda *x: jnp.concatenate(x), *(poses for poses, _ in outputs)
    )
    twists, angles = chain.join([twist for _, twist in outputs]).T, jnp.cumsum(turns)

    def frame(g: Pose, angle: Scalar, moved_by: Array) -> Frame:
        base = Frame(Pose.shift(chain.base.position), chain.base_angle, twists * moved_by)
        return base.shifted(g, angle)

    element, index = chain.element_of_coordinate(), np.arange(len(turns))[:, None]
    return (
        jax.vmap(frame)(bases, jnp.append(0.0, angles[:-1]), jnp.asarray(element < index, float)),
        jax.vmap(frame)(ends, angles, jnp.asarray(element <= index, float)),
    )
