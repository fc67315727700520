"""Many small constant arrays as one, since each operand of a kernel costs time in every call."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

__all__ = ["Packed"]


class Packed(NamedTuple):
    """A concrete pytree. Inside a kernel, unpacking it costs nothing."""

    numbers: Float[Array, " all"]
    rest: PyTree  # with a `_Slot` for each of its real arrays

    @staticmethod
    def of(tree: PyTree) -> "Packed":
        dtype, pieces, size = jnp.result_type(float), [], 0

        def slot(leaf: Any) -> Any:
            nonlocal size
            if not eqx.is_array(leaf) or leaf.dtype != dtype:
                return leaf
            pieces.append(np.ravel(np.asarray(leaf)))
            size += leaf.size
            return _Slot(size - leaf.size, size, leaf.shape)

        rest = jax.tree.map(slot, tree)
        return Packed(jnp.asarray(np.concatenate([np.zeros(0, dtype), *pieces])), rest)

    def unpacked(self) -> PyTree:
        def fill(x: Any) -> Any:
            return self.numbers[x.start : x.stop].reshape(x.shape) if isinstance(x, _Slot) else x

        return jax.tree.map(fill, self.rest)


@dataclasses.dataclass(frozen=True)
class _Slot:
    start: int
    stop: int
    shape: tuple[int, ...]
