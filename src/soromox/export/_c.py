"""A robot as a small C library: one source, one header and a CMake file."""

import contextlib
import math
import os
import re
import string
import textwrap
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
from jaxtyping import PyTree

from soromox._base import checks
from soromox._base.warning import warn_user
from soromox._base.writing import replacing
from soromox.export._routines import Routine, in_double, robot_routines, user_routines
from soromox.native.c.interface import c_function
from soromox.native.interface import Unsupported
from soromox.systems import DiscreteModel, SoftRobot
from soromox.systems.interface import channel_names

__all__ = ["c_sources", "discretized", "from_template", "identifier", "to_c"]

_SIGNATURE = b"written by faster-soromox"  # in the first line of each source and header


def to_c(
    robot: SoftRobot,
    folder: str | os.PathLike[str],
    *,
    dt: float,
    substeps: int | None = None,
    loads: Any = (),
    functions: Mapping[str, Callable | tuple[Callable, Any]] | None = None,
) -> None:
    """Write the robot's model as C99 that needs only libm and has no static state.

    In a folder named `arm`, the files are `arm_model.c`, `arm_model.h` and `CMakeLists.txt`, and
    the functions are `arm_step` and so on. All parameters are constants, in double precision.
    Only the source and the header of an earlier export are replaced.

    Args:
        dt: The time [s] by which `step` advances, as in `robot.discretize`.
        substeps: The solver's steps within that time; by default as many as it needs.
        functions: Further JAX functions, by their names. Each is a pair of a function and a tuple
            with an example of each argument. A function alone will do if its arguments are called
            `t`, `s`, `q`, `qd`, `y`, `u` or `state`.
    """
    folder = Path(folder)
    name = identifier(folder.resolve().name)
    for suffix in (".c", ".h"):
        _check_replaceable(folder / f"{name}_model{suffix}")
    with jax.enable_x64(True):
        robot, model = discretized(robot, dt, substeps, loads)
        own, added = robot_routines(model, robot), list(user_routines(robot, functions))
        taken = {"input_labels", "input_units", *(routine.name for routine in own)}
        taken.update(f"{routine.name}_using" for routine in (*own, *added))
        if clashes := taken.intersection(routine.name for routine in added):
            raise ValueError(f"`functions` cannot have the name {min(clashes)!r}; it is taken.")
        files = c_sources(name, robot, float(dt), [*own, *added])
    build_file, recipe = folder / "CMakeLists.txt", from_template("CMakeLists.txt.in", name=name)
    if not os.path.lexists(build_file):
        files[build_file.name] = recipe
    elif not build_file.is_file() or build_file.read_text("ascii", "replace") != recipe:
        warn_user(
            f"'{build_file}' is not the one that this export writes, and is left as it is. See "
            f"that it builds {name}_model.c, or export to a folder of its own."
        )
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as drafts:  # No file is replaced before all are written.
        for file_name, text in files.items():
            draft = drafts.enter_context(replacing(folder / file_name))
            draft.write(text.encode("ascii"))
            draft.flush()


def _check_replaceable(path: Path) -> None:
    is_ours = path.is_file() and _SIGNATURE in path.read_bytes().partition(b"\n")[0].lower()
    if os.path.lexists(path) and not is_ours:
        raise FileExistsError(
            f"'{path}' is not from an earlier export, and is left as it is. Move it, or export to "
            "another folder."
        )


def discretized(
    robot: SoftRobot, dt: float, substeps: int | None, loads: Any
) -> tuple[SoftRobot, DiscreteModel]:
    """The checked robot in double precision, and its model in discrete time."""
    checks.check_type("robot", robot, SoftRobot)
    if checks.is_traced(robot, dt, loads):
        raise TypeError("`robot` is traced. Export it outside `jit`, `vmap` and `grad`.")
    robot = in_double(robot)
    return robot, robot.discretize(dt, substeps=substeps, loads=in_double(loads))


