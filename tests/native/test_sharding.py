"""Users' own `shard_map` and meshes. Two devices must be asked for before JAX starts."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

from soromox.native import explain, fuse, use_xla
from soromox.systems import DynamicalSystem, SystemState


class Decay(DynamicalSystem):
    def forward_dynamics(self, t, y, actuation_args=None):
        return actuation_args[0] - y


def final(u):
    return Decay(1, 1).rollout_to(SystemState(0.0, np.zeros(2)), u, t1=1.0).y[-1, :1]


@fuse
def series(gain, x):
    """Its loop starts from a constant, which `shard_map` refuses in a function that it checks."""
    return jax.lax.fori_loop(0, 4, lambda _, total: gain * total + x, jnp.zeros(1))


def on_two_devices():
    mesh, rows = jax.make_mesh((2,), ("robots",)), PartitionSpec("robots")
    values = np.arange(1.0, 7.0)[:, None]
    spread = jax.device_put(values, NamedSharding(mesh, rows))

    rollouts = jax.vmap(final)
    for run in (rollouts, jax.shard_map(rollouts, mesh=mesh, in_specs=rows, out_specs=rows)):
        assert all(report.native for report in explain(run, spread))
        result = jax.jit(run)(spread)
        assert_allclose(result, values * (1 - 1 / np.e), rtol=1e-4)
        assert [shard.data.shape for shard in result.addressable_shards] == [(3, 1)] * 2

    # The gradient by a shared argument is a sum over the devices.
    batch = jax.vmap(series, (None, 0))
    mapped = jax.shard_map(batch, mesh=mesh, in_specs=(PartitionSpec(), rows), out_specs=rows)
    with jax.set_mesh(mesh):
        for f in (batch, mapped):
            slopes = jax.jit(jax.grad(lambda gain, x, f=f: f(gain, x).sum(), (0, 1)))
            native = slopes(2.0, spread)
            with use_xla():
                through_xla = slopes(2.0, spread)
            for by_gain, by_x in (native, through_xla):
                assert_allclose(by_gain, (1 + 2 * 2 + 3 * 4) * values.sum())
                assert_allclose(by_x, np.full((6, 1), 1 + 2 + 4 + 8))


@pytest.mark.thorough
@pytest.mark.subprocess
def test_batches_and_gradients_run_on_a_mesh():
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    command = [sys.executable, "-W", "error::RuntimeWarning", __file__]
    result = subprocess.run(command, env=env, input="", capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    on_two_devices()
