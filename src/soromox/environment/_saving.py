"""What a file holds of the shapes of rigid bodies."""

from soromox._saved_forms import Fields, SavedForm
from soromox.environment.solids._mesh import Mesh
from soromox.environment.solids._mesh_field import Field, Look
from soromox.environment.solids._obstacles import Box, Capsule, Sphere

__all__ = ["CLASSES", "FORMS"]


def _mesh_fields(mesh: Mesh) -> Fields:
    """Its distance field stands in for its source, so that loading needs no `mesh` extra."""
    return dict(
        source=mesh._field, scale=mesh.scale, position=mesh.position, rotation=mesh.rotation
    )


CLASSES: list[type] = [Box, Capsule, Mesh, Sphere, Field, Look]

FORMS: dict[type, SavedForm] = {Mesh: SavedForm(_mesh_fields)}
