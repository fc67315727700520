"""One pass from the base to the tip, which gives the motion of every element and sums its masses.

The inertial forces, the mass matrix and all other forces read this one sweep. Whatever a caller
does not use is never computed: the compiler drops it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from soromox.mechanics._chain import Chain, Run
from soromox.mechanics._shapes import Joint, Motion, State, VariableStrain, last
from soromox.mechanics._spatial import Inertia, Pose, Twist, Wrench, symmetric
from soromox.native._loops import map_over, sum_over

__all__ = ["Body", "Sweep", "Swept", "add", "sweep"]

Rates = tuple[Twist, Twist]  # the twist of a frame, and its acceleration


class Body(NamedTuple):
    """The sums over an element's masses, in its base frame. J is their Jacobian, f their wrench."""

    wrench: Wrench  # Σ f
    force: Float[Array, " k"]  # Σ Jᵀ f
    inertia: Inertia  # Σ I
    coupling: Float[Array, "6 k"]  # Σ I J
    mass: Float[Array, "k k"]  # Σ Jᵀ I J

    @staticmethod
    def massless(k: int) -> "Body":
        inertia = Inertia(jnp.zeros(()), jnp.zeros(3), jnp.zeros((3, 3)))
        return Body(jnp.zeros(6), jnp.zeros(k), inertia, jnp.zeros((6, k)), jnp.zeros((k, k)))


class Swept(NamedTuple):
    """One element in one state. Everything is expressed in the element's base frame."""

    state: State  # its own coordinates
    twist: Twist  # of its base
    end: Pose
    child: Pose  # the base of the next element
    jacobian: Float[Array, "6 k"]  # of those two frames
    nodes: Motion | None  # of a variable strain, from which its other sections are reached
    body: Body


class Sweep(NamedTuple):
    """A chain in one state. `elements` has an entry for each run, stacked over its elements."""

    chain: Chain
    state: State
    elements: list[Swept]


def sweep(chain: Chain, state: State, gravity: bool = True) -> Sweep:
    """Carry twists and accelerations from the base to the tip.

    Gravity acts as an upward acceleration of the base, so it costs nothing.
    """
    places = None if chain.masses is None else jax.vmap(chain.place)(chain.masses.s)

    def move(element: Run, state: State) -> tuple[Motion, Pose]:
        motions = element.shape.motions(state)
        return motions, last(motions).pose @ element.exit

    def propagate(carry: Rates, moved: tuple[Motion, Pose]) -> tuple[Rates, Rates]:
        """From the rates of an element's base to those of the next one's."""
        (motions, child), base = moved, (chain.mask * carry[0], chain.mask * carry[1])
        end = last(motions).carried(*base)
        return (child.twist_to_child(end.twist), child.twist_to_child(end.acceleration)), base

    def sum_masses(element: Run, state: State, segment: Array, moved: tuple, base: Rates) -> Swept:
        (motions, child), body = moved, Body.massless(len(state.q))
        if element.inertia is not None:
            count = len(element.inertia.mass)
            nodes = jax.tree.map(lambda x: x[:count], motions)
            body = sum_over(lambda n: _body(n[0].carried(*base), n[1]), (nodes, element.inertia))
        if chain.masses is not None and element.spans_segment:

            def payload(mass: tuple) -> Body:
                (owner, X), inertia = mass
                held = lambda: _body(element.shape.motion_at(state, X).carried(*base), inertia)
                return jax.lax.cond(owner == segment, held, lambda: Body.massless(len(state.q)))

            body = add(body, sum_over(payload, (places, chain.masses.inertia)))
        if element.armature is not None:
            mass = body.mass + element.armature * np.eye(len(state.q))
            body = body._replace(force=body.force + element.armature * state.qdd, mass=mass)
        end, kept = last(motions), motions if isinstance(element.shape, VariableStrain) else None
        return Swept(state, base[0], end.pose, child, end.jacobian, kept, body)

    def visit(carry: Rates, inputs: tuple) -> tuple[Rates, Swept]:
        element, state, segment = inputs
        moved = move(element, state)
        carry, base = propagate(carry, moved)
        return carry, sum_masses(element, state, segment, moved, base)

    lift = -chain.base.rotation.T @ chain.gravity if gravity else jnp.zeros(3)
    states = [State(*parts) for parts in zip(*map(chain.split, state), strict=True)]
    carry, elements = (jnp.zeros(6), jnp.concatenate([jnp.zeros(3), lift])), []
    for inputs in zip(chain.runs, states, chain.segment_indices(), strict=True):
        if isinstance(inputs[0].shape, Joint):  # SIMD lanes go to a rod's nodes, or else to joints
            moved = map_over(lambda x: move(*x), inputs[:2])
            carry, bases = jax.lax.scan(propagate, carry, moved)
            elements.append(map_over(lambda x: sum_masses(*x), (*inputs, moved, bases)))
        else:
            carry, swept = chain.scan(visit, carry, inputs)
            elements.append(swept)
    return Sweep(chain, state, elements)


def add(a: PyTree, b: PyTree) -> PyTree:
    return jax.tree.map(jnp.add, a, b)


@jax.jit
def _body(motion: Motion, inertia: Inertia) -> Body:
    inertia, J = inertia.to_parent(motion.pose), motion.jacobian
    wrench, coupling = inertia.wrench(motion.twist, motion.acceleration), inertia @ J
    return Body(wrench, J.T @ wrench, inertia, coupling, symmetric(J.T @ coupling))
