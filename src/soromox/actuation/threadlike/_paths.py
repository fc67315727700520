"""The geometry of routed paths on a deformed rod.

With the strain (κ, ν), a path at the offset d(s) has the tangent t = ν + κ × d + d′. Its length is
the rod's own Gauss sum of ‖t‖, and ∂ℓ/∂q is the same sum of Φᵀ[d × t̂; t̂], so one is the exact
derivative of the other.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox._base.checks import check_shape, is_round_off, is_traced
from soromox.actuation._builtin import norm_and_inverse
from soromox.actuation._host import Channels, Coordinates, Host, MomentMatrix
from soromox.actuation.threadlike._routing import ThreadlikeRouting, is_linear
from soromox.mechanics.interface import RodNode, along_rod, body_of
from soromox.native import fuse
from soromox.native.interface import map_over

__all__: list[str] = []

_PLANARITY_SAMPLES = 17


@fuse
def lengths(routing: ThreadlikeRouting, robot: Host, q: Coordinates) -> Channels:
    """ℓ [m]."""
    inside = presence(routing, robot).astype(q.dtype)

    def step(length: Channels, node: RodNode) -> tuple[Channels, None]:
        _, t = tangents(routing, routing.params, robot, node)
        return length + node.weight * row(inside, node.segment) * norm_and_inverse(t)[0], None

    return along_rod(body_of(robot).chain(), q, step, jnp.zeros(routing.num_paths, q.dtype))[0]


@fuse
def elongations(routing: ThreadlikeRouting, robot: Host, q: Coordinates) -> Channels:
    """ℓ(q) − ℓ(0) [m], without the cancellation that a steel tendon would turn into noise."""
    inside = presence(routing, robot).astype(q.dtype)

    def step(total: Channels, node: RodNode) -> tuple[Channels, None]:
        elongation, _ = growth(node, *tangents(routing, routing.params, robot, node))
        return total + node.weight * row(inside, node.segment) * elongation, None

    return along_rod(body_of(robot).chain(), q, step, jnp.zeros(routing.num_paths, q.dtype))[0]


@fuse
def lengths_and_gradient(
    routing: ThreadlikeRouting, robot: Host, q: Coordinates
) -> tuple[Channels, MomentMatrix]:
    """ℓ and (∂ℓ/∂q)ᵀ, in one pass."""
    inside = presence(routing, robot).astype(q.dtype)

    def step(length: Channels, node: RodNode) -> tuple[Channels, Float[Array, "6 path"]]:
        d, t = tangents(routing, routing.params, robot, node)
        stretch, inverse = norm_and_inverse(t)
        weight = node.weight * row(inside, node.segment)
        return length + weight * stretch, wrenches(d, t, weight * inverse).T

    return along_rod(body_of(robot).chain(), q, step, jnp.zeros(routing.num_paths, q.dtype))


def force(routing: ThreadlikeRouting, robot: Host, q: Coordinates, thrust: Channels) -> Coordinates:
    """(∂ℓ/∂q)ᵀ thrust, without the matrix.

    A node looks only at the paths through its segment, so a rod with paths of its own in every
    segment costs a time linear in its size.
    """
    present = presence(routing, robot)
    width = present.sum(axis=1).max()
    # Row j lists the paths through segment j, padded with other paths, which get no thrust.
    slots = np.sort(np.argsort(~present, axis=1, kind="stable")[:, :width], axis=1)
    filled = np.take_along_axis(present, slots, axis=1)
    thrusts = thrust[slots] * filled.astype(q.dtype)
    shared, everywhere = (slots == slots[0]).all(), (present == present[0]).all()
    table = _index(routing.params, slots[0] if shared else slots)

    def step(carry: None, node: RodNode) -> tuple[None, Float[Array, "6"]]:
        pick = lambda rows: row(rows, node.segment) if np.ndim(rows) else rows
        d, t = tangents(routing, table if shared else jax.tree.map(pick, table), robot, node, width)
        scale = node.weight * (thrusts[0] if everywhere else pick(thrusts))
        return carry, wrenches(d, t, scale * norm_and_inverse(t)[1]).sum(axis=0)

    return along_rod(body_of(robot).chain(), q, step, None)[1]


@fuse
def positions(
    routing: ThreadlikeRouting, robot: Host, q: Coordinates, s: Float[Array, ""]
) -> Float[Array, "path world"]:
    """Where each path crosses the section at s, or else the nearer end of its span [m]."""
    params = routing.params
    borders = jnp.concatenate([jnp.zeros(1, q.dtype), jnp.cumsum(robot.segment_length)])
    first, last = np.array(params.start_segment_index, int), np.array(params.end_segment_index, int)
    start, end = borders[first], borders[last + 1]
    stations = jnp.where(s < start, start, jnp.where(s > end, end, s))
    d, _ = routing._offsets(params, stations, robot.is_planar)
    poses = map_over(lambda station: robot.forward_kinematics(q, station), stations)
    if robot.is_planar:
        normal = jnp.stack([-jnp.sin(poses[:, 0]), jnp.cos(poses[:, 0])], axis=-1)
        return poses[:, 1:] + normal * d[:, 1:2]
    return poses[:, :3, 3] + jnp.einsum("pij,pj->pi", poses[:, :3, :3], d)


def check_fit(routing: ThreadlikeRouting, robot: Host) -> None:
    """Require spans inside the robot, and a law that gives one [x, y, z] per path."""
    params, count = routing.params, routing.num_paths
    params.validate_structure_for_robot(len(robot.segment_length))
    if is_linear(routing):
        return
    for path, leaf in jax.tree.leaves_with_path(params):
        if np.ndim(leaf):
            name = jax.tree_util.keystr(path).lstrip(".")
            check_shape(name, leaf, (count, *leaf.shape[1:]), "with a leading path axis")
    jax.eval_shape(lambda: routing._evaluate(params, jnp.zeros(count)))


def check_in_plane(routing: ThreadlikeRouting, robot: Host) -> None:
    """Require x and z offsets that are round-off at most. The routing's params must be concrete."""
    params = routing.params
    if is_linear(routing):
        d: Any = np.stack([params.intercept, params.slope])
    elif is_traced(robot.segment_length):
        return  # the stations are unknown
    else:
        length = np.asarray(robot.segment_length).sum()
        stations = np.linspace(0, np.full(routing.num_paths, length), _PLANARITY_SAMPLES)
        d = jax.vmap(lambda s: routing._evaluate(params, s)[0])(stations)
    if is_traced(d):
        return
    if (outside := ~is_round_off(np.asarray(d))[..., [0, 2]].all(axis=(0, 2))).any():
        raise ValueError(
            "`routing` must stay in the plane of a planar robot, with x and z offsets of zero; "
            f"path {outside.argmax()} leaves it. Offset paths along y only."
        )


