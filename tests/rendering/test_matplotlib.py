"""Images, animations and plots."""

import subprocess
import sys

import imageio_ffmpeg
import matplotlib
import numpy as np
import pytest
import robots
from numpy.testing import assert_allclose
from PIL import Image

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.rendering import (
    BackboneColorConfig,
    CameraConfig,
    MatplotlibRenderer,
    RendererColorConfig,
    VideoEncodingConfig,
    ViserRenderer,
    plot_trajectory,
)
from soromox.systems import SystemState

matplotlib.use("agg")

GREEN = RendererColorConfig(BackboneColorConfig(robot_colors=["#00ff00"]))
TS = np.linspace(0, 1, 4)
Q_TS = np.outer(TS, [8, 0, 0, 8, 0, 0])


def green_pixels(image):
    """Their rows and their columns."""
    return np.nonzero(image[..., 1].astype(int) - image[..., [0, 2]].max(axis=-1) > 60)


def small():
    return MatplotlibRenderer(robots.planar_pcs(), 301, 201, 12, color_config=GREEN)


@pytest.mark.parametrize("name", robots.ROBOTS)
def test_every_family_is_drawn_large_and_whole(name):
    renderer = MatplotlibRenderer(robots.ROBOTS[name](), 480, 400, color_config=GREEN)
    image = renderer.render_frame(robots.random_state(name)[0])
    assert (image.shape, image.dtype) == ((400, 480, 3), np.uint8)
    rows, columns = green_pixels(image)
    assert max(np.ptp(rows), np.ptp(columns)) > 150
    assert 0 < rows.min() < rows.max() < 399 and 0 < columns.min() < columns.max() < 479


@pytest.mark.parametrize("planar", [True, False])
def test_the_axes_are_metric(planar):
    """Rod A is ten times as long as it is thick."""
    robot, side = robots.rod_a(planar=planar), CameraConfig(position_offset=(0, -1, 0))
    image = MatplotlibRenderer(robot, color_config=GREEN).render_frame(
        np.zeros(robot.num_dofs), camera_config=side
    )
    rows, columns = green_pixels(image)
    assert_allclose(np.ptp(columns) / np.ptp(rows), 10, rtol=0.04)


def test_the_slider_scrubs_time():
    figure = small().animate(TS, Q_TS, show=False)
    heights = []
    for sample in (0, 3):
        figure.player.set_val(sample)
        figure.canvas.draw()
        heights.append(green_pixels(np.array(figure.canvas.buffer_rgba())[..., :3])[0].mean())
    assert heights[1] < heights[0] - 10


def test_a_gif_has_a_frame_per_sample_at_the_rate_asked(tmp_path, capsys):
    path = tmp_path / "bögen" / "arm.gif"
    options = dict(interval=200, playback_speed=2, record_path=path, trace_tip=True)
    assert small().render_sequence(ts=TS, q_ts=Q_TS, **options) is None
    assert "4/4" in capsys.readouterr().err
    with Image.open(path) as gif:
        assert (gif.n_frames, gif.size, gif.info["duration"]) == (4, (301, 201), 100)
        first = green_pixels(np.array(gif.convert("RGB")))[0].mean()
        gif.seek(3)
        assert green_pixels(np.array(gif.convert("RGB")))[0].mean() < first - 10


def test_a_failed_recording_raises_and_spares_the_older_file(tmp_path):
    path = tmp_path / "arm.mp4"
    small().animate(TS, Q_TS, mode="animation", show=False, record_path=str(path))
    with pytest.raises(RuntimeError, match="ffmpeg.*nonesuch"):
        small().render_sequence(
            TS, Q_TS, record_path=path, video_config=VideoEncodingConfig("nonesuch")
        )
    assert imageio_ffmpeg.count_frames_and_secs(path)[0] == 4
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (dict(mode="movie"), "`mode`"),
        (dict(record_path="arm.gif"), 'needs `mode="animation"`'),
        (dict(mode="animation", record_path="arm.txt"), "`record_path`"),
        (dict(playback_speed=0), "`playback_speed`"),
        (dict(q_ts=Q_TS[0]), "`q_ts`"),
        (dict(q_ts=Q_TS[1:]), "`q_ts`"),
        (dict(ts=TS[::-1]), "`ts`"),
        (dict(camera_config=CameraConfig(up=(0, 0, 0))), "`camera_config`"),
    ],
)
def test_a_bad_animation_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        small().animate(**dict(ts=TS, q_ts=Q_TS, show=False) | arguments)


def test_a_trajectory_is_plotted_with_its_labels_as_plain_text():
    label = r"$\no{such$ <b>"
    tendon = ThreadlikeActuator.tendons(
        ThreadlikeRouting.linear(intercept=[[0, 0.005, 0]]), labels=[label]
    )
    robot, curvature = robots.rod_a(planar=True, actuators=tendon), 1 + TS
    y = np.outer(curvature, np.eye(6)[0])
    figure = plot_trajectory(robot, SystemState(TS, y, TS[:, None]))
    figure.draw_without_rendering()
    tip, coordinates, strains, inputs, energy = figure.axes
    assert (coordinates.get_ylabel(), strains.get_ylabel()) == ("curvature [rad/m]", "strain [m/m]")
    assert_allclose(tip.lines[0].get_ydata(), np.sin(0.2 * curvature) / curvature)
    assert_allclose(coordinates.lines[0].get_ydata(), curvature)
    assert inputs.get_legend().get_texts()[0].get_text() == label
    assert_allclose(energy.lines[-1].get_ydata(), 0.1 * 1e6 * np.pi * 0.01**4 / 4 * curvature**2)


@pytest.mark.thorough
def test_importing_loads_neither_library():
    code = "import sys, soromox.rendering; assert not {'matplotlib', 'viser'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "renderer, module, extra",
    [(MatplotlibRenderer, "matplotlib", "plot"), (ViserRenderer, "viser", "viewer")],
)
def test_a_missing_extra_says_how_to_install_it(renderer, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"pip install.*\[{extra}\]"):
        renderer(robots.pendulum())
