"""What each of JAX's array primitives does to arrays of ids."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from soromox.native.constructs._tables import lookup_rule
from soromox.native.cpu._gauge import post_rule
from soromox.native.graph._graph import Graph, Ids
from soromox.native.graph._memory import constants, evenly_stored
from soromox.native.rules import _indexing
from soromox.native.rules._moves import MOVES
from soromox.native.rules._reductions import REDUCTIONS
from soromox.native.rules._regions import elementwise
from soromox.native.rules._scalar_rules import SCALAR_RULES

__all__ = ["RULES"]


def _elementwise(name: str) -> Callable:
    if name in ("add", "sub", "mul"):  # These are most of a graph, so they skip two calls an entry.
        return lambda g, dtype, a, b, **_: elementwise(g, getattr(g, name), a, b)
    return lambda g, dtype, *arrays, **params: elementwise(
        g, functools.partial(SCALAR_RULES[name], g, **params), *arrays
    )


def _iota(
    g: Graph, _: np.dtype, /, dtype: np.dtype, shape: tuple, dimension: int, **__: Any
) -> Ids:
    counts = constants(g, np.arange(shape[dimension]), np.dtype(dtype))
    return MOVES["broadcast_in_dim"](counts, shape, (dimension,))


def _empty(g: Graph, dtype: np.dtype, /, shape: tuple = (), **_: Any) -> Ids:
    return np.full(shape, g.constant(0, dtype))


def _move(f: Callable) -> Callable:
    return lambda g, dtype, /, *arrays, **params: f(*arrays, **params)


# (graph, dtype of the result, *arrays, **params) -> array or list of arrays
RULES: dict[str, Callable] = {
    **{name: _elementwise(name) for name in SCALAR_RULES},
    **{name: _move(f) for name, f in MOVES.items()},
    **REDUCTIONS,
    "iota": _iota,
    **dict.fromkeys(("empty", "empty2"), _empty),
    "dynamic_slice": _indexing.dynamic_slice,
    "dynamic_update_slice": _indexing.dynamic_update_slice,
    "gather": _indexing.gather,
    "table_lookup": lookup_rule,
    "in_memory": lambda g, dtype, x, adjacent: evenly_stored(g, x, adjacent),
    "post": post_rule,
    "pausable": lambda g, dtype, condition: [condition],
    "scatter": functools.partial(_indexing.scatter, lambda g, old, new: new),
    **{
        f"scatter-{op}": functools.partial(_indexing.scatter, SCALAR_RULES[op])
        for op in ("add", "sub", "mul", "min", "max")
    },
}
