"""Tendons that run straight from site to site of an assembly."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._base import checks
from soromox._base.params import copy_with
from soromox.actuation._actuator import AnyLawActuator
from soromox.actuation._builtin import (
    ComponentParams,
    Parameterized,
    check_unchanged,
    norm_and_inverse,
)
from soromox.actuation._friction import Pieces, Sliding
from soromox.actuation._host import Channels, Coordinates, Host, MomentMatrix, check_host
from soromox.actuation._metadata import ActuatorMetadata
from soromox.actuation.core import EffortModel, Transmission
from soromox.actuation.threadlike import _guides, _winch
from soromox.mechanics.interface import Places, Site, body_of, has_body

__all__ = ["Cable", "CableParams"]


class CableParams(ComponentParams):
    """The `sites` that a cable passes, its `stiffness` [N/m] if it is wound, and any `friction`."""

    sites: tuple[Site, ...]
    stiffness: Float[Array, ""] | None
    friction: Float[Array, ""] | None

    def validate_structure(self) -> None:
        if len(self.sites) < 2 or not all(isinstance(site, Site) for site in self.sites):
            kinds = [type(site).__name__ for site in self.sites]
            raise (TypeError if len(kinds) > 1 else ValueError)(
                f"`sites` must be a sequence of at least two Sites; got {kinds}."
            )
        for name, value in self._numbers().items():
            checks.check_shape(name, value, ())

    def validate_values(self) -> None:
        for name, value in self._numbers().items():
            checks.check_nonnegative(name, value)

    def _numbers(self) -> dict[str, Array]:
        """Those that are set, by name."""
        both = dict(friction=self.friction, stiffness=self.stiffness)
        return {name: value for name, value in both.items() if value is not None}

    def _replaced_by(self, other: Any) -> Any:
        check_unchanged(
            "whether `stiffness` is set", *(x.stiffness is not None for x in (self, other))
        )
        return other


@final
class Cable(Parameterized, AnyLawActuator):
    """A tendon that runs straight from site to site, across the parts of an assembly.

    Its input is the tension [N] at its first site. With a `stiffness` [N/m] it is the length taken
    in there [m], and the tension is `stiffness` · max(ℓ(q) − ℓ(0) + u, 0). It is tied to its last
    site. Where it turns through the angle θ, the tensions on the two sides differ by a factor of up
    to exp(`friction` · θ), so as to oppose its sliding. Statics takes it to be pulled in.
    """

    _params_class: ClassVar[type] = CableParams
    _joins_sites: ClassVar[bool] = True

    def __init__(
        self,
        sites: Sequence[Site],
        *,
        stiffness: ArrayLike | None = None,
        friction: ArrayLike | None = 0.0,
    ) -> None:
        sites = tuple(sites) if isinstance(sites, Sequence) else (sites,)
        params = CableParams(sites, stiffness, friction)  # type: ignore[arg-type]
        # Friction that is known to be zero is left out, and costs nothing.
        is_smooth = not checks.is_traced(friction) and not np.any(np.asarray(friction))
        self.params, self._law = copy_with(params, friction=None) if is_smooth else params, None

    @property
    def transmission(self) -> "_CableTransmission":
        return _CableTransmission(self.params.sites, self.params.friction)

    @property
    def effort_model(self) -> EffortModel:
        if self.params.stiffness is None:
            return super().effort_model
        return _winch.through_spring(self._law, self.params.stiffness[None])

    def with_effort_model(self, model: EffortModel) -> Self:
        """The same cable with this law for its motor."""
        return super().with_effort_model(_winch.before_spring(model))

    @property
    def metadata(self) -> ActuatorMetadata:
        if self.params.stiffness is not None:
            return ActuatorMetadata(labels="cable_winding", units="m", kind="tendon")
        return ActuatorMetadata(
            labels="cable_tension", units="N", kind="tendon", lower_bounds=[0.0]
        )

    def validate_structure_for_robot(self, robot: Host) -> None:
        is_assembly = has_body(robot) and body_of(robot).has_parts
        check_host(self, robot, is_assembly, "an Assembly, whose parts its sites name")
        for site in self.params.sites:
            body_of(robot).check_place("sites", site)

    def _lengths(self, robot: Host, q: Coordinates) -> Channels:
        return -self.coordinates(robot, q)

    def _law_coordinates(self, robot: Host, q: Coordinates) -> Channels:
        """The shortening since q = 0, if it is wound."""
        y = self.coordinates(robot, q)
        return (
            y if self.params.stiffness is None else y - self.coordinates(robot, jnp.zeros_like(q))
        )


@final
class _CableTransmission(Transmission):
    """y is minus the cable's length."""

    sites: tuple[Site, ...]
    friction: Float[Array, ""] | None

    _is_stiff: ClassVar[bool] = False

    @property
    def num_channels(self) -> int:
        return 1

    @property
    def _is_lossless(self) -> bool:
        return self.friction is None

    @property
    def _has_coulomb_friction(self) -> bool:
        return self.friction is not None

    def coordinates(self, robot: Host, q: Coordinates) -> Channels:
        return -norm_and_inverse(jnp.diff(self._points(robot, q), axis=0))[0].sum(keepdims=True)

    def moment_matrix(self, robot: Host, q: Coordinates) -> MomentMatrix:
        return self._pull(robot, q, self.friction)[:, None]

    def velocities(self, robot: Host, q: Coordinates, qd: Coordinates) -> Channels:
        return self._coordinate_jacobian(robot, q) @ qd

    def _coordinate_jacobian(self, robot: Host, q: Coordinates) -> Float[Array, "channel dof"]:
        return self._pull(robot, q, None)[None]

    def _pieces(self, robot: Host, q: Coordinates) -> Pieces:
        assert self.friction is not None
        lengths = lambda q: _guides.chord_lengths(self._points(robot, q))[None]
        return Pieces(
            jacobian=_guides.chord_jacobian(lengths, q),
            wrap=self.friction * _guides.turns(self._points(robot, q))[None],
            length=-self.coordinates(robot, q),
            scale=-jnp.ones(1),
        )

    def _wrenches_on_sites(
        self, robot: Host, q: Coordinates, effort: Channels, sliding: Sliding | None
    ) -> tuple[Places, Array]:
        located = body_of(robot).locate(q, self.sites)
        points = located.poses().position
        if sliding is not None:
            return located.places, _wrenches(points, sliding.tensions()[0])
        return located.places, effort * _wrenches(points, _guides.pulled_in(points, self.friction))

    def _points(self, robot: Host, q: Coordinates) -> Float[Array, "site 3"]:
        return body_of(robot).locate(q, self.sites).poses().position

    def _pull(self, robot: Host, q: Coordinates, friction: Array | None) -> Coordinates:
        located = body_of(robot).locate(q, self.sites)
        points = located.poses().position
        return located.force(_wrenches(points, _guides.pulled_in(points, friction)))


def _wrenches(points: Float[Array, "site 3"], tensions: Array | None) -> Float[Array, "site 6"]:
    forces = _guides.pulls_on_guides(points, tensions)
    return jnp.hstack([jnp.cross(points, forces), forces])
