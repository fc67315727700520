"""Where the cameras' frame lies, and whether the data can be of this robot at all."""

import numpy as np
from jaxtyping import ArrayLike, Float

from soromox._base import checks
from soromox.analysis.fitting._measurements import Data, Markers, as_data_sets
from soromox.geometry import rotations
from soromox.mechanics.interface import body_of
from soromox.systems import SoftRobot

__all__ = ["align", "check_scale"]

Points = Float[np.ndarray, "point world"]

_MOST_SIZES = 10  # Data that miss the robot by more than this many times its size are refused.
# The markers must spread by this fraction of the robot's size across the line that fits them best.
_LEAST_BREADTH = 1e-4
_ROUNDS_UNDER_LOADS = 30
_ROUNDS_OF_WEIGHTS = 20


def align(robot: SoftRobot, markers: Markers, data: Data) -> SoftRobot:
    """The same robot in the frame of the `data`: its base is moved, and gravity turns with it.

    The rigid motion that takes the predicted markers nearest to the measured ones comes from a
    singular value decomposition (Kabsch 1976), so it needs no first guess. It is found again with
    less weight on markers that lie far out. It is as good as the model's prediction; to refine it,
    fit `"camera_pose"` with the other parameters.

    The `loads` of the data act in the frame of the data.
    """
    sets = as_data_sets(data)
    if checks.is_traced(robot, markers, sets):
        raise TypeError("`align` cannot be traced. Call it outside `jit`, `vmap` and `grad`.")
    rows = lambda arrays: np.concatenate([np.reshape(x, (-1, x.shape[-1])) for x in arrays])
    # A load keeps its direction while the robot turns, so the prediction has to be made anew.
    has_loads = any(part.loads or getattr(part, "loads0", ()) for part in sets)
    for _ in range(_ROUNDS_UNDER_LOADS if has_loads else 1):
        predicted = rows(np.asarray(part.predict(robot, markers), float) for part in sets)
        measured, size = (
            rows(np.asarray(x.positions, float) for x in sets),
            float(body_of(robot).size),
        )
        known = np.isfinite(predicted + measured).all(axis=1)
        if not known.any():
            raise ValueError(
                "No marker is both measured and predicted: `data` is all NaN, or the robot cannot "
                "be simulated under its inputs."
            )
        predicted, measured = predicted[known], measured[known]
        _check_breadth(predicted, size)
        R, shift = _robust_motion(predicted, measured)
        check_scale(predicted @ R.T + shift - measured, size)
        robot = _moved(robot, R, shift)
        if np.abs(R - np.eye(len(R))).max() < 1e-7:
            break
    return robot


def check_scale(misses: Points, size: float, hint: str = "") -> None:
    """Refuse data of which most lie many times the robot's size from where the model is."""
    distance = float(np.median(np.linalg.norm(misses, axis=1))) if len(misses) else 0.0
    if distance > _MOST_SIZES * size > 0:
        raise ValueError(
            f"The measured markers lie {distance:.3g} m from the model's, and the robot's size is "
            f"only {size:.3g} m. Check the units: positions must be in metres, not millimetres, "
            f"and inputs in SI units.{hint}"
        )


def _check_breadth(points: Points, size: float) -> None:
    """In space the points must span a plane, and in a plane a line."""
    centred = points - points.mean(axis=0)
    second_least = np.linalg.eigvalsh(centred.T @ centred / len(points))[1]
    if second_least < (_LEAST_BREADTH * size) ** 2:
        raise ValueError(
            "The markers stay on one line, so they do not tell how the frame is turned about it. "
            "Add poses in which the robot is bent, or markers off its axis."
        )


def _robust_motion(source: Points, target: Points) -> tuple[np.ndarray, np.ndarray]:
    """R and the shift for which R x + shift is nearest to the target, by Huber's weights."""
    weights = np.ones(len(source))
    for _ in range(_ROUNDS_OF_WEIGHTS):
        start, end = (np.average(x, axis=0, weights=weights) for x in (source, target))
        U, _, Vt = np.linalg.svd((weights * (target - end).T) @ (source - start))
        U[:, -1] *= np.sign(np.linalg.det(U @ Vt))  # A rotation does not mirror.
        R = U @ Vt
        distances = np.linalg.norm((source - start) @ R.T + end - target, axis=1)
        if not (threshold := 2 * np.median(distances)):
            break
        weights = threshold / np.maximum(distances, threshold)
    return R, end - R @ start


def _moved(robot: SoftRobot, R: np.ndarray, shift: np.ndarray) -> SoftRobot:
    pose = np.asarray(robot.base_pose, float)
    orientation: ArrayLike
    if robot.is_planar:
        orientation, position = pose[:1] + np.arctan2(R[1, 0], R[0, 0]), pose[1:]
    else:
        axes = np.asarray(robot.base_transform)[:3, :3]
        orientation, position = rotations.matrix_to_quaternion(R @ axes), pose[4:]
    base_pose = np.concatenate([np.asarray(orientation), R @ position + shift])
    return robot.update_params(base_pose=base_pose, gravity=R @ np.asarray(robot.params.gravity))
