"""Random programs give the same numbers as kernels and through XLA, under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.native import explain, fuse
from soromox.native._custom import Derivatives, call_with_derivatives

SHAPE = (3, 4)


def _spd(a):
    return a @ a.T + jnp.eye(len(a), dtype=a.dtype)


def _scan(a, b):
    step = lambda carry, row: (jnp.sin(carry * row[0]) + row[1], carry * row[1])
    carry, rows = jax.lax.scan(step, b[0], (a, b), reverse=True)
    return rows + carry


def _nested(a, b):
    return jax.vmap(fuse(lambda x, y: jnp.tanh(x * y + b[0])))(a, b)


def _long(a, b):
    """An array too large for registers."""
    wave = jnp.cos(np.linspace(0, 3, 150, dtype=a.dtype) * a[0, 0])
    return b * jnp.mean(jnp.cumsum(wave) * wave[::-1]) / 10


# Each takes two arrays of `SHAPE` and gives a third, smoothly and without growing much.
STEPS = [
    lambda a, b: a * b - 0.5 * a,
    lambda a, b: a / (1.5 + jnp.cos(b)),
    lambda a, b: jnp.sqrt(1 + a**2) - jnp.exp(-(b**2)),
    lambda a, b: jnp.arctan2(a, 2 + jnp.sin(b)) + jnp.log1p(b**2),
    lambda a, b: jnp.where(a > b, a**3 / 4, jnp.abs(b)),
    lambda a, b: jnp.clip(a, -0.5, 0.7) + jnp.maximum(a, b) * jax.nn.sigmoid(b),
    lambda a, b: a @ b.T @ a / 6,
    lambda a, b: jnp.einsum("ij,ik,ik->ij", a, b, a) / 4,
    lambda a, b: a.T.reshape(SHAPE)[::-1] + jnp.roll(b, 1, axis=1),
    lambda a, b: jnp.pad(a[:2, 1:], ((1, 0), (0, 1))) + jnp.tril(b),
    lambda a, b: jnp.concatenate([a[:1], b[1:]]) * jnp.sum(a, axis=0) - jnp.max(b, axis=1)[:, None],
    lambda a, b: jnp.cumsum(a, axis=1) / 2 + jnp.cumprod(jnp.sin(b), axis=0),
    lambda a, b: a.at[np.array([0, 2, 0]), 1].add(b[0, :3]),
    lambda a, b: a.at[jnp.argmax(b[:, 0])].set(b[jnp.argmin(a[:, 1])]),
    lambda a, b: jnp.take_along_axis(a, jnp.argsort(b, axis=1), axis=1),
    lambda a, b: jnp.linalg.solve(_spd(a), b),
    lambda a, b: jnp.linalg.cholesky(_spd(a)) @ b / 2,
    lambda a, b: jax.lax.cond(a[0, 0] > b[1, 1], lambda: jnp.sin(a) * b, lambda: b - a),
    lambda a, b: jax.lax.fori_loop(0, 3, lambda i, x: jnp.tanh(x + b[i]), a),
    lambda a, b: jnp.cumsum(_nested(a, b), axis=0) - jnp.sum(_scan(a, b), axis=0),
    _scan,
    _nested,
    _long,
]


def random_program(seed, length):
    """Successive seeds go through all the steps."""
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(np.arange(length * seed, length * (seed + 1)) % len(STEPS))
    plan = [(STEPS[kind], rng.integers(k + 2)) for k, kind in enumerate(kinds)]

    def program(a, b):
        values = [a, b]
        for step, other in plan:
            values.append(step(values[-1], 0.9 * values[other][::-1]))
        return values[-1] + values[-2]

    return program


def _scalar(f):
    return lambda a, b: jnp.sum(jnp.sin(f(a, b)))


def _batched(f):
    return lambda a, b: jax.vmap(f, (0, None))(jnp.stack([a * k / 7 for k in range(1, 12)]), b)


def _twice_batched(f):
    inner = lambda a, bs: jax.vmap(f, (None, 2))(a, bs)
    return lambda a, b: jax.vmap(inner, (0, None))(jnp.stack([a, b, -a]), jnp.stack([b, a], 2))


TRANSFORMATIONS = {
    "jit": lambda f: f,
    "vmap": _batched,
    "vmap_vmap": _twice_batched,
    "jvp": lambda f: lambda a, b: jax.jvp(f, (a, b), (b, a))[1],
    "grad": lambda f: lambda a, b: jnp.stack(jax.grad(_scalar(f), (0, 1))(a, b)),
    "vmap_grad": lambda f: _batched(jax.grad(_scalar(f), 1)),
    "grad_vmap": lambda f: jax.grad(_scalar(_batched(f)), 1),
    "hessian": lambda f: jax.hessian(_scalar(f)),
    "grad_grad": lambda f: jax.grad(_scalar(jax.grad(_scalar(f), 1))),
}
CHEAP = ("jit", "vmap", "grad")
CASES = [(name, seed) for name in CHEAP for seed in range(6)] + [
    (name, 6 + k) for k, name in enumerate(sorted(TRANSFORMATIONS.keys() - CHEAP))
]


def check(f, transformation, seed, dtype, tolerance):
    args = np.random.default_rng(seed).uniform(-1, 1, (2, *SHAPE)).astype(dtype)
    fused = transformation(fuse(f))
    reports = explain(fused, *args)
    assert reports and all(report.native for report in reports), reports
    got, expected = jax.jit(fused)(*args), jax.jit(transformation(f))(*args)
    assert got.dtype == expected.dtype
    assert_allclose(got, expected, atol=tolerance * (1 + np.abs(expected).max()), rtol=0)


@pytest.mark.parametrize(("name", "seed"), CASES)
def test_kernels_agree_with_xla(name, seed):
    check(random_program(seed, 4), TRANSFORMATIONS[name], seed, np.float64, 1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_single_precision(seed):
    with jax.enable_x64(False):
        check(random_program(seed, 8), _batched, seed, np.float32, 2e-5)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_trigonometry_is_exact_to_rounding(name):
    rng = np.random.default_rng(0)
    x = rng.choice([-1, 1], 4000) * 10 ** rng.uniform(-300, 300, 4000)
    x = np.concatenate([x, rng.uniform(-20, 20, 4000), np.pi / 2 * np.arange(-50, 50), [np.nan]])
    assert_allclose(jax.vmap(fuse(getattr(jnp, name)))(x), getattr(np, name)(x), rtol=1e-15)


def test_lanes_leave_a_while_loop_each_in_its_own_time():
    def collatz(n):
        step = lambda s: (jnp.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1)
        return jax.lax.while_loop(lambda s: s[0] > 1, step, (n, 0))[1]

    assert jax.vmap(fuse(collatz))(np.array([1, 2, 3, 27, 97])).tolist() == [0, 1, 7, 111, 118]


def test_indices_and_divisors_out_of_range_behave_as_in_xla():
    def f(x, i):
        window = jax.lax.dynamic_slice(x, (i,), (2,))
        return x[i], x.at[i].set(0.0), window, jax.lax.div(7, i), jax.lax.rem(7, i)

    x, i = jnp.arange(5.0), np.array([-(2**40), -7, -1, 0, 4, 5, 2**30])
    got, expected = (jax.vmap(g, (None, 0))(x, i) for g in (fuse(f), f))
    jax.tree.map(np.testing.assert_array_equal, got, expected)


@pytest.mark.parametrize("name", CHEAP)
def test_an_update_of_a_large_array_reads_the_entries_as_they_were(name):
    def f(a, b):
        wave = jnp.cos(np.linspace(0, 3, 150) * a[0, 0])
        pieced = jnp.concatenate([b[0], wave])  # It lies partly in registers, partly in memory.
        return b * jnp.mean(pieced.at[:120].add(wave[:120] ** 2) ** 2)

    check(f, TRANSFORMATIONS[name], 0, np.float64, 1e-12)


def test_a_rule_for_forward_mode_is_traced_only_in_forward_mode():
    traced = []

    def push_forward(vary, xs, saved, tangents):
        traced.append("push_forward")
        return saved * tangents[0]

    square = lambda x: (x**2, None)
    pull_back = lambda vary, xs, saved, cotangent: [saved * cotangent]
    rules = Derivatives(lambda x: (square(x), 2 * x), push_forward, pull_back, square)
    f = jax.jit(lambda x: call_with_derivatives(square, rules, (x,))[0])
    assert jax.grad(f)(3.0) == 6 and traced == []
    assert jax.jacfwd(f)(3.0) == 6 and traced == ["push_forward"]


@pytest.mark.parametrize("otherwise", [jnp.zeros_like, jnp.square], ids=["zeros", "other"])
def test_the_derivative_of_a_branch_keeps_the_constant_indices_of_the_branch(otherwise):
    """Indices that are known only at run time would cost operations for each pair of entries."""
    order = np.random.default_rng(0).permutation(60)
    shuffled = lambda x: x[jnp.arange(60)[order]] ** 2
    f = lambda x: jax.lax.cond(x[0] > 0, shuffled, otherwise, x) @ np.arange(60.0)
    xs = np.random.default_rng(1).uniform(0.1, 1, (5, 60)) * np.array([1, -1, 1, 1, -1])[:, None]
    fused, expected = fuse(jax.grad(f)), [jax.grad(f)(x) for x in xs]
    assert_allclose([fused(x) for x in xs], expected, atol=1e-13)
    assert_allclose(jax.vmap(fused)(xs), expected, atol=1e-13)
    (report,) = explain(fused, xs[0])
    assert report.operations < 20 * 60


def test_an_unused_primitive_does_not_cost_the_kernel():
    (report,) = explain(fuse(lambda x: (jnp.fft.fft(x), 2 * x)[1]), np.ones(4))
    assert report.native