def presence(routing: ThreadlikeRouting, robot: Host) -> Bool[np.ndarray, "segment path"]:
    segment = np.arange(len(robot.segment_length))[:, None]
    params = routing.params
    return (segment >= params.start_segment_index) & (segment <= params.end_segment_index)


def _index(paths: Any, index: np.ndarray) -> Any:
    return jax.tree.map(lambda leaf: leaf[index] if np.ndim(leaf) else leaf, paths)


def row(table: Any, segment: Int[Array, ""]) -> Array:
    """The row of a segment. Constant rows that are all alike need no look-up."""
    if isinstance(table, np.ndarray) and (table == table[0]).all():
        return table[0]
    return jax.lax.dynamic_index_in_dim(
        table, segment, keepdims=False, allow_negative_indices=False
    )


def tangents(
    routing: ThreadlikeRouting, paths: Any, robot: Host, node: RodNode, count: int | None = None
) -> tuple[Float[Array, "path 3"], Float[Array, "path 3"]]:
    """d and t of these paths, in the frame of the node's section."""
    s = jnp.full(routing.num_paths if count is None else count, node.s)
    d, d_prime = routing._offsets(paths, s, robot.is_planar)
    return d, node.strain[3:] + jnp.cross(node.strain[:3], d) + d_prime


def growth(node: RodNode, d: Array, t: Array) -> tuple[Channels, Float[Array, "path 3"]]:
    """‖t‖ − ‖t₀‖ without cancellation; and t₀, which is the tangent while the rod is at rest."""
    change = node.deformation[3:] + jnp.cross(node.deformation[:3], d)
    both = norm_and_inverse(t)[0] + norm_and_inverse(t - change)[0]
    squares = jnp.sum(change * (2 * t - change), axis=-1)
    return squares / jnp.where(both > 0, both, 1.0), t - change


def wrenches(d: Array, t: Array, scale: Channels) -> Float[Array, "path 6"]:
    """The wrench on the section of each force scale·t, acting at d."""
    push = scale[:, None] * t
    return jnp.concatenate([jnp.cross(d, push), push], axis=-1)
