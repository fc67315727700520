"""A robot as a unit for co-simulation, by version 2.0 of the Functional Mock-up Interface."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
import zipfile
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

import jax
import numpy as np

from soromox._base.params import copy_with
from soromox._base.printing import with_unit
from soromox._base.warning import warn_user
from soromox._base.writing import replacing
from soromox.export._c import c_sources, discretized, from_template, identifier
from soromox.export._routines import routine_of, tip_in_space
from soromox.systems import SoftRobot, SystemState
from soromox.systems.interface import channel_names

__all__ = ["to_fmu"]

# The folder of a binary, its second folder on ARM, and its suffix.
_PLATFORMS = {
    "linux": ("linux64", "aarch64-linux", ".so"),
    "darwin": ("darwin64", "aarch64-darwin", ".dylib"),
    "win32": ("win64", "aarch64-windows", ".dll"),
}
_FLAGS = ("-std=c99", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC")


class _Variable(NamedTuple):
    name: str
    causality: str
    description: str
    start: float | None = None


def to_fmu(
    robot: SoftRobot,
    path: str | os.PathLike[str],
    *,
    dt: float,
    substeps: int | None = None,
    loads: Any = (),
) -> None:
    """Write an FMI 2.0 co-simulation unit, with its C sources and a binary for this platform.

    Its inputs are `u[i]`, its outputs `tip_x`, `tip_y`, `tip_z` and the state `y[i]`, and its
    parameters the first state `y0[i]`, where i counts from 1. It crosses each communication step
    in equal steps of at most `dt` [s]. The compiler is `cc`, or what the variable `CC` names;
    without one, this warns and leaves the binary out.
    """
    name = identifier(Path(path).stem)
    with jax.enable_x64(True):
        robot, model = discretized(robot, dt, substeps, loads)
        step = lambda t, y, u, dt: copy_with(model, dt=dt).step(SystemState(t, y), u).y
        routines = [
            routine_of(robot, "advance", "The state dt after t.", step, "y_next"),
            routine_of(
                robot, "tip_position", "In the world.", lambda q: tip_in_space(robot, q), "p"
            ),
        ]
        sources, variables = c_sources(name, robot, float(dt), routines), _variables(robot)
    digest = hashlib.sha256(repr((sources, variables)).encode()).digest()
    guid = str(uuid.UUID(bytes=digest[:16]))
    starts = ", ".join(repr(x.start) for x in variables if x.start is not None)
    sources[f"{name}_fmu.c"] = from_template(
        "fmu.c.in", name=name, NAME=name.upper(), guid=guid, starts=starts
    )
    files = {f"sources/{file}": text.encode("ascii") for file, text in sources.items()}
    files["modelDescription.xml"] = _model_description(name, guid, float(dt), variables)
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in (files | _binaries(name, sources)).items():
            archive.writestr(member, content)


def _variables(robot: SoftRobot) -> list[_Variable]:
    """In the order of their value references, which is how `fmu.c.in` lays them out.

    Arrays count from 1, since Simulink splits any other into single ports.
    """
    n, y0, u0 = robot.num_dofs, np.asarray(robot.rest_state().y), np.asarray(robot.rest_input())
    meanings = [f"{kind} {i + 1}" for kind in ("coordinate", "velocity") for i in range(n)]
    meanings += ["a state of an actuator or of the material"] * (len(y0) - 2 * n)
    labels = map(with_unit, *channel_names(robot))
    return [
        *(_Variable(f"u[{i + 1}]", "input", x, float(u0[i])) for i, x in enumerate(labels)),
        *(_Variable(f"y0[{i + 1}]", "parameter", x, float(y0[i])) for i, x in enumerate(meanings)),
        *(_Variable(f"tip_{axis}", "output", "in the world [m]") for axis in "xyz"),
        *(_Variable(f"y[{i + 1}]", "output", x) for i, x in enumerate(meanings)),
    ]


def _model_description(name: str, guid: str, dt: float, variables: list[_Variable]) -> bytes:
    root = ElementTree.Element("fmiModelDescription", fmiVersion="2.0", modelName=name, guid=guid)
    root.attrib.update(generationTool="faster-soromox", variableNamingConvention="structured")
    abilities = (
        "canHandleVariableCommunicationStepSize",
        "canNotUseMemoryManagementFunctions",
        "canGetAndSetFMUstate",
    )
    unit = SubElement(root, "CoSimulation", dict.fromkeys(abilities, "true"), modelIdentifier=name)
    sources = SubElement(unit, "SourceFiles")
    for part in ("fmu", "model"):
        SubElement(sources, "File", name=f"{name}_{part}.c")
    SubElement(root, "DefaultExperiment", startTime="0.0", stepSize=repr(dt))

    listed = SubElement(root, "ModelVariables")
    for reference, (label, causality, description, start) in enumerate(variables):
        # XML has no way to hold a control character.
        printable = "".join(c if c.isprintable() else " " for c in description)
        variable = SubElement(listed, "ScalarVariable", name=label, valueReference=str(reference))
        variability = "fixed" if causality == "parameter" else "continuous"
        variable.attrib.update(description=printable, causality=causality, variability=variability)
        SubElement(variable, "Real", {} if start is None else {"start": repr(start)})

    # No output follows an input at once, so a controller can close the loop without iterating.
    structure = SubElement(root, "ModelStructure")
    outputs, initial = SubElement(structure, "Outputs"), SubElement(structure, "InitialUnknowns")
    for index, entry in enumerate(variables, start=1):
        if entry.causality == "output":
            SubElement(outputs, "Unknown", index=str(index), dependencies="")
            SubElement(initial, "Unknown", index=str(index))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="UTF-8", xml_declaration=True)


def _binaries(name: str, sources: dict[str, str]) -> dict[str, bytes]:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        warn_user(
            f"There is no C compiler {compiler[0]!r}, so the FMU holds only its sources. Install "
            "one or name it in the variable CC, or let the importing tool compile them."
        )
        return {}
    usual_folder, arm_folder, suffix = _PLATFORMS.get(sys.platform, _PLATFORMS["linux"])
    # Some importers look for an ARM binary in the one folder, and some, as FMPy, in the other.
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    targets = [usual_folder, arm_folder] if is_arm else [usual_folder]
    header = {"fmi2Functions.h": from_template("fmi2Functions.h.in")}
    with tempfile.TemporaryDirectory() as folder:
        for file, text in (sources | header).items():
            Path(folder, file).write_text(text, encoding="ascii")
        binary, units = Path(folder, name + suffix), sorted(Path(folder).glob("*.c"))
        command = [*compiler, *_FLAGS, *map(str, units), "-o", str(binary), "-lm"]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise RuntimeError(f"{compiler[0]} could not compile the FMU: {result.stderr[-500:]}")
        return {f"binaries/{target}/{binary.name}": binary.read_bytes() for target in targets}
