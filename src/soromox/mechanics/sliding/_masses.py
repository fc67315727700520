"""The masses of sliding rods, and how each of them moves.

Each rod has a mass at every node of the backbone, with the weights of Simpson's rule over the
cells. What lies behind the port is two more masses, at the Gauss points of its twist.

The feeding is taken to be slow: the masses have the velocities and the accelerations that they
would have if the feeds stood still. Only their Jacobians include the feeds, which gravity needs.
The derivative of the shape by a feed jumps whenever a tip passes a border. Inertial forces with
that derivative would jump too, and the derivatives of a rollout would miss those jumps.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.chain._shapes import Motion, State, gauss_legendre
from soromox.mechanics.chain._spatial import Coordinates, Inertia, Pose
from soromox.mechanics.sliding._bundle import Bundle, ByRod
from soromox.mechanics.sliding._mesh import FeedSlopes, Mesh, Span
from soromox.mechanics.sliding._nearby import Local, MovingSpan, Nearby, moving_mesh
from soromox.mechanics.sliding._strains import Strains, backbone_strain
from soromox.native.interface import map_over

__all__ = ["armature", "exposed_masses", "hidden_masses"]

_SIMPSON = (1 / 6, 4 / 6, 1 / 6)
# A step mode can be nearly a sum of polynomials, and then moves no mass of its own. This fraction
# of the exposed part's moment of inertia keeps M regular. The highest polynomial has about 1e-7.
_ARMATURE = 1e-10
# A rod that is barely exposed has fewer nodes than modes of twist, and one that is all exposed has
# no mass behind the port. So each twist coordinate gets this fraction of its usual inertia.
_TWIST_ARMATURE = 1e-4


def exposed_masses(bundle: Bundle, state: State, nodes: Motion) -> tuple[Motion, Inertia]:
    """With the leading axes (node, rod). The feeds must stand still in `state` and `nodes`."""
    exposed = bundle.modes.split(state.q).exposed
    (extents, spans), rods = moving_mesh(bundle, exposed), np.arange(len(exposed))

    def of_node(node: tuple[Motion, FeedSlopes]) -> Motion:
        motion, span = node
        moving, s = MovingSpan(bundle, extents, span), span.value.end
        strain = backbone_strain(moving.near(state.q).strains(s).curvature)
        axes = motion.pose.twist_to_parent(jnp.column_stack([strain, np.eye(6)[0]]))

        def slides_and_angles(near: Nearby) -> Local:
            """Of the material of each rod, against the node."""
            materials = s + near.feeds
            strains = near.strains(materials)
            by_angles = strains.through_angles(jnp.asarray(np.eye(len(rods)))).joined()
            value = jnp.concatenate([materials - near.span.end, strains.angles])
            return Local(value, jnp.vstack([jnp.zeros_like(by_angles), by_angles]))

        jacobian = moving.jacobian(slides_and_angles, state.q).jacobian
        rates = jacobian, jacobian @ state.qd, jacobian @ state.qdd

        def of_rod(index: int) -> Motion:
            own = (axes @ x[index :: len(rods)] for x in rates)
            return motion.followed_by(Motion(motion.pose, *own))

        return jax.tree.map(lambda *x: jnp.stack(x), *map(of_rod, rods.tolist()))

    motions = map_over(of_node, (nodes, spans))
    return motions, _round(*_lumped(bundle, state.q, Mesh(extents.value, spans.value)))


def _lumped(bundle: Bundle, q: Coordinates, halves: Mesh) -> Float[Array, "2 node rod"]:
    """The mass at each node, and its moment of inertia about a diameter."""
    parts, spans = bundle.modes.split(q), halves.cells

    def of_cell(cell: Span) -> Float[Array, "3 2 rod"]:
        def at(X: float, weight: float) -> Array:
            s = cell.start + X * (cell.end - cell.start)
            strains = Strains.at(bundle, parts, halves.extents, cell.segments, s)
            densities = jnp.stack([strains.sections.mass, strains.sections.rotary_inertia])
            return jnp.where(strains.is_there, weight * (cell.end - cell.start) * densities, 0.0)

        return jnp.stack(list(map(at, (0.0, 0.5, 1.0), _SIMPSON)))

    terms = map_over(of_cell, Span(spans.start[::2], spans.end[1::2], spans.segments[::2]))
    at_ends = terms[:, 2] + jnp.pad(terms[1:, 0], ((0, 1), (0, 0), (0, 0)))
    return jax.lax.collapse(jnp.stack([terms[:, 1], at_ends], axis=1), 0, 2).swapaxes(0, 1)


def hidden_masses(bundle: Bundle, state: State) -> tuple[Motion, Inertia]:
    """With the leading axes (2, rod)."""
    exposed, fractions = bundle.modes.split(state.q).exposed, gauss_legendre(2)[0]
    slots = bundle.modes.split(np.arange(len(state.q)))  # type: ignore[arg-type]
    unit = np.eye(len(state.q))

    def of_rod(index: int) -> tuple[Motion, Inertia]:
        mass, moment, polar = bundle.tubes[index].mass_beyond(exposed[index]) / 2
        J = np.zeros((2, 6, len(state.q)))
        J[:, 0] = unit[slots.turns[index]] + np.outer(fractions, unit[slots.twists[index, 0]])
        J[:, 3] = unit[slots.exposed[index]]
        # They neither swing nor tilt, so only the inertia about x counts.
        inertia = Inertia(mass, -moment * np.eye(3)[0], polar * np.diag([1.0, 0, 0]))
        twice = jax.tree.map(lambda x: jnp.stack([x, x]), inertia)
        rates = (jnp.matmul(J, x) for x in (state.qd, state.qdd))
        return Motion(Pose.shift(np.zeros((2, 3))), jnp.asarray(J), *rates), twice

    return jax.tree.map(lambda *x: jnp.stack(x, axis=1), *map(of_rod, range(len(exposed))))


def armature(bundle: Bundle, q: Coordinates, masses: ByRod) -> Coordinates:
    """What is added to the diagonal of M. Each feed gets the exposed mass of its rod."""
    parts, modes = bundle.modes.split(jnp.zeros_like(q)), bundle.modes
    extents = moving_mesh(bundle, modes.split(q).exposed)[0].value
    radius = bundle.tubes[0].sections.radius[-1, -1]
    is_step = np.arange(len(parts.bends))[:, None] >= modes.moments
    added = _ARMATURE * masses.sum() * (extents.length**2 + radius**2) * is_step
    rotary = jnp.stack([tube.sections.rotary_inertia[-1, -1] for tube in bundle.tubes])
    angles = modes.split(bundle.angle_per_unit()).twists
    of_twists = _TWIST_ARMATURE * (2 * rotary * extents.exposed)[:, None] * angles**2
    return parts._replace(exposed=masses, twists=of_twists, bends=parts.bends + added).joined()


def _round(mass: Array, rotary: Array) -> Inertia:
    return Inertia.of_sections(jnp.stack([2 * rotary, rotary, rotary, mass, mass, mass], axis=-1))
