"""With `jax_enable_x64` off, solvers give the results of double precision, rounded."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox import presets
from soromox.analysis import Markers, MeasuredPoses, fit, static_equilibrium, vibration_modes
from soromox.native import explain, fuse
from soromox.systems import Assembly, JointSpec, Part, RigidBody

PULL = np.array([2.0, 0.5, 0.0])  # [N]
MASS = 2.0


@pytest.fixture(autouse=True)
def single_precision():
    with jax.enable_x64(False):
        yield


def assert_as_in_double(compute, tolerance=1e-5):
    found = compute()
    with jax.enable_x64(True):
        right = np.asarray(compute())
    assert found.dtype == np.float32
    assert_allclose(found, right, rtol=0, atol=tolerance * np.abs(right).max())


def path(u, **options):
    robot = presets.nitinol_robot(1)
    return robot.rollout_to(robot.rest_state(), u, t1=0.2, **options).y[:, : robot.num_dofs]


def rest(u):
    return static_equilibrium(presets.nitinol_robot(1), u).q


def steps(u):
    robot = presets.nitinol_robot(1)
    return robot.discretize(0.02).rollout(robot.rest_state(), np.tile(u, (5, 1))).y[:, :3]


CALLS = {
    "rollout": lambda: path(PULL),
    "batch": lambda: jax.vmap(path)(np.stack([PULL, PULL / 2])),
    "gradient": lambda: jax.jit(jax.grad(lambda u: path(u)[-1, 1]))(PULL),
    "function": lambda: path(lambda t: PULL * jnp.sin(7 * t) * (t >= 0.07)),
    "statics": lambda: rest(PULL),
    "derivative of statics": lambda: jax.jacfwd(rest)(PULL),
    "modes": lambda: jnp.log(vibration_modes(presets.nitinol_robot(1), u=PULL).frequencies),
    "discrete model": lambda: steps(PULL),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_nitinol_rod(call):
    assert_as_in_double(CALLS[call])


@pytest.mark.thorough
def test_a_platform_on_six_rods():
    def poses():
        robot, u = presets.stewart_gough_platform(), [0.01, 0, 0.005, 0, -0.005, 0]
        ys = robot.rollout_to(robot.rest_state(), u, t1=1.0, save_dt=0.02).y
        qs = jnp.vstack([ys[:, : robot.num_dofs], static_equilibrium(robot, u).q])
        return qs[:, robot.coordinates("platform")]

    assert_as_in_double(poses)


def test_a_fit_finds_the_modulus_of_nitinol():
    robot, us = presets.nitinol_robot(1), np.random.default_rng(0).uniform(0, 2, (6, 3))
    markers, modulus = Markers([robot.length]), robot.params.young_modulus
    data = MeasuredPoses(us, MeasuredPoses(us, np.zeros((6, 1, 3))).predict(robot, markers))
    guess = robot.update_params(young_modulus=1.3 * modulus)
    found = fit(guess, markers, data, "young_modulus", progress=False)
    assert_allclose(found.values["young_modulus"], modulus, rtol=1e-4)


def slider():
    body = RigidBody(mass=MASS, inertia=np.eye(3))
    part = Part("slider", body, joint=JointSpec.prismatic("x"), drive="force")
    return Assembly([part], gravity=[0, 0, 0])


def slide(u, **options):
    return slider().rollout_to(slider().rest_state(), u, t1=1.0, **options)


def test_a_sampled_controller_switches_in_the_period_that_its_decimals_name():
    controller = lambda state: (jnp.where(state.t >= 0.5, 1.0, 0.0)[None], None)
    rest = slider().rest_state()
    ys = slider().rollout_discrete_closed_loop_to(rest, controller, duration=1.0).y
    assert_allclose(ys[-1, 1], 0.5 / MASS, rtol=1e-6)


# Each would fail, or give another force, if it were traced in double precision.
SINGLE_ONLY = {
    "random": lambda t: jax.random.normal(jax.random.key(0), (1,)),
    "branch": lambda t: jax.lax.cond(t < 0, lambda: jnp.zeros(1), lambda: jnp.ones(1, np.float32)),
    "callback": lambda t: jax.pure_callback(
        lambda _: np.ones(1, np.float32),
        jax.ShapeDtypeStruct((1,), t.dtype),
        t,
        vmap_method="sequential",
    ),
}


@pytest.mark.filterwarnings("ignore:A rollout runs through XLA")
@pytest.mark.parametrize("kind", SINGLE_ONLY)
def test_a_function_that_is_written_for_single_precision_keeps_its_meaning(kind):
    u = SINGLE_ONLY[kind]
    assert_allclose(slide(u).y[-1, 1], u(jnp.zeros(()))[0] / MASS, rtol=1e-5)


def test_a_controller_may_use_a_robot_and_arrays_in_single_precision():
    robot, gain = slider(), jnp.array([3.0])
    controller = lambda state: (gain @ robot.inertia_matrix(state.y[:1]), None)
    ys = robot.rollout_closed_loop_to(robot.rest_state(), controller, t1=1.0).y
    assert_allclose(ys[-1, 1], 3.0, rtol=1e-6)


def test_a_progress_bar_and_a_gradient_through_a_closure():
    speed = lambda k: slide(lambda t: k * t[None], progress=True).y[-1, 1]
    assert_allclose(jax.value_and_grad(speed)(3.0), np.array([3, 1]) / MASS / 2, rtol=1e-5)


def test_a_failure_is_raised_under_a_gradient():
    with pytest.raises(Exception, match="rollout"):
        jax.grad(lambda k: slide(lambda t: jnp.sqrt(k - t)[None]).y[-1, 0])(0.5).block_until_ready()


def test_a_step_inside_a_fused_function_stays_native():
    model, rest = slider().discretize(0.5), slider().rest_state()
    speed = fuse(lambda u: model.step(rest, u).y[1])
    assert_allclose(speed(np.ones(1)), 0.5 / MASS, rtol=1e-6)
    assert [report.native for report in explain(speed, np.ones(1))] == [True]
