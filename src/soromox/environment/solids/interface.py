"""What the other packages of the library may use of this one. It is not for users."""

from soromox.environment.solids._appearance import point_wrench, triangles_of
from soromox.environment.solids._mesh_cache import build_field
from soromox.environment.solids._mesh_field import Field, Look
from soromox.environment.solids._mesh_files import load_mesh
from soromox.environment.solids._obstacle_fields import value_at
from soromox.environment.solids._shapes import Shape, as_shapes, filled

__all__ = [
    "Field",
    "Look",
    "Shape",
    "as_shapes",
    "build_field",
    "filled",
    "load_mesh",
    "point_wrench",
    "triangles_of",
    "value_at",
]
