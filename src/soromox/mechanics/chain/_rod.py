"""The strain along the soft parts of a chain."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from soromox.mechanics.chain._chain import Chain, Run
from soromox.mechanics.chain._shapes import Rod, State, gauss_legendre, last
from soromox.mechanics.chain._spatial import Coordinates, Scalar, Twist, Wrench, symmetric
from soromox.mechanics.forces._forces import ElementBlocks
from soromox.mechanics.sliding._pieces import Flow, Piece, force_of_flow, pieces_of
from soromox.native.interface import joined, map_over, sum_over

__all__ = [
    "RodNode",
    "RodSegment",
    "along_pieces",
    "along_rod",
    "along_segments",
    "count_pieces",
    "node_at",
    "stiffness_blocks",
    "strain_at",
    "wrench_of_force",
]

_PIECE_NODES = 2  # as many as the Magnus step over a piece has


class RodNode(NamedTuple):
    """A Gauss node of a rod, in one configuration."""

    segment: Int[Array, ""]
    s: Scalar  # from the robot's base
    weight: Scalar  # its share of the arc length [m]
    strain: Twist  # the reference included
    deformation: Twist  # the strain less the reference


class RodSegment(NamedTuple):
    """A segment of a rod, in one configuration."""

    index: Int[Array, ""]  # type: ignore[assignment]
    number: Int[Array, ""]  # its place in the walk, which is its index unless the rod slides
    start: Scalar  # from the robot's base
    length: Scalar
    num_nodes: int
    at: Callable[[Scalar], RodNode]  # the section at a fraction of its length, without weight
    # The rotation of the joints between the last rod and this one. None if the chain has no joints.
    turn: Float[Array, "3 3"] | None


def along_rod(chain: Chain, q: Coordinates, step: Callable, carry: PyTree) -> tuple[PyTree, PyTree]:
    """Visit the Gauss nodes of a serial chain's rods from base to tip, as a tendon does.

    `step(carry, node)` gives the next carry and a wrench on that section: (6,), (6, m) or None. The
    result is the last carry and the generalized force Σ Φᵀ wrench.
    """
    if chain.slides:

        def through_piece(carry: PyTree, piece: RodSegment) -> tuple:
            X, weights = gauss_legendre(piece.num_nodes)
            nodes = jax.vmap(piece.at)(jnp.asarray(X))._replace(weight=piece.length * weights)
            return jax.lax.scan(step, carry, nodes, unroll=True)

        return along_segments(chain, q, through_piece, carry)

    def visit(carry: PyTree, element: Run, q: Array, segment: Array, start: Scalar) -> tuple:
        rod = element.shape
        if not isinstance(rod, Rod):
            return carry, None

        def at_node(carry: PyTree, node: tuple) -> tuple:
            X, weight, basis = node
            carry, wrench = step(carry, _node(rod, segment, start, X, weight, basis @ q))
            return carry, None if wrench is None else basis.T @ wrench

        X, weights = gauss_legendre(rod.num_nodes)
        nodes = (X, weights, jax.vmap(rod.basis)(X))
        forces: Array | None
        if jax.tree.leaves(carry):
            carry, forces = jax.lax.scan(at_node, carry, nodes)
        else:
            forces = map_over(lambda node: at_node(carry, node)[1], nodes)
        return carry, None if forces is None else forces.sum(axis=0)

    return _walk(chain, q, visit, carry)


def stiffness_blocks(
    chain: Chain, q: Coordinates, of_section: Callable[[RodNode], Float[Array, "6 6"]]
) -> tuple[ElementBlocks, ...]:
    """∫ Φᵀ K Φ ds of each element of each run of rods, where `of_section` gives K at a node."""

    def of_element(element: tuple) -> Float[Array, "k k"]:
        rod, q, segment, start = element

        def at_node(node: tuple) -> Float[Array, "k k"]:
            X, weight, basis = node
            section = _node(rod, segment, start, X, weight, basis @ q)
            return symmetric(basis.T @ (section.weight * of_section(section)) @ basis)

        X, weights = gauss_legendre(rod.num_nodes)
        return sum_over(at_node, (X, weights, jax.vmap(rod.basis)(X)))

    starts = jnp.cumsum(chain.segment_length) - chain.segment_length
    return tuple(
        ElementBlocks(map_over(of_element, (run.shape, own, i, starts[i])), run.coordinates)
        for run, own, i in zip(chain.runs, chain.split(q), chain.segment_indices(), strict=True)
        if isinstance(run.shape, Rod) and run.coordinates[0]
    )


def along_segments(
    chain: Chain, q: Coordinates, step: Callable, carry: PyTree
) -> tuple[PyTree, PyTree]:
    """Like `along_rod`, with a `step(carry, segment)` that gives the wrenches at all its nodes."""
    if chain.slides:
        carry, forces = along_pieces(chain, q, step, carry)
        return carry, None if forces is None else forces.sum(axis=0)
    welded = None if all(isinstance(run.shape, Rod) for run in chain.runs) else jnp.eye(3)

    def visit(carries: tuple, element: Run, q: Array, index: Array, start: Scalar) -> tuple:
        (carry, turn), rod = carries, element.shape
        if not isinstance(rod, Rod):
            return (carry, turn @ last(rod.motions(State.at_rest(q))).pose.rotation), None
        at = lambda X: _node(rod, index, start, X, 0.0, rod.basis(X) @ q)
        carry, wrenches = step(
            carry, RodSegment(index, index, start, rod.length, rod.num_nodes, at, turn)
        )
        bases = jax.vmap(rod.basis)(gauss_legendre(rod.num_nodes)[0])
        return (carry, welded), jnp.tensordot(bases, wrenches, ((0, 1), (0, 1)))

    (carry, _), force = _walk(chain, q, visit, (carry, welded))
    return carry, force


def along_pieces(
    chain: Chain, q: Coordinates, step: Callable, carry: PyTree
) -> tuple[PyTree, PyTree]:
    """`along_segments` for the sliding rod that is in focus, with a force for each piece of it.

    A piece lies within one segment, and may have no length.
    """
    shape, nodes = chain.sliding, gauss_legendre(_PIECE_NODES)[0]
    assert shape is not None

    def visit(carry: PyTree, numbered: tuple[ArrayLike, Piece]) -> tuple:
        number, piece = numbered

        def at(X: Scalar) -> RodNode:
            segment, start, length, strain, rest = piece.point(shape, q, X)
            whole, deformation = jnp.append(strain, np.eye(3)[0]), jnp.pad(strain - rest, (0, 3))
            return RodNode(segment, start + X * length, jnp.zeros(()), whole, deformation)

        segment, start, length, *_ = piece.point(shape, q, jnp.zeros(()))
        own = RodSegment(segment, jnp.asarray(number), start, length, _PIECE_NODES, at, None)
        carry, wrenches = step(carry, own)
        if wrenches is None:
            return carry, None
        slopes = jax.vmap(lambda X: piece.slopes(shape, q, X))(nodes)
        moments = wrenches[:, :3] * (1 / jnp.where(length > 0, length, np.inf))
        force = jnp.tensordot(slopes.basis, moments, ((0, 1), (0, 1)))
        return carry, (force, Flow.of(slopes, length), 2 * moments)

    stacks: list[PyTree] = []
    stack: PyTree
    first = 0
    for pieces in pieces_of(shape, q):
        count = len(pieces.span.value.start)
        numbered = first + np.arange(count, dtype=np.int32), pieces
        if jax.tree.leaves(carry):
            carry, stack = jax.lax.scan(visit, carry, numbered)
        else:
            stack = map_over(lambda x, carry=carry: visit(carry, x)[1], numbered)
        stacks, first = [*stacks, stack], first + count
    if stacks[0] is None:
        return carry, None
    forces, flows, moments = joined(stacks)
    return carry, forces + force_of_flow(shape, flows, moments)


def count_pieces(chain: Chain, q: Coordinates) -> tuple[int, int]:
    """How many times `along_segments` takes its step, and the most nodes in one of those."""
    if chain.sliding is None:
        rods = [run.shape for run in chain.runs if isinstance(run.shape, Rod)]
        return len(chain.segment_length), max(rod.num_nodes for rod in rods)
    return sum(len(pieces.span.value.start) for pieces in pieces_of(chain.sliding, q)), _PIECE_NODES


def _node(
    rod: Rod, index: Array, start: Scalar, X: ArrayLike, weight: Scalar | float, deformation: Twist
) -> RodNode:
    s = start + X * rod.length
    return RodNode(index, s, weight * rod.length, deformation + rod.reference_at(X), deformation)


def _walk(
    chain: Chain, q: Coordinates, visit: Callable, carry: PyTree
) -> tuple[PyTree, Array | None]:
    """Run `visit(carry, element, q, segment, start) -> (carry, force)`, and join the forces."""
    starts = jnp.cumsum(chain.segment_length) - chain.segment_length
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
    """The strain ξ at the arc length s. It is zero in a rigid link."""
    owner, X = chain.place(s)

    def visit(strain: Twist, element: Run, q: Array, segment: Array) -> tuple[Twist, None]:
        if isinstance(element.shape, Rod):
            strain = jnp.where(segment == owner, element.shape.strain(q, X), strain)
        return strain, None

    return chain.walk(visit, jnp.zeros(6), chain.split(q), chain.segment_indices())[0]


def node_at(chain: Chain, q: Coordinates, s: Scalar) -> RodNode:
    """The section at the arc length s, without a weight."""
    strain, rest = strain_at(chain, q, s), strain_at(chain, jnp.zeros_like(q), s)
    return RodNode(chain.place(s)[0], s, jnp.zeros(()), strain, strain - rest)


def wrench_of_force(chain: Chain, force: Coordinates, s: Scalar) -> Wrench:
    """The least wrench w(s) on the sections whose generalized force ∫ Φᵀ w ds is this one.

    It is Φ (∫ ΦᵀΦ ds)⁻¹ times the force. On a segment of constant strain, that is the force over
    the length.
    """
    owner, X = chain.place(s)

    def visit(wrench: Wrench, element: Run, force: Array, segment: Array, used: Array) -> tuple:
        rod = element.shape
        if not isinstance(rod, Rod) or not len(force):
            return wrench, None
        nodes, weights = gauss_legendre(rod.num_nodes)
        bases = jax.vmap(rod.basis)(nodes) * used
        gram = rod.length * jnp.einsum("n,nik,nil->kl", weights, bases, bases)
        own = rod.basis(X) @ jnp.linalg.solve(gram + jnp.diag(1 - used), force)
        return jnp.where(segment == owner, own, wrench), None

    used = [present.astype(force.dtype) for present in chain.present()]
    return chain.walk(visit, jnp.zeros(6), chain.split(force), chain.segment_indices(), used)[0]
