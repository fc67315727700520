"""Rectangular and elliptical sections, as round strands that lie inside them.

The force law knows only round cells. A *strand* is a round cell that stands for a part of a cell
with another section. Either section is filled by discs whose centres lie on its long axis. Strand 0
*roams*: at each u, it is the disc that reaches deepest into the counterpart there. Strands 1 and 2
of a rectangle are its outermost discs, so that a flat side has a broad footing, and it has a thin
strand in each corner. Those of an ellipse roam too, each in one of its outer zones.

A flat end is a round cap that is set back until it just reaches the face, thin strands along the
rim, and spokes that taper from the cap toward the rim.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment.contact._cells import Cell, parabola
from soromox.environment.contact._discs import Gradient, Slice
from soromox.mechanics.interface import Scalar, Vector, norm
from soromox.native.interface import row

__all__ = ["RIM_STRANDS", "STRANDS", "Strand"]

STRANDS = {"circle": 1, "ellipse": 3, "rectangle": 7}
_RIM_PIECES, _SPOKES = 8, 8
RIM_STRANDS = _RIM_PIECES + _SPOKES
_SPOKE_REACH = 0.85  # of the way to the rim. An edge that slides along that then meets no spoke.
# The sides on which each strand lies: along the width, and along the thickness.
_SIDES = np.array([[0, 0], [1, 0], [-1, 0], [1, 1], [1, -1], [-1, 1], [-1, -1]], np.int8)
_CORNER = 0.1  # the radius of a corner, over half the thickness


class Strand(NamedTuple):
    """One of the round cells that stand for a cell. A round cell stands for itself."""

    whole: Cell
    fixed: Cell  # The strand itself; or, if that roams, one line of its discs.
    roams: Bool[Array, ""] | None  # None if all the robot's sections are circles
    zone: Scalar | None = None  # as in `Slice`

    @staticmethod
    def of(cell: Cell, index: Int[Array, ""]) -> "Strand":
        """The strands to the rim have the indices from −1 downward."""
        if cell.section is None:
            return Strand(cell, cell, None)
        side = row(jnp.asarray(_SIDES, cell.exposed_from.dtype), jnp.maximum(index, 0))
        along = lambda: _along_backbone(cell, side[0], side[1], is_outermost=index > 0)
        to_rim = lambda: _to_rim(cell, jnp.maximum(-1 - index, 0))
        fixed = along() if cell.section.outward is None else jax.lax.cond(index < 0, to_rim, along)
        half_width, half_thickness = cell.section.half_sizes.T
        may_roam = jnp.where(cell.section.is_rectangle, index == 0, index >= 0)
        return Strand(cell, fixed, may_roam & jnp.any(half_width > half_thickness), side[0])

    def slice_at(self, u: Scalar) -> Slice:
        """The section at u, among whose discs it may roam."""
        assert self.whole.section is not None
        center = parabola(self.whole.position, u)[0]
        return Slice.of(self.whole.section, u, center)._replace(zone=self.zone)

    def through(self, m: Scalar) -> Cell:
        """If it roams, the round cell of the discs m; otherwise the strand itself."""
        discs, roams = _along_backbone(self.whole, m, zone=self.zone), self.roams
        assert roams is not None
        return jax.tree.map(lambda a, b: jnp.where(roams, a, b), discs, self.fixed)

    def at(self, u: Scalar, gradient: Gradient) -> Cell:
        """The round cell that has the strand's depth at u, and the slope of that depth.

        One parabola through the deepest discs at a cell's samples would not do. It can swerve round
        the counterpart, or meet it several times.
        """
        if self.roams is None:
            return self.fixed
        return self.through(self.slice_at(u).deepest(gradient, self.roams))

    def speed(self) -> Scalar:
        """A bound on the slope of its depth by u."""
        steepest = lambda samples: sum(map(norm, parabola(samples, 0.5)[1:]))
        speed = steepest(self.fixed.position) + jnp.ptp(self.fixed.radius)
        if (section := self.whole.section) is None or self.roams is None:
            return speed
        return speed + self.roams * steepest(section.axes[:, 0] * section.half_sizes[:, :1])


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


def _along_backbone(
    cell: Cell,
    m: Scalar,
    face: Scalar | float = 0.0,
    is_outermost: Array | bool = False,
    zone: Scalar | None = None,
) -> Cell:
    """The strand of the discs m; or, with a `face` of ±1, that in the corner on their side."""
    section = cell.section
    assert section is not None

    def at_sample(sample: tuple[Vector, Array, Array]) -> tuple[Vector, Scalar]:
        center, axes, half_sizes = sample
        flat = Slice(center, axes[0], half_sizes[0], half_sizes[1], section.is_rectangle, zone)
        distance, radius, _ = flat.disc(m)
        radius = jnp.where(section.is_rectangle & is_outermost, flat.half_thickness, radius)
        corner = _CORNER * flat.half_thickness
        to_corner = (jnp.stack([m, face]) * (half_sizes - corner)) @ axes
        offset = jnp.where(face != 0, to_corner, distance * axes[0])
        return offset, jnp.where(face != 0, corner, radius)

    offset, radius = jax.vmap(at_sample)((cell.position, section.axes, section.half_sizes))
    is_cap = cell.arc[0] == cell.arc[2]
    is_ball = is_cap
    length = jnp.where(is_cap, cell.length * radius[0] / cell.radius[0], cell.length)
    if section.outward is not None:
        # At a flat end, the strand in a corner goes on from the cap to the rim.
        goes_on, to_rim = is_cap & (face != 0), section.half_sizes[0, 1] - radius[0]
        offset += goes_on * to_rim * np.array([[0], [0.5], [1]], offset.dtype) * section.outward
        is_ball, length = is_cap & ~goes_on, jnp.where(goes_on, to_rim, length)
    return cell._replace(
        position=cell.position + offset,
        radius=jnp.where(is_ball, radius * cell.radius / cell.radius[0], radius),
        length=length,
        section=None,
    )
