"""Large loops and branches become functions, equal ones only once, and dead buffers are reused."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from native import test_programs
from native.test_stack import halvings_in_reverse
from numpy.testing import assert_allclose

from soromox.native import fuse
from soromox.native._fuse import call_when
from soromox.native.constructs._lists import Add, Put, for_each
from soromox.native.cpu._kernel import build
from soromox.native.graph import _outline
from soromox.native.graph._scratch import Block, Scratch
from soromox.native.llvm import _llvm

MATRIX = np.random.default_rng(0).uniform(-0.2, 0.2, (24, 24))
X = np.linspace(-1, 1, 24)


@pytest.fixture
def small_functions(monkeypatch):
    """Every loop and every branch becomes a function."""
    monkeypatch.setattr(_outline, "LEAST_NODES", 0)


def relaxed(x, gain):
    """A loop that is large enough for a function."""
    return jax.lax.fori_loop(0, 5, lambda _, x: gain * (MATRIX @ x) + 1, x)


def kernel_of(f, *args):
    return build(jax.make_jaxpr(f)(*args), is_batch=False, shows_nan=False)


def test_equal_loops_are_one_function():
    twice = lambda x, a, b: relaxed(relaxed(x, a) ** 2, 2 * b)
    kernel = kernel_of(twice, X, 0.5, 0.7)
    assert len(kernel.functions) == 1 and kernel.module.count("call void @region") == 2
    assert_allclose(fuse(twice)(X, 0.5, 0.7), twice(X, 0.5, 0.7), rtol=1e-13)


def test_a_function_is_compiled_once_for_all_kernels(monkeypatch, tmp_path):
    monkeypatch.setenv("SOROMOX_CACHE_DIR", str(tmp_path))
    fuse(lambda x, gain: relaxed(x, gain) + 3)(X, 0.5)
    modules, compile_object = [], _llvm.compile_object
    monkeypatch.setattr(_llvm, "compile_object", lambda *x: modules.append(x) or compile_object(*x))
    other = lambda gain, x: relaxed(1.25 * x, gain**2).sum()
    assert_allclose(fuse(other)(0.5, X), other(0.5, X), rtol=1e-13)
    assert len(modules) == 1 and "@handler" in modules[0][0]


@pytest.mark.parametrize("name", ["jit", "vmap", pytest.param("grad", marks=pytest.mark.thorough)])
@pytest.mark.parametrize("step", range(-6, 0))
def test_functions_pass_values_and_buffers(name, step, small_functions):
    """The last steps of the random programs are those with loops and branches."""
    inner = test_programs.STEPS[step]
    f = lambda a, b: jax.lax.fori_loop(0, 2, lambda k, a: inner(a, b * k + 1) / 2, a)
    test_programs.check(f, test_programs.TRANSFORMATIONS[name], 0, np.float64, 1e-12)


def listed(count, x):
    """A loop over a list inside a branch inside a loop."""

    def of_list(x):
        step = lambda i, total: (total + x[i], (Put(x * i, i, 8), Add(x[:3], i % 2, 2)))
        total, (rows, sums) = for_each(count, step, 0.0)
        return x * total + jnp.tile(rows[count - 1, :3] * sums[0], 100)

    sometimes = lambda k, x: x / 2 + call_when(k % 3 == count % 3, of_list, x) / 9
    return jax.lax.fori_loop(0, 7, sometimes, x)


def test_lists_and_skipped_branches_in_functions(small_functions):
    counts, x = np.arange(1, 7), np.linspace(0.1, 0.3, 300)
    expected = jax.jit(jax.vmap(listed, (0, None)))(counts, x)
    assert_allclose(jax.vmap(fuse(listed), (0, None))(counts, x), expected, rtol=1e-13)
    assert_allclose([fuse(listed)(count, x) for count in counts], expected, rtol=1e-13)


def test_a_stack_outlives_the_functions_that_use_it(small_functions):
    in_a_new_kernel = fuse(lambda x: halvings_in_reverse(x) + 1)
    assert jax.vmap(in_a_new_kernel)(np.array([0.5, 8.0, 3.0, 1.0])).tolist() == [1, 1249, 19, 2]


def test_scratch_memory_does_not_grow_with_dead_buffers():
    def scratch(count):
        def f(x):
            for _ in range(count):
                x = jnp.cumsum(x[::-1])
            return x

        return int(re.search(r"@kernel, i64 (\d+)", kernel_of(f, np.ones(500)).module)[1])

    assert scratch(12) == scratch(4)


@pytest.mark.parametrize("seed", range(5))
def test_blocks_that_are_in_use_together_do_not_overlap(seed):
    rng, scratch = np.random.default_rng(seed), Scratch()
    blocks = [Block(64 * int(size)) for size in rng.integers(1, 9, 60)]
    for k in range(len(blocks)):
        scratch.statement += 1
        for block in (blocks[k], blocks[max(k - rng.integers(6), 0)]):
            scratch.use(block)
    assert scratch.lay_out() < sum(block.size for block in blocks) / 3
    for a, b in itertools.permutations(blocks, 2):
        assert not (a.first <= b.last and b.first <= a.last and 0 <= a.offset - b.offset < b.size)


def test_a_block_from_before_a_loop_lasts_to_its_end():
    scratch, before, inside, after = Scratch(), Block(64), Block(64), Block(64)
    scratch.use(before)
    with scratch.loop():
        scratch.use(before)
        scratch.statement += 1
        scratch.use(inside)
    scratch.use(after)
    assert scratch.lay_out() == 128 and before.offset == after.offset != inside.offset
