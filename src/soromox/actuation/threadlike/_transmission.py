"""Routed paths as a transmission, and the queries that everything threadlike answers."""

from types import ModuleType
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import (
    as_shaped,
    broadcast,
    check_entries,
    check_finite,
    check_nonnegative,
    check_positive,
    is_traced,
)
from soromox._base.params import assemble
from soromox.actuation._builtin import (
    ComponentParams,
    Parameterized,
    check_channels,
    check_unchanged,
)
from soromox.actuation._friction import Pieces, Sliding
from soromox.actuation._host import (
    Channels,
    Coordinates,
    Host,
    MomentMatrix,
    States,
    as_coordinates,
    check_host,
)
from soromox.actuation.core import Transmission
from soromox.actuation.threadlike import _at_section, _capstan, _guides, _paths
from soromox.actuation.threadlike._routing import (
    BaseThreadlikeRoutingParams,
    Law,
    ThreadlikeRouting,
    as_routing,
    check_routing,
)
from soromox.mechanics.interface import Scalar, Wrench, body_of, has_body

__all__: list[str] = []


class ThreadlikeTransmissionParams(ComponentParams):
    """A routing's params, and the factor σ from each path's length to its work coordinate.

    `friction` is the capstan coefficient μ. With a `hysteresis_length` [m], it turns round over
    about that much sliding, and not at once. `guides` holds the arc lengths of any guides.
    """

    routing: BaseThreadlikeRoutingParams
    guides: Float[Array, " guide"] | None = eqx.field(default=None, kw_only=True)
    coordinate_scale: Channels
    friction: Channels | None = None
    hysteresis_length: Channels | None = None

    @property
    def num_channels(self) -> int:
        return self.routing.num_paths

    def validate_structure(self) -> None:
        check_routing(self.routing, self.guides)
        check_channels(self, self.num_channels, "coordinate_scale")
        if self.hysteresis_length is not None:
            check_channels(self, self.num_channels, "friction", "hysteresis_length")
        elif self.friction is not None:
            check_channels(self, self.num_channels, "friction")

    def validate_values(self) -> None:
        self.routing.validate()
        check_finite("coordinate_scale", self.coordinate_scale)
        if self.friction is not None:
            check_nonnegative("friction", self.friction)
        if self.hysteresis_length is not None:
            check_positive("hysteresis_length", self.hysteresis_length)

    def _replaced_by(self, other: Any) -> Any:
        check_same_option("hysteresis_length", self, other)
        self.routing.assert_same_topology(other.routing)
        return other


