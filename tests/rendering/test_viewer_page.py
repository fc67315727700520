"""Typing, keys and the window's size, in one page of Chromium that all these tests share."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from rendering.browsing import (
    PATIENCE,
    boxes,
    camera_of,
    new_viewer,
    on_screen,
    open_page,
    picture_of,
    pixels_of,
    rod,
    scene_box,
    wait_for,
    wait_for_rest,
)

from soromox.environment import Contact, Plane
from soromox.rendering import CameraConfig


@pytest.fixture(scope="module")
def shared(browser):
    viewer = new_viewer(rod())
    page = open_page(browser, viewer.url)
    yield SimpleNamespace(viewer=viewer, page=page)
    page.close()
    viewer.stop()


@pytest.fixture
def viewer(shared):
    """Without the controls of the test before."""
    shared.viewer._clear()
    shared.page.get_by_role("slider").first.wait_for(state="detached")
    return shared.viewer


@pytest.fixture
def page(shared):
    return shared.page


def type_over(box, text):
    """Key by key, and each key only once the page has drawn the one before."""
    box.press("ControlOrMeta+a")
    for key in text:
        box.press(key)
        box.evaluate("() => new Promise(requestAnimationFrame)")


def test_a_typed_time_shows_the_nearest_sample_and_then_the_time_of_that(viewer, page):
    ts = np.arange(21, dtype=np.float32) * np.float32(0.05)  # Its third lies just past 0.1.
    viewer.render_sequence(ts, np.outer(ts, [3, 0, 0]), autoplay=False, blocking=False)
    playback, clock = viewer._activity, page.get_by_label("Time [s]")
    for typed, key, sample, shown in [
        ("0.1", "Enter", 2, "0.1"),
        ("0.34", "Enter", 7, "0.35"),
        ("0.36", "Tab", 7, "0.35"),
        ("7", "Enter", 20, "1"),
    ]:
        type_over(clock, typed)
        time = min(float(typed), ts[-1])
        wait_for(lambda time=time: playback.t == pytest.approx(time))
        wait_for(lambda sample=sample: playback.shown == sample)
        clock.press(key)
        # The end of the typing arrives late, and would otherwise overwrite the next text.
        wait_for(lambda: not playback._is_typed)
        picture_of(viewer)
        wait_for(lambda shown=shown: clock.input_value() == shown)
        assert playback.shown == sample


def test_a_number_that_is_typed_slowly_keeps_its_sign_and_its_point(viewer, page):
    live = viewer.start_live_simulation(input_ranges=(-2, 2), blocking=False)
    live.pause()
    box = boxes(page).first

    def is_taken(text):
        wait_for(lambda: live._controls.u[0] == float(text) and box.input_value() == text)

    for text in ("0.02", "-0.02", "1.05"):
        type_over(box, text)
        is_taken(text)
    box.press("Backspace")
    box.press("2")
    is_taken("1.02")
    for text, key in [("-0.0", "Tab"), ("0.5", "Tab"), (".0", "Enter")]:
        type_over(box, text)
        box.press(key)
        wait_for(lambda text=text: live._controls.u[0] == float(text) == float(box.input_value()))


def test_in_a_narrow_window_the_panel_is_slim_and_the_robot_stays_whole(viewer, page, browser):
    live = viewer.start_live_simulation(blocking=False)
    live.pause()
    wide = on_screen(viewer, page, live._stage.hull_points)
    picture = picture_of(viewer)
    narrow = open_page(browser, viewer.url, width=720)
    photographer = lambda: viewer._photographer(1, PATIENCE)
    camera = photographer().client.camera

    def has_the_same_margins(least_width):
        """As the wide page, in proportion."""
        x, width = (
            pixels_of(live._stage.hull_points, camera, narrow)[:, 0],
            scene_box(narrow)["width"],
        )
        expected = wide[:, 0] / scene_box(page)["width"]
        return width > least_width and np.allclose(x / width, expected, atol=0.01)

    wait_for(lambda: has_the_same_margins(420))
    assert wide[:, 0].min() > 0 and wide[:, 0].max() < 840
    for box in boxes(narrow).all():
        assert box.bounding_box()["x"] + box.bounding_box()["width"] <= 720
    assert np.abs(photographer().picture() - picture.astype(int)).mean() < 1
    narrow.set_viewport_size(dict(width=1130, height=800))
    wait_for(lambda: has_the_same_margins(830))
    narrow.close()


def test_arrow_keys_move_a_slider_or_the_camera_but_not_both(viewer, page):
    live = viewer.start_live_simulation(input_ranges=(0, 8), blocking=False)
    live.pause()
    on_screen(viewer, page, np.zeros(3))
    camera = camera_of(viewer)
    first = camera.position
    page.get_by_role("slider").first.focus()
    page.keyboard.down("ArrowRight")
    wait_for(lambda: live._controls.u[0] == 0.01)
    picture_of(viewer)  # Frames have passed, in which the camera would have turned.
    page.keyboard.up("ArrowRight")
    assert_allclose(camera.position, first, atol=1e-6)

    page.get_by_role("slider").first.blur()
    page.keyboard.down("ArrowRight")
    wait_for(lambda: np.linalg.norm(camera.position - first) > 0.01)
    page.keyboard.up("ArrowRight")
    wait_for_rest(viewer)
    assert live._controls.u[0] == 0.01


@pytest.mark.thorough
def test_the_ball_stays_on_a_swinging_tip(viewer, page, monkeypatch):
    """In the frames that the user sees. The viewer's own pictures wait until all has arrived."""
    live = viewer.start_live_simulation(input_ranges=(0, 30), blocking=False)
    to_and_fro = property(lambda _: np.array([30.0, 0] if live.state.t % 0.6 < 0.3 else [0, 30.0]))
    monkeypatch.setattr(type(live._controls), "u", to_and_fro)
    on_screen(viewer, page, np.zeros(3))
    heights, without_notes = [], ".mantine-Notification-root { display: none }"

    def has_swung():
        shot = page.screenshot(clip=scene_box(page), style=without_notes)
        red, green, blue = np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"), int).T
        ball = np.argwhere((red > green + 10) & (green > blue + 20))
        body = np.argwhere(green > red + 40)
        radius, center = np.ptp(ball, axis=0).max() / 2, ball.mean(axis=0)
        # The rod enters the ball, which tints it, and does not come out again.
        near = body[np.linalg.norm(body - center, axis=1) < 3 * radius] - center
        assert len(near) and np.linalg.norm(near, axis=1).min() < 1.6 * radius
        assert np.linalg.norm(near.mean(axis=0)) > 1.5 * radius
        heights.append(center[1])
        return len(heights) >= 12 and np.ptp(heights) > 4 * radius

    wait_for(has_swung)


def test_a_round_tip_reaches_the_wall_that_it_touches(viewer, page):
    """The rod is 0.2 m long and 10 mm in radius, and is seen from the front."""
    camera = CameraConfig(fov=10, position=(0.2, 0, 0.4), look_at=(0.2, 0, 0), up=(0, 1, 0))
    pixels_per_metre = 320 / (0.4 * np.tan(np.radians(5)))
    for ends, reach in [("round", 0.01), ("flat", 0.0)]:
        wall = Contact(Plane([0.21, 0, 0], [-1, 0, 0]), ends=ends)
        viewer.show(np.zeros(3), loads=wall, camera_config=camera, blocking=False)
        on_screen(viewer, page, np.zeros(3))
        image = picture_of(viewer).astype(int)
        last_column = np.nonzero(image[..., 1] > image[..., 0] + 40)[1].max()
        assert last_column == pytest.approx(480 + reach * pixels_per_metre, abs=8)
