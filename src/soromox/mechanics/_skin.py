"""The outline of a chain's backbones."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float

__all__ = ["Skin"]


class Skin(NamedTuple):
    """By segment."""

    radii: Float[Array, "segment 2"]  # at its start and at its end
    starts: Float[Array, " segment"]  # its arc length from the base of its own backbone
    hidden: Float[Array, " segment"]  # the arc length before which that backbone touches nothing
    caps: Bool[np.ndarray, "segment 2"]  # whether the backbone breaks off at its start, and its end
    kinds: tuple[str, ...]  # "circle", "ellipse" or "rectangle"
    half_sizes: Float[Array, "segment 2 2"]  # at its start and at its end: along y and along z
