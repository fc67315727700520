"""What the commands say of a robot's mesh. It never makes one of them fail."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import ArrayLike, Float

from soromox._base.warning import warn_user
from soromox.analysis.statics.interface import AFFORDABLE_DOFS, Reference, rest_of, shape_error
from soromox.environment.loads.interface import is_contact
from soromox.mechanics.interface import body_of
from soromox.systems import SoftRobot
from soromox.systems.refinement.interface import has_mesh

__all__ = ["NOTABLE", "percent", "remedy", "warn_of_coarse_mesh"]

NOTABLE = 0.01  # An error of the mesh that is greater is worth a remark.
_MOST_CASES = 6


def warn_of_coarse_mesh(robot: SoftRobot, us: ArrayLike, loads: tuple, remark: str = "") -> None:
    """Warn if it costs too much at rest under the most extreme of these rows of inputs."""
    error = max(_errors(robot, _extremes(np.asarray(us)), loads), default=0.0)
    if error > NOTABLE:
        warn_user(
            f"The mesh is coarse: at rest under these inputs, the robot is off by {percent(error)} "
            f"of its largest displacement.{remark} To cure that, {remedy(robot)}."
        )


def percent(share: float) -> str:
    return "under 0.01 %" if share < 1e-4 else f"{float(f'{100 * share:.2g}'):g} %"


def remedy(robot: SoftRobot) -> str:
    if body_of(robot).has_sliding_rods:
        return "raise the `resolution`"
    return "use more and shorter segments, a higher `order`, or `analysis.refine`"


def _extremes(us: Float[np.ndarray, "row channel"]) -> Float[np.ndarray, "case channel"]:
    """The strongest of the rows in which some input is least or greatest."""
    rows = np.unique(us[[0, *us.argmin(axis=0), *us.argmax(axis=0)]], axis=0)
    ranges = np.abs(us).max(axis=0)
    strengths = np.linalg.norm(rows / np.where(ranges > 0, ranges, 1.0), axis=1)
    return rows[np.argsort(-strengths)[:_MOST_CASES]]


def _errors(robot: SoftRobot, us: np.ndarray, loads: tuple) -> Iterator[float]:
    """Of the cases that have an equilibrium, unless that would take far longer than a run."""
    is_fed_along_walls = body_of(robot).has_sliding_rods and any(map(is_contact, loads))
    if not has_mesh(robot) or is_fed_along_walls or 2 * robot.num_dofs > AFFORDABLE_DOFS:
        return
    reference = Reference.of(robot, loads)
    for u in us:
        rest = rest_of(robot, u, loads)
        if rest.converged and (exact := reference.equilibrium(rest, u, loads, False)).converged:
            yield float(shape_error(robot, rest.q, reference.robot, exact.q)[0])
