"""The stiffness of a pose that an increment has reached, and whether the pose is stable."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.analysis.statics.friction._increment import Increment, Rows
from soromox.mechanics.interface import (
    ByElement,
    ContactPoint,
    Contacts,
    Coordinates,
    Scalar,
    as_loading,
    loads_of,
    motions_at,
    velocities_of,
)
from soromox.native.interface import (
    Put,
    for_each,
    frozen,
    map_entries,
    map_over,
    row,
    summed,
    times,
)
from soromox.systems.statics.interface import Matrix, Reactions, Stiffness

__all__ = ["Rest", "examine"]

# Of W. A stiffness that is less far below zero counts as neutral. That of a point which sticks is
# about 10⁹ W, and its rounding errors must not count.
_NEUTRAL = 1e-4


class Rest(NamedTuple):
    """What is known of a solution that has been accepted."""

    # The derivative of the imbalance by q, less the slopes of contact and the `abrupt_stiffness`.
    stiffness: Matrix
    multipliers: Rows
    residual: Scalar
    is_stable: Bool[Array, ""]  # whether it resists every small push, with the drag and all stuck
    # Whether Newton's matrix has a positive determinant. If not, the increment has passed a fork of
    # the path, as when a rod that is pushed over a floor should have turned aside.
    is_regular: Bool[Array, ""]


def examine(increment: Increment, change: Coordinates) -> Rest:
    metric, limbs = increment.metric, increment.metric.units.limbs

    def imbalance(change: Coordinates) -> tuple:
        forces, reactions = increment.forces(change, holds_pressures=True), None
        r = forces.imbalance
        if forces.held is not None:
            shut = forces.held.gaps._replace(value=0 * increment.opening)
            loads = metric.units.force(r + increment.resistance(change))
            reactions = frozen(Reactions.of(metric.units, shut, loads))
            r = forces.with_reactions(reactions.multipliers)
        return r, (forces.sweep, forces.contacts, reactions)

    r, of_geometry, (swept, contacts, reactions) = jax.linearize(imbalance, change, has_aux=True)

    slopes = [_slopes(x, increment.duration) for x in contacts]

    def columns(direction: Coordinates) -> Float[Array, "3 dof"]:
        motions = motions_at(swept, direction / increment.duration)
        loads = summed(
            [_resisting(*of_list, motions) for of_list in zip(contacts, slopes, strict=True)]
        )
        of_law = jax.lax.map(lambda x: as_loading(swept.chain, x).generalized_force(swept), loads)
        own = of_geometry(direction)
        return jnp.vstack([own, own + of_law])

    matrices = map_over(columns, jnp.eye(len(change))).transpose(1, 2, 0)
    in_x = jax.lax.map(metric.reduced, matrices)[:, None]

    def negative_pivots(H: Array) -> Array:
        found = Stiffness.of(H, reactions).solve(limbs, increment.drag + _NEUTRAL, 0 * r)
        return jnp.sum(found.pivots < 0)

    if_stuck, as_it_slides = jax.lax.map(negative_pivots, in_x[1:])
    # Other forces than conservative ones make pairs of negative pivots that mean nothing.
    is_conservative = Stiffness(in_x[0], None).is_nearly_symmetric(limbs)
    is_finite = jnp.isfinite(r.sum() + times(matrices[0], jnp.ones_like(r)).sum())
    abrupt = increment.abrupt_stiffness(change)
    return Rest(
        stiffness=matrices[0] if abrupt is None else map_entries(jnp.subtract, matrices[0], abrupt),
        multipliers=increment.opening if reactions is None else reactions.multipliers,
        residual=jnp.linalg.norm(r),
        is_stable=(jnp.where(is_conservative, if_stuck, if_stuck % 2) == 0) & is_finite,
        is_regular=as_it_slides % 2 == 0,
    )


def _slopes(contacts: Contacts, duration: Scalar) -> Float[Array, "patch 2 point 3 3"]:
    """The derivatives of the forces by the velocities: if all points stuck, and as they are."""
    law, none = contacts.law, np.zeros(3)

    def of_point(point: ContactPoint) -> Array:
        return point.linearized(law, duration, none, point.friction_ratio(law, none))[1]

    def of_patch(i: Array, _: None) -> tuple:
        points = row(contacts.points, i)
        both = points._replace(velocity=0 * points.velocity), points
        slopes = jnp.stack([jax.vmap(of_point)(x) for x in both])
        return None, Put(slopes, i, len(contacts.points.depth))

    return for_each(contacts.count, of_patch)[1]


def _resisting(
    contacts: Contacts, slopes: Array, motions: ByElement
) -> Float[Array, "2 element width"]:
    """The loads with which each of the two kinds of slopes resists these motions."""

    def of_patch(i: Array, _: None) -> tuple:
        forces = -jnp.matvec(row(slopes, i), summed(velocities_of(contacts, i, motions)))
        sides = len(contacts.elements)
        return None, [loads_of(contacts, i, [x] * sides, len(motions)) for x in forces]

    return jnp.stack(list(map(summed, for_each(contacts.count, of_patch)[1])))
