"""From a path to a robot: which format a file has, its limits, and the files that it includes."""

import os
import re
import tomllib
from typing import Any

from soromox._base.warning import warn_user
from soromox._files._archive import read_archive
from soromox._files._description import NEWEST_VERSION
from soromox._files._long_form import LongForm
from soromox._files._table import FileError, Table
from soromox.environment import Load
from soromox.systems import SoftRobot

__all__ = ["MAX_TEXT_BYTES", "Reader"]

MAX_TEXT_BYTES = 64 * 2**20
_SURROUNDINGS = ("obstacles", "contact", "fluid", "loads")  # the keys that describe them
_MOST_NESTED_FILES = 8
_DEEPEST = 64  # levels of tables and lists in one file
# The parser needs time and memory that grow with the square of the parts of a dotted key.
_DEEP_KEY = re.compile(
    rf"""(?m)^[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+') *+\. *+){{{_DEEPEST}}}"""
)


class Reader:
    """Reads one robot.

    Attributes:
        paths: All the files that it has opened for that.
        loads: The surroundings that the robot's own file describes.
    """

    def __init__(self) -> None:
        self.paths: list[str] = []
        self.loads: tuple[Load, ...] = ()
        self.long_form = LongForm()
        self._including: list[str] = []  # the files that are being read, outermost first
        self._robots: dict[str, SoftRobot] = {}

    def robot(self, path: str) -> SoftRobot:
        """A file that several parts include is read once."""
        real = os.path.realpath(path)
        if real not in self._robots:
            self.paths.append(path)
            self._including.append(real)
            self._robots[real], loads = self._read(path)
            self._including.pop()
            if not self._including:
                self.loads = loads
            elif loads:
                message = f"'{path}' serves as a part, so the surroundings in it are left out."
                warn_user(message)
        return self._robots[real]

    def model(self, table: Table) -> Any:
        """What a table describes, in the long form or the short one."""
        if "class" in table:
            return self.long_form.instance(table)
        from soromox._files._short_form import robot_of

        return robot_of(table, self)

    def beside(self, table: Table, key: str) -> str:
        """The path of a file that a table names, from the folder of the table's own."""
        path = os.path.join(os.path.dirname(table.path), table.text(key))
        if not os.path.isfile(path):
            raise table.error(f"there is no file {path!r}.", key)
        return path

    def included(self, table: Table, key: str) -> SoftRobot:
        path = self.beside(table, key)
        if os.path.realpath(path) in self._including:
            raise table.error(f"{path!r} includes itself.", key)
        if len(self._including) >= _MOST_NESTED_FILES:
            raise table.error(f"files include each other more than {_MOST_NESTED_FILES} deep.", key)
        return self.robot(path)

    def _read(self, path: str) -> tuple[SoftRobot, tuple[Load, ...]]:
        with open(path, "rb") as file:
            if file.peek(2)[:2] == b"PK":  # as every zip file starts
                return read_archive(path)
            content = file.read(MAX_TEXT_BYTES + 1)
        table = _top_table(path, _parsed(path, content))
        robot = self.model(table.without("version", *_SURROUNDINGS))
        if not isinstance(robot, SoftRobot):
            raise table.error(f"it must describe a robot; got a {type(robot).__name__}.")
        if not any(key in table for key in _SURROUNDINGS):
            return robot, ()
        from soromox._files._surroundings import loads_of

        return robot, loads_of(table, robot, self)


def _top_table(path: str, entries: dict) -> Table:
    """The whole file, with the version of its format."""
    table = Table(entries, path)
    version = table.integer("version", table.version)
    if version > NEWEST_VERSION:
        raise table.error(
            f"{version} is newer than the {NEWEST_VERSION} that this release reads. "
            "Upgrade faster-soromox.",
            "version",
        )
    return Table(entries, path, version=version)


def _parsed(path: str, content: bytes) -> dict:
    if len(content) > MAX_TEXT_BYTES:
        raise FileError(f"'{path}' is larger than the limit of {MAX_TEXT_BYTES // 2**20} MB.")
    if not content.strip():
        raise FileError(f"'{path}' is empty, or is truncated.")
    too_deep = FileError(f"'{path}' nests tables or lists more than {_DEEPEST} deep.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FileError(
            f"'{path}' is not an .npz archive, and not text in UTF-8. Save a TOML file as UTF-8."
        ) from None
    if _DEEP_KEY.search(text):
        raise too_deep
    try:
        entries = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise FileError(
            f"'{path}' is not an .npz archive, and not valid TOML: {error}. Look there for a unit "
            'outside quotes, which should read "0.5 mm", for a decimal comma, or for a character '
            "that came with copying, such as a no-break space."
        ) from None
    if _is_too_deep(entries):
        raise too_deep
    return entries


def _is_too_deep(entries: dict) -> bool:
    """It goes level by level, since recursion is what a deep file would break."""
    level: list = [entries]
    for _ in range(_DEEPEST):
        inner = (x.values() if isinstance(x, dict) else x for x in level)
        level = [x for items in inner for x in items if isinstance(x, dict | list)]
    return bool(level)
