"""How the coordinates of one element move it: a joint, a constant strain or a variable one.

X is the fraction of an element's length. All results are in the element's base frame.
"""

import abc
import math
from collections.abc import Callable
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from soromox.geometry.interface import Screw
from soromox.mechanics.chain._spatial import Pose, Scalar, Twist, Vector, bracket
from soromox.native.interface import choose, map_over, row

__all__ = [
    "ConstantStrain",
    "Joint",
    "Motion",
    "Rod",
    "Shape",
    "State",
    "VariableStrain",
    "between_samples",
    "chained",
    "gauss_legendre",
    "last",
    "screw_motion",
]

Basis = Float[Array, "6 k"]


class State(NamedTuple):
    """Coordinates and their rates: of a whole chain, or of one element."""

    q: Float[Array, " k"]
    qd: Float[Array, " k"]
    qdd: Float[Array, " k"]

    @staticmethod
    def at_rest(q: Float[Array, " k"]) -> "State":
        return State(q, jnp.zeros_like(q), jnp.zeros_like(q))


class Motion(NamedTuple):
    """A moving frame g, seen from a base: ġ g⁻¹ = twist = jacobian q̇, and the rate of that."""

    pose: Pose
    jacobian: Basis
    twist: Twist
    acceleration: Twist

    def carried(self, twist: Twist, acceleration: Twist) -> "Motion":
        """The absolute motion, if the base itself has this twist and this acceleration."""
        return self._replace(
            twist=twist + self.twist,
            acceleration=acceleration + self.acceleration + bracket(twist, self.twist),
        )

    def followed_by(self, step: "Motion") -> "Motion":
        """The motion at the end of a `screw_motion` that starts from this one's pose."""
        moving = step.carried(self.twist, self.acceleration)
        return moving._replace(jacobian=self.jacobian + step.jacobian)


def last(motions: Motion) -> Motion:
    """The motion of an element's end, from what `Shape.motions` gives."""
    return jax.tree.map(lambda leaf: leaf[-1], motions)


@jax.jit
def screw_motion(
    xi: Twist, Z: Basis, xid: Twist, xidd: Twist, h: ArrayLike, start: Pose | None = None
) -> Motion:
    """The motion of g = exp(h ξ̂), or of `start` g for a fixed `start`. Z is ∂ξ/∂q.

    With the tangent map T = ∫₀ʰ Ad(exp(s ξ̂)) ds, its twist is T ξ̇, its Jacobian is T Z, and its
    acceleration is T ξ̈ + Ṫ ξ̇. The last term is the `drift`.
    """
    screw = Screw.along(xi, h)
    pose = Pose(screw.rotation(), screw.position())
    T, drift = screw.tangent(), screw.tangent_drift(xid)
    if start is not None:
        pose, T, drift = start @ pose, start.twist_to_parent(T), start.twist_to_parent(drift)
    return Motion(pose, T @ Z, T @ xid, T @ xidd + drift)


def chained(step: Callable[[PyTree, Pose | None], Motion], cells: PyTree) -> Motion:
    """The motions at the ends of consecutive cells. `step(cell, start)` is a `screw_motion`."""
    steps = map_over(lambda cell: step(cell, None).pose, cells)
    _, (before, after) = jax.lax.scan(
        lambda g, step: (g @ step, (g, g @ step)), Pose.identity(), steps
    )
    # With the poses known, the cells are independent again, and their motions add up.
    own = map_over(lambda cell: step(*cell), (cells, before))
    twists = jnp.cumsum(own.twist, axis=0)
    accelerations = map_over(
        lambda x: x[0] + bracket(*x[1:]), (own.acceleration, twists, own.twist)
    )
    return Motion(
        after, jnp.cumsum(own.jacobian, axis=0), twists, jnp.cumsum(accelerations, axis=0)
    )


def _floating_motion(state: State) -> Motion:
    """The motion of a free joint: the translation q[3:], and then the rotation vector q[:3]."""
    turning, sliding = np.diag([1.0, 1, 1, 0, 0, 0]), np.diag([0.0, 0, 0, 1, 1, 1])
    xi, xid, xidd = (turning @ x for x in state)
    turn = screw_motion(xi, jnp.asarray(turning), xid, xidd, 1.0, Pose.shift(state.q[3:]))
    motion = turn.carried(sliding @ state.qd, sliding @ state.qdd)
    return motion._replace(jacobian=turn.jacobian + sliding)


