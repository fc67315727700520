"""Markdown tables from the two sides' measurements, each a dict keyed by WORKLOAD/ROBOT."""

import os
import platform
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from . import accuracy, contact
from .robots import LENGTH, ROBOTS
from .rollouts import UpstreamSetting
from .statics import WORKSPACE
from .workloads import MEMORY_BATCH, WORKLOADS

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
MEMORY_LIMIT = 1.5e9  # bytes
# The codes' rods differ in shear and stretch, which move the tip by about this much [m].
SAG_BOUND = 0.02 * LENGTH


def write(ours: dict, peers: dict, plot: Path) -> tuple[str, list[str]]:
    """The report and its faults, which are failures and disagreements. Missed goals are marked."""
    faults = [
        f"{case} failed with {measurement['failure']}."
        for side in (ours, peers)
        for case, measurement in side.items()
        if "failure" in measurement
    ]
    ours, peers = ({k: v for k, v in side.items() if "failure" not in v} for side in (ours, peers))
    curves = accuracy.curves(ours, peers)
    if len(curves) == len(accuracy.CODES):
        accuracy.draw(curves, plot)
    sections = [
        _machine(ours, peers),
        _table(
            "Workload | Robot | Peer | Ours | Ratio | Goal | Deviation",
            _ratios(ours, peers, faults),
        ),
        _table(
            "Robot | Upstream's best setting | Ours | Our tip error | With default arguments",
            _settings(ours, peers),
        ),
        _table("Limit | Measured | At most", _limits(ours)),
        _table(
            "Robot | Operations per evaluation | One robot, of one core's peak | Batch, of all",
            _efficiency(ours),
        ),
        _table(
            "Falling rod | Time to 10 mm | To 3 mm | To 1 mm | Sag, from ours",
            _falls(curves, ours, peers, faults),
        ),
        _table(
            "Tentacle wrapping a cylinder | Time for 3 s | Times real time | Goal | Tip error, RMS",
            _wraps(ours, peers),
        ),
    ]
    return "\n\n".join(filter(None, sections)), faults


def _table(header: str, rows: Iterable[list[str]]) -> str:
    lines = [" | ".join(row) for row in rows]
    rule = " | ".join(["---"] + ["--:"] * header.count("|"))
    return "\n".join(f"| {line} |" for line in [header, rule, *lines]) if lines else ""


def _number(x: float) -> str:
    return f"{x:,.0f}" if x >= 99.5 else f"{x:.3g}"


def _time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_number(scale * seconds)} {unit}"


def _marked(text: str, met: bool) -> str:
    return text if met else f"**{text} (miss)**"


def _machine(ours: dict, peers: dict) -> str:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", info)
    vectors = next((flag for flag in ("avx512f", "avx2") if flag in info), platform.machine())
    processor = f"{name[1] if name else platform.processor()} ({vectors}), {CORES} cores"
    lines = [f"- Machine: {processor}, {platform.system()}, float64."]
    if "peak/pcs2" in ours:
        rate = _number(ours["peak/pcs2"]["rate"] / 1e9)
        lines.append(f"- Peak: {rate} GFLOP/s on all cores, from a large matrix product.")
    for label, side in (("Ours", ours), ("Peers", peers)):
        lines += [f"- {label}: {text}." for text in sorted({m["versions"] for m in side.values()})]
    return "\n".join(lines)


def _ratios(ours: dict, peers: dict, faults: list[str]):
    for name, workload in WORKLOADS.items():
        title = workload.title
        for robot in workload.robots if title else ():
            our = ours.get(f"{name}/{robot}")
            peer = peers.get(f"{workload.baseline or name}/{robot}")
            if not (our or peer):
                continue
            row = [title, robot, *(_time(m["seconds"]) if m else "" for m in (peer, our))]
            title = ""
            if not (our and peer):
                yield [*row, "", "", ""]
                continue
            deviation = workload.deviation(peer["result"], our["result"])
            if not deviation <= workload.bound:
                faults.append(f"{name}/{robot}: the sides differ by {deviation:.2g}.")
            # The goals against upstream are for rods.
            goal = workload.goal if robot != "umarm" or len(workload.robots) == 1 else None
            ratio = peer["seconds"] / our["seconds"]
            yield [
                *row,
                _marked(f"{_number(ratio)}×", ratio >= (goal or 0)),
                f"{goal:g}×" if goal else "",
                _marked(f"{deviation:.0e}", deviation <= workload.bound),
            ]


