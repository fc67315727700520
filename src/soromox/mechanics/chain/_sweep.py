"""One pass from the roots to the leaves, which gives each element's motion and sums its masses.

This is the outward pass of the recursive Newton–Euler algorithm (Featherstone 2008, chapter 5). A
mass with the inertia I, on an element whose base has the twist η₀, moves and needs a wrench as

    η = η₀ + J q̇,    η̇ = η̇₀ + J q̈ + J̇ q̇ + ad(η₀) J q̇,    f = I η̇ − ad(η)ᵀ I η,

all in that element's base frame. A rod has one such mass at each Gauss node.

The inertial forces, the mass matrix and all other forces read this one sweep. Whatever a caller
does not use is never computed: the compiler drops it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.chain._chain import Chain, Masses, Run
from soromox.mechanics.chain._places import WORLD, PlaceGroup
from soromox.mechanics.chain._shapes import Joint, Motion, State, VariableStrain, last
from soromox.mechanics.chain._spatial import Inertia, Pose, Twist, Vector, Wrench, symmetric
from soromox.mechanics.chain._walks import Link, Links, Restarts, outward, restarted, restarts
from soromox.mechanics.sliding._masses import armature, exposed_masses, hidden_masses
from soromox.mechanics.sliding._shape import Sliding
from soromox.native.interface import (
    add,
    filtered_jit,
    map_over,
    sum_over,
    sum_over_many,
    summed,
    take,
)

__all__ = ["MassSums", "Sweep", "SweptElement", "base_poses", "carried_frames", "sweep"]

Rates = tuple[Twist, Twist]  # the twist of a frame, and its acceleration


class MassSums(NamedTuple):
    """The sums over an element's masses, in its base frame. J is their Jacobian, f their wrench."""

    wrench: Wrench  # Σ f
    force: Float[Array, " k"]  # Σ Jᵀ f
    inertia: Inertia  # Σ I
    coupling: Float[Array, "6 k"]  # Σ I J
    mass: Float[Array, "k k"]  # Σ Jᵀ I J

    @staticmethod
    def massless(k: int) -> "MassSums":
        inertia = Inertia(jnp.zeros(()), jnp.zeros(3), jnp.zeros((3, 3)))
        return MassSums(jnp.zeros(6), jnp.zeros(k), inertia, jnp.zeros((6, k)), jnp.zeros((k, k)))


class SweptElement(NamedTuple):
    """One element in one state. Everything is expressed in the element's base frame."""

    state: State  # its own coordinates
    rates: Rates  # the twist and the acceleration of its base
    end_rates: Rates  # the twist and the acceleration of its end frame
    end: Pose  # its end frame
    child: Pose  # the base of the next element
    jacobian: Float[Array, "6 k"]  # from its own q̇ to the twist of `end` and of `child`
    # A variable strain keeps the motions of its nodes, since its other sections start from those.
    nodes: Motion | None
    sums: MassSums

    def sliding_nodes(self) -> tuple[State, Motion]:
        """Of the run of a chain of sliding rods: its only element's state, and its nodes."""
        assert self.nodes is not None
        return take((self.state, self.nodes), 0)


class Sweep(NamedTuple):
    """A chain in one state. `elements` has an entry for each run, stacked over its elements."""

    chain: Chain
    state: State
    elements: list[SweptElement]
    mounts: tuple[Link | None, ...] = ()  # as in `Links`
    # It is minus gravity, in the world's axes. All accelerations in the sweep include it.
    world_acceleration: Vector | None = None

    @property
    def links(self) -> Links:
        return Links([Link(swept.child, swept.jacobian) for swept in self.elements], self.mounts)


