"""What actuators and passive elements have in common."""

import abc
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import equinox as eqx
import jax

from soromox._base.checks import is_traced
from soromox._base.params import BaseSystemParams
from soromox.actuation._host import (
    Host,
)

__all__ = ["Component", "Shortcuts"]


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


class Shortcuts(NamedTuple):
    """The private members with which built-in classes avoid calling some of their public methods.

    A user's subclass that overrides one of those methods must not inherit the shortcuts, which
    would bypass it. It gets the general members of the base class instead.
    """

    names: frozenset[str]
    bypassed_methods: frozenset[str]

    def owner(self, cls: type, base: type, name: str) -> type:
        """The class whose member of that name holds for `cls`."""
        for owner in cls.__mro__:
            if name in vars(owner):
                return owner
            if not self.bypassed_methods.isdisjoint(vars(owner)):
                break
        return base

    def member(self, instance: eqx.Module, base: type, name: str) -> Any:
        """That member of an instance: a bound method, or the value of a property or a constant."""
        member = vars(self.owner(type(instance), base, name))[name]
        return member.__get__(instance) if hasattr(member, "__get__") else member
