"""Loops over lists whose lengths are known only at run time.

A *list* is an array with room for more rows than are in use, and a count of those. A loop over it
ends at that count, and writes single rows of its results in place. So its cost follows the length
of the list, and not its capacity. In a batch, the loop runs until its longest list has ended.

The rows past a list's count hold anything, NaN too. Only a sum starts from zeros.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxtyping import Array, ArrayLike, Int, PyTree

from soromox.native._program import trace
from soromox.native.constructs._trees import frozen
from soromox.native.graph._jaxprs import primitive_of

__all__ = ["Add", "LoopPlan", "Put", "for_each", "loop", "split_at"]

Index = Int[Array, ""]


class Put(eqx.Module):
    """A loop's request to set one row of a result. An index outside it writes nothing."""

    row: PyTree
    index: ArrayLike
    size: int = eqx.field(static=True)  # the rows of the result


class Add(Put):
    """The same, but it adds to that row of a result which starts from zeros."""


class LoopPlan(NamedTuple):
    """A traced loop.

    Its operands are the arrays that `continues` and `step` close over, the carry and the workspace.
    `continues` takes its own arrays, the iteration's number and the carry. `step` takes its own
    arrays, that number, the carry, the workspace and the history. It gives the carry, the
    workspace, a row of the history, and then for each table a row and an index.
    """

    continues: ClosedJaxpr
    step: ClosedJaxpr
    counts: tuple[int, ...]  # of the two sets of arrays, the carry, the workspace and the history
    tables: tuple[tuple[int, bool], ...]  # the size of each, and whether it is a sum

    @property
    def history_types(self) -> list:
        return self.step.in_avals[len(self.step.in_avals) - self.counts[-1] :]


def loop(
    continues: Callable,
    step: Callable,
    carry: PyTree,
    workspace: PyTree = None,
    history: PyTree = None,
) -> tuple[PyTree, PyTree]:
    """A while loop that counts its iterations i, and writes rows. Its results have no derivatives.

    Args:
        continues: `(i, carry) -> bool`.
        step: `(i, carry, workspace, history) -> (carry, workspace, history's row, writes)`, where
            `writes` is a tree of `Put` and `Add`.
        workspace: Lists that one iteration hands to the next, and that are lost at the end. Only
            the rows that `for_each` has written are copied.
        history: The shapes of lists. Iteration i writes their row i, and reads the earlier ones.

    Returns:
        The last carry, and in the place of each write the table that it has filled.
    """
    carry, is_write = jax.tree.map(jnp.asarray, carry), lambda x: isinstance(x, Put)
    tables: list[tuple[int, bool]] = []
    structures = []

    def flat_step(*args: Any) -> list:
        *handed_on, writes = step(*args)
        like_first = lambda new, old: jnp.broadcast_to(new, old.shape).astype(old.dtype)
        handed_on[0] = jax.tree.map(like_first, handed_on[0], carry)
        structures.append(jax.tree.structure(jax.tree.map(_row_of, writes, is_leaf=is_write)))
        results = jax.tree.leaves(handed_on)
        for write in jax.tree.leaves(writes, is_leaf=is_write):
            for leaf in jax.tree.leaves(write.row):
                results += [jnp.asarray(leaf), jnp.asarray(write.index, np.int32)]
                tables.append((write.size, isinstance(write, Add)))
        return results

    number = jax.ShapeDtypeStruct((), np.int32)
    test, of_test, _ = trace(continues, number, carry)
    body, of_body, _ = trace(flat_step, number, carry, workspace, history)
    groups = [of_test, of_body, *map(jax.tree.leaves, (carry, workspace, history))]
    plan = LoopPlan(test, body, tuple(map(len, groups)), tuple(tables))
    results = _loop_p.bind(*frozen([x for group in groups[:-1] for x in group]), plan=plan)
    last, filled = split_at(results, len(groups[2]))
    like_carry = jax.tree.unflatten(jax.tree.structure(carry), last)
    return like_carry, jax.tree.unflatten(structures[0], filled)


def for_each(count: ArrayLike, step: Callable, carry: PyTree = None) -> tuple[PyTree, PyTree]:
    """`step(i, carry) -> (carry, writes)` for each i below the count. See `loop`."""

    def whole_step(i: Index, carry: PyTree, *_: None) -> tuple:
        carry, writes = step(i, carry)
        return carry, None, None, writes

    return loop(lambda i, _: i < count, whole_step, carry)


def split_at(items: Any, *counts: int) -> list[list]:
    """Groups with these counts of the items, and then the rest."""
    ends = np.cumsum([0, *counts]).tolist()
    return [list(items[start:end]) for start, end in zip(ends, [*ends[1:], None], strict=True)]


def _row_of(write: Put) -> PyTree:
    return write.row


def _as_while_loop(*operands: Array, plan: LoopPlan) -> list:
    """What the loop means, and how XLA runs it."""
    of_test, of_body, carry, workspace = split_at(operands, *plan.counts[:3])
    rows = plan.step.out_avals[sum(plan.counts[2:]) :: 2]
    history = [jnp.zeros(x.shape, x.dtype) for x in plan.history_types]
    tables = [
        jnp.zeros((size, *row.shape), row.dtype)
        for row, (size, _) in zip(rows, plan.tables, strict=True)
    ]

    def written(table: Array, row: Array, index: Index, adds: bool = False) -> Array:
        place = table.at[jnp.where(index < 0, len(table), index)]
        return place.add(row, mode="drop") if adds else place.set(row, mode="drop")

    def step(state: tuple) -> tuple:
        i, carry, workspace, history, tables = state
        results = jaxpr_as_fun(plan.step)(*of_body, i, *carry, *workspace, *history)
        carry, workspace, new_rows, writes = split_at(results, *plan.counts[2:])
        history = [written(table, row, i) for table, row in zip(history, new_rows, strict=True)]
        sums = [adds for _, adds in plan.tables]
        return (
            i + 1,
            carry,
            workspace,
            history,
            [*map(written, tables, writes[::2], writes[1::2], sums)],
        )

    continues = lambda state: jaxpr_as_fun(plan.continues)(*of_test, state[0], *state[1])[0]
    last = jax.lax.while_loop(continues, step, (np.int32(0), carry, workspace, history, tables))
    return [*last[1], *last[-1]]


def _result_types(*_: Any, plan: LoopPlan) -> list:
    rows = plan.step.out_avals[sum(plan.counts[2:]) :: 2]
    tables = zip(rows, plan.tables, strict=True)
    stacked = [row.update(shape=(size, *row.shape), weak_type=False) for row, (size, _) in tables]
    return [*plan.step.out_avals[: plan.counts[2]], *stacked]


_loop_p = primitive_of("list_loop", _as_while_loop, _result_types)
