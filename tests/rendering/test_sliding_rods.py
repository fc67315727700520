"""A `Concentric` in pictures and in the viewer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from rendering.browsing import boxes, camera_of, on_screen, pixels_of, wait_for

from soromox import presets
from soromox.environment import Contact, Plane
from soromox.rendering import BackboneColorConfig, MatplotlibRenderer, RendererColorConfig
from soromox.rendering._coordinates import coordinate_axes
from soromox.rendering.shapes._shapes import Line
from soromox.rendering.viser._ranges import slider_ranges
from soromox.rendering.viser._start import first_state
from soromox.systems import Concentric, PointMass, Site

RGB = RendererColorConfig(BackboneColorConfig(segment_colors=np.eye(3)))


def posed(robot, *servos):
    return np.pad(np.array(servos, float), (0, robot.num_dofs - len(servos)))


def vertices_by_rod(robot, q):
    meshes = MatplotlibRenderer(robot, color_config=RGB).meshes(q)
    of = lambda color: [v for v, _, colors in meshes if (colors[:, :3] == color).all()]
    return [np.concatenate(of(color)) for color in np.eye(3)]


@pytest.mark.parametrize("exposed", [(0.165, 0.13, 0.1), (0.02, 0.06, 0.0), (0.0, 0.0, 0.0)])
def test_each_tube_has_its_radius_and_colour_up_to_its_tip(exposed):
    tubes = presets.concentric_tubes()
    straight = tubes.set({f"rod_{i}.reference_strain[:, 2]": np.zeros(2) for i in range(3)})
    q = posed(tubes, *np.column_stack([[0.3, 1, 2], exposed]).ravel())
    radii = 0.762e-3, 0.9e-3, 1.175e-3
    for points, length, radius in zip(vertices_by_rod(straight, q), exposed, radii, strict=True):
        assert_allclose(points[:, 0].max(), length, atol=1e-12)
        assert_allclose(np.linalg.norm(points[:, 1:], axis=1).max(), radius)
        assert -0.03 < points[:, 0].min() < 0  # of up to 0.46 m behind the port


def test_a_curved_tube_ends_at_its_known_tip():
    tubes = presets.concentric_tubes()
    inner = vertices_by_rod(tubes, posed(tubes, 0, 0.165, 0, 0.13, 0, 0.1))[0]
    assert_allclose(inner[-1], [0.157161, 0.034318, 0], atol=2e-6)  # the centre of its cap


@pytest.mark.thorough
def test_tendons_and_payloads_turn_with_their_rod_and_show_once_they_are_out():
    rod = presets.steerable_catheter().rods[0].with_masses(PointMass(1.21, 1e-4, [0, 0, 0.005]))
    robot = Concentric([rod]).with_masses(PointMass(Site("rod_0"), 1e-4, [0.004, 0, 0]))
    renderer = MatplotlibRenderer(robot)
    for exposed, start, balls in [(0.1, 0.04, [[0.104, 0, 0], [0.05, -0.005, 0]]), (0.03, 0, None)]:
        stage = renderer._still(posed(robot, np.pi / 2, exposed), {})
        _, tendon = (x.vertices for x in stage.frame(0) if isinstance(x, Line))
        assert_allclose(tendon[[0, -1]], [[start, -7e-4, 0], [exposed, -7e-4, 0]], atol=1e-9)
        golden = [x.vertices for x in stage.frame(0) if x.colors[0, 0] == 0.85]
        centers = [(x.min(axis=0) + x.max(axis=0)) / 2 for x in golden]
        assert_allclose(centers, balls or [[0.034, 0, 0]], atol=1e-9)
        assert np.ptp(stage.hull_points, axis=0).max() < exposed + 0.02


@pytest.mark.thorough
def test_an_animation_shows_a_catheter_that_is_fed_onto_a_wall(tmp_path):
    robot, wall = presets.steerable_catheter(), Contact(Plane([0.1, 0, 0], [-1, 0, 0]))
    q_ts = [posed(robot, 0, exposed) for exposed in (0.0, 0.05, 0.0995)]
    renderer = MatplotlibRenderer(robot, 400, 300)
    renderer.render_sequence([0, 1, 2], q_ts, loads=wall, record_path=tmp_path / "fed.gif")
    with Image.open(tmp_path / "fed.gif") as film:
        assert film.n_frames == 3
    stage = renderer._sequence([0, 1, 2], q_ts, dict(loads=wall))
    assert np.ptp(stage.hull_points, axis=0).max() < 0.15
    arrows = [list(stage.surroundings.arrows(0.0, q)) for q in q_ts]
    assert list(map(len, arrows)) == [0, 0, 1]


def test_the_viewer_starts_with_the_tubes_in_sight_unless_there_are_obstacles():
    robot = presets.concentric_tubes()
    state, ranges = first_state(robot, None, None, None)
    assert_allclose([state.u, state.y[:6]], [[0, 0.16, 0, 0.13, 0, 0.1]] * 2)
    assert_allclose(ranges[1::2], [[0, 0.463], [0, 0.3305], [0, 0.199]])
    assert_allclose(ranges[::2], [[-6.3, 6.3]] * 3)
    assert not first_state(robot, None, None, Contact(Plane([1, 0, 0], [-1, 0, 0])))[0].y.any()
    assert coordinate_axes(robot)[4:7] == [
        "turn [rad]",
        "exposed length [m]",
        "twist or bend [rad]",
    ]


@pytest.mark.thorough
def test_the_slider_of_a_tendon_ends_where_it_has_bent_the_tip_well():
    robot = presets.steerable_catheter()
    low, high = slider_ranges(robot, np.zeros(robot.num_dofs), None)[2]
    assert low == 0 and 1 < high * 7e-4 * 0.06 / (1e8 * np.pi / 4 * 1e-12) < 2  # [rad]


@pytest.mark.slow
def test_in_a_browser_sliders_feed_and_turn_a_catheter_and_the_camera_backs_off(serve, visit):
    viewer = serve(presets.steerable_catheter().update_params(gravity=np.zeros(3)))
    live = viewer.start_live_simulation(dt=0.1, blocking=False)
    page = visit(viewer)
    for label in ("rod_0/turn [rad]", "rod_0/exposed [m]"):
        page.get_by_text(label, exact=True).wait_for()
    port, tip = on_screen(viewer, page, np.array([[0, 0, 0], [0.1, 0, 0]]))
    assert np.linalg.norm(tip - port) > 250

    for k, value in enumerate(["1.5708", "0.3", "1"]):
        boxes(page).nth(k).fill(value)
        boxes(page).nth(k).blur()
    curvature = 7e-4 / (1e8 * np.pi / 4 * 1e-12)  # of the last 60 mm, under 1 N
    arc = np.array([np.sin(0.06 * curvature), np.cos(0.06 * curvature) - 1, 0]) / curvature
    goal = np.array([0.24, 0, 0]) + arc
    wait_for(lambda: np.linalg.norm(live._tip - goal) < 2e-4)

    def is_in_view():
        pixels = pixels_of(np.array([np.zeros(3), goal]), camera_of(viewer), page)
        return (pixels > 0).all() and (pixels < [830, 800]).all()

    wait_for(is_in_view)
