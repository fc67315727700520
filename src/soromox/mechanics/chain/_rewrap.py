"""Keep the exponential coordinates of a tumbling joint away from their singularity at 2π."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.chain._chain import Chain, Run
from soromox.mechanics.chain._shapes import Joint
from soromox.mechanics.chain._spatial import Coordinates, Scalar
from soromox.native.interface import frozen

__all__ = ["rewrapped", "tumbles", "turning_rate"]

Own = Float[Array, " k"]


def tumbles(run: Run) -> bool:
    """Whether the run's joints turn in exponential coordinates, and may turn without end."""
    return isinstance(run.shape, Joint) and run.shape.tumbles


def turning_rate(chain: Chain, qd: Coordinates) -> Scalar:
    """How fast the rotation vector of any tumbling joint changes, at most [rad/s]."""
    of_joint = lambda joint, qd: jnp.linalg.norm(joint.shape.screws[:3] @ qd)
    if not any(map(tumbles, chain.runs)):
        return jnp.zeros((), qd.dtype)
    by_run = zip(chain.runs, chain.split(qd), strict=True)
    return jnp.concatenate([jax.vmap(of_joint)(run, x) for run, x in by_run if tumbles(run)]).max()


def rewrapped(
    chain: Chain, q: Coordinates, qd: Coordinates, toward: Coordinates
) -> tuple[Coordinates, Coordinates]:
    """The same pose and motion, with a turn taken off each joint that then comes nearer `toward`.

    Toward zero, those are the joints past half a turn. A joint with a spring keeps its turns, since
    the spring counts them.
    """

    def of_joint(joint: Run, q: Own, qd: Own, toward: Own) -> tuple[Own, Own]:
        return jax.jvp(lambda q: _less_one_turn(joint, q, toward), (q,), (qd,))

    if not any(map(tumbles, chain.runs)):
        return q, qd
    by_run = zip(chain.runs, *map(chain.split, (q, qd, toward)), strict=True)
    parts = [jax.vmap(of_joint)(run, *own) if tumbles(run) else own[:2] for run, *own in by_run]
    return chain.join([q for q, _ in parts]), chain.join([qd for _, qd in parts])


def _less_one_turn(joint: Run, q: Own, toward: Own) -> Own:
    """Other coordinates of the same pose, if the joint is more than half a turn past `toward`.

    With the screw S q = (κ, ν), κ and the part of ν across κ are multiplied by 1 − 2π/|κ|. The
    translation of a joint that floats does not depend on its rotation, and stays.
    """
    assert isinstance(joint.shape, Joint)
    S = joint.shape.screws
    kappa, nu = jnp.split(S @ q, 2)
    excess = kappa @ (kappa - S[:3] @ toward)  # |κ| times the angle by which κ exceeds its goal
    wraps = (excess > np.pi * jnp.linalg.norm(frozen(kappa))) & jnp.all(joint.stiffness == 0)
    square = jnp.where(wraps, kappa @ kappa, 1.0)
    across = 0 * nu if joint.shape.floats else nu - kappa * (kappa @ nu / square)
    turn = jnp.where(wraps, 2 * np.pi / jnp.sqrt(square), 0.0)
    return q - turn * (jnp.concatenate([kappa, across]) @ S)
