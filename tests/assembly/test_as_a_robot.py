"""Whatever takes a robot takes an assembly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from assemblies import four_bar, slender
from numpy.testing import assert_allclose
from robots import articulated, isupport, pcs, planar_pcs, random_state, rod_a, tendons, tree

import soromox
from soromox import native, presets
from soromox.actuation import Cable, FirstOrderLag, ThreadlikeActuator
from soromox.analysis import Markers, MeasuredPoses, fit, inverse_statics, static_equilibrium
from soromox.control import ConfigurationSpaceComputedTorqueTracker, PIDControl, ReferenceTrajectory
from soromox.coordinate_transformations import OperationalSpaceDynamics
from soromox.environment import Box, Contact, Plane, PointLoad, Sphere
from soromox.mechanics._host import body_of
from soromox.rendering import MatplotlibRenderer
from soromox.systems import (
    Assembly,
    JointSpec,
    LoopJoint,
    Part,
    PointMass,
    RigidBody,
    Site,
)

BALL = RigidBody(Sphere([0, 0, 0], 0.02), mass=0.1)
ROD = rod_a(actuators=tendons((0.006, 0), (0, -0.006)))
PAIR = Assembly(
    [Part("left", ROD), Part("right", ROD, on=Site("world", position=[0, 0.1, 0]))], gravity=[0] * 3
)


def test_parts_run_in_the_order_given_with_a_joint_before_its_model():
    robot = tree()
    assert [robot.coordinates(x) for x in ("flap", "lump", "left")] == [*np.s_[0:1, 7:7, 7:13]]
    assert [robot.inputs(x) for x in ("flap", "right")] == [*np.s_[0:1, 2:3]]
    labels = [label for metadata in robot.actuator_input_metadata for label in metadata.labels]
    assert labels[::3] == ["flap/joint_force", "cable_tension"]
    assert "revolute joint, driven by force" in repr(robot)


@pytest.mark.thorough
def test_an_assembly_inside_another_moves_as_its_parts_would():
    inner = Assembly([Part("rod", pcs()), Part("links", articulated(), on=Site("rod", 0.15))])
    hinge = dict(on=Site("world", position=[0, 0, 1]), joint=JointSpec.revolute("y"), drive="force")
    nested = Assembly([Part("arm", inner, **hinge)])
    frame = RigidBody(mass=0, inertia=np.zeros((3, 3)))
    base = Site("arm", position=pcs().base_pose[4:], rotation=pcs().base_transform[:3, :3])
    flat = Assembly([Part("arm", frame, **hinge), Part("rod", pcs(), on=base), inner.parts[1]])
    y, u = np.cos(np.arange(32)) / 10, (np.ones(7),)
    assert_allclose(nested.forward_dynamics(0, y, u), flat.forward_dynamics(0, y, u), 1e-7)
    assert nested.coordinates("arm/links") == slice(13, 16) and nested["arm"] is inner
    assert nested.update_part("arm/rod", isupport()).num_dofs == 10


@pytest.mark.thorough
def test_like_parts_with_states_of_their_own_move_as_each_does_alone():
    wound = ThreadlikeActuator.position_tendons(ROD.actuators[0].routing, stiffness=1e5)
    finger = rod_a(actuators=wound.with_effort_model(FirstOrderLag(0.05)))
    both = Assembly([Part("a", finger), Part("b", finger)], gravity=[0, 0, 0])
    y = both.rollout_to(both.rest_state(), [0, 0, 0.004, 0.002], t1=0.3, max_steps=500).y[-1]
    alone = finger.rollout_to(finger.rest_state(), [0.004, 0.002], t1=0.3).y[-1]
    assert_allclose(y[np.r_[6:12, 26:28]], alone[np.r_[:6, 12:14]], atol=1e-3)
    assert not y[:6].any()


def test_ten_times_the_fingers_are_as_many_loops():
    few, many = (jax.eval_shape(body_of(presets.hand(count)).chain) for count in (3, 30))
    assert len(few.runs) == len(many.runs) == 2


@pytest.mark.thorough
def test_a_batch_of_assemblies_with_traced_parts_runs_in_kernels():
    def sag(modulus):
        robot = PAIR.update_part("right", ROD.update_params(young_modulus=modulus[None]))
        y = robot.rollout_to(robot.rest_state(), [0, 0, 1.0, 0], t1=1.0).y[-1]
        return y[robot.coordinates("right")][2]

    assert_allclose(jax.vmap(sag)(jnp.array([1e6, 2e6])), [0.764, 0.382], 0.01)
    assert all(report.native for report in native.explain(sag, np.array(1e6)))


@pytest.mark.thorough
def test_inverse_statics_reaches_with_a_site():
    tip = Site("right", position=[0.01, 0, 0])
    target = PAIR.forward_kinematics(static_equilibrium(PAIR, [0, 0, 2.0, 1.0]).q, tip)[:3, 3]
    assert_allclose(inverse_statics(PAIR, target, s=tip).u, [0, 0, 2, 1], atol=1e-4)


@pytest.mark.thorough
def test_a_fit_finds_the_modulus_of_one_part():
    markers, us = Markers([Site("left"), Site("right", 0.1)]), np.outer([1.0, 2.0], [1, 0, 0, 1])
    true = PAIR.set({"left.young_modulus": 7e5})
    positions = MeasuredPoses(us, np.zeros((2, 2, 3))).predict(true, markers)
    found = fit(PAIR, markers, MeasuredPoses(us, positions), "left.young_modulus", progress=False)
    assert_allclose(found.robot["left"].params.young_modulus, [7e5], 1e-6)
    with pytest.raises(ValueError, match="ambiguous.*'left.young_modulus'"):
        PAIR.get("young_modulus")


@pytest.mark.thorough
def test_a_point_load_and_a_task_take_sites():
    robot, (q, _, _), site = tree(), random_state("tree"), Site("flap", position=[0.05, 0, 0])
    J = np.asarray(robot.jacobian(q, site))
    assert_allclose(PointLoad(site, [1, 2, 3])(robot, 0.0, q), [1, 2, 3] @ J[3:], atol=1e-15)
    task = OperationalSpaceDynamics(robot, [site], [False] * 3 + [True] * 3)
    assert_allclose(task.jacobian(q), J[3:], atol=1e-15)


@pytest.mark.thorough
def test_a_floating_rod_comes_to_lie_on_a_floor():
    free = slender(0).floating()
    floor = Contact(Plane([0, 0, -0.015], [0, 0, 1]), resolution=4)
    q = free.rollout_to(free.rest_state(), t1=0.3, loads=floor).y[-1, : free.num_dofs]
    assert_allclose(free.center_of_mass(q), [0.1, 0, -0.005], atol=2e-5)


@pytest.mark.parametrize("build", [tree, four_bar, PAIR.floating])
def test_a_saved_assembly_comes_back_whole(build, tmp_path):
    soromox.save(tmp_path / "robot.npz", robot := build())
    loaded = soromox.load(tmp_path / "robot.npz")
    assert jax.tree.structure(loaded) == jax.tree.structure(robot)
    assert all(map(np.array_equal, jax.tree.leaves(loaded), jax.tree.leaves(robot)))


@pytest.mark.thorough
def test_each_part_is_drawn_where_it_is():
    robot, (q, _, _) = tree(), random_state("tree")
    vertices = np.concatenate([mesh[0] for mesh in MatplotlibRenderer(robot).meshes(q)])
    for site in Site("left"), Site("right"), Site("flap", position=[0.055, 0.011, 0]):
        point = np.asarray(robot.forward_kinematics(q, site))[:3, 3]
        assert np.linalg.norm(vertices - point, axis=1).min() < 1e-3


def on_a_joint(model=BALL, **options):
    return Assembly([Part("a", model, joint=JointSpec.revolute("z"), **options)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Assembly([Part("a", BALL, on=Site("plam"))]), "no part 'plam'"),
        (lambda: PAIR["rihgt"], "no part 'rihgt'. Did you mean 'right'"),
        (lambda: Assembly([Part("a", BALL), Part("a", BALL)]), "Two parts are named 'a'"),
        (
            lambda: Assembly([Part("a", BALL, on=Site("b")), Part("b", BALL, on=Site("a"))]),
            "'a' is mounted on .* its own descendant",
        ),
        (lambda: PAIR.with_parts(Part("a", BALL, on=Site("left", 0.3))), "'left'.*length, 0.2 m"),
        (lambda: PAIR.forward_kinematics(np.zeros(12), Site("left", 0.3)), "'left'.*length"),
        (lambda: PAIR.forward_kinematics(np.zeros(12), 0.1), "bare arc length.* 2 backbones"),
        (lambda: PAIR.with_masses(PointMass(0.1, 1.0)), "bare arc length"),
        (lambda: on_a_joint().jacobian(np.zeros(1), Site("a", 0.1)), "'a' has no backbone"),
        (lambda: Part("a", planar_pcs()), "planar robot.*`PCS`"),
        (lambda: on_a_joint(RigidBody(Box([0] * 3, [1] * 3), mass=0)), "'a'.*no mass"),
        (lambda: RigidBody(mass=1, inertia=np.diag([1, 1, 3])), "`inertia` is impossible"),
        (lambda: RigidBody(mass=1), "`mass` and `inertia`"),
        (lambda: RigidBody(Plane([0] * 3, [1] * 3), mass=1), "`shape`"),
        (lambda: on_a_joint(limits=(1, -1)), "`limits`"),
        (lambda: on_a_joint(drive="torque"), "`drive`"),
        (lambda: on_a_joint(drive=lambda t: [t, t]), r"`drive\(t\)`"),
        (lambda: Part("a", BALL, drive="force"), "'a' is fixed"),
        (lambda: Site("a", rotation=2 * np.eye(3)), "`rotation`"),
        (lambda: Assembly([Part("a", BALL)], loops=[LoopJoint(Site("a"), Site("b"))]), "'b'"),
        (lambda: rod_a(actuators=Cable([Site("a"), Site("b")])), "Assembly"),
        (lambda: ROD.forward_kinematics(np.zeros(6), Site("a")), "only an Assembly"),
        (lambda: Assembly([Part(f"{i}", ROD) for i in range(334)]), "at most 2000"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.thorough
def test_a_controller_holds_a_branched_rigid_robot_at_its_goal():
    arm = lambda name, on, axis: Part(
        name, BALL, on=Site(on, position=[0.1, 0, 0]), joint=JointSpec.revolute(axis), drive="force"
    )
    robot = Assembly([arm("root", "world", "y"), arm("a", "root", "z"), arm("b", "root", "x")])
    goal = np.array([0.3, -0.2, 0.1])
    reference = ReferenceTrajectory(ts=[0.0], x_des_ts=[goal])
    controller = ConfigurationSpaceComputedTorqueTracker(
        robot, reference, PIDControl(400.0, 0.0, 40.0)
    )
    y = robot.rollout_closed_loop_to(robot.rest_state(), controller, t1=1.0).y[-1]
    assert_allclose(y[:3], goal, atol=1e-6)
    with pytest.raises(ValueError, match="'palm' is a position"):
        ConfigurationSpaceComputedTorqueTracker(
            presets.hand(), reference, PIDControl(400.0, 0.0, 40.0)
        )
