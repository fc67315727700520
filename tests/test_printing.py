"""Printing shows values and units, and works on whatever JAX makes of an object."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from robots import ROBOTS

from soromox import presets
from soromox.actuation import FirstOrderLag
from soromox.analysis import Equilibrium, Fit, Reach, VibrationModes
from soromox.environment import Contact, Plane, Sphere
from soromox.systems import PointMass, SystemState

TIMES = np.linspace(0, 2, 51)
OBJECTS = {
    **ROBOTS,
    "laden": lambda: presets.tendon_arm().with_masses(PointMass([0.3, 0.6], 0.02)),
    "state": lambda: SystemState(0.5, jnp.array([0.25, -1.0]), control_state={"sum": np.ones(2)}),
    "trajectory": lambda: SystemState(TIMES, np.outer(TIMES, [1, -3]), np.ones((51, 1))),
    "equilibrium": lambda: Equilibrium(np.array([0.125, -2]), np.True_, np.array(1e-12), np.False_),
    "reach": lambda: Reach(np.array([4.5, 0]), np.zeros(3), np.array(0.002), np.False_),
    "contact": lambda: Contact(
        [Plane([0, 0, -0.5], [0, 0, 1]), Sphere(lambda t: jnp.array([t, 0, 0]), 0.03)],
        friction=0.4,
        stiffness=2e5,
    ),
    "modes": lambda: VibrationModes(
        np.arange(12) - 0.5, np.full(12, 0.03), np.eye(12), np.arange(12) > 0
    ),
}
EXPECTED = {
    "laden": [
        "PCS: 12 coordinates, 3 inputs",
        "length [0.3, 0.3] m",
        "young_modulus [1e+06, 1e+06] Pa",
        "'tendons', 3 inputs in N",
        "0.02 kg at s = [0.3, 0.6] m",
    ],
    "state": ["t 0.5 s", "y [0.25, -1]", "control_state['sum'] [1, 1]"],
    "trajectory": ["51 samples", "t 0 to 2 s", "y shape (51, 2), -6 to 2", "y[-1] [2, -6]"],
    "equilibrium": ["q [0.125, -2]", "converged True", "residual 1e-12", "stable False"],
    "reach": ["u [4.5, 0]", "error 0.002 m", "reached False"],
    "contact": [
        "Contact: 2 obstacles",
        "Plane(point=[0, 0, -0.5], normal=[0, 0, 1])",
        "Sphere(center=a function, radius=0.03)",
        "friction 0.4 stiffness 2e+05 N/m² damping by default",
    ],
    "modes": ["[Hz]", "0 -0.5 0.03 unstable 1 0.5 0.03 2", "and 2 more, up to 10.5 Hz"],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_values_and_units_are_shown(name):
    thing = OBJECTS[name]()
    assert str(thing) == repr(thing)
    for phrase in EXPECTED[name]:
        assert phrase in " ".join(str(thing).split())


@pytest.mark.parametrize("name", OBJECTS)
def test_tracers_batches_and_placeholders_print(name):
    thing, traced = OBJECTS[name](), []
    jax.eval_shape(lambda thing: traced.append(repr(thing)), thing)
    assert "traced" in traced[0] and "f64[" not in repr(thing)
    for change in (
        lambda x: np.stack([x] * 50),
        lambda x: np.stack([x] * 2),
        lambda x: np.full(np.shape(x), np.nan),
        lambda x: jax.ShapeDtypeStruct(np.shape(x), float),
        lambda x: None,
        lambda x: 0,
    ):
        assert repr(jax.tree.map(change, thing)).startswith(type(thing).__name__)


def test_a_failed_rollout_and_an_effort_law_show():
    y = np.where(TIMES[:, None] < 1.9, np.ones(2), np.nan)
    assert "6 not finite" in str(SystemState(TIMES, y))
    assert "FirstOrderLag" in str(presets.tendon_arm().with_effort_model(0, FirstOrderLag(0.1)))


def test_a_fit_with_hundreds_of_undetermined_pairs_prints_a_few_lines():
    pairs = tuple((f"mass[{k}]", f"density[{k}]") for k in range(200))
    values = {"mass": np.ones(200), "density": np.ones(200)}
    errors = {name: np.full(200, np.inf) for name in values}
    text = str(Fit(None, None, values, errors, pairs, 0.1, 0.01, True))
    assert len(text.splitlines()) == 8 and "in 196 more groups" in text
