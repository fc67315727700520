"""The mesh of a rod: the pieces into which its segments are cut, and the strain basis of each."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from soromox.mechanics.interface import BASES, StrainBasis
from soromox.systems.gvs.structures import MAX_BASIS_ORDER

__all__ = ["Mesh", "Piece", "count_dofs", "count_soft", "cut"]

_POLYNOMIALS = ("monomial", "legendre", "chebyshev")


class Piece(NamedTuple):
    """The part of one segment that lies between the fractions `start` and `end` of its length."""

    segment: int
    start: float
    end: float
    basis: StrainBasis

    @property
    def width(self) -> float:
        return self.end - self.start

    @property
    def num_dofs(self) -> int:
        return sum(self.basis.sizes)

    @property
    def orders(self) -> tuple[int, ...]:
        """For each strain, the order of a polynomial with as many functions; −1 if it is off."""
        return tuple(size - 1 for size in self.basis.sizes)

    def with_orders(self, orders: Sequence[int]) -> "Piece":
        """With Legendre polynomials of these orders. A strain that is off stays off."""
        both = zip(orders, self.basis.sizes, strict=True)
        kept = tuple(min(int(order), MAX_BASIS_ORDER) if size else None for order, size in both)
        return self._replace(basis=StrainBasis("legendre", kept))

    def cut(self, count: int) -> "Mesh":
        """Equal pieces in its place. A rigid piece stays whole.

        Other bases than polynomials become Legendre's. Some of them cannot hold a constant strain,
        and so would not converge however short the pieces were.
        """
        if count == 1 or not self.num_dofs:
            return (self,)
        like = self if self.basis.kind in _POLYNOMIALS else self.with_orders(self.orders)
        borders = np.linspace(self.start, self.end, count + 1).tolist()
        return tuple(like._replace(start=borders[k], end=borders[k + 1]) for k in range(count))

    def functions(self, X: Float[np.ndarray, " place"]) -> Float[np.ndarray, "place 6 k"]:
        """Φ at these fractions of the piece, in NumPy, which compiles nothing for polynomials."""
        columns = [np.zeros((len(X), 6, 0))]
        for strain in self.basis.active:
            columns.append(np.eye(6)[strain][:, None] * self._functions_of(strain, X)[:, None])
        return np.concatenate(columns, axis=-1)

    def _functions_of(self, strain: int, X: np.ndarray) -> Float[np.ndarray, "place size"]:
        order = self.basis.orders[strain] or 0
        if order == 0 or self.basis.kind == "legendre":
            return np.polynomial.legendre.legvander(2 * X - 1, order)
        with jax.ensure_compile_time_eval():
            return np.stack(BASES[self.basis.kind](X, order), axis=-1)  # type: ignore[arg-type]


Mesh = tuple[Piece, ...]  # from the base to the tip


def count_dofs(mesh: Mesh) -> int:
    return sum(piece.num_dofs for piece in mesh)


def count_soft(mesh: Mesh) -> int:
    """The number of its pieces that can deform."""
    return sum(piece.num_dofs > 0 for piece in mesh)


def cut(mesh: Mesh, count: int) -> Mesh:
    return tuple(piece for whole in mesh for piece in whole.cut(count))
