"""Markdown tables from the two sides' measurements, each a dict keyed by WORKLOAD/ROBOT."""

from pathlib import Path

import numpy as np

from . import accuracy, loops, targets
from .formats import CORES, duration, machine, number, table
from .robots import HELD_OUT, LENGTH, ROBOTS
from .rollouts import TIP_ERROR, UpstreamSetting
from .rows import ROWS
from .statics import WORKSPACE
from .workloads import WORKLOADS

HEADLINE = "default"  # the workload that leads the table of ratios
# The codes' rods differ in shear and stretch, which move the tip by about this much [m].
SAG_BOUND = 0.02 * LENGTH


def write(
    rows: dict[str, targets.Row], ours: dict, peers: dict, plot: Path | None
) -> tuple[str, list[str]]:
    """The report and its faults, which are failures and disagreements.

    Without a `plot`, it has only the table of targets. No other table repeats a row of that one.
    """
    faults = [
        f"{case} failed with {measurement['failure']}."
        for side in (ours, peers)
        for case, measurement in side.items()
        if "failure" in measurement
    ]
    sides = {"ours": ours, "peers": peers}
    results = {f"{side}/{case}": x for side, own in sides.items() for case, x in own.items()}
    sections = [_machine(ours, peers), targets.write(rows, results)]
    ours, peers = ({k: v for k, v in side.items() if "failure" not in v} for side in (ours, peers))
    ratios = list(_ratios(ours, peers, faults))
    if plot is None:
        return "\n\n".join(sections), faults
    curves = accuracy.curves(ours, peers)
    if len(curves) == len(accuracy.CODES):
        accuracy.draw(curves, plot)
    sections += [
        table("Workload | Robot | Peer | Ours | Ratio | Deviation | Our tip error", ratios),
        table(
            "Robot | Upstream's best setting | Ours",
            _settings(ours, peers),
        ),
        table("Cost | Robot | Time | Against | Ratio", _costs(ours)),
        table("Quantity | Measured", _quantities(ours)),
        table(
            f"Call from Python | Median of {loops.CALLS:,} | Worst | Median processor time",
            _calls(ours),
        ),
        table(
            "Robot | Operations per evaluation | One robot, of one core's peak | Batch, of all",
            _efficiency(ours),
        ),
        table(
            "Falling rod | Time to 10 mm | To 3 mm | To 1 mm | Sag, from ours",
            _falls(curves, ours, peers, faults),
        ),
    ]
    return "\n\n".join(filter(None, sections)), faults


def _machine(ours: dict, peers: dict) -> str:
    lines = [f"- Machine: {machine()}, float64."]
    if "rate" in ours.get("peak/pcs2", {}):
        rate = number(ours["peak/pcs2"]["rate"] / 1e9)
        lines.append(f"- Peak: {rate} GFLOP/s on all cores, from a large matrix product.")
    for label, side in (("Ours", ours), ("Peers", peers)):
        lines += [f"- {label}: {text}." for text in sorted({m["versions"] for m in side.values()})]
    return "\n".join(lines)


def _ratios(ours: dict, peers: dict, faults: list[str]):
    for name in sorted(WORKLOADS, key=lambda name: name != HEADLINE):
        workload = WORKLOADS[name]
        title = workload.title
        for robot in workload.robots if title else ():
            our = ours.get(f"{name}/{robot}")
            peer = peers.get(f"{workload.baseline or name}/{robot}")
            if our and not our.get("error", 0.0) <= TIP_ERROR:
                faults.append(f"{name}/{robot}: our tip is off by {our['error']:.2g} m.")
            if not (our and peer):
                continue
            deviation = workload.deviation(peer["result"], our["result"])
            agree = deviation <= workload.bound
            if not agree:
                faults.append(f"{name}/{robot}: the sides differ by {deviation:.2g}.")
            if f"{name}/{robot}" in ROWS:
                continue
            yield [
                title,
                robot,
                *_comparison(peer["seconds"], our["seconds"]),
                f"{deviation:.0e}" if agree else f"**{deviation:.0e} (the sides disagree)**",
                f"{1e3 * our['error']:.2g} mm" if "error" in our else "",
            ]
            title = ""


