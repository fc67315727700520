"""Markdown tables from the results, which are keyed by the names of their cases."""

from collections.abc import Iterator

from .. import targets
from ..formats import duration, machine, table
from ..targets import NoFigure, Row, state
from . import environments, ours, ropes
from .cases import CASES, ROPE_PEERS, SCENES
from .mujoco_side import LEVELS
from .rows import millimetres, our_trials, quickest, rope_verdict


def write(rows: dict[str, Row], results: dict[str, dict], with_trials: bool) -> str:
    needed = {case for row in rows.values() for case in row.cases}
    results = {
        case: results[case] | {"case": case} for case in CASES if case in needed & set(results)
    }
    versions = sorted({result["versions"] for result in results.values() if "versions" in result})
    notes = [f"Machine: {machine()}, float64", *versions]
    notes += [
        f"`{case}` {state(r)}" for case, r in results.items() if {"stopped", "failure"} & set(r)
    ]
    sections = [
        targets.write(rows, results),
        table("Peer | On | Result", _peers(results)),
        table("Case | Setting | Time | Error", _trials(results) if with_trials else ()),
        "\n".join(f"- {note}." for note in notes),
    ]
    return "\n\n".join(filter(None, sections))


def _peers(results: dict[str, dict]) -> Iterator[list[str]]:
    """The peers' figures, which do not wait for ours."""

    def best(case: str, level: float) -> str:
        try:
            trial = quickest(results[case].get("trials", []), level, "MuJoCo")
        except NoFigure:
            return "not reached"
        return f"{duration(trial['seconds'])} ({trial['label']})"

    for case, result in results.items():
        scene, who = case.split("/")
        if CASES[case].side == "ours":
            continue
        if scene in SCENES:
            yield from (["MuJoCo", f"{scene}, to {k}", best(case, v)] for k, v in LEVELS.items())
        elif scene in ropes.MESHES:
            yield [ROPE_PEERS[who], scene, rope_verdict(scene, result).removeprefix("is ")]
        else:
            yield ["MuJoCo", f"a step of {scene}, one core", best(case, environments.ACCURACY)]


def _trials(results: dict[str, dict]) -> Iterator[list[str]]:
    for case, result in results.items():
        scene, kind = case.split("/")
        trials = result.get("trials", []) if scene in SCENES else []
        if trials and kind in ours.LADDERS:
            reference = results.get(f"{scene}/reference", {})
            trials = our_trials(reference, result) if "result" in reference else []
        for trial in trials:
            yield [case, trial["label"], duration(trial["seconds"]), millimetres(trial["error"])]
