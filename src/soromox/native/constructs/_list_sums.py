"""Sums over a list that have derivatives, which are sums over the same list again.

Each term reads some rows of tables, and adds to some rows of the results. In the reverse derivative
the two change places. Nothing is saved for it, since it computes each term anew.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array, Int, PyTree

from soromox.native._masks import Mask, merge, pick
from soromox.native._primitive import run
from soromox.native._program import Origin, Program, jaxpr_of, trace
from soromox.native.constructs._lists import Add, Put, for_each, split_at
from soromox.native.constructs._trees import row

__all__ = ["Rows", "sum_over_list"]

Indices = Int[Array, " capacity"]


class Rows(NamedTuple):
    """Term i has the row `indices[i]` of a table. A sum leaves out the terms whose index is −1."""

    table: PyTree  # for a sum, the number of its rows
    indices: Indices


def sum_over_list(
    term: Callable, count: Int[Array, ""], reads: Sequence[Rows], sums: Sequence[Rows]
) -> tuple[list, PyTree]:
    """`term(i, *rows that it reads) -> (what it adds to each sum, notes)`, for i below the count.

    It gives the sums, and the list of the notes, which has no derivatives. What `term` closes over
    may have derivatives too, but should then be small, since each term adds to all of it.
    """
    rows = [
        jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), x.table) for x in reads
    ]
    jaxpr, shared, tree = trace(term, jax.ShapeDtypeStruct((), np.int32), *rows)
    lists = [x.indices for x in (*reads, *sums)]
    tables = [jax.tree.leaves(x.table) for x in reads]
    added, notes = tree.children()
    sources = [None] * len(shared) + [k for k, table in enumerate(tables) for _ in table]
    targets = [
        _Target(total.table, len(reads) + k)
        for k, (total, structure) in enumerate(zip(sums, added.children(), strict=True))
        for _ in range(structure.num_leaves)
    ]

    def flat(i: Array, *operands: Array) -> list:
        return jaxpr_as_fun(jaxpr)(*operands[: len(shared)], i, *operands[len(shared) :])

    arguments = [count, *lists, *shared, *(leaf for table in tables for leaf in table)]
    types = list(map(jax.typeof, arguments))
    results = run(_ListSum(flat, types, sources, targets), arguments)
    totals, written = split_at(results, len(targets))
    return added.unflatten(totals), notes.unflatten(written)


class _Target(NamedTuple):
    """A sum: its rows, and which list holds its indices. Both are None for a plain total."""

    size: int | None
    indices: int | None


class _ListSum(Program):
    """It takes the count, the lists of indices, and the operands of `term(i, *operands)`.

    `sources` tells for each operand the list by which its row is read; None if it is read whole.
    The results of the term that are beyond the `targets` are notes.
    """

    def __init__(self, term: Callable, types: list, sources: list, targets: list[_Target]) -> None:
        self.term, self.sources, self.targets = term, sources, targets
        self.num_integers = len(types) - len(sources)
        super().__init__("sum_over_list", jaxpr_of(self._summed, types))

    def _summed(self, arguments: list) -> list:
        (count, *lists), operands = split_at(arguments, self.num_integers)

        def step(i: Array, _: None) -> tuple:
            indices = row(lists, i)
            pairs = zip(operands, self.sources, strict=True)
            results = self.term(i, *(x if k is None else row(x, indices[k]) for x, k in pairs))
            values, notes = split_at(results, len(self.targets))
            writes: list[Put] = [
                Add(x, 0, 1) if k is None or size is None else Add(x, indices[k], size)
                for x, (size, k) in zip(values, self.targets, strict=True)
            ]
            return None, writes + [Put(note, i, len(lists[0])) for note in notes]

        totals, notes = split_at(for_each(count, step)[1], len(self.targets))
        pairs = zip(totals, self.targets, strict=True)
        return [x[0] if target.size is None else x for x, target in pairs] + notes

    def _tangent(self, perturbed: Mask) -> Program:
        varied, count = perturbed[self.num_integers :], len(self.targets)

        def term(i: Array, *operands: Array) -> list:
            primals, tangents = split_at(operands, len(varied))
            values = lambda *xs: self.term(i, *merge(xs, primals, varied))[:count]
            return jax.jvp(values, pick(primals, varied), tangents)[1]

        types = [*self.jaxpr.in_avals, *pick(self.jaxpr.in_avals, perturbed)]
        program = _ListSum(term, types, self.sources + pick(self.sources, varied), self.targets)
        reached = tuple(k < count for k in range(len(self.jaxpr.out_avals)))
        program.origin = Origin(self, perturbed, reached)
        return program

    def _pullback(self, wanted: Mask, given: Mask) -> Program:
        varied, seeded = wanted[self.num_integers :], pick(self.targets, given[: len(self.targets)])
        operands = self.jaxpr.in_avals[self.num_integers :]

        def term(i: Array, *args: Any) -> list:
            primals, seeds, lists = split_at(args, len(varied), len(seeded))
            counts = [
                target.indices is None or row(lists[target.indices], i) >= 0 for target in seeded
            ]
            values = lambda *xs: pick(self.term(i, *merge(xs, primals, varied)), given)
            back = jax.vjp(values, *pick(primals, varied))[1]
            return list(back(list(map(jnp.where, counts, seeds, [0] * len(seeds)))))

        lists = self.jaxpr.in_avals[1 : self.num_integers]
        types = [*self.jaxpr.in_avals, *pick(self.jaxpr.out_avals, given)]
        sources = [*self.sources, *(target.indices for target in seeded), *[None] * len(lists)]
        targets = [
            _Target(None if k is None else operand.shape[0], k)
            for operand, k in pick([*zip(operands, self.sources, strict=True)], varied)
        ]
        program = _ListSum(term, [*types, *lists], sources, targets)
        with_lists = lambda xs: run(program, [*xs, *xs[1 : self.num_integers]])
        return Program(program.name, jaxpr_of(with_lists, types))
