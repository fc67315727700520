"""Write a scheduled graph as functions in LLVM's textual IR, for the CPU or for a GPU.

The target says how buffers are kept, and writes the kernel's own function around the root's
instructions. That function has to define `%scratch`.
"""

import collections
import contextlib
import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from soromox.native.graph._graph import BOOL, Buffer, Region
from soromox.native.graph._memory import allocate
from soromox.native.graph._outline import Outline, is_within
from soromox.native.graph._schedule import NOT_STATEMENTS, Schedule
from soromox.native.graph._scratch import Block
from soromox.native.llvm._data import Data
from soromox.native.llvm._frame import Frame, Layout, Place
from soromox.native.llvm._ir import Function, Writer, type_name

__all__ = ["INTERRUPTS", "Emitter"]

# A kernel on the CPU leaves its while loops once the count of interrupts has changed.
INTERRUPTS = ("ptr %interrupts", "i64 %interrupts_at_start")
_WORTH_A_FLAG = 256  # elements; fewer are cleared faster than a branch is taken


class Emitter:
    """Writes one kernel. `ports` are the buffers of its arguments and results.

    A kernel for a GPU is a single function, since NVIDIA's assembler gains nothing from several.
    Nor can it be interrupted.
    """

    def __init__(
        self, schedule: Schedule, ports: Iterable[int], layout: Layout, on_cpu: bool
    ) -> None:
        self.schedule, self.layout, self.on_cpu = schedule, layout, on_cpu
        self.functions: dict[str, Function] = {}  # by name, and so each only once
        # For branches with large results: a buffer that says whether those are all zero.
        self.flags: dict[Region, int] = {}
        g, lasting = schedule.graph, list(ports)
        for region in schedule.statements:
            if region.kind == "when" and on_cpu:
                results = _results_in_memory(schedule, region)
                if sum(g.args[x].size for x in results) >= _WORTH_A_FLAG:
                    self.flags[region] = allocate(g, Buffer("plain", 1), BOOL, g.root)
                    lasting += [self.flags[region], *results]
        self.outline = Outline(schedule, lasting, splits=on_cpu)

    def root(self, ir: Writer, copies: Iterable[tuple[int, int]]) -> Frame:
        """Write the root's instructions, and then copy these buffers from source to target."""
        g = self.schedule.graph
        body = _Body(self, g.root, ir)
        for flag in self.flags.values():
            ir.write("false", body.data.address(flag, 0), BOOL, 1)
        body.statements(g.root)
        for source, target in copies:
            body.data.copy(source, target)
        return body.frame

    def function(self, region: Region) -> tuple[str, Frame]:
        """Write the function of a loop or of a branch. Its name is a hash of its text."""
        body = _Body(self, region, ir := Writer())
        body.whole_region()
        body.frame.close()
        pointers = [f"buffer{k}" for k in range(len(body.frame.pointers))]
        parameters = [f"ptr noalias %{name}" for name in ("scratch", "record", *pointers)]
        parameters += INTERRUPTS
        text = "\n".join([*parameters, *ir.lines])
        name = "region_" + hashlib.sha256(text.encode()).hexdigest()[:32]
        self.functions[name] = ir.function(f"@{name}({', '.join(parameters)})")
        return name, body.frame


class _Call(NamedTuple):
    name: str
    callee: Frame
    record: Block


