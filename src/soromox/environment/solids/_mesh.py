"""Solids that are given by triangles."""

from typing import Any, Self, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from soromox._base import checks
from soromox.environment.loads._loads import Signal
from soromox.environment.solids._bumps import BallPath
from soromox.environment.solids._mesh_cache import build_field
from soromox.environment.solids._mesh_field import Field
from soromox.environment.solids._obstacles import Obstacle
from soromox.environment.solids._outline import Outline
from soromox.mechanics.interface import Inertia, Scalar, Vector

__all__ = ["Mesh"]


@final
class Mesh(Obstacle):
    """A triangle mesh, as an obstacle or as the shape of a body. It needs the `mesh` extra.

    It touches with its triangles, so a wall of any thickness holds. Where a fine mesh is smooth, a
    spline stands in for them, which is quicker. Neither is among the arrays of the mesh, so a batch
    shares them, and a different mesh compiles anew. Both are built once, and then cached on disk.

    Flipped faces are turned round. Holes of up to 30 % of the surface are closed, or 2 % with
    `inside`. The solid is then what the surface encloses:

    - A closed surface within it that faces inward is a cavity.
    - Closed bodies that overlap are replaced by their union, which also gives the mass.
    - A shell that passes through itself, or shares an edge with another, keeps its buried faces.
      Inside the solid, `distance` is then to the nearest face even if that is buried.
    - A wall that meets a closed surface along its edges is dropped within the solid. Elsewhere it
      stays as a sheet, as does any surface that is still open.
    - A surface with only one side, such as a Klein bottle, is refused.
    - With `inside`, the solid is a wall behind the surface, which tapers off at an open end. It is
      5 % of the mesh's size thick, or three cells of the spline.

    Args:
        source: The path of an STL, OBJ, PLY or GLB file, or `(vertices, faces)`.
        scale: Metres per unit of the source: 0.001 for millimetres.
        position: [m], of the source's origin. It may be a function of time, as may `rotation`.
        rotation: A matrix with the source's axes as columns, or an angle about z [rad].
        inside: Whether the robot is inside the surface, as in a vessel. Its ends may be open.
        resolution: The cells of that spline along the longest side; by default 400,000 in all.
            With 0 there is no spline.
    """

    scale: Any
    position: Any
    rotation: Any
    _field: Field = eqx.field(static=True, repr=False)

    def __init__(
        self,
        source: Any,
        *,
        scale: Any = 1.0,
        position: Signal | None = None,
        rotation: Any = None,
        inside: bool = False,
        resolution: int | None = None,
    ) -> None:
        if callable(scale):
            raise TypeError("`scale` must be a number; only the pose of a Mesh can change in time.")
        position = np.zeros(3) if position is None else position
        self._read(scale, position, np.eye(3) if rotation is None else rotation)
        checks.check_type("inside", inside, bool)
        is_built = isinstance(source, Field)  # as it is in a saved robot
        self._field = source if is_built else build_field(source, inside, resolution)

    @property
    def _size(self) -> Scalar:
        """Its longest side [m]."""
        return self.scale * self._field.size

    @property
    def _is_convex(self) -> bool:  # type: ignore[override]
        return self._field.is_convex

    @property
    def _num_cells(self) -> int:
        return len(self._field.cells.length)

    def _outline(self) -> Outline:
        position, radius, length = (self.scale * x for x in self._field.cells)
        return Outline(self.position + position @ self.rotation.T, radius, length)

    def _thickness(self) -> Scalar:
        return self.scale * self._field.thickness

    def _detail(self) -> Scalar | None:
        return None if self._is_convex else self.scale * self._field.detail

    def _distance(self, x: Vector) -> Scalar:
        return self.scale * self._field.distance(self._in_mesh_frame(x))

    @property
    def _has_sharp_bumps(self) -> bool:
        return self._field.facets is not None and not self._is_convex

    def _deepest_bump(self, path: BallPath) -> Scalar:
        """The fraction of the path at which it may touch one of the triangles, or else NaN."""
        in_mesh = path.seen_from(self.position, self.rotation).scaled(1 / self.scale)
        return self._field.deepest_bump(in_mesh)

    def _follow(self, before: Self, x: Vector) -> Vector:
        return self.position + self.rotation @ (self.scale * before._in_mesh_frame(x))

    def _filled(self) -> Inertia:
        """Its inertia at a density of 1."""
        field, R = self._field, self.rotation
        center = self.position + R @ (self.scale * field.centroid)
        rotational = self.scale**5 * R @ field.inertia @ R.T
        return Inertia.of_body(self.scale**3 * field.volume, center, rotational)

    def _in_mesh_frame(self, x: Vector) -> Array:
        return jnp.matmul(x - self.position, self.rotation) / self.scale
