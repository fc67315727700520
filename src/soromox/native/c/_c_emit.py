"""Write a jaxpr as a function in C99: the graph and the schedule of a kernel, without lanes.

Node 12 becomes the variable `v12`, or the array `b12` if it is a buffer. An array that is too large
for the stack is `w_->b12`, in work memory that the caller owns. No array that changes is static.
"""

import contextlib
import textwrap
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from jax.extend.core import ClosedJaxpr

from soromox.native.c._c_expressions import c_type, expression, literal
from soromox.native.graph._bindings import dtype_of
from soromox.native.graph._graph import Graph, Ids, Region, buffer_of, is_element, position_of
from soromox.native.graph._memory import spacing_of
from soromox.native.graph._schedule import NOT_STATEMENTS, Schedule
from soromox.native.graph._scratch import rounded_up
from soromox.native.graph._translation import translate

__all__ = ["CFunction", "c_function"]

_MOST_STACK = 256 * 2**10  # bytes of arrays; this is half of a thread's stack on macOS
_ALIGNMENT = 8  # bytes, of the widest type


class CFunction(NamedTuple):
    """It returns 0, or 1 if a result is NaN. Its body needs math.h, stdint.h and string.h.

    Attributes:
        parameters: The declarations of its arguments and results.
        stack: The bytes that its arrays take on the stack.
        work: The bytes that they take besides. Unless that is zero, the body needs a `void *work`
            that points to as many, aligned for a double. Their content does not matter.
    """

    parameters: list[str]
    body: str
    stack: int
    work: int


def c_function(jaxpr: ClosedJaxpr, arguments: Sequence[str], results: Sequence[str]) -> CFunction:
    """Arrays are flat and row-major, and a scalar argument goes by value. Raises `Unsupported`.

    All arguments are read before any result is written, so the two may share their memory.
    """
    g = Graph(lanes=1, width=1)
    schedule, inputs, outputs = translate(g, jaxpr)

    def emitted(in_work: Collection[int]) -> _Emitter:
        emitter = _Emitter(schedule, in_work)
        for argument, buffer, aval in zip(arguments, inputs, jaxpr.in_avals, strict=True):
            emitter.read(argument, buffer, by_value=not aval.ndim)
        emitter.statements(g.root)
        emitter.line("int failed_ = 0;")
        for result, output in zip(results, outputs, strict=True):
            emitter.write(result, output)
        emitter.line("return failed_;")
        return emitter

    # Only the written lines tell which arrays there are. The smallest stay on the stack.
    emitter = emitted(())
    stack, work, in_work = 0, 0, set()
    for size, buffer in sorted(emitter.sizes()):
        if stack + size <= _MOST_STACK:
            stack += size
        else:
            work += rounded_up(size, _ALIGNMENT)
            in_work.add(buffer)
    if in_work:
        emitter = emitted(in_work)

    parameters = [
        f"const {_array(name, aval)}" if aval.ndim else f"{c_type(dtype_of(aval))} {name}"
        for name, aval in zip(arguments, jaxpr.in_avals, strict=True)
    ]
    parameters += map(_array, results, jaxpr.out_avals)
    return CFunction(parameters, "\n".join([*emitter.declarations(), *emitter.lines]), stack, work)


def _array(name: str, aval: Any) -> str:
    kind = c_type(dtype_of(aval))
    return f"{kind} {name}[{aval.size}]" if aval.size else f"{kind} *{name}"


