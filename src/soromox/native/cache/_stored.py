"""Whole executables on disk, under a key that is known before tracing.

A second run of a program then neither traces nor compiles. The key is the fingerprint of the
function and its static arguments, the structure of users' functions, the types of the arrays, and
the installation. Wherever that might not tell two programs apart, the call is traced as usual, and
finds its kernels in the cache.
"""

import contextlib
import functools
import pickle
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import serialize_executable

from soromox.native import _backend
from soromox.native._arguments import join, split
from soromox.native._dispatch import Compiled, Dispatcher
from soromox.native._eager import is_plain
from soromox.native._fuse import Function
from soromox.native.cache import _cache
from soromox.native.cache._fingerprint import Uncertain, fingerprint
from soromox.native.cache._installation import check_unedited, describe_installation
from soromox.native.functions._specialization import Signature

__all__ = ["key_of", "stored_jit", "stored_partial"]


@jax.tree_util.register_static
class _Context:
    """The name of a state of JAX's flags. Its own cache of traces tells which calls share one."""


_Slot = tuple[_Context, tuple]  # the name of one executable: a context, and the arrays' types


def stored_jit(f: Function) -> Function:
    """`filtered_jit`, with the executables of plain calls kept on disk.

    A call is plain outside all of JAX's transformations, with its arrays on the default device.
    Each call costs about 0.1 ms more, so this suits functions that run for longer.
    """
    call = _StoringDispatcher(f).call
    return functools.wraps(f)(lambda *args, **kwargs: call(args, kwargs))  # type: ignore[return-value]


def stored_partial(f: Callable) -> Callable[..., Callable]:
    """Like `stored_jit`, for a function that runs several times with other first arguments.

    The result takes the arguments of the first run. It gives a function of the first few of them,
    whose leaves must be arrays and keep their types.
    All its runs see users' functions in one state.
    """
    dispatcher = _StoringDispatcher(f)

    def bind(*args: Any) -> Callable:
        static, arrays = split((args, {}))
        run = dispatcher.find(args, {}, static, arrays)

        def again(*first: Any) -> Any:
            leaves = jax.tree.leaves(first)
            return run([*leaves, *arrays[len(leaves) :]])

        return again

    return bind


class _Stored(Compiled):
    def __init__(self, function: Callable[[list], Any], describe: Callable[[], Any]) -> None:
        super().__init__(function, describe)
        self.contexts = jax.jit(lambda: _Context())
        self.executables: dict[_Slot, Callable[[list], Any]] = {}

    def prepare(self, arrays: list) -> None:
        if self._slot(arrays) not in self.executables:
            super().prepare(arrays)

    def run(self, arrays: list) -> Any:
        if (slot := self._slot(arrays)) is None:
            return self.jitted(arrays)
        if slot not in self.executables:
            self.executables[slot] = self._compile(arrays)
        return self.executables[slot](arrays)

    def _slot(self, arrays: list) -> _Slot | None:
        """That of a plain call. Its executable is loaded if the disk has one."""
        if not is_plain(leaves := jax.tree.leaves(arrays)):
            return None
        slot = self.contexts.eval_shape(), tuple(map(jax.typeof, leaves))
        if slot not in self.executables and (key := self._key(arrays)) and (loaded := _load(key)):
            self.executables[slot] = loaded
        return slot

    def _key(self, arrays: list) -> str | None:
        return key_of(*self.describe(), [repr(jax.typeof(x)) for x in jax.tree.leaves(arrays)])

    def _compile(self, arrays: list) -> Callable[[list], Any]:
        fallbacks = len(_backend.fallbacks)
        lowered = self.jitted.lower(arrays)
        compiled = lowered.compile()
        with contextlib.suppress(Exception):  # The cache is never worth an error.
            # A fallback must be reported by every run.
            if len(_backend.fallbacks) == fallbacks and (key := self._key(arrays)):
                check_unedited()
                _store(key, lowered, compiled)
        return compiled


class _StoringDispatcher(Dispatcher):
    """The disk also says how users' functions are called, so that they alone need tracing."""

    compiled_class = _Stored

    def known_signatures(self, kind: tuple) -> list[Signature]:
        with contextlib.suppress(Exception):  # Tracing will find them.
            if (key := key_of(self.f, kind)) and (entry := _cache.read(key)):
                return _unpickled(entry)
        return []

    def note_signatures(self, kind: tuple, signatures: list[Signature]) -> None:
        with contextlib.suppress(Exception):
            # Equinox's modules survive pickling, but the structures that JAX makes of them do not.
            examples = [x._replace(static=join(x.static, [0.0] * len(x.types))) for x in signatures]
            entry = pickle.dumps(examples)
            if (key := key_of(self.f, kind)) and _unpickled(entry) == signatures:
                _cache.write(key, entry)


def _unpickled(entry: bytes) -> list[Signature]:
    return [x._replace(static=split(x.static)[0]) for x in pickle.loads(entry)]


def key_of(f: Callable, *details: Any) -> str | None:
    """The name on disk of something about one of our functions, unless none would be safe."""
    if not _backend.runs_cpu_kernels():
        return None
    from soromox.native.llvm import _llvm  # Only the native path may need llvmlite.

    try:
        digest = fingerprint((f.__module__, f.__qualname__, details))
        return _llvm.key_of(repr([digest, describe_installation()]))
    except (Uncertain, OSError):
        return None


def _store(key: str, lowered: jax.stages.Lowered, compiled: jax.stages.Compiled) -> None:
    from soromox.native.cpu._runtime import PREFIX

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
    from soromox.native.cpu._runtime import restore

    with contextlib.suppress(Exception):  # Tracing will do, and report whatever is wrong.
        if entry := _cache.read(key):
            targets, executable, in_tree, result = pickle.loads(entry)
            if all(map(restore, targets)):
                device = _backend.default_device()
                return serialize_executable.deserialize_and_load(
                    executable, in_tree, jax.tree.structure(result), device.client, [device]
                )
    return None
