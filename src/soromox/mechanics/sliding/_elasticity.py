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

from soromox.mechanics.chain._spatial import Coordinates, Scalar, symmetric
from soromox.mechanics.chain._sweep import Sweep
from soromox.mechanics.dynamics._articulated import Block
from soromox.mechanics.forces._forces import Blocks, Force, Instant, Linearized, Loading
from soromox.mechanics.sliding._bundle import Bundle, Parts
from soromox.mechanics.sliding._mesh import Mesh
from soromox.mechanics.sliding._strains import Strains
from soromox.mechanics.sliding._twisting import Twisting, twist_stiffness
from soromox.native.interface import filtered_jit, frozen, sum_over_many

__all__ = ["SlidingSprings", "damping_matrix", "elastic_energy", "stiffness_matrix"]

# A step mode can be nearly a sum of polynomials. This fraction of the backbone's stiffness then
# keeps it at zero. It is 1 % of what a step in the middle has beyond ten polynomials.
_STEP_PENALTY = 1e-4

Square = Float[Array, "n n"]


@final
class SlidingSprings(Force):
    """The force −∂U/∂q − D q̇."""

    bundle: Bundle

    @property
    def is_conservative(self) -> bool:
        return True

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

    doubled = _integral(of_bending, bundle, parts, mesh)
    doubled += jnp.sum(twist_stiffness(bundle, mesh) * parts.twists**2)
    return (doubled + _step_stiffness(bundle, mesh) @ jnp.sum(parts.bends**2, axis=1)) / 2


def stiffness_matrix(bundle: Bundle, q: Coordinates, as_if_straight: bool = False) -> Square:
    """The Hessian of U by the twists and the bends. It has zeros for the servos."""
    parts = bundle.modes.split(q)
    mesh = Mesh.of(bundle, parts.exposed)
    bending = _gram(bundle, parts, mesh)[0] + jnp.diag(_step_stiffness(bundle, mesh))
    if as_if_straight or len(bundle.tubes) == 1:
        return _whole(bundle, jnp.diag(twist_stiffness(bundle, mesh).ravel()), bending)
    of_twists = Twisting.of(bundle, q[bundle.modes.servo_slots]).hessian(parts.twists)
    return _whole(bundle, of_twists, bending)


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


def _integral(f: Callable[[Strains], PyTree], bundle: Bundle, parts: Parts, mesh: Mesh) -> PyTree:
    """Of `f` along the exposed backbone."""

    def at(point: tuple[Scalar, Scalar, Array]) -> PyTree:
        s, weight, segments = point
        value = f(Strains.at(bundle, parts, mesh.extents, segments, s))
        return jax.tree.map(lambda x: weight * x, value)

    return sum_over_many(at, mesh.gauss_points())


@filtered_jit  # so that a kernel evaluates it once, however often it asks
def _gram(bundle: Bundle, parts: Parts, mesh: Mesh) -> tuple[Square, Square]:
    """The stiffness and the damping of the bend coordinates about either axis."""

    def of_section(strains: Strains) -> tuple[Square, Square]:
        modes = strains.curvature_modes
        damping = jnp.where(strains.is_there, strains.sections.bending_damping, 0.0).sum()
        return jnp.outer(strains.stiffness.sum() * modes, modes), jnp.outer(damping * modes, modes)

    stiffness, damping = _integral(of_section, bundle, parts, mesh)
    return symmetric(stiffness), symmetric(damping)


def _step_stiffness(bundle: Bundle, mesh: Mesh) -> Float[Array, " moments+steps"]:
    is_step = np.repeat([0.0, 1.0], [bundle.modes.moments, len(bundle.modes.steps)])
    return _STEP_PENALTY / mesh.extents.bending_compliance * is_step


def _whole(bundle: Bundle, of_twists: Square, of_bends: Square) -> Square:
    of_servos = jnp.zeros((2 * len(bundle.tubes),) * 2)
    return block_diag(of_servos, of_twists, jnp.kron(of_bends, np.eye(2)))
