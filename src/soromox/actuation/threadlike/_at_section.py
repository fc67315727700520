"""The wrench that routed paths carry across one section of their rod."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from soromox.actuation._builtin import norm_and_inverse
from soromox.actuation._host import Channels, Coordinates, Host
from soromox.actuation.threadlike import _guides, _paths
from soromox.actuation.threadlike._routing import ThreadlikeRouting
from soromox.mechanics.interface import Chain, Rod, Scalar, Wrench, body_of, gauss_legendre, node_at

__all__: list[str] = []


def carried(
    routing: ThreadlikeRouting,
    robot: Host,
    q: Coordinates,
    s: Scalar,
    tension: Channels,
    ratios: Float[Array, "path piece"] | None = None,
) -> Wrench:
    """Σ T [d × t̂; t̂] over the paths that cross the section at s, in its frame.

    With friction, `ratios` gives the tension of each piece as a fraction of that at the start.
    """
    chain = body_of(robot).chain()
    node = node_at(chain, q, s)
    if routing.guides is None:
        d, t = _paths.tangents(routing, routing.params, robot, node)
        if ratios is not None:
            by_segment = ratios.reshape(len(ratios), len(chain.segment_length), -1)
            tension *= _between_nodes(chain, by_segment[:, node.segment], *chain.place(s))
    else:
        d, t, chords = _guides.chords_at(routing, robot, q, s)
        if ratios is not None:
            tension *= ratios[np.arange(len(ratios)), chords]
    inside = _paths.row(_paths.presence(routing, robot).astype(q.dtype), node.segment)
    return _paths.wrenches(d, t, inside * tension * norm_and_inverse(t)[1]).sum(axis=0)


def _between_nodes(
    chain: Chain, values: Float[Array, "path node"], segment: Int[Array, ""], X: Scalar
) -> Channels:
    """The polynomial through values at the Gauss nodes of a segment, at the fraction X of it."""
    result = jnp.zeros(len(values))
    for run in chain.runs:
        if isinstance(run.shape, Rod):
            nodes = gauss_legendre(run.shape.num_nodes)[0]
            is_same = np.eye(len(nodes), dtype=bool)
            factors = (X - nodes) / np.where(is_same, 1.0, nodes[:, None] - nodes)
            lagrange = jnp.where(is_same, 1.0, factors).prod(axis=1)
            is_own = jnp.any(segment == np.array(run.segments))
            result = jnp.where(is_own, values[:, : len(nodes)] @ lagrange, result)
    return result
