"""Kernels fold products with zero, but that never hides NaN in an input."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from soromox.native import fuse

GAINS = np.array([[1.0, 0.0, 2.0], [3.0, 0.0, 0.0]])
FOLDED = {
    "product": lambda x: GAINS @ x,
    "difference": lambda x: x[0] + (x[1] - x[1]),
    "quotient": lambda x: x[0] + 0.0 / x[1],
    "loop": lambda x: jax.lax.fori_loop(0, 9, lambda _, y: y + 0 * jnp.sin(y * x[1]), x[0]),
}


@pytest.mark.parametrize("name", FOLDED)
def test_nan_shows_although_its_term_is_folded_away(name):
    x = np.array([[1.0, 2.0, 3.0], [1.0, np.nan, 3.0]])
    finite, spoiled = jax.vmap(fuse(FOLDED[name]))(x)
    assert_array_equal(finite, FOLDED[name](x[0]))
    assert np.isnan(spoiled).all()


def test_nan_that_a_function_skips_or_replaces_does_no_harm():
    f = fuse(lambda x: GAINS @ jnp.nan_to_num(x[:3]) + 0 * x[3] + jnp.isnan(x[1]))
    assert_array_equal(f(np.array([1.0, np.nan, 3.0, 4.0, np.nan])), [8.0, 4.0])


def test_zero_times_infinity_is_zero_as_the_manual_says():
    assert fuse(lambda x: 0 * x)(np.inf) == 0
