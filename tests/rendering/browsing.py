"""Driving the viewer in Chromium. Everything here waits for a condition, and nothing for a time."""

import time

import numpy as np
import robots

from soromox.geometry.rotations import quaternion_to_matrix
from soromox.rendering import BackboneColorConfig, RendererColorConfig, ViserRenderer

PATIENCE = 300  # [s]. A wait may include compiling, on a slow and busy machine.
GREEN = RendererColorConfig(BackboneColorConfig(segment_palette=["#00ff00"]))
LOOK = dict(color_config=GREEN, cylinder_sections=8, cast_shadows=False)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def rod():
    return robots.rod_a(planar=True, actuators=robots.tendons((0.005, 0), (-0.005, 0)))


def new_viewer(robot, **options):
    return ViserRenderer(robot, 960, 640, 12, **dict(port=0, open_browser=False) | LOOK | options)


def open_page(browser, url, width=1280, height=800):
    # Without a GPU every pixel costs time. So the page, and its pictures, draw every fourth.
    page = browser.new_page(viewport=dict(width=width, height=height), device_scale_factor=0.25)
    page.set_default_timeout(1000 * PATIENCE)
    page.goto(f"{url}?fixedDpr=0.25")
    return page


def boxes(page):
    """Those beside the sliders."""
    return page.locator(".mantine-Slider-root + div input")


def camera_of(viewer):
    wait_for(viewer.server.get_clients)
    return viewer._photographer(0, 0).client.camera


def picture_of(viewer):
    return viewer._photographer(0, PATIENCE).picture()


def wait_for_rest(viewer):
    """Until the page draws the frames of a picture without reporting that its camera has moved."""
    camera = camera_of(viewer)

    def is_at_rest():
        before = camera.position
        picture_of(viewer)
        return np.array_equal(camera.position, before)

    wait_for(is_at_rest)


def scene_box(page):
    return page.locator("canvas[data-engine]").bounding_box()


def pixels_of(points, camera, page):
    """Where the points are in the page, by what its camera has last reported."""
    x, y, z = ((points - camera.position) @ np.asarray(quaternion_to_matrix(camera.wxyz))).T
    box = scene_box(page)
    focus = box["height"] / 2 / np.tan(camera.fov / 2)
    return np.stack([box["width"] / 2 + focus * x / z, box["height"] / 2 + focus * y / z], axis=-1)


def on_screen(viewer, page, points):
    """The same, once the page has the scene, its first camera, and the panel at its side."""
    camera = camera_of(viewer)
    picture_of(viewer)
    wait_for(lambda: np.allclose(camera.position, viewer.server.initial_camera.position, atol=1e-4))
    wait_for(lambda: scene_box(page)["width"] <= 840)
    return pixels_of(points, camera, page)
