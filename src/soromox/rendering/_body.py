"""The shapes of one robot, for every family and every renderer."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.actuation import ArticulatedMcKibbenActuator, ThreadlikeActuator
from soromox.native._fuse import filtered_jit
from soromox.rendering import _shapes as shapes
from soromox.rendering._colors import Colors
from soromox.rendering._obstacles import solid_shape
from soromox.rendering._shapes import Point, Points, Poses, Shape, Surface
from soromox.systems import GVS, CrossSectionGeometry, ISupport, PlanarHSA, SoftRobot
from soromox.systems._models import actuation_of
from soromox.systems._rigid_chain import RigidChain

__all__: list[str] = []

METAL = np.array([0.55, 0.57, 0.6, 1.0])
_DISC = np.array([0.85, 0.86, 0.88, 1.0])
_PAYLOAD = np.array([0.85, 0.68, 0.25, 1.0])
_PAYLOAD_DENSITY = 7800.0  # a payload is as large as a steel ball of its mass


class Detail(NamedTuple):
    """How finely a renderer draws."""

    num_points: int
    line_width: float = 2.0
    actuator_line_width: float = 2.0
    sides: int = 32
    ball_sides: int = 24
    discrete: bool = False


class Paint(NamedTuple):
    """The look of one robot at one moment."""

    stations: Colors
    base: Colors
    path: Colors
    kinds: dict[str, tuple[Colors | None, float | None]]  # each one's own colour and radius
    channels: Colors | None  # by their inputs
    actuators: bool


class Strands(NamedTuple):
    """A component whose channels are drawn as paths."""

    component: Any
    kind: str
    channels: slice | None  # of u


class Body:
    """Samples a robot at *stations*: `num_points` arc lengths, guides, and the segments' ends."""

    def __init__(self, robot: SoftRobot, detail: Detail) -> None:
        self.robot, self.detail = robot, detail
        lengths = np.asarray(robot.segment_length)
        borders = np.append(0.0, np.cumsum(lengths, dtype=float))
        points = np.linspace(0, borders[-1], detail.num_points)
        hair = 64 * np.finfo(lengths.dtype).eps * borders[-1]  # a border belongs to one side only
        self.strands = _strands(robot)
        self.discs = _discs(self.strands)
        stations, inner = {}, np.union1d(points, self.discs[:, 0])
        for i in np.flatnonzero(lengths > 4 * hair).tolist():
            start, end, gap = borders[i] + hair, borders[i + 1] - hair, points[1] / 100
            stations[i] = [start, *inner[(inner > start + gap) & (inner < end - gap)], end]
        stations = stations or {0: [0.0, 0.0]}
        self.s = np.concatenate(list(stations.values()))
        self.segment = np.repeat(list(stations), [len(s) for s in stations.values()])
        self.point = np.abs(self.s[:, None] - points).argmin(axis=1)
        self.spans = {i: np.flatnonzero(self.segment == i) for i in stations}

        tags, dimensions = map(np.asarray, _sections(robot, np.zeros(robot.num_dofs), self.s))
        self.outlines = {
            i: _outlines(tags[span[0]], dimensions[span], detail.sides)
            for i, span in self.spans.items()
        }
        reach = [np.linalg.norm(outline, axis=2).max(axis=1) for outline in self.outlines.values()]
        self.radii = np.concatenate(reach)
        self.size = max(borders[-1], 2 * self.radii.max()) or 1.0
        self.lift = 3 * self.radii.max()

    @property
    def drawn_channels(self) -> np.ndarray:
        """The entries of u that colour something."""
        every = np.arange(self.robot.num_actuators)
        if isinstance(self.robot, PlanarHSA) and self.robot.structure.consider_underactuation:
            return every
        own = [every[strands.channels] for strands in self.strands if strands.channels]
        return np.concatenate([every[:0], *own])

    @functools.cached_property
    def axis(self) -> Point:
        """The direction in which the robot leaves its base."""
        if self.robot.is_planar:
            return shapes.as_matrices(self.robot.base_pose, True)[:3, 0]
        return np.asarray(self.robot.base_transform, float)[:3, 0]

    def backbone(self, q: np.ndarray) -> Points:
        poses = _measure(self.robot, q, self.s)[0]
        return shapes.as_matrices(poses, self.robot.is_planar)[:, :3, 3]

    def shapes(self, q: np.ndarray, paint: Paint) -> list[Shape]:
        """All but the base plate."""
        robot = self.robot
        poses, carriers, paths = jax.device_get(_measure(robot, q, self.s))
        g, carriers = (shapes.as_matrices(x, robot.is_planar) for x in (poses, carriers))
        paths = [shapes.in_space(path) for path in paths] if paint.actuators else []
        is_rod = not isinstance(robot, PlanarHSA | RigidChain)
        parts: list[Shape] = []
        if self.detail.discrete:
            parts += self._markers(g, paint, bool(paths))
        elif isinstance(robot, PlanarHSA):
            parts += self._hsa(g, carriers[-1, :3, 3], paint)
        else:
            parts += self._rod(g, paint) if is_rod else self._links(g, paint)
            parts += self._joints(g)
        lift = self.lift if is_rod and not isinstance(robot, ISupport) else -self.lift / 3
        for span in self.spans.values():
            darker = paint.stations[span] * [0.7, 0.7, 0.7, 1]
            parts.append(shapes.line(g[span, :3, 3], darker, self.detail.line_width, lift))
        for strands, path in zip(self.strands, paths, strict=False):
            parts += self._paths(strands, path, paint)
            if isinstance(strands.component, ArticulatedMcKibbenActuator):
                parts += self._levers(g[:, :3, 3], path.reshape(-1, 3))
        if paint.actuators and len(self.discs):
            parts += self._spacers(q)
        return [*parts, *self._payloads(carriers)]

    def _spacers(self, q: Any) -> Iterator[Surface]:
        s, radii = self.discs.T
        poses = shapes.as_matrices(
            self.robot.forward_kinematics_batched(q, s), self.robot.is_planar
        )
        for g, radius in zip(poses, radii, strict=True):
            faces = g[:3, 3] + np.outer([-1, 1], 0.05 * radius * g[:3, 0])
            rim = radius * shapes.circle(self.detail.sides) @ g[:3, 1:3].T
            yield shapes.loft(faces[:, None] + rim, _DISC)

    def _base(self) -> Point:
        pose = np.asarray(self.robot.base_pose)
        return shapes.in_space(pose[1:] if self.robot.is_planar else pose[4:])

    def plates(self, color: Colors) -> list[Surface]:
        robot, base, axis = self.robot, self._base(), self.axis
        radius = max(1.8 * self.radii[0], 0.04 * self.size)
        if isinstance(robot, PlanarHSA):
            radius += float(np.max(np.asarray(robot.params.rod_outer_radius)))
        if isinstance(robot, RigidChain):
            base = base - self.radii[0] * axis  # behind the first joint
        rings = np.linspace(-0.22 * radius, 0, 2)[:, None, None] * axis + base
        across = radius * shapes.circle(self.detail.sides) @ shapes.axes_about(axis)[1:]
        plate = shapes.loft(rings + across, color)
        # Its front is behind the body and all that is in it; its back hides them.
        in_front = (plate.vertices[plate.faces] - base) @ axis > -0.01 * radius
        return [plate._replace(lift=np.where(in_front.all(axis=1), -1.0, 1.0) * 1.5 * self.lift)]

    def _rod(self, g: Poses, paint: Paint) -> Iterator[Surface]:
        """The section, swept. Of a pneumatic piece of I-SUPPORT, the chambers are all there is."""
        robot, spans = self.robot, self.spans
        encloses = paint.actuators and bool(self.strands)
        if isinstance(robot, ISupport) and paint.actuators:
            rigid = np.asarray(robot.pcs_segment_is_rigid)
            spans, encloses = {i: span for i, span in spans.items() if rigid[i]}, False
        rings = {i: shapes.sweep(g[span], self.outlines[i]) for i, span in spans.items()}

        def continues(i: int) -> bool:
            """Whether segment i starts with the ring that ends the one before it."""
            if i not in rings or i - 1 not in rings or rings[i][0].shape != rings[i - 1][-1].shape:
                return False
            return np.abs(rings[i][0] - rings[i - 1][-1]).max() < 1e-4 * self.size

        for i, span in spans.items():
            caps = not continues(i), not continues(i + 1)
            yield shapes.loft(rings[i], paint.stations[span], caps)._replace(encloses=encloses)

    def _links(self, g: Poses, paint: Paint) -> Iterator[Surface]:
        """A rigid link need not lie along an axis of its frame."""
        for span in self.spans.values():
            radius, colors = self.radii[span[0]], paint.stations[span]
            yield from shapes.tube(g[span, :3, 3], radius, colors, self.detail.sides)

    def _joints(self, g: Poses) -> Iterator[Surface]:
        """A ball at each joint, and a bar over any offset or travel before it."""
        robot, sides, previous = self.robot, self.detail.ball_sides, self._base()
        for i, span in self.spans.items():
            start, radius = g[span[0], :3, 3], self.radii[span[0]]
            if isinstance(robot, RigidChain) or (
                isinstance(robot, GVS) and robot.structure._dofs[i, 0]
            ):
                yield from shapes.bar(previous, start, 0.4 * radius, METAL, sides)
                yield shapes.ball(start, 1.15 * radius, METAL, sides)._replace(lift=radius / 2)
            previous = g[span[-1], :3, 3]

    def _markers(self, g: Poses, paint: Paint, encloses: bool) -> Iterator[Surface]:
        points = np.linspace(0, self.s[-1], self.detail.num_points)
        for k in np.abs(self.s[:, None] - points).argmin(axis=0):
            ball = shapes.ball(
                g[k, :3, 3], self.radii[k], paint.stations[k], self.detail.ball_sides
            )
            yield ball._replace(encloses=encloses)

    def _hsa(self, g: Poses, end_effector: Point, paint: Paint) -> Iterator[Surface]:
        """Rods between rigid caps, and a platform on top. The frames have y along the backbone."""
        p, sides = jax.device_get(self.robot.params), self.detail.sides
        by_input = paint.actuators and len(self.drawn_channels)
        for i, span in self.spans.items():
            first, last = g[span[[0, -1]], :3, 1]
            offsets, extents = p.rod_offset[i], p.platform_dimension[i]
            for j, (x, radius) in enumerate(zip(offsets, p.rod_outer_radius[i], strict=True)):
                # Rods that coincide in the plane stand behind one another.
                row = offsets == x
                z = (row[:j].sum() - (row.sum() - 1) / 2) * max(
                    1.2 * extents[2] / row.sum(), 2 * radius
                )
                rod, colors = g[span, :3] @ [x, 0, z, 1], paint.stations[span]
                if by_input and paint.channels is not None:
                    colors = paint.channels[i * len(offsets) + j]
                across = radius * shapes.circle(sides) @ g[span, :3][..., [2, 0]].mT
                yield shapes.loft(rod[:, None] + across, colors, caps=(False, False))
                below, above = p.proximal_cap_length[i] * first, p.distal_cap_length[i] * last
                yield from shapes.bar(rod[0] - below, rod[0], radius, METAL, sides)
                yield from shapes.bar(rod[-1], rod[-1] + above, radius, METAL, sides)
            center = g[span[-1]].copy()
            center[:3, 3] += (p.distal_cap_length[i] + extents[1] / 2) * last
            yield shapes.box(center, extents, paint.base)
        yield from shapes.bar(center[:3, 3], end_effector, extents[1] / 8, METAL, sides)

    def _paths(self, strands: Strands, paths: Points, paint: Paint) -> Iterator[Shape]:
        robot, (color, radius) = self.robot, paint.kinds[strands.kind]
        colors = [paint.path if color is None else color] * len(paths)
        radii, lift = [radius] * len(paths), 1.1 * self.lift
        if isinstance(strands.component, ArticulatedMcKibbenActuator):
            paths, lift = np.linspace(paths[:, 0], paths[:, 1], 9, axis=1), 0.0
            radii = [radius or 0.2 * self.radii.max()] * len(paths)
        elif isinstance(robot, ISupport):
            count, lift = robot.num_chambers_per_segment, 0.0
            own = np.repeat(np.asarray(robot.params.chamber_outer_radius), count)
            radii = [radius or outer for outer in own]
            colors = [paint.stations if color is None else color] * len(paths)
        if paint.channels is not None and strands.channels:
            colors = list(paint.channels[strands.channels])
        for path, color, radius in zip(paths, colors, radii, strict=True):
            if radius is None:
                yield shapes.line(path, color, self.detail.actuator_line_width, lift)
            else:
                tubes = shapes.tube(path, radius, color, self.detail.ball_sides)
                yield from (tube._replace(lift=lift) for tube in tubes)

    def _levers(self, backbone: Points, anchors: Points) -> Iterator[Surface]:
        """A spoke out to each end of a muscle that stands clear of the body."""
        distances = np.linalg.norm(anchors[:, None] - backbone, axis=2)
        for anchor, k, distance in zip(anchors, distances.argmin(1), distances.min(1), strict=True):
            if distance > 1.3 * self.radii[k]:
                yield from shapes.bar(backbone[k], anchor, 0.15 * self.radii[k], METAL, 8)

    def _payloads(self, carriers: Poses) -> Iterator[Surface]:
        robot, sides = self.robot, self.detail.ball_sides
        payloads = []
        for payload in robot.masses:
            masses = np.broadcast_to(payload.mass, payload.s.size)
            offset = np.zeros(3) if payload.offset is None else np.asarray(payload.offset)
            offsets = np.broadcast_to(offset, (len(masses), offset.shape[-1]))
            payloads += [(*x, payload.shape) for x in zip(masses, offsets, strict=True)]
        if isinstance(robot, PlanarHSA):
            params = robot.params
            payloads.append((params.platform_mass, params.platform_center_of_gravity, ()))
        for g, (mass, offset, solids) in zip(carriers, payloads, strict=False):
            for solid in (solid_shape(x, _PAYLOAD) for x in jax.device_get(solids)):
                yield solid._replace(vertices=solid.vertices @ g[:3, :3].T + g[:3, 3])
            radius = np.cbrt(3 * float(mass) / (4 * np.pi * _PAYLOAD_DENSITY))
            arm = g[:3, :3] @ shapes.in_space(offset)
            if radius > 0 and not solids:
                ball = shapes.ball(g[:3, 3] + arm, radius, _PAYLOAD, sides)
                yield ball._replace(lift=1.2 * self.lift)
                yield from shapes.bar(g[:3, 3], g[:3, 3] + arm, radius / 5, METAL, sides)


