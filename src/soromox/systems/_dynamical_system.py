import abc
import equinox as eqx


class DynamicalSystem(eqx.Module):
    num_dofs: int = eqx.field(static=True)
    num_actuators: int = eqx.field(static=True)

    @abc.abstractmethod
    def forward_dynamics(self, t, y, actuation_args=None): ...

    def __hash__(self):
        return id(self)
