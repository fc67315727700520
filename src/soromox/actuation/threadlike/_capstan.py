"""Friction between a tendon and its guide.

The tension at s is that at the tendon's start times exp(−μ θ(s)), where θ is the angle through
which the path has turned in space. Inside a segment its unit tangent turns at the rate
‖κ × t̂ + t̂′‖. Between two segments it has a corner, wherever the strain jumps or a joint is bent.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.actuation._builtin import norm_and_inverse
from soromox.actuation._host import Channels, Coordinates, Host
from soromox.actuation.threadlike import _paths
from soromox.actuation.threadlike._routing import ThreadlikeRouting
from soromox.mechanics._host import body_of
from soromox.mechanics._rod import RodSegment, along_segments
from soromox.mechanics._shapes import gauss_legendre
from soromox.mechanics._spatial import Scalar
from soromox.native._fuse import fuse
from soromox.native._loops import map_over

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

        (angle, arriving), present = carry, _paths.row(presence, segment.index)
        # A law that is given piece by piece has each piece evaluated on its own side of a border.
        inset = 4 * jnp.finfo(q.dtype).eps * (1 + segment.start / segment.length)
        first, last = map_over(direction, jax.lax.stop_gradient(jnp.stack([inset, 1 - inset])))
        if segment.turn is not None:
            arriving = arriving @ segment.turn
        angle += _angle_between(arriving, first)

        X, weights = gauss_legendre(segment.num_nodes)
        rates, wrenches = map_over(at_node, X.astype(q.dtype))
        decay = jnp.exp(-friction * (angle + _running_weights(len(X)) @ rates))
        wrenches *= (weights[:, None] * decay * (segment.length * present * thrust))[..., None]
        carry = angle + present * (weights @ rates), last
        return carry, wrenches.mT if by_path else wrenches.sum(axis=1)

    start = jnp.zeros_like(thrust), jnp.zeros((len(thrust), 3), q.dtype)
    return along_segments(body_of(robot).chain(), q, step, start)[1]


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
