"""A stage's equations with contact, and their solution while the geometry is held.

The robot and the search for contacts are costly, and change little within a stage. The law of
contact is cheap, and changes abruptly. So they are iterated apart. With the robot's matrix A and
the Jacobians J of the contacts held, a change δ of the unknowns leaves the residual

    r(δ) = r(0) + A δ − Σ Jᵀ (f(v + γh J δ) − f(v)).

Newton's method solves r(δ) = 0. If friction takes its normal force as given, r is the gradient of a
convex function (Castro, Han and Masterjohn 2023). Each iteration takes the normal forces that it
predicts as given, and a line search on that function keeps it from overshooting.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree

from soromox.mechanics.chain._element_motions import (
    ElementMatrices,
    as_loading,
    first_elements,
    motions_at,
)
from soromox.mechanics.chain._spatial import Scalar, Vector
from soromox.mechanics.chain._sweep import Sweep
from soromox.mechanics.contact._contact_matrix import ContactMatrix, Norms, loads_of, velocities_of
from soromox.mechanics.contact._contacts import POINTS_PER_PATCH, ContactPoint, Contacts
from soromox.mechanics.contact._line_search import line_search
from soromox.mechanics.dynamics import _dynamics
from soromox.mechanics.dynamics._constraints import HeldConstraints
from soromox.mechanics.forces import _springs
from soromox.mechanics.forces._forces import Slope, Unknowns, placed
from soromox.native.interface import (
    Put,
    add,
    choose,
    for_each,
    frozen,
    loop,
    map_over,
    row,
    summed,
    take,
)

__all__ = ["ContactProblem", "Settled"]

_MOST_ITERATIONS = 30
# Once a step has shown the law to be far from linear, the next linear system is solved only to this
# fraction of its residual. At 0.05, grasps and pushes need more iterations than that saves.
_FORCING = 0.01
_ROUNDING = 1e3  # machine epsilons of the accelerations, below which the residual is noise


class Settled(NamedTuple):
    """The solution of a `ContactProblem`, and how far it can be trusted."""

    correction: Unknowns  # to be taken off the unknowns
    is_solved: Bool[Array, ""]
    touches: Bool[Array, ""]
    doubt: Scalar  # the fraction by which the forces may be off, since their patches have changed
    damping: Scalar  # the mean c of the contacts, weighted by their forces
    impact: Scalar  # [m/s]. The greatest speed of approach that a contact has stopped.
    # The dampers that stand for the obstacles, as long as the points keep touching and sticking.
    # Contacts within the robot have none, since their two sides could move together.
    support: ElementMatrices


class _Unknown(NamedTuple):
    """What Newton's method knows of a point."""

    change: Vector  # of its velocity
    friction_ratio: Vector
    approach: Scalar  # the speed that it would have if the stage's accelerations were zero


class _Summary(NamedTuple):
    """Of some points, with the normal forces N. The fields are as in `Settled`."""

    force: Scalar  # Σ N
    doubt: Scalar  # Σ N times that of each
    damping: Scalar  # likewise
    impact: Scalar

    @staticmethod
    def none() -> "_Summary":
        return _Summary(*jnp.zeros(4))

    def plus(self, other: "_Summary") -> "_Summary":
        return add(self, other)._replace(impact=jnp.maximum(self.impact, other.impact))


class _Iterate(NamedTuple):
    change: Unknowns
    residual: Unknowns
    is_solved: Bool[Array, ""]
    is_running: Bool[Array, ""]
    summary: _Summary
    of_obstacles: ElementMatrices  # as in the last `ContactMatrix`


