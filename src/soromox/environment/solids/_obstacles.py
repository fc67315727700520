"""Rigid solids, each given by its signed distance."""

import abc
import dataclasses
import inspect
import itertools
from collections.abc import Callable
from typing import Any, ClassVar, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from soromox._base import checks
from soromox._base.params import copy_with
from soromox._base.printing import show
from soromox.environment.loads._loads import Signal
from soromox.environment.solids._corners import blended_distance, distance_to_corner
from soromox.environment.solids._obstacle_fields import READERS, as_vector, read_field, value_at
from soromox.environment.solids._outline import BALL_PROFILE, EDGE_RADIUS, Outline
from soromox.mechanics.interface import Scalar, Vector, norm
from soromox.native.interface import joined

__all__ = ["Box", "Capsule", "Cylinder", "Obstacle", "Plane", "SignedDistance", "Sphere", "Tube"]

_SLICE_STEPS = 5
_CAPSULE_CELLS = 4
_RIM_CELLS = 16  # Parabolas then follow a circle to 0.005 % of its radius.
# A rim stands for a broad strip of the side, and so is this many times as stiff as a wire. A wheel
# on wires would roll in a deep dent, whose damping takes 8 % of the pull of a slope of 10°.
_RIM_WEIGHT = 100
_RING_CELLS = 8
_RING_RECESS = 0.005  # of a cylinder's inner cells from its surface, as a fraction


class Obstacle(eqx.Module):
    """A solid that the robot cannot move. Each of its fields may be a function of time.

    A point or direction of two entries lies in the plane z = 0.
    """

    # Whether a long step could carry the robot out on its other side.
    _is_bounded: ClassVar[bool] = True
    # Whether its distance can be trusted far from the surface.
    _is_exact: ClassVar[bool] = True
    # Whether its `_outline` is the whole solid. If not, a point can slip between its cells.
    _is_round: ClassVar[bool] = False
    # Whether it is known to be convex, so that its distance has one minimum along any line.
    _is_convex: ClassVar[bool] = False

    def at(self, t: ArrayLike) -> Self:
        """The obstacle as it stands at that time, with arrays in all its fields."""
        fields = {name: getattr(self, name) for name in self._fields()}
        moving = {name: value_at(name, f, t) for name, f in fields.items() if callable(f)}
        return copy_with(self, **moving)

    def distance(self, point: ArrayLike, t: ArrayLike = 0.0) -> Scalar:
        """From a point to the surface [m]; negative inside the solid."""
        return self.at(t)._distance(as_vector("point", point))

    def __repr__(self) -> str:
        def text(name: str) -> str:
            value = getattr(self, name)
            return f"{name}={'a function' if callable(value) else show(value)}"

        shown = [field.name for field in dataclasses.fields(self) if field.name[0] != "_"]
        return f"{type(self).__name__}({', '.join(map(text, shown))})"

    @abc.abstractmethod
    def _distance(self, x: Vector) -> Scalar: ...

    @abc.abstractmethod
    def _follow(self, before: Self, x: Vector) -> Vector:
        """Where the piece of surface is now that was at x on the obstacle `before`.

        Only the motion along the surface has to be right.
        """

    @property
    def _num_cells(self) -> int:
        """The cells in its `_outline`. A solid without cells touches only the cells of others."""
        return 0

    def _outline(self) -> Outline:
        raise NotImplementedError

    def _thickness(self) -> Scalar:
        """The radius of the largest ball in it. A thin shell gives more, to suit its size."""
        raise NotImplementedError

    def _detail(self) -> Scalar | float | None:
        """A length [m] within which its surface has at most one bump.

        It is None if a cell of any length may be searched whole.
        """
        return None

    def _contact_distance(self, x: Vector) -> Scalar:
        """The distance that contact uses. Its gradient has no jumps, even inside the solid."""
        return self._distance(x)

    def _distance_in_plane(self, x: Vector) -> Scalar:
        """The distance to the slice by z = 0, along the path of steepest descent in that plane."""

        def descend(carry: tuple[Vector, Scalar], _: None) -> tuple:
            x, travelled = carry
            distance, gradient = jax.value_and_grad(self._contact_distance)(x)
            gradient *= np.array([1, 1, 0], x.dtype)
            slope = jnp.maximum(norm(gradient), 1e-3)
            return (x - distance / slope**2 * gradient, travelled + distance / slope), distance

        remaining: Array
        (_, travelled), remaining = jax.lax.scan(
            descend, (x, jnp.zeros((), x.dtype)), None, _SLICE_STEPS
        )
        # A path that does not arrive shows that the solid misses the plane.
        return travelled + 1e3 * jnp.maximum(remaining[-1] - 1e-2 * jnp.abs(remaining[0]), 0.0)

    def _fields(self) -> list[str]:
        return [field.name for field in dataclasses.fields(self) if field.name in READERS]

    def _read(self, *values: Any) -> None:
        """Check and store the values of the fields, in the order in which they are declared."""
        for name, value in zip(self._fields(), values, strict=True):
            setattr(self, name, read_field(name, value))


