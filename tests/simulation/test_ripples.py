"""The errors of a long limb in contact are judged by how far they truly move it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import rod_a

from soromox.environment import Contact, Plane
from soromox.mechanics.chain._excursion import excursion
from soromox.mechanics.chain._shapes import State
from soromox.mechanics.forces._forces import Instant
from soromox.native import fuse
from soromox.systems import PCSStructure, SystemState
from soromox.systems.base._models import model_of

SEGMENTS, LENGTH, RADIUS = 12, 0.5, 0.004


def rope(young_modulus, retardation):
    """It is clamped at the origin, and does not shear."""
    each = lambda value: [value] * SEGMENTS
    return rod_a(
        SEGMENTS,
        structure=PCSStructure(strain_selector=([True] * 4 + [False] * 2) * SEGMENTS),
        length=each(LENGTH / SEGMENTS),
        radius=each(RADIUS),
        young_modulus=each(young_modulus),
        shear_modulus=each(young_modulus / 3),
        material_damping_coefficient=young_modulus * retardation,
        gravity=[0, 0, -9.81],
    )


def path(robot, height, friction, curvature, duration, **options):
    """Of its tip, once it is released with a sideways curvature at that height over a floor."""
    q = np.tile([0, 0, curvature, 0.0], SEGMENTS)
    y = robot.rollout_to(
        SystemState(0.0, robot.pack_state(q, 0 * q)),
        t1=duration,
        save_dt=duration / 50,
        loads=Contact(Plane([0, 0, -RADIUS - height], [0, 0, 1]), friction=friction),
        **options,
    ).y
    return jax.vmap(lambda q: robot.forward_kinematics(q, LENGTH)[:3, 3])(y[:, : len(q)])


def test_an_excursion_is_that_of_the_dense_matrices():
    robot, rng, duration = rod_a(2), np.random.default_rng(0), 0.3
    q, change = 0.1 * rng.normal(size=(2, robot.num_dofs))
    chain = model_of(robot, ()).chain
    found = fuse(excursion)(chain, q, change, duration, jnp.zeros((2, 12, 12)))
    M, D, K = robot.inertia_matrix(q), robot.damping_matrix(q), robot.stiffness_matrix()
    momentum, mass = M @ change, chain.total_mass()
    square = momentum @ np.linalg.solve(M + duration * D + duration**2 * K, momentum)
    assert_allclose(found.of_coordinates, np.sqrt(change @ momentum / mass), rtol=1e-9)
    assert_allclose(found.of_rates, duration * np.sqrt(square / mass), rtol=1e-9)


@pytest.mark.thorough
def test_a_floor_supports_a_rope_but_the_rope_does_not_support_itself():
    robot = rope(2e6, 1e-3)

    def support(contact, curvature):
        q = jnp.tile(jnp.array([0, 0, curvature, 0.0]), SEGMENTS)
        now, gamma_h = Instant(jnp.zeros(()), 0 * q, q[:0]), jnp.asarray(1e-4)
        model, state = model_of(robot, (contact,)), State.at_rest(q)
        costly = model.costly_part(state, now, gamma_h)
        settled = model.linearize(state, now, q[:0], gamma_h, costly).settled(0.0, 1e-3)
        return settled.touches, jnp.abs(settled.support).max()

    coiled = 2.2 * np.pi / LENGTH
    for depth, is_supported in (1e-6, True), (-0.1, False):
        contact = Contact(Plane([0, 0, depth - RADIUS], [0, 0, 1]), self_contact=True)
        touches, greatest = fuse(support)(contact, coiled)
        assert touches
        assert (greatest > 0) == is_supported


# The modulus [Pa] and the retardation time [s]; the arguments of `path`; the most steps.
MOTIONS = {
    "falls and sticks": ((2e6, 1e-3), (0.12, 0.7, 2.0, 1.0), 1500),
    "falls and slides": ((2e6, 1e-3), (0.12, 0.15, -3.0, 1.0), 1500),
    "vibrates on the floor for long": ((5e8, 2e-5), (0.0, 0.0, 3.0, 8.0), 3000),
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", MOTIONS)
def test_a_rope_follows_its_path_in_few_steps(name):
    material, arguments, max_steps = MOTIONS[name]
    robot = rope(*material)
    exact = path(robot, *arguments, tolerance=1e-6, max_steps=200_000)
    found = path(robot, *arguments, max_steps=max_steps)
    motion = np.linalg.norm(exact - exact[0], axis=1).max()
    assert np.linalg.norm(found - exact, axis=1).max() < 0.01 * motion
