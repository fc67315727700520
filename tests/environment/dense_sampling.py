"""The law of contact by brute force, and a search for jumps in a force.

A surface is a list of `Outline` cells: balls that are swept along parabolas. A target is a function
from points to their distances and the gradients of those. Both have a leading axis for the
separate stretches of the target, each of which pushes by itself.
"""

import jax
import numpy as np
from scipy.spatial import cKDTree

from soromox.environment.solids._outline import BALL_PROFILE, Outline

STIFFNESS = 1e7
CHUNK = 512  # the points that a compiled distance takes at once


def samples(cells, count):
    """The centres, radii and lengths of about so many pieces, which are shortest at the ends."""
    each = count // len(cells.length)
    borders = (1 - np.cos(np.linspace(0, np.pi, each + 1))) / 2
    u = (borders[1:] + borders[:-1]) / 2
    weights = np.vander(u, 3) @ np.linalg.inv(np.vander([0, 0.5, 1], 3))
    centers, radii = weights @ cells.position, cells.radius @ weights.T
    return centers.reshape(-1, 3), radii.ravel(), np.outer(cells.length, np.diff(borders)).ravel()


def integral(cells, target, count=8 * CHUNK):
    """The force on the cells, the sum of the sizes of its parts, and the greatest depth."""
    centers, radii, lengths = samples(cells, count)
    distances, gradients = target(centers)
    pushes = STIFFNESS * lengths * np.maximum(radii - distances, 0)
    return np.tensordot(pushes, gradients), pushes.sum(), np.max(radii - distances)


def shift_to_depth(cells, target, depth):
    """A translation after which the cells are about so deep in the target, by Newton's method."""
    (centers, radii, _), shift = samples(cells, CHUNK), np.zeros(3)
    for _ in range(8):
        distances, gradients = target(centers + shift)
        deepest = np.unravel_index(np.argmax(radii - distances), distances.shape)
        excess = (radii - distances)[deepest] - depth
        shift += excess * gradients[deepest]
        if abs(excess) < 0.1 * depth:
            break
    return shift


def moved(cells, shift, rotation=None):
    turned = cells.position if rotation is None else cells.position @ rotation.T
    return cells._replace(position=turned + shift)


def rod_cells(nodes, radii, length, has_caps=True):
    """Of a rod whose equal segments have these radii, from points at even steps along it."""
    count = len(nodes) // 2
    position = nodes[2 * np.arange(count)[:, None] + np.arange(3)]
    radius = np.repeat(radii, 3 * count // len(radii)).reshape(-1, 3)
    cells = Outline(position, radius, np.full(count, length / count))
    if not has_caps:
        return cells
    ends = np.array([radii[0], radii[-1]])
    caps = np.stack([nodes[[0, -1]]] * 3, axis=1), np.outer(ends, BALL_PROFILE), ends
    return Outline(*map(np.concatenate, zip(cells, caps, strict=True)))


def solid_target(shape):
    compiled = jax.jit(jax.vmap(jax.value_and_grad(shape.distance)))

    def target(points):
        padded = np.resize(points, (-(-len(points) // CHUNK), CHUNK, 3))
        found = zip(*map(compiled, padded), strict=True)
        return [np.concatenate(x)[None, : len(points)] for x in found]

    return target


def axis_of(cells):
    """Points close together along some cells, from the very start to the very end."""
    return np.vstack([cells.position[0, 0], samples(cells, 4 * CHUNK)[0], cells.position[-1, 2]])


def rod_target(cells):
    """Each run of cells with one radius is a stretch with round ends."""
    radii = np.unique(cells.radius)
    axes = [axis_of(Outline(*(x[cells.radius[:, 0] == r] for x in cells))) for r in radii]
    trees = [cKDTree(axis, leafsize=64) for axis in axes]

    def target(points):
        offsets = np.stack([points - tree.data[tree.query(points)[1]] for tree in trees])
        lengths = np.linalg.norm(offsets, axis=2)
        return lengths - radii[:, None], offsets / lengths[..., None]

    return target


def tube_target(cells, bore):
    """The wall of a tube with flat ends. In a plane through the axis, it is a rectangle."""
    axis, radius = axis_of(cells), cells.radius[0, 0]
    tree, tangents = cKDTree(axis, leafsize=64), unit(np.gradient(axis, axis=0))

    def target(points):
        nearest = tree.query(points)[1]
        offsets, tangent = points - axis[nearest], tangents[nearest]
        along = np.sum(offsets * tangent, axis=1, keepdims=True) * tangent
        from_axis = np.linalg.norm(offsets - along, axis=1, keepdims=True)
        across = (from_axis - np.clip(from_axis, bore, radius)) * unit(offsets - along)
        from_wall = across + along * np.isin(nearest, [0, len(axis) - 1])[:, None]
        return np.linalg.norm(from_wall, axis=1)[None], unit(from_wall)[None]

    return target


def unit(x):
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-300)


def largest_jumps(force, starts, ends, cuts):
    """On each straight path in q, over the largest force on it. `force` takes a batch.

    The path is cut into steps, and the step whose change stands out most is cut again. A continuous
    force changes by nothing in the end, and a jump stays.
    """
    paths, largest = np.arange(len(starts)), None
    for _ in range(cuts):
        qs = np.linspace(starts, ends, 9)
        forces = np.stack([force(q) for q in qs])
        if largest is None:
            largest = np.linalg.norm(forces, axis=2).max(axis=0)
        changes = np.diff(forces, axis=0)
        step = np.linalg.norm(changes - np.median(changes, axis=0), axis=2).argmax(axis=0)
        starts, ends = qs[step, paths], qs[step + 1, paths]
    return np.linalg.norm(changes[step, paths], axis=1) / largest
