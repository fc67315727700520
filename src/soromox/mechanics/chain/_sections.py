"""Cross-sections, and the inertia, stiffness and damping that they give a rod.

The backbone runs along x. Every function broadcasts over its arguments, and six-vectors
`[twist, bending about y, bending about z, stretch, shear along y, shear along z]` lie on a new
last axis.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

__all__ = [
    "Asymmetry",
    "Section",
    "circle",
    "circular_pattern",
    "cowper_circle",
    "cowper_ellipse",
    "cowper_rectangle",
    "ellipse",
    "rectangle",
]

Values = Float[Array, "..."]
Diagonal = Float[Array, "... 6"]
ShearFactors = tuple[Values | float, Values | float]  # along y and along z


def _six(*entries: Values) -> Diagonal:
    return jnp.stack(jnp.broadcast_arrays(*entries), axis=-1)


class Section(NamedTuple):
    """An area [m²], its second moments about y and z, and its torsion constant [m⁴].

    Without a torsion constant, the polar moment stands in for it.
    """

    area: Values
    I_y: Values
    I_z: Values
    torsion_constant: Values | None = None

    def inertia(self, density: Values) -> Diagonal:
        """ρ (I_y + I_z, I_y, I_z, A, A, A), per unit length."""
        I_y, I_z, mass = density * self.I_y, density * self.I_z, density * self.area
        return _six(I_y + I_z, I_y, I_z, mass, mass, mass)

    def stiffness(self, E: Values, G: Values, shear: ShearFactors = (1.0, 1.0)) -> Diagonal:
        """(GJ, EI_y, EI_z, EA, k_y GA, k_z GA), with the `shear` factors k."""
        A, I_y, I_z, J = self
        J = I_y + I_z if J is None else J
        return _six(G * J, E * I_y, E * I_z, E * A, shear[0] * G * A, shear[1] * G * A)

    def damping(self, viscosity: Values) -> Diagonal:
        """η (J, 3I_y, 3I_z, 3A, A, A): an incompressible Kelvin–Voigt material."""
        return self.stiffness(3 * viscosity, viscosity)

    def without_warping(self) -> "Section":
        """The section held plane, which makes the polar moment its torsion constant."""
        return self._replace(torsion_constant=None)


class Asymmetry(NamedTuple):
    """∫y dA, ∫z dA [m³] and ∫yz dA [m⁴], which couple the strains of a section."""

    y: Values
    z: Values
    yz: Values

    def coupling(self, E: Values, G: Values) -> Float[Array, "... 6 6"]:
        """The entries of the stiffness matrix beside the diagonal that `Section` gives.

        The fibre at (y, z) has the stretch σx + z κy − y κz, and the shears σy − z κx and
        σz + y κx.
        """
        entries = {
            (1, 2): -E * self.yz,
            (1, 3): E * self.z,
            (2, 3): -E * self.y,
            (0, 4): -G * self.z,
            (0, 5): G * self.y,
        }
        rows, columns = np.array(list(entries)).T
        values = jnp.stack(list(entries.values()), axis=-1)
        upper = jnp.zeros((*values.shape[:-1], 6, 6)).at[..., rows, columns].set(values)
        return upper + upper.mT


def circle(radius: Values, inner_radius: Values | float = 0.0) -> Section:
    """A disc or a ring. Its polar moment is its torsion constant."""
    area = np.pi * (radius - inner_radius) * (radius + inner_radius)
    I = area * (radius**2 + inner_radius**2) / 4
    return Section(area, I, I)


def ellipse(a: Values, b: Values) -> Section:
    """An ellipse with the semi-axis `a` along y and `b` along z."""
    area = np.pi * a * b
    torsion_constant = area * a**2 * (b**2 / (a**2 + b**2))
    return Section(area, area * b**2 / 4, area * a**2 / 4, torsion_constant)


def rectangle(h: Values, w: Values, wall: Values | None = None) -> Section:
    """A rectangle of extent `h` along y and `w` along z, hollow if it has a `wall` thickness."""
    area, I_y, I_z = h * w, h * w**3 / 12, w * h**3 / 12
    if wall is None:
        return Section(area, I_y, I_z, _bar_torsion(h, w))
    inner_h, inner_w = h - 2 * wall, w - 2 * wall
    return Section(
        area - inner_h * inner_w,
        I_y - inner_h * inner_w**3 / 12,
        I_z - inner_w * inner_h**3 / 12,
        _box_torsion(h, w, wall),
    )


def circular_pattern(tube: Section, distance: Values, azimuths: Float[Array, "... c"]) -> Section:
    """Copies of a round section at `distance` from the backbone, by the parallel-axis theorem.

    Azimuths run from +y toward +z. One or two copies also have an `Asymmetry`, which vanishes
    for three or more that are evenly spread.
    """
    count, moment = azimuths.shape[-1], tube.area * distance**2
    return Section(
        count * tube.area,
        count * tube.I_y + moment * jnp.sum(jnp.sin(azimuths) ** 2, axis=-1),
        count * tube.I_z + moment * jnp.sum(jnp.cos(azimuths) ** 2, axis=-1),
    )


def cowper_circle(nu: Values, bore: Values | float) -> ShearFactors:
    """The shear factors of Cowper (1966). `bore` is the inner radius over the outer one."""
    square = (1 + bore**2) ** 2
    factor = 6 * (1 + nu) * square / ((7 + 6 * nu) * square + (20 + 12 * nu) * bore**2)
    return factor, factor


def cowper_ellipse(nu: Values, a: Values, b: Values) -> ShearFactors:
    """Cowper's shear factors of an ellipse, at Poisson's ratio `nu`."""

    def along(a: Values, b: Values) -> Values:
        ratio = (b / a) ** 2
        return 12 * (1 + nu) * (3 + ratio) / (40 + 37 * nu + (16 + 10 * nu) * ratio + nu * ratio**2)

    return along(a, b), along(b, a)


def cowper_rectangle(nu: Values, h: Values, w: Values, wall: Values | None) -> ShearFactors:
    """Cowper's shear factors of a rectangle. A hollow one counts as thin-walled."""
    if wall is None:
        return (10 * (1 + nu) / (12 + 11 * nu),) * 2

    def along(webs: Values, flanges: Values) -> Values:
        m = (flanges - wall) / (webs - wall)
        plain = 12 + 72 * m + 150 * m**2 + 90 * m**3 + 10 * m**2 * (3 * m + 3 * m**2)
        by_nu = 11 + 66 * m + 135 * m**2 + 100 * m**3
        return 10 * (1 + nu) * (1 + 3 * m) ** 2 / (plain + nu * by_nu)

    return along(h, w), along(w, h)


