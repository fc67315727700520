"""The affine actuator, and tendons over the joints of a rigid chain."""

import jax
import numpy as np
import pytest
from actuation.hosts import (
    assert_actuators_do_the_work_of_their_coordinates,
    assert_passive,
    pendulum,
    rod,
    state,
)
from numpy.testing import assert_allclose, assert_array_equal

from soromox.actuation import AffineGeneralizedCoordinateActuator as Affine
from soromox.actuation import AffineGeneralizedCoordinateTransmission as AffineTransmission
from soromox.actuation import AffineGeneralizedCoordinateTransmissionParams as AffineParams
from soromox.actuation import (
    ArticulatedTendonActuator,
    ArticulatedTendonActuatorParams,
    ArticulatedTendonImpedance,
    ArticulatedTendonImpedanceParams,
)

R = np.array([[0.02, 0.0], [0.01, -0.03]])
Q_REF, Y0 = np.array([0.1, -0.2]), np.array([0.004, 0.005])
TENDONS = ArticulatedTendonActuator.from_routing
PLACED = dict(reference_configuration=Q_REF, coordinate_offset=Y0)


def springs(routing_matrix, **kwargs):
    values = {"stiffness": 100, "damping": 2} | kwargs
    return ArticulatedTendonImpedance.from_routing(routing_matrix, **values)


def test_affine_coordinates_and_forces():
    rank_one, empty = Affine.from_routing([[1, 2], [2, 4]]), TENDONS(np.zeros((0, 2)))
    robot = pendulum(actuators=[TENDONS(R, **PLACED), empty, rank_one])
    q, qd, u = state(robot)
    A = assert_actuators_do_the_work_of_their_coordinates(robot, q, qd, -u)  # nothing clips
    assert_array_equal(A, np.hstack([R.T, [[1, 2], [2, 4]]]))
    assert_allclose(robot.actuators[0].coordinates(None, q), R @ (q - Q_REF) + Y0)


def test_tendon_springs_act_both_ways_and_carry_their_preload():
    k, c = np.array([100, 300]), np.array([2, 5])
    robot = pendulum(passive_elements=springs(R, stiffness=k, damping=c, **PLACED))
    for q in (Q_REF, Q_REF + 1, Q_REF - 1):
        force, D = assert_passive(robot, q, np.array([1.0, -2.0]))
        assert_allclose(force, R.T @ (k * (R @ (q - Q_REF) + Y0)))
        assert_allclose(D, R.T @ np.diag(c) @ R)
    assert_allclose(robot.elastic_force(q), q + force)
    assert_allclose(robot.damping_matrix(q), 0.1 * np.eye(2) + D)
    assert_array_equal(robot.stiffness_matrix(), np.eye(2))


def test_default_metadata():
    affine, tendons = Affine.from_routing(R), TENDONS(R)
    assert (affine.name, tendons.name, springs(R).name) == (
        "affine_generalized_coordinate_actuator",
        "articulated_tendons",
        "passive_articulated_tendons",
    )
    summary = lambda m: (m.labels[1], m.units[1], m.kind, m.lower_bounds[1], m.upper_bounds[1])
    assert summary(tendons.metadata) == ("tendon_tension_1", "N", "tendon", 0, np.inf)
    assert summary(affine.metadata) == (
        "generalized_coordinate_effort_1",
        "generalized effort",
        "generic",
        -np.inf,
        np.inf,
    )


def test_an_update_keeps_the_description_and_shows_the_new_bounds():
    old = Affine.from_routing(R, labels=["a", "b"], units=["N", "N m"], name="drive")
    new = old.update_params(upper_bounds=[1, 2])
    assert (new.name, new.metadata.labels, new.metadata.units) == (
        "drive",
        ("a", "b"),
        ("N", "N m"),
    )
    assert_array_equal(new.metadata.upper_bounds, [1, 2])
    assert jax.tree.structure(new) == jax.tree.structure(old)


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: TENDONS([1, 2]), "routing_matrix"),
        (lambda: TENDONS([[1, np.nan]]), "routing_matrix"),
        (lambda: TENDONS(R, reference_configuration=0.0), "reference_configuration"),
        (lambda: TENDONS(R, coordinate_offset=[1]), "coordinate_offset"),
        (lambda: TENDONS(R, coordinate_offset=np.inf), "coordinate_offset"),
        (lambda: TENDONS(R, upper_bounds=-1), "lower_bounds"),
        (lambda: TENDONS(R, labels=["one"]), "labels"),
        (lambda: springs(R, stiffness=-1), "stiffness"),
        (lambda: springs(R, damping=[1, -1]), "damping"),
        (lambda: AffineParams(R, Q_REF, 0.0), "coordinate_offset"),
        (lambda: ArticulatedTendonActuatorParams(AffineParams(R, Q_REF, Y0), 0, 1), "lower_bounds"),
        (lambda: pendulum(actuators=Affine.from_routing([[1, 2, 3]])), "routing_matrix"),
        (lambda: TENDONS(R).coordinates(None, [0.0]), "`q`"),
    ],
)
def test_bad_values_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_nested_params_are_checked_too():
    broken = jax.tree.map(lambda leaf: np.full(leaf.shape, np.nan), AffineParams(R, Q_REF, Y0))
    with pytest.raises(ValueError, match="routing_matrix"):
        ArticulatedTendonImpedanceParams(broken, [1, 1], [1, 1])
    with pytest.raises(TypeError, match="transmission"):
        ArticulatedTendonImpedanceParams(R, [1, 1], [1, 1])


@pytest.mark.parametrize("build, slot", [(TENDONS, "actuators"), (springs, "passive_elements")])
def test_tendon_routings_are_checked_at_installation(build, slot):
    assert len(getattr(pendulum(**{slot: build([[1, 0], [1, 1]])}), slot)) == 1
    for routing_matrix, message in ((np.eye(2), "skips"), ([[1, 1], [2, 2]], "rank")):
        component = build(routing_matrix)
        with pytest.raises(ValueError, match=message):
            pendulum(**{slot: component})
    with pytest.raises(TypeError, match="PCS"):
        rod(**{slot: build(np.eye(2))})


def test_a_traced_stiffness_does_not_hide_a_bad_routing():
    install = lambda k: pendulum(passive_elements=springs(np.eye(2), stiffness=k))
    with pytest.raises(ValueError, match="skips"):
        jax.eval_shape(install, 1.0)


def test_an_update_cannot_change_class_or_topology():
    tendons, other = TENDONS(R), TENDONS(R[:1])
    for action in (
        lambda: tendons.with_params(other.params),
        lambda: tendons.update_params(transmission=other.params.transmission),
        lambda: tendons.transmission.with_params(other.params.transmission),
        lambda: tendons.transmission.update_params(routing_matrix=np.ones((2, 3))),
        lambda: tendons.transmission.with_params(tendons.params),
        lambda: springs(R).with_params(springs(R[:1]).params),
    ):
        with pytest.raises(ValueError, match="reconstruct"):
            action()
    for action in (
        lambda: tendons.with_params(Affine.from_routing(R).params),
        lambda: Affine(params=tendons.params),
        lambda: AffineTransmission(tendons.params),
    ):
        with pytest.raises(TypeError, match="`params`"):
            action()
