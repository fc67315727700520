"""The solver finds the jumps of whatever depends on time, so that no pulse is lost."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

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


def test_derivatives_and_batches_see_the_pulses():
    def speed(force, duty):
        u = lambda t: force * (50 * t % 1 < duty)[None]
        return SLIDER.rollout_to(SLIDER.rest_state(), u, t1=1.0).y[-1, 1]

    duties = np.array([0.01, 0.1, 0.93])
    speeds, slopes = jax.vmap(jax.value_and_grad(speed), (None, 0))(2.0, duties)
    assert_allclose([speeds, slopes], [2 * duties, duties], rtol=1e-6)
