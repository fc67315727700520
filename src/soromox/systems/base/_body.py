"""The body of a robot that has one backbone. `RobotBody` says what each method means."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from soromox.environment.interface import Anatomy
from soromox.environment.loads.interface import check_on_backbone
from soromox.mechanics.interface import (
    Chain,
    Coordinates,
    Frame,
    Host,
    Located,
    Place,
    Places,
    Scalar,
    Site,
    Skin,
    State,
    Sweep,
    frame_at,
    frame_in,
    sweep,
)
from soromox.native.interface import filtered_jit, map_over
from soromox.systems.description._cross_sections import skin_of
from soromox.systems.description._point_mass import anatomy_with_payloads, stack_masses

if TYPE_CHECKING:
    from soromox.environment.solids.interface import Shape
    from soromox.systems.base._robot import SoftRobot

__all__ = ["SerialBody", "chain_of"]


@filtered_jit  # so that a kernel traces and evaluates it once, however often it asks
def chain_of(robot: "SoftRobot") -> Chain:
    """The chain that the robot's family describes, with the robot's payloads on it."""
    chain = robot._describe()
    if not robot.masses:
        return chain
    return dataclasses.replace(chain, masses=stack_masses(chain, robot.masses))


class SerialBody:
    has_parts = False
    has_sliding_rods = False

    def __init__(self, robot: "SoftRobot") -> None:
        self.robot = robot

    @property
    def is_one_rod(self) -> bool:
        return self.robot._is_one_rod

    @property
    def is_spatial_linkage(self) -> bool:
        return self.robot.supports_articulated_tendon_routing and not self.robot.is_planar

    @property
    def size(self) -> Scalar:
        return self.robot.length

    def chain(self) -> Chain:
        return chain_of(self.robot)

    def skin(self) -> Skin:
        return skin_of(self.robot, self.chain())

    def anatomy(self) -> Anatomy:
        return anatomy_with_payloads(self.chain(), self.robot.masses)

    def shapes(self) -> list["Shape"]:
        return [shape for payload in self.robot.masses for shape in payload.shape]

    def alone(self) -> "SoftRobot":
        return self.robot

    def initial_guess(self) -> Coordinates:
        return np.zeros(self.robot.num_dofs, jnp.result_type(float))  # type: ignore[return-value]

    def sweep(self, q: Coordinates) -> Sweep:
        return sweep(self.chain(), State.at_rest(q))

    def places(self, places: Sequence[Place]) -> Places:
        return self.chain().sections(jnp.asarray(places))

    def locate(self, q: Coordinates, places: Sequence[Place]) -> Located:
        return Located.of(self.sweep(q), self.places(places))

    def frame(self, q: Coordinates, place: Place) -> Frame:
        return frame_at(self.chain(), q, jnp.asarray(place))

    def at_tips(self, q: Coordinates, view: Callable[[Frame], Array]) -> Array:
        chain = self.chain()
        segments = np.arange(len(chain.segment_length), dtype=np.int32)
        return map_over(lambda segment: view(frame_in(chain, q, segment, 1.0)), segments)

    def backbone(self, q: Coordinates, num_points: int) -> Array | dict[str, Array]:
        s = self.visible_length(q) * np.linspace(0, 1, num_points)
        return self.robot.forward_kinematics_batched(q, s)

    def visible_length(self, q: Coordinates) -> Scalar:
        return self.robot.length

    def backbones(self) -> dict[str, tuple[Host, slice]]:
        return {"": (self.robot, slice(None))}

    def within_limits(self, q: Coordinates) -> Coordinates:
        return q

    def cut_at(self, place: Place) -> tuple[Int[Array, ""], Scalar, Bool[Array, " segment"]]:
        chain = self.chain()
        segment, X = chain.place(jnp.asarray(place))
        return segment, X, segment < np.arange(len(chain.segment_length))

    def segments_of(self, parts: Sequence[str] | None) -> tuple[bool, ...]:
        anatomy = self.anatomy()
        return tuple(anatomy.chosen(parts)[anatomy.part_of_segment].tolist())

    def check_place(self, name: str, place: Place, within: bool = True) -> None:
        if isinstance(place, Site):
            raise TypeError(
                f"`{name}` must be an arc length: only an Assembly has parts for a Site to name, "
                f"and this is a {type(self.robot).__name__}."
            )
        if within:
            check_on_backbone(name, place, self.robot.segment_length)

    def check_parts(self, name: str, parts: Sequence[str] | None) -> None:
        if parts:
            kind = type(self.robot).__name__
            raise ValueError(f"`{name}` names the parts of an Assembly, and this is a {kind}.")

    def check_contact(self) -> None:
        """A backbone can always touch."""