def identifier(text: str) -> str:
    """A name for C, as near to the text as its rules allow."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:40]
    return name if name[:1].isalpha() else f"robot_{name}".rstrip("_")


def from_template(template: str, **values: Any) -> str:
    text = (resources.files(__package__) / template).read_text(encoding="ascii")
    return _Template(text).substitute(values)


class _Template(string.Template):
    delimiter = "@"  # CMake has its own use for the dollar sign.


def c_sources(
    name: str, robot: SoftRobot, dt: float, routines: Sequence[Routine]
) -> dict[str, str]:
    """The header and the source, by their file names."""
    translated = [_translated(name, routine) for routine in routines]
    work_bytes = max(x.work_bytes for x in translated)
    header = from_template(
        "model.h.in",
        name=name,
        NAME=name.upper(),
        num_dofs=robot.num_dofs,
        state_size=robot.state_size,
        num_inputs=robot.num_actuators,
        dt=repr(dt),
        work_bytes=work_bytes,
        declarations="\n\n".join(x.declarations for x in translated),
    )
    labels, units = ("".join(f"{_string(x)}, " for x in texts) for texts in channel_names(robot))
    definitions = "\n\n".join(x.definitions for x in translated)
    source = from_template(
        "model.c.in", name=name, labels=labels, units=units, definitions=definitions
    )
    return {f"{name}_model.h": header, f"{name}_model.c": source}


class _Translated(NamedTuple):
    """A routine in C, in both forms: the plain one, and that which is given its work memory."""

    declarations: str
    definitions: str
    work_bytes: int


def _translated(prefix: str, routine: Routine) -> _Translated:
    # Numbers among the examples become arguments. Whatever else they hold is fixed.
    numbers, fixed = eqx.partition(list(routine.arguments.values()), eqx.is_array_like)
    call = lambda numbers: routine.function(*eqx.combine(numbers, fixed))
    with jax.default_matmul_precision("highest"):
        jaxpr, shapes = jax.make_jaxpr(call, return_shape=True)(numbers)
    if routine.results is None:
        pairs = zip(routine.arguments, numbers, strict=True)
        arguments = [x for name, tree in pairs for x in _leaf_names(f"in_{name}", tree)]
        results = _leaf_names("out", shapes)
    else:
        arguments, results = list(routine.arguments), list(routine.results)
    try:
        function = c_function(jaxpr, arguments, results)
    except Unsupported as error:
        raise ValueError(
            f"`{routine.name}` cannot be written in C, because {error}. Code that calls back to "
            "Python cannot be exported; in rollouts and solves, pass `throw=False`."
        ) from None

    named = zip([*arguments, *results], [*jaxpr.in_avals, *jaxpr.out_avals], strict=True)
    sizes = [f"{x} is {' by '.join(map(str, aval.shape))}." for x, aval in named if aval.ndim > 1]
    memory = f"Its arrays take {math.ceil(function.stack / 1000)} kB of stack"
    memory += f" and {math.ceil(function.work / 1000)} kB of work memory." if function.work else "."
    text = " ".join([routine.summary, *sizes, memory])
    comment = textwrap.fill(f"/* {text} */", 100, subsequent_indent="   ")

    name, passed = f"{prefix}_{routine.name}", [*arguments, *results]
    plain = f"int {name}({', '.join(function.parameters) or 'void'})"
    using = f"int {name}_using({', '.join(['void *work', *function.parameters])})"
    # One form holds the body, and the other calls it.
    if function.work:
        bodies = {
            using: function.body,
            plain: f"  void *work = malloc({function.work});\n"
            f"  const int status = work ? {name}_using({', '.join(['work', *passed])}) : 2;\n"
            "  free(work);\n  return status;",
        }
    else:
        bodies = {
            plain: function.body,
            using: f"  (void)work;\n  return {name}({', '.join(passed)});",
        }
    definitions = "\n\n".join(f"{head} {{\n{body}\n}}" for head, body in bodies.items())
    return _Translated(f"{comment}\n{plain};\n{using};", definitions, function.work)


def _leaf_names(stem: str, tree: PyTree) -> list[str]:
    """A name in C for each leaf: from its path, or from its number if two paths give one name."""
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]
    names = [identifier(f"{stem}_{path}") for path in paths]
    return names if len(set(names)) == len(names) else [f"{stem}_{k}" for k in range(len(names))]


def _string(text: str) -> str:
    """A literal of its UTF-8 bytes, in which nothing can end it or form a trigraph."""
    plain = set((string.ascii_letters + string.digits + " _-.").encode())
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode()) + '"'
