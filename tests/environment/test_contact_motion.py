"""Contact in rollouts and in statics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import rod_a
from sweep.scenes import SCENES

from soromox.analysis import static_equilibrium
from soromox.environment import Contact, Plane, Sphere
from soromox.systems import (
    GVS,
    GVSSegment,
    JointSpec,
    LinkSpec,
    PlanarPCSStructure,
    StrainBasisSpec,
    SystemState,
)

G, RADIUS, MU = 9.81, 0.01, 0.5
FLOOR = Plane([0, 0, -RADIUS], [0, 0, 1])


def loose_rod(downhill=(0, 0), eta=1e3):
    """Along x on the floor, which is tilted by these angles along x and y."""
    link = LinkSpec.circular(E=1e6, nu=0.5, rho=1000, eta=eta, L=0.2, r=RADIUS)
    segment = GVSSegment(link, JointSpec.free(), StrainBasisSpec("legendre", ["kappa_y"], 0), 5)
    gravity = G * np.array([*np.sin(downhill), -np.cos(max(downhill))])
    return GVS.from_segments([segment], gravity=gravity, base_pose=np.eye(7)[0], actuators=())


def roll_out(robot, q=None, tolerance=None, **law):
    """(q, q̇) over 0.5 s from rest, and the contact."""
    contact = Contact(FLOOR, resolution=4, **law)
    start = SystemState(0.0, np.append(np.zeros(7) if q is None else q, np.zeros(7)))
    y = robot.rollout_to(start, t1=0.5, loads=contact, tolerance=tolerance, max_steps=20_000).y
    return *np.split(np.asarray(y), 2, axis=1), contact


@pytest.mark.parametrize("angle", [0.1, 0.4])
def test_below_the_friction_angle_a_rod_only_creeps(angle):
    _, qd, _ = roll_out(loose_rod((angle, 0)), friction=MU)
    share = np.tan(angle) / MU
    assert_allclose(qd[-1, 3], 1e-3 * share / np.sqrt(1 - share**2), rtol=1e-3)


def test_above_the_friction_angle_it_slides_as_coulomb_says():
    _, qd, _ = roll_out(loose_rod((0.6, 0)), friction=MU)
    assert_allclose((qd[50, 3] - qd[10, 3]) / 0.4, G * (np.sin(0.6) - MU * np.cos(0.6)), rtol=1e-3)


def test_across_the_slope_it_rolls():
    _, qd, _ = roll_out(loose_rod((0, 0.02)), friction=MU)
    assert_allclose(-RADIUS * (qd[50, 0] - qd[10, 0]) / 0.4, 2 / 3 * G * np.sin(0.02), rtol=1e-3)


def energies_of_a_drop(**options):
    """At the times when the rod is in the air, so that the floor stores none."""
    robot, q0 = loose_rod(eta=0.0), np.array([0, 0.2, 0, 0, 0, 0.05, 0])
    q, qd, contact = roll_out(robot, q0, **options)
    free = [not np.any(contact.forces(robot, row).depths) for row in q]
    energies = np.asarray(jax.vmap(robot.total_energy)(q, qd))
    return energies / energies[0], np.array(free), qd


def test_without_friction_and_damping_bouncing_keeps_the_energy():
    energies, free, qd = energies_of_a_drop(damping=0.0, tolerance=1e-9)
    assert qd[:, 5].max() > 0.3 and free[-10:].any()
    assert_allclose(energies[free], 1, atol=2e-5)


def test_friction_only_removes_energy():
    energies, free, _ = energies_of_a_drop(damping=0.0, friction=MU, tolerance=1e-9)
    assert np.diff(energies[free]).max() < 1e-5
    assert energies[free][-1] < 0.99


def test_a_fast_rod_does_not_jump_over_a_wire():
    robot = rod_a(planar=True, structure=PlanarPCSStructure(strain_selector=[True, False, False]))
    robot = robot.update_params(radius=[5e-4], young_modulus=[1e8], material_damping_coefficient=0)
    wire = Contact(Sphere([0.1, 0.003], 1e-4), resolution=2)
    swing = SystemState(0.0, np.array([-4.0, 400.0]))  # 2 m/s at the wire: 20 diameters a step
    path = robot.rollout_to(swing, t1=0.05, solver_dt=0.01, loads=wire)
    assert 0.4 < path.y[:, 0].max() < 0.5


@pytest.mark.thorough
def test_a_prop_under_the_tip_carries_three_eighths_of_the_weight():
    length, radius, bending = 0.2, 5e-4, StrainBasisSpec("legendre", ["kappa_y"], 2)
    link = LinkSpec.circular(E=60e9, nu=0.3, rho=6450, eta=0, L=length, r=radius)
    robot = GVS.from_segments(
        [GVSSegment(link, JointSpec.fixed(), bending, 5)], base_pose=np.eye(7)[0]
    )
    contact = Contact(Sphere([length, 0, -radius - 0.01], 0.01), resolution=4)
    rest = static_equilibrium(robot, loads=contact)
    found = contact.forces(robot, rest.q)
    weight = 6450 * np.pi * radius**2 * length * G
    assert rest.stable
    assert_allclose(found.forces.sum(axis=0)[2], 3 / 8 * weight, rtol=3e-3)
    assert found.depths.max() < 0.02 * radius


def final_strains(numbers):
    """Of a rod that falls on a moving belt, which stretches it."""
    push, friction, height = numbers
    structure = PlanarPCSStructure(strain_selector=[True, True, False])
    robot = rod_a(planar=True, structure=structure, gravity=[0, -G])
    belt = Plane(lambda t: jnp.array([t, height]), [0, 1])
    contact, start = Contact(belt, friction=friction, resolution=2), SystemState(0.0, np.zeros(4))
    u = push * np.array([1, 0], push.dtype)
    path = robot.rollout_to(start, u, t1=0.2, solver_dt=1e-3, tolerance=1e-7, loads=contact)
    return path.y[-1, 0] + 100 * path.y[-1, 1]


NUMBERS = (-1e-3, MU, -0.05)


@pytest.mark.thorough
def test_gradients_through_a_rollout_match_finite_differences():
    numbers, f = np.array(NUMBERS), jax.jit(final_strains)
    steps = np.diag(1e-5 * numbers)
    differences = [(f(numbers + step) - f(numbers - step)) / 2 / step.sum() for step in steps]
    assert np.abs(differences).min() > 1e-4
    assert_allclose(jax.jit(jax.grad(final_strains))(numbers), differences, rtol=1e-4)


@pytest.mark.thorough
def test_gradients_are_finite_in_single_precision():
    with jax.enable_x64(False):
        gradient = jax.jit(jax.jacfwd(final_strains))(jnp.array(NUMBERS))
    assert gradient.dtype == np.float32
    assert np.isfinite(gradient).all() and np.abs(gradient).min() > 0


@pytest.mark.thorough
def test_a_tip_in_a_coil_tighter_than_itself_is_pushed_only_by_the_nearest_place():
    """From there on, the body stays within two radii of the tip, which is no second touch."""
    draw = SCENES["planar_self_contact"](np.random.default_rng([16, *b"planar_self_contact"]))
    robot, (contact,) = draw.robot, draw.loads
    start = SystemState(0.0, robot.pack_state(draw.q, 0 * draw.q), draw.u)
    path = robot.rollout_to(start, t1=0.0066, loads=contact, tolerance=1e-7, max_steps=10_000)
    q = path.y[-1, : robot.num_dofs]
    found = jax.device_get(contact.forces(robot, q))
    points, forces, depths = found.points, found.forces, found.depths
    s, radius = np.linspace(0, robot.length, 2001), robot.params.radius[0]
    backbone = np.asarray(jax.vmap(robot.forward_kinematics, (None, 0))(q, s))[:, 1:]
    offsets = backbone[-1] - backbone
    distances = np.linalg.norm(offsets, axis=1)
    (nearest,) = 1 + np.flatnonzero(np.diff(np.sign(np.diff(distances))) > 0)
    assert distances[nearest:].max() < 2 * radius
    on_tip = np.sum((points - backbone[-1]) * forces, axis=1) < 0
    push = forces[on_tip].sum(axis=0)
    assert_allclose(push / np.linalg.norm(push), offsets[nearest] / distances[nearest], atol=0.02)
    assert_allclose(depths.max(), 2 * radius - distances[nearest], rtol=0.02)
