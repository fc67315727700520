"""The ends of two patches that are about to merge into one.

One patch has fewer Gauss points than two. Where friction or damping varies along them, the force
would therefore jump as the gap closes. So while the gap narrows, the first patch takes over more
and more of the second, and has all of it when they meet. That also hides how fast a gap closes at
the last: its width is the square root of its height, which has no derivative at zero.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from soromox.environment.contact._spans import Ends
from soromox.mechanics.interface import Scalar

__all__ = ["Triple", "merging_ends"]

# The gap over the first patch's length, plus the gap over the second's, below which they begin to
# merge. The gap is then about 4 % as high as the patches are deep.
_NARROW = 1.0

Triple = Float[Array, "3 2"]  # at both ends of the patch before, of this one, and of the next


def merging_ends(ends: Triple, depths: Triple, may_merge: Bool[Array, "2"]) -> tuple[Ends, Ends]:
    """The ends of the middle patch, and about the depths there.

    `may_merge` tells of each neighbour whether nothing but a gap parts it from that patch.
    """
    kept = jnp.stack([_kept(ends[k], ends[k + 1], may_merge[k]) for k in (0, 1)])
    # Its start moves to its own end, and its end to that of the next patch.
    moved = lambda x: kept * x[1] + (1 - kept) * x[1:, 1]
    return moved(ends), moved(depths)


def _kept(first: Ends, second: Ends, may_merge: Bool[Array, ""]) -> Scalar:
    """The fraction of its length that the second patch keeps."""
    gap, a, b = second[0] - first[1], first[1] - first[0], second[1] - second[0]
    is_narrow = may_merge & (gap * (a + b) < _NARROW * a * b)
    x = jnp.where(is_narrow, gap * (a + b) / jnp.where(is_narrow, _NARROW * a * b, 1.0), 1.0)
    return x**3 * (10 - 15 * x + 6 * x**2)
