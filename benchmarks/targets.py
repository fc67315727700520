"""A table of figures beside their targets, as both benchmark commands print it."""

from collections.abc import Callable
from typing import NamedTuple

from .formats import duration, number, table


class NoFigure(Exception):
    """The message says why."""


class Times(NamedTuple):
    """A row's figure is `time / against`, or just `time` [s] if there is nothing to compare.

    A row whose figure is no time, such as a count, gives it as `figure`.
    """

    time: float | None
    against: float | None = None
    remark: str = ""
    is_right: bool = True  # Whether our result is good enough for its time to count.
    is_lower_bound: bool = False
    figure: float | None = None


class Row(NamedTuple):
    """`times` gets the results of the `cases`, in their order."""

    title: str
    cases: list[str]
    times: Callable[..., Times]
    target: float
    at_most: bool = False
    unit: str = "×"


def state(result: dict) -> str:
    """What became of a case that has not run to its end."""
    if "stopped" in result:
        return f"was stopped after {result['stopped']} s"
    return f"failed with {result['failure']}" if "failure" in result else "gave no result"


def listing(rows: dict[str, Row]) -> str:
    """The name of each row, and the cases that it needs."""
    return "\n".join(f"{name:32}{' '.join(row.cases)}" for name, row in rows.items())


def write(rows: dict[str, Row], results: dict[str, dict]) -> str:
    """The table in Markdown. A title is left out where it repeats that of the row above."""
    titles = [row.title for row in rows.values()]
    shown = ["" if x == above else x for x, above in zip(titles, ["", *titles], strict=False)]
    return table(
        "Row | Figure | Time | Against | Measured | Target | Verdict | Remarks",
        (
            [f"`{name}`", title, *_cells(row, results)]
            for title, (name, row) in zip(shown, rows.items(), strict=True)
        ),
    )


def _cells(row: Row, results: dict[str, dict]) -> list[str]:
    target = f"{'≤' if row.at_most else '≥'} {row.target:g}{row.unit}"
    if absent := [case for case in row.cases if case not in results]:
        timed = [case for case in row.cases if "seconds" in results.get(case, {})]
        known = [f"{case} takes {duration(results[case]['seconds'])}" for case in timed]
        remark = "; ".join([f"needs {', '.join(absent)}", *known])
        return ["", "", "", target, "not measured", remark]
    try:
        times = row.times(*(results[case] | {"case": case} for case in row.cases))
    except NoFigure as reason:
        return ["", "", "", target, "**no figure**", str(reason)]
    figure = times.time / (times.against or 1) if times.figure is None else times.figure
    is_met = figure <= row.target if row.at_most else figure >= row.target
    verdict = "met" if is_met else "**undecided**" if times.is_lower_bound else "**missed**"
    over = "over " if times.is_lower_bound else ""
    return [
        over + duration(times.time) if times.time else "",
        duration(times.against) if times.against else "",
        f"{over}{number(figure)}{row.unit}",
        target,
        verdict if times.is_right else "**wrong result**",
        times.remark,
    ]
