"""What a user does in the viewer. The slow tests do it in Chromium, in a window of 1280 by 800."""

import errno
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import robots
import viser
from numpy.testing import assert_allclose
from rendering.browsing import (
    boxes,
    on_screen,
    rod,
    wait_for,
)
from scipy.integrate import quad
from viser._messages import ShareUrlRequest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from soromox import presets
from soromox.analysis import static_equilibrium
from soromox.environment import Contact, Plane, Sphere
from soromox.rendering.viser._ranges import slider_ranges
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site
from soromox.systems.base._readouts import tip_position


def ramped(t):
    """The step response of a critically damped spring with a lag of 0.1 s."""
    return 1 - (1 + t / 0.1) * np.exp(-t / 0.1)


def restart(live):
    live.step()
    wait_for(lambda: live._requests.empty() and live.state.t > 0)
    live.reset()
    wait_for(lambda: live.state.t == 0 and live._controls.clock.value == "0.00")


def test_a_live_simulation_pauses_steps_and_keeps_to_its_bounds(serve):
    live = serve(rod()).start_live_simulation(input_ranges=(0, 8), dt=0.02, blocking=False)
    restart(live)
    live._controls.sliders[0].handle.value = 1e3
    for _ in range(3):
        live.step()
    wait_for(lambda: live.state.t > 0.059)
    time.sleep(0.1)
    assert live.is_paused and live.state.t == pytest.approx(0.06)
    assert_allclose(live.state.u, [8 * ramped(0.06), 0])
    live.resume()
    wait_for(lambda: live.state.t > 0.1)


def test_an_input_follows_its_slider_smoothly(serve):
    """A free mass gains the integral of the ramped force as its momentum."""
    block = RigidBody(Sphere([0, 0, 0], 0.02), mass=2.0)
    scene = Assembly([Part("block", block, joint=JointSpec.prismatic("x"), drive="force")])
    live = serve(scene).start_live_simulation(input_ranges=(0, 8), dt=0.1, blocking=False)
    restart(live)
    live._controls.sliders[0].handle.value = 8
    for _ in range(3):
        live.step()
    wait_for(lambda: live.state.t > 0.29)
    assert live.state.y[1] == pytest.approx(8 * quad(ramped, 0, 0.3)[0] / 2.0, rel=1e-4)


def test_the_camera_does_not_follow_a_ball_that_falls_away(serve):
    ball = Part("ball", RigidBody(Sphere([0, 0, 0], 0.02), mass=0.01), joint=JointSpec.free())
    scene = Assembly([Part("rod", robots.rod_a()), ball])
    live = serve(scene).start_live_simulation(blocking=False)
    assert np.ptp(live._stage.hull_points, axis=0).max() < 1  # It falls by 4.9 m in a second.


def test_presets_have_their_real_ranges_and_an_input_to_rest_under():
    assert slider_ranges(presets.umarm(), np.zeros(12), None).tolist() == [[0, 150e3]] * 24
    assert slider_ranges(presets.tentacle(), np.zeros(9), None).tolist() == [[0, 7.7]] * 2
    assert not presets.planar_hsa("fpu_control").rest_input().any()
    epu = presets.planar_hsa("epu_control")
    assert_allclose(epu.rest_input(), np.radians([135, 135]))
    assert rod().update_actuator_params(0, lower_bounds=[1, -1]).rest_input().tolist() == [1, 0]


@pytest.mark.thorough
def test_like_fingers_get_like_ranges():
    hand = presets.hand()
    _, *fingers = slider_ranges(hand, np.zeros(hand.num_dofs), None).tolist()
    assert fingers == [fingers[0]] * 3


def test_some_ranges_can_be_given_by_index_or_by_label():
    ranges = lambda given: slider_ranges(rod(), np.zeros(3), given).tolist()
    assert ranges({1: (1, 2)}) == [ranges(None)[0], [1, 2]] == ranges({"tendon_tension_1": (1, 2)})
    for wrong in ({2: (0, 1)}, {"tendon": (0, 1)}, {0: (1, 0)}):
        with pytest.raises(ValueError, match="`input_ranges`"):
            ranges(wrong)


