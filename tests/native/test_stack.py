import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from soromox import native
from soromox.native.constructs._stack import Stack


@native.fuse
def halvings_in_reverse(x):
    """Halve x until it is under 1, and read the values back as the digits of a number."""

    def push(carry):
        stack, x = carry
        return stack.push(jnp.stack([x, -x])), x / 2

    def pop(carry):
        stack, number = carry
        return stack._replace(size=stack.size - 1), 10 * number - stack.top()[1]

    stack, _ = jax.lax.while_loop(lambda c: c[1] >= 1, push, (Stack.empty(8, jnp.zeros(2)), x))
    return jax.lax.while_loop(lambda c: c[0].size > 0, pop, (stack, 0 * x))[1]


@pytest.mark.parametrize("path", [contextlib.nullcontext, native.use_xla])
def test_each_member_of_a_batch_gets_its_own_rows_back_last_first(path):
    starts, expected = np.tile([0.5, 8.0, 3.0, 1.0], 5), np.tile([0, 1248, 18, 1], 5)
    with path():
        assert halvings_in_reverse(jnp.asarray(8.0)) == 1248
        np.testing.assert_array_equal(jax.vmap(halvings_in_reverse)(starts), expected)


def test_a_stack_stays_inside_the_kernel():
    assert all(report.native for report in native.explain(halvings_in_reverse, jnp.asarray(8.0)))
