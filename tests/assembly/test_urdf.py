"""Public robots against Pinocchio, and files that cannot be read."""

import sys
import warnings
from importlib.metadata import distribution

import numpy as np
import pinocchio
import pytest
import trimesh
from numpy.testing import assert_allclose
from test_saving import assert_same

import soromox
from soromox.environment import Box, Capsule, Contact, Cylinder, Mesh, Plane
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


# A tetrahedron whose edges along the axes are 100 mm long.
COLLADA = """<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
  <asset><unit meter="0.001"/></asset>
  <library_geometries><geometry id="shape"><mesh>
    <source id="corners">
      <float_array id="numbers" count="12">0 0 0 0 0 100 0 100 0 100 0 0</float_array>
      <technique_common><accessor source="#numbers" count="4" stride="3">
        <param name="X"/><param name="Y"/><param name="Z"/></accessor></technique_common></source>
    <vertices id="points"><input semantic="POSITION" source="#corners"/></vertices>
    <triangles count="4"><input semantic="VERTEX" source="#points" offset="0"/>
      <p>0 1 2 0 3 1 0 2 3 1 3 2</p></triangles></mesh></geometry></library_geometries>
  <library_visual_scenes><visual_scene id="scene"><node id="node"><translate>50 0 0</translate>
    <instance_geometry url="#shape"/></node></visual_scene></library_visual_scenes>
  <scene><instance_visual_scene url="#scene"/></scene>
</COLLADA>"""


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "robot.urdf").write_text(text)
        return Assembly.from_urdf(tmp_path / "robot.urdf", **options)

    return read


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


def with_collision(geometry, folder):
    """The shapes of a link that has this geometry, a quarter turn about x and 1 m up."""
    origin = f'<origin xyz="0 0 1" rpy="{np.pi / 2} 0 0"/>'
    link = f'<link name="a"><collision>{origin}<geometry>{geometry}</geometry></collision></link>'
    (path := folder / "robot.urdf").write_text(HINGE.replace('<link name="a"/>', link))
    return Assembly.from_urdf(path)["a"].shape


def test_cylinders_and_boxes_touch_as_they_are(tmp_path):
    (cylinder,) = with_collision('<cylinder radius="0.1" length="0.6"/>', tmp_path)
    assert isinstance(cylinder, Cylinder) and cylinder.radius == 0.1
    assert_allclose([cylinder.start, cylinder.end], [[0, 0.3, 1], [0, -0.3, 1]], atol=1e-15)
    (box,) = with_collision('<box size="2 4 6"/>', tmp_path)
    assert isinstance(box, Box)
    assert_allclose(box.distance([0, 4, 1]), 1)


def test_the_length_of_a_capsule_is_that_of_its_axis(tmp_path):
    (capsule,) = with_collision('<capsule radius="0.1" length="0.6"/>', tmp_path)
    assert isinstance(capsule, Capsule)
    assert_allclose(capsule.distance([0, 1, 1]), 0.6)
    drawn = Assembly.from_urdf(tmp_path / "robot.urdf")["a"]._look.vertices
    assert_allclose([drawn[:, 1].min(), drawn[:, 1].max()], [-0.4, 0.4], atol=0.01)


def test_a_collada_mesh_has_the_unit_that_it_states(tmp_path):
    (tmp_path / "wedge.dae").write_text(COLLADA)
    (wedge,) = with_collision('<mesh filename="wedge.dae"/>', tmp_path)
    assert_allclose(wedge.distance([0.2, 0, 1]), 0.05, rtol=1e-5)


def test_a_quaternion_turns_a_joint_as_in_pinocchio(read, tmp_path):
    text = HINGE.replace("<axis", '<origin xyz="1 2 3" quat_xyzw="0.2 -0.4 0.4 0.8"/><axis')
    robot = read(text.replace('name="r"', 'name="r" version="1.1"'))
    theirs = pinocchio.buildModelFromUrdf(str(tmp_path / "robot.urdf")).jointPlacements[1]
    pose = robot.forward_kinematics(np.zeros(1), Site("b"))
    assert_allclose(pose, theirs.homogeneous, atol=1e-12)


def test_equal_limits_hold_a_joint_unless_they_are_zero(read):
    limited = lambda bounds: read(HINGE.replace('lower="0.5" upper="1"', bounds)).parts[1].limits
    assert np.ravel(limited('lower="0.3" upper="0.3"')).tolist() == [0.3, 0.3]
    assert limited('lower="0" upper="0"') is None
    with pytest.warns(UserWarning, match="'j' has no limits"):
        assert limited('lower="0" upper="-1"') is None


def test_floating_under_a_world_link_frees_the_robot_or_is_refused(read):
    text = HINGE.replace('"a"', '"world"')
    assert read(text.replace("revolute", "fixed"), floating=True).num_dofs == 6
    with pytest.raises(ValueError, match=r"`floating=True`.*the joints \['j'\]"):
        read(text, floating=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<robot", '<robot xmlns="http://www.ros.org"'),
        ("</inertial>", '</inertial><drake:properties drake:kind="soft"/>'),
        ("</robot>", '<d:joint xmlns:d="http://drake.mit.edu" name="k"/></robot>'),
        ("<robot", '<?xml version="0.0"?><robot'),
        ("<robot", '<?xml version="1.0" encoding="GBK"?><robot'),
    ],
)
def test_namespaces_and_declarations_change_nothing(read, old, new):
    assert_same(read(HINGE.replace(old, new)), read(HINGE))


