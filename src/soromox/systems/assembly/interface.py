"""What the other packages of the library may use of this one. It is not for users."""

from soromox.systems.assembly._appearance import RigidPart, cable_paths, rigid_parts, site_poses
from soromox.systems.assembly._members import Member, Members

__all__ = ["Member", "Members", "RigidPart", "cable_paths", "rigid_parts", "site_poses"]
