"""Inertial forces and the mass matrix, from one sweep along the chain.

The recursions are those of rigid chains (Featherstone, Rigid Body Dynamics Algorithms, 2008),
with an element in the place of a joint and its link. Whatever a caller does not use is never
computed: the compiler drops it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from soromox.mechanics._chain import Chain, Run
from soromox.mechanics._shapes import Joint, Motion, State, last
from soromox.mechanics._spatial import Coordinates, Inertia, Pose, Scalar, Twist, Wrench, symmetric
from soromox.native._loops import map_over, sum_over

__all__ = [
    "Body",
    "Swept",
    "gravitational_energy",
    "inverse_dynamics",
    "mass_matrix",
    "reach",
    "sweep",
]

Rates = tuple[Twist, Twist]  # the twist of a frame, and its acceleration


class Body(NamedTuple):
    """The sums over an element's masses, in its base frame. J is their Jacobian, f their wrench."""

    wrench: Wrench  # Σ f
    force: Float[Array, " k"]  # Σ Jᵀ f
    inertia: Inertia  # Σ I
    coupling: Float[Array, "6 k"]  # Σ I J
    mass: Float[Array, "k k"]  # Σ Jᵀ I J


class Swept(NamedTuple):
    """One element in one state."""

    child: Pose  # the base of the next element
    jacobian: Float[Array, "6 k"]  # of that frame
    body: Body


def sweep(chain: Chain, state: State, gravity: bool = True) -> list[Swept]:
    """Carry twists and accelerations from the base to the tip."""
    places = None if chain.masses is None else jax.vmap(chain.place)(chain.masses.s)

    def move(element: Run, state: State) -> tuple[Motion, Pose]:
        motions = element.shape.motions(state)
        return motions, last(motions).pose @ element.exit

    def hand_on(carry: Rates, moved: tuple[Motion, Pose]) -> tuple[Rates, Rates]:
        (motions, child), base = moved, (chain.mask * carry[0], chain.mask * carry[1])
        end = last(motions).carried(*base)
        return (child.twist_to_child(end.twist), child.twist_to_child(end.acceleration)), base

    def weigh(element: Run, state: State, segment: Array, moved: tuple, base: Rates) -> Swept:
        (motions, child), body = moved, _massless(len(state.q))
        if element.inertia is not None:
            count = len(element.inertia.mass)
            nodes = jax.tree.map(lambda x: x[:count], motions)
            body = sum_over(lambda n: _body(n[0].carried(*base), n[1]), (nodes, element.inertia))
        if chain.masses is not None and element.spans_segment:

            def payload(mass: tuple) -> Body:
                (owner, X), inertia = mass
                held = lambda: _body(element.shape.motion_at(state, X).carried(*base), inertia)
                return jax.lax.cond(owner == segment, held, lambda: _massless(len(state.q)))

            body = _add(body, sum_over(payload, (places, chain.masses.inertia)))
        if element.armature is not None:
            mass = body.mass + element.armature * np.eye(len(state.q))
            body = body._replace(force=body.force + element.armature * state.qdd, mass=mass)
        return Swept(child, last(motions).jacobian, body)

    def visit(carry: Rates, inputs: tuple) -> tuple[Rates, Swept]:
        element, state, segment = inputs
        moved = move(element, state)
        carry, base = hand_on(carry, moved)
        return carry, weigh(element, state, segment, moved, base)

    # Gravity acts as an upward acceleration of the base.
    lift = -chain.base.rotation.T @ chain.gravity if gravity else jnp.zeros(3)
    states = [State(*parts) for parts in zip(*map(chain.split, state), strict=True)]
    carry, swept = (jnp.zeros(6), jnp.concatenate([jnp.zeros(3), lift])), []
    for inputs in zip(chain.runs, states, chain.segment_indices(), strict=True):
        if isinstance(inputs[0].shape, Joint):  # SIMD lanes go to a rod's nodes, or else to joints
            moved = map_over(lambda x: move(*x), inputs[:2])
            carry, bases = jax.lax.scan(hand_on, carry, moved)
            swept.append(map_over(lambda x: weigh(*x), (*inputs, moved, bases)))
        else:
            carry, elements = chain.scan(visit, carry, inputs)
            swept.append(elements)
    return swept


def inverse_dynamics(chain: Chain, swept: list[Swept]) -> Coordinates:
    """M q̈ + C q̇ + G, by carrying wrenches from the tip to the base."""

    def visit(wrench: Wrench, _: Run, element: Swept) -> tuple[Wrench, Array]:
        beyond = element.child.wrench_to_parent(chain.mask * wrench)
        return element.body.wrench + beyond, element.body.force + element.jacobian.T @ beyond

    return chain.join(chain.walk(visit, jnp.zeros(6), swept, reverse=True)[1])


def mass_matrix(chain: Chain, swept: list[Swept]) -> Float[Array, "dof dof"]:
    """M, by the composite-body algorithm."""
    _, blocks, momenta = _composite(chain, swept)

    def to_base(g: Pose, _: Run, element: Swept, momentum: Array) -> tuple:
        columns = g.twist_to_parent(element.jacobian), g.wrench_to_parent(momentum)
        return g @ element.child, tuple(chain.mask * x.T for x in columns)

    _, columns = chain.walk(to_base, Pose.identity(), swept, momenta)
    twists, wrenches = (chain.join(parts) for parts in zip(*columns, strict=True))
    element = chain.element_of_coordinate()
    upper = jnp.where(element[:, None] < element, twists @ wrenches.T, 0.0)
    return upper + upper.T + chain.block_diagonal(blocks)


def reach(chain: Chain, swept: list[Swept]) -> Coordinates:
    """How far the body moves, RMS over its mass, per unit of each coordinate [m]."""
    whole, blocks, _ = _composite(chain, swept)
    diagonal = chain.join([jnp.diagonal(block, axis1=1, axis2=2) for block in blocks])
    return jnp.sqrt(diagonal / jnp.where(whole.mass > 0, whole.mass, 1.0))


def gravitational_energy(chain: Chain, swept: list[Swept]) -> Scalar:
    return -chain.gravity @ _composite(chain, swept)[0].to_parent(chain.base).moment


def _composite(chain: Chain, swept: list[Swept]) -> tuple[Inertia, list[Array], list[Array]]:
    """The inertia of the frozen chain; per element, its block of M and its momentum per unit q̇."""

    def visit(inertia: Inertia, _: Run, element: Swept) -> tuple:
        beyond, body, S = inertia.to_parent(element.child), element.body, element.jacobian
        momentum = beyond @ S
        return _add(body.inertia, beyond), (
            symmetric(body.mass + S.T @ momentum),
            body.coupling + momentum,
        )

    whole, outputs = chain.walk(visit, _massless(0).inertia, swept, reverse=True)
    return whole, [block for block, _ in outputs], [momentum for _, momentum in outputs]


@jax.jit
def _body(motion: Motion, inertia: Inertia) -> Body:
    inertia, J = inertia.to_parent(motion.pose), motion.jacobian
    wrench, coupling = inertia.wrench(motion.twist, motion.acceleration), inertia @ J
    return Body(wrench, J.T @ wrench, inertia, coupling, symmetric(J.T @ coupling))


def _massless(k: int) -> Body:
    inertia = Inertia(jnp.zeros(()), jnp.zeros(3), jnp.zeros((3, 3)))
    return Body(jnp.zeros(6), jnp.zeros(k), inertia, jnp.zeros((6, k)), jnp.zeros((k, k)))


def _add(a: PyTree, b: PyTree) -> PyTree:
    return jax.tree.map(jnp.add, a, b)
