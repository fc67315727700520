"""The constant strains that bring a rod nearest to given poses, when some strains are off.

Segment i moves by E_i = exp(ξ_i), and its end has the pose g_i = E_1 ⋯ E_i. The fit minimises

    ½ Σ |p_i − p̂_i|² + ¼ Σ ℓ_i² ‖R_i − R̂_i‖²

over the active entries of the twists ξ. For a small angle θ between R and R̂ the second term is
½ (ℓ θ)², so the lever ℓ turns an angle into a distance. All lengths here are fractions of the
rod's.

The minimum is found by Gauss–Newton steps and then Newton's, with Levenberg–Marquardt damping. The
chain of segments is a problem of optimal control, with the top three rows of g as its state. A
Riccati recursion therefore gives each step in linear time, and keeps its accuracy in single
precision, which a factorisation of the dense Hessian would not.
"""

import functools
from typing import NamedTuple

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from soromox._base.checks import as_finite, check_positive, is_traced
from soromox.geometry import se3
from soromox.geometry.interface import Screw
from soromox.mechanics.interface import Coordinates, Pose, Scalar, Twist
from soromox.native.interface import check_in_python
from soromox.systems.description._chains import scatter

__all__ = ["TOLERANCE", "Miss", "checked_shape", "nearest_twists"]

Twists = Float[Array, "segment 6"]
Transform = Float[Array, "4 4"]
Transforms = Float[Array, "segment 4 4"]

TOLERANCE = 0.02  # of the rod's length; the default bound on a miss
_LEVER = 0.1  # of the rod's length; at this lever, that bound allows an angle of 0.2 rad
_SHORTEST_LEVER = 0.01  # of the rod's length; a shorter one would bend a fine rod to follow noise
_MOST_ITERATIONS = 200  # A near shape takes under ten, but for a rod that has to buckle.
_NEAR = 0.01  # Newton's steps start once a step promises less than this fraction of the cost.
_LEAST_DAMPING = 1e-6  # It follows the first rejected step, and is small beside ℓ².


class Miss(NamedTuple):
    """How far the ends of the fitted segments are from their poses, at worst."""

    distance: Scalar  # [m]
    angle: Scalar  # [rad]
    size: Scalar  # the greater of the two, as a fraction of the length; NaN if the fit failed


def nearest_twists(
    poses: Transforms,
    rest: Twists,
    active: Bool[np.ndarray, "segment 6"],
    lengths: Float[Array, " segment"],
    offset: Transform | None = None,
    axis: int = 0,
) -> tuple[Twists, Miss]:
    """Each segment's twist ξL in the nearest shape.

    Args:
        poses: Those of the segments' ends, in the frame of the base.
        rest: The twists of the unloaded rod, which hold for the entries that are not `active`.
        offset: Leads from each end to the frame whose pose is given, if that is another.
        axis: The one along which the backbone runs.
    """
    length = lengths.sum()
    twist_unit = jnp.concatenate([np.ones(3), length * np.ones(3)])
    relative = lambda g: g.at[..., :3, 3].divide(length)
    fit = _Fit(
        targets=relative(poses),
        rest=rest / twist_unit,
        offset=relative(jnp.eye(4) if offset is None else offset),
        levers=_levers(lengths / length, can_stretch=bool(active[:, 3 + axis].all())),
        flags=tuple(map(tuple, active.tolist())),
    )
    change, converged = _minimum(fit) if active.any() else (jnp.zeros(0), True)

    misses = jax.lax.stop_gradient(fit.misses(change))
    distance = jnp.linalg.norm(misses[:, :, 3], axis=1).max()
    chord = jnp.linalg.norm(misses[:, :, :3], axis=(1, 2)).max() / np.sqrt(2)
    angle = 2 * jnp.arcsin(jnp.minimum(chord / 2, 1))
    size = jnp.where(converged, jnp.maximum(distance, _LEVER * angle), jnp.nan)
    miss = Miss(distance * jax.lax.stop_gradient(length), angle, size)
    return fit.twists(change) * twist_unit, miss


