"""The shapes of a robot's actuators and passive elements: paths, muscles and spacer discs."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from soromox.actuation import ArticulatedMcKibbenActuator, BondedFiber, ThreadlikeActuator
from soromox.actuation.interface import offsets_at
from soromox.mechanics.interface import Coordinates
from soromox.rendering._colors import Colors
from soromox.rendering.shapes import _shapes as shapes
from soromox.rendering.shapes._drawable import METAL, Detail, Paint, Strands
from soromox.rendering.shapes._shapes import Points, Poses, Shape, Surface
from soromox.systems import SoftRobot
from soromox.systems.interface import actuation_of

__all__ = ["disc", "discs_of", "is_muscle", "levers", "path_shapes", "paths_of", "strands_of"]

Paths = Float[np.ndarray, "path point 3"]

_FIBER = np.array([0.95, 0.85, 0.45, 1.0])  # so that a layer is not taken for tendons
_DISC = np.array([0.85, 0.86, 0.88, 1.0])
_DISC_OVER_HOLES = 1.25  # its radius, over the distance of its outermost hole
_DISC_THICKNESS = 0.1  # of its radius


def strands_of(robot: SoftRobot) -> list[Strands]:
    """The components that have a path in space. A tendon round a joint's pulley has none."""
    active = [
        Strands(actuator, actuator.metadata.kind, channels)
        for _, actuator, channels in actuation_of(robot).every_actuator()
        if isinstance(actuator, ThreadlikeActuator | ArticulatedMcKibbenActuator)
        and actuator.num_channels
    ]
    passive = [x for x in robot.passive_elements if hasattr(x, "path_poses")]
    return active + [Strands(element, "passive", None) for element in passive]


def is_muscle(strands: Strands) -> bool:
    """Whether its paths are straight from one link to another, and not along the backbone."""
    return isinstance(strands.component, ArticulatedMcKibbenActuator)


def paths_of(
    strands: Strands, robot: SoftRobot, q: Coordinates, s: Float[Array, " station"]
) -> Float[Array, "path point world"]:
    """The two ends of each muscle, or else each path's position at the arc lengths s."""
    component: Any = strands.component
    if is_muscle(strands):
        return component.segments(robot, q)
    return jax.vmap(lambda s: component.path_poses(robot, q, s), out_axes=1)(s)


def path_shapes(
    strands: Strands,
    paths: Paths,
    paint: Paint,
    detail: Detail,
    lift: float,
    color: Colors | None = None,
    radii: Sequence[float] | None = None,
) -> Iterator[Shape]:
    """A tube for each path that has a radius, and otherwise a line.

    `color` and `radii` are the robot's own. The user's for that kind of actuator win over them, and
    the colours of the inputs win over all.
    """
    color = _FIBER if isinstance(strands.component, BondedFiber) else color
    kind_color, kind_radius = paint.kinds[strands.kind]
    colors = [next(x for x in (kind_color, color, paint.path) if x is not None)] * len(paths)
    if paint.channels is not None and strands.channels:
        colors = list(paint.channels[strands.channels])
    for k, path in enumerate(paths):
        radius = kind_radius or (None if radii is None else radii[k])
        if radius is None:
            yield shapes.line(path, colors[k], detail.actuator_line_width, lift)
        else:
            tubes = shapes.tube(path, radius, colors[k], detail.ball_sides)
            yield from (tube._replace(lift=lift) for tube in tubes)


def levers(anchors: Points, backbone: Points, radii: np.ndarray) -> Iterator[Surface]:
    """A spoke out to each end of a muscle that stands clear of a body of these `radii`."""
    distances = np.linalg.norm(anchors[:, None] - backbone, axis=2)
    for anchor, k, distance in zip(anchors, distances.argmin(1), distances.min(1), strict=True):
        if distance > 1.3 * radii[k]:
            yield from shapes.bar(backbone[k], anchor, 0.15 * radii[k], METAL, 8)


def discs_of(strands: list[Strands]) -> dict[float, float]:
    """The radius of each spacer disc, by its arc length."""
    radii: dict[float, float] = {}
    for routing in (x.component.routing for x in strands if hasattr(x.component, "routing")):
        for s in () if routing.guides is None else np.asarray(routing.guides).tolist():
            outermost = np.linalg.norm(offsets_at(routing, s), axis=1).max()
            radii[s] = max(radii.get(s, 0.0), _DISC_OVER_HOLES * outermost)
    return radii


def disc(g: Poses, radius: float, sides: int) -> Surface:
    """Across the section whose pose is g."""
    half_thickness = _DISC_THICKNESS * radius / 2 * g[:3, 0]
    rim = shapes.sweep(g[None], radius * shapes.circle(sides))[0]
    return shapes.loft(np.stack([rim - half_thickness, rim + half_thickness]), _DISC)
