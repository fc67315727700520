"""The outline of a chain's backbones."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.mechanics._spatial import Scalar, Vector

__all__ = ["Skin", "Slice"]


class Slice(NamedTuple):
    """A backbone at one place."""

    s: Scalar
    along: Vector  # the backbone's direction, in the section's frame
    half_sizes: Float[Array, "2"]  # along y and along z
    area: Scalar  # of the material
    outer_area: Scalar  # within the outline
    backbone_length: Scalar


class _Outline(NamedTuple):
    """Of one segment."""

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
    """By segment."""

    radii: Float[Array, "segment 2"]  # at its start and at its end
    starts: Float[Array, " segment"]  # its arc length from the base of its own backbone
    hidden: Float[Array, " segment"]  # the arc length before which that backbone touches nothing
    half_sizes: Float[Array, "segment 2 2"]  # at its start and at its end: along y and along z
    areas: Float[Array, "segment 3"]  # of the material, at its start, its middle and its end
    backbone_lengths: Float[Array, " segment"]
    # Whether the backbone breaks off at its start, and at its end.
    breaks: tuple[tuple[bool, bool], ...] = eqx.field(static=True)
    kinds: tuple[str, ...] = eqx.field(static=True)  # "circle", "ellipse" or "rectangle"

    @staticmethod
    def of_rigid_body() -> "Skin":
        """Its element counts as a segment, but has no backbone."""
        shapes = (1, 2), (1,), (1,), (1, 2, 2), (1, 3), (1,)
        return Skin(*map(jnp.zeros, shapes), ((False, False),), ("circle",))  # type: ignore[call-arg,arg-type]

    @staticmethod
    def joined(skins: list["Skin"]) -> "Skin":
        join: Any = lambda x: sum(x, ()) if isinstance(x[0], tuple) else jnp.concatenate(x)
        return Skin(**{name: join([getattr(x, name) for x in skins]) for name in vars(skins[0])})

    @property
    def caps(self) -> Bool[np.ndarray, "segment 2"]:
        return np.array(self.breaks)

    def outlines(self) -> _Outline:
        """Stacked."""
        fullness = jnp.asarray(np.where(np.array(self.kinds) == "rectangle", 4.0, np.pi))
        return _Outline(self.starts, self.half_sizes, self.areas, fullness, self.backbone_lengths)
