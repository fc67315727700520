"""What a file holds of actuators and passive elements."""

from collections.abc import Callable
from typing import Any

from soromox import actuation
from soromox._base.saved_forms import Fields, HoldsCode, SavedForm, public_classes
from soromox.actuation._builtin import chosen_law
from soromox.actuation.threadlike._routing import is_linear

__all__ = ["CLASSES", "FORMS"]


def _params_of(component: Any) -> Any:
    if hasattr(component, "routing") and not is_linear(component.routing):
        raise HoldsCode("routing law")
    return component.params


def _component_fields(component: Any) -> Fields:
    return dict(params=_params_of(component), name=component.name)


def _actuator(arguments: Callable[[Any], Fields]) -> SavedForm:
    """For an actuator whose constructor takes those arguments. Its law is set afterwards."""

    def build(cls: type, fields: Fields) -> actuation.Actuator:
        law = fields.pop("effort_model")
        return cls(**fields) if law is None else cls(**fields).with_effort_model(law)

    return SavedForm(lambda x: arguments(x) | {"effort_model": chosen_law(x)}, build)


def _actuator_of_params(*metadata: str) -> SavedForm:
    """Its constructor takes `params`, a `name` and those entries of its metadata."""
    return _actuator(
        lambda x: _component_fields(x) | {key: getattr(x.metadata, key) for key in metadata}
    )


def _build_threadlike_impedance(cls: type, fields: Fields) -> actuation.ThreadlikeImpedance:
    params = dict(vars(fields.pop("params")))
    routing, guides = actuation.ThreadlikeRouting(params.pop("routing")), params.pop("guides")
    routing = routing if guides is None else routing.with_guides(guides)
    return cls(routing=routing, **params, **fields)


CLASSES = public_classes(actuation)

FORMS: dict[type, SavedForm] = {
    actuation.IdentityActuator: _actuator(lambda x: dict(num_channels=x.num_channels)),
    actuation.AffineGeneralizedCoordinateActuator: _actuator_of_params("labels", "units"),
    actuation.ArticulatedTendonActuator: _actuator_of_params("labels"),
    actuation.ArticulatedMcKibbenActuator: _actuator_of_params("labels"),
    actuation.ThreadlikeActuator: _actuator_of_params("kind", "labels", "units"),
    actuation.Cable: _actuator(lambda x: dict(vars(x.params))),
    actuation.MagneticActuator: _actuator(lambda x: dict(vars(x.params), parts=x.parts)),
    actuation.ArticulatedTendonImpedance: SavedForm(_component_fields),
    actuation.ThreadlikeImpedance: SavedForm(_component_fields, _build_threadlike_impedance),
    actuation.BondedFiber: SavedForm(lambda x: dict(vars(_params_of(x)))),
    actuation.EffortChain: SavedForm(build=lambda cls, fields: cls(*fields["models"])),
    actuation.ThreadlikeActuatorParams: SavedForm(
        optional_fields=("pretension", "wall_compliance")
    ),
    actuation.ThreadlikeTransmissionParams: SavedForm(optional_fields=("guides",)),
    actuation.ThreadlikeImpedanceParams: SavedForm(optional_fields=("guides",)),
}
