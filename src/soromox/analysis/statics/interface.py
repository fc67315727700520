"""What the other packages of the library may use of this one. It is not for users."""

from soromox.analysis.statics._feeding import with_feed_weights
from soromox.analysis.statics._goal import Goal
from soromox.analysis.statics._input_descent import Start
from soromox.analysis.statics._input_search import Found, search
from soromox.analysis.statics._mesh_error import (
    AFFORDABLE_DOFS,
    Reference,
    frequency_errors,
    rest_of,
    shape_error,
    vibrating,
)
from soromox.analysis.statics._statics import place_on, with_stability
from soromox.analysis.statics._winding import effective_bounds, wound_for_shapes

__all__ = [
    "AFFORDABLE_DOFS",
    "Found",
    "Goal",
    "Reference",
    "Start",
    "effective_bounds",
    "frequency_errors",
    "place_on",
    "rest_of",
    "search",
    "shape_error",
    "vibrating",
    "with_feed_weights",
    "with_stability",
    "wound_for_shapes",
]
