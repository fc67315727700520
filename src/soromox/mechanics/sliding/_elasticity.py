"""The elasticity and the damping of sliding rods. In the symbols of `_strains`, they store

    U = ½ ∫ Σ kᵢ |κ − R(θᵢ) uᵢ|² ds + ½ Σ ∫ τᵢ² / GJᵢ ds,

with the torques τᵢ. The first integral runs over the exposed backbone. The second runs over each
whole rod, and is a sum of squares of its twist coordinates.
"""

from collections.abc import Callable
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float, PyTree

from soromox.mechanics._articulated import Block
from soromox.mechanics._forces import Blocks, Force, Instant, Linearized, Loading
from soromox.mechanics._shapes import gauss_legendre
from soromox.mechanics._spatial import Coordinates, Scalar, symmetric
from soromox.mechanics._sweep import Sweep
from soromox.mechanics.sliding._bundle import Bundle, Parts
from soromox.mechanics.sliding._mesh import Mesh, Span
from soromox.mechanics.sliding._strains import Strains
from soromox.native._fuse import filtered_jit
from soromox.native._loops import sum_over
from soromox.native._trees import add, frozen

__all__ = ["SlidingSprings", "damping_matrix", "elastic_energy", "stiffness_matrix"]

# A step mode can be nearly a sum of polynomials. This fraction of the backbone's stiffness then
# keeps it at zero. It is 1 % of what a step in the middle has beyond ten polynomials.
_STEP_PENALTY = 1e-4

Square = Float[Array, "n n"]


@final
class SlidingSprings(Force):
    """The force −∂U/∂q − D q̇."""

    bundle: Bundle

    def apply(self, sweep: Sweep, now: Instant) -> Loading:
        q, qd, _ = sweep.state
        elastic = jax.grad(lambda q: elastic_energy(self.bundle, q))(q)
        return Loading(-elastic - damping_matrix(self.bundle, q) @ qd)

    def linearize(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Linearized:
        bundle, q = frozen((self.bundle, sweep.state.q))
        slope = gamma_h * damping_matrix(bundle, q) + gamma_h**2 * stiffness_matrix(bundle, q)
        return Linearized(self.apply(sweep, now), (Blocks([Block(slope[None])]),))


def elastic_energy(bundle: Bundle, q: Coordinates) -> Scalar:
    parts = bundle.modes.split(q)
    mesh = Mesh.of(bundle, parts.exposed)

    def of_bending(strains: Strains) -> Scalar:
        return strains.stiffness @ jnp.sum((strains.curvature - strains.rest_curvatures) ** 2, 1)

    doubled = integral(of_bending, bundle, parts, mesh)
    doubled += jnp.sum(twist_stiffness(bundle, mesh) * parts.twists**2)
    return (doubled + _step_stiffness(bundle, mesh) @ jnp.sum(parts.bends**2, axis=1)) / 2


def stiffness_matrix(bundle: Bundle, q: Coordinates) -> Square:
    """The Hessian of U by the twists and the bends. It has zeros for the servos."""
    parts = bundle.modes.split(q)
    mesh = Mesh.of(bundle, parts.exposed)
    bending = _gram(bundle, parts, mesh)[0] + jnp.diag(_step_stiffness(bundle, mesh))
    return _whole(bundle, twist_hessian(bundle, parts, mesh), bending)


def damping_matrix(bundle: Bundle, q: Coordinates) -> Square:
    """The viscous material resists changes of the bending moment and of the torques."""
    parts = bundle.modes.split(q)
    mesh = Mesh.of(bundle, parts.exposed)
    stiffness, damping = _gram(bundle, parts, mesh)
    damping += jnp.diag(_step_stiffness(bundle, mesh) * (damping[0, 0] / stiffness[0, 0]))
    times = jnp.stack([tube.twist_retardation() for tube in bundle.tubes])
    return _whole(
        bundle, jnp.diag((times[:, None] * twist_stiffness(bundle, mesh)).ravel()), damping
    )


def twist_stiffness(bundle: Bundle, mesh: Mesh) -> Float[Array, "rod 1+torques"]:
    """Of each twist coordinate, from torsion alone."""
    norms = 2 * np.arange(bundle.modes.torques) + 1
    exposed = 1 / (mesh.extents.exposed_compliance[:, None] * norms)
    return jnp.column_stack([1 / mesh.extents.hidden_compliance, exposed])


def twist_hessian(bundle: Bundle, parts: Parts, mesh: Mesh) -> Square:
    """By the twist coordinates. Curved rods that press on each other add to their torsion.

    With aᵢ = kᵢ R(θᵢ) uᵢ, the energy per length has ∂²/∂θᵢ∂θⱼ = (δᵢⱼ aᵢ · Σ a − aᵢ · aⱼ) / Σ k.
    """
    count, own = parts.twists.size, jnp.diag(twist_stiffness(bundle, mesh).ravel())

    def of_pressing(strains: Strains) -> Square:
        moments = strains.stiffness[:, None] * strains.rest_curvatures
        products = moments @ moments.T * (1 / strains.stiffness.sum()) * (1 - np.eye(len(moments)))
        by_angles, modes = jnp.diag(products.sum(axis=1)) - products, strains.angle_modes
        blocks = (by_angles[:, None] * modes[:, :, None])[..., None] * modes
        return symmetric(blocks.reshape(count, count))

    return own if len(bundle.tubes) == 1 else own + integral(of_pressing, bundle, parts, mesh)


def integral(f: Callable[[Strains], PyTree], bundle: Bundle, parts: Parts, mesh: Mesh) -> PyTree:
    """Of `f` along the exposed backbone, at the points at which its Magnus steps look."""

    def of_span(span: Span) -> PyTree:
        h = span.end - span.start
        at = lambda X: f(Strains.at(bundle, parts, mesh.extents, span.segments, span.start + h * X))
        return jax.tree.map(lambda x: h / 2 * x, add(*map(at, gauss_legendre(2)[0])))

    return sum_over(of_span, mesh.halves().cells)


@filtered_jit  # so that a kernel evaluates it once, however often it asks
def _gram(bundle: Bundle, parts: Parts, mesh: Mesh) -> tuple[Square, Square]:
    """The stiffness and the damping of the bend coordinates about either axis."""

    def of_section(strains: Strains) -> tuple[Square, Square]:
        modes = strains.curvature_modes
        damping = jnp.where(strains.is_there, strains.sections.bending_damping, 0.0).sum()
        weighted = lambda weight: symmetric(jnp.outer(weight * modes, modes))
        return weighted(strains.stiffness.sum()), weighted(damping)

    return integral(of_section, bundle, parts, mesh)


def _step_stiffness(bundle: Bundle, mesh: Mesh) -> Float[Array, " moments+steps"]:
    is_step = np.repeat([0.0, 1.0], [bundle.modes.moments, len(bundle.modes.steps)])
    return _STEP_PENALTY / mesh.extents.bending_compliance * is_step


def _whole(bundle: Bundle, of_twists: Square, of_bends: Square) -> Square:
    of_servos = jnp.zeros((2 * len(bundle.tubes),) * 2)
    return block_diag(of_servos, of_twists, jnp.kron(of_bends, np.eye(2)))
