"""The solver finds the jumps of whatever depends on time, so that no pulse is lost."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox import presets
from soromox.environment import PointLoad, Sphere
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site

# A kilogram on a rail, whose speed is the impulse that it has got.
MASS = RigidBody(Sphere([0, 0, 0], 0.1), mass=1.0)
SLIDER = Assembly([Part("mass", MASS, joint=JointSpec.prismatic("x"), drive="force")])
TIMES, VALUES = np.array([0, 0.4031, 0.4032, 0.4034, 1]), np.array([0, 0, 5.0, 0, 0])

# Each with its integral over the first second.
PULSES = {
    "modulated": (lambda t: 1.0 * (50 * t % 1 < 0.1), 0.1),
    "faster_than_the_rows": (lambda t: 1.0 * (2000 * t - jnp.floor(2000 * t) < 0.03), 0.03),
    "window": (lambda t: jnp.where((t > 0.5003) & (t < 0.5004), 1.0, 0.0), 1e-4),
    "crest": (lambda t: 1.0 * (jnp.sin(200 * np.pi * t - 1) > 0.999), np.arccos(0.999) / np.pi),
    "product": (lambda t: 1.0 * ((t - 0.3011) * (t - 0.3012) < 0), 1e-4),
    "triangle": (lambda t: jnp.maximum(0, 1 - jnp.abs(t - 0.7013) / 1e-4), 1e-4),
    "table": (lambda t: jnp.interp(t, TIMES, VALUES), 7.5e-4),
    "samples": (lambda t: jnp.asarray(np.arange(1001) == 313, float)[(1e3 * t).astype(int)], 1e-3),
    "branch": (lambda t: jax.lax.cond(t > 0.2, lambda: 1.0 * (t % 1 < 0.2004), lambda: 0.0), 4e-4),
    "bell": (lambda t: jnp.exp(-(((t - 0.6037) / 1e-4) ** 2)), 1e-4 * np.sqrt(np.pi)),
}


@pytest.mark.parametrize("name", PULSES)
def test_a_mass_gets_the_impulse_of_each_pulse_whatever_rows_are_saved(name):
    pulse, impulse = PULSES[name]
    for save_dt in (0.01, 0.37):
        times = dict(save_ts=[0.0, 1.0], save_dt=save_dt)
        path = SLIDER.rollout_to(SLIDER.rest_state(), lambda t: pulse(t)[None], **times)
        assert_allclose(path.y[-1, 1], impulse, rtol=2e-3)


def test_the_pulses_of_a_load_are_found_in_discrete_time_too():
    pulse, impulse = PULSES["modulated"]
    load = PointLoad(Site("mass"), lambda t: pulse(t) * np.array([1.0, 0, 0]))
    path = SLIDER.discretize(0.1, substeps=1, loads=load).rollout(SLIDER.rest_state(), [[0]] * 10)
    assert_allclose(path.y[-1, 1], impulse, rtol=1e-6)


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_a_batch_has_the_derivatives_by_a_pulses_height_and_by_its_timing(mode):
    def end(x):
        force, duty, stop = x
        u = lambda t: force * ((50 * t % 1 < duty) & (t < stop))[None]
        return SLIDER.rollout_to(SLIDER.rest_state(), u, t1=1.0).y[-1]

    def exact(x):
        """The sums over 20 whole pulses and one that is cut short."""
        force, duty, stop = x
        starts = np.arange(21) / 50
        widths = jnp.minimum(duty / 50, stop - starts)
        return force * jnp.stack([widths @ (1 - starts - widths / 2), widths.sum()])

    xs = np.array([[2.0, 0.1, 0.401], [3.0, 0.5, 0.4033], [-1.0, 0.93, 0.41]])
    assert_allclose(jax.vmap(mode(end))(xs), jax.vmap(mode(exact))(xs), rtol=1e-6)


@pytest.mark.thorough
def test_the_derivative_of_a_soft_arm_by_a_switching_time_is_that_of_its_differences():
    arm = presets.tendon_arm()

    def sideways(switch):
        u = lambda t: jnp.where(t < switch, 20.0, 0.0) * np.eye(3)[0]
        q = arm.rollout_to(arm.rest_state(), u, t1=0.5, tolerance=1e-7).y[-1, : arm.num_dofs]
        return arm.forward_kinematics(q, arm.length)[1, 3]

    differences = (sideways(0.2001) - sideways(0.1999)) / 2e-4
    assert_allclose(jax.grad(sideways)(0.2), differences, rtol=1e-3)
