"""`soromox view`."""

import contextlib
import os
import time
from collections.abc import Sequence

import click

from soromox._command import say
from soromox._command._info import suspect_units
from soromox._command._robots import open_robot
from soromox._files._reader import Reader
from soromox.rendering import ViserRenderer
from soromox.systems import SoftRobot

__all__ = ["Watcher", "serve"]

_PERIOD = 0.25  # [s] between two looks at the files


def serve(robot: str, host: str, port: int, browser: bool, origins: Sequence[str]) -> None:
    watcher = Watcher(robot)
    address: dict = dict(host=host, port=port, open_browser=browser, allowed_origins=origins)
    viewer = ViserRenderer(watcher.read(), **address)
    try:
        click.echo(f"The viewer is at {viewer.url}. Ctrl+C ends it.")
        viewer.start_live_simulation(blocking=False)
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(_PERIOD)
                watcher.reload_into(viewer)
    finally:
        viewer.stop()


class Watcher:
    """Knows whether a robot's file has changed, or one that it includes."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._stamps: dict[str, tuple | None] = {}

    def read(self) -> SoftRobot:
        # A file that changes while it is being read keeps its older stamp, and is read again.
        reader, before = Reader(), {path: _stamp(path) for path in (self._name, *self._stamps)}
        try:
            robot = open_robot(self._name, reader)
        finally:
            self._stamps = {path: _stamp(path) for path in reader.paths} | before
        for remark in suspect_units(robot):
            say("Warning", remark)
        return robot

    def reload_into(self, viewer: ViserRenderer) -> None:
        """After a mistake in the file, the last good robot goes on."""
        if all(_stamp(path) == stamp for path, stamp in self._stamps.items()):
            return
        try:
            viewer.robot = self.read()
            viewer.start_live_simulation(blocking=False)
        except (ImportError, OSError, RuntimeError, TypeError, ValueError) as error:
            say("Error", error)
        else:
            click.echo(f"Reloaded {self._name}.")


def _stamp(path: str) -> tuple | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
