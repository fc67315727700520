"""How one of our functions is traced: in which precision, and on which types."""

from collections.abc import Callable
from typing import Any

import jax

from soromox.native import _sharding
from soromox.native._arguments import Call
from soromox.native._notice import compiling
from soromox.native._precision import SINGLE, WIDENED, Precision, narrowed, should_widen, widened
from soromox.native._primitive import run
from soromox.native._program import Program, trace

__all__ = ["call_inside_jit", "name_of"]


@compiling()
def call_inside_jit(
    f: Callable, widens: bool | None, args: tuple, kwargs: dict, arrays: list
) -> Any:
    """`f(*args, **kwargs)`, whose arrays are `arrays`. `Dispatcher` explains `widens`."""

    def in_double(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = widened((args, kwargs), restores_decimals=True)
        return narrowed(f(*args, **kwargs))

    precision = Precision.current()
    if precision == WIDENED:  # A user's function may bring a robot in single precision.
        args, kwargs = widened((args, kwargs))
    elif widens is not None and should_widen():
        if widens:
            return _call_as_one_operation(name_of(f), in_double, WIDENED, args, kwargs)
        precision = SINGLE
    if _sharding.has_strict_types(arrays):
        return _call_as_one_operation(name_of(f), f, precision, args, kwargs)
    with precision.context():
        return f(*args, **kwargs)


def _call_as_one_operation(
    name: str, f: Callable, precision: Precision, args: tuple, kwargs: dict
) -> Any:
    """So that JAX transforms `f` only in its own precision, and on plain types; see `_sharding`."""
    call, arrays = Call.split(args, kwargs)
    is_strict, types = _sharding.has_strict_types(arrays), list(map(jax.typeof, arrays))
    with _sharding.without_mesh(is_strict), precision.context():
        types = list(map(_sharding.plain, types)) if is_strict else types
        jaxpr, closed_over, tree = trace(call.of(f), *types, hoists=jax.core.Tracer)
        program = Program(name, jaxpr)
    program.wants_kernel = False
    return tree.unflatten(run(program, _sharding.varying_alike([*closed_over, *arrays])))


def name_of(f: Callable) -> str:
    return getattr(f, "__name__", type(f).__name__)
