"""A robot as nested classes, fields and arrays: what both formats of file hold.

The description has only public class and argument names, and is read by calling the public
constructors, so that every check runs and private fields are free to change. Each package says in
its `saving.py` which of its classes a file may name, and how they are taken apart.
"""

import functools
import os
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np

from soromox._base.saved_forms import Fields, HoldsCode, SavedForm
from soromox.actuation import saving as of_actuation
from soromox.environment import saving as of_environment
from soromox.systems import saving as of_systems

__all__ = [
    "CLASSES",
    "NEWEST_VERSION",
    "build",
    "construct",
    "describe",
    "fields_of",
]

NEWEST_VERSION = 3

_PACKAGES = of_systems, of_actuation, of_environment
CLASSES = {cls.__name__: cls for package in _PACKAGES for cls in package.CLASSES}
_FORMS = {cls: form for package in _PACKAGES for cls, form in package.FORMS.items()}


def describe(value: Any, where: str, arrays: dict[str, Any]) -> Any:
    """`value` as JSON. Its arrays go into `arrays`, under their paths, which start with `where`."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if eqx.is_array(value):
        arrays[where] = value
        return {"array": where}
    if isinstance(value, tuple | list):
        return [describe(item, f"{where}.{i}", arrays) for i, item in enumerate(value)]
    name = "function" if isinstance(value, functools.partial) else type(value).__name__
    if not _is_known(value):
        raise _user_defined(where, name)
    try:
        fields = fields_of(value).items()
    except HoldsCode as error:
        raise _user_defined(where, str(error)) from None
    return {"class": name, "fields": {k: describe(v, f"{where}.{k}", arrays) for k, v in fields}}


def build(node: Any, arrays: Mapping[str, np.ndarray], version: int = NEWEST_VERSION) -> Any:
    """The inverse of `describe`, for a description from a file of this version."""
    if isinstance(node, list):
        return tuple(build(item, arrays, version) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    if node["class"] not in CLASSES:
        raise ValueError(f"this release has no class {node['class']!r}.")
    fields = {name: build(value, arrays, version) for name, value in node["fields"].items()}
    return construct(CLASSES[node["class"]], fields, version)


def fields_of(instance: Any) -> Fields:
    """What `construct` needs to make it again."""
    form = _form_of(type(instance))
    is_unset = lambda x: x is None or (isinstance(x, bool | tuple) and not x)
    fields = form.fields(instance).items()
    return {name: x for name, x in fields if not (name in form.optional_fields and is_unset(x))}


def construct(cls: type, fields: Fields, version: int) -> Any:
    form = _form_of(cls)
    return form.build(cls, form.upgrade(fields) if version < 3 else fields)


def _is_known(instance: Any) -> bool:
    """Whether a file may name its class. A user's subclass of one of ours is not among those."""
    return CLASSES.get(type(instance).__name__) is type(instance)


def _form_of(cls: type) -> SavedForm:
    return next((_FORMS[base] for base in cls.__mro__ if base in _FORMS), SavedForm())


def _user_defined(where: str, what: str) -> TypeError:
    return TypeError(
        f"`{where}` has a user-defined {what}, and a file holds no code. Save the robot without "
        "it, or keep the numbers alone with `equinox.tree_serialise_leaves`."
    )
