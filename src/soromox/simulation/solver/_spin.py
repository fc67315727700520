"""Keep the angular velocity of a tumbling joint through a step of low order.

A joint's rotation vector κ has the angular velocity ω = T(κ) κ̇. Even a steady ω takes κ along a
curve, unless the two are parallel. A step cuts that curve short, on the same side in every turn, so
its errors pile up into a spin that no torque has given.

The angular acceleration α = T κ̈ + Ṫ κ̇ of each stage has no such error. So the end of a step gets

    κ̇ = T⁻¹ (ω₀ + h Σ bᵢ αᵢ),

with the weights bᵢ of the method. That keeps its order, and is exact for a steady spin.
"""

import jax
from jaxtyping import Array, Float

from soromox.geometry.interface import cross, stumpff
from soromox.mechanics.interface import Chain, Coordinates, Joint, Run, State, Vector, tumbles
from soromox.native.interface import map_over

__all__ = ["rates_with_true_spin"]


def rates_with_true_spin(
    chain: Chain, states: State, weights: Float[Array, " stages"]
) -> Coordinates:
    """q̇ at a step's end. `states` are stacked: its start, its stages and that end.

    The `weights` are the h bᵢ.
    """

    def of_joint(item: tuple[Run, State]) -> Float[Array, " k"]:
        joint, own = item
        assert isinstance(joint.shape, Joint)
        axes = joint.shape.screws[:3]
        kappa, kappad, kappadd = ((axes @ x).T for x in own)
        omega, alpha = map_over(_turning, (kappa[:-1], kappad[:-1], kappadd[:-1]))
        true_rate = _rate_of_rotation_vector(kappa[-1], omega[0] + weights @ alpha[1:])
        return own.qd[:, -1] + (true_rate - kappad[-1]) @ axes

    by_run = map(State, *(chain.split(x.T) for x in states))
    return chain.join(
        [
            map_over(of_joint, (run, own)) if tumbles(run) else own.qd[..., -1]
            for run, own in zip(chain.runs, by_run, strict=True)
        ]
    )


def _turning(state: tuple[Vector, Vector, Vector]) -> tuple[Vector, Vector]:
    """ω and α, from κ, κ̇ and κ̈."""
    kappa, kappad, kappadd = state

    def angular_velocity(kappa: Vector, kappad: Vector) -> Vector:
        c, swing = stumpff(kappa @ kappa), cross(kappa, kappad)
        return kappad + c[2] * swing + c[3] * cross(kappa, swing)

    return jax.jvp(angular_velocity, (kappa, kappad), (kappad, kappadd))


def _rate_of_rotation_vector(kappa: Vector, omega: Vector) -> Vector:
    """T(κ)⁻¹ ω."""
    c, swing = stumpff(kappa @ kappa), cross(kappa, omega)
    return omega - swing / 2 + (c[3] / 2 - c[4]) / c[2] * cross(kappa, swing)
