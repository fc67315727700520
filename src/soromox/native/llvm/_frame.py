"""Where one function of a kernel finds its buffers, and the values of other functions.

A function has three kinds of memory:

- `%scratch` holds what only the function and its callees use.
- `%record` is shared with the caller. It holds the values and the small buffers that the function
  reads from outside, and the results that it gives back.
- Any other buffer from outside has a pointer among the function's parameters.

The function chooses all these places itself, in the order in which it needs them. Its text
therefore does not depend on the code around it, and equal regions give equal texts.
"""

import functools
from collections.abc import Set
from typing import NamedTuple

import numpy as np

from soromox.native.graph._graph import Region
from soromox.native.graph._outline import Outline, is_within
from soromox.native.graph._scratch import Block, Scratch, rounded_up
from soromox.native.llvm._ir import Writer
from soromox.native.rules._regions import MOST_IN_REGISTERS

__all__ = ["ALIGNMENT", "Frame", "Layout", "Place", "Spills"]

ALIGNMENT = 64  # of each buffer; also the slack that lets a vector be read past a buffer's end


class Place(NamedTuple):
    """Element k of a buffer lies `start + k · spacing` bytes after the pointer `base`.

    If there is a block, `start` is counted from that.
    """

    base: str
    start: int
    spacing: int
    block: Block | None = None

    @property
    def offset(self) -> int:
        """The distance from `base` to the first element, once the function is complete."""
        return self.start + (self.block.offset if self.block else 0)


class Spills(NamedTuple):
    """The values that wait in memory within one function. By default LLVM decides that alone."""

    large_regions: Set[Region] = frozenset()  # No value stays in a register across them.
    values: Set[int] = frozenset()
    # The values and the buffers that all members share. They lie after the pointer `%common`.
    common: Set[int] = frozenset()


class Layout(NamedTuple):
    """How a target keeps its buffers."""

    cell: int | None  # the bytes that any element takes; by default, just those of its lanes
    outside: dict[int, Place]  # the buffers that do not lie in the scratch memory
    spills: Spills = Spills()

    def spacing(self, dtype: np.dtype, lanes: int) -> int:
        return self.cell or dtype.itemsize * lanes


