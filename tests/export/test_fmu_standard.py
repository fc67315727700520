"""What the FMI standard and its importers ask of an FMU."""

import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import fmpy
import pytest
import robots
from fmpy.build import build_platform_binary
from fmpy.fmi2 import FMU2Slave
from numpy.testing import assert_allclose

from soromox.export import to_fmu

pytestmark = [
    pytest.mark.subprocess,
    pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler"),
]

IMPORTER = """
#define FMI2_FUNCTION_PREFIX arm_
#include "fmi2Functions.h"
#include <stdio.h>

int main(int count, char **arguments) {
  const fmi2CallbackFunctions callbacks = {0};
  const fmi2ValueReference input = 0, tip_y = %d;
  fmi2Real torque = 0.5, found;
  fmi2Component unit =
      fmi2Instantiate("a", fmi2CoSimulation, arguments[count - 1], "", &callbacks, 0, 0);
  if (fmi2SetReal(unit, &input, 1, &torque) || fmi2DoStep(unit, 0, 0.1, 1)) return 1;
  fmi2GetReal(unit, &tip_y, 1, &found);
  printf("%%.17g", found);
}
"""


@pytest.fixture(scope="module")
def fmu(tmp_path_factory):
    path = tmp_path_factory.mktemp("fmu") / "arm.fmu"
    to_fmu(robots.pendulum(), path, dt=0.01)
    return path


@pytest.fixture
def folder(fmu, tmp_path):
    return Path(fmpy.extract(fmu, tmp_path / "arm"))


def tip_y_after_a_push(fmu):
    options = dict(stop_time=0.1, output_interval=0.1, start_values={"u[1]": 0.5})
    return fmpy.simulate_fmu(str(fmu), **options)["tip_y"][-1]


def test_the_sources_link_statically_under_the_prefix_of_the_standard(fmu, folder, tmp_path):
    # FMPy's copy of the standard's headers drops the prefix, so this puts it back.
    headers = shutil.copytree(Path(fmpy.__file__).parent / "c-code", tmp_path / "headers")
    text, dropped = (headers / "fmi2Functions.h").read_text(), "#define fmi2FullName(name) name"
    prefixed = """
        #define PASTE(a, b) a##b
        #define EXPANDED(a, b) PASTE(a, b)
        #define fmi2FullName(name) EXPANDED(FMI2_FUNCTION_PREFIX, name)"""
    assert dropped in text
    (headers / "fmi2Functions.h").write_text(text.replace(dropped, prefixed))

    described = fmpy.read_model_description(folder)
    tip_y = next(x.valueReference for x in described.modelVariables if x.name == "tip_y")
    (tmp_path / "main.c").write_text(IMPORTER % tip_y)
    sources, program = [tmp_path / "main.c", *folder.glob("sources/*.c")], tmp_path / "main"
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *strict, "-I", headers, *sources, "-o", program, "-lm"], check=True)
    printed = subprocess.run([program, described.guid], check=True, capture_output=True).stdout
    assert_allclose(float(printed), tip_y_after_a_push(fmu), rtol=1e-10)


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_fmpy_compiles_the_sources_into_a_binary_that_runs(fmu, folder):
    shutil.rmtree(folder / "binaries")
    build_platform_binary(folder)
    assert_allclose(tip_y_after_a_push(folder), tip_y_after_a_push(fmu), rtol=1e-10)


def test_arrays_count_from_one(fmu):
    names = [x.name for x in fmpy.read_model_description(fmu).modelVariables if "[" in x.name]
    sizes = {"u": 2, "y0": 4, "y": 4}
    assert names == [f"{name}[{i}]" for name, size in sizes.items() for i in range(1, size + 1)]


def test_a_step_past_the_stop_time_is_an_error_that_leaves_the_state(folder):
    described = fmpy.read_model_description(folder)
    everything = range(len(described.modelVariables))
    unit = FMU2Slave(guid=described.guid, unzipDirectory=folder, modelIdentifier="arm")
    unit.instantiate()
    unit.setupExperiment(stopTime=0.3)
    unit.setReal([0], [0.5])
    for t in (0.0, 0.1, 0.2):  # The last of these steps ends at 0.30000000000000004.
        unit.doStep(t, 0.1)
    before = unit.getReal(everything)
    with pytest.raises(Exception, match="fmi2DoStep"):
        unit.doStep(0.3, 1e-4)
    assert unit.getReal(everything) == before

    unit.reset()
    assert unit.fmi2DoStep(unit.component, 0.0, 1.0, True) == 0
    unit.freeInstance()


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's folders")
@pytest.mark.parametrize(
    "machine, folders", [("x86_64", {"linux64"}), ("aarch64", {"linux64", "aarch64-linux"})]
)
def test_a_binary_for_arm_lies_in_both_folders(tmp_path, monkeypatch, machine, folders):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    to_fmu(robots.pendulum(), tmp_path / "arm.fmu", dt=0.01)
    names = zipfile.ZipFile(tmp_path / "arm.fmu").namelist()
    assert {x for x in names if x.endswith(".so")} == {f"binaries/{x}/arm.so" for x in folders}
