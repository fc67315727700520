"""A table that a loop of unknown length fills in place."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from soromox import native
from soromox.native.constructs._result_table import ResultTable

ROWS = 6


@native.fuse
def halvings(x):
    """Row k holds x / 2ᵏ and its square while that is at least 1, and zeros after that."""

    def halve(carry):
        k, x, table = carry
        table = table.write(k, jnp.stack([x, x * x]))
        return k + 1, x / 2, table.write(0 * k, jnp.zeros(2), when=x < 0)

    def clear(carry):
        k, table = carry
        return k + 1, table.write(k, jnp.zeros(2))

    first = np.int32(0), x, ResultTable.empty(ROWS, jnp.zeros(2))
    k, _, table = jax.lax.while_loop(lambda c: (c[0] < ROWS) & (c[1] >= 1), halve, first)
    return jax.lax.while_loop(lambda c: c[0] < ROWS, clear, (k, table))[1].finished()


@pytest.mark.parametrize("path", [contextlib.nullcontext, native.use_xla])
def test_each_member_of_a_batch_fills_its_own_rows_and_no_others(path):
    starts = np.tile([0.5, 8.0, 300.0, 1.0], 5)
    values = starts[:, None] / 2 ** np.arange(ROWS)
    expected = np.where(values >= 1, values, 0)[..., None] ** [1, 2]
    with path():
        np.testing.assert_array_equal(halvings(jnp.asarray(8.0)), expected[1])
        np.testing.assert_array_equal(jax.vmap(halvings)(starts), expected)


def test_a_table_stays_inside_the_kernel():
    assert all(report.native for report in native.explain(halvings, jnp.asarray(8.0)))
