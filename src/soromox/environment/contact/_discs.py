"""The discs that fill a flat section, and the search for the one that reaches deepest.

A rectangle or an ellipse is filled by discs whose centres lie on its long axis. The parameter m
picks one of them, from −1 at one end to 1 at the other.

In a bore, an ellipse touches on both sides. One deepest disc would flip between them, so its discs
are parted into three *zones*, each of which has a deepest one. Then m runs through just one zone.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment.contact._cells import FlatSection, parabola
from soromox.mechanics.interface import Scalar, Vector, norm
from soromox.native.interface import call_when, frozen

__all__ = ["Gradient", "Peak", "Slice", "nearest_disc"]

# By this fraction of half the thickness, a rectangle's discs shrink towards the ends. Against a
# plane, the deepest would otherwise jump from one end to the other.
_CROWN = 0.02
# The middle zone of an ellipse with the half sizes a and b ends where its normal has turned by this
# many times b / a. Against a flat side, the outer zones then join in at the depth b / 8.
_MIDDLE_ZONE = 0.5
_MOST_REFINEMENTS = 8  # of the deepest disc. A plane takes one, and a ball about five.
_LEVEL = 0.01  # A disc counts as at the peak if its slope puts that within so much of its m.

Gradient = Callable[[Vector], Vector]  # of the distance from the counterpart


class Peak(NamedTuple):
    """The disc that reaches deepest. Neither field has a derivative."""

    m: Scalar
    # How far m moves as the slope of the depth grows there. It is zero where m stays at an end.
    compliance: Scalar


class _Bracket(NamedTuple):
    """Two values of m, and the slope of the depth at each. The newer one comes last."""

    ends: Float[Array, "2"]
    slopes: Float[Array, "2"]
    rounds: Int[Array, ""]

    def holds_peak(self) -> Bool[Array, ""]:
        rise = self.slopes * (self.ends[::-1] - self.ends)
        return (rise[0] > 0) & (rise[1] >= 0)

    def estimate(self) -> Scalar:
        """Where the line through the slopes is zero; or the end toward which the depth rises.

        With a valley between the ends, it passes from one to the other without a jump.
        """
        total = jnp.abs(self.slopes).sum()
        bias = self.slopes.sum() / jnp.where(total > 0, total, 1.0)
        return (self.ends.sum() + bias * jnp.abs(self.ends[1] - self.ends[0])) / 2


class Slice(NamedTuple):
    """A section at one place."""

    center: Vector
    along: Vector  # the direction of its width
    half_width: Scalar
    half_thickness: Scalar
    is_rectangle: Bool[Array, ""]
    zone: Scalar | None = None  # −1, 0 or 1; None for all discs. A rectangle has no zones.

    @staticmethod
    def of(section: FlatSection, u: Scalar, center: Vector) -> "Slice":
        along = parabola(section.axes[:, 0], u)[0]
        half_width, half_thickness = parabola(section.half_sizes, u)[0]
        return Slice(center, along / norm(along), half_width, half_thickness, section.is_rectangle)

    def disc(self, m: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        """The offset of the disc m along the width, its radius, and the radius's slope by that."""
        a, b = self.half_width, self.half_thickness
        sine = m  # the part of an ellipse's normal along its width, where it touches the disc
        if self.zone is not None:
            border = _MIDDLE_ZONE * b / a
            outer = (self.zone * (1 + border) + m * (1 - border)) / 2
            sine = jnp.where(self.zone == 0, border * m, outer)
        shrink = jax.lax.rsqrt(b**2 + (a**2 - b**2) * sine**2)
        crown = _CROWN * jnp.minimum(a - b, b)
        tilt = 2 * _CROWN * b / jnp.maximum(a - b, b)
        in_rectangle = (a - b) * m, b - crown * m**2, -tilt * m
        in_ellipse = (a**2 - b**2) * sine * shrink, b**2 * shrink, -sine
        return jax.tree.map(lambda *x: jnp.where(self.is_rectangle, *x), in_rectangle, in_ellipse)

    def deepest(self, gradient: Gradient, is_wanted: Array | bool = True) -> Scalar:
        """The m at which the depth stops rising, or zero unless wanted. It has no derivative.

        This is the rule of false position in its Pegasus form (Dowell and Jarratt 1972), which
        scales down the slope at an end that stays. Each round is continuous in the state.
        """
        dtype = self.half_width.dtype
        level = float(np.finfo(dtype).eps) ** 0.6  # a slope that counts as zero

        def narrow(old: _Bracket) -> _Bracket:
            # The first two rounds evaluate the ends m = −1 and m = 1.
            is_end = old.rounds < 2
            m = jnp.where(is_end, 2 * old.rounds.astype(dtype) - 1, old.estimate())
            slope, last = frozen(self._depth_slope(gradient, m)), old.slopes[1]
            stays = ~is_end & (slope * last > 0)
            scaled = old.slopes[0] * last / jnp.where(stays, last + slope, 1.0)
            return _Bracket(
                ends=jnp.stack([jnp.where(stays, old.ends[0], old.ends[1]), m]),
                slopes=jnp.stack([jnp.where(stays, scaled, last), slope]),
                rounds=old.rounds + 1,
            )

        def goes_on(at: _Bracket) -> Bool[Array, ""]:
            is_rough = (jnp.abs(at.slopes[1]) > level) & (at.rounds < 2 + _MOST_REFINEMENTS)
            return is_wanted & ((at.rounds < 2) | (at.holds_peak() & is_rough))

        first = _Bracket(jnp.zeros(2, dtype), jnp.zeros(2, dtype), jnp.zeros((), np.int32))
        return jax.lax.while_loop(goes_on, narrow, first).estimate()

    def peak(self, gradient: Gradient, is_wanted: Array | bool = True) -> Peak:
        """The `deepest` disc, with what `following` needs."""
        m = self.deepest(gradient, is_wanted)

        def compliance() -> Scalar:
            step = float(np.finfo(m.dtype).eps) ** 0.4
            slope_at = lambda m: frozen(self._depth_slope(gradient, m))
            slope, beside = jax.lax.map(slope_at, jnp.stack([m, m + step]))
            fall = (slope - beside) / step
            return jnp.where(jnp.abs(slope) < _LEVEL * fall, 1 / fall, 0.0)

        return Peak(m, call_when(is_wanted & (jnp.abs(m) < 1), compliance))

    def following(self, gradient: Gradient, peak: Peak) -> Scalar:
        """The m of a peak, with the derivative that the implicit function theorem gives it."""
        slope = call_when(peak.compliance > 0, lambda: self._depth_slope(gradient, peak.m))
        return peak.m + peak.compliance * (slope - frozen(slope))

    def _depth_slope(self, gradient: Gradient, m: Scalar) -> Scalar:
        """The slope of the depth of the disc m, by its offset."""
        offset, _, slope = self.disc(m)
        return slope - gradient(self.center + offset * self.along) @ self.along


def nearest_disc(
    section: FlatSection, u: Scalar, center: Vector, x: Vector
) -> tuple[Vector, Scalar]:
    """The centre and the radius of that disc of the section at u which is nearest to x."""
    flat = Slice.of(section, u, center)

    def in_rectangle() -> tuple[Scalar, Scalar]:
        reach = flat.half_width - flat.half_thickness
        return jnp.clip((x - center) @ flat.along, -reach, reach), flat.half_thickness

    def in_ellipse() -> tuple[Scalar, Scalar]:
        away_from = lambda x: lambda y: (y - x) / jnp.maximum(norm(y - x), 1e-12)
        peak = frozen(flat).peak(away_from(frozen(x)), flat.half_width > flat.half_thickness)
        return flat.disc(flat.following(away_from(x), peak))[:2]

    offset, radius = jax.lax.cond(section.is_rectangle, in_rectangle, in_ellipse)
    return center + offset * flat.along, radius
