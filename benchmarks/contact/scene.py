"""One of our scenes: all that a rollout needs, and what is measured of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from soromox.environment import Contact
    from soromox.systems import SoftRobot, SystemState


# The silicone of the presets, in Pa, kg/m³ and Pa·s.
YOUNG_MODULUS, DENSITY, VISCOSITY = 1e6, 1000.0, 1e4


@dataclass(frozen=True)
class Scene:
    """
    Attributes:
        input: The input as a function of time, or None for a robot without one.
        observe: What is measured, as a function of q. Mostly this is a point in the world [m].
        start: The first state, which is by default the robot's rest state.
        other_loads: Those that act besides the contact.
    """

    robot: "SoftRobot"
    contact: "Contact | None"
    input: Callable | None
    observe: Callable
    duration: float
    save_dt: float
    start: "SystemState | None" = None
    other_loads: tuple = ()

    def unit_gains(self) -> np.ndarray:
        return np.ones(0 if self.input is None else len(self.input(np.float64(0))))

    def rollout(self, gains=1.0, **options) -> "SystemState":
        """`gains` multiply the input's entries, and `options` go to `rollout_to`."""
        return self.robot.rollout_to(
            self.robot.rest_state() if self.start is None else self.start,
            None if self.input is None else lambda t: gains * self.input(t),
            t1=self.duration,
            save_dt=self.save_dt,
            loads=self.other_loads if self.contact is None else (*self.other_loads, self.contact),
            **options,
        )

    def path(self, gains=1.0, **options):
        """What is observed at each saved time of a rollout."""
        import jax

        q = self.rollout(gains, **options).y[:, : self.robot.num_dofs]
        return jax.vmap(self.observe)(q)


def silicone_rod(segments: int, length: float, radius: float, tendon_offset: float, **params):
    """A rod along x with one tendon at +y. `params` are further fields of `PCSParams`."""
    from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
    from soromox.systems import PCS, PCSParams

    ones = np.ones(segments)
    fields = PCSParams.horizontal(
        length=length / segments * ones,
        radius=radius * ones,
        density=DENSITY * ones,
        young_modulus=YOUNG_MODULUS * ones,
        shear_modulus=YOUNG_MODULUS / 3 * ones,
        material_damping_coefficient=VISCOSITY,
        reference_strain=[0, 0, 0, 1, 0, 0] * segments,
        **params,
    )
    routing = ThreadlikeRouting.linear(
        intercept=[0, tendon_offset, 0], end_segment_index=segments - 1
    )
    return PCS(fields, actuators=ThreadlikeActuator.tendons(routing))
