"""How a class is taken apart for a file, and put together again.

Most classes need no word: a file holds the fields that their constructor takes. A package lists its
other classes in the table `FORMS` of its `saving.py`. A form also holds for the subclasses.
"""

import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import equinox as eqx

__all__ = ["Fields", "HoldsCode", "SavedForm", "constructor_fields", "public_classes"]

Fields = dict[str, Any]


class HoldsCode(Exception):
    """A form raises it for a function of the user's own. Its message says what that is."""


def constructor_fields(instance: Any) -> Fields:
    """A private field goes by its name without the underscore."""
    names = [field.name for field in dataclasses.fields(instance) if field.init]
    return {name.lstrip("_"): getattr(instance, name) for name in names}


class SavedForm(NamedTuple):
    """What a file holds of a class.

    Attributes:
        fields: Takes an instance apart. The names are public ones, since files outlive releases.
        build: Makes it again from the class and those fields, through the checked constructors.
        optional_fields: Those that are left out unless they are set, which keeps a text short.
        upgrade: Turns the fields in a file before version 3 into those that mean the same today.
    """

    fields: Callable[[Any], Fields] = constructor_fields
    build: Callable[[Any, Fields], Any] = lambda cls, fields: cls(**fields)
    optional_fields: tuple[str, ...] = ()
    upgrade: Callable[[Fields], Fields] = lambda fields: fields


def public_classes(package: ModuleType) -> list[type]:
    """Those of its public classes that are pytrees."""
    members = (getattr(package, name) for name in package.__all__)
    return [x for x in members if isinstance(x, type) and issubclass(x, eqx.Module)]
