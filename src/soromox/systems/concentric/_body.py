"""The body of a `Concentric`, and that of each of its rods. `RobotBody` says what they mean."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox._base import checks
from soromox._base.params import copy_with
from soromox.mechanics.interface import (
    Anchor,
    Chain,
    Coordinates,
    Frame,
    Inertia,
    Located,
    Place,
    Places,
    Scalar,
    Site,
    Skin,
    frame_in,
    offsets_of,
)
from soromox.mechanics.sliding.interface import Sliding
from soromox.native.interface import filtered_jit, joined, map_over, take
from soromox.systems.base._body import SerialBody
from soromox.systems.description._point_mass import stack_masses

if TYPE_CHECKING:
    from soromox.systems.base._robot import SoftRobot
    from soromox.systems.concentric._robot import Concentric

__all__ = ["RodInside", "SlidingBody"]


class SlidingBody(SerialBody):
    robot: "Concentric"
    has_sliding_rods = True

    def chain(self) -> Chain:
        return _chain(self.robot)

    def skin(self) -> Skin:
        """It only says that the backbone is round and has a tip. The sizes are in the chain."""
        return dataclasses.replace(Skin.of_rigid_body(), breaks=((False, True),))

    def places(self, places: Sequence[Place]) -> Places:
        anchors = [Anchor((0,), 0, (jnp.int32(0), self.fraction(place))) for place in places]
        sites = [place if isinstance(place, Site) else Site("") for place in places]
        return Places.of(self.chain().runs, anchors, offsets_of(sites))

    def frame(self, q: Coordinates, place: Place) -> Frame:
        frame = frame_in(self.chain(), q, 0, self.fraction(place))
        return frame.shifted(take(offsets_of([place]), 0)) if isinstance(place, Site) else frame

    def at_tips(self, q: Coordinates, view: Callable[[Frame], Array]) -> Array:
        """The tips of the rods, outermost first; and last the tip of the whole."""
        shape, swept = self.shape(), self.sweep(q)
        rods = range(len(self.robot.rods) - 1, -2, -1)
        fractions = jnp.stack([shape.from_port(shape.bundle.length, rod) for rod in rods])
        at_tip = lambda X: view(Located.of(swept, swept.chain.section(jnp.int32(0), X)).frame())
        return map_over(at_tip, fractions)

    def visible_length(self, q: Coordinates) -> Scalar:
        return self.shape().bundle.modes.split(q).exposed.max()

    def cut_at(self, place: Place) -> NoReturn:
        raise TypeError(
            "`section_wrench` does not take a Concentric, whose rods each carry their own wrench."
        )

    def segments_of(self, parts: Sequence[str] | None) -> tuple[bool, ...]:
        """It has an entry for each rod."""
        return tuple(parts is None or name in parts for name in self.robot._names)

    def check_place(self, name: str, place: Place, within: bool = True) -> None:
        """Any arc length will do, since one that is past the end means the tip."""
        if isinstance(place, Site):
            self.check_parts(name, [place.part])
        elif within:
            checks.check_nonnegative(name, place)

    def check_parts(self, name: str, parts: Sequence[str] | None) -> None:
        for part in parts or ():
            if part not in self.robot._names:
                raise ValueError(
                    f"`{name}` names {part!r}, and the rods of this Concentric are "
                    f"{', '.join(map(repr, self.robot._names))}."
                )

    def shape(self) -> Sliding:
        shape = self.chain().sliding
        assert shape is not None
        return shape

    def fraction(self, place: Place) -> Scalar:
        """The X by which the chain's shape knows the place."""
        return _fraction(self.robot, self.shape(), place)


def _fraction(robot: "Concentric", shape: Sliding, place: Place) -> Scalar:
    if not isinstance(place, Site):
        return shape.fraction(jnp.asarray(place))
    s = shape.bundle.length if place.s is None else place.s
    return shape.from_port(s, robot._names.index(place.part))


@filtered_jit  # so that a kernel traces and evaluates it once, however often it asks
def _chain(robot: "Concentric") -> Chain:
    """With its own payloads, and those that its rods carry."""
    chain, payloads = robot._describe(), []
    for index, rod in enumerate(robot.rods):
        if rod.masses:
            payloads.append(stack_masses(_focused(chain, index), rod.masses))
    for payload in robot.masses:
        if not isinstance(site := payload.s, Site):
            payloads.append(stack_masses(chain, [payload]))
            continue
        own, offset = stack_masses(chain, [copy_with(payload, s=jnp.zeros(()))]), offsets_of([site])
        assert chain.sliding is not None
        X = _fraction(robot, chain.sliding, site)
        inertia = jax.vmap(Inertia.to_parent)(own.inertia, offset)
        payloads.append(dataclasses.replace(own, X=X[None], inertia=inertia))
    return dataclasses.replace(chain, masses=joined(payloads)) if payloads else chain


def _focused(chain: Chain, rod: int) -> Chain:
    """The same chain, with arc lengths that count along this rod from its gripped end."""
    run = chain.runs[0]
    return copy_with(chain, runs=(copy_with(run, shape=copy_with(run.shape, focus=rod)),))


@final
class RodInside(eqx.Module):
    """One rod of a `Concentric`, as the robot on which that rod's actuators work.

    It has the rod's own segments and arc lengths, but the coordinates of the whole.
    """

    whole: "Concentric"
    index: int = eqx.field(static=True)

    @property
    def num_dofs(self) -> int:
        return self.whole.num_dofs

    @property
    def is_planar(self) -> bool:
        return False

    @property
    def segment_length(self) -> Float[Array, " segment"]:
        return self.whole.rods[self.index].segment_length

    def forward_kinematics(self, q: Coordinates, s: Place) -> Array:
        return self._body().frame(q, s).public_pose()

    def jacobian(self, q: Coordinates, s: Place) -> Array:
        return self._body().frame(q, s).inertial_jacobian()

    def jacobian_bodyframe(self, q: Coordinates, s: Place) -> Array:
        return self._body().frame(q, s).body_jacobian()

    def _body(self) -> "_RodBody":
        return _RodBody(self.whole, self.index)


@final
class _RodBody(SlidingBody):
    def __init__(self, robot: "Concentric", index: int) -> None:
        self.robot, self.index = robot, index

    @property
    def is_one_rod(self) -> bool:
        return True

    def chain(self) -> Chain:
        return _focused(super().chain(), self.index)

    def alone(self) -> "SoftRobot":
        return self.robot.rods[self.index]

    def segments_of(self, parts: Sequence[str] | None) -> tuple[bool, ...]:
        return super().segments_of([self.robot._names[self.index]])
