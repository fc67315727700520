"""The fixed-step solver of SoRoMoX 0.5."""

from typing import Any, ClassVar, final

import diffrax
import equinox as eqx
from jaxtyping import Array, Float

from soromox.mechanics.interface import Host, has_body

__all__ = ["SemiImplicitEuler"]

StateVector = Float[Array, " state"]


@final
class SemiImplicitEuler(diffrax.AbstractSolver):
    """A first-order Diffrax solver for the state y = [q, q̇, auxiliary] of the robot `system`.

    A step of size h sets q̇₁ = q̇₀ + h q̈₀, and then q₁ = q₀ + h q̇₁. All further states take an
    explicit Euler step. There is no error estimate, so a rollout needs `solver_dt`.
    """

    _num_dofs: int = eqx.field(static=True)

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar = diffrax.LocalLinearInterpolation

    def __init__(self, system: Host) -> None:
        if not has_body(system):
            raise TypeError(f"`system` must be of type SoftRobot; got {type(system).__name__}.")
        self._num_dofs = system.num_dofs

    def order(self, terms: Any) -> int:
        return 1

    def init(self, terms: Any, t0: Any, t1: Any, y0: StateVector, args: Any) -> None:
        """Check the size of the state. The solver has no state of its own."""
        system_dofs = getattr(args, "n", self._num_dofs)  # A rollout's `args` know their robot.
        if system_dofs != self._num_dofs or len(y0) < 2 * self._num_dofs:
            raise ValueError(
                f"This `SemiImplicitEuler` was made for a robot of {self._num_dofs} coordinates, "
                "which is not the one being simulated. Pass `SemiImplicitEuler(robot)`."
            )

    def step(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: StateVector,
        args: Any,
        solver_state: None,
        made_jump: Any,
    ) -> tuple:
        n, h = self._num_dofs, terms.contr(t0, t1)
        explicit = y0 + terms.vf_prod(t0, y0, args, h)
        y1 = explicit.at[:n].set(y0[:n] + h * explicit[n : 2 * n])
        return y1, None, {"y0": y0, "y1": y1}, None, diffrax.RESULTS.successful

    def func(self, terms: Any, t0: Any, y0: StateVector, args: Any) -> StateVector:
        return terms.vf(t0, y0, args)
