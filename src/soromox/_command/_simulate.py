"""`soromox simulate`."""

import sys
from typing import Any, BinaryIO

import jax
import numpy as np

from soromox._base.params import assemble
from soromox._base.writing import replacing
from soromox._command._mesh_check import warn_of_coarse_mesh
from soromox._command._outputs import check_outputs
from soromox._command._robots import constant_input, input_columns, open_robot, with_input_units
from soromox._files.interface import Reader
from soromox.analysis import tabulate
from soromox.analysis.recordings.interface import TIME_NAMES, read_series, read_sheet
from soromox.rendering import MatplotlibRenderer, VideoEncodingConfig
from soromox.rendering.interface import Video
from soromox.systems import Samples, SoftRobot
from soromox.systems.interface import check_input, starting_input, starting_state

__all__ = ["run"]

_DURATION = 3.0  # [s]
_FRAME_RATE = 30  # [1/s], roughly


def run(
    robot: str,
    inputs: str | None,
    time: float | None,
    time_unit: str | None,
    every: float,
    out: str | None,
    video: str | None,
) -> None:
    model = open_robot(robot, reader := Reader())
    if video is not None:
        Video(video, VideoEncodingConfig())  # This refuses a wrong name before the work is done.
    u: Any = (
        starting_input(model, reader.loads) if inputs is None else constant_input(model, inputs)
    )
    tables = [inputs] if inputs is not None and u is None else []
    check_outputs({"--out": out, "--video": video}, [*reader.paths, *tables])
    duration = _DURATION
    if tables:
        ts, rows = _input_table(model, tables[0], time_unit)
        # A table may repeat a time for a jump, which the constructor would refuse.
        over_time = assemble(Samples, t=jax.device_put(ts), u=jax.device_put(rows), hold=False)
        u = over_time if len(ts) > 1 else rows[0]
        duration = ts[-1] if ts[-1] > 0 else duration
    start, loads = starting_state(model, u(0.0) if callable(u) else u), reader.loads
    motion = model.rollout_to(start, u, t1=time or duration, save_dt=every, loads=loads)
    if out is not None:
        with replacing(out) as file:
            _write_table(file, tabulate(model, motion, loads=loads))
    elif video is None:
        _write_table(sys.stdout.buffer, tabulate(model, motion, loads=loads))
    if video is not None:
        stride = max(1, round(1 / (_FRAME_RATE * every)))
        t, y, us = (np.asarray(x)[::stride] for x in (motion.t, motion.y, motion.u))
        options: Any = dict(record_path=video, interval=1000 * stride * every, actuator_inputs=us)
        MatplotlibRenderer(model).render_sequence(t, y[:, : model.num_dofs], loads=loads, **options)
    sys.stdout.flush()  # The results need not wait for the check.
    warn_of_coarse_mesh(model, motion.u, loads)


def _input_table(
    robot: SoftRobot, path: str, time_unit: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Its times and its rows. Columns without telling names are taken in their order."""
    sheet = read_sheet(path)
    time, count = sheet.named(*TIME_NAMES), robot.num_actuators
    if time is None and not sheet.has_headings:
        time = 0
    others = [k for k in range(len(sheet.columns)) if k != time]
    columns = input_columns(robot, sheet) or others
    if time is None or len(columns) != count:
        raise sheet.error(f"it needs a column 't', and one for each of the robot's {count} inputs.")
    sheet = with_input_units(robot, sheet, columns).in_units("--time-unit", {time: time_unit})
    t, u, _ = read_series(sheet, [time], columns, [])
    assert t is not None
    if not np.diff(t)[-1:].all():
        raise sheet.error("its times must rise. Only a jump before the end may repeat a time.")
    check_input(robot, "--input", u)
    return t, u


def _write_table(file: BinaryIO, columns: dict[str, np.ndarray]) -> None:
    """The headings are numbered, so no label from a file can reach a spreadsheet as a formula."""
    table = np.column_stack(list(columns.values()))
    np.savetxt(file, table, "%.12g", ",", header=",".join(columns), comments="")
