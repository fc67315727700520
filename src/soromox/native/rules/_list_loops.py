"""The loops of `_lists`, over arrays of ids."""

from collections.abc import Callable

import numpy as np

from soromox.native.constructs._lists import LoopPlan, split_at
from soromox.native.graph._graph import INDEX, Buffer, Graph, Ids, Region
from soromox.native.graph._memory import allocate, elements, innermost
from soromox.native.rules._branches import assuming
from soromox.native.rules._regions import (
    Arrays,
    close_loop,
    elementwise,
    in_active_lanes,
    open_carry,
)

__all__ = ["list_loop"]


def list_loop(g: Graph, evaluate: Callable, operands: Arrays, plan: LoopPlan) -> Arrays:
    """The last carry and the tables. `evaluate(jaxpr, arrays)` builds the nodes of a jaxpr."""
    of_test, of_body, first, workspace = split_at(operands, *plan.counts[:3])
    parent = innermost(g, operands)
    region = Region("while", parent, parent.lanes)
    region.counter = g.new("counter", (), INDEX, region)
    as_number = lambda index: np.array(g.convert(index, np.dtype(np.int32)))

    def continues(index: int, carry: Arrays) -> Ids:
        return evaluate(plan.continues, [*of_test, as_number(index), *carry])[0]

    starts = [
        in_active_lanes(g, parent, continues(g.constant(0, INDEX), first)),
        *first,
        *workspace,
    ]
    (is_running, *carry) = opened = [open_carry(g, region, ids) for ids in starts]
    region.control = int(is_running)
    history = [_new_table(g, region, x.shape[0], x.size, x.dtype) for x in plan.history_types]
    readable = [
        elements(g, allocate(g, Buffer("alias", x.size, table), x.dtype, region)).reshape(x.shape)
        for table, x in zip(history, plan.history_types, strict=True)
    ]
    results = evaluate(plan.step, [*of_body, as_number(region.counter), *carry, *readable])
    following, workspace, new_rows, writes = split_at(results, *plan.counts[2:])
    for table, new_row in zip(history, new_rows, strict=True):
        g.args[table].content = [g.scalar(x) for x in new_row.ravel().tolist()]
        g.args[table].index = region.counter
    tables = [
        _written(g, region, row, int(index), *table)
        for row, index, table in zip(writes[::2], writes[1::2], plan.tables, strict=True)
    ]
    following = [continues(g.add(region.counter, g.constant(1, INDEX)), following), *following]
    if region.lanes > 1:  # Lanes that are done keep their values.
        pairs = zip(following, opened, strict=False)
        following = [elementwise(g, g.select, is_running, new, old) for new, old in pairs]
    last = close_loop(g, region, starts, opened, [*following, *workspace])
    return [*last[1 : len(following)], *tables]


def _new_table(g: Graph, loop: Region, rows: int, size: int, dtype: np.dtype) -> int:
    assert loop.parent is not None
    buffer = Buffer("stacked", size, writer=loop, strides=(size // rows, 1))
    loop.buffers.append(allocate(g, buffer, dtype, loop.parent))
    return loop.buffers[-1]


def _written(g: Graph, loop: Region, row: Ids, index: int, size: int, adds: bool) -> Ids:
    """A table. Its entries that all rows share take no memory; in a sum, only zeros are such."""
    choice = g.scalar(index)
    if g.ops[choice] == "select" and g.values.get(g.args[choice][2], 0) < 0:
        row = assuming(g, g.args[choice][0], row)  # Otherwise nothing is written.
    flat = row.ravel().tolist()
    varies = lambda x: g.values.get(x) != 0 if adds else g.innermost(x) is loop
    stored = list(dict.fromkeys(filter(varies, flat)))
    result = np.tile(np.array(flat, np.int64), (size, 1))
    if stored:
        table = _new_table(g, loop, size, size * len(stored), g.dtype(stored[0]))
        is_in_order = index == g.convert(loop.counter, np.dtype(np.int32))
        g.args[table].index = loop.counter if is_in_order else g.convert(index, INDEX)
        g.args[table].content, g.args[table].adds = [g.scalar(x) for x in stored], adds
        columns = dict(zip(stored, elements(g, table).reshape(size, -1).T, strict=True))
        for k, x in enumerate(flat):
            result[:, k] = columns.get(x, x)
    return result.reshape(size, *row.shape)
