"""The shapes of one serial robot, from its sections and from the `Appearance` of its family."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from soromox.native.interface import filtered_jit
from soromox.rendering._colors import Colors
from soromox.rendering.shapes import _shapes as shapes
from soromox.rendering.shapes import _strands
from soromox.rendering.shapes._drawable import METAL, Detail, Paint, Strands
from soromox.rendering.shapes._obstacles import solid_shape
from soromox.rendering.shapes._shapes import Point, Points, Poses, Rings, Shape, Surface
from soromox.systems import CrossSectionGeometry, Site, SoftRobot
from soromox.systems.interface import appearance_of

__all__ = ["Body", "payload_rows", "payload_shapes"]

_PAYLOAD = np.array([0.85, 0.68, 0.25, 1.0])
_PAYLOAD_DENSITY = 7800.0  # A payload without a shape is as large as a steel ball of its mass.


class Body:
    """A `Drawable`. Its stations `s` are evenly spaced points, the discs, and the segments' ends.

    In the methods below, `g` holds the pose of each station.
    """

    def __init__(self, robot: SoftRobot, detail: Detail) -> None:
        self.robot, self.detail, self.appearance = robot, detail, appearance_of(robot)
        self.strands = _strands.strands_of(robot)
        self.discs = _strands.discs_of(self.strands)
        lengths = np.asarray(robot.segment_length)
        length = float(lengths.sum(dtype=float))
        points = np.linspace(0, length, detail.num_points)
        stations = _stations(lengths, np.union1d(points, list(self.discs)), points[1] / 100)
        self.s = np.concatenate(list(stations.values()))
        self.segment = np.repeat(list(stations), [len(s) for s in stations.values()])
        self.num_segments = len(lengths)
        self.nearest_point = np.abs(self.s[:, None] - points).argmin(axis=1)
        self.spans = {i: np.flatnonzero(self.segment == i) for i in stations}  # segments' stations

        kinds, dimensions = map(np.asarray, _sections(robot, np.zeros(robot.num_dofs), self.s))
        self.outlines = {
            i: _outlines(kinds[span[0]], dimensions[span], detail.sides)
            for i, span in self.spans.items()
        }
        self.radii = np.concatenate(
            [np.linalg.norm(outline, axis=2).max(axis=1) for outline in self.outlines.values()]
        )
        self.outer_radius = max([self.radii.max(), *self.discs.values()])
        self.size = max(length, 2 * self.radii.max()) or 1.0
        self.lift = 3 * self.radii.max()

    @property
    def drawn_channels(self) -> Int[np.ndarray, " channel"]:
        every = np.arange(self.robot.num_actuators)
        of_rods = [rod.channel for rod in self.appearance.side_rods if rod.channel is not None]
        of_strands = [every[strands.channels] for strands in self.strands if strands.channels]
        return np.concatenate([np.array(of_rods, int), *of_strands])

    @functools.cached_property
    def axis(self) -> Point:
        if self.robot.is_planar:
            return shapes.as_matrices(self.robot.base_pose, True)[:3, 0]
        return np.asarray(self.robot.base_transform, float)[:3, 0]

    def backbone(self, q: np.ndarray) -> Points:
        return self._measured(q)[0][:, :3, 3]

    def shapes(self, q: np.ndarray, paint: Paint) -> list[Shape]:
        g, of_payloads, paths = self._measured(q)
        parts: list[Shape] = []
        if self.detail.discrete:
            parts += self._balls(g, paint)
        elif self.appearance.side_rods:
            parts += self._side_rods(g, paint)
            parts += self._platforms(g, of_payloads, paint)
        else:
            parts += (
                self._links(g, paint) if self.appearance.has_rigid_links else self._rod(g, paint)
            )
            parts += self._joints(g)
        parts += self._center_lines(g, paint)
        if paint.shows_actuators:
            for strands, path in zip(self.strands, paths, strict=True):
                parts += self._paths(strands, path, g, paint)
            parts += self._spacer_discs(q)
        return [*parts, *self._payloads(of_payloads)]

    def plates(self, color: Colors) -> list[Surface]:
        base, axis = self._base, self.axis
        # Tendons start on the plate, so it is as wide as the first disc.
        first_disc = self.discs[min(self.discs)] if self.discs else 0.0
        radius = max(1.8 * self.radii[0], 0.04 * self.size, first_disc)
        radius += max((rod.radius for rod in self.appearance.side_rods), default=0.0)
        if self.appearance.has_rigid_links:  # The plate lies behind the first joint.
            base = base - self.radii[0] * axis
        rings = np.linspace(-0.22 * radius, 0, 2)[:, None, None] * axis + base
        across = radius * shapes.circle(self.detail.sides) @ shapes.axes_about(axis)[1:]
        plate = shapes.loft(rings + across, color)
        # Its front is behind the body and all that is in it; its back hides them.
        in_front = (plate.vertices[plate.faces] - base) @ axis > -0.01 * radius
        return [plate._replace(lift=np.where(in_front.all(axis=1), -1.0, 1.0) * 1.5 * self.lift)]

    @functools.cached_property
    def _base(self) -> Point:
        pose = np.asarray(self.robot.base_pose)
        return shapes.in_space(pose[1:] if self.robot.is_planar else pose[4:])

    def _measured(self, q: np.ndarray) -> tuple[Poses, Poses, list[np.ndarray]]:
        """The poses of the stations and of the payloads, and the paths of each of the strands."""
        has_end_effector = self.appearance.end_effector is not None
        poses, paths = jax.device_get(_measure(self.robot, q, self.s, has_end_effector))
        poses = shapes.as_matrices(poses, self.robot.is_planar)
        return poses[: len(self.s)], poses[len(self.s) :], list(map(shapes.in_space, paths))

    def _encloses(self, paint: Paint) -> bool:
        return paint.shows_contact or (paint.shows_actuators and bool(self.strands))

    def _rod(self, g: Poses, paint: Paint) -> Iterator[Surface]:
        """The section, swept along each segment that does not consist of visible chambers."""
        hidden = self.appearance.chambered_segments if paint.shows_actuators else ()
        encloses = self._encloses(paint) and not hidden
        spans = {i: span for i, span in self.spans.items() if i not in hidden}
        rings = {i: shapes.sweep(g[span], self.outlines[i]) for i, span in spans.items()}

        def continues(i: int) -> bool:
            """Whether segment i starts with the ring that ends the one before it."""
            if i not in rings or i - 1 not in rings or rings[i][0].shape != rings[i - 1][-1].shape:
                return False
            return np.abs(rings[i][0] - rings[i - 1][-1]).max() < 1e-4 * self.size

        for i, span in spans.items():
            caps = not continues(i), not continues(i + 1)
            before, after = (self._dome(g, i, end, paint) for end in (0, -1))
            colors = np.pad(paint.stations[span], ((len(before), len(after)), (0, 0)), mode="edge")
            skin = shapes.loft(np.concatenate([before[::-1], rings[i], after]), colors, caps)
            yield skin._replace(encloses=encloses)

    def _dome(self, g: Poses, segment: int, end: int, paint: Paint) -> Rings:
        """At the segment's start (0) or end (−1). It is empty unless contact has a cap there."""
        is_round = paint.round_ends[end] and segment == self.segment[end]
        steps = max(self.detail.sides // 4, 2) if is_round else 0
        pose, outline = g[self.spans[segment][end]], self.outlines[segment][end]
        return shapes.dome(pose, outline, 1 if end else -1, steps)

    def _links(self, g: Poses, paint: Paint) -> Iterator[Surface]:
        """Tubes through the stations, since a link need not lie along an axis of its frame."""
        for span in self.spans.values():
            radius, colors = self.radii[span[0]], paint.stations[span]
            yield from shapes.tube(g[span, :3, 3], radius, colors, self.detail.sides)
            if paint.round_ends[1]:
                yield shapes.ball(g[span[-1], :3, 3], radius, colors[-1], self.detail.sides)

    def _joints(self, g: Poses) -> Iterator[Surface]:
        """A ball at each joint, and a bar over any offset or travel before it."""
        sides, previous_end = self.detail.ball_sides, self._base
        for i, span in self.spans.items():
            start, radius = g[span[0], :3, 3], self.radii[span[0]]
            if i in self.appearance.jointed_segments:
                yield from shapes.bar(previous_end, start, 0.4 * radius, METAL, sides)
                yield shapes.ball(start, 1.15 * radius, METAL, sides)._replace(lift=radius / 2)
            previous_end = g[span[-1], :3, 3]

    def _balls(self, g: Poses, paint: Paint) -> Iterator[Surface]:
        """One at each of the evenly spaced points, in place of the body."""
        points, sides = np.linspace(0, self.s[-1], self.detail.num_points), self.detail.ball_sides
        for k in np.abs(self.s[:, None] - points).argmin(axis=0):
            ball = shapes.ball(g[k, :3, 3], self.radii[k], paint.stations[k], sides)
            yield ball._replace(encloses=self._encloses(paint))

    def _side_rods(self, g: Poses, paint: Paint) -> Iterator[Surface]:
        along, sides = self.appearance.backbone_axis, self.detail.sides
        across = [(along + 1) % 3, (along + 2) % 3]
        for rod in self.appearance.side_rods:
            frames, colors = g[self.spans[rod.segment], :3], paint.stations[self.spans[rod.segment]]
            if paint.shows_actuators and paint.channels is not None and rod.channel is not None:
                colors = paint.channels[rod.channel]
            centers = frames @ np.append(rod.offset, [1.0])
            rings = centers[:, None] + rod.radius * shapes.circle(sides) @ frames[..., across].mT
            yield shapes.loft(rings, colors, caps=(False, False))
            before, after = np.array(rod.cap_lengths)[:, None] * frames[[0, -1], :, along]
            yield from shapes.bar(centers[0] - before, centers[0], rod.radius, METAL, sides)
            yield from shapes.bar(centers[-1], centers[-1] + after, rod.radius, METAL, sides)

    def _platforms(self, g: Poses, of_payloads: Poses, paint: Paint) -> Iterator[Surface]:
        """With the stalk from the last of them to the end effector."""
        pose = g[-1]
        for platform in self.appearance.platforms:
            pose = g[self.spans[platform.segment][-1]].copy()
            pose[:3, 3] += pose[:3, :3] @ platform.center
            yield shapes.box(pose, platform.extents, paint.base)
        if (end_effector := self.appearance.end_effector) is not None:
            ends = pose[:3, 3], of_payloads[-1, :3, 3]
            yield from shapes.bar(*ends, end_effector.stalk_radius, METAL, self.detail.sides)

    def _center_lines(self, g: Poses, paint: Paint) -> Iterator[Shape]:
        """It shows through a plain rod, and stays behind the parts of any other body."""
        look = self.appearance
        is_plain_rod = not (look.has_rigid_links or look.side_rods or look.chambered_segments)
        lift = self.lift if is_plain_rod else -self.lift / 3
        for span in self.spans.values():
            darker = paint.stations[span] * [0.7, 0.7, 0.7, 1]
            yield shapes.line(g[span, :3, 3], darker, self.detail.line_width, lift)

    def _paths(
        self, strands: Strands, paths: np.ndarray, g: Poses, paint: Paint
    ) -> Iterator[Shape]:
        draw = functools.partial(_strands.path_shapes, strands, paint=paint, detail=self.detail)
        if _strands.is_muscle(strands):
            # In several pieces, a muscle sorts well among the other shapes.
            pieces = np.linspace(paths[:, 0], paths[:, 1], 9, axis=1)
            yield from draw(pieces, lift=0.0, radii=[0.2 * self.radii.max()] * len(paths))
            yield from _strands.levers(paths.reshape(-1, 3), g[:, :3, 3], self.radii)
        elif self.appearance.chamber_radii and strands.channels:
            radii = self.appearance.chamber_radii[strands.channels]
            yield from draw(paths, lift=0.0, color=paint.stations, radii=radii)
        else:
            yield from draw(paths, lift=1.1 * self.lift)

    def _spacer_discs(self, q: Any) -> Iterator[Surface]:
        if self.discs:
            sections = self.robot.forward_kinematics_batched(q, np.array(list(self.discs)))
            poses = shapes.as_matrices(sections, self.robot.is_planar)
            for g, radius in zip(poses, self.discs.values(), strict=True):
                yield _strands.disc(g, radius, self.detail.sides)

    def _payloads(self, poses: Poses) -> Iterator[Surface]:
        """With an end effector, which comes last."""
        payloads = [row[1:] for row in payload_rows(self.robot)]
        if (end_effector := self.appearance.end_effector) is not None:
            payloads.append((end_effector.mass, end_effector.center_of_mass, ()))
        for g, payload in zip(poses, payloads, strict=True):
            yield from payload_shapes(g, *payload, self.detail.ball_sides, self.lift)


def payload_rows(robot: SoftRobot) -> Iterator[tuple[Any, float, np.ndarray, tuple]]:
    """The place, the mass, the offset and the shapes at each of the places of each payload."""
    for payload in robot.masses:
        places = [payload.s] if isinstance(payload.s, Site) else np.ravel(payload.s).tolist()
        offset = np.zeros(3) if payload.offset is None else np.asarray(payload.offset)
        offsets = np.broadcast_to(offset, (len(places), offset.shape[-1]))
        masses = np.broadcast_to(payload.mass, len(places))
        for place, mass, row in zip(places, masses, offsets, strict=True):
            yield place, mass, row, payload.shape


def payload_shapes(
    g: Poses, mass: float, offset: np.ndarray, solids: tuple, sides: int, lift: float
) -> Iterator[Surface]:
    """Its own shapes on the section whose pose is g, or else a ball on an arm."""
    for solid in jax.device_get(solids):
        yield shapes.transformed(solid_shape(solid, _PAYLOAD), g)
    radius = np.cbrt(3 * float(mass) / (4 * np.pi * _PAYLOAD_DENSITY))
    center = g[:3, 3] + g[:3, :3] @ shapes.in_space(offset)
    if radius > 0 and not solids:
        yield shapes.ball(center, radius, _PAYLOAD, sides)._replace(lift=1.2 * lift)
        yield from shapes.bar(g[:3, 3], center, radius / 5, METAL, sides)


def _stations(lengths: np.ndarray, wanted: np.ndarray, least_gap: float) -> dict[int, list[float]]:
    """For each segment that has a length: its two ends, and the `wanted` arc lengths between."""
    borders = np.append(0.0, np.cumsum(lengths, dtype=float))
    # A border belongs to one segment only, so each end stays a rounding error inside its own.
    inset = 64 * np.finfo(lengths.dtype).eps * borders[-1]
    stations = {}
    for i in np.flatnonzero(lengths > 4 * inset).tolist():
        start, end = borders[i] + inset, borders[i + 1] - inset
        between = wanted[(wanted > start + least_gap) & (wanted < end - least_gap)]
        stations[i] = [start, *between, end]
    return stations or {0: [0.0, 0.0]}


def _outlines(kind: int, dimensions: np.ndarray, sides: int) -> Float[np.ndarray, "ring around 2"]:
    if kind == CrossSectionGeometry.CIRCULAR:
        return dimensions[:, None, :1] * shapes.circle(sides)
    is_box = kind == CrossSectionGeometry.RECTANGULAR
    return dimensions[:, None] * (shapes.square() if is_box else shapes.circle(sides))


@filtered_jit
def _sections(robot: SoftRobot, q: Any, s: Any) -> tuple[Array, Array]:
    return jax.vmap(lambda s: robot.cross_section_geometry(q, s))(s)


@filtered_jit
def _measure(robot: SoftRobot, q: Any, s: Any, has_end_effector: bool) -> tuple[Array, list[Array]]:
    """The poses at s, at the payloads and at any end effector; and the paths of the strands."""
    poses = robot.forward_kinematics_batched(q, jnp.hstack([s, *(m.s for m in robot.masses)]))
    if has_end_effector:
        poses = jnp.vstack([poses, robot.forward_kinematics_end_effector(q)])  # type: ignore[attr-defined]
    return poses, [_strands.paths_of(x, robot, q, s) for x in _strands.strands_of(robot)]
