"""The group of rigid motions in space: 4 × 4 transforms and twists `[ω, v]`."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._checks import as_shaped
from soromox.geometry import so3
from soromox.geometry._boundary import checked_jit
from soromox.geometry._screw import Screw, Twist, Vector, cross, skew, stumpff

__all__ = ["adjoint", "coadjoint", "exp", "hat", "inverse", "log", "small_adjoint", "tangent"]

Transform = Float[Array, "4 4"]
Operator = Float[Array, "6 6"]


@checked_jit
def hat(twist: Twist) -> Float[Array, "4 4"]:
    """[[ω̂, v], [0, 0]]."""
    xi = _as_twist(twist)
    return jnp.vstack([jnp.column_stack([skew(xi[:3]), xi[3:]]), np.zeros(4)])


@checked_jit
def exp(twist: Twist) -> Transform:
    """The motion along a twist for unit time."""
    screw = Screw.along(_as_twist(twist))
    return _transform(screw.rotation(), screw.position())


@checked_jit
def log(transform: Transform) -> Twist:
    """The twist that leads to a transform with a turn of at most π."""
    R, p = _parts(transform)
    return _twist_to(so3.log(R), p)


@checked_jit
def inverse(transform: Transform) -> Transform:
    """[[Rᵀ, −Rᵀp], [0, 1]]."""
    R, p = _parts(transform)
    return _transform(R.T, -R.T @ p)


@checked_jit
def adjoint(transform: Transform) -> Operator:
    """Ad(g) = [[R, 0], [p̂R, R]], which takes twists from the frame g to its parent."""
    R, p = _parts(transform)
    return jnp.block([[R, jnp.zeros_like(R)], [cross(p, R), R]])


@checked_jit
def small_adjoint(twist: Twist) -> Operator:
    """ad(ξ) = [[ω̂, 0], [v̂, ω̂]], the matrix of the Lie bracket."""
    xi = _as_twist(twist)
    W = skew(xi[:3])
    return jnp.block([[W, jnp.zeros_like(W)], [skew(xi[3:]), W]])


@checked_jit
def coadjoint(twist: Twist) -> Operator:
    """−ad(ξ)ᵀ, which acts on wrenches and momenta."""
    return -small_adjoint(twist).T


@checked_jit
def tangent(twist: Twist) -> Operator:
    """∫₀¹ exp(σ ad ξ) dσ, which takes ξ̇ to the twist ġ g⁻¹ of g = exp(ξ̂)."""
    return Screw.along(_as_twist(twist)).tangent()


def _twist_to(omega: Vector, position: Vector) -> Twist:
    """The twist that reaches a position while it turns by ω, which may be anything under 2π."""
    c, turned = stumpff(omega @ omega), cross(omega, position)
    v = position - turned / 2 + (c[3] - 2 * c[4]) / (2 * c[2]) * cross(omega, turned)
    return jnp.concatenate([omega, v])


def _transform(R: Float[Array, "3 3"], p: Vector) -> Transform:
    return jnp.vstack([jnp.column_stack([R, p]), np.eye(4)[3]])


def _parts(transform: Transform) -> tuple[Float[Array, "3 3"], Vector]:
    g = as_shaped("transform", transform, (4, 4))
    return g[:3, :3], g[:3, 3]


def _as_twist(twist: Twist) -> Twist:
    return as_shaped("twist", twist, (6,), "angular part first")
