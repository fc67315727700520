"""Conversion and checking of what users pass in.

Shapes are checked always, values only when they are concrete. Concrete values go through NumPy,
so a check compiles nothing and also works on an array closed over inside `jax.jit`.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

__all__: list[str] = []


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, so that its value cannot be inspected."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def to_device(value: np.ndarray) -> Array:
    """A JAX copy of `value` that is concrete even inside a traced function."""
    with jax.core.eval_context():
        return jax.device_put(np.array(value))  # JAX may alias the buffer, hence the copy


def as_numbers(name: str, value: Any) -> Any:
    """`value` as an array of real numbers: NumPy if it is concrete, JAX if it is traced."""
    try:
        array = jnp.asarray(value) if is_traced(value) else np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"`{name}` must be a rectangular array, with rows of one length; got {_show(value)}."
        ) from error
    if array.dtype.kind not in "biuf" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(
            f"`{name}` must be a real number or an array of real numbers; "
            f"got {type(value).__name__} {_show(value)}."
        )
    return array


def as_argument(name: str, value: Any) -> Any:
    """Like `as_float`, but what needs converting stays in NumPy, which `jit` takes more quickly."""
    dtype = jax.dtypes.canonicalize_dtype(np.float64)
    if isinstance(value, jax.Array) and value.dtype == dtype and not value.weak_type:
        return value
    if type(value) is float:
        return np.array(value, dtype)
    array = as_numbers(name, value)
    if isinstance(array, np.ndarray):
        return array.astype(dtype)
    return jax.lax.convert_element_type(array, dtype)


def as_float(name: str, value: Any) -> Float[Array, "..."]:
    """`value` as a JAX array of the default float type.

    The result is never weakly typed, so swapping it for another never causes a retrace.
    """
    array = as_argument(name, value)
    return to_device(array) if isinstance(array, np.ndarray) else array


def as_int(name: str, value: Any) -> Int[Array, "..."]:
    """`value` as an int32 JAX array; a number that is not whole is refused."""
    array = as_numbers(name, value)
    if not isinstance(array, np.ndarray):
        return jax.lax.convert_element_type(array, np.int32)
    _check_whole(name, array)
    return to_device(array.astype(np.int32))


def as_indices(name: str, value: Any) -> tuple[int, ...]:
    """An integer or a flat sequence of them as a tuple, for a static field."""
    if is_traced(value):
        raise TypeError(f"`{name}` is structural and cannot be traced; pass Python integers.")
    array = np.atleast_1d(as_numbers(name, value))
    check_shape(name, array, ("count",))
    _check_whole(name, array)
    return tuple(int(entry) for entry in array)


def as_count(name: str, value: Any) -> int:
    """A non-negative integer, for a static field."""
    check_shape(name, value, (), "a single integer")
    (count,) = as_indices(name, value)
    check_entries(name, count, count >= 0, "non-negative")
    return count


def as_positive_count(name: str, value: Any) -> int:
    count = as_count(name, value)
    check_entries(name, count, count > 0, "at least 1")
    return count


def as_switch(name: str, value: Any) -> bool:
    """A yes or a no. A string such as "false" is refused rather than read as true."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise TypeError(f"`{name}` must be True or False; got {value!r}.")
    return bool(value)


def as_shaped(name: str, value: Any, shape: Sequence[int | str], meaning: str = "") -> Array:
    """`as_float`, then `check_shape`."""
    array = as_float(name, value)
    check_shape(name, array, shape, meaning)
    return array


def as_finite(name: str, value: Any, shape: Sequence[int | str], meaning: str = "") -> Array:
    """`as_shaped`, then `check_finite`."""
    array = as_shaped(name, value, shape, meaning)
    check_finite(name, array)
    return array


def broadcast(name: str, value: Any, count: int, each: str = "channel") -> Float[Array, " count"]:
    """A scalar repeated `count` times, or a vector of that length as it is."""
    array = as_numbers(name, value)
    if array.shape not in ((), (count,)):
        raise ValueError(
            f"`{name}` must be a scalar or have shape ({count},), one entry per {each}; "
            f"got {array.shape}."
        )
    xp = np if isinstance(array, np.ndarray) else jnp
    return as_float(name, xp.broadcast_to(array, (count,)))


def as_pytree(function: Callable) -> Callable:
    """A plain function becomes structure, so that it can pass through `jax.jit`."""
    is_leaf = jax.tree_util.all_leaves([function])
    return jax.tree_util.Partial(function) if is_leaf else function


@contextlib.contextmanager
def tracing(what: str, other_cure: str = "") -> Iterator[None]:
    """Around a call of a user's function. If JAX cannot trace that, the error says what to do."""
    try:
        yield
    except (
        jax.errors.ConcretizationTypeError,
        jax.errors.TracerArrayConversionError,
        jax.errors.TracerIntegerConversionError,
    ) as error:
        raise TypeError(
            f"{what} must be traceable by JAX, but it needs the value of an argument. Use "
            "`jax.numpy` in place of `numpy` and `math`, as in `jnp.sin(t)`, and "
            f"`jnp.where(t < 1, a, b)` in place of `if`{other_cure}."
        ) from error


def as_signal(name: str, value: Any) -> Any:
    """A function as a pytree, or else a finite array."""
    if callable(value):
        return as_pytree(value)
    check_finite(name, array := as_float(name, value))
    return array


