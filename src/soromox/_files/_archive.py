"""The `.npz` format: a `format` name, a `version`, descriptions as JSON, and their arrays."""

import json
from typing import Any, BinaryIO

import numpy as np

from soromox._base.checks import check_type
from soromox._base.npz import NpzFile
from soromox._files._description import NEWEST_VERSION, build
from soromox.environment import Load
from soromox.environment.loads.interface import as_loads
from soromox.systems import SoftRobot

__all__ = ["read_archive", "write_archive"]

_FORMAT = "soromox robot"


def write_archive(file: BinaryIO, robot: dict, loads: list, arrays: dict[str, Any]) -> None:
    texts: dict[str, Any] = {
        "robot": json.dumps(robot, indent=1),
        "loads": json.dumps(loads, indent=1),
    }
    np.savez_compressed(file, **arrays | texts, format=_FORMAT, version=NEWEST_VERSION)


def read_archive(path: str) -> tuple[SoftRobot, tuple[Load, ...]]:
    file = NpzFile(path)
    if "format" not in file or file["format"].tolist() != _FORMAT:
        raise ValueError(
            f"'{file.path}' was not written by `soromox.save`. For a file of parameters, see "
            "`PlanarHSAParams.from_npz` and `McKibbenActuatedUMArm.from_cached_parameters`."
        )
    version = file["version"].tolist() if "version" in file else None
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"'{file.path}' is damaged: its format version is {version!r}.")
    if version > NEWEST_VERSION:
        raise ValueError(
            f"'{file.path}' has format version {version}, newer than the {NEWEST_VERSION} that "
            "this release reads. Upgrade faster-soromox."
        )
    try:
        robot = build(json.loads(file.text("robot") or ""), file, version)
        check_type("robot", robot, SoftRobot)
        described = json.loads(file.text("loads") or "") if "loads" in file else []
        loads = as_loads(build(described, file, version), robot)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"'{file.path}' is damaged, or holds no valid robot: {error}") from error
    return robot, loads
