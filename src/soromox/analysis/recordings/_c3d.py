"""C3D, the binary format that all motion capture systems write. ezc3d reads it."""

import os

import numpy as np

from soromox._base.extras import require
from soromox.analysis.recordings._sheet import AXES, Column, Sheet

__all__ = ["read_c3d"]

_BLOCK = 512  # bytes
_MOST_FRAMES = 2**16 - 1  # The header can count no more, and ezc3d may stop there.
_NO_MARKERS = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "REACTIONS", "SCALARS")


def read_c3d(path: str) -> Sheet:
    """The markers' coordinates, and then the analog channels at the times of the frames."""
    require("mocap", "ezc3d")
    import ezc3d

    # ezc3d may never return from a file that ends before its data, and gives as many frames as it
    # finds of one that ends later. So both are held against the header.
    size, words = os.path.getsize(path), np.fromfile(path, "<u2", 9).tolist()
    if size < 2 * _BLOCK or size < _BLOCK * (words[8] - 1):
        raise ValueError(f"'{path}' is truncated: it ends before its data start.")
    try:
        file = ezc3d.c3d(path)
    except (OSError, RuntimeError, LookupError, ValueError) as error:
        raise ValueError(f"'{path}' is a truncated or damaged C3D file: {error}") from error
    points, analog = file["data"]["points"][:3], file["data"]["analogs"][0]
    frames, first, last = points.shape[2], max(words[3], 1), words[4]
    if frames < (promised := last - first + 1):
        raise ValueError(f"'{path}' is truncated: it has {frames} of {promised} frames.")
    if last == _MOST_FRAMES and frames == promised:
        raise ValueError(f"'{path}' may go on past frame {last}. Export it in parts, or as text.")

    def texts(group: str, key: str) -> list[str]:
        """Past 255 entries, a list goes on under LABELS2 and so on."""
        parts = (file["parameters"][group].get(key + suffix) for suffix in ("", *"23456789"))
        return [str(text).strip() for part in parts if part for text in part["value"]]

    unit = next(iter(texts("POINT", "UNITS")), "") or None
    computed = {label for kind in _NO_MARKERS for label in texts("POINT", kind)}
    columns, series = [], []
    for label, point in zip(texts("POINT", "LABELS"), points.swapaxes(0, 1), strict=False):
        if label not in computed:
            columns += [Column.coordinate(label, axis, unit) for axis in AXES]
            series += list(point)
    units = iter(texts("ANALOG", "UNITS"))
    for label, channel in zip(texts("ANALOG", "LABELS"), analog, strict=False):
        columns.append(Column(label, label, next(units, "") or None))
        series.append(channel[:: max(len(channel) // max(frames, 1), 1)])
    read = lambda ks: np.column_stack([np.zeros(frames), *(series[k] for k in ks)])
    return Sheet(path, columns, read, float(file["header"]["points"]["frame_rate"]))
