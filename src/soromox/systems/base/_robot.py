"""What every robot offers.

The methods here only check their arguments and pass them on. The mechanics is in `mechanics`, and
the sums over actuators are in `actuation`. A family adds its params, and describes its chain.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from soromox._base.checks import (
    as_count,
    as_float,
    as_shaped,
    check_entries,
    check_shape,
    check_type,
)
from soromox._base.params import copy_with
from soromox.actuation import (
    Actuator,
    ActuatorMetadata,
    EffortModel,
    IdentityActuator,
    PassiveElement,
)
from soromox.actuation.interface import Actuation, Channels, count_states
from soromox.environment.interface import SolidBody
from soromox.environment.loads.interface import as_force, as_loads
from soromox.geometry import poses
from soromox.mechanics.interface import (
    PLANAR,
    Chain,
    Coordinates,
    Frame,
    Model,
    Place,
    Relaxation,
    Scalar,
    StateForce,
    States,
    as_place,
    at_each,
    coriolis_matrix,
    damping_matrix,
    elastic_energy,
    elastic_force,
    inertial_force,
    mass_matrix,
    momentum,
    springs_of,
    stiffness_matrix,
    whole_inertia,
)
from soromox.simulation import SystemState
from soromox.systems.base._abscissa import AbscissaMethods
from soromox.systems.base._appearance import Appearance
from soromox.systems.base._body import SerialBody
from soromox.systems.base._by_name import get_by_name, set_by_name
from soromox.systems.base._dynamical_system import DynamicalSystem
from soromox.systems.base._input_ranges import Bounds
from soromox.systems.base._methods import numerical, packing_constants
from soromox.systems.base._models import ConstantForce, OwnActuation
from soromox.systems.base._robot_text import robot_text
from soromox.systems.base._section_wrench import section_wrench
from soromox.systems.base._stress import stress
from soromox.systems.base._substeps import needed_substeps
from soromox.systems.base._updates import as_components, component_at, with_component, with_params
from soromox.systems.description._floating_base import FloatingBaseMethods
from soromox.systems.description._point_mass import PointMass, check_payload

if TYPE_CHECKING:
    from soromox.systems.assembly import Assembly

__all__ = ["SoftRobot"]

Matrix = Float[Array, "dof dof"]
Jacobian = Float[Array, "d dof"]
Jacobians = Float[Array, "points d dof"]
Points = Any  # arc lengths, or a sequence of places


class SoftRobot(DynamicalSystem, AbscissaMethods, FloatingBaseMethods):
    """M q̈ + C q̇ + G + τ_el + D q̇ = τ_u + τ_ext, with the state y = [q, q̇, auxiliary].

    Robots are immutable pytrees. Every numerical method works under `jit`, `vmap` and both modes
    of differentiation, by its arguments and by the robot's parameters. The input u has the channels
    of the `actuators`, in their order.

    A pose is a 4×4 matrix in the world, or [θ, x, y] for a planar robot. The body Jacobian gives
    the twist g⁻¹ġ. The inertial one gives the angular velocity and the velocity of the point
    itself, in world axes. `s` is the distance along the undeformed backbone, or on an assembly a
    `Site`.
    """

    params: Any
    masses: tuple[PointMass, ...]
    actuators: tuple[Actuator, ...]
    passive_elements: tuple[PassiveElement, ...]

    supports_articulated_tendon_routing: ClassVar[bool] = False

    # What a family has to give.

    _params_class: ClassVar[type]

    @abc.abstractmethod
    def _describe(self) -> Chain:
        """The family's chain, from `params`, without payloads."""

    @abc.abstractmethod
    def _fixed_sizes(self, params: Any) -> dict[str, int]:
        """The sizes that an update may not change, by the names that an error gives them."""

    @property
    @abc.abstractmethod
    def segment_length(self) -> Float[Array, " segments"]:
        """The undeformed length of each segment [m]."""

    @abc.abstractmethod
    def cross_section_geometry(self, q: Coordinates, s: Scalar) -> tuple[Int[Array, ""], Array]:
        """The `CrossSectionGeometry` at `s`, and its dimensions [m]."""

    # Parameters and states.

    def with_params(self, params: Any) -> Self:
        """The same robot with other body parameters of the same shapes."""
        return with_params(self, params)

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
            check_payload(self, mass)
        return copy_with(self, masses=self.masses + masses)

    def refined(self, factor: int = 2) -> Self:
        """The same physical robot on a finer mesh, with the same inputs.

        Each segment of each rod is cut into `factor` equal ones, and a `Concentric` gets that many
        times its `resolution`. Rigid links and an HSA have no mesh, and stay as they are.
        `analysis.refine` finds the mesh that a tolerance needs.
        """
        from soromox.systems.refinement.interface import refined

        return refined(self, factor)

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
        return jnp.clip(jnp.zeros(self.num_actuators), *self._input_bounds())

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

    # Kinematics.

    @property
    def length(self) -> Scalar:
        return jnp.sum(self.segment_length)

    @property
    def is_planar(self) -> bool:
        return self.params.is_planar

    @property
    def base_pose(self) -> Float[Array, "3"] | Float[Array, "7"]:
        return self.params.base_pose

    @property
    def base_transform(self) -> Float[Array, "3 3"] | Float[Array, "4 4"]:
        convert = (
            poses.planar_pose_to_transform if self.is_planar else poses.quaternion_pose_to_transform
        )
        return convert(self.base_pose)

    @numerical
    def forward_kinematics(self, q: Coordinates, s: Place) -> Array:
        """The pose of the backbone at `s`."""
        return self._body().frame(q, s).public_pose()

    @numerical
    def forward_kinematics_batched(self, q: Coordinates, s_ps: Points) -> Array:
        """The pose at each of the arc lengths `s_ps`."""
        return at_each(lambda s: self.forward_kinematics(q, s), s_ps)

    @numerical
    def forward_kinematics_tips(self, q: Coordinates) -> Array:
        """The pose at the end of each segment."""
        return self._body().at_tips(q, Frame.public_pose)

    def backbone(self, q: ArrayLike, num_points: int) -> Any:
        """The poses at `num_points` evenly spaced arc lengths, from the base to the tip.

        An assembly gives a dict of them, with the name of each part that has a backbone.
        """
        count = as_count("num_points", num_points)
        check_entries("num_points", count, count >= 2, "at least 2, for the base and the tip")
        return self._backbone(q, count)

    @numerical
    def _backbone(self, q: Any, num_points: int) -> Array | dict[str, Array]:
        return self._body().backbone(q, num_points)

    @numerical
    def jacobian_tips(self, q: Coordinates) -> Jacobians:
        """The inertial Jacobian at the end of each segment."""
        return self._body().at_tips(q, Frame.inertial_jacobian)

    @numerical
    def jacobian_inertialframe(self, q: Coordinates, s: Place) -> Jacobian:
        """From q̇ to the angular velocity and the velocity of the point at `s`, in world axes."""
        return self._body().frame(q, s).inertial_jacobian()

    @numerical
    def jacobian_bodyframe(self, q: Coordinates, s: Place) -> Jacobian:
        """From q̇ to the twist g⁻¹ġ of the section at `s`."""
        return self._body().frame(q, s).body_jacobian()

    @numerical
    def jacobian_and_time_derivative_inertialframe(
        self, q: Coordinates, qd: Coordinates, s: Place
    ) -> tuple[Jacobian, Jacobian]:
        """(J, J̇) of the inertial Jacobian."""
        return jax.jvp(lambda q: self._body().frame(q, s).inertial_jacobian(), (q,), (qd,))

    @numerical
    def jacobian_and_time_derivative_bodyframe(
        self, q: Coordinates, qd: Coordinates, s: Place
    ) -> tuple[Jacobian, Jacobian]:
        """(J, J̇) of the body Jacobian."""
        return jax.jvp(lambda q: self._body().frame(q, s).body_jacobian(), (q,), (qd,))

    @numerical
    def jacobian_inertialframe_batched(self, q: Coordinates, s_ps: Points) -> Jacobians:
        """The inertial Jacobian at each of `s_ps`."""
        return at_each(lambda s: self.jacobian_inertialframe(q, s), s_ps)

    @numerical
    def jacobian_bodyframe_batched(self, q: Coordinates, s_ps: Points) -> Jacobians:
        """The body Jacobian at each of `s_ps`."""
        return at_each(lambda s: self.jacobian_bodyframe(q, s), s_ps)

    @numerical
    def jacobian_and_time_derivative_inertialframe_batched(
        self, q: Coordinates, qd: Coordinates, s_ps: Points
    ) -> tuple[Jacobians, Jacobians]:
        """The inertial (J, J̇) at each of `s_ps`."""
        return at_each(lambda s: self.jacobian_and_time_derivative_inertialframe(q, qd, s), s_ps)

    @numerical
    def jacobian_and_time_derivative_bodyframe_batched(
        self, q: Coordinates, qd: Coordinates, s_ps: Points
    ) -> tuple[Jacobians, Jacobians]:
        """The body (J, J̇) at each of `s_ps`."""
        return at_each(lambda s: self.jacobian_and_time_derivative_bodyframe(q, qd, s), s_ps)

    jacobian = jacobian_inertialframe
    jacobian_batched = jacobian_inertialframe_batched
    jacobian_and_time_derivative = jacobian_and_time_derivative_inertialframe
    jacobian_and_time_derivative_batched = jacobian_and_time_derivative_inertialframe_batched

    # Actuators and passive elements.

    @property
    def actuator_input_metadata(self) -> tuple[ActuatorMetadata, ...]:
        return self._actuation().metadata()

    @numerical
    def actuator_coordinates(self, q: Coordinates) -> Channels:
        """What each channel's effort works on, such as a length or a volume."""
        return self._actuation().coordinates(q)

    @numerical
    def actuator_velocities(self, q: Coordinates, qd: Coordinates) -> Channels:
        """The rates of `actuator_coordinates`."""
        return self._actuation().velocities(q, qd)

    @numerical
    def actuator_coordinate_jacobian(self, q: Coordinates) -> Float[Array, "channels dof"]:
        """∂y/∂q. Without friction, it is the transpose of `actuation_matrix`."""
        return self._actuation().coordinate_jacobian(q)

    @numerical
    def actuation_matrix(self, q: Coordinates) -> Float[Array, "dof channels"]:
        """A(q), which takes efforts to generalized forces."""
        return self._actuation().matrix(q)

    @numerical
    def actuator_efforts(
        self,
        q: Coordinates,
        u: Channels,
        qd: Coordinates | None = None,
        *,
        actuation_matrix: Float[Array, "dof channels"] | None = None,
        auxiliary_state: States | None = None,
    ) -> Channels:
        """What the effort models make of `u`. A known `actuation_matrix` saves computing it.

        `auxiliary_state` is the end of y. Without it, the actuators' states are steady.
        """
        A = actuation_matrix
        if A is not None:
            A = as_shaped("actuation_matrix", A, (self.num_dofs, self.num_actuators))
        return self._actuation().efforts(q, u, qd, auxiliary_state, A)

    @numerical
    def actuation_force(
        self,
        q: Coordinates,
        u: Channels,
        qd: Coordinates | None = None,
        *,
        auxiliary_state: States | None = None,
    ) -> Coordinates:
        """τ_u = A(q) · efforts, with steady states unless `auxiliary_state` is given.

        The friction of tendons opposes their sliding at `qd`. Without it, they are pulled in.
        """
        return self._actuation().force(q, u, qd, auxiliary_state)

    @numerical
    def passive_elastic_force(self, q: Coordinates) -> Coordinates:
        """The passive elements' share of τ_el."""
        return self._actuation().passive_sum("elastic_force", q, q.shape)

    @numerical
    def passive_damping_matrix(self, q: Coordinates) -> Float[Array, "dof dof"]:
        """The passive elements' share of D."""
        return self._actuation().passive_sum("damping_matrix", q, 2 * q.shape)

    @numerical
    def passive_elastic_energy(self, q: Coordinates) -> Scalar:
        """The passive elements' share of U_el."""
        return self._actuation().passive_sum("elastic_energy", q, ())

    def with_effort_model(self, index: int, model: EffortModel) -> Self:
        """The same robot, with another effort law in one of its built-in actuators."""
        actuator = component_at(self, "actuators", index)
        if not hasattr(actuator, "with_effort_model"):
            raise TypeError(
                f"Actuator {index}, a {type(actuator).__name__}, has no `with_effort_model`. "
                "Return the law from its `effort_model` instead."
            )
        return with_component(self, "actuators", index, actuator.with_effort_model(model))

    def with_actuator_params(self, index: int, params: Any) -> Self:
        """The same robot with other params for one actuator."""
        actuator = component_at(self, "actuators", index).with_params(params)
        return with_component(self, "actuators", index, actuator)

    def update_actuator_params(self, index: int, **updates: Any) -> Self:
        """The same robot with these fields of one actuator's params changed."""
        params = component_at(self, "actuators", index).params
        return self.with_actuator_params(index, params.replace(**updates))

    def with_passive_element_params(self, index: int, params: Any) -> Self:
        """The same robot with other params for one passive element."""
        element = component_at(self, "passive_elements", index).with_params(params)
        return with_component(self, "passive_elements", index, element)

    def update_passive_element_params(self, index: int, **updates: Any) -> Self:
        """The same robot with these fields of one passive element's params changed."""
        params = component_at(self, "passive_elements", index).params
        return self.with_passive_element_params(index, params.replace(**updates))

    # Dynamics and energies.

    @numerical
    def inertia_matrix(self, q: Coordinates) -> Matrix:
        """M, payloads included."""
        return mass_matrix(self._body().sweep(q))

    @numerical
    def coriolis_matrix(self, q: Coordinates, qd: Coordinates) -> Matrix:
        """The Christoffel form, for which Ṁ − 2C is skew: half the derivative of C q̇ by q̇."""
        return coriolis_matrix(self._body().chain(), q, qd)

    @numerical
    def gravitational_force(self, q: Coordinates) -> Coordinates:
        """G = ∂U_g/∂q, which is minus the pull of gravity."""
        return inertial_force(self._body().chain(), q, gravity=True)

    @numerical
    def dynamics_terms(
        self, q: Coordinates, qd: Coordinates
    ) -> tuple[Matrix, Coordinates, Coordinates]:
        """(M, C q̇, G)."""
        coriolis = inertial_force(self._body().chain(), q, qd)
        return self.inertia_matrix(q), coriolis, self.gravitational_force(q)

    @numerical
    def stiffness_matrix(self) -> Matrix:
        """The constant K of the body, as for a linear material, and without passive elements."""
        return stiffness_matrix(self._body().chain())

    @numerical
    def damping_matrix(self, q: Coordinates) -> Matrix:
        """D, of the body and the passive elements."""
        return damping_matrix(self._body().chain(), q) + self.passive_damping_matrix(q)

    @numerical
    def elastic_force(self, q: Coordinates) -> Coordinates:
        """τ_el = ∂U_el/∂q."""
        return elastic_force(self._body().chain(), q) + self.passive_elastic_force(q)

    @numerical
    def potential_force(self, q: Coordinates) -> Coordinates:
        """G + τ_el."""
        return self.gravitational_force(q) + self.elastic_force(q)

    @numerical
    def kinetic_energy(self, q: Coordinates, qd: Coordinates) -> Scalar:
        """½ q̇ᵀ M q̇ [J]."""
        return qd @ inertial_force(self._body().chain(), q, qdd=qd) / 2

    @numerical
    def gravitational_energy(self, q: Coordinates) -> Scalar:
        """Zero at the world's origin."""
        return -self._body().chain().gravity @ whole_inertia(self._body().sweep(q)).moment

    @numerical
    def center_of_mass(self, q: Coordinates) -> Float[Array, " world"]:
        """In the world [m], payloads included."""
        mass, moment, _ = whole_inertia(self._body().sweep(q))
        return moment[: 2 if self.is_planar else 3] / mass

    @numerical
    def momentum(self, q: Coordinates, qd: Coordinates) -> Float[Array, " d"]:
        """Angular about the world's origin [kg·m²/s], and then linear [kg·m/s], in world axes."""
        about_origin = momentum(self._body().sweep(q), qd)
        return about_origin[PLANAR] if self.is_planar else about_origin

    @numerical
    def elastic_energy(self, q: Coordinates) -> Scalar:
        """U_el [J], of the body and the passive elements."""
        return elastic_energy(self._body().chain(), q) + self.passive_elastic_energy(q)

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
        s: Place,
        qd: ArrayLike | None = None,
        u: ArrayLike | None = None,
        *,
        loads: Sequence[Callable] | Callable = (),
    ) -> Float[Array, " d"]:
        """[moment, force] that all beyond `s` applies to the section there, in its frame.

        At s = 0 it is what a load cell under the base reads. It includes the pull of the tendons
        that cross the section. Unless q is an equilibrium under `u` and the `loads` at t = 0, the
        robot accelerates, and its inertia counts too.
        """
        self._body().check_place("s", place := as_place(s))
        return self._section_wrench(q, place, qd, u, as_loads(loads, self))  # type: ignore[arg-type]

    @numerical
    def _section_wrench(
        self,
        q: Coordinates,
        s: Place,
        qd: Coordinates | None = None,
        u: Channels | None = None,
        loads: tuple = (),
    ) -> Float[Array, " d"]:
        u = jnp.zeros(self.num_actuators) if u is None else u
        return section_wrench(self, q, s, qd, u, loads)

    def stress(
        self,
        q: ArrayLike,
        s: Place,
        qd: ArrayLike | None = None,
        u: ArrayLike | None = None,
        *,
        loads: Sequence[Callable] | Callable = (),
    ) -> Float[Array, "2"]:
        """The sizes of the largest normal and shear stress [Pa] in a rod's material at `s`.

        They follow by the theory of beams from the `section_wrench` of the same arguments, less
        what tendons, chambers and fibres carry of it. They count per area of the section at rest.
        """
        self._body().check_place("s", place := as_place(s))
        return self._stress(q, place, qd, u, as_loads(loads, self))  # type: ignore[arg-type]

    @numerical
    def _stress(
        self,
        q: Coordinates,
        s: Place,
        qd: Coordinates | None = None,
        u: Channels | None = None,
        loads: tuple = (),
    ) -> Float[Array, "2"]:
        return stress(self, q, s, qd, jnp.zeros(self.num_actuators) if u is None else u, loads)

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

    @packing_constants
    @numerical
    def _rates(
        self, y: ArrayLike, u: Channels | None = None, tau_ext: Coordinates | None = None
    ) -> Array:
        outside = () if tau_ext is None else (ConstantForce(tau_ext),)
        u = jnp.zeros(self.num_actuators) if u is None else u
        return self._model(()).with_forces(outside).vector_field(jnp.zeros(()), jnp.asarray(y), u)

    # Construction.

    def _set_fields(
        self, params: Any, num_dofs: int, actuators: Any, passive_elements: Any
    ) -> None:
        """The end of a family's `__init__`, once its own fields are set."""
        self.params, self.num_dofs, self.masses = params, num_dofs, ()
        actuators = IdentityActuator(num_dofs) if actuators is None else actuators
        self.actuators = as_components("actuators", actuators, Actuator)
        self.passive_elements = as_components("passive_elements", passive_elements, PassiveElement)
        self.num_actuators = sum(actuator.num_channels for actuator in self.actuators)

    def __check_init__(self) -> None:
        for component in (*self.actuators, *self.passive_elements):
            component.validate_for_robot(self)

    # What a family may change.

    _is_one_rod: ClassVar[bool] = False  # whether a tendon can run through it from base to tip

    @property
    def _is_unloaded_bundle(self) -> bool:
        """Whether it is known to be sliding rods without weight, actuators or springs."""
        return False

    def _for_statics(self) -> Self:
        """With what can be known of it before its numbers are traced."""
        return self

    def _body(self) -> SolidBody:
        return SerialBody(self)

    def _actuation(self) -> Actuation:
        return Actuation(self, self.actuators, self.passive_elements)

    @property
    def _num_auxiliary(self) -> int:
        """The number of first-order states, which follow q and q̇ in y."""
        return count_states(self.actuators)

    def _model(self, loads: tuple) -> Model:
        chain = self._body().chain()
        relaxations = (Relaxation(x) for x in chain.continua if x.laws[1] is not None)
        actuators = *self._own_forces(), *self._actuation().outside_forces()
        own = springs_of(chain), *relaxations, *actuators
        return Model(chain, (*own, *(as_force(load, self) for load in loads)))

    def _needed_substeps(self, dt: Array, loads: tuple) -> int | Array:
        return needed_substeps(self, dt, loads)

    def _usual_state(self, bounds: Bounds) -> SystemState:
        """The state from which trials find its scales, with an input within the bounds."""
        return SystemState(0.0, self.rest_state().y, bounds.idle)

    def _input_bounds(self) -> tuple[ArrayLike, ArrayLike]:
        if not (metadata := self.actuator_input_metadata):
            return -np.inf, np.inf
        lower, upper = zip(*((m.lower_bounds, m.upper_bounds) for m in metadata), strict=True)
        return jnp.concatenate(lower), jnp.concatenate(upper)

    def _own_forces(self) -> tuple[StateForce, ...]:
        """The forces that take the input and own the auxiliary states, and the passive ones."""
        actuation = self._actuation()
        is_overridden = type(self).actuation_force is not SoftRobot.actuation_force
        if is_overridden and not count_states(self.actuators):
            return OwnActuation(self), *actuation.passive_forces()
        return *actuation.driving_forces(), *actuation.passive_forces()

    def _section_areas(self, radii: Float[Array, "segment 2"]) -> Float[Array, "segment 3"]:
        """Of the material at the start, the middle and the end of each segment [m²]."""
        return np.pi * (radii @ np.array([[1, 0.5, 0], [0, 0.5, 1]])) ** 2

    def _largest_stresses(self, wrench: Float[Array, "6"], s: Scalar) -> Float[Array, "2"]:
        """If it `_is_one_rod`: in the section at s, when its material carries this wrench."""
        raise NotImplementedError

    def _hollow_segments(self) -> tuple[bool, ...]:
        return (False,) * len(self.segment_length)

    def _section_kinds(self) -> tuple[str, ...]:
        """For each segment: "circle", "ellipse" or "rectangle"."""
        return ("circle",) * len(self.segment_length)

    def _appearance(self) -> Appearance:
        """What the renderers draw beside its sections, or in their place."""
        return Appearance()

    def _with_bodies_of(self, other: Self) -> Self:
        """With the params of a like robot and of its parts, checked, and what follows from them."""
        return self.with_params(other.params)
