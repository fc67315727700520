"""Rectangular and elliptical sections, as round strands that lie inside them.

The force law knows only round cells. A *strand* is a round cell that stands for a part of a cell
with another section. Either section is filled by discs whose centres lie on its long axis. Strand 0
is the disc that reaches deepest into the counterpart. Strands 1 and 2 are the outermost discs, so
that a flat side has a broad footing. A rectangle also has a thin strand in each corner.

A flat end is a round cap that is set back until it just reaches the face, thin strands along the
rim, and spokes that taper from the cap toward the rim.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment.contact._cells import Cell, FlatSection, parabola
from soromox.mechanics._spatial import Scalar, Vector, norm
from soromox.native._trees import row

__all__ = ["RIM_STRANDS", "STRANDS", "nearest_disc", "strand"]

STRANDS = {"circle": 1, "ellipse": 3, "rectangle": 7}
_RIM_PIECES, _SPOKES = 8, 8
RIM_STRANDS = _RIM_PIECES + _SPOKES
_SPOKE_REACH = 0.85  # of the way to the rim. An edge that slides along that then meets no spoke.
# The sides on which each strand lies: along the width, and along the thickness.
_SIDES = np.array([[0, 0], [1, 0], [-1, 0], [1, 1], [1, -1], [-1, 1], [-1, -1]], np.int8)
_CORNER = 0.1  # the radius of a corner, over half the thickness
# By this share of half the thickness, a rectangle's moving disc shrinks towards the ends. Against a
# plane it would otherwise jump from one end to the other.
_CROWN = 0.02
_REFINEMENTS = 4

Gradient = Callable[[Vector], Vector]  # of the distance from the counterpart


class _Slice(NamedTuple):
    """A section at one place. The parameter m picks one of its discs, from −1 to 1."""

    center: Vector
    along: Vector  # the direction of its width
    half_width: Scalar
    half_thickness: Scalar
    is_rectangle: Bool[Array, ""]

    def disc(self, m: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        """The offset of the disc m along the width, its radius, and the radius's slope by that."""
        a, b = self.half_width, self.half_thickness
        shrink = jax.lax.rsqrt(b**2 + (a**2 - b**2) * m**2)
        crown = _CROWN * jnp.minimum(a - b, b)
        tilt = 2 * _CROWN * b / jnp.maximum(a - b, b)
        in_rectangle = (a - b) * m, b - crown * m**2, -tilt * m
        in_ellipse = (a**2 - b**2) * m * shrink, b**2 * shrink, -m
        return jax.tree.map(lambda *x: jnp.where(self.is_rectangle, *x), in_rectangle, in_ellipse)

    def deepest(self, gradient: Gradient) -> Scalar:
        """The m at which the depth stops rising, by the rule of false position."""

        def depth_slope(m: Scalar) -> Scalar:
            distance, _, slope = self.disc(m)
            return slope - gradient(self.center + distance * self.along) @ self.along

        def root(ends: Array, slopes: Array) -> Scalar:
            up, down = jnp.maximum(slopes[0], 0), jnp.maximum(-slopes[1], 0)
            return (ends[0] * down + ends[1] * up) / (up + down + 1e-9)

        def narrow(bracket: tuple[Array, Array], count: Array) -> tuple:
            # The first two rounds evaluate the ends m = −1 and m = 1. The others replace one end.
            ends, slopes = bracket
            m = jnp.where(count < 2, 2.0 * count - 1, root(ends, slopes))
            found = depth_slope(m)
            holds_root = (slopes[0] > 0) & (slopes[1] < 0)
            replaces = jnp.where(count < 2, count == 0, found > 0) == np.array([True, False])
            replaces &= (count < 2) | holds_root
            return (jnp.where(replaces, m, ends), jnp.where(replaces, found, slopes)), None

        rounds = jnp.arange(2 + _REFINEMENTS, dtype=self.half_width.dtype)
        return root(*jax.lax.scan(narrow, (jnp.zeros(2), jnp.zeros(2)), rounds)[0])


def strand(cell: Cell, index: Int[Array, ""], gradient: Gradient) -> Cell:
    """One of the round cells that stand for a cell against a counterpart.

    The strands to the rim have the indices from −1 downward. A round cell stands for itself.
    """
    if cell.section is None:
        return cell
    if cell.section.outward is None:
        return _along_backbone(cell, index, gradient)
    along = lambda: _along_backbone(cell, jnp.maximum(index, 0), gradient)
    return jax.lax.cond(index < 0, lambda: _to_rim(cell, jnp.maximum(-1 - index, 0)), along)


