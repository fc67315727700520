"""A catheter is fed into an airway, steered into a branch, and turned."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from soromox import presets
from soromox.environment import Contact, Mesh


def turn_feed_and_tension(t):
    x = jnp.clip((t - np.array([10, 0, 5])) / np.array([6, 10, 1]), 0, 1)
    return np.array([2 * np.pi, 0.25, 1.5]) * x**2 * (3 - 2 * x)


@pytest.mark.thorough
def test_it_ends_where_a_meshed_shaft_does_and_winds_up_before_it_whips(monkeypatch):
    """The expected tip is that of a `PCS` of 15 segments, which contact holds in a sheath."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.contact.catheter import airway

    robot, walls = presets.steerable_catheter(), Contact(Mesh(airway(), inside=True), friction=0.2)
    options = dict(t1=16.0, save_dt=0.02, loads=walls, max_steps=50_000)
    ys = robot.rollout_to(robot.rest_state(), turn_feed_and_tension, **options).y
    qs = np.asarray(ys)[:, : robot.num_dofs]
    tip = robot.forward_kinematics(qs[-1], robot.length)[:3, 3]
    wind_up = np.degrees(qs[:, 0] - jax.vmap(lambda q: robot.twist(q, robot.length)[0])(qs))
    assert np.linalg.norm(tip - np.array([0.0993, 0.1678, 0.0356])) < 1e-3

    assert 80 < wind_up.max() < 120
    # The handle turns by at most 18° in these 0.2 s.
    assert (wind_up[:-10] - wind_up[10:]).max() > 50
