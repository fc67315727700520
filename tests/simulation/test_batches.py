"""Large batches, on one process and on two."""

import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from soromox.simulation import run_batch

SWEEP = """
import sys
import jax
import numpy as np

jax.config.update("jax_enable_x64", True)
if __name__ == "__main__":
    address, rank, path = sys.argv[1:]
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
    assert jax.device_count() == 2

from soromox.simulation import SystemState, run_batch
from soromox.systems import Pendulum, PendulumParams

robot = Pendulum(PendulumParams(
    mass=[1.0], length=[1.0], center_of_mass_length=[0.5], moment_inertia=[0.1], radius=[0.01],
    joint_stiffness=[[2.0]], joint_damping=[[0.1]], joint_rest_configuration=[0.0],
))

def swing(mass, u):
    return robot.update_params(mass=mass).rollout_to(SystemState(0.0, np.zeros(2)), u, t1=0.3)

batches = np.random.default_rng(0).uniform(0.5, 2, (2, 21, 1))
result = run_batch(swing, *batches, chunk_size=4, progress=False)
if __name__ == "__main__":
    np.save(path, result.y)
"""


@pytest.mark.thorough
def test_two_processes_give_what_one_does(tmp_path):
    alone = {"__name__": "sweep"}
    exec(SWEEP, alone)
    assert_allclose(alone["result"].y[20], alone["swing"](*alone["batches"][:, 20]).y, atol=1e-12)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    paths = [tmp_path / f"{rank}.npy" for rank in range(2)]
    processes = [
        subprocess.Popen([sys.executable, "-c", SWEEP, address, str(rank), path])
        for rank, path in enumerate(paths)
    ]
    try:
        assert [process.wait(timeout=200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for path in paths:
        assert_allclose(np.load(path), alone["result"].y, atol=1e-12)


@pytest.mark.parametrize("size", [0, 1, 10])
def test_any_size_and_any_pytree(size, capsys):
    x = np.arange(2.0 * size).reshape(size, 2)
    result = run_batch(lambda d: {"sum": d["x"].sum()}, {"x": x}, chunk_size=3)
    assert_array_equal(result["sum"], x.sum(axis=1))
    assert f"{size}/{size}" in capsys.readouterr().err or size == 0


def test_bad_batches_are_named():
    with pytest.raises(ValueError, match=r"batches\[0\] has \(3,\), batches\[1\] has \(4,\)"):
        run_batch(lambda a, b: a, np.ones(3), np.ones(4))
    with pytest.raises(ValueError, match="chunk_size"):
        run_batch(lambda a: a, np.ones(3), chunk_size=0)
    with pytest.raises(ValueError, match="GB"):
        run_batch(lambda a: jax.numpy.zeros(10**9), np.ones(10**5))
