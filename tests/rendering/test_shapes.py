"""The shapes that both renderers draw are where the robot is, and of its true size."""

import numpy as np
import pytest
import robots
from numpy.testing import assert_allclose
from test_saving import sprung_isupport

from soromox import presets
from soromox.environment import Contact, PointLoad, Sphere
from soromox.rendering import (
    BackboneColorConfig,
    BaseSoftRobotRenderer,
    RendererColorConfig,
    get_color_theme,
    list_builtin_palettes,
    list_builtin_themes,
)
from soromox.rendering._coordinates import coordinate_axes
from soromox.rendering.shapes._shapes import Line
from soromox.systems import GVS, GVSSegment, JointSpec, LinkSpec, PointMass, StrainBasisSpec

RED, GREEN, BLUE = np.eye(3).tolist()


class Blind(BaseSoftRobotRenderer):
    def render_frame(self, q, **options):
        raise NotImplementedError


def painted(robot, q, color, **options):
    """The vertices of the solids of that colour."""
    parts = Blind(robot).meshes(q, **options)
    return np.concatenate([v for v, _, colors in parts if np.allclose(colors[:, :3], color)])


def lines(robot, q, **options):
    return [shape for shape in Blind(robot)._still(q, options).frame(0) if isinstance(shape, Line)]


def colored(**backbone):
    return dict(color_config=RendererColorConfig(BackboneColorConfig(**backbone)))


def volume(vertices, faces):
    """By the divergence theorem: positive if the faces look outward."""
    corners = vertices[faces]
    return sum(np.linalg.det(corners[:, half]).sum() for half in ([0, 1, 2], [0, 2, 3])) / 6


def test_sections_have_their_extents_and_their_taper():
    material = dict(E=1e6, nu=0.4, rho=1e3, eta=1e3, L=0.1)
    links = [
        LinkSpec.rectangular(h=0.02, w=0.005, **material),
        LinkSpec.elliptical(a=0.012, b=0.004, **material),
        LinkSpec.circular(r_i=0.01, r_f=0.002, **material),
    ]
    basis = StrainBasisSpec("monomial", ["kappa_y"], 0)
    segments = [GVSSegment(link, JointSpec.fixed(), basis, 5) for link in links]
    robot = GVS.from_segments(segments, base_pose=[1, 0, 0, 0, 0, 0, 0])
    look = colored(segment_colors=[RED, GREEN, BLUE])
    box, oval, cone = (painted(robot, np.zeros(3), color, **look) for color in (RED, GREEN, BLUE))
    assert_allclose(np.ptp(box, axis=0), [0.1, 0.02, 0.005])
    assert_allclose(np.ptp(oval, axis=0), [0.1, 0.024, 0.008])
    assert_allclose(np.ptp(cone[cone[:, 0] > 0.2999], axis=0), [0, 0.004, 0.004], atol=1e-12)
    assert_allclose(np.ptp(cone, axis=0), [0.1, 0.02, 0.02])


def test_a_bent_body_keeps_its_volume_and_a_payload_is_a_steel_ball():
    robot = robots.rod_a().with_masses(PointMass(s=0.2, mass=0.1))
    q = np.array([3.0, 5, -4, 0, 0, 0])
    body, ball, _ = Blind(robot).meshes(q)
    assert_allclose(volume(*body[:2]), np.pi * 0.01**2 * 0.2, rtol=0.02)
    assert_allclose(volume(*ball[:2]), 0.1 / 7800, rtol=0.04)
    assert_allclose(ball[0].mean(axis=0), robot.forward_kinematics(q, 0.2)[:3, 3])


def test_a_row_of_payloads_is_drawn_like_its_members():
    s, masses, offset, q = [0.1, 0.2], [0.05, 0.1], [0, 0.02, 0], np.array([3.0, 5, -4, 0, 0, 0])
    row = robots.rod_a().with_masses(PointMass(s, masses, offset))
    members = robots.rod_a().with_masses(*map(PointMass, s, masses, [offset] * 2))
    for mesh, expected in zip(Blind(row).meshes(q), Blind(members).meshes(q), strict=True):
        assert_allclose(mesh[0], expected[0], atol=1e-14)


