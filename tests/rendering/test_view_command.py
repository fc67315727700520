"""`soromox view` in Chromium, while its file is being edited."""

import itertools
import os
from importlib import resources
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rendering.browsing import (
    boxes,
    camera_of,
    new_viewer,
    on_screen,
    open_page,
    picture_of,
    wait_for,
)

from soromox._command._view import Watcher
from soromox.rendering.viser._start import preview
from soromox.systems.base._readouts import tip_position

pytestmark = pytest.mark.thorough

ARM = (resources.files("soromox._command") / "arm.toml").read_text()


@pytest.fixture(scope="module")
def served(browser, tmp_path_factory):
    path = tmp_path_factory.mktemp("view") / "arm.toml"
    path.write_text(ARM)
    watcher = Watcher(str(path))
    viewer = new_viewer(watcher.read().robot)
    page = open_page(browser, viewer.url)
    seconds = itertools.count()

    def save(text):
        path.write_text(text)
        os.utime(path, (0, next(seconds)))  # The disk's own clock may be too coarse for this pace.
        watcher.reload_into(viewer)
        return viewer._activity

    yield SimpleNamespace(viewer=viewer, page=page, save=save)
    page.close()
    viewer.stop()


@pytest.fixture
def view(served):
    """The arm of `soromox new`, just started."""
    wait_for(lambda: len(served.viewer.server.get_clients()) == 1)  # A test may have reloaded it.
    served.viewer._clear()
    served.page.get_by_role("slider").first.wait_for(state="detached")
    served.live = served.save(ARM)
    served.page.get_by_role("slider").first.wait_for()
    return served


def test_errors_and_warnings_stand_in_the_page_until_the_file_is_mended(view):
    alerts = view.page.locator(".soromox-notice[role=alert]")
    assert view.save(ARM.replace("length =", '"<b>lenght" =')) is view.live
    alerts.filter(has_text="Did you mean 'length'").wait_for()
    assert "<b>lenght" in alerts.inner_text() and view.live.is_running

    # The first is a remark of the command's. The second is a warning that Python gives only once.
    suspect = ARM.replace('"1070 kg/m^3"', "1.07").replace('offset = "8 mm"', 'offset = "80 mm"')
    for _ in range(2):
        view.save(suspect)
        alerts.filter(has_text="Was it meant in g/cm³?").wait_for()
        wait_for(lambda: [x.split(":")[0] for x in alerts.all_inner_texts()] == ["Warning"] * 2)
        view.save(ARM)
        alerts.first.wait_for(state="detached")


def test_the_page_says_that_it_is_compiling_at_the_start_and_after_a_change(view, monkeypatch):
    status, seen = view.page.locator(".soromox-notice[role=status]"), []

    def watched_preview(*arguments):
        """Compiling is held up until the page has been read, however quick it would be."""
        seen.append(status.inner_text())
        return preview(*arguments)

    monkeypatch.setattr("soromox.rendering.viser._renderer.preview", watched_preview)
    view.save(ARM.replace('"100 mm"', '"110 mm"'))
    status.wait_for(state="detached")
    view.viewer._clear()
    view.page.reload()
    view.save(ARM)
    status.wait_for(state="detached")
    assert len(seen) == 2 and all(text.startswith("Compiling the simulation") for text in seen)


