"""Small robots to install components on, and the laws that every component obeys."""

import jax
import numpy as np
from numpy.testing import assert_allclose

from soromox.systems import (
    GVS,
    PCS,
    ArticulatedSoftRobot,
    ArticulatedSoftRobotParams,
    GVSSegment,
    JointSpec,
    LinkSpec,
    PCSParams,
    Pendulum,
    PendulumParams,
    PlanarPCS,
    PlanarPCSParams,
    StrainBasisSpec,
)


def rod(lengths=(0.1, 0.1), planar=False, structure=None, **components):
    ones = np.ones(len(lengths))
    params = (PlanarPCSParams if planar else PCSParams).horizontal(
        length=lengths,
        density=1000 * ones,
        reference_strain=np.tile([0, 1, 0] if planar else [0, 0, 0, 1, 0, 0], len(lengths)),
        radius=0.01 * ones,
        young_modulus=1e6 * ones,
        shear_modulus=1e6 / 3 * ones,
        material_damping_coefficient=100.0,
    )
    return (PlanarPCS if planar else PCS)(params, structure, **components)


def jointed_rod(**components):
    """Two variable-strain links, with coordinate 4 a hinge between them."""
    link = LinkSpec.circular(E=1e6, nu=0.5, rho=1000, eta=100, L=0.1, r=0.01)
    basis = StrainBasisSpec("legendre", ["kappa_y", "kappa_z"], 1)
    joints = JointSpec.fixed(), JointSpec.revolute("y")
    segments = [GVSSegment(link, joint, basis, 5) for joint in joints]
    return GVS.from_segments(segments, scale_rotational_basis_by_length=True, **components)


def _joints(n):
    return dict(
        mass=np.ones(n),
        joint_stiffness=np.eye(n),
        joint_damping=0.1 * np.eye(n),
        joint_rest_configuration=np.zeros(n),
        radius=np.full(n, 0.01),
    )


def pendulum(**components):
    params = PendulumParams(
        **_joints(2), moment_inertia=[0.1, 0.1], length=[1, 1], center_of_mass_length=[0.5, 0.5]
    )
    return Pendulum(params, **components)


def gimbals(**components):
    """Two universal joints, each turning about x and then about y."""
    tips = np.array([[0, 0, 0], [0, 0, -0.3], [0, 0, 0], [0, 0, -0.1]])
    params = ArticulatedSoftRobotParams.upright(
        **_joints(4),
        base_position=[1, 2, 3],
        joint_screw=np.eye(6)[[0, 1, 0, 1]],
        parent_to_joint_transform=np.tile(np.eye(4), (4, 1, 1)),
        tip_position=tips,
        center_of_mass_position=tips / 2,
        center_of_mass_inertia=np.tile(0.01 * np.eye(3), (4, 1, 1)),
    )
    return ArticulatedSoftRobot(params, **components)


def state(robot, size=1.0):
    """Seeded q, q̇ and u."""
    rng, n = np.random.default_rng(0), robot.num_dofs
    q, qd = size * rng.uniform(-0.5, 0.5, (2, n))
    return q, qd, rng.uniform(0.5, 2, robot.num_actuators)


@jax.jit
def _actuation(robot, q, qd, u):
    rate = jax.jvp(robot.actuator_coordinates, (q,), (qd,))[1]
    return robot.actuation_matrix(q), robot.actuation_force(q, u), rate


def assert_actuators_do_the_work_of_their_coordinates(robot, q, qd, u):
    """ẏ = Aᵀq̇ and τ = A u, each side by a route of its own. Gives A."""
    A, force, rate = map(np.asarray, _actuation(robot, q, qd, u))
    assert A.shape == (robot.num_dofs, robot.num_actuators)
    rounding = 1e-13 * np.abs(A).max(initial=0)
    assert_allclose(qd @ A, rate, rtol=1e-11, atol=rounding)
    assert_allclose(A @ u, force, rtol=1e-11, atol=rounding)
    return A


@jax.jit
def _passive(robot, q, qd):
    slope = jax.grad(robot.passive_elastic_energy)(q)
    in_dynamics = sum(element._force(robot, q, qd) for element in robot.passive_elements)
    return slope, robot.passive_elastic_force(q), robot.passive_damping_matrix(q), in_dynamics


def assert_passive(robot, q, qd):
    """The elastic force is its energy's gradient, and the dynamics add D q̇ to it. Gives both."""
    slope, force, D, in_dynamics = map(np.asarray, _passive(robot, q, qd))
    assert_allclose(force, slope, rtol=1e-11, atol=1e-14)
    assert_allclose(in_dynamics, force + D @ qd, rtol=1e-11, atol=1e-14)
    return force, D
