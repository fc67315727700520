"""The shapes of what acts on a robot from outside."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from soromox.environment import PointLoad
from soromox.environment._loads import as_loads
from soromox.native._fuse import filtered_jit
from soromox.rendering import _shapes as shapes
from soromox.rendering._body import Body
from soromox.rendering._shapes import Point, Points, Surface

__all__: list[str] = []

_LOAD = np.array([0.0, 0.62, 0.45, 1.0])
_LONGEST_ARROW = 0.25  # of the robot's size


class Force(NamedTuple):
    point: Point
    force: Point
    moment: Point
    color: np.ndarray


class Surroundings:
    """Draws the loads that have a place; a user's own generalized force has none."""

    def __init__(self, body: Body, loads: Any) -> None:
        self.body, self.loads = body, as_loads(loads, body.robot)
        self.largest = np.zeros(2)  # force and moment so far, which set the scale of the arrows

    def forces(self, t: float, q: np.ndarray) -> list[Force]:
        robot, forces = self.body.robot, []
        for load in self.loads:
            if isinstance(load, PointLoad):
                pose, wrench = jax.device_get(_point_load(load, robot, float(t), q))
                g = shapes.as_matrices(pose, robot.is_planar)
                wrench = np.pad(wrench, (2, 1)) if robot.is_planar else wrench
                moment, force = wrench.reshape(2, 3) @ (
                    g[:3, :3].T if load.frame == "body" else np.eye(3)
                )
                forces.append(Force(g[:3, 3], force, moment, _LOAD))
        for force in forces:
            self.largest = np.fmax(
                self.largest, np.linalg.norm([force.force, force.moment], axis=1)
            )
        return forces

    def arrows(self, t: float, q: np.ndarray) -> Iterator[Surface]:
        size, lift = self.body.size, 1.3 * self.body.lift
        for point, force, moment, color in self.forces(t, q):
            if np.linalg.norm(force) > 1e-3 * self.largest[0]:
                vector = force / self.largest[0] * _LONGEST_ARROW * size
                yield shapes.arrow(point, vector, size / 160, color)._replace(lift=lift)
            if np.linalg.norm(moment) > 1e-3 * self.largest[1]:
                radius = max(0.07 * size, 1.8 * self.body.radii.max())
                arc = point + radius * _arc(moment, np.linalg.norm(moment) / self.largest[1])
                yield from shapes.tube(arc, size / 160, color, 12)
                yield shapes.arrow(
                    arc[-1], shapes.unit(arc[-1] - arc[-2]) * size / 18, size / 160, color
                )


def _arc(axis: Point, share: float) -> Points:
    """Up to three quarters of a unit circle, right-handed about the axis."""
    angle = np.linspace(0, 1.5 * np.pi * share, 24)
    return np.column_stack([np.cos(angle), np.sin(angle)]) @ shapes.axes_about(axis)[1:]


@filtered_jit
def _point_load(load: PointLoad, robot: Any, t: Array, q: Array) -> tuple[Array, Array]:
    return robot.forward_kinematics(q, load.s), load._wrench(robot, t)
