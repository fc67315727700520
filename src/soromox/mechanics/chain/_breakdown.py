"""The configurations in which a chain no longer describes a real robot.

Rollouts and statics fail there, and do not go on to a result that only looks like one.

- Under the tension N = EA (λ − 1), turning a linear rod's sections against its backbone by a small
  angle θ changes the energy by ½ θ² λ (GA λ − N). That is negative from the stretch
  λ = EA / (EA − GA), which is 1.5 in rubber. The rod then collapses in shear, as no real one does.
- A linear rod resists a compression to no length with the finite force EA, and then turns inside
  out.
- Exponential coordinates are singular at a full turn, and a spring on them changes its sign there.
- The backbone of sliding rods has a fixed number of modes, and so can hold only so many bends.
"""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.mechanics.chain._chain import Chain, Run
from soromox.mechanics.chain._shapes import ConstantStrain, Joint, Rod, gauss_legendre
from soromox.mechanics.chain._spatial import Coordinates, Scalar
from soromox.mechanics.sliding._resolution import is_unresolved

__all__ = ["EXPLANATIONS", "Breakdown", "breakdown_at", "collapse_strain"]

Own = Float[Array, " k"]

# A collapsed rod keeps the very strain at which it gave way, so the check starts just before it.
_COLLAPSE_FRACTION = 0.98
# [rad]. A joint that is tilted by less than the missing half radian cannot pass a turn unnoticed.
_LARGEST_TURN = 2 * np.pi - 0.5


class Breakdown(enum.IntEnum):
    NONE = 0
    OVERSTRETCHED = 1
    CRUSHED = 2
    FULL_TURN = 3
    UNRESOLVED = 4


_RUBBER = "Use `robot.with_material(soromox.materials.NeoHookean())`."
EXPLANATIONS = {
    Breakdown.OVERSTRETCHED: (
        "A rod is stretched so far that a linear material collapses in shear, as no real one "
        f"does. In rubber that is 1.5 times its length. {_RUBBER}"
    ),
    Breakdown.CRUSHED: (
        f"A rod of a linear material is compressed to no length, and turns inside out. {_RUBBER}"
    ),
    Breakdown.FULL_TURN: (
        "A spherical, planar or free joint comes within half a radian of a full turn, where its "
        "coordinates are singular. It can go on only without springs, limits or a target, and "
        "under the default solver. To count whole turns, use a revolute joint."
    ),
    Breakdown.UNRESOLVED: (
        "The backbone bends more often or more sharply than the modes of this Concentric can "
        "follow. Build it with twice the `resolution`."
    ),
}


def collapse_strain(sections: Float[Array, "node 6"], rod: Rod) -> Scalar:
    """λ − 1 at which a linear rod with these section stiffnesses collapses; infinite if never."""
    EA, GA = sections[:, 3:4], sections[:, 4:]
    gives_way = (EA > GA) & jnp.any(rod.basis(gauss_legendre(2)[0][0])[4:] != 0, axis=1)
    return jnp.min(jnp.where(gives_way, GA / (EA - GA), np.inf))


def breakdown_at(chain: Chain, q: Coordinates, rewraps: bool = True) -> Int[Array, ""]:
    """The `Breakdown` at q. `rewraps` is whether the caller takes turns off where it may."""
    found = jnp.zeros((), np.int32)

    def note(kind: Breakdown, happens: Bool[Array, " count"]) -> Int[Array, ""]:
        return jnp.where(jnp.any(happens), np.int32(kind), found)

    if (shape := chain.sliding) is not None:
        return note(Breakdown.UNRESOLVED, is_unresolved(shape.bundle, q))
    for run, own in zip(chain.runs, chain.split(q), strict=True):
        if isinstance(run.shape, Joint) and own.shape[1] >= 3:
            is_rewrapped = (rewraps and run.shape.tumbles) & jnp.all(run.stiffness == 0, (1, 2))
            turns = jnp.einsum("eik,ek->ei", run.shape.screws[:, :3], own)
            is_far = jnp.sum(turns**2, axis=1) > _LARGEST_TURN**2
            found = note(Breakdown.FULL_TURN, is_far & ~is_rewrapped)
        elif run.collapse_strain is not None:
            is_overstretched, is_crushed = jax.lax.map(lambda x: _of_rod(*x), (run, own))
            found = note(Breakdown.OVERSTRETCHED, is_overstretched)
            found = note(Breakdown.CRUSHED, is_crushed)
    return found


def _of_rod(element: Run, q: Own) -> tuple[Bool[Array, ""], Bool[Array, ""]]:
    """Whether a piece of rod is overstretched at one of its nodes, and whether it is crushed."""
    rod = element.shape
    assert isinstance(rod, Rod) and element.collapse_strain is not None
    nodes = gauss_legendre(1 if isinstance(rod, ConstantStrain) else rod.num_nodes)[0]
    at_rest = jax.vmap(rod.reference_at)(nodes)[:, 3:]
    change = jax.vmap(lambda X: rod.basis(X)[3:] @ q)(nodes)
    is_overstretched = change[:, 0] > _COLLAPSE_FRACTION * element.collapse_strain
    is_crushed = jnp.sum((at_rest + change) * at_rest, axis=1) < 0
    return jnp.any(is_overstretched), jnp.any(is_crushed)
