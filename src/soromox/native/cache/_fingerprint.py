"""A digest of the static arguments of a call, which another process can compute too.

It is the hash of a pickle. Our own code and that of a few libraries is only named, since
`_installation` covers it. Users' functions have been replaced by stand-ins before. Anything else
raises `Uncertain`, so that the call is traced.
"""

import enum
import hashlib
import io
import pickle
from types import EllipsisType, NoneType
from typing import Any

import jax
from jax.extend.core import Primitive

from soromox.native.functions._origin import library_name
from soromox.native.functions._specialization import Specialization

__all__ = ["Uncertain", "fingerprint"]

_PLAIN_TYPES = {
    *(NoneType, EllipsisType, bool, int, float, complex, str, bytes, range, slice),
    *(tuple, list, dict, set, frozenset),
}


class Uncertain(Exception):
    """An object may depend on something that a fingerprint cannot see."""


def fingerprint(thing: Any) -> str:
    """Raises `Uncertain`."""
    file = io.BytesIO()
    try:
        _Pickler(file).dump(thing)
    except Exception as error:  # What cannot be pickled raises errors of many kinds.
        raise Uncertain(str(error)) from error
    return hashlib.sha256(file.getvalue()).hexdigest()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # Otherwise the bytes would depend on which equal objects are identical.

    def persistent_id(self, thing: Any) -> Any:
        """What to pickle in place of `thing`, or None if it can be pickled as it is."""
        kind = type(thing)
        if kind in _PLAIN_TYPES:
            return None
        if callable(thing) and (name := library_name(thing)):
            return name
        if kind is jax.tree_util.PyTreeDef:
            return "tree", thing.node_data(), thing.children()
        if kind is Specialization:
            if not thing.is_reusable:
                raise Uncertain("a user's function has run with numbers that are no arguments")
            return "functions", thing.signatures, thing.structures
        if isinstance(thing, enum.Enum):
            return "member", kind, thing.name
        if kind is type and thing in _PLAIN_TYPES:
            return thing.__name__
        # The rules of a primitive lie in tables elsewhere.
        if isinstance(thing, type | Primitive) or not library_name(kind):
            raise Uncertain(f"it depends on {thing if isinstance(thing, type) else kind}")
        return None  # An instance is pickled as its class and its state.
