"""A ball at the tip, by which the mouse pulls on the robot or gives it a target."""

from typing import Any, cast, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox.environment import Load
from soromox.mechanics.interface import (
    Coordinates,
    Force,
    Host,
    Instant,
    Linearized,
    Loading,
    LowRank,
    Scalar,
    Sweep,
    placed,
)
from soromox.native.interface import call_when, filtered_jit
from soromox.rendering._stage import Stage
from soromox.rendering.shapes import _shapes as shapes
from soromox.rendering.viser._scene import Nodes, triangles_of
from soromox.systems import SoftRobot
from soromox.systems.interface import tip_position

__all__ = ["Grip", "Spring", "slack_spring", "tip_of"]

_COLOR, _SIDES = (230, 120, 20), 24
tip_of = filtered_jit(tip_position)


@final
class Spring(Load):
    """Draws the tip to a `target`. The solver sees its stiffness, so a light robot stays calm."""

    target: Float[ArrayLike, " world"]
    stiffness: float  # [N/m]

    def __call__(self, robot: SoftRobot, t: Scalar, q: Coordinates, qd: Coordinates) -> Coordinates:
        return self.pull(robot, q)[0]

    def pull(
        self, robot: SoftRobot, q: Coordinates
    ) -> tuple[Coordinates, Float[Array, "world dof"]]:
        """The generalized force and the tip's Jacobian. While it is slack, they cost nothing."""

        def taut(q: Coordinates) -> tuple[Array, Array]:
            J, tip = jax.jacrev(lambda q: (tip_position(robot, q),) * 2, has_aux=True)(q)
            return self.stiffness * (self.target - tip) @ J, J

        return call_when(self.stiffness > 0, taut, q)

    def _as_force(self, robot: Host) -> Force:
        return _SpringForce(self, cast(SoftRobot, robot))


def slack_spring(robot: SoftRobot) -> Spring:
    """It stands in for the mouse's spring, so that the first pull has nothing to compile."""
    return Spring(np.zeros(2 if robot.is_planar else 3), 0.0)


@final
class _SpringForce(Force):
    """Its slope has rank three at most, so the cost of a step stays linear in the segments."""

    spring: Spring
    robot: SoftRobot

    def apply(self, sweep: Sweep, now: Instant) -> Loading:
        return Loading(self.spring.pull(self.robot, sweep.state.q)[0])

    def linearize(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Linearized:
        (force, J), stiffness = self.spring.pull(self.robot, sweep.state.q), self.spring.stiffness
        right = placed(J, 0, len(force) + len(now.z))
        slope = LowRank(gamma_h**2 * stiffness * right, right, jnp.asarray(stiffness > 0))
        return Linearized(Loading(force), (slope,))


class Grip:
    """The ball, and its thread to the mouse. `target` is where the mouse holds it, or None."""

    def __init__(self, nodes: Nodes, stage: Stage) -> None:
        self.target: np.ndarray | None = None
        self._released_at: np.ndarray | None = None
        body = stage.body
        self._offset, self._is_planar = stage.offsets[0].copy(), body.robot.is_planar
        # It must stand out of the tip, also where that is a platform much wider than the rods.
        extent = max(body.size, np.ptp(stage.hull_points, axis=0).max())
        radius = float(np.clip(1.4 * body.radii[-1], 0.035 * body.size, 0.1 * extent))
        # Viser moves a node at once, but new vertices only with the next rendering. So that the
        # ball keeps pace with the robot's meshes, it too moves by its vertices.
        ball = shapes.ball(np.zeros(3), radius, np.ones(4), _SIDES)
        self._sphere, faces = ball.vertices, triangles_of(ball.faces)
        scene = nodes.server.scene
        self._frame = scene.add_frame(f"{nodes.OVERLAY}/grip", show_axes=False)
        self._ball = scene.add_mesh_simple(
            f"{self._frame.name}/ball",
            np.zeros(self._sphere.shape, np.float32),
            faces,
            color=_COLOR,
            opacity=0.45,
            cast_shadow=False,
            receive_shadow=False,
        )
        self._thread = scene.add_line_segments(
            f"{self._frame.name}/thread",
            np.zeros((1, 2, 3)),
            _COLOR,
            thickness=3.0,
            thickness_units="screen",
            visible=False,
        )
        self._ball.on_drag(self._follow)

    def latest_target(self) -> np.ndarray | None:
        """`target`; or, once, where the ball was let go, so that a quick drag is not missed."""
        target, released_at, self._released_at = self.target, self._released_at, None
        return released_at if target is None else target

    def show(self, tip: ArrayLike) -> None:
        target = self.target
        self._ball.vertices = (self._sphere + shapes.in_space(tip) + self._offset).astype(
            np.float32
        )
        self._thread.visible = target is not None
        if target is not None:
            self._thread.points = (shapes.in_space([[tip, target]]) + self._offset).astype(
                np.float32
            )

    def remove(self) -> None:
        self._frame.remove()

    async def _follow(self, event: Any) -> None:
        """Viser gives a coroutine the events in their order, and a function in any order."""
        point = np.array(event.end_position) - self._offset
        if self._is_planar:  # Follow the line of sight to the robot's plane.
            sight = point + self._offset - event.client.camera.position
            if abs(sight[2]) > 0.1 * np.linalg.norm(sight):
                point = point - point[2] / sight[2] * sight
            point = point[:2]
        if event.phase == "end":
            self.target, self._released_at = None, self.target
        elif np.isfinite(point).all():
            self.target = point
