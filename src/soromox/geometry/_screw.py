"""The motion along a constant screw ξ = (κ, ν) over a distance h, and its derivatives.

Everything is a polynomial in ξ, weighted by functions of h and |κ|² that are smooth at zero.
Many distances on one screw therefore share the polynomials.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

__all__ = ["Screw", "cross", "skew", "stumpff"]

Scalar = Float[Array, ""]
Vector = Float[Array, "3"]
Twist = Float[Array, "6"]

_SERIES_LIMIT = 10.0  # of θ², a little beyond half a turn
_SERIES_TERMS = 12  # the first dropped term is under 3e-18 of the sum
_LEVI_CIVITA = np.cross(np.eye(3)[:, None], np.eye(3)).astype(np.int8)  # suits any precision


def skew(v: Vector) -> Float[Array, "3 3"]:
    """The matrix of x ↦ v × x."""
    return v @ _LEVI_CIVITA


def cross(a: Vector, b: Float[Array, "3 ..."]) -> Float[Array, "3 ..."]:
    """a × b, or a × each column of b."""
    return skew(a) @ b


@jax.jit
def stumpff(z: Scalar) -> list[Scalar]:
    """c_k(z) = Σ (−z)ⁿ / (2n + k)! for k = 0..7. With z = θ²: cos θ, sin θ / θ, and so on."""
    small = z < _SERIES_LIMIT

    def series(z: Scalar) -> list[Scalar]:
        c = []
        for k in (6, 7):
            total = jnp.zeros_like(z)
            for n in reversed(range(_SERIES_TERMS)):
                total = 1 / math.factorial(2 * n + k) - z * total
            c.append(total)
        for k in reversed(range(6)):
            c.insert(0, 1 / math.factorial(k) - z * c[1])
        return c

    def closed_form(z: Scalar) -> list[Scalar]:
        theta, reciprocal = jnp.sqrt(z), 1 / z
        c = [jnp.cos(theta), jnp.sin(theta) / theta]
        for k in range(6):
            c.append((1 / math.factorial(k) - c[k]) * reciprocal)
        return c

    # Under `vmap` both sides run, so each gets an argument on which it is finite.
    return jax.lax.cond(
        small,
        lambda: series(jnp.where(small, z, 0.0)),
        lambda: closed_form(jnp.where(small, _SERIES_LIMIT, z)),
    )


class Screw(NamedTuple):
    """exp(h ξ̂). Build it with `Screw.along`."""

    kappa: Vector
    nu: Vector
    h: Scalar
    a: list[Scalar]  # a_k = h^k c_k(h²|κ|²)

    @staticmethod
    def along(xi: Twist, h: ArrayLike = 1.0) -> "Screw":
        kappa, h = xi[:3], jnp.asarray(h, xi.dtype)
        c = stumpff(h**2 * (kappa @ kappa))
        a = [h**k * c_k for k, c_k in enumerate(c)]
        # XLA would compute the series anew for each entry of a matrix.
        return Screw(kappa, xi[3:], h, jax.lax.optimization_barrier(a))

    def rotation(self) -> Float[Array, "3 3"]:
        K = skew(self.kappa)
        return np.eye(3, dtype=K.dtype) + self.a[1] * K + self.a[2] * (K @ K)

    def position(self) -> Vector:
        turned = cross(self.kappa, self.nu)
        return self.h * self.nu + self.a[2] * turned + self.a[3] * cross(self.kappa, turned)

    def tangent(self) -> Float[Array, "6 6"]:
        """T = ∫₀ʰ exp(σ ad ξ) dσ, which takes ξ̇ to the twist ġ g⁻¹."""
        K, N, a = skew(self.kappa), skew(self.nu), self.a
        KK, lead = K @ K, 2 * self.kappa @ self.nu
        T = self.h * np.eye(3, dtype=K.dtype) + a[2] * K + a[3] * KK
        # A linear part is the derivative of its angular part as κ moves along ν.
        Q = (
            a[2] * N
            + a[3] * (K @ N + N @ K)
            + self._slope(2) * (lead * K)
            + self._slope(3) * (lead * KK)
        )
        return jnp.block([[T, jnp.zeros_like(T)], [Q, T]])

    def tangent_drift(self, xid: Twist) -> Twist:
        """Ṫ ξ̇: the rate of the twist T ξ̇ while ξ̇ stays constant."""

        def polynomials(kappa: Vector, kappad: Vector) -> Float[Array, "3 3"]:
            swing, rate = cross(kappa, kappad), 2 * kappa @ kappad
            return jnp.stack([rate * swing, rate * cross(kappa, swing), cross(kappad, swing)])

        P, dP = jax.jvp(polynomials, (self.kappa, xid[:3]), (self.nu, xid[3:]))
        weights = jnp.stack([self._slope(2), self._slope(3), self.a[3]])
        slopes = jnp.stack([self._slope(2, 2), self._slope(3, 2), self._slope(3)])
        return jnp.concatenate(
            [weights @ P, weights @ dP + slopes @ (2 * (self.kappa @ self.nu) * P)]
        )

    def _slope(self, k: int, order: int = 1) -> Scalar:
        """A derivative of a_k by |κ|²."""
        if order == 0:
            return self.a[k]
        return k / 2 * self._slope(k + 2, order - 1) - self.h / 2 * self._slope(k + 1, order - 1)
