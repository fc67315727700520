"""Where paths run inside a rod: an offset d(s) in the section frame, over a span of segments."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from soromox._base.checks import (
    as_float,
    as_indices,
    as_int,
    as_numbers,
    check_entries,
    check_finite,
    check_nonnegative,
    check_shape,
    check_type,
    is_round_off,
    is_traced,
)
from soromox._base.params import copy_with
from soromox.actuation._builtin import ComponentParams, Parameterized, check_unchanged

__all__: list[str] = []

Law = Callable[[Any, Any], Float[Array, "3"]]

_SPANS = ("start_segment_index", "end_segment_index")
_MOST_GUIDES = 1000


class BaseThreadlikeRoutingParams(ComponentParams):
    """The numbers of a routing law.

    A subclass gives each array a leading path axis, and supplies the property `num_paths` and the
    static tuples `start_segment_index` and `end_segment_index`: each path's first and last segment.
    """

    # A subclass is checked once a routing is made of it, so it can also describe a single path.
    _validates_on_construction: ClassVar[bool] = False

    if TYPE_CHECKING:

        @property
        def start_segment_index(self) -> tuple[int, ...]: ...

        @property
        def end_segment_index(self) -> tuple[int, ...]: ...

    @property
    def num_paths(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define the property `num_paths`.")

    @property
    def start_segment_index_array(self) -> Int[Array, " path"]:
        return as_int("start_segment_index", self.start_segment_index)

    @property
    def end_segment_index_array(self) -> Int[Array, " path"]:
        return as_int("end_segment_index", self.end_segment_index)

    def replace(self, **updates: Any) -> Self:
        """A validated copy with these fields changed. A span is taken only if it is unchanged."""
        for name in _SPANS:
            if name in updates:
                span = as_indices(name, updates.pop(name))
                check_unchanged(f"`{name}`", tuple(getattr(self, name)), span)
        return super().replace(**updates)

    def assert_same_topology(self, other: Any) -> None:
        """Raise `ValueError` unless `other` has this very class, as many paths and these spans."""
        check_unchanged("the class of the routing's params", type(self), type(other))
        for name in ("num_paths", *_SPANS):
            check_unchanged(f"`{name}`", getattr(self, name), getattr(other, name))

    def validate_structure_for_robot(self, num_segments: int) -> None:
        """Require 0 ≤ start ≤ end < `num_segments` of every span."""
        self._check_spans()
        end = np.array(self.end_segment_index)
        limit = f"below the robot's number of segments, {num_segments}"
        check_entries("end_segment_index", end, end < num_segments, limit)

    def _normalized(self) -> dict[str, Any]:
        fields = {field.name for field in dataclasses.fields(self)}
        return {name: as_indices(name, getattr(self, name)) for name in _SPANS if name in fields}

    def _replaced_by(self, other: Any) -> Any:
        self.assert_same_topology(other)
        return other

    def _check_spans(self) -> None:
        for name in _SPANS:
            check_shape(name, getattr(self, name), (self.num_paths,), "one entry per path")
        start, end = np.array(self.start_segment_index), np.array(self.end_segment_index)
        check_entries("start_segment_index", start, start >= 0, "non-negative")
        check_entries("start_segment_index", start, start <= end, "at most `end_segment_index`")


def _span_field(name: str) -> Any:
    return eqx.field(static=True, converter=functools.partial(as_indices, name))


class LinearThreadlikeRoutingParams(BaseThreadlikeRoutingParams):
    """Paths at d(s) = `intercept` + `slope`·s, where s is measured from the robot's base.

    The x components, which point along the backbone, must be zero; round-off there is stored as
    zero. Shape (3,) means one path.
    """

    _validates_on_construction: ClassVar[bool] = True

    intercept: Float[Array, "path 3"]
    slope: Float[Array, "path 3"]
    start_segment_index: tuple[int, ...] = _span_field("start_segment_index")
    end_segment_index: tuple[int, ...] = _span_field("end_segment_index")

    @classmethod
    def empty(cls) -> Self:
        """No paths."""
        none = as_float("intercept", np.zeros((0, 3)))
        return cls(none, none, (), ())

    @property
    def num_paths(self) -> int:
        return 1 if self.intercept.ndim == 1 else self.intercept.shape[0]

    def validate_structure(self) -> None:
        check_shape("intercept", self.intercept, ("m", 3), "one [x, y, z] per path")
        check_shape("slope", self.slope, self.intercept.shape, "like `intercept`")
        self._check_spans()

    def validate_values(self) -> None:
        for name in ("intercept", "slope"):
            value = np.asarray(getattr(self, name))
            check_finite(name, value)
            is_zero = is_round_off(value)[:, :1]
            check_entries(name, value, is_zero, "zero in x, the backbone's direction")

    def _normalized(self) -> dict[str, Any]:
        rows = {name: _as_rows(name, getattr(self, name)) for name in ("intercept", "slope")}
        return super()._normalized() | rows


def _as_rows(name: str, value: Any) -> Any:
    """One row per path, with round-off in x set to zero. A wrong shape is left for the checks."""
    if np.shape(value)[-1:] != (3,):
        return value
    rows = as_numbers(name, value)
    rows = rows[None] if rows.ndim == 1 else rows
    if not is_traced(rows):
        rows = np.where(is_round_off(rows) & np.array([True, False, False]), 0.0, rows)
    return as_float(name, rows)


def linear_threadlike_routing(
    params: LinearThreadlikeRoutingParams, s: Float[Array, ""]
) -> Float[Array, "*path 3"]:
    """d(s) = intercept + slope·s [m]."""
    return params.intercept + params.slope * s


def linear_threadlike_routing_derivative(
    params: LinearThreadlikeRoutingParams, s: Float[Array, ""]
) -> Float[Array, "*path 3"]:
    """d′(s) = slope."""
    return params.slope


class ThreadlikeRouting(Parameterized):
    """A family of paths: their params, and the law d(s) with its derivative d′(s).

    Both functions are called as `fn(path_params, s)`, with a scalar s and with the params of one
    path, whose arrays have lost their path axis. Both return [x, y, z].
    """

    _params_class: ClassVar[type] = BaseThreadlikeRoutingParams

    offset_fn: Law = eqx.field(static=True)
    derivative_fn: Law = eqx.field(static=True)
    guides: Float[Array, " guide"] | None

    def __init__(
        self,
        params: BaseThreadlikeRoutingParams,
        offset_fn: Law = linear_threadlike_routing,
        derivative_fn: Law = linear_threadlike_routing_derivative,
    ) -> None:
        self.params, self.guides = self._checked(params), None
        for name, function in (("offset_fn", offset_fn), ("derivative_fn", derivative_fn)):
            if not callable(function):
                raise TypeError(
                    f"`{name}` must be a function of (path_params, s); "
                    f"got {type(function).__name__}."
                )
        linear = offset_fn is linear_threadlike_routing or (
            derivative_fn is linear_threadlike_routing_derivative
        )
        if linear and not hasattr(params, "slope"):
            raise TypeError(
                f"The default, linear law does not fit `params` of type {type(params).__name__}; "
                "pass both `offset_fn` and `derivative_fn`."
            )
        self.offset_fn, self.derivative_fn = offset_fn, derivative_fn

    @classmethod
    def linear(
        cls,
        *,
        intercept: Any,
        slope: Any = 0.0,
        start_segment_index: Any = 0,
        end_segment_index: Any = 0,
    ) -> Self:
        """Straight paths. A single slope or index serves every path.

        The default span is the first segment only.
        """
        intercept, slope = as_numbers("intercept", intercept), as_numbers("slope", slope)
        count = len(intercept) if intercept.ndim == 2 else 1
        if slope.shape in ((), (3,), (1, 3)):
            slope = (jnp if is_traced(slope) else np).broadcast_to(slope, (count, 3))
        start = as_indices("start_segment_index", start_segment_index)
        end = as_indices("end_segment_index", end_segment_index)
        start, end = (span * count if len(span) == 1 else span for span in (start, end))
        return cls(LinearThreadlikeRoutingParams(intercept, slope, start, end))

    def with_guides(self, s: Any) -> Self:
        """The same paths, running straight from guide to guide, as they do through spacer discs.

        `s` holds the guides' arc lengths [m], rising. The routing gives the holes' offsets there.
        Each path passes the guides within its span, and its own two ends count as guides.
        """
        guides = as_float("s", s)
        check_guides("s", guides := guides[None] if guides.ndim == 0 else guides)
        return copy_with(self, guides=guides)

    @property
    def num_paths(self) -> int:
        return self.params.num_paths

    def offset(self, path_params: Any, s: Float[Array, ""]) -> Float[Array, "3"]:
        """d(s) [m], in the frame of the section at s."""
        return self.offset_fn(path_params, s)

    def derivative(self, path_params: Any, s: Float[Array, ""]) -> Float[Array, "3"]:
        """d′(s)."""
        return self.derivative_fn(path_params, s)

    def _evaluate(
        self, paths: Any, s: Float[Array, " path"]
    ) -> tuple[Float[Array, "path 3"], Float[Array, "path 3"]]:
        """d and d′ of these paths, each at its own s."""

        def one(path: Any, s: Float[Array, ""]) -> tuple[Array, Array]:
            d = as_float("offset_fn(...)", self.offset(path, s))
            d_prime = as_float("derivative_fn(...)", self.derivative(path, s))
            check_shape("offset_fn(...)", d, (3,), "[x, y, z] of one path")
            check_shape("derivative_fn(...)", d_prime, (3,), "[x, y, z] of one path")
            return d, d_prime

        axes = jax.tree.map(lambda leaf: 0 if np.ndim(leaf) else None, paths)
        return jax.vmap(one, in_axes=(axes, 0))(paths, s)

    def _offsets(
        self, paths: Any, s: Float[Array, " path"], is_planar: bool
    ) -> tuple[Array, Array]:
        """The same, with the components that have to be zero written as constants.

        Their arithmetic then folds away. Their gradient is zero, so a step along it stays valid.
        """
        free = np.array([not (is_linear(self) or is_planar), True, not is_planar])
        d, d_prime = self._evaluate(paths, s)
        return d * free.astype(d.dtype), d_prime * free.astype(d.dtype)


def is_linear(routing: ThreadlikeRouting) -> bool:
    """Whether its paths follow the built-in law, and no function of the user's."""
    return (
        isinstance(routing.params, LinearThreadlikeRoutingParams)
        and routing.offset_fn is linear_threadlike_routing
        and routing.derivative_fn is linear_threadlike_routing_derivative
    )


