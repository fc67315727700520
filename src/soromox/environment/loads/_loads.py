"""Loads: generalized forces from `(robot, t, q, qd)`."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, Protocol, cast, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from soromox._base import checks
from soromox.mechanics.interface import (
    PLANAR,
    Coordinates,
    Cut,
    Force,
    Host,
    Instant,
    Loading,
    Located,
    Model,
    Places,
    Pose,
    Scalar,
    Site,
    State,
    StateForce,
    Sweep,
    Wrench,
    as_place,
    body_of,
    has_body,
)
from soromox.native import fuse
from soromox.native.interface import take

__all__ = [
    "FunctionForce",
    "Load",
    "PlacedLoad",
    "PointLoad",
    "as_force",
    "as_frame",
    "as_loads",
    "as_number",
    "check_on_backbone",
    "is_contact",
]

Signal = ArrayLike | Sequence[float] | Callable[[Scalar], Any]


class _System(Protocol):
    """A robot, or a user's `DynamicalSystem`, which has no body."""

    @property
    def num_dofs(self) -> int: ...


class Load(eqx.Module):
    """A generalized force on the right-hand side of the equation of motion.

    A subclass writes `__call__(robot, t, q, qd)`, which returns one entry per coordinate. Its array
    fields, such as the weights of a network, can be differentiated, batched and changed without a
    recompilation. Any function with that signature is a load too.
    """

    _is_contact: ClassVar[bool] = False

    # `robot` has no type here, so that a user's subclass may name the family that it is for.
    @abc.abstractmethod
    def __call__(self, robot: Any, t: Scalar, q: Coordinates, qd: Coordinates) -> Coordinates: ...

    def _check_for(self, robot: Host) -> None:
        """Refuse a robot that the load does not suit."""

    def _as_force(self, robot: Host) -> Force:
        return FunctionForce(robot, self)


def is_contact(load: Any) -> bool:
    """Whether it is a `Contact`. Asking by its class would import all of contact."""
    return isinstance(load, Load) and load._is_contact


class PlacedLoad(Load):
    """A load that acts at places on the body, through the force that `_as_force` gives."""

    def __call__(self, robot: Host, t: ArrayLike, q: ArrayLike, qd: Any = None) -> Coordinates:
        return self._force(robot, *self._state(robot, t, q, qd))

    @abc.abstractmethod
    def _as_force(self, robot: Host) -> Force: ...

    def _check_for(self, robot: Host) -> None:
        if not has_body(robot):
            raise TypeError(
                f"{type(self).__name__} needs a `robot` with a body, such as a PCS; "
                f"got {type(robot).__name__}."
            )

    def _state(self, robot: Host, t: Any, q: Any, qd: Any) -> tuple[Array, Array, Array]:
        """Check the robot and the arguments, and give t, q and q̇ as arrays."""
        self._check_for(robot)
        shape, meaning = (robot.num_dofs,), "one entry per coordinate"
        return (
            checks.as_shaped("t", t, ()),
            checks.as_shaped("q", q, shape, meaning),
            checks.as_shaped("qd", np.zeros(shape) if qd is None else qd, shape, meaning),
        )

    @fuse
    def _force(self, robot: Host, t: Scalar, q: Coordinates, qd: Coordinates) -> Coordinates:
        model, nothing = Model(body_of(robot).chain(), (self._as_force(robot),)), jnp.zeros(0)
        return model.applied(State(q, qd, jnp.zeros_like(q)), Instant(t, nothing, nothing))[0]


@final
class FunctionForce(StateForce):
    """A load of the user's own."""

    robot: _System
    load: Callable

    def of_state(self, state: State, now: Instant) -> Loading:
        force, meaning = self.load(self.robot, now.t, state.q, state.qd), "one entry per coordinate"
        shape = (self.robot.num_dofs,)
        return Loading(checks.as_shaped("load(robot, t, q, qd)", force, shape, meaning))

    def beyond(self, cut: Cut, now: Instant) -> Wrench:
        raise TypeError(
            "`section_wrench` has to know where each load acts, and a function of "
            "`(robot, t, q, qd)` does not say. Use a PointLoad or a DistributedLoad."
        )


