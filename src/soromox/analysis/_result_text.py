"""What printing an equilibrium, a reach, modes or a fit shows."""

import collections
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from soromox._printing import concrete, counted, show, table

if TYPE_CHECKING:
    from soromox.analysis._fit import Fit
    from soromox.analysis._modes import VibrationModes

__all__ = ["fields_text", "fit_text", "modes_text", "undetermined"]

_MOST_MODES = 10
_MOST_LISTED = 4  # Of undetermined entries and their groups, more than this are only counted.


def fields_text(result: Any, **units: str) -> str:
    """The result's class, and each field that is named here with its unit."""
    rows = [(field, show(getattr(result, field), unit)) for field, unit in units.items()]
    return table(type(result).__name__, rows)


def modes_text(modes: "VibrationModes") -> str:
    columns: list[Any] = list(
        map(concrete, (modes.frequencies, modes.damping_ratios, modes.stable))
    )
    if any(x is None or x.ndim != 1 or x.shape != columns[0].shape for x in columns):
        return fields_text(modes, frequencies="Hz", damping_ratios="", shapes="", stable="")
    is_blocked = columns[0] == np.inf
    frequencies, ratios, stable = (column[~is_blocked] for column in columns)
    blocked = f", and {counted(is_blocked.sum(), 'blocked direction')}" if is_blocked.any() else ""
    lines = [
        f"VibrationModes: {counted(len(stable), 'mode')}{blocked}",
        "  mode  frequency [Hz]  damping ratio",
    ]
    for k in range(min(len(stable), _MOST_MODES)):
        remark = "" if stable[k] else "  unstable"
        lines.append(f"  {k:4}  {show(frequencies[k]):>14}  {show(ratios[k]):>13}{remark}")
    if len(rest := stable[_MOST_MODES:]):
        remark = "" if rest.all() else f", {np.sum(rest == 0)} of them unstable"
        lines.append(f"  and {len(rest)} more, up to {show(frequencies[-1], 'Hz')}{remark}")
    return "\n".join(lines)


def fit_text(fit: "Fit") -> str:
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


def _fitted_rows(fit: "Fit", name: str) -> Iterator[tuple[str, str]]:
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
