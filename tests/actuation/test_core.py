"""The interfaces, users' own components, and the robot's side of actuation."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from actuation.hosts import pendulum
from jaxtyping import Array, Float
from numpy.testing import assert_allclose, assert_array_equal

import soromox.actuation
from soromox.actuation import (
    Actuator,
    ActuatorMetadata,
    AffineGeneralizedCoordinateActuator,
    AffineGeneralizedCoordinateTransmission,
    ArticulatedTendonImpedance,
    DirectEffort,
    EffortModel,
    IdentityActuator,
    IdentityActuatorParams,
    IdentityTransmission,
    PassiveElement,
    Transmission,
    cable,
    core,
    effort,
    joint,
    magnetic,
    mckibben,
    threadlike,
)
from soromox.systems.params import BaseSystemParams

Q, QD = np.array([0.3, -0.2]), np.array([1.0, 2.0])


class Gain(BaseSystemParams):
    gain: Float[Array, ""]


class Crank(Transmission):
    """y = r sin q₀."""

    radius: Float[Array, ""]

    @property
    def num_channels(self):
        return 1

    def coordinates(self, robot, q):
        return self.radius * jnp.sin(q[:1])

    def moment_matrix(self, robot, q):
        return jnp.zeros((len(q), 1)).at[0, 0].set(self.radius * jnp.cos(q[0]))


class Servo(EffortModel):
    def effort(self, control, coordinate, velocity):
        return 10 * (control - coordinate) - velocity


class CrankDrive(Actuator):
    params: Gain
    effort_model: EffortModel = Servo()

    @property
    def transmission(self):
        return Crank(self.params.gain)

    @property
    def metadata(self):
        return ActuatorMetadata(labels=["crank"], units="m")

    def with_params(self, params):
        return type(self)(params, self.effort_model)


class Dashpot(PassiveElement):
    params: Gain

    def with_params(self, params):
        return Dashpot(params)

    def damping_matrix(self, robot, q):
        return self.params.gain * jnp.eye(len(q))


def test_the_package_exports_every_public_name():
    modules = cable, core, effort, joint, magnetic, mckibben, threadlike
    names = {name for module in modules for name in module.__all__}
    assert set(soromox.actuation.__all__) == names - {"ThreadlikeKind"}
    assert len(names) == 43


def test_metadata_defaults():
    metadata = ActuatorMetadata(labels=["a", "b"], units="N")
    assert (metadata.labels, metadata.units, metadata.kind) == (("a", "b"), ("N", "N"), "generic")
    assert_array_equal(jax.tree.leaves(metadata), [[-np.inf] * 2, [np.inf] * 2])


@pytest.mark.parametrize(
    "bad",
    [
        {"units": ["N"]},
        {"kind": "motor"},
        {"lower_bounds": 0.0},
        {"upper_bounds": [0, np.nan]},
        {"lower_bounds": [0, 2], "upper_bounds": [1, 1]},
    ],
)
def test_metadata_refuses(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ActuatorMetadata(**{"labels": ["a", "b"], "units": "N"} | bad)


@pytest.mark.parametrize(
    "base, members",
    [
        (Transmission, "num_channels coordinates moment_matrix"),
        (EffortModel, "effort"),
        (Actuator, "transmission effort_model params metadata with_params"),
        (PassiveElement, "params with_params"),
    ],
)
def test_every_abstract_member_is_needed(base, members):
    define = lambda names: type(base)("Own", (base,), {n: property(lambda _: 0) for n in names})
    assert isinstance(define(members.split())(), base)
    for left_out in members.split():
        with pytest.raises(TypeError, match=left_out):
            define(set(members.split()) - {left_out})()


def test_identity():
    robot = pendulum()
    (actuator,) = robot.actuators
    assert type(actuator) is IdentityActuator and type(actuator.effort_model) is DirectEffort
    assert actuator.with_params(IdentityActuatorParams()).update_params().num_channels == 2
    metadata = actuator.metadata
    assert metadata.labels == ("generalized_effort_0", "generalized_effort_1")
    assert (metadata.units[0], metadata.kind) == ("generalized effort", "identity")
    assert_array_equal(actuator.coordinates(robot, Q), Q)
    assert_array_equal(actuator.moment_matrix(robot, Q), np.eye(2))
    assert_array_equal(robot.actuation_force(Q, [-3, 4]), [-3, 4])
    with pytest.raises(ValueError, match="num_channels"):
        IdentityTransmission(-1)
    with pytest.raises(ValueError, match="num_dofs"):
        pendulum(actuators=IdentityActuator(3))
    with pytest.raises(TypeError, match="IdentityActuatorParams"):
        actuator.with_params(Gain(1))


@pytest.mark.parametrize("coordinate", [False, True])
@pytest.mark.parametrize("velocity", [False, True])
def test_only_what_an_effort_model_requires_is_computed(coordinate, velocity, monkeypatch):
    calls = []
    for name, shape in (("coordinates", (1,)), ("moment_matrix", (2, 1))):
        spy = lambda *_, name=name, shape=shape: calls.append(name) or np.ones(shape)
        monkeypatch.setattr(Crank, name, spy)

    class Law(EffortModel):
        requires_coordinate: ClassVar[bool] = coordinate
        requires_velocity: ClassVar[bool] = velocity

        def effort(self, control, y, yd):
            assert (y is not None, yd is not None) == (coordinate, velocity)
            return control

    drive = CrankDrive(Gain(1), Law())
    drive.efforts(None, Q, [1], QD)
    assert calls == ["coordinates"] * coordinate + ["moment_matrix"] * velocity

    calls.clear()
    drive.efforts(None, Q, [1], QD, transmission_matrix=np.ones((2, 1)))
    assert "moment_matrix" not in calls
    with pytest.raises(ValueError, match="transmission_matrix"):
        drive.efforts(None, Q, [1], transmission_matrix=np.ones((1, 2)))

    calls.clear()
    with jax.disable_jit():  # Otherwise a first trace finds out how the law is called.
        jax.eval_shape(pendulum(actuators=drive).actuation_force, Q, np.ones(1), QD)
    assert calls.count("moment_matrix") == 1


def test_own_components_mix_with_built_in_ones_in_their_order():
    affine = AffineGeneralizedCoordinateActuator.from_routing([[1, 2], [0, 3]])
    robot = pendulum(actuators=[CrankDrive(Gain(0.5)), affine], passive_elements=Dashpot(Gain(7)))
    assert robot.num_actuators == 3 and robot.actuator_input_metadata[0].labels == ("crank",)

    u, y, arm = np.array([1.0, 2.0, -3.0]), 0.5 * np.sin(Q[0]), 0.5 * np.cos(Q[0])
    A = np.array([[arm, 1, 0], [0, 2, 3]])
    at_rest = np.array([10 * (1 - y), 2, -3])
    moving = at_rest - [arm * QD[0], 0, 0]
    assert_allclose(robot.actuation_matrix(Q), A)
    assert_allclose(robot.actuator_coordinates(Q), [y, -0.1, -0.6])
    assert_allclose(robot.actuator_velocities(Q, QD), QD @ A)
    assert_allclose(robot.actuator_efforts(Q, u), at_rest)
    assert_allclose(robot.actuator_efforts(Q, u, QD / 2, actuation_matrix=2 * A), moving)
    assert robot.passive_elastic_energy(Q) == 0

    y = np.concatenate([Q, QD])
    by_hand = pendulum().forward_dynamics(0, y, (A @ moving - 7 * QD,))
    assert_allclose(robot.forward_dynamics(0, y, (u,)), by_hand, rtol=1e-12)


def test_a_robot_without_inputs():
    robot = pendulum(actuators=(), passive_elements=None)
    assert (robot.num_actuators, robot.actuators, robot.passive_elements) == (0, (), ())
    assert robot.actuation_matrix(Q).shape == (2, 0)
    assert_array_equal(robot.actuation_force(Q, []), [0, 0])


def test_an_override_in_a_subclass_of_a_built_in_reaches_the_dynamics():
    class Geared(AffineGeneralizedCoordinateTransmission):
        def moment_matrix(self, robot, q):
            return 2 * super().moment_matrix(robot, q)

    class GearedActuator(AffineGeneralizedCoordinateActuator):
        @property
        def transmission(self):
            return Geared(self.params.transmission)

    class Weak(ArticulatedTendonImpedance):
        def elastic_force(self, robot, q):
            return 0 * q

    actuator = GearedActuator.from_routing([[1, 2]])
    assert_array_equal(pendulum(actuators=actuator).actuation_force(Q, [1]), [2, 4])
    assert actuator._has_own_geometry and CrankDrive(Gain(1), DirectEffort())._has_own_geometry
    assert not AffineGeneralizedCoordinateActuator.from_routing([[1, 2]])._has_own_geometry
    weak = Weak.from_routing([[1, 2]], stiffness=5, damping=1)
    assert_array_equal(weak._force(pendulum(), Q, QD), [5, 10])


def test_a_result_of_the_wrong_shape_names_its_method():
    class Scalar(Servo):
        def effort(self, control, coordinate, velocity):
            return control[0]

    with pytest.raises(ValueError, match=r"Scalar\.effort.*\(1,\)"):
        pendulum(actuators=CrankDrive(Gain(1), Scalar())).actuation_force(Q, [1])


def test_robots_check_components_when_built_and_updated():
    class Small(CrankDrive):
        def validate_values_for_robot(self, robot):
            if self.params.gain > robot.params.length[0]:
                raise ValueError("The crank is longer than its link.")

    robot = pendulum(actuators=Small(Gain(0.5)))
    for action in (
        lambda: pendulum(actuators=Small(Gain(2))),
        lambda: robot.update_actuator_params(0, gain=2),
        lambda: jax.eval_shape(lambda: robot.with_actuator_params(0, Gain(2))),
    ):
        with pytest.raises(ValueError, match="longer"):
            action()
    traced = jax.jit(lambda gain: robot.update_actuator_params(0, gain=gain))(2.0)
    assert traced.update_params(mass=[3, 3]).actuators[0].params.gain == 2


def test_the_robot_refuses_bad_components_indices_and_shapes():
    robot = pendulum(passive_elements=Dashpot(Gain(1)))
    with pytest.raises(TypeError, match="actuators"):
        pendulum(actuators=Dashpot(Gain(1)))
    with pytest.raises(TypeError, match="passive_elements"):
        pendulum(passive_elements=[IdentityActuator(2)])
    for index in (-1, 1):
        with pytest.raises(IndexError):
            robot.with_actuator_params(index, IdentityActuatorParams())
        with pytest.raises(IndexError):
            robot.update_passive_element_params(index, gain=2)
    with pytest.raises(ValueError, match="`u`"):
        robot.actuator_efforts(Q, [1])
    with pytest.raises(ValueError, match="actuation_matrix"):
        robot.actuator_efforts(Q, [1, 2], actuation_matrix=np.eye(3))
