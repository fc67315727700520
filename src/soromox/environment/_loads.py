"""Loads: generalized forces from `(robot, t, q, qd)`."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, Literal, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from soromox import _checks
from soromox.mechanics._spatial import Coordinates, Scalar

__all__ = ["Load", "PointLoad", "as_loads", "total_force"]

Signal = ArrayLike | Sequence[float] | Callable[[Scalar], Any]


class Load(eqx.Module):
    """A generalized force on the right-hand side of the equation of motion.

    Any function with the signature of `__call__` is a load too. The array fields of a subclass can
    be differentiated, batched and changed without a recompilation.
    """

    @abc.abstractmethod
    def __call__(self, robot: Any, t: Scalar, q: Coordinates, qd: Coordinates) -> Coordinates: ...

    @property
    def _is_stiff(self) -> bool:
        """Whether its derivatives by q and q̇ must reach the stiff solver's matrix."""
        return True

    def _check_for(self, robot: Any) -> None:
        """Refuse a robot that the load does not suit."""

    def _stride(self, robot: Any, t: Scalar, q: Coordinates) -> ArrayLike:
        """How far [m] the body may move in one static step without passing through something."""
        return np.inf


@final
class PointLoad(Load):
    """A `force` [N] and a `moment` [N·m] on the backbone at arc length `s` [m].

    Each is (3,), or on a planar robot (2,) and a scalar, or a function of time that gives one. They
    keep their direction in the `"world"` frame, or turn with the section in the `"body"` frame.
    """

    s: Scalar
    force: Any
    moment: Any
    frame: str = eqx.field(static=True)

    def __init__(
        self,
        s: ArrayLike,
        force: Signal | None = None,
        moment: Signal | None = None,
        frame: Literal["world", "body"] = "world",
    ) -> None:
        if not isinstance(frame, str) or frame not in ("world", "body"):
            raise ValueError(f"`frame` must be 'world' or 'body'; got {frame!r}.")
        self.s, self.frame = _checks.as_shaped("s", s, (), "one arc length"), frame
        _checks.check_nonnegative("s", self.s)
        self.force, self.moment = _as_signal("force", force), _as_signal("moment", moment)

    def __call__(self, robot: Any, t: ArrayLike, q: Coordinates, qd: Any = None) -> Coordinates:
        jacobian = robot.jacobian_bodyframe if self.frame == "body" else robot.jacobian
        return self._wrench(robot, t) @ jacobian(q, self.s)

    def _wrench(self, robot: Any, t: ArrayLike) -> Array:
        shapes = ((), (2,)) if robot.is_planar else ((3,), (3,))
        kind = "on a planar robot" if robot.is_planar else "on a spatial robot"

        def value(name: str, shape: tuple) -> Any:
            signal = getattr(self, name)
            if signal is None:
                return np.zeros(shape)
            return _checks.as_shaped(name, signal(t) if callable(signal) else signal, shape, kind)

        return jnp.hstack(list(map(value, ("moment", "force"), shapes)))

    def _check_for(self, robot: Any) -> None:
        check_on_backbone("s", self.s, robot.segment_length)


def check_on_backbone(name: str, s: ArrayLike, segment_length: ArrayLike) -> None:
    """Require arc lengths from 0 to the robot's length, up to rounding."""
    _checks.check_nonnegative(name, s)
    if not _checks.is_traced(s, segment_length):
        length = np.sum(np.asarray(segment_length))
        within = np.asarray(s) <= length * (1 + 1e-6)
        _checks.check_entries(name, s, within, f"at most the robot's length, {length:g} m")


def as_loads(loads: Any, robot: Any) -> tuple:
    """One load or a sequence of them, checked, as a tuple that is a pytree of arrays."""
    loads = () if loads is None else tuple(loads) if isinstance(loads, Sequence) else (loads,)
    for load in loads:
        if not callable(load) or isinstance(load, type):
            raise TypeError(
                "`loads` must hold loads such as `PointLoad(s, force)`, or functions of "
                f"`(robot, t, q, qd)`; got {type(load).__name__}."
            )
        if isinstance(load, Load):
            load._check_for(robot)
    return tuple(map(_as_pytree, loads))


def total_force(loads: tuple, robot: Any, t: Scalar, q: Coordinates, qd: Coordinates) -> Array:
    """The sum of the loads."""
    meaning = "one entry per coordinate"
    forces = (
        _checks.as_shaped("load(robot, t, q, qd)", load(robot, t, q, qd), q.shape, meaning)
        for load in loads
    )
    return sum(forces, jnp.zeros_like(q))


def _as_signal(name: str, value: Signal | None) -> Any:
    if value is None or callable(value):
        return None if value is None else _as_pytree(value)
    array = _checks.as_float(name, value)
    _checks.check_finite(name, array)
    return array


def _as_pytree(function: Callable) -> Callable:
    """A plain function becomes structure, so that it can pass through `jax.jit`."""
    is_leaf = jax.tree_util.all_leaves([function])
    return jax.tree_util.Partial(function) if is_leaf else function