def _bar_torsion(h: Values, w: Values) -> Values:
    """Saint-Venant's series for a solid rectangle with sides a ≥ b, exact to rounding."""
    a, b = jnp.where(h >= w, h, w), jnp.where(h >= w, w, h)
    # Σ tanh(nπa/2b)/n⁵ over odd n is Σ 1/n⁵ less a remainder that falls exponentially.
    series: Values | float = 1.0045237627951396
    for n in (1, 3, 5, 7):
        decay = jnp.exp(-n * np.pi * a / b)
        series = series - 2 * decay / (1 + decay) / n**5
    return a * b**3 / 3 * (1 - 192 / np.pi**5 * b / a * series)


def _box_torsion(h: Values, w: Values, t: Values) -> Values:
    """Bredt's formula for a rectangular tube, plus the torsion of its walls as open strips.

    The shear flow cuts the four corners, which shortens its path and the area inside it. With
    these two corrections the result is within 0.5 % of Prandtl's stress function for walls up to a
    tenth of the shorter side, and within 2.5 % for any wall.
    """
    enclosed, perimeter = (h - t) * (w - t), 2 * (h + w) - 4 * t
    closed = 4 * (enclosed - 0.3 * t**2) ** 2 * t / (perimeter - 1.764 * t)
    return closed + perimeter * t**3 / 3
