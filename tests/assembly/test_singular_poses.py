"""A linkage keeps its branch where its constraints lose rank."""

import numpy as np
import pytest
from assemblies import four_bar
from numpy.testing import assert_allclose

from soromox.systems import SystemState

LINKAGE = four_bar()  # Its cranks are 0.3 m long, and 0.2 m apart.


def parallel(angle):
    return np.array([angle, -angle, angle])


def crossed(angle):
    """The coordinates on the other branch, where the rocker's end is mirrored in a diagonal."""
    down = lambda angle: -0.3j * np.exp(-1j * angle)
    crank_end, pivot = down(angle), 0.2
    coupler = (pivot - crank_end) ** 2 / abs(pivot - crank_end) ** 2 * 0.2
    rocker = crank_end + coupler - pivot
    return np.array([angle, -np.angle(coupler) - angle, -np.angle(rocker / down(0))])


@pytest.mark.parametrize("branch", [parallel, crossed])
@pytest.mark.parametrize("speed", [0.05, 2.0, 40.0])
def test_it_spins_through_its_flat_poses_with_its_energy(branch, speed):
    robot, dt = LINKAGE.update_params(gravity=[0, 0, 0]), 0.05 / speed
    rates = speed * (branch(0.3 + 1e-6) - branch(0.3 - 1e-6)) / 2e-6
    start = SystemState(0.0, np.concatenate([branch(0.3), rates]))
    adaptive = robot.rollout_to(start, save_ts=dt * np.arange(401))
    constant = robot.discretize(dt, substeps=1).rollout(start, np.zeros((400, 1)))
    for path, tolerance in ((adaptive, 0.003), (constant, 0.03)):
        q, qd, _ = map(np.asarray, robot.split_state(path.y))
        assert q[-1, 0] > 2 * np.pi
        assert_allclose(np.sin((q - [branch(x) for x in q[:, 0]]) / 2), 0, atol=1e-6)
        energies = [robot.kinetic_energy(q[k], qd[k]) for k in (0, -1)]
        assert_allclose(*energies, rtol=tolerance)
