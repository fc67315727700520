"""The arguments of a call, split into their arrays and all that is static."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from soromox.native._masks import merge, pick

__all__ = ["Call", "join", "split"]

_ARRAYS = (jax.Array, np.ndarray, np.generic, float)


def split(tree: Any) -> tuple[tuple, list]:
    """All that is static in a tree, and its arrays."""
    leaves, structure = jax.tree.flatten(tree)
    mask = tuple([isinstance(leaf, _ARRAYS) for leaf in leaves])
    if all(mask):
        return (structure, None, None), leaves
    return (structure, mask, tuple(merge([None] * len(leaves), leaves, mask))), pick(leaves, mask)


def join(static: tuple, arrays: list) -> Any:
    """The tree that `split` has taken apart."""
    structure, mask, others = static
    return structure.unflatten(arrays if mask is None else merge(arrays, others, mask))


class Call(NamedTuple):
    """The arguments of a call, without their arrays."""

    static: tuple
    sources: tuple[int, ...]  # for each array among the leaves, its place among the distinct ones

    @staticmethod
    def split(args: tuple, kwargs: dict) -> tuple["Call", list]:
        """A value that is passed twice is one array, so that work on it is shared."""
        static, leaves = split((args, kwargs))
        keys = [id(x) if isinstance(x, jax.core.Tracer) else (k,) for k, x in enumerate(leaves)]
        distinct = dict(zip(keys, leaves, strict=True))
        places = {key: place for place, key in enumerate(distinct)}
        return Call(static, tuple(places[key] for key in keys)), list(distinct.values())

    def of(self, f: Callable) -> Callable:
        """`f` as a function of the distinct arrays."""

        def on_arrays(*arrays: Any) -> Any:
            args, kwargs = join(self.static, [arrays[place] for place in self.sources])
            return f(*args, **kwargs)

        return on_arrays
