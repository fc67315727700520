"""The base class of every parameter object: conversion, validation and immutable updates."""

import dataclasses
import types
import typing
from typing import Any, ClassVar, Self, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from soromox._base.checks import as_float, as_int, as_numbers, is_traced, to_device

__all__ = ["BaseSystemParams"]

_Module = TypeVar("_Module", bound=eqx.Module)


def assemble(cls: type[_Module], /, **fields: Any) -> _Module:
    """A module made of these fields, bypassing its constructor and checks."""
    module = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(module, name, value)
    return module


def copy_with(module: _Module, /, **fields: Any) -> _Module:
    """A shallow copy of a module with some fields set, bypassing its constructor and checks."""
    kept = {field.name: getattr(module, field.name) for field in dataclasses.fields(module)}
    return assemble(type(module), **kept | fields)


class BaseSystemParams(eqx.Module):
    """Numbers that can be differentiated, batched and swapped without a recompilation.

    A field annotated `Float[Array, ...]` accepts numbers, lists and NumPy arrays, and stores a JAX
    array of the default float type. Subclasses put their checks in the `validate_*` hooks. JAX
    rebuilds params without running any of this, so they can also hold gradients or batches.
    """

    _validates_on_construction: ClassVar[bool] = False

    def __check_init__(self) -> None:
        # Unlike `__post_init__`, this also runs for a subclass with a constructor of its own.
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None and _is_real(field.type):
                object.__setattr__(self, field.name, as_float(field.name, value))
        self._complete()
        if self._validates_on_construction:
            self.validate_for_update()

    def _normalized(self) -> dict[str, Any]:
        """Fields to overwrite after construction and `replace`: defaults and canonical forms."""
        return {}

    def _complete(self) -> None:
        for name, value in self._normalized().items():
            object.__setattr__(self, name, value)

    def replace(self, **updates: Any) -> Self:
        """A validated copy with these top-level fields changed.

        To change nested params, call their own `replace` and pass the result here.
        """
        fields = {field.name: field for field in dataclasses.fields(self)}
        if unknown := [name for name in updates if name not in fields]:
            raise KeyError(
                f"{type(self).__name__} has no field {', '.join(map(repr, unknown))}; "
                f"its fields are: {', '.join(fields) or 'none'}."
            )
        converted = {
            name: _convert(fields[name], getattr(self, name), value)
            for name, value in updates.items()
        }
        params = copy_with(self, **converted)
        params._complete()
        try:
            params.validate_for_update()
        except ValueError as error:
            if not any(_resized(getattr(self, name), getattr(params, name)) for name in updates):
                raise
            raise ValueError(
                f"{error} An update cannot change the number of segments, links, paths or "
                "channels: to do that, reconstruct the parameters, and the robot has to be "
                "constructed anew."
            ) from error
        return params

    def validate_structure(self) -> None:
        """Hook for checks of ranks, shapes and types. It must be safe on tracers."""

    def validate_values(self) -> None:
        """Hook for checks that need concrete numbers: finiteness, ranges, symmetry."""

    def validate_structure_compatibility(self, structure: Any) -> None:
        """Hook for checks of shapes against a model's structure. It must be safe on tracers."""

    def validate_value_compatibility(self, structure: Any) -> None:
        """Hook for checks of concrete numbers against a model's structure."""

    def validate(self) -> None:
        """Check the structure, then the values."""
        self.validate_structure()
        self.validate_values()

    def validate_against_structure(self, structure: Any) -> None:
        """`validate`, then both compatibility hooks."""
        self.validate()
        self.validate_structure_compatibility(structure)
        self.validate_value_compatibility(structure)

    def validate_for_update(self) -> None:
        """`validate`, or only `validate_structure` if any leaf is a tracer."""
        if is_traced(self):
            self.validate_structure()
        else:
            with jax.ensure_compile_time_eval():  # lets hooks use `jax.numpy` inside `jit`
                self.validate()

    def validate_for_update_against_structure(self, structure: Any) -> None:
        """`validate_against_structure`, without the two value hooks if any leaf is a tracer."""
        if is_traced(self, structure):
            self.validate_for_update()
            self.validate_structure_compatibility(structure)
        else:
            with jax.ensure_compile_time_eval():
                self.validate_against_structure(structure)


def _resized(old: Any, new: Any) -> bool:
    before, after = ([np.size(leaf) for leaf in jax.tree.leaves(tree)] for tree in (old, new))
    return old is not None and new is not None and before != after


def _is_real(annotation: Any) -> bool:
    """Whether an annotation is `Float[...]`, alone or in a union."""
    if isinstance(annotation, str):
        return annotation.startswith("Float[")
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return any(map(_is_real, typing.get_args(annotation)))
    return getattr(annotation, "dtype", None) is Float


def _convert(field: dataclasses.Field, old: Any, new: Any) -> Any:
    """The new value of a field, in the form in which that field is stored."""
    name = field.name
    if converter := field.metadata.get("converter"):
        return converter(new)
    if new is None or field.metadata.get("static"):
        return new
    if _is_real(field.type) or eqx.is_inexact_array(old):
        return as_float(name, new)
    if eqx.is_array(old) and old.dtype == np.int32:
        return as_int(name, new)
    if eqx.is_array(old) or (old is None and isinstance(new, list)):
        array = as_numbers(name, new)
        return to_device(array) if isinstance(array, np.ndarray) else array
    if isinstance(old, eqx.Module) and not isinstance(new, eqx.Module):
        raise TypeError(
            f"`{name}` must be of type {type(old).__name__}; got {type(new).__name__}. "
            f"Build it with `params.{name}.replace(...)`."
        )
    if not all(map(eqx.is_array_like, jax.tree.leaves(new))):
        raise TypeError(f"`{name}` must hold only arrays and numbers; got {type(new).__name__}.")
    return new
