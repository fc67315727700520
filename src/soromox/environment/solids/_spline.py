"""A smooth and quick stand-in for the distance to a fine mesh: a cubic spline on a grid.

The grid is even in a box round the mesh. Outside that box its cells grow, as a hyperbolic sine
does, so that a few more reach far out.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.mechanics.interface import Scalar, Vector, norm
from soromox.native.interface import Table

__all__ = ["OUTER_NODES", "Spline", "node_positions"]

OUTER_NODES = 15  # on each side of the box
_GROWTH = 2.5  # the number of outer nodes over which the cells grow e-fold
_UNUSED_NODES = 3  # the outermost ones, near which the spline is poor


def node_positions(cells: int) -> Float[np.ndarray, " node"]:
    """The nodes along a side of the box that has that many cells, in cells from its centre."""
    outer = cells / 2 + _GROWTH * np.sinh(np.arange(1, OUTER_NODES + 1) / _GROWTH)
    return np.concatenate([-outer[::-1], np.arange(cells + 1) - cells / 2, outer])


@dataclasses.dataclass(frozen=True)
class Spline:
    """In the mesh's own frame and units."""

    # The coefficients of the cubic B-spline, one for each node of the grid.
    coefficients: Float[np.ndarray, "x y z"] = dataclasses.field(compare=False, repr=False)
    center: Float[np.ndarray, "3"] = dataclasses.field(compare=False, repr=False)
    spacing: float
    # For each node of the box, whether the spline strays from the triangles nearby. None if it
    # does so nowhere.
    strays: Bool[np.ndarray, "i j k"] | None = dataclasses.field(compare=False, repr=False)
    table: Table = dataclasses.field(init=False)
    table_of_strays: Table | None = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        strays = None if self.strays is None else Table(self.strays.astype(np.float32).ravel())
        object.__setattr__(self, "table", Table(self.coefficients.ravel()))
        object.__setattr__(self, "table_of_strays", strays)

    def doubt(self, x: Vector) -> Scalar:
        """1 where the spline strays from the triangles, 0 where it holds, and smooth between."""
        assert self.strays is not None and self.table_of_strays is not None
        last = np.array(self.strays.shape, x.dtype) - 1
        node = jnp.clip((x - self.center.astype(x.dtype)) / self.spacing + last / 2, 0, last)
        first = jnp.minimum(jnp.floor(node), last - 1)
        around = _block(self.table_of_strays, self.strays.shape, first, 2)
        rise = (node - first) ** 2 * (3 - 2 * (node - first))
        along_x, along_y, along_z = jnp.stack([1 - rise, rise], axis=1)
        return along_x @ (around @ along_z) @ along_y

    def distance(self, x: Vector) -> Scalar:
        """The signed distance of x from the surface. Past the grid, it is a lower bound."""
        shape = np.array(self.coefficients.shape)
        box_half = ((shape - 1) / 2 - OUTER_NODES).astype(x.dtype)
        grid_half = box_half + _GROWTH * np.sinh(
            (OUTER_NODES - _UNUSED_NODES) / _GROWTH, dtype=x.dtype
        )
        in_cells = (x - self.center.astype(x.dtype)) / self.spacing
        in_grid = jnp.clip(in_cells, -grid_half, grid_half)
        in_box = jnp.where(
            in_grid > box_half, box_half, jnp.where(in_grid < -box_half, -box_half, in_grid)
        )
        # Outside the box, asinh undoes the growth of the cells, and gives a count of nodes.
        past = (in_grid - in_box) / _GROWTH
        side = jnp.where(past < 0, -1.0, 1.0)
        outer = side * _GROWTH * jnp.log(side * past + jnp.sqrt(past**2 + 1))
        distance = self._spline(in_box + outer + box_half + OUTER_NODES)
        beyond = self.spacing * (in_cells - in_grid)
        # `beyond` cannot tell: with a fused multiply-add, it is a rounding error within the grid.
        is_beyond = jnp.any(jnp.abs(in_cells) > grid_half)
        return jnp.where(is_beyond, norm(jnp.append(beyond, distance)), distance)

    def _spline(self, node: Vector) -> Scalar:
        """The spline at a point whose coordinates count nodes. It reads 4³ coefficients."""
        first = jnp.floor(node)
        around = _block(self.table, self.coefficients.shape, first - 1, 4)
        along_x, along_y, along_z = _weights(node - first).T
        return along_x @ (around @ along_z) @ along_y


def _block(table: Table, shape: tuple[int, ...], first: Vector, side: int) -> Array:
    """A cube of the entries of a grid, from the node `first` on."""
    strides = np.array([shape[1] * shape[2], shape[2], 1], np.int32)
    offsets = np.tensordot(strides, np.indices((side,) * 3), 1)
    index = jnp.sum(first.astype(np.int32) * strides, dtype=np.int32)
    return table.around(index, offsets).astype(first.dtype)


def _weights(u: Array) -> Float[Array, "4 ..."]:
    """The values at u of the four cubic B-splines that reach into a cell."""
    v = 1 - u
    return jnp.stack([v**3, 4 - 3 * u**2 * (1 + v), 4 - 3 * v**2 * (1 + u), u**3]) / 6
