"""Sites in the world whose position or rotation is a function of time."""

import jax
import jax.numpy as jnp
import numpy as np

from soromox import _checks
from soromox._params import copy_with
from soromox.environment._samples import Samples
from soromox.environment.solids._obstacle_fields import value_at
from soromox.geometry._screw import cross
from soromox.mechanics._site import Site, as_rotation, is_moving, offsets_of
from soromox.mechanics._spatial import Pose, Scalar, Twist
from soromox.native._trees import take

__all__ = ["carrier_of", "check_path", "motion_at", "pose_at"]


def carrier_of(site: Site) -> Site:
    """The frame in which a site moves, or the site itself if it stands still."""
    return copy_with(site, position=None, rotation=None) if is_moving(site) else site


def check_path(site: Site) -> None:
    """Check a site's functions at t = 0, and all of its sampled rotation matrices."""
    if _has_sampled_matrices(site) and not _checks.is_traced(site.rotation.u):
        for matrix in np.asarray(site.rotation.u):
            as_rotation(matrix)
    _standing_at(site, _checks.as_float("t", 0.0))


def pose_at(site: Site, t: Scalar) -> Pose:
    """The pose g of a site in the frame of its carrier."""
    return take(offsets_of([_standing_at(site, t)]), 0)


def motion_at(site: Site, t: Scalar) -> tuple[Pose, Twist, Twist]:
    """That pose, its twist ġ g⁻¹, and the rate of that twist."""
    tick = jnp.ones_like(t)

    def pose_and_twist(t: Scalar) -> tuple[Pose, Twist]:
        pose, rate = jax.jvp(lambda t: pose_at(site, t), (t,), (tick,))
        omega = (rate.rotation @ pose.rotation.T)[[2, 0, 1], [1, 2, 0]]
        return pose, jnp.concatenate([omega, rate.position - cross(omega, pose.position)])

    (pose, twist), (_, acceleration) = jax.jvp(pose_and_twist, (t,), (tick,))
    return pose, twist, acceleration


def _standing_at(site: Site, t: Scalar) -> Site:
    """The fixed site that lies where this one does at the time t."""
    position, rotation = site.position, site.rotation
    if _has_sampled_matrices(site):
        rotation = value_at("rotation", rotation, t)  # It turns evenly, as an obstacle does.
    now = lambda given: given(t) if callable(given) else given
    return Site("world", position=now(position), rotation=now(rotation))


def _has_sampled_matrices(site: Site) -> bool:
    return isinstance(site.rotation, Samples) and site.rotation.u.shape[1:] == (3, 3)
