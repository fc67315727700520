"""The outlines of a backbone's sections, and the skin that they make."""

import enum
import itertools
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from soromox.mechanics.interface import Chain, Joint, Scalar, Skin
from soromox.native.interface import map_over

if TYPE_CHECKING:
    from soromox.systems.base._robot import SoftRobot

__all__ = ["CrossSectionGeometry", "circle_at", "skin_of"]


class CrossSectionGeometry(enum.IntEnum):
    """The shape of a section. Of two dimensions, the first lies along local y."""

    CIRCULAR = 0  # [radius]
    RECTANGULAR = 1  # [height, width]
    ELLIPTICAL = 2  # [a, b]


def circle_at(
    chain: Chain, s: Scalar, radii: Float[Array, " segment"]
) -> tuple[Int[Array, ""], Float[Array, "1"]]:
    """`cross_section_geometry` of a robot whose segments are circles of these radii."""
    segment, _ = chain.place(s)
    return jnp.asarray(CrossSectionGeometry.CIRCULAR.value, np.int32), radii[segment][None]


def skin_of(robot: "SoftRobot", chain: Chain) -> Skin:
    """The skin of a robot with one backbone. Its radii are those of circles round the sections."""
    lengths = chain.segment_length
    starts = jnp.cumsum(lengths) - lengths

    # A border belongs to only one of its two segments. So each segment is measured at 0.1 and 0.9
    # of its length, and the results are extended linearly to its ends.
    inside = starts[:, None] + lengths[:, None] * np.array([0.1, 0.9])
    outlines = map_over(lambda s: _outline(robot, s), inside.ravel())
    near, far = outlines.reshape(-1, 2, 3).swapaxes(0, 1)
    at_ends = jnp.stack([near - (far - near) / 8, far + (far - near) / 8], axis=1)
    radii, half_widths = at_ends[..., 0], at_ends[..., 1:]

    # A mounted base may stand on an obstacle, into which its round end would reach.
    first = chain.runs[0].shape
    base_slides = isinstance(first, Joint) and jnp.any(first.screws[0, 3:] != 0)
    hidden = jnp.full_like(lengths, jnp.where(base_slides, 0.0, radii[0, 0]))

    # The backbone is unbroken only where a tendon could run from one segment into the next.
    is_broken = np.append(True, np.full(len(lengths), not robot._is_one_rod))
    is_broken[[-1, *(run.segments[0] for run in chain.runs if not run.spans_segment)]] = True
    caps = tuple(itertools.pairwise(is_broken.tolist()))

    areas, whole_length = robot._section_areas(radii), jnp.full_like(lengths, lengths.sum())
    kinds = robot._section_kinds()
    both = zip(kinds, robot._hollow_segments(), strict=True)
    has_bore = tuple(kind == "circle" and is_hollow for kind, is_hollow in both)
    return Skin(radii, starts, hidden, half_widths, areas, whole_length, caps, kinds, has_bore)


def _outline(robot: "SoftRobot", s: Scalar) -> Float[Array, "3"]:
    """The radius of the circle round the section at s, and its half widths along y and z."""
    shape, sizes = robot.cross_section_geometry(jnp.zeros(robot.num_dofs), s)
    is_rectangle = shape == CrossSectionGeometry.RECTANGULAR
    diagonal = jnp.sqrt(jnp.where(is_rectangle, sizes @ sizes, 1.0))
    sizes = jnp.broadcast_to(sizes, (2,))
    return jnp.where(is_rectangle, jnp.append(diagonal, sizes) / 2, jnp.append(sizes.max(), sizes))
