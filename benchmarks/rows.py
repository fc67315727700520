"""The targets for smooth motion: which cases each row needs, and how its figure follows.

A case is named SIDE/WORKLOAD/ROBOT here, and a row WORKLOAD/ROBOT.
"""

from collections.abc import Callable, Iterator
from functools import partial

from . import loops
from .assemblies import URDF_FILES
from .formats import duration
from .robots import HELD_OUT
from .rollouts import TIP_ERROR
from .targets import NoFigure, Row, Times, state
from .workloads import MEMORY_BATCH, WORKLOADS

TWO_SEGMENTS = ("pcs2", "gvs2")
# "About the plain cost" is held to this ratio.
ABOUT_THE_SAME = 1.3
# "Linear" allows ten times the size to take this many times as long.
LINEAR = 15

Rows = Iterator[tuple[str, Row]]


def _finished(result: dict) -> dict:
    if "failure" in result:
        raise NoFigure(f"`{result['case']}` {state(result)}")
    return result


def _speed_up(name: str, peer: dict, our: dict) -> Times:
    workload = WORKLOADS[name]
    deviation = workload.deviation(_finished(peer)["result"], _finished(our)["result"])
    remark = f"deviation {deviation:.0e}"
    if "error" in our:
        remark += f", our tip error {1e3 * our['error']:.2g} mm"
    is_right = deviation <= workload.bound and our.get("error", 0.0) <= TIP_ERROR
    return Times(peer["seconds"], our["seconds"], remark, is_right)


def _cost(result: dict) -> Times:
    return Times(_finished(result)["seconds"], result["reference"])


def _ratio(one: dict, other: dict) -> Times:
    return Times(_finished(one)["seconds"], _finished(other)["seconds"])


def _compile_time(result: dict) -> Times:
    return Times(_finished(result)["compile"])


def _milliseconds(result: dict) -> Times:
    return Times(_finished(result)["seconds"], figure=1e3 * result["seconds"])


def _call(name: str, result: dict) -> Times:
    """The median over the calls of that name in a loop."""
    calls = _finished(result)[name]
    return _milliseconds(calls)._replace(remark=f"the worst call took {duration(calls['worst'])}")


def _compilations(result: dict) -> Times:
    return _cost(result)._replace(figure=result["compilations"])


def _gigabytes(result: dict) -> Times:
    return Times(None, figure=_finished(result)["bytes"] / 1e9)


def _growth(result: dict) -> Times:
    early, late = _finished(result)["memory"]
    return Times(None, remark=f"from {early / 1e6:.0f} MB", figure=(late - early) / 1e6)


def _against_peer(name: str, target: float, robots: tuple[str, ...]) -> Rows:
    workload = WORKLOADS[name]
    for robot in robots:
        cases = [f"peers/{workload.baseline or name}/{robot}", f"ours/{name}/{robot}"]
        yield f"{name}/{robot}", Row(workload.title, cases, partial(_speed_up, name), target)


def _costs(name: str, target: float, robots: tuple[str, ...]) -> Rows:
    for robot in robots:
        row = Row(WORKLOADS[name].cost, [f"ours/{name}/{robot}"], _cost, target, at_most=True)
        yield f"{name}/{robot}", row


def _limit(title: str, case: str, times: Callable, target: float, unit: str) -> Row:
    return Row(title, [f"ours/{case}"], times, target, at_most=True, unit=unit)


def _against_upstream() -> Rows:
    every = (*TWO_SEGMENTS, *HELD_OUT)
    yield from _against_peer("default", 150, every)
    yield from _against_peer("default_gradient", 150, TWO_SEGMENTS)
    yield from _against_peer("rollout", 200, every)
    yield from _against_peer("one", 25, every)
    yield from _against_peer("batch", 80, every)
    yield from _against_peer("gradient", 25, TWO_SEGMENTS)
    yield from _against_peer("start", 5, TWO_SEGMENTS)


def _against_ourselves() -> Rows:
    yield from _costs("gradient_cost", 4, TWO_SEGMENTS)
    yield from _costs("network_gradient", 6, ("pcs2",))
    for name in "second_rollout", "second_gradient", "second_batch":
        yield from _costs(name, 1.5, ("pcs2",))
    for name, what in ("new_duration", "a new `t1`"), ("new_number", "a new number in a lambda"):
        case = f"{name}/pcs2"
        yield case, _limit(f"Compilations for {what}", case, _compilations, 0, "")
    title = "Compiling the statics of the Stewart–Gough platform"
    yield "compile_statics/platform", _limit(title, "parallel/platform", _compile_time, 10, " s")
    title = "Compiling an MPC"
    yield "compile_mpc/pcs2", _limit(title, "loop_control/pcs2", _compile_time, 10, " s")
    title = "A static solve of that platform, from the last pose"
    yield "parallel/platform", _limit(title, "parallel/platform", _milliseconds, 1, " ms")
    yield from _costs("loops_statics", LINEAR, ("plate",))
    yield from _costs("loops_rollout", LINEAR, ("plate",))
    title, replan = f"`MPC.act`, iLQR over {loops.HORIZON} steps", partial(_call, "replan")
    yield "replan/pcs2", _limit(title, "loop_control/pcs2", replan, 4, " ms")


def _to_keep() -> Rows:
    yield from _costs("point_load", ABOUT_THE_SAME, ("pcs20",))
    yield from _costs("wound", ABOUT_THE_SAME, ("pcs20",))
    for name, what in ("one", "Forward dynamics"), ("default", "Default rollout"):
        title, cases = f"{what}, against 2 segments", [f"ours/{name}/pcs20", f"ours/{name}/pcs2"]
        yield f"linear_{name}/pcs20", Row(title, cases, _ratio, LINEAR, at_most=True)
    update = partial(_call, "update")
    yield "filter/pcs2", _limit("`KalmanFilter.update`", "loop_control/pcs2", update, 1, " ms")
    yield from _against_peer("tree", 1, tuple(URDF_FILES))
    for case, title in (
        ("memory_batch/pcs2", f"Peak memory, {MEMORY_BATCH:,} rollouts of 3 s"),
        ("memory_gradient/pcs2", "Peak memory, gradient of a 10 s rollout"),
    ):
        yield case, _limit(title, case, _gigabytes, 1, " GB")
    title = f"Growth of memory over {loops.CALLS - loops.CALLS // 10} updates and replans"
    yield "memory_replans/pcs2", _limit(title, "loop_control/pcs2", _growth, 5, " MB")


ROWS = dict([*_against_upstream(), *_against_ourselves(), *_to_keep()])
