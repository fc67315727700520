"""Nested loops in which the members of a batch do not wait for each other.

In a loop within a loop, as Newton's method is within the steps of a solver, each round of the outer
one usually lasts until the slowest lane has left the inner one. If the members need their
iterations at different times, most lanes are then idle.

A *pausable* inner loop is instead left as soon as any lane is done with it. That lane finishes its
round of the outer loop and begins the next. The others keep their carries, compute the beginning of
their own round again, and resume. So the batch takes about as many iterations as the member that
needs most in all. Each member's results stay the same.

This pays if one iteration of the inner loop costs far more than the rest of the outer one.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import jaxprs_in_params
from jaxtyping import Array, Bool

from soromox.native._program import scan_counts
from soromox.native.constructs._lists import split_at
from soromox.native.constructs._stack import is_stack
from soromox.native.graph._bindings import Apply, Bindings, dtype_of, needed_equations
from soromox.native.graph._graph import BOOL, INDEX, Graph, Ids
from soromox.native.graph._jaxprs import CALLS, callee, primitive_of
from soromox.native.graph._memory import constants, innermost, row_at
from soromox.native.rules._branches import when
from soromox.native.rules._regions import Arrays, elementwise, while_loop

__all__ = ["Outcome", "Pass", "may_pause", "pausable", "while_loop_with_pauses"]

_LONGEST_SCAN = 8  # between the two loops. The code that saves its rows grows with its length.

_pausable_p = primitive_of("pausable", lambda condition: [condition])


class Outcome(NamedTuple):
    """Of a `Pass` through some code."""

    is_done: int
    results: Arrays  # They mean nothing in a lane that is not done.
    saved: Arrays  # what the next pass resumes from, with the `_saved_types`


def pausable(condition: Bool[Array, ""]) -> Bool[Array, ""]:
    """The condition of a while loop, unchanged. A batch may pause that loop.

    It does so if only calls and short scans lie between it and the while loop round it.
    """
    return _pausable_p.bind(condition)[0]


def may_pause(g: Graph, body: Any) -> bool:
    """Whether the body of a while loop leads to a pausable one, and can be begun again.

    A push on a `Stack` cannot be repeated. Nor can a stack or a table be saved for the next pass.
    """
    if (way_in := _way_in(g, body)) is None:
        return False
    in_place = {"stack_push", "stack_top", "table_write"}
    return not _uses(_open(body).eqns, {"stack_push"}) and not _uses([way_in], in_place)


def while_loop_with_pauses(
    g: Graph,
    continues: Callable[[Arrays], Ids],
    one_pass: Callable[[Arrays, Arrays], Outcome],
    body: Any,
    used: Arrays,
    first: Arrays,
) -> Arrays:
    """As `while_loop`, for a body that `may_pause`. `one_pass(carry, saved)` goes through that."""
    count = len(first)

    def following(state: Arrays) -> Arrays:
        carry, saved = split_at(state, count)
        outcome = one_pass(carry, saved)
        return [*_chosen(g, outcome.is_done, outcome.results, carry), *outcome.saved]

    blank = [constants(g, np.zeros(shape), dtype) for shape, dtype in _saved_types(g, body)]
    last = while_loop(g, lambda state: continues(state[:count]), following, used, first + blank)
    return last[:count]


class Pass(NamedTuple):
    """It goes from the start of the outer loop's body until each lane is done or has paused."""

    g: Graph
    evaluate: Callable[[Graph, Any, Arrays], Arrays]  # These two are the interpreter's.
    apply: Apply

    def through(self, jaxpr: Any, args: Arrays, saved: Arrays) -> Outcome:
        g, way_in = self.g, _way_in(self.g, jaxpr)
        bindings = Bindings(g, jaxpr, args, self.apply)
        equations = needed_equations(g, bindings.jaxpr)
        place = next(k for k, eqn in enumerate(equations) if eqn is way_in)
        bindings.run(equations[:place])
        operands, name = bindings.read(way_in.invars), way_in.primitive.name
        if name in CALLS:
            inner = self.through(callee(way_in.params), operands, saved)
        else:
            through_loop: Callable = self._scan if name == "scan" else self._while
            inner = through_loop(operands, saved, **way_in.params)
        bindings.bind(way_in.outvars, inner.results)
        self._finish(bindings, equations[place + 1 :], inner.is_done)
        return inner._replace(results=bindings.read(bindings.jaxpr.outvars))

    def _finish(self, bindings: Bindings, rest: list, is_done: int) -> None:
        """Run the rest of a jaxpr's equations, in a branch for the lanes that are done."""
        g, outside = self.g, dict(bindings.known)
        read = {id(atom) for eqn in rest for atom in eqn.invars}
        written = {id(var) for eqn in rest for var in eqn.outvars}
        # What does not change in the outer loop stays out of the branch, and so out of that loop.
        changes = lambda ids: not is_stack(g, ids) and innermost(g, [ids]) is g.regions[is_done]
        changing = [var for var, ids in outside.items() if id(var) in read and changes(ids)]
        results: list = []

        def branch(operands: Arrays) -> Arrays:
            bindings.bind(changing, operands)
            bindings.run(rest)
            computed = [var for var in bindings.jaxpr.outvars if id(var) in written]
            results.extend(var for var in computed if not is_stack(g, bindings.known[var]))
            return bindings.read(results)

        arrays = when(g, is_done, branch, bindings.read(changing))
        bindings.known.update(outside)
        bindings.bind(results, arrays)

    def _scan(
        self,
        operands: Arrays,
        saved: Arrays,
        *,
        jaxpr: Any,
        length: int,
        reverse: bool,
        **params: Any,
    ) -> Outcome:
        """Each pass takes one row, and each lane is at a row of its own."""
        g, (num_consts, num_carry) = self.g, scan_counts(params)
        consts, first, xs = split_at(operands, num_consts, num_carry)
        (count,), carry, ys, inner_saved = split_at(
            saved, 1, num_carry, len(jaxpr.out_avals) - num_carry
        )
        is_at = lambda k: g.apply("eq", int(count), g.constant(k, INDEX))
        in_order = slice(None, None, -1 if reverse else 1)
        carry = _chosen(g, is_at(0), first, carry)
        rows = [row_at(g, x[in_order], int(count)) for x in xs]
        inner = self.through(jaxpr, [*consts, *carry, *rows], inner_saved)
        following, new_rows = split_at(inner.results, num_carry)
        carry = _chosen(g, inner.is_done, following, carry)
        # A lane that has paused writes nonsense to its row, until it is done with that.
        ys = [
            np.stack([_chosen(g, is_at(k), [new], [np.asarray(y[k])])[0] for k in range(length)])
            for y, new in zip(ys, new_rows, strict=True)
        ]
        is_done = g.select(inner.is_done, is_at(length - 1), g.constant(False, BOOL))
        counted = g.add(int(count), g.convert(inner.is_done, INDEX))
        count = np.array(g.select(is_done, g.constant(0, INDEX), counted))
        results = [*carry, *(y[in_order] for y in ys)]
        return Outcome(is_done, results, [count, *carry, *ys, *inner.saved])

    def _while(
        self,
        operands: Arrays,
        saved: Arrays,
        *,
        cond_jaxpr: Any,
        body_jaxpr: Any,
        cond_nconsts: int,
        body_nconsts: int,
    ) -> Outcome:
        """The pausable loop itself."""
        g, evaluate = self.g, self.evaluate
        of_test, of_body, first = split_at(operands, cond_nconsts, body_nconsts)
        is_paused, *carry = saved
        outer = g.regions[int(is_paused)]
        continues = lambda carry: int(evaluate(g, cond_jaxpr, [*of_test, *carry])[0])

        def all_continue(carry: Arrays) -> Ids:
            """A lane that has left the outer loop has no say."""
            agrees = g.select(outer.control, continues(carry), g.constant(True, BOOL))
            return np.array(_in_all_lanes(g, agrees))

        body = lambda carry: evaluate(g, body_jaxpr, [*of_body, *carry])
        start = _chosen(g, int(is_paused), carry, first)
        last = while_loop(g, all_continue, body, [*of_test, *of_body, is_paused], start)
        is_paused = np.array(continues(last))
        is_done = g.select(int(is_paused), g.constant(False, BOOL), outer.control)
        return Outcome(is_done, last, [is_paused, *last])


