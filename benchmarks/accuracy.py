"""Tip error against wall time for the falling rod, each model against its own converged motion."""

from pathlib import Path
from typing import NamedTuple

from .rollouts import rms_distance


class Code(NamedTuple):
    trials: str  # how the names of its cases start
    converged: str  # the case that holds its converged motion
    style: str  # a Matplotlib format


# Upstream's models are ours, so they converge to the same motion.
CODES = {
    "faster-soromox, GVS": Code("fall/gvs", "fall_converged/gvs8", "C0o-"),
    "faster-soromox, PCS": Code("fall/pcs", "fall_converged/pcs80", "C0s--"),
    "SoRoMoX, GVS": Code("fall_upstream/gvs", "fall_converged/gvs8", "C3o-"),
    "SoRoMoX, PCS": Code("fall_upstream/pcs", "fall_converged/pcs80", "C3s--"),
    "MuJoCo": Code("fall_mujoco/", "fall_mujoco/rod", "C1^-"),
    "PyElastica": Code("fall_pyelastica/", "fall_pyelastica/rod", "C2D-"),
}


def curves(ours: dict, peers: dict) -> dict[str, list[tuple[float, float]]]:
    """For each code, the (seconds, RMS error [m]) of the trials that no other beats in both."""
    cases = ours | peers
    fronts: dict[str, list[tuple[float, float]]] = {}
    for label, code in CODES.items():
        trials = [
            t for k, case in cases.items() if k.startswith(code.trials) for t in case["trials"]
        ]
        if trials and code.converged in cases:
            converged = cases[code.converged]["converged"]
            front = fronts[label] = []
            for trial in sorted(trials, key=lambda trial: trial["seconds"]):
                error = rms_distance(trial["result"], converged)
                if error < (front[-1][1] if front else float("inf")):
                    front.append((trial["seconds"], error))
    return fronts


def draw(fronts: dict[str, list[tuple[float, float]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for label, points in fronts.items():
        times, errors = [t for t, _ in points], [1e3 * error for _, error in points]
        axes.loglog(times, errors, CODES[label].style, label=label, markersize=5)
    axes.set(
        title="A 0.6 m silicone rod falls for 3 s (lower left is better)",
        xlabel="Wall time [s]",
        ylabel="RMS tip error from the converged motion [mm]",
    )
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
