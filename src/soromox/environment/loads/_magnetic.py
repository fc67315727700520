"""A magnetic field as a load."""

from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike

from soromox._base import checks
from soromox.actuation.interface import MagneticForce, Magnets, as_dipoles, as_magnetization
from soromox.environment.loads._loads import PlacedLoad, Signal
from soromox.environment.loads._samples import as_uniform_field
from soromox.mechanics.interface import Host, Instant, Vector

__all__ = ["Magnetic", "dipole_field"]

_PERMEABILITY = 1e-7  # μ₀ / 4π [T·m/A]


@final
class Magnetic(PlacedLoad):
    """A field that acts on hard-magnetic rods and on embedded magnets.

    The magnets do not act on each other. To steer with the field, see `MagneticActuator`.

    Args:
        field: [T], in the world: a vector, or `function(point, t)`, whose gradient pulls.
        magnetization: [A/m], in the section's frame: a vector, or `function(s)`.
        dipoles: Pairs of a place and a moment [A·m²] in the frame there.
        parts: Those of an assembly that have the `magnetization`; by default all backbones.
    """

    field: Any
    magnetization: Any
    dipoles: tuple
    parts: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        field: Any,
        magnetization: Any = None,
        *,
        dipoles: Sequence[tuple[Any, ArrayLike]] = (),
        parts: str | Sequence[str] | None = None,
    ) -> None:
        self.field, self.parts = checks.as_field("field", field), checks.as_names("parts", parts)
        self.magnetization, self.dipoles = as_magnetization(magnetization), as_dipoles(dipoles)
        self._magnets().check_given()

    def _magnets(self) -> Magnets:
        return Magnets(self.magnetization, self.dipoles, self.parts)

    def _check_for(self, robot: Host) -> None:
        super()._check_for(robot)
        self._magnets().check_for(robot)

    def _as_force(self, robot: Host) -> MagneticForce:
        return self._magnets().in_field(robot, jax.tree_util.Partial(_field_now, self.field))


def _field_now(field: Any, point: Vector, now: Instant) -> Vector:
    return checks.field_at("field", as_uniform_field(field), point, now.t)


def dipole_field(position: Signal, moment: Signal) -> Callable[..., Vector]:
    """The field `function(point, t=0.0)` [T] of a small magnet outside the robot.

    Its `position` [m] and its `moment` [A·m²] are in the world. Either may be a function of time.
    """
    given = checks.as_field("position", position), checks.as_field("moment", moment)
    return jax.tree_util.Partial(_dipole_field, *given)


def _dipole_field(position: Any, moment: Any, point: ArrayLike, t: ArrayLike = 0.0) -> Vector:
    r = checks.as_space_vector("point", point) - checks.field_at("position", position, t)
    m, square = checks.field_at("moment", moment, t), r @ r
    return _PERMEABILITY * (3 * (m @ r) * r / square - m) / (square * jnp.sqrt(square))