def _chosen(g: Graph, predicate: int, yes: Arrays, no: Arrays) -> Arrays:
    pairs = zip(yes, no, strict=True)
    return [elementwise(g, g.select, np.array(predicate), *pair) for pair in pairs]


def _in_all_lanes(g: Graph, predicate: int) -> int:
    """Whether it holds in all lanes, whose number is a power of two."""
    predicate = g.scalar(predicate)
    region = g.regions[predicate]
    for distance in 2 ** np.arange(region.lanes.bit_length() - 1):
        picks = tuple((np.arange(region.lanes) ^ distance).tolist())
        swapped = g.shared("shuffle", (predicate, picks), BOOL, region)
        predicate = g.select(predicate, swapped, g.constant(False, BOOL))
    return predicate


def _open(jaxpr: Any) -> Any:
    return getattr(jaxpr, "jaxpr", jaxpr)


def _way_in(g: Graph, jaxpr: Any) -> Any:
    """The equation that is a pausable loop or leads to one; None unless there is just one."""

    def leads_in(eqn: Any) -> bool:
        name, params = eqn.primitive.name, eqn.params
        if name == "while":
            test = _open(params["cond_jaxpr"])
            return test.outvars[0].aval.ndim == 0 and _uses(test.eqns, {_pausable_p.name})
        is_passable = name in CALLS or (name == "scan" and 0 < params["length"] <= _LONGEST_SCAN)
        return is_passable and _way_in(g, callee(params)) is not None

    if (key := ("way in", jaxpr)) not in g.memo:
        found = list(filter(leads_in, needed_equations(g, _open(jaxpr))))
        g.memo[key] = found[0] if len(found) == 1 else None
    return g.memo[key]


def _saved_types(g: Graph, jaxpr: Any) -> Iterator[tuple[tuple, np.dtype]]:
    """Each scan on the way in saves its count and its results.

    The pausable loop saves whether it is paused, and its carry.
    """
    eqn = _way_in(g, jaxpr)
    name = eqn.primitive.name
    if name not in CALLS:
        yield (), INDEX if name == "scan" else BOOL
        yield from ((var.aval.shape, dtype_of(var.aval)) for var in eqn.outvars)
    if name != "while":
        yield from _saved_types(g, callee(eqn.params))


def _uses(equations: list, primitives: set[str]) -> bool:
    """Whether one of these occurs in the equations, or in a jaxpr within them."""
    return any(
        eqn.primitive.name in primitives
        or any(_uses(inner.eqns, primitives) for inner in jaxprs_in_params(eqn.params))
        for eqn in equations
    )
