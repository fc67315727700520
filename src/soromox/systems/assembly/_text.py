"""What printing an assembly shows. It reads only fields, so batches and gradients print too."""

from typing import TYPE_CHECKING

from soromox._base.printing import counted, show, table
from soromox.mechanics.interface import is_moving
from soromox.systems.assembly._part import WORLD_NAME, Mimic, Part
from soromox.systems.base._robot_text import component_rows

if TYPE_CHECKING:
    from soromox.systems.assembly._assembly import Assembly

__all__ = ["assembly_text"]


def assembly_text(assembly: "Assembly") -> str:
    rows = [(part.name, _part_text(part)) for part in assembly.parts]
    for index, loop in enumerate(assembly.loops):
        a, b = (f"{x.part} (moving)" if is_moving(x) else x.part for x in (loop.a, loop.b))
        rows.append((f"loops[{index}]", f"{a} to {b}, {loop.joint.type}"))
    rows += [*component_rows(assembly), ("gravity", show(assembly.params.gravity, "m/s²"))]
    sizes = counted(assembly.num_dofs, "coordinate"), counted(assembly.num_actuators, "input")
    return table(f"{type(assembly).__name__}: {', '.join(sizes)}", rows)


def _part_text(part: Part) -> str:
    words = [f"{type(part.model).__name__} on {WORLD_NAME if part.on is None else part.on.part}"]
    if part._num_joint_dofs:
        words.append(f"{part.joint.type} joint")
    if isinstance(part.drive, Mimic):
        words.append(f"mimics {part.drive.part}")
    elif part.drive is not None:
        words.append(f"driven by {part.drive if isinstance(part.drive, str) else 'a path'}")
    return ", ".join(words)
