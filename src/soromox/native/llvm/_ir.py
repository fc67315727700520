"""LLVM's textual IR: types, instructions on scalars or vectors of lanes, and loops."""

import contextlib
import functools
import hashlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from soromox.native.graph._graph import BOOL, INDEX
from soromox.native.graph._operations import OPERATIONS, Unsupported

__all__ = ["Function", "Writer", "literal", "type_name"]

Variables = dict[str, tuple[str, str]]  # of a loop: name → (type, first value)
# LLVM's schedulers compare all loads and stores of a block with each other. Empty barriers in a
# long block bound that work, and make no machine code. These are counts of instructions.
_BEFORE_BARRIERS, _BETWEEN_BARRIERS = 1500, 500


@functools.cache
def type_name(dtype: np.dtype, lanes: int = 1, in_memory: bool = False) -> str:
    if dtype.kind == "f":
        scalar = "double" if dtype.itemsize == 8 else "float"
    else:
        scalar = "i1" if dtype == BOOL and not in_memory else f"i{8 * dtype.itemsize}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def _suffix(dtype: np.dtype, lanes: int) -> str:
    """Of an overloaded intrinsic."""
    scalar = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_name(dtype)
    return scalar if lanes == 1 else f"v{lanes}{scalar}"


def literal(value: Any, dtype: np.dtype) -> str:
    return "0x" + struct.pack(">d", value).hex() if dtype.kind == "f" else str(int(value))


class Function(NamedTuple):
    """One that gives no value."""

    signature: str  # its name and its parameters
    body: str
    globals: tuple[str, ...]  # the declarations and the tables that it needs

    def module(self, linkage: str, attributes: str) -> str:
        """Its definition, after all that it needs."""
        head = f"define {linkage} void {self.signature} {attributes} {{"
        return "\n".join([*self.globals, head, self.body, "}"])


