"""Write a scheduled graph as instructions in LLVM's textual IR, for the CPU or for a GPU.

The target says where each buffer lies, and writes the function around these instructions.
"""

import collections
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from soromox.native._graph import BOOL, INDEX, Ids, Region, buffer_of, is_element, position_of
from soromox.native._ir import Writer, literal, type_name
from soromox.native._memory import elements, spacing_of
from soromox.native._schedule import NOT_STATEMENTS, Schedule

__all__ = ["ALIGNMENT", "Emitter", "Place"]

ALIGNMENT = 64  # of each buffer; also the slack that lets a vector be read past a buffer's end
_WORTH_A_FLAG = 256  # elements; fewer are cleared faster than a branch is taken


class Place(NamedTuple):
    """Element k of a buffer lies `start + k · spacing` bytes after the pointer `base`."""

    base: str
    start: int
    spacing: int
    lanes: int = 1  # of each element


class Emitter:
    """`place` locates every buffer that is not constant.

    An interruptible kernel leaves its while loops once the count at `%interrupts` differs from
    `%interrupts_at_start`.
    """

    def __init__(
        self, schedule: Schedule, ir: Writer, place: Callable[[int], Place], is_interruptible: bool
    ) -> None:
        self.schedule, self.g, self.ir = schedule, schedule.graph, ir
        self.place, self.is_interruptible = place, is_interruptible
        self.names: dict[int, str] = {}  # of the nodes that have been computed
        self.counters: dict[int, str] = {}  # in a spread loop, that of the first lane
        self.tables: dict[int, str] = {}  # the names of the constant buffers
        self.is_uniform = functools.cache(self._is_uniform)
        # For branches with large results: the address of a flag that says that those are all zero.
        self.is_clear: dict[Region, str] = {}
        for region in schedule.statements:
            if region.kind == "when" and ir.has_c_library:
                sizes = [self.g.args[x].size for x in self._results_in_memory(region)]
                if sum(sizes) >= _WORTH_A_FLAG:
                    self.is_clear[region] = ir.do("alloca i8")
                    ir.write("false", self.is_clear[region], BOOL, 1)

    # Values.

    def _value(self, x: int, lanes: int) -> str:
        """The name of a node as a vector of that many lanes."""
        g, dtype = self.g, self.g.dtypes[x]
        op, own_lanes = g.ops[x], g.regions[x].lanes
        if op == "constant":
            number = literal(g.values[x], dtype)
            return number if lanes == 1 else f"splat ({type_name(dtype)} {number})"
        if op == "pin":
            return self._value(g.args[x][0], lanes)
        if own_lanes == lanes and x in self.names:
            return self.names[x]
        name = self.ir.known.get((x, lanes))
        if name is None:
            if own_lanes != lanes:
                name = self.ir.splat(self._value(x, own_lanes), dtype, lanes)
            elif op == "pack":
                scalars = [self._value(y, 1) for y in g.args[x][1:]]
                name = self.ir.pack(scalars + scalars[-1:] * (lanes - len(scalars)), dtype)
            elif op == "counter":
                name = self._counter(x)
            else:
                name = self._load(x)
            self.ir.known[x, lanes] = name
        return name

    def _counter(self, x: int) -> str:
        region, first = self.g.regions[x], self.counters[x]
        if region.lanes == 1:
            return first
        steps = ", ".join(f"i64 {step}" for step in _lane_iterations(region))
        firsts = self.ir.splat(first, INDEX, region.lanes)
        return self.ir.do(f"add {type_name(INDEX, region.lanes)} {firsts}, <{steps}>")

    def _compute(self, x: int) -> str:
        g, op, dtype, lanes = self.g, self.g.ops[x], self.g.dtypes[x], self.g.regions[x].lanes
        if op == "shuffle":
            vector, picks = g.args[x]
            return self.ir.shuffle(self._value(vector, lanes), dtype, picks, "zeroinitializer")
        source = g.dtypes[g.args[x][0]]
        values = [self._value(y, lanes) for y in g.args[x]]
        return self.ir.operate(op, values, source, dtype, lanes)

    def _is_uniform(self, x: int) -> bool:
        """Whether all lanes certainly have the same value of a node."""
        g, op = self.g, self.g.ops[x]
        if g.regions[x].lanes == 1 or op == "constant":
            return True
        if op == "counter":
            return not g.regions[x].is_spread
        if op == "load":
            return self._place(g.args[x][0]).lanes == 1 and self.is_uniform(g.args[x][-1])
        if op == "pin":
            return self.is_uniform(g.args[x][0])
        return op in ("convert", "min", "max") and all(map(self.is_uniform, g.args[x]))

    def _in_first_lane(self, x: int) -> str:
        lanes, key = self.g.regions[x].lanes, (x, "lane", 0)
        if self.g.ops[x] == "counter":
            return self.counters[x]
        if lanes > 1 and key not in self.ir.known:
            self.ir.known[key] = self.ir.lane(self._value(x, lanes), INDEX, lanes, 0)
        return self._value(x, 1) if lanes == 1 else self.ir.known[key]

    # Memory.

    def _place(self, buffer: int) -> Place:
        buffer = self.g.origin(buffer)
        if self.g.args[buffer].kind != "constant":
            return self.place(buffer)
        if buffer not in self.tables:
            data = self.g.args[buffer].content.tobytes() + bytes(ALIGNMENT)
            self.tables[buffer] = self.ir.table(f"table{buffer}", data, ALIGNMENT)
        return Place(self.tables[buffer], 0, self.g.dtypes[buffer].itemsize)

    def _address(self, buffer: int, first: int, stride: int = 0, index: str = "0") -> str:
        """That of the element `first + stride · index`."""
        base, start, spacing, _ = self._place(buffer)
        if stride and index != "0":
            key = (base, index, stride * spacing)
            if key not in self.ir.known:
                distance = self.ir.do(f"mul i64 {index}, {stride * spacing}")
                self.ir.known[key] = self.ir.offset(base, distance)
            base = self.ir.known[key]
        return self.ir.offset(base, start + first * spacing)

    def _element(self, buffer: int, first: int, stride: int, index: str, lanes: int) -> str:
        """The element `first + stride · index`, at one index for all lanes."""
        dtype, own_lanes = self.g.dtypes[buffer], self._place(buffer).lanes
        value = self.ir.read(self._address(buffer, first, stride, index), dtype, own_lanes)
        return value if own_lanes == lanes else self.ir.splat(value, dtype, lanes)

    def _load(self, x: int) -> str:
        g, dtype, lanes = self.g, self.g.dtypes[x], self.g.regions[x].lanes
        buffer, first, stride, _, index = g.args[x]
        region = g.regions[index]
        if g.ops[index] == "counter" and region.is_spread:
            counter, steps = self.counters[index], _lane_iterations(region)
            if stride == 1:
                vector = self.ir.read(self._address(buffer, first, 1, counter), dtype, lanes)
                return self.ir.shuffle(vector, dtype, steps)
            scalars = [self._element(buffer, first + stride * k, stride, counter, 1) for k in steps]
            return self.ir.pack(scalars, dtype)
        if g.ops[index] == "constant":
            return self._element(buffer, first, stride, self._value(index, 1), lanes)
        if self.is_uniform(index):
            return self._element(buffer, first, stride, self._in_first_lane(index), lanes)
        # Each lane has an index of its own.
        scalars = []
        for lane in range(lanes):
            key = (index, "lane", lane)
            if key not in self.ir.known:
                self.ir.known[key] = self.ir.lane(self._value(index, lanes), INDEX, lanes, lane)
            address = self._address(buffer, first, stride, self.ir.known[key])
            scalars.append(self.ir.read(self._in_lane(address, buffer, lane), dtype, 1))
        return self.ir.pack(scalars, dtype)

    def _in_lane(self, address: str, buffer: int, lane: int) -> str:
        """From the address of an element to that of one lane. A scalar serves all lanes."""
        has_lanes = self._place(buffer).lanes > 1
        return self.ir.offset(address, lane * self.g.dtypes[buffer].itemsize if has_lanes else 0)

    def _store(self, buffer: int, position: int, step: int, ids: Ids) -> None:
        """Write evenly spaced ids to the elements `position`, `position + step` and so on."""
        dtype, lanes, first = self.g.dtypes[buffer], self.g.regions[buffer].lanes, int(ids[0])
        is_block = is_element(first) and step == 1 and spacing_of(ids) == 1
        if is_block and self.ir.has_c_library and self._place(buffer_of(first)).lanes == lanes:
            source = self._address(buffer_of(first), position_of(first))
            self.ir.copy(source, self._address(buffer, position), len(ids) * dtype.itemsize * lanes)
            return

        def store_one(index: str) -> None:
            if is_element(first):
                start = buffer_of(first), position_of(first)
                value = self._element(*start, spacing_of(ids), index, lanes)
            else:
                value = self._value(first, lanes)
            self.ir.write(value, self._address(buffer, position, step, index), dtype, lanes)

        self.ir.for_loop(len(ids), store_one, {})

    def copy(self, source: int, target: int) -> None:
        """From one buffer to another."""
        table, lanes = self.g.args[source], self.g.regions[target].lanes
        if table.index not in self.counters or table.adds or self.g.regions[source].lanes != lanes:
            self._store(target, 0, 1, elements(self.g, source))
            return
        # It is a list that a loop has filled in order, so only so many rows are in use.
        used = self.ir.do(f"mul i64 {self.counters[table.index]}, {table.strides[0]}")
        used = self.ir.call("llvm.umin.i64", "i64", ("i64", used), ("i64", str(table.size)))

        def copy_one(index: str) -> None:
            value, address = (
                self._element(source, 0, 1, index, lanes),
                self._address(target, 0, 1, index),
            )
            self.ir.write(value, address, self.g.dtypes[target], lanes)

        self.ir.for_loop(used, copy_one, {})

    def _clear(self, buffer: int) -> None:
        size = self.g.args[buffer].size
        if self.ir.has_c_library:
            self.ir.clear(self._address(buffer, 0), size * self._place(buffer).spacing)
        else:
            self._store(buffer, 0, 1, np.full(size, self.g.constant(0, self.g.dtypes[buffer])))

    def _results_in_memory(self, branch: Region) -> list[int]:
        return sorted(self.schedule.live.intersection(branch.buffers))

    def _clear_results(self, branch: Region) -> None:
        """Those of a branch that is skipped. Large ones stay as they are if they are zero still."""
        if flag := self.is_clear.get(branch):
            clear, done = self.ir.fresh("b"), self.ir.fresh("b")
            self.ir.branch(self.ir.read(flag, BOOL, 1), done, clear)
            self.ir.label(clear)
        for buffer in self._results_in_memory(branch):
            self._clear(buffer)
        if flag:
            self.ir.write("true", flag, BOOL, 1)
            self.ir.jump(done)
            self.ir.label(done)

    def _exchange_with_stack(self, row: int, stack: int, index: int, pushes: bool) -> None:
        """Copy a buffer to a row of a stack, or from it. Each lane has its own index.

        Within a row of the stack, all entries of one lane come before those of the next, so that a
        copy touches few cache lines.
        """
        dtype, width, lanes = self.g.dtypes[row], self.g.args[row].size, self.g.regions[stack].lanes
        indices, row_start = self._value(index, lanes), self._address(row, 0)
        row_spacing, stack_spacing = self._place(row).spacing, self._place(stack).spacing // lanes

        def copy_lane(lane: int) -> None:
            own_index = indices if lanes == 1 else self.ir.lane(indices, INDEX, lanes, lane)
            stored_row = self._address(stack, 0, width, own_index)
            in_stack = self.ir.offset(stored_row, lane * width * stack_spacing), stack_spacing
            in_row = self._in_lane(row_start, row, lane), row_spacing

            def copy_entry(entry: str) -> None:
                source, target = (
                    self.ir.offset(start, self.ir.do(f"mul i64 {entry}, {spacing}"))
                    for start, spacing in ((in_row, in_stack) if pushes else (in_stack, in_row))
                )
                self.ir.write(self.ir.read(source, dtype, 1), target, dtype, 1)

            self.ir.for_loop(width, copy_entry, {})

        for lane in range(lanes):
            copy_lane(lane)

    # Control flow.

    def statements(self, region: Region) -> None:
        """Write all that the region computes."""
        g = self.g
        for x in self.schedule.statements[region]:
            op, args = g.ops[x], g.args[x]
            if op == "region" and args.kind == "when":
                self._branch(args)
            elif op == "region":
                self._loop(args)
            elif op == "push":
                new_size, stack, index, row = args
                self._exchange_with_stack(row, stack, index, pushes=True)
                self.names[x] = self._value(new_size, region.lanes)
            elif op == "buffer" and args.kind == "top":
                stack, index = args.content
                self._exchange_with_stack(x, stack, index, pushes=False)
            elif op == "buffer":
                for run in args.content if args.kind == "gathered" else ():
                    self._store(x, *run)
            elif op not in NOT_STATEMENTS:
                self.names[x] = self._compute(x)

    def _loop(self, region: Region) -> None:
        g, lanes, live = self.g, region.lanes, self.schedule.live
        carries = {x: ends for x, ends in region.carries.items() if x in live}
        buffers = {x: g.args[x] for x in region.buffers if x in live}
        carried = {x: buffer.content for x, buffer in buffers.items() if buffer.kind == "carry"}
        self.names.update({x: f"%c{x}" for x in carries})
        variables = {
            f"%c{x}": (type_name(g.dtypes[x], lanes), self._value(first, lanes))
            for x, (first, _) in carries.items()
        }
        for x, (first, _) in carried.items():
            self.copy(first, x)
        tables = collections.defaultdict(list)  # those of a loop over a list, by their index
        for x in [x for x, buffer in buffers.items() if buffer.index is not None]:
            tables[buffers.pop(x).index].append(x)
            if g.args[x].adds:
                self._clear(x)
        if region.counter >= 0:
            count = self.counters[region.counter] = f"%n{region.counter}"
            variables[count] = "i64", "0"

        def body(trip: str = "") -> list[str]:
            if trip:
                self.counters[region.control] = self._iteration(region, trip)
            self.statements(region)
            for index, alike in tables.items():
                self._write_rows(region, index, alike)
            for x, buffer in buffers.items():
                row_stride, column_stride = buffer.strides
                for k in sorted(self.schedule.columns[x]):
                    value, row = (
                        self._value(buffer.content[k], lanes),
                        self.counters[region.control],
                    )
                    address = self._address(x, k * column_stride, row_stride, row)
                    self.ir.write(value, address, g.dtypes[x], lanes)
            # A next value may be read from a carried buffer, so it comes before those change.
            next_values = [self._value(following, lanes) for _, following in carries.values()]
            for x, (_, following) in carried.items():
                self.copy(following, x)
            return next_values + (
                [self.ir.do(f"add i64 {count}, 1")] if region.counter >= 0 else []
            )

        if region.kind == "for":
            trips = -(-region.length // lanes) if region.is_spread else region.length
            self.ir.for_loop(trips, body, variables)
        else:
            self.ir.while_loop(lambda: self._continues(region), body, variables)
        self.names.update({x: self.names[inner] for x, inner in self.schedule.results(region)})

    def _write_rows(self, region: Region, index: int, tables: list[int]) -> None:
        """Write one row of each table, in the lanes that are still in the loop.

        Lanes that have the same index are written together, when the first of them has its turn.
        """
        g, ir, lanes = self.g, self.ir, region.lanes

        def write_row(x: int, row: str, mask: str | None) -> None:
            table = g.args[x]
            for k in sorted(self.schedule.columns[x]):
                value = self._value(table.content[k], lanes)
                address = self._address(x, k, table.strides[0], row)
                ir.update(address, value, g.dtypes[x], lanes, table.adds, mask)

        def write(row: str, is_wanted: str, mask: str | None) -> None:
            sizes = {x: g.args[x].size // g.args[x].strides[0] for x in tables}
            for size in dict.fromkeys(sizes.values()):
                fits = ir.do(f"icmp ult i64 {row}, {size}")
                with ir.only_if(ir.do(f"and i1 {fits}, {is_wanted}")):
                    for x in [x for x in tables if sizes[x] == size]:
                        write_row(x, row, mask)

        is_running = self.names[region.control]
        if self.is_uniform(index):
            # The rows past the end of a lane's own list may be overwritten, unless they are sums.
            is_masked = lanes > 1 and (
                index != region.counter or any(g.args[x].adds for x in tables)
            )
            write(self._in_first_lane(index), "true", is_running if is_masked else None)
            return
        indices, flags = self._value(index, lanes), type_name(BOOL, lanes)

        def write_lane(lane: str) -> None:
            row = ir.do(f"extractelement {type_name(INDEX, lanes)} {indices}, i64 {lane}")
            same = ir.operate("eq", [indices, ir.splat(row, INDEX, lanes)], INDEX, BOOL, lanes)
            mask = ir.do(f"and {flags} {same}, {is_running}")
            bits = ir.do(f"zext i{lanes} {ir.do(f'bitcast {flags} {mask} to i{lanes}')} to i64")
            first = ir.call("llvm.cttz.i64", "i64", ("i64", bits), ("i1", "false"))
            write(row, ir.do(f"icmp eq i64 {first}, {lane}"), mask)

        ir.for_loop(lanes, write_lane, {})

    def _continues(self, region: Region) -> str:
        """Whether some lane is still in a while loop, and the user has not interrupted."""
        any_lane = lambda: self.ir.any_lane(self.names[region.control], region.lanes)
        if not self.is_interruptible:
            return any_lane()
        count = self.ir.do("load atomic i64, ptr %interrupts monotonic, align 8")
        undisturbed = self.ir.do(f"icmp eq i64 {count}, %interrupts_at_start")
        return self.ir.do(f"and i1 {any_lane()}, {undisturbed}")

    def _iteration(self, region: Region, trip: str) -> str:
        """The iteration that the first lane computes in that trip through a loop."""
        if region.is_spread and trip != "0":
            # The last vector overlaps the one before, so that no lane passes the end.
            first, last = (
                self.ir.do(f"mul i64 {trip}, {region.lanes}"),
                region.length - region.lanes,
            )
            return self.ir.call("llvm.umin.i64", "i64", ("i64", first), ("i64", str(last)))
        return self.ir.do(f"sub i64 {region.length - 1}, {trip}") if region.reverse else trip

    def _branch(self, region: Region) -> None:
        g, lanes, results = self.g, region.lanes, self.schedule.results(region)
        taken = self.ir.any_lane(self._value(region.control, lanes), lanes)
        skipped, inside, after = (self.ir.fresh("b") for _ in range(3))
        self.ir.branch(taken, inside, skipped)
        self.ir.label(skipped)
        self._clear_results(region)
        end_of_skipped = self.ir.jump(after)
        self.ir.label(inside)
        if region in self.is_clear:
            self.ir.write("false", self.is_clear[region], BOOL, 1)
        with self.ir.scope():
            self.statements(region)
            values = [self._value(inner, lanes) for _, inner in results]
        end_of_inside = self.ir.jump(after)
        self.ir.label(after)
        for (x, _), value in zip(results, values, strict=True):
            sources = f"[zeroinitializer, %{end_of_skipped}], [{value}, %{end_of_inside}]"
            self.names[x] = self.ir.do(f"phi {type_name(g.dtypes[x], lanes)} {sources}")


def _lane_iterations(region: Region) -> list[int]:
    """The iteration of each lane, counted from that of the first. Spare lanes repeat the last."""
    if not region.is_spread:
        return [0] * region.lanes
    return [min(lane, region.length - 1) for lane in range(region.lanes)]
