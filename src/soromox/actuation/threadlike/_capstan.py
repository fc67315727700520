"""Friction between a tendon and its guide.

The tension at s is that at the tendon's start times exp(−μ θ(s)), where θ is the angle through
which the path has turned in space. Inside a segment its unit tangent turns at the rate
‖κ × t̂ + t̂′‖. Between two segments it has a corner, wherever the strain jumps or a joint is bent.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.actuation._builtin import norm_and_inverse
from soromox.actuation._host import Channels, Coordinates, Host
from soromox.actuation.threadlike import _paths
from soromox.actuation.threadlike._routing import ThreadlikeRouting
from soromox.mechanics.interface import (
    RodSegment,
    Scalar,
    along_pieces,
    along_segments,
    body_of,
    count_pieces,
    gauss_legendre,
    placed,
)
from soromox.native import fuse
from soromox.native.interface import map_over

__all__: list[str] = []

Directions = Float[Array, "path 3"]


@fuse
def force(
    routing: ThreadlikeRouting,
    robot: Host,
    q: Coordinates,
    thrust: Channels,
    friction: Channels,
    by_path: bool = False,
) -> Float[Array, "dof *path"]:
    """Σ Φᵀ[d × t̂; t̂] · thrust · exp(−friction·θ), summed over the paths or a column for each."""
    presence = _paths.presence(routing, robot).astype(q.dtype)

    def step(carry: tuple[Channels, Directions], segment: RodSegment) -> tuple:
        (angle, arriving), present = carry, _paths.row(presence, segment.index)
        passage = _Passage.of(routing, robot, segment, present, arriving)
        angle += passage.corner
        decay = jnp.exp(-friction * (angle + passage.to_nodes))
        wrenches = passage.wrenches * (passage.weights * decay * thrust)[..., None]
        carry = angle + present * passage.to_end, passage.leaving
        return carry, wrenches.mT if by_path else wrenches.sum(axis=1)

    start = jnp.zeros_like(thrust), jnp.zeros((len(thrust), 3), q.dtype)
    return along_segments(body_of(robot).chain(), q, step, start)[1]


@fuse
def pieces(
    routing: ThreadlikeRouting, robot: Host, q: Coordinates
) -> tuple[Float[Array, "path piece dof"], Float[Array, "path piece"]]:
    """The Jacobian of each piece's length, and the angle turned since the piece before.

    A piece is the term of one Gauss node in the path's length. Segments with fewer nodes than
    others are filled up with pieces that have no length.
    """
    chain, count = body_of(robot).chain(), routing.num_paths
    presence = _paths.presence(routing, robot).astype(q.dtype)
    num_pieces, width = count_pieces(chain, q)

    def step(carry: tuple[Array, Channels, Directions], segment: RodSegment) -> tuple:
        (angles, since_node, arriving), present = carry, _paths.row(presence, segment.index)
        passage = _Passage.of(routing, robot, segment, present, arriving)
        to_nodes = jnp.vstack([-(since_node + passage.corner), passage.to_nodes])
        # Near a kink of the rate of turning, the polynomial through it can dip below zero.
        turns = jnp.diff(to_nodes, axis=0)
        turns = placed((present * jnp.where(turns < 0, 0.0, turns)).T, 0, width)
        angles = jax.lax.dynamic_update_index_in_dim(
            angles, turns, segment.number, 0, allow_negative_indices=False
        )
        since_node = present * (passage.to_end - passage.to_nodes[-1])
        wrenches = (passage.wrenches * passage.weights[..., None]).mT
        own_column = np.eye(segment.num_nodes, width, dtype=q.dtype)[:, None, None]
        return (angles, since_node, passage.leaving), wrenches[..., None] * own_column

    zeros = lambda *shape: jnp.zeros(shape, q.dtype)
    start = zeros(num_pieces, count, width), zeros(count), zeros(count, 3)
    if chain.slides:
        (angles, _, _), by_piece = along_pieces(chain, q, step, start)
        jacobian = by_piece.transpose(2, 0, 3, 1)
    else:  # A coordinate changes only its own segment, so one column a node holds all its pieces.
        (angles, _, _), by_node = along_segments(chain, q, step, start)
        segment_of = np.concatenate(chain.segment_indices())[chain.element_of_coordinate()]
        is_own = segment_of == np.arange(len(presence))[:, None, None]
        jacobian = jnp.where(is_own, by_node.transpose(1, 2, 0)[:, None], 0.0)
    return jacobian.reshape(count, -1, len(q)), angles.swapaxes(0, 1).reshape(count, -1)


class _Passage(NamedTuple):
    """The paths within one segment."""

    corner: Channels  # the angle that they turn through as they enter it
    to_nodes: Float[Array, "node path"]  # the angle from there to each Gauss node
    to_end: Channels
    wrenches: Float[Array, "node path 6"]  # of a unit thrust
    weights: Float[Array, "node path"]  # [m]; zero for a path that is not `present`
    leaving: Directions

    @staticmethod
    def of(
        routing: ThreadlikeRouting,
        robot: Host,
        segment: RodSegment,
        present: Channels,
        arriving: Directions,
    ) -> "_Passage":
        def tangents(X: Scalar) -> tuple[Directions, Directions]:
            return _paths.tangents(routing, routing.params, robot, segment.at(X))

        def direction(X: Scalar) -> Directions:
            t = tangents(X)[1]
            return t * (present * norm_and_inverse(t)[1])[:, None]

        def at_node(X: Scalar) -> tuple[Channels, Float[Array, "path 6"]]:
            """dθ/dX, and the wrench of a unit thrust."""
            (d, t), (_, change) = jax.jvp(tangents, (X,), (jnp.ones_like(X),))
            change += jnp.cross(segment.length * segment.at(X).strain[:3], t)
            inverse = norm_and_inverse(t)[1]
            rate = norm_and_inverse(jnp.cross(t, change))[0] * inverse**2
            return rate, _paths.wrenches(d, t, inverse)

        # A law that is given piece by piece has each piece evaluated on its own side of a border.
        gap = 4 * jnp.finfo(arriving.dtype).eps * (segment.start + segment.length)
        inset = jnp.where(segment.length > 2 * gap, gap / segment.length, 0.5)
        first, last = map_over(direction, jax.lax.stop_gradient(jnp.stack([inset, 1 - inset])))
        if segment.turn is not None:
            arriving = arriving @ segment.turn
        X, weights = gauss_legendre(segment.num_nodes)
        rates, wrenches = map_over(at_node, X.astype(arriving.dtype))
        return _Passage(
            corner=_angle_between(arriving, first),
            to_nodes=_running_weights(len(X)) @ rates,
            to_end=weights @ rates,
            wrenches=wrenches,
            weights=weights[:, None] * (segment.length * present),
            leaving=last,
        )


def dahl_rate(z: Channels, sliding: Channels, length: Channels) -> Channels:
    """ż = (v − |v| z) / `length`: z relaxes towards the sign of the sliding speed v."""
    return (sliding - jnp.abs(sliding) * z) / length


def dahl_step(z: Channels, slid: Channels, length: Channels) -> Channels:
    """The integral of `dahl_rate` over a slide in one direction."""
    direction = jnp.where(slid == 0, jnp.where(z < 0, -1.0, 1.0), jnp.sign(slid))
    return direction + (z - direction) * jnp.exp(-direction * slid / length)


def _angle_between(a: Directions, b: Directions) -> Channels:
    """Zero, with a finite gradient, if they are parallel or one of them vanishes."""
    sine, cosine = norm_and_inverse(jnp.cross(a, b))[0], jnp.sum(a * b, axis=-1)
    return jnp.arctan2(sine, jnp.where(sine > 0, cosine, 1.0))


def _running_weights(count: int) -> Float[np.ndarray, "node node"]:
    """Row k integrates, from 0 to Gauss node k, the polynomial through values at all the nodes."""
    legendre, x = np.polynomial.legendre, 2 * gauss_legendre(count)[0] - 1
    cardinal = np.linalg.inv(legendre.legvander(x, count - 1))
    return legendre.legval(x, legendre.legint(cardinal, lbnd=-1)).T / 2
