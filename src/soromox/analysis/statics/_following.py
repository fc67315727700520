"""How the search for an input follows the robot from one equilibrium to the next.

Each iteration takes the robot toward its equilibrium under the present input, and finds how that
equilibrium depends on the input: with the imbalance r, ∂q/∂u = −(∂r/∂q)⁻¹ ∂r/∂u.

Most robots take just one step of the statics in an iteration. The same matrix ∂r/∂q then gives that
step, the derivative and the stability, and the input moves on before the robot has quite settled.
Loops, servos and contact need the whole search for an equilibrium.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from soromox._base.numerics import precision
from soromox.analysis.statics._winding import taken_up
from soromox.mechanics.interface import Breakdown, Coordinates, Limbs, Scalar, body_of, breakdown_at
from soromox.native.interface import map_over, product
from soromox.systems.statics.interface import (
    Balance,
    Channels,
    Path,
    Resting,
    Stiffness,
    Units,
    advanced_path,
    as_equilibrium,
    settle,
)

__all__ = ["Follower", "Response", "takes_single_steps"]


class Response(NamedTuple):
    """What one iteration has found."""

    u: Channels  # the input, in which slack may have been taken up
    q: Coordinates  # where the derivative was taken
    path: Path  # after the step. Its q is nearer to the equilibrium, by `path.last`.
    by_input: Float[Array, "channels dof"]  # ∂q/∂u
    # δuᵀ motion δu is the square of how far δu moves the body, as in `Units.size`.
    motion: Float[Array, "channels channels"]
    # The least pivot of ∂r/∂q, in units of the body's own stiffness. Only single steps find it.
    least_pivot: Scalar


def takes_single_steps(balance: Balance) -> bool:
    model = balance.model
    return not (model.constraints or model.has_contact)


class Follower:
    def __init__(self, balance: Balance) -> None:
        robot, model = balance.robot, balance.model
        units = Units.of(model.chain, body_of(robot).size, Limbs.whole(robot.num_dofs))
        self.resting, self.takes_single_steps = (
            Resting(balance, model, units),
            takes_single_steps(balance),
        )

    def iterate(self, u: Channels, path: Path) -> Response:
        return self._step(u, path) if self.takes_single_steps else self._settle(u, path)

    def is_within_model(self, q: Coordinates) -> Bool[Array, ""]:
        return breakdown_at(self.resting.model.chain, q) == Breakdown.NONE

    def _under(self, u: Channels) -> Resting:
        return self.resting._replace(balance=self.resting.balance._replace(u=u))

    def _step(self, u: Channels, path: Path) -> Response:
        resting, units, q, no = self._under(u), self.resting.units, path.q, jnp.array(False)
        unknown = jnp.zeros((len(q), len(q)))
        local = resting.tangent(q, resting.forces(q)[0], None, unknown, no, no)
        stiffness = Stiffness.of(local.stiffness, None)

        def respond(change: Channels) -> tuple[Coordinates, Coordinates, Scalar]:
            force = jax.jvp(lambda u: self._under(u).forces(q)[0], (u,), (change,))[1]
            # The shift keeps neutral directions finite, and counts them as stable.
            x, pivots, _ = stiffness.solve(units.limbs, precision(1 / 2), -units.force(force))
            return x, units.change(x), pivots.min()

        xs, by_input, least_pivots = map_over(respond, jnp.eye(len(u)))
        path = advanced_path(units, local, path)
        return Response(u, q, path, by_input, self._motion(xs), least_pivots[0])

    def _settle(self, u: Channels, path: Path) -> Response:
        balance = self.resting.balance
        q, is_found = settle(balance._replace(u=u), path.q, path.withheld == np.inf)
        u = taken_up(balance.robot, u, q)
        by_input = jax.jacfwd(lambda u: as_equilibrium(balance._replace(u=u), q))(u).T
        xs = map_over(lambda dq: solve_triangular(self.resting.units.basis[0], dq), by_input)
        path = Path.start(q, jnp.array(False))._replace(is_newton=is_found, stuck=~is_found)
        return Response(u, q, path, by_input, self._motion(xs), jnp.ones(()))

    def _motion(self, xs: Float[Array, "channels dof"]) -> Float[Array, "channels channels"]:
        return product(product(xs, self.resting.units.motion[0]), xs.T)
