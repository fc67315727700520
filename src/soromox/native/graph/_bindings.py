"""The arrays of ids that stand for the variables of a jaxpr, while it is being evaluated."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from soromox.native.graph._graph import BOOL, Graph, Ids
from soromox.native.graph._memory import constants
from soromox.native.graph._operations import Unsupported
from soromox.native.rules._regions import Arrays

__all__ = ["Apply", "Bindings", "dtype_of", "needed_equations"]

Apply = Callable[[Graph, Any, Arrays], Arrays]  # gives the results of an equation from its operands

_DTYPES = {np.dtype(code) for code in "?bhilqBHILQfd"}


class Bindings:
    """At first, those of the constants and the arguments of an open or closed jaxpr."""

    def __init__(self, g: Graph, jaxpr: Any, args: Arrays, apply: Apply) -> None:
        self.g, self.jaxpr, self.apply = g, getattr(jaxpr, "jaxpr", jaxpr), apply
        self.known: dict[Any, Ids] = {}
        self.bind(self.jaxpr.invars, args)
        for var, value in zip(self.jaxpr.constvars, getattr(jaxpr, "consts", ()), strict=True):
            self.known[var] = constants(g, value, dtype_of(var.aval))

    def bind(self, variables: Iterable, arrays: Iterable[Ids]) -> None:
        self.known.update(zip(variables, arrays, strict=True))

    def read(self, atoms: Iterable) -> Arrays:
        """Of variables and of literals."""
        return [
            constants(self.g, x.val, dtype_of(x.aval)) if isinstance(x, Literal) else self.known[x]
            for x in atoms
        ]

    def run(self, equations: Iterable) -> None:
        for eqn in equations:
            self.bind(eqn.outvars, map(np.asarray, self.apply(self.g, eqn, self.read(eqn.invars))))


def dtype_of(aval: Any) -> np.dtype:
    dtype = getattr(aval, "dtype", None)
    if dtype == jax.dtypes.float0:
        return BOOL
    if not isinstance(dtype, np.dtype) or dtype not in _DTYPES:
        raise Unsupported(f"it works on values of type {aval}")
    return dtype


def needed_equations(g: Graph, jaxpr: Any) -> list:
    """Those on which the outputs depend. JAX leaves the others in, above all in derivatives."""
    if (key := ("needed", jaxpr)) not in g.memo:
        needed, equations = set(map(id, jaxpr.outvars)), []
        for eqn in reversed(jaxpr.eqns):
            if eqn.effects or not needed.isdisjoint(map(id, eqn.outvars)):
                needed.update(map(id, eqn.invars))
                equations.append(eqn)
        g.memo[key] = equations[::-1]
    return g.memo[key]
