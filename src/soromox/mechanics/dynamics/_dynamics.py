"""Inertial forces, the mass matrix and momentum, from a sweep.

The recursions are those of rigid trees (Featherstone, Rigid Body Dynamics Algorithms, 2008), with
an element in the place of a joint and its link.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from soromox.mechanics.chain._chain import Chain
from soromox.mechanics.chain._shapes import State
from soromox.mechanics.chain._spatial import (
    Coordinates,
    Inertia,
    Pose,
    Scalar,
    Twist,
    Wrench,
    symmetric,
)
from soromox.mechanics.chain._sweep import MassSums, Sweep, SweptElement, base_poses
from soromox.mechanics.chain._sweep import sweep as sweep_through
from soromox.mechanics.chain._walks import Link, inward, outward
from soromox.native.interface import add, map_over, sum_over, summed

__all__ = [
    "Wrenches",
    "coriolis_matrix",
    "fastest_element",
    "generalized_momentum",
    "inertial_force",
    "inverse_dynamics",
    "mass_diagonal",
    "mass_matrix",
    "momentum",
    "transmit",
    "whole_inertia",
    "wrench_on_carrier",
]

Wrenches = Sequence[Float[Array, "count 6"]]  # by run, each on an element's base and in its frame
Own = Float[Array, " k"]  # over the coordinates of one element


def inverse_dynamics(sweep: Sweep, applied: Wrenches | None = None) -> Coordinates:
    """M q̈ + C q̇ + G, less the generalized force of the `applied` wrenches."""
    all_sums = [element.sums for element in sweep.elements]
    wrenches = [sums.wrench for sums in all_sums]
    if applied is not None:
        wrenches = [inertial - w for inertial, w in zip(wrenches, applied, strict=True)]
    return sweep.chain.join([sums.force for sums in all_sums]) + transmit(sweep, wrenches)


def inertial_force(
    chain: Chain,
    q: Coordinates,
    qd: Coordinates | None = None,
    qdd: Coordinates | None = None,
    gravity: bool = False,
) -> Coordinates:
    """M q̈ + C q̇, and G if asked. A rate that is left out is zero."""
    qd, qdd = (jnp.zeros_like(q) if rate is None else rate for rate in (qd, qdd))
    return inverse_dynamics(sweep_through(chain, State(q, qd, qdd), gravity))


def coriolis_matrix(chain: Chain, q: Coordinates, qd: Coordinates) -> Float[Array, "dof dof"]:
    """The Christoffel form of C, which is half the derivative of C q̇ by q̇."""

    def column(direction: Coordinates) -> Coordinates:
        return jax.jvp(lambda qd: inertial_force(chain, q, qd), (qd,), (direction / 2,))[1]

    return map_over(column, jnp.eye(len(q))).T


def transmit(sweep: Sweep, wrenches: Wrenches) -> Coordinates:
    """The generalized force of wrenches on the elements' bases.

    This is the inward pass of the Newton–Euler algorithm. A wrench on an element's base does no
    work on that element's own coordinates, but on those of all the elements that carry it.
    """
    chain = sweep.chain

    def across_link(wrench: Wrench, link: Link) -> tuple[Wrench, Own]:
        return wrench_on_carrier(chain.mask * wrench, link)

    def step(children: tuple[Wrench, Own], wrench: Wrench) -> tuple[Wrench, Own]:
        childrens_wrench, force = children
        return wrench + childrens_wrench, force

    return chain.join(inward(chain, sweep.links, jnp.zeros(6), across_link, step, wrenches))


def wrench_on_carrier(wrench: Wrench, link: Link) -> tuple[Wrench, Own]:
    """A wrench on a child, as one on its carrier's base and as a force on its coordinates."""
    on_base = link.pose.wrench_to_parent(wrench)
    return on_base, link.jacobian.T @ on_base


def mass_matrix(sweep: Sweep) -> Float[Array, "dof dof"]:
    """M. Each column is the generalized momentum of a unit rate."""
    n, column = sweep.chain.num_dofs, lambda qd: generalized_momentum(sweep, qd)
    return symmetric(map_over(column, jnp.eye(n))) if n else jnp.zeros((0, 0))