def test_the_camera_the_inputs_and_the_pause_outlast_a_change_and_the_grid_has_a_scale(view):
    viewer, page, camera = view.viewer, view.page, camera_of(view.viewer)
    on_screen(viewer, page, np.zeros(3))
    boxes(page).nth(1).fill("2.5")
    wait_for(lambda: view.live._controls.u[1] == 2.5)
    page.get_by_role("button", name="Pause").click()
    wait_for(lambda: view.live.is_paused)
    center, (x, y, z) = camera.look_at, camera.position - camera.look_at
    page.mouse.move(100, 600)
    page.mouse.down()
    page.mouse.move(300, 600)
    page.mouse.up()
    # A drag over the height of the window is a full turn, so this one is a quarter.
    # The page glides there, and does not report the last 1e-5 rad. A pixel is 8e-3 rad.
    orbited, tenth_of_a_pixel = center + [y, -x, z], 8e-4 * np.hypot(x, y)
    wait_for(lambda: np.allclose(camera.position, orbited, rtol=0, atol=tenth_of_a_pixel))
    page.get_by_text("A square of the grid is 100 mm.").wait_for()

    # This arm is so much softer that its sliders would end below the input.
    softer = ARM.replace('"100 mm"', '"50 mm"').replace('"1 MPa"', '"0.1 MPa"')
    live = view.save(softer)
    page.get_by_text("A square of the grid is 10 mm.").wait_for()
    page.get_by_role("button", name="Resume").wait_for()
    wait_for(lambda: [box.input_value() for box in boxes(page).all()] == ["0", "2.5", "0"])
    assert live is not view.live and live.is_paused and live.state.t == 0
    picture_of(viewer)
    assert_allclose(camera.position, orbited, rtol=0, atol=tenth_of_a_pixel)

    assert view.save(ARM.replace('# limits = [0, "10 N"]', "limits = [0, 2]"))._controls.u[1] == 2
    view.save(ARM.replace('"100 mm"', '"1 m"').replace('"10 mm"', '"100 mm"'))
    wait_for(lambda: np.linalg.norm(camera.position - camera.look_at) > 3)


def test_the_arm_bends_toward_a_target_that_is_out_of_reach(view):
    live, page, robot = view.live, view.page, view.viewer.robot
    page.get_by_label("Dragging the tip").first.click()
    page.get_by_role("option", name="sets a target").click()
    wait_for(lambda: live._controls.sets_targets)
    sideways = np.array([1, 1, 0]) / np.sqrt(2)  # to the right, as the camera sees it
    ends = on_screen(view.viewer, page, np.array([[0, 0, -0.2], 0.05 * sideways + [0, 0, -0.1]]))
    page.mouse.move(*ends[0])
    page.mouse.down()
    page.mouse.move(*ends[1], steps=4)
    page.mouse.up()
    tip = lambda: np.asarray(tip_position(robot, live.state.y[: robot.num_dofs]))
    wait_for(lambda: tip() @ sideways > 0.05)
    # The first tendon runs on the side of the mouse, and the last on the far side.
    # The arm may have got here on the inputs for an earlier point of the drag.
    controls = live._controls
    wait_for(lambda: controls.u[2] == 0 and controls.u[0] == controls.ranges[0, 1])


def test_the_range_option_sets_the_sliders_and_a_files_loads_reach_the_live_view(view, tmp_path):
    (path := tmp_path / "arm.toml").write_text(
        ARM + '[[loads]]\ntype = "point"\nforce = [0, 0.1, 0]'
    )
    watcher = Watcher(str(path), ["0,4", "*_1=1,0.02 kN", "u_2=-1,1"])
    watcher.show(watcher.read(), view.viewer)
    ends = "all => all.map(slider => [+slider.ariaValueMin, +slider.ariaValueMax])"
    sliders = view.page.get_by_role("slider")
    wait_for(lambda: sliders.evaluate_all(ends) == [[0, 4], [1, 20], [-1, 1]])
    (push,) = view.viewer._activity._stage.surroundings.loads
    assert push.force.tolist() == [0, 0.1, 0]


@pytest.mark.parametrize(
    "option, message",
    [
        ("tendon_tensoin_0=0,1", "Did you mean 'tendon_tension_0'"),
        ("3,1", "LOW < HIGH"),
        ("5", "LOW,HIGH"),
        ("0,5 kPa", "kPa"),
    ],
)
def test_a_wrong_range_is_refused(option, message):
    with pytest.raises(ValueError, match=message):
        Watcher("tendon_arm", [option]).read()