@final
class Plane(Obstacle):
    """The half-space behind a plane. The `normal` points to where the robot is free."""

    point: Any
    normal: Any

    _is_bounded: ClassVar[bool] = False
    _is_convex: ClassVar[bool] = True

    def __init__(self, point: Signal, normal: Signal) -> None:
        self._read(point, normal)

    def _distance(self, x: Vector) -> Scalar:
        return self.normal @ (x - self.point)

    def _follow(self, before: Self, x: Vector) -> Vector:
        return x + self.point - before.point


@final
class Sphere(Obstacle):
    """A ball."""

    center: Any
    radius: Any

    _is_round: ClassVar[bool] = True
    _is_convex: ClassVar[bool] = True

    def __init__(self, center: Signal, radius: Signal) -> None:
        self._read(center, radius)

    @property
    def _num_cells(self) -> int:
        return 1

    def _outline(self) -> Outline:
        return Outline.of_balls(self.center[None], self.radius[None])

    def _thickness(self) -> Scalar:
        return self.radius

    def _distance(self, x: Vector) -> Scalar:
        return norm(x - self.center) - self.radius

    def _follow(self, before: Self, x: Vector) -> Vector:
        return x + self.center - before.center


class _Round(Obstacle):
    """A solid of revolution about the line from `start` to `end`."""

    start: Any
    end: Any
    radius: Any

    def __init__(self, start: Signal, end: Signal, radius: Signal) -> None:
        self._read(start, end, radius)

    def _fraction(self, x: Vector) -> Scalar:
        axis = self.end - self.start
        return (x - self.start) @ (axis / jnp.where(axis @ axis > 0, axis @ axis, 1.0))

    def _check_length(self) -> None:
        ends = self.start, self.end
        if not any(map(callable, ends)) and not checks.is_traced(ends) and np.array_equal(*ends):
            name = type(self).__name__
            raise ValueError(
                f"`end` of a {name} must differ from its `start`; both are {self.end}."
            )

    def _beyond(self, x: Vector) -> tuple[Scalar, Scalar]:
        """How far x is beyond the radius, and how far beyond the nearer end."""
        fraction = self._fraction(x)
        along = (jnp.abs(fraction - 0.5) - 0.5) * norm(self.end - self.start)
        return norm(x - self._on_axis(fraction)) - self.radius, along

    def _on_axis(self, fraction: Scalar) -> Vector:
        return self.start + fraction * (self.end - self.start)

    def _follow(self, before: Self, x: Vector) -> Vector:
        fraction = before._fraction(x)
        arm = x - before._on_axis(fraction)
        return self._on_axis(fraction - self._fraction(self.start + arm)) + arm


