"""What controllers and renderers may ask of a component, beyond its public methods."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox.actuation.core import Actuator

if TYPE_CHECKING:
    from soromox.actuation.threadlike import ThreadlikeRouting

__all__ = ["is_lossless", "path_offsets"]


def is_lossless(actuator: Actuator) -> bool:
    """Whether its moment matrix is the gradient of its coordinates, as it is without friction."""
    return actuator.transmission._is_lossless


def path_offsets(routing: "ThreadlikeRouting", s: float) -> Float[Array, "path 3"]:
    """Where each path crosses the section at s, in that section's frame [m]."""
    return routing._evaluate(routing.params, jnp.full(routing.num_paths, s))[0]
