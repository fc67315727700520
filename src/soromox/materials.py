"""How a rod's material stores energy. Give one to `robot.with_material`.

A strain has six entries: twist and two curvatures [1/m], then the stretch and two shears. They are
per unit of rest length, and a planar rod has zeros for the three that it lacks. `stiffness` holds
the section's own six: (GJ, EI_y, EI_z, EA, GA, GA).
"""

import abc
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base import checks

__all__ = ["Custom", "Linear", "Material", "NeoHookean"]

Six = Float[Array, "6"]
Energy = Float[Array, ""]


class Material(eqx.Module):
    @abc.abstractmethod
    def energy(self, strain: Six, rest_strain: Six, stiffness: Six) -> Energy:
        """Per unit of rest length [J/m]."""


@final
class Linear(Material):
    """Hooke's law, which every rod has by default."""

    def energy(self, strain: Six, rest_strain: Six, stiffness: Six) -> Energy:
        return jnp.sum(stiffness * (strain - rest_strain) ** 2) / 2


@final
class NeoHookean(Material):
    """Incompressible rubber.

    At the stretch λ the axial force is (EA/3)(λ − 1/λ²). The section shrinks as the rod stretches,
    which divides the stiffness in bending and twist by λ³. At small strains it is `Linear`.
    """

    def energy(self, strain: Six, rest_strain: Six, stiffness: Six) -> Energy:
        linear, stretch = stiffness * (strain - rest_strain) ** 2 / 2, strain[3] / rest_strain[3]
        # No finite force turns a rod inside out, so a solver that tries must be sent back.
        stretch *= jnp.where(stretch > 0, 1.0, np.nan)
        axial = linear[3] * (stretch + 2) / (3 * stretch)
        return linear[:3].sum() / stretch**3 + axial + linear[4:].sum()


@final
class Custom(Material):
    """Your own `energy(strain, rest_strain, stiffness)`, per unit of rest length [J/m].

    It may be an Equinox module, such as a small network, whose arrays are then the robot's.
    """

    function: Callable[[Six, Six, Six], Energy]

    def __init__(self, energy: Callable[[Six, Six, Six], Energy]) -> None:
        checks.check_callable("energy", energy)
        self.function = checks.as_pytree(energy)

    def energy(self, strain: Six, rest_strain: Six, stiffness: Six) -> Energy:
        energy = checks.as_float("energy(...)", self.function(strain, rest_strain, stiffness))
        energy = energy[0] if energy.shape == (1,) else energy
        checks.check_shape("energy(...)", energy, (), "a single number")
        return energy
