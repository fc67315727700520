"""What `Contact.forces` returns."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from soromox.environment._anatomy import belongs_to

__all__ = ["ContactForces"]


@final
class ContactForces(eqx.Module):
    """Forces on the robot's surface, in the world. Rows where nothing touches are zero.

    Each patch that touches has three rows.

    Attributes:
        points: Where the forces act [m].
        forces: On the robot [N].
        depths: How deep the robot is there [m]. The deepest row of a patch has the greatest depth
            of the whole patch.
        parts: For each row, the index in `part_names` of the part on which it acts.
        part_names: An assembly's parts by their whole names; otherwise `"backbone"`. Payloads with
            a shape follow as `"masses[0]"` and so on.
    """

    points: Float[Array, "K d"]
    forces: Float[Array, "K d"]
    depths: Float[Array, " K"]
    parts: Int[Array, " K"]
    part_names: tuple[str, ...] = eqx.field(static=True)

    def on(self, part: str) -> Float[Array, " d"]:
        """The total force [N] on that part, and if it is an assembly, on all its own parts."""
        named = belongs_to(self.part_names, part)
        if not named.any():
            raise ValueError(f"There is no part {part!r}. There are: {', '.join(self.part_names)}.")
        return jnp.where(jnp.asarray(named)[self.parts][..., None], self.forces, 0).sum(axis=-2)
