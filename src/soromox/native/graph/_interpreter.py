"""Evaluate a jaxpr on arrays of ids."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from soromox.native._masks import merge, pick
from soromox.native._program import scan_counts
from soromox.native.constructs._pausing import Outcome, Pass, may_pause, while_loop_with_pauses
from soromox.native.constructs._result_table import TABLE_RULES
from soromox.native.constructs._stack import STACK_RULES, is_stack
from soromox.native.graph._bindings import Bindings, dtype_of, needed_equations
from soromox.native.graph._graph import BOOL, Graph, Ids
from soromox.native.graph._jaxprs import CALLS, callee
from soromox.native.graph._memory import innermost
from soromox.native.graph._operations import Unsupported
from soromox.native.graph._short_loops import is_unrolled, map_in_little_memory
from soromox.native.rules import _regions
from soromox.native.rules._branches import note_where, when, when_else_zero
from soromox.native.rules._list_loops import list_loop
from soromox.native.rules._moves import MOVES
from soromox.native.rules._recipes import RECIPES
from soromox.native.rules._regions import Arrays, elementwise
from soromox.native.rules._rules import RULES

__all__ = ["evaluate"]

_LARGEST = 2**16  # entries in the result of one operation
_STACK_RULES = STACK_RULES | TABLE_RULES
_TAKE_STACKS = {*_STACK_RULES, *CALLS, "while"}


def evaluate(g: Graph, jaxpr: Any, args: Arrays) -> Arrays:
    """The outputs of an open or closed jaxpr. A repeated call gives the same nodes and loops."""
    key = (jaxpr, *(int(x.flat[0]) if is_stack(g, x) else x.tobytes() for x in args))
    if key in g.memo:
        return g.memo[key]
    bindings = Bindings(g, jaxpr, args, _apply)
    bindings.run(needed_equations(g, bindings.jaxpr))
    g.memo[key] = bindings.read(bindings.jaxpr.outvars)
    return g.memo[key]


def _apply(g: Graph, eqn: Any, args: Arrays) -> Arrays:
    name, params, avals = eqn.primitive.name, eqn.params, [var.aval for var in eqn.outvars]
    if g.stacks and name not in _TAKE_STACKS and any(is_stack(g, x) for x in args):
        raise Unsupported("it transforms a stack")
    dtypes = [dtype_of(aval) for aval in avals]
    if all(aval.size == 0 for aval in avals):
        return [np.zeros(aval.shape, np.int64) for aval in avals]
    if name in RULES:
        if name not in MOVES and avals[0].size > _LARGEST:
            raise Unsupported(f"it computes an array of shape {avals[0].shape}, which suits XLA")
        result = RULES[name](g, dtypes[0], *args, **params)
        return result if eqn.primitive.multiple_results else [result]
    if name in _STACK_RULES:
        return _STACK_RULES[name](g, *args, **params)
    if name in CALLS:
        return evaluate(g, callee(params), args)
    if name in _CONTROL:
        return _CONTROL[name](g, args, avals, **params)
    if name in RECIPES or name == "call_hi_primitive":  # The latter brings its own recipe.
        shapes = tuple((atom.aval.shape, atom.aval.dtype) for atom in eqn.invars)
        recipe = RECIPES.get(name) or eqn.primitive.to_lojax
        x64 = jax.enable_x64.value
        return evaluate(g, _traced_recipe(recipe, shapes, tuple(params.items()), x64), args)
    raise Unsupported(f"it uses the primitive `{name}`")


@functools.lru_cache(maxsize=256)
def _traced_recipe(recipe: Callable, shapes: tuple, params: tuple, x64: bool) -> Any:
    return jax.make_jaxpr(functools.partial(recipe, **dict(params)))(
        *(jax.ShapeDtypeStruct(*s) for s in shapes)
    )


def _scan(
    g: Graph, args: Arrays, avals: list, *, jaxpr: Any, length: int, reverse: bool, **params: Any
) -> Arrays:
    num_consts, num_carry = scan_counts(params)
    consts, rest = args[:num_consts], args[num_consts:]
    carry, xs = rest[:num_carry], rest[num_carry:]

    def body(carry: Arrays, x: Arrays) -> tuple[Arrays, Arrays]:
        outputs = evaluate(g, jaxpr, [*consts, *carry, *x])
        return outputs[:num_carry], outputs[num_carry:]

    if 0 < params["unroll"] < length and not is_unrolled(g, jaxpr, length):
        carry, ys = _regions.scan(g, body, consts, carry, xs, length, reverse=reverse)
        return [*carry, *ys]
    # The scan is to be unrolled, or is empty.
    ys = [np.zeros(aval.shape, np.int64) for aval in avals[num_carry:]]
    for i in reversed(range(length)) if reverse else range(length):
        carry, rows = body(carry, [np.asarray(x[i]) for x in xs])
        for y, row in zip(ys, rows, strict=True):
            y[i] = row
    return [*carry, *ys]


def _while(
    g: Graph,
    args: Arrays,
    avals: list,
    *,
    cond_jaxpr: Any,
    body_jaxpr: Any,
    cond_nconsts: int,
    body_nconsts: int,
) -> Arrays:
    consts, initial = args[: cond_nconsts + body_nconsts], args[cond_nconsts + body_nconsts :]
    is_carried = [not is_stack(g, x) for x in initial]  # A stack is changed in place instead.
    with_stacks = lambda carry: merge(carry, initial, is_carried)
    first, is_one_loop = pick(initial, is_carried), cond_jaxpr.out_avals[0].ndim == 0

    def predicate(carry: Arrays) -> Ids:
        return evaluate(g, cond_jaxpr, [*consts[:cond_nconsts], *with_stacks(carry)])[0]

    def arguments(carry: Arrays) -> Arrays:
        return [*consts[cond_nconsts:], *with_stacks(carry)]

    def body(carry: Arrays) -> Arrays:
        following = pick(evaluate(g, body_jaxpr, arguments(carry)), is_carried)
        if is_one_loop:
            return following
        # `vmap` has made one loop of several. Those that are done keep their values.
        is_running = predicate(carry)
        widened = lambda x: np.expand_dims(is_running, tuple(range(is_running.ndim, x.ndim)))
        return [
            elementwise(g, g.select, widened(new), new, old)
            for new, old in zip(following, carry, strict=True)
        ]

    def one_pass(carry: Arrays, saved: Arrays) -> Outcome:
        outcome = Pass(g, evaluate, _apply).through(body_jaxpr, arguments(carry), saved)
        return outcome._replace(results=pick(outcome.results, is_carried))

    continues = lambda carry: RULES["reduce_or"](g, BOOL, predicate(carry).ravel(), axes=(0,))
    if is_one_loop and innermost(g, [*consts, *first]).lanes > 1 and may_pause(g, body_jaxpr):
        last = while_loop_with_pauses(g, continues, one_pass, body_jaxpr, consts, first)
        return with_stacks(last)
    return with_stacks(_regions.while_loop(g, continues, body, consts, first))


def _list_loop(g: Graph, args: Arrays, avals: list, *, plan: Any) -> Arrays:
    return list_loop(g, functools.partial(evaluate, g), args, plan)


def _cond(g: Graph, args: Arrays, avals: list, *, branches: tuple, **_: Any) -> Arrays:
    which, operands = int(args[0]), args[1:]
    if which in g.values:
        return evaluate(g, branches[g.values[which]], operands)
    if len(branches) == 2 and _gives_zeros(g, branches[0], operands):
        body = functools.partial(evaluate, g, branches[1])
        return when_else_zero(g, _is_branch(g, which, 1), body, operands)
    results: Arrays = []
    outcomes = []
    for k, branch in enumerate(branches):
        taken = _is_branch(g, which, k)
        outputs = when(g, taken, functools.partial(evaluate, g, branch), operands)
        pairs = zip(outputs, results or outputs, strict=True)
        results = [elementwise(g, g.select, np.array(taken), new, old) for new, old in pairs]
        outcomes.append((taken, outputs))
    for taken, outputs in outcomes:
        note_where(g, taken, results, outputs)
    return results


def _is_branch(g: Graph, which: int, k: int) -> int:
    """Whether branch k is taken. For the second, that is the predicate which `lax.cond` got."""
    which = g.scalar(which)
    if k == 1 and g.ops[which] == "convert" and g.dtype(g.args[which][0]) == BOOL:
        return g.args[which][0]
    return g.apply("eq", which, g.constant(k, g.dtype(which)))


def _gives_zeros(g: Graph, branch: Any, operands: Arrays) -> bool:
    if any(eqn.primitive.name != "broadcast_in_dim" for eqn in branch.jaxpr.eqns):
        return False
    outputs = (np.unique(ids).tolist() for ids in evaluate(g, branch, operands))
    return all(g.values.get(x) == 0 for ids in outputs for x in ids)


def _fused(
    g: Graph, args: Arrays, avals: list, *, program: Any, batched: tuple[bool, ...]
) -> Arrays:
    evaluate_program = program.precision.context()(functools.partial(evaluate, g, program.jaxpr))
    if not any(batched):
        return evaluate_program(args)

    def of_row(row: Arrays) -> Arrays:
        return evaluate_program(merge(row, args, batched))

    xs = pick(args, batched)
    if g.saves_memory:
        return map_in_little_memory(g, program.jaxpr, of_row, args, xs)
    return _regions.map_rows(g, of_row, args, xs)


def _linear_solve(
    g: Graph, args: Arrays, avals: list, *, const_lengths: Any, jaxprs: Any
) -> Arrays:
    start = const_lengths.matvec + const_lengths.vecmat
    return evaluate(
        g, jaxprs.solve, [*args[start : start + const_lengths.solve], *args[sum(const_lengths) :]]
    )


_CONTROL: dict[str, Callable] = {
    "scan": _scan,
    "while": _while,
    "list_loop": _list_loop,
    "cond": _cond,
    "fused": _fused,
    "custom_linear_solve": _linear_solve,
}