def generalized_momentum(sweep: Sweep, qd: Coordinates) -> Coordinates:
    """M q̇."""
    wrenches, forces = zip(*_momenta(sweep, qd), strict=True)
    return sweep.chain.join(forces) + transmit(sweep, wrenches)


def momentum(sweep: Sweep, qd: Coordinates) -> Wrench:
    """The momentum of the chain: angular about the world's origin, and then linear."""
    return _in_world(sweep, Pose.wrench_to_parent, [own for own, _ in _momenta(sweep, qd)])


def whole_inertia(sweep: Sweep) -> Inertia:
    """The inertia of the chain with its coordinates locked, about the world's origin."""
    inertias = [element.sums.inertia for element in sweep.elements]
    return _in_world(sweep, lambda base, inertia: inertia.to_parent(base), inertias)


def fastest_element(sweep: Sweep) -> Scalar:
    """The largest speed of any element, as the root mean square over that element's mass."""

    def mean_square(element: SweptElement) -> Scalar:
        sums, twist, qd = element.sums, element.rates[0], element.state.qd
        doubled_energy = (
            twist @ (sums.inertia @ twist + 2 * sums.coupling @ qd) + qd @ sums.mass @ qd
        )
        return jnp.where(sums.inertia.mass > 0, doubled_energy / sums.inertia.mass, 0.0)

    by_run = [map_over(mean_square, elements) for elements in sweep.elements]
    return jnp.sqrt(jnp.abs(jnp.concatenate(by_run)).max())


def mass_diagonal(sweep: Sweep) -> tuple[Coordinates, Coordinates]:
    """The diagonal of M, and a second estimate of it that changes less with the shape.

    The second is the polar moment of all that lies beyond a coordinate, times the square of the
    angle by which that coordinate turns it. It is far larger than M's entry for the twist of a
    straight rod, and stays about right when the rod bends.
    """

    def across_link(inertia: Inertia, link: Link) -> tuple[Inertia, Own]:
        beyond = inertia.to_parent(link.pose)
        return beyond, jnp.sum(link.jacobian * (beyond @ link.jacobian), axis=0)

    def step(
        children: tuple[Inertia, Own], element: SweptElement
    ) -> tuple[Inertia, tuple[Own, Own]]:
        inertia = add(element.sums.inertia, children[0])
        polar_moment = inertia.rotational[np.diag_indices(3)].sum() / 2
        swung = polar_moment * jnp.sum(element.jacobian[:3] ** 2, axis=0)
        return inertia, (element.sums.mass[np.diag_indices(len(swung))] + children[1], swung)

    none = MassSums.massless(0).inertia
    by_run = inward(sweep.chain, sweep.links, none, across_link, step, sweep.elements)
    diagonal, swung = map(sweep.chain.join, zip(*by_run, strict=True))
    return diagonal, swung


def _momenta(sweep: Sweep, qd: Coordinates) -> list[tuple[Array, Array]]:
    """The momenta of each element's own masses, about its base and along its coordinates."""
    mask = sweep.chain.mask

    def step(twist: Twist, sums: MassSums, qd: Own) -> tuple[Own, tuple[Wrench, Own]]:
        twist = mask * twist
        about_base = sums.inertia @ twist + sums.coupling @ qd
        return qd, (about_base, twist @ sums.coupling + sums.mass @ qd)

    def across_link(twist: Twist, output: tuple, link: Link) -> Twist:
        return link.pose.twist_to_child(mask * twist + link.jacobian @ output[0])

    inputs = [element.sums for element in sweep.elements], sweep.chain.split(qd)
    by_run = outward(sweep.chain, sweep.links, lambda _: jnp.zeros(6), step, across_link, *inputs)
    return [momenta for _, (_, momenta) in by_run]


def _in_world(sweep: Sweep, to_parent: Callable, by_run: Sequence[PyTree]) -> PyTree:
    """Move a quantity of each element from its base frame to the world, and sum them all."""
    pairs = zip(base_poses(sweep), by_run, strict=True)
    sums = [sum_over(lambda element: to_parent(*element), pair) for pair in pairs]
    return summed(sums)
