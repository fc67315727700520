"""The planar HSA robot: its frames, its rods, hysteresis and its files."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import hsa, random_state
from scipy.spatial.transform import Rotation

from soromox import presets
from soromox.systems import PlanarHSA, PlanarHSAParams, PlanarHSAStructure, SystemState


def shifted(pose, x, y, turn=0.0):
    theta, *position = np.asarray(pose)
    lever = Rotation.from_rotvec([0, 0, theta]).apply([x, y, 0])[:2]
    return np.append(theta + turn, position + lever)


def fields_of(params):
    return {f.name: np.asarray(getattr(params, f.name)) for f in dataclasses.fields(params)}


def test_a_straight_robot_runs_along_its_base_angle():
    robot, q = hsa(), np.zeros(6)
    robot = robot.update_params(axial_reference=np.ones((2, 2)), base_pose=[0, 1, 2])
    assert_allclose(robot.forward_kinematics(q, 0.0), [-np.pi / 2, 1.025, 2])
    assert_allclose(robot.forward_kinematics(q, 0.109), [-np.pi / 2, 1 + 0.109 + 0.025 + 0.046, 2])


def test_rods_platforms_and_the_end_effector_are_fixed_to_the_backbone():
    robot, (q, _, _) = hsa(), random_state("hsa")
    tips = np.asarray(robot.forward_kinematics_tips(q))
    assert_allclose(
        robot.forward_kinematics_rod(q, 0.08, 1),
        shifted(robot.forward_kinematics(q, 0.08), 0.026, 0),
    )
    for i in range(2):
        assert_allclose(robot.forward_kinematics_platform(q, i), shifted(tips[i], 0, 0.02))
    assert_allclose(robot.forward_kinematics_end_effector(q), shifted(tips[1], 0.003, 0.041, 0.2))
    assert_allclose(robot.cross_section_geometry(q, 0.08)[1], [0.026])


def test_the_end_effector_jacobian_has_the_angle_last():
    robot, (q, qd, _) = hsa(), random_state("hsa")
    rate = lambda f: (np.asarray(f(q + 1e-6 * qd)) - np.asarray(f(q - 1e-6 * qd))) / 2e-6
    J, Jd = robot.jacobian_and_time_derivative_end_effector(q, qd)
    assert_allclose(np.asarray(J) @ qd, rate(robot.forward_kinematics_end_effector)[[1, 2, 0]])
    assert_allclose(Jd, rate(robot.jacobian_end_effector), atol=1e-9)


def test_the_mass_is_that_of_rods_caps_platforms_and_payload():
    robot, q = hsa(), np.zeros(6)
    raised = robot.update_params(base_pose=np.asarray(robot.base_pose) + [0, 0, 1])
    rods = 2 * 1596.76 * np.pi * (0.0127**2 - 0.01027**2) * 0.109
    caps = 2 * 1420.8 * 0.0127**2 * (2 * 0.014 + 0.02)  # the first proximal caps stand on the base
    mass = rods + caps + 2 * 925 * 0.08 * 0.012 * 0.08 + 0.02
    assert_allclose(robot.gravitational_energy(q) - raised.gravitational_energy(q), 9.81 * mass)


def test_a_platform_and_the_caps_on_it_move_as_rigid_bodies():
    (q, qd, _), zero = random_state("hsa"), np.zeros(2)
    light = hsa().update_params(platform_density=zero, end_cap_density=zero, platform_mass=0)
    robot = light.update_params(
        platform_density=[900, 0], end_cap_density=[0, 1400], distal_cap_length=[0.014, 0]
    )
    light = light.update_params(distal_cap_length=[0.014, 0])

    def energy(mass, inertia, distance):
        center = lambda q: shifted(np.asarray(robot.forward_kinematics_tips(q))[0], 0, distance)
        w, *v = (center(q + 1e-6 * qd) - center(q - 1e-6 * qd)) / 2e-6
        return mass * (np.dot(v, v) + inertia * w**2) / 2

    platform = energy(900 * 0.08 * 0.012 * 0.08, (0.08**2 + 0.012**2) / 12, 0.02)
    caps = energy(2 * 1400 * 0.02 * 0.0127**2, (3 * 0.0127**2 + 0.02**2) / 12, 0.036)
    assert_allclose(robot.kinetic_energy(q, qd) - light.kinetic_energy(q, qd), platform + caps)


def test_forces_are_summed_over_the_rods():
    robot, (q, _, phi) = hsa(), random_state("hsa")
    p, xi = jax.tree.map(np.asarray, robot.params), np.reshape(robot.strain(q), (2, 3))
    spring, drive = np.zeros((2, 2, 3))
    for i, j in np.ndindex(2, 2):
        rod = {name: value[i, j] for name, value in fields_of(p).items() if value.shape == (2, 2)}
        each = lambda name, rod=rod: np.array(
            [rod[name.format(s)] for s in ("bending", "shear", "axial")]
        )
        T = np.array([[1, 0, 0], [0, 1, 0], [rod["rod_offset"], 0, 1]])
        S = np.diag(each("nominal_{}_stiffness"))
        S[0, 1] = S[1, 0] = rod["bending_shear_stiffness"]
        t, e = rod["rod_height"] * phi[2 * i + j] / p.length[i], T @ xi[i] - each("{}_reference")
        delta = t * np.diag(each("{}_stiffness_correction"))
        spring[i] += T.T @ S @ e
        drive[i] += T.T @ (-delta @ e + (S + delta) @ [0, 0, rod["strain_coupling"] * t])
    assert_allclose(robot.elastic_force(q), spring.ravel(), rtol=1e-13)
    assert_allclose(robot.actuation_force(q, phi), drive.ravel(), rtol=1e-13)


def test_rod_strains_map_back_to_the_backbone():
    robot, xi = hsa(), np.array([5, 0.1, 1.2, -3, 0, 1.1])
    rods = robot.virtual_to_physical_strains(xi)
    assert_allclose(np.asarray(rods)[0], [[5, 0.1, 1.08], [5, 0.1, 1.32]])
    assert_allclose(robot.physical_to_virtual_strains(rods), xi)
    assert_allclose(robot.ref_strains(), [0, 0, 1.01, 0, 0, 1])


def test_inverse_kinematics_with_a_tilted_base_an_offset_and_no_shear():
    params = presets.planar_hsa().params.replace(
        base_pose=[2.5, 1, 2], end_effector_offset=[0.3, 0.01, 0.02]
    )
    structure = PlanarHSAStructure(
        "absent.dill", [True, False, True], consider_underactuation=False
    )
    robot, q = PlanarHSA(params, structure), np.array([-20.0, 0.3])
    assert_allclose(
        robot.inverse_kinematics_end_effector(robot.forward_kinematics_end_effector(q)), q
    )
    assert (robot.num_dofs, robot.num_actuators, robot.actuators) == (2, 2, ())
    assert_allclose(robot.actuation_force(q, [3, 4]), [3, 4])


def test_hysteresis_follows_bouc_and_wen():
    robot, elastic = presets.planar_hsa("fpu_hysteresis_control"), presets.planar_hsa("fpu_control")
    q, K = np.array([2.0, 0.05, 0.2]), np.asarray(elastic.stiffness_matrix())
    assert (robot.num_hysteresis, robot.state_size, elastic.num_hysteresis) == (1, 7, 0)
    for v, z, zd in [(2, 0.01, 2 * (1 - 0.31)), (-2, 0.01, -2 * (1 + 0.29)), (2, 0, 2)]:
        y, u = np.array([*q, 1, 0, v]), np.ones(2)
        relief = [0, 0, 0.4 * (K[2] @ q - K[2, 2] * z)]
        expected = [*elastic.forward_dynamics(0.0, y, (u, relief)), zd]
        assert_allclose(robot.forward_dynamics(0.0, [*y, z], (u, np.zeros(3))), expected)
    assert_allclose(robot.hysteresis_force(q, [0.01]), 0.01 * K[:, 2])


def test_a_cycle_of_the_motors_leaves_a_hysteretic_robot_stretched():
    robot = presets.planar_hsa("fpu_hysteresis_control").update_params(gravity=[0, 0])
    twist = lambda t: jax.numpy.sin(np.pi * t / 4) ** 2 * np.full(2, 3.0)
    y = np.asarray(robot.rollout_to(SystemState(t=0.0, y=np.zeros(7)), u=twist, t1=4.0).y)
    assert y[100, 2] < y[300, 2] - 0.005  # at equal angles, it is longer on the way back
    assert np.abs(y[:, 6]).max() <= 1 / 31 + 1e-4  # z saturates at A / (β + γ)


def test_a_file_loads_however_it_was_saved(tmp_path):
    params, path = presets.planar_hsa().params, tmp_path / "größe.npz"
    fields = fields_of(params) | dict(
        length=0.059, rod_height=np.ones((1, 2), int), platform_mass=[0]
    )
    np.savez_compressed(path, **fields, note="extra")
    assert jax.tree.all(jax.tree.map(np.array_equal, PlanarHSAParams.from_npz(str(path)), params))
    np.savez(path, **fields | dict(base_pose=[0, 1, 2]), schema_version="planar_hsa_params_v1")
    assert_allclose(PlanarHSAParams.from_npz(path).base_pose, [np.pi / 2, 1, 2])
    del fields["base_pose"], fields["gravity"]
    np.savez(path, **fields, schema_version="planar_hsa_params_v1")
    assert_allclose(PlanarHSAParams.from_npz(path).base_pose, [np.pi / 2, 0, 0])
    np.savez(path, **fields | dict(length=-1))
    with pytest.raises(ValueError, match="größe.npz.*`length` must be positive"):
        PlanarHSAParams.from_npz(path)
    del fields["phi_max"], fields["length"]
    np.savez(path, **fields)
    with pytest.raises(KeyError, match="`length`, `phi_max`"):
        PlanarHSAParams.from_npz(path)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: hsa().update_params(rod_height=np.full((2, 2), 0.1)), ValueError, "handedness"),
        (lambda: hsa().update_params(rod_inner_radius=np.ones((2, 2))), ValueError, "below"),
        (lambda: hsa().update_params(axial_damping=-np.ones((2, 2))), ValueError, "non-negative"),
        (
            lambda: hsa().update_params(hysteresis_basis=np.ones((6, 1))),
            ValueError,
            "`hysteresis_alpha`",
        ),
        (lambda: hsa().inverse_kinematics_end_effector([0, 0, 1]), ValueError, "one segment"),
        (lambda: hsa().forward_kinematics_rod(np.zeros(6), 0.0, 2), IndexError, "`rod_idx`"),
        (lambda: hsa().forward_kinematics_platform(np.zeros(6), 2), IndexError, "`segment_idx`"),
        (lambda: hsa().actuation_force(np.zeros(6), np.zeros(6)), ValueError, r"shape \(4,\)"),
        (
            lambda: PlanarHSA(hsa().params, PlanarHSAStructure(None, [True] * 4)),
            ValueError,
            "6 entries",
        ),
        (lambda: PlanarHSA(hsa().params, "structure"), TypeError, "PlanarHSAStructure"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