def as_space_vector(name: str, value: Any) -> Float[Array, "3"]:
    """Two numbers stand for a vector in the xy plane."""
    numbers = as_numbers(name, value)
    if numbers.shape == (2,):
        numbers = (np if isinstance(numbers, np.ndarray) else jnp).append(numbers, 0.0)
    return as_finite(name, numbers, (3,), "or (2,) in the plane")


def as_field(name: str, value: Any) -> Any:
    """A vector in space, or a function that gives one."""
    return as_pytree(value) if callable(value) else as_space_vector(name, value)


def field_at(name: str, field: Any, *arguments: Any) -> Float[Array, "3"]:
    """The value of what `as_field` gives."""
    return as_space_vector(f"{name}(...)", field(*arguments)) if callable(field) else field


def as_names(name: str, value: Any) -> tuple[str, ...] | None:
    """One name or several, for a static field. None stays."""
    names = (value,) if isinstance(value, str) else value
    if names is None:
        return None
    if not isinstance(names, tuple | list | set) or not all(isinstance(x, str) for x in names):
        raise TypeError(f"`{name}` must be a name or a list of names; got {_show(value)}.")
    return tuple(sorted(names))


def check_type(name: str, value: Any, expected: type, error: type[Exception] = TypeError) -> None:
    """Raise `error` unless `value` is an instance of `expected`."""
    if not isinstance(value, expected):
        raise error(f"`{name}` must be of type {expected.__name__}; got {type(value).__name__}.")


def check_shape(name: str, value: Any, shape: Sequence[int | str], meaning: str = "") -> None:
    """Raise `ValueError` unless `value` has that shape; a string names an axis of any length.

    `meaning` goes into the message, as in "one entry per segment".
    """
    got = None if value is None else tuple(np.shape(value))
    if (
        got is None
        or len(got) != len(shape)
        or any(not isinstance(want, str) and want != n for want, n in zip(shape, got, strict=True))
    ):
        wanted = str(tuple(shape)).replace("'", "")
        raise ValueError(
            f"`{name}` must have shape {wanted}{', ' + meaning if meaning else ''}; got {got}."
        )


def check_entries(name: str, value: Any, valid: Any, requirement: str) -> None:
    """Raise `ValueError`, quoting the first entry of `value` at which `valid` is false."""
    valid = np.asarray(valid)
    if not valid.all():
        index = tuple(int(i) for i in np.argwhere(~valid)[0])
        where = f" at index {index[0] if len(index) == 1 else index}" if index else ""
        raise ValueError(f"`{name}` must be {requirement}; got {np.asarray(value)[index]}{where}.")


def check_callable(name: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"`{name}` must be callable; got {type(value).__name__}.")


def check_finite(name: str, value: Any) -> None:
    """Refuse NaN and infinity. Like every check of values here, it lets a tracer pass."""
    if not is_traced(value):
        check_entries(name, value, np.isfinite(np.asarray(value)), "finite")


def check_positive(name: str, value: Any) -> None:
    """Require finite entries above zero."""
    check_finite(name, value)
    if not is_traced(value):
        check_entries(name, value, np.asarray(value) > 0, "positive")


def check_nonnegative(name: str, value: Any) -> None:
    """Require finite entries of at least zero."""
    check_finite(name, value)
    if not is_traced(value):
        check_entries(name, value, np.asarray(value) >= 0, "non-negative")


def check_symmetric(name: str, value: Any, *, semidefinite: bool = False) -> None:
    """Require finite matrices, in the last two axes, that are symmetric up to rounding.

    The tolerance is that of single precision, in which the numbers may have been stored.
    """
    check_finite(name, value)
    if is_traced(value) or np.size(value) == 0:
        return
    matrix = np.asarray(value, dtype=float)
    rounding = 1e-6 * np.abs(matrix).max(axis=(-2, -1), keepdims=True)
    check_entries(name, matrix, np.abs(matrix - matrix.mT) <= rounding, "symmetric")
    if semidefinite:
        eigenvalues = np.linalg.eigvalsh(matrix)
        if (eigenvalues < -rounding[..., 0]).any():
            raise ValueError(
                f"`{name}` must be positive semi-definite; "
                f"got an eigenvalue of {eigenvalues.min():.6g}."
            )


def is_round_off(values: np.ndarray) -> np.ndarray:
    """Which entries are zero but for rounding, as r cos(π/2) is beside r.

    The tolerance is that of single precision, in which the numbers may have been computed. Where
    all entries are tiny, it is that of double precision on a number of order one.
    """
    size = np.abs(values)
    return size <= max(1e-6 * size.max(initial=0.0, where=np.isfinite(size)), 1e-15)


def _check_whole(name: str, array: np.ndarray) -> None:
    whole = (array == np.round(array)) & (np.abs(array) < 2**31) if array.dtype != bool else False
    check_entries(name, array, np.broadcast_to(whole, array.shape), "an integer")


def _show(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def require(value: Any, holds: Any, message: str) -> Any:
    """`value`; or a `RuntimeError`, now if `holds` is known and else when the program runs."""
    if is_traced(holds):
        return eqx.error_if(value, ~holds, message)
    if not holds:
        raise RuntimeError(message)
    return value
