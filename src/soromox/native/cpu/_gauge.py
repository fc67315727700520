"""One number that a running kernel posts, and that Python reads meanwhile.

Posting is a single store. Only the CPU's kernel for one member does it, because the threads of a
batch would contend for that memory. The whole process shares the number.
"""

import ctypes

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.native.graph._graph import Graph, Ids
from soromox.native.graph._jaxprs import primitive_of

__all__ = ["gauge", "post_rule", "posting"]

_post_p = primitive_of("post", lambda condition, value: [condition])


def posting(value: Float[Array, ""], condition: Bool[Array, ""]) -> Bool[Array, ""]:
    """The condition of a loop, unchanged. A kernel posts the value whenever it tests that."""
    return _post_p.bind(condition, jax.lax.stop_gradient(value))[0]


def gauge() -> ctypes.c_double:
    """Its `value` is what was posted last. It exists only where kernels run on the CPU."""
    from soromox.native.cpu._runtime import address_of

    return ctypes.c_double.from_address(address_of("soromox_gauge"))


def post_rule(g: Graph, dtype: np.dtype, condition: Ids, value: Ids) -> list[Ids]:
    region = g.innermost(int(condition), int(value))
    if not g.posts or region.lanes > 1:
        return [condition]
    operands = g.scalar(int(condition)), g.scalar(g.convert(int(value), np.dtype(np.float64)))
    return [np.array(g.shared("post", operands, dtype, region))]