def sweep(chain: Chain, state: State, gravity: bool = True) -> Sweep:
    """Carry twists and accelerations from the roots to the leaves.

    Gravity acts as an upward acceleration of the world, so it costs nothing.
    """
    world_acceleration = -chain.gravity if gravity else jnp.zeros(3)
    payloads = chain.masses

    def at_root(pose: Pose) -> Rates:
        return jnp.zeros(6), jnp.concatenate([jnp.zeros(3), world_acceleration @ pose.rotation])

    def move(element: Run, state: State) -> tuple[Motion, Pose]:
        """The motions of an element's nodes against its base, and the base of its child."""
        motions = element.shape.motions(state)
        return motions, last(motions).pose @ element.exit

    def propagate(carry: Rates, row: tuple[tuple[Motion, Pose], Restarts]) -> tuple:
        """From the rates of an element's base to those of the next one's."""
        ((motions, child), restart) = row
        twist, acceleration = restarted(carry, restart)
        base = chain.mask * twist, chain.mask * acceleration
        end = last(motions).carried(*base)
        return _in_child(child, end), (base, (end.twist, end.acceleration))

    def sum_masses(
        element: Run, state: State, segment: Array, moved: tuple, rates: tuple[Rates, Rates]
    ) -> SweptElement:
        motions, child = moved
        base, end_rates = rates
        sums = _sum_masses(element, state, segment, motions, base, payloads)
        end = last(motions)
        nodes = motions if isinstance(element.shape, VariableStrain | Sliding) else None
        return SweptElement(state, base, end_rates, end.pose, child, end.jacobian, nodes, sums)

    def visit(carry: Rates, row: tuple) -> tuple[Rates, SweptElement]:
        element, state, segment, restart = row
        moved = move(element, state)
        carry, rates = propagate(carry, (moved, restart))
        return carry, sum_masses(element, state, segment, moved, rates)

    states = [State(*parts) for parts in zip(*map(chain.split, state), strict=True)]
    carry, elements = at_root(chain.base), []
    links: list[Link | None] = [None] * len(chain.mounts.groups)
    at_mounts = {i: map_over(at_root, group.offset) for i, group in chain.mounts.on_run(WORLD)}
    for index, inputs in enumerate(zip(chain.runs, states, chain.segment_indices(), strict=True)):
        run, restart = inputs[0], restarts(chain, inputs[0], at_mounts)
        if isinstance(run.shape, Joint):
            # A rod fills the SIMD lanes with its nodes. Joints have none, so they run side by side,
            # and only the short recursion for the rates goes through them one after another.
            moved = map_over(lambda x: move(*x), inputs[:2])
            rates: tuple
            carry, rates = jax.lax.scan(propagate, carry, (moved, restart))
            swept = map_over(lambda x: sum_masses(*x), (*inputs, moved, rates))
        else:
            carry, swept = chain.scan(visit, carry, (*inputs, restart))
        elements.append(swept)
        for group_index, group in chain.mounts.on_run(index):
            frames = carried_frames(group, run, swept)
            links[group_index] = Link(frames.pose, frames.jacobian)
            at_mounts[group_index] = map_over(lambda frame: _in_child(frame.pose, frame), frames)
    return Sweep(chain, state, elements, tuple(links), world_acceleration)


