"""McKibben muscles against their formulas, written out with rotation matrices."""

import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest
from actuation.hosts import (
    assert_actuators_do_the_work_of_their_coordinates,
    gimbals,
    pendulum,
    state,
)
from numpy.testing import assert_allclose, assert_array_equal

from soromox.actuation import ArticulatedMcKibbenActuator as Muscles
from soromox.actuation import ArticulatedMcKibbenActuatorParams as MusclesParams
from soromox.actuation import ArticulatedMcKibbenTransmissionParams as Geometry

OLDER_KEYS = (
    "moving_base_transform moving_points fixed_points base_length length_offset b_thread n_turns "
    "q_pair_index"
)


def turn(axis, angle):
    g, (a, b) = np.eye(4), [(1, 2), (2, 0), (0, 1)][axis]
    g[[a, a, b, b], [a, b, a, b]] = np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)
    return g


def geometry():
    """Two groups of three muscles, each 0.1514 m long at q = 0."""
    rng = np.random.default_rng(1)
    base = np.stack([np.eye(4), turn(2, 0.7) @ turn(0, 0.2)])
    base[1, :3, 3] = [0.01, 0, -0.3]
    moving, fixed = rng.uniform(-0.05, 0.05, (2, 2, 3, 3))
    chord = moving @ base[:, :3, :3].mT + base[:, None, :3, 3] - fixed
    braid = [np.full((2, 3), value) for value in (0.1514, 0.2, 1.04)]
    return Geometry(base, moving, fixed, np.linalg.norm(chord, axis=-1), *braid, [[0, 1], [2, 3]])


def muscles(params=None):
    params = params or geometry()
    count = params.num_channels
    return Muscles(params=MusclesParams(params, np.zeros(count), np.full(count, np.inf)))


def test_volume_and_force_of_a_known_muscle():
    actuator, q = muscles(), np.zeros(4)
    assert_allclose(actuator.effective_lengths(q), 0.1514)
    assert_allclose(actuator.coordinates(None, q), 1.9023e-4, rtol=3e-5)
    pressures = np.arange(6.0)
    for given in (pressures, pressures.reshape(2, 3)):
        assert_allclose(actuator.axial_forces(q, given), -2.11642e-3 * pressures, rtol=3e-6)
    with pytest.raises(ValueError, match="pressures"):
        actuator.axial_forces(q, pressures.reshape(3, 2))


def test_pressure_works_on_the_volume_and_only_on_the_groups_joints():
    robot = gimbals(actuators=muscles())
    A = assert_actuators_do_the_work_of_their_coordinates(robot, *state(robot))
    assert_array_equal(A != 0, np.kron(np.eye(2), np.ones((2, 3))))


def test_a_muscle_whose_ends_meet_has_no_moment():
    params = geometry()
    fixed = np.array(params.fixed_points)
    fixed[0, 0] = params.moving_points[0, 0]
    robot = gimbals(actuators=muscles(params.replace(fixed_points=fixed)))
    _, qd, u = state(robot)
    A = assert_actuators_do_the_work_of_their_coordinates(robot, np.zeros(4), qd, u)
    assert np.isfinite(A).all() and not A[:, 0].any() and A[:2, 1].all()


def test_anchors_in_the_group_frame_and_in_the_world():
    params, robot = geometry(), gimbals(actuators=muscles())
    q = state(robot)[0]
    mount = turn(1, -np.pi / 2)
    mount[:3, 3] = [1, 2, 3]
    frames = mount, mount @ turn(0, q[0]) @ turn(1, q[1])
    move = lambda g, points: np.asarray(points) @ g[:3, :3].T + g[:3, 3]

    local = np.asarray(robot.actuators[0].local_segments(q))
    world = np.asarray(robot.actuators[0].segments(robot, q)).reshape(2, 3, 2, 3)
    for g in (0, 1):
        joint = np.asarray(params.moving_base_transform)[g] @ turn(0, q[2 * g])
        joint = joint @ turn(1, q[2 * g + 1])
        assert_array_equal(local[g, :, 0], np.asarray(params.fixed_points)[g])
        assert_allclose(local[g, :, 1], move(joint, np.asarray(params.moving_points)[g]))
        assert_allclose(world[g], move(frames[g], local[g]))


