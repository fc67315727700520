"""A filter and an MPC, exported as C and held against Python."""

import ctypes
import shutil
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from robots import rod_a, tendons

from soromox.estimation import KalmanFilter, MarkerPositions
from soromox.export import to_c
from soromox.planning import MPC

pytestmark = [
    pytest.mark.slow,
    pytest.mark.subprocess,
    pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler"),
]

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O1", "-shared", "-fPIC"]
ROD = rod_a(planar=True, actuators=tendons((0.005, 0), (-0.005, 0)))
MARKERS, TARGET = MarkerPositions([0.1, 0.2]), np.array([0.17, 0.08])


def exported(robot, functions, folder):
    to_c(robot, folder / "arm", dt=0.02, functions=functions)
    source, library = folder / "arm" / "arm_model.c", folder / "arm.so"
    subprocess.run(["cc", *STRICT, source, "-o", library, "-lm"], check=True)
    return ctypes.CDLL(str(library))


@pytest.mark.parametrize("method", ["ilqr", "mppi"])
def test_the_exported_loop_gives_the_inputs_and_the_beliefs_of_python(method, tmp_path):
    model = ROD.discretize(0.02)
    cost = lambda state, u: jnp.sum((MARKERS(ROD, state)[1] - TARGET) ** 2) + 1e-6 * u @ u
    mpc = MPC(model, cost, horizon=6, bounds=(0, 20), method=method)
    kalman = KalmanFilter(model, MARKERS, measurement_noise=2e-4, parameters="young_modulus")
    first, unpack = ravel_pytree((kalman.init(ROD.rest_state()), mpc.init(), jnp.zeros(2)))

    def control(store, z):
        belief, memory, u = unpack(store)
        belief = kalman.update(belief, u, z)
        u, memory = mpc.replace(model=kalman.model_for(belief)).act(belief.state, memory)
        return ravel_pytree((belief, memory, u))[0], u

    functions = {"start": lambda: first, "control": (control, (first, np.zeros((2, 2))))}
    c, store, u = exported(ROD, functions, tmp_path), np.zeros(first.shape), np.zeros(2)
    assert c.arm_start(store.ctypes) == 0

    plant, state = ROD.update_params(young_modulus=[1.2e6]).discretize(0.02), ROD.rest_state()
    rng, in_python = np.random.default_rng(0), jax.jit(control)
    for k in range(40):
        state = plant.step(state, u.copy())
        z = rng.normal(MARKERS(ROD, state), 2e-4)
        if k == 10:
            z[0] = np.nan
        expected, _ = jax.block_until_ready(in_python(store.copy(), z))
        assert c.arm_control(store.ctypes, z.ctypes, store.ctypes, u.ctypes) == 0
        for found, value in zip(
            *(jax.tree.leaves(unpack(x)) for x in (store, expected)), strict=True
        ):
            assert_allclose(found, value, rtol=0, atol=1e-6 * np.abs(value).max(initial=0))
    assert not unpack(store)[1].failed
    assert np.linalg.norm(MARKERS(ROD, state)[1] - TARGET) < 0.01

    # A belief that is lost is reported, and the input is still that of the last good plan.
    belief, memory, _ = unpack(store.copy())
    lost = jax.tree.map(lambda x: np.nan * x, belief)
    store[:] = ravel_pytree((lost, memory, u))[0]
    assert c.arm_control(store.ctypes, z.ctypes, store.ctypes, u.ctypes) == 1
    assert_allclose(u, memory.us[1])
