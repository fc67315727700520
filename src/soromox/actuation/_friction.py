"""Coulomb friction of tendons in motion.

A tendon is a row of *pieces*, from its motor to the end at which it is tied. Before piece j it
turns through the angle θⱼ, and slides past that turn at the speed vⱼ at which all the pieces from j
on shorten. Under the tension T at the motor, the capstan equation gives piece k the tension

    Tₖ = T exp(−μ Σⱼ≤ₖ θⱼ zⱼ),    zⱼ = sign(T) vⱼ / max(|vⱼ|, v₀).

The *direction* zⱼ is 1 where the tendon is pulled in, −1 where it is let out, and in between where
it sticks. Friction takes the power Σ (Tⱼ₋₁ − Tⱼ) vⱼ, of which no term can be negative. One
direction for a whole tendon would not ensure that, since its parts can slide opposite ways.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.actuation._host import Channels, Coordinates, MomentMatrix
from soromox.mechanics.interface import Scalar
from soromox.native.interface import map_over, sum_over

__all__ = ["Pieces", "Sliding", "SlidingEstimate"]

PerPiece = Float[Array, "channel piece"]
Rows = Float[Array, "channel piece dof"]

# The speed v₀ at which a stuck tendon creeps, in its own lengths per second, by the bits of a
# number. Friction's slope is 1/v₀, so rounding in Newton's method sets how small it can be.
_CREEP_RATES = {64: 1e-8, 32: 1e-5}
# Each turn that can stick adds to the rank of Newton's matrix, and to its iterations. A tendon with
# more turns than the first number has them gathered into as many groups as the second.
_MOST_TURNS, _GROUPS = 24, 12


class Pieces(NamedTuple):
    """The tendons of one actuator, in one configuration."""

    jacobian: Rows  # of the length of each piece
    wrap: PerPiece  # μθ of the turn before each piece
    length: Channels  # of each whole tendon, roughly; it sets v₀
    scale: Channels  # the factor σ from that length to the work coordinate

    def grouped(self) -> "Pieces":
        """Fewer pieces, if there are many: neighbouring turns then stick and slide as one.

        Within a group, the tension goes from that before it to that after it in the proportions of
        a tendon that is pulled in. So pulling in is exact, and friction still only takes power. On
        release, tensions inside a group of the wrap a are off by up to a²/4.
        """
        if (count := self.wrap.shape[1]) <= _MOST_TURNS:
            return self
        size = -(-count // _GROUPS)

        def in_groups(x: Float[Array, "channel piece ..."]) -> Array:
            padding = [(0, 0), (0, -count % size)] + [(0, 0)] * (x.ndim - 2)
            return jnp.pad(x, padding).reshape(-1, size, *x.shape[2:])

        def of_group(group: tuple[Array, Array]) -> tuple[Coordinates, Coordinates, Scalar]:
            """The rows on which the tensions before and after it act, and its wrap."""
            jacobian, wrap = group[0], jnp.cumsum(group[1])
            is_bent = wrap[-1] > jnp.finfo(wrap.dtype).eps ** 0.5
            lost = -jnp.expm1(-jnp.where(is_bent, wrap, 1.0))
            fraction = lost / lost[-1]
            return (1 - fraction) @ jacobian, fraction @ jacobian, wrap[-1]

        groups = map_over(of_group, (in_groups(self.jacobian), in_groups(self.wrap)))
        before, after, wrap = (x.reshape(len(self.wrap), -1, *x.shape[1:]) for x in groups)
        last, first = ((0, 0), (0, 1), (0, 0)), ((0, 0), (1, 0), (0, 0))
        jacobian = jnp.pad(before, last) + jnp.pad(after, first)
        return self._replace(jacobian=jacobian, wrap=jnp.pad(wrap, first[:2]))


class SlidingEstimate(NamedTuple):
    """What Newton's method remembers from one iteration to the next."""

    speed: PerPiece
    direction: PerPiece  # without the sign of the tension, and as an unknown of its own


