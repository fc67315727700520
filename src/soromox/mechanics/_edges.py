"""The edges of a distributed load: the places at which it jumps or kinks along a backbone.

Gauss quadrature is accurate only for a smooth integrand, and misses a patch that lies between two
of its nodes. So an element is cut into pieces at the edges, and each piece gets its own nodes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jaxtyping import Array, Float

from soromox.mechanics._spatial import Scalar
from soromox.native._fuse import Closure
from soromox.native._jaxprs import CALLS, callee
from soromox.native._pieces import piece_of
from soromox.native._trees import frozen

__all__ = ["has_edges", "piece_ends"]

# In one element. A load with more edges gets this many equal pieces, each with its own nodes.
_MOST_PIECES = 64

# For each operation that can jump, a function of its operands that passes an integer at the jump.
_SWITCHES: dict[str, Callable] = {
    **dict.fromkeys(("lt", "le", "gt", "ge"), lambda a, b: jnp.tanh(a - b) / 2),
    **dict.fromkeys(("floor", "ceil", "convert_element_type"), lambda x: x),
    "sign": lambda x: jnp.tanh(x) / 2,
    "round": lambda x: x + 0.5,
    "rem": lambda a, b: a / b,
}


def has_edges(law: Closure) -> bool:
    """Whether a law, whose first argument is the arc length, may jump or kink along it."""
    piece = jax.eval_shape(lambda s: piece_of(law.jaxpr, law.arrays, s), jnp.zeros(()))
    return piece.size > 0


def piece_ends(law: Closure, start: Scalar, length: Scalar) -> Float[Array, " piece"]:
    """The fractions X of an element at which the law's pieces end. Those left over end at 1."""
    # A few rounding errors of the arc length, as a fraction of the element.
    gap = frozen(8 * jnp.finfo(length.dtype).eps * (1 + start / jnp.where(length > 0, length, 1)))

    def end_after(begin: Scalar) -> Scalar:
        edge = _next_edge(*frozen((law, start, length, begin)), gap)
        return edge + jnp.where(edge < 1, _edge_shift(law, start, length, edge, gap), 0.0)

    def step(begin: Scalar, _: None) -> tuple[Scalar, Scalar]:
        end = jax.lax.cond(begin < 1, end_after, jnp.ones_like, begin)
        return frozen(end), end

    last, ends = jax.lax.scan(step, jnp.zeros_like(length), length=_MOST_PIECES)
    return jnp.where(last < 1, np.arange(1, _MOST_PIECES + 1) / _MOST_PIECES, ends)


def _next_edge(law: Closure, start: Scalar, length: Scalar, begin: Scalar, gap: Scalar) -> Scalar:
    """By bisection. It is 1 if there is none. Edges within `gap` of either end do not count."""
    piece_at = lambda X: piece_of(law.jaxpr, law.arrays, start + X * length)
    first = piece_at(begin + gap)
    has_changed = lambda X: jnp.any(piece_at(X) != first)
    exists = (begin + 2 * gap < 1) & has_changed(1 - gap)

    def halve(bracket: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        before, after = bracket
        middle = (before + after) / 2
        is_after = has_changed(middle)
        return jnp.where(is_after, before, middle), jnp.where(is_after, middle, after)

    is_wide = lambda bracket: exists & (bracket[1] - bracket[0] > gap / 4)
    _, edge = jax.lax.while_loop(is_wide, halve, (begin + gap, 1 - gap))
    return jnp.where(exists, edge, 1.0)


def _edge_shift(law: Closure, start: Scalar, length: Scalar, edge: Scalar, gap: Scalar) -> Scalar:
    """Zero, with the derivative of the edge.

    The switch m that causes a jump keeps its value there. So by the implicit function theorem, a
    change δm of that switch moves the edge by −δm / (∂m/∂X).
    """

    def switches(X: Scalar) -> Float[Array, " switch"]:
        known = [*law.arrays, start + X * length]
        operands = known + [None] * (len(law.jaxpr.in_avals) - len(known))
        found: list[Array] = []
        _evaluate(law.jaxpr, operands, found)
        return jnp.concatenate([jnp.zeros(1), *found])

    before, after = frozen((switches(edge - gap), switches(edge + gap)))
    values, slopes = jax.jvp(switches, (edge,), (jnp.ones_like(edge),))
    has_passed = (jnp.abs(jnp.floor(after) - jnp.floor(before)) == 1) & (slopes != 0)
    is_cause = has_passed & (jnp.arange(len(values)) == jnp.argmax(has_passed))
    shifts = (frozen(values) - values) / jnp.where(is_cause, frozen(slopes), 1.0)
    return jnp.where(is_cause, shifts, 0.0).sum()


def _evaluate(jaxpr: Any, operands: Sequence, switches: list[Array]) -> list:
    """The results of a jaxpr, where None is a value that is not known. It notes the switches."""
    consts, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *operands], strict=True))
    read = lambda atom: atom.val if isinstance(atom, Literal) else values.get(atom)
    for eqn in jaxpr.eqns:
        name, arguments = eqn.primitive.name, list(map(read, eqn.invars))
        if name in CALLS:
            results = _evaluate(callee(eqn.params), arguments, switches)
        elif any(x is None for x in arguments):
            continue
        else:
            results = eqn.primitive.bind(*arguments, **eqn.params)
            results = results if eqn.primitive.multiple_results else [results]
            if _is_switch(eqn):
                switches.append(jnp.ravel(_SWITCHES[name](*arguments)))
        values.update(zip(eqn.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _is_switch(eqn: Any) -> bool:
    is_float = lambda atom: jnp.issubdtype(atom.aval.dtype, jnp.floating)
    if eqn.primitive.name == "convert_element_type" and is_float(eqn.outvars[0]):
        return False
    return eqn.primitive.name in _SWITCHES and is_float(eqn.invars[0])
