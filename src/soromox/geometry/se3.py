"""The group of rigid motions in space: 4 × 4 transforms and twists `[ω, v]`."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import as_shaped
from soromox.geometry import so3
from soromox.geometry._boundary import checked_jit
from soromox.geometry._screw import Screw, Twist, cross, skew
from soromox.geometry._transforms import Transform, rotation_and_position, transform_of, twist_to

__all__ = ["adjoint", "coadjoint", "exp", "hat", "inverse", "log", "small_adjoint", "tangent"]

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
    return transform_of(screw.rotation(), screw.position())


@checked_jit
def log(transform: Transform) -> Twist:
    """The twist that leads to a transform with a turn of at most π."""
    R, p = rotation_and_position(transform)
    return twist_to(so3.log(R), p)


@checked_jit
def inverse(transform: Transform) -> Transform:
    """[[Rᵀ, −Rᵀp], [0, 1]]."""
    R, p = rotation_and_position(transform)
    return transform_of(R.T, -R.T @ p)


@checked_jit
def adjoint(transform: Transform) -> Operator:
    """Ad(g) = [[R, 0], [p̂R, R]], which takes twists from the frame g to its parent."""
    R, p = rotation_and_position(transform)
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


def _as_twist(twist: Twist) -> Twist:
    return as_shaped("twist", twist, (6,), "angular part first")
