"""The material of one sliding rod.

A place on the rod is given by its distance from the tip, since the tip is what comes out first.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from soromox.mechanics.chain._shapes import between_samples, gauss_legendre
from soromox.mechanics.chain._spatial import Scalar, Vector
from soromox.native.interface import row

__all__ = ["CrossSection", "Tube"]

_TAPER_NODES = 8  # They integrate 1 / GJ to 1e-6 where a segment's radius falls to a third.


class CrossSection(NamedTuple):
    """The properties of a round section, per unit of length."""

    radius: Scalar  # the outer one
    area: Scalar
    mass: Scalar  # ρA
    rotary_inertia: Scalar  # ρI, about a diameter
    bending_stiffness: Scalar  # EI
    twist_stiffness: Scalar  # GJ
    bending_damping: Scalar
    twist_damping: Scalar


class Tube(eqx.Module):
    """A round rod, with a row for each segment, from the gripped end to the tip.

    Both tables have samples that are evenly spaced along each segment. A single one means a
    constant. Five samples of `sections` describe a linear taper exactly.
    """

    lengths: Float[Array, " segment"]
    sections: CrossSection  # (segment, sample)
    rest_strains: Float[Array, "segment sample 3"]  # the twist and the two curvatures

    @property
    def num_segments(self) -> int:
        return len(self.lengths)

    @property
    def length(self) -> Scalar:
        return self.lengths.sum()

    def ends(self) -> Float[Array, " segment"]:
        """The distance from the tip of each segment's far end. The last is zero."""
        return _sums_beyond(self.lengths)

    def segment_at(self, distance: Scalar) -> Int[Array, ""]:
        return jnp.sum(self.ends()[:-1] >= distance, dtype=np.int32)

    def section(self, segment: Int[Array, ""], distance: Scalar) -> CrossSection:
        return _through_samples(row(self.sections, segment), self._fraction(segment, distance))

    def rest_strain(self, segment: Int[Array, ""], distance: Scalar) -> Vector:
        return _rest_strain(row(self.rest_strains, segment), self._fraction(segment, distance))

    def to_tip(self, segment: Int[Array, ""], distance: Scalar) -> tuple[Scalar, Scalar]:
        """From this place to the tip: the compliance ∫ ds / GJ, and the rod's twist at rest."""
        tables, ends = (self.sections, self.rest_strains), self.ends()
        own = _integrals(*row((*tables, self.lengths), segment), distance - row(ends, segment))
        beyond = _sums_beyond(jax.vmap(_integrals)(*tables, self.lengths, self.lengths))
        compliance, angle = own + row(beyond, segment)
        return compliance, angle

    def whole(self) -> tuple[Scalar, Scalar]:
        """`to_tip` from the gripped end."""
        return self.to_tip(np.int32(0), self.length)  # type: ignore[arg-type]

    def mass_beyond(self, distance: Scalar) -> Float[Array, "3"]:
        """Of all that is farther from the tip: its mass, its moment about here, and its ρJ."""
        nodes, weights = gauss_legendre(3)

        def of_segment(samples: CrossSection, length: Scalar, end: Scalar) -> Array:
            near = jnp.where(distance > end + length, end + length, jnp.maximum(distance, end))
            width = end + length - near
            distances = near + width * nodes
            at = jax.vmap(_through_samples, (None, 0))(samples, 1 - (distances - end) / length)
            terms = jnp.stack([at.mass, at.mass * (distances - distance), 2 * at.rotary_inertia])
            return width * (terms @ weights)

        return jax.vmap(of_segment)(self.sections, self.lengths, self.ends()).sum(axis=0)

    def twist_retardation(self) -> Scalar:
        """Its twist damping over its twist stiffness [s], as under a uniform torque."""
        compliance = self.lengths[:, None] / self.sections.twist_stiffness
        times = self.sections.twist_damping / self.sections.twist_stiffness
        return jnp.sum(compliance * times) / compliance.sum()

    def _fraction(self, segment: Int[Array, ""], distance: Scalar) -> Scalar:
        end, length = row((self.ends(), self.lengths), segment)
        return 1 - (distance - end) / length


def _sums_beyond(values: Float[Array, "segment ..."]) -> Float[Array, "segment ..."]:
    """For each segment, the sum over those that are nearer to the tip."""
    shifted = jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])
    return jax.lax.cumsum(shifted, reverse=True)


def _through_samples(samples: CrossSection, X: Scalar) -> CrossSection:
    """The polynomial through a segment's samples, at the fraction X of it."""
    count = len(samples.radius)
    coefficients = np.linalg.inv(np.vander(np.linspace(0, 1, count), increasing=True))
    weights = jnp.stack([jnp.ones_like(X), *(X**power for power in range(1, count))]) @ coefficients
    return jax.tree.map(lambda values: weights @ values, samples)


def _rest_strain(samples: Float[Array, "sample 3"], X: Scalar) -> Vector:
    return samples[0] if len(samples) == 1 else between_samples(samples, X)


def _integrals(
    sections: CrossSection, rest_strains: Float[Array, "sample 3"], length: Scalar, span: Scalar
) -> Float[Array, "2"]:
    """The compliance and the twist at rest of the last `span` of one segment."""
    is_uniform = len(sections.radius) == len(rest_strains) == 1
    nodes, weights = gauss_legendre(1 if is_uniform else _TAPER_NODES)

    def integrands(X: Scalar) -> Array:
        stiffness = _through_samples(sections, X).twist_stiffness
        return jnp.stack([1 / stiffness, _rest_strain(rest_strains, X)[0]])

    return span * (weights @ jax.vmap(integrands)(1 - span / length * nodes))
