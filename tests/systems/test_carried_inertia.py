"""Inertia that a robot is given besides that of its links is neither lost nor left in the air."""

import jax
import numpy as np
from numpy.testing import assert_allclose
from robots import articulated, rod_a, umarm

import soromox
from soromox.systems import ArticulatedSoftRobot, PointMass


def test_rotor_inertia_counts_without_muscles_too():
    params, q = umarm().params, np.array([0.1, 0.2, 0.3])
    rotors = ArticulatedSoftRobot(params).inertia_matrix(q) - articulated().inertia_matrix(q)
    assert_allclose(rotors, np.diag(params.joint_armature), atol=1e-14)


def test_a_payload_stays_on_a_rod_that_is_shortened(tmp_path):
    loaded = rod_a().with_masses(PointMass([0.05, 0.2], 0.1))
    places = lambda length: loaded.update_params(length=length).masses[0].s
    assert_allclose(jax.vmap(places)(np.array([[0.1], [0.3]])), [[0.05, 0.1], [0.05, 0.2]])
    soromox.save(tmp_path / "short.npz", loaded.update_params(length=[0.1]))
    assert_allclose(soromox.load(tmp_path / "short.npz").masses[0].s, [0.05, 0.1])
