"""Ready robots, in one call each.

`tentacle`, `planar_hsa` and `umarm` are real robots, with the parameters that the SoRoMoX authors
published for them. `concentric_tubes` has the tubes of the TIMC laboratory's public example. The
others are only plausible.
"""

from typing import TYPE_CHECKING

from soromox._base.lazy import on_first_use
from soromox.presets._rods import (
    isupport_arm,
    nitinol_robot,
    pneumatic_finger,
    tendon_arm,
    tentacle,
)

if TYPE_CHECKING:
    from soromox.presets._assemblies import (
        flying_arm,
        hand,
        stewart_gough_platform,
        wrist_mounted_arm,
    )
    from soromox.presets._hsa import planar_hsa
    from soromox.presets._sliding import concentric_tubes, steerable_catheter
    from soromox.presets._umarm import umarm

__all__ = [
    "concentric_tubes",
    "flying_arm",
    "hand",
    "isupport_arm",
    "nitinol_robot",
    "planar_hsa",
    "pneumatic_finger",
    "steerable_catheter",
    "stewart_gough_platform",
    "tendon_arm",
    "tentacle",
    "umarm",
    "wrist_mounted_arm",
]

__getattr__, __dir__ = on_first_use(globals(), "_assemblies", "_sliding", "_hsa", "_umarm")