def _strands(robot: SoftRobot) -> list[Strands]:
    drawn = ThreadlikeActuator | ArticulatedMcKibbenActuator
    active = [
        Strands(x.actuator, x.actuator.metadata.kind, x.channels)
        for x in actuation_of(robot).installed
        if isinstance(x.actuator, drawn)
    ]
    passive = [
        Strands(e, "passive", None) for e in robot.passive_elements if hasattr(e, "path_poses")
    ]
    return [strands for strands in active if strands.component.num_channels] + passive


def _discs(strands: list[Strands]) -> Float[np.ndarray, "disc 2"]:
    """The arc length and the radius of each. They reach a little past their outermost holes."""
    radii: dict[float, float] = {}
    for routing in (x.component.routing for x in strands if hasattr(x.component, "routing")):
        for s in () if routing.guides is None else np.asarray(routing.guides).tolist():
            offsets = routing._evaluate(routing.params, np.full(routing.num_paths, s))[0]
            radii[s] = max(radii.get(s, 0.0), 1.25 * np.linalg.norm(offsets, axis=1).max())
    return np.reshape(list(radii.items()), (-1, 2))


def _outlines(tag: int, dimensions: np.ndarray, sides: int) -> Float[np.ndarray, "ring around 2"]:
    if tag == CrossSectionGeometry.CIRCULAR:
        return dimensions[:, None, :1] * shapes.circle(sides)
    is_box = tag == CrossSectionGeometry.RECTANGULAR
    return dimensions[:, None] * (shapes.square() if is_box else shapes.circle(sides))


@filtered_jit
def _sections(robot: SoftRobot, q: Any, s: Any) -> tuple[Array, Array]:
    return jax.vmap(lambda s: robot.cross_section_geometry(q, s))(s)


@filtered_jit
def _measure(robot: SoftRobot, q: Any, s: Any) -> tuple[Array, Array, list[Array]]:
    """The poses of the stations and of the payloads, and each component's (path, point, world)."""

    def paths(component: Any) -> Array:
        if isinstance(component, ArticulatedMcKibbenActuator):
            return component.segments(robot, q)
        return jax.vmap(lambda s: component.path_poses(robot, q, s), out_axes=1)(s)

    poses = robot.forward_kinematics_batched(q, jnp.hstack([s, *(m.s for m in robot.masses)]))
    carriers = poses[len(s) :]
    if isinstance(robot, PlanarHSA):
        carriers = jnp.vstack([carriers, robot.forward_kinematics_end_effector(q)])
    return poses[: len(s)], carriers, [paths(strands.component) for strands in _strands(robot)]