class Frame:
    """The memory of the function of one region."""

    def __init__(self, region: Region, outline: Outline, layout: Layout, ir: Writer) -> None:
        self.region, self.outline, self.layout, self.ir = region, outline, layout, ir
        self.g, self.scratch = outline.g, Scratch()
        self.record_size = self.scratch_size = self.common_size = 0  # in bytes
        # The places in the record: of the nodes and buffers that come in, and of those that go out.
        self.reads: dict[int, Place] = {}
        self.gives: dict[int, Place] = {}
        self.pointers: list[int] = []  # the buffers that are parameters
        self._places: dict[int, Place] = {}  # of buffers, and of nodes that lie in a record
        self._open_lines: list[tuple[int, Block, int]] = []  # those that lack a block's offset
        self._has_region = functools.cache(functools.partial(is_within, outer=region))

    def contains(self, x: int) -> bool:
        """Whether a node belongs to this function or to one of its callees."""
        return self._has_region(self.g.regions[x])

    def place(self, x: int) -> Place:
        """That of a buffer that is not constant, or of a node that is not in a register."""
        if x not in self._places:
            self._places[x] = self._new_place(x)
        return self._places[x]

    def share_place(self, x: int, owner: int) -> None:
        """x lies where the owner does, which no longer changes."""
        self._places[x] = self.place(owner)

    def give(self, x: int) -> Place:
        """The place in which the caller expects a result."""
        self.gives[x] = self._in_record(x)
        return self.gives[x]

    def adopt(self, callee: "Frame") -> tuple[Block, dict[int, Place]]:
        """The block for a callee's record, and what has to be copied into that before the call.

        A buffer of this function needs no copy, since it can lie in the record from the start.
        """
        record = Block(rounded_up(callee.record_size, ALIGNMENT))
        in_block = lambda place: place._replace(base="%scratch", block=record)
        self._places.update({x: in_block(place) for x, place in callee.gives.items()})
        copies = {}
        for x, place in callee.reads.items():
            is_free = self.g.ops[x] == "buffer" and x not in self._places
            if is_free and x not in self.outline.lasting and self._owns(x):
                self._places[x] = in_block(place)
            else:
                copies[x] = in_block(place)
        return record, copies

    def address(self, place: Place, distance: int = 0, base: str | None = None) -> str:
        """That many bytes after the start of a place. `base` may be a shifted `place.base`."""
        if place.block is None:
            return self.ir.offset(base or place.base, place.start + distance)
        self.scratch.use(place.block)
        self._open_lines.append((len(self.ir.lines), place.block, place.start + distance))
        return self.ir.offset(base or place.base, "")

    def reserve(self, buffer: int) -> None:
        """Its contents matter from now on, though nothing has been written yet."""
        if block := self.place(buffer).block:
            self.scratch.use(block)

    def close(self) -> None:
        """Lay out the scratch memory, and complete the addresses within it."""
        self.scratch_size = self.scratch.lay_out()
        for line, block, distance in self._open_lines:
            self.ir.lines[line] += str(block.offset + distance)

    def _owns(self, buffer: int) -> bool:
        return self.outline.owner_of(buffer) is self.region

    def _new_place(self, x: int) -> Place:
        g, layout, is_buffer = self.g, self.layout, self.g.ops[x] == "buffer"
        if x in layout.outside:
            return layout.outside[x]
        if x in layout.spills.common:
            itemsize = g.dtypes[x].itemsize
            start = rounded_up(self.common_size, itemsize)
            self.common_size = start + itemsize * (g.args[x].size if is_buffer else 1)
            return Place("%common", start, itemsize)
        if is_buffer:
            return self._place_of_buffer(x)
        if x in layout.spills.values:
            spacing = layout.spacing(g.dtypes[x], 1)
            return Place("%scratch", 0, spacing, Block(spacing))
        return self._read(x)

    def _place_of_buffer(self, x: int) -> Place:
        g, is_lasting = self.g, x in self.outline.lasting
        buffer, spacing = g.args[x], self.layout.spacing(g.dtypes[x], g.regions[x].lanes)
        if self._owns(x):
            block = Block(rounded_up(buffer.size * spacing, ALIGNMENT))
            if is_lasting:
                self.scratch.keep(block)
            return Place("%scratch", 0, spacing, block)
        assert self.region.parent is not None
        if self.contains(x) or buffer.writer is self.region:
            caller = self.outline.function_of(self.region.parent)
            if not is_lasting and self.outline.owner_of(x) is caller:
                return self.give(x)
        elif self._is_worth_a_copy(x):
            return self._read(x)
        self.pointers.append(x)
        return Place(f"%buffer{len(self.pointers) - 1}", 0, spacing)

    def _is_worth_a_copy(self, x: int) -> bool:
        """Whether a buffer is small, and stays as it is while its region runs.

        A loop may read hundreds of such, and would have no registers for their pointers.
        """
        buffer = self.g.args[x]
        is_fixed = buffer.kind == "gathered" and is_within(self.region, self.g.regions[x])
        return (is_fixed or buffer.kind == "argument") and buffer.size <= MOST_IN_REGISTERS

    def _read(self, x: int) -> Place:
        self.reads[x] = self._in_record(x)
        return self.reads[x]

    def _in_record(self, x: int) -> Place:
        g, op = self.g, self.g.ops[x]
        # A counter is kept as that of the first lane.
        spacing = self.layout.spacing(g.dtypes[x], 1 if op == "counter" else g.regions[x].lanes)
        count = g.args[x].size if op == "buffer" else 1
        start = rounded_up(self.record_size, ALIGNMENT if count > MOST_IN_REGISTERS else spacing)
        self.record_size = start + count * spacing
        return Place("%record", start, spacing)
