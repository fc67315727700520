"""How a search for an equilibrium takes the servos of sliding rods to their targets.

The stiffness of such rods changes with their exposed length as its inverse, so no linear model
holds over a long feed. The servos are therefore moved between the steps, and stand still in them.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.mechanics.interface import Coordinates, Model, Scalar
from soromox.mechanics.sliding.interface import Bundle, Drives

__all__ = ["LONGEST_TURN", "advanced", "bundle_and_targets", "exposed_length", "started"]

LONGEST_TURN = 1.0  # [rad] by which a servo turns between two equilibria, to stay on one branch

Input = Float[Array, " channels"]


def bundle_and_targets(model: Model, u: Input) -> tuple[Bundle, Float[Array, " servo"]]:
    (drives,), shape = model.constraints, model.chain.sliding
    assert shape is not None and isinstance(drives, Drives)
    return shape.bundle, drives.targets(u)


def exposed_length(bundle: Bundle, q: Coordinates) -> Scalar:
    """At least the radius of the outermost rod."""
    radius = bundle.tubes[-1].sections.radius.max()
    return jnp.maximum(bundle.modes.split(q).exposed.max(), radius)


def started(model: Model, u: Input, q: Coordinates, is_cold: Bool[Array, ""]) -> Coordinates:
    """A cold search turns the rods at once. Any feeds them at once, unless they may touch."""
    _, targets = bundle_and_targets(model, u)
    is_set = jnp.where(np.arange(len(targets)) % 2 == 0, is_cold, not model.has_contact)
    return q.at[: len(targets)].set(jnp.where(is_set, targets, q[: len(targets)]))


def advanced(model: Model, u: Input, q: Coordinates, room: Scalar) -> tuple[Coordinates, Array]:
    """q with the servos nearer to their targets, and whether they were there already.

    No point moves by more than about `room` [m].
    """
    bundle, targets = bundle_and_targets(model, u)
    length, way = exposed_length(bundle, q), targets - q[: len(targets)]
    turns, feeds = jnp.abs(way).reshape(-1, 2).max(axis=0)
    # A turn swings only what is curved at rest. The rest follows in the next step.
    bends = [
        tube.lengths @ jnp.abs(tube.rest_strains[..., 1:]).sum(2).max(1) for tube in bundle.tubes
    ]
    lever = length * jnp.minimum(jnp.stack(bends).max(), 1.0)
    moves = jnp.maximum(turns / LONGEST_TURN, (feeds + lever * turns) / room)
    servos = jnp.where(moves > 1, targets - way * (1 - 1 / moves), targets)
    return q.at[: len(targets)].set(servos), jnp.all(jnp.abs(way) <= 1e-9 * (1 + jnp.abs(targets)))
