"""A slow way to a target past obstacles, by RRT-Connect (Kuffner and LaValle 2000) in batches.

One tree of equilibria grows from the start. Another grows from all the poses that inverse statics
has found at the target. In each round, both grow toward random inputs, and then toward each other.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from soromox._base import checks
from soromox.analysis.statics.interface import (
    Found,
    Goal,
    Start,
    effective_bounds,
    search,
    with_feed_weights,
    wound_for_shapes,
)
from soromox.mechanics.interface import Site, body_of
from soromox.planning._walks import Inputs, Rows, Walk, Walker
from soromox.systems import SoftRobot
from soromox.systems.statics.interface import as_vector

__all__ = ["plan_path"]

_BRANCHES = 16  # that each tree grows in one round
_STEPS_TO_GROW, _STEPS_TO_MEET, _STEPS_TO_CUT = 12, 60, 200  # the most in one walk
# Random inputs lie round the line from the start to the target, within one of these angles [rad].
_SPREADS = 0.25, 0.5, 1.0, 2.0, np.pi
_MOST_POSES = 40_000  # The search gives up after so many, which takes some seconds.
_ROUNDS_WITHOUT_A_GOAL = 16  # Each tries inverse statics from three starts.
_SAME_SHAPE = 1e-3  # [rad]; two walks that end farther apart are on different branches
_CORNERS, _CUTS = 7, 2  # So often, all straight ways between so many of a path's rows are tried.


def plan_path(
    robot: SoftRobot,
    u_start: ArrayLike,
    target: ArrayLike,
    *,
    avoid: Any = (),
    clearance: ArrayLike = 0.0,
    s: ArrayLike | Site | Sequence[ArrayLike | Site] | None = None,
    loads: Any = (),
) -> Float[Array, "rows channels"]:
    """Inputs that lead slowly from `u_start` to a pose with the place `s` at the `target`.

    On the straight lines between the rows, every equilibrium is stable and keeps the `clearance`
    [m] from the obstacles in `avoid`. The arguments are those of `inverse_statics`. The search is
    random, but the same arguments give the same path. It cannot be traced.

    Raises:
        RuntimeError: If it finds no such pose, or no way there.
    """
    goal = Goal.of(robot, loads, s=s, target=target, avoid=avoid, clearance=clearance)
    u = as_vector(robot, "u_start", u_start, "u")
    if checks.is_traced(goal, u):
        raise TypeError(
            "`plan_path` cannot run under `jit`, `vmap` or `grad`, since the number of its rows "
            "depends on the obstacles. Call it outside."
        )
    planner = _Planner(goal, np.asarray(u, float))
    path = planner.find()
    for _ in range(_CUTS):
        path = planner.shortened(path)
    return checks.as_float("path", planner.within_bounds(path.u))


def _search_from(goal: Goal, start: Start) -> Found:
    slides = body_of(goal.balance.robot).has_sliding_rods
    return search(goal._replace(servo_start=start.u if slides else None), start)


class _Tree:
    """Each row has the index of the one from which it was reached; a root has −1."""

    def __init__(self, roots: Rows) -> None:
        self.rows, self.parents = roots, [-1] * len(roots.u)

    def __len__(self) -> int:
        return len(self.parents)

    def add(self, parents: Sequence[int] | np.ndarray, branches: list[Rows]) -> list[int]:
        """Gives the index of the end of each branch."""
        ends = []
        for end, branch in zip(parents, branches, strict=True):
            for _ in branch.u:
                self.parents.append(end)
                end = len(self) - 1
            ends.append(end)
        self.rows = Rows.joined([self.rows, *branches])
        return ends

    def nearest(self, us: Inputs, weights: np.ndarray) -> Int[np.ndarray, " pose"]:
        own = self.rows.u * weights
        return np.argmin(np.sum(own**2, axis=1) - 2 * (us * weights) @ own.T, axis=1)

    def from_root(self, index: int) -> Rows:
        line = [index]
        while (parent := self.parents[line[-1]]) >= 0:
            line.append(parent)
        return self.rows.at(line[::-1])


class _Planner:
    def __init__(self, goal: Goal, u: np.ndarray) -> None:
        self.goal, self.robot, self.walker = goal, goal.balance.robot, Walker(goal)
        self.rng = np.random.default_rng(0)
        self.lower, self.upper = map(np.asarray, effective_bounds(self.robot))
        is_within = (self.lower <= u) & (u <= self.upper)
        checks.check_entries("u_start", u, is_within, "within the bounds of the actuators")
        self.unloaded = np.asarray(body_of(self.robot).initial_guess())
        pose = self.walker.settle(u[None], self.unloaded[None], from_unloaded=True)
        if not pose.is_stable[0]:
            raise ValueError("`u_start` must hold the robot in a stable equilibrium; it does not.")
        if pose.gap[0] < 0:
            raise ValueError(
                "`u_start` must keep the `clearance` from the obstacles, but the body is "
                f"{-pose.gap[0]:.3g} m too near."
            )
        self.start = Rows(u[None], pose.q, pose.distance)
        self.forward, self.backward = _Tree(self.start), _Tree(self.start.at([]))
        self.least_miss = np.inf
        # Where the robot would go without obstacles, and how far each input moves it there.
        start = Start.after(u, pose.q[0])
        self.first = jax.device_get(_search_from(goal.ignoring_obstacles(), start))
        self.seek_goal(Start.after(self.first.u, self.first.q))
        self.walker.weights = self.first.motion_per_input
        if body_of(self.robot).has_sliding_rods:
            ends = np.stack([u, self.first.u])
            self.walker.weights = with_feed_weights(self.robot, self.walker.weights, ends)

    def within_bounds(self, us: Inputs) -> Inputs:
        return np.clip(us, self.lower, self.upper)

    def find(self) -> Rows:
        trees, rounds = (self.forward, self.backward), 0
        ends = [[0], list(range(len(self.backward)))]
        while self.walker.count < _MOST_POSES:
            if len(self.backward) and (path := self.meet(ends)) is not None:
                return path
            if (rounds := rounds + 1) > _ROUNDS_WITHOUT_A_GOAL and not len(self.backward):
                raise RuntimeError(self.without_a_goal())
            ends = [self.grow(tree) if len(tree) else [] for tree in trees]
            ends[1] += self.further_goals(ends[0])
        raise RuntimeError(
            f"No path was found among {self.walker.count} poses, although the robot can stand at "
            "the `target`. The obstacles, or poses in which it snaps, may close every way there. "
            "Try a smaller `clearance`, or another `u_start`."
        )

    def without_a_goal(self) -> str:
        nearest = f" The nearest that was is {self.least_miss:.3g} m off." * (
            self.least_miss < np.inf
        )
        return (
            "No path was found, because no stable pose was found that reaches the `target` and "
            f"keeps the `clearance`.{nearest}"
        )

    def seek_goal(self, start: Start) -> None:
        """A pose at the target becomes a root of the backward tree, unless it is there already."""
        found = _search_from(self.goal, start)
        if found.stable and found.is_allowed:
            miss = float(found.distance * body_of(self.robot).size)
            self.least_miss = min(self.least_miss, miss)
        is_known = self.walker.difference(self.backward.rows.q, np.asarray(found.q)) < _SAME_SHAPE
        if found.is_good and not is_known.any():
            root = Rows(*(np.asarray(x, float)[None] for x in (found.u, found.q, found.distance)))
            self.backward.add([-1], [root])

    def further_goals(self, ends: list[int]) -> list[int]:
        """From the new pose that is nearest to the target, and at first from anywhere too."""
        rows, known = self.forward.rows.at(ends), len(self.backward)
        nearest = np.argmin(rows.distance)
        starts = [Start.after(rows.u[nearest], rows.q[nearest])]
        starts += [Start.at_guess(u, self.unloaded) for u in self.drawn()[: 0 if known else 2]]
        for start in starts:
            self.seek_goal(start)
        return list(range(known, len(self.backward)))

    def drawn(self) -> Inputs:
        """Random inputs. One that has no effect stays between its values at the two ends."""
        weights, rng, first = self.walker.weights, self.rng, self.first
        fractions, spreads = rng.random((_BRANCHES, 1)), rng.choice(_SPREADS, (_BRANCHES, 1))
        per_radian = 1 / np.where(weights > 1e-6 * weights.max(), weights, np.inf)
        changes = spreads * per_radian * rng.uniform(-1, 1, (_BRANCHES, len(weights)))
        us = self.start.u + fractions * (first.u - self.start.u) + changes
        qs = self.start.q + fractions * (first.q - self.start.q) + changes @ first.by_input
        return self.within_bounds(np.asarray(wound_for_shapes(self.robot, us, qs), float))

    def grow(self, tree: _Tree) -> list[int]:
        """Gives the ends of the new branches."""
        us = self.drawn()
        parents = tree.nearest(us, self.walker.weights)
        walks = self.walker.walk(tree.rows.at(parents), us, _STEPS_TO_GROW)
        return tree.add(parents, [walk.rows for walk in walks])

    def meet(self, ends: list[list[int]]) -> Rows | None:
        """Walk from these rows of each tree to the nearest of the other, until they meet."""
        trees = self.forward, self.backward
        for tree, other, own in zip(trees, trees[::-1], ends, strict=True):
            if not (own := sorted(set(own))):
                continue
            starts = tree.rows.at(own)
            partners = other.nearest(starts.u, self.walker.weights)
            aims = other.rows.at(partners)
            walks = self.walker.walk(starts, aims.u, _STEPS_TO_MEET)
            reached = tree.add(own, [walk.rows for walk in walks])
            for walk, q, end, partner in zip(walks, aims.q, reached, partners, strict=True):
                if self.has_met(walk, q):
                    rest = other.from_root(partner).at(slice(-2, None, -1))
                    path = Rows.joined([tree.from_root(end), rest])
                    return path if tree is self.forward else path.at(slice(None, None, -1))
        return None

    def has_met(self, walk: Walk, q: np.ndarray) -> bool:
        return walk.has_arrived and bool(self.walker.difference(walk.rows.q[-1], q) < _SAME_SHAPE)

    def shortened(self, path: Rows) -> Rows:
        """The shortest way along its own stretches, and along straight ones between its rows."""
        length = lambda us: self.walker.length(np.diff(us, axis=0)).sum()
        if length(path.u) <= 1.001 * length(path.u[[0, -1]]):
            return path
        corners = np.unique(np.linspace(0, len(path.u) - 1, _CORNERS).round().astype(int))
        firsts, lasts = (corners[x] for x in np.triu_indices(len(corners), 1))
        walks = self.walker.walk(path.at(firsts), path.u[lasts], _STEPS_TO_CUT)
        best = {0: path.at([0])}  # the way to each corner
        for first, last, walk in zip(firsts, lasts, walks, strict=True):
            is_straight = self.has_met(walk, path.q[last])
            stretch = walk.rows if is_straight else path.at(slice(first + 1, last + 1))
            way = Rows.joined([best[first], stretch])
            best[last] = min(best.get(last, way), way, key=lambda rows: length(rows.u))
        return best[corners[-1]]
