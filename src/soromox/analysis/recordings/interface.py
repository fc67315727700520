"""What the other packages of the library may use of this one. It is not for users."""

from soromox.analysis.recordings._recording import read_series, read_sheet, recording_of
from soromox.analysis.recordings._sheet import TIME_NAMES, Sheet

__all__ = ["TIME_NAMES", "Sheet", "read_series", "read_sheet", "recording_of"]