def _levers(lengths: Float[Array, " segment"], can_stretch: bool) -> Float[Array, " segment"]:
    """Opposite angles θ at the ends of a segment of length L move its points by about θL/6.

    A rod that cannot stretch needs longer levers. With short ones it would zigzag to take up any
    spare length.
    """
    return jnp.maximum(lengths / 6, _SHORTEST_LEVER if can_stretch else _LEVER)


def checked_shape(q: Coordinates, miss: Miss, tolerance: ArrayLike) -> Coordinates:
    """`q`, or an error if it misses by more than `tolerance`."""
    tolerance = as_finite("tolerance", tolerance, ())
    check_positive("tolerance", tolerance)
    if not is_traced(miss, tolerance):
        _raise_if_far(*miss, tolerance)
        return q
    tolerance = jax.lax.stop_gradient(tolerance)
    check = lambda: check_in_python(_raise_if_far, *miss, tolerance)
    is_far = eqxi.unvmap_any(~(miss.size <= tolerance))
    # As a factor, the check is kept where only a derivative of q is used.
    return q * (1 + jax.lax.cond(is_far, check, lambda: np.zeros((), miss.distance.dtype)))


def _raise_if_far(*numbers: ArrayLike) -> None:
    distance, angle, size, tolerance = np.broadcast_arrays(*map(np.asarray, numbers))
    for member in map(tuple, np.argwhere(~(size <= tolerance))[:1]):
        which = f" of member {list(map(int, member))} of the batch" if member else ""
        missed = f"{distance[member]:.3g} m and {angle[member]:.3g} rad"
        if np.isnan(size[member]):
            raise ValueError(
                f"The search for the shape nearest to the poses{which} did not converge, and "
                f"still misses them by up to {missed}. Check the poses, or switch on more strains."
            )
        raise ValueError(
            f"The robot cannot take the poses{which}: its nearest shape misses them by up to "
            f"{missed}. Check that they are in the world's frame, switch on more strains in "
            f"`strain_selector`, or raise `tolerance` from {tolerance[member]:.3g} to over "
            f"{size[member]:.3g}."
        )


def _exp(twist: Twist) -> Transform:
    screw = Screw.along(twist)
    return Pose(screw.rotation(), screw.position()).matrix()


def _ends(motions: Transforms) -> Float[Array, "segment 3 4"]:
    advance = lambda start, motion: (start @ motion,) * 2
    return jax.lax.scan(advance, jnp.eye(3, 4), motions)[1]


class _Fit(eqx.Module):
    """The problem. Its unknown `change` lists the active entries of ξ − `rest`."""

    targets: Transforms
    rest: Twists
    offset: Transform
    levers: Float[Array, " segment"]
    flags: tuple[tuple[bool, ...], ...] = eqx.field(static=True)

    @property
    def active(self) -> Bool[np.ndarray, "segment 6"]:
        return np.array(self.flags)

    @property
    def slots(self) -> Int[np.ndarray, " slot"]:
        """The strains that are active in any segment."""
        return np.flatnonzero(self.active.any(axis=0))

    @property
    def weights(self) -> Float[Array, "segment 1 4"]:
        """Of the squares in each column of a pose."""
        return jnp.where(np.arange(4) < 3, self.levers[:, None, None] ** 2 / 2, 1.0)

    def twists(self, change: Coordinates) -> Twists:
        return self.rest + scatter(change, self.active)

    def misses(self, change: Coordinates) -> Float[Array, "segment 3 4"]:
        return _ends(jax.vmap(_exp)(self.twists(change))) @ self.offset - self.targets[:, :3]

    def cost(self, change: Coordinates) -> Scalar:
        return jnp.sum(self.weights * self.misses(change) ** 2) / 2

    def first_guess(self) -> Coordinates:
        """From each segment alone. It is exact for poses that the rod can take."""
        ends = self.targets @ se3.inverse(self.offset)
        starts = jnp.concatenate([np.eye(4)[None], ends[:-1]])
        motions = jax.vmap(se3.inverse)(starts) @ ends
        twists = jax.vmap(_likelier_twist)(motions, self.rest, self.active)
        return (twists - self.rest)[self.active]