class ContactProblem(NamedTuple):
    """The equations, linearized in one state. Only the residual and `held` have derivatives."""

    residual: Unknowns  # without the reactions of constraints
    held: HeldConstraints | None
    sweep: Sweep
    gamma_h: Scalar
    slopes: tuple[Slope, ...]  # of all other forces
    contacts: tuple[Contacts, ...]
    linear_speed: Scalar  # these two are as in a `Linearization`
    memory: tuple

    def factorized(self) -> tuple[Unknowns, ContactMatrix]:
        """The residual with the reactions, and its matrix."""

        def slopes_of(k: int, i: Array) -> Array:
            law, none = self.contacts[k].law, np.zeros(3)

            def of_point(point: ContactPoint) -> Array:
                return point.linearized(law, self.gamma_h, none, point.friction_ratio(law, none))[1]

            return map_over(of_point, row(self.contacts[k].points, i))

        matrix = self._matrix(self._norms(), slopes_of)
        if self.held is None:
            return self.residual, matrix
        return self.held.with_reactions(self.residual, matrix.solve), matrix

    def settled(self, allowed: Scalar, reduction: Scalar | float) -> Settled:
        """Solve it until the error is under `reduction` times the correction, or under `allowed`.

        Those are sizes of accelerations, by the `Norms`.
        """
        problem = frozen(self)
        norms, n = problem._norms(), self.sweep.chain.num_dofs

        eps = float(jnp.finfo(self.residual.dtype).eps)
        gravity = jnp.linalg.norm(problem.sweep.chain.gravity)
        allowed += _ROUNDING * eps * (norms.acceleration(problem.sweep.state.qdd) + gravity)

        def iterate(count: Array, old: _Iterate, unknowns: list, _: None) -> tuple:
            goal = lambda step: jnp.maximum(
                reduction * norms.acceleration(old.change + step), allowed
            )
            matrix = problem._matrix(norms, lambda k, i: problem._slopes(k, i, unknowns[k]))
            precondition = problem._preconditioner(matrix, count == 0)
            rough = jnp.where(count > 0, _FORCING * norms.force(old.residual), 0.0)
            linear_goal = lambda x: jnp.maximum(goal(x) / 2, rough)
            step, left = matrix.refined(precondition, -old.residual, linear_goal)
            linear = lambda length: (
                (1 - length) * old.residual - length * placed(left, 0, len(step))
            )
            velocities = problem._velocities(step)
            beyond = lambda length: problem._slope_along(length, matrix, unknowns, velocities)
            slope_at = lambda length: step[:n] @ linear(length)[:n] - beyond(length)
            # If there are constraints, the first step meets them, and so is taken whole.
            may_shorten = (count > 0) | (self.held is None)
            length = line_search(slope_at, step[:n] @ old.residual[:n], is_needed=may_shorten)
            unknowns, mismatch, summary = problem._moved(matrix, unknowns, velocities, length)
            residual = linear(length) - placed(mismatch, 0, len(step))
            left = norms.force(residual)
            is_solved = left <= goal(length * step)
            is_running = ~is_solved & jnp.isfinite(left) & (count + 1 < _MOST_ITERATIONS)
            change = old.change + length * step
            new = _Iterate(change, residual, is_solved, is_running, summary, matrix.of_obstacles)
            return new, unknowns, None, None

        no, zeros = jnp.array(False), jnp.zeros_like(self.residual)
        first = _Iterate(zeros, problem.residual, no, ~no, _Summary.none(), self.no_support())
        last, _ = loop(lambda _, x: x.is_running, iterate, first, problem._first_unknowns())
        force, doubt, damping, impact = last.summary
        per_force = 1 / jnp.where(force > 0, force, 1.0)
        # A correction beyond the margin may have run into something that is not in the lists.
        moved = self.gamma_h**2 * norms.acceleration(last.change)
        margin = jnp.min(jnp.stack([contacts.margin for contacts in self.contacts]))
        doubt = jnp.where(moved > margin, 1.0, doubt * per_force)
        return Settled(
            correction=-last.change,
            is_solved=last.is_solved,
            touches=force > 0,
            doubt=doubt,
            damping=damping * per_force,
            impact=impact,
            support=last.of_obstacles / problem.gamma_h,
        )

    def no_support(self) -> ElementMatrices:
        """The `support` of a body that touches nothing."""
        width = self.contacts[0].jacobians[0].shape[-1]
        return jnp.zeros((first_elements(self.sweep.chain)[-1], width, width))

    def _norms(self) -> Norms:
        chain, gamma_h = self.sweep.chain, self.gamma_h
        inertia, swung = _dynamics.mass_diagonal(self.sweep)
        inertia = jnp.maximum(inertia, 0.1 * swung)
        stiffness, damping = map(jnp.abs, _springs.diagonals(chain))
        mass = chain.total_mass() if chain.carried_mass is None else chain.carried_mass
        # A coordinate that moves no mass has no scale of its own, and any will do for it.
        inertia, mass = (jnp.where(x > 0, x, 1.0) for x in (inertia, mass))
        motion = jnp.sqrt(inertia / mass)
        return Norms(motion, motion / (inertia + gamma_h * damping + gamma_h**2 * stiffness))

    def _matrix(self, norms: Norms, slopes_of: Callable) -> ContactMatrix:
        return ContactMatrix.of(
            self.sweep, self.gamma_h, norms, self.slopes, self.contacts, slopes_of
        )

    def _preconditioner(self, matrix: ContactMatrix, is_first_step: Array) -> Callable:
        """P⁻¹, with the constraints. Only the very first direction has to change their gaps."""
        solve = lambda r: matrix.preconditioner.solve(self.sweep.chain, r)
        if self.held is None:
            return lambda r, _: solve(r)
        constrained = self.held.constrained(solve)
        return lambda r, is_first: constrained(r, is_first & is_first_step)

    def _first_unknowns(self) -> list[_Unknown]:
        """A slip that the stage's own accelerations have made tells nothing of the friction."""
        motions = motions_at(self.sweep, self.gamma_h * self.sweep.state.qdd)

        def of_list(contacts: Contacts) -> _Unknown:
            def of_point(item: tuple[ContactPoint, Vector]) -> _Unknown:
                point, gained = item
                slip, none = point.slip(np.zeros(3)), jnp.zeros(3)
                new = slip - point.slip(-gained)
                trust = jnp.maximum(
                    1 - new @ new / (slip @ slip + contacts.law.creep_speed**2), 0.0
                )
                w = trust * point.friction_ratio(contacts.law, none)
                return _Unknown(none, w, point.normal @ (gained - point.velocity))

            def of_patch(i: Array, _: None) -> tuple:
                gained = summed(velocities_of(contacts, i, motions))
                return None, _put(
                    map_over(of_point, (row(contacts.points, i), gained)), i, contacts
                )

            return for_each(contacts.count, of_patch)[1]

        return list(map(of_list, self.contacts))

    def _slopes(self, k: int, i: Array, unknowns: _Unknown) -> Array:
        def of_point(item: tuple[ContactPoint, _Unknown]) -> Array:
            point, (change, w, _) = item
            return point.linearized(self.contacts[k].law, self.gamma_h, change, w)[1]

        return map_over(of_point, row((self.contacts[k].points, unknowns), i))

    def _velocities(self, step: Unknowns) -> list[Array]:
        """What a step of the unknowns adds to the velocities of the points of each list."""
        motions = motions_at(self.sweep, self.gamma_h * step[: self.sweep.chain.num_dofs])

        def of_list(contacts: Contacts) -> Array:
            of_patch = lambda i, _: (
                None,
                _put(summed(velocities_of(contacts, i, motions)), i, contacts),
            )
            return for_each(contacts.count, of_patch)[1]

        return list(map(of_list, self.contacts))

    def _slope_along(
        self,
        length: Scalar,
        matrix: ContactMatrix,
        unknowns: list[_Unknown],
        velocities: list[Array],
    ) -> Scalar:
        """The step times the forces of contact beyond the linear ones, at that fraction of it."""

        def of_list(contacts: Contacts, *lists: PyTree) -> Scalar:
            law = contacts.law

            def of_point(item: tuple) -> Scalar:
                point, (change, *_), slopes, step = item
                n, predicted, after = point.normal, slopes @ step, change + length * step
                before, N = (point.normal_force(law, self.gamma_h, n @ x) for x in (change, after))
                given = jnp.maximum(before + n @ predicted, 0.0)
                force = N * n - law.friction * given * point.friction_ratio(law, after)
                return step @ (force - before * point.direction(law, change) - length * predicted)

            def of_patch(i: Array, total: Scalar) -> tuple:
                return total + map_over(of_point, row((contacts.points, *lists), i)).sum(), None

            return for_each(contacts.count, of_patch, 0.0)[0]

        return (
            summed(list(map(of_list, self.contacts, unknowns, matrix.slopes, velocities)))
            / self.gamma_h
        )

    def _moved(
        self,
        matrix: ContactMatrix,
        unknowns: list[_Unknown],
        velocities: list[Array],
        length: Scalar,
    ) -> tuple[list[_Unknown], Array, _Summary]:
        """The points after a step; the generalized force beyond the linear one; the summary."""
        size = first_elements(self.sweep.chain)[-1]

        def of_list(contacts: Contacts, *lists: PyTree) -> tuple:
            law = contacts.law

            def of_point(item: tuple) -> tuple:
                point, (change, w, approach), slopes, step = item
                after = change + length * step
                before, N = (
                    point.normal_force(law, self.gamma_h, point.normal @ x) for x in (change, after)
                )
                gained = N * point.direction(law, after) - before * point.direction(law, change)
                w = point.next_friction_ratio(law, change, w, step)
                # A point without force has predicted nothing, so it takes the ratio of its slip.
                w = jnp.where(before > 0, w, point.friction_ratio(law, after))
                sinking = jnp.abs(self.gamma_h * point.normal @ after)
                doubt = N * (sinking / (sinking + jnp.abs(point.depth))) ** 2 / 2
                stopped = approach + point.normal @ (point.velocity + after)
                damping = N * law.damping_at(point.depth)
                summary = _Summary(N, doubt, damping, jnp.minimum(approach, stopped))
                summary = choose(N > 0, summary, _Summary.none())
                return _Unknown(after, w, approach), gained - length * (slopes @ step), summary

            def of_patch(i: Array, total: _Summary) -> tuple:
                moved, mismatch, summary = map_over(of_point, row((contacts.points, *lists), i))
                loads = loads_of(contacts, i, [mismatch] * len(contacts.elements), size)
                of_points = (take(summary, k) for k in range(POINTS_PER_PATCH))
                total = functools.reduce(_Summary.plus, of_points, total)
                return total, (_put(moved, i, contacts), loads)

            total, (moved, loads) = for_each(contacts.count, of_patch, _Summary.none())
            return moved, summed(loads), total

        moved, loads, summary = zip(
            *map(of_list, self.contacts, unknowns, matrix.slopes, velocities), strict=True
        )
        mismatch = as_loading(self.sweep.chain, summed(loads)).generalized_force(self.sweep)
        return list(moved), mismatch, functools.reduce(_Summary.plus, summary)


def _put(values: Array | _Unknown, i: Array, contacts: Contacts) -> Put:
    """Make them row i of a list like that of the contacts."""
    return Put(values, i, len(contacts.points.depth))
