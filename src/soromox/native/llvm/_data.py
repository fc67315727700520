"""The instructions with which one function computes its nodes, and reads and writes its buffers."""

import functools
import itertools

import numpy as np

from soromox.native.graph._graph import BOOL, INDEX, Ids, Region, buffer_of, is_element, position_of
from soromox.native.graph._memory import elements, spacing_of
from soromox.native.llvm._frame import ALIGNMENT, Frame, Place
from soromox.native.llvm._ir import literal, type_name
from soromox.native.rules._regions import active_lanes

__all__ = ["Data"]

_LEAST_LANES = 4  # for `load_row`. Fewer are quickly loaded one by one.
_LOADS_AT_ONCE = 12  # in one of its loops, so that their values stay in registers


class Data:
    """Most loads are written where their values are first needed, and not where their nodes are."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.schedule = frame, frame.outline.schedule
        self.g, self.ir = frame.g, frame.ir
        self.names: dict[int, str] = {}  # of the nodes that have been computed
        self.spilled = frame.layout.spills.values
        self.counters: dict[int, str] = {}  # of this function's own loops
        self.tables: dict[int, str] = {}  # the names of the constant buffers
        self.is_uniform = functools.cache(self._is_uniform)

    # Values.

    def value(self, x: int, lanes: int) -> str:
        """The name of a node as a vector of that many lanes."""
        g, dtype = self.g, self.g.dtypes[x]
        op, own_lanes = g.ops[x], g.regions[x].lanes
        if op == "constant":
            number = literal(g.values[x], dtype)
            return number if lanes == 1 else f"splat ({type_name(dtype)} {number})"
        if op == "pin":
            return self.value(g.args[x][0], lanes)
        if own_lanes == lanes and x in self.names:
            return self.names[x]
        name = self.ir.known.get((x, lanes))
        if name is None:
            if own_lanes != lanes:
                name = self.ir.splat(self.value(x, own_lanes), dtype, lanes)
            elif op == "counter":
                name = self._counter_in_all_lanes(x)
            elif op == "result" or x in self.spilled or not self.frame.contains(x):
                name = self.ir.read(self.frame.address(self.frame.place(x)), dtype, lanes)
            elif op == "pack":
                scalars = [self.value(y, 1) for y in g.args[x][1:]]
                name = self.ir.pack(scalars + scalars[-1:] * (lanes - len(scalars)), dtype)
            else:
                name = self._load(x)
            self.ir.known[x, lanes] = name
        return name

    def define(self, x: int, name: str) -> None:
        """The node has been computed under that name."""
        if x in self.spilled:
            self.spill(x, name)
            self.ir.known[x, 1] = name
        else:
            self.names[x] = name

    def spill(self, x: int, name: str) -> None:
        self.ir.write(name, self.frame.address(self.frame.place(x)), self.g.dtypes[x], 1)

    def counter(self, x: int) -> str:
        """A loop's counter. In a spread loop, it is that of the first lane."""
        if x in self.counters:
            return self.counters[x]
        if (key := (x, "counter")) not in self.ir.known:
            self.ir.known[key] = self.ir.read(self.frame.address(self.frame.place(x)), INDEX, 1)
        return self.ir.known[key]

    def write_to(self, place: Place, x: int) -> None:
        """Put a node or a buffer into a record."""
        g, dtype, lanes = self.g, self.g.dtypes[x], self.g.regions[x].lanes
        if g.ops[x] == "counter":
            self.ir.write(self.counter(x), self.frame.address(place), INDEX, 1)
        elif g.ops[x] != "buffer":
            self.ir.write(self.value(x, lanes), self.frame.address(place), dtype, lanes)
        else:
            size = g.args[x].size * place.spacing
            self.ir.copy(self.address(x, 0), self.frame.address(place), size)

    def _counter_in_all_lanes(self, x: int) -> str:
        region, first = self.g.regions[x], self.counter(x)
        if region.lanes == 1:
            return first
        steps = ", ".join(f"i64 {step}" for step in _lane_iterations(region))
        firsts = self.ir.splat(first, INDEX, region.lanes)
        return self.ir.do(f"add {type_name(INDEX, region.lanes)} {firsts}, <{steps}>")

    def compute(self, x: int) -> str:
        g, op, dtype, lanes = self.g, self.g.ops[x], self.g.dtypes[x], self.g.regions[x].lanes
        if op == "shuffle":
            vector, picks = g.args[x]
            return self.ir.shuffle(self.value(vector, lanes), dtype, picks, "zeroinitializer")
        if op == "merge":
            *vectors, picks = g.args[x]
            first, second = (self.value(vector, lanes) for vector in vectors)
            merged = self.ir.shuffle(first, dtype, [max(pick, 0) for pick in picks], second)
            kept = [lane if pick >= 0 else lanes + lane for lane, pick in enumerate(picks)]
            return self.ir.shuffle(merged, dtype, kept, "zeroinitializer")
        source = g.dtypes[g.args[x][0]]
        operands = g.args[x]
        # The order of the operands' ids would depend on the code around the function.
        if op in ("add", "mul") and self._is_from_outside(operands[0]):
            operands = operands if self._is_from_outside(operands[1]) else operands[::-1]
        values = [self.value(y, lanes) for y in operands]
        return self.ir.operate(op, values, source, dtype, lanes)

    def _is_from_outside(self, x: int) -> bool:
        return self.g.ops[x] == "constant" or not self.frame.contains(x)

    def _is_uniform(self, x: int) -> bool:
        """Whether all lanes certainly have the same value of a node."""
        g, op = self.g, self.g.ops[x]
        if g.regions[x].lanes == 1 or op == "constant":
            return True
        if op == "counter":
            return not g.regions[x].is_spread
        if op == "load":
            return self._lanes(g.args[x][0]) == 1 and self.is_uniform(g.args[x][-1])
        if op == "pin":
            return self.is_uniform(g.args[x][0])
        return op in ("convert", "min", "max") and all(map(self.is_uniform, g.args[x]))

    def _in_first_lane(self, x: int) -> str:
        lanes, key = self.g.regions[x].lanes, (x, "lane", 0)
        if self.g.ops[x] == "counter":
            return self.counter(x)
        if lanes > 1 and key not in self.ir.known:
            self.ir.known[key] = self.ir.lane(self.value(x, lanes), INDEX, lanes, 0)
        return self.value(x, 1) if lanes == 1 else self.ir.known[key]

    # Memory.

    def _place(self, buffer: int) -> Place:
        buffer = self.g.origin(buffer)
        if self.g.args[buffer].kind != "constant":
            return self.frame.place(buffer)
        if buffer not in self.tables:
            data = self.g.args[buffer].content.tobytes() + bytes(ALIGNMENT)
            self.tables[buffer] = self.ir.table(data, ALIGNMENT)
        return Place(self.tables[buffer], 0, self.g.dtypes[buffer].itemsize)

    def _lanes(self, buffer: int) -> int:
        """Those of each element."""
        buffer = self.g.origin(buffer)
        return 1 if self.g.args[buffer].kind == "constant" else self.g.regions[buffer].lanes

    def address(self, buffer: int, first: int, stride: int = 0, index: str = "0") -> str:
        """That of the element `first + stride · index`."""
        place = self._place(buffer)
        base, spacing = place.base, place.spacing
        if stride and index != "0":
            key = (base, index, stride * spacing)
            if key not in self.ir.known:
                distance = self.ir.do(f"mul i64 {index}, {stride * spacing}")
                self.ir.known[key] = self.ir.offset(base, distance)
            base = self.ir.known[key]
        return self.frame.address(place, first * spacing, base)

    def _element(self, buffer: int, first: int, stride: int, index: str, lanes: int) -> str:
        """The element `first + stride · index`, at one index for all lanes."""
        dtype, own_lanes = self.g.dtypes[buffer], self._lanes(buffer)
        value = self.ir.read(self.address(buffer, first, stride, index), dtype, own_lanes)
        return value if own_lanes == lanes else self.ir.splat(value, dtype, lanes)

    def _load(self, x: int) -> str:
        g, dtype, lanes = self.g, self.g.dtypes[x], self.g.regions[x].lanes
        buffer, first, stride, _, index = g.args[x]
        region = g.regions[index]
        if g.ops[index] == "counter" and region.is_spread:
            counter, steps = self.counter(index), _lane_iterations(region)
            if stride == 1:
                vector = self.ir.read(self.address(buffer, first, 1, counter), dtype, lanes)
                return self.ir.shuffle(vector, dtype, steps)
            scalars = [self._element(buffer, first + stride * k, stride, counter, 1) for k in steps]
            return self.ir.pack(scalars, dtype)
        if g.ops[index] == "constant":
            return self._element(buffer, first, stride, self.value(index, 1), lanes)
        if self.is_uniform(index):
            return self._element(buffer, first, stride, self._in_first_lane(index), lanes)
        # Each lane has an index of its own.
        scalars = []
        for lane in range(lanes):
            key = (index, "lane", lane)
            if key not in self.ir.known:
                self.ir.known[key] = self.ir.lane(self.value(index, lanes), INDEX, lanes, lane)
            address = self.address(buffer, first, stride, self.ir.known[key])
            scalars.append(self.ir.read(self._in_lane(address, buffer, lane), dtype, 1))
        return self.ir.pack(scalars, dtype)

    def _in_lane(self, address: str, buffer: int, lane: int) -> str:
        """From the address of an element to that of one lane. A scalar serves all lanes."""
        has_lanes = self._lanes(buffer) > 1
        return self.ir.offset(address, lane * self.g.dtypes[buffer].itemsize if has_lanes else 0)

    def store(self, buffer: int, position: int, step: int, ids: Ids) -> None:
        """Write evenly spaced ids to the elements `position`, `position + step` and so on."""
        dtype, lanes, first = self.g.dtypes[buffer], self.g.regions[buffer].lanes, int(ids[0])
        is_block = is_element(first) and step == 1 and spacing_of(ids) == 1
        if is_block and self.ir.has_c_library and self._lanes(buffer_of(first)) == lanes:
            source = self.address(buffer_of(first), position_of(first))
            self.ir.copy(source, self.address(buffer, position), len(ids) * dtype.itemsize * lanes)
            return

        def store_one(index: str) -> None:
            if is_element(first):
                start = buffer_of(first), position_of(first)
                value = self._element(*start, spacing_of(ids), index, lanes)
            else:
                value = self.value(first, lanes)
            self.ir.write(value, self.address(buffer, position, step, index), dtype, lanes)

        self.ir.for_loop(len(ids), store_one, {})

    def copy(self, source: int, target: int) -> None:
        """From one buffer to another."""
        table, lanes = self.g.args[source], self.g.regions[target].lanes
        is_list = table.writer is not None and table.index == table.writer.counter
        if not is_list or table.adds or self.g.regions[source].lanes != lanes:
            self.store(target, 0, 1, elements(self.g, source))
            return
        # It is a list that a loop has filled in order, so only so many rows are in use.
        used = self.ir.do(f"mul i64 {self.counter(table.index)}, {table.strides[0]}")
        used = self.ir.call("llvm.umin.i64", "i64", ("i64", used), ("i64", str(table.size)))

        def copy_one(index: str) -> None:
            value, address = (
                self._element(source, 0, 1, index, lanes),
                self.address(target, 0, 1, index),
            )
            self.ir.write(value, address, self.g.dtypes[target], lanes)

        self.ir.for_loop(used, copy_one, {})

    def clear(self, buffer: int) -> None:
        size = self.g.args[buffer].size
        if self.ir.has_c_library:
            self.ir.clear(self.address(buffer, 0), size * self._place(buffer).spacing)
        else:
            self.store(buffer, 0, 1, np.full(size, self.g.constant(0, self.g.dtypes[buffer])))

    def exchange_with_stack(self, row: int, stack: int, index: int, pushes: bool) -> None:
        """Copy a buffer to a row of a stack, or from it. Each lane has its own index.

        Within a row of the stack, all entries of one lane come before those of the next, so that a
        copy touches few cache lines.
        """
        dtype, width, lanes = self.g.dtypes[row], self.g.args[row].size, self.g.regions[stack].lanes
        indices, row_start = self.value(index, lanes), self.address(row, 0)
        row_spacing, stack_spacing = self._place(row).spacing, self._place(stack).spacing // lanes

        def copy_lane(lane: int) -> None:
            own_index = indices if lanes == 1 else self.ir.lane(indices, INDEX, lanes, lane)
            stored_row = self.address(stack, 0, width, own_index)
            in_stack = self.ir.offset(stored_row, lane * width * stack_spacing), stack_spacing
            in_row = self._in_lane(row_start, row, lane), row_spacing
            source, target = (in_row, in_stack) if pushes else (in_stack, in_row)
            self._copy_entries(source, target, width, dtype)

        for lane in range(lanes):
            copy_lane(lane)

    def write_to_table(self, row: int, table: int, index: int) -> None:
        """Copy a buffer to a row of a `ResultTable`, in each lane whose index is not negative."""
        dtype, width, lanes = self.g.dtypes[row], self.g.args[row].size, self.g.regions[table].lanes
        indices, row_start = self.value(index, lanes), self.address(row, 0)
        row_spacing, table_spacing = self._place(row).spacing, self._place(table).spacing

        def copy_lane(lane: int, own_index: str) -> None:
            stored_row = self.address(table, 0, width, own_index)
            source = self._in_lane(row_start, row, lane), row_spacing
            target = self._in_lane(stored_row, table, lane), table_spacing
            self._copy_entries(source, target, width, dtype)

        for lane in range(lanes):
            own_index = indices if lanes == 1 else self.ir.lane(indices, INDEX, lanes, lane)
            with self.ir.only_if(self.ir.do(f"icmp sge i64 {own_index}, 0")):
                copy_lane(lane, own_index)

    def _copy_entries(
        self, source: tuple[str, int], target: tuple[str, int], count: int, dtype: np.dtype
    ) -> None:
        """Those of one lane. Each side is its first address, and the bytes between its entries."""

        def copy_entry(entry: str) -> None:
            read_at, write_at = (
                self.ir.offset(start, self.ir.do(f"mul i64 {entry}, {spacing}"))
                for start, spacing in (source, target)
            )
            self.ir.write(self.ir.read(read_at, dtype, 1), write_at, dtype, 1)

        self.ir.for_loop(count, copy_entry, {})

    def write_rows(self, region: Region, index: int, tables: list[int]) -> None:
        """Write one row of each table, in the lanes that are still in the loop.

        Lanes that have the same index are written together.
        """
        g, ir, lanes = self.g, self.ir, region.lanes
        sizes = {x: g.args[x].size // g.args[x].strides[0] for x in tables}

        def write_row(x: int, row: str, mask: str | None) -> None:
            table = g.args[x]
            for k in sorted(self.schedule.columns[x]):
                value = self.value(table.content[k], lanes)
                address = self.address(x, k, table.strides[0], row)
                ir.update(address, value, g.dtypes[x], lanes, table.adds, mask)

        def write(row: str, mask: str | None) -> None:
            for size in dict.fromkeys(sizes.values()):
                with ir.only_if(ir.do(f"icmp ult i64 {row}, {size}")):
                    for x in [x for x in tables if sizes[x] == size]:
                        write_row(x, row, mask)

        is_running = self.names[region.control]
        if self.is_uniform(index):
            # The rows past the end of a lane's own list may be overwritten, unless they are sums.
            is_masked = lanes > 1 and (
                index != region.counter or any(g.args[x].adds for x in tables)
            )
            write(self._in_first_lane(index), is_running if is_masked else None)
            return
        indices, rows = self.value(index, lanes), max(sizes.values())
        fits = ir.do(f"icmp ult {type_name(INDEX, lanes)} {indices}, splat (i64 {rows})")
        writes = ir.operate("and", [is_running, fits], BOOL, BOOL, lanes)
        ir.for_each_index(indices, writes, lanes, write, {})

    def rows_by_lane(self, region: Region) -> dict[int, list[int]]:
        """The groups of the region's loads that suit `load_row`, each under its first load.

        They follow each other, and share an index that may differ between the lanes.
        """
        g = self.g
        if region.lanes < _LEAST_LANES or active_lanes(region) is None:
            return {}

        def own_index(x: int) -> int | None:
            is_by_lane = g.ops[x] == "load" and not self.is_uniform(g.args[x][-1])
            return g.args[x][-1] if is_by_lane else None

        runs = itertools.groupby(self.schedule.statements[region], own_index)
        rows = [list(loads) for index, loads in runs if index is not None]
        return {
            row[start]: row[start : start + _LOADS_AT_ONCE]
            for row in rows
            for start in range(0, len(row) - 1, _LOADS_AT_ONCE)
        }

    def load_row(self, loads: list[int]) -> None:
        """Load whole vectors, once for each index that the active lanes have, and blend them.

        The members of a batch mostly have the same index, or few of them are active. That makes
        this quicker than loading lane by lane, and it is far less code. The other lanes get zeros.
        """
        g, ir, region = self.g, self.ir, self.g.regions[loads[0]]
        lanes, active, names = (
            region.lanes,
            active_lanes(region),
            {x: ir.fresh("%r") for x in loads},
        )
        assert active is not None

        def blended(x: int, index: str, mask: str) -> str:
            buffer, first, stride, *_ = g.args[x]
            value = self._element(buffer, first, stride, index, lanes)
            return ir.operate("select", [mask, value, names[x]], BOOL, g.dtypes[x], lanes)

        blend = lambda index, mask: [blended(x, index, mask) for x in loads]
        zeros = {names[x]: (type_name(g.dtypes[x], lanes), "zeroinitializer") for x in loads}
        indices = self.value(g.args[loads[0]][-1], lanes)
        ir.for_each_index(indices, self.value(active, lanes), lanes, blend, zeros)
        self.names.update(names)


def _lane_iterations(region: Region) -> list[int]:
    """The iteration of each lane, counted from that of the first. Spare lanes repeat the last."""
    if not region.is_spread:
        return [0] * region.lanes
    return [min(lane, region.length - 1) for lane in range(region.lanes)]