def check_routing(params: BaseThreadlikeRoutingParams, guides: Array | None) -> None:
    """Check the structure of the `routing` and the `guides` that other params hold."""
    check_type("routing", params, BaseThreadlikeRoutingParams)
    params.validate_structure()
    params._check_spans()
    if guides is not None:
        check_guides("guides", guides)


def offsets_at(routing: ThreadlikeRouting, s: float) -> Float[Array, "path 3"]:
    """Where each path crosses the section at s, in that section's frame [m]."""
    return routing._evaluate(routing.params, jnp.full(routing.num_paths, s))[0]


def check_guides(name: str, guides: Array) -> None:
    check_shape(name, guides, ("guides",), "one arc length per guide")
    check_nonnegative(name, guides)
    if len(guides) > _MOST_GUIDES:
        raise ValueError(f"`{name}` may hold {_MOST_GUIDES} guides at most; got {len(guides)}.")
    if not is_traced(guides):
        check_entries(name, guides, np.diff(np.asarray(guides), prepend=-1.0) > 0, "rising")


def as_routing(name: str, routing: Any) -> ThreadlikeRouting:
    """A routing as it is, or one made of bare linear params."""
    if isinstance(routing, ThreadlikeRouting):
        return routing
    if isinstance(routing, LinearThreadlikeRoutingParams):
        return ThreadlikeRouting(routing)
    raise TypeError(
        f"`{name}` must be a ThreadlikeRouting or LinearThreadlikeRoutingParams; got "
        f"{type(routing).__name__}. Custom params need their law: "
        "`ThreadlikeRouting(params, offset_fn, derivative_fn)`."
    )
