"""The rows of a slow sequence, one leg after another."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.analysis.statics._statics import Equilibrium
from soromox.analysis.statics.friction._derivatives import to_end_of
from soromox.analysis.statics.friction._increment import Metric
from soromox.analysis.statics.friction._legs import Leg, Pace
from soromox.native.interface import frozen
from soromox.systems.statics.interface import Balance, Memory

__all__ = ["follow_with_friction"]

# So often at least are the functions of time looked at, which may go and return between two rows.
_LEAST_LOOKS = 32


def follow_with_friction(
    balance: Balance, start: Memory, us: Float[Array, "row channels"], ts: Float[Array, " row"]
) -> Equilibrium:
    """No row after one that has failed is `converged`, since its history is lost."""
    metric = Metric.of(frozen(balance))
    earlier = lambda rows: jnp.concatenate([rows[:1], rows[:-1]])
    of_inputs, of_time = frozen((us - earlier(us), ts - earlier(ts)))
    # Only where the inputs rest does the time tell how far the robot will move.
    changes = jnp.column_stack([of_inputs, jnp.where(of_inputs.any(axis=1), 0.0, of_time)])
    longest_time = frozen(ts[-1] - ts[0]) / _LEAST_LOOKS

    def to_row(carry: tuple[Memory, Pace], row: tuple) -> tuple[tuple[Memory, Pace], Equilibrium]:
        (old, pace), (u, t, u_before, t_before, change, change_before, is_first) = carry, row
        longest = jnp.where(t > t_before, longest_time / frozen(t - t_before), 1.0)
        leg = Leg(balance._replace(u=u, t=t), u_before, t_before, longest, is_first)
        new, pace = to_end_of(leg, old, metric, pace.turned(change_before, change))
        # What sticks slips a little in each increment. If nothing changes, only derivatives do.
        repeats = ~is_first & ~change.any()
        kept = lambda old, new: jnp.where(repeats, frozen(old) + (new - frozen(new)), new)
        new, found = jax.tree.map(kept, old, new), ~pace.is_lost
        return (new, pace), Equilibrium(new.q, found, pace.rest.residual, found)

    rows = us, ts, earlier(us), earlier(ts), changes, earlier(changes), np.arange(len(us)) == 0
    return jax.lax.scan(to_row, (start, Pace.first(balance, metric)), rows)[1]
