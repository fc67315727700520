"""The largest normal and shear stress in a cross-section, by the theory of beams.

Each function takes the wrench [T, M_y, M_z, N, V_y, V_z] that the material carries. The normal
stress is linear over the section. The shear stress is Saint-Venant's for the torque T, plus
Jourawski's V Q / (I t) for the shear force V. There, Q is the first moment of the area on one side
of the neutral axis, and t is the width of material along that axis.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.chain import _sections
from soromox.mechanics.chain._sections import Asymmetry, Section
from soromox.mechanics.chain._spatial import Scalar, Wrench, norm

__all__ = ["Stresses", "in_circle", "in_ellipse", "in_rectangle", "in_tubes"]

Stresses = Float[Array, "2"]  # the sizes of the largest normal and shear stress [Pa]

_RIM_POINTS = 360  # On an ellipse, one of so many is within 0.01 % of the largest stress.
_CATALAN = 0.915965594177219  # Σ ±1/n² over odd n, with alternating signs


def in_circle(wrench: Wrench, radius: Scalar, inner_radius: Scalar | float) -> Stresses:
    """Of a disc or a ring."""
    strain = wrench / _sections.circle(radius, inner_radius).stiffness(*np.ones(2))
    return _in_tube(strain[:3], strain[3:], radius, inner_radius)


def in_tubes(
    wrench: Wrench,
    whole: Section,
    asymmetry: Asymmetry | None,
    offsets: Float[Array, "tube 3"],
    radius: Scalar,
    inner_radius: Scalar,
) -> Stresses:
    """Of like tubes side by side, which are held in one plane section."""
    stiffness = jnp.diag(whole.stiffness(*np.ones(2)))
    if asymmetry is not None:
        stiffness += asymmetry.coupling(*np.ones(2))
    curvature, linear = jnp.split(jnp.linalg.solve(stiffness, wrench), 2)
    of_tube = lambda d: _in_tube(curvature, linear + jnp.cross(curvature, d), radius, inner_radius)
    return jax.vmap(of_tube)(offsets).max(axis=0)


def _in_tube(
    curvature: Float[Array, "3"], linear: Float[Array, "3"], R: Scalar, r: Scalar | float
) -> Stresses:
    """From the strain of its axis at moduli of one, which has the units of a stress."""
    peak_over_mean = 4 / 3 * (R**2 + R * r + r**2) / (R**2 + r**2)
    normal = jnp.abs(linear[0]) + R * norm(curvature[1:])
    return jnp.stack([normal, R * jnp.abs(curvature[0]) + peak_over_mean * norm(linear[1:])])


def in_ellipse(wrench: Wrench, a: Scalar, b: Scalar) -> Stresses:
    """With the semi-axis `a` along y and `b` along z."""
    (T, M_y, M_z, N, V_y, V_z), (area, I_y, I_z, _) = wrench, _sections.ellipse(a, b)
    normal = jnp.abs(N) / area + norm(jnp.stack([M_y * b / I_y, M_z * a / I_z]))
    # On the rim, at (a cos φ, b sin φ), both kinds of shear stress run along the tangent.
    angles = np.linspace(0, 2 * np.pi, _RIM_POINTS, endpoint=False)
    cos, sin = np.cos(angles), np.sin(angles)
    along = 2 * T / (a * b) + 4 / 3 * (V_z * cos / b - V_y * sin / a)
    on_rim = jnp.max(jnp.abs(along) * jnp.sqrt((a * sin) ** 2 + (b * cos) ** 2))
    return jnp.stack([normal, jnp.maximum(on_rim, 4 / 3 * norm(wrench[4:])) / area])


def in_rectangle(wrench: Wrench, h: Scalar, w: Scalar, wall: Scalar | None) -> Stresses:
    """With the extent `h` along y and `w` along z, and hollow if it has a `wall`.

    The shear stress is taken at the middles of the sides, and at the centre of a solid section.
    """
    T, M_y, M_z, N, V_y, V_z = jnp.abs(wrench)
    area, I_y, I_z, J = _sections.rectangle(h, w, wall)
    normal = N / area + M_y * w / 2 / I_y + M_z * h / 2 / I_z

    def on_side(V: Scalar, I: Scalar, length: Scalar, other: Scalar) -> Scalar:
        """At the middle of a side of this `length`, along which V acts."""
        if wall is None:
            return T / J * _torsion_arm(length, other) + 1.5 * V / area
        Q = (other * length**2 - (other - 2 * wall) * (length - 2 * wall) ** 2) / 8
        # Bredt's shear flow round the wall, and the torsion of the wall as an open strip.
        arm = (h - wall) * (w - wall) / (h + w - 2 * wall) + wall
        return T / J * arm + V * Q / (I * 2 * wall)

    shear = jnp.maximum(on_side(V_y, I_z, h, w), on_side(V_z, I_y, w, h))
    at_centre = 1.5 * norm(wrench[4:]) / area if wall is None else 0.0
    return jnp.stack([normal, jnp.maximum(shear, at_centre)])


def _torsion_arm(length: Scalar, other: Scalar) -> Scalar:
    """τ J / T at the middle of a side of a solid rectangle, by Saint-Venant's series."""
    long, short = jnp.maximum(length, other), jnp.minimum(length, other)
    n = np.arange(1, 13, 2)
    decay = jnp.exp(-n * np.pi * long / short / 2)
    sech, one_less_tanh = 2 * decay / (1 + decay**2), 2 * decay**2 / (1 + decay**2)
    on_long_side = 1 - 8 / np.pi**2 * jnp.sum(sech / n**2)
    on_short_side = 8 / np.pi**2 * (_CATALAN - jnp.sum((-1) ** (n // 2) * one_less_tanh / n**2))
    return short * jnp.where(length >= other, on_long_side, on_short_side)
