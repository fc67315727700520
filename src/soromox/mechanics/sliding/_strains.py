"""The strains of the rods at one place of the exposed backbone.

The backbone's frame does not twist (Bishop 1975). Rod i is turned about it by the angle θᵢ. With
its bending stiffness kᵢ and its rest curvature uᵢ, the rods together have the curvature

    κ = (m + Σ kᵢ R(θᵢ) uᵢ) / Σ kᵢ,

where m is the bending moment that they carry (Rucker, Jones and Webster 2010).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.mechanics.chain._bases import BASES
from soromox.mechanics.chain._spatial import Scalar, Twist
from soromox.mechanics.sliding._bundle import Bundle, ByRod, Parts
from soromox.mechanics.sliding._mesh import Extents
from soromox.mechanics.sliding._tube import CrossSection
from soromox.native.interface import add

__all__ = ["Strains", "backbone_strain"]


def turned(vector: Float[Array, "2"], angle: Scalar) -> Float[Array, "2"]:
    """A vector in the plane of a section, turned about the backbone."""
    cosine, sine = jnp.cos(angle), jnp.sin(angle)
    return jnp.stack([cosine * vector[0] - sine * vector[1], sine * vector[0] + cosine * vector[1]])


def backbone_strain(curvature: Float[Array, "2"]) -> Twist:
    """The strain ξ of the frame that does not twist."""
    return jnp.concatenate([np.zeros(1), curvature, np.eye(3)[0]])


class _Rod(NamedTuple):
    is_there: Bool[Array, ""]
    section: CrossSection
    angle: Scalar
    angle_modes: Float[Array, " 1+torques"]
    twist_rate: Scalar
    rate_modes: Float[Array, " 1+torques"]
    rest_strain: Float[Array, "3"]


class Strains(NamedTuple):
    """At one arc length. A rod that is not there has the section and the angle of its tip."""

    is_there: Bool[Array, " rod"]
    sections: CrossSection  # of each rod
    angles: ByRod  # θ
    angle_modes: Float[Array, "rod 1+torques"]  # the derivatives of each by its twist coordinates
    twist_rates: ByRod  # dθ/ds
    rate_modes: Float[Array, "rod 1+torques"]  # likewise
    rest_strains: Float[Array, "rod 3"]  # each in its own frame
    stiffness: ByRod  # k, which is zero for a rod that is not there
    rest_curvatures: Float[Array, "rod 2"]  # R(θ) u
    curvature_modes: Float[Array, " moments+steps"]  # the derivatives of κ by the bend coordinates
    curvature: Float[Array, "2"]

    @staticmethod
    def at(
        bundle: Bundle, parts: Parts, extents: Extents, segments: Int[Array, " rod"], s: Scalar
    ) -> "Strains":
        """With an `s` for each rod, only what belongs to single rods means anything."""
        arcs = jnp.broadcast_to(s, segments.shape)
        rods = [_rod(bundle, i, parts, extents, segments[i], arcs[i]) for i in range(len(arcs))]
        stacked: _Rod = jax.tree.map(lambda *x: jnp.stack(x), *rods)
        stiffness = jnp.where(stacked.is_there, stacked.section.bending_stiffness, 0.0)
        rest_curvatures = jax.vmap(turned)(stacked.rest_strain[:, 1:], stacked.angle)

        count, compliance = bundle.modes.moments, 1 / stiffness.sum()
        polynomials = BASES["legendre"](arcs[0] * (1 / extents.length), count - 1)[:count]
        steps = [(segments[i] <= last).astype(s.dtype) for i, last in bundle.modes.steps]
        modes = jnp.stack(polynomials + steps) * (compliance * (1 / extents.bending_compliance))
        curvature = modes @ parts.bends + (compliance * stiffness) @ rest_curvatures
        return Strains(*stacked, stiffness, rest_curvatures, modes, curvature)

    def through_angles(self, by_angles: Float[Array, "m rod"]) -> Parts:
        """The derivatives of something by the coordinates, from those by the angles θ."""
        bends = jnp.zeros((len(by_angles), len(self.curvature_modes), 2))
        twists = by_angles[:, :, None] * self.angle_modes
        return Parts(by_angles, jnp.zeros_like(by_angles), twists, bends)

    def through_curvature(self, by_curvature: Float[Array, "m 2"]) -> Parts:
        """The same from those by κ. In both, the feeds are left out."""
        shares = self.stiffness * (1 / self.stiffness.sum())
        swung = shares * jnp.stack([-self.rest_curvatures[:, 1], self.rest_curvatures[:, 0]])
        bends = self.curvature_modes[:, None] * by_curvature[:, None]
        return self.through_angles(by_curvature @ swung)._replace(bends=bends)

    def of_rod(self, index: int) -> Float[Array, "3"]:
        """The twist rate and the two curvatures of one rod, in its own frame."""
        return jnp.append(self.twist_rates[index], turned(self.curvature, -self.angles[index]))

    def of_rod_jacobian(self, index: int) -> Float[Array, "3 dof"]:
        """Its derivatives by the coordinates, without the feeds."""
        (_, y, z), is_own = self.of_rod(index), np.eye(len(self.angles))[index]
        axes = jax.vmap(turned, (0, None))(jnp.asarray(np.eye(2)), self.angles[index])
        of_bending = self.through_curvature(jnp.vstack([np.zeros(2), axes]))
        of_turning = self.through_angles(jnp.outer(jnp.stack([jnp.zeros_like(y), z, -y]), is_own))
        of_twisting = np.outer(np.eye(3)[0], is_own)[:, :, None] * self.rate_modes
        parts = add(of_bending, of_turning)
        return parts._replace(twists=parts.twists + of_twisting).joined()


def _rod(
    bundle: Bundle, index: int, parts: Parts, extents: Extents, segment: Int[Array, ""], s: Scalar
) -> _Rod:
    """Its torque is a polynomial in ζ, the fraction of its exposed compliance before s."""
    tube, count = bundle.tubes[index], bundle.modes.torques
    is_there = segment < tube.num_segments
    segment, distance = segment - ~is_there, jnp.where(is_there, extents.exposed[index] - s, 0.0)
    section, rest_strain = tube.section(segment, distance), tube.rest_strain(segment, distance)
    compliance, rest_angle = tube.to_tip(segment, distance)

    stiffness = 1 / extents.exposed_compliance[index]
    zeta = 1 - compliance * stiffness
    P = BASES["legendre"](zeta, count)
    integrals = [(P[j + 1] - P[j - 1]) * (1 / (4 * j + 2)) for j in range(1, count)]
    modes = jnp.stack([jnp.ones_like(zeta), zeta, *integrals])
    angle = parts.turns[index] + tube.whole()[1] - rest_angle + modes @ parts.twists[index]
    rate_modes = jnp.stack([jnp.zeros_like(zeta), *P[:count]]) * (
        stiffness / section.twist_stiffness
    )
    rate = rest_strain[0] + rate_modes @ parts.twists[index]
    return _Rod(is_there, section, angle, modes, rate, rate_modes, rest_strain)
