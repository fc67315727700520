"""Inertial forces and the mass matrix, from a sweep.

The recursions are those of rigid chains (Featherstone, Rigid Body Dynamics Algorithms, 2008),
with an element in the place of a joint and its link.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics._chain import Run
from soromox.mechanics._spatial import Coordinates, Inertia, Pose, Scalar, Wrench, symmetric
from soromox.mechanics._sweep import Body, Sweep, Swept, add

__all__ = [
    "Wrenches",
    "gravitational_energy",
    "inverse_dynamics",
    "mass_diagonal",
    "mass_matrix",
    "transmit",
]

Wrenches = Sequence[Float[Array, "count 6"]]  # by run, each on an element's base and in its frame


def inverse_dynamics(sweep: Sweep, applied: Wrenches | None = None) -> Coordinates:
    """M q̈ + C q̇ + G, less the generalized force of the `applied` wrenches."""
    bodies = [element.body for element in sweep.elements]
    wrenches = [body.wrench for body in bodies]
    if applied is not None:
        wrenches = [inertial - w for inertial, w in zip(wrenches, applied, strict=True)]
    return sweep.chain.join([body.force for body in bodies]) + transmit(sweep, wrenches)


def transmit(sweep: Sweep, wrenches: Wrenches) -> Coordinates:
    """The generalized force of the wrenches, each of which loads the elements before its own."""
    chain = sweep.chain

    def visit(carried: Wrench, _: Run, link: tuple, wrench: Wrench) -> tuple[Wrench, Array]:
        child, jacobian = link
        beyond = child.wrench_to_parent(chain.mask * carried)
        return wrench + beyond, jacobian.T @ beyond

    links = [(element.child, element.jacobian) for element in sweep.elements]
    return chain.join(chain.walk(visit, jnp.zeros(6), links, wrenches, reverse=True)[1])


def mass_matrix(sweep: Sweep) -> Float[Array, "dof dof"]:
    """M, by the composite-body algorithm."""
    chain, (_, blocks, momenta, _) = sweep.chain, _composite(sweep)

    def to_base(g: Pose, _: Run, element: Swept, momentum: Array) -> tuple:
        columns = g.twist_to_parent(element.jacobian), g.wrench_to_parent(momentum)
        return g @ element.child, tuple(chain.mask * x.T for x in columns)

    _, columns = chain.walk(to_base, Pose.identity(), sweep.elements, momenta)
    twists, wrenches = (chain.join(parts) for parts in zip(*columns, strict=True))
    element = chain.element_of_coordinate()
    upper = jnp.where(element[:, None] < element, twists @ wrenches.T, 0.0)
    return upper + upper.T + chain.block_diagonal(blocks)


def mass_diagonal(sweep: Sweep) -> tuple[Coordinates, Coordinates]:
    """That of M; and what it would be if each coordinate's rotation swung all that lies beyond it.

    The second is far larger for the twist of a straight rod, and stays about right when it bends.
    """
    _, blocks, _, carried = _composite(sweep)
    turns = [jnp.sum(element.jacobian[:, :3] ** 2, axis=1) for element in sweep.elements]
    swung = [inertia[:, None] * turn for inertia, turn in zip(carried, turns, strict=True)]
    diagonals = [jnp.diagonal(block, axis1=1, axis2=2) for block in blocks]
    return sweep.chain.join(diagonals), sweep.chain.join(swung)


def gravitational_energy(sweep: Sweep) -> Scalar:
    return -sweep.chain.gravity @ _composite(sweep).whole.to_parent(sweep.chain.base).moment


class _Composite(NamedTuple):
    """Of the chain with its coordinates locked. The lists are by run and element."""

    whole: Inertia
    blocks: list[Float[Array, "count k k"]]  # of M
    momenta: list[Float[Array, "count 6 k"]]  # per unit q̇
    # Σ m r² of the element and all beyond it, about its base.
    polar_moments: list[Float[Array, " count"]]


def _composite(sweep: Sweep) -> _Composite:
    def visit(inertia: Inertia, _: Run, element: Swept) -> tuple:
        beyond, body, S = inertia.to_parent(element.child), element.body, element.jacobian
        momentum, inertia = beyond @ S, add(body.inertia, beyond)
        block, polar = (
            symmetric(body.mass + S.T @ momentum),
            inertia.rotational[np.diag_indices(3)].sum() / 2,
        )
        return inertia, (block, body.coupling + momentum, polar)

    none = Body.massless(0).inertia
    whole, outputs = sweep.chain.walk(visit, none, sweep.elements, reverse=True)
    return _Composite(whole, *map(list, zip(*outputs, strict=True)))
