"""One pass from the roots to the leaves, which gives each element's motion and sums its masses.

The inertial forces, the mass matrix and all other forces read this one sweep. Whatever a caller
does not use is never computed: the compiler drops it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics._chain import Chain, Run
from soromox.mechanics._places import WORLD, Spots
from soromox.mechanics._shapes import Joint, Motion, State, VariableStrain, last
from soromox.mechanics._spatial import Inertia, Pose, Twist, Vector, Wrench, symmetric
from soromox.mechanics._walks import Link, Links, Restarts, outward, restarted, restarts
from soromox.native._fuse import filtered_jit
from soromox.native._loops import map_over, sum_over
from soromox.native._trees import add

__all__ = ["Body", "Sweep", "Swept", "base_poses", "carried_frames", "sweep"]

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
    rates: Rates  # of its base
    end_rates: Rates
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
    mounts: tuple[Link | None, ...] = ()  # as in `Links`
    lift: Vector | None = None  # in the world; all accelerations include it

    @property
    def links(self) -> Links:
        return Links([Link(swept.child, swept.jacobian) for swept in self.elements], self.mounts)


def sweep(chain: Chain, state: State, gravity: bool = True) -> Sweep:
    """Carry twists and accelerations from the roots to the leaves.

    Gravity acts as an upward acceleration of the world, so it costs nothing.
    """
    lift, masses = -chain.gravity if gravity else jnp.zeros(3), chain.masses

    def at_root(pose: Pose) -> Rates:
        return jnp.zeros(6), jnp.concatenate([jnp.zeros(3), lift @ pose.rotation])

    def move(element: Run, state: State) -> tuple[Motion, Pose]:
        motions = element.shape.motions(state)
        return motions, last(motions).pose @ element.exit

    def propagate(carry: Rates, row: tuple[tuple[Motion, Pose], Restarts]) -> tuple:
        """From the rates of an element's base to those of the next one's."""
        ((motions, child), restart) = row
        twist, acceleration = restarted(carry, restart)
        base = chain.mask * twist, chain.mask * acceleration
        end = last(motions).carried(*base)
        return _in_child(child, end), (base, (end.twist, end.acceleration))

    def sum_masses(element: Run, state: State, segment: Array, moved: tuple, rates: tuple) -> Swept:
        (motions, child), base, body = moved, rates[0], Body.massless(len(state.q))
        if element.inertia is not None:
            count = len(element.inertia.mass)
            nodes = jax.tree.map(lambda x: x[:count], motions)
            body = sum_over(lambda n: _body(n[0].carried(*base), n[1]), (nodes, element.inertia))
        if masses is not None and element.spans_segment and masses.carriers & {*element.segments}:

            def payload(mass: tuple) -> Body:
                owner, X, inertia = mass
                held = lambda: _body(element.shape.motion_at(state, X).carried(*base), inertia)
                return jax.lax.cond(owner == segment, held, lambda: Body.massless(len(state.q)))

            body = add(body, sum_over(payload, (masses.segment, masses.X, masses.inertia)))
        if element.armature is not None:
            mass = body.mass + element.armature * np.eye(len(state.q))
            body = body._replace(force=body.force + element.armature * state.qdd, mass=mass)
        end, kept = last(motions), motions if isinstance(element.shape, VariableStrain) else None
        return Swept(state, base, rates[1], end.pose, child, end.jacobian, kept, body)

    def visit(carry: Rates, row: tuple) -> tuple[Rates, Swept]:
        element, state, segment, restart = row
        moved = move(element, state)
        carry, rates = propagate(carry, (moved, restart))
        return carry, sum_masses(element, state, segment, moved, rates)

    states = [State(*parts) for parts in zip(*map(chain.split, state), strict=True)]
    carry, elements = at_root(chain.base), []
    links: list[Link | None] = [None] * len(chain.mounts.groups)
    mounted = {i: map_over(at_root, spots.offset) for i, spots in chain.mounts.on_run(WORLD)}
    for index, inputs in enumerate(zip(chain.runs, states, chain.segment_indices(), strict=True)):
        run, restart = inputs[0], restarts(chain, inputs[0], mounted)
        if isinstance(run.shape, Joint):  # SIMD lanes go to a rod's nodes, or else to joints
            moved = map_over(lambda x: move(*x), inputs[:2])
            rates: tuple
            carry, rates = jax.lax.scan(propagate, carry, (moved, restart))
            swept = map_over(lambda x: sum_masses(*x), (*inputs, moved, rates))
        else:
            carry, swept = chain.scan(visit, carry, (*inputs, restart))
        elements.append(swept)
        for group, spots in chain.mounts.on_run(index):
            frames = carried_frames(spots, run, swept)
            links[group] = Link(frames.pose, frames.jacobian)
            mounted[group] = map_over(lambda frame: _in_child(frame.pose, frame), frames)
    return Sweep(chain, state, elements, tuple(links), lift)


def carried_frames(spots: Spots, run: Run, swept: Swept) -> Motion:
    """The absolute motion of each, in the base frame of the element that carries it."""
    shapes, carriers = spots.pick((run.shape, swept._replace(nodes=None, body=None)))  # type: ignore[arg-type]

    def frame(spot: tuple) -> Motion:
        shape, carrier, offset, along = spot
        if along is None:
            motion = Motion(shape.tip_pose(carrier.end), carrier.jacobian, *carrier.end_rates)
        else:
            motion = shape.motion_at(carrier.state, along.X).carried(*carrier.rates)
        return motion._replace(pose=motion.pose @ offset)

    return map_over(frame, (shapes, carriers, spots.offset, spots.along))


def base_poses(sweep: Sweep) -> list[Pose]:
    """Of each element in the world, by run."""
    return _base_poses(sweep.chain, sweep.links)


@filtered_jit  # so that a kernel computes them once, however many forces ask
def _base_poses(chain: Chain, links: Links) -> list[Pose]:
    root, cross = lambda pose: chain.base @ pose, lambda g, _, link: g @ link.pose
    return [bases for bases, _ in outward(chain, links, root, lambda _: None, cross)]


def _in_child(child: Pose, motion: Motion) -> Rates:
    return child.twist_to_child(motion.twist), child.twist_to_child(motion.acceleration)


@jax.jit
def _body(motion: Motion, inertia: Inertia) -> Body:
    inertia, J = inertia.to_parent(motion.pose), motion.jacobian
    wrench, coupling = inertia.wrench(motion.twist, motion.acceleration), inertia @ J
    return Body(wrench, J.T @ wrench, inertia, coupling, symmetric(J.T @ coupling))