def test_the_force_can_be_differentiated_by_every_number():
    robot = gimbals(actuators=muscles())
    (q, qd, u), params = state(robot), geometry()
    numbers, pairs = eqx.partition(params, eqx.is_inexact_array)

    @jax.jit
    @jax.value_and_grad
    def power(numbers):
        updated = robot.update_actuator_params(0, transmission=eqx.combine(numbers, pairs))
        return qd @ updated.actuation_force(q, u)

    slopes, (leaves, tree) = jax.tree.leaves(power(numbers)[1]), jax.tree.flatten(numbers)
    for i, (leaf, slope) in enumerate(zip(leaves, slopes, strict=True)):
        step = 1e-7 * np.random.default_rng(i).normal(size=leaf.shape)
        moved = lambda x, i=i: float(power(tree.unflatten([*leaves[:i], x, *leaves[i + 1 :]]))[0])
        change = (moved(np.add(leaf, step)) - moved(np.subtract(leaf, step))) / 2
        assert_allclose(np.vdot(slope, step), change, rtol=1e-6)


def test_an_empty_actuator():
    actuator = Muscles.empty(actuators_per_group=3)
    assert actuator.params.transmission.group_shape == (0, 3)
    assert Muscles.empty().params.transmission.group_shape == (0, 4)
    robot = gimbals(actuators=actuator)
    assert_actuators_do_the_work_of_their_coordinates(robot, *state(robot))
    assert actuator.segments(robot, np.zeros(4)).shape == (0, 2, 3)


@pytest.mark.parametrize("older", [False, True])
def test_loading_from_a_file(tmp_path, older):
    params, path = geometry(), tmp_path / "arm.npz"
    names = [field.name for field in dataclasses.fields(params)]
    keys = (
        [f"mck_{key}" for key in OLDER_KEYS.split()] if older else [f"mckibben_{n}" for n in names]
    )
    arrays = {
        key: np.asarray(getattr(params, n), float) for key, n in zip(keys, names, strict=True)
    }
    np.savez(path, **arrays)
    actuator = Muscles.from_cached_npz(str(path))
    assert eqx.tree_equal(actuator, muscles())
    metadata = actuator.metadata
    described = actuator.name, metadata.labels[5], metadata.units[5], metadata.kind
    assert described == ("mckibben_muscles", "mckibben_pressure_5", "Pa", "muscle")

    np.savez(path, **arrays | {keys[6]: -arrays[keys[6]]})
    with pytest.raises(ValueError, match="arm.npz.*num_turns"):
        Geometry.from_cached_npz(path)
    np.savez(path, **{key: arrays[key] for key in keys[:-1]})
    with pytest.raises(KeyError, match="mckibben_joint_pair_indices.*mck_q_pair_index"):
        Geometry.from_cached_npz(path)


@pytest.mark.parametrize(
    "name, value",
    [
        ("fixed_points", np.zeros((2, 4, 3))),
        ("moving_base_transform", np.full((2, 4, 4), np.nan)),
        ("thread_length", np.zeros((2, 3))),
        ("num_turns", 1.0),
        ("joint_pair_indices", [[0, 1], [2, 2]]),
        ("joint_pair_indices", [[0, 1], [2, 3.5]]),
    ],
)
def test_bad_values_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        geometry().replace(**{name: value})


def test_hosts_and_joint_indices_are_checked_at_installation():
    with pytest.raises(TypeError, match="Pendulum"):
        pendulum(actuators=muscles())
    for pairs in ([[0, 1], [2, 4]], [[-1, 1], [2, 3]]):
        actuator = muscles(geometry().replace(joint_pair_indices=pairs))
        with pytest.raises(ValueError, match="joint_pair_indices"):
            gimbals(actuators=actuator)
    with pytest.raises(ValueError, match="`q`"):
        muscles().effective_lengths(np.zeros(3))


def test_an_update_keeps_the_joint_pairs():
    actuator = muscles()
    swapped = muscles(geometry().replace(joint_pair_indices=[[2, 3], [0, 1]])).params
    for action in (
        lambda: actuator.with_params(swapped),
        lambda: actuator.with_params(Muscles.empty().params),
        lambda: actuator.transmission.with_params(swapped),
    ):
        with pytest.raises(ValueError, match="reconstruct"):
            action()
    traced = jax.jit(lambda params: actuator.with_params(params))(swapped)
    assert traced.params.transmission.joint_pair_indices.tolist() == [[0, 1], [2, 3]]
