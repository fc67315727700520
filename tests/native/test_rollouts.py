"""Whole rollouts through the compiler. The emulated platforms run these too."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox import presets
from soromox.native import _backend, explain
from soromox.systems import DynamicalSystem, SystemState


class Decay(DynamicalSystem):
    def forward_dynamics(self, t, y, actuation_args=None):
        return actuation_args[0] - y


@pytest.mark.filterwarnings("error")
def test_an_arm_comes_to_rest_where_its_forces_balance():
    arm, tensions = presets.tendon_arm(1), np.array([[8.0, 2, 0], [0, 0, 5], [1, 9, 3]])
    start = SystemState(0.0, np.zeros(arm.state_size))
    final = lambda u: arm.rollout_to(start, u, t1=40.0, save_dt=1.0).y[-1]
    states = jax.vmap(final)(tensions)
    assert_allclose(final(tensions[0]), states[0], atol=1e-6)
    for y, u in zip(states, tensions, strict=True):
        assert np.abs(y[: arm.num_dofs]).max() > 1
        assert_allclose(arm.forward_dynamics(0.0, y, (u, None)), 0, atol=1e-3)


def closed_loop(controller, **options):
    start = SystemState(0.0, np.ones(2))
    return Decay(1, 2).rollout_closed_loop_to(start, controller, t1=1.0, **options).y


def test_a_controller_with_a_diagonal_matrix_stays_in_the_kernel():
    controller = lambda state: (-jnp.diag(jnp.diag(jnp.outer(state.y, state.y))) @ state.y, None)
    reports = explain(lambda: closed_loop(controller))
    assert "rollout" in [report.name for report in reports]
    assert all(report.native for report in reports)


@pytest.mark.parametrize("solver", [None, diffrax.Heun()], ids=["stiff", "diffrax"])
def test_a_rollout_that_falls_back_says_so_once_and_names_the_operation(solver, monkeypatch):
    monkeypatch.setattr(_backend, "_warned_of", set())
    controller = lambda state: (0 * state.y - jax.lax.bessel_i0e(state.y), None)
    with pytest.warns(RuntimeWarning, match="rollout runs through XLA.*`bessel_i0e`") as caught:
        for _ in range(2):
            jax.jit(lambda: closed_loop(controller, solver=solver)).lower()
    assert len(caught) == 1


def test_an_exported_rollout_holds_no_kernel_and_no_callback():
    final = lambda u: Decay(1, 1).rollout_to(SystemState(0.0, np.zeros(2)), u, t1=1.0).y[-1]
    exported = jax.export.export(jax.jit(final))(np.ones(1))
    assert "custom_call @soromox" not in exported.mlir_module()
    assert_allclose(exported.call(np.full(1, 2.0)), 2 - 2 / np.e, rtol=1e-4)
