"""Routed paths on continuum robots."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from actuation.hosts import (
    assert_actuators_do_the_work_of_their_coordinates,
    assert_passive,
    jointed_rod,
    pendulum,
    rod,
    state,
)
from jaxtyping import Array, Float
from numpy.testing import assert_allclose, assert_array_equal

from soromox.actuation import (
    BaseThreadlikeRoutingParams,
    LinearThreadlikeRoutingParams,
    ThreadlikeActuator,
    ThreadlikeImpedance,
    ThreadlikeRouting,
    ThreadlikeTransmission,
    ThreadlikeTransmissionParams,
    linear_threadlike_routing,
    linear_threadlike_routing_derivative,
)

linear, tendons = ThreadlikeRouting.linear, ThreadlikeActuator.tendons

ONE_EACH = linear(
    intercept=[[0, 0.01, 0], [0, -0.01, 0.004]],
    slope=[[0, 0, 0], [0, 0.002, -0.03]],
    start_segment_index=[0, 1],
    end_segment_index=[0, 1],
)
IN_PLANE = linear(
    intercept=[[0, 0.005, 0], [0, -0.008, 0]],
    slope=[[0, 0, 0], [0, 0.02, 0]],
    end_segment_index=[1, 0],
)
BENT = np.array([1, 2, 3, 0.1, 0.02, -0.03, -2, 4, -5, -0.05, 0.01, 0.04])


class Helix(BaseThreadlikeRoutingParams):
    radius: Float[Array, " path"]
    rate: Float[Array, " path"]
    start_segment_index: tuple = eqx.field(static=True, default=(0, 1))
    end_segment_index: tuple = eqx.field(static=True, default=(1, 1))

    @property
    def num_paths(self):
        return len(self.radius)

    def validate(self):
        if (np.asarray(self.radius) <= 0).any():
            raise ValueError("`radius` must be positive.")


def helix_offset(path, s):
    assert path.radius.shape == () and jnp.shape(s) == ()
    return path.radius * jnp.array([0, jnp.cos(path.rate * s), jnp.sin(path.rate * s)])


def helix_derivative(path, s):
    return jax.jacfwd(helix_offset, argnums=1)(path, s)


HELICES = ThreadlikeRouting(Helix([0.01, 0.005], [30, -50]), helix_offset, helix_derivative)


def impedance(routing=ONE_EACH, **kwargs):
    values = {"stiffness": [100, 300], "damping": [2, 5], "rest_length": 0.1} | kwargs
    return ThreadlikeImpedance(routing=routing, **values)


def test_known_path_lengths():
    lengths = tendons(ONE_EACH).path_lengths(rod(), BENT.tolist())
    assert_allclose(lengths, [0.107037376649, 0.090004915240], rtol=0, atol=1e-12)


def test_a_helix_on_a_straight_rod_has_its_classical_length():
    lengths = tendons(HELICES).path_lengths(rod(), np.zeros(12))
    assert_allclose(lengths, [0.2 * np.hypot(1, 0.3), 0.1 * np.hypot(1, 0.25)], rtol=1e-14)


def test_forces_are_the_gradient_of_the_lengths_straight_bent_and_collapsed():
    chambers = ThreadlikeActuator.pressure_chambers(HELICES, effective_areas=[0.1, 0.2])
    robot = rod(
        actuators=[tendons(ONE_EACH), tendons(LinearThreadlikeRoutingParams.empty()), chambers]
    )
    _, qd, u = state(robot)
    for q in (0 * BENT, 1e-9 * BENT, BENT):
        A = assert_actuators_do_the_work_of_their_coordinates(robot, q, qd, u)
        assert not A[6:, 0].any() and not A[:6, [1, 3]].any() and A[[3, 9], 2].all()

    collapsed = -np.eye(12)[3]  # the first tendon's tangent vanishes
    A = assert_actuators_do_the_work_of_their_coordinates(robot, collapsed, qd, u)
    assert np.isfinite(A).all() and not A[:, 0].any()


def test_planar_paths_agree_with_spatial_ones():
    planar = rod(planar=True, actuators=tendons(IN_PLANE))
    q, qd, u = state(planar)
    A = assert_actuators_do_the_work_of_their_coordinates(planar, q, qd, u)
    spatial, in_plane = rod(actuators=tendons(IN_PLANE)), [2, 3, 4, 8, 9, 10]
    assert_allclose(A, np.asarray(spatial.actuation_matrix(q @ np.eye(12)[in_plane]))[in_plane])

    # 1 N at y = +5 mm bends the rod towards +y, by κ = F y / EI.
    A = assert_actuators_do_the_work_of_their_coordinates(planar, 0 * q, qd, u)
    assert_allclose(A[0, 0] / 0.1 / (1e6 * np.pi * 0.01**4 / 4), 0.63662, rtol=1e-6)


def test_paths_cross_the_joints_of_a_variable_strain_rod_freely():
    routing = linear(intercept=[[0, 0.01, 0.002], [0, 0, 0.01]], end_segment_index=1)
    robot = jointed_rod(actuators=tendons(routing))
    A = assert_actuators_do_the_work_of_their_coordinates(robot, *state(robot))
    assert not A[4].any()
    # On a straight rod only the mean curvature, here q / L, changes a length.
    _, qd, u = state(robot)
    A = assert_actuators_do_the_work_of_their_coordinates(robot, np.zeros(9), qd, u)
    assert_allclose(A[:, 0], [-0.002, 0, 0.01, 0, 0, -0.002, 0, 0.01, 0], atol=1e-16)


@pytest.mark.parametrize("planar", [False, True])
def test_the_drawn_path_has_the_computed_length(planar):
    robot, actuator = rod(planar=planar), tendons(IN_PLANE if planar else ONE_EACH)
    q = BENT[[2, 3, 4, 8, 9, 10]] if planar else BENT
    stations = np.linspace(-0.05, 0.25, 601)  # beyond both ends, where the paths stop
    points = np.asarray(jax.vmap(lambda s: actuator.path_poses(robot, q, s))(stations))
    assert points.shape == (601, 2, 2 if planar else 3)
    assert_allclose(points[0, 0, :2], [0, 0.005 if planar else 0.01], atol=1e-16)
    drawn = np.linalg.norm(np.diff(points, axis=0), axis=-1).sum(axis=0)
    assert_allclose(drawn, actuator.path_lengths(robot, q), rtol=1e-6)


def test_impedance_pulls_and_pushes():
    element = impedance()
    robot = rod(passive_elements=element)
    qd = state(robot)[1]
    force, D = assert_passive(robot, BENT, qd)
    assert force[3] > 0 > force[9]  # the first path is longer than at rest, the second shorter
    rates = np.asarray(element.path_velocities(robot, BENT, qd))
    assert_allclose(qd @ D @ qd, rates**2 @ [2, 5])
    assert_allclose(qd @ force, rates @ [100 * 0.007037376649, -300 * 0.009995084760])


def test_the_force_can_be_differentiated_by_routing_and_body():
    robot = rod(actuators=tendons(ONE_EACH))
    _, qd, u = state(robot)

    @jax.jit
    @jax.value_and_grad
    def power(numbers):
        transmission = robot.actuators[0].params.transmission
        routing = transmission.routing.replace(intercept=numbers[0], slope=numbers[1])
        moved = transmission.replace(routing=routing, coordinate_scale=numbers[2])
        updated = robot.update_actuator_params(0, transmission=moved)
        return qd @ updated.update_params(length=numbers[3]).actuation_force(BENT, u)

    params = ONE_EACH.params
    numbers = [np.array(x) for x in (params.intercept, params.slope, [-1.0, -1.0], [0.1, 0.1])]
    slopes = power(numbers)[1]
    for i, slope in enumerate(slopes):
        step = 1e-7 * np.random.default_rng(i).normal(size=slope.shape)
        moved = lambda x, i=i: float(power([*numbers[:i], numbers[i] + x, *numbers[i + 1 :]])[0])
        assert_allclose(np.vdot(slope, step), (moved(step) - moved(-step)) / 2, rtol=1e-6)
    # A step along the gradient keeps the x components at zero, so it stays valid.
    assert not np.asarray(slopes[:2])[..., 0].any()


@pytest.mark.parametrize(
    "preset, label, unit, kind, scale",
    [
        ("tendons", "tendon_tension_1", "N", "tendon", -1),
        ("muscles", "muscle_tension_1", "N", "muscle", -1),
        ("push_rods", "rod_compression_1", "N", "push_rod", 1),
        ("pressure_chambers", "chamber_pressure_1", "Pa", "pneumatic", 3e-4),
    ],
)
def test_presets(preset, label, unit, kind, scale):
    areas = {"effective_areas": scale} if unit == "Pa" else {}
    actuator = getattr(ThreadlikeActuator, preset)(ONE_EACH.params, **areas)
    metadata = actuator.metadata
    assert (actuator.name, actuator.kind, metadata.kind) == (preset, kind, kind)
    assert (metadata.labels[1], metadata.units) == (label, (unit, unit))
    assert_array_equal([metadata.lower_bounds, metadata.upper_bounds], [[0, 0], [np.inf] * 2])
    lengths = np.asarray(actuator.path_lengths(rod(), BENT))
    assert_allclose(actuator.coordinates(rod(), BENT), scale * lengths)


def test_linear_routings_normalise_their_input():
    one = LinearThreadlikeRoutingParams([0, 1, 2], [0, 0, 1], np.array(0), jnp.array([2]))
    assert (one.intercept.shape, one.num_paths, one.end_segment_index) == ((1, 3), 1, (2,))
    assert type(one.start_segment_index[0]) is int
    assert one.end_segment_index_array.dtype == np.int32
    assert_array_equal(linear_threadlike_routing(one, 2.0), [[0, 1, 4]])
    assert_array_equal(linear_threadlike_routing_derivative(one, 2.0), [[0, 0, 1]])

    many = linear(intercept=np.zeros((3, 3)), slope=[[0, 1, 0]], end_segment_index=[4]).params
    assert (many.start_segment_index, many.end_segment_index) == ((0, 0, 0), (4, 4, 4))
    assert_array_equal(many.slope, [[0, 1, 0]] * 3)
    assert many.replace(end_segment_index=np.array([4, 4, 4])).end_segment_index == (4, 4, 4)
    with pytest.raises(NotImplementedError):
        _ = BaseThreadlikeRoutingParams().num_paths


@pytest.mark.parametrize(
    "bad",
    [
        {"intercept": [0.1, 0, 0]},
        {"intercept": [0, np.nan, 0]},
        {"intercept": [0, 1]},
        {"slope": 0.1},
        {"slope": np.zeros((2, 3))},
        {"start_segment_index": -1},
        {"start_segment_index": 1},
        {"end_segment_index": 0.5},
        {"end_segment_index": [0, 0]},
        {"end_segment_index": [[0]]},
    ],
)
def test_a_bad_routing_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        linear(**{"intercept": [0, 0.01, 0]} | bad)


def test_bad_components_are_named():
    described = dict(labels=["a", "b"], units="N", name="drive")
    params = tendons(ONE_EACH).params
    for message, build in {
        "effective_areas": lambda: ThreadlikeActuator.pressure_chambers(
            ONE_EACH, effective_areas=0
        ),
        "labels": lambda: tendons(ONE_EACH, labels=["one"]),
        "kind": lambda: ThreadlikeActuator(params=params, **described, kind="identity"),
        "coordinate_scale": lambda: ThreadlikeTransmissionParams(ONE_EACH.params, 1.0),
        "stiffness": lambda: impedance(stiffness=[1, 2, 3]),
        "damping": lambda: impedance(damping=-1),
        "rest_length": lambda: impedance().update_params(rest_length=[np.nan, 1]),
        "`s`": lambda: impedance().path_poses(rod(), BENT, [0.1, 0.2]),
    }.items():
        with pytest.raises(ValueError, match=message):
            build()


@pytest.mark.parametrize("build, slot", [(tendons, "actuators"), (impedance, "passive_elements")])
def test_routings_are_checked_at_installation(build, slot):
    with pytest.raises(TypeError, match="Pendulum"):
        pendulum(**{slot: build(ONE_EACH)})
    flat = ThreadlikeRouting(HELICES.params, lambda path, s: jnp.zeros(2), helix_derivative)
    for message, routing, host in (
        ("end_segment_index", ONE_EACH, {"lengths": [0.1]}),
        ("path 1 leaves", ONE_EACH, {"planar": True}),
        ("path 0 leaves", HELICES, {"planar": True}),
        ("offset_fn", flat, {}),
    ):
        component = build(routing)
        with pytest.raises(ValueError, match=message):
            rod(**host, **{slot: component})


def test_a_traced_stiffness_does_not_hide_a_path_out_of_plane():
    install = lambda k: rod(planar=True, passive_elements=impedance(HELICES, stiffness=k))
    with pytest.raises(ValueError, match="plane"):
        jax.eval_shape(install, 1.0)


def test_custom_params_need_their_law():
    params = ThreadlikeTransmissionParams(HELICES.params, [1, 1])
    for build in (
        lambda: tendons(HELICES.params),
        lambda: tendons([ONE_EACH]),
        lambda: ThreadlikeTransmission(params),
        lambda: ThreadlikeRouting(HELICES.params),
    ):
        with pytest.raises(TypeError, match="derivative_fn"):
            build()


def test_a_routing_lends_its_law_and_no_numbers():
    wider = HELICES.update_params(radius=[1, 2]).params
    transmission = ThreadlikeTransmission(
        ThreadlikeTransmissionParams(wider, [1, 1]), routing=HELICES
    )
    routing = transmission.update_params(coordinate_scale=[2, 2]).routing
    assert routing.offset_fn is helix_offset and routing.params.radius.tolist() == [1, 2]
    assert len(jax.tree.leaves(transmission)) == 3


def test_a_custom_validate_is_heard():
    negative = jax.tree.map(np.negative, HELICES.params)
    for action in (
        lambda: ThreadlikeRouting(negative, helix_offset, helix_derivative),
        lambda: HELICES.update_params(radius=[-1, 1]),
        lambda: HELICES.with_params(negative),
        lambda: impedance(HELICES).update_params(routing=negative),
    ):
        with pytest.raises(ValueError, match="radius"):
            action()


def test_an_update_cannot_change_the_topology():
    for action in (
        lambda: ONE_EACH.update_params(end_segment_index=(1, 1)),
        lambda: ONE_EACH.update_params(intercept=np.zeros((3, 3)), slope=np.zeros((3, 3))),
        lambda: ONE_EACH.with_params(HELICES.params),
        lambda: tendons(ONE_EACH).with_params(tendons(IN_PLANE).params),
        lambda: impedance().update_params(routing=IN_PLANE.params),
        lambda: ThreadlikeTransmission(tendons(ONE_EACH).params.transmission, routing=IN_PLANE),
    ):
        with pytest.raises(ValueError, match="reconstruct"):
            action()
    with pytest.raises(TypeError, match="ThreadlikeActuatorParams"):
        tendons(ONE_EACH).with_params(impedance().params)
