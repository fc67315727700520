"""What a controller is to follow. Users import it from `soromox.control`."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float, PyTree

from soromox._base.checks import (
    as_argument,
    as_count,
    as_finite,
    as_shaped,
    as_switch,
    check_entries,
    check_finite,
    check_shape,
    is_traced,
    tracing,
)
from soromox._base.params import copy_with
from soromox.coordinate_transformations._common import HashableModule, unwrap_static, wrap_static
from soromox.coordinate_transformations._orientations import ORIENTATIONS, as_representation
from soromox.geometry import so3
from soromox.geometry.rotations import RotationRepresentation, check_independent
from soromox.mechanics.interface import Scalar
from soromox.native.interface import filtered_jit

__all__ = ["ReferenceTrajectory"]

Value = Float[Array, " dim"]
Samples = Float[Array, "time dim"]

_NAMES = ("x_des", "xd_des", "xdd_des")  # by the order of the derivative


def _function_property(order: int) -> property:
    def get(self: "ReferenceTrajectory") -> Callable[[ArrayLike], Value]:
        given = unwrap_static(self._functions[order])
        return Partial(_evaluate, wrap_static(order), self) if given is None else given

    return property(get, doc=f"`{_NAMES[order]}` as a function of scalar time.")


def _samples_property(order: int) -> property:
    def get(self: "ReferenceTrajectory") -> Samples:
        given = self._samples[order]
        return _sample(order, self) if given is None else given

    return property(get, doc=f"`{_NAMES[order]}` at each of `ts`.")


class ReferenceTrajectory(HashableModule):
    """A desired position, velocity and acceleration, each as samples at `ts` and as a function.

    Samples are interpolated linearly and held outside `ts`; at a sample time the slope is that of
    the interval ending there. What is given in neither form is the derivative of the level below.
    What is derived is computed when it is read, so it follows the leaves.

    With a `rotation_representation`, and unless `is_planar`, a position is `n_points` poses
    `[orientation, position]`, and a velocity is `[ω, ṗ]` for each, in world axes. Sampled
    orientations go on smoothly where their rotation vector or quaternion changes its sign.
    """

    ts: Float[Array, " time"]
    _samples: tuple[Samples | None, ...]
    _functions: tuple[PyTree, ...]
    _sizes: tuple[int, int] = eqx.field(static=True)  # of a position, and of its rates
    rotation_representation: RotationRepresentation | None = eqx.field(static=True)
    n_points: int = eqx.field(static=True)
    is_planar: bool = eqx.field(static=True)

    def __init__(
        self,
        ts: ArrayLike,
        x_des_ts: ArrayLike | None = None,
        x_des_fn: Callable | None = None,
        xd_des_ts: ArrayLike | None = None,
        xd_des_fn: Callable | None = None,
        xdd_des_ts: ArrayLike | None = None,
        xdd_des_fn: Callable | None = None,
        rotation_representation: RotationRepresentation | str | None = None,
        n_points: int = 1,
        is_planar: bool = False,
    ) -> None:
        if x_des_ts is None and x_des_fn is None:
            raise ValueError("Give the samples `x_des_ts` or the function `x_des_fn`; got neither.")
        self.ts = _as_times(ts)
        self.n_points = as_count("n_points", n_points)
        self.is_planar = as_switch("is_planar", is_planar)
        check_entries("n_points", self.n_points, self.n_points > 0, "positive")
        self.rotation_representation = (
            None if rotation_representation is None else as_representation(rotation_representation)
        )
        functions = (x_des_fn, xd_des_fn, xdd_des_fn)
        self._functions = tuple(map(wrap_static, functions))
        self._samples = tuple(
            None if x is None else _as_samples(f"{name}_ts", x, len(self.ts))
            for name, x in zip(_NAMES, (x_des_ts, xd_des_ts, xdd_des_ts), strict=True)
        )
        sizes = {}
        for name, x, function in zip(_NAMES, self._samples, functions, strict=True):
            if x is not None:
                sizes[f"{name}_ts"] = x.shape[1]
            if function is not None:
                sizes[f"{name}_fn"] = _size_of(f"{name}_fn", function)
        self._sizes = self._agreed_sizes(sizes)
        is_6d = self.rotation_representation is RotationRepresentation.ROTATION_MATRIX_6D
        if is_6d and self._holds_rotations and x_des_ts is not None and not is_traced(x_des_ts):
            poses = np.asarray(self._samples[0]).reshape(len(self.ts), self.n_points, -1)
            check_independent("x_des_ts", poses[..., :6])

    x_des_fn, xd_des_fn, xdd_des_fn = map(_function_property, range(3))
    x_des_ts, xd_des_ts, xdd_des_ts = map(_samples_property, range(3))

    @property
    def _holds_rotations(self) -> bool:
        return self.rotation_representation is not None and not self.is_planar

    def _at(self, order: int, t: Scalar) -> Value:
        """The position (order 0), velocity or acceleration at time t."""
        function, samples = unwrap_static(self._functions[order]), self._samples[order]
        if function is not None:
            return as_shaped(f"{_NAMES[order]}_fn(t)", function(t), (self._sizes[order > 0],))
        if samples is not None:
            before, after, fraction = _neighbours(self.ts, samples, t)
            if order == 0 and self._holds_rotations:
                by_point = (pose.reshape(self.n_points, -1) for pose in (before, after))
                after = jax.vmap(self._continued)(*by_point).ravel()
            return before + fraction * (after - before)
        x, rate = jax.jvp(lambda t: self._at(order - 1, t), (t,), (jnp.ones_like(t),))
        if order == 1 and self._holds_rotations:
            by_point = (v.reshape(self.n_points, -1) for v in (x, rate))
            return jax.vmap(self._velocity)(*by_point).ravel()
        return rate

    def _continued(self, before: Array, pose: Array) -> Array:
        continued = ORIENTATIONS[self.rotation_representation].continued
        return jnp.concatenate([continued(before[:-3], pose[:-3]), pose[-3:]])

    def _velocity(self, pose: Array, rate: Array) -> Float[Array, "6"]:
        to_matrix = ORIENTATIONS[self.rotation_representation].to_matrix
        R, Rd = jax.jvp(to_matrix, (pose[:-3],), (rate[:-3],))
        return jnp.concatenate([so3.vee(Rd @ R.T), rate[-3:]])

    def _with_functions(self, *functions: PyTree) -> Self:
        """A reference of plain vectors, on the same times and of the same sizes."""
        plain = dict(rotation_representation=None, n_points=1, is_planar=False)
        return copy_with(self, _samples=(None,) * 3, _functions=functions, **plain)

    def _check_sizes(self, position: int, velocity: int, meaning: str) -> None:
        if self._sizes != (position, velocity):
            raise ValueError(
                f"`reference_trajectory` must give positions of {position} entries and velocities "
                f"of {velocity}, {meaning}; got {self._sizes[0]} and {self._sizes[1]}."
            )

    def _agreed_sizes(self, sizes: dict[str, int]) -> tuple[int, int]:
        """The sizes of a position and of a rate, which everything given must have."""
        source, position = next(iter(sizes.items()))
        rate = next((size for name, size in sizes.items() if name.startswith("xd")), position)
        reason = f"to match `{source}`"
        if self._holds_rotations:
            pose = ORIENTATIONS[self.rotation_representation].size + 3
            position, rate = self.n_points * pose, self.n_points * 6
            reason = f"for `n_points` = {self.n_points} and `rotation_representation`"
        elif rate % 6 or position not in [(o.size + 3) * rate // 6 for o in ORIENTATIONS.values()]:
            rate = position  # Only poses have rates of another size, which is six for each point.
        for name, size in sizes.items():
            if size != (expected := rate if name.startswith("xd") else position):
                raise ValueError(
                    f"`{name}` must have {expected} entries at each time, {reason}; got {size}."
                )
        return position, rate


def as_time(t: Any) -> Scalar:
    t = as_argument("t", t)
    check_shape("t", t, (), "one time (for several, use `jax.vmap`)")
    check_finite("t", t)
    return t


@filtered_jit
def _evaluate(order: PyTree, reference: ReferenceTrajectory, t: ArrayLike) -> Value:
    return reference._at(unwrap_static(order), as_time(t))


@filtered_jit
def _sample(order: int, reference: ReferenceTrajectory) -> Samples:
    return jax.vmap(lambda t: reference._at(order, t))(reference.ts)


@jax.jit
def _neighbours(
    ts: Float[Array, " time"], samples: Samples, t: Scalar
) -> tuple[Value, Value, Scalar]:
    """The samples before and after the time t, and how far it is from the one to the other."""
    if len(ts) == 1:
        return samples[0], samples[0], jnp.zeros((), samples.dtype)
    end = jnp.clip(jnp.searchsorted(ts, t), 1, len(ts) - 1)
    span = ts[end] - ts[end - 1]
    fraction = (t - ts[end - 1]) / jnp.where(span > 0, span, 1.0)
    # Not `clip`, whose derivative at the two ends is a half.
    fraction = jnp.where(t < ts[0], 0.0, jnp.where(t > ts[-1], 1.0, fraction))
    return samples[end - 1], samples[end], fraction


def _as_times(ts: Any) -> Float[Array, " time"]:
    ts = as_shaped("ts", ts, ("time",))
    if not len(ts):
        raise ValueError("`ts` must hold at least one time; got none.")
    check_finite("ts", ts)
    if not is_traced(ts):
        ordered = np.diff(np.asarray(ts), prepend=-np.inf) >= 0
        check_entries("ts", ts, ordered, "in ascending order, never decreasing")
    return ts


def _as_samples(name: str, value: Any, count: int) -> Samples:
    return as_finite(name, value, (count, "dim"), "one row for each of `ts`")


def _size_of(name: str, function: Any) -> int:
    if not callable(function):
        raise TypeError(
            f"`{name}` must be a function of time; got {type(function).__name__}. Samples go to "
            f"`{name.removesuffix('fn')}ts`."
        )
    with tracing(f"`{name}`", f"; or give samples as `{name.removesuffix('fn')}ts`"):
        return jax.eval_shape(lambda t: as_shaped(f"{name}(t)", function(t), ("dim",)), 0.0).size
