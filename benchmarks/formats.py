"""How tables, numbers and the machine are written in the reports."""

import os
import platform
import re
import sys
from collections.abc import Iterable
from pathlib import Path

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def table(header: str, rows: Iterable[list[str]]) -> str:
    lines = [" | ".join(row) for row in rows]
    rule = " | ".join(["---"] + ["--:"] * header.count("|"))
    return "\n".join(f"| {line} |" for line in [header, rule, *lines]) if lines else ""


def number(x: float) -> str:
    return f"{x:,.0f}" if x >= 99.5 else f"{x:.3g}"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{number(scale * seconds)} {unit}"


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", info)
    vectors = next((flag for flag in ("avx512f", "avx2") if flag in info), platform.machine())
    processor = name[1] if name else platform.processor()
    return f"{processor} ({vectors}), {CORES} cores, {platform.system()}"
