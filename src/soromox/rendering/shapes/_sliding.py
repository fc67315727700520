"""The shapes of rods that slide: their port, and each from a little behind that to its tip."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.native import fuse
from soromox.native.interface import map_over
from soromox.rendering._colors import Colors
from soromox.rendering.shapes import _shapes as shapes
from soromox.rendering.shapes import _strands
from soromox.rendering.shapes._body import Body, payload_rows, payload_shapes
from soromox.rendering.shapes._drawable import METAL, Detail, Paint
from soromox.rendering.shapes._shapes import Point, Points, Poses, Shape, Surface
from soromox.systems import SoftRobot
from soromox.systems.concentric.interface import SlidingRods

__all__ = ["SlidingBody"]

Stations = Float[np.ndarray, " station"]

# As fractions of the robot's size:
_PORT_RADIUS = 0.04
_STUB = 0.05  # Behind the port, each rod is drawn this much further back than the one around it.
_HANDLE = 0.03  # At its end there, a handle points along its +y, and so shows its turn.


class SlidingBody:
    """A `Drawable` whose segments are its rods, and whose size is that of what `q` exposes.

    Each rod has stations that spread over its exposed length, and two more at each end of each of
    its segments. Those that are behind the port wait at the port, so the meshes keep their faces.
    """

    def __init__(
        self,
        robot: SoftRobot,
        sliding: SlidingRods,
        detail: Detail,
        q: Float[np.ndarray, "*stack n"],
    ) -> None:
        self.robot, self.detail, self.size = robot, detail, sliding.size(q)
        self._rods = rods = [Body(rod, detail) for rod in sliding.rods]  # as they are on their own
        self._sliding, self._lengths = sliding, sliding.lengths
        self._port = np.asarray(robot.base_transform, float)
        self.strands = [strands for rod in rods for strands in rod.strands]

        stations = [self._stations(i, length) for i, length in enumerate(self._lengths)]
        self.segment = np.repeat(np.arange(len(rods)), list(map(len, stations)))
        self.num_segments = len(rods)
        fractions = np.concatenate([s / s[-1] for s in stations])
        self.nearest_point = np.round(fractions * (detail.num_points - 1)).astype(int)
        pairs = zip(stations, rods, strict=True)
        self.radii = np.concatenate([np.interp(s, rod.s, rod.radii) for s, rod in pairs])
        self.outer_radius = max(rod.outer_radius for rod in rods)
        self.lift = 3 * self.radii.max()

    @property
    def drawn_channels(self) -> Int[np.ndarray, " channel"]:
        both = zip(self._sliding.own_inputs, self._rods, strict=True)
        return np.concatenate([inputs.start + rod.drawn_channels for inputs, rod in both])

    @property
    def axis(self) -> Point:
        return self._port[:3, 0]

    def backbone(self, q: np.ndarray) -> Points:
        exposed = self._sliding.exposed(q)
        return self._measured(q, exposed)[1][exposed.argmax()][:, :3, 3]

    def plates(self, color: Colors) -> list[Surface]:
        """The port: a ring round the outermost rod."""
        bore = 1.05 * self._rods[-1].radii.max()
        radius = max(_PORT_RADIUS * self.size, 2.5 * bore)
        back, widths = -0.3 * radius, np.linspace(bore, radius, 5)
        profile = [(back, r) for r in (*widths, radius)] + [(0, r) for r in (radius, *widths[::-1])]
        return [shapes.lathe(self._port[:3, 3], self.axis, profile, color, self.detail.sides)]

    def shapes(self, q: np.ndarray, paint: Paint) -> list[Shape]:
        exposed, angles = self._sliding.exposed(q), self._sliding.turns(q)
        stations, poses = self._measured(q, exposed)
        parts: list[Shape] = []
        for i, (s, g, inputs) in enumerate(
            zip(stations, poses, self._sliding.own_inputs, strict=True)
        ):
            channels = None if paint.channels is None else paint.channels[inputs]
            own = paint._replace(stations=paint.stations[self.segment == i], channels=channels)
            along_rod = self._lengths[i] - exposed[i] + s
            is_covered = s <= exposed[i + 1 :].max(initial=-np.inf)
            hides_a_tip = bool((exposed[:i] < exposed[i]).any())
            parts += self._stub(i, exposed[i], angles[i], own.stations[0])
            parts += self._rod(i, along_rod, g, is_covered, hides_a_tip, own)
            if paint.shows_actuators:
                parts += self._actuators(i, q, along_rod, own)
        return [*parts, *self._payloads(q, exposed)]

    def _stations(self, index: int, exposed: float) -> Stations:
        """The arc lengths from the port at which that rod is sampled."""
        rod, hidden = self._rods[index], self._lengths[index] - exposed
        ends = np.concatenate([rod.s[span[[0, -1]]] for span in rod.spans.values()])
        marks = np.clip(np.append(ends, list(rod.discs)) - hidden, 0, exposed)
        return np.sort(np.append(np.linspace(0, exposed, self.detail.num_points), marks))

    def _measured(self, q: np.ndarray, exposed: np.ndarray) -> tuple[list[Stations], list[Poses]]:
        """For each rod, its stations and their poses."""
        stations = [self._stations(i, length) for i, length in enumerate(exposed)]
        poses = self._sliding.poses(q, self.segment, np.concatenate(stations))
        return stations, [poses[self.segment == i] for i in range(len(stations))]

    def _rod(
        self,
        index: int,
        along_rod: Stations,
        g: Poses,
        is_covered: Bool[np.ndarray, " station"],
        hides_a_tip: bool,
        paint: Paint,
    ) -> Iterator[Shape]:
        """Its exposed part. `is_covered` tells where another rod is round it."""
        rod, sides = self._rods[index], self.detail.sides
        radii, colors = np.interp(along_rod, rod.s, rod.radii), paint.stations
        encloses = paint.shows_contact or (paint.shows_actuators and bool(rod.strands))
        encloses |= hides_a_tip
        if self.detail.discrete:
            for k in np.flatnonzero(~is_covered):
                ball = shapes.ball(g[k, :3, 3], radii[k], colors[k], self.detail.ball_sides)
                yield ball._replace(encloses=encloses)
        else:
            outlines = radii[:, None, None] * shapes.circle(sides)
            dome = shapes.dome(g[-1], outlines[-1], 1, max(sides // 4, 2) * paint.round_ends[1])
            rings = np.concatenate([shapes.sweep(g, outlines), dome])
            ring_colors = np.pad(colors, ((0, len(dome)), (0, 0)), mode="edge")
            skin = shapes.loft(rings, ring_colors, caps=(False, True))
            # A renderer that sorts faces must paint the covered ones before the rod round them.
            ring = np.minimum(skin.faces[:, 0] // sides, len(g) - 1)
            yield skin._replace(lift=-self.lift * is_covered[ring], encloses=encloses)
        # The centre line keeps a thin rod in sight, and shows a tip that is drawn into another rod.
        shown = is_covered if is_covered.all() else ~is_covered
        lift = self.lift * (1 + 0.05 * is_covered.all())
        darker = colors[shown] * [0.7, 0.7, 0.7, 1]
        yield shapes.line(g[shown, :3, 3], darker, self.detail.line_width / 2, lift)

    def _stub(self, index: int, exposed: float, turn: float, color: Colors) -> Iterator[Surface]:
        """What shows of it behind the port, with its handle."""
        rod, hidden, step = self._rods[index], self._lengths[index] - exposed, _STUB * self.size
        around = len(self._rods) - 1 - index  # the number of rods
        start, end = (min(step * count, hidden) for count in (around, around + 1))
        start, end = (self._port[:3, 3] - behind * self.axis for behind in (start, end))
        radius = float(np.interp(hidden, rod.s, rod.radii))
        yield from shapes.bar(start, end, radius, color, self.detail.sides)
        outward = self._port[:3, 1:3] @ [np.cos(turn), np.sin(turn)]
        reach = radius + _HANDLE * self.size
        yield from shapes.bar(end + radius * outward, end + reach * outward, reach / 8, METAL, 12)

    def _actuators(
        self, index: int, q: np.ndarray, along_rod: Stations, paint: Paint
    ) -> Iterator[Shape]:
        """The exposed parts of its paths, and its exposed spacer discs."""
        rod = self._rods[index]
        if not rod.strands:
            return
        components = [strands.component for strands in rod.strands]
        every = _paths(components, self._sliding.host(index), q, along_rod)
        for strands, paths in zip(rod.strands, map(np.asarray, every), strict=True):
            # A path that ends behind the port has all its points at that end.
            is_hidden = np.ptp(paths, axis=1).max(axis=1) < 1e-6 * self.size
            paths = np.where(is_hidden[:, None, None], self._port[:3, 3], paths)
            yield from _strands.path_shapes(strands, paths, paint, self.detail, 1.1 * self.lift)
        for s, radius in rod.discs.items():
            if s >= along_rod[0]:
                yield _strands.disc(
                    self._pose(q, index, s - along_rod[0]), radius, self.detail.sides
                )

    def _payloads(self, q: Any, exposed: np.ndarray) -> Iterator[Surface]:
        """Those of the whole, and those of each rod that have come out of the port."""
        placed: list[tuple[Poses, list]] = []
        for s, *payload in payload_rows(self.robot):
            placed.append((np.asarray(self.robot.forward_kinematics(q, s)), payload))
        for i, hidden in enumerate(self._lengths - exposed):
            rows = (row for row in payload_rows(self._rods[i].robot) if row[0] >= hidden)
            placed += [(self._pose(q, i, s - hidden), payload) for s, *payload in rows]
        for g, (mass, offset, solids) in placed:
            yield from payload_shapes(g, mass, offset, solids, self.detail.ball_sides, self.lift)

    def _pose(self, q: Any, index: int, s: float) -> Poses:
        return np.asarray(self.robot.forward_kinematics(q, self._sliding.site(index, s)), float)


@fuse
def _paths(
    components: list, host: Any, q: Any, along_rod: Any
) -> list[Float[Array, "path station 3"]]:
    """For each of a rod's components, at these arc lengths from its gripped end."""
    at = lambda s: [component.path_poses(host, q, s) for component in components]
    return jax.tree.map(lambda points: points.swapaxes(0, 1), map_over(at, along_rod))
