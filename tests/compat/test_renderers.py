"""The renderers of SoRoMoX, and all renderers on a machine without a display."""

import imageio_ffmpeg
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import robots
from numpy.testing import assert_allclose, assert_array_equal

from soromox import presets
from soromox.rendering import (
    BackboneColorConfig,
    ISupportViserRenderer,
    ISupportVisualConfig,
    MatplotlibRenderer,
    Open3DRenderer,
    OpenCVPlanarHSARenderer,
    OpenCVPlanarRenderer,
    RendererColorConfig,
    UMArmViserRenderer,
    ViserRenderer,
)

RED = RendererColorConfig(BackboneColorConfig(segment_palette=["#ff0000"]))
SMALL = dict(width=200, height=160, num_points=6, color_config=RED)
TS = np.linspace(0, 0.4, 5)
Q_TS = np.outer(TS, [20, 0, 0])


@pytest.fixture(autouse=True)
def without_a_display(monkeypatch):
    matplotlib.use("agg")
    monkeypatch.setattr("soromox.rendering._display.can_open_browser", lambda: False)
    monkeypatch.setattr("soromox.rendering.viser._renderer._RECONNECT_TIME", 0.05)


@pytest.fixture(scope="module")
def rod():
    return robots.rod_a(planar=True)


def has_color(viewer, color, **options):
    parts = viewer.meshes(np.zeros(viewer.robot.num_dofs), **options)
    return any(np.allclose(colors[0, :3], color, atol=1e-6) for _, _, colors in parts)


def test_opencv_gets_blue_first(rod):
    image = OpenCVPlanarRenderer(rod, **SMALL).render_frame(Q_TS[-1])
    assert_array_equal(image[..., ::-1], Open3DRenderer(rod, **SMALL).render_frame(Q_TS[-1]))
    assert image.flags.c_contiguous
    assert np.sum(image[..., 2].astype(int) - image[..., 0] > 100) > 100


def test_a_recording_lasts_as_long_as_the_motion(rod, tmp_path):
    renderer = Open3DRenderer(rod, **SMALL)
    renderer.render_sequence(
        TS, Q_TS, record_path=tmp_path / "a.mp4", playback_speed=0.5, record_every_n=2
    )
    assert_allclose(imageio_ffmpeg.count_frames_and_secs(tmp_path / "a.mp4"), (3, 1.2), atol=0.02)

    marker = dict(
        dynamic_spheres_positions=np.zeros((1, 5, 3)) + [0.1, -0.05, 0],
        dynamic_spheres_radii=[0.03],
        dynamics_spheres_colors=[[0, 0, 1]],
    )
    renderer.render_sequence(TS, Q_TS, record_path=tmp_path / "frames", record_every_n=4, **marker)
    first, last = map(plt.imread, sorted((tmp_path / "frames").glob("frame_*.png")))
    assert np.sum(first[..., 2] - first[..., 0] > 0.4) > 50
    assert np.abs(first - last).max() > 0.5


def test_a_window_shows_the_sample_that_is_due(rod, monkeypatch):
    monkeypatch.setattr("soromox.rendering.matplotlib._paced.can_show_figures", lambda: True)
    monkeypatch.setattr(plt, "show", lambda: None)
    Open3DRenderer(rod, **SMALL).render_sequence(TS, Q_TS, playback_speed=2, window_name="Rod")
    figure, clock = plt.gcf(), iter([0.0, 0.01, 0.11, 0.3])
    figure.canvas.draw()
    title = figure.canvas.manager.get_window_title()
    plt.close(figure)
    assert title == "Rod"
    monkeypatch.setattr("soromox.rendering.matplotlib._paced.monotonic", lambda: next(clock))
    assert list(figure.player.new_frame_seq()) == [0, 2, 4]


def test_without_a_display_a_window_warns_and_returns(rod):
    ours, front = MatplotlibRenderer(rod, **SMALL), Open3DRenderer(rod, **SMALL)
    for call in (
        lambda: ours.show(Q_TS[0]),
        lambda: ours.animate(TS, Q_TS),
        lambda: ours.render_sequence(TS, Q_TS, show=True),
        lambda: front.render_sequence(TS, Q_TS, loop=True),
    ):
        with pytest.warns(UserWarning, match="no display") as caught:
            call()
        assert caught[0].filename == __file__
    assert not plt.get_fignums()


def test_without_a_display_the_viewer_returns_and_still_records(rod, tmp_path):
    viewer, path = ViserRenderer(rod, port=0, **SMALL), tmp_path / "a.mp4"
    try:
        with pytest.warns(UserWarning, match="no display") as caught:
            viewer.render_sequence(TS, Q_TS, loop=True, record_path=path, record_client_timeout=0.1)
    finally:
        viewer.stop()
    assert any("open_browser=False" in str(warning.message) for warning in caught)
    assert_allclose(imageio_ffmpeg.count_frames_and_secs(path), (5, 0.5), atol=0.02)


def test_chambers_are_coloured_on_the_given_scale_of_pressures():
    config = ISupportVisualConfig(
        chamber_color=(0, 1, 0),
        pressure_colormap=["black", "blue"],
        pressure_range=(0, 4e4),
        pressure_colormap_start=0.2,
    )
    robot = presets.isupport_arm(1)
    viewer = ISupportViserRenderer(robot, num_points=4, visual_config=config, auto_start=False)
    assert has_color(viewer, (0, 1, 0))
    for blue in (0.2, 0.4, 0.6):
        assert has_color(viewer, (0, 0, blue), pressures=[0, 1e4, 2e4])


def test_muscles_are_coloured_alike_or_by_pressure_or_by_force():
    robot = presets.umarm()
    viewer = UMArmViserRenderer(robot, num_points=4, auto_start=False)
    viewer.color_config.actuators.scalar_colormap = ["black", "blue"]
    q, pressures = np.full(robot.num_dofs, 0.1), np.zeros(robot.num_actuators)
    pressures[:2] = 4e4, 1e4
    forces = np.abs(robot.actuators[0].axial_forces(q, pressures))

    def blues(mode):
        parts = viewer.meshes(q, pressures=pressures, actuator_color_mode=mode)
        return sorted({colors[0, 2] for _, _, colors in parts if not colors[0, :2].any()})

    assert blues(None) == []
    assert_allclose(blues("pressure"), [0, 0.25, 1])
    assert_allclose(blues("force"), [0, forces[1] / forces[0], 1])
    assert abs(forces[1] / forces[0] - 0.25) > 1e-3


def test_settings_that_have_no_effect_warn_and_wrong_ones_are_refused(rod):
    with pytest.warns(UserWarning, match="`length_scale`"):
        OpenCVPlanarRenderer(rod, length_scale=3.0)
    with pytest.warns(UserWarning, match="`bellows_pitch`"):
        ISupportVisualConfig(bellows_pitch=0.02)
    for build, error, message in [
        (lambda: Open3DRenderer(rod, wdith=3), TypeError, "wdith"),
        (lambda: OpenCVPlanarRenderer(presets.tendon_arm()), ValueError, "planar"),
        (lambda: OpenCVPlanarHSARenderer(rod), TypeError, "PlanarHSA"),
        (lambda: ISupportViserRenderer(rod), TypeError, "ISupport"),
        (lambda: UMArmViserRenderer(rod), TypeError, "UMArm"),
        (lambda: ISupportVisualConfig(pressure_range=(1, 0)), ValueError, "`pressure_range`"),
        (lambda: ISupportVisualConfig(colour="red"), TypeError, "`colour`"),
    ]:
        with pytest.raises(error, match=message):
            build()