def _likelier_twist(motion: Transform, rest: Twist, active: Bool[ArrayLike, "6"]) -> Twist:
    """Of the two twists that give a motion by turning either way, the one that suits the rod."""
    short = se3.log(motion)
    omega, v = short[:3], short[3:]
    angle = jnp.linalg.norm(omega)
    turns = angle > 1e-3  # The axis of a lesser turn is too uncertain to go round the other way.
    axis = omega / jnp.where(turns, angle, 1.0)
    ratio, along = 1 - 2 * np.pi / jnp.where(turns, angle, 1.0), (v @ axis) * axis
    long = jnp.concatenate([ratio * omega, along + ratio * (v - along)])

    def unlikeliness(twist: Twist) -> Scalar:
        """Running backwards counts most, then strains that are off, and least the others."""
        change = twist - rest
        strain = jnp.concatenate([change[:3], change[3:] / jnp.linalg.norm(rest[3:])])
        return 100 * (twist[3:] @ rest[3:] < 0) + jnp.where(active, 1e-4, 1.0) @ strain**2

    return jnp.where(turns & (unlikeliness(long) < unlikeliness(short)), long, short)


class _Stage(NamedTuple):
    """A segment in the Riccati recursion. Its end moves by A δx + B δξ, and δξ = K δx is best."""

    A: Float[Array, "12 12"]
    B: Float[Array, "12 slot"]
    K: Float[Array, "slot 12"]
    compliance: Float[Array, "slot slot"]  # the inverse of the cost's curvature in δξ


def _factorize(fit: _Fit, change: Coordinates, damping: ArrayLike, is_exact: ArrayLike) -> _Stage:
    """The Hessian of the cost, plus `damping` on its diagonal, as one stage for each segment.

    Unless it `is_exact`, it is that of Gauss and Newton, which has no term in the misses.
    """
    twists, slots, eye = fit.twists(change), fit.slots, np.eye(3)
    motions = jax.vmap(_exp)(twists)
    starts = jnp.concatenate([np.eye(3, 4)[None], _ends(motions)[:-1]])

    def stage(later: tuple, segment: tuple) -> tuple[tuple, _Stage]:
        costate, P = later  # the gradient and the Hessian of the later ends' cost, by this end
        start, E, twist, is_active, target, weights = segment
        costate += is_exact * (weights * (start @ E @ fit.offset - target)) @ fit.offset.T
        P += jnp.kron(eye, (weights * fit.offset) @ fit.offset.T)

        first = jax.jacfwd(lambda step: _exp(twist.at[slots].add(is_active * step)))
        ddE, dE = jax.jacfwd(lambda step: (first(step),) * 2, has_aux=True)(jnp.zeros(len(slots)))
        A, B = jnp.kron(eye, E.T), jnp.einsum("ij,jku->iku", start, dE).reshape(12, -1)
        mixed = B.T @ P @ A + jnp.einsum("ik,jku->uij", costate, dE).reshape(-1, 12)
        curvature = B.T @ P @ B + jnp.einsum("jk,jkuv->uv", start.T @ costate, ddE)
        compliance = jnp.linalg.inv(curvature + jnp.diag(jnp.where(is_active, damping, 1.0)))
        K = -compliance @ mixed
        P = A.T @ P @ A + mixed.T @ K
        return (costate @ E.T, (P + P.T) / 2), _Stage(A, B, K, compliance)

    segments = starts, motions, twists, fit.active[:, slots], fit.targets[:, :3], fit.weights
    return jax.lax.scan(stage, (jnp.zeros((3, 4)), jnp.zeros((12, 12))), segments, reverse=True)[1]


