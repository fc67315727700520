"""Where a backbone is joined to another part, and so does not meet it."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from soromox.environment._anatomy import Anatomy
from soromox.environment.contact._cells import Cell, fits_in
from soromox.mechanics.interface import Pose, Scalar, norm
from soromox.native.interface import frozen, map_over, take

__all__ = ["hidden_cells"]

_OVERLAP = 0.99  # of the distance at which two surfaces touch


def hidden_cells(
    anatomy: Anatomy, cells: Cell, parts: Int[np.ndarray, " cell"], poses: Pose | None
) -> Bool[Array, "cell part"]:
    """For each cell and each part, whether the cell must not meet that part.

    That is so within π radii of a junction with the part, and where the cell overlaps the part at
    rest, if the two are neighbours. `cells`, and the `poses` of the bodies, are those at rest.
    """
    every_part = np.arange(len(anatomy.names), dtype=np.int32)
    thin = cells.thickness
    junctions = np.array([x[:2] for x in anatomy.junctions], np.int32).reshape(-1, 2)
    arcs = frozen(jnp.array([x.s for x in anatomy.junctions], thin.dtype))

    def of_cell(item: tuple[Cell, Scalar, Array, Array]) -> Bool[Array, " part"]:
        cell, radius, part, neighbours = item

        def at_junction(hidden: Array, junction: tuple) -> tuple[Array, None]:
            (rod, other), s = junction
            is_near = jnp.maximum(cell.arc[0] - s, s - cell.arc[2]) < np.pi * cell.radius[0]
            return hidden | (is_near & (rod == part) & (every_part == other)), None

        def in_cell(inside: Array, item: tuple) -> tuple[Array, None]:
            other, other_radius, other_part = item
            are_nested = fits_in(cell.radius[1], other) | fits_in(other.radius[1], cell)
            distance = jax.lax.map(lambda x: _to_chord(other, x), cell.position).min()
            overlaps = (distance < _OVERLAP * (radius + other_radius)) & (other_part != part)
            overlaps &= ~are_nested
            return inside | (overlaps & (every_part == other_part)), None

        none = jnp.zeros(len(every_part), bool)
        inside = jax.lax.scan(in_cell, none, (cells, thin, parts))[0]
        for index, body in enumerate(anatomy.bodies):
            pose = take(poses, index)
            assert pose is not None
            points = (cell.position - pose.position) @ pose.rotation
            for shape in frozen(body.shapes):
                overlaps = jax.lax.map(shape._distance, points).min() < _OVERLAP * radius
                inside |= overlaps & (every_part == body.part)
        return jax.lax.scan(at_junction, inside & neighbours, (junctions, arcs))[0]

    return map_over(of_cell, (cells, thin, parts, anatomy.are_neighbours[parts]))


def _to_chord(cell: Cell, x: Array) -> Scalar:
    """The distance from x to the straight line between a cell's ends."""
    start, chord = cell.position[0], cell.position[2] - cell.position[0]
    along = (x - start) @ chord / jnp.maximum(chord @ chord, 1e-30)
    return norm(x - start - jnp.clip(along, 0, 1) * chord)
