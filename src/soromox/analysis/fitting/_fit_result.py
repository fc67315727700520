"""The result of a fit, and what printing it shows."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from soromox._base.printing import counted
from soromox.analysis.fitting._measurements import Markers, Measurements
from soromox.systems import SoftRobot

__all__ = ["Fit", "undetermined"]

_MOST_LISTED = 4  # Of undetermined entries and their groups, more than this are only counted.


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """A fitted robot. `print` gives a table.

    Attributes:
        values, standard_errors: By the names of `parameters`, in their shapes and units. An error
            is infinite if nothing determines that entry.
        indistinguishable: Groups of entries that can change together without moving any marker.
        rmse_before, rmse: The root mean square distance between measured and predicted markers [m].
        converged: False if the search ran out of steps.
        data: The sets of data, with their fitted delays.
    """

    robot: SoftRobot
    markers: Markers
    values: dict[str, np.ndarray]
    standard_errors: dict[str, np.ndarray]
    indistinguishable: tuple[tuple[str, ...], ...]
    rmse_before: float
    rmse: float
    converged: bool
    data: tuple[Measurements, ...] = ()

    def __repr__(self) -> str:
        return _fit_text(self)


def _fit_text(fit: Fit) -> str:
    rows = [row for name in fit.values for row in _fitted_rows(fit, name)]
    width = max((len(label) for label, _ in rows), default=0)
    lines = [f"RMSE {1e3 * fit.rmse_before:.3g} mm before, {1e3 * fit.rmse:.3g} mm after"]
    lines += [f"{label:{width}} {text}" for label, text in rows]
    lines += [f"Not determined by the data: {x}" for x in undetermined(fit.indistinguishable)]
    return "\n".join(lines + ["Not converged"] * (not fit.converged))


def undetermined(groups: Sequence[Sequence[str]]) -> list[str]:
    """A few phrases for the groups of entries that a fit cannot tell apart, however many."""
    alone = [group[0] for group in groups if len(group) == 1]
    linked = [group for group in groups if len(group) > 1]
    phrases = [_by_parameter(alone)] if alone else []
    phrases += [f"{_by_parameter(group)}, changing together" for group in linked[:_MOST_LISTED]]
    if rest := linked[_MOST_LISTED:]:
        entries = _by_parameter([label for group in rest for label in group])
        phrases.append(f"{entries}, in {counted(len(rest), 'more group')}")
    return phrases


def _by_parameter(labels: Sequence[str]) -> str:
    """The labels in a row, but only their number where one parameter has many."""
    entries = collections.defaultdict(list)
    for label in labels:
        entries[label.rpartition("[")[0] if label.endswith("]") else label].append(label)
    return ", ".join(
        ", ".join(own) if len(own) <= _MOST_LISTED else f"{len(own)} entries of {path}"
        for path, own in entries.items()
    )


def _fitted_rows(fit: Fit, name: str) -> Iterator[tuple[str, str]]:
    values, errors = fit.values[name], fit.standard_errors[name]
    unknown = np.isinf(errors)
    summarised = unknown.sum() > _MOST_LISTED
    for at, value in np.ndenumerate(values):
        is_fixed_zero = errors[at] == 0 and value == 0
        if not (is_fixed_zero or (summarised and unknown[at])):
            label = f"{name}{' ' * name.endswith(']')}{list(at) or ''}".rstrip()
            yield label, f"{value:12.5g} ± {errors[at]:.2g}"
    if summarised:
        yield name, f"{unknown.sum()} of {values.size} entries are not determined"