def test_tendons_follow_their_paths_in_the_colours_of_their_inputs():
    robot, (q, _, _) = robots.pcs(), robots.random_state("pcs")
    config = RendererColorConfig()
    config.actuators.scalar_colormap = [BLUE, RED]
    tendons = lines(robot, q, actuator_inputs=[0, 2, 4], color_config=config)[2:]
    ends = robot.actuators[0].path_poses(robot, q, 0.2)
    assert_allclose([tendon.vertices[-1] for tendon in tendons], ends)
    assert_allclose([tendon.colors[0, :3] for tendon in tendons], [BLUE, [0.5, 0, 0.5], RED])
    assert len(lines(robot, q, render_actuators=False)) == 2  # the backbone's segments


def test_muscles_chambers_and_rods_are_solids():
    config = RendererColorConfig()
    config.actuators.scalar_colormap = [BLUE, RED]

    def first_channel(name):
        robot, (q, _, _) = robots.ROBOTS[name](), robots.random_state(name)
        u = np.eye(robot.num_actuators)[0]
        return robot, q, painted(robot, q, RED, actuator_inputs=u, color_config=config)

    robot, q, muscle = first_channel("umarm")
    assert_allclose(muscle.mean(axis=0), robot.actuators[0].segments(robot, q)[0].mean(axis=0))
    robot, q, chamber = first_channel("isupport")
    root = robot.actuators[0].path_poses(robot, q, 0.0)[0]
    assert_allclose(np.linalg.norm(chamber[4 * 24 : 5 * 24] - root, axis=1), 0.007)
    robot, q, rod = first_channel("hsa")
    end = robot.forward_kinematics_rod(q, float(robot.segment_length[0]) - 1e-12, 0)[1:]
    assert_allclose(rod[-32:, :2].mean(axis=0), end, atol=1e-9)


@pytest.mark.parametrize("frame, direction", [("world", [0, 1, 0]), ("body", [-1, 0, 0])])
def test_a_force_is_an_arrow_from_where_it_acts(frame, direction):
    robot, q = robots.rod_a(planar=True), [np.pi / 0.4, 0, 0]
    arrow = Blind(robot).meshes(q, loads=PointLoad(0.2, [0, 3], frame=frame))[1][0]
    assert_allclose(arrow[0], [0.4 / np.pi, 0.4 / np.pi, 0])
    assert_allclose(arrow[-1] - arrow[0], 0.05 * np.array(direction), atol=1e-12)


def test_the_head_of_a_moment_lies_beside_the_rod():
    moment = PointLoad(0.1, moment=1.0)
    *_, head, _ = Blind(robots.rod_a(planar=True)).meshes(np.zeros(3), loads=moment)
    assert np.abs(head[0][:, 1]).min() > 0.01


def test_a_passive_path_on_an_arm_of_chambers_is_a_line():
    arm = sprung_isupport()
    q = np.zeros(arm.num_dofs)
    assert len(lines(arm, q)) == len(lines(arm, q, render_actuators=False)) + 1


def test_copies_stand_on_a_centred_grid_or_where_they_are_told():
    def roots(count, **options):
        backbones = lines(robots.rod_a(planar=True), np.zeros((count, 3)), **options)
        return [line.vertices[0] for line in backbones]

    grid = [[x, y, 0] for y in (-0.15, 0.15) for x in (-0.3, 0, 0.3)]
    assert_allclose(roots(5), grid[:5], atol=1e-12)
    assert_allclose(roots(2, base_offsets=[[1, 2], [3, 4]]), [[1, 2, 0], [3, 4, 0]])


