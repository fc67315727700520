"""Operations on matrices as loops, whose code grows with a matrix's side and not with its area.

Unrolled products keep their zeros, which suits the 6 × 6 matrices of the physics. For the dense
matrices of statics and planning, LLVM would take seconds over them.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from soromox.native.constructs._loops import map_over

__all__ = ["in_memory", "map_entries", "product", "sum_of", "times"]

_in_memory_p = Primitive("in_memory")
_in_memory_p.def_impl(lambda x, adjacent: x)
_in_memory_p.def_abstract_eval(lambda x, adjacent: x)
mlir.register_lowering(_in_memory_p, lambda ctx, x, adjacent: [x])
ad.deflinear2(_in_memory_p, lambda cotangent, x, adjacent: [cotangent])


def _batched(args: list, axes: list, adjacent: int | None) -> tuple[Any, int]:
    shifted = None if adjacent is None else adjacent + (axes[0] <= adjacent)
    return _in_memory_p.bind(args[0], adjacent=shifted), axes[0]


batching.primitive_batchers[_in_memory_p] = _batched


def in_memory(x: Array | np.ndarray, adjacent: int | None = None) -> Array:
    """x, which a kernel keeps as one evenly spaced array, so that loops can read it in any order.

    Along the axis `adjacent` its entries are neighbours, and a spread loop loads them as vectors.
    """
    return _in_memory_p.bind(x, adjacent=adjacent)


def times(matrix: Float[Array, "m n"], vector: Float[Array, " n"]) -> Float[Array, " m"]:
    """`matrix @ vector`."""
    return map_over(lambda row: row @ vector, in_memory(matrix))


def product(left: Float[Array, "m n"], right: Float[Array, "n p"]) -> Float[Array, "m p"]:
    """`left @ right`. The rows of `left` take the lanes, so its columns had best be adjacent."""
    columns = in_memory(right).T
    return map_over(lambda row: jax.lax.map(lambda column: row @ column, columns), in_memory(left))


def sum_of(matrices: Float[Array, "count m n"]) -> Float[Array, "m n"]:
    """`matrices.sum(axis=0)`."""
    add = lambda total, matrix: (total + matrix, None)
    total, _ = jax.lax.scan(add, jnp.zeros_like(matrices[0]), matrices)
    return total


def map_entries(f: Callable, *matrices: Float[Array, "m n"]) -> Any:
    """An elementwise function of matrices, row by row."""
    return map_over(lambda rows: f(*rows), tuple(map(in_memory, matrices)))
