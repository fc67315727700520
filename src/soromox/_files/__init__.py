"""Robots in files: `.npz` archives, and TOML that people read and write."""

import os
from pathlib import Path
from typing import Any

from soromox._base.checks import check_type, is_traced
from soromox._base.warning import warn_user
from soromox._base.writing import replacing
from soromox._files._archive import write_archive
from soromox._files._description import build, describe
from soromox._files._reader import Reader
from soromox.environment import Load
from soromox.environment.loads.interface import as_loads
from soromox.systems import SoftRobot

__all__ = ["load", "load_surroundings", "save"]


def save(path: str | os.PathLike[str], robot: SoftRobot, *, loads: Any = ()) -> None:
    """Write a robot, with its built-in components and payloads, to exactly this path.

    `loads` are its surroundings, as `rollout_to` takes them. They must hold no functions.

    A path that ends in `.toml` gets text, and any other an `.npz` archive. If writing fails, a file
    that was there before is left as it was.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"`path` must be a str or a Path; got {type(path).__name__}. It is `save(path, robot)`."
        )
    check_type("robot", robot, SoftRobot)
    if is_traced(robot, loads):
        raise TypeError(
            "`robot` or `loads` is traced. Call `save` outside `jit`, `vmap` and `grad`."
        )
    arrays: dict = {}
    try:
        description = describe(robot, "robot", arrays)
        build(description, arrays)
    except ValueError as error:
        raise ValueError(
            f"`robot` must be one valid robot, not a batch or a gradient, to be saved: {error}"
        ) from error
    surroundings = describe(as_loads(loads, robot), "loads", arrays)
    build(surroundings, arrays)
    suffix = Path(path).suffix.lower()
    if suffix in (".json", ".yaml", ".yml"):
        warn_user(
            f"'{os.fspath(path)}' will hold an .npz archive, not {suffix[1:].upper()}. For a text "
            "file, end its name in .toml."
        )
    with replacing(path) as file:
        if suffix == ".toml":
            from soromox._files._text_writing import as_toml

            file.write(as_toml(description, surroundings, arrays))
        else:
            write_archive(file, description, surroundings, arrays)


def load(path: str | os.PathLike[str]) -> SoftRobot:
    """The robot in a TOML file or an archive, whatever the file's name.

    A file that is wrong, damaged, foreign or newer raises `ValueError`.
    """
    return Reader().robot(_as_text(path))


def load_surroundings(path: str | os.PathLike[str]) -> tuple[Load, ...]:
    """The obstacles, the fluid and the other loads in a robot's file, to be passed as `loads`."""
    reader = Reader()
    reader.robot(_as_text(path))
    return reader.loads


def _as_text(path: str | os.PathLike[str]) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"`path` must be a str or a Path; got {type(path).__name__}.")
    return os.fspath(path)
