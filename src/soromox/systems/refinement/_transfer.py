"""The linear maps between a robot's coordinates and those that it has on a finer mesh."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from soromox.mechanics.interface import gauss_legendre
from soromox.systems.refinement._mesh import Mesh, Piece
from soromox.systems.refinement._rods import Rod, joint_dofs, mesh_of

__all__ = ["Transfer", "rod_transfer", "strain_per_coordinate"]


class Transfer(NamedTuple):
    """Each map gives the strains that are nearest, by least squares, to those that it takes."""

    to_fine: Float[np.ndarray, "fine coarse"]
    to_coarse: Float[np.ndarray, "coarse fine"]

    @staticmethod
    def identity(size: int) -> "Transfer":
        return Transfer(np.eye(size), np.eye(size))

    @staticmethod
    def joined(transfers: Iterable["Transfer"]) -> "Transfer":
        """Of several groups of coordinates, one after the other."""
        from scipy.linalg import block_diag

        return Transfer(*(block_diag(*blocks) for blocks in zip(*transfers, strict=True)))


def strain_per_coordinate(rod: Rod, length: float) -> Float[np.ndarray, "6 1"]:
    """In a piece of this length. A rotational coordinate may be the angle over the piece."""
    is_angle = rod.structure.scale_rotational_basis_by_length
    return np.repeat([1 / length if is_angle else 1.0, 1.0], 3)[:, None]


def rod_transfer(rod: Rod, mesh: Mesh) -> Transfer:
    transfers = []
    for whole, of_joint in zip(mesh_of(rod), joint_dofs(rod), strict=True):
        pieces = [piece for piece in mesh if piece.segment == whole.segment]
        transfers += [Transfer.identity(of_joint), _of_segment(rod, whole, pieces)]
    return Transfer.joined(transfers)


def _of_segment(rod: Rod, whole: Piece, pieces: list[Piece]) -> Transfer:
    if not whole.num_dofs:
        return Transfer.identity(0)
    X, weights = gauss_legendre(4 * max(max(x.basis.sizes) for x in (whole, *pieces)))

    def samples(of: Piece, at: np.ndarray, within: Piece) -> Float[np.ndarray, "sample k"]:
        """Weighted so that the sum of their squares is an integral over the piece `within`."""
        strains = of.functions(at) * strain_per_coordinate(rod, of.width)
        return (np.sqrt(within.width * weights)[:, None, None] * strains).reshape(-1, of.num_dofs)

    coarse = [samples(whole, x.start + x.width * X, x) for x in pieces]
    fine = [samples(x, X, x) for x in pieces]
    fits = np.split(np.linalg.pinv(np.vstack(coarse)), len(pieces), axis=1)
    return Transfer(
        to_fine=np.vstack([np.linalg.pinv(f) @ c for f, c in zip(fine, coarse, strict=True)]),
        to_coarse=np.hstack([fit @ f for fit, f in zip(fits, fine, strict=True)]),
    )
