"""Sums over the rows of a map, which a kernel forms side by side in its lanes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from soromox.native import explain, fuse
from soromox.native.constructs._loops import sum_over, sum_over_many


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "width"), [(3, 9), (4, 5), (5, 21), (7, 8), (8, 13), (11, 30)])
def test_each_sum_has_every_row_once(rows, width, dtype):
    x = np.random.default_rng(0).integers(1, 100, (rows, width)).astype(dtype)
    terms = lambda row: jnp.concatenate([row * row, row[:2] * row[:2], jnp.ones(1, row.dtype)])
    summed = fuse(lambda x: sum_over(terms, x))
    assert all(report.native for report in explain(summed, x))
    np.testing.assert_array_equal(summed(x), jax.vmap(terms)(x).sum(axis=0))


def test_an_infinite_term_stays_in_its_own_sum():
    x = np.ones((5, 16))
    x[-1, 3] = np.inf
    np.testing.assert_array_equal(fuse(lambda x: sum_over(jnp.square, x))(x), x.sum(axis=0))


@pytest.mark.parametrize(("rows", "side"), [(3, 2), (16, 9), (21, 12), (9, 33)])
def test_a_sum_of_many_large_terms_has_every_row_once(rows, side):
    x = np.random.default_rng(0).integers(1, 100, (rows, side)).astype(float)
    summed = fuse(lambda x: sum_over_many(lambda row: (row[0], jnp.outer(row, row)), x))
    assert all(report.native for report in explain(summed, x))
    first, products = summed(x)
    assert first == x[:, 0].sum()
    np.testing.assert_array_equal(products, x.T @ x)
