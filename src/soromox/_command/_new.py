"""`soromox new`."""

import os
import shlex
from importlib import resources

import click

from soromox._base.writing import replacing

__all__ = ["write_new"]


def write_new(path: str, preset: str | None) -> None:
    if not path.lower().endswith(".toml"):
        raise ValueError(f"The name of the new file must end in .toml; got {path!r}.")
    if os.path.lexists(path):
        raise ValueError(f"'{path}' exists already, and is left as it is.")
    if preset is None:
        with replacing(path) as file:
            file.write((resources.files(__package__) / "arm.toml").read_bytes())
    else:
        from soromox import save
        from soromox._command._robots import open_robot
        from soromox._files.interface import Reader

        robot = open_robot(preset, reader := Reader())
        save(path, robot, loads=reader.loads)
    click.echo(f"Wrote {path}. To see it move while you edit it: soromox view {shlex.quote(path)}")
