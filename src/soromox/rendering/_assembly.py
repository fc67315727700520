"""The shapes of an assembly: those of its robots, its rigid bodies and its cables."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from soromox.actuation import Cable
from soromox.mechanics._host import body_of
from soromox.native._fuse import filtered_jit
from soromox.rendering import _shapes as shapes
from soromox.rendering._body import METAL, Body, Detail, Paint, Strands
from soromox.rendering._colors import Colors
from soromox.rendering._obstacles import solid_shape
from soromox.rendering._shapes import Point, Points, Poses, Shape, Surface
from soromox.systems import Assembly, Part, Site
from soromox.systems._models import actuation_of
from soromox.systems.assembly._members import Member, Members

__all__ = ["AssemblyBody"]

_RIGID = np.array([0.72, 0.74, 0.78, 1.0])
_OBJECT = np.array([0.9, 0.55, 0.25, 1.0])  # a body on a free joint


class AssemblyBody:
    """The counterpart of `Body`. Its stations are those of its backbones, one after another."""

    def __init__(self, robot: Assembly, detail: Detail) -> None:
        self.robot, self.detail, members = robot, detail, Members(robot)
        self.size = float(body_of(robot).size)
        self.rods = [(x, Body(x.part.model, detail)) for x in members.backbones]
        self.rigid = [member for member in members if member.part._is_rigid]
        self.cables = list(_cables(robot))
        # A robot is drawn where its own base pose puts it, and then moved.
        self._sites = [Site(x.name, 0.0) for x, _ in self.rods] + [Site(x.name) for x in self.rigid]
        self._sites += [site for _, sites in self.cables for site in sites]
        bodies = [body for _, body in self.rods]
        self.radii = np.concatenate([body.radii for body in bodies] or [np.array([self.size / 40])])
        self.lift = min((body.lift for body in bodies), default=self.size / 100)
        firsts = np.cumsum([0, *(len(body.robot.segment_length) for body in bodies)])
        segments = [first + body.segment for first, body in zip(firsts, bodies, strict=False)]
        self.segment = np.concatenate([np.zeros(0, int), *segments])
        self.point = np.concatenate([np.zeros(0, int), *(body.point for body in bodies)])
        self.strands = [x for body in bodies for x in body.strands] + [x for x, _ in self.cables]
        self._solids = [list(self._solid(member.part)) for member in self.rigid]

    @property
    def drawn_channels(self) -> np.ndarray:
        of_rods = [x.joint_inputs.stop + body.drawn_channels for x, body in self.rods]
        of_cables = [np.r_[strands.channels] for strands, _ in self.cables]
        return np.concatenate([np.zeros(0, int), *of_rods, *of_cables])

    @functools.cached_property
    def axis(self) -> Point:
        """It has no one base, so no side hides it."""
        return np.zeros(3)

    def backbone(self, q: np.ndarray) -> Points:
        poses = self._poses(q)
        points = [
            _moved_points(body.backbone(q[member.model_coordinates]), g)
            for (member, body), g in zip(self.rods, self._moves(q, poses), strict=True)
        ]
        return np.concatenate([*points, poses[:, :3, 3]])

    def plates(self, color: Colors) -> list[Surface]:
        """Under each robot that is fixed to the world."""
        q = np.zeros(self.robot.num_dofs)
        by_rod = zip(self.rods, self._moves(q, self._poses(q)), strict=True)
        stands = lambda member: member.parent == "world" and not member.joint_coordinates
        return [_moved(x, g) for (m, body), g in by_rod if stands(m) for x in body.plates(color)]

    def shapes(self, q: np.ndarray, paint: Paint) -> list[Shape]:
        poses, first = self._poses(q), 0
        parts: list[Shape] = []
        for (member, body), g in zip(self.rods, self._moves(q, poses), strict=True):
            inputs = slice(member.joint_inputs.stop, member.end.u)
            own = paint._replace(
                stations=paint.stations[first : (first := first + len(body.s))],
                channels=None if paint.channels is None else paint.channels[inputs],
            )
            parts += [_moved(x, g) for x in body.shapes(q[member.model_coordinates], own)]
        rest = iter(poses[len(self.rods) :])
        for solids, g in zip(self._solids, rest, strict=False):
            parts += [_moved(solid, g) for solid in solids]
        for strands, sites in self.cables if paint.actuators else ():
            points = np.array([next(rest)[:3, 3] for _ in sites])
            parts += self._cable(strands, points, paint)
        return parts

    def _poses(self, q: np.ndarray) -> Poses:
        return np.asarray(_site_poses(self.robot, q, self._sites), float)

    def _moves(self, q: np.ndarray, poses: Poses) -> list[Poses]:
        """For each backbone, from where its robot stands by itself to where it is."""
        alone = lambda x, body: body.robot.forward_kinematics(q[x.model_coordinates], 0.0)
        return [g @ np.linalg.inv(alone(*rod)) for rod, g in zip(self.rods, poses, strict=False)]

    def _solid(self, part: Part) -> Iterator[Surface]:
        """In its own frame. Without a shape, it is a small ball at its centre of mass."""
        body, color = part.model, _OBJECT if part.joint.type == "free" else _RIGID
        if (look := body._look) is not None:
            faces = look.faces[:, [0, 1, 2, 2]]
            yield Surface(look.vertices, faces, np.tile(color, (len(faces), 1)))
        elif body.shape:
            yield from (solid_shape(shape, color) for shape in jax.device_get(body.shape))
        elif not body._is_massless:
            center = np.zeros(3) if body.center_of_mass is None else np.asarray(body.center_of_mass)
            yield shapes.ball(center, self.size / 30, METAL, self.detail.ball_sides)
            yield from shapes.bar(np.zeros(3), center, self.size / 120, METAL, 8)

    def _cable(self, strands: Strands, points: Points, paint: Paint) -> list[Shape]:
        color, radius = paint.kinds[strands.kind]
        color = paint.path if color is None else color
        color = color if paint.channels is None else paint.channels[strands.channels][0]
        points = np.concatenate(np.linspace(points[:-1], points[1:], 12, axis=1))
        if radius is None:
            return [shapes.line(points, color, self.detail.actuator_line_width, self.lift / 3)]
        return [*shapes.tube(points, radius, color, self.detail.ball_sides)]


def _cables(assembly: Assembly) -> Iterator[tuple[Strands, list[Site]]]:
    """At any depth, each with the whole names of its sites."""
    inner: list[Member] = [x for x in Members(assembly) if isinstance(x.part.model, Assembly)]
    hosts = [("", 0, assembly), *((x.name, x.joint_inputs.stop, x.part.model) for x in inner)]
    for name, first, host in hosts:
        whole = lambda part, name=name: (
            part if not name else f"{name}/{part}".removesuffix("/world")
        )
        for installed in actuation_of(host).installed:
            cable, own = installed.actuator, installed.channels
            if isinstance(cable, Cable):
                sites = [
                    Site(whole(x.part), x.s, position=x.position, rotation=x.rotation)
                    for x in cable.params.sites
                ]
                yield Strands(cable, "tendon", slice(first + own.start, first + own.stop)), sites


def _moved_points(points: Points, g: Poses) -> Points:
    return points @ g[:3, :3].T + g[:3, 3]


def _moved(shape: Any, g: Poses) -> Any:
    return shape._replace(vertices=_moved_points(shape.vertices, g))


@filtered_jit
def _site_poses(assembly: Assembly, q: Any, sites: list[Site]) -> Float[Array, "site 4 4"]:
    return body_of(assembly).locate(q, sites).poses().matrix()
