"""From a jaxpr to a scheduled graph. Every target starts here: the CPU, the GPU and C."""

import itertools
from typing import NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr

from soromox.native.graph._bindings import dtype_of
from soromox.native.graph._graph import BOOL, Buffer, Graph, Ids, buffer_of
from soromox.native.graph._interpreter import evaluate
from soromox.native.graph._memory import allocate, as_buffer, elements
from soromox.native.graph._schedule import Schedule, schedule
from soromox.native.rules._regions import elementwise
from soromox.native.rules._rules import RULES

__all__ = ["Translation", "translate"]


class Translation(NamedTuple):
    schedule: Schedule
    inputs: list[int]  # the buffer of each argument
    outputs: list[int]  # the buffer of each result; several results may share one

    @property
    def reads(self) -> tuple[bool, ...]:
        """For each argument, whether the results depend on it."""
        return tuple(buffer in self.schedule.live for buffer in self.inputs)


def translate(g: Graph, jaxpr: ClosedJaxpr, shows_nan: bool = False) -> Translation:
    """Build the jaxpr in an empty graph. Raises `Unsupported`.

    The graph folds 0 · x to 0, which would hide a NaN in x. With `shows_nan`, a NaN in an entry of
    an argument that has been folded away altogether makes all floating-point results NaN.
    """
    avals = jaxpr.in_avals
    inputs = [allocate(g, Buffer("argument", a.size), dtype_of(a), g.root) for a in avals]
    arguments = [elements(g, x).reshape(a.shape) for x, a in zip(inputs, avals, strict=True)]
    results = evaluate(g, jaxpr, arguments)
    empty = allocate(g, Buffer("plain", 0), BOOL, g.root)

    def scheduled(results: list[Ids]) -> Translation:
        outputs = [as_buffer(g, ids) if ids.size else empty for ids in results]
        return Translation(schedule(g, outputs), inputs, outputs)

    translation = scheduled(results)
    if shows_nan and (hidden := _hidden_inputs(translation)):
        return scheduled(_with_hidden_nan(g, results, hidden))
    return translation


def _hidden_inputs(translation: Translation) -> list[int]:
    """The floats among the inputs that the kernel ignores, but IEEE arithmetic would have used."""
    g = translation.schedule.graph
    ignored = schedule(g, [], g.dropped).inputs_read - translation.schedule.inputs_read
    floats = {buffer for buffer in translation.inputs if g.dtypes[buffer].kind == "f"}
    return sorted(x for x in ignored if buffer_of(x) in floats)


def _with_hidden_nan(g: Graph, results: list[Ids], hidden: list[int]) -> list[Ids]:
    """The results, with all their floats NaN if one of the hidden inputs is."""
    tests = [
        elementwise(g, lambda x: g.apply("ne", x, x), np.array(list(ids)))
        for _, ids in itertools.groupby(hidden, g.dtype)
    ]
    has_nan = RULES["reduce_or"](g, BOOL, np.concatenate(tests), axes=(0,))

    def marked(ids: Ids) -> Ids:
        if ids.size == 0 or (dtype := g.dtype(int(ids.flat[0]))).kind != "f":
            return ids
        return elementwise(g, g.select, has_nan, np.array(g.constant(np.nan, dtype)), ids)

    return list(map(marked, results))
