"""Between a chain's coordinates and the motions and loads of its elements, in tables.

Such a table has a row for each element, counted through all the runs. The row of a motion is the
twist of the element's base and then the rates of its own coordinates. That of a load is the wrench
on its base and then the force on its own coordinates. Shorter rows are padded with zeros.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.chain._chain import Chain
from soromox.mechanics.chain._spatial import Coordinates, Twist
from soromox.mechanics.chain._sweep import Sweep
from soromox.mechanics.chain._walks import Link, outward
from soromox.mechanics.dynamics._articulated import Block
from soromox.mechanics.forces._forces import Blocks, Loading, placed

__all__ = [
    "ByElement",
    "ElementMatrices",
    "as_blocks",
    "as_loading",
    "first_elements",
    "motions_at",
    "motions_of",
    "own_width",
]

ByElement = Float[Array, "element width"]
ElementMatrices = Float[Array, "element width width"]  # each takes a motion to a load


def own_width(chain: Chain) -> int:
    """The most coordinates that an element has."""
    return max(len(run.coordinates[0]) for run in chain.runs)


def first_elements(chain: Chain) -> list[int]:
    """The row of each run's first element, and last the number of elements."""
    return np.cumsum([0, *(len(run.segments) for run in chain.runs)]).tolist()


def motions_of(sweep: Sweep) -> ByElement:
    """The motions of the elements in the state of the sweep."""
    return _table(sweep.chain, [(swept.rates[0], swept.state.qd) for swept in sweep.elements])


def motions_at(sweep: Sweep, qd: Coordinates) -> ByElement:
    """Their motions in the same pose, at other rates."""
    chain = sweep.chain

    def across_link(twist: Twist, own: Array, link: Link) -> Twist:
        return link.pose.twist_to_child(chain.mask * twist + link.jacobian @ own)

    at_root, own_rates = lambda _: jnp.zeros(6), lambda _, own: own
    return _table(
        chain, outward(chain, sweep.links, at_root, own_rates, across_link, chain.split(qd))
    )


def as_loading(chain: Chain, loads: ByElement) -> Loading:
    return Loading.of_elements(chain, [loads[rows, own] for rows, own in _places(chain)])


def as_blocks(chain: Chain, matrices: ElementMatrices) -> Blocks:
    return Blocks([Block(whole=matrices[rows, own, own]) for rows, own in _places(chain)])


def _places(chain: Chain) -> list[tuple[slice, slice]]:
    """The rows and the columns that each run has in a table."""
    firsts = first_elements(chain)
    return [
        (slice(*firsts[i : i + 2]), slice(6 + len(run.coordinates[0])))
        for i, run in enumerate(chain.runs)
    ]


def _table(chain: Chain, by_run: Sequence[tuple[Array, Array]]) -> ByElement:
    width = 6 + own_width(chain)
    return jnp.concatenate([placed(jnp.hstack(parts), 0, width) for parts in by_run])
