"""A call sees users' functions as they are now, and their numbers compile nothing."""

import dataclasses
import functools
import gc
import types
import weakref

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from soromox.environment import Load
from soromox.native import _dispatch, fuse
from soromox.native._fuse import filtered_jit
from soromox.native.functions._stand_ins import as_function

X = np.float64(3.0)


@pytest.fixture
def apply():
    """A compiled `f(x)`, whose `traces` are counted."""

    def apply(f, x):
        result = f(x)
        compiled.traces += 1
        return result

    compiled = filtered_jit(apply)
    compiled.traces = 0
    return compiled


def define(source, **names):
    """The function `f` of a new script."""
    exec(source, namespace := dict(__name__="script", jax=jax, jnp=jnp, np=np, **names))
    return namespace["f"]


@dataclasses.dataclass
class Amplifier:
    """It has no hash."""

    gain: float

    def __call__(self, x):
        return self.gain * x


def with_rule(k):
    f = jax.custom_jvp(lambda x: x)
    f.defjvp(lambda primals, tangents: (primals[0], k * tangents[0]))
    return lambda x: f(x)


# Each gives a new function that multiplies by k, which gets there in another way.
WAYS = {
    "body": lambda k: define(f"def f(x): return {k} * jnp.abs(x)"),
    "closure": lambda k: lambda x: k * x,
    "NumPy array": lambda k: (lambda a: lambda x: (a * x)[0])(np.array([k, 1.0])),
    "JAX array": lambda k: (lambda a: lambda x: a * x)(jnp.asarray(k)),
    "list": lambda k: lambda x: (x * jnp.array([k, 0, 0])).sum(),
    "constant result": lambda k: lambda x: 3 * k,
    "default": lambda k: lambda x, *, gain=k: gain * x,
    "global": lambda k: define("def f(x): return GAIN * x", GAIN=k),
    "attribute": lambda k: define("f = lambda x: m.gain * x", m=types.SimpleNamespace(gain=k)),
    "callable object": Amplifier,
    "method": lambda k: Amplifier(k).__call__,
    "partial": lambda k: functools.partial(jnp.multiply, k),
    "JAX's partial": lambda k: Partial(lambda one, x: k * one * x, np.float64(1)),
    "jitted": lambda k: jax.jit(lambda x: k * x),
    "branch": lambda k: lambda x: jax.lax.cond(x > 0, lambda: k * x, lambda: x),
    "scan": lambda k: (
        lambda x: jax.lax.scan(lambda y, _: (y + k * x / 2, None), 0 * x, length=2)[0]
    ),
    "while": lambda k: lambda x: jax.lax.while_loop(lambda y: y < k * x, lambda y: y + 1, 0 * x),
    "rectifier": lambda k: lambda x: jax.nn.relu(k * x),
    "callback": lambda k: lambda x: k * jax.pure_callback(lambda x: x, jax.typeof(x), x),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_new_number_compiles_nothing(apply, way):
    assert [apply(WAYS[way](k), X) for k in (2, 5, 0, 1, 2)] == [6, 15, 0, 3, 6]
    assert apply.traces == 1


EDITS = {
    "global": ("K = 2.0\nf = lambda x: K * x", "K = 5.0"),
    "entry of an array": ("K = np.array([2.0])\nf = lambda x: (K * x)[0]", "K[0] = 5"),
    "entry of a dict": ("K = {'a': [2.0]}\nf = lambda x: K['a'][0] * x", "K['a'][0] = 5.0"),
    "helper": ("g = lambda: 2\nf = lambda x: g() * x", "g = lambda: 5"),
    "global of a helper": ("K = 2\ng = lambda: K\nf = lambda x: g() * x", "K = 5"),
    "branch": ("on = False\nf = lambda x: x * x + 6 if on else x + x", "on = True"),
    "index": ("i = 0\nf = lambda x: (x * jnp.array([2, 5]))[np.array([i])].sum()", "i = 1"),
    "attribute": ("class C: k = 2\nf = lambda x: C.k * x", "C.k = 5"),
    "object": ("class C:\n def __call__(s, x): return s.k * x\nf = C(); f.k = 2", "f.k = 5"),
    "seed": (
        "def f(x):\n state = np.random.get_state()\n return (2 if state[1][0] == 1 else 5) * x\n"
        "np.random.seed(1)",
        "np.random.seed(2)",
    ),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("x64", [True, False])
def test_an_edit_is_seen(apply, edit, x64):
    exec(EDITS[edit][0], script := dict(__name__="script", jnp=jnp, np=np))
    f, fused = script["f"], fuse(script["f"])
    with jax.enable_x64(x64):
        batched = lambda: jax.vmap(lambda x: apply(f, x))(np.full(2, X))[0]
        assert [apply(f, X), apply(f, X), fused(X), fused(X), batched()] == [6] * 5
        exec(EDITS[edit][1], script)
        assert [apply(f, X), fused(X), batched()] == [15] * 3


def test_the_methods_of_modules_see_edits(apply):
    source = "class f({}):\n def __call__(self, x): return self.gain() * x\n gain = lambda _: K"
    for base in "Load", "eqx.Module":
        cls = define(source.format(base), Load=Load, eqx=eqx, K=2.0)
        assert apply(as_function(cls()), X) == 6
        traces = apply.traces
        cls.__call__.__globals__["K"] = 5.0
        assert apply(as_function(cls()), X) == 15 and apply.traces == traces


def test_derivatives_reach_closures_and_follow_rules(apply):
    assert jax.grad(lambda k: apply(lambda x: k**2 * x, X))(2.0) == 12
    assert [jax.grad(apply, 1)(with_rule(k), X) for k in (2.0, 5.0)] == [2, 5]
    # An exponent is a number too, but the logarithm of its derivative must not appear.
    assert jax.grad(apply, 1)(lambda x: (-x) ** 2.0, X) == 6


def test_the_primitives_of_a_function_stay_visible():
    seen = []

    @filtered_jit
    def inspect(f, x):
        seen.append(str(jax.make_jaxpr(lambda x: f(x))(x)))
        return f(x)

    assert inspect(lambda x: jnp.floor(x) * (x < 4), X) == 3
    assert "floor" in seen[-1] and " lt " in seen[-1]


def test_a_function_in_a_result_is_the_users_own():
    f = lambda x: 2 * x
    given, value = filtered_jit(lambda f, x: (f, f(x)))(Partial(f), X)
    assert given.func is f and value == 6


def test_an_error_in_a_function_reaches_its_caller(apply):
    assert apply(lambda x: x, X) == 3
    with pytest.raises(ZeroDivisionError):
        apply(lambda x: 1 / 0, X)
    assert apply(lambda x: 2 * x, X) == 6


def test_code_that_has_gone_unused_is_freed(monkeypatch):
    monkeypatch.setattr(_dispatch, "_MOST_STRUCTURES", 3)
    inner = filtered_jit(lambda f, x: f(x))
    power, alive = filtered_jit(lambda f, x: inner(f, x)), []
    for n in range(2, 12):
        f = lambda x, n=n: x**n
        assert power(f, X) == 3**n
        alive.append(weakref.ref(f))
    del f
    gc.collect()
    executables = jax.devices()[0].client.live_executables
    before = len(executables())
    for n in range(12, 22):
        power(lambda x, n=n: x**n, X)
    gc.collect()
    assert len(executables()) <= before and not any(ref() for ref in alive[1:])