@pytest.mark.slow
@pytest.mark.parametrize("name", presets.__all__)
def test_every_preset_comes_to_rest(serve, name):
    robot = getattr(presets, name)()
    live = serve(robot).start_live_simulation(dt=0.1, blocking=False)
    tips = {}  # by the time

    def has_been_still_for_two_seconds():
        state = live.state
        tips[state.t] = np.asarray(tip_position(robot, state.y[: robot.num_dofs]))
        latest = [tip for t, tip in tips.items() if t > state.t - 2]
        is_long_enough = state.t > min(tips) + 2 and len(latest) > 5
        return is_long_enough and np.ptp(latest, axis=0).max() < 0.01 * live._stage.body.size

    wait_for(has_been_still_for_two_seconds)


def test_only_its_own_page_can_open_the_socket(serve):
    def opens(viewer, origin, name="127.0.0.1"):
        port, protocols = viewer.server.get_port(), [f"viser-v{viser.__version__}"]
        options = dict(origin=origin and origin.format(port), subprotocols=protocols)
        # Whatever the name in the request, the connection goes to this server.
        with socket.create_connection(("127.0.0.1", port)) as local:
            try:
                with connect(f"ws://{name}:{port}", sock=local, max_size=None, **options):
                    return True
            except InvalidStatus as error:
                assert error.response.status_code == 403
                return False

    viewer = serve(rod())
    assert opens(viewer, "http://127.0.0.1:{}") and opens(viewer, None)
    assert opens(viewer, "http://localhost:{}", "localhost")
    for origin in ("http://127.0.0.1:1", "https://other.invalid", "null"):
        assert not opens(viewer, origin)
    assert not opens(viewer, "http://other.invalid:{}", "other.invalid")
    assert opens(serve(rod(), allowed_origins=["https://Other.invalid/"]), "https://other.invalid")


@pytest.mark.parametrize("allowed", [False, True])
def test_a_page_gets_a_share_link_only_if_that_is_allowed(serve, monkeypatch, allowed):
    asked = []
    monkeypatch.setattr(viser.ViserServer, "request_share_url", lambda *_: asked.append(True))
    server = serve(rod(), allow_sharing=allowed).server
    for handler in server._websock_server._incoming_handlers.get(ShareUrlRequest, ()):
        handler(0, ShareUrlRequest())
    server._thread_executor.shutdown()
    assert bool(asked) == allowed


def test_an_address_that_cannot_be_bound_is_an_error(serve, monkeypatch):
    taken = serve(rod()).server.get_port()
    assert serve(rod(), port=taken).server.get_port() > taken

    def refuse(*_, **__):
        raise OSError(errno.EADDRNOTAVAIL, "Cannot assign requested address")

    monkeypatch.setattr(socket, "create_server", refuse)
    with pytest.raises(OSError, match="cannot listen on `host` '127.0.0.1'.*Cannot assign"):
        serve(rod())


@pytest.mark.slow
@pytest.mark.subprocess
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_long_gif_takes_the_memory_of_a_few_frames(tmp_path):
    # A child's peak counts what it shared with Python before it became ffmpeg, so ask ffmpeg's own.
    code = """if True:
        import pathlib, re, subprocess, sys, threading, time, numpy as np
        from soromox.rendering._video import Video, VideoEncodingConfig
        peak, start = [0], subprocess.Popen
        def watch(process):
            while process.poll() is None:
                try:
                    status = pathlib.Path(f"/proc/{process.pid}/status").read_text()
                    peak.append(int(re.search(r"VmHWM:\\s*(\\d+)", status)[1]))
                except (OSError, TypeError):
                    pass
                time.sleep(0.05)
        class Watched(start):
            def __init__(self, *args, **options):
                super().__init__(*args, **options)
                threading.Thread(target=watch, args=[self], daemon=True).start()
        subprocess.Popen = Watched
        def draw(k):
            frame = np.full((1200, 1920, 3), 255, np.uint8)
            frame[100:900, 5 * k : 5 * k + 200] = 200, 30, k
            return frame
        Video(sys.argv[1], VideoEncodingConfig()).record(draw, 200, 25)
        print(max(peak))
    """
    result = subprocess.run([sys.executable, "-c", code, tmp_path / "a.gif"], capture_output=True)
    assert 0 < int(result.stdout) * 1024 < 30 * 1200 * 1920 * 4