def _to_rim(cap: Cell, index: Int[Array, ""]) -> Cell:
    """A strand of a flat end: first those along its rim, and then the spokes across its face."""
    assert cap.section is not None
    axes, half_sizes, is_rectangle, outward = cap.section
    assert outward is not None
    on_ellipse, on_rectangle = (row(jnp.asarray(x, axes.dtype), index) for x in _rim_samples())
    half_thickness, is_spoke = half_sizes[0, 1], index >= _RIM_PIECES
    corner = _CORNER * half_thickness
    # A spoke tapers from the cap toward the rim, so that it lies against the face all along.
    taper = jnp.where(is_spoke, np.array([0, 0.5, 1], axes.dtype) * _SPOKE_REACH, 1.0)
    across = (jnp.where(is_rectangle, on_rectangle, on_ellipse) * (half_sizes[0] - corner)) @ axes[
        0
    ]
    position = cap.position + taper[:, None] * (across + (half_thickness - corner) * outward)
    radius = half_thickness + taper * (corner - half_thickness)
    length = jnp.where(is_spoke, half_thickness, norm(across[2] - across[0]))
    return cap._replace(position=position, radius=radius, length=length, section=None)


def _rim_samples() -> tuple[Float[np.ndarray, "strand 3 2"], Float[np.ndarray, "strand 3 2"]]:
    """Where each strand's samples lie or point: on the unit circle, and on the square round it."""
    along_rim = (np.arange(_RIM_PIECES)[:, None] + [0, 0.5, 1]) / _RIM_PIECES
    of_spokes = np.tile(np.arange(_SPOKES)[:, None] / _SPOKES, 3)
    angles = 2 * np.pi * np.vstack([along_rim, of_spokes])
    on_circle = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    on_square = on_circle / np.abs(on_circle).max(axis=-1, keepdims=True)
    on_square[:, 1] = (on_square[:, 0] + on_square[:, 2]) / 2
    return on_circle, on_square


def _along_backbone(cell: Cell, index: Int[Array, ""], gradient: Gradient) -> Cell:
    """The strand of that index, which runs the length of the cell."""
    section, side = cell.section, row(jnp.asarray(_SIDES, cell.exposed_from.dtype), index)
    assert section is not None

    def at_sample(sample: tuple[Vector, Array, Array]) -> tuple[Vector, Scalar]:
        center, axes, half_sizes = sample
        flat = _Slice(center, axes[0], half_sizes[0], half_sizes[1], section.is_rectangle)
        moves = (index == 0) & (flat.half_width > flat.half_thickness)
        m = jax.lax.cond(moves, lambda: flat.deepest(gradient), lambda: side[0])
        distance, radius, _ = flat.disc(m)
        radius = jnp.where(section.is_rectangle & (index > 0), flat.half_thickness, radius)
        corner = _CORNER * flat.half_thickness
        is_corner = side[1] != 0
        offset = jnp.where(is_corner, (side * (half_sizes - corner)) @ axes, distance * axes[0])
        return offset, jnp.where(is_corner, corner, radius)

    offset, radius = jax.lax.map(at_sample, (cell.position, section.axes, section.half_sizes))
    is_cap = cell.arc[0] == cell.arc[2]
    return cell._replace(
        position=cell.position + offset,
        radius=jnp.where(is_cap, radius * cell.radius / cell.radius[0], radius),
        length=jnp.where(is_cap, cell.length * radius[0] / cell.radius[0], cell.length),
        section=None,
    )


def nearest_disc(
    section: FlatSection, u: Scalar, center: Vector, x: Vector
) -> tuple[Vector, Scalar]:
    """The centre and the radius of that disc of the section at u which is nearest to x."""
    along = parabola(section.axes[:, 0], u)[0]
    half_width, half_thickness = parabola(section.half_sizes, u)[0]
    flat = _Slice(center, along / norm(along), half_width, half_thickness, section.is_rectangle)

    def in_rectangle() -> tuple[Scalar, Scalar]:
        reach = half_width - half_thickness
        return jnp.clip((x - center) @ flat.along, -reach, reach), half_thickness

    def in_ellipse() -> tuple[Scalar, Scalar]:
        return flat.disc(flat.deepest(lambda y: (y - x) / jnp.maximum(norm(y - x), 1e-12)))[:2]

    distance, radius = jax.lax.cond(section.is_rectangle, in_rectangle, in_ellipse)
    return center + distance * flat.along, radius