class Sliding(NamedTuple):
    """Tendons under tension, and how fast they slide past each turn."""

    pieces: Pieces
    tension: Channels  # at the motor
    speed: PerPiece

    @staticmethod
    def of(pieces: Pieces, qd: Coordinates, effort: Channels) -> "Sliding":
        shortening = -map_over(lambda row: row @ qd, _flat(pieces.jacobian))
        speed = jax.lax.cumsum(shortening.reshape(pieces.wrap.shape), axis=1, reverse=True)
        return Sliding(pieces, -pieces.scale * effort, speed)

    def tensions(self) -> PerPiece:
        return self.tension[:, None] * self.ratios()

    def force(self) -> Coordinates:
        rows = _flat(self.tensions()), _flat(self.pieces.jacobian)
        return -sum_over(lambda row: row[0] * row[1], rows)

    def moment_matrix(self) -> MomentMatrix:
        """The force per unit effort."""
        thrusts = self.pieces.scale[:, None] * self.ratios()
        return map_over(lambda tendon: tendon[0] @ tendon[1], (thrusts, self.pieces.jacobian)).T

    def estimate(self, before: SlidingEstimate | None) -> SlidingEstimate:
        """The directions that the last iteration's linearized law predicts for these speeds.

        Plain Newton's method sees no slope in sliding, and jumps over the narrow range of speeds in
        which a tendon sticks. As in contact, the primal–dual method of Chan, Golub and Mulet (1999)
        finds it. It takes a Newton step on w max(|v|, v₀) = v, and cuts w back to [−1, 1].
        """
        if before is None:
            return SlidingEstimate(self.speed, self._slip_direction())
        speedup = self._slip_sign(before.speed) * (self.speed - before.speed)
        direction = (self.speed - before.direction * speedup) / self._floored(before.speed)
        return SlidingEstimate(self.speed, jnp.clip(direction, -1.0, 1.0))

    def damping(self, estimate: SlidingEstimate) -> tuple[Array, Array]:
        """The factors of −∂force/∂q̇ = leftᵀ right. They have no more rows than coordinates.

        The exponential is replaced by its secant between the law's directions and the estimated
        ones. With its tangent, the iteration would approach a stuck tendon only linearly.
        """
        pieces, direction = self.pieces, self._slip_direction()
        gap = self._exponents(estimate.direction - direction)
        is_small = jnp.abs(gap) < 1e-4
        secant = jnp.where(is_small, 1.0, (jnp.exp(gap) - 1) / jnp.where(is_small, 1.0, gap))
        tensions = jnp.abs(self.tensions()) * secant
        by_speed = (1 - estimate.direction * self._slip_sign(self.speed)) / self._floored(
            self.speed
        )

        def of_tendon(tendon: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            jacobian, tension, slope = tendon

            def add_piece(beyond: tuple, piece: tuple) -> tuple[tuple, tuple]:
                row, tension, slope = piece
                pull, lengthening = beyond[0] + tension * row, beyond[1] + row
                return (pull, lengthening), (slope * pull, lengthening)

            zero = jnp.zeros_like(jacobian[0])
            return jax.lax.scan(add_piece, (zero, zero), (jacobian, tension, slope), reverse=True)[
                1
            ]

        tendons = pieces.jacobian, tensions, pieces.wrap * by_speed
        left, right = map(_flat, map_over(of_tendon, tendons))
        if len(left) <= left.shape[1]:
            return left, right
        return map_over(lambda column: column @ left, right.T), jnp.eye(left.shape[1])

    def linear_speed(self) -> Scalar:
        """The change of speed [m/s] over which `damping` holds, at the least."""
        rubs = (self.pieces.wrap > 0) & (self.tension != 0)[:, None]
        return jnp.min(jnp.where(rubs, self._creep_speed(), np.inf))

    def _creep_speed(self) -> Float[Array, "channel 1"]:
        length = jnp.where(self.pieces.length > 0, self.pieces.length, 1.0)
        return _CREEP_RATES[jnp.finfo(self.speed.dtype).bits] * length[:, None]

    def _floored(self, speed: PerPiece) -> PerPiece:
        """max(|v|, v₀)."""
        return jnp.maximum(jnp.abs(speed), self._creep_speed())

    def _slip_sign(self, speed: PerPiece) -> PerPiece:
        """The sign of the speed, or zero where the tendon sticks."""
        return jnp.where(jnp.abs(speed) > self._creep_speed(), jnp.sign(speed), 0.0)

    def _slip_direction(self) -> PerPiece:
        sign = self._slip_sign(self.speed)
        return jnp.where(sign == 0, self.speed / self._creep_speed(), sign)

    def _exponents(self, direction: PerPiece) -> PerPiece:
        sign = jnp.where(self.tension < 0, -1.0, 1.0)[:, None]
        return -sign * jnp.cumsum(self.pieces.wrap * direction, axis=1)

    def ratios(self) -> PerPiece:
        """Tₖ / T."""
        return jnp.exp(self._exponents(self._slip_direction()))


def _flat(x: Float[Array, "channel piece ..."]) -> Float[Array, "channel*piece ..."]:
    return jax.lax.collapse(x, 0, 2)
