"""Loops over lists, in kernels and through XLA, against plain NumPy and JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.native import explain, fuse
from soromox.native.constructs._list_sums import Rows, sum_over_list
from soromox.native.constructs._lists import Add, Put, for_each, loop
from soromox.native.constructs._trees import row

RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=(7, 60))


def positive_ones_by_bin(x):
    """The positive entries are listed, and each is then added to the bin of its size."""

    def keep(i, count):
        value = row(x, i)
        return count + (value > 0), Put(value, jnp.where(value > 0, count, -1), len(x))

    count, kept = for_each(len(x), keep, np.int32(0))
    add = lambda i, _: (
        None,
        Add(row(kept, i) * np.array([1, 2]), (2 * row(kept, i)).astype(int), 3),
    )
    return for_each(count, add)[1]


def with_history_and_workspace(x):
    """Each round doubles a list, and sums what the rounds before it have noted."""
    count, rounds = jnp.sum(x > 0), jnp.sum(x > 1)

    def step(k, total, doubled, history):
        total, _ = for_each(k, lambda j, total: (total + row(history, j), None), total)
        double = lambda i, total: (total + row(doubled, i)[0], Put(2 * row(doubled, i), i, len(x)))
        noted, doubled = for_each(count, double, 0.0)
        return total, doubled, noted, None

    first = for_each(count, lambda i, _: (None, Put(row(x, i) * np.array([1, 3]), i, len(x))))[1]
    history = jax.ShapeDtypeStruct((len(x),), x.dtype)
    return loop(lambda k, _: k < rounds, step, 0.0, first, history)[0]


def squares_from_a_branch(x):
    """One sum gets a branch's result only where that is taken, and the other gets its zeros too."""

    def add(i, _):
        value, own_bin = row(x, i), i % 3
        is_positive = value > 0
        square = jax.lax.cond(is_positive, jnp.square, lambda _: jnp.zeros(()), value)
        chosen = Add(square, jnp.where(is_positive, own_bin, -1), 3)
        return None, [chosen, Add(square, jnp.where(is_positive, own_bin, 0), 3)]

    return jnp.stack(for_each(len(x), add)[1])


def rows_through_branches(x):
    """Each member reads and writes rows of its own, in the branches that it happens to take."""
    table = jnp.concatenate([jnp.sin(x[:40]), jnp.ones(8), x]).reshape(6, 18)

    def add(i, _):
        value = row(x, i)
        own = (5 * jnp.abs(value)).astype(np.int32) % 6
        squares = lambda table: jnp.outer(row(table, own), row(table, 5 - own)[:6])
        large = jax.lax.cond(value > 0, squares, lambda _: jnp.zeros((18, 6)), table)
        either = jax.lax.cond(value > 1, lambda: row(table.ravel(), 17 * own), lambda: -value)
        return None, [
            Add(large, jnp.where(value > 0, own, -1), 4),
            Add(either, jnp.where(value > 1, own, -1), 6),
            Add(either, jnp.where(value > 0, 5 - own, -1), 6),
        ]

    return jnp.concatenate([*map(jnp.ravel, for_each(jnp.sum(x > 0), add)[1])])


def expected_rows(x):
    table = np.concatenate([np.sin(x[:40]), np.ones(8), x]).reshape(6, 18)
    large, above_one, positive = np.zeros((6, 18, 6)), np.zeros(6), np.zeros(6)
    for value in filter(lambda value: value > 0, x[: np.sum(x > 0)]):
        own = int(5 * value) % 6
        large[own] += np.outer(table[own], table[5 - own, :6])
        above_one[own] += table.flat[17 * own] * (value > 1)
        positive[5 - own] += table.flat[17 * own] if value > 1 else -value
    return np.concatenate([large[:4].ravel(), above_one, positive])


def expected_squares(x):
    return [(np.maximum(x, 0) ** 2).reshape(-1, 3).sum(axis=0)] * 2


def expected_bins(x):
    return [np.array([1, 2]) * x[(x > 0) & ((2 * x).astype(int) == k)].sum() for k in range(3)]


def expected_total(x):
    return x[: np.sum(x > 0)].sum() * sum(2**k - 1 for k in range(np.sum(x > 1)))


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (positive_ones_by_bin, expected_bins),
        (with_history_and_workspace, expected_total),
        (squares_from_a_branch, expected_squares),
        (rows_through_branches, expected_rows),
    ],
)
def test_a_loop_gives_the_same_alone_in_a_batch_and_through_xla(f, expected):
    right = np.array([expected(x) for x in VALUES])
    assert all(report.native for report in explain(jax.vmap(fuse(f)), VALUES))
    assert_allclose(jax.vmap(fuse(f))(VALUES), right)
    assert_allclose(fuse(f)(VALUES[0]), right[0])
    assert_allclose(jax.jit(jax.vmap(f))(VALUES), right)


def test_a_sum_over_a_list_has_the_derivatives_of_the_plain_sum():
    sources, targets = (
        RNG.integers(0, 20, 12).astype(np.int32),
        np.arange(12, dtype=np.int32) % 4 - 1,
    )
    term = lambda x, factor: jnp.sin(factor * x) * x[0]

    def listed(x, count):
        table, factor = x.reshape(20, 3), x[0]
        reads, sums = [Rows(table, sources)], [Rows(3, targets)]
        (total,), _ = sum_over_list(lambda i, x: ([term(x, factor)], i), count, reads, sums)
        return jnp.sum(total**2)

    def plain(x, count):
        terms = jax.vmap(term, (0, None))(x.reshape(20, 3)[sources], x[0])
        counts = (np.arange(3)[:, None] == targets) & (np.arange(12) < count)
        return jnp.sum((counts @ terms) ** 2)

    twice = lambda f: jax.grad(lambda *args: jnp.sum(jax.grad(f)(*args) ** 2))
    counts = np.arange(5, 12, dtype=np.int32)
    for derived in (lambda f: f), jax.jacfwd, jax.grad, twice:
        found, right = (jax.vmap(derived(f))(VALUES, counts) for f in (fuse(listed), plain))
        assert_allclose(found, right, atol=1e-10)
    assert all(report.native for report in explain(jax.grad(fuse(listed)), VALUES[0], counts[0]))