def test_the_more_specific_colour_wins():
    def first_color(**backbone):
        return Blind(robots.planar_pcs()).meshes(np.zeros(6), **colored(**backbone))[0][2][0, :3]

    settings = dict(
        robot_palette=[RED],
        segment_palette=[GREEN],
        point_palette=[BLUE, RED],
        robot_colors=[RED],
        segment_colors=[GREEN] * 2,
        robot_segment_colors=[[BLUE] * 2],
        point_colors=[RED] * 50,
        robot_point_colors=[[GREEN] * 50],
    )
    given = dict(segment_palette=None)
    for (name, value), expected in zip(settings.items(), [RED, GREEN, BLUE] * 3, strict=False):
        given[name] = value
        assert_allclose(first_color(**given), expected, err_msg=name)


def test_every_palette_and_theme_looks_different():
    looks = [colored(segment_palette=name) for name in list_builtin_palettes()]
    looks += [dict(color_config=get_color_theme(name)) for name in list_builtin_themes()]
    bodies = [Blind(robots.planar_pcs()).meshes(np.zeros(6), **look) for look in looks]
    assert len({(body[0][2].tobytes(), body[-1][2].tobytes()) for body in bodies}) == 9
    with pytest.raises(KeyError, match="soromox:paper"):
        get_color_theme("paper")


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        (dict(q=np.zeros(12)), ValueError, r"`q`.*\(6,\).*split_state"),
        (dict(q=np.zeros((1, 1, 6))), ValueError, "`q`"),
        (dict(q=np.zeros((0, 6))), ValueError, "`q`"),
        (dict(q=np.full(6, np.nan)), ValueError, "`q`.*finite"),
        (dict(base_offsets=np.zeros((2, 3))), ValueError, "`base_offsets`"),
        (dict(actuator_inputs=[1, 2, 3]), ValueError, "`actuator_inputs`"),
        (dict(static_spheres_positions=[0, 0, 0]), ValueError, "`static_spheres_positions`"),
        (dict(static_spheres_radii=[1]), ValueError, "need `static_spheres_positions`"),
        (dict(render_actuator=False), TypeError, "`render_actuator`"),
        (dict(loads=[1]), TypeError, "`loads`"),
        (colored(segment_colors=[RED]), ValueError, "`segment_colors`.*2 colours"),
        (colored(segment_palette="warmcool"), ValueError, "`segment_palette`"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        Blind(robots.planar_pcs()).meshes(**dict(q=np.zeros(6)) | arguments)


@pytest.mark.thorough
def test_a_loose_rod_in_contact_is_round_at_both_ends():
    rod = robots.rod_a().floating()
    far_floor = Contact(Sphere([0, 0, -1], 0.1))
    skins = Blind(rod).meshes(np.zeros(rod.num_dofs), loads=far_floor)[:-1]
    x, y, z = np.concatenate([vertices for vertices, *_ in skins]).T
    assert_allclose([x.min(), x.max()], [-0.01, 0.21], atol=1e-9)
    beyond = np.maximum(-x, x - 0.2)
    assert_allclose(np.sqrt(beyond**2 + y**2 + z**2)[beyond > 1e-9], 0.01)


@pytest.mark.thorough
def test_each_coordinate_has_its_unit():
    angle, position = "angle [rad]", "position [m]"
    curvature, strain = "curvature [rad/m]", "strain [m/m]"
    on_a_free_joint = [angle] * 3 + [position] * 3
    # The tentacle's curvatures are scaled by its links' lengths.
    tentacle = [angle] * 5 + [strain] * 2 + [angle] * 2
    assert coordinate_axes(presets.tentacle().floating()) == on_a_free_joint + tentacle
    assert coordinate_axes(presets.tendon_arm(1)) == [curvature] * 3 + [strain] * 3
    assert coordinate_axes(presets.planar_hsa()) == [curvature, strain, strain]
    assert set(coordinate_axes(robots.pendulum())) == {angle}