class Shape(eqx.Module):
    """The map from an element's coordinates to the motion of its sections."""

    @abc.abstractmethod
    def motions(self, state: State) -> Motion:
        """The motions of the Gauss nodes, if it has any, and last of its end frame; stacked."""

    @abc.abstractmethod
    def motion_at(self, state: State, X: Scalar) -> Motion:
        """The motion of the backbone's section at X."""

    @abc.abstractmethod
    def turn(self, q: Float[Array, " k"], X: Scalar) -> Scalar:
        """The angle about z at X, not wrapped. Meaningful in a planar chain."""

    @abc.abstractmethod
    def end_pose(self, tip: Pose) -> Pose:
        """The end frame, from the pose of the backbone at X = 1."""

    @abc.abstractmethod
    def tip_pose(self, end: Pose) -> Pose:
        """Undoes `end_pose`."""

    @abc.abstractmethod
    def direction(self) -> Vector:
        """The unit tangent of the backbone at rest, in the frames of its sections."""

    @abc.abstractmethod
    def extent(self, q: Float[Array, " k"], end: Pose) -> tuple[Vector, Vector, Scalar]:
        """Where the backbone starts and ends, and its deformed length. `end` is the end frame."""


@final
class Joint(Shape):
    """exp(S q), and behind it a rigid link that reaches to `tip`. Its end frame is exp(S q)."""

    screws: Basis
    tip: Vector
    # Whether its coordinates are singular at a full turn. The columns of S are then unit vectors.
    tumbles: bool = eqx.field(static=True, default=False)
    # Whether q is a rotation vector and then a translation in the base's axes. S is the identity.
    floats: bool = eqx.field(static=True, default=False)

    def motions(self, state: State) -> Motion:
        return jax.tree.map(lambda leaf: leaf[None], self._motion(state))

    def motion_at(self, state: State, X: Scalar) -> Motion:
        motion = self._motion(state)
        return motion._replace(pose=motion.pose @ Pose.shift(X * self.tip))

    def turn(self, q: Float[Array, " k"], X: Scalar) -> Scalar:
        return self.screws[2] @ q

    def end_pose(self, tip: Pose) -> Pose:
        return tip @ Pose.shift(-self.tip)

    def tip_pose(self, end: Pose) -> Pose:
        return end @ Pose.shift(self.tip)

    def direction(self) -> Vector:
        return _unit(self.tip)

    def extent(self, q: Float[Array, " k"], end: Pose) -> tuple[Vector, Vector, Scalar]:
        return end.position, end.point(self.tip), jnp.linalg.norm(self.tip)

    def _motion(self, state: State) -> Motion:
        if self.floats:
            return _floating_motion(state)
        S = self.screws
        xi, xid, xidd = (S @ x for x in state)
        if S.shape[1] > 1:
            return screw_motion(xi, S, xid, xidd, 1.0)
        screw = Screw.along(xi)  # a single axis does not move itself
        return Motion(Pose(screw.rotation(), screw.position()), S, xid, xidd)


class Rod(Shape):
    """A piece of rod with the strain ξ(X) = Φ(X) q + reference."""

    length: eqx.AbstractVar[Scalar]
    reference: eqx.AbstractVar[Twist]
    num_nodes: eqx.AbstractVar[int]

    @abc.abstractmethod
    def basis(self, X: ArrayLike) -> Basis:
        """Φ(X)."""

    def strain(self, q: Float[Array, " k"], X: ArrayLike) -> Twist:
        return self.basis(X) @ q + self.reference_at(X)

    def reference_at(self, X: ArrayLike) -> Twist:
        return self.reference

    def end_pose(self, tip: Pose) -> Pose:
        return tip

    def tip_pose(self, end: Pose) -> Pose:
        return end

    def direction(self) -> Vector:
        return _unit(self.reference[3:])

    def extent(self, q: Float[Array, " k"], end: Pose) -> tuple[Vector, Vector, Scalar]:
        X, weights = gauss_legendre(self.num_nodes)
        stretches = jax.vmap(lambda X: jnp.linalg.norm(self.strain(q, X)[3:]))(X)
        return jnp.zeros(3), end.position, self.length * (weights @ stretches)

    def cuts(self) -> Float[np.ndarray, " nodes+1"]:
        """The fractions X at which `motions` are given: the Gauss nodes, and then 1."""
        return np.append(gauss_legendre(self.num_nodes)[0], 1.0)


def _unit(x: Vector) -> Vector:
    return x * jax.lax.rsqrt(jnp.where(x @ x > 0, x @ x, 1.0))


def between_samples(samples: Float[Array, "sample 6"], X: ArrayLike) -> Twist:
    """The cubic through the four nearest of samples that are evenly spaced from X = 0 to 1."""
    count, place = min(len(samples), 4), jnp.asarray(X) * (len(samples) - 1)
    first = jnp.clip(jnp.floor(place) - 1, 0, len(samples) - count)
    nodes, x = np.arange(count), place - first
    weights = [
        math.prod((x - j) / (i - j) for j in nodes.tolist() if j != i) for i in nodes.tolist()
    ]
    return jnp.stack(weights) @ jax.lax.dynamic_slice_in_dim(samples, first.astype(np.int32), count)


def gauss_legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes on [0, 1], ascending, and weights that sum to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


