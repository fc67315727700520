"""A batch that pauses an inner loop gives each member what it would get alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.native import explain, fuse
from soromox.native.constructs._pausing import pausable
from soromox.native.constructs._result_table import ResultTable
from soromox.native.constructs._stack import Stack
from soromox.native.graph import _interpreter

ROUNDS = 6
STARTS = np.random.default_rng(0).uniform(0, 6, 21)


def halved(x):
    """Below 1, which takes up to five iterations, or none. One carry is too large for registers."""
    halve = lambda carry: (carry[0] / 2, carry[1] + carry[0] * np.arange(120))
    x, sums = jax.lax.while_loop(lambda c: pausable(c[0] >= 1), halve, (x, jnp.zeros(120)))
    return x + jnp.tanh(sums.mean() / 1000)


def scanned(x, reverse=False):
    def stage(x, factor):
        x = jax.jit(halved)(factor * x)
        return x + 0.1, x * factor

    x, rows = jax.lax.scan(stage, x, x + np.array([0.1, 3.0, 1.0]), reverse=reverse)
    return x + rows @ np.array([0.01, 0.02, 0.05])


def in_rounds(step):
    """The members take different numbers of rounds, and each round writes a row."""

    def f(start):
        def one_round(carry):
            k, x, table = carry
            x = step(x + k)
            return k + 1, x, table.write(k, jnp.stack([x, start]))

        def clear(carry):
            k, table = carry
            return k + 1, table.write(k, jnp.zeros(2))

        first = np.int32(0), start, ResultTable.empty(ROUNDS, jnp.zeros(2))
        k, _, table = jax.lax.while_loop(lambda c: c[0] + 1 < start, one_round, first)
        return jax.lax.while_loop(lambda c: c[0] < ROUNDS, clear, (k, table))[1].finished()

    return f


def with_stack(start):
    def one_round(carry):
        x, stack = carry
        return halved(5 * x) + stack.top()[0], stack.push(x[None])

    first = start, Stack.empty(ROUNDS + 2, start[None]).push(start[None])
    return jax.lax.while_loop(lambda c: c[1].size < start, one_round, first)[0]


CASES = {
    "directly": (in_rounds(halved), True),
    "through a scan": (in_rounds(scanned), True),
    "through a reversed scan": (in_rounds(lambda x: scanned(x, reverse=True)), True),
    "two loops": (in_rounds(lambda x: halved(7 * halved(x))), False),
    "with a stack": (with_stack, False),
}


@pytest.mark.parametrize("name", CASES)
def test_each_member_gets_what_it_gets_through_xla(name, monkeypatch):
    (f, pauses), paused, with_pauses = CASES[name], [], _interpreter.while_loop_with_pauses
    noted = lambda *args: paused.append(True) or with_pauses(*args)
    monkeypatch.setattr(_interpreter, "while_loop_with_pauses", noted)
    expected = np.array([*map(jax.jit(f), STARTS)])
    assert_allclose(fuse(f)(STARTS[0]), expected[0], rtol=1e-11)
    assert not paused
    batch = jax.vmap(fuse(f))
    assert all(report.native for report in explain(batch, STARTS))
    assert_allclose(batch(STARTS), expected, rtol=1e-11)
    assert bool(paused) == pauses
