"""Tell on which of its smooth pieces a function of time is, or a function of an arc length.

A traced function can jump or kink only where one of its comparisons, roundings or choices changes
its outcome. The list of those outcomes therefore names the piece. A solver finds the end of a piece
by bisection, if the list never comes back to a value that it has left. That holds when the operands
are monotonic in time. So the list also has the monotonic stretch of each operation that leads to an
outcome, such as the half period of a sine or the sign of a factor.

A sum of a rising and a falling term may still turn round within a piece. A threshold that such a
sum crosses and crosses back, between two times that are compared, is not seen.
"""

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jaxtyping import Array, Bool, Float

from soromox.native._program import scan_counts
from soromox.native.constructs._trees import frozen
from soromox.native.graph._jaxprs import CALLS, callee

__all__ = ["first_change", "jump_shift", "piece_of", "switches_of"]

Scalar = Float[Array, ""]


class _Lazy:
    """A result that is computed only if it is asked for. Most of a jaxpr leads to no outcome."""

    def __init__(self, compute: Callable, *operands: "_Lazy") -> None:
        self.compute, self.operands, self.result = compute, operands, None

    def get(self) -> Any:
        pending = [self]  # A recursion would overflow Python's stack on a long sum.
        while pending:
            node = pending[-1]
            if missing := [x for x in node.operands if x.result is None]:
                pending += missing
            elif pending.pop().result is None:
                node.result = node.compute(*(x.result for x in node.operands))
        return self.result


class _Kind(enum.IntEnum):
    """What a value depends on. That of a result is the greatest of those of its operands."""

    CONSTANT = 0
    TIME = 1
    STATE = 2  # anything that is not known ahead of time


class _Value(NamedTuple):
    kind: _Kind
    lazy: _Lazy
    stretches: tuple[_Lazy, ...] = ()  # the monotonic ones of the operations that have led to it


class _Found(NamedTuple):
    outcomes: list[_Lazy]
    switches: list[_Lazy]


_UNKNOWN = _Value(_Kind.STATE, _Lazy(lambda: None))


def _sign(x: Array, *_: Array) -> Array:
    return x > 0


def _order(a: Array, b: Array) -> Array:
    return a > b


# The outcomes of operations on floats that jump or kink, from their operands. Those that give
# booleans or integers need no entry, since their results are their outcomes.
_OUTCOMES: dict[str, Callable] = {
    "floor": jnp.floor,
    "ceil": jnp.ceil,
    "round": lambda x: jnp.floor(x + 0.5),
    "rem": lambda a, b: jnp.round((a - jax.lax.rem(a, b)) / b),
    "clamp": lambda low, x, high: 1 * (x > low) + (x > high),
    "atan2": lambda y, x: 2 * (y > 0) + (x > 0),
    "reduce_max": jnp.argmax,
    "reduce_min": jnp.argmin,
    **dict.fromkeys(("abs", "sign"), _sign),
    **dict.fromkeys(("max", "min"), _order),
    # These are smooth, but can be steep enough to make a pulse that falls between two stages.
    **dict.fromkeys(("tanh", "logistic", "erf", "atan"), _sign),
}
# The monotonic stretches of operations that are smooth.
_STRETCHES: dict[str, Callable] = {
    "sin": lambda x: jnp.floor(x / np.pi + 0.5),
    "cos": lambda x: jnp.floor(x / np.pi),
    "tan": lambda x: jnp.floor(x / np.pi + 0.5),
    "mul": lambda a, b: 2 * (a > 0) + (b > 0),
    **dict.fromkeys(("square", "integer_pow", "pow", "cosh"), _sign),
}
# For each operation that can jump, a smooth function of its operands that passes an integer there.
_SWITCHES: dict[str, Callable] = {
    **dict.fromkeys(("lt", "le", "gt", "ge"), lambda a, b: jnp.tanh(a - b) / 2),
    **dict.fromkeys(("floor", "ceil", "convert_element_type"), lambda x: x),
    "sign": lambda x: jnp.tanh(x) / 2,
    "round": lambda x: x + 0.5,
    "rem": lambda a, b: a / b,
}
# These can make a narrow pulse of an operand's peak, as in a Gaussian. Its stretches then count.
_SHARPENING = {"exp", "exp2", "div"}
_HIGH_POWER = 5  # from which a power does that too


