"""Natural frequencies, damping ratios and mode shapes."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Bool, Complex, Float

from soromox._base.checks import as_shaped, check_nonnegative, check_type, is_traced, require
from soromox._base.numerics import precision
from soromox._base.printing import concrete, counted, fields_text, show
from soromox.analysis.statics._stability import dissipation, is_symmetric
from soromox.analysis.statics._statics import static_equilibrium
from soromox.mechanics.interface import Coordinates, Scalar, body_of, has_body
from soromox.native.interface import filtered_jit, stored_jit
from soromox.systems import GVS, PCS, PlanarPCS, SoftRobot
from soromox.systems.statics.interface import Balance, Matrix, as_vector, scales, tangent

__all__ = ["VibrationModes", "damping_for_ratio", "vibration_modes"]

_MOST_PRINTED = 10  # Printing lists this many modes, and counts the rest.

Spectrum = tuple[Complex[Array, " dof"], Complex[Array, "dof dof"]]


class VibrationModes(eqx.Module):
    """The solutions of K φ = ω² M φ, where K is the tangent stiffness.

    Attributes:
        frequencies: ω / 2π [Hz], ascending. A mode that buckles (ω² < 0) has minus |ω| / 2π, and
            two that flutter (ω² complex) share the real part. Each direction that the loops and
            servos of a robot block has an infinite frequency, and no shape or damping.
        damping_ratios: Each mode's own damping over its critical damping; −1 if it buckles.
        shapes: In columns, with φᵀ M φ = 1. Two modes that flutter hold the real and the imaginary
            part of their shape.
        stable: False for a mode that buckles, flutters or has negative damping.
    """

    frequencies: Float[Array, " dof"]
    damping_ratios: Float[Array, " dof"]
    shapes: Matrix
    stable: Bool[Array, " dof"]

    def __repr__(self) -> str:
        return _modes_text(self)


def vibration_modes(
    robot: SoftRobot, q: ArrayLike | None = None, u: ArrayLike | None = None, *, loads: Any = ()
) -> VibrationModes:
    """The modes about `q`, by default the equilibrium, stiffened by gravity, `u` and `loads`."""
    balance = Balance.of(robot, u, loads)
    q = static_equilibrium(robot, u, loads=balance.loads).q if q is None else q
    return _decomposed(*_matrices(balance, as_vector(robot, "q", q)))


def damping_for_ratio(robot: SoftRobot, ratio: ArrayLike) -> Scalar:
    """The material damping coefficient [Pa·s] that gives the first mode this damping ratio.

    The mode is that of the robot at rest without input. Passive dampers count toward the ratio.
    """
    check_type("robot", robot, SoftRobot)
    ratio = as_shaped("ratio", ratio, ())
    check_nonnegative("ratio", ratio)
    bare = vibration_modes(_with_material_damping(robot, 0.0))
    unit = vibration_modes(_with_material_damping(robot, 1.0))
    given, gain = bare.damping_ratios[0], unit.damping_ratios[0] - bare.damping_ratios[0]
    if not is_traced(ratio, given) and ratio < given < np.inf:
        raise ValueError(
            f"`ratio` must be at least {given:.4g}, which the robot's dampers already give its "
            f"first mode; got {ratio}."
        )
    message = (
        "No material damping gives the first mode this ratio: the robot buckles, the mode does not "
        "deform the material, or passive dampers already give more. See `vibration_modes(robot)`."
    )
    return require((ratio - given) / gain, bare.stable[0] & (gain > 0) & (ratio >= given), message)


def _with_material_damping(robot: SoftRobot, value: float) -> SoftRobot:
    if body_of(robot).has_parts:
        robots = [part for part in robot.parts if has_body(part.model)]  # type: ignore[attr-defined]
        for part in robots:
            if body_of(part.model).has_parts or isinstance(part.model, GVS | PCS):
                robot = robot.update_part(part.name, _with_material_damping(part.model, value))  # type: ignore[attr-defined]
        return robot
    if body_of(robot).has_sliding_rods:
        raise TypeError(
            "`robot` is a Concentric, which has no mode while nothing is exposed. Find the damping "
            "of each of its rods alone, at the length that will be exposed."
        )
    if isinstance(robot, GVS):
        return robot.update_link_params(damping_coefficient=np.full(robot.num_segments, value))
    if isinstance(robot, PCS | PlanarPCS):
        return robot.update_params(material_damping_coefficient=value, damping_matrix=None)
    raise TypeError(
        "`robot` must have a material damping coefficient, as PCS, PlanarPCS, ISupport and GVS do; "
        f"got {type(robot).__name__}. Scale its dampers instead: the ratios of `vibration_modes` "
        "are proportional to them."
    )


@stored_jit  # An executable that holds LAPACK's calls too could not be kept on disk.
def _matrices(
    balance: Balance, q: Coordinates
) -> tuple[Matrix, Matrix, Matrix, Matrix, Matrix | None]:
    """The arguments of `_decomposed`."""
    units, mass = scales(balance.robot), balance.mass(q)
    local = tangent(balance, units, q)
    B, M = units.confined(mass, local.blocked)
    D = B.T @ dissipation(balance, q).damping @ B
    return units.basis, M, D, local.stiffness, local.blocked


@filtered_jit
def _decomposed(
    basis: Matrix, M: Matrix, D: Matrix, K: Matrix, blocked: Matrix | None
) -> VibrationModes:
    """`blocked` projects on the directions that constraints forbid."""
    S = jnp.linalg.cholesky(M).T
    to_x = solve_triangular(S, np.eye(len(S)))
    # Inverting about the middle of the spectrum keeps both its ends accurate.
    slowest = 1 / jax.lax.stop_gradient(jnp.sum(S**2))
    middle = jax.lax.stop_gradient(jnp.sqrt(slowest * jnp.sum(to_x**2)))
    inverses, V = _eigen(S @ jnp.linalg.solve(K + middle * M, S.T), is_symmetric(K))
    squares = 1 / inverses - middle
    V = V / jnp.take_along_axis(V, jnp.argmax(jnp.abs(V), axis=0)[None], axis=0)
    rates = jnp.diag(jnp.linalg.solve(V, to_x.T @ D @ to_x @ V)).real

    noise = precision(1 / 2) * (slowest + jnp.abs(squares))
    neutral, flutters = jnp.abs(squares) < noise, jnp.abs(squares.imag) > noise
    buckles = ~flutters & (squares.real < -noise)
    omega = jnp.sqrt(jnp.where(neutral, 1.0, jnp.where(buckles, -squares, squares)))
    ratios = (rates / 2 + jnp.where(flutters, omega.imag, 0.0)) / jnp.abs(omega)
    ratios = jnp.where(buckles, -1.0, jnp.where(neutral & (rates > 0), np.inf, ratios))
    frequencies = jnp.where(neutral, 0.0, jnp.where(buckles, -1, 1) * omega.real / (2 * np.pi))

    shapes = jnp.where(inverses.imag < 0, V.imag, V.real)
    shapes = to_x @ (shapes / jnp.linalg.norm(shapes, axis=0))
    stable = ~buckles & ~flutters & (ratios > -precision(1 / 2))
    if blocked is not None:
        # A shape lies either wholly in those directions, or wholly outside them.
        is_blocked = 2 * jnp.sum((blocked @ shapes) ** 2, axis=0) > jnp.sum(shapes**2, axis=0)
        frequencies, stable = jnp.where(is_blocked, np.inf, frequencies), stable | is_blocked
        ratios, shapes = jnp.where(is_blocked, 0.0, ratios), jnp.where(is_blocked, 0.0, shapes)
    order = jnp.argsort(frequencies)
    shapes = basis @ shapes[:, order]
    return VibrationModes(frequencies[order], ratios[order], shapes, stable[order])


@jax.custom_jvp
def _eigen(A: Matrix, symmetric: Bool[Array, ""]) -> Spectrum:
    """Eigenvalues and vectors, with derivatives that stay finite where a round rod has twins."""
    kind = jnp.result_type(A, 1j)
    orthogonal = lambda: tuple(x.astype(kind) for x in jnp.linalg.eigh(A))
    return jax.lax.cond(symmetric, orthogonal, lambda: tuple(jnp.linalg.eig(A)))


@_eigen.defjvp
def _eigen_jvp(primals: tuple, tangents: tuple) -> tuple[Spectrum, Spectrum]:
    values, V = _eigen(*primals)
    change, gaps = jnp.linalg.inv(V) @ (tangents[0].astype(V.dtype) @ V), values - values[:, None]
    apart = jnp.abs(gaps) > precision(7 / 8) * jnp.abs(values).max()
    mixing = jnp.where(apart, 1 / jnp.where(apart, gaps, 1.0), 0.0)
    return (values, V), (jnp.diag(change), V @ (mixing * change))


def _modes_text(modes: VibrationModes) -> str:
    columns: list[Any] = list(
        map(concrete, (modes.frequencies, modes.damping_ratios, modes.stable))
    )
    if any(x is None or x.ndim != 1 or x.shape != columns[0].shape for x in columns):
        return fields_text(modes, frequencies="Hz", damping_ratios="", shapes="", stable="")
    is_blocked = columns[0] == np.inf
    frequencies, ratios, stable = (column[~is_blocked] for column in columns)
    blocked = f", and {counted(is_blocked.sum(), 'blocked direction')}" if is_blocked.any() else ""
    lines = [
        f"VibrationModes: {counted(len(stable), 'mode')}{blocked}",
        "  mode  frequency [Hz]  damping ratio",
    ]
    for k in range(min(len(stable), _MOST_PRINTED)):
        remark = "" if stable[k] else "  unstable"
        lines.append(f"  {k:4}  {show(frequencies[k]):>14}  {show(ratios[k]):>13}{remark}")
    if len(rest := stable[_MOST_PRINTED:]):
        remark = "" if rest.all() else f", {np.sum(rest == 0)} of them unstable"
        lines.append(f"  and {len(rest)} more, up to {show(frequencies[-1], 'Hz')}{remark}")
    return "\n".join(lines)
