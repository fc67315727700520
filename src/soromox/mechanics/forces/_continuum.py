"""Elements of rods whose material is not linear, or relaxes.

The chain's springs are always the linear ones. A material with the energy W(ξ) per length adds its
*excess* over those,

    ∫ W(ξ) − ½ (ξ − ξ₀)ᵀ K (ξ − ξ₀) ds,

where K is the section's stiffness. The excess force and stiffness are its derivatives by q.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from soromox._base.params import copy_with
from soromox.materials import Material
from soromox.mechanics.chain._shapes import Rod, gauss_legendre
from soromox.mechanics.chain._spatial import Scalar, Twist, symmetric
from soromox.native.interface import map_over, row, sum_over, take

__all__ = [
    "Continuum",
    "Prony",
    "RodElement",
    "Table",
    "moved",
    "scattered",
    "sorted_into_runs",
    "state_slots",
]

Own = Float[Array, " k"]
Table = tuple[tuple[int, ...], ...]  # an index for each of the k slots of each element


class Prony(NamedTuple):
    """After a step in strain, the force is its lasting value times 1 + Σ gᵢ exp(−t/τᵢ)."""

    strengths: Float[Array, " term"]
    times: Float[Array, " term"]


class RodElement(NamedTuple):
    """One element of a rod, with its material."""

    rod: Rod
    sections: Float[Array, "node 6"]  # the stiffness at each node of a Gauss rule
    stiffness: Float[Array, "k k"]  # of its linear springs
    material: Material | None  # None for a linear one
    relaxation: Prony | None

    def excess_energy(self, q: Own) -> Scalar:
        return self._integral(q, lambda excess, strain, _: excess(strain))

    def excess_force(self, q: Own) -> Own:
        return self._integral(q, lambda excess, strain, basis: jax.grad(excess)(strain) @ basis)

    def excess_stiffness(self, q: Own) -> Float[Array, "k k"]:
        def at_node(excess: Callable, strain: Twist, basis: Array) -> Array:
            return symmetric(basis.T @ jax.hessian(excess)(strain) @ basis)

        return self._integral(q, at_node)

    def tangent_stiffness(self, q: Own) -> Float[Array, "k k"]:
        return self.stiffness + (0.0 if self.material is None else self.excess_stiffness(q))

    def _integral(self, q: Own, f: Callable) -> Array:
        """The Gauss sum of `f(excess, ξ, Φ)`, where `excess(ξ)` is the excess energy per length."""

        def at_node(node: tuple) -> Array:
            X, weight, stiffness = node
            rest, basis = self.rod.reference_at(X), self.rod.basis(X)

            def excess(strain: Twist) -> Scalar:
                assert self.material is not None
                linear = jnp.sum(stiffness * (strain - rest) ** 2) / 2
                return self.material.energy(strain, rest, stiffness) - linear

            return weight * self.rod.length * f(excess, rest + basis @ q, basis)

        return sum_over(at_node, (*gauss_legendre(len(self.sections)), self.sections))


class Continuum(eqx.Module):
    """Like elements of one robot, or of several like ones."""

    elements: RodElement  # stacked over the elements, and without their material and relaxation
    laws: tuple[Material | None, Prony | None]  # with their arrays stacked over the robots
    robots: tuple[int, ...] = eqx.field(static=True)  # to which each element belongs
    # Where each element finds its coordinates in q, and its first term's states in z; −1 if unused.
    coordinates: Table = eqx.field(static=True)
    states: Table = eqx.field(static=True)  # the further terms' states follow each of these

    @staticmethod
    def of(
        rods: Rod,
        sections: PyTree,
        stiffness: Array,
        laws: tuple,
        coordinates: Table,
        states: Table,
    ) -> "Continuum":
        """The continuum of one robot. `laws` is its material and its relaxation."""
        laws = jax.tree.map(lambda x: x[None] if eqx.is_array(x) else x, laws)
        elements = RodElement(rods, sections, stiffness, None, None)
        return Continuum(elements, laws, (0,) * len(coordinates), coordinates, states)

    def merged(self, first_coordinates: Sequence[int], first_states: Sequence[int]) -> "Continuum":
        """Merge the continua of like robots, which this one holds stacked, into one.

        The arguments say where each robot's q and z start in those of the assembly.
        """
        flat = lambda x: jax.lax.collapse(x, 0, 2) if eqx.is_array(x) else x
        return copy_with(
            jax.tree.map(flat, self),
            robots=tuple(robot for robot in range(len(first_states)) for _ in self.robots),
            coordinates=moved(self.coordinates, first_coordinates),
            states=moved(self.states, first_states),
        )

    @property
    def is_nonlinear(self) -> bool:
        return self.laws[0] is not None

    @property
    def slots(self) -> Int[np.ndarray, "element k"]:
        return np.array(self.coordinates, int)

    @property
    def state_slots(self) -> Int[np.ndarray, "element k term"]:
        assert self.laws[1] is not None
        return state_slots(self.states, self.laws[1].times.shape[1])

    def each(self, f: Callable, *rows: PyTree) -> PyTree:
        """`f(element, *rows)` for each element and its row of each of `rows`, stacked."""
        arrays, others = eqx.partition(self.laws, eqx.is_array)

        def of_element(item: tuple) -> PyTree:
            element, robot, element_rows = item
            laws = row(arrays, robot) if max(self.robots) else take(arrays, 0)
            material, relaxation = eqx.combine(laws, others)
            return f(element._replace(material=material, relaxation=relaxation), *element_rows)

        return map_over(of_element, (self.elements, np.array(self.robots, np.int32), rows))

    def by_run(self, values: Array, runs: Sequence[Table]) -> list[Array | None]:
        """Sort `values`, which has a row for each of its elements, into the runs of the chain."""
        return sorted_into_runs(values, self.coordinates, runs)


def sorted_into_runs(
    values: Array, coordinates: Table, runs: Sequence[Table]
) -> list[Array | None]:
    """Sort `values`, with a row for each element that has these `coordinates`, into runs.

    `runs` has the coordinates of each run, by which an element is recognised. Other elements get
    zeros, and a run that has none of these elements gets None.
    """
    own = {slots: i for i, slots in enumerate(coordinates) if max(slots) >= 0}
    rows = [[own.get(slots, -1) for slots in run] for run in runs]
    return [take(values, indices) if max(indices) >= 0 else None for indices in rows]


def moved(table: Table, firsts: Sequence[int]) -> Table:
    """A copy of the table for each of `firsts`, with its indices counted from there."""
    return tuple(tuple(x if x < 0 else first + x for x in own) for first in firsts for own in table)


def state_slots(firsts: Table, terms: int) -> Int[np.ndarray, "element k term"]:
    """The index in z of each term of each coordinate, from those of the first terms."""
    first = np.array(firsts, int)[..., None]
    return np.where(first < 0, -1, first + np.arange(terms))


def scattered(values: Array, slots: Int[np.ndarray, "..."], size: int) -> Float[Array, " size"]:
    """A vector of zeros with each value at its slot. A value whose slot is −1 is dropped."""
    sources, used = np.full(size, -1), np.flatnonzero(slots >= 0)
    sources[slots.ravel()[used]] = used
    return take(values.ravel(), sources)
