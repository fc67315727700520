"""Fibres that are bonded to a rod, and so stretch with each section at their offset.

A fibre has the tangent t of any routed path, and t₀ when the rod is at rest. Its strain is
ε = ‖t‖ / ‖t₀‖ − 1, its tension is EA ε, and it stores ∫ ½ EA ε² ‖t₀‖ ds.
"""

from typing import Any, ClassVar, NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import broadcast, check_nonnegative
from soromox.actuation._builtin import ComponentParams, check_channels, norm_and_inverse
from soromox.actuation._host import Channels, Coordinates, Host
from soromox.actuation.core import PassiveElement
from soromox.actuation.threadlike import _paths
from soromox.actuation.threadlike._routing import (
    BaseThreadlikeRoutingParams,
    as_routing,
    check_routing,
)
from soromox.actuation.threadlike._transmission import Routed
from soromox.mechanics.interface import (
    ElementBlocks,
    RodNode,
    Scalar,
    Wrench,
    along_rod,
    body_of,
    node_at,
    stiffness_blocks,
)

__all__: list[str] = []


class BondedFiberParams(ComponentParams):
    """A routing's params, and each fibre's `stiffness` EA [N]."""

    guides: ClassVar[None] = None

    routing: BaseThreadlikeRoutingParams
    stiffness: Channels

    def validate_structure(self) -> None:
        check_routing(self.routing, None)
        check_channels(self, self.routing.num_paths, "stiffness")

    def validate_values(self) -> None:
        self.routing.validate()
        check_nonnegative("stiffness", self.stiffness)

    def _replaced_by(self, other: Any) -> Any:
        self.routing.assert_same_topology(other.routing)
        return other


class _Crossing(NamedTuple):
    """The fibres where they cross one section."""

    offset: Float[Array, "path 3"]
    direction: Float[Array, "path 3"]
    inverse_length: Channels  # 1 / ‖t‖
    elongation: Channels  # ‖t‖ − ‖t₀‖
    stiffness: Channels  # EA / ‖t₀‖, or zero outside a fibre's span

    @property
    def tension(self) -> Channels:
        return self.stiffness * self.elongation

    def energy(self) -> Scalar:
        """Per length of the rod."""
        return self.tension @ self.elongation / 2

    def wrench(self) -> Wrench:
        """The derivative of the energy by the rod's strain."""
        return _paths.wrenches(self.offset, self.direction, self.tension).sum(axis=0)

    def section_stiffness(self) -> Float[Array, "6 6"]:
        """The second derivative, but for the softening by a fibre that is compressed.

        Along itself a fibre has its own stiffness. Across itself it has its tension over ‖t‖.
        """
        across = jnp.maximum(self.tension, 0.0) * self.inverse_length

        def of_springs(direction: Float[Array, "path 3"], stiffness: Channels) -> Array:
            unit = _paths.wrenches(self.offset, direction, jnp.ones_like(stiffness))
            return (unit.T * stiffness) @ unit

        axes = (jnp.broadcast_to(axis, self.offset.shape) for axis in np.eye(3))
        along = of_springs(self.direction, self.stiffness - across)
        return sum((of_springs(axis, across) for axis in axes), along)


@final
class BondedFiber(Routed, PassiveElement):
    """Fibres that are glued to a rod all along their paths, such as a strain-limiting layer.

    Unlike a cable, a fibre cannot slide, so its tension differs from section to section. It has no
    tension while the rod is at rest, resists compression too, and has neither mass nor damping.

    Args:
        routing: Where the fibres run, as for tendons, but without guides.
        stiffness: Young's modulus times the area, EA [N], of each fibre or of all alike.
    """

    _params_class: ClassVar[type] = BondedFiberParams

    def __init__(self, routing: Any, stiffness: Any) -> None:
        routing = as_routing("routing", routing)
        if routing.guides is not None:
            raise ValueError(
                "`routing` must have no guides, since a BondedFiber follows the rod all along. "
                "For a spring that runs from guide to guide, use ThreadlikeImpedance."
            )
        stiffness = broadcast("stiffness", stiffness, routing.num_paths)
        self.params = BondedFiberParams(routing.params, stiffness)
        self._use_functions_of(routing)

    def elastic_energy(self, robot: Host, q: Coordinates) -> Scalar:
        def step(energy: Scalar, node: RodNode) -> tuple[Scalar, None]:
            return energy + node.weight * self._crossing(robot, node).energy(), None

        q = self._configuration(robot, q)
        return along_rod(body_of(robot).chain(), q, step, jnp.zeros((), q.dtype))[0]

    def elastic_force(self, robot: Host, q: Coordinates) -> Coordinates:
        def step(carry: None, node: RodNode) -> tuple[None, Wrench]:
            return carry, node.weight * self._crossing(robot, node).wrench()

        q = self._configuration(robot, q)
        return along_rod(body_of(robot).chain(), q, step, None)[1]

    def _force(self, robot: Host, q: Coordinates, qd: Coordinates) -> Coordinates:
        return self.elastic_force(robot, q)

    def _stiffness_blocks(self, robot: Host, q: Coordinates) -> tuple[ElementBlocks, ...]:
        of_section = lambda node: self._crossing(robot, node).section_stiffness()
        return stiffness_blocks(body_of(robot).chain(), q, of_section)

    def _carried(self, robot: Host, q: Coordinates, s: Scalar, qd: Coordinates) -> Wrench:
        return self._crossing(robot, node_at(body_of(robot).chain(), q, s)).wrench()

    def _crossing(self, robot: Host, node: RodNode) -> _Crossing:
        routing = self.routing
        offset, tangent = _paths.tangents(routing, routing.params, robot, node)
        elongation, at_rest = _paths.growth(node, offset, tangent)
        inside = _paths.row(_paths.presence(routing, robot).astype(tangent.dtype), node.segment)
        inverse_length = norm_and_inverse(tangent)[1]
        return _Crossing(
            offset=offset,
            direction=tangent * inverse_length[:, None],
            inverse_length=inverse_length,
            elongation=elongation,
            stiffness=inside * self.params.stiffness * norm_and_inverse(at_rest)[1],
        )
