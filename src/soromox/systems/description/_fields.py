"""Converters and checks for the fields that several families have in common."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from soromox._base.checks import as_float, check_shape, is_traced

__all__: list[str] = []

MAX_DOFS = 2000
MAX_GAUSS_POINTS = 64
# With this many Gauss points for each order of a basis, and three more, the stiffness of a uniform
# link is within 1 % for every strain field. Polynomials need one for each order, and are exact.
_GAUSS_POINTS_PER_ORDER = {"fourier": 4, "gaussian": 3, "imq": 6}

Tree = TypeVar("Tree")


def static(converter: Callable[[str, Any], Any], name: str, **options: Any) -> Any:
    """A static field that stores `converter(name, value)`."""
    return eqx.field(static=True, converter=lambda value: converter(name, value), **options)


def as_integer(name: str, value: Any) -> int:
    """A Python or NumPy integer as an `int`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"`{name}` must be an int; got {type(value).__name__} {value!r}.")
    return int(value)


def as_number_of(name: str, value: Any) -> int:
    """How many there are of something that a robot has at least one of."""
    if not 1 <= as_integer(name, value) <= MAX_DOFS:
        raise ValueError(f"`{name}` must be between 1 and {MAX_DOFS}; got {value}.")
    return int(value)


def as_choice(choices: Collection[str], name: str, value: Any) -> str:
    """One of several names, in lower case."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value.lower()


def as_gauss_count(name: str, value: Any, minimum: int = 1) -> int:
    """The number of quadrature nodes of one segment."""
    if not minimum <= as_integer(name, value) <= MAX_GAUSS_POINTS:
        raise ValueError(
            f"`{name}` must be between {minimum} and {MAX_GAUSS_POINTS}; got {value}. "
            "For a finer rule than that allows, use more segments."
        )
    return int(value)


def ample_gauss_points(basis: str, order: int) -> int:
    """A number of Gauss points that integrates the products of a basis's functions accurately."""
    return max(5, _GAUSS_POINTS_PER_ORDER.get(basis, 1) * order + 3)


def as_selector(name: str, value: Any) -> tuple[bool, ...] | None:
    """Booleans in any shape as a flat tuple; `None` stays."""
    if value is None:
        return None
    if is_traced(value):
        raise TypeError(f"`{name}` is structural and cannot be traced; pass a NumPy array.")
    flags = np.asarray(value)
    if flags.dtype != bool and flags.size:
        raise TypeError(
            f"`{name}` must hold booleans; got {flags.dtype}. "
            "Convert it with `numpy.asarray(..., dtype=bool)`."
        )
    return tuple(flags.ravel().tolist())


def selection(selector: tuple[bool, ...] | None, segments: int, strains: int) -> np.ndarray:
    """A `strain_selector` as a mask with one row per segment. One row stands for all."""
    if selector is None:
        return np.ones((segments, strains), dtype=bool)
    if len(selector) == strains:
        return np.tile(np.array(selector, dtype=bool), (segments, 1))
    if len(selector) != segments * strains:
        raise ValueError(
            f"`strain_selector` must have {segments * strains} entries, {strains} for each of "
            f"{segments} segments, or just {strains} for all of them; got {len(selector)}."
        )
    return np.array(selector, dtype=bool).reshape(segments, strains)


def count_of(params: Any, name: str, each: str) -> int:
    """The length of the vector field that sets the number of segments or links."""
    value = getattr(params, name)
    check_shape(name, value, ("N",), f"one entry per {each}")
    if len(value) == 0:
        raise ValueError(f"`{name}` must have an entry for at least one {each}; got none.")
    return len(value)


def count_in(params: Any, names: str) -> int:
    """The number of entries in the first of these fields that is not a single number, or else 1."""
    shapes = (np.shape(getattr(params, name)) for name in names.split())
    return next((shape[0] for shape in shapes if shape), 1)


def repeated(
    params: Any, names: str, shape: tuple[int, ...], given: tuple[int, ...] = ()
) -> dict[str, Any]:
    """Those of these fields that have the `given` shape, each repeated to fill `shape`."""
    fields = {name: getattr(params, name) for name in names.split()}

    def filled(name: str, value: Any) -> Any:
        xp, value = with_array_module(value)
        return as_float(name, xp.resize(value, shape))

    return {k: filled(k, x) for k, x in fields.items() if x is not None and np.shape(x) == given}


def check_shapes(params: Any, names: str, shape: tuple[int | str, ...], meaning: str) -> None:
    """Require one shape of several fields, whose `names` are separated by spaces."""
    for name in names.split():
        check_shape(name, getattr(params, name), shape, meaning)


def check_each(params: Any, names: str, check: Callable[[str, Any], None]) -> None:
    """Apply one check of values to those of several fields that are set."""
    for name in names.split():
        if (value := getattr(params, name)) is not None:
            check(name, value)


def check_num_dofs(count: Any, what: str = "The number of coordinates") -> None:
    """Refuse a robot whose dense matrices would be out of proportion to any use."""
    if count > MAX_DOFS:
        raise ValueError(
            f"{what} must be at most {MAX_DOFS}; got {count}. Use fewer segments, fewer active "
            "strains or lower orders."
        )


def as_index(name: str, value: Any, count: int) -> Any:
    """An index into `count` items, checked unless traced. Negative ones count from the end."""
    if is_traced(value):
        return value
    index = as_integer(name, np.asarray(value)[()])
    if not -count <= index < count:
        raise IndexError(f"`{name}` must be between 0 and {count - 1}; got {index}.")
    return np.int32(index % count)


def with_array_module(tree: Tree) -> tuple[Any, Tree]:
    """`jax.numpy` and the tree if it is traced. Otherwise NumPy, which compiles nothing."""
    return (jnp, tree) if is_traced(tree) else (np, jax.tree.map(np.asarray, tree))
