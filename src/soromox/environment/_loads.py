"""Loads: generalized forces from `(robot, t, q, qd)`."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from soromox import _checks
from soromox.mechanics._backbone import Located
from soromox.mechanics._forces import Force, Instant, Loading, StateForce
from soromox.mechanics._places import Places
from soromox.mechanics._shapes import State
from soromox.mechanics._site import Site
from soromox.mechanics._spatial import PLANAR, Coordinates, Pose, Scalar
from soromox.mechanics._sweep import Sweep
from soromox.native._trees import take

__all__ = ["FunctionForce", "Load", "PointLoad", "as_force", "as_loads"]

Signal = ArrayLike | Sequence[float] | Callable[[Scalar], Any]


class Load(eqx.Module):
    """A generalized force on the right-hand side of the equation of motion.

    Any function with the signature of `__call__` is a load too. The array fields of a subclass can
    be differentiated, batched and changed without a recompilation.
    """

    @abc.abstractmethod
    def __call__(self, robot: Any, t: Scalar, q: Coordinates, qd: Coordinates) -> Coordinates: ...

    def _check_for(self, robot: Any) -> None:
        """Refuse a robot that the load does not suit."""

    def _as_force(self, robot: Any) -> Force:
        return FunctionForce(robot, self)


@final
class FunctionForce(StateForce):
    """A load of the user's own."""

    robot: Any
    load: Callable

    def of_state(self, state: State, now: Instant) -> Loading:
        force, meaning = self.load(self.robot, now.t, state.q, state.qd), "one entry per coordinate"
        shape = (self.robot.num_dofs,)
        return Loading(_checks.as_shaped("load(robot, t, q, qd)", force, shape, meaning))


@final
class PointLoad(Load):
    """A `force` [N] and a `moment` [N·m] on the backbone at arc length `s` [m], or on a `Site`.

    Each is (3,), or on a planar robot (2,) and a scalar, or a function of time that gives one. They
    keep their direction in the `"world"` frame, or turn with the section in the `"body"` frame.
    """

    s: Scalar | Site
    force: Any
    moment: Any
    frame: str = eqx.field(static=True)

    def __init__(
        self,
        s: ArrayLike | Site,
        force: Signal | None = None,
        moment: Signal | None = None,
        frame: Literal["world", "body"] = "world",
    ) -> None:
        if not isinstance(frame, str) or frame not in ("world", "body"):
            raise ValueError(f"`frame` must be 'world' or 'body'; got {frame!r}.")
        self.s, self.frame = as_place(s), frame
        self.force, self.moment = _as_signal("force", force), _as_signal("moment", moment)

    def __call__(self, robot: Any, t: ArrayLike, q: Coordinates, qd: Any = None) -> Coordinates:
        jacobian = robot.jacobian_bodyframe if self.frame == "body" else robot.jacobian
        return self._wrench(robot.is_planar, t) @ jacobian(q, self.s)

    def _wrench(self, is_planar: bool, t: ArrayLike) -> Array:
        shapes = ((), (2,)) if is_planar else ((3,), (3,))
        kind = "on a planar robot" if is_planar else "on a spatial robot"

        def value(name: str, shape: tuple) -> Any:
            signal = getattr(self, name)
            if signal is None:
                return np.zeros(shape)
            return _checks.as_shaped(name, signal(t) if callable(signal) else signal, shape, kind)

        return jnp.hstack(list(map(value, ("moment", "force"), shapes)))

    def _check_for(self, robot: Any) -> None:
        robot._check_place("s", self.s)

    def _as_force(self, robot: Any) -> Force:
        return _PointForce(self, robot._places([self.s]))


@final
class _PointForce(Force):
    """It turns too slowly with the body to need a slope."""

    load: PointLoad
    place: Places

    reads_elements: ClassVar[bool] = True

    def apply(self, sweep: Sweep, now: Instant) -> Loading:
        located, is_planar = Located.of(sweep, self.place), sweep.chain.is_planar
        wrench, pose = self.load._wrench(is_planar, now.t), take(located.poses(), 0)
        wrench = jnp.zeros(6).at[PLANAR].set(wrench) if is_planar else wrench
        axes = Pose.shift(pose.position) if self.load.frame == "world" else pose
        return located.loading(axes.wrench_to_parent(wrench)[None])


def as_place(s: Any) -> Scalar | Site:
    """A site, or one arc length."""
    if not isinstance(s, Site):
        s = _checks.as_shaped("s", s, (), "one arc length")
        _checks.check_nonnegative("s", s)
    return s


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


def as_force(load: Callable, robot: Any) -> Force:
    """One of the loads that `as_loads` gives."""
    return load._as_force(robot) if isinstance(load, Load) else FunctionForce(robot, load)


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
