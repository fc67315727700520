"""What a file holds of shapes, obstacles and loads."""

import numpy as np

from soromox._base.saved_forms import Fields, SavedForm, constructor_fields
from soromox.environment.contact._contact import Contact
from soromox.environment.loads._distributed import DistributedLoad
from soromox.environment.loads._fluid import Fluid
from soromox.environment.loads._loads import PointLoad
from soromox.environment.loads._magnetic import Magnetic
from soromox.environment.loads._samples import Samples
from soromox.environment.solids._facets import Facets
from soromox.environment.solids._mesh import Mesh
from soromox.environment.solids._mesh_field import Field, Look
from soromox.environment.solids._obstacles import Box, Capsule, Cylinder, Plane, Sphere, Tube
from soromox.environment.solids._outline import BALL_PROFILE, Outline
from soromox.environment.solids._spline import Spline

__all__ = ["CLASSES", "FORMS"]


def _mesh_fields(mesh: Mesh) -> Fields:
    """Its distance field stands in for its source, so that loading needs no `mesh` extra."""
    return dict(
        source=mesh._field, scale=mesh.scale, position=mesh.position, rotation=mesh.rotation
    )


def _field_fields(field: Field) -> Fields:
    return constructor_fields(field) | dict(cells=tuple(field.cells))


def _built_field(cls: type[Field], fields: Fields) -> Field:
    if "balls" in fields:
        fields = _from_spline_and_balls(fields)
    fields["cells"] = Outline._make(map(np.asarray, fields["cells"]))
    return cls(**fields)


def _from_spline_and_balls(fields: Fields) -> Fields:
    """Earlier releases kept no triangles to touch with: only a spline, and balls in the solid."""
    spline = Spline(fields.pop("coefficients"), fields.pop("center"), fields.pop("spacing"), None)
    balls = np.reshape(fields.pop("balls"), (-1, 4))
    radii = balls[:, 3]
    cells = np.stack([balls[:, :3]] * 3, axis=1), np.outer(radii, BALL_PROFILE), 2 * radii
    return fields | dict(
        facets=None,
        spline=spline,
        is_convex=False,
        detail=spline.spacing / 2,
        thickness=float(radii.max(initial=0)),
        cells=cells,
    )


CLASSES: list[type] = [
    *(Box, Capsule, Cylinder, Mesh, Plane, Sphere, Tube),
    *(Facets, Field, Look, Spline),
    *(Contact, DistributedLoad, Fluid, Magnetic, PointLoad, Samples),
]

FORMS: dict[type, SavedForm] = {
    Mesh: SavedForm(_mesh_fields),
    Field: SavedForm(_field_fields, _built_field),
}
