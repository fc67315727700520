"""Whether the modes of the bending moment are enough for a shape."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from soromox.mechanics.chain._spatial import Coordinates, Scalar
from soromox.mechanics.sliding._bundle import Bundle
from soromox.mechanics.sliding._mesh import Mesh, Span, bending_stiffness
from soromox.native.interface import sum_over

__all__ = ["is_unresolved"]

_LAST_MODES = 3
# A mode of order n and size b moves the backbone by about b / (2n + 1)² of its length. Under heavy
# or wavy loads, shapes in which the last modes stayed below this were within 0.2 % of the length.
_LARGEST_SHARE = 0.015


def is_unresolved(bundle: Bundle, q: Coordinates) -> Bool[Array, ""]:
    """The modes that are left out matter if the last ones that are kept have not died away."""
    parts, count = bundle.modes.split(q), bundle.modes.moments
    extents, cells = Mesh.of(bundle, parts.exposed)

    def of_cell(cell: Span) -> Scalar:
        return (cell.end - cell.start) * bending_stiffness(bundle, extents.exposed, cell)

    # The modes are scaled by the mean compliance. A stiff shaft with a soft tip bends by less.
    evenness = extents.length**2 / (sum_over(of_cell, cells) * extents.bending_compliance)
    orders = np.arange(max(count - _LAST_MODES, _LAST_MODES), count)
    sizes = jnp.linalg.norm(parts.bends[orders], axis=1) / (2 * orders + 1) ** 2
    return evenness * sizes.max() > _LARGEST_SHARE