def _settings(ours: dict, peers: dict):
    for robot in ROBOTS:
        if (our := ours.get(f"rollout/{robot}")) and (peer := peers.get(f"rollout/{robot}")):
            knob, value = our["setting"]
            upstream = UpstreamSetting(*peer["setting"]).describe()
            row = [robot, upstream, f"`{knob}={value:.3g}`", f"{1e3 * our['error']:.2g} mm"]
            plain = ours.get(f"default/{robot}")
            text = plain and f"{_time(plain['seconds'])}, {1e3 * plain['error']:.1g} mm"
            yield [*row, text or ""]


def _limits(ours: dict):
    for name, key, label, limit in (
        ("one", "seconds", "forward dynamics", 13),
        ("default", "seconds", "rollout with default arguments", 13),
        ("rollout", "seconds", "rollout at the best setting", 13),
        ("one", "compile", "compiling forward dynamics", 2),
        ("start", "seconds", "process start to first trajectory", 2),
    ):
        small, large = (ours.get(f"{name}/{robot}") for robot in ("pcs2", "pcs20"))
        if small and large:
            growth = large[key] / small[key]
            text = f"{_time(small[key])} to {_time(large[key])}: {_number(growth)}×"
            yield [f"2 to 20 segments, {label}", _marked(text, growth <= limit), f"{limit}×"]
    if solve := ours.get("equilibrium/pcs2"):
        steps = solve["seconds"] / solve["step"]
        text = _marked(f"{_time(solve['seconds'])}: {_number(steps)} time steps", steps <= 50)
        yield ["Static solve from straight, 2 segments", text, "50 time steps"]
    if sweep := ours.get("workspace/pcs2"):
        text = _marked(_time(sweep["seconds"]), sweep["seconds"] <= 10)
        yield [f"Workspace of {WORKSPACE:,} equilibria", text, "10 s"]
    for case, title in (
        ("memory_batch/pcs2", f"Peak memory, {MEMORY_BATCH:,} rollouts of 3 s"),
        ("memory_gradient/pcs2", "Peak memory, gradient of a 10 s rollout"),
    ):
        if case in ours:
            peak = ours[case]["bytes"]
            text = _marked(f"{peak / 1e9:.2f} GB", peak <= MEMORY_LIMIT)
            yield [title, text, f"{MEMORY_LIMIT / 1e9} GB"]


def _efficiency(ours: dict):
    peak = ours.get("peak/pcs2")
    for robot in ROBOTS:
        if one := ours.get(f"one/{robot}"):
            row = [robot, f"{one['operations']:,}"]
            for measurement, share in ((one, 1 / CORES), (ours.get(f"batch/{robot}"), 1)):
                rate = one["operations"] / measurement["seconds"] if measurement else None
                text = f"{_number(rate / 1e9)} GFLOP/s" if rate else ""
                row.append(
                    f"{text}, {rate / (share * peak['rate']):.0%}" if rate and peak else text
                )
            yield row


def _falls(curves: dict, ours: dict, peers: dict, faults: list[str]):
    our_sag = ours.get("fall_converged/pcs80", {}).get("sag")
    for label, points in curves.items():
        row = [label]
        for level in (1e-2, 3e-3, 1e-3):
            times = [seconds for seconds, error in points if error <= level]
            row.append(_time(min(times)) if times else "not reached")
        sag = peers.get(accuracy.CODES[label].converged, {}).get("sag")
        distance = np.linalg.norm(np.subtract(sag, our_sag)) if sag and our_sag else None
        if distance is not None and not distance <= SAG_BOUND:
            faults.append(f"{label}: the static sag differs from ours by {distance:.2g} m.")
        yield [*row, "" if distance is None else f"{1e3 * distance:.1f} mm"]


def _wraps(ours: dict, peers: dict):
    for side, goal in ((ours, contact.GOAL), (peers, 0)):
        for trial in side.get("wrap/tentacle", {}).get("trials", ()):
            pace = contact.DURATION / trial["seconds"]
            speed = _marked(f"{_number(pace)}×", pace >= goal), f"{goal}×" if goal else ""
            yield [
                trial["label"],
                _time(trial["seconds"]),
                *speed,
                f"{1e3 * trial['error']:.2g} mm",
            ]