@final
class Capsule(_Round):
    """A cylinder with round ends, which are centred on `start` and `end`."""

    _is_round: ClassVar[bool] = True
    _is_convex: ClassVar[bool] = True

    @property
    def _num_cells(self) -> int:
        return _CAPSULE_CELLS + 2

    def _outline(self) -> Outline:
        along = (np.arange(_CAPSULE_CELLS)[:, None] + [0, 0.5, 1]) / _CAPSULE_CELLS
        fractions = np.vstack([np.zeros(3), along, np.ones(3)])
        is_cap = fractions[:, 0] == fractions[:, 2]
        return Outline(
            self.start + fractions[..., None] * (self.end - self.start),
            self.radius * np.where(is_cap[:, None], BALL_PROFILE, 1.0),
            jnp.where(is_cap, self.radius, norm(self.end - self.start) / _CAPSULE_CELLS),
        )

    def _thickness(self) -> Scalar:
        return self.radius

    def _distance(self, x: Vector) -> Scalar:
        return norm(x - self._on_axis(jnp.clip(self._fraction(x), 0, 1))) - self.radius


@final
class Cylinder(_Round):
    """A solid cylinder with flat ends, which are centred on `start` and `end`."""

    _is_convex: ClassVar[bool] = True

    def __check_init__(self) -> None:
        self._check_length()

    @property
    def _num_cells(self) -> int:
        return 2 * _RIM_CELLS + 2 * _RING_CELLS + 1

    def _outline(self) -> Outline:
        """Two rims, two thick rings between them, and a core along the axis.

        The rims are a little round, as the edges of a box are. The core meets another cylinder
        that lies across a long one, and the rings meet one that lies across a wheel. They are
        recessed, so that only the rims roll or stand on a floor.
        """
        length, thickness = norm(self.end - self.start), self._thickness()
        axis = (self.end - self.start) / length
        first = jnp.cross(axis, jnp.where(jnp.abs(axis[0]) < 0.6, np.eye(3)[0], np.eye(3)[1]))
        across = jnp.stack([first, jnp.cross(axis, first)]) / norm(first)

        def ring(center: Vector, outer: Scalar, radius: Scalar, count: int) -> Outline:
            angle = 2 * np.pi / count * (np.arange(count)[:, None] + [0, 0.5, 1])
            circle = np.stack([np.cos(angle), np.sin(angle)], axis=-1)
            position = center + (outer - radius) * (circle @ across)
            arc = jnp.full(count, 2 * np.pi / count * outer)
            return Outline(position, jnp.full((count, 3), radius), arc)

        thin, thick = EDGE_RADIUS * thickness, jnp.minimum(self.radius / 2, length / 3)
        recessed, cells = (1 - _RING_RECESS) * self.radius, []
        for end, inward in (self.start, axis), (self.end, -axis):
            rim = ring(end + thin * inward, self.radius, thin, _RIM_CELLS)
            cells.append(rim._replace(length=_RIM_WEIGHT * rim.length))
            cells.append(
                ring(end + (1 + _RING_RECESS) * thick * inward, recessed, thick, _RING_CELLS)
            )
        radius = jnp.minimum(self.radius, length / 3)
        inset = (1 + _RING_RECESS) * radius
        along = inset + np.array([0, 0.5, 1]) * (length - 2 * inset)
        position = self.start + along[:, None] * axis
        core = Outline(position[None], jnp.full((1, 3), radius), (length - 2 * inset)[None])
        return joined([*cells, core])

    def _thickness(self) -> Scalar:
        return jnp.minimum(self.radius, norm(self.end - self.start) / 2)

    def _distance(self, x: Vector) -> Scalar:
        return distance_to_corner(jnp.stack(self._beyond(x)))

    def _contact_distance(self, x: Vector) -> Scalar:
        widths = jnp.stack([2 * self.radius, norm(self.end - self.start)])
        return blended_distance(jnp.stack(self._beyond(x)), widths)


