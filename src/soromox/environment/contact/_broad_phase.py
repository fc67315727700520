"""The quick test that shows which pairs are too far apart to touch.

Each element of a backbone and each rigid solid that probes is wrapped in a ball. A pair is *near*
if the ball that holds its cell reaches its solid.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment.contact._scene import Pairs, Scene, lookup_among
from soromox.environment.contact._self_contact import Parts
from soromox.environment.contact._surface import Hull
from soromox.environment.solids._obstacles import Obstacle
from soromox.mechanics._spatial import Pose, Scalar, Vector, norm
from soromox.mechanics._sweep import Sweep
from soromox.native._loops import map_over
from soromox.native._trees import joined, row, take

__all__ = ["Nearness"]

Balls = tuple[Float[Array, "ball 3"], Float[Array, " ball"]]  # centres and radii


class Nearness(NamedTuple):
    """What may be touching. All else certainly is not."""

    of_pairs: list[Bool[Array, " pair"]]  # for each of the scene's `pairs`
    of_backbones: Bool[Array, ""]  # for its `self_pairs`, all together
    parts: Parts | None  # which backbones each cell may meet

    @staticmethod
    def of(scene: Scene, sweep: Sweep, t: Scalar) -> "Nearness":
        balls, of_backbones, poses = [], jnp.array(False), None
        if scene.surface:
            hulls = scene.surface.hulls(sweep)
            balls.append(map_over(Hull.ball, hulls))
            if scene.self_pairs is not None:
                parts = scene.anatomy.part_of_segment[scene.surface.segments]
                of_backbones = _backbones_may_touch(hulls, parts)
        if scene.shapes:
            poses = scene.locate(sweep).poses()
            balls.append(_balls_of_probes(scene, poses, t))
        of_pairs = [_are_near(scene, pairs, joined(balls), poses, t) for pairs in scene.pairs]
        return Nearness(of_pairs, of_backbones, scene.rod_parts())

    @staticmethod
    def untested(scene: Scene) -> "Nearness":
        of_pairs = [scene.are_apart(pairs) for pairs in scene.pairs]
        return Nearness(of_pairs, jnp.array(True), scene.rod_parts())

    def any(self) -> Bool[Array, ""]:
        return jnp.any(jnp.stack([self.of_backbones, *map(jnp.any, self.of_pairs)]))


def _balls_of_probes(scene: Scene, poses: Pose, t: Scalar) -> Balls:
    def around(solid: Obstacle) -> tuple[Vector, Scalar]:
        outline = solid.at(t)._outline()
        points = outline.position.reshape(-1, 3)
        center = (points.min(axis=0) + points.max(axis=0)) / 2
        return center, map_over(lambda x: norm(x - center), points).max() + outline.radius.max()

    own = [around(probe.solid) for probe in scene.probes]
    centers, radii = jax.tree.map(lambda *x: jnp.stack(x), *own)
    bodies = [shape.body for shape in scene.shapes]
    moved = map_over(lambda x: x[0].point(x[1]), (take(poses, bodies), centers[: len(bodies)]))
    return jnp.concatenate([moved, centers[len(bodies) :]]), radii


def _ball_of_cell(scene: Scene) -> Int[np.ndarray, " cell"]:
    if not scene.surface:
        return scene.probe_of_cell
    segments = scene.surface.segments
    on_rods = [segments.index(segment) for segment in scene.surface.segment_of_cell()]
    return np.append(on_rods, len(segments) + scene.probe_of_cell)


def _are_near(
    scene: Scene, pairs: Pairs, balls: Balls, poses: Pose | None, t: Scalar
) -> Bool[Array, " pair"]:
    """Each ball is tested once against each solid, for all the pairs that the two stand for."""
    if not pairs.solids[0]._is_exact:
        return scene.are_apart(pairs)
    solids = lookup_among(pairs.solids)

    def reaches(test: tuple[Array, Array, Array]) -> Bool[Array, ""]:
        solid, body, ball = test
        center, radius = row(balls, ball)
        if not pairs.are_obstacles:
            assert poses is not None
            pose = row(poses, body)
            center = (center - pose.position) @ pose.rotation
        # Written so, a distance of NaN counts as near.
        return ~(solids(solid).at(t)._distance(center) > radius)

    by_pair = np.array([pairs.solid, pairs.body, _ball_of_cell(scene)[pairs.cell]], np.int32)
    tests, test_of_pair = np.unique(by_pair, axis=1, return_inverse=True)
    results = map_over(reaches, tuple(tests))
    of_pair = lambda x: x[1] & row(results, x[0])
    return map_over(of_pair, (test_of_pair.ravel().astype(np.int32), scene.are_apart(pairs)))


def _backbones_may_touch(hulls: Hull, parts: Int[np.ndarray, " hull"]) -> Bool[Array, ""]:
    """False only if no backbone can be touching itself or another.

    The *slack* between two places is the backbone between them less their straight distance. Two
    places that touch have a slack of at least π/2 − 1 times the sum of their radii. The outer ends
    of the two elements that hold them have at least as much.
    """
    gaps = map_over(lambda x: norm(x[0] - x[1]), (hulls.start, jnp.roll(hulls.end, 1, axis=0)))
    items = hulls, jnp.cumsum(hulls.length + gaps), parts

    def meets_another(own: tuple) -> Bool[Array, ""]:
        def compare(found: Array, other: tuple) -> tuple[Array, None]:
            (a, a_end, a_part), (b, b_end, b_part) = own, other
            slack = a_end - (b_end - b.length) - norm(a.end - b.start)
            is_slack = (slack > 0.25 * (a.least_radius + b.least_radius)) | (a_part != b_part)
            return found | (is_slack & ~_are_separate(a, b)), None

        return jax.lax.scan(compare, jnp.array(False), items)[0]

    return jnp.any(map_over(meets_another, items))


def _are_separate(a: Hull, b: Hull) -> Bool[Array, ""]:
    """Whether a plane across the line between their centres parts the two."""
    between = b.ball()[0] - a.ball()[0]
    distance = norm(between)
    direction = between / jnp.where(distance > 0, distance, 1.0)
    return distance > a.reach_along(direction) + b.reach_along(direction)
