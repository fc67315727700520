"""C3D, the binary format that all motion capture systems write."""

import os
from collections.abc import Sequence

import numpy as np

from soromox._extras import require
from soromox.analysis._columns import AXES, Column, Sheet, known_unit

__all__ = ["is_c3d", "read_c3d"]

_BLOCK = 512  # bytes


def is_c3d(path: str) -> bool:
    """Its first byte is the number of an early block, which is no letter, and its second is 80."""
    with open(path, "rb") as file:
        start = file.read(2)
    return start[1:] == b"P" and start[0] < ord("\t")


def read_c3d(path: str) -> Sheet:
    """The markers' coordinates, and then the analog channels at the times of the frames."""
    require("mocap", "ezc3d")
    import ezc3d

    _check_length(path)
    try:
        file = ezc3d.c3d(path)
    except (OSError, RuntimeError, LookupError, ValueError) as error:
        raise ValueError(f"'{path}' is a damaged C3D file: {error}") from error

    def texts(group: str, key: str) -> list[str]:
        """Past 255 entries, a list goes on under LABELS2 and so on."""
        parameters = file["parameters"][group]
        parts = (parameters.get(key + suffix) for suffix in ("", *"23456789"))
        return [text.strip() for part in parts if part for text in part["value"]]

    points, analog = file["data"]["points"][:3], file["data"]["analogs"][0]
    frames, stated = points.shape[2], next(iter(texts("POINT", "UNITS")), "")
    unit = known_unit(stated) or stated or None
    markers = texts("POINT", "LABELS")[: points.shape[1]]
    columns = [Column.coordinate(marker, axis, unit) for marker in markers for axis in AXES]
    channels, units = texts("ANALOG", "LABELS")[: len(analog)], texts("ANALOG", "UNITS")
    columns += [
        Column(x, x, y or None)
        for x, y in zip(channels, units + [""] * len(channels), strict=False)
    ]
    series = [
        *points[:, : len(markers)].swapaxes(0, 1).reshape(3 * len(markers), frames),
        *analog[:, :: max(analog.shape[1] // max(frames, 1), 1)],
    ]

    def read(indices: Sequence[int]) -> np.ndarray:
        return np.column_stack([series[k] for k in indices])

    return Sheet(path, columns, read, float(file["header"]["points"]["frame_rate"]))


def _check_length(path: str) -> None:
    """ezc3d takes the header's word for how much there is to read."""
    size, words = os.path.getsize(path), np.fromfile(path, "<u2", 9).tolist()
    if size >= 2 * _BLOCK:
        _, markers, analog, first, last, _, _, scale_high_word, data_block = words
        is_float = scale_high_word >= 0x8000  # The scale is negative.
        frame = (4 * markers + analog) * (4 if is_float else 2)
        if size >= _BLOCK * (data_block - 1) + frame * (last - first + 1):
            return
    raise ValueError(f"'{path}' is truncated: it is shorter than its C3D header says.")