def _solve(fit: _Fit, stages: _Stage, right_side: Coordinates) -> Coordinates:
    """The inverse of the factorised Hessian, times a vector."""
    active = fit.active[:, fit.slots]

    def inward(later: Array, segment: tuple[_Stage, Array]) -> tuple[Array, Array]:
        stage, own = segment
        total = own + stage.B.T @ later
        return stage.A.T @ later + stage.K.T @ total, stage.compliance @ total

    def outward(moved: Array, segment: tuple[_Stage, Array]) -> tuple[Array, Array]:
        stage, own = segment
        step = own + stage.K @ moved
        return stage.A @ moved + stage.B @ step, step

    zero = jnp.zeros(12)
    _, steps = jax.lax.scan(inward, zero, (stages, scatter(right_side, active)), reverse=True)
    return jax.lax.scan(outward, zero, (stages, steps))[1][active]


class _Iterate(NamedTuple):
    change: Coordinates
    damping: Scalar
    is_near: Bool[Array, ""]  # Far from the minimum, the exact Hessian is indefinite.
    steps: Int[Array, ""]
    converged: Bool[Array, ""]


@jax.custom_jvp
def _minimum(fit: _Fit) -> tuple[Coordinates, Bool[Array, ""]]:
    """The best `change`, and whether the search converged."""
    ends = len(fit.rest)
    rounding = 4 * ends * jnp.finfo(fit.rest.dtype).eps  # It bounds that of all misses together.

    def iterate(now: _Iterate) -> _Iterate:
        cost, gradient = jax.value_and_grad(fit.cost)(now.change)
        step = -_solve(fit, _factorize(fit, now.change, now.damping, now.is_near), gradient)
        expected_gain = -gradient @ step / 2
        # A gain that is lost in the rounding of the cost cannot be checked, and is the last.
        noise = rounding * (jnp.sqrt(2 * cost / ends) + rounding)
        is_lost, gain = jnp.abs(expected_gain) <= noise, cost - fit.cost(now.change + step)
        is_better = jnp.where(is_lost, gain >= -noise, (expected_gain > 0) & (gain > 0))
        return _Iterate(
            change=jnp.where(is_better, now.change + step, now.change),
            damping=jnp.where(is_better, now.damping / 10, 4 * now.damping + _LEAST_DAMPING),
            is_near=now.is_near | is_lost | (expected_gain < _NEAR * cost),
            steps=now.steps + 1,
            converged=is_lost & (now.is_near | (cost <= rounding**2)),
        )

    goes_on = lambda now: ~now.converged & (now.steps < _MOST_ITERATIONS)
    no = jnp.zeros((), bool)
    first = _Iterate(
        fit.first_guess(), damping=jnp.zeros(()), is_near=no, steps=jnp.zeros((), int), converged=no
    )
    last = jax.lax.while_loop(goes_on, iterate, first)
    return last.change, last.converged


@_minimum.defjvp
def _minimum_jvp(primals: tuple[_Fit], tangents: tuple[_Fit]) -> tuple[tuple, tuple]:
    """The gradient stays zero, so by the implicit function theorem H δξ = −δ(gradient)."""
    (fit,), gradient = primals, jax.grad(_Fit.cost, 1)
    change, converged = _minimum(fit)
    _, drift = jax.jvp(lambda fit: gradient(fit, change), primals, tangents)
    hessian = lambda step: jax.jvp(functools.partial(gradient, fit), (change,), (step,))[1]
    stages = _factorize(*jax.lax.stop_gradient((fit, change)), damping=0.0, is_exact=True)
    solve = lambda _, right_side: _solve(fit, stages, right_side)
    tangent = jax.lax.custom_linear_solve(hessian, -drift, solve, symmetric=True)
    return (change, converged), (tangent, np.zeros((), jax.dtypes.float0))