@final
class PointLoad(PlacedLoad):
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
        self.s, self.frame = as_place(s), as_frame(frame)
        self.force = None if force is None else checks.as_signal("force", force)
        self.moment = None if moment is None else checks.as_signal("moment", moment)

    def _wrench(self, is_planar: bool, t: ArrayLike) -> Array:
        shapes = ((), (2,)) if is_planar else ((3,), (3,))
        kind = "on a planar robot" if is_planar else "on a spatial robot"

        def value(name: str, shape: tuple) -> Any:
            signal = getattr(self, name)
            if signal is None:
                return np.zeros(shape)
            return checks.as_shaped(name, signal(t) if callable(signal) else signal, shape, kind)

        return jnp.hstack(list(map(value, ("moment", "force"), shapes)))

    def _check_for(self, robot: Host) -> None:
        super()._check_for(robot)
        body_of(robot).check_place("s", self.s)

    def _as_force(self, robot: Host) -> Force:
        return _PointForce(self, body_of(robot).places([self.s]))


@final
class _PointForce(Force):
    """The force of a `PointLoad`. It turns too slowly with the body to need a slope."""

    load: PointLoad
    place: Places

    reads_elements: ClassVar[bool] = True

    def apply(self, sweep: Sweep, now: Instant) -> Loading:
        located = Located.of(sweep, self.place)
        return located.loading(self._in_world(located, now.t)[None])

    def beyond(self, cut: Cut, now: Instant) -> Wrench:
        wrench = self._in_world(Located.of(cut.sweep, self.place), now.t)
        return cut.of_places(self.place, wrench[None])

    def _in_world(self, located: Located, t: Scalar) -> Wrench:
        is_planar = located.sweep.chain.is_planar
        wrench, pose = self.load._wrench(is_planar, t), take(located.poses(), 0)
        wrench = jnp.zeros(6).at[PLANAR].set(wrench) if is_planar else wrench
        axes = Pose.shift(pose.position) if self.load.frame == "world" else pose
        return axes.wrench_to_parent(wrench)


def check_on_backbone(name: str, s: ArrayLike, segment_length: ArrayLike) -> None:
    """Require arc lengths from 0 to the robot's length, up to rounding."""
    checks.check_nonnegative(name, s)
    if not checks.is_traced(s, segment_length):
        length = np.sum(np.asarray(segment_length))
        within = np.asarray(s) <= length * (1 + 1e-6)
        checks.check_entries(name, s, within, f"at most the robot's length, {length:g} m")


def as_loads(loads: Any, robot: _System) -> tuple:
    """One load or a sequence of them, checked, as a tuple that is a pytree of arrays."""
    loads = () if loads is None else tuple(loads) if isinstance(loads, Sequence) else (loads,)
    for load in loads:
        if not callable(load) or isinstance(load, type):
            raise TypeError(
                "`loads` must hold loads such as `PointLoad(s, force)`, or functions of "
                f"`(robot, t, q, qd)`; got {type(load).__name__}."
            )
        if isinstance(load, Load):
            load._check_for(cast(Host, robot))
    return tuple(map(checks.as_pytree, loads))


def as_force(load: Callable, robot: Host) -> Force:
    """The force of one of the loads that `as_loads` gives."""
    return load._as_force(robot) if isinstance(load, Load) else FunctionForce(robot, load)


def as_number(name: str, value: ArrayLike, check: Callable = checks.check_nonnegative) -> Scalar:
    """A single number that passes `check`."""
    number = checks.as_shaped(name, value, (), "a single number")
    check(name, number)
    return number


def as_frame(frame: Any) -> str:
    if not isinstance(frame, str) or frame not in ("world", "body"):
        raise ValueError(f"`frame` must be 'world' or 'body'; got {frame!r}.")
    return frame
