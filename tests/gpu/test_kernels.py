"""Programs give the same numbers in the GPU's kernels as through XLA."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from native.test_functions import listed
from native.test_lists import VALUES, expected_rows, rows_through_branches
from native.test_programs import SHAPE, TRANSFORMATIONS, random_program
from native.test_stack import halvings_in_reverse
from numpy.testing import assert_allclose, assert_array_equal

from gpu.stand_in import on_gpu, through_xla
from soromox.native import fuse
from soromox.native._fuse import call_when
from soromox.native.constructs._loops import map_over
from soromox.native.constructs._tables import Table
from soromox.native.cuda import _spills
from soromox.native.cuda._elementary import SUBSTITUTES
from soromox.native.cuda._kernel import THREADS, build
from soromox.native.graph._operations import OPERATIONS


@pytest.fixture(params=["as usual", "across every region"])
def spills(request, monkeypatch):
    if request.param != "as usual":
        monkeypatch.setattr(_spills, "_LARGE_LOOP", 1)
        monkeypatch.setattr(_spills, "_LARGE_BRANCH", 1)


def run(f, *args):
    return jax.device_get(on_gpu(f, *args)(*args))


SLOW_CASES = [("vmap", seed) for seed in range(2, 6)]
SLOW_CASES += [(name, 6 + k) for k, name in enumerate(TRANSFORMATIONS)]


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        *(("vmap", seed) for seed in range(2)),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in SLOW_CASES),
    ],
)
def test_random_programs(name, seed, spills):
    f, transformed = random_program(seed, 4), TRANSFORMATIONS[name]
    args = np.random.default_rng(seed).uniform(-1, 1, (2, *SHAPE))
    expected = through_xla(transformed(f), *args)
    found = run(transformed(fuse(f)), *args)
    assert_allclose(found, expected, atol=1e-12 * (1 + np.abs(expected).max()), rtol=0)


@pytest.mark.parametrize("members", [1, 31, 33, 1000])
def test_items_of_every_size_pass_through_scratch_memory(members):
    numbers = np.random.default_rng(0).integers(0, 9, (members, 101))
    arrays = [numbers.astype(kind) for kind in (float, np.float32, np.int16, bool)]
    roll = lambda _, rows: [jnp.roll(row, 1) for row in rows]
    f = jax.vmap(fuse(lambda shift, *rows: jax.lax.fori_loop(0, shift, roll, list(rows))))
    shifts = np.arange(members) % 5
    for found, array in zip(run(f, shifts, *arrays), arrays, strict=True):
        assert_array_equal(found, np.array(list(map(np.roll, array, shifts))), strict=True)


def test_results_may_be_arguments_constants_empty_or_the_same_twice():
    def f(x, shared, unused):
        return x, shared, np.arange(3.0), x[:0], 2 * x, 2 * x, x[0] > 0

    batch = jax.vmap(fuse(f), (0, None, 0))
    args = np.linspace(-1, 1, 80).reshape(40, 2), np.arange(4, dtype=np.int32), np.ones(40)
    jax.tree.map(assert_array_equal, run(batch, *args), through_xla(batch, *args))


def test_a_skipped_branch_clears_its_results(spills):
    f = jax.vmap(fuse(lambda x: call_when(x[0] > 0, lambda x: jnp.sqrt(2 + x) * x, x)))
    x = np.random.default_rng(0).uniform(-1, 1, (40, 120))
    assert_allclose(run(f, x), np.where(x[:, :1] > 0, np.sqrt(2 + x) * x, 0), rtol=1e-15)


def test_each_thread_has_its_own_stack():
    starts, expected = np.tile([0.5, 8.0, 3.0, 1.0], 20), np.tile([0, 1248, 18, 1], 20)
    assert_array_equal(run(jax.vmap(halvings_in_reverse), starts), expected)


def test_each_thread_has_its_own_lists(spills):
    counts, x = 1 + np.arange(40) % 6, np.linspace(0.1, 0.3, 300)
    batch = jax.vmap(lambda count: fuse(listed)(count, x))
    expected = through_xla(jax.vmap(lambda count: listed(count, jnp.asarray(x))), counts)
    assert_allclose(run(batch, counts), expected, rtol=1e-13)


def test_each_thread_takes_its_own_branches_in_a_loop_over_a_list(spills):
    found = run(jax.vmap(fuse(rows_through_branches)), VALUES)
    assert_allclose(found, [*map(expected_rows, VALUES)], atol=1e-13)


def test_values_that_a_loop_exchanges_keep_their_old_values(spills):
    def fibonacci(count, shared):
        def step(_, pair):
            inner_sum = jax.lax.fori_loop(0, count, lambda _, total: total + shared**2, 0.0)
            return pair[1], pair[0] + pair[1] * inner_sum / (count * shared**2)

        return jax.lax.fori_loop(0, count, step, (0.0, 1.0))[0]

    found = run(jax.vmap(fuse(fibonacci), (0, None)), np.arange(1, 9), 0.5)
    assert_allclose(found, [1, 1, 2, 3, 5, 8, 13, 21], rtol=1e-14)


def powers_along_a_rod(x):
    """As for a rod: one map gives the nodes and the end, and another sums over the nodes."""
    powers = map_over(lambda place: (place * x[0]) ** np.arange(1, 31), jnp.linspace(0.1, x[1], 6))
    return map_over(lambda row: row @ row, powers[:5]).sum() * powers[5].sum()


@pytest.mark.parametrize("transformed", [lambda f: f, jax.grad])
def test_maps_that_are_fused_keep_their_results(transformed, spills):
    x = np.random.default_rng(0).uniform(0.5, 1, (40, 2))
    f = transformed(powers_along_a_rod)
    assert_allclose(run(jax.vmap(fuse(f)), x), through_xla(jax.vmap(f), x), rtol=1e-12)


def test_the_rows_between_two_short_maps_take_no_memory():
    kernel = build(jax.make_jaxpr(powers_along_a_rod)(np.ones(2)), [True], shows_nan=False)
    assert kernel.scratch / THREADS < 8 * 30  # bytes; it is less than one row


def test_all_threads_share_a_table():
    table = Table(np.arange(5000.0) ** 2)
    f = jax.vmap(fuse(lambda index: table.around(index, np.array([0, 7]))))
    indices = np.arange(-100, 5100, 50)
    assert_array_equal(run(f, indices), (np.clip(indices, 0, 4992)[:, None] + [0, 7]) ** 2)


@pytest.mark.parametrize("way", ["shard_map", "explicit"])
def test_a_batch_may_be_spread_over_devices(way):
    mesh, spread = jax.make_mesh((jax.device_count(),), ("members",)), jax.P("members")
    f, x = jax.vmap(fuse(lambda x: jnp.tanh(x) * len(way))), np.linspace(0, 1, 40 * mesh.size)
    if way == "shard_map":
        f = jax.shard_map(f, mesh=mesh, in_specs=spread, out_specs=spread, check_vma=False)
    found = run(f, jax.device_put(x, jax.NamedSharding(mesh, spread)))
    assert_allclose(found, np.tanh(x) * len(way), rtol=1e-14)


def test_single_precision():
    x = np.linspace(0.1, 3, 50, dtype=np.float32)
    with jax.enable_x64(False):
        found = run(jax.vmap(fuse(lambda x: jnp.arctan2(jnp.log(x), jnp.cos(x)) + x**x)), x)
    assert found.dtype == np.float32
    assert_allclose(found, np.arctan2(np.log(x), np.cos(x)) + x**x, atol=1e-6, rtol=1e-6)


def numbers(seed):
    """Ordinary ones, ones of every size, ones next to ±1, and those that C treats specially."""
    rng = np.random.default_rng(seed)
    sizes = [rng.uniform(0, 3, 1000), 10 ** rng.uniform(-20, 3, 1000)]
    sizes += [10 ** rng.uniform(-300, 300, 300), 1 + rng.normal(size=300) * 1e-9]
    sizes = np.concatenate(sizes)
    special = np.array([0.0, 0.5, 1, 2, 3, 709.7, 710.4, 1e308, np.inf, np.nan])
    special = np.concatenate([special, -special[1:]])
    pairs = np.meshgrid(special, special)[seed].ravel()
    return np.concatenate([sizes * rng.choice([-1, 1], len(sizes)), pairs])


@pytest.mark.parametrize("name", sorted(SUBSTITUTES))
def test_elementary_functions_are_exact_to_a_few_roundings(name):
    args = [numbers(0), numbers(1)][: 1 + (name in ("pow", "atan2", "rem"))]
    if name in ("sin", "cos", "tan"):
        args = [x[~(np.abs(x) > 1e15) | np.isinf(x)] for x in args]
        args = [np.concatenate([x, np.geomspace(1e5, 1e15, 200)]) for x in args]
    function = getattr(jax.lax, name, None) or getattr(jnp, name)
    found = run(jax.vmap(fuse(function)), *args)
    with np.errstate(all="ignore"):
        expected = OPERATIONS[name].fold(*args)
        roundings = {"rem": 0, "pow": 4 + np.abs(args[-1])}.get(name, 6)
        if name in ("sin", "cos", "tan"):  # For huge angles, the error is one of the angle.
            roundings += (np.abs(args[0]) > 1e6) * 4 * (np.abs(expected) + 1 / np.abs(expected))
        allowed = roundings * math.ulp(1) * np.abs(expected) + 1e-300
        is_right = (found == expected) | (np.isnan(found) & np.isnan(expected))
        is_right |= np.isfinite(expected) & (np.abs(found - expected) <= allowed)
    assert is_right.all(), np.transpose([*args, found, expected])[~is_right][:5].tolist()
