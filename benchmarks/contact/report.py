"""Markdown tables from the results, which are keyed by the names of their cases."""

from collections.abc import Iterator

from ..formats import duration, machine, number, table
from . import environments, ours, ropes
from .cases import CASES, ROPE_PEERS, SCENES
from .mujoco_side import LEVELS
from .rows import NoFigure, Row, millimetres, our_trials, quickest, rope_verdict, state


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
        table(
            "Row | Figure | Time | Against | Measured | Target | Verdict | Remarks",
            ([f"`{name}`", row.title, *_cells(row, results)] for name, row in rows.items()),
        ),
        table("Peer | On | Result", _peers(results)),
        table("Case | Setting | Time | Error", _trials(results) if with_trials else ()),
        "\n".join(f"- {note}." for note in notes),
    ]
    return "\n\n".join(filter(None, sections))


def _cells(row: Row, results: dict[str, dict]) -> list[str]:

    target = f"{'≤' if row.at_most else '≥'} {row.target:g}{row.unit}"
    if absent := [case for case in row.cases if case not in results]:
        return ["", "", "", target, "not measured", f"needs {', '.join(absent)}"]
    try:
        times = row.times(*(results[case] for case in row.cases))
    except NoFigure as reason:
        return ["", "", "", target, "**no figure**", str(reason)]
    figure = times.time / (times.against or 1)
    is_met = figure <= row.target if row.at_most else figure >= row.target
    verdict = "met" if is_met else "**undecided**" if times.is_lower_bound else "**missed**"
    over = "over " if times.is_lower_bound else ""
    return [
        over + duration(times.time),
        duration(times.against) if times.against else "",
        f"{over}{number(figure)}{row.unit}",
        target,
        verdict if times.is_right else "**wrong result**",
        times.remark,
    ]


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
        elif scene in ropes.SEGMENTS:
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
