"""Which nodes a kernel's outputs need, and in which region each is computed."""

import collections
import dataclasses
from collections.abc import Iterable

import numpy as np

from soromox.native._graph import ELEMENT, Buffer, Graph, Region
from soromox.native._operations import OPERATIONS

__all__ = ["NOT_STATEMENTS", "Schedule", "schedule"]

# An emitter writes these nodes where they are used, or as a part of their loop or branch.
NOT_STATEMENTS = {"constant", "load", "pin", "pack", "counter", "carry", "result"}


@dataclasses.dataclass
class Schedule:
    graph: Graph
    live: set[int]
    columns: dict[int, set[int]]  # of each stack, those that are read
    statements: dict[Region, list[int]]  # in an order in which operands come first
    inputs_read: set[int]  # the ids of elements of input buffers

    def operations(self, region: Region, rounds: int = 1) -> int:
        """Floating-point operations, with every branch taken and `rounds` of each while loop."""
        g, count = self.graph, 0
        for x in self.statements[region]:
            if g.ops[x] == "region":
                inner = g.args[x]
                count += (rounds if inner.kind == "while" else inner.length) * self.operations(
                    inner, rounds
                )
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
    """For those buffers, and for further single ids."""
    live: set[int] = set()
    columns: dict[int, set[int]] = collections.defaultdict(set)
    inputs_read: set[int] = set()
    pending: list[int] = []

    def read(buffer: int, places: Iterable[int]) -> None:
        pending.append(buffer)
        buffer = g.origin(buffer)
        stack: Buffer = g.args[buffer]
        if stack.kind == "stack":
            new = {place // stack.strides[1] % len(stack.content) for place in places} - columns[
                buffer
            ]
            columns[buffer] |= new
            pending.extend(stack.content[k] for k in new)
        elif stack.kind == "input" and buffer not in g.stacks.values():
            inputs_read.update((buffer + 1) * ELEMENT + place for place in places)

    def read_all(buffer: int) -> None:
        stack: Buffer = g.args[g.origin(buffer)]
        read(
            buffer,
            range(0, stack.strides[1] * len(stack.content), stack.strides[1])
            if stack.kind == "stack"
            else range(stack.size),
        )

    def fill(buffer: Buffer) -> None:
        if buffer.loop is not None:
            pending.append(buffer.loop.node)
        if buffer.kind == "alias":
            pending.append(buffer.content)
        elif buffer.kind == "top":
            pending.extend(buffer.content)
        elif buffer.kind == "carry":
            for source in buffer.content:
                read_all(source)
        elif buffer.kind == "table":
            for _, _, ids in buffer.content:
                if ids[0] < ELEMENT:
                    pending.append(int(ids[0]))
                else:
                    read(int(ids[0]) // ELEMENT - 1, np.mod(ids, ELEMENT).tolist())

    for output in outputs:
        read_all(output)
    for x in values:
        pending.append(x) if x < ELEMENT else read(x // ELEMENT - 1, [x % ELEMENT])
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
            fill(args)
        elif op == "region":
            pending.append(args.control)
        elif op == "carry":
            pending.extend(g.regions[x].carries[x])
        elif op == "result":
            pending.extend((args[0], args[1].node))
        elif op in ("pin", "shuffle"):
            pending.append(args[0])
        elif op == "push":
            pending.extend(args)
            read_all(args[-1])
        elif op != "constant":
            pending.extend(args)

    statements = collections.defaultdict(list)
    for x in sorted(live):
        statements[g.regions[x]].append(x)
    return Schedule(g, live, columns, statements, inputs_read)
