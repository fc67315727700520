"""Public robots against Pinocchio, and files that cannot be read."""

import warnings
from importlib.metadata import distribution

import numpy as np
import pinocchio
import pytest
from numpy.testing import assert_allclose

import soromox
from soromox.systems import Assembly, Mimic, Site

FOLDER = distribution("example-robot-data").locate_file("cmeel.prefix/share/example-robot-data")
ROBOTS = {
    "ur_description/urdf/ur5_robot.urdf": False,
    "allegro_hand_description/urdf/allegro_right_hand.urdf": False,
    "solo_description/robots/solo12.urdf": True,
}
HINGE = """<robot name="r"><link name="a"/>
  <link name="b"><inertial><origin xyz="0.1 0 0"/><mass value="2"/>
    <inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial></link>
  <joint name="j" type="revolute"><parent link="a"/><child link="b"/><axis xyz="0 -1 0"/>
    <limit lower="0.5" upper="1" effort="1" velocity="1"/><dynamics damping="0.3"/></joint>
</robot>"""


def bare(name, folder):
    """A copy, which is far from its meshes and so loads quickly."""
    (path := folder / "robot.urdf").write_bytes((FOLDER / "robots" / name).read_bytes())
    return path


@pytest.mark.thorough
@pytest.mark.parametrize("name", ROBOTS)
def test_poses_inertia_and_accelerations_are_those_of_pinocchio(name, tmp_path):
    path, floats, rng = bare(name, tmp_path), ROBOTS[name], np.random.default_rng(0)
    with pytest.warns(UserWarning, match="meshes .* left out|no real body"):
        robot = Assembly.from_urdf(path, floating=floats)
    root = [pinocchio.JointModelFreeFlyer()] * floats
    model = pinocchio.buildModelFromUrdf(str(path), *root)
    data, links = model.createData(), [part.name for part in robot.parts]
    link_of = {
        model.frames[model.getFrameId(x, pinocchio.BODY)].parentJoint: x for x in links[::-1]
    }
    order = np.r_[tuple(robot.coordinates(link_of[j]) for j in range(1, model.njoints))]

    lower, upper = model.lowerPositionLimit[7 * floats :], model.upperPositionLimit[7 * floats :]
    angles, velocity = rng.uniform(lower, upper), rng.normal(size=model.nv)
    their_q = np.r_[[0, 0, 0, 0, 0, 0, 1] * floats, angles]
    q, qd, tau = np.zeros((3, model.nv))
    # At the origin, Pinocchio's twist of the base is ours with its halves swapped.
    order[: 6 * floats] = np.roll(order[: 6 * floats], 3)
    q[order[6 * floats :]], qd[order], tau[order] = angles, velocity, rng.normal(size=model.nv)

    pinocchio.framesForwardKinematics(model, data, their_q)
    poses = [data.oMf[model.getFrameId(x, pinocchio.BODY)].homogeneous for x in links[::4]]
    sites = [Site(link) for link in links[::4]]
    assert_allclose(robot.forward_kinematics_batched(q, sites), poses, atol=1e-12)
    M = np.asarray(robot.inertia_matrix(q))[np.ix_(order, order)]
    assert_allclose(np.triu(M), np.triu(pinocchio.crba(model, data, their_q)), atol=1e-12)
    expected = pinocchio.aba(model, data, their_q, velocity, tau[order] - model.damping * velocity)
    if floats:  # Its linear velocity is in the turning axes of the base.
        expected[:3] += np.cross(velocity[3:6], velocity[:3])
    qdd = np.asarray(robot.forward_dynamics(0.0, np.r_[q, qd], (None, tau)))[model.nv :]
    assert_allclose(qdd[order], expected, atol=1e-9 * np.abs(expected).max())


@pytest.mark.thorough
def test_mimic_joints_and_meshes_are_read_and_saved(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        panda = Assembly.from_urdf(FOLDER / "robots/panda_description/urdf/panda.urdf")
    parts = {part.name: part for part in panda.parts}
    assert isinstance(parts["panda_rightfinger"].drive, Mimic)
    assert (panda.num_dofs, panda.num_actuators) == (9, 8)
    assert len(panda["panda_link3"]._look.faces) > 100 and panda["panda_link3"].shape
    soromox.save(tmp_path / "panda.npz", panda)
    assert soromox.load(tmp_path / "panda.npz")["panda_link3"]._look == panda["panda_link3"]._look


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_limits_and_damping_are_read_however_the_file_was_saved(encoding, newline, tmp_path):
    (path := tmp_path / "a b.URDF").write_text(HINGE, encoding, newline=newline)
    robot = Assembly.from_urdf(path)
    assert_allclose([*np.ravel(robot.parts[1].limits), *robot.parts[1].damping], [0.5, 1, 0.3])
    assert_allclose(robot.rest_state().y, [0.5, 0])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</robot>", "", "cannot be read as URDF"),
        (HINGE, "", "cannot be read as URDF"),
        ("robot", "sdf", "<sdf>"),
        ('<link name="a"/>', '<x:if xmlns:x="xacro"/>', "xacro"),
        ('child link="b"', 'child link="c"', "unknown link 'c'"),
        ('<link name="a"/>', '<link name="a"/><link name="c"/>', "one tree"),
        ('value="2"', 'value="-2"', "link 'b'.*`mass`"),
        ('value="2"', 'value="2,5"', "2,5"),
        ('value="2"', 'value="0"', "'b'.*no mass"),
        ("revolute", "ball", "joint 'j'.*'ball'"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(old, new, message, tmp_path):
    (path := tmp_path / "robot.urdf").write_text(HINGE.replace(old, new))
    with pytest.raises(ValueError, match=message):
        Assembly.from_urdf(path)
