"""All that is derived from the triangles of a mesh, in the mesh's own frame and units."""

import dataclasses
import functools
import hashlib

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from soromox.environment.solids._bumps import BallPath, deepest_bump
from soromox.environment.solids._facets import Facets
from soromox.environment.solids._outline import Outline
from soromox.environment.solids._spline import Spline
from soromox.mechanics.interface import Scalar, Vector

__all__ = ["Field", "Look"]


@dataclasses.dataclass(frozen=True)
class Look:
    """Triangles to draw."""

    vertices: Float[np.ndarray, "vertex 3"] = dataclasses.field(compare=False, repr=False)
    faces: Int[np.ndarray, "face 3"] = dataclasses.field(compare=False, repr=False)
    digest: str = dataclasses.field(init=False)  # by which looks are compared

    def __post_init__(self) -> None:
        digest = hashlib.sha256(self.vertices.tobytes() + self.faces.tobytes()).hexdigest()
        object.__setattr__(self, "digest", digest)


@dataclasses.dataclass(frozen=True)
class Field:
    """All that contact, inertia and the renderers need of a mesh."""

    facets: Facets | None  # None if the spline holds everywhere
    spline: Spline | None  # None if the mesh is coarse
    size: float  # the mesh's longest side
    inside: bool
    # These three are those of `Obstacle`.
    is_convex: bool
    detail: float
    thickness: float
    look: Look
    cells: Outline = dataclasses.field(compare=False, repr=False)  # of NumPy's arrays
    volume: float
    centroid: Float[np.ndarray, "3"] = dataclasses.field(compare=False, repr=False)
    # About the centroid, at a density of 1.
    inertia: Float[np.ndarray, "3 3"] = dataclasses.field(compare=False, repr=False)

    @property
    def is_solid(self) -> bool:
        """Whether it encloses a volume, as a vessel or an open sheet does not."""
        return self.volume > 0 and len(self.cells.length) > 0

    def distance(self, x: Vector) -> Scalar:
        """The signed distance of x: to the spline where that holds, and else to the triangles."""
        if self.spline is None:
            assert self.facets is not None
            return self.facets.distance(x)
        smooth = self.spline.distance(x)
        if self.facets is None:
            return smooth
        doubt = self.spline.doubt(x)
        exact = self.facets.distance(x, is_needed=doubt > 0)
        return smooth + doubt * (exact - smooth)

    def deepest_bump(self, path: BallPath) -> Scalar:
        """The fraction of the path at which it may touch a triangle, or else NaN."""
        assert self.facets is not None
        search = functools.partial(deepest_bump, self.facets)
        if self.spline is None:
            return search(path)
        ends = jnp.stack([path.center[0], path.center.sum(axis=0)])
        is_in_doubt = jnp.any(jax.lax.map(self.spline.doubt, ends) > 0)
        return jax.lax.cond(is_in_doubt, search, lambda x: np.nan * x.radius[0], path)
