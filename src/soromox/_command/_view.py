"""`soromox view`."""

import contextlib
import fnmatch
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import click

from soromox._base.printing import nearest
from soromox._base.units import quantity
from soromox._command import USERS_ERRORS, one_line, say
from soromox._command._info import suspect_units
from soromox._command._robots import open_robot
from soromox._files.interface import Reader
from soromox.rendering import ViserRenderer
from soromox.systems import SoftRobot
from soromox.systems.interface import channel_names

__all__ = ["Watcher", "serve"]

_PERIOD = 0.25  # [s] between two looks at the files


def serve(
    robot: str, host: str, port: int, browser: bool, origins: Sequence[str], ranges: Sequence[str]
) -> None:
    watcher = Watcher(robot, ranges)
    scene = watcher.read()
    address: dict = dict(host=host, port=port, open_browser=browser, allowed_origins=origins)
    viewer = ViserRenderer(scene.robot, **address)
    try:
        click.echo(f"The viewer is at {viewer.url}. Ctrl+C ends it.")
        watcher.show(scene, viewer)
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(_PERIOD)
                watcher.reload_into(viewer)
    finally:
        viewer.stop()


class Scene(NamedTuple):
    """What the live view simulates."""

    robot: SoftRobot
    loads: tuple
    input_ranges: dict[int | str, Any]


class Watcher:
    """Keeps a viewer up to date with a robot's file, and with those that it includes."""

    def __init__(self, name: str, ranges: Sequence[str] = ()) -> None:
        self._name, self._ranges = name, ranges
        self._stamps: dict[str, tuple | None] = {}
        self._warnings: list[str] = []  # since the last reading began

    def read(self) -> Scene:
        # A file that changes while it is being read keeps its older stamp, and is read again.
        reader, before = Reader(), {path: _stamp(path) for path in (self._name, *self._stamps)}
        self._warnings = []
        try:
            with self._noting_warnings():
                robot = open_robot(self._name, reader)
        finally:
            self._stamps = {path: _stamp(path) for path in reader.paths} | before
        for remark in suspect_units(robot, reader.loads):
            self._note(remark)
        return Scene(robot, reader.loads, _input_ranges(robot, self._ranges))

    def show(self, scene: Scene, viewer: ViserRenderer) -> None:
        viewer.show_problems(warnings=self._warnings)
        viewer.robot = scene.robot
        with self._noting_warnings():
            viewer.start_live_simulation(
                loads=scene.loads,
                input_ranges=scene.input_ranges,
                keep_controls=True,
                blocking=False,
            )
        viewer.show_problems(warnings=self._warnings)  # Compiling may have added some.

    def reload_into(self, viewer: ViserRenderer) -> None:
        """After a mistake in the file, the last good robot goes on."""
        if all(_stamp(path) == stamp for path, stamp in self._stamps.items()):
            return
        try:
            self.show(self.read(), viewer)
        except USERS_ERRORS as error:
            say("Error", error)
            text = f"{one_line(error)}\nThe scene is that of the last good file."
            viewer.show_problems([text], self._warnings)
        else:
            click.echo(f"Reloaded {self._name}.")

    @contextlib.contextmanager
    def _noting_warnings(self) -> Iterator[None]:
        """Python would give a warning only once, though the next reading has its cause too."""
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *_, **__: self._note(message)
            yield

    def _note(self, warning: Any) -> None:
        if (text := one_line(warning)) not in self._warnings:
            self._warnings.append(text)
            say("Warning", text)


def _input_ranges(robot: SoftRobot, options: Sequence[str]) -> dict[int | str, Any]:
    """By the index of each input that a `--range` names. A later one wins."""
    labels, units = channel_names(robot)
    ranges: dict[int | str, Any] = {}
    for option in options:
        name, _, numbers = option.rpartition("=")
        named = [
            k
            for k, label in enumerate(labels)
            if name in ("", f"u_{k}", label) or fnmatch.fnmatchcase(label, name)
        ]
        if not named:
            hint = nearest(name, labels) if labels else "The robot has none."
            raise ValueError(f"--range {option} names no input. {hint}")
        for k in named:
            ends = [quantity(end, units[k] or None) for end in numbers.split(",")]
            if len(ends) != 2 or not ends[0] < ends[1]:
                raise ValueError(f"--range must end in LOW,HIGH with LOW < HIGH; got {option}.")
            ranges[k] = ends
    return ranges


def _stamp(path: str) -> tuple | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
