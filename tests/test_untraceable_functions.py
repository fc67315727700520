"""A function that JAX cannot trace gets a message that says what to write instead."""

import math

import numpy as np
import pytest

from soromox import presets
from soromox.environment import PointLoad
from soromox.systems import JointSpec, Part

CURE = r"`jax\.numpy`.*`jnp\.where"
FUNCTIONS = {
    "numpy": lambda t: np.sin(t) * np.ones(3),
    "math": lambda t: [math.sin(t), 0, 0],
    "if": lambda t: np.ones(3) if t < 0.5 else np.zeros(3),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_in_an_input(name):
    arm = presets.tendon_arm()
    with pytest.raises(TypeError, match=rf"test_untraceable_functions.py, line \d+.*{CURE}"):
        arm.rollout_to(arm.rest_state(), FUNCTIONS[name], t1=0.1)


def test_in_a_load_and_in_a_drive():
    arm = presets.tendon_arm()
    with pytest.raises(TypeError, match=CURE):
        arm.rollout_to(arm.rest_state(), t1=0.1, loads=PointLoad(0.1, FUNCTIONS["if"]))
    with pytest.raises(TypeError, match=f"`drive` of part 'arm'.*{CURE}"):
        Part("arm", arm, joint=JointSpec.spherical(), drive=FUNCTIONS["numpy"])
