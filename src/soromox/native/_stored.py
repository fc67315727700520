"""Whole executables on disk, under a key that is known before tracing.

A second run of a program then neither traces nor compiles. The key is the fingerprint of the
function and its static arguments, the types of the arrays, and the installation. Wherever that
might not tell two programs apart, the call is traced as usual, and finds its kernels in the cache.
"""

import contextlib
import functools
import pickle
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import serialize_executable
from jax.extend.core import get_opaque_trace_state

from soromox.native import _backend, _cache
from soromox.native._arguments import split
from soromox.native._fingerprint import Uncertain, fingerprint
from soromox.native._fuse import Function, jit_split
from soromox.native._installation import check_unedited, describe_installation

__all__ = ["stored_jit"]

# JAX remembers its trace of a user's function even if a global of that has changed since. With
# the fingerprint in this context, such a trace is never taken for that of another fingerprint.
_traced_for = jax.make_user_context(None)
with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


@jax.tree_util.register_static
class _Slot:
    """The place of one executable. JAX's own cache of traces tells which calls share a slot."""

    run: Callable[[list], Any] | None = None


def stored_jit(f: Function) -> Function:
    """`filtered_jit`, with the executables of plain calls kept on disk.

    A call is plain outside all of JAX's transformations, with its arrays on the default device.
    Each call costs about 0.1 ms more, so this suits functions that run for longer.
    """
    jitted = jit_split(f)
    slots = jax.jit(lambda static, arrays: _Slot(), static_argnums=0)

    @functools.wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        static, arrays = split((args, kwargs))
        if not _is_plain(arrays):
            return jitted(static, arrays)
        slot = slots.eval_shape(static, arrays)
        if slot.run is None:
            slot.run = _executable(call, jitted, static, arrays)
        return slot.run(arrays)

    return call  # type: ignore[return-value]


def _is_plain(arrays: list) -> bool:
    return (
        get_opaque_trace_state() == _UNTRANSFORMED
        and not jax.config.jax_disable_jit  # type: ignore[attr-defined]
        and jax.sharding.get_abstract_mesh().empty
        and not any(getattr(array, "committed", False) for array in arrays)
        and _backend.runs_cpu_kernels()
    )


def _executable(f: Callable, jitted: Any, static: tuple, arrays: list) -> Callable[[list], Any]:
    from soromox.native import _llvm  # Only the native path may need llvmlite.

    try:
        before = fingerprint((f, static))
        types = [repr(jax.typeof(array)) for array in arrays]
        key = _llvm.key_of(repr([before.digest, types, describe_installation()]))
    except (Uncertain, OSError):
        return functools.partial(jitted, static)
    if loaded := _load(key):
        return loaded

    fallbacks = len(_backend.fallbacks)
    with _traced_for(before.digest if before.has_user_code else None):
        lowered = jitted.lower(static, arrays)
    compiled = lowered.compile()
    # A fallback must be reported by every run, and a function may change what it reads.
    with contextlib.suppress(Exception):  # The cache is never worth an error.
        if len(_backend.fallbacks) == fallbacks and fingerprint((f, static)) == before:
            check_unedited()
            _store(key, lowered, compiled)
    return compiled


def _store(key: str, lowered: jax.stages.Lowered, compiled: jax.stages.Compiled) -> None:
    from soromox.native._runtime import PREFIX

    targets = set(re.findall(r"custom_call @\"?(\w+)", lowered.as_text()))
    executable, in_tree, out_tree = serialize_executable.serialize(compiled)
    # Equinox's modules survive pickling, but the structures that JAX makes of them do not.
    entry = pickle.dumps(
        (targets, executable, in_tree, out_tree.unflatten([0] * out_tree.num_leaves))
    )
    # Other targets, such as LAPACK's and callbacks, are registered only by tracing.
    is_ours = all(target.startswith(PREFIX) for target in targets)
    if is_ours and jax.tree.structure(pickle.loads(entry)[-1]) == out_tree:
        _cache.write(key, entry)


def _load(key: str) -> jax.stages.Compiled | None:
    from soromox.native._runtime import restore

    with contextlib.suppress(Exception):  # Tracing will do, and report whatever is wrong.
        if entry := _cache.read(key):
            targets, executable, in_tree, result = pickle.loads(entry)
            if all(map(restore, targets)):
                device = _backend.default_device()
                return serialize_executable.deserialize_and_load(
                    executable, in_tree, jax.tree.structure(result), device.client, [device]
                )
    return None
