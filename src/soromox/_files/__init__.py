"""Robots in files: `.npz` archives, and TOML that people read and write."""

import os
import warnings
from pathlib import Path

from soromox._checks import check_type, is_traced
from soromox._files._archive import write_archive
from soromox._files._description import build, describe
from soromox._files._reader import Reader
from soromox._writing import replacing
from soromox.systems import SoftRobot

__all__ = ["load", "save"]


def save(path: str | os.PathLike[str], robot: SoftRobot) -> None:
    """Write a robot, with its built-in components and payloads, to exactly this path.

    A path that ends in `.toml` gets text, and any other an `.npz` archive. If writing fails, a file
    that was there before is left as it was.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"`path` must be a str or a Path; got {type(path).__name__}. It is `save(path, robot)`."
        )
    check_type("robot", robot, SoftRobot)
    if is_traced(robot):
        raise TypeError("`robot` is traced. Call `save` outside `jit`, `vmap` and `grad`.")
    arrays: dict = {}
    try:
        description = describe(robot, "robot", arrays)
        build(description, arrays)
    except ValueError as error:
        raise ValueError(
            f"`robot` must be one valid robot, not a batch or a gradient, to be saved: {error}"
        ) from error
    suffix = Path(path).suffix.lower()
    if suffix in (".json", ".yaml", ".yml"):
        warnings.warn(
            f"'{os.fspath(path)}' will hold an .npz archive, not {suffix[1:].upper()}. For a text "
            "file, end its name in .toml.",
            UserWarning,
            stacklevel=2,
        )
    with replacing(path) as file:
        if suffix == ".toml":
            from soromox._files._text_writing import as_toml

            file.write(as_toml(description, arrays))
        else:
            write_archive(file, description, arrays)


def load(path: str | os.PathLike[str]) -> SoftRobot:
    """The robot in a TOML file or an archive, whatever the file's name.

    A file that is wrong, damaged, foreign or newer raises `ValueError`.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"`path` must be a str or a Path; got {type(path).__name__}.")
    return Reader().robot(os.fspath(path))