@pytest.mark.thorough
def test_in_a_browser_the_buttons_work_and_a_picture_leaves_the_run_going(serve, visit):
    """Viser drops a click that another follows too soon, so each one's effect is awaited."""
    viewer = serve(rod())
    live = viewer.start_live_simulation(input_ranges=(0, 8), dt=0.05, blocking=False)
    page = visit(viewer)
    wait_for(lambda: live.state.t > 0.1)
    page.get_by_role("button", name="Pause").click()
    wait_for(lambda: live.is_paused)
    page.get_by_role("button", name="Reset").click()
    wait_for(lambda: live._controls.clock.value == "0.00")
    box = boxes(page).first
    box.fill("999")
    wait_for(lambda: box.input_value() == "8" and live._controls.u[0] == 8)
    page.get_by_role("button", name="Step").click()
    wait_for(lambda: live.state.t == 0.05)
    assert live.state.u[0] == pytest.approx(8 * ramped(0.05))
    page.get_by_role("button", name="Resume").click()
    wait_for(lambda: live.state.t > 0.1)

    rows = lambda image: np.nonzero(image[..., 1] > image[..., 0] + 40.0)[0]
    up, down = (rows(viewer.render_frame(np.array([bend, 0, 0]))) for bend in (5, -5))
    assert up.mean() < down.mean() - 40
    t = live.state.t
    wait_for(lambda: live.is_running and live.state.t > t)


@pytest.mark.slow
def test_in_a_browser_dragging_the_tip_pulls_it_or_sets_the_inputs(serve, visit):
    viewer = serve(robot := rod())
    live = viewer.start_live_simulation(input_ranges=(0, 20), dt=0.1, blocking=False)
    page = visit(viewer)
    page.get_by_role("button", name="Reset").wait_for()
    goal = np.asarray(tip_position(robot, static_equilibrium(robot, [4.0, 0.0]).q))
    miss = lambda point: np.linalg.norm(tip_position(robot, live.state.y[:3]) - np.array(point))

    def drag_to_the_goal():
        ends = on_screen(viewer, page, np.array([[0.2, 0, 0], [*goal, 0]]) + live._grip._offset)
        page.mouse.move(*ends[0])
        page.mouse.down()
        page.mouse.move(*ends[1], steps=4)

    drag_to_the_goal()
    wait_for(lambda: miss(goal) < 0.005)
    assert not live.state.u.any()
    page.mouse.up()
    wait_for(lambda: miss([0.2, 0]) < 1e-3)

    page.get_by_label("Dragging the tip").first.click()
    page.get_by_role("option", name="sets a target").click()
    drag_to_the_goal()
    page.mouse.up()
    wait_for(lambda: miss(goal) < 0.003)
    assert_allclose(live.state.u @ np.array([1, -1]), 4, rtol=0.05)


@pytest.mark.thorough
def test_in_a_browser_playback_takes_typed_numbers_and_moves_its_cursor(serve, visit):
    viewer, ts = serve(rod()), np.linspace(0, 2, 21)
    plots = dict(plot_configurations=True, plot_actuator_positions=True)
    viewer.render_sequence(ts, np.outer(ts, [3, 0, 0]), autoplay=False, blocking=False, **plots)
    page, playback = visit(viewer), viewer._activity
    for text in ("curvature [rad/m]", "strain [m/m]", "position [m]", "tendon_0"):
        page.get_by_text(text, exact=True).wait_for()
    assert "tension" not in page.inner_text("body")
    every_plot = page.locator(".js-plotly-plot")
    curves = every_plot.evaluate_all("all => all.map(plot => plot.data.map(curve => curve.name))")
    assert curves == [["q0"], ["q1", "q2"], ["tendon_0", "tendon_1"]]
    buttons = page.locator(".modebar-btn").evaluate_all("all => all.map(x => x.dataset.title)")
    assert "Zoom" in buttons and not any("Share" in x or "Plotly" in x for x in buttons)

    for typed, expected in [("0.25", 0.25), ("-1", 0.001)]:
        page.get_by_label("Speed").fill("")
        page.get_by_label("Speed").press_sequentially(typed)
        wait_for(lambda expected=expected: playback.speed.handle.value == expected)
    page.get_by_label("Time [s]").fill("1.3")
    cursors = "[...document.querySelectorAll('.js-plotly-plot')].map(p => p.layout.shapes[0].x0)"
    wait_for(lambda: playback.shown == 13 and np.allclose(page.evaluate(cursors), [1.3] * 3))


