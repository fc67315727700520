"""Tell whether the results of a traced function can depend on one of its arguments."""

from collections.abc import Sequence
from typing import Any

from jax.extend.core import Literal

from soromox.native.graph._jaxprs import CALLS, callee

__all__ = ["depends_on"]


def depends_on(jaxpr: Any, position: int, except_through: str | None = None) -> bool:
    """For a closed jaxpr. A loop or a branch counts as depending on everything that it is given.

    Paths through a value whose `checkpoint_name` is `except_through` do not count.
    """
    is_marked = [k == position for k in range(len(jaxpr.in_avals))]
    return any(_reached(jaxpr, is_marked, except_through))


def _reached(jaxpr: Any, is_marked: Sequence[bool], barrier: str | None) -> list[bool]:
    """For each result of an open or closed jaxpr, whether a marked argument leads to it."""
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    marked = {var for var, mark in zip(jaxpr.invars, is_marked, strict=True) if mark}
    marks = lambda atoms: [not isinstance(x, Literal) and x in marked for x in atoms]
    for eqn in jaxpr.eqns:
        is_barrier = eqn.primitive.name == "name" and eqn.params["name"] == barrier
        if is_barrier or not any(operands := marks(eqn.invars)):
            continue
        results = [True] * len(eqn.outvars)
        if eqn.primitive.name in CALLS:
            results = _reached(callee(eqn.params), operands, barrier)
        elif eqn.primitive.name == "fused":
            results = _reached(eqn.params["program"].jaxpr, operands, barrier)
        marked.update(var for var, mark in zip(eqn.outvars, results, strict=True) if mark)
    return marks(jaxpr.outvars)
