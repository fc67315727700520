"""How actuators and passive elements follow their robot onto a finer mesh."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from soromox._base.checks import as_float
from soromox._base.params import copy_with
from soromox.actuation._component import Component
from soromox.actuation._identity import IdentityActuator
from soromox.actuation.joint import AffineGeneralizedCoordinateActuator
from soromox.actuation.threadlike._routing import BaseThreadlikeRoutingParams
from soromox.actuation.threadlike._transmission import Routed

__all__ = ["Remeshing", "on_new_mesh"]

_SPANS = {"start_segment_index", "end_segment_index"}


class Remeshing(NamedTuple):
    parents: Int[np.ndarray, " segment"] | None  # the old segment of each new one, in a lone rod
    maps: Callable[[], tuple[np.ndarray, np.ndarray]]  # from the old q to the new one, and back


def on_new_mesh(component: Component, remeshing: Remeshing) -> Component:
    """The same component, whose inputs mean what they did."""
    if isinstance(component, IdentityActuator):
        component = _as_affine(component)
    if isinstance(component, AffineGeneralizedCoordinateActuator):
        return _on_new_coordinates(component, *remeshing.maps())
    if not isinstance(component, Routed) and not type(component).__module__.startswith("soromox."):
        raise TypeError(
            f"A {type(component).__name__} cannot follow its robot onto another mesh, since it may "
            "count that robot's segments or coordinates. Refine the robot without it, and fit it "
            "to the result."
        )
    is_routing = lambda node: isinstance(node, BaseThreadlikeRoutingParams)
    follow = lambda node: _on_new_segments(node, remeshing.parents) if is_routing(node) else node
    return jax.tree.map(follow, component, is_leaf=is_routing)


def _as_affine(identity: IdentityActuator) -> AffineGeneralizedCoordinateActuator:
    labels = identity.metadata.labels
    affine = AffineGeneralizedCoordinateActuator.from_routing(np.eye(len(labels)), labels=labels)
    return copy_with(affine, _law=identity._law)


def _on_new_coordinates(actuator: Any, to_new: np.ndarray, to_old: np.ndarray) -> Any:
    """y = R (q − q_ref) + y₀, where q is now the old shape that is nearest to the new one."""
    old = actuator.params.transmission
    R, reference = old.routing_matrix, old.reference_configuration
    lost = reference - to_old @ (to_new @ reference)  # It is zero unless the basis has changed.
    fields = dict(
        routing_matrix=R @ to_old,
        reference_configuration=to_new @ reference,
        coordinate_offset=old.coordinate_offset - R @ lost,
    )
    new = copy_with(old, **{name: as_float(name, value) for name, value in fields.items()})
    return copy_with(actuator, params=copy_with(actuator.params, transmission=new))


def _on_new_segments(routing: BaseThreadlikeRoutingParams, parents: Any) -> Any:
    if not {field.name for field in dataclasses.fields(routing)} >= _SPANS:
        raise TypeError(
            f"The paths of a {type(routing).__name__} cannot follow their rod onto another mesh. "
            "Make `start_segment_index` and `end_segment_index` static fields of that class."
        )
    first = np.searchsorted(parents, routing.start_segment_index, side="left")
    last = np.searchsorted(parents, routing.end_segment_index, side="right") - 1
    spans = dict(start_segment_index=tuple(first.tolist()), end_segment_index=tuple(last.tolist()))
    return copy_with(routing, **spans)
