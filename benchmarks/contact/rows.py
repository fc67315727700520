"""The rows of the table: which cases each needs, how its figure follows, and its target."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..distances import rms_distance
from ..formats import CORES, duration, number
from ..targets import NoFigure, Row, Times, state
from . import catheter, environments, ours, ropes
from .cases import ROPE_PEERS, SCENES
from .mujoco_side import LEVELS


def finished(result: dict) -> dict:
    """The result, if its case has run to its end."""
    if "seconds" not in result and "trials" not in result:
        raise NoFigure(f"`{result['case']}` {state(result)}")
    return result


def millimetres(error: float) -> str:
    return f"{1e3 * error:.2g} mm" if np.isfinite(error) else "no result"


def our_error(result: dict, reference: dict) -> float:
    return rms_distance(finished(result)["result"], finished(reference)["result"])


def our_trials(reference: dict, *ladders: dict) -> list[dict]:
    trials = [trial for ladder in ladders for trial in ladder.get("trials", ())]
    if not trials:
        finished(ladders[0])
    return [trial | {"error": our_error(trial, reference)} for trial in trials]


def quickest(trials: list[dict], level: float, who: str) -> dict:
    accurate = [trial for trial in trials if trial["error"] <= level]
    if not accurate:
        raise NoFigure(f"no setting of {who} reaches {millimetres(level)}")
    return min(accurate, key=lambda trial: trial["seconds"])


def _mujoco_to(level: float, mujoco: dict) -> dict:
    return quickest(finished(mujoco)["trials"], level, "MuJoCo")


def _to_level(level: float, mujoco: dict, reference: dict, *ladders: dict) -> Times:
    our, peer = quickest(our_trials(reference, *ladders), level, "ours"), _mujoco_to(level, mujoco)
    return Times(peer["seconds"], our["seconds"], f"{peer['label']}; {our['label']}")


def _default(mujoco: dict, reference: dict, default: dict) -> Times:
    error, level = our_error(default, reference), LEVELS["1 mm"]
    remark = f"our error is {millimetres(error)}"
    return Times(_mujoco_to(level, mujoco)["seconds"], default["seconds"], remark, error <= level)


def _alone(batch: dict) -> Times:
    deviation = finished(batch)["deviation"]
    remark = f"{batch['members']} members, within {millimetres(deviation)} of their paths alone"
    return Times(batch["alone"], batch["seconds"], remark, deviation <= LEVELS["1 mm"])


def _member(mujoco: dict, reference: dict, stepped: dict, batch: dict) -> Times:
    peer, member = _mujoco_to(LEVELS["1 mm"], mujoco), _alone(batch)
    remark = f"our error at these steps is {millimetres(our_error(stepped, reference))}"
    return Times(peer["seconds"], member.against, remark, member.is_right)


def _ratio(key: str, one: dict, other: dict) -> Times:
    return Times(finished(one)[key], finished(other)[key])


def _compile_time(result: dict) -> Times:
    return Times(finished(result)["compile"])


def _steps(mujoco: dict, our: dict) -> Times:
    """MuJoCo is taken to use all cores perfectly, so a busy machine does not count against it."""
    peer = quickest(finished(mujoco)["trials"], environments.ACCURACY, "MuJoCo")
    peer_wall, wall = peer["seconds"] / CORES, finished(our)["wall"]
    remark = (
        f"{number(1 / peer_wall)} steps a second with {peer['label']}; {number(1 / wall)} with "
        f"{our['members']} members, {duration(our['seconds'])} of processor time each, "
        f"{our['failed']} failed"
    )
    return Times(peer_wall, wall, remark, is_right=not our["failed"])


def rope_verdict(name: str, result: dict) -> str:
    if "metrics" not in result:
        return "diverges" if "diverged" in result else state(result)
    verdict = "right" if ropes.is_right(name, result) else "wrong"
    metrics = ", ".join(f"{key} {result['metrics'][key]:.2g}" for key in ropes.BOUNDS[name])
    return f"is {verdict} ({metrics}) in {duration(result['seconds'])}"


def _rope(name: str, our: dict, *peers: dict) -> Times:
    """A peer that was stopped might have been right, but no sooner than that."""
    is_right = partial(ropes.is_right, name)
    right = [peer["seconds"] for peer in peers if is_right(peer)]
    stopped = [
        p["stopped"] - p["preparation"] for p in peers if {"stopped", "preparation"} <= set(p)
    ]
    labelled = zip([*ROPE_PEERS.values(), "ours"], [*peers, our], strict=True)
    remark = "; ".join(f"{label} {rope_verdict(name, result)}" for label, result in labelled)
    if "seconds" not in our or not right + stopped:
        raise NoFigure(remark)
    best = min(right + stopped)
    return Times(best, our["seconds"], remark, is_right(our), is_lower_bound=best not in right)


def _catheter(result: dict) -> Times:
    tip = ", ".join(f"{1e3 * x:.1f}" for x in finished(result)["result"][-1])
    return Times(catheter.DURATION, result["seconds"], f"the tip ends at ({tip}) mm")


def _scene_rows(scene: str) -> Iterator[tuple[str, Row]]:
    def of(*cases: str) -> list[str]:
        return [f"{scene}/{case}" for case in cases]

    seconds, compiling = partial(_ratio, "seconds"), partial(_ratio, "compile")
    for label, level in LEVELS.items():
        title, cases = f"MuJoCo over ours, to {label}", of("mujoco", "reference", *ours.LADDERS)
        yield label.replace(" ", ""), Row(title, cases, partial(_to_level, level), 3)
    title = "MuJoCo to 1 mm, over our default arguments"
    yield "default", Row(title, of("mujoco", "reference", "default"), _default, 1)
    title = "Alone over a member of a batch, steps of 10 ms"
    yield "batch", Row(title, of("stepped_batch"), _alone, 2)
    title = "MuJoCo to 1 mm, over such a member"
    yield "member", Row(title, of("mujoco", "reference", "stepped", "stepped_batch"), _member, 8)
    title = "Alone over a member, default arguments"
    yield "default_batch", Row(title, of("default_batch"), _alone, 1)
    for name, what, case, target in (
        ("compile", "a rollout", "default", 5),
        ("compile_gradient", "its gradient", "default_gradient", 15),
    ):
        title = f"Compiling {what}, over a plain arm's rollout"
        yield name, Row(title, [*of(case), "arm/default"], compiling, target, at_most=True)
    title = "Compiling `contact.forces`"
    yield "compile_forces", Row(title, of("forces"), _compile_time, 5, at_most=True, unit=" s")
    for kind, setting in ("default", "default arguments"), ("stepped", "steps of 10 ms"):
        title, cases = f"A gradient over its rollout, {setting}", of(f"{kind}_gradient", kind)
        yield f"{kind}_gradient", Row(title, cases, seconds, 8, at_most=True)


def _rows() -> Iterator[tuple[str, Row]]:
    for scene in SCENES:
        yield from ((f"{scene}/{name}", row) for name, row in _scene_rows(scene))
    for task in environments.TASKS:
        title = "MuJoCo's `rollout` over our environment, a step"
        yield f"{task}/steps", Row(title, [f"{task}/mujoco", f"{task}/default"], _steps, 5)
    title, cases = "20 balls at rest, over 2", ["balls/20", "balls/2"]
    yield "balls/rest", Row(title, cases, partial(_ratio, "seconds"), 13, at_most=True)
    for name in ropes.MESHES:
        title = "The quickest peer that is right, over ours"
        cases = [f"{name}/{who}" for who in ("default", *ROPE_PEERS)]
        yield f"{name}/rope", Row(title, cases, partial(_rope, name), 5)
    yield "catheter/pace", Row("Real time over ours", ["catheter/default"], _catheter, 10)


ROWS = dict(_rows())
