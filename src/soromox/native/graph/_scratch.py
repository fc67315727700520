"""The scratch memory of one function. Blocks whose lives do not overlap share their bytes."""

import bisect
import contextlib
import dataclasses
import heapq
import math
from collections.abc import Iterator

__all__ = ["Block", "Scratch", "rounded_up"]


@dataclasses.dataclass(eq=False)
class Block:
    """Bytes that are in use from the statement `first` to the statement `last`, both included."""

    size: int
    first: float = math.inf
    last: float = -1
    offset: int = 0  # It is known once the whole function has been written.


class Scratch:
    """It is told of each use of a block, in the order in which the instructions are written."""

    def __init__(self) -> None:
        self.statement = 0  # the number of the one that is being written
        self.blocks: list[Block] = []  # in the order of their first uses
        # For each open loop: its first statement, and the older blocks that it uses.
        self._loops: list[tuple[int, list[Block]]] = []

    def use(self, block: Block) -> None:
        if block.last >= self.statement:
            return
        if block.last < 0:
            block.first = self.statement
            self.blocks.append(block)
        block.last = self.statement
        for start, older_blocks in self._loops:
            if block.first < start:
                older_blocks.append(block)
                break

    def keep(self, block: Block) -> None:
        """The block never shares its bytes."""
        block.first, block.last = -1, math.inf
        self.blocks.append(block)

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        """A block from before a loop is needed again in the next iteration, so it outlives it."""
        self.statement += 1
        self._loops.append((self.statement, []))
        yield
        for block in self._loops.pop()[1]:
            block.last = self.statement
        self.statement += 1

    def lay_out(self) -> int:
        """Give each block the first gap that is large enough. The result is the size of all."""
        gaps: list[tuple[int, float]] = [(0, math.inf)]  # the start and the end of each, in order
        in_use: list[tuple[float, int, int]] = []  # a heap, by the last statement
        for block in sorted(self.blocks, key=lambda block: block.first):
            while in_use and in_use[0][0] < block.first:
                _add_gap(gaps, *heapq.heappop(in_use)[1:])
            if block.size:
                k = next(k for k, (start, end) in enumerate(gaps) if end - start >= block.size)
                block.offset, end = gaps[k]
                rest = block.offset + block.size
                gaps[k : k + 1] = [(rest, end)] if rest < end else []
                heapq.heappush(in_use, (block.last, block.offset, rest))
        return max((block.offset + block.size for block in self.blocks), default=0)


def _add_gap(gaps: list[tuple[int, float]], start: int, end: float) -> None:
    """It merges with the gaps that it touches."""
    k = bisect.bisect(gaps, (start, end))
    if gaps[k][0] == end:
        end = gaps.pop(k)[1]
    if k and gaps[k - 1][1] == start:
        k -= 1
        start = gaps.pop(k)[0]
    gaps.insert(k, (start, end))


def rounded_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment
