"""LLVM's textual IR: types, instructions on scalars or vectors of lanes, and loops."""

import collections
import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from soromox.native._graph import BOOL
from soromox.native._operations import OPERATIONS, Unsupported

__all__ = ["Writer", "literal", "type_name"]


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


class Writer:
    """The body of one function. A method that makes a value gives its name."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.globals: dict[str, None] = {}
        self.serial = 0
        self.block = "entry"
        # Values made on demand are known only in the block that made them, and those it dominates.
        self.local: collections.ChainMap = collections.ChainMap()

    def fresh(self, prefix: str) -> str:
        self.serial += 1
        return f"{prefix}{self.serial}"

    def do(self, instruction: str) -> str:
        name = self.fresh("%t")
        self.lines.append(f"{name} = {instruction}")
        return name

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        self.block = name

    def call(self, function: str, result: str, *args: tuple[str, str], attributes: str = "") -> str:
        self.globals[
            f"declare {result} @{function}({', '.join(kind for kind, _ in args)}) {attributes}"
        ] = None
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
        return self.do(
            f"icmp ne i{lanes} {self.do(f'bitcast <{lanes} x i1> {predicate} to i{lanes}')}, 0"
        )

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
        sign, grows = (
            "s" if source.kind == "i" else "u",
            source == BOOL or source.itemsize < target.itemsize,
        )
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

    def read(self, address: str, dtype: np.dtype, lanes: int) -> str:
        value = self.do(
            f"load {type_name(dtype, lanes, True)}, ptr {address}, align {dtype.itemsize}"
        )
        return (
            self.do(f"trunc {type_name(dtype, lanes, True)} {value} to {type_name(dtype, lanes)}")
            if dtype == BOOL
            else value
        )

    def write(self, value: str, address: str, dtype: np.dtype, lanes: int) -> None:
        if dtype == BOOL:
            value = self.do(
                f"zext {type_name(dtype, lanes)} {value} to {type_name(dtype, lanes, True)}"
            )
        self.lines.append(
            f"store {type_name(dtype, lanes, True)} {value}, ptr {address}, align {dtype.itemsize}"
        )

    def offset(self, address: str, distance: int | str) -> str:
        """The address that many bytes further."""
        return self.do(f"getelementptr i8, ptr {address}, i64 {distance}")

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
        self.local = self.local.new_child()
        yield
        self.local = self.local.parents

    def count(
        self, trips: int, body: Callable[[str], Any], phis: dict[str, tuple[str, str]]
    ) -> None:
        """Run `body(trip)`, which gives the next values of `phis`: name → (type, first value)."""
        if trips == 1 and not phis:
            with self.scope():
                body("0")
            return
        trip = self.fresh("%i")

        def step() -> list[str]:
            following = body(trip) or []
            return [*following, self.do(f"add i64 {trip}, 1")]

        self.repeat(
            lambda: self.do(f"icmp ult i64 {trip}, {trips}"), step, {**phis, trip: ("i64", "0")}
        )

    def repeat(
        self,
        holds: Callable[[], str],
        body: Callable[[], list[str]],
        phis: dict[str, tuple[str, str]],
    ) -> None:
        before, head, inside, after = self.block, *(self.fresh("b") for _ in range(3))
        self.lines.append(f"br label %{head}")
        self.label(head)
        slot = len(self.lines)
        self.lines.append("")
        self.lines.append(f"br i1 {holds()}, label %{inside}, label %{after}")
        self.label(inside)
        with self.scope():
            following = body()
        self.lines.append(f"br label %{head}")
        self.lines[slot] = "\n".join(
            f"{name} = phi {kind} [{first}, %{before}], [{then}, %{self.block}]"
            for (name, (kind, first)), then in zip(phis.items(), following, strict=True)
        )
        self.label(after)