class Writer:
    """The body of one function. A method that makes a value gives its name.

    A GPU's memory is in an address space of its own, and its code has no C library to call.
    """

    def __init__(self, address_space: int = 0, has_c_library: bool = True) -> None:
        self.space = f" addrspace({address_space})" if address_space else ""
        self.pointer = "ptr" + self.space
        self.has_c_library = has_c_library
        self.lines: list[str] = []
        self.globals: dict[str, None] = {}  # an ordered set of declarations and tables
        self.serial = 0
        self.block = "entry"
        self.next_barrier = _BEFORE_BARRIERS  # the line from which the next one is due
        # A value that is made on demand can be reused only within the scope that made it.
        self.known: dict[Any, str] = {}

    def function(self, signature: str, prologue: Sequence[str] = ()) -> Function:
        body = "\n".join(["entry:", *prologue, *self.lines, "ret void"])
        return Function(signature, body, tuple(self.globals))

    def table(self, data: bytes, alignment: int) -> str:
        """A pointer to constant data. Its name is a hash of that."""
        name = "@table_" + hashlib.sha256(data).hexdigest()[:32]
        content = f'[{len(data)} x i8] c"\\' + data.hex("\\") + '"'
        self.globals[f"{name} = private{self.space} constant {content}, align {alignment}"] = None
        return name

    def run(self, function: str, arguments: Sequence[str]) -> None:
        """Call another function of the kernel. Each argument is a type and a name."""
        types = ", ".join(argument.rsplit(" ", 1)[0] for argument in arguments)
        self.globals[f"declare dso_local void @{function}({types}) nounwind"] = None
        self.lines.append(f"call void @{function}({', '.join(arguments)})")

    def fresh(self, prefix: str) -> str:
        self.serial += 1
        return f"{prefix}{self.serial}"

    def do(self, instruction: str) -> str:
        self.serial += 1
        self.lines.append(f"%t{self.serial} = {instruction}")
        return f"%t{self.serial}"

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        self.block, self.next_barrier = name, len(self.lines) + _BEFORE_BARRIERS

    def jump(self, label: str) -> str:
        """End the current block, and give its name."""
        self.lines.append(f"br label %{label}")
        return self.block

    def branch(self, condition: str, yes: str, no: str) -> None:
        self.lines.append(f"br i1 {condition}, label %{yes}, label %{no}")

    def call(self, function: str, result: str, *args: tuple[str, str], attributes: str = "") -> str:
        """Each argument is a type and a value."""
        types = ", ".join(kind for kind, _ in args)
        self.globals[f"declare {result} @{function}({types}) {attributes}"] = None
        return self.do(f"call {result} @{function}({', '.join(map(' '.join, args))})")

    def pack(self, scalars: Sequence[str], dtype: np.dtype) -> str:
        vector, kind = "poison", type_name(dtype, len(scalars))
        for lane, scalar in enumerate(scalars):
            vector = self.do(
                f"insertelement {kind} {vector}, {type_name(dtype)} {scalar}, i32 {lane}"
            )
        return vector

    def splat(self, scalar: str, dtype: np.dtype, lanes: int) -> str:
        kind = type_name(dtype, lanes)
        first = self.do(f"insertelement {kind} poison, {type_name(dtype)} {scalar}, i32 0")
        return self.shuffle(first, dtype, [0] * lanes)

    def shuffle(
        self, vector: str, dtype: np.dtype, picks: Sequence[int], fill: str = "poison"
    ) -> str:
        kind, mask = type_name(dtype, len(picks)), ", ".join(f"i32 {pick}" for pick in picks)
        return self.do(
            f"shufflevector {kind} {vector}, {kind} {fill}, <{len(picks)} x i32> <{mask}>"
        )

    def lane(self, vector: str, dtype: np.dtype, lanes: int, lane: int) -> str:
        return self.do(f"extractelement {type_name(dtype, lanes)} {vector}, i32 {lane}")

    def any_lane(self, predicate: str, lanes: int) -> str:
        if lanes == 1:
            return predicate
        bits = self.do(f"bitcast <{lanes} x i1> {predicate} to i{lanes}")
        return self.do(f"icmp ne i{lanes} {bits}, 0")

    def operate(
        self, op: str, values: Sequence[str], source: np.dtype, dtype: np.dtype, lanes: int
    ) -> str:
        """`source` is the type of the first value, and `dtype` that of the result."""
        kind, result = type_name(source, lanes), type_name(dtype, lanes)
        if op == "select":
            return self.do(f"select {kind} {values[0]}, {result} {values[1]}, {result} {values[2]}")
        if op == "convert":
            return self._convert(values[0], source, dtype, lanes)
        if op == "bitcast":
            return self.do(f"bitcast {kind} {values[0]} to {result}")
        operation = OPERATIONS[op]
        form = {"f": operation.floating, "i": operation.signed}.get(source.kind, operation.unsigned)
        if form is None:
            raise Unsupported(f"it applies `{op}` to {source}")
        if form.startswith("llvm."):
            return self.call(
                f"{form}.{_suffix(dtype, lanes)}", result, *((kind, value) for value in values)
            )
        if not form.startswith("@"):
            return self.do(f"{form} {kind} {', '.join(values)}")
        if not self.has_c_library:
            raise Unsupported(f"it uses `{op}`, which only the CPU's C library has")

        def libm(*scalars: str) -> str:
            # `cold` keeps the registers that a call clobbers from being saved on paths without one.
            function, scalar = form[1:] + "f" * (dtype.itemsize == 4), type_name(dtype)
            return self.call(
                function, scalar, *((scalar, s) for s in scalars), attributes="cold nounwind"
            )

        if lanes == 1:
            return libm(*values)
        return self.pack(
            [libm(*(self.lane(v, dtype, lanes, lane) for v in values)) for lane in range(lanes)],
            dtype,
        )

    def _convert(self, value: str, source: np.dtype, target: np.dtype, lanes: int) -> str:
        before, after = type_name(source, lanes), type_name(target, lanes)
        sign = "s" if source.kind == "i" else "u"
        grows = source == BOOL or source.itemsize < target.itemsize
        if before == after:
            return value
        if source.kind == "f" and target.kind != "f":
            function = f"llvm.fpto{'s' if target.kind == 'i' else 'u'}i.sat"
            return self.call(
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
        return self.do(f"{instruction} {before} {value} to {after}")

    def read(self, address: str, dtype: np.dtype, lanes: int, is_volatile: bool = False) -> str:
        stored = type_name(dtype, lanes, in_memory=True)
        load = "load volatile" if is_volatile else "load"
        value = self.do(f"{load} {stored}, {self.pointer} {address}, align {dtype.itemsize}")
        if dtype == BOOL:
            return self.do(f"trunc {stored} {value} to {type_name(dtype, lanes)}")
        return value

    def write(self, value: str, address: str, dtype: np.dtype, lanes: int) -> None:
        stored, alignment = type_name(dtype, lanes, in_memory=True), dtype.itemsize
        if dtype == BOOL:
            value = self.do(f"zext {type_name(dtype, lanes)} {value} to {stored}")
        self.lines.append(f"store {stored} {value}, {self.pointer} {address}, align {alignment}")
        if self.has_c_library and len(self.lines) > self.next_barrier:
            self.lines.append('call void asm sideeffect "", "~{memory}"()')
            self.next_barrier = len(self.lines) + _BETWEEN_BARRIERS

    def post(self, number: str) -> None:
        """Write a double to the runtime's gauge, which another thread reads."""
        self.globals["@soromox_gauge = external global double"] = None
        self.lines.append(f"store atomic double {number}, ptr @soromox_gauge monotonic, align 8")

    def update(
        self, address: str, value: str, dtype: np.dtype, lanes: int, adds: bool, mask: str | None
    ) -> None:
        """Write a value or add it, in the lanes of the mask; by default in all.

        LLVM would turn a load, a choice and a store into a masked store, which takes AMD's
        processors ten times as long as those three. A volatile load keeps them apart.
        """
        if adds or mask:
            old = self.read(address, dtype, lanes, is_volatile=mask is not None)
        if adds:
            value = self.operate("add", [old, value], dtype, dtype, lanes)
        if mask:
            value = self.operate("select", [mask, value, old], BOOL, dtype, lanes)
        self.write(value, address, dtype, lanes)

    def offset(self, address: str, distance: int | str) -> str:
        """The address that many bytes further."""
        return self.do(f"getelementptr i8, {self.pointer} {address}, i64 {distance}")

    def copy(self, source: str, target: str, size: int) -> None:
        self.globals["declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"] = None
        self.lines.append(
            f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {size}, i1 0)"
        )

    def clear(self, address: str, size: int) -> None:
        self.globals["declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"] = None
        self.lines.append(f"call void @llvm.memset.p0.i64(ptr {address}, i8 0, i64 {size}, i1 0)")

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        count = len(self.known)
        yield
        while len(self.known) > count:
            self.known.popitem()

    @contextlib.contextmanager
    def only_if(self, condition: str) -> Iterator[None]:
        inside, after = self.fresh("b"), self.fresh("b")
        self.branch(condition, inside, after)
        self.label(inside)
        with self.scope():
            yield
        self.jump(after)
        self.label(after)

    def for_loop(self, trips: int | str, body: Callable[[str], Any], variables: Variables) -> None:
        """Run `body(trip)` that many times. It gives the next values of the variables."""
        if trips == 1 and not variables:
            with self.scope():
                body("0")
            return
        trip = self.fresh("%i")

        def step() -> list[str]:
            next_values = body(trip) or []
            return [*next_values, self.do(f"add i64 {trip}, 1")]

        continues = lambda: self.do(f"icmp ult i64 {trip}, {trips}")
        self.while_loop(continues, step, {**variables, trip: ("i64", "0")})

    def for_each_index(
        self, indices: str, mask: str, lanes: int, body: Callable, variables: Variables
    ) -> None:
        """Run `body(index, the lanes that have it)` once for each index that the mask's lanes have.

        It gives the next values of the variables.
        """
        flags, bits, left = type_name(BOOL, lanes), f"i{lanes}", self.fresh("%m")
        all_bits = self.do(f"bitcast {flags} {mask} to {bits}")

        def step() -> list[str]:
            wide = self.do(f"zext {bits} {left} to i64")
            lane = self.call("llvm.cttz.i64", "i64", ("i64", wide), ("i1", "true"))
            index = self.do(f"extractelement {type_name(INDEX, lanes)} {indices}, i64 {lane}")
            same = self.operate(
                "eq", [indices, self.splat(index, INDEX, lanes)], INDEX, BOOL, lanes
            )
            same = self.do(f"and {flags} {same}, {mask}")
            next_values = body(index, same) or []
            done = self.do(f"bitcast {flags} {same} to {bits}")
            return [*next_values, self.do(f"xor {bits} {left}, {done}")]

        continues = lambda: self.do(f"icmp ne {bits} {left}, 0")
        self.while_loop(continues, step, {**variables, left: (bits, all_bits)})

    def while_loop(
        self, continues: Callable[[], str], body: Callable[[], list[str]], variables: Variables
    ) -> None:
        """Run `body`, which gives the next values of the variables, as long as `continues`."""
        head, inside, after = (self.fresh("b") for _ in range(3))
        before = self.jump(head)
        self.label(head)
        # The variables come first in the head, but their next values are not known yet.
        reserved_line = len(self.lines)
        self.lines.append("")
        self.branch(continues(), inside, after)
        self.label(inside)
        with self.scope():
            next_values = body()
        end = self.jump(head)
        self.lines[reserved_line] = "\n".join(
            f"{name} = phi {kind} [{first}, %{before}], [{following}, %{end}]"
            for (name, (kind, first)), following in zip(variables.items(), next_values, strict=True)
        )
        self.label(after)
