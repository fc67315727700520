"""Write a scheduled graph as a function in LLVM's textual IR."""

from collections.abc import Sequence

import numpy as np

from soromox.native._graph import ELEMENT, INDEX, Region
from soromox.native._ir import Writer, literal, type_name
from soromox.native._schedule import Schedule

__all__ = ["Emitter"]

_ALIGNMENT = 64  # of each buffer; also the slack that lets a vector be read past a buffer's end
_ON_DEMAND = {"constant", "load", "pin", "pack", "counter", "carry", "result"}


class Emitter:
    """The function `@kernel`. Inputs, outputs and all other buffers lie in the scratch memory."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.g = schedule, schedule.graph
        self.ir = Writer()
        self.offsets: dict[int, int] = {}
        self.scratch = 0
        self.names: dict[int, str] = {}
        self.counters: dict[int, str] = {}  # in a spread loop, that of the first lane

    def module(self, outputs: Sequence[int]) -> str:
        self._statements(self.g.root)
        for buffer in outputs:
            if self.g.args[buffer].kind == "constant":  # not in the scratch memory by itself
                self._transfer(
                    buffer, 0, 1, (buffer + 1) * ELEMENT + np.arange(self.g.args[buffer].size)
                )
        parameters = "ptr noalias %scratch, ptr %interrupts, i64 %interrupts_at_start"
        head = f"define internal void @kernel({parameters}) #0 {{\nentry:"
        return "\n".join([*self.ir.globals, head, *self.ir.lines, "ret void\n}"])

    def offset(self, buffer: int) -> int:
        """In the scratch memory, in bytes."""
        buffer = self.g.origin(buffer)
        if buffer not in self.offsets:
            self.offsets[buffer] = self.scratch
            self.scratch += -(-self._bytes(buffer) // _ALIGNMENT) * _ALIGNMENT
        return self.offsets[buffer]

    def _bytes(self, buffer: int) -> int:
        return (
            self.g.args[buffer].size * self.g.dtypes[buffer].itemsize * self.g.regions[buffer].lanes
        )

    # Values.

    def _value(self, x: int, lanes: int) -> str:
        g, dtype = self.g, self.g.dtypes[x]
        op, own = g.ops[x], g.regions[x].lanes
        if op == "constant":
            number = literal(g.values[x], dtype)
            return number if lanes == 1 else f"splat ({type_name(dtype)} {number})"
        if op == "pin":
            return self._value(g.args[x][0], lanes)
        if own == lanes and x in self.names:
            return self.names[x]
        name = self.ir.local.get((x, lanes))
        if name is None:
            if own != lanes:
                name = self.ir.splat(self._value(x, own), dtype, lanes)
            elif op == "pack":
                scalars = [self._value(y, 1) for y in g.args[x][1:]]
                name = self.ir.pack(scalars + scalars[-1:] * (lanes - len(scalars)), dtype)
            elif op == "counter":
                name = self._counter(x)
            else:
                name = self._load(x)
            self.ir.local[x, lanes] = name
        return name

    def _counter(self, x: int) -> str:
        region, first = self.g.regions[x], self.counters[x]
        if region.lanes == 1:
            return first
        steps = ", ".join(f"i64 {step}" for step in self._steps(region))
        firsts = self.ir.splat(first, INDEX, region.lanes)
        return self.ir.do(f"add {type_name(INDEX, region.lanes)} {firsts}, <{steps}>")

    def _steps(self, region: Region) -> list[int]:
        """The iteration of each lane, from that of the first. Spare lanes repeat the last one."""
        if not region.is_spread:
            return [0] * region.lanes
        return [min(lane, region.length - 1) for lane in range(region.lanes)]

    def _compute(self, x: int) -> str:
        g, op, dtype, lanes = self.g, self.g.ops[x], self.g.dtypes[x], self.g.regions[x].lanes
        if op == "shuffle":
            return self.ir.shuffle(
                self._value(g.args[x][0], lanes), dtype, g.args[x][1], "zeroinitializer"
            )
        source = g.dtypes[g.args[x][0]]
        values = [self._value(y, lanes) for y in g.args[x]]
        return self.ir.operate(op, values, source, dtype, lanes)

    # Memory.

    def _address(
        self, buffer: int, first: int, stride: int = 0, index: str = "0", writes: bool = False
    ) -> tuple[str, int]:
        """Of element `first + stride · index`, and how many lanes it has."""
        buffer = self.g.origin(buffer)
        content, dtype = self.g.args[buffer], self.g.dtypes[buffer]
        if content.kind == "constant" and not writes:
            base, start, lanes = f"@table{buffer}", 0, 1
            if base not in self.ir.local.maps[-1]:
                data = content.content.tobytes() + bytes(_ALIGNMENT)
                text = "\\" + data.hex("\\")
                self.ir.globals[
                    f'{base} = private constant [{len(data)} x i8] c"{text}", align {_ALIGNMENT}'
                ] = None
                self.ir.local.maps[-1][base] = base
        else:
            base, start, lanes = "%scratch", self.offset(buffer), self.g.regions[buffer].lanes
        slot = dtype.itemsize * lanes
        if stride and index != "0":
            key = (base, index, stride * slot)
            if key not in self.ir.local:
                distance = self.ir.do(f"mul i64 {index}, {stride * slot}")
                self.ir.local[key] = self.ir.do(f"getelementptr i8, ptr {base}, i64 {distance}")
            base = self.ir.local[key]
        return self.ir.do(f"getelementptr i8, ptr {base}, i64 {start + first * slot}"), lanes

    def _element(self, buffer: int, first: int, stride: int, index: str, lanes: int) -> str:
        """At one index for all lanes."""
        address, own = self._address(buffer, first, stride, index)
        value = self.ir.read(address, self.g.dtypes[buffer], own)
        return value if own == lanes else self.ir.splat(value, self.g.dtypes[buffer], lanes)

    def _load(self, x: int) -> str:
        g, dtype, lanes = self.g, self.g.dtypes[x], self.g.regions[x].lanes
        buffer, first, stride, _, i = g.args[x]
        region = g.regions[i]
        if g.ops[i] == "counter" and region.is_spread:
            steps = self._steps(region)
            if stride == 1:
                vector = self.ir.read(
                    self._address(buffer, first, 1, self.counters[i])[0], dtype, lanes
                )
                return self.ir.shuffle(vector, dtype, steps)
            return self.ir.pack(
                [
                    self._element(buffer, first + stride * k, stride, self.counters[i], 1)
                    for k in steps
                ],
                dtype,
            )
        if g.ops[i] == "counter":
            return self._element(buffer, first, stride, self.counters[i], lanes)
        if g.ops[i] == "constant" or region.lanes == 1:
            return self._element(buffer, first, stride, self._value(i, 1), lanes)
        scalars = []
        for lane in range(lanes):
            if (i, "lane", lane) not in self.ir.local:
                self.ir.local[i, "lane", lane] = self.ir.lane(
                    self._value(i, lanes), INDEX, lanes, lane
                )
            address, own = self._address(buffer, first, stride, self.ir.local[i, "lane", lane])
            address = self.ir.do(
                f"getelementptr i8, ptr {address}, i64 {lane * dtype.itemsize * (own > 1)}"
            )
            scalars.append(self.ir.read(address, dtype, 1))
        return self.ir.pack(scalars, dtype)

    def _transfer(self, buffer: int, place: int, step: int, ids: np.ndarray) -> None:
        """Copy evenly spaced ids."""
        lanes, first = self.g.regions[buffer].lanes, int(ids[0])
        if first >= ELEMENT and step == 1 and ids[-1] - first == len(ids) - 1 > 0:
            source, own = self._address(first // ELEMENT - 1, first % ELEMENT)
            if own == lanes:
                target, _ = self._address(buffer, place, writes=True)
                self.ir.copy(source, target, len(ids) * self.g.dtypes[buffer].itemsize * lanes)
                return

        def copy(index: str) -> None:
            if first < ELEMENT:
                value = self._value(first, lanes)
            else:
                stride = int(ids[-1] - first) // max(len(ids) - 1, 1)
                value = self._element(first // ELEMENT - 1, first % ELEMENT, stride, index, lanes)
            self.ir.write(
                value,
                self._address(buffer, place, step, index, writes=True)[0],
                self.g.dtypes[buffer],
                lanes,
            )

        self.ir.count(len(ids), copy, {})

    def _copy(self, source: int, target: int) -> None:
        self._transfer(target, 0, 1, (source + 1) * ELEMENT + np.arange(self.g.args[source].size))

    def _exchange(self, row: int, stack: int, index: int, pushes: bool) -> None:
        """Copy a buffer to a row of a stack or from it. Each lane has its own index."""
        dtype, width, lanes = self.g.dtypes[row], self.g.args[row].size, self.g.regions[stack].lanes
        indices = self._value(index, lanes)
        slot, (start, own) = width * dtype.itemsize, self._address(row, 0)
        for lane in range(lanes):
            place = indices if lanes == 1 else self.ir.lane(indices, INDEX, lanes, lane)
            # The lanes of a row lie one after the other, so that a copy touches few cache lines.
            stored = self.ir.offset(self._address(stack, 0, width, place)[0], lane * slot)
            outside = self.ir.offset(start, lane * dtype.itemsize * (own > 1))

            def copy(item: str, ends: tuple = ((outside, own), (stored, 1))) -> None:
                source, target = (
                    self.ir.offset(base, self.ir.do(f"mul i64 {item}, {stride * dtype.itemsize}"))
                    for base, stride in (ends if pushes else ends[::-1])
                )
                self.ir.write(self.ir.read(source, dtype, 1), target, dtype, 1)

            self.ir.count(width, copy, {})

    # Control flow.

    def _statements(self, region: Region) -> None:
        g = self.g
        for x in self.schedule.statements[region]:
            op, args = g.ops[x], g.args[x]
            if op == "region":
                self._branch(args) if args.kind == "when" else self._loop(args)
            elif op == "push":
                self._exchange(args[3], args[1], args[2], pushes=True)
                self.names[x] = self._value(args[0], region.lanes)
            elif op == "buffer" and args.kind == "top":
                self._exchange(x, args.content[0], args.content[1], pushes=False)
            elif op == "buffer":
                for run in args.content if args.kind == "table" else ():
                    self._transfer(x, *run)
            elif op not in _ON_DEMAND:
                self.names[x] = self._compute(x)

    def _loop(self, region: Region) -> None:
        g, lanes, live = self.g, region.lanes, self.schedule.live
        carries = {x: ends for x, ends in region.carries.items() if x in live}
        buffers = [(x, g.args[x]) for x in region.buffers if x in live]
        self.names.update({x: f"%c{x}" for x in carries})
        phis = {
            f"%c{x}": (type_name(g.dtypes[x], lanes), self._value(first, lanes))
            for x, (first, _) in carries.items()
        }
        for x, buffer in buffers:
            if buffer.kind == "carry":
                self._copy(buffer.content[0], x)

        def body(trip: str = "") -> list[str]:
            if trip:
                self.counters[region.control] = self._iteration(region, trip)
            self._statements(region)
            for x, buffer in buffers:
                for k in sorted(self.schedule.columns[x]):
                    value = self._value(buffer.content[k], lanes)
                    address, _ = self._address(
                        x, k * buffer.strides[1], buffer.strides[0], self.counters[region.control]
                    )
                    self.ir.write(value, address, g.dtypes[x], lanes)
            following = [self._value(then, lanes) for _, then in carries.values()]
            for x, buffer in buffers:
                if buffer.kind == "carry":
                    self._copy(buffer.content[1], x)
            return following

        if region.kind == "for":
            self.ir.count(
                -(-region.length // lanes) if region.is_spread else region.length, body, phis
            )
        else:
            self.ir.repeat(lambda: self._goes_on(region), body, phis)
        self.names.update({x: self.names[inner] for x, inner in self.schedule.results(region)})

    def _goes_on(self, region: Region) -> str:
        """Whether some lane is still in a while loop, and the user has not interrupted."""
        count = self.ir.do("load atomic i64, ptr %interrupts monotonic, align 8")
        undisturbed = self.ir.do(f"icmp eq i64 {count}, %interrupts_at_start")
        wanted = self.ir.any_lane(self.names[region.control], region.lanes)
        return self.ir.do(f"and i1 {wanted}, {undisturbed}")

    def _iteration(self, region: Region, trip: str) -> str:
        if region.is_spread and trip != "0":  # the last vector overlaps the one before
            first, limit = (
                self.ir.do(f"mul i64 {trip}, {region.lanes}"),
                str(region.length - region.lanes),
            )
            return self.ir.call("llvm.umin.i64", "i64", ("i64", first), ("i64", limit))
        return self.ir.do(f"sub i64 {region.length - 1}, {trip}") if region.reverse else trip

    def _branch(self, region: Region) -> None:
        g, lanes, results = self.g, region.lanes, self.schedule.results(region)
        taken = self.ir.any_lane(self._value(region.control, lanes), lanes)
        skipped, inside, after = (self.ir.fresh("b") for _ in range(3))
        self.ir.lines.append(f"br i1 {taken}, label %{inside}, label %{skipped}")
        self.ir.label(skipped)
        for buffer in sorted(self.schedule.live.intersection(region.buffers)):
            self.ir.clear(self._address(buffer, 0)[0], self._bytes(buffer))
        self.ir.lines.append(f"br label %{after}")
        self.ir.label(inside)
        with self.ir.scope():
            self._statements(region)
            values = [self._value(inner, lanes) for _, inner in results]
        self.ir.lines.append(f"br label %{after}")
        end = self.ir.block
        self.ir.label(after)
        for (x, _), value in zip(results, values, strict=True):
            sources = f"[zeroinitializer, %{skipped}], [{value}, %{end}]"
            self.names[x] = self.ir.do(f"phi {type_name(g.dtypes[x], lanes)} {sources}")