class _Body:
    """The instructions of one function. Those of its callees are written first."""

    def __init__(self, kernel: Emitter, region: Region, ir: Writer) -> None:
        self.kernel, self.region, self.ir = kernel, region, ir
        self.schedule, self.g = kernel.schedule, kernel.schedule.graph
        self.frame = Frame(region, kernel.outline, kernel.layout, ir)
        self.data = Data(self.frame)
        self.calls: dict[Region, _Call] = {}
        # What is put into the callees' records just before each region starts.
        self.due: dict[Region, list[tuple[Place, int]]] = collections.defaultdict(list)
        for inner in kernel.outline.callees[region]:
            name, callee = kernel.function(inner)
            record, copies = self.frame.adopt(callee)
            self.calls[inner] = _Call(name, callee, record)
            for x, place in copies.items():
                self.due[self._outermost_loop_without(x, inner)].append((place, x))

    def whole_region(self) -> None:
        """All iterations of a loop, or the inside of a branch; and then its results."""
        region = self.region
        if region.kind == "when":
            self.statements(region)
        else:
            self._fill_records(region)
            self._loop(region)
        for x, inner in self.schedule.results(region):
            value = self.data.value(inner, region.lanes)
            address = self.frame.address(self.frame.give(x))
            self.ir.write(value, address, self.g.dtypes[x], region.lanes)
        if region.counter >= 0:
            self.data.write_to(self.frame.give(region.counter), region.counter)

    # Calls.

    def _outermost_loop_without(self, x: int, callee: Region) -> Region:
        """The outermost loop round a call in which x stays the same, or else the callee itself."""
        source, loop, outermost = self.g.regions[x], callee, callee
        if not is_within(callee, source):  # It is the last count of an earlier loop.
            assert source.parent is not None
            source = source.parent
        while loop.depth > source.depth and loop.depth >= self.region.depth:
            outermost = outermost if loop.kind == "when" else loop
            assert loop.parent is not None
            loop = loop.parent
        return outermost

    def _fill_records(self, region: Region) -> None:
        with self.ir.scope():
            for place, x in self.due[region]:
                self.data.write_to(place, x)

    def _call(self, region: Region) -> None:
        name, callee, record = self.calls[region]
        blocks = Block(callee.scratch_size), record
        addresses = [self.frame.address(Place("%scratch", 0, 0, block)) for block in blocks]
        addresses += [self.data.address(buffer, 0) for buffer in callee.pointers]
        self.ir.run(name, [*(f"ptr {address}" for address in addresses), *INTERRUPTS])

    # Statements.

    def statements(self, region: Region) -> None:
        """Write all that the region computes."""
        g, rows = self.g, self.data.rows_by_lane(region)
        for x in self.schedule.statements[region]:
            op, args = g.ops[x], g.args[x]
            self.frame.scratch.statement += 1
            if op == "region" and args.kind == "when":
                self._branch(args)
            elif op == "region":
                self._fill_records(args)
                run = self._call if args in self.calls else self._loop
                run(args)
            elif op == "push":
                new_size, stack, index, row = args
                if g.args[stack].kind == "table":
                    self.data.write_to_table(row, stack, index)
                else:
                    self.data.exchange_with_stack(row, stack, index, pushes=True)
                self.data.define(x, self.data.value(new_size, region.lanes))
            elif op == "post":
                self.data.names[x], number = (self.data.value(y, 1) for y in args)
                self.ir.post(number)
            elif op == "buffer" and args.kind == "top":
                stack, index = args.content
                self.data.exchange_with_stack(x, stack, index, pushes=False)
            elif op == "buffer":
                for run in args.content if args.kind == "gathered" else ():
                    self.data.store(x, *run)
            elif x in rows:
                self.data.load_row(rows[x])
            elif op not in NOT_STATEMENTS:
                self.data.define(x, self.data.compute(x))

    def _loop(self, region: Region) -> None:
        g, lanes, live = self.g, region.lanes, self.schedule.live
        carries = {x: ends for x, ends in region.carries.items() if x in live}
        buffers = {x: g.args[x] for x in region.buffers if x in live}
        carried = {x: buffer.content for x, buffer in buffers.items() if buffer.kind == "carry"}
        spilled = {x: carries.pop(x) for x in list(carries) if x in self.data.spilled}
        self.data.names.update({x: self.ir.fresh("%c") for x in carries})
        for x in buffers:  # They keep their contents from one iteration to the next.
            self.frame.reserve(x)
        variables = {
            self.data.names[x]: (type_name(g.dtypes[x], lanes), self.data.value(first, lanes))
            for x, (first, _) in carries.items()
        }
        for x, (first, _) in spilled.items():
            self.data.spill(x, self.data.value(first, lanes))
        for x, (first, _) in carried.items():
            self.data.copy(first, x)
        tables = collections.defaultdict(list)  # those of a loop over a list, by their index
        for x in [x for x, buffer in buffers.items() if buffer.index is not None]:
            tables[buffers.pop(x).index].append(x)
            if g.args[x].adds:
                self.data.clear(x)
        if region.counter >= 0:
            count = self.data.counters[region.counter] = self.ir.fresh("%n")
            variables[count] = "i64", "0"

        def body(trip: str = "") -> list[str]:
            if trip:
                self.data.counters[region.control] = self._iteration(region, trip)
            self.statements(region)
            for index, alike in tables.items():
                self.data.write_rows(region, index, alike)
            for x, buffer in buffers.items():
                row_stride, column_stride = buffer.strides
                for k in sorted(self.schedule.columns[x]):
                    value, row = (
                        self.data.value(buffer.content[k], lanes),
                        self.data.counters[region.control],
                    )
                    address = self.data.address(x, k * column_stride, row_stride, row)
                    self.ir.write(value, address, g.dtypes[x], lanes)
            # A next value may be read from a carried buffer, so it comes before those change.
            next_values = [self.data.value(following, lanes) for _, following in carries.values()]
            changes = {x: self.data.value(y, lanes) for x, (_, y) in spilled.items() if y != x}
            for x, value in changes.items():
                self.data.spill(x, value)
            for x, (_, following) in carried.items():
                self.data.copy(following, x)
            return next_values + (
                [self.ir.do(f"add i64 {count}, 1")] if region.counter >= 0 else []
            )

        with self._freeing_registers(region), self.frame.scratch.loop():
            if region.kind == "for":
                trips = -(-region.length // lanes) if region.is_spread else region.length
                self.ir.for_loop(trips, body, variables)
            else:
                self.ir.while_loop(lambda: self._continues(region), body, variables)
        for x, inner in self.schedule.results(region):
            if inner in spilled and x not in self.frame.layout.spills.common:
                self.frame.share_place(x, inner)
            else:
                with self.ir.scope():
                    value = self.data.value(inner, lanes)
                self.data.define(x, value)

    @contextlib.contextmanager
    def _freeing_registers(self, region: Region) -> Iterator[None]:
        """What was loaded before a large region is loaded again, inside it and after it."""
        is_large = region in self.frame.layout.spills.large_regions
        if is_large:
            self.ir.known.clear()
        yield
        if is_large:
            self.ir.known.clear()

    def _continues(self, region: Region) -> str:
        """Whether some lane is still in a while loop, and the user has not interrupted."""
        any_lane = lambda: self.ir.any_lane(self.data.names[region.control], region.lanes)
        if not self.kernel.on_cpu:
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
        taken = self.ir.any_lane(self.data.value(region.control, lanes), lanes)
        skipped, inside, after = (self.ir.fresh("b") for _ in range(3))
        self.ir.branch(taken, inside, skipped)
        self.ir.label(skipped)
        self._clear_results(region)
        end_of_skipped = self.ir.jump(after)
        self.ir.label(inside)
        if region in self.kernel.flags:
            self.ir.write("false", self.data.address(self.kernel.flags[region], 0), BOOL, 1)
        with self._freeing_registers(region), self.ir.scope():
            if region in self.calls:
                self._fill_records(region)
                self._call(region)
                values = [self.data.value(x, lanes) for x, _ in results]
            else:
                self.statements(region)
                values = [self.data.value(inner, lanes) for _, inner in results]
        end_of_inside = self.ir.jump(after)
        self.ir.label(after)
        merged = {}  # LLVM wants all of these before any other instruction.
        for (x, _), value in zip(results, values, strict=True):
            sources = f"[zeroinitializer, %{end_of_skipped}], [{value}, %{end_of_inside}]"
            merged[x] = self.ir.do(f"phi {type_name(g.dtypes[x], lanes)} {sources}")
        for x, name in merged.items():
            self.data.define(x, name)

    def _clear_results(self, branch: Region) -> None:
        """Those of a branch that is skipped. Large ones stay as they are if they are zero still."""
        if has_flag := branch in self.kernel.flags:
            flag = self.data.address(self.kernel.flags[branch], 0)
            clear, done = self.ir.fresh("b"), self.ir.fresh("b")
            self.ir.branch(self.ir.read(flag, BOOL, 1), done, clear)
            self.ir.label(clear)
        for buffer in _results_in_memory(self.schedule, branch):
            self.data.clear(buffer)
        if has_flag:
            self.ir.write("true", flag, BOOL, 1)
            self.ir.jump(done)
            self.ir.label(done)


def _results_in_memory(schedule: Schedule, branch: Region) -> list[int]:
    return sorted(schedule.live.intersection(branch.buffers))
