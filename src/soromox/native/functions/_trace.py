"""One trace of a user's function, which can be run again with other numbers."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from soromox.native._arguments import join, split
from soromox.native._program import scan_counts
from soromox.native.functions._structure import (
    Place,
    Structure,
    inner_jaxprs,
    is_passed_whole,
    needs_two_words,
    take_apart,
)

__all__ = ["ArrayType", "Template", "Trace", "trace_function"]


@dataclasses.dataclass(frozen=True)
class ArrayType:
    """All that a trace knows of an argument."""

    shape: tuple[int, ...]
    dtype: Any
    is_weak: bool

    @staticmethod
    def of(array: Any) -> "ArrayType":
        aval = jax.typeof(array)
        return ArrayType(aval.shape, aval.dtype, aval.weak_type)


class _Slot(NamedTuple):
    """Where a constant lies among the numbers of a trace."""

    array: int
    dtype: Any
    start: int | None = None  # within a vector that packs many constants
    shape: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class Template:
    """A traced function of its arguments and of its numbers."""

    jaxpr: ClosedJaxpr
    slots: dict[Place, _Slot]
    result: tuple  # the static part of it

    def __call__(self, numbers: Sequence, arguments: Sequence) -> Any:
        """It binds the primitives of the trace, so JAX can transform it like the function."""

        def constant(place: Place, traced: Any) -> Any:
            if (slot := self.slots.get(place)) is None:
                return traced
            array = numbers[slot.array]
            if slot.start is None:  # It may have been widened with the other arguments.
                return array if array.dtype == slot.dtype else array.astype(slot.dtype)
            packed = jax.lax.slice_in_dim(array, slot.start, slot.start + int(np.prod(slot.shape)))
            if packed.ndim == 2:
                packed = _from_words(packed, slot.dtype)
            return jax.lax.stop_gradient(packed.reshape(slot.shape).astype(slot.dtype))

        return join(self.result, _evaluate(self.jaxpr, (), constant, *arguments))


class Trace(NamedTuple):
    structure: Structure
    numbers: tuple
    template: Template


def trace_function(
    function: Callable, types: Sequence[ArrayType], numbers_are_data: bool, makes_arrays: bool
) -> Trace:
    """Trace a function of arrays as it is now.

    With `makes_arrays`, Python's integers in its result are numbers too, and not static.
    """
    result: tuple = ()

    def flat(*arrays: Any) -> list:
        nonlocal result
        tree = function(*arrays)
        if makes_arrays:
            tree = jax.tree.map(lambda x: jnp.asarray(x) if isinstance(x, int) else x, tree)
        result, leaves = split(tree)
        return leaves

    examples = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.is_weak) for x in types]
    with jax.default_matmul_precision("highest"):
        jaxpr = jax.make_jaxpr(flat)(*examples)
    structure, constants = take_apart(jaxpr, result, numbers_are_data)
    numbers, slots = _packed(constants)
    kept = [None if ("const", k) in slots else _copy(x) for k, x in enumerate(jaxpr.consts)]
    return Trace(structure, numbers, Template(ClosedJaxpr(jaxpr.jaxpr, kept), slots, result))


def _copy(array: Any) -> Any:
    """JAX does not look at a NumPy array again while its own conversion of that is alive."""
    return array.copy() if isinstance(array, np.ndarray) else array


def _packed(constants: dict[Place, Any]) -> tuple[tuple, dict[Place, _Slot]]:
    """JAX's arrays as they are, and all others in one vector for each type."""
    arrays: list = []
    slots: dict[Place, _Slot] = {}
    by_type: dict[np.dtype, dict[Place, np.ndarray]] = {}
    for place, value in constants.items():
        if is_passed_whole(value):
            slots[place] = _Slot(len(arrays), value.dtype)
            arrays.append(value)
        else:
            by_type.setdefault(value.dtype, {})[place] = np.asarray(value)
    for dtype, group in by_type.items():
        start = 0
        for place, value in group.items():
            slots[place] = _Slot(len(arrays), dtype, start, value.shape)
            start += value.size
        packed = np.concatenate([value.ravel() for value in group.values()])
        arrays.append(_as_words(packed) if needs_two_words(dtype) else packed)
    return tuple(arrays), slots


def _as_words(numbers: np.ndarray) -> np.ndarray:
    """For each number, its upper and its lower 32 bits."""
    bits = numbers.view(np.uint64)
    return np.stack([bits >> np.uint64(32), bits], axis=1).astype(np.uint32)


def _from_words(words: jax.Array, dtype: Any) -> jax.Array:
    upper, lower = words.astype(np.uint64).T
    return jax.lax.bitcast_convert_type(upper << np.uint64(32) | lower, dtype)


def _evaluate(closed: ClosedJaxpr, path: Place, constant: Callable, *arguments: Any) -> list:
    """Run a jaxpr, with `constant(place, value)` for each of its constants."""
    jaxpr = closed.jaxpr
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    for k, (var, value) in enumerate(zip(jaxpr.constvars, closed.consts, strict=True)):
        values[var] = constant((*path, "const", k), value)

    def read(atoms: Sequence, where: int | str) -> list:
        return [
            constant((*path, where, k), atom.val) if isinstance(atom, Literal) else values[atom]
            for k, atom in enumerate(atoms)
        ]

    for row, equation in enumerate(jaxpr.eqns):
        primitive, operands = equation.primitive, read(equation.invars, row)
        bodies = [
            functools.partial(_evaluate, body, (*path, row, k), constant)
            for k, body in enumerate(inner_jaxprs(equation))
        ]
        if bodies:
            results = _CONTROL[primitive.name](operands, bodies, equation.params)
        else:
            with equation.ctx.manager:
                results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
            results = results if primitive.multiple_results else [results]
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars, "result")


def _scan(operands: list, bodies: list[Callable], params: dict) -> list:
    num_consts, num_carry = scan_counts(params)
    consts, rest = operands[:num_consts], operands[num_consts:]

    def step(carry: list, row: list) -> tuple[list, list]:
        results = bodies[0](*consts, *carry, *row)
        return results[:num_carry], results[num_carry:]

    options = {name: params[name] for name in ("length", "reverse", "unroll")}
    carry, rows = jax.lax.scan(step, rest[:num_carry], rest[num_carry:], **options)
    return [*carry, *rows]


def _while(operands: list, bodies: list[Callable], params: dict) -> list:
    middle, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    continues = lambda carry: bodies[0](*operands[:middle], *carry)[0]
    step = lambda carry: bodies[1](*operands[middle:end], *carry)
    return jax.lax.while_loop(continues, step, operands[end:])


_CONTROL: dict[str, Callable] = {
    "jit": lambda operands, bodies, _: bodies[0](*operands),
    "cond": lambda operands, bodies, _: jax.lax.switch(operands[0], bodies, *operands[1:]),
    "scan": _scan,
    "while": _while,
}
