"""Sites in the world whose position or rotation is a function of time."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from soromox._base import checks
from soromox._base.params import copy_with
from soromox.environment.loads.interface import Samples
from soromox.environment.solids.interface import value_at
from soromox.geometry.interface import cross
from soromox.mechanics.interface import (
    Pose,
    Scalar,
    Site,
    Twist,
    Vector,
    as_rotation,
    is_moving,
    screw_motion,
)

__all__ = ["carrier_of", "check_path", "motion_at"]


def carrier_of(site: Site) -> Site:
    """The frame in which a site moves, or the site itself if it stands still."""
    return copy_with(site, position=None, rotation=None) if is_moving(site) else site


def check_path(site: Site) -> None:
    """Check a site's functions at t = 0, and all of its sampled rotation matrices."""
    if _has_sampled_matrices(site) and not checks.is_traced(site.rotation.u):
        for matrix in np.asarray(site.rotation.u):
            as_rotation(matrix)
    _standing_at(site, checks.as_float("t", 0.0))


def motion_at(site: Site, t: Scalar, has_rates: bool) -> tuple[Pose, Twist, Twist]:
    """The pose g of a site in the frame of its carrier, its twist ġ g⁻¹, and the rate of that.

    Only the site's own functions are differentiated. The second derivative of an even turn through
    the exponential is rounding noise, in whose changes of sign the solver would look for jumps.
    """
    tick = jnp.full_like(t, has_rates)
    with_rate = lambda t: jax.jvp(lambda t: _standing_at(site, t), (t,), (tick,))
    (now, rate), (_, acceleration) = jax.jvp(with_rate, (t,), (tick,))
    sites, zero = (now, rate, acceleration), jnp.zeros(3)
    p, pd, pdd = (zero if x.position is None else x.position for x in sites)
    R, omega, omega_rate = _turning(*(zero if x.rotation is None else x.rotation for x in sites))
    twist = jnp.concatenate([omega, pd - cross(omega, p)])
    twist_rate = jnp.concatenate([omega_rate, pdd - cross(omega_rate, p) - cross(omega, pd)])
    return Pose(R, p), twist, twist_rate


def _turning(rotation: Array, rate: Array, acceleration: Array) -> tuple[Array, Vector, Vector]:
    """R, ω and ω̇, from a rotation vector or a matrix, and two of its derivatives."""
    if rotation.ndim == 2:  # ω̂ is Ṙ Rᵀ, and its rate is the skew part of R̈ Rᵀ.
        axial = lambda A: (A - A.T)[[2, 0, 1], [1, 2, 0]] / 2
        return rotation, axial(rate @ rotation.T), axial(acceleration @ rotation.T)
    xi, xid, xidd = (jnp.pad(x, (0, 3)) for x in (rotation, rate, acceleration))
    motion = screw_motion(xi, jnp.zeros((6, 1)), xid, xidd, 1.0)
    return motion.pose.rotation, motion.twist[:3], motion.acceleration[:3]


def _standing_at(site: Site, t: Scalar) -> Site:
    """The fixed site that lies where this one does at the time t."""
    position, rotation = site.position, site.rotation
    if _has_sampled_matrices(site):
        rotation = value_at("rotation", rotation, t)  # It turns evenly, as an obstacle does.
    now = lambda given: given(t) if callable(given) else given
    return Site("world", position=now(position), rotation=now(rotation))


def _has_sampled_matrices(site: Site) -> bool:
    return isinstance(site.rotation, Samples) and site.rotation.u.shape[1:] == (3, 3)
