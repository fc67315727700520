"""How fast the things in a scene can rock on what they touch. The default damping follows from it.

A thing of the mass m that rests on cells of the length L vibrates at about ω = √(k L / m). If it
has a broad footing, friction couples its bouncing to its tilting, and sliding feeds that vibration.
A ball or a round rod has no such footing.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.environment._anatomy import Body
from soromox.environment.contact._scene import Scene
from soromox.environment.contact._strands import STRANDS
from soromox.environment.contact._surface import Surface
from soromox.mechanics._spatial import Scalar
from soromox.native._trees import take

__all__ = ["rocking_frequency"]


def rocking_frequency(scene: Scene, stiffness: Scalar) -> Scalar | None:
    """The highest ω [rad/s] of the rigid bodies and the flat segments; None if nothing can rock."""
    found = [_of_body(body) for body in scene.anatomy.bodies if _can_rock(scene, body)]
    if scene.surface:
        found += _of_flat_segments(scene.surface)
    if not found:
        return None
    lengths, masses = jnp.concatenate(found).T
    # What has no mass of its own moves with something else.
    length_per_mass = lengths / jnp.where(masses > 0, masses, np.inf)
    return jnp.sqrt(jnp.maximum(stiffness * length_per_mass.max(), 1.0))


def _can_rock(scene: Scene, body: Body) -> bool:
    is_ball = sum(shape._num_cells for shape in body.shapes) == 1
    return scene.anatomy.can_move[body.part] and not is_ball


def _of_body(body: Body) -> Float[Array, "1 2"]:
    """The length of its cells, and its mass."""
    length = sum(shape._outline().length.sum() for shape in body.shapes)
    return jnp.stack([length, body.mass])[None]


def _of_flat_segments(surface: Surface) -> list[Float[Array, "segment 2"]]:
    """The same for each segment that is not round, in a stack for each run that has any."""
    found, strands = [], np.array([STRANDS[kind] for kind in surface.skin.kinds])
    for run, cells in zip(surface.chain.runs, surface.run_cells, strict=True):
        counts = strands[list(run.segments)] if cells else np.ones(0)
        if run.inertia is not None and (flat := np.flatnonzero(counts > 1)).size:
            lengths = counts * take(surface.chain.segment_length, run.segments)
            found.append(take(jnp.column_stack([lengths, run.inertia.mass.sum(axis=1)]), flat))
    return found