class Routed(Parameterized):
    """The path queries and robot checks of everything threadlike.

    Only the routing's two functions are stored; its numbers live in `params` alone.
    """

    _offset_fn: Law = eqx.field(static=True)
    _derivative_fn: Law = eqx.field(static=True)

    @property
    def routing(self) -> ThreadlikeRouting:
        return assemble(
            ThreadlikeRouting,
            params=self._routed_params().routing,
            guides=self._routed_params().guides,
            offset_fn=self._offset_fn,
            derivative_fn=self._derivative_fn,
        )

    def path_lengths(self, robot: Host, q: Coordinates) -> Channels:
        """ℓ [m], without sign or scale."""
        return self._geometry.lengths(self.routing, robot, self._configuration(robot, q))

    def path_velocities(self, robot: Host, q: Coordinates, qd: Coordinates) -> Channels:
        """dℓ/dt [m/s], without sign or scale."""
        return as_coordinates("qd", qd, robot) @ self._lengths_and_gradient(robot, q)[1]

    def path_poses(self, robot: Host, q: Coordinates, s: Any) -> Float[Array, "path world"]:
        """The world position of each path at the arc length s, clamped to that path's span."""
        q, s = self._configuration(robot, q), as_shaped("s", s, (), "a scalar")
        return self._geometry.positions(self.routing, robot, q, s)

    def validate_structure_for_robot(self, robot: Host) -> None:
        self._check_rod(robot)
        _paths.check_fit(self.routing, robot)

    def validate_values_for_robot(self, robot: Host) -> None:
        if robot.is_planar:
            _paths.check_in_plane(self.routing, robot)
        if (guides := self.routing.guides) is not None and not is_traced(
            guides, robot.segment_length
        ):
            length = np.asarray(robot.segment_length).sum()
            within = np.asarray(guides) <= length * (1 + 1e-6)
            check_entries("guides", guides, within, f"at most the robot's length, {length:g} m")

    def _values_to_validate(self) -> Any:
        return self._routing_params()

    def _routed_params(self) -> Any:
        """The params that hold its `routing` and its `guides`."""
        return self.params

    def _routing_params(self) -> BaseThreadlikeRoutingParams:
        return self._routed_params().routing

    @property
    def _geometry(self) -> ModuleType:
        """The module that knows how its paths run."""
        return _paths if self._routed_params().guides is None else _guides

    def _use_functions_of(self, routing: Any) -> None:
        """Take the functions of `routing`, which linear params can do without."""
        params = self._routing_params()
        routing = as_routing("routing", params if routing is None else routing)
        routing.params.assert_same_topology(params)
        if routing.guides is not None and self._routed_params().guides is None:
            raise ValueError(
                "`routing` has guides, but only lends its functions here. Give the params "
                "`guides=routing.guides`."
            )
        self._offset_fn, self._derivative_fn = routing.offset_fn, routing.derivative_fn

    def _lengths_and_gradient(self, robot: Host, q: Coordinates) -> tuple[Channels, MomentMatrix]:
        return self._geometry.lengths_and_gradient(
            self.routing, robot, self._configuration(robot, q)
        )

    def _configuration(self, robot: Host, q: Any) -> Coordinates:
        self._check_rod(robot)  # a component can be queried without having been installed
        return as_coordinates("q", q, robot)

    def _check_rod(self, robot: Host) -> None:
        is_rod = has_body(robot) and body_of(robot).is_one_rod
        check_host(self, robot, is_rod, "a continuum robot (PCS, PlanarPCS, GVS)")
        self._routing_params().validate_structure_for_robot(len(robot.segment_length))


