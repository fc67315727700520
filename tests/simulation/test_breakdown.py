"""Where a model no longer describes a real robot, a call fails and says why."""

import diffrax
import jax
import numpy as np
import pytest
from assemblies import EI, LENGTH, slender
from numpy.testing import assert_allclose

from soromox import presets
from soromox.analysis import quasi_static, static_equilibrium
from soromox.environment import Box, PointLoad
from soromox.materials import NeoHookean
from soromox.systems import Assembly, JointSpec, Part, RigidBody, SystemState

ARM = presets.tendon_arm().update_params(gravity=[0, 0, 0], material_damping_coefficient=1e5)
EA = 1e6 * np.pi * 0.03**2


def pull(strain):
    return PointLoad(0.6, strain * EA * np.array([1.0, 0, 0]))


def last_stretch(strain, **options):
    return ARM.rollout_to(ARM.rest_state(), t1=3.0, loads=pull(strain), **options).y[-1, 3]


def test_a_linear_rod_holds_until_it_would_collapse_in_shear():
    assert_allclose(last_stretch(0.45), 0.45, rtol=1e-3)
    with pytest.raises(RuntimeError, match="collapses in shear.*NeoHookean"):
        last_stretch(0.55)
    with pytest.raises(RuntimeError, match="inside out.*NeoHookean"):
        ARM.rollout_to(ARM.rest_state(), [EA / 2] * 3)


@pytest.mark.parametrize(
    "transform", [jax.jit, jax.vmap, pytest.param(jax.grad, marks=pytest.mark.thorough)]
)
def test_a_collapse_fails_aloud_under_tracing(transform):
    strain = np.array([0.1, 0.55]) if transform is jax.vmap else 0.55
    with pytest.raises(Exception, match="NeoHookean"):
        jax.block_until_ready(transform(last_stretch)(strain))


def test_statics_and_discrete_steps_name_the_collapse():
    with pytest.raises(RuntimeError, match="NeoHookean"):
        static_equilibrium(ARM, loads=pull(0.55))
    assert not static_equilibrium(ARM, loads=pull(0.55), throw=False).converged
    with pytest.raises(RuntimeError, match="NeoHookean"):
        ARM.discretize(3.0, substeps=30, loads=pull(0.55)).step(ARM.rest_state())


@pytest.mark.thorough
def test_traced_statics_names_the_collapse_and_rubber_has_none():
    with pytest.raises(Exception, match="NeoHookean"):
        jax.jit(lambda x: quasi_static(ARM, np.zeros((2, 3)), loads=pull(x)).q)(0.55)
    assert static_equilibrium(ARM.with_material(NeoHookean()), loads=pull(0.55)).q[3] > 0.55


def test_a_rod_that_cannot_shear_may_be_stretched_further():
    rod, force = slender(order=0, stretch=True).update_params(gravity=[0, 0, 0]), 4 * EI / 0.01**2
    q = static_equilibrium(rod, loads=PointLoad(LENGTH, [force, 0, 0])).q
    assert_allclose(q[-1], 1.0)


def top(stiffness):
    body = RigidBody(Box([0, 0, 0], [0.1, 0.1, 0.1]), mass=150.0)  # with a unit inertia
    joint = JointSpec.spherical(stiffness=stiffness * np.eye(3))
    return Assembly([Part("top", body, joint=joint)], gravity=[0, 0, 0])


def test_a_sprung_joint_swings_up_to_near_a_full_turn_and_fails_beyond():
    spin = lambda speed: SystemState(0.0, np.array([0, 0, 0, 0, 0, speed]))
    path = top(1.0).rollout_to(spin(5.5), t1=3.0)
    assert_allclose(path.y[:, 2], 5.5 * np.sin(path.t), atol=1e-3)
    with pytest.raises(RuntimeError, match="full turn"):
        top(1.0).rollout_to(spin(7.0), t1=3.0)
    assert np.isfinite(top(0.0).rollout_to(spin(7.0), t1=3.0).y).all()
    with pytest.raises(RuntimeError, match="full turn"):
        top(0.0).rollout_to(spin(7.0), t1=3.0, solver=diffrax.Euler(), solver_dt=0.01)