@final
class Tube(_Round):
    """A straight bore through an endless wall, for a robot inside. Both its ends are open."""

    _is_bounded: ClassVar[bool] = False

    def __check_init__(self) -> None:
        self._check_length()

    def _distance(self, x: Vector) -> Scalar:
        across, along = self._beyond(x)
        return distance_to_corner(jnp.stack([-across, along]))

    def _contact_distance(self, x: Vector) -> Scalar:
        across, along = self._beyond(x)
        widths = jnp.stack([np.inf, norm(self.end - self.start)])
        return blended_distance(jnp.stack([-across, along]), widths)


@final
class Box(Obstacle):
    """A cuboid. `rotation` has its axes as columns, or is an angle about z [rad]."""

    center: Any
    half_extents: Any
    rotation: Any

    _is_convex: ClassVar[bool] = True

    def __init__(self, center: Signal, half_extents: Signal, rotation: Any = None) -> None:
        self._read(center, half_extents, np.eye(3) if rotation is None else rotation)

    @property
    def _num_cells(self) -> int:
        return len(_cube_edges())

    def _outline(self) -> Outline:
        """Its edges are a little round, so that a box stands on an equal one, and not beside it."""
        radius, edges = EDGE_RADIUS * self._thickness(), _cube_edges()
        inner = self.half_extents - radius
        position = self.center + (edges * inner) @ self.rotation.T
        lengths = np.abs(edges[:, 2] - edges[:, 0]) @ inner
        return Outline(position, jnp.full((len(edges), 3), radius), lengths)

    def _thickness(self) -> Scalar:
        return self.half_extents.min()

    def _distance(self, x: Vector) -> Scalar:
        return distance_to_corner(self._beyond(x))

    def _contact_distance(self, x: Vector) -> Scalar:
        return blended_distance(self._beyond(x), 2 * self.half_extents)

    def _beyond(self, x: Vector) -> Vector:
        """How far x is beyond the nearer face, along each axis."""
        return jnp.abs((x - self.center) @ self.rotation) - self.half_extents

    def _follow(self, before: Self, x: Vector) -> Vector:
        return self.center + self.rotation @ ((x - before.center) @ before.rotation)


@final
class SignedDistance(Obstacle):
    """The solid where `function(point)`, or `function(point, t)`, is negative.

    The point has three entries. Near the surface, the result should be the distance to it [m].
    """

    function: Callable
    _time: Scalar | None  # None if the function does not take it

    _is_exact: ClassVar[bool] = False

    def __init__(self, function: Callable) -> None:
        if not callable(function) or isinstance(function, type):
            raise TypeError(
                "An obstacle must be an instance such as `Sphere(center, radius)`, or a `function` "
                f"of `(point)` or `(point, t)`; got {function!r}."
            )
        self.function = checks.as_pytree(function)
        self._time = checks.as_float("t", 0.0) if _takes_time(function) else None

    def at(self, t: ArrayLike) -> Self:
        return self if self._time is None else copy_with(self, _time=checks.as_float("t", t))

    def _distance(self, x: Vector) -> Scalar:
        value = self.function(x) if self._time is None else self.function(x, self._time)
        return checks.as_shaped("function(point)", value, (), "one signed distance")

    def _detail(self) -> float:
        return 0.0

    def _follow(self, before: Self, x: Vector) -> Vector:
        return x


def _cube_edges() -> np.ndarray:
    """The 12 edges of the cube from −1 to 1, as three points along each."""
    sides = itertools.product([-1.0, 1.0], repeat=2)
    along_x = np.array([[[x, y, z] for x in (-1, 0, 1)] for y, z in sides])
    return np.concatenate([np.roll(along_x, axis, axis=2) for axis in range(3)])


def _takes_time(function: Callable) -> bool:
    try:
        parameters = list(inspect.signature(function).parameters.values())[1:2]
    except ValueError:
        return False
    return any(
        p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        and (p.name == "t" or p.default is p.empty)
        for p in parameters
    )