class ThreadlikeTransmission(Routed, Transmission):
    """y = σ ℓ. The numbers come from `params`; `routing` only lends its functions."""

    _params_class: ClassVar[type] = ThreadlikeTransmissionParams
    _is_stiff: ClassVar[bool] = False

    def __init__(self, params: ThreadlikeTransmissionParams, *, routing: Any = None) -> None:
        self.params = self._checked(params)
        self._use_functions_of(routing)

    @property
    def num_channels(self) -> int:
        return self.params.num_channels

    def coordinates(self, robot: Host, q: Coordinates) -> Channels:
        return self.params.coordinate_scale * self.path_lengths(robot, q)

    def moment_matrix(self, robot: Host, q: Coordinates) -> MomentMatrix:
        """The generalized force per unit effort. With friction, that of pulling in."""
        if self._is_lossless:
            return self._coordinate_jacobian(robot, q).T
        p, q = self.params, self._configuration(robot, q)
        return self._with_friction(robot, q, p.coordinate_scale, p.friction, by_path=True)

    def velocities(self, robot: Host, q: Coordinates, qd: Coordinates) -> Channels:
        """ẏ, on which friction has no bearing."""
        if self._is_lossless:
            return super().velocities(robot, q, qd)
        return self.params.coordinate_scale * self.path_velocities(robot, q, qd)

    @property
    def _is_lossless(self) -> bool:
        return self.params.friction is None

    @property
    def _num_states(self) -> int:
        return 0 if self.params.hysteresis_length is None else self.num_channels

    @property
    def _has_coulomb_friction(self) -> bool:
        p = self.params
        return p.friction is not None and p.hysteresis_length is None and self.num_channels > 0

    def _pieces(self, robot: Host, q: Coordinates) -> Pieces:
        return self._single_pieces(robot, q).grouped()

    def _single_pieces(self, robot: Host, q: Coordinates) -> Pieces:
        pieces = _capstan.pieces if self.params.guides is None else _guides.pieces
        jacobian, angles = pieces(self.routing, robot, q)
        return Pieces(
            jacobian=jacobian,
            wrap=self.params.friction[:, None] * angles,
            length=jnp.full(self.num_channels, robot.segment_length.sum()),
            scale=self.params.coordinate_scale,
        )

    def _carried(
        self, robot: Host, q: Coordinates, s: Scalar, qd: Coordinates | None, effort: Channels
    ) -> Wrench:
        if self._is_lossless:
            ratios = None
        elif qd is None or not self._has_coulomb_friction:
            ratios = jnp.exp(-jnp.cumsum(self._single_pieces(robot, q).wrap, axis=1))
        else:
            ratios = Sliding.of(self._single_pieces(robot, q), qd, effort).ratios()
        tension = -self.params.coordinate_scale * effort
        return _at_section.carried(self.routing, robot, q, s, tension, ratios)

    def _coordinate_jacobian(self, robot: Host, q: Coordinates) -> Float[Array, "channel dof"]:
        return (self.params.coordinate_scale * self._lengths_and_gradient(robot, q)[1]).T

    def _force(self, robot: Host, q: Coordinates, effort: Channels) -> Coordinates:
        thrust = self.params.coordinate_scale * effort
        if self._is_lossless:
            return self._geometry.force(self.routing, robot, q, thrust)
        return self._with_friction(robot, q, thrust, self.params.friction)

    def _with_friction(
        self,
        robot: Host,
        q: Coordinates,
        thrust: Channels,
        friction: Channels,
        by_path: bool = False,
    ) -> Array:
        force = _capstan.force if self.params.guides is None else _guides.force
        return force(self.routing, robot, q, thrust, friction, by_path)

    def _force_and_rate(
        self, robot: Host, q: Coordinates, qd: Coordinates, effort: Channels, state: States
    ) -> tuple[Coordinates, States]:
        if not self._num_states:
            return super()._force_and_rate(robot, q, qd, effort, state)
        p = self.params
        force = self._with_friction(robot, q, p.coordinate_scale * effort, p.friction * state)
        return force, self._slip_rate(self.velocities(robot, q, qd), effort, state)

    def _moment_matrix_with_slip(self, robot: Host, q: Coordinates, state: States) -> MomentMatrix:
        if not self._num_states:
            return self.moment_matrix(robot, q)
        scale, friction = self.params.coordinate_scale, self.params.friction * state
        return self._with_friction(robot, q, scale, friction, by_path=True)

    def _slip_rate(self, velocity: Channels, effort: Channels, state: States) -> States:
        if not self._num_states:
            return state
        scale = jnp.abs(self.params.coordinate_scale)
        sliding = _driven(velocity, effort) / jnp.where(scale > 0, scale, 1.0)
        return _capstan.dahl_rate(state, sliding, self.params.hysteresis_length)

    def _slip_after(
        self, robot: Host, before: Coordinates, q: Coordinates, effort: Channels, state: States
    ) -> States:
        start, end = (self._geometry.elongations(self.routing, robot, x) for x in (before, q))
        slid = jnp.sign(self.params.coordinate_scale) * (end - start)
        return _capstan.dahl_step(state, _driven(slid, effort), self.params.hysteresis_length)


def _driven(motion: Channels, effort: Channels) -> Channels:
    """The motion in the direction of the effort, which friction weakens whatever its sign."""
    return jnp.where(effort < 0, -motion, motion)


def transmission_params(
    routing: ThreadlikeRouting, scale: Any, friction: Any = 0.0, length: Any = None
) -> ThreadlikeTransmissionParams:
    """From per-channel values. Friction that is known to be zero is left out, and costs nothing."""
    count = routing.num_paths
    friction = broadcast("friction", friction, count)
    if isinstance(length, bool | np.bool_):
        raise TypeError(
            f"`hysteresis_length` must be a distance such as 1e-4 [m], or None; got {length}."
        )
    if length is not None:
        length = broadcast("hysteresis_length", length, count)
    elif not is_traced(friction) and not np.asarray(friction).any():
        friction = None
    scale = broadcast("coordinate_scale", scale, count)
    return ThreadlikeTransmissionParams(
        routing.params, scale, friction, length, guides=routing.guides
    )


def check_same_option(name: str, old: Any, new: Any) -> None:
    before, after = ("None" if getattr(p, name) is None else "an array" for p in (old, new))
    check_unchanged(f"`{name}`", before, after)
