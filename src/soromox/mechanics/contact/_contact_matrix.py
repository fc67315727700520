"""Newton's matrix with contacts, H = A + Σ Jᵀ S J.

A is the matrix of all other forces. For each point of contact, J takes q̇ to the velocity of its
first side on its second, and S is −γh times the derivative of its force by that velocity.

What a contact adds to each of its sides alone folds into the articulated-body recursion. That gives
P, at a cost which is linear in the elements and in the contacts. If one side of every contact is an
obstacle, P is H. Otherwise H = P + C, where C couples the two sides of each contact, and an
iteration with P as its preconditioner takes care of C. Things that do not touch each other never
meet in it, and a body that limbs hold costs at most about twelve iterations, two for each of its
freedoms.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from soromox.mechanics.chain._element_motions import (
    ElementMatrices,
    as_blocks,
    as_loading,
    first_elements,
    motions_at,
)
from soromox.mechanics.chain._spatial import Coordinates, Scalar
from soromox.mechanics.chain._sweep import Sweep
from soromox.mechanics.contact._contacts import NO_ELEMENT, Contacts
from soromox.mechanics.dynamics._matrix import Matrix
from soromox.mechanics.forces._forces import Slope, Unknowns, placed
from soromox.native.interface import Add, Put, call_when, for_each, loop, map_over, row, summed

__all__ = ["ContactMatrix", "Norms", "loads_of", "velocities_of"]

Slopes = Float[Array, "patch point 3 3"]  # the derivative of each force by its velocity

_MOST_DIRECTIONS = 60
_REDUCTION = 1e-3  # of the error by one `solve`, which is itself only a step of another iteration
_GOOD_PROGRESS = 0.9  # of the residual; if more is left, it makes a poor next direction


class Norms(NamedTuple):
    """Sizes of accelerations and of forces, both as accelerations of the body [m/s²].

    That of a force is what it would do without contacts, which can only lessen that.
    """

    of_acceleration: Coordinates
    of_force: Coordinates

    def acceleration(self, x: Unknowns) -> Scalar:
        return jnp.linalg.norm(self.of_acceleration * x[: len(self.of_force)])

    def force(self, r: Unknowns) -> Scalar:
        return jnp.linalg.norm(self.of_force * r[: len(self.of_force)])


def velocities_of(contacts: Contacts, i: Int[Array, ""], motions: Array) -> list[Array]:
    """The velocities (point, 3) that each side of patch i gives its points."""
    return [
        jnp.where(element != NO_ELEMENT, J @ row(motions, element), 0.0)
        for element, J in zip(*row((contacts.elements, contacts.jacobians), i), strict=True)
    ]


def loads_of(
    contacts: Contacts, i: Int[Array, ""], forces: Sequence[Array], size: int
) -> list[Add]:
    """Add the forces (point, 3) of patch i, given for each side, to the loads of the elements."""
    sides = zip(*row((contacts.elements, contacts.jacobians), i), forces, strict=True)
    return [Add(jnp.tensordot(force, J), element, size) for element, J, force in sides]


class _Search(NamedTuple):
    """The state of the iteration. Its residuals are weighted."""

    x: Unknowns
    residual: Coordinates
    source: Coordinates  # of the next direction
    is_running: Bool[Array, ""]


class ContactMatrix(NamedTuple):
    sweep: Sweep
    gamma_h: Scalar
    norms: Norms
    preconditioner: Matrix
    contacts: Sequence[Contacts]
    slopes: Sequence[Slopes]  # of each list of contacts
    of_obstacles: ElementMatrices  # what those with an obstacle as their second side add to P

    @staticmethod
    def of(
        sweep: Sweep,
        gamma_h: Scalar,
        norms: Norms,
        others: Sequence[Slope],
        contacts: Sequence[Contacts],
        slopes_of: Callable[[int, Array], Float[Array, "point 3 3"]],
    ) -> "ContactMatrix":
        """`slopes_of(k, i)` gives the slopes of the points of patch i in list k."""
        size = first_elements(sweep.chain)[-1]

        def block(J: Float[Array, "point 3 width"], S: Float[Array, "point 3 3"]) -> Array:
            SJ = jax.lax.collapse(S @ J, 0, 2)
            return map_over(lambda column: column @ SJ, jax.lax.collapse(J, 0, 2).T)

        def of_list(k: int) -> tuple[Slopes, list[Array], Array]:
            def of_patch(i: Array, _: None) -> tuple:
                elements, jacobians = row((contacts[k].elements, contacts[k].jacobians), i)
                slopes, blocks, rows = slopes_of(k, i), [], []
                for element, J in zip(elements, jacobians, strict=True):
                    acts = jnp.any(slopes != 0) & (element != NO_ELEMENT) & (i < contacts[k].count)
                    blocks.append(jax.lax.cond(acts, block, _unused_block, J, -gamma_h * slopes))
                    rows.append(jnp.where(acts, element, NO_ELEMENT))
                meets_obstacle = len(elements) == 1 or elements[1] == NO_ELEMENT
                return None, (
                    Put(slopes, i, len(contacts[k].points.depth)),
                    [Add(*side, size) for side in zip(blocks, rows, strict=True)],
                    Add(blocks[0], jnp.where(meets_obstacle, rows[0], NO_ELEMENT), size),
                )

            return for_each(contacts[k].count, of_patch)[1]

        slopes, blocks, of_obstacles = zip(*map(of_list, range(len(contacts))), strict=True)
        folded = [as_blocks(sweep.chain, side) for sides in blocks for side in sides]
        preconditioner = Matrix.of(sweep, [*others, *folded])
        return ContactMatrix(
            sweep, gamma_h, norms, preconditioner, contacts, slopes, summed(of_obstacles)
        )

    def solve(self, r: Unknowns) -> Unknowns:
        """About the x of H x = r, as a linear function that can be transposed."""

        def near(r: Unknowns) -> Unknowns:
            return self.preconditioner.solve(self.sweep.chain, r)

        def solver(is_transposed: bool) -> Callable:
            def precondition(r: Unknowns, _: Array) -> Unknowns:
                return jax.vjp(near, r)[1](r)[0] if is_transposed else near(r)

            goal = lambda x: _REDUCTION * self.norms.acceleration(x)
            return lambda _, r: self.refined(precondition, r, goal, is_transposed)[0]

        return jax.lax.custom_linear_solve(lambda x: x, r, solver(False), solver(True))

    def refined(
        self,
        precondition: Callable[[Unknowns, Bool[Array, ""]], Unknowns],
        r: Unknowns,
        goal: Callable[[Unknowns], Scalar],
        is_transposed: bool = False,
    ) -> tuple[Unknowns, Coordinates]:
        """The x of H x = r, and the forces r − H x that are left, whose norm is under `goal(x)`.

        `precondition(r, is_first)` is P⁻¹ r. The first direction is taken whole. From there on the
        method is GCR (Eisenstat, Elman and Schultz 1983): each direction is made orthogonal in its
        effect to all earlier ones, and each step makes the residual as small as it can be. Where
        that stalls, the next direction comes from the last effect, as in GMRES.
        """
        weights, n = self.norms.of_force, len(self.norms.of_force)
        if all(contacts.coupled is None for contacts in self.contacts):
            return precondition(r, jnp.array(True)), jnp.zeros(n)
        is_coupled = sum(x.coupled for x in self.contacts if x.coupled is not None) > 0

        def iterate(k: Array, old: _Search, _: None, earlier: tuple) -> tuple:
            is_first = k == 0
            source = jnp.where(is_first, r, placed(old.source * (1 / weights), 0, len(r)))
            direction = precondition(source, is_first)
            coupling = call_when(
                is_coupled, lambda x: self._coupling(x, is_transposed), direction[:n]
            )
            effect = old.source + weights * coupling

            def orthogonalize(j: Array, pair: tuple) -> tuple:
                other_direction, other_effect = row(earlier, j)
                overlap = pair[1] @ other_effect
                return (pair[0] - overlap * other_direction, pair[1] - overlap * other_effect), None

            (direction, effect), _ = for_each(k, orthogonalize, (direction, effect))
            square = effect @ effect
            unit = jnp.where(square > 0, jax.lax.rsqrt(square), 0.0)
            unit = jnp.where(is_first, 0.0, unit)
            length = jnp.where(is_first, 1.0, unit**2 * (effect @ old.residual))
            x, residual = old.x + length * direction, old.residual - length * effect
            left = jnp.linalg.norm(residual)
            progresses = is_first | (left < _GOOD_PROGRESS * jnp.linalg.norm(old.residual))
            is_running = (left > goal(x)) & (k + 1 < len(earlier[0])) & (is_first | (square > 0))
            new = _Search(x, residual, jnp.where(progresses, residual, unit * effect), is_running)
            return new, None, (unit * direction, unit * effect), None

        most = min(n + 2, _MOST_DIRECTIONS)
        history = tuple(jax.ShapeDtypeStruct((most, size), r.dtype) for size in (len(r), n))
        first = _Search(jnp.zeros_like(r), weights * r[:n], weights * r[:n], jnp.array(True))
        last, _ = loop(lambda _, search: search.is_running, iterate, first, history=history)
        return last.x, last.residual * (1 / weights)

    def _coupling(self, x: Coordinates, is_transposed: bool) -> Coordinates:
        """C x: the force on each side of the contacts that the motion of the other side causes."""
        motions = motions_at(self.sweep, x)

        def of_list(contacts: Contacts, slopes: Slopes) -> list[Array]:
            def of_patch(i: Array, _: None) -> tuple:
                S = -self.gamma_h * (
                    row(slopes, i).swapaxes(1, 2) if is_transposed else row(slopes, i)
                )
                crossed = [jnp.matvec(S, v) for v in velocities_of(contacts, i, motions)][::-1]
                return None, loads_of(contacts, i, crossed, len(motions))

            return [] if contacts.coupled is None else for_each(contacts.coupled, of_patch)[1]

        loads = summed(
            [
                side
                for pair in zip(self.contacts, self.slopes, strict=True)
                for side in of_list(*pair)
            ]
        )
        return as_loading(self.sweep.chain, loads).generalized_force(self.sweep)


def _unused_block(J: Array, _: Array) -> Array:
    return jnp.zeros((J.shape[-1],) * 2)
