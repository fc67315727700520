"""Estimates of the work in a jaxpr, for choices that come before it is translated."""

import functools
import math
from typing import Any

from jax.extend.core import jaxprs_in_params

from soromox.native._masks import batch_size
from soromox.native.rules._moves import MOVES

__all__ = ["has_lists", "work_of"]


def work_of(jaxpr: Any) -> float:
    """The scalar operations of an open or closed jaxpr, with every branch taken.

    It is infinite if the data decide how often a loop runs. The compiler drops zeros and unused
    results, so a kernel executes fewer.
    """

    @functools.cache  # A function that is called many times has a single jaxpr.
    def of_jaxpr(jaxpr: Any) -> float:
        return sum(map(of_equation, getattr(jaxpr, "jaxpr", jaxpr).eqns))

    def of_equation(eqn: Any) -> float:
        name, params = eqn.primitive.name, eqn.params
        if name in MOVES:
            return 0
        if name in ("while", "list_loop"):
            return math.inf
        if name == "fused":
            members = batch_size([x.aval for x in eqn.invars], params["batched"])
            return members and members * of_jaxpr(params["program"].jaxpr)
        if name == "dot_general":
            summed_axes = params["dimension_numbers"][0][0]
            terms = math.prod(eqn.invars[0].aval.shape[axis] for axis in summed_axes)
            return 2 * terms * eqn.outvars[0].aval.size
        if inner := list(jaxprs_in_params(params)):
            trips = params["length"] if name == "scan" else 1
            return trips and trips * sum(map(of_jaxpr, inner))
        return sum(x.aval.size for x in eqn.outvars)

    return of_jaxpr(jaxpr)


def has_lists(jaxpr: Any) -> bool:
    """Whether an open or closed jaxpr has a loop over a list, as all that has contact does."""

    @functools.cache
    def of_jaxpr(jaxpr: Any) -> bool:
        return any(map(of_equation, getattr(jaxpr, "jaxpr", jaxpr).eqns))

    def of_equation(eqn: Any) -> bool:
        if eqn.primitive.name == "fused":
            return of_jaxpr(eqn.params["program"].jaxpr)
        is_list = eqn.primitive.name == "list_loop"
        return is_list or any(map(of_jaxpr, jaxprs_in_params(eqn.params)))

    return of_jaxpr(jaxpr)