def _comparison(seconds: float, reference: float) -> list[str]:
    return [duration(seconds), duration(reference), f"{number(seconds / reference)}×"]


def _settings(ours: dict, peers: dict):
    for robot in ROBOTS | HELD_OUT:
        if (our := ours.get(f"rollout/{robot}")) and (peer := peers.get(f"rollout/{robot}")):
            knob, value = our["setting"]
            upstream = UpstreamSetting(*peer["setting"]).describe()
            yield [robot, upstream, f"`{knob}={value:.3g}`"]


def _costs(ours: dict):
    for name, workload in WORKLOADS.items():
        title = workload.cost
        for robot in workload.robots if title else ():
            if (cost := ours.get(f"{name}/{robot}")) and f"{name}/{robot}" not in ROWS:
                yield [title, robot, *_comparison(cost["seconds"], cost["reference"])]
                title = ""
    for name, key, label in (
        ("rollout", "seconds", "Rollout at the best setting"),
        ("one", "compile", "Compiling forward dynamics"),
        ("start", "seconds", "Process start to first trajectory"),
    ):
        small, large = (ours.get(f"{name}/{robot}") for robot in ("pcs2", "pcs20"))
        if small and large:
            yield [f"{label}, against 2 segments", "pcs20", *_comparison(large[key], small[key])]
    if hands := ours.get("fingers/hand"):
        yield [
            "Compiling the rollout of 30 fingers, against 3",
            "hand",
            *_comparison(*hands["compiles"]),
        ]
    if solve := ours.get("equilibrium/pcs2"):
        title = "Static solve from straight, against a time step"
        yield [title, "pcs2", *_comparison(solve["seconds"], solve["step"])]


def _quantities(ours: dict):
    if sweep := ours.get("workspace/pcs2"):
        yield [f"Workspace of {WORKSPACE:,} equilibria", duration(sweep["seconds"])]
    if mesh := ours.get("mesh_field/torus"):
        text = f"{duration(mesh['seconds'])}, {mesh['bytes'] / 1e9:.2f} GB"
        yield ["Building the field of a torus with a million faces", text]
    if sizes := ours.get("loop_memory/pcs2", {}).get("memory"):
        span = f"{loops.LONG_RUN // 100:,} and {loops.LONG_RUN:,} steps of a task"
        yield [f"Memory after {span}", " and ".join(f"{x / 1e6:.1f} MB" for x in sizes)]


def _calls(ours: dict):
    titles = f"A step of {loops.MEMBERS} members of `Reach-v0`", "The bare batched `model.step`"
    for title, call in zip(titles, ours.get("loop_vector/pcs2", {}).get("calls", ()), strict=False):
        yield [title, *(duration(call[key]) for key in ("seconds", "worst", "processor"))]


def _efficiency(ours: dict):
    peak = ours.get("peak/pcs2")
    for robot in ROBOTS:
        if one := ours.get(f"one/{robot}"):
            row = [robot, f"{one['operations']:,}"]
            for measurement, share in ((one, 1 / CORES), (ours.get(f"batch/{robot}"), 1)):
                rate = one["operations"] / measurement["seconds"] if measurement else None
                text = f"{number(rate / 1e9)} GFLOP/s" if rate else ""
                row.append(
                    f"{text}, {rate / (share * peak['rate']):.0%}" if rate and peak else text
                )
            yield row


def _falls(curves: dict, ours: dict, peers: dict, faults: list[str]):
    our_sag = ours.get("fall_converged/pcs80", {}).get("sag")
    if not all(any(case.startswith("fall") for case in side) for side in (ours, peers)):
        return
    for label, points in curves.items():
        row = [label]
        for level in (1e-2, 3e-3, 1e-3):
            times = [seconds for seconds, error in points if error <= level]
            row.append(duration(min(times)) if times else "not reached")
        sag = peers.get(accuracy.CODES[label].converged, {}).get("sag")
        distance = np.linalg.norm(np.subtract(sag, our_sag)) if sag and our_sag else None
        if distance is not None and not distance <= SAG_BOUND:
            faults.append(f"{label}: the static sag differs from ours by {distance:.2g} m.")
        yield [*row, "" if distance is None else f"{1e3 * distance:.1f} mm"]
