"""About the cheapest mesh that meets a tolerance."""

import itertools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from soromox._base import checks
from soromox.analysis.statics._mesh_error import (
    Reference,
    frequency_errors,
    keeps_family,
    rest_of,
    shape_error,
    vibrating,
)
from soromox.analysis.statics._mesh_planning import Planner, Solved, cheapest_meshes
from soromox.analysis.statics._modes import vibration_modes
from soromox.environment.loads.interface import as_loads
from soromox.mechanics.interface import body_of
from soromox.native import fuse
from soromox.systems import SoftRobot
from soromox.systems.refinement import interface as meshing
from soromox.systems.refinement.interface import Mesh, count_dofs
from soromox.systems.statics.interface import as_vector

__all__ = ["refine"]

# Shares of the tolerance. The reference has an error of its own, which hides some of the robot's.
# A plan aims lower still, and lower again after each miss, since that costs two compilations.
_ACCEPTED, _AIM = 0.85, 0.65
_WORTH_A_TRIAL = 0.75  # A mesh that passes gives way only to one with this share of its size.
_MOST_TRIALS = 8
# How far the measured error may correct the predicted one, either way. The user's own mesh may be
# too coarse to say much about a good one.
_FIRST_CORRECTION, _LATER_CORRECTION = 2.0, 30.0
_HIGHEST_RESOLUTION = 64  # of sliding rods


class _Demand(NamedTuple):
    us: Float[np.ndarray, "case channel"]
    loads: tuple
    tolerance: float
    modes: int


class _Trial(NamedTuple):
    """One robot, measured against its reference. Where it has no equilibrium, errors are inf."""

    reference: SoftRobot
    qs: Float[np.ndarray, "case dof"]  # of the reference
    units: Float[np.ndarray, " case"]  # as from `shape_error`
    mode_shapes: Float[np.ndarray, "mode dof"]  # φ / ω of the reference, case after case
    shape_errors: Float[np.ndarray, " case"]
    frequency_errors: Float[np.ndarray, "case mode"]

    @property
    def worst(self) -> float:
        return float(np.append(self.shape_errors, self.frequency_errors).max())


def refine(
    robot: SoftRobot,
    u: ArrayLike | None = None,
    *,
    loads: Any = (),
    tolerance: float = 1e-3,
    modes: int = 0,
) -> SoftRobot:
    """About the cheapest robot whose `discretization_error` is within the `tolerance`.

    So are the relative errors of its first `modes` frequencies. `u` may have a row for each case,
    and all cases then hold. A robot that is good enough comes back as it is. Otherwise segments are
    cut, or get higher orders, where that is needed; for the latter, a `PCS` becomes a `GVS`.

    It compiles the statics of four robots or more, and cannot be traced.
    """
    demand = _demand(robot, u, loads, tolerance, modes)
    if not meshing.has_mesh(robot):
        return robot
    if body_of(robot).has_sliding_rods:
        return _with_enough_modes(robot, demand)

    meshes = {name: meshing.mesh_of(x.rod) for name, x in meshing.rods_of(robot).items()}
    current, passed, aim = robot, None, _AIM * demand.tolerance
    for _ in range(_MOST_TRIALS):
        trial = _tried(current, demand)
        if trial.worst <= _ACCEPTED * demand.tolerance:
            passed = current
        if passed is robot or (passed is not None and passed is not current):
            return passed
        if passed is None and current is not robot:
            aim *= _AIM  # The last plan has missed.
        planned = _planned(robot, meshes, trial, demand, aim, is_first=current is robot)
        if passed is not None and _size(planned) > _WORTH_A_TRIAL * _size(meshes):
            return passed
        if passed is None and _size(planned) <= _size(meshes):
            # The error is not one of the strains' bases, but perhaps one of the quadrature.
            planned = {name: meshing.cut(mesh, 2) for name, mesh in meshes.items()}
        meshes, current = planned, meshing.remeshed(robot, planned)
    if passed is None:
        raise _out_of_reach(trial.worst, demand)
    return passed


def _demand(robot: SoftRobot, u: Any, loads: Any, tolerance: Any, modes: Any) -> _Demand:
    checks.check_type("robot", robot, SoftRobot)
    loads = as_loads(loads, robot)
    if checks.is_traced(robot, u, loads, tolerance):
        raise TypeError(
            "`refine` chooses the shapes of arrays, so it cannot run under `jit`, `vmap` or "
            "`grad`. Refine the robot first, or use `robot.refined`."
        )
    checks.check_shape("tolerance", checks.as_numbers("tolerance", tolerance), (), "one number")
    checks.check_entries("tolerance", tolerance, 0 < tolerance < 1, "between 0 and 1")
    rows = u if np.ndim(u) == 2 else [u]
    if not len(rows):
        raise ValueError("`u` must have a row for at least one case; got none.")
    us = np.array([as_vector(robot, "u", row) for row in rows])
    return _Demand(us, loads, float(tolerance), checks.as_count("modes", modes))


