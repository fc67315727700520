"""The shapes of an assembly: those of its robots, its rigid bodies and its cables."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from soromox.mechanics.interface import body_of
from soromox.rendering._colors import Colors
from soromox.rendering.shapes import _shapes as shapes
from soromox.rendering.shapes._body import Body
from soromox.rendering.shapes._drawable import METAL, Detail, Drawable, Paint, Strands
from soromox.rendering.shapes._obstacles import solid_shape
from soromox.rendering.shapes._shapes import Point, Points, Poses, Shape, Surface
from soromox.rendering.shapes._sliding import SlidingBody
from soromox.rendering.shapes._strands import path_shapes
from soromox.systems import Assembly, Site, SoftRobot
from soromox.systems.assembly.interface import (
    Member,
    Members,
    RigidPart,
    cable_paths,
    rigid_parts,
    site_poses,
)
from soromox.systems.interface import appearance_of

__all__ = ["AssemblyBody", "drawable_of"]

_RIGID = np.array([0.72, 0.74, 0.78, 1.0])
_OBJECT = np.array([0.9, 0.55, 0.25, 1.0])  # a body on a free joint
_POINTS_PER_SPAN = 12  # of a cable between two sites, so that it sorts well among other shapes


def drawable_of(robot: SoftRobot, detail: Detail, q: Float[np.ndarray, "*stack n"]) -> Drawable:
    """`q` has the configurations to be drawn, on which the size of sliding rods depends."""
    if (sliding := appearance_of(robot).sliding) is not None:
        return SlidingBody(robot, sliding, detail, q)
    return AssemblyBody(robot, detail) if isinstance(robot, Assembly) else Body(robot, detail)


def _has_plate(member: Member) -> bool:
    return member.parent == "world" and not member.joint_coordinates


class _Limb(NamedTuple):
    """A part that is a robot. Its `body` draws it where its own base pose would put it."""

    member: Member
    body: Body
    stations: slice  # among those of the assembly


class _Posed(NamedTuple):
    limb_moves: Poses  # from where each limb's body is drawn to where it is
    rigid_poses: Poses
    cable_points: list[Points]


class AssemblyBody:
    """A `Drawable`, whose stations are those of its limbs, one after another."""

    def __init__(self, robot: Assembly, detail: Detail) -> None:
        self.robot, self.detail, self.size = robot, detail, float(body_of(robot).size)
        self.limbs: list[_Limb] = []
        segments, num_segments, num_stations = [np.zeros(0, int)], 0, 0
        for member in Members(robot).backbones:
            body = Body(member.part.model, detail)
            self.limbs.append(_Limb(member, body, slice(num_stations, num_stations + len(body.s))))
            segments.append(num_segments + body.segment)
            num_segments += len(body.robot.segment_length)
            num_stations += len(body.s)
        bodies = [limb.body for limb in self.limbs]
        self.segment, self.num_segments = np.concatenate(segments), len(robot.segment_length)
        self.nearest_point = np.concatenate([np.zeros(0, int), *(x.nearest_point for x in bodies)])
        self.radii = np.concatenate([body.radii for body in bodies] or [np.array([self.size / 40])])
        self.outer_radius = max([self.radii.max(), *(body.outer_radius for body in bodies)])
        self.lift = min((body.lift for body in bodies), default=self.size / 100)

        self._cables = list(cable_paths(robot))
        self._cable_strands = [Strands(x.cable, "tendon", x.channels) for x in self._cables]
        self.strands = [x for body in bodies for x in body.strands] + self._cable_strands
        self._rigid = list(rigid_parts(robot))
        self._solids = [list(self._rigid_shapes(part)) for part in self._rigid]
        self._sites = [Site(limb.member.name, 0.0) for limb in self.limbs]
        self._sites += [Site(part.name) for part in self._rigid]
        self._sites += [site for cable in self._cables for site in cable.sites]

    @property
    def drawn_channels(self) -> Int[np.ndarray, " channel"]:
        of_limbs = [x.member.joint_inputs.stop + x.body.drawn_channels for x in self.limbs]
        of_cables = [np.r_[cable.channels] for cable in self._cables]
        return np.concatenate([np.zeros(0, int), *of_limbs, *of_cables])

    @property
    def axis(self) -> Point:
        return np.zeros(3)

    def backbone(self, q: np.ndarray) -> Points:
        posed = self._posed(q)
        of_limbs = [
            shapes.transformed_points(body.backbone(q[member.model_coordinates]), move)
            for (member, body, _), move in zip(self.limbs, posed.limb_moves, strict=True)
        ]
        return np.concatenate([*of_limbs, posed.rigid_poses[:, :3, 3], *posed.cable_points])

    def plates(self, color: Colors) -> list[Surface]:
        """Under each limb that is fixed to the world."""
        moves = self._posed(np.zeros(self.robot.num_dofs)).limb_moves
        return [
            shapes.transformed(plate, move)
            for (member, body, _), move in zip(self.limbs, moves, strict=True)
            if _has_plate(member)
            for plate in body.plates(color)
        ]

    def shapes(self, q: np.ndarray, paint: Paint) -> list[Shape]:
        posed = self._posed(q)
        parts: list[Shape] = []
        for (member, body, stations), move in zip(self.limbs, posed.limb_moves, strict=True):
            inputs = slice(member.joint_inputs.stop, member.end.u)
            channels = None if paint.channels is None else paint.channels[inputs]
            is_round = paint.round_ends[1]
            own_paint = paint._replace(
                stations=paint.stations[stations],
                channels=channels,
                round_ends=(is_round and not _has_plate(member), is_round),
            )
            alone = body.shapes(q[member.model_coordinates], own_paint)
            parts += [shapes.transformed(shape, move) for shape in alone]
        for part, solids, g in zip(self._rigid, self._solids, posed.rigid_poses, strict=True):
            encloses = paint.shows_contact and part.is_free
            parts += [shapes.transformed(x, g)._replace(encloses=encloses) for x in solids]
        if paint.shows_actuators:
            for strands, points in zip(self._cable_strands, posed.cable_points, strict=True):
                spans = np.linspace(points[:-1], points[1:], _POINTS_PER_SPAN, axis=1)
                path = spans.reshape(1, -1, 3)
                parts += path_shapes(strands, path, paint, self.detail, self.lift / 3)
        return parts

    def _posed(self, q: Any) -> _Posed:
        poses = np.asarray(site_poses(self.robot, q, self._sites), float)
        counts = len(self.limbs), len(self._solids), *(len(cable.sites) for cable in self._cables)
        roots, rigid_poses, *of_cables = np.split(poses, np.cumsum(counts)[:-1])
        alone = [
            x.body.robot.forward_kinematics(q[x.member.model_coordinates], 0.0) for x in self.limbs
        ]
        moves = roots @ np.linalg.inv(np.reshape(alone, (-1, 4, 4)))
        return _Posed(moves, rigid_poses, [g[:, :3, 3] for g in of_cables])

    def _rigid_shapes(self, part: RigidPart) -> Iterator[Surface]:
        """In its own frame. Without a shape, it is a small ball at its centre of mass."""
        body, color = part.body, _OBJECT if part.is_free else _RIGID
        if part.triangles is not None:
            yield shapes.triangles(part.triangles.vertices, part.triangles.faces, color)
        elif body.shape:
            yield from (solid_shape(shape, color) for shape in jax.device_get(body.shape))
        elif not part.is_massless:
            center = np.zeros(3) if body.center_of_mass is None else np.asarray(body.center_of_mass)
            yield shapes.ball(center, self.size / 30, METAL, self.detail.ball_sides)
            yield from shapes.bar(np.zeros(3), center, self.size / 120, METAL, 8)
