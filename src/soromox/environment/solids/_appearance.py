"""What the renderers need of meshes and loads."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from soromox.environment.loads._loads import PointLoad

if TYPE_CHECKING:
    from soromox.environment.solids._mesh import Mesh

__all__ = ["Triangles", "point_wrench", "triangles_of"]


class Triangles(NamedTuple):
    vertices: Float[np.ndarray, "vertex 3"]  # [m], where the mesh's pose puts them
    faces: Int[np.ndarray, "face 3"]
    is_solid: bool  # whether they close round a volume, so that only their outside can be seen
    is_vessel: bool  # whether the robot is inside


def triangles_of(mesh: "Mesh") -> Triangles:
    """Of a mesh whose pose is constant, as `mesh.at(t)` gives it."""
    field = mesh._field
    position, scale, rotation = map(np.asarray, (mesh.position, mesh.scale, mesh.rotation))
    vertices = position + scale * field.look.vertices @ rotation.T
    return Triangles(vertices, field.look.faces, field.is_solid, field.inside)


def point_wrench(load: PointLoad, is_planar: bool, t: ArrayLike) -> Float[Array, " d"]:
    """[moment, force] at the time t, in the axes of the load's `frame`."""
    return load._wrench(is_planar, t)
