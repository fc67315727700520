"""Write a scheduled graph as a function in LLVM's textual IR."""

import collections
import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from soromox.native._graph import BOOL, ELEMENT, INDEX, Buffer, Region
from soromox.native._operations import OPERATIONS, Unsupported
from soromox.native._schedule import Schedule

__all__ = ["Emitter"]

_ALIGNMENT = 64  # of each buffer; also the slack that lets a vector be read past a buffer's end
_ON_DEMAND = {"constant", "load", "pin", "pack", "counter", "carry", "result"}


def _type(dtype: np.dtype, lanes: int = 1, in_memory: bool = False) -> str:
    if dtype.kind == "f":
        scalar = "double" if dtype.itemsize == 8 else "float"
    else:
        scalar = "i1" if dtype == BOOL and not in_memory else f"i{8 * dtype.itemsize}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def _suffix(dtype: np.dtype, lanes: int) -> str:
    """Of an overloaded intrinsic."""
    scalar = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else _type(dtype)
    return scalar if lanes == 1 else f"v{lanes}{scalar}"


def _literal(value: Any, dtype: np.dtype) -> str:
    return "0x" + struct.pack(">d", value).hex() if dtype.kind == "f" else str(int(value))


class Emitter:
    """`@kernel(ptr scratch)`. Inputs, outputs and all other buffers lie in the scratch memory."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.g = schedule, schedule.graph
        self.lines: list[str] = []
        self.globals: dict[str, None] = {}
        self.offsets: dict[int, int] = {}
        self.scratch = self.serial = 0
        self.block = "entry"
        self.names: dict[int, str] = {}
        self.counters: dict[int, str] = {}  # in a spread loop, that of the first lane
        # Values made on demand are known only in the block that made them, and those it dominates.
        self.local: collections.ChainMap = collections.ChainMap()

    def module(self, outputs: Sequence[int]) -> str:
        self._statements(self.g.root)
        for buffer in outputs:
            if self.g.args[buffer].kind == "constant":  # not in the scratch memory by itself
                self._transfer(
                    buffer, 0, 1, (buffer + 1) * ELEMENT + np.arange(self.g.args[buffer].size)
                )
        head = "define internal void @kernel(ptr noalias %scratch) #0 {\nentry:"
        return "\n".join([*self.globals, head, *self.lines, "ret void\n}"])

    def offset(self, buffer: int) -> int:
        """In the scratch memory, in bytes."""
        content: Buffer = self.g.args[buffer]
        if content.kind == "final":
            return self.offset(content.content)
        if buffer not in self.offsets:
            self.offsets[buffer] = self.scratch
            self.scratch += -(-self._bytes(buffer) // _ALIGNMENT) * _ALIGNMENT
        return self.offsets[buffer]

    def _bytes(self, buffer: int) -> int:
        return (
            self.g.args[buffer].size * self.g.dtypes[buffer].itemsize * self.g.regions[buffer].lanes
        )

    # Instructions.

    def _fresh(self, prefix: str) -> str:
        self.serial += 1
        return f"{prefix}{self.serial}"

    def _do(self, instruction: str) -> str:
        name = self._fresh("%t")
        self.lines.append(f"{name} = {instruction}")
        return name

    def _label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        self.block = name

    def _call(
        self, function: str, result: str, *args: tuple[str, str], attributes: str = ""
    ) -> str:
        self.globals[
            f"declare {result} @{function}({', '.join(kind for kind, _ in args)}) {attributes}"
        ] = None
        return self._do(f"call {result} @{function}({', '.join(map(' '.join, args))})")

    def _pack(self, scalars: Sequence[str], dtype: np.dtype) -> str:
        vector, kind = "poison", _type(dtype, len(scalars))
        for lane, scalar in enumerate(scalars):
            vector = self._do(f"insertelement {kind} {vector}, {_type(dtype)} {scalar}, i32 {lane}")
        return vector

    def _splat(self, scalar: str, dtype: np.dtype, lanes: int) -> str:
        return self._shuffle(
            self._do(f"insertelement {_type(dtype, lanes)} poison, {_type(dtype)} {scalar}, i32 0"),
            dtype,
            [0] * lanes,
        )

    def _shuffle(self, vector: str, dtype: np.dtype, picks: Sequence[int]) -> str:
        kind, mask = _type(dtype, len(picks)), ", ".join(f"i32 {pick}" for pick in picks)
        return self._do(
            f"shufflevector {kind} {vector}, {kind} poison, <{len(picks)} x i32> <{mask}>"
        )

    def _lane(self, vector: str, dtype: np.dtype, lanes: int, lane: int) -> str:
        return self._do(f"extractelement {_type(dtype, lanes)} {vector}, i32 {lane}")

    def _any(self, predicate: str, lanes: int) -> str:
        if lanes == 1:
            return predicate
        return self._do(
            f"icmp ne i{lanes} {self._do(f'bitcast <{lanes} x i1> {predicate} to i{lanes}')}, 0"
        )

    # Values.

    def _value(self, x: int, lanes: int) -> str:
        g, dtype = self.g, self.g.dtypes[x]
        op, own = g.ops[x], g.regions[x].lanes
        if op == "constant":
            literal = _literal(g.values[x], dtype)
            return literal if lanes == 1 else f"splat ({_type(dtype)} {literal})"
        if op == "pin":
            return self._value(g.args[x][0], lanes)
        if own == lanes and x in self.names:
            return self.names[x]
        name = self.local.get((x, lanes))
        if name is None:
            if own != lanes:
                name = self._splat(self._value(x, own), dtype, lanes)
            elif op == "pack":
                scalars = [self._value(y, 1) for y in g.args[x][1:]]
                name = self._pack(scalars + scalars[-1:] * (lanes - len(scalars)), dtype)
            elif op == "counter":
                name = self._counter(x)
            else:
                name = self._load(x)
            self.local[x, lanes] = name
        return name

    def _counter(self, x: int) -> str:
        region, first = self.g.regions[x], self.counters[x]
        if region.lanes == 1:
            return first
        steps = ", ".join(f"i64 {step}" for step in self._steps(region))
        return self._do(
            f"add {_type(INDEX, region.lanes)} {self._splat(first, INDEX, region.lanes)}, <{steps}>"
        )

    def _steps(self, region: Region) -> list[int]:
        """The iteration of each lane, from that of the first. Spare lanes repeat the last one."""
        if not region.is_spread:
            return [0] * region.lanes
        return [min(lane, region.length - 1) for lane in range(region.lanes)]

    def _compute(self, x: int) -> str:
        g, op, dtype, lanes = self.g, self.g.ops[x], self.g.dtypes[x], self.g.regions[x].lanes
        source = g.dtypes[g.args[x][0]]
        values = [self._value(y, lanes) for y in g.args[x]]
        kind, result = _type(source, lanes), _type(dtype, lanes)
        if op == "select":
            return self._do(
                f"select {kind} {values[0]}, {result} {values[1]}, {result} {values[2]}"
            )
        if op == "convert":
            return self._convert(values[0], source, dtype, lanes)
        operation = OPERATIONS[op]
        form = {"f": operation.floating, "i": operation.signed}.get(source.kind, operation.unsigned)
        if form is None:
            raise Unsupported(f"it applies `{op}` to {source}")
        if form.startswith("llvm."):
            return self._call(
                f"{form}.{_suffix(dtype, lanes)}", result, *((kind, value) for value in values)
            )
        if not form.startswith("@"):
            return self._do(f"{form} {kind} {', '.join(values)}")

        def libm(*scalars: str) -> str:
            # `cold` keeps the registers that a call clobbers from being saved on paths without one.
            function, scalar = form[1:] + "f" * (dtype.itemsize == 4), _type(dtype)
            return self._call(
                function, scalar, *((scalar, s) for s in scalars), attributes="cold nounwind"
            )

        if lanes == 1:
            return libm(*values)
        return self._pack(
            [libm(*(self._lane(v, dtype, lanes, lane) for v in values)) for lane in range(lanes)],
            dtype,
        )

    def _convert(self, value: str, source: np.dtype, target: np.dtype, lanes: int) -> str:
        before, after = _type(source, lanes), _type(target, lanes)
        sign, grows = (
            "s" if source.kind == "i" else "u",
            source == BOOL or source.itemsize < target.itemsize,
        )
        if before == after:
            return value
        if source.kind == "f" and target.kind != "f":
            function = f"llvm.fpto{'s' if target.kind == 'i' else 'u'}i.sat"
            return self._call(
                f"{function}.{_suffix(target, lanes)}.{_suffix(source, lanes)}",
                after,
                (before, value),
            )
        if source.kind == "f":
            instruction = "fpext" if grows else "fptrunc"
        elif target.kind == "f":
            instruction = f"{sign}itofp"
        else:
            instruction = {"s": "sext", "u": "zext"}[sign] if grows else "trunc"
        return self._do(f"{instruction} {before} {value} to {after}")

    # Memory.

    def _address(
        self, buffer: int, first: int, stride: int = 0, index: str = "0", writes: bool = False
    ) -> tuple[str, int]:
        """Of element `first + stride · index`, and how many lanes it has."""
        content, dtype = self.g.args[buffer], self.g.dtypes[buffer]
        if content.kind == "constant" and not writes:
            base, start, lanes = f"@table{buffer}", 0, 1
            if base not in self.local.maps[-1]:
                data = content.content.tobytes() + bytes(_ALIGNMENT)
                text = "\\" + data.hex("\\")
                self.globals[
                    f'{base} = private constant [{len(data)} x i8] c"{text}", align {_ALIGNMENT}'
                ] = None
                self.local.maps[-1][base] = base
        else:
            base, start, lanes = "%scratch", self.offset(buffer), self.g.regions[buffer].lanes
        slot = dtype.itemsize * lanes
        if stride and index != "0":
            key = (base, index, stride * slot)
            if key not in self.local:
                self.local[key] = self._do(
                    f"getelementptr i8, ptr {base}, i64 {self._do(f'mul i64 {index}, {stride * slot}')}"
                )
            base = self.local[key]
        return self._do(f"getelementptr i8, ptr {base}, i64 {start + first * slot}"), lanes

    def _read(self, address: str, dtype: np.dtype, lanes: int) -> str:
        value = self._do(f"load {_type(dtype, lanes, True)}, ptr {address}, align {dtype.itemsize}")
        return (
            self._do(f"trunc {_type(dtype, lanes, True)} {value} to {_type(dtype, lanes)}")
            if dtype == BOOL
            else value
        )

    def _write(self, value: str, address: str, dtype: np.dtype, lanes: int) -> None:
        if dtype == BOOL:
            value = self._do(f"zext {_type(dtype, lanes)} {value} to {_type(dtype, lanes, True)}")
        self.lines.append(
            f"store {_type(dtype, lanes, True)} {value}, ptr {address}, align {dtype.itemsize}"
        )

    def _element(self, buffer: int, first: int, stride: int, index: str, lanes: int) -> str:
        """At one index for all lanes."""
        address, own = self._address(buffer, first, stride, index)
        value = self._read(address, self.g.dtypes[buffer], own)
        return value if own == lanes else self._splat(value, self.g.dtypes[buffer], lanes)

    def _load(self, x: int) -> str:
        g, dtype, lanes = self.g, self.g.dtypes[x], self.g.regions[x].lanes
        buffer, first, stride, _, i = g.args[x]
        region = g.regions[i]
        if g.ops[i] == "counter" and region.is_spread:
            steps = self._steps(region)
            if stride == 1:
                vector = self._read(
                    self._address(buffer, first, 1, self.counters[i])[0], dtype, lanes
                )
                return self._shuffle(vector, dtype, steps)
            return self._pack(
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
            if (i, "lane", lane) not in self.local:
                self.local[i, "lane", lane] = self._lane(self._value(i, lanes), INDEX, lanes, lane)
            address, own = self._address(buffer, first, stride, self.local[i, "lane", lane])
            address = self._do(
                f"getelementptr i8, ptr {address}, i64 {lane * dtype.itemsize * (own > 1)}"
            )
            scalars.append(self._read(address, dtype, 1))
        return self._pack(scalars, dtype)

    def _transfer(self, buffer: int, place: int, step: int, ids: np.ndarray) -> None:
        """Copy evenly spaced ids."""
        lanes, first = self.g.regions[buffer].lanes, int(ids[0])

        def copy(index: str) -> None:
            if first < ELEMENT:
                value = self._value(first, lanes)
            else:
                stride = int(ids[-1] - first) // max(len(ids) - 1, 1)
                value = self._element(first // ELEMENT - 1, first % ELEMENT, stride, index, lanes)
            self._write(
                value,
                self._address(buffer, place, step, index, writes=True)[0],
                self.g.dtypes[buffer],
                lanes,
            )

        self._count(len(ids), copy, {})

    def _copy(self, source: int, target: int) -> None:
        address, lanes = self._address(source, 0)
        if lanes != self.g.regions[target].lanes:
            self._transfer(
                target, 0, 1, (source + 1) * ELEMENT + np.arange(self.g.args[source].size)
            )
            return
        self.globals["declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"] = None
        arguments = (
            f"ptr {self._address(target, 0)[0]}, ptr {address}, i64 {self._bytes(target)}, i1 0"
        )
        self.lines.append(f"call void @llvm.memcpy.p0.p0.i64({arguments})")

    # Control flow.

    def _statements(self, region: Region) -> None:
        g = self.g
        for x in self.schedule.statements[region]:
            op, args = g.ops[x], g.args[x]
            if op == "region":
                self._branch(args) if args.kind == "when" else self._loop(args)
            elif op == "buffer":
                for run in args.content if args.kind == "table" else ():
                    self._transfer(x, *run)
            elif op not in _ON_DEMAND:
                self.names[x] = self._compute(x)

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        self.local = self.local.new_child()
        yield
        self.local = self.local.parents

    def _count(
        self, trips: int, body: Callable[[str], Any], phis: dict[str, tuple[str, str]]
    ) -> None:
        """Run `body(trip)`. It gives the next values of `phis`, which are name → (type, first value)."""
        if trips == 1 and not phis:
            with self._scope():
                body("0")
            return
        trip = self._fresh("%i")

        def step() -> list[str]:
            following = body(trip) or []
            return [*following, self._do(f"add i64 {trip}, 1")]

        self._repeat(
            lambda: self._do(f"icmp ult i64 {trip}, {trips}"), step, {**phis, trip: ("i64", "0")}
        )

    def _repeat(
        self,
        holds: Callable[[], str],
        body: Callable[[], list[str]],
        phis: dict[str, tuple[str, str]],
    ) -> None:
        before, head, inside, after = self.block, *(self._fresh("b") for _ in range(3))
        self.lines.append(f"br label %{head}")
        self._label(head)
        slot = len(self.lines)
        self.lines.append("")
        self.lines.append(f"br i1 {holds()}, label %{inside}, label %{after}")
        self._label(inside)
        with self._scope():
            following = body()
        self.lines.append(f"br label %{head}")
        self.lines[slot] = "\n".join(
            f"{name} = phi {kind} [{first}, %{before}], [{then}, %{self.block}]"
            for (name, (kind, first)), then in zip(phis.items(), following, strict=True)
        )
        self._label(after)

    def _loop(self, region: Region) -> None:
        g, lanes, live = self.g, region.lanes, self.schedule.live
        carries = {x: ends for x, ends in region.carries.items() if x in live}
        buffers = [(x, g.args[x]) for x in region.buffers if x in live]
        self.names.update({x: f"%c{x}" for x in carries})
        phis = {
            f"%c{x}": (_type(g.dtypes[x], lanes), self._value(first, lanes))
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
                    self._write(value, address, g.dtypes[x], lanes)
            following = [self._value(then, lanes) for _, then in carries.values()]
            for x, buffer in buffers:
                if buffer.kind == "carry":
                    self._copy(buffer.content[1], x)
            return following

        if region.kind == "for":
            self._count(
                -(-region.length // lanes) if region.is_spread else region.length, body, phis
            )
        else:
            self._repeat(lambda: self._any(self.names[region.control], lanes), body, phis)
        self.names.update({x: self.names[inner] for x, inner in self._results(region)})

    def _iteration(self, region: Region, trip: str) -> str:
        if region.is_spread and trip != "0":  # the last vector overlaps the one before
            first, limit = (
                self._do(f"mul i64 {trip}, {region.lanes}"),
                str(region.length - region.lanes),
            )
            return self._call("llvm.umin.i64", "i64", ("i64", first), ("i64", limit))
        return self._do(f"sub i64 {region.length - 1}, {trip}") if region.reverse else trip

    def _branch(self, region: Region) -> None:
        g, lanes, results = self.g, region.lanes, self._results(region)
        taken = self._any(self._value(region.control, lanes), lanes)
        before, inside, after = self.block, self._fresh("b"), self._fresh("b")
        self.lines.append(f"br i1 {taken}, label %{inside}, label %{after}")
        self._label(inside)
        with self._scope():
            self._statements(region)
            values = [self._value(inner, lanes) for _, inner in results]
        self.lines.append(f"br label %{after}")
        end = self.block
        self._label(after)
        for (x, _), value in zip(results, values, strict=True):
            self.names[x] = self._do(
                f"phi {_type(g.dtypes[x], lanes)} [zeroinitializer, %{before}], [{value}, %{end}]"
            )

    def _results(self, region: Region) -> list[tuple[int, int]]:
        """The nodes by which the parent reads a region's values, each with the node inside."""
        g = self.g
        found = (
            (g.memo.get(("result", (inner, region), g.dtypes[inner])), inner)
            for inner in region.carries
        )
        return [(x, inner) for x, inner in found if x in self.schedule.live]
