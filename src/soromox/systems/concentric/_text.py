"""What printing a `Concentric` shows. It reads only fields, so batches and gradients print too."""

from typing import TYPE_CHECKING

from soromox._base.printing import counted, show, table
from soromox.systems.base._robot_text import body_rows, component_rows

if TYPE_CHECKING:
    from soromox.systems.concentric._robot import Concentric

__all__ = ["concentric_text"]

_UNUSED = ("base_pose", "gravity")  # of a rod's own params


def concentric_text(robot: "Concentric") -> str:
    """The labels of a rod's rows start with its name, as the names of `get` and `set` do."""
    rows = [*body_rows(robot), ("resolution", show(robot.resolution)), *component_rows(robot)]
    for name, rod in zip(robot._names, robot.rods, strict=True):
        rows.append((name, f"{type(rod).__name__}, {counted(rod.num_segments, 'segment')}"))
        own = *body_rows(rod), *component_rows(rod)
        rows += [(f"{name}.{label}", text) for label, text in own if label not in _UNUSED]
    sizes = counted(robot.num_dofs, "coordinate"), counted(robot.num_actuators, "input")
    return table(f"{type(robot).__name__}: {', '.join(sizes)}", rows)
