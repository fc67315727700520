"""Payloads."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._base import checks
from soromox._base.params import copy_with
from soromox.environment.interface import Anatomy, Body, Junction
from soromox.mechanics.interface import (
    Chain,
    Host,
    Inertia,
    Masses,
    Places,
    Pose,
    Scalar,
    Site,
    body_of,
)
from soromox.systems.description._fields import with_array_module

if TYPE_CHECKING:
    from soromox.environment.solids.interface import Shape

__all__ = ["PointMass", "anatomy_with_payloads", "kept_on_backbone", "shaped_payloads"]

# A payload may overhang by this fraction of the robot's length. A finite difference by that length
# then sees the same derivative on both sides of a payload at the tip.
_OVERHANG = 1e-4


@final
class PointMass(eqx.Module):
    """A rigid body of `mass` [kg], fixed to the backbone at arc length `s` [m], or to a `Site`.

    `offset` [m] is its centre and `inertia` [kg·m²] its rotational inertia about that centre, both
    in the section's frame: (3,) and (3, 3), or on a planar robot (2,) and a scalar.

    Several arc lengths give a row of bodies. Each other field then holds either one value that
    every body has, or one value per place along a leading axis.

    With a `shape`, in the section's frame, it touches things. The shape adds no inertia.
    """

    s: Any  # arc lengths, or one site
    mass: Float[Array, "*place"]
    offset: Float[Array, "*place axes"] | None
    inertia: Float[Array, "..."] | None
    shape: tuple["Shape", ...]

    def __init__(
        self,
        s: ArrayLike | Sequence[ArrayLike] | Site,
        mass: ArrayLike | Sequence[ArrayLike],
        offset: ArrayLike | None = None,
        inertia: ArrayLike | None = None,
        shape: "Shape | Sequence[Shape] | None" = None,
    ) -> None:
        from soromox.environment.solids.interface import as_shapes  # Most robots need no solids.

        self.shape = as_shapes(shape)
        self.s = s if isinstance(s, Site) else _as_arc_lengths(s)
        self.mass = checks.as_float("mass", mass)
        self.offset = None if offset is None else checks.as_float("offset", offset)
        self.inertia = None if inertia is None else checks.as_float("inertia", inertia)
        self._check_shape("mass", (), "for one body")
        checks.check_nonnegative("mass", self.mass)

    @property
    def _places_shape(self) -> tuple[int, ...]:
        return () if isinstance(self.s, Site) else self.s.shape

    def _check_for(self, is_planar: bool) -> None:
        kind = "on a planar robot" if is_planar else "on a spatial robot"
        if self.offset is not None:
            self._check_shape("offset", (2 if is_planar else 3,), kind)
            checks.check_finite("offset", self.offset)
        if self.inertia is not None:
            self._check_shape("inertia", () if is_planar else (3, 3), kind)
            if is_planar:
                checks.check_nonnegative("inertia", self.inertia)
            else:
                checks.check_symmetric("inertia", self.inertia, semidefinite=True)

    def _check_shape(self, name: str, of_one_body: tuple[int, ...], meaning: str) -> None:
        value, per_place = getattr(self, name), (*self._places_shape, *of_one_body)
        if value.shape != per_place:
            if self._places_shape:
                meaning += f", or {per_place} with one per place in `s`"
            checks.check_shape(name, value, of_one_body, meaning)


def _as_arc_lengths(value: Any) -> Float[Array, "*place"]:
    s = checks.as_float("s", value)
    if s.ndim > 1 or s.size == 0:
        raise ValueError(
            "`s` must have shape () for one body, or (places,) for a row of at least one; "
            f"got {s.shape}."
        )
    checks.check_nonnegative("s", s)
    return s


def check_payload(robot: Host, payload: PointMass) -> None:
    """Refuse a payload that is not on the robot, or does not have its dimension."""
    body_of(robot).check_place("s", payload.s)
    payload._check_for(robot.is_planar)


def kept_on_backbone(
    masses: Sequence[PointMass], segment_length: Float[Array, " segment"]
) -> tuple[PointMass, ...]:
    """The payloads, with those that lie beyond the tip moved to it."""

    def kept(payload: PointMass) -> PointMass:
        xp, (s, lengths) = with_array_module((payload.s, segment_length))
        is_beyond = s > lengths.sum() * (1 + _OVERHANG)
        if xp is np and not is_beyond.any():
            return payload
        return copy_with(payload, s=checks.as_float("s", xp.where(is_beyond, lengths.sum(), s)))

    return tuple(map(kept, masses))


class _Bodies(NamedTuple):
    """The fields of a payload in three dimensions, with one row per place."""

    s: Float[Array, " place"]
    mass: Float[Array, " place"]
    offset: Float[Array, "place 3"]
    inertia: Float[Array, "place 3 3"]


def _bodies_of(payload: PointMass) -> _Bodies:
    count = payload.s.size
    offset = jnp.zeros(3) if payload.offset is None else payload.offset
    offset = jnp.broadcast_to(offset, (count, offset.shape[-1]))
    inertia = jnp.zeros((3, 3)) if payload.inertia is None else payload.inertia
    if inertia.ndim < 2:  # On a planar robot, it is the moment about z.
        inertia = inertia[..., None, None] * np.diag([0.0, 0.0, 1.0])
    return _Bodies(
        payload.s.reshape(count),
        jnp.broadcast_to(payload.mass, (count,)),
        jnp.pad(offset, ((0, 0), (0, 3 - offset.shape[1]))),
        jnp.broadcast_to(inertia, (count, 3, 3)),
    )


def stack_masses(chain: Chain, masses: Sequence[PointMass]) -> Masses:
    bodies = jax.tree.map(lambda *rows: jnp.concatenate(rows), *map(_bodies_of, masses))
    inertias = jax.vmap(Inertia.of_body)(bodies.mass, bodies.offset, bodies.inertia)
    segment, X = jax.vmap(chain.place)(bodies.s)
    return Masses(segment, X, inertias, frozenset(range(len(chain.segment_length))))


class ShapedPayload(NamedTuple):
    """One body of a payload that has shapes."""

    name: str
    s: Scalar
    shapes: tuple["Shape", ...]
    mass: Scalar


def shaped_payloads(masses: Sequence[PointMass]) -> list[ShapedPayload]:
    return [
        ShapedPayload(f"masses[{index}]", s, payload.shape, mass)
        for index, payload in enumerate(masses)
        if payload.shape
        for s, mass in zip(payload.s.reshape(-1), _bodies_of(payload).mass, strict=True)
    ]


def anatomy_with_payloads(chain: Chain, masses: Sequence[PointMass]) -> Anatomy:
    """Of a robot with one backbone."""
    payloads, segments = shaped_payloads(masses), range(len(chain.segment_length))
    count = 1 + len(payloads)
    anchors = [chain.anchor(segments, chain.place(x.s)) for x in payloads]
    are_neighbours = np.zeros((count, count), bool)
    are_neighbours[0, 1:] = are_neighbours[1:, 0] = True
    return Anatomy(
        names=("backbone", *(x.name for x in payloads)),
        part_of_segment=np.zeros(len(segments), np.int32),
        bodies=[Body(1 + i, x.shapes, x.mass) for i, x in enumerate(payloads)],
        frames=Places.of(chain.runs, anchors, Pose.shift(np.zeros((len(payloads), 3)))),
        can_move=np.ones(count, bool),
        are_neighbours=are_neighbours,
        junctions=[Junction(0, 1 + i, x.s) for i, x in enumerate(payloads)],
        missing_meshes={},
    )
