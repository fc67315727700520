"""Which values of a GPU's kernel wait in memory, and which of those all threads share.

A thread has registers for about 120 doubles, and a rollout has several hundred at a time. Left to
itself, NVIDIA's assembler keeps a value in memory either for all its life or never. So a sum that
is needed much later is loaded and stored in each iteration of the loop that adds it up. Here, no
value stays in a register across a *large* region. It is stored once, and loaded where it is needed.
That leaves all registers to the region.
"""

import bisect
from collections.abc import Iterable, Iterator

from soromox.native.graph._graph import Region, buffer_of, is_element
from soromox.native.graph._schedule import Schedule
from soromox.native.llvm._frame import Spills

__all__ = ["choose_spills"]

# In nodes. A smaller loop leaves many registers free. A branch runs at most once, so it has less
# to gain from them.
_LARGE_LOOP, _LARGE_BRANCH = 300, 1000
_WRITTEN_ONCE = ("gathered", "stacked")  # kinds of buffers


def choose_spills(schedule: Schedule, shared_arguments: Iterable[int]) -> Spills:
    """`shared_arguments` are the buffers that are the same for all members."""
    g, large = schedule.graph, _large_regions(schedule)
    spilled = _values_across(schedule, large)
    same = _same_for_all_members(schedule, set(shared_arguments))
    buffers = {x for x in same if g.ops[x] == "buffer" and g.args[x].kind in _WRITTEN_ONCE}
    common = (same & spilled) | {x for x in buffers if g.args[x].index is None}
    return Spills(large, spilled, common)


def _large_regions(schedule: Schedule) -> set[Region]:
    g = schedule.graph
    large: set[Region] = set()

    def count_nodes(region: Region) -> int:
        statements = schedule.statements[region]
        inner_regions = [g.args[x] for x in statements if g.ops[x] == "region"]
        nodes = len(statements) + sum(map(count_nodes, inner_regions))
        least = _LARGE_BRANCH if region.kind == "when" else _LARGE_LOOP
        if nodes >= least or large.intersection(inner_regions):
            large.add(region)
        return nodes

    count_nodes(g.root)
    return large


def _values_across(schedule: Schedule, large: set[Region]) -> set[int]:
    """Those that are used inside or after a large region, and are computed before it."""
    g, found = schedule.graph, set()
    # The statements of a region run in the order of their numbers.
    barriers = {
        region: [x for x in statements if g.ops[x] == "region" and g.args[x] in large]
        for region, statements in schedule.statements.items()
    }

    def note_use(x: int, region: Region, statement: float) -> None:
        op, home = g.ops[x], g.regions[x]
        if op in ("load", "pin"):  # They are written where they are used.
            return note_use(g.args[x][-1 if op == "load" else 0], region, statement)
        if op in ("constant", "counter", "buffer", "region", "stack") or x == home.control:
            return
        while region.depth > home.depth:
            assert region.parent is not None
            if region in large:
                return found.add(x)
            region, statement = region.parent, region.node
        defined = -1 if op == "carry" else g.args[x][1].node if op == "result" else x
        if bisect.bisect(barriers[home], defined) < bisect.bisect_left(barriers[home], statement):
            found.add(x)

    for region, statements in list(schedule.statements.items()):
        for x in statements:
            if g.ops[x] not in ("load", "pin"):
                for operand in _operands(schedule, x):
                    note_use(operand, region, x)
        for x in _used_at_the_end(schedule, region):
            note_use(x, region, float("inf"))
    return found


def _same_for_all_members(schedule: Schedule, shared_arguments: set[int]) -> set[int]:
    """The nodes and the buffers of the root that depend on no member's own arguments."""
    g = schedule.graph
    same: set[int] = set()

    def is_same(x: int) -> bool:
        if g.ops[x] == "buffer" and g.args[x].kind in ("argument", "plain"):
            return x in shared_arguments
        return same.issuperset(y for y in _all_operands(schedule, x) if g.regions[y] is g.root)

    for x in schedule.statements[g.root]:
        if g.ops[x] != "stack" and is_same(x):
            same.add(x)
    return same


def _operands(schedule: Schedule, x: int) -> list[int]:
    """What a node reads. For a loop or a branch, it is what that reads before it starts."""
    g = schedule.graph
    op, args = g.ops[x], g.args[x]
    if op in ("constant", "counter", "carry", "stack"):
        return []
    if op == "load":
        return [args[0], args[-1]]
    if op == "pin":
        return [args[0]]
    if op == "result":
        return [args[1].node]
    if op == "region":
        if args.kind == "when":
            return [args.control]
        return [first for y, (first, _) in args.carries.items() if y in schedule.live]
    if op != "buffer":
        return list(args)
    if args.kind == "gathered":
        firsts = (int(run.ids[0]) for run in args.content)
        return [buffer_of(y) if is_element(y) else y for y in firsts]
    writers = [] if args.writer is None else [args.writer.node]
    if args.kind == "alias":
        return [args.content, *writers, *([] if args.index is None else [args.index])]
    return [*(args.content if args.kind in ("top", "carry") else ()), *writers]


def _used_at_the_end(schedule: Schedule, region: Region) -> Iterator[int]:
    """Its results, or what one iteration stores and hands to the next."""
    g = schedule.graph
    yield from (last for x, (_, last) in region.carries.items() if x in schedule.live)
    for x in schedule.live.intersection(region.buffers):
        buffer = g.args[x]
        if buffer.kind == "stacked" and buffer.writer is region:
            yield from (buffer.content[k] for k in schedule.columns[x])
            yield from [] if buffer.index is None else [buffer.index]


def _all_operands(schedule: Schedule, x: int) -> Iterator[int]:
    """With those of all that is inside a loop or a branch."""
    g = schedule.graph
    yield from _operands(schedule, x)
    if g.ops[x] == "region":
        yield from _used_at_the_end(schedule, g.args[x])
        for inner in schedule.statements[g.args[x]]:
            yield from (y for y in _all_operands(schedule, inner) if y < x)
