"""Coordinates x, with q = B x, in which the body's own stiffness is the identity."""

import dataclasses
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from soromox._base.numerics import diagonal, precision
from soromox.mechanics.interface import (
    Chain,
    Coordinates,
    Inertia,
    Limbs,
    LocalMatrices,
    Probed,
    Run,
    Scalar,
    State,
    elastic_force,
    generalized_momentum,
    sweep,
)
from soromox.native.interface import map_over, product, times

__all__ = ["Units"]

Square = Float[Array, "n n"]


class Units(eqx.Module):
    """The coordinates x, limb by limb. No spring couples a limb to the hub."""

    limbs: Limbs = eqx.field(static=True)
    length: Scalar  # of the robot
    basis: Float[Array, "limb local local"]  # B, upper triangular
    motion: LocalMatrices  # xᵀ motion x is the mean square of rotation and of displacement / length

    @staticmethod
    def of(chain: Chain, length: Scalar, limbs: Limbs) -> "Units":
        motion, K = _motion_and_stiffness(chain, length, limbs)

        # Where the body has no stiffness of its own, a fraction of its weight stands in.
        mass = sum(run.inertia.mass.sum() for run in chain.runs if run.inertia is not None)
        moment = 0.1 * mass * (1 + jnp.abs(chain.gravity).sum()) * length
        stand_in, k = jnp.where(limbs.is_padding, 1.0, moment * diagonal(motion)), limbs.size
        basis = map_over(lambda x: _basis(*x), (K[:, :k, :k], stand_in[:, :k]))
        if hub := len(limbs.hub):
            of_hub = _basis(limbs.count * K[0, k:, k:], limbs.count * stand_in[0, k:])
            below = jnp.broadcast_to(jnp.pad(of_hub, ((0, 0), (k, 0))), (limbs.count, hub, k + hub))
            basis = jnp.concatenate([jnp.pad(basis, ((0, 0), (0, 0), (0, hub))), below], axis=1)
        in_x = map_over(lambda x: product(x[1].T, product(*x)), (motion, basis))
        return Units(limbs, length, basis, in_x)

    @property
    def motion_diagonal(self) -> Coordinates:
        return self.limbs.summed(diagonal(self.motion))

    def size(self, x: Coordinates) -> Scalar:
        """How far x moves the body: about 1 for a turn by a radian."""
        return jnp.sqrt(jnp.abs(self.inner(x, x)))

    def askew(self) -> Coordinates:
        """A fixed x without any symmetry, each of whose entries has a size of up to one."""
        of_each = self.motion_diagonal
        random = np.random.default_rng(0).uniform(-1, 1, len(of_each))
        return jnp.where(of_each > 0, random * jax.lax.rsqrt(of_each), 0.0)

    def inner(self, x: Coordinates, y: Coordinates) -> Scalar:
        of_limb = lambda motion, x, y: x @ times(motion, y)
        by_limb = self.motion, self.limbs.local(x), self.limbs.local(y)
        return map_over(lambda limb: of_limb(*limb), by_limb).sum()

    def change(self, x: Coordinates) -> Coordinates:
        """B x, which is a change of q."""
        return self._transformed(self.basis, x)

    def force(self, force: Coordinates) -> Coordinates:
        """Bᵀ τ, which is the generalized force τ in x."""
        return self._transformed(self.basis.mT, force)

    def probed(self, linear: Callable[[Coordinates], Coordinates]) -> Probed:
        """Bᵀ A B, where `linear` applies A."""
        directions = jax.vmap(self.limbs.merged, 2)(self.basis)
        return map_over(lambda change: self.force(linear(change)), directions).T

    def _transformed(self, matrices: Array, vector: Coordinates) -> Coordinates:
        by_limb = matrices, self.limbs.local(vector)
        return self.limbs.merged(map_over(lambda limb: times(*limb), by_limb))


def _motion_and_stiffness(
    chain: Chain, length: Scalar, limbs: Limbs
) -> tuple[LocalMatrices, LocalMatrices]:
    """The matrices of `Units.motion` and of the body's springs, both by q."""
    if (shape := chain.sliding) is not None:
        return jnp.diag(shape.bundle.angle_per_unit() ** 2)[None], chain.runs[0].stiffness
    even = sweep(_with_even_masses(chain, length), State.at_rest(jnp.zeros(chain.num_dofs)))
    linear = dataclasses.replace(chain, continua=(), rest=None, preload=None)
    both = lambda x: (generalized_momentum(even, x), elastic_force(linear, x))
    motion, K = map_over(both, jnp.asarray(limbs.directions()))
    return limbs.matrices(motion.T), limbs.matrices(K.T)


def _with_even_masses(chain: Chain, length: Scalar) -> Chain:
    """With like balls for masses, so that the mass matrix measures geometry alone."""
    count = sum(run.inertia.mass.size for run in chain.runs if run.inertia is not None)
    ball = jnp.concatenate([jnp.ones(3), jnp.ones(3) / length**2]) / count

    def even(run: Run) -> Run:
        if run.inertia is None:
            return run
        balls = Inertia.of_sections(jnp.broadcast_to(ball, (*run.inertia.mass.shape, 6)))
        return dataclasses.replace(run, inertia=balls, armature=None)

    return dataclasses.replace(chain, runs=tuple(map(even, chain.runs)), masses=None)


def _basis(K: Square, stand_in: Float[Array, " n"]) -> Square:
    """The B for which Bᵀ K B is the identity; or a diagonal one, if K is not definite."""
    own, eye = diagonal(K), np.eye(len(K))
    root = jax.lax.linalg.cholesky(K + jnp.where(own > 0, 0.0, stand_in) * eye)
    definite = jnp.all(diagonal(root) ** 2 > 10 * precision(1) * own)
    root = jnp.where(definite, root, jnp.sqrt(jnp.abs(own) + stand_in) * eye)
    return jnp.triu(solve_triangular(root, eye, lower=True).T)
