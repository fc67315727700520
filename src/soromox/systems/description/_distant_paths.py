"""The warning about a tendon so far from its rod that its offset is probably in millimetres."""

import contextlib
import contextvars
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from soromox._base.checks import is_traced
from soromox._base.warning import warn_user
from soromox.actuation import BondedFiber, ThreadlikeActuator, ThreadlikeImpedance
from soromox.actuation.interface import is_linear
from soromox.systems.base._robot import SoftRobot

__all__ = ["distant_paths_allowed", "warn_of_distant_paths"]

_MOST_RADII = 5
_allowed = contextvars.ContextVar("distant_paths_allowed", default=False)


@contextlib.contextmanager
def distant_paths_allowed() -> Iterator[None]:
    """Build robots without the warning, where their offsets are known to be meant."""
    token = _allowed.set(True)
    try:
        yield
    finally:
        _allowed.reset(token)


def warn_of_distant_paths(robot: SoftRobot, radii: Float[np.ndarray, " segment"]) -> None:
    """Warn of the first straight path that lies too many `radii` from the backbone.

    The robot's body must be concrete. A user's routing law is not evaluated, since that compiles.
    """
    if _allowed.get():
        return
    borders = np.cumsum([0.0, *np.asarray(robot.segment_length)])
    segment = np.arange(len(radii))[:, None]
    for field in ("actuators", "passive_elements"):
        for index, component in enumerate(getattr(robot, field)):
            if not isinstance(component, ThreadlikeActuator | ThreadlikeImpedance | BondedFiber):
                continue
            routing = component.routing
            if not is_linear(routing) or routing.guides is not None or is_traced(routing):
                continue
            paths = routing.params
            offsets = np.asarray(paths.intercept) + borders[:, None, None] * np.asarray(paths.slope)
            at_borders = np.linalg.norm(offsets, axis=-1)
            # Within a segment, a straight path is farthest out at one of the two ends.
            distance = np.maximum(at_borders[:-1], at_borders[1:])
            spanned = (segment >= paths.start_segment_index) & (segment <= paths.end_segment_index)
            too_far = spanned & (distance > _MOST_RADII * (1 + 1e-6) * radii[:, None])
            if too_far.any():
                where, path = np.argwhere(too_far)[0]
                warn_user(
                    f"A tendon or other path lies more than {_MOST_RADII} radii from the backbone: "
                    f"path {path} of `{field}[{index}]` is {distance[where, path]:.3g} m out in "
                    f"segment {where}, whose radius is {radii[where]:.3g} m. Offsets are in "
                    "metres; is this one in millimetres? If discs hold it there, all is well; see "
                    "`routing.with_guides`."
                )
                return
