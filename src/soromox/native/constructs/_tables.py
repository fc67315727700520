"""Large constant tables. A kernel holds each once, whatever the size of its batch."""

import dataclasses
import hashlib

import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array, Float, Int

from soromox.native.graph._graph import Buffer, Graph, Ids, first_element
from soromox.native.graph._memory import allocate
from soromox.native.rules._indexing import clamp_index

__all__ = ["Table", "lookup_rule"]


@dataclasses.dataclass(frozen=True)
class Table:
    """It is static: no transformation sees its numbers."""

    values: Float[np.ndarray, " entry"] = dataclasses.field(compare=False, repr=False)
    digest: str = dataclasses.field(init=False)  # by which tables are compared

    def __post_init__(self) -> None:
        object.__setattr__(self, "digest", hashlib.sha256(self.values.tobytes()).hexdigest())

    def around(self, index: Int[Array, ""], offsets: Int[np.ndarray, "*shape"]) -> Array:
        """The entries at `index + offsets`. An index that leads outside is moved until it fits."""
        found = _lookup_p.bind(index, table=self, offsets=tuple(offsets.ravel().tolist()))
        return found.reshape(offsets.shape)


def _last_index(table: Table, offsets: tuple) -> int:
    return len(table.values) - 1 - max(offsets)


def _lookup(index: Array, *, table: Table, offsets: tuple) -> Array:
    index = jnp.clip(index, 0, _last_index(table, offsets))
    return jnp.asarray(table.values)[index[..., None] + np.array(offsets, np.int32)]


def lookup_rule(g: Graph, dtype: np.dtype, index: Ids, *, table: Table, offsets: tuple) -> Ids:
    if table not in g.memo:
        buffer = Buffer("constant", len(table.values), table.values)
        g.memo[table] = allocate(g, buffer, dtype, g.root)
    first, last = first_element(g.memo[table]), _last_index(table, offsets)

    def entries(index: int) -> list[int]:
        index = clamp_index(g, index, last)
        return [g.load(first + offset, 1, last + 1, index) for offset in offsets]

    return np.array(list(map(entries, index.ravel().tolist()))).reshape(*index.shape, len(offsets))


_lookup_p = Primitive("table_lookup")
_lookup_p.def_impl(_lookup)
_lookup_p.def_abstract_eval(
    lambda index, *, table, offsets: ShapedArray((*index.shape, len(offsets)), table.values.dtype)
)
mlir.register_lowering(_lookup_p, mlir.lower_fun(_lookup, multiple_results=False))
batching.primitive_batchers[_lookup_p] = lambda args, axes, **params: (
    _lookup_p.bind(*args, **params),
    axes[0],
)
