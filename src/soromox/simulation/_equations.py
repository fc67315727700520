"""A system's equations in residual form, and the matrix with which Newton's method solves them.

The state is y = [q, v, z]: n second-order coordinates, their rates, and first-order states.
The unknowns are x = [v̇, ż].
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from soromox.mechanics import _articulated, _dynamics, _springs
from soromox.mechanics._forward_dynamics import acceleration
from soromox.mechanics._shapes import State
from soromox.mechanics._spatial import Coordinates, Scalar
from soromox.native._fuse import Closure, fuse
from soromox.native._loops import map_over

__all__ = ["Equations", "Linearized", "StateVector", "Unknowns"]

StateVector = Float[Array, " state"]
Unknowns = Float[Array, " unknowns"]

_SPEED_SHARE = 0.01  # of a force's linear range, that Newton's method may leave as an error


class _Dense(NamedTuple):
    lu: Float[Array, "unknowns unknowns"]
    order: Array
    longest_step: Scalar
    sharpness: Unknowns  # the least weights of Newton's errors


class Linearized(NamedTuple):
    """A stiff force that knows its own derivative, which is far cheaper than differentiating it."""

    force: Closure  # of (t, q, v)
    # Of (t, q, v, gh): ∂force/∂v + gh ∂force/∂q or its stiff part; the longest safe step; and
    # the change of the body's speed [m/s] over which the force is about linear.
    linearize: Closure


class Equations(eqx.Module):
    """M v̇ + C v + G + τ_el + D v = force and ż = rate, with force, rate = `applied(t, y, held)`.

    `robot` has the chain, or is None if there are no second-order coordinates. `held` is whatever
    stays constant during a call of the solver.
    """

    robot: Any
    applied: Closure
    held: PyTree
    # Whether `applied` changes so fast with y that Newton's method must know its derivative.
    reacts: bool = eqx.field(static=True)
    linearized: tuple[Linearized, ...] = ()  # further forces

    @property
    def is_stiff(self) -> bool:
        return self.reacts or bool(self.linearized)

    @property
    def n(self) -> int:
        return 0 if self.robot is None else self.robot.num_dofs

    @fuse
    def vector_field(self, t: Scalar, y: StateVector) -> StateVector:
        force, rate = self._unbalanced(t, y)
        if self.robot is None:
            return rate
        q, v = y[: self.n], y[self.n : 2 * self.n]
        return jnp.concatenate([v, acceleration(self.robot._chain(), q, v, force), rate])

    def implicit_rate(self, base: StateVector, gh: Scalar, x: Unknowns) -> StateVector:
        """The ẏ that has the unknowns x at the point y = base + gh ẏ."""
        return jnp.concatenate([base[self.n : 2 * self.n] + gh * x[: self.n], x])

    @fuse
    def residual(self, t: Scalar, base: StateVector, gh: Scalar, x: Unknowns) -> Unknowns:
        n, y = self.n, base + gh * self.implicit_rate(base, gh, x)
        force, rate = self._unbalanced(t, y)
        if self.robot is not None:
            chain = self.robot._chain()
            force -= _dynamics.inverse_dynamics(
                chain, _dynamics.sweep(chain, State(y[:n], y[n : 2 * n], x[:n]))
            )
        return jnp.concatenate([-force, x[n:] - rate])

    @fuse
    def factorize(self, t: Scalar, y: StateVector, gh: Scalar) -> PyTree:
        """M + gh D + gh² K, which is the stiff part of the residual's derivative by x."""
        if self.robot is not None:
            chain = self.robot._chain()
            swept = _dynamics.sweep(chain, State.at_rest(y[: self.n]))
            if (
                not self.is_stiff
                and chain.coupled_stiffness is None
                and chain.coupled_damping is None
            ):
                blocks = [gh * run.damping + gh**2 * run.stiffness for run in chain.runs]
                return _articulated.factorize(chain, swept, blocks)

        def column(e: Unknowns) -> Unknowns:
            change = gh * self.implicit_rate(jnp.zeros_like(y), gh, e)
            force, rate = jax.jvp(lambda y: self._differentiated(t, y), (y,), (change,))[1]
            return jnp.concatenate([-force, e[self.n :] - rate])

        matrix, longest = map_over(column, jnp.eye(len(y) - self.n)).T, jnp.full_like(gh, jnp.inf)
        sharpness = jnp.zeros(len(matrix))
        if self.robot is not None:
            q, v, known = y[: self.n], y[self.n : 2 * self.n], _dynamics.mass_matrix(chain, swept)
            for load in self.linearized:
                slope, limit, speed = load.linearize(t, q, v, gh)
                known, longest = known - gh * slope, jnp.minimum(longest, limit)
                reach = _dynamics.reach(chain, swept)
                rounding = 50 * jnp.finfo(y.dtype).eps * jnp.linalg.norm(reach * v)
                sharpness = sharpness.at[: self.n].max(
                    gh * reach / (_SPEED_SHARE * speed + rounding)
                )
            matrix += jnp.pad(known, (0, len(matrix) - self.n))
        # A kink such as |z|ⁿ at zero has no finite slope; Newton's method does without it.
        lu, _, order = jax.lax.linalg.lu(
            jnp.where(jnp.isfinite(matrix), matrix, jnp.eye(len(matrix)))
        )
        return _Dense(lu, order, longest, sharpness)

    def sharpened(self, factors: PyTree, weights: Unknowns) -> Unknowns:
        """In a short step, an error that moves nothing can still turn friction round."""
        return jnp.maximum(weights, factors.sharpness) if self.linearized else weights

    def allows(self, factors: PyTree, h: Scalar) -> Array:
        """False if the stages of so long a step could jump over a contact."""
        return h <= factors.longest_step if self.linearized else jnp.array(True)

    @fuse
    def solve(self, factors: PyTree, r: Unknowns, transposed: bool = False) -> Unknowns:
        if not isinstance(factors, _Dense):
            return _articulated.solve(self.robot._chain(), factors, r)

        def substitute(b: Unknowns, lower: bool) -> Unknowns:
            options = {"lower": lower, "unit_diagonal": lower, "transpose_a": transposed}
            return jax.lax.linalg.triangular_solve(
                factors.lu, b[:, None], left_side=True, **options
            )[:, 0]

        if transposed:
            return jnp.zeros_like(r).at[factors.order].set(substitute(substitute(r, False), True))
        return substitute(substitute(r[factors.order], True), False)

    @fuse
    def measures(self, y: StateVector) -> tuple[Coordinates, Scalar]:
        """The metres that the body moves per unit of each coordinate, and its length."""
        if self.robot is None:
            return jnp.zeros(0), jnp.ones(())
        chain = self.robot._chain()
        reach = _dynamics.reach(chain, _dynamics.sweep(chain, State.at_rest(y[: self.n])))
        length = jnp.sum(chain.segment_length)
        return reach, jnp.where(length > 0, length, 1.0)

    def _unbalanced(self, t: Scalar, y: StateVector) -> tuple[Coordinates, Array]:
        (force, rate), n = self._differentiated(t, y), self.n
        return sum((load.force(t, y[:n], y[n : 2 * n]) for load in self.linearized), force), rate

    def _differentiated(self, t: Scalar, y: StateVector) -> tuple[Coordinates, Array]:
        """All but the `linearized` forces."""
        force, rate = self.applied(t, y, self.held)
        if self.robot is not None:
            force -= _springs.restoring_force(
                self.robot._chain(), y[: self.n], y[self.n : 2 * self.n]
            )
        return force, rate
