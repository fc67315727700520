"""The strain along the soft parts of a chain."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from soromox.mechanics._chain import Chain, Run
from soromox.mechanics._shapes import Rod, gauss_legendre
from soromox.mechanics._spatial import Coordinates, Scalar, Twist
from soromox.native._loops import map_over

__all__ = ["RodNode", "along_rod", "strain_at"]


class RodNode(NamedTuple):
    """A Gauss node."""

    segment: Int[Array, ""]
    s: Scalar  # from the robot's base
    weight: Scalar  # its share of the arc length [m]
    strain: Twist  # the reference included


def along_rod(
    chain: Chain, q: Coordinates, step: Callable, carry: PyTree
) -> tuple[Any, Float[Array, "dof ..."] | None]:
    """Scan `step(carry, node) -> (carry, wrench)` from base to tip; give the carry and Σ Φᵀ wrench.

    A wrench is (6,), (6, m) or None.
    """
    starts = jnp.cumsum(chain.segment_length) - chain.segment_length

    def visit(carry: PyTree, element: Run, q: Array, segment: Array, start: Scalar) -> tuple:
        rod = element.shape
        if not isinstance(rod, Rod):
            return carry, None

        def at_node(carry: PyTree, node: tuple) -> tuple:
            X, weight, basis = node
            strain = basis @ q + rod.reference
            carry, wrench = step(
                carry, RodNode(segment, start + X * rod.length, weight * rod.length, strain)
            )
            return carry, None if wrench is None else basis.T @ wrench

        X, weights = gauss_legendre(rod.num_nodes)
        nodes = (X, weights, jax.vmap(rod.basis)(X))
        if jax.tree.leaves(carry):
            carry, forces = jax.lax.scan(at_node, carry, nodes)
        else:
            forces = map_over(lambda node: at_node(carry, node)[1], nodes)
        return carry, None if forces is None else forces.sum(axis=0)

    qs, segments = chain.split(q), chain.segment_indices()
    carry, forces = chain.walk(visit, carry, qs, segments, [starts[i] for i in segments])
    given = [force for force in forces if force is not None]
    if not given:
        return carry, None
    columns = given[0].shape[2:]
    return carry, chain.join(
        [jnp.zeros(q.shape + columns) if f is None else f for f, q in zip(forces, qs, strict=True)]
    )


def strain_at(chain: Chain, q: Coordinates, s: Scalar) -> Twist:
    owner, X = chain.place(s)

    def visit(strain: Twist, element: Run, q: Array, segment: Array) -> tuple[Twist, None]:
        if isinstance(element.shape, Rod):
            strain = jnp.where(segment == owner, element.shape.strain(q, X), strain)
        return strain, None

    return chain.walk(visit, jnp.zeros(6), chain.split(q), chain.segment_indices())[0]
