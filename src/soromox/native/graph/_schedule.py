"""Which nodes a kernel's outputs need, and in which region each is computed."""

import collections
import dataclasses
from collections.abc import Iterable

import numpy as np

from soromox.native.graph._graph import (
    Buffer,
    Graph,
    Ids,
    Region,
    buffer_of,
    first_element,
    is_element,
    position_of,
)
from soromox.native.graph._operations import OPERATIONS

__all__ = ["NOT_STATEMENTS", "Schedule", "schedule"]

# An emitter writes these nodes where they are used, or as a part of their loop or branch.
NOT_STATEMENTS = {"constant", "load", "pin", "pack", "counter", "carry", "result"}


@dataclasses.dataclass
class Schedule:
    graph: Graph
    live: set[int]  # the nodes that the outputs need
    columns: dict[int, set[int]]  # of each stacked buffer, those that are read
    statements: dict[Region, list[int]]  # in an order in which operands come first
    inputs_read: set[int]  # the ids of elements of input buffers

    def operations(self, region: Region, rounds: int = 1) -> int:
        """Floating-point operations, with every branch taken and `rounds` of each while loop."""
        g, count = self.graph, 0
        for x in self.statements[region]:
            if g.ops[x] == "region":
                inner = g.args[x]
                trips = rounds if inner.kind == "while" else inner.length
                count += trips * self.operations(inner, rounds)
            elif g.ops[x] in OPERATIONS and g.ops[x] != "neg" and g.dtypes[x].kind == "f":
                count += 1
        return count

    def results(self, region: Region) -> list[tuple[int, int]]:
        """The nodes by which the parent reads a region's values, each with the node inside."""
        g = self.graph
        found = (
            (g.memo.get(("result", (inner, region), g.dtypes[inner])), inner)
            for inner in region.carries
        )
        return [(x, inner) for x, inner in found if x in self.live]


def schedule(g: Graph, outputs: Iterable[int], values: Iterable[int] = ()) -> Schedule:
    """Walk back from those buffers, and from further single ids, to all that they depend on."""
    live: set[int] = set()
    columns: dict[int, set[int]] = collections.defaultdict(set)
    inputs_read: set[int] = set()
    pending: list[int] = []

    def read(buffer: int, positions: Iterable[int]) -> None:
        pending.append(buffer)
        origin = g.origin(buffer)
        memory: Buffer = g.args[origin]
        if memory.kind == "stacked":
            width, column_stride = len(memory.content), memory.strides[1]
            new = {position // column_stride % width for position in positions} - columns[origin]
            columns[origin] |= new
            pending.extend(memory.content[k] for k in new)
        elif memory.kind == "argument":
            first = first_element(origin)
            inputs_read.update(first + position for position in positions)

    def read_all(buffer: int) -> None:
        memory: Buffer = g.args[g.origin(buffer)]
        if memory.kind == "stacked":  # Its first row names every column.
            read(buffer, [k * memory.strides[1] for k in range(len(memory.content))])
        else:
            read(buffer, range(memory.size))

    def read_ids(ids: Ids) -> None:
        """Of one node, or of elements of one buffer."""
        if is_element(first := int(ids[0])):
            read(buffer_of(first), position_of(ids).tolist())
        else:
            pending.append(first)

    def read_sources_of(buffer: Buffer) -> None:
        if buffer.writer is not None:
            pending.append(buffer.writer.node)
        if buffer.index is not None:
            pending.append(buffer.index)
        if buffer.kind == "alias":
            pending.append(buffer.content)
        elif buffer.kind == "top":
            pending.extend(buffer.content)
        elif buffer.kind == "carry":
            for source in buffer.content:
                read_all(source)
        elif buffer.kind == "gathered":
            for run in buffer.content:
                read_ids(run.ids)

    for output in outputs:
        read_all(output)
    for x in values:
        read_ids(np.array([x]))
    while pending:
        x = pending.pop()
        if x in live:
            continue
        live.add(x)
        op, args = g.ops[x], g.args[x]
        if op == "load":
            buffer, first, stride, count, index = args
            read(buffer, range(first, first + stride * count, stride) if stride else [first])
            pending.append(index)
        elif op == "buffer":
            read_sources_of(args)
        elif op == "region":
            pending.append(args.control)
        elif op == "carry":
            pending.extend(g.regions[x].carries[x])
        elif op == "result":
            pending.extend((args[0], args[1].node))
        elif op in ("pin", "shuffle"):
            pending.append(args[0])
        elif op == "merge":
            pending.extend(args[:2])
        elif op == "push":
            pending.extend(args)
            read_all(args[-1])
        elif op != "constant":
            pending.extend(args)

    statements = collections.defaultdict(list)
    for x in sorted(live):
        statements[g.regions[x]].append(x)
    return Schedule(g, live, columns, statements, inputs_read)