@final
class ConstantStrain(Rod):
    """A rod whose strain is the same all along it, so that g(X) = exp(X L ξ̂) exactly."""

    length: Scalar
    reference: Twist
    matrix: Basis
    num_nodes: int = eqx.field(static=True)

    def basis(self, X: ArrayLike) -> Basis:
        return self.matrix

    def motions(self, state: State) -> Motion:
        return map_over(lambda X: self.motion_at(state, X), self.cuts())

    def motion_at(self, state: State, X: Scalar) -> Motion:
        B, (q, qd, qdd) = self.matrix, state
        return screw_motion(self.strain(q, X), B, B @ qd, B @ qdd, X * self.length)

    def turn(self, q: Float[Array, " k"], X: Scalar) -> Scalar:
        return X * self.length * self.strain(q, X)[2]


@final
class VariableStrain(Rod):
    """A rod whose strain varies along it.

    Its pose is advanced from node to node by a Magnus step of order four (Zanna 1999). With the
    strains ξ₁ and ξ₂ at the two Gauss points of a step of length h,

        g ← g exp(h ξ̂),    ξ = (ξ₁ + ξ₂) / 2 + (√3 h / 12) ad(ξ₁) ξ₂.
    """

    length: Scalar
    reference: Twist
    scale: Twist  # multiplies the rows of `functions`
    functions: Callable[[ArrayLike], Basis] = eqx.field(static=True)
    num_nodes: int = eqx.field(static=True)
    variation: Float[Array, "sample 6"] | None = None  # of the reference along the rod

    def reference_at(self, X: ArrayLike) -> Twist:
        if self.variation is None:
            return self.reference
        return self.reference + between_samples(self.variation, X)

    def basis(self, X: ArrayLike) -> Basis:
        return self.scale[:, None] * self.functions(X)

    def motions(self, state: State) -> Motion:
        return self._integrate(state, jnp.asarray(self.cuts()))

    def motion_at(self, state: State, X: Scalar) -> Motion:
        # X may be traced, so all steps are taken, and those beyond X have no length.
        cuts = self.cuts()[:-1]
        return last(self._integrate(state, jnp.append(jnp.where(cuts >= X, X, cuts), X)))

    def motion_from_nodes(self, state: State, X: Scalar, node: Callable[[Array], Motion]) -> Motion:
        """Like `motion_at`, but quicker, and without the acceleration.

        `node(i)` gives the known motion of Gauss node i. One step leads on from the last before X.
        """
        passed = jnp.sum(self.cuts()[:-1] < X, dtype=np.int32)
        start = row(jnp.append(0.0, self.cuts()), passed)
        at_base: tuple = Pose.identity(), 0.0, 0.0
        pose, jacobian, twist = choose(passed > 0, tuple(node(passed - 1)[:3]), at_base)
        values = jax.vmap(self._basis_and_variation)(start + (X - start) * gauss_legendre(2)[0])
        step = self._magnus_step(state, X - start, values, pose)
        return Motion(step.pose, jacobian + step.jacobian, twist + step.twist, jnp.zeros(6))

    def turn(self, q: Float[Array, " k"], X: Scalar) -> Scalar:
        nodes, weights = gauss_legendre(self.num_nodes)
        return X * self.length * weights @ jax.vmap(lambda x: self.strain(q, x)[2])(X * nodes)

    def _integrate(self, state: State, ends: Float[Array, " cells"]) -> Motion:
        """The motions at the ascending fractions `ends`, with one Magnus step to each."""
        starts = jnp.append(0.0, ends[:-1])
        widths = ends - starts
        # This stands outside the loop, so that the compiler can evaluate the basis at constant X.
        values = jax.vmap(jax.vmap(self._basis_and_variation))(
            starts[:, None] + widths[:, None] * gauss_legendre(2)[0]
        )
        step = lambda cell, start: self._magnus_step(state, cell[0], cell[1], start)
        return chained(step, (widths, values))

    def _basis_and_variation(self, X: Scalar) -> tuple[Basis, Twist | None]:
        """The unscaled basis at X, and what the reference strain has more there."""
        functions = self.functions(X)
        return functions, None if self.variation is None else between_samples(self.variation, X)

    def _magnus_step(
        self, state: State, width: Scalar, values: tuple, start: Pose | None = None
    ) -> Motion:
        """One step over the fraction `width` of the rod, from the pose `start`.

        `values` is `_basis_and_variation` at the two Gauss points of the step, stacked.
        """
        q, qd, qdd = state
        functions, variations = values
        h = width * self.length
        B1, B2 = self.scale[:, None] * functions
        rest1, rest2 = (self.reference,) * 2 if variations is None else self.reference + variations
        xi1, xi2 = B1 @ q + rest1, B2 @ q + rest2
        c = np.sqrt(3) / 12 * h
        xi = (xi1 + xi2) / 2 + c * bracket(xi1, xi2)
        Z = (B1 + B2) / 2 + bracket(c * xi1, B2) - bracket(c * xi2, B1)  # ∂ξ/∂q
        xid, xidd = Z @ qd, Z @ qdd + 2 * c * bracket(B1 @ qd, B2 @ qd)
        return screw_motion(xi, Z, xid, xidd, h, start)
