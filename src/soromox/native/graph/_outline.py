"""Which regions of a graph become functions, and which function's memory holds each buffer.

LLVM's time grows faster than the length of a function, and equal functions are compiled only once.
So each large loop and each large branch becomes a function of its own.
"""

from collections.abc import Iterable

from soromox.native.graph._graph import Region
from soromox.native.graph._schedule import Schedule

__all__ = ["Outline", "is_within"]

# The nodes that make a region a function, apart from those in the functions that it calls.
LEAST_NODES = 1000


class Outline:
    """A function is named by its region. The root's is the kernel itself.

    The `lasting` buffers, and all stacks, keep their contents for as long as the kernel runs.
    Unless the outline `splits` the kernel, the root is its only function.
    """

    def __init__(self, schedule: Schedule, lasting: Iterable[int], splits: bool) -> None:
        self.schedule, self.g = schedule, schedule.graph
        self.lasting = {*map(self.g.origin, lasting), *self.g.stacks.values()}
        self.callees: dict[Region, list[Region]] = {}  # of each function
        self.callees[self.g.root] = self._split(self.g.root)[1] if splits else []
        self._outermost = self._outermost_regions()

    def function_of(self, region: Region) -> Region:
        while region not in self.callees:
            assert region.parent is not None
            region = region.parent
        return region

    def owner_of(self, buffer: int) -> Region:
        """The innermost function that contains all uses of a buffer."""
        if buffer in self.lasting:
            return self.g.root
        return self.function_of(self._outermost.get(buffer, self.g.regions[buffer]))

    def _split(self, region: Region) -> tuple[int, list[Region]]:
        """The nodes that stay in the region's own function, and the functions that it calls."""
        g, statements = self.g, self.schedule.statements[region]
        nodes, callees = len(statements), []
        for x in statements:
            if g.ops[x] == "buffer" and g.args[x].kind == "gathered":
                nodes += len(g.args[x].content)
            elif g.ops[x] == "region":
                inner_nodes, inner_callees = self._split(g.args[x])
                if inner_nodes >= LEAST_NODES:
                    self.callees[g.args[x]] = inner_callees
                    inner_nodes, inner_callees = 0, [g.args[x]]
                nodes += inner_nodes
                callees += inner_callees
        return nodes, callees

    def _outermost_regions(self) -> dict[int, Region]:
        """For each buffer that is used outside its own region, the outermost region that does."""
        g = self.g
        outermost: dict[int, Region] = {}

        def note(buffer: int, region: Region) -> None:
            if region.depth < outermost.get(buffer, g.regions[buffer]).depth:
                outermost[buffer] = region

        for x in self.schedule.live:
            if g.ops[x] == "buffer":
                note(g.origin(x), g.regions[x])
            elif g.ops[x] == "region" and g.args[x].kind == "when":
                for buffer in g.args[x].buffers:  # They are cleared from outside.
                    note(buffer, g.regions[x])
        return outermost


def is_within(region: Region, outer: Region) -> bool:
    while region.depth > outer.depth:
        assert region.parent is not None
        region = region.parent
    return region is outer