def _sum_masses(
    element: Run,
    state: State,
    segment: Array,
    motions: Motion,
    base: Rates,
    payloads: Masses | None,
) -> MassSums:
    """Sum over one element's own masses, the payloads that it carries, and its armature."""
    k = len(state.q)
    sums = MassSums.massless(k)

    shape, added, moving = element.shape, element.armature, state
    terms_of_mass: Callable[[Motion, Inertia], MassSums] = _terms_of_mass
    if isinstance(shape, Sliding):
        is_feed = shape.bundle.modes.is_feed()
        moving = State(state.q, state.qd * ~is_feed, state.qdd * ~is_feed)
        terms_of_mass = functools.partial(_terms_of_fed_mass, is_feed, base[1])

    def of_node(node: tuple[Motion, Inertia]) -> MassSums:
        motion, inertia = node
        return terms_of_mass(motion.carried(*base), inertia)

    def of_payload(payload: tuple[Array, Array, Inertia]) -> MassSums:
        carrier, X, inertia = payload
        terms = lambda: of_node((shape.motion_at(moving, X), inertia))
        return jax.lax.cond(carrier == segment, terms, lambda: MassSums.massless(k))

    if isinstance(shape, Sliding):
        nodes = shape.motions(moving)._replace(pose=motions.pose, jacobian=motions.jacobian)
        exposed = exposed_masses(shape.bundle, moving, nodes)
        of_rods = lambda masses: jax.tree.map(lambda x: x.sum(0), jax.lax.map(of_node, masses))
        behind, inertias = jax.tree.map(
            lambda x: jax.lax.collapse(x, 0, 2), hidden_masses(shape.bundle, state)
        )
        hidden = (take((behind, inertias), i) for i in range(len(inertias.mass)))
        of_hidden = (_terms_of_mass(motion.carried(*base), inertia) for motion, inertia in hidden)
        sums = summed([sum_over_many(of_rods, exposed), *of_hidden])
        sums = sums._replace(mass=symmetric(sums.mass))
        added = armature(shape.bundle, state.q, exposed[1].mass.sum(axis=0))
    elif element.inertia is not None:
        count = len(element.inertia.mass)
        sums = sum_over(of_node, (jax.tree.map(lambda x: x[:count], motions), element.inertia))
    if payloads is not None and element.spans_segment and payloads.carriers & {*element.segments}:
        sums = add(sums, sum_over(of_payload, (payloads.segment, payloads.X, payloads.inertia)))
    if added is not None:
        mass = sums.mass + added * np.eye(k)
        sums = sums._replace(force=sums.force + added * state.qdd, mass=mass)
    return sums


def carried_frames(group: PlaceGroup, run: Run, swept: SweptElement) -> Motion:
    """The absolute motion of each frame of the group, in the base frame of its element."""
    shapes, carriers = group.pick((run.shape, swept._replace(nodes=None, sums=None)))  # type: ignore[arg-type]

    def frame(place: tuple) -> Motion:
        shape, carrier, offset, along = place
        if along is None:
            motion = Motion(shape.tip_pose(carrier.end), carrier.jacobian, *carrier.end_rates)
        elif isinstance(run.shape, Sliding):  # It is the only element, and its nodes are known.
            own, (state, nodes) = take(run.shape, 0), swept.sliding_nodes()
            station = own.station(state.q, along.X)
            motion = own.motion_of(state, nodes, station).carried(*take(swept.rates, 0))
        else:
            motion = shape.motion_at(carrier.state, along.X).carried(*carrier.rates)
        return motion._replace(pose=motion.pose @ offset)

    return map_over(frame, (shapes, carriers, group.offset, group.along))


def base_poses(sweep: Sweep) -> list[Pose]:
    """The base frame of each element in the world, by run."""
    return _base_poses(sweep.chain, sweep.links)


@filtered_jit  # so that a kernel computes them once, however many forces ask
def _base_poses(chain: Chain, links: Links) -> list[Pose]:
    at_root = lambda pose: chain.base @ pose
    across_link = lambda g, _, link: g @ link.pose
    return [bases for bases, _ in outward(chain, links, at_root, lambda _: None, across_link)]


def _in_child(child: Pose, motion: Motion) -> Rates:
    return child.twist_to_child(motion.twist), child.twist_to_child(motion.acceleration)


@jax.jit
def _terms_of_mass(motion: Motion, inertia: Inertia) -> MassSums:
    """What one mass adds to the sums. `inertia` is given in the frame that moves."""
    inertia, J = inertia.to_parent(motion.pose), motion.jacobian
    wrench, coupling = inertia.wrench(motion.twist, motion.acceleration), inertia @ J
    return MassSums(wrench, J.T @ wrench, inertia, coupling, symmetric(J.T @ coupling))


def _terms_of_fed_mass(
    is_feed: np.ndarray, against_gravity: Twist, motion: Motion, inertia: Inertia
) -> MassSums:
    """The same for a mass of sliding rods, of which the feeds feel only the weight."""
    terms = _terms_of_mass(motion._replace(jacobian=motion.jacobian * ~is_feed), inertia)
    inertia, J = terms.inertia, motion.jacobian * is_feed
    force = terms.force + (inertia @ against_gravity) @ J
    return terms._replace(force=force, coupling=terms.coupling + inertia @ J)