def _out_of_reach(error: float, demand: _Demand) -> RuntimeError:
    return RuntimeError(
        f"No mesh was found within the `tolerance` of {demand.tolerance:g}; the last one was off "
        f"by {error:.2g}. Near buckling or a snap, the least change may lead to another "
        "equilibrium. Allow a greater tolerance, or leave such a case out."
    )


def _size(meshes: dict[str, Mesh]) -> int:
    return sum(map(count_dofs, meshes.values()))


def _tried(robot: SoftRobot, demand: _Demand) -> _Trial:
    reference, loads, count = Reference.of(robot, demand.loads), demand.loads, demand.modes
    fine, rows, shapes = reference.robot, [], [np.zeros((0, reference.robot.num_dofs))]
    for u in demand.us:
        rest = rest_of(robot, u, loads)
        exact = reference.equilibrium(rest if rest.converged else None, u, loads)
        error, unit = shape_error(robot, rest.q, fine, exact.q)
        of_modes = np.full(count, np.inf)
        if count:
            modes = vibration_modes(fine, exact.q, u, loads=loads)
            frequencies = np.asarray(modes.frequencies)
            first = vibrating(frequencies, count)
            shapes.append((np.asarray(modes.shapes)[:, first] / (2 * np.pi * frequencies[first])).T)
        if count and rest.converged:
            own = vibration_modes(robot, rest.q, u, loads=loads).frequencies
            of_modes = frequency_errors(own, frequencies, count)
        rows.append((exact.q, unit, error if rest.converged else np.inf, of_modes))
    qs, units, errors, of_modes = (np.array(x, float) for x in zip(*rows, strict=True))
    return _Trial(fine, qs, units, np.vstack(shapes), errors, of_modes)


def _planned(
    robot: SoftRobot,
    meshes: dict[str, Mesh],
    trial: _Trial,
    demand: _Demand,
    aim: float,
    is_first: bool,
) -> dict[str, Mesh]:
    """The meshes that should meet the `aim`, after the `trial` of the given ones."""
    planners, cases = _planners(robot, trial, demand.loads), len(demand.us)
    predicted = np.max([planners[name].errors(mesh) for name, mesh in meshes.items()], axis=0)
    # The order of the modes may differ between meshes, so they share one correction.
    of_modes = np.ones(len(trial.mode_shapes))
    measured = np.append(trial.shape_errors, trial.frequency_errors.max(initial=0) * of_modes)
    predicted[cases:] = predicted[cases:].max(initial=0)
    bound = _FIRST_CORRECTION if is_first else _LATER_CORRECTION
    corrections = np.clip(measured / np.maximum(predicted, 1e-3 * aim), 1 / bound, bound)
    allowed = aim / np.where(np.isfinite(measured), corrections, 1.0)
    return cheapest_meshes(planners, allowed)


_poses_along = fuse(meshing.poses_along)


def _planners(robot: SoftRobot, trial: _Trial, loads: tuple) -> dict[str, Planner]:
    poses = [_poses_along(trial.reference, q) for q in trial.qs]
    size, fine_rods = float(body_of(robot).size), meshing.rods_of(trial.reference)
    planners = {}
    for name, (rod, _) in meshing.rods_of(robot).items():
        fine, coordinates = fine_rods[name]
        solved = Solved(
            rod=fine,
            qs=trial.qs[:, coordinates],
            poses=jax.tree.map(lambda *rows: np.array(rows, float), *(x[name] for x in poses)),
            units=trial.units,
            modes=trial.mode_shapes[:, coordinates],
            beyond=max(size - float(rod.length), 0.0),
        )
        can_vary = meshing.can_vary(rod) and not keeps_family(rod, loads)
        planners[name] = Planner(rod, solved, can_vary)
    return planners


def _with_enough_modes(robot: Any, demand: _Demand) -> SoftRobot:
    """Sliding rods have one number to raise. Each second step doubles it, to a known reference."""
    error = np.inf
    for step in itertools.count():
        resolution = (2 + step % 2) * robot.resolution * 2 ** (step // 2) // 2
        if step and resolution > _HIGHEST_RESOLUTION:
            break
        current = meshing.with_resolution(robot, resolution) if step else robot
        # Statics refuses a shape that the modes cannot hold, and then only more of them help.
        rests = (rest_of(current, u, demand.loads) for u in demand.us)
        error = _tried(current, demand).worst if all(x.converged for x in rests) else np.inf
        if error <= _ACCEPTED * demand.tolerance:
            return current
    raise _out_of_reach(error, demand)