@pytest.mark.slow
def test_in_a_browser_the_umarm_and_all_its_controls_are_in_view(serve, visit):
    viewer = serve(presets.umarm())
    live = viewer.start_live_simulation(blocking=False)
    live.pause()
    page = visit(viewer)
    page.get_by_role("slider").nth(23).press("End")
    every = boxes(page).all()
    wait_for(lambda: len(every) == 24 and every[-1].input_value() == "150000")
    for control in (page.get_by_role("button", name="Reset"), *every):
        place = control.bounding_box()
        assert place["x"] + place["width"] <= 1280 and place["y"] + place["height"] <= 800
    assert every[-1].evaluate("box => box.scrollWidth <= box.clientWidth")
    pixels = on_screen(viewer, page, live._stage.hull_points)
    assert (pixels > 0).all() and (pixels < [830, 800]).all()


@pytest.mark.thorough
def test_in_a_browser_the_epu_robot_hangs_and_rests_also_at_its_least_inputs(serve, visit):
    viewer = serve(presets.planar_hsa("epu_control"))
    live = viewer.start_live_simulation(blocking=False)
    first = np.array(live._initial.y)
    wait_for(lambda: live.state.t > 2)
    assert_allclose(live.state.y, first, atol=1e-6)
    live.pause()
    page = visit(viewer)
    base, tip = on_screen(viewer, page, np.array([[0, 0, 0], [0, 0.1, 0]]))
    assert tip[1] > base[1] + 200
    ball = live._grip._ball.vertices
    assert_allclose((ball.min(axis=0) + ball.max(axis=0)) / 2, [*live._tip, 0], atol=1e-6)

    for k in range(2):
        box = boxes(page).nth(k)
        box.fill("0")
        box.blur()
        wait_for(lambda box=box, k=k: box.input_value() == "0.24" and live._controls.u[k] == 0.24)
    live.resume()
    rest = static_equilibrium(viewer.robot, [0.24, 0.24]).q
    wait_for(lambda: np.allclose(live.state.y, [*rest, 0, 0, 0], atol=1e-3))
    assert rest[2] < 0.5  # its stretch


@pytest.mark.thorough
def test_in_a_browser_the_drone_hovers_and_a_notch_of_its_slider_holds_it(serve, visit):
    viewer = serve(robot := presets.flying_arm())
    live = viewer.start_live_simulation(blocking=False)
    wait_for(lambda: live.state.t > 2)
    assert np.abs(live.state.y[robot.coordinates("drone")]).max() < 1e-3
    page, weight = visit(viewer), 9.81 * (1.2 + 1000 * np.pi * 0.015**2 * 0.3)
    thrust = page.get_by_role("slider").nth(5)
    thrust.press("End")
    wait_for(lambda: live._controls.u[5] > 2 * weight)
    page.locator(".mantine-Slider-track").nth(5).click()  # in the middle, to within a pixel
    wait_for(lambda: live._controls.u[5] < 1.1 * weight)
    notches = (live._controls.u[5] - weight) / 0.1
    assert notches == pytest.approx(round(notches), abs=0.01)


@pytest.mark.thorough
def test_in_a_browser_the_hand_keeps_its_ball_when_the_palms_slider_jumps(serve, visit):
    ball = RigidBody(Sphere([0, 0, 0], 0.025), mass=0.02)
    on_table = Site("world", position=[0, 0, 0.11])
    scene = presets.hand().with_parts(Part("ball", ball, on=on_table, joint=JointSpec.free()))
    table = Plane([0, 0, 0.085], [0, 0, 1])
    contact = Contact(table, friction=0.8, self_contact=True, creep_speed=0)
    viewer = serve(scene)
    live = viewer.start_live_simulation(loads=contact, blocking=False)
    page = visit(viewer)

    def settle_at(u):
        wait_for(lambda: np.allclose(live.state.u, u, atol=1e-4))

    live.pause()  # One finger alone would push the ball away.
    for finger in (1, 2, 3):
        boxes(page).nth(finger).fill("3")
        wait_for(lambda finger=finger: live._controls.u[finger] == 3)
    live.resume()
    settle_at([0, 3, 3, 3])
    page.get_by_role("slider").first.press("End")
    settle_at([0.06, 3, 3, 3])
    assert live.state.y[scene.coordinates("ball")][5] == pytest.approx(0.06, abs=0.005)
