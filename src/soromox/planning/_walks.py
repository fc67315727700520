"""Walks along straight lines of inputs, many at once, through stable and clear equilibria.

A step is safe if no point of the body can come too near an obstacle between its two ends. Let a
point be d₀ and d₁ away from all obstacles there, and let it have to keep the distance D. Along a
line, the square of the distance from any set curves no more than that from a point does. So the
point keeps its distance if it moves by at most √(d₀² − D²) + √(d₁² − D²). Each root is a *leeway*.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.analysis.statics.interface import Goal, with_stability
from soromox.mechanics.interface import Coordinates, body_of
from soromox.native import fuse
from soromox.native.interface import filtered_jit
from soromox.systems.statics.interface import Channels, scales, settle

__all__ = ["Poses", "Rows", "Walk", "Walker"]

Inputs = Float[np.ndarray, "pose channels"]
Shapes = Float[np.ndarray, "pose dof"]

_BATCH = (
    8  # poses in one call of the kernel. More would mostly be padding, as walks end one by one.
)
# One step changes the shape by at most so many radians, as in `Units.size`. A snap is a change that
# stays larger, however short the step is made.
_LARGEST_CHANGE = 0.15
_SHORTEST_STEP = 3e-4  # [rad], about. A walk that needs a shorter one has met a snap or a wall.
# Points move on curves, so each counts as moving by a multiple of its chord, and by a fraction of
# the longest chord as well.
_OF_OWN_CHORD, _OF_LONGEST_CHORD = 1.5, 0.25


class Poses(NamedTuple):
    """Equilibria, stacked."""

    q: Shapes
    is_stable: Bool[np.ndarray, " pose"]
    gap: Float[np.ndarray, " pose"]  # by which the body is farther from the obstacles than it must
    distance: Float[np.ndarray, " pose"]  # from the target, in lengths of the robot
    points: Float[np.ndarray, "pose cell 3 3"]
    leeway: Float[np.ndarray, "pose cell"]

    def at(self, index: np.ndarray | slice) -> "Poses":
        return Poses(*(x[index] for x in self))

    @property
    def is_valid(self) -> Bool[np.ndarray, " pose"]:
        return self.is_stable & (self.gap >= 0)


class Rows(NamedTuple):
    """Inputs with their equilibria, stacked."""

    u: Inputs
    q: Shapes
    distance: Float[np.ndarray, " pose"]  # as in `Poses`

    def at(self, index: np.ndarray | slice | list[int]) -> "Rows":
        return Rows(*(x[index] for x in self))

    @staticmethod
    def joined(stacks: list["Rows"]) -> "Rows":
        return Rows(*map(np.concatenate, zip(*stacks, strict=True)))


class Walk(NamedTuple):
    rows: Rows  # after each of its steps
    has_arrived: bool


class Walker:
    """For one robot among its obstacles.

    Attributes:
        weights: About how many radians the body turns per unit of each input.
        count: The poses that it has looked at.
    """

    def __init__(self, goal: Goal) -> None:
        self.goal, self.count = goal, 0
        self.weights = np.ones(goal.balance.robot.num_actuators)
        basis, motion = map(np.asarray, scales(goal.balance.robot))
        to_units = np.linalg.inv(basis)
        self._motion = to_units.T @ motion @ to_units

    def settle(self, us: Inputs, qs: Shapes, from_unloaded: bool = False) -> Poses:
        """Where the robot goes from each of these shapes, under each of these inputs."""
        self.count += len(us)
        padded = np.minimum(np.arange(-(-len(us) // _BATCH) * _BATCH), len(us) - 1)
        dtype, ramped = jnp.result_type(float), np.bool_(from_unloaded)
        batches = [
            _poses(self.goal, us[rows].astype(dtype), qs[rows].astype(dtype), ramped)
            for rows in padded.reshape(-1, _BATCH)
        ]
        return Poses(*(np.concatenate(x)[: len(us)] for x in zip(*batches, strict=True)))

    def length(self, change: Float[np.ndarray, "... channels"]) -> np.ndarray:
        return np.linalg.norm(change * self.weights, axis=-1)

    def difference(self, q: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Between shapes, in radians."""
        return np.sqrt(np.abs(np.sum((q - other) @ self._motion * (q - other), axis=-1)))

    def walk(self, starts: Rows, ends: Inputs, most_steps: int) -> list[Walk]:
        """From each start toward its end, until a pose is not stable or not clear."""
        here, ways = self.settle(starts.u, starts.q), ends - starts.u
        lengths = np.maximum(self.length(ways), _SHORTEST_STEP)
        done, strides = np.zeros(len(ends)), np.full(len(ends), _LARGEST_CHANGE / 2)
        walking, passed, owners = np.flatnonzero(here.is_valid), [starts.at([])], [np.zeros(0, int)]
        for _ in range(most_steps):
            if not len(walking):
                break
            fractions = np.minimum(done[walking] + strides[walking] / lengths[walking], 1.0)
            us = ends[walking] - (1 - fractions[:, None]) * ways[walking]
            there = self.settle(us, here.q[walking])
            excess = self._excess(here.at(walking), there)
            is_safe = there.is_valid & (excess <= 1)
            strides[walking] = (fractions - done[walking]) * lengths[walking]
            strides[walking] *= np.clip(0.8 / np.maximum(excess, 0.1), 0.25, 2.0)
            moved = walking[is_safe]
            done[moved] = fractions[is_safe]
            for old, new in zip(here, there, strict=True):
                old[moved] = new[is_safe]
            passed.append(Rows(us, there.q, there.distance).at(is_safe))
            owners.append(moved)
            goes_on = there.is_valid & (done[walking] < 1) & (strides[walking] > _SHORTEST_STEP)
            walking = walking[goes_on]
        rows, owner = Rows.joined(passed), np.concatenate(owners)
        return [Walk(rows.at(owner == k), bool(done[k] == 1)) for k in range(len(ends))]

    def _excess(self, here: Poses, there: Poses) -> Float[np.ndarray, " pose"]:
        """The length of each step, over the longest that would be safe."""
        chords = np.linalg.norm(there.points - here.points, axis=-1).max(axis=-1)
        moves = _OF_OWN_CHORD * chords + _OF_LONGEST_CHORD * chords.max(axis=1, keepdims=True)
        leeway = np.maximum(here.leeway + there.leeway, np.finfo(np.float32).tiny)
        of_shape = self.difference(here.q, there.q) / _LARGEST_CHANGE
        return np.nan_to_num(np.maximum((moves / leeway).max(axis=1), of_shape), nan=np.inf)


