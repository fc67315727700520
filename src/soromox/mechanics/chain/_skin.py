"""The outline of a chain's backbones."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.mechanics.chain._spatial import Scalar, Vector

__all__ = ["SegmentOutline", "Skin", "Slice"]


class Slice(NamedTuple):
    """The cross-section of a backbone at one arc length, as fluids and fields need it."""

    s: Scalar
    along: Vector  # the backbone's direction, in the section's frame
    half_sizes: Float[Array, "2"]  # along y and along z
    area: Scalar  # of the material
    outer_area: Scalar  # within the outline
    backbone_length: Scalar


class SegmentOutline(NamedTuple):
    """The cross-sections of one segment. Their sizes vary linearly, and so areas quadratically."""

    start: Scalar
    half_sizes: Float[Array, "2 2"]
    areas: Float[Array, "3"]
    fullness: Scalar  # the area within the outline, over the product of the half sizes
    backbone_length: Scalar

    def at(self, X: Scalar, length: Scalar, along: Vector) -> Slice:
        sizes = self.half_sizes[0] + X * (self.half_sizes[1] - self.half_sizes[0])
        shares = jnp.stack([(1 - X) * (1 - 2 * X), 4 * X * (1 - X), X * (2 * X - 1)])
        areas = shares @ self.areas, self.fullness * sizes[0] * sizes[1]
        return Slice(self.start + X * length, along, sizes, *areas, self.backbone_length)


class Skin(eqx.Module):
    """The cross-sections of all backbones, with a row for each segment."""

    radii: Float[Array, "segment 2"]  # at its start and at its end
    starts: Float[Array, " segment"]  # its arc length from the base of its own backbone
    hidden: Float[Array, " segment"]  # the arc length before which that backbone touches nothing
    half_sizes: Float[Array, "segment 2 2"]  # at its start and at its end: along y and along z
    areas: Float[Array, "segment 3"]  # of the material, at its start, its middle and its end
    backbone_lengths: Float[Array, " segment"]
    # Whether the backbone ends at the segment's start, and at its end. Contact puts a cap there.
    breaks: tuple[tuple[bool, bool], ...] = eqx.field(static=True)
    kinds: tuple[str, ...] = eqx.field(static=True)  # "circle", "ellipse" or "rectangle"
    has_bore: tuple[bool, ...] = eqx.field(static=True)  # whether it is a round tube

    @staticmethod
    def of_rigid_body() -> "Skin":
        """An empty skin, for the element of a rigid body, which counts as a segment."""
        shapes = (1, 2), (1,), (1,), (1, 2, 2), (1, 3), (1,)
        return Skin(*map(jnp.zeros, shapes), ((False, False),), ("circle",), (False,))  # type: ignore[call-arg,arg-type]

    @staticmethod
    def joined(skins: list["Skin"]) -> "Skin":
        """The segments of all, one skin after another."""
        fields = {}
        for name in vars(skins[0]):
            parts = [getattr(skin, name) for skin in skins]
            fields[name] = sum(parts, ()) if isinstance(parts[0], tuple) else jnp.concatenate(parts)
        return Skin(**fields)  # type: ignore[arg-type]

    @property
    def caps(self) -> Bool[np.ndarray, "segment 2"]:
        return np.array(self.breaks)

    def outlines(self) -> SegmentOutline:
        """The outline of each segment, stacked."""
        fullness = jnp.asarray(np.where(np.array(self.kinds) == "rectangle", 4.0, np.pi))
        return SegmentOutline(
            self.starts, self.half_sizes, self.areas, fullness, self.backbone_lengths
        )
