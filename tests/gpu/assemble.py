"""Assemble the kernels of `cases.py` with NVIDIA's ptxas, and print what the largest one needs.

`make test-ptx` runs this. It needs no GPU, but the wheels nvidia-cuda-nvcc-cu12 and
nvidia-cuda-runtime-cu12 on the path.
"""

import argparse
import os
import re
import subprocess
import tempfile
from pathlib import Path

import jax
from jax.extend.core import jaxprs_in_params

from gpu.cases import CASES
from gpu.stand_in import SOURCE
from soromox.native._primitive import fused_p
from soromox.native.cuda._kernel import THREADS, build, ptx_of

_TIME_LIMIT = 900  # seconds for one kernel


def nvidia_file(path):
    import nvidia

    return next(file for folder in nvidia.__path__ if (file := Path(folder, path)).exists())


def check_the_stand_in():
    """Its functions must have the signatures that NVIDIA's header declares."""
    header = nvidia_file("cuda_runtime/include/cuda.h")
    options = ["-fsyntax-only", "-Wall", "-Werror", f"-I{jax.ffi.include_dir()}"]
    subprocess.run(["cc", *options, "-include", header, SOURCE], check=True)
    pattern = r"\b(CU\w+) += (\d+)\b"
    ours, theirs = (set(re.findall(pattern, file.read_text())) for file in (SOURCE, header))
    assert ours <= theirs, ours - theirs


def kernels_in(jaxpr):
    for eqn in jaxpr.eqns:
        if eqn.primitive is fused_p:
            program = eqn.params["program"]
            yield build(program.jaxpr, eqn.params["batched"], program.shows_nan)
        for inner in jaxprs_in_params(eqn.params):
            yield from kernels_in(inner)


def assemble(kernel, architecture):
    """The cells of its row in the table."""
    ptx = ptx_of(kernel)
    assert ".extern" not in ptx, "The kernel calls a function that it does not hold."
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [nvidia_file("cuda_nvcc/bin/ptxas"), "-v", f"-arch={architecture}", "kernel.ptx"]
        start = os.times().children_user
        ran = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=_TIME_LIMIT
        )
    assert ran.returncode == 0 and "warning" not in ran.stderr, ran.stderr
    counts = ("registers", "bytes stack frame", "bytes spill stores", "bytes spill loads")
    registers, *sizes = (int(re.search(rf"(\d+) {what}", ran.stderr)[1]) for what in counts)
    kilobytes = [f"{size / 1e3:.1f}" for size in (*sizes, kernel.scratch / THREADS)]
    return [ptx.count("\n"), registers, *kilobytes, f"{os.times().children_user - start:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--architecture", default="sm_90", help="by default an H100's")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    check_the_stand_in()
    print(
        "| Case | Kernels | Lines of PTX | Registers | Local memory [kB] | Spill stores [kB] "
        "| Spill loads [kB] | Scratch [kB] | ptxas [s] |\n" + "|---" * 9 + "|"
    )
    for name in arguments.cases or CASES:
        f, argument = CASES[name]()
        kernels = set(kernels_in(jax.make_jaxpr(f)(argument).jaxpr))
        largest = max(assemble(kernel, arguments.architecture) for kernel in kernels)
        print("|", " | ".join(map(str, [f"`{name}`", len(kernels), *largest])), "|", flush=True)


if __name__ == "__main__":
    main()
