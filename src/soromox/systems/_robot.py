"""What every robot offers. A family adds its parameters and describes its chain."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._checks import as_float, check_shape, check_type
from soromox._params import copy_with
from soromox.actuation._forces import PassiveForce
from soromox.environment._loads import as_force, as_loads
from soromox.mechanics import _dynamics, _springs
from soromox.mechanics._forces import StateForce
from soromox.mechanics._model import Model
from soromox.mechanics._relaxation import Relaxation
from soromox.mechanics._shapes import State
from soromox.mechanics._site import as_place
from soromox.mechanics._spatial import PLANAR, Coordinates, Scalar
from soromox.mechanics._springs import Springs
from soromox.mechanics._sweep import sweep
from soromox.native._loops import map_over
from soromox.simulation import SystemState
from soromox.systems._appearance import Appearance
from soromox.systems._by_name import get_by_name, set_by_name
from soromox.systems._methods import numerical
from soromox.systems._models import ConstantForce, OwnActuation
from soromox.systems._point_mass import PointMass
from soromox.systems._robot_components import ActuatedRobot, Channels
from soromox.systems._robot_text import robot_text
from soromox.systems._section_wrench import section_wrench

if TYPE_CHECKING:
    from soromox.systems.assembly import Assembly

__all__ = ["SoftRobot"]

Matrix = Float[Array, "dof dof"]


class SoftRobot(ActuatedRobot):
    """M q̈ + C q̇ + G + τ_el + D q̇ = τ_u + τ_ext, with the state y = [q, q̇, auxiliary].

    Robots are immutable pytrees. Every numerical method works under `jit`, `vmap` and both modes
    of differentiation, by its arguments and by the robot's parameters.
    """

    @abc.abstractmethod
    def with_params(self, params: Any) -> Self:
        """The same robot with other body parameters of the same shapes."""

    def update_params(self, **updates: Any) -> Self:
        """The same robot with these fields of its params changed."""
        return self.with_params(self.params.replace(**updates))

    def get(self, name: str) -> Float[Array, "..."]:
        """The numbers that a name selects, such as `"friction"` or `"density[0]"`, as in `fit`."""
        return get_by_name(self, name)

    def set(self, values: Mapping[str, ArrayLike]) -> Self:
        """The same robot with these values, by the names of `get`. They may be traced."""
        return set_by_name(self, values)

    def __repr__(self) -> str:
        return robot_text(self)

    def with_masses(self, *masses: PointMass) -> Self:
        """The same robot, carrying these payloads as well."""
        for mass in masses:
            check_type("masses", mass, PointMass)
            self._check_payload(mass)
        return copy_with(self, masses=self.masses + masses)

    def floating(self) -> "Assembly":
        """The assembly of this robot, named `"body"`, on a free joint at its `base_pose`."""
        from soromox.systems import Assembly, JointSpec, Part

        return Assembly([Part("body", self, joint=JointSpec.free())], gravity=self.params.gravity)

    def rest_state(self) -> SystemState:
        """At t = 0, with q = 0 and without velocity."""
        return SystemState(0.0, as_float("y", np.zeros(self.state_size)))

    def rest_input(self) -> Channels:
        """The input with which the robot is left alone: the one nearest to zero within its bounds.

        An HSA whose rods have no stiffness until they are twisted gets half its motors' range.
        """
        nearest = [
            jnp.clip(0.0, m.lower_bounds, m.upper_bounds) for m in self.actuator_input_metadata
        ]
        return jnp.concatenate(nearest) if nearest else jnp.zeros(self.num_actuators)

    @property
    def state_size(self) -> int:
        return 2 * self.num_dofs + self._num_auxiliary

    def pack_state(
        self, q: ArrayLike, qd: ArrayLike, auxiliary_state: ArrayLike | None = None
    ) -> Array:
        """y, along the last axis. Auxiliary states default to zero."""
        q = as_float("q", q)
        stack = q.shape[:-1]
        check_shape("q", q, (*stack, self.num_dofs))
        if auxiliary_state is None:
            auxiliary_state = np.zeros((*stack, self._num_auxiliary))
        qd, z = as_float("qd", qd), as_float("auxiliary_state", auxiliary_state)
        check_shape("qd", qd, q.shape)
        check_shape("auxiliary_state", z, (*stack, self._num_auxiliary))
        return jnp.concatenate([q, qd, z], axis=-1)

    def split_state(self, y: ArrayLike) -> tuple[Array, Array, Array]:
        """(q, q̇, auxiliary states), along the last axis."""
        y, n = as_float("y", y), self.num_dofs
        check_shape("y", y, (*y.shape[:-1], self.state_size))
        return y[..., :n], y[..., n : 2 * n], y[..., 2 * n :]

    @numerical
    def inertia_matrix(self, q: Coordinates) -> Matrix:
        """M, payloads included."""
        return _dynamics.mass_matrix(self._swept(q))

    @numerical
    def coriolis_matrix(self, q: Coordinates, qd: Coordinates) -> Matrix:
        """The Christoffel form, for which Ṁ − 2C is skew: half the derivative of C q̇ by q̇."""
        column = lambda e: jax.jvp(lambda qd: self._inertial_force(q, qd), (qd,), (e / 2,))[1]
        return map_over(column, jnp.eye(self.num_dofs)).T

    @numerical
    def gravitational_force(self, q: Coordinates) -> Coordinates:
        """G = ∂U_g/∂q, which is minus the pull of gravity."""
        return self._inertial_force(q, gravity=True)

    @numerical
    def dynamics_terms(
        self, q: Coordinates, qd: Coordinates
    ) -> tuple[Matrix, Coordinates, Coordinates]:
        """(M, C q̇, G)."""
        return self.inertia_matrix(q), self._inertial_force(q, qd), self.gravitational_force(q)

    @numerical
    def stiffness_matrix(self) -> Matrix:
        """The constant K of the body, as for a linear material, and without passive elements."""
        return _springs.stiffness_matrix(self._chain())

    @numerical
    def damping_matrix(self, q: Coordinates) -> Matrix:
        """D, of the body and the passive elements."""
        return _springs.damping_matrix(self._chain()) + self.passive_damping_matrix(q)

    @numerical
    def elastic_force(self, q: Coordinates) -> Coordinates:
        """τ_el = ∂U_el/∂q."""
        return _springs.elastic_force(self._chain(), q) + self.passive_elastic_force(q)

    @numerical
    def potential_force(self, q: Coordinates) -> Coordinates:
        """G + τ_el."""
        return self.gravitational_force(q) + self.elastic_force(q)

    @numerical
    def kinetic_energy(self, q: Coordinates, qd: Coordinates) -> Scalar:
        """½ q̇ᵀ M q̇ [J]."""
        return qd @ self._inertial_force(q, qdd=qd) / 2

    @numerical
    def gravitational_energy(self, q: Coordinates) -> Scalar:
        """Zero at the world's origin."""
        return -self._chain().gravity @ _dynamics.whole_inertia(self._swept(q)).moment

    @numerical
    def center_of_mass(self, q: Coordinates) -> Float[Array, " world"]:
        """In the world [m], payloads included."""
        mass, moment, _ = _dynamics.whole_inertia(self._swept(q))
        return moment[: 2 if self.is_planar else 3] / mass

    @numerical
    def momentum(self, q: Coordinates, qd: Coordinates) -> Float[Array, " d"]:
        """Angular about the world's origin [kg·m²/s], and then linear [kg·m/s], in world axes."""
        momentum = _dynamics.momentum(self._swept(q), qd)
        return momentum[PLANAR] if self.is_planar else momentum

    @numerical
    def elastic_energy(self, q: Coordinates) -> Scalar:
        """U_el [J], of the body and the passive elements."""
        return _springs.elastic_energy(self._chain(), q) + self.passive_elastic_energy(q)

    @numerical
    def potential_energy(self, q: Coordinates) -> Scalar:
        """U_g + U_el [J]."""
        return self.gravitational_energy(q) + self.elastic_energy(q)

    @numerical
    def total_energy(self, q: Coordinates, qd: Coordinates) -> Scalar:
        """Kinetic plus potential [J]."""
        return self.kinetic_energy(q, qd) + self.potential_energy(q)

    def section_wrench(
        self,
        q: ArrayLike,
        s: Any,
        qd: ArrayLike | None = None,
        u: ArrayLike | None = None,
        *,
        loads: Any = (),
    ) -> Float[Array, " d"]:
        """[moment, force] that all beyond `s` applies to the section there, in its frame.

        At s = 0 it is what a load cell under the base reads. It includes the pull of the tendons
        that cross the section. Unless q is an equilibrium under `u` and the `loads` at t = 0, the
        robot accelerates, and its inertia counts too.
        """
        self._check_place("s", place := as_place(s))
        return self._section_wrench(q, place, qd, u, as_loads(loads, self))

    @numerical
    def _section_wrench(
        self, q: Any, s: Any, qd: Any = None, u: Any = None, loads: tuple = ()
    ) -> Float[Array, " d"]:
        qd = jnp.zeros_like(q) if qd is None else qd
        u = jnp.zeros(self.num_actuators) if u is None else u
        return section_wrench(self, q, s, qd, u, loads)

    def forward_dynamics(
        self, t: ArrayLike, y: ArrayLike, actuation_args: tuple | None = None
    ) -> Array:
        """ẏ. `actuation_args` is `(u,)` or `(u, tau_ext)`; what is missing or `None` is zero."""
        if actuation_args is None:
            return self._rates(y)
        if not isinstance(actuation_args, tuple | list) or len(actuation_args) not in (1, 2):
            raise ValueError(
                f"`actuation_args` must be None, `(u,)` or `(u, tau_ext)`; got {actuation_args!r}."
            )
        return self._rates(y, *actuation_args)

    @numerical
    def _rates(
        self, y: ArrayLike, u: Channels | None = None, tau_ext: Coordinates | None = None
    ) -> Array:
        outside = () if tau_ext is None else (ConstantForce(tau_ext),)
        u = jnp.zeros(self.num_actuators) if u is None else u
        return self._model((), outside, 0).vector_field(jnp.zeros(()), jnp.asarray(y), u)

    def _model(self, loads: tuple, outside: tuple[StateForce, ...], extra_states: int) -> Model:
        chain = self._chain()
        relaxations = (Relaxation(x) for x in chain.continua if x.laws[1] is not None)
        own = Springs(), *relaxations, *self._own_forces(), *self._forces_from_outside()
        return Model(chain, (*own, *(as_force(load, self) for load in loads), *outside))

    def _appearance(self) -> Appearance:
        """What the renderers draw beside its sections, or in their place."""
        return Appearance()

    def _start(self) -> Coordinates:
        """Where a search for an equilibrium starts."""
        return np.zeros(self.num_dofs, jnp.result_type(float))  # type: ignore[return-value]

    def _with_bodies_of(self, other: Any) -> Self:
        """With the params of a like robot and of its parts, checked, and what follows from them."""
        return self.with_params(other.params)

    def _own_forces(self) -> tuple[StateForce, ...]:
        """Those of its actuators and passive elements."""
        return *self._drives(), *(PassiveForce(self, element) for element in self.passive_elements)

    def _drives(self) -> tuple[StateForce, ...]:
        """The forces that take the input and own the auxiliary states."""
        overridden = type(self).actuation_force is not SoftRobot.actuation_force
        if overridden and not any(actuator._num_states for actuator in self.actuators):
            return (OwnActuation(self),)
        return self._actuator_forces()

    def _inertial_force(
        self,
        q: Coordinates,
        qd: Coordinates | None = None,
        qdd: Coordinates | None = None,
        gravity: bool = False,
    ) -> Coordinates:
        """M q̈ + C q̇, and G if asked."""
        chain, state = (
            self._chain(),
            State(q, *(jnp.zeros_like(q) if x is None else x for x in (qd, qdd))),
        )
        return _dynamics.inverse_dynamics(sweep(chain, state, gravity))
