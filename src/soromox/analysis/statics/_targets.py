"""What inverse statics aims at: positions, directions and orientations of places on a robot."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base import checks
from soromox.analysis.statics._statics import place_on
from soromox.geometry import poses
from soromox.mechanics.interface import Coordinates, Scalar, as_sites, body_of, norm
from soromox.systems import PlanarHSA, SoftRobot

__all__ = ["Misses", "Targets", "as_targets"]


class Misses(NamedTuple):
    positions: Float[Array, "place world"]  # in lengths of the robot
    axes: Float[Array, "place entries"]  # of norm 2 sin(θ/2), for a miss by the angle θ

    def flat(self) -> Float[Array, " miss"]:
        return jnp.append(self.positions, self.axes)

    def worst(self) -> tuple[Scalar, Scalar]:
        """The greatest distance, in lengths of the robot, and the greatest angle."""
        distance, chord = (jax.vmap(norm)(x).max() for x in self)
        return distance, 2 * jnp.arcsin(jnp.minimum(chord / 2, 1.0))


class Targets(NamedTuple):
    """Each has a row for each place, or is None."""

    position: Float[Array, "place world"] | None
    direction: Float[Array, "place world"] | None
    orientation: Float[Array, "place world world"] | None

    def misses(self, robot: SoftRobot, q: Coordinates, places: Any) -> Misses:
        g = robot.forward_kinematics_batched(q, places)
        g = jax.vmap(poses.planar_pose_to_transform)(g) if robot.is_planar else g
        positions = axes = jnp.zeros((len(g), 0))
        if self.position is not None:
            positions = (g[:, :-1, -1] - self.position) / body_of(robot).size
        if self.direction is not None:
            wanted = self.direction / jnp.linalg.norm(self.direction, axis=1, keepdims=True)
            axes = g[:, :-1, int(isinstance(robot, PlanarHSA))] - wanted
        if self.orientation is not None:
            axes = (g[:, :-1, :-1] - self.orientation).reshape(len(g), -1) / np.sqrt(2)
        return Misses(positions, axes)


def as_targets(
    robot: SoftRobot, s: Any, target: Any, direction: Any, orientation: Any, along_path: bool
) -> tuple[Any, Targets]:
    """The places; and the targets, with a leading axis over the path if there is one."""
    if target is None and direction is None and orientation is None:
        raise ValueError("Give a `target`, a `direction` or an `orientation` to reach.")
    if direction is not None and orientation is not None:
        raise ValueError("Give a `direction` or an `orientation`, which includes it; got both.")
    places, is_one = _as_places(robot, s)
    d, lead = 2 if robot.is_planar else 3, () if is_one else (len(places),)

    def checked(name: str, value: Any, of_one: tuple[int, ...]) -> Array | None:
        if value is None:
            return None
        array, shape = checks.as_float(name, value), (*lead, *of_one)
        is_path = along_path and array.ndim > len(shape)
        meaning = "in the world" if is_one else "in the world, with a row for each of `s`"
        if is_one and not along_path and array.ndim > len(shape):
            meaning += " (several need as many places in `s`, or `along_path=True`)"
        array = checks.as_finite(name, array, ("rows", *shape) if is_path else shape, meaning)
        return array.reshape(len(array) if is_path else 1, len(places), *of_one)

    position, direction = checked("target", target, (d,)), checked("direction", direction, (d,))
    targets = Targets(position, direction, checked("orientation", orientation, (d, d)))
    _check_values(targets)
    counts = {len(x) for x in jax.tree.leaves(targets)}
    if len(counts - {1}) > 1 or 0 in counts:
        raise ValueError(f"All targets of a path must have the same rows; got {sorted(counts)}.")
    spread = lambda x: jnp.broadcast_to(x, (max(counts), *x.shape[1:])) if along_path else x[0]
    return places, jax.tree.map(spread, targets)


def _as_places(robot: SoftRobot, s: Any) -> tuple[Any, bool]:
    """As `forward_kinematics_batched` takes them; and whether just one was meant."""
    s = robot.length if s is None else s
    is_one = not isinstance(s, tuple | list) and not getattr(s, "ndim", 0)
    places = [place_on(robot, place) for place in ([s] if is_one else s)]
    if not places:
        raise ValueError("`s` must hold at least one place; got none.")
    return as_sites("s", places) or jnp.stack(places), is_one  # type: ignore[arg-type]


def _check_values(targets: Targets) -> None:
    if checks.is_traced(targets):
        return
    if targets.direction is not None and not np.asarray(targets.direction).any(axis=-1).all():
        raise ValueError("`direction` must not be zero.")
    if targets.orientation is not None:
        R = np.asarray(targets.orientation)
        if (
            not np.allclose(R.mT @ R, np.eye(R.shape[-1]), atol=1e-5)
            or (np.linalg.det(R) < 0).any()
        ):
            raise ValueError("`orientation` must have right-handed, orthonormal columns.")
