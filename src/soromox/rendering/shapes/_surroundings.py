"""The shapes of what acts on a robot from outside."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.environment import Contact, PointLoad
from soromox.environment.loads.interface import PlacedLoad, as_force, as_loads
from soromox.environment.solids.interface import point_wrench
from soromox.mechanics.interface import Instant, body_of
from soromox.native.interface import filtered_jit
from soromox.rendering.shapes import _shapes as shapes
from soromox.rendering.shapes._drawable import Drawable
from soromox.rendering.shapes._obstacles import obstacle_shapes
from soromox.rendering.shapes._shapes import Point, Points, Shape, Surface
from soromox.systems import SoftRobot

__all__ = ["Surroundings"]

_LOAD = np.array([0.0, 0.62, 0.45, 1.0])
_CONTACT = np.array([0.5, 0.2, 0.62, 1.0])

# As fractions of the robot's size:
_LONGEST_ARROW = 0.25
_CONTACT_SPACING = 0.08  # Contact forces that are nearer than this share an arrow.
_LOAD_SPACING = 0.17  # The same holds for distributed loads.
_MARGIN = 0.15  # Obstacles without bounds are drawn this far past the robot.


class Vector(NamedTuple):
    kind: str  # "force", "moment" or "contact"
    point: Point
    value: Point


class Surroundings:
    """Draws obstacles and the loads that have a place; a user's own generalized force has none.

    The motion `q` at `ts` sets the scale of each kind of arrow, and the region that matters.
    """

    def __init__(
        self, body: Drawable, loads: Any, ts: Float[np.ndarray, " T"], q: Float[np.ndarray, "N T n"]
    ) -> None:
        self.body, self.loads = body, as_loads(loads, body.robot)
        self._obstacles = [o for x in self.loads if isinstance(x, Contact) for o in x.obstacles]
        self._largest = dict(force=0.0, moment=0.0, contact=0.0)
        for motion in q:
            for t, state in zip(ts, motion, strict=True):
                self._vectors(t, state)  # This fits the scales.
        self._region = np.zeros((2, 3))
        if self._obstacles:
            points = np.concatenate([body.backbone(state) for motion in q for state in motion])
            self._region += [points.min(axis=0), points.max(axis=0)]
            self.widen(_MARGIN * body.size + body.radii.max())

    @property
    def has_obstacles(self) -> bool:
        return bool(self._obstacles)

    @property
    def has_contact(self) -> bool:
        return any(isinstance(load, Contact) for load in self.loads)

    @property
    def has_round_ends(self) -> bool:
        return any(isinstance(load, Contact) and load.ends == "round" for load in self.loads)

    def widen(self, margin: float) -> None:
        """Draw more of the unbounded obstacles."""
        self._region += [[-margin], [margin]] * np.array([1, 1, not self.body.robot.is_planar])

    def obstacles(self, t: float) -> Iterator[Shape]:
        for obstacle in self._obstacles:
            yield from obstacle_shapes(obstacle, float(t), self._region, self.body.robot.is_planar)

    def arrows(self, t: float, q: np.ndarray) -> Iterator[Surface]:
        size, lift = self.body.size, 1.3 * self.body.lift
        for kind, point, value in self._vectors(t, q):
            share = np.linalg.norm(value) / self._largest[kind]
            if share < 1e-3:
                continue
            if kind == "moment":
                radius = max(0.07 * size, 1.8 * self.body.outer_radius)
                arc = point + radius * _arc(value, share, self._tangent(q, point))
                head = shapes.unit(arc[-1] - arc[-2]) * size / 18
                yield from shapes.tube(arc, size / 160, _LOAD, 12)
                yield shapes.arrow(arc[-1], head, size / 160, _LOAD)
            else:
                vector = shapes.unit(value) * share * _LONGEST_ARROW * size
                color = _LOAD if kind == "force" else _CONTACT
                yield shapes.arrow(point, vector, size / 160, color)._replace(lift=lift)

    def _tangent(self, q: np.ndarray, point: Point) -> Point:
        """Roughly the direction of the backbone near that point."""
        backbone = self.body.backbone(q)
        nearest = np.argsort(np.linalg.norm(backbone - point, axis=1))[:4]
        return backbone[nearest.max()] - backbone[nearest.min()]

    def _vectors(self, t: float, q: np.ndarray) -> list[Vector]:
        """Those that are not zero, in the world. The scales grow to hold them."""
        robot, vectors = self.body.robot, []
        for load in self.loads:
            if isinstance(load, PointLoad):
                pose, wrench = jax.device_get(_point_load(load, robot, float(t), q))
                g = shapes.as_matrices(pose, robot.is_planar)
                wrench = (np.pad(wrench, (2, 1)) if robot.is_planar else wrench).reshape(2, 3)
                moment, force = wrench @ g[:3, :3].T if load.frame == "body" else wrench
                vectors += [Vector("force", g[:3, 3], force), Vector("moment", g[:3, 3], moment)]
            elif isinstance(load, Contact):
                points, forces = map(shapes.in_space, _contact(load, robot, float(t), q))
                vectors += _resultants("contact", points, forces, _CONTACT_SPACING * self.body.size)
            elif isinstance(load, PlacedLoad):
                points, wrenches = jax.device_get(_spread_load(load, robot, float(t), q))
                for kind, values in ("moment", wrenches[:, :3]), ("force", wrenches[:, 3:]):
                    vectors += _resultants(kind, points, values, _LOAD_SPACING * self.body.size)
        vectors = [vector for vector in vectors if np.linalg.norm(vector.value) > 0]
        for kind, _, value in vectors:
            self._largest[kind] = max(self._largest[kind], float(np.linalg.norm(value)))
        return vectors


def _resultants(kind: str, points: Points, forces: Points, spacing: float) -> Iterator[Vector]:
    """Fewer forces: each in turn is summed with those within `spacing` that push the same way."""
    sizes = np.linalg.norm(forces, axis=1)
    while (left := sizes > 0).any():
        i = left.argmax()
        near = left & (np.linalg.norm(points - points[i], axis=1) < spacing)
        near &= shapes.unit(forces) @ shapes.unit(forces[i]) > 0.5
        near[i] = True  # The test above misses it if its length underflows.
        center = np.average(points[near], axis=0, weights=sizes[near])
        yield Vector(kind, center, forces[near].sum(axis=0))
        sizes[near] = 0


def _arc(axis: Point, share: Any, tangent: Point) -> Points:
    """Up to three quarters of a unit circle, right-handed about the axis.

    It ends beside the backbone, which has that `tangent`, so that the body does not hide its head.
    """
    plane = shapes.axes_about(axis)[1:]
    x, y = plane @ np.cross(axis, tangent)
    angle = np.arctan2(y, x) + np.linspace(-1.5 * np.pi * share, 0, 24)
    return np.column_stack([np.cos(angle), np.sin(angle)]) @ plane


@filtered_jit
def _point_load(load: PointLoad, robot: SoftRobot, t: Any, q: Any) -> tuple[Array, Array]:
    return robot.forward_kinematics(q, load.s), point_wrench(load, robot.is_planar, t)


@filtered_jit
def _spread_load(load: PlacedLoad, robot: SoftRobot, t: Any, q: Any) -> tuple[Array, Array]:
    """The points at which it acts on the robot at rest, and its wrench at each."""
    force: Any = as_force(load, robot)
    return force.samples(body_of(robot).sweep(q), Instant(jnp.asarray(t), u=q[:0], z=q[:0]))


@filtered_jit
def _contact(contact: Contact, robot: SoftRobot, t: Any, q: Any) -> tuple[Array, Array]:
    touch = contact.forces(robot, q, t=t)
    return touch.points, touch.forces
