"""How the elastic energy of sliding rods depends on their twists, while the servos stand still.

With aᵢ = kᵢ R(θᵢ) uᵢ in the symbols of `_strains`, the part of it that changes with them is

    ½ Σ ∫ τᵢ² / GJᵢ ds − ½ ∫ |Σ aᵢ|² / Σ kᵢ ds.

The second term turns curved rods toward each other, and is what makes them snap.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.chain._spatial import Scalar, symmetric
from soromox.mechanics.sliding._bundle import Bundle
from soromox.mechanics.sliding._mesh import Mesh
from soromox.mechanics.sliding._strains import Strains, turned
from soromox.native.interface import map_over, sum_over_many

__all__ = ["Twisting", "Twists", "twist_stiffness"]

Twists = Float[Array, "rod 1+torques"]


def twist_stiffness(bundle: Bundle, mesh: Mesh) -> Twists:
    """Of each twist coordinate, from torsion alone."""
    norms = 2 * np.arange(bundle.modes.torques) + 1
    exposed = 1 / (mesh.extents.exposed_compliance[:, None] * norms)
    return jnp.column_stack([1 / mesh.extents.hidden_compliance, exposed])


class _Point(NamedTuple):
    """A point of the quadrature, while no rod is twisted."""

    weight: Scalar  # its length, over Σ k
    moments: Float[Array, "rod 2"]  # a
    modes: Twists  # the derivatives of each rod's angle by its twists

    def moments_at(self, twists: Twists) -> Float[Array, "rod 2"]:
        return jax.vmap(turned)(self.moments, jnp.sum(self.modes * twists, axis=1))


class Twisting(NamedTuple):
    stiffness: Twists
    points: _Point  # stacked

    @staticmethod
    def of(bundle: Bundle, servos: Float[Array, " 2*rod"]) -> "Twisting":
        parts = bundle.modes.split(jnp.pad(servos, (0, bundle.modes.num_dofs - len(servos))))
        mesh = Mesh.of(bundle, parts.exposed)

        def at(point: tuple) -> _Point:
            s, weight, segments = point
            strains = Strains.at(bundle, parts, mesh.extents, segments, s)
            moments = strains.stiffness[:, None] * strains.rest_curvatures
            return _Point(weight / strains.stiffness.sum(), moments, strains.angle_modes)

        return Twisting(twist_stiffness(bundle, mesh), map_over(at, mesh.gauss_points()))

    def angle(self, twists: Twists) -> Scalar:
        """A bound on the angle [rad] by which these twists turn any section."""
        orders = np.arange(twists.shape[1] - 1)
        return (jnp.abs(twists) @ np.append(1.0, 1 / (2 * orders + 1))).max()

    def gradient(self, twists: Twists) -> Twists:
        def of_point(point: _Point) -> Twists:
            moments = point.moments_at(twists)
            y, z = point.weight * moments.sum(axis=0)
            return (y * moments[:, 1] - z * moments[:, 0])[:, None] * point.modes

        return self.stiffness * twists + sum_over_many(of_point, self.points)

    def hessian(self, twists: Twists) -> Float[Array, "n n"]:
        """The second term has ∂²/∂θᵢ∂θⱼ = (δᵢⱼ aᵢ · Σ a − aᵢ · aⱼ) / Σ k."""

        def of_point(point: _Point) -> Float[Array, "n n"]:
            moments, modes = point.moments_at(twists), point.modes
            products = symmetric(point.weight * moments @ moments.T) * (1 - np.eye(len(moments)))
            by_angles = jnp.diag(products.sum(axis=1)) - products
            blocks = (by_angles[:, None] * modes[:, :, None])[..., None] * modes
            return blocks.reshape(twists.size, twists.size)

        return jnp.diag(self.stiffness.ravel()) + symmetric(sum_over_many(of_point, self.points))