class _Emitter:
    def __init__(self, schedule: Schedule, in_work: Collection[int]) -> None:
        self.schedule, self.g, self.in_work = schedule, schedule.graph, in_work
        self.lines: list[str] = []
        self.depth = 1
        self.buffers: set[int] = set()  # those that the lines name

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(head + " {")
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")

    # The function's boundary.

    def read(self, argument: str, buffer: int, by_value: bool) -> None:
        if buffer not in self.schedule.live:
            self.line(f"(void){argument};")
        elif by_value:
            self.line(f"{self._element(buffer, 0)} = {argument};")
        else:
            self.line(f"memcpy({self._array(buffer)}, {argument}, {self._bytes(buffer)});")

    def write(self, result: str, buffer: int) -> None:
        if self.g.args[buffer].size == 0:
            self.line(f"(void){result};")
            return
        array, size = self._array(buffer), self.g.args[buffer].size
        self.line(f"memcpy({result}, {array}, {self._bytes(buffer)});")
        if self.g.dtypes[buffer].kind == "f":
            self.line(f"for (int k_ = 0; k_ < {size}; k_++) failed_ |= isnan({array}[k_]) != 0;")

    def sizes(self) -> list[tuple[int, int]]:
        """The bytes and the buffer of each array that is written to."""
        return [(self._bytes(x), x) for x in self.buffers if self.g.args[x].kind != "constant"]

    def declarations(self) -> Iterator[str]:
        """Of all arrays. One that a skipped branch leaves unwritten may be read, so it is zero."""
        g = self.g
        escaping = {
            g.origin(x)
            for x in self.schedule.live
            if g.ops[x] == "buffer" and g.args[x].writer and g.args[x].writer.kind == "when"
        }
        zeroed = escaping.union(g.stacks.values())
        declared = lambda x: f"{c_type(g.dtypes[x])} b{x}[{g.args[x].size}]"
        if self.in_work:
            yield "  struct {"
            yield from (f"    {declared(x)};" for x in sorted(self.in_work))
            yield "  } *const w_ = work;"
        for x in sorted(self.buffers):
            buffer, dtype = g.args[x], g.dtypes[x]
            if buffer.kind == "constant":
                numbers = ", ".join(literal(value, dtype) for value in buffer.content.tolist())
                table = f"static const {declared(x)} = {{{numbers}}};"
                yield from textwrap.wrap(table, 100, initial_indent="  ", subsequent_indent="    ",
                                         break_on_hyphens=False)  # fmt: skip
            elif x not in self.in_work:
                yield f"  {declared(x)}{' = {0}' * (x in zeroed)};"
            elif x in zeroed:
                yield f"  memset(w_->b{x}, 0, {self._bytes(x)});"

    # Values and memory.

    def _value(self, x: int) -> str:
        g, op = self.g, self.g.ops[x]
        if op == "constant":
            number = literal(g.values[x], g.dtypes[x])
            return f"({number})" if number.startswith("-") else number
        if op == "pin":
            return self._value(g.args[x][0])
        if op == "load":
            buffer, first, stride, _, index = g.args[x]
            if index in g.values:
                return self._element(buffer, first + stride * g.values[index])
            return self._element(buffer, first, stride, self._value(index))
        is_final_carry = op == "result" and g.args[x][1].kind != "when"
        return f"v{g.args[x][0] if is_final_carry else x}"

    def _array(self, buffer: int) -> str:
        self.buffers.add(owner := self.g.origin(buffer))
        return f"w_->b{owner}" if owner in self.in_work else f"b{owner}"

    def _bytes(self, buffer: int) -> int:
        return self.g.args[buffer].size * self.g.dtypes[buffer].itemsize

    def _element(self, buffer: int, first: int, stride: int = 0, index: str = "") -> str:
        """Element `first + stride · index`."""
        step = index if stride == 1 else f"{stride} * {index}"
        place = f"{first} + {step}" if first and stride else step if stride else first
        return f"{self._array(buffer)}[{place}]"

    def _define(self, name: str, x: int, value: str, qualifier: str = "const ") -> None:
        self.line(f"{qualifier}{c_type(self.g.dtypes[x])} {name} = {value};")

    def _store(self, buffer: int, position: int, step: int, ids: Ids) -> None:
        """Write evenly spaced ids to the elements `position`, `position + step` and so on."""
        first, count = int(ids[0]), len(ids)
        if is_element(first):
            value = self._element(buffer_of(first), position_of(first), spacing_of(ids), "k_")
        else:
            value = self._value(first)
        if count == 1:
            self.line(f"{self._element(buffer, position)} = {value};")
        else:
            target = self._element(buffer, position, step, "k_")
            self.line(f"for (int k_ = 0; k_ < {count}; k_++) {target} = {value};")

    def _copy(self, source: int, target: int) -> None:
        self.line(f"memcpy({self._array(target)}, {self._array(source)}, {self._bytes(source)});")

    def _row_of(self, stack: int, index: int, like: int) -> str:
        return "&" + self._element(stack, 0, self.g.args[like].size, self._value(index))

    # Control flow.

    def statements(self, region: Region) -> None:
        g = self.g
        for x in self.schedule.statements[region]:
            op, args = g.ops[x], g.args[x]
            if op == "region":
                self._branch(args) if args.kind == "when" else self._loop(args)
            elif op == "push":
                size, stack, index, row = args
                top = self._row_of(stack, index, row)
                guard = f"if ({self._value(index)} >= 0) " * (g.args[stack].kind == "table")
                self.line(f"{guard}memcpy({top}, {self._array(row)}, {self._bytes(row)});")
                self._define(f"v{x}", x, self._value(size))
            elif op == "buffer" and args.kind == "top":
                top = self._row_of(args.content[0], args.content[1], x)
                self.line(f"memcpy({self._array(x)}, {top}, {self._bytes(x)});")
            elif op == "buffer":
                for run in args.content if args.kind == "gathered" else ():
                    self._store(x, *run)
            elif op not in NOT_STATEMENTS:
                values = list(map(self._value, args))
                self._define(f"v{x}", x, expression(op, values, g.dtypes[args[0]], g.dtypes[x]))

    def _loop(self, region: Region) -> None:
        g, live, control = self.g, self.schedule.live, f"v{region.control}"
        carries = {x: ends for x, ends in region.carries.items() if x in live}
        buffers = {x: g.args[x] for x in region.buffers if x in live}
        carried = {x: buffer.content for x, buffer in buffers.items() if buffer.kind == "carry"}
        for x, (first, _) in carries.items():
            self._define(f"v{x}", x, self._value(first), qualifier="")
        for x, (first, _) in carried.items():
            self._copy(first, x)
        for x in [x for x, buffer in buffers.items() if buffer.adds]:
            self.line(f"memset({self._array(x)}, 0, {self._bytes(x)});")
        if region.counter >= 0:
            head = f"for (int64_t v{region.counter} = 0; {control}; v{region.counter}++)"
        elif region.kind == "while":
            head = f"while ({control})"
        elif region.reverse:
            head = f"for (int64_t {control} = {region.length - 1}; {control} >= 0; {control}--)"
        else:
            head = f"for (int64_t {control} = 0; {control} < {region.length}; {control}++)"
        with self.block(head):
            self.statements(region)
            for x, buffer in buffers.items():
                if buffer.index is None:
                    self._write_row(x, control)
                    continue
                row, rows = self._value(buffer.index), buffer.size // buffer.strides[0]
                with self.block(f"if ({row} >= 0 && {row} < {rows})"):
                    self._write_row(x, row)
            # One carry's next value may be another carry, so all are read before any is changed.
            for x, (_, following) in carries.items():
                self._define(f"n{x}", x, self._value(following))
            for x, (_, following) in carried.items():
                self._copy(following, x)
            for x in carries:
                self.line(f"v{x} = n{x};")

    def _write_row(self, table: int, row: str) -> None:
        buffer = self.g.args[table]
        for k in sorted(self.schedule.columns[table]):
            target = self._element(table, k * buffer.strides[1], buffer.strides[0], row)
            self.line(f"{target} {'+=' if buffer.adds else '='} {self._value(buffer.content[k])};")

    def _branch(self, region: Region) -> None:
        results = self.schedule.results(region)
        for x, _ in results:
            self._define(f"v{x}", x, "0", qualifier="")
        with self.block(f"if ({self._value(region.control)})"):
            self.statements(region)
            for x, inner in results:
                self.line(f"v{x} = {self._value(inner)};")
        if cleared := sorted(self.schedule.live.intersection(region.buffers)):
            with self.block("else"):
                for buffer in cleared:
                    self.line(f"memset({self._array(buffer)}, 0, {self._bytes(buffer)});")
