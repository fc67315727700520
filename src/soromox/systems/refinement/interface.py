"""What the rest of the library may use of this package. It is not for users."""

from soromox.systems.refinement._mesh import Mesh, Piece, count_dofs, count_soft, cut
from soromox.systems.refinement._robots import (
    has_loops,
    has_mesh,
    refined,
    remeshed,
    rods_of,
    transfer,
    with_resolution,
)
from soromox.systems.refinement._rods import Rod, can_vary, mesh_of
from soromox.systems.refinement._sampling import (
    poses_along,
    section_stiffness,
    strains_at,
    undeformed,
)

__all__ = [
    "Mesh",
    "Piece",
    "Rod",
    "can_vary",
    "count_dofs",
    "count_soft",
    "cut",
    "has_loops",
    "has_mesh",
    "mesh_of",
    "poses_along",
    "refined",
    "remeshed",
    "rods_of",
    "section_stiffness",
    "strains_at",
    "transfer",
    "undeformed",
    "with_resolution",
]