def piece_of(jaxpr: Any, constants: Sequence[Array], t: Array) -> Float[Array, " outcomes"]:
    """The piece at t. It is empty for a function that is smooth in time.

    The closed `jaxpr` takes the `constants`, the time, and then any further arguments. Outcomes
    that depend on those are left out.
    """
    return _joined(_search(jaxpr, constants, t).outcomes)


def switches_of(jaxpr: Any, constants: Sequence[Array], t: Array) -> Float[Array, " switches"]:
    """Smooth functions of t and the constants, of which one passes an integer at each jump."""
    return _joined(_search(jaxpr, constants, t).switches)


def first_change(
    piece_at: Callable, start: Scalar, end: Scalar, precision: Scalar
) -> tuple[Scalar, Bool[Array, ""]]:
    """The last place on the piece of `start`, by bisection; and whether that is before `end`."""
    first = piece_at(start)
    has_changed = lambda x: jnp.any(piece_at(x) != first)
    exists = (start < end) & has_changed(end)

    def halve(bracket: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        before, after = bracket
        middle = (before + after) / 2
        is_after = has_changed(middle)
        return jnp.where(is_after, before, middle), jnp.where(is_after, middle, after)

    is_wide = lambda bracket: exists & (bracket[1] - bracket[0] > precision)
    return jax.lax.while_loop(is_wide, halve, (start, end))[0], exists


def jump_shift(switches_at: Callable, x: Scalar, gap: Scalar) -> tuple[Scalar, Bool[Array, ""]]:
    """Zero, with the derivative of the place of a jump within `gap` of x; and whether there is one.

    The switch m that causes a jump keeps its value there. So by the implicit function theorem, a
    change δm of that switch moves the jump by −δm / (∂m/∂x).
    """
    switches = lambda x: jnp.append(0.0, switches_at(x))
    before, after = frozen((switches(x - gap), switches(x + gap)))
    values, slopes = jax.jvp(switches, (x,), (jnp.ones_like(x),))
    has_passed = (jnp.abs(jnp.floor(after) - jnp.floor(before)) == 1) & (slopes != 0)
    is_cause = has_passed & (jnp.arange(len(values)) == jnp.argmax(has_passed))
    shifts = (frozen(values) - values) / jnp.where(is_cause, frozen(slopes), 1.0)
    return jnp.where(is_cause, shifts, 0.0).sum(), jnp.any(has_passed)


def _search(jaxpr: Any, constants: Sequence[Array], t: Array) -> _Found:
    known, found = [*map(_known, constants), _known(t, _Kind.TIME)], _Found([], [])
    _walk(jaxpr, known + [_UNKNOWN] * (len(jaxpr.in_avals) - len(known)), found)
    return found


def _known(x: Any, kind: _Kind = _Kind.CONSTANT) -> _Value:
    return _Value(kind, _Lazy(lambda: x))


def _joined(lazies: list[_Lazy]) -> Float[Array, " all"]:
    values = [jnp.ravel(x.get()).astype(float) for x in dict.fromkeys(lazies)]
    return jnp.nan_to_num(jnp.concatenate([jnp.zeros(0), *values]))


def _walk(jaxpr: Any, operands: Sequence[_Value], found: _Found) -> list[_Value]:
    """The results of an open or closed jaxpr. What it holds is added to `found`."""
    consts, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
    values = dict(zip(jaxpr.invars, operands, strict=True))
    values.update(zip(jaxpr.constvars, map(_known, consts), strict=True))
    read = lambda atom: _known(atom.val) if isinstance(atom, Literal) else values[atom]
    for eqn in jaxpr.eqns:
        results = _apply(eqn, list(map(read, eqn.invars)), found)
        values.update(zip(eqn.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(eqn: Any, operands: list[_Value], found: _Found) -> list[_Value]:
    kinds = {operand.kind for operand in operands}
    if _Kind.TIME in kinds:
        if eqn.primitive.name in CALLS:
            return _walk(callee(eqn.params), operands, found)
        for body in _bodies(eqn, operands):
            _note_body(body, found)
    kind = max(kinds, default=_Kind.CONSTANT)
    if kind == _Kind.STATE:
        return [_UNKNOWN] * len(eqn.outvars)
    whole = _Lazy(lambda *xs: _evaluate(eqn, xs), *(operand.lazy for operand in operands))
    results = [_Lazy(lambda xs, k=k: xs[k], whole) for k in range(len(eqn.outvars))]
    stretches = _note(eqn, operands, results, found) if kind == _Kind.TIME else ()
    return [_Value(kind, result, stretches) for result in results]


def _evaluate(eqn: Any, operands: Sequence) -> list:
    if eqn.primitive.name in CALLS:
        nothing = _Found([], [])
        return [
            x.lazy.get() for x in _walk(callee(eqn.params), list(map(_known, operands)), nothing)
        ]
    results = eqn.primitive.bind(*operands, **eqn.params)
    return results if eqn.primitive.multiple_results else [results]


def _note(
    eqn: Any, operands: list[_Value], results: list[_Lazy], found: _Found
) -> tuple[_Lazy, ...]:
    """Add the outcomes of an operation that depends on time. Gives the stretches of its results."""
    name, pairs = eqn.primitive.name, zip(eqn.invars, operands, strict=True)
    varying = [atom.aval.dtype for atom, operand in pairs if operand.kind == _Kind.TIME]
    takes_floats = any(jnp.issubdtype(dtype, jnp.floating) for dtype in varying)
    by_rule = lambda rules: _Lazy(rules[name], *(operand.lazy for operand in operands))
    stretches = tuple(dict.fromkeys(x for operand in operands for x in operand.stretches))

    # The bits of a float are an integer that changes all the time. A search may compare those.
    rounds = (takes_floats and name != "bitcast_convert_type") or name in ("scan", "while")
    own = [
        result
        for result, var in zip(results, eqn.outvars, strict=True)
        if var.aval.dtype == bool or (rounds and jnp.issubdtype(var.aval.dtype, jnp.integer))
    ]
    if takes_floats and name in _OUTCOMES:
        own.append(by_rule(_OUTCOMES))
    if takes_floats and own and name in _SWITCHES:
        found.switches.append(by_rule(_SWITCHES))
    sharpens = name in _SHARPENING and operands[-1].kind == _Kind.TIME
    if own or sharpens or name == "pow" or abs(eqn.params.get("y", 0)) >= _HIGH_POWER:
        found.outcomes.extend([*stretches, *own])
        stretches = ()
    is_scaling = name == "mul" and len(varying) == 1
    if takes_floats and name in _STRETCHES and not is_scaling:
        stretches += (by_rule(_STRETCHES),)
    return stretches


class _Body(NamedTuple):
    """A jaxpr inside a loop or a branch."""

    jaxpr: Any
    operands: list[_Value]
    by_row: Sequence[bool]  # whether each operand has a row for each round of the loop


def _bodies(eqn: Any, operands: list[_Value]) -> Iterator[_Body]:
    name, params = eqn.primitive.name, eqn.params
    if name == "cond":
        for branch in params["branches"]:
            yield _Body(branch, operands[1:], [False] * len(operands))
    elif name == "fused":
        yield _Body(params["program"].jaxpr, operands, params["batched"])
    elif name == "scan":
        consts, carries = scan_counts(params)
        own = [*operands[:consts], *[_UNKNOWN] * carries, *operands[consts + carries :]]
        yield _Body(params["jaxpr"], own, [k >= consts + carries for k in range(len(own))])


def _note_body(body: _Body, found: _Found) -> None:
    """Add what all its rounds find, after the stretches that have led to its operands."""
    jaxpr, operands, by_row = body
    first_look = _Found([], [])
    _walk(jaxpr, [operand._replace(stretches=()) for operand in operands], first_look)
    if not first_look.outcomes:
        return
    known = [k for k, operand in enumerate(operands) if operand.kind != _Kind.STATE]

    def of_all_rounds(pick: Callable[[_Found], list[_Lazy]]) -> _Lazy:
        def of_round(*arrays: Array) -> Array:
            own, inside = list(operands), _Found([], [])
            for k, array in zip(known, arrays, strict=True):
                own[k] = _known(array, operands[k].kind)
            _walk(jaxpr, own, inside)
            return _joined(pick(inside))

        axes = tuple(0 if by_row[k] else None for k in known)
        of_all = jax.vmap(of_round, axes) if 0 in axes else of_round
        return _Lazy(of_all, *(operands[k].lazy for k in known))

    found.outcomes.extend(x for operand in operands for x in operand.stretches)
    found.outcomes.append(of_all_rounds(lambda inside: inside.outcomes))
    found.switches.append(of_all_rounds(lambda inside: inside.switches))
