"""The magnets of a robot, and the force of a field on them.

A magnetic moment m in the field B has the energy −m · B. So it feels the moment m × B and the force
∇(m · B).
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, final

import jax
import jax.numpy as jnp

from soromox._base import checks
from soromox.actuation._host import Host
from soromox.geometry.interface import cross
from soromox.mechanics.interface import (
    BodyForce,
    Instant,
    Moving,
    Places,
    Scalar,
    Slice,
    Sweep,
    Vector,
    Wrench,
    as_place,
    body_of,
)

__all__ = ["MagneticForce", "Magnets", "as_dipoles", "as_magnetization"]


def as_magnetization(value: Any) -> Any:
    return None if value is None else checks.as_field("magnetization", value)


def as_dipoles(given: Any) -> tuple[tuple[Any, Vector], ...]:
    is_pair = lambda x: isinstance(x, tuple | list) and len(x) == 2
    if not isinstance(given, tuple | list) or not all(map(is_pair, given)):
        raise TypeError(
            "`dipoles` must be a list of pairs of a place and a moment, such as "
            f"`[(0.1, [0.01, 0, 0])]`; got {given!r}."
        )
    return tuple((as_place(s), checks.as_space_vector("dipoles", moment)) for s, moment in given)


class Magnets(NamedTuple):
    magnetization: Any
    dipoles: Sequence[tuple[Any, Vector]]
    parts: tuple[str, ...] | None

    def check_given(self) -> None:
        if self.magnetization is None and not self.dipoles:
            raise ValueError("Give a `magnetization` or `dipoles`, or the field acts on nothing.")

    def check_for(self, robot: Host) -> None:
        body_of(robot).check_parts("parts", self.parts)
        for place, _ in self.dipoles:
            body_of(robot).check_place("dipoles", place)

    def in_field(self, robot: Host, field: Callable[[Vector, Instant], Vector]) -> "MagneticForce":
        """`field` is a pytree."""
        frames, moments, acts_on = Places(), None, body_of(robot).segments_of(self.parts)
        if self.dipoles:
            frames = body_of(robot).places([place for place, _ in self.dipoles])
            moments = jnp.stack([moment for _, moment in self.dipoles])
        if self.magnetization is None:
            acts_on = (False,) * len(acts_on)
        return MagneticForce(
            body_of(robot).skin(), acts_on, frames, moments, self.magnetization, field
        )


class MagneticForce(BodyForce):
    magnetization: Any
    field: Callable[[Vector, Instant], Vector]

    acts_on_material: ClassVar[bool] = True
    reads_input: ClassVar[bool] = True  # The field may be that of an actuator's coils.

    @property
    def reads_arc_length(self) -> bool:
        return callable(self.magnetization)

    def on_slice(self, moving: Moving, section: Slice, now: Instant) -> Wrench:
        magnetization = checks.field_at("magnetization", self.magnetization, section.s)
        return self.on_frame(moving, section.area * magnetization, now)

    def on_frame(self, moving: Moving, own: Vector, now: Instant) -> Wrench:
        moment = moving.pose.rotation @ own
        B, pull_back = jax.vjp(lambda point: self.field(point, now), moving.pose.position)
        return jnp.concatenate([cross(moment, B), *pull_back(moment)])

    def coenergy(self, sweep: Sweep, now: Instant) -> Scalar:
        """Σ m · B."""
        aligned = _Alignment(**vars(self))
        return aligned.samples(sweep, now)[1][:, 0].sum()


@final
class _Alignment(MagneticForce):
    """Not a force: each entry of its wrench is m · B, so that its samples sum to the coenergy."""

    def on_frame(self, moving: Moving, own: Vector, now: Instant) -> Wrench:
        return jnp.full(6, (moving.pose.rotation @ own) @ self.field(moving.pose.position, now))