@filtered_jit
def _poses(goal: Goal, us: Inputs, qs: Shapes, ramped: np.bool_) -> Poses:
    def of_input(u: Channels, q0: Coordinates) -> Poses:
        balance = goal.balance._replace(u=u)
        q, is_found = settle(balance, q0, ramped, will_be_judged=True)
        return Poses(q, with_stability(balance, q, is_found).stable, *_surroundings(goal, q))  # type: ignore[arg-type]

    return jax.vmap(of_input)(jnp.asarray(us), jnp.asarray(qs))


@fuse
def _surroundings(goal: Goal, q: Coordinates) -> tuple[Array, Array, Array, Array]:
    """The fields of `Poses` from `gap` on."""
    robot, clearance = goal.balance.robot, goal.clearance
    distance = jnp.linalg.norm(goal.targets.misses(robot, q, goal.places).flat())
    if clearance is None:
        return jnp.full((), np.inf), distance, jnp.zeros((1, 3, 3)), jnp.ones(1)
    groups = clearance.by_cell(robot, q)
    gaps = jnp.concatenate([gaps.min(axis=0) for _, gaps in groups])
    kept = clearance.distance + jnp.concatenate([x.radius.min(axis=1) for x, _ in groups])
    # A user's function need not give the true distance far from its surface.
    near = jnp.clip(gaps, 0.0, body_of(robot).size / 10)
    points = jnp.concatenate([cells.position for cells, _ in groups])
    return gaps.min(), distance, points, jnp.sqrt(near * (near + 2 * kept))
