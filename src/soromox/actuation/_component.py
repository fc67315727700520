"""What actuators and passive elements have in common."""

import abc
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax

from soromox._checks import is_traced
from soromox._params import BaseSystemParams
from soromox.actuation._host import (
    Host,
)

__all__ = ["Component", "drop_shortcuts"]


class Component(eqx.Module):
    """What actuators and passive elements share: updates, and checks against their robot."""

    if TYPE_CHECKING:

        @property
        def params(self) -> Any: ...

    else:
        params: eqx.AbstractVar[BaseSystemParams]

    @abc.abstractmethod
    def with_params(self, params: Any) -> Self:
        """The same component with other numbers."""

    def update_params(self, **updates: Any) -> Self:
        """The same component with some fields of its params replaced."""
        return self.with_params(self.params.replace(**updates))

    def validate_structure_for_robot(self, robot: Host) -> None:
        """Hook for checks of the host's kind and of shapes. It must be safe on tracers."""

    def validate_values_for_robot(self, robot: Host) -> None:
        """Hook for checks that need the component's concrete numbers."""

    def validate_for_robot(self, robot: Host) -> None:
        """Run the structure hook, and the value hook unless its data are traced."""
        self.validate_structure_for_robot(robot)
        if not is_traced(self._values_to_validate()):
            with jax.ensure_compile_time_eval():
                self.validate_values_for_robot(robot)

    def _values_to_validate(self) -> Any:
        return self.params


def drop_shortcuts(cls: type, base: type, methods: set[str], *shortcuts: str) -> None:
    """Keep a subclass that overrides one of `methods` from inheriting shortcuts that bypass it."""
    if methods & vars(cls).keys():
        for name in set(shortcuts) - vars(cls).keys():
            setattr(cls, name, getattr(base, name))
