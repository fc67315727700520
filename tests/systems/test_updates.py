"""Parameters of every family can be swapped and differentiated, and nothing goes stale."""

import dataclasses
import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS, gvs, hsa, isupport, pcs, pendulum, random_state

from soromox import presets
from soromox.systems import SystemState

families = pytest.mark.parametrize("name", ROBOTS)


def constructed(name, params):
    robot = ROBOTS[name]()
    if name == "umarm":
        return type(robot)(params, actuator=robot.actuators[0])
    options = {} if name in ("isupport", "hsa") else {"actuators": robot.actuators}
    if hasattr(robot, "structure"):
        options["structure"] = robot.structure
    return type(robot)(params, **options)


def with_leaf(params, index, change):
    leaves, tree = jax.tree.flatten(params)
    leaves[index] = jax.device_put(change(np.asarray(leaves[index])))
    return tree.unflatten(leaves)


def leaf_names(params):
    return [path[-1].name for path, _ in jax.tree.leaves_with_path(params)]


def rates(name, robot):
    q, qd, u = random_state(name)
    return robot.forward_dynamics(0.0, np.concatenate([q, qd]), (u, 0 * q))


def assert_gradient_matches_differences(f, params, rtol):
    """Along one random direction in each leaf."""
    gradient, f, rng = jax.jit(jax.grad(f))(params), jax.jit(f), np.random.default_rng(0)
    pairs = zip(jax.tree.leaves(params), jax.tree.leaves(gradient), strict=True)
    for index, (leaf, slope) in enumerate(pairs):
        size = np.abs(np.asarray(leaf)).max(initial=0) or 0.01
        step = 1e-5 * size * rng.uniform(0.5, 1, leaf.shape)
        up, down = (float(f(with_leaf(params, index, (k * step).__add__))) for k in (1, -1))
        expected, name = (up - down) / 2, leaf_names(params)[index]
        assert_allclose(np.sum(np.asarray(slope) * step), expected, rtol, 1e-13, err_msg=name)


@pytest.mark.thorough
@families
def test_an_update_of_any_leaf_equals_a_fresh_robot_and_traces_nothing(name):
    robot, traces = ROBOTS[name](), []
    # Changes that keep these fields valid; all others are scaled.
    changes = {
        "rod_height": np.negative,
        "chamber_azimuth_angles": lambda angles: angles + 0.3,
        "parent_to_joint_transform": lambda joints: joints[::-1],
        "reference_strain": lambda xi: xi + 0.1 * (np.arange(xi.size) < 3).reshape(xi.shape),
    }

    @jax.jit
    def update_inside(robot, params):
        traces.append(name)
        return rates(name, robot.with_params(params))

    for index, field in enumerate(leaf_names(robot.params)):
        params = with_leaf(robot.params, index, changes.get(field, lambda leaf: 1.05 * leaf))
        updated, fresh = robot.with_params(params), constructed(name, params)
        assert jax.tree.structure(updated) == jax.tree.structure(robot)
        expected = rates(name, fresh)
        assert_allclose(rates(name, updated), expected, rtol=0, err_msg=field)
        assert_allclose(update_inside(updated, params), expected, rtol=1e-9, err_msg=field)
        assert_allclose(update_inside(robot, params), expected, rtol=1e-9, err_msg=field)
    assert len(traces) == 1


@pytest.mark.thorough
@families
def test_gradients_reach_every_leaf(name):
    robot, (q, _, _) = ROBOTS[name](), random_state(name)
    s = 0.9 * float(np.sum(np.asarray(robot.segment_length)))

    def outputs(robot):
        return robot.forward_kinematics(q, s), robot.potential_energy(q), rates(name, robot)

    sizes = [np.abs(np.asarray(output)).max() for output in outputs(robot)]

    def mixture(params):
        terms = zip(outputs(robot.with_params(params)), sizes, strict=True)
        return sum(jnp.ravel(term) @ np.cos(np.arange(term.size)) / size for term, size in terms)

    assert_gradient_matches_differences(mixture, robot.params, rtol=1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["hsa", "umarm"])
def test_gradients_reach_every_leaf_through_a_rollout(name):
    robot, (q, qd, u) = ROBOTS[name](), random_state(name)
    start = SystemState(t=0.0, y=np.concatenate([q, qd]) / 3)

    def end(params):
        run = robot.with_params(params).rollout_to
        return run(start, u=u, t1=0.02, solver_dt=0.002, tolerance=1e-12).y[-1, : len(q)].sum()

    assert_gradient_matches_differences(end, robot.params, rtol=1e-4)


def test_a_batch_of_params_is_a_batch_of_robots():
    robot, distances = isupport(), np.array([[0.01], [0.015], [0.02]])
    tau = lambda d: robot.update_params(chamber_distance=d).actuation_force(
        np.zeros(6), np.eye(3)[0]
    )
    area = np.pi * (0.007**2 - 0.005**2)
    assert_allclose(jax.vmap(tau)(distances)[:, 2], -area * 0.15 * distances[:, 0])


@pytest.mark.parametrize("name", [*ROBOTS, *presets.__all__])
def test_building_and_updating_compile_nothing(name, caplog):
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        robot = ROBOTS[name].__wrapped__() if name in ROBOTS else getattr(presets, name)()
        robot.update_params(gravity=np.zeros(robot.params.gravity.shape))
    assert caplog.messages == []


@pytest.mark.parametrize(
    "update",
    [
        lambda: pcs().update_params(length=[0.1] * 3),
        lambda: pcs().with_params(presets.tendon_arm(3).params),
        lambda: gvs().update_link_params(length=[0.1]),
        lambda: gvs().update_params(joint_stiffness=np.zeros((2, 9, 9))),
        lambda: isupport().update_params(chamber_azimuth_angles=[[0, np.pi]]),
        lambda: hsa().with_params(presets.planar_hsa().params),
        lambda: pendulum().update_params(mass=[1.0]),
    ],
)
def test_an_update_cannot_change_the_size(update):
    with pytest.raises(ValueError, match="constructed anew"):
        update()


@families
def test_params_of_another_family_are_refused(name):
    other = (pendulum() if name == "pcs" else pcs()).params
    with pytest.raises(TypeError, match="`params` must be of type"):
        ROBOTS[name]().with_params(other)
    with pytest.raises(TypeError, match="`params` must be of type"):
        constructed(name, other)


@families
def test_every_number_must_be_finite(name):
    params = ROBOTS[name]().params
    for index, field in enumerate(leaf_names(params)):
        if not field.startswith("hysteresis"):  # unused without a basis
            with pytest.raises(ValueError, match=f"`{field}` must be finite"):
                constructed(name, with_leaf(params, index, lambda leaf: leaf + np.nan))


@families
def test_every_shape_is_checked(name):
    params = ROBOTS[name]().params
    for index, field in enumerate(leaf_names(params)):
        if not field.startswith("hysteresis"):
            with pytest.raises(ValueError, match=f"`{field}` must have shape"):
                constructed(name, with_leaf(params, index, lambda leaf: leaf[None]))


@families
def test_a_subclass_that_overrides_validate_is_heard(name):
    params = ROBOTS[name]().params

    class Picky(type(params)):
        def validate(self):
            raise ValueError("picky")

    fields = {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    with pytest.raises(ValueError, match="picky"):
        constructed(name, Picky(**fields))
