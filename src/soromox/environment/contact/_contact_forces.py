"""What `Contact.forces` returns."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from soromox.environment._anatomy import belongs_to

__all__ = ["ContactForces"]


class _Rows(NamedTuple):
    points: Float[Array, "K d"]
    forces: Float[Array, "K d"]
    depths: Float[Array, " K"]


class ContactForces(_Rows):
    """Forces on the robot's surface, in the world. Rows where nothing touches are zero.

    It unpacks as `points, forces, depths`. Each patch that touches has three rows. The deepest of
    them has the greatest depth of the whole patch.

    Attributes:
        parts: For each row, the index in `part_names` of the part on which it acts.
        part_names: An assembly's parts by their whole names; otherwise `"backbone"`. Payloads with
            a shape follow as `"masses[0]"` and so on.
    """

    parts: Int[Array, " K"] | None
    part_names: tuple[str, ...]

    def __new__(
        cls, points: Any, forces: Any, depths: Any, parts: Any = None, part_names: tuple = ()
    ) -> Self:
        self = super().__new__(cls, points, forces, depths)
        self.parts, self.part_names = parts, part_names
        return self

    def on(self, part: str) -> Float[Array, " d"]:
        """The total force [N] on that part, and if it is an assembly, on all its own parts."""
        named = belongs_to(self.part_names, part)
        if self.parts is None or not named.any():
            raise ValueError(f"There is no part {part!r}. There are: {', '.join(self.part_names)}.")
        return jnp.where(jnp.asarray(named)[self.parts][..., None], self.forces, 0).sum(axis=-2)

    def _replace(self, **changes: Any) -> Self:  # type: ignore[override]
        return type(self)(*_Rows(*self)._replace(**changes), self.parts, self.part_names)


jax.tree_util.register_pytree_node(
    ContactForces,
    lambda x: ((*x, x.parts), x.part_names),
    lambda names, arrays: ContactForces(arrays[0], arrays[1], arrays[2], arrays[3], names),
)
