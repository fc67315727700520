"""One step of the input, from the linear model of the robot about an equilibrium.

With the misses m, the efforts e and the margins c, and with their derivatives J, E and C by the
input, the step δ minimises

    ½ ‖m + J δ‖² + ½ ε ‖e + E δ‖² + ½ δᵀ damping δ

within the bounds, subject to c + C δ ≥ 0. Limits that are broken need not allow any such step. They
are all mended by the same fraction, which is as large as possible (Powell 1978).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox._base.numerics import diagonal
from soromox.analysis.statics._goal import Measures
from soromox.analysis.statics._polytope import Minimum, Polytope, least_in_polytope
from soromox.mechanics.interface import Coordinates, Scalar
from soromox.native.interface import choose, map_over, product
from soromox.systems.interface import Bounds
from soromox.systems.statics.interface import Channels

__all__ = ["LinearModel", "Step", "step_from"]

# The cost of a broken limit, for each unit of the motion that would mend it. A miss pulls with at
# most its size times a ratio of levers, so no target outweighs this.
_MENDING = 100.0
_LONGEST_WINDING = 2.0  # [rad], about; an input's other steps turn the body by at most half of that


class LinearModel(NamedTuple):
    """An equilibrium, and the derivatives there. `Response` explains the fields that it shares."""

    u: Channels
    q: Coordinates
    measures: Measures
    slopes: Measures
    by_input: Float[Array, "channels dof"]
    motion: Float[Array, "channels channels"]
    least_pivot: Scalar
    correction: Scalar  # the size of the last step of the statics. Its square is about the error.

    def after(self, change: Channels) -> Measures:
        return jax.tree.map(lambda x, slope: x + change @ slope, self.measures, self.slopes)

    @property
    def motion_per_input(self) -> Channels:
        return jnp.sqrt(jnp.abs(diagonal(self.motion)))


class Step(NamedTuple):
    change: Channels
    minimum: Minimum  # with a `side` only where an input ends on its bound
    is_whole: Bool[Array, ""]  # whether it has wound in all that was pending


def step_from(
    model: LinearModel,
    bounds: Bounds,
    penalty: Scalar,
    damping: Float[Array, "channels channels"],
    curvature: Scalar,
    winding: tuple[Bool[Array, ""], Channels, Bool[np.ndarray, " channels"]] | None,
) -> Step:
    """The step for ε = `penalty`. If `winding` is on, it is that of `_winding_problem` instead.

    The `curvature` multiplies the term ½ ε ‖E δ‖², to allow for what the linear model leaves out.
    """
    (misses, efforts, margins), (J, E, C) = model.measures, model.slopes
    rows = jnp.hstack([J, jnp.sqrt(curvature * penalty) * E])
    H = product(rows, rows.T) + damping
    g = J @ misses + penalty * E @ efforts
    reach = _LONGEST_WINDING / 2 / model.motion_per_input
    room = bounds.lower - model.u, bounds.upper - model.u
    lower, upper = jnp.maximum(room[0], -reach), jnp.minimum(room[1], reach)
    is_whole, count = jnp.array(True), len(g)
    if winding is not None:
        is_on, wanted, is_wound = winding
        pending = jnp.where(is_wound, wanted - model.u, 0.0)
        is_whole = jnp.all(pending <= 2 * reach)
        own = _winding_problem(model, jnp.minimum(pending, 2 * reach), room[1], is_wound)
        H, g, lower, upper = choose(is_on, own, (H, g, lower, upper))
        margins = jnp.where(is_on, np.inf, margins)
    polytope = Polytope(lower, upper, C.T, margins)
    if len(margins):
        H, g, polytope = _with_mending(H, g, polytope, model.motion_per_input)
    x, side, held, multipliers = least_in_polytope(H, g, polytope)
    is_on_bound = jnp.where(side[:count] < 0, lower == room[0], upper == room[1])
    side = jnp.where(is_on_bound & (diagonal(H)[:count] > 0), side[:count], 0.0)
    return Step(x[:count], Minimum(x[:count], side, held, multipliers), is_whole)


def _winding_problem(
    model: LinearModel, pending: Channels, room: Channels, is_wound: Bool[np.ndarray, " channels"]
) -> tuple[Array, Channels, Channels, Channels]:
    """H, g and the bounds of the step in which the winches take in what is `pending`.

    A tendon that would go slack is taken in further, until it is just taut. So each has either
    δ = pending or no tension. Those are the conditions for a minimum, if the gradient is e + E δ.
    """
    tensions = jnp.where(is_wound, model.measures.efforts, 0.0)
    E = jnp.where(is_wound[:, None] & is_wound, model.slopes.efforts.T, 0.0)
    return E, tensions, pending, jnp.where(is_wound, room, 0.0)


def _with_mending(
    H: Array, g: Channels, polytope: Polytope, motion_per_input: Channels
) -> tuple[Array, Array, Polytope]:
    """With one more unknown: the fraction by which the broken limits are mended."""
    per_motion = jnp.where(motion_per_input > 0, 1 / motion_per_input, 0.0)

    def of_limit(limit: tuple[Channels, Scalar]) -> tuple[Array, Scalar, Scalar]:
        normal, margin = limit
        rate = jnp.linalg.norm(normal * per_motion)
        shortfall = jnp.where(rate > 0, jnp.maximum(-margin, 0.0), 0.0)
        motion = jnp.where(rate > 0, shortfall / rate, 0.0)
        return jnp.append(normal, -shortfall), jnp.maximum(margin, 0.0), motion

    normals, margins, motions = map_over(of_limit, (polytope.normals, polytope.margins))
    cost = _MENDING * jnp.minimum(motions.max(), 1.0)
    H = jnp.pad(H, (0, 1)).at[-1, -1].set(cost / 2)
    lower, upper = jnp.append(polytope.lower, 0.0), jnp.append(polytope.upper, 1.0)
    return H, jnp.append(g, -cost), Polytope(lower, upper, normals, margins)