@pytest.mark.parametrize("stored_as", [None, "robot.npz", "robot.toml"])
def test_a_missing_collision_mesh_is_an_error_once_its_link_may_touch(read, tmp_path, stored_as):
    collision = '<collision><geometry><mesh filename="lost.stl"/></geometry></collision>'
    with pytest.warns(UserWarning, match="lost.stl"):
        robot = read(HINGE.replace("</inertial>", "</inertial>" + collision))
    if stored_as:
        soromox.save(tmp_path / stored_as, robot)
        robot = soromox.load(tmp_path / stored_as)
    floor, y = Plane([0, 0, -1], [0, 0, 1]), robot.rest_state().y
    with pytest.raises(ValueError, match="'b' may touch 'world'.*'lost.stl'"):
        Contact(floor).forces(robot, y[:1])
    for contact in (Contact(floor, ignore=[("b", "world")]), Contact(self_contact=True)):
        assert not np.any(contact.forces(robot, y[:1]).forces)


def test_a_mesh_touches_as_a_mesh_even_if_it_is_stretched_and_mirrored(tmp_path):
    trimesh.creation.annulus(1, 2, 1, sections=8).export(tmp_path / "ring.stl")
    (ring,) = with_collision('<mesh filename="ring.stl" scale="0.1 0.1 -0.4"/>', tmp_path)
    assert isinstance(ring, Mesh)
    assert_allclose(ring.distance([0, 0, 1]), 0.1 * np.cos(np.pi / 8), rtol=0.01)
    assert_allclose(ring.distance([0.15, 0.19, 1]), -0.01, rtol=1e-5)


def test_a_collision_mesh_that_cannot_be_used_is_named(tmp_path, monkeypatch):
    geometry, ball = '<mesh filename="bowl.stl"/>', trimesh.creation.icosphere(1)
    with pytest.warns(UserWarning) as caught:
        assert with_collision(geometry, tmp_path) == ()
    assert "not found" in str(caught[0].message) and "cannot touch" in str(caught[1].message)
    ball.update_faces(ball.triangles_center[:, 2] < -0.3)
    ball.export(tmp_path / "bowl.stl")
    with pytest.warns(UserWarning, match="convex hulls.*bowl.stl"):
        assert with_collision(geometry, tmp_path)[0]._is_convex
    monkeypatch.setitem(sys.modules, "igl", None)
    with pytest.warns(UserWarning, match="cannot touch.*`mesh` extra"):
        assert with_collision(geometry, tmp_path) == ()


@pytest.mark.thorough
def test_a_wheel_rolls_down_a_slope_as_a_disc_does(tmp_path):
    r, width, m, slope = 0.05, 0.02, 0.2, np.radians(10)
    across, about = m * (3 * r**2 + width**2) / 12, m * r**2 / 2
    (path := tmp_path / "wheel.urdf").write_text(f"""<robot name="r"><link name="wheel">
      <inertial><mass value="{m}"/>
        <inertia ixx="{across}" iyy="{about}" izz="{across}" ixy="0" ixz="0" iyz="0"/></inertial>
      <collision><origin rpy="{np.pi / 2} 0 0"/>
        <geometry><cylinder radius="{r}" length="{width}"/></geometry></collision>
    </link></robot>""")
    gravity = 9.81 * np.array([np.sin(slope), 0, -np.cos(slope)])
    wheel = Assembly(Assembly.from_urdf(path, floating=True).parts, gravity=gravity)
    floor = Contact(Plane([0, 0, -r], [0, 0, 1]), friction=0.8)
    y = wheel.rollout_to(wheel.rest_state(), t1=1.0, loads=floor).y[-1]
    assert_allclose(y[3], 2 / 3 * gravity[0] / 2, rtol=0.02)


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
        ('value="2"', 'value="0"', "robot.urdf.*'b'.*no mass.*<inertial>"),
        ('ixx="1"', "", "line 3, `ixx` of <inertia> must be a number"),
        ("<axis", '<mimic joint="k"/><axis', "joint 'j' mimics the unknown joint 'k'"),
        ("<axis", '<origin rpy="0 0 1" quat_xyzw="0 0 0 1"/><axis', "both rpy and quat_xyzw"),
        ("</inertial>", "</inertial><visual><geometry><cone/></geometry></visual>", "a box"),
        ("</inertial>", "", "cannot be read as URDF.*line 3"),
        (HINGE, "no XML", "cannot be read as URDF"),
        ("revolute", "ball", "joint 'j'.*'ball'"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(old, new, message, tmp_path):
    (path := tmp_path / "robot.urdf").write_text(HINGE.replace(old, new))
    with pytest.raises(ValueError, match=message):
        Assembly.from_urdf(path)


def test_too_many_joints_are_refused_before_any_link_is_built(read):
    link = '<link name="{0}"><collision/></link>'  # Building it would raise another error.
    joint = '<joint name="{0}" type="continuous"><parent link="a"/><child link="{0}"/></joint>'
    parts = "".join((link + joint).format(k) for k in range(2001))
    with pytest.raises(ValueError, match="joints that move must be at most 2000; got 2001"):
        read(f'<robot name="r"><link name="a"/>{parts}</robot>')


def test_a_mesh_with_a_byte_order_mark_keeps_its_first_vertex(tmp_path):
    vertices, faces = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\n", "f 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    (tmp_path / "a.obj").write_text(vertices + faces, "utf-8-sig")
    (solid,) = with_collision('<mesh filename="a.obj"/>', tmp_path)
    assert_allclose(solid.distance([-1.0, 0, 1]), 1, rtol=1e-5)
