"""A graph of scalar operations, in nested regions.

A JAX array becomes a NumPy array of *ids*. An id names a node, or an element of a buffer, which
costs nothing until something reads it. Equal nodes are one node, constants fold, and each node
lives in the outermost region that knows its operands, so what a loop does not change leaves it.

A node has an operation and arguments. Those of `OPERATIONS`, and "select", "convert" and "bitcast",
have their operands as arguments. The others are these:

    operation   arguments                           value
    constant    its text                            the number in `Graph.values`
    buffer      a `Buffer`                          none; it is memory
    load        buffer, first, stride, count, index element `first + stride · index` of the buffer
    region      a `Region`                          none; the loop or the branch runs here
    counter                                         the number of a loop's iteration
    carry                                           one that a loop hands to its next iteration
    result      a node, its region                  that node after its loop or branch has ended
    pin         a node, a branch                    that node, under a name inside the branch
    pack        a counter, scalars                  a vector with one of the scalars in each lane
    shuffle     a vector, picks                     the picked lanes of the vector
    merge       two vectors, picks                  the picked lanes of both; zero for a pick of −1
    stack                                           none; it stands for the rows of a `Stack`
    push        size, memory, index, row            the size, once the row is stored at the index
    post        a condition, a number               that condition, once the number is in the gauge
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from soromox.native.graph._operations import OPERATIONS, Unsupported

__all__ = [
    "BOOL",
    "INDEX",
    "Buffer",
    "Graph",
    "Ids",
    "Region",
    "Run",
    "buffer_of",
    "first_element",
    "is_element",
    "position_of",
]

Ids = np.ndarray
BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)
_ELEMENT = 1 << 32  # Element i of the buffer with node id b has the id (b + 1) · _ELEMENT + i.
_NODE_LIMIT = 600_000  # LLVM takes minutes for that many


# These work on one id, and on arrays of ids.


def is_element(x: Any) -> Any:
    """Whether the id names an element of a buffer, and not a node."""
    return x >= _ELEMENT


def buffer_of(element: Any) -> Any:
    return element // _ELEMENT - 1


def position_of(element: Any) -> Any:
    """Within its buffer."""
    return element % _ELEMENT


def first_element(buffer: int) -> int:
    return (buffer + 1) * _ELEMENT


@dataclasses.dataclass(eq=False)
class Region:
    """Code that runs once ("root"), `length` times ("for"), or "while" or "when" a predicate holds.

    Each value in it is a vector of `lanes`. Those are the members of a batch, or the iterations of
    a *spread* loop, which computes several of its iterations at once.
    """

    kind: str
    parent: "Region | None"
    lanes: int
    length: int = 1
    reverse: bool = False
    control: int = -1  # the counter or the predicate
    counter: int = -1  # of a while loop over a list
    node: int = -1  # its place in the parent
    # Values handed from one iteration to the next: node → (first, next).
    carries: dict[int, tuple[int, int]] = dataclasses.field(default_factory=dict)
    # The buffers that it writes: a loop's stacked outputs and its carries that are too large for
    # registers, or those results of a branch that it clears when it is skipped.
    buffers: list[int] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.depth: int = 0 if self.parent is None else self.parent.depth + 1
        self.is_spread: bool = self.parent is not None and self.lanes != self.parent.lanes


class Run(NamedTuple):
    """Ids that go to the elements `position`, `position + step` and so on of a buffer."""

    position: int
    step: int
    ids: Ids


@dataclasses.dataclass(eq=False)
class Buffer:
    """Memory. Its kind says what fills it, and what its `content` is.

    - "argument" is filled before the kernel starts. It has no content.
    - "plain" is filled by the emitter, as a stack is. It has no content either.
    - "constant" holds the numbers that are its content.
    - "gathered" is filled from other nodes and buffers. Its content is a list of `Run`.
    - "stacked" gets one row in each iteration of a loop. Its content is the nodes of a row.
    - "carry" is handed from one iteration of a loop to the next. Its content is the buffer of the
      first value and that of the next value.
    - "alias" is a second name, in another region, for the buffer that is its content.
    - "table" is the memory of a `ResultTable`. Its alias has the last push as its `index`.
    - "top" is a copy of one row of a `Stack`. Its content is the stack's memory and the index.
    """

    kind: str
    size: int
    content: Any = None
    writer: Region | None = None  # the loop or the branch that has to run for it to be filled
    strides: tuple[int, int] = (0, 0)  # of a stacked one: between its rows, and between its columns
    # In a loop over a list: the node that chooses the row, and whether the row is added to.
    index: int | None = None
    adds: bool = False


class Graph:
    """`lanes` is the number of members that the root computes at once.

    `width` is the number of lanes in the machine's vectors, which a spread loop may fill.
    """

    def __init__(
        self, lanes: int, width: int, substitutes: Mapping[str, Callable] | None = None
    ) -> None:
        # For operations on floats that the target lacks: (graph, *operands) → the result's node.
        self.substitutes = substitutes or {}
        self.root = Region("root", None, lanes)
        self.width = width
        self.posts = False  # whether its kernel writes to the gauge of `_gauge`
        # These four lists have one entry for each node.
        self.ops: list[str] = []
        self.args: list[Any] = []
        self.dtypes: list[np.dtype] = []
        self.regions: list[Region] = []
        self.values: dict[int, Any] = {}  # of the constants
        self.memo: dict[Any, Any] = {}  # what has been built, by a description of it
        self.dropped: set[int] = set()  # ids that were folded away, as x is in 0 · x and in x − x
        self.stacks: dict[int, int | None] = {}  # the buffer of each `Stack`, once it is used
        self.saves_memory = False  # whether it takes the ways of `_short_loops`
        # By buffer: from the arguments of a load to a node with the same value, or to None.
        self.recomputed: dict[int, Callable[..., int | None]] = {}
        self._loads: dict[int, int] = {}  # the node of each element that has been read

    def new(self, op: str, args: Any, dtype: np.dtype, region: Region) -> int:
        if len(self.ops) > _NODE_LIMIT:
            raise Unsupported(f"it has more than {_NODE_LIMIT} scalar operations")
        self.ops.append(op)
        self.args.append(args)
        self.dtypes.append(dtype)
        self.regions.append(region)
        return len(self.ops) - 1

    def shared(self, op: str, args: tuple, dtype: np.dtype, region: Region) -> int:
        """The node with this operation and these arguments. It is new only if there is none."""
        key = (op, args, dtype)
        node = self.memo.get(key)
        if node is None:
            node = self.memo[key] = self.new(op, args, dtype, region)
        return node

    def constant(self, value: Any, dtype: np.dtype) -> int:
        value = dtype.type(value).item()
        node = self.shared("constant", (repr(value),), dtype, self.root)
        self.values[node] = value
        return node

    def dtype(self, x: int) -> np.dtype:
        return self.dtypes[x if x < _ELEMENT else x // _ELEMENT - 1]

    def innermost(self, *nodes: int) -> Region:
        """The deepest of the regions of these ids, which is the first that knows them all."""
        region = self.root
        for x in nodes:
            other = self.regions[x if x < _ELEMENT else x // _ELEMENT - 1]
            if other.depth > region.depth:
                region = other
        return region

    def origin(self, buffer: int) -> int:
        """The buffer that owns the memory."""
        while self.args[buffer].kind == "alias":
            buffer = self.args[buffer].content
        return buffer

    def scalar(self, x: int) -> int:
        """The node of an id."""
        if x < _ELEMENT:
            return x
        if (node := self._loads.get(x)) is None:
            node = self._loads[x] = self.load(x, 0, 1, self.constant(0, INDEX))
        return node

    def load(self, first: int, stride: int, count: int, index: int) -> int:
        """The element `stride · index` places after `first`, where 0 ≤ index < count."""
        args = (buffer_of(first), position_of(first), stride, count, index)
        if (recompute := self.recomputed.get(args[0])) and (node := recompute(*args)) is not None:
            return node
        return self.shared("load", args, self.dtype(first), self.innermost(first, index))

    def apply(self, op: str, *operands: int) -> int:
        """One of `OPERATIONS`."""
        dtype, compares = self.dtype(operands[0]), OPERATIONS[op].compares
        result = BOOL if compares else dtype
        if all(x in self.values for x in operands):
            numbers = [dtype.type(self.values[x]) for x in operands]
            with np.errstate(all="ignore"):
                return self.constant(OPERATIONS[op].fold(*numbers), result)
        if op in self.substitutes and dtype.kind == "f":
            return self.substitutes[op](self, *operands)
        return self.shared(op, tuple(map(self.scalar, operands)), result, self.innermost(*operands))

    # Arithmetic that folds zeros and ones. Negations move outward, where sums absorb them.

    def neg(self, a: int) -> int:
        if self._is_negation(a):
            return self.args[a][0]
        if self.dtype(a).kind != "f":
            return self.apply("sub", self.constant(0, self.dtype(a)), a)
        return a if self.values.get(a) == 0 else self.apply("neg", a)

    def add(self, a: int, b: int) -> int:
        if self.values.get(a) == 0:
            return b
        if self.values.get(b) == 0:
            return a
        if self._is_negation(b):
            return self.sub(a, self.args[b][0])
        if self._is_negation(a):
            return self.sub(b, self.args[a][0])
        return self._arithmetic("add", a, b) if a < b else self._arithmetic("add", b, a)

    def sub(self, a: int, b: int) -> int:
        if self.values.get(b) == 0:
            return a
        if self.values.get(a) == 0:
            return self.neg(b)
        if a == b:
            self.dropped.add(a)
            return self.constant(0, self.dtype(a))
        if self._is_negation(b):
            return self.add(a, self.args[b][0])
        if self._is_negation(a):
            return self.neg(self.add(self.args[a][0], b))
        return self._arithmetic("sub", a, b)

    def mul(self, a: int, b: int) -> int:
        x, y = self.values.get(a), self.values.get(b)
        if x == 0 or y == 0:
            self.dropped.add(b if x == 0 else a)
            return a if x == 0 else b
        if x == 1 or y == 1:
            return b if x == 1 else a
        if x == -1 or y == -1:
            return self.neg(b if x == -1 else a)
        if self._is_negation(a):
            return self.neg(self.mul(self.args[a][0], b))
        if self._is_negation(b):
            return self.neg(self.mul(a, self.args[b][0]))
        return self._arithmetic("mul", a, b) if a < b else self._arithmetic("mul", b, a)

    def div(self, a: int, b: int) -> int:
        if self.dtype(a).kind != "f":
            return self._integer_division("div", a, b)
        if self.values.get(b, 0) != 0:  # XLA also multiplies by the inverse of a constant.
            return self.mul(a, self.constant(1 / self.values[b], self.dtype(a)))
        if self.values.get(a) == 0 and b not in self.values:
            return self.mul(a, b)
        return self.apply("div", a, b)

    def rem(self, a: int, b: int) -> int:
        if self.dtype(a).kind != "f":
            return self._integer_division("rem", a, b)
        return self.apply("rem", a, b)

    def select(self, predicate: int, yes: int, no: int) -> int:
        if predicate in self.values or yes == no:
            return yes if self.values.get(predicate, True) else no
        operands = tuple(map(self.scalar, (predicate, yes, no)))
        return self.shared("select", operands, self.dtype(yes), self.innermost(*operands))

    def convert(self, a: int, dtype: np.dtype) -> int:
        if self.dtype(a) == dtype:
            return a
        if dtype == BOOL:
            return self.apply("ne", a, self.constant(0, self.dtype(a)))
        if a in self.values and (dtype.kind == "f" or abs(self.values[a]) < 2**31):
            return self.constant(np.array(self.values[a]).astype(dtype), dtype)
        return self.shared("convert", (self.scalar(a),), dtype, self.innermost(a))

    def _arithmetic(self, op: str, a: int, b: int) -> int:
        """A quicker `apply` for the sums and products that are most of a graph."""
        if a in self.values and b in self.values:
            return self.apply(op, a, b)
        if a >= _ELEMENT or b >= _ELEMENT:
            a, b = self.scalar(a), self.scalar(b)
        first, second = self.regions[a], self.regions[b]
        region = second if second.depth > first.depth else first
        return self.shared(op, (a, b), self.dtypes[a], region)

    def _is_negation(self, a: int) -> bool:
        return a < _ELEMENT and self.ops[a] == "neg"

    def _integer_division(self, op: str, a: int, b: int) -> int:
        """With XLA's results for the divisors 0 and −1, on which the processor may trap."""
        zero, one, minus_one = (
            self.constant(np.array(x).astype(self.dtype(a)), self.dtype(a)) for x in (0, 1, -1)
        )
        special = [(zero, minus_one if op == "div" else a)]
        if self.dtype(a).kind == "i":
            special.append((minus_one, self.neg(a) if op == "div" else zero))
        safe = b
        for divisor, _ in special:
            safe = self.select(self.apply("eq", b, divisor), one, safe)
        result = self.apply(op, a, safe)
        for divisor, value in special:
            result = self.select(self.apply("eq", b, divisor), value, result)
        return result
