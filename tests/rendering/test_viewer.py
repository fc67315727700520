"""The viewer: its server alone, and in headless Chromium."""

import threading
import urllib.request

import imageio_ffmpeg
import numpy as np
import pytest
import robots
from numpy.testing import assert_allclose
from rendering.browsing import (
    wait_for,
)

from soromox import presets
from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.analysis import static_equilibrium
from soromox.rendering import ViserRenderer
from soromox.rendering.viser._ranges import slider_ranges

LABEL = "<b>left</b> *one*"
TS = np.linspace(0, 0.2, 3)
Q_TS = np.outer(TS, [30, 0, 0])


def highest_point(viewer):
    """Of the meshes that the server holds, along y."""
    with viewer._nodes.lock:
        meshes = [mesh for name, mesh in viewer._nodes.handles.items() if "mesh" in name]
        return max((mesh.vertices[:, 1].max() for mesh in meshes), default=0)


def green_rows(image):
    return np.nonzero(image[..., 1].astype(int) - image[..., [0, 2]].max(axis=-1) > 40)[0]


@pytest.fixture
def viewer(serve):
    routing = ThreadlikeRouting.linear(intercept=[[0, 0.005, 0]])
    tendon = ThreadlikeActuator.tendons(routing, labels=[LABEL])
    return serve(robots.rod_a(planar=True, actuators=tendon))


@pytest.mark.thorough
def test_in_a_browser_the_robot_appears_and_follows_a_slider(viewer, visit, tmp_path):
    page = visit(viewer, width=640, height=300)
    image = viewer.render_frame(np.zeros(3))
    assert (image.shape, image.dtype) == ((640, 960, 3), np.uint8)
    assert len(green_rows(image)) > 16_000

    path = tmp_path / "arm.mp4"
    viewer.render_sequence(TS, Q_TS, record_path=path, stop_when_recording_done=True)
    assert imageio_ffmpeg.count_frames_and_secs(path)[0] == 3

    live = viewer.start_live_simulation(input_ranges=(0, 8), blocking=False)
    page.get_by_text(f"{LABEL} [N]", exact=True).wait_for()
    photographer = viewer._photographer(0, 0)
    before = green_rows(photographer.picture())
    page.get_by_role("slider").press("End")
    bent = static_equilibrium(viewer.robot, [8.0]).q
    wait_for(lambda: np.allclose(live.state.y[:3], bent, atol=0.05))
    assert green_rows(photographer.picture()).min() < before.min() - 80


def test_the_server_is_local_and_starts_and_stops_repeatedly(viewer):
    viewer.start()
    viewer.stop()
    viewer.stop()
    assert viewer.server is None
    viewer.show(np.zeros(3), blocking=False)
    assert viewer.server.get_host() == "127.0.0.1"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(viewer.url) as response:
        assert response.status == 200

    blocked = threading.Thread(target=viewer.show, args=[Q_TS[-1]])
    blocked.start()
    wait_for(lambda: highest_point(viewer) > 0.1)
    assert blocked.is_alive()
    viewer.stop()
    blocked.join()


def test_a_sequence_plays_to_its_end_and_live_states_are_shown(viewer):
    plots = dict(plot_configurations=True, plot_actuator_positions=True)
    viewer.render_sequence(TS, Q_TS, blocking=False, **plots)
    wait_for(lambda: highest_point(viewer) > 0.1)

    live = viewer.start_live_mode()
    live.push_state(np.zeros(3))
    assert_allclose(highest_point(viewer), 0.018, rtol=1e-6)  # the base plate
    polling = viewer.start_live_mode(lambda t: Q_TS[-1])
    wait_for(lambda: highest_point(viewer) > 0.1)
    polling.stop()
    with pytest.raises(RuntimeError, match="has stopped"):
        live.push_state(np.zeros(3))

    with pytest.warns(RuntimeWarning, match="`q`"):
        broken = viewer.start_live_mode(lambda t: np.zeros(4))
        broken._thread.join()
    with pytest.raises(ValueError, match="`q`"):
        broken.stop()


@pytest.mark.thorough
def test_a_slider_reaches_a_strong_bend_whether_it_sets_a_force_or_a_length():
    routing = ThreadlikeRouting.linear(intercept=[[0, 0.005, 0]])
    winch = ThreadlikeActuator.position_tendons(routing, stiffness=1e5)
    for actuator in (ThreadlikeActuator.tendons(routing), winch):
        robot = robots.rod_a(planar=True, actuators=actuator)
        high = slider_ranges(robot, np.zeros(3), None)[:, 1]
        assert 0.5 < 0.2 * static_equilibrium(robot, high).q[0] < 1.5


def test_what_the_viewer_cannot_do_is_refused(viewer, tmp_path):
    with pytest.raises(RuntimeError, match="browser"):
        viewer.render_frame(np.zeros(3))
    with pytest.raises(RuntimeError, match="browser"):
        viewer.render_sequence(TS, Q_TS, record_path=tmp_path / "a.mp4", record_client_timeout=0.1)
    for arguments, message in [
        (dict(q_ts=np.stack([Q_TS] * 2), plot_configurations=True), "single robot"),
        (dict(multi_robot_layout="stack"), "`multi_robot_layout`"),
        (dict(dynamic_spheres_positions=np.zeros((1, 2, 3))), "`dynamic_spheres_positions`"),
    ]:
        with pytest.raises(ValueError, match=message):
            viewer.render_sequence(**dict(ts=TS, q_ts=Q_TS) | arguments)
    with pytest.raises(ValueError, match="`input_ranges`"):
        viewer.start_live_simulation(input_ranges=(1, 0))
    with pytest.raises(ValueError, match="`backbone_style`"):
        ViserRenderer(viewer.robot, backbone_style="dots")


@pytest.mark.thorough
def test_an_assembly_is_shown_and_gets_a_slider_for_each_input():
    hand = presets.hand(1)
    viewer = ViserRenderer(hand, num_points=6, port=0, open_browser=False, cylinder_sections=8)
    try:
        viewer.show(np.zeros(hand.num_dofs), blocking=False)
        assert_allclose(highest_point(viewer), 0.05, 1e-6)  # the edge of the palm
    finally:
        viewer.stop()
    (low, high), (slack, taut) = slider_ranges(hand, np.zeros(hand.num_dofs), None)
    assert -0.1 < low < 0 < high < 0.1 and slack == 0 and 1 <= taut <= 100
