"""Exported C, compiled with warnings as errors and held against Python; and the FMU in FMPy."""

import ctypes
import re
import shutil
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import fmpy
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import robots
from assemblies import four_bar
from fmpy.fmi2 import FMU2Slave
from fmpy.validation import validate_fmu
from native.test_lists import VALUES, expected_rows, rows_through_branches
from numpy.testing import assert_allclose, assert_array_equal

from soromox import presets
from soromox.actuation import ArticulatedTendonActuator
from soromox.environment import Contact, Plane, PointLoad, Sphere
from soromox.export import to_c, to_fmu
from soromox.native.c import _c_emit
from soromox.native.c._c_emit import c_function
from soromox.systems import Pendulum, SystemState

pytestmark = [
    pytest.mark.subprocess,
    pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler"),
]

DT = 0.002
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
LABELS = ['"}; */ #error ??/\n\\ <a>&amp; ü', "%s @name\0"]


def compiled(source, level="-O0"):
    library = source.with_suffix(".so")
    subprocess.run(["cc", *STRICT, level, source, "-o", library, "-lm"], check=True)
    return ctypes.CDLL(str(library))


def call(function, arguments, like):
    """The results of a C function, in the shapes and types of those given."""
    results = [np.zeros(np.shape(x), np.asarray(x).dtype) for x in jax.tree.leaves(like)]
    given = [np.array(x, order="C") for x in jax.tree.leaves(arguments)]
    by_value = lambda x: np.ctypeslib.as_ctypes_type(x.dtype)(x.item())
    passed = [x.ctypes if x.ndim else by_value(x) for x in given]
    return function(*passed, *(x.ctypes for x in results)), results


def assert_matches(function, arguments, expected):
    status, results = call(function, arguments, expected)
    assert status == 0
    for result, value in zip(results, jax.tree.leaves(expected), strict=True):
        assert_allclose(result, value, rtol=0, atol=1e-10 * np.abs(value).max(initial=1e-3))


def assert_steps_alike(library, robot, y, u, loads=(), steps=30):
    run = robot.discretize(DT, loads=loads).rollout(SystemState(0.0, y), np.tile(u, (steps, 1)))
    assert np.isfinite(run.y).all()
    for t in run.t[:-1]:
        status, (y,) = call(library.arm_step, (t, y, u), y)
        assert status == 0
    assert_allclose(y, run.y[-1], rtol=0, atol=1e-10 * np.abs(run.y).max())
    return run


def labelled_pendulum():
    tendons = ArticulatedTendonActuator.from_routing([[0.02, 0], [-0.02, 0.015]], labels=LABELS)
    return Pendulum(robots.pendulum().params, actuators=tendons)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name == "planar_pcs" else pytest.mark.slow)
        for name in robots.ROBOTS_AND_ASSEMBLIES
    ],
)
def test_every_function_of_every_family_matches_python(name, tmp_path, request):
    robot, (q, qd, u) = robots.ROBOTS_AND_ASSEMBLIES[name](), robots.random_state(name)
    to_c(robot, tmp_path / "arm", dt=DT)
    # Some of the warnings come only from the optimiser.
    level = "-O2" if request.node.get_closest_marker("slow") else "-O0"
    c, y = compiled(tmp_path / "arm" / "arm_model.c", level), robot.pack_state(q, qd)
    assert_steps_alike(c, robot, y, u)
    assert_matches(c.arm_forward_dynamics, (0.0, y, u), robot.forward_dynamics(0.0, y, (u,)))
    methods = dict(dynamics_terms=(q, qd), actuation_force=(q, u, qd))
    methods |= dict.fromkeys(("elastic_force", "damping_matrix", "actuation_matrix"), (q,))
    for method, arguments in methods.items():
        assert_matches(c[f"arm_{method}"], arguments, getattr(robot, method)(*arguments))
    for method in ("forward_kinematics", "jacobian"):
        if name == "tree":
            assert_matches(c[f"arm_{method}"], q, getattr(robot, f"{method}_tips")(q))
        else:
            assert_matches(c[f"arm_{method}"], (q, 0.07), getattr(robot, method)(q, 0.07))


@pytest.mark.slow
def test_contact_and_loads_in_time_match_python(tmp_path):
    robot = robots.rod_a(2, actuators=robots.tendons((0.006, 0), last=1), gravity=[0, 0, -9.81])
    obstacles = Plane([0, 0, -0.015], [0, 0, 1]), Sphere([0.15, 0.035, 0], 0.02)
    contact = Contact(obstacles, friction=0.4, self_contact=True)
    loads = contact, PointLoad(0.2, lambda t: jnp.array([0, 0.1 * jnp.sin(30 * t), 0]))
    to_c(robot, tmp_path / "arm", dt=DT, loads=loads)
    c = compiled(tmp_path / "arm" / "arm_model.c", "-O2")
    run = assert_steps_alike(c, robot, np.zeros(24), np.array([3.0]), loads, steps=100)
    assert np.abs(contact.forces(robot, run.y[-1, :12]).forces).sum() > 0.1


@pytest.mark.slow
def test_a_loop_and_a_derivative_of_a_rollout_match_python(tmp_path):
    robot, us = four_bar(damping=0.01), np.full((4, 1), 0.05)
    model = robot.discretize(DT)
    slope = jax.grad(lambda us, y: model.rollout(SystemState(0.0, y), us).y[-1, 0])
    y = np.asarray(robot.rest_state().y)
    to_c(robot, tmp_path / "arm", dt=DT, functions={"slope": (slope, (us, y))})
    c = compiled(tmp_path / "arm" / "arm_model.c", "-O1")
    assert_steps_alike(c, robot, y, us[0])
    assert_matches(c.arm_slope, (us, y), slope(us, y))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_cmake_builds_it_into_a_cxx_program_even_from_single_precision(tmp_path):
    with jax.enable_x64(False):
        to_c(presets.tendon_arm(1), tmp_path / "arm", dt=0.01)
    (tmp_path / "main.cpp").write_text("""
        #include <cstdio>
        #include "arm_model.h"
        int main() {
          double y[ARM_STATE_SIZE], u[ARM_NUM_INPUTS], tip[3];
          arm_rest_state(y, u);
          for (int k = 0; k < 20; k++) if (arm_step(k * ARM_DT, y, u, y)) return 1;
          arm_tip_position(y, tip);
          std::printf("%.17g", tip[2]);
        }""")
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.16)
        project(user CXX)
        add_subdirectory(arm)
        add_executable(user main.cpp)
        target_link_libraries(user arm_model)""")
    for command in (["cmake", "-B", "build"], ["cmake", "--build", "build"], ["build/user"]):
        printed = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout
    arm = presets.tendon_arm(1)
    q = arm.discretize(0.01).rollout(arm.rest_state(), np.zeros((20, 3))).y[-1, :6]
    assert_allclose(float(printed), arm.forward_kinematics(q, 0.6)[2, 3], rtol=1e-6)


def test_own_functions_are_exported_and_labels_stay_text(tmp_path):
    robot, (q, qd, u) = labelled_pendulum(), robots.random_state("pendulum")
    state = SystemState(0.3, robot.pack_state(q, qd), u)
    control = lambda state: (state.t * robot.gravitational_force(state.y[:2]), None)
    update = lambda belief, z: {"P": jnp.linalg.inv(belief["P"] + jnp.outer(z, z))}
    examples = {"P": np.eye(2)}, q
    functions = {"control": control, "update": (update, examples)}
    to_c(robot, folder := tmp_path / "2 arms */ ü", dt=DT, functions=functions)
    name = "robot"  # Nothing of the folder's own name is left.
    assert {x.name for x in folder.iterdir()} == {
        "robot_model.c",
        "robot_model.h",
        "CMakeLists.txt",
    }
    assert not re.search(r"alloc|#error", (folder / "robot_model.c").read_text())
    c = compiled(folder / "robot_model.c", "-O1")
    assert_matches(c.robot_control, state, control(state))
    assert_matches(c.robot_update, examples, update(*examples))
    labels = (ctypes.c_char_p * 3).in_dll(c, f"{name}_input_labels")
    assert list(labels) == [LABELS[0].encode(), b"%s @name", None]
    assert call(c.robot_step, (0.0, state.y, u * np.nan), state.y)[0] == 1

    before = (folder / "robot_model.c").read_bytes()
    for functions, error, message in [
        ({"a b": control}, ValueError, "ASCII letters"),
        ({"step": control}, ValueError, "is taken"),
        ({"step_using": control}, ValueError, "is taken"),
        ({"f": lambda x: x}, TypeError, "argument `x`"),
        ({"f": lambda t: jax.pure_callback(abs, jnp.zeros(()), t)}, ValueError, "`f` cannot be"),
    ]:
        with pytest.raises(error, match=message):
            to_c(robot, folder, dt=DT, functions=functions)
    assert (folder / "robot_model.c").read_bytes() == before


@pytest.mark.thorough
def test_an_export_replaces_only_what_an_earlier_one_wrote(tmp_path):
    robot, folder = robots.pendulum(), tmp_path / "arm"
    folder.mkdir()
    (folder / "arm_model.h").write_text("/* My own model. */")
    with pytest.raises(FileExistsError, match="arm_model.h.*left as it is"):
        to_c(robot, folder, dt=DT)
    assert [x.read_text() for x in folder.iterdir()] == ["/* My own model. */"]

    (folder / "arm_model.h").unlink()
    to_c(robot, folder, dt=DT)
    edited = (folder / "CMakeLists.txt").read_text() + "add_executable(mine main.c)\n"
    (folder / "CMakeLists.txt").write_text(edited)
    with pytest.warns(UserWarning, match="CMakeLists.txt.*left as it is"):
        to_c(robot, folder, dt=0.5)
    assert (folder / "CMakeLists.txt").read_text() == edited
    assert "ARM_DT 0.5" in (folder / "arm_model.h").read_text()


def test_large_arrays_lie_in_memory_that_the_caller_owns(tmp_path):
    def spread(t):
        turn = lambda x, _: (jnp.sin(x[::-1] + t), None)
        return jax.lax.scan(turn, jnp.arange(50_000) * t, length=20)[0]

    to_c(robots.pendulum(), tmp_path / "arm", dt=DT, functions={"spread": spread})
    source = tmp_path / "arm" / "arm_model.c"
    assert not re.search(r"static (?!const)", source.read_text())
    size = int(re.search(r"ARM_WORK_BYTES (\d+)", source.with_suffix(".h").read_text())[1])
    c, times = compiled(source), [0.1, 0.2, 0.3, 0.4]
    expected = [np.asarray(spread(t)) for t in times]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_matches, [c.arm_spread] * 4, times, expected))
    # What the memory held before does not matter, and nothing is written past its end.
    work = np.full(size + 64, 0xFF, np.uint8)
    assert_matches(lambda *given: c.arm_spread_using(work.ctypes, *given), 0.1, expected[0])
    assert size >= 400_000 and (work[size:] == 0xFF).all()


def test_instances_of_an_fmu_on_threads_do_not_disturb_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr(_c_emit, "_MOST_STACK", 0)  # as for a robot with large arrays
    to_fmu(labelled_pendulum(), tmp_path / "arm.fmu", dt=DT)
    folder = fmpy.extract(tmp_path / "arm.fmu", tmp_path / "arm")
    described = fmpy.read_model_description(folder)

    def started(tension):
        unit = FMU2Slave(guid=described.guid, unzipDirectory=folder, modelIdentifier="arm")
        unit.instantiate()
        unit.setReal([0], [tension])
        return unit

    def run(unit):
        unit.doStep(0.0, 20.0)
        values = unit.getReal(range(len(described.modelVariables)))
        unit.fmi2FreeInstance(unit.component)
        return values

    in_turn = [run(started(tension)) for tension in (0.0, 5.0)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, [started(0.0), started(5.0)])) == in_turn
    assert in_turn[0][-4:] != in_turn[1][-4:]


def as_c(jaxpr, arguments, folder):
    """A compiled function of those arguments and then the results."""
    function = c_function(jaxpr, arguments, [f"out_{k}" for k in range(len(jaxpr.out_avals))])
    headers = "".join(f"#include <{name}.h>\n" for name in ("math", "stdint", "string"))
    signature = f"int f({', '.join(function.parameters)})"
    (folder / "f.c").write_text(f"{headers}{signature} {{\n{function.body}\n}}\n")
    return compiled(folder / "f.c", "-O2").f


def test_branches_in_a_loop_over_a_list_write_the_same_rows_in_c(tmp_path):
    f = as_c(jax.make_jaxpr(rows_through_branches)(VALUES[0]), ["x"], tmp_path)
    for x in VALUES:
        assert_matches(f, x, expected_rows(x))


def test_operations_mean_in_c_what_they_mean_in_jax(tmp_path):
    def f(x, n, k):
        small, single = n.astype(np.int8), x.astype(np.float32)
        unsigned = n.astype(np.uint32)
        swap = lambda pair: (pair[1], pair[0] + 1, pair[2] + 1)
        return (
            (jnp.maximum(x, 0), jnp.minimum(0, x), x.astype(np.int32), single * 2, jnp.isfinite(x)),
            (n * n + n, -n, n // 3, n % -1, n << n, n >> 33, small * small, abs(small), ~n),
            (unsigned >> 3, unsigned < 0, unsigned - 5, single.view(np.int32)[:2], n == n),
            (x[k], jnp.sort(x[:3]), jnp.sin(x[:3]), jnp.arctan2(x[:2], 2), x[:2] % 2, jnp.round(x)),
            jax.lax.while_loop(lambda pair: pair[2] < k, swap, (x[0], x[1], k * 0)),
            jax.lax.cond(k > 1, lambda: jnp.cumsum(jnp.arange(200) * x[0]), lambda: jnp.zeros(200)),
            jax.lax.scan(lambda c, v: (c / 2 + v, c), jnp.ones(100), x[:2], reverse=True),
        )

    x, n = np.array([-2.5, 3.25, 1e12, np.inf, np.nan]), np.int32([7, -9, 2**31 - 1, -(2**31), 0])
    in_c = as_c(jax.make_jaxpr(f)(x, n, np.int32(0)), ["x", "n", "k"], tmp_path)
    for k in np.int32([1, 3]):
        expected = jax.tree.leaves(jax.jit(f)(x, n, k))
        status, found = call(in_c, (x, n, k), expected)
        assert status == 1
        for result, value in zip(found, expected, strict=True):
            assert_allclose(result, value, rtol=1e-13)


def test_the_fmu_is_valid_and_simulates_like_python(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "cc -pedantic -Wall -Wextra -Werror")
    robot, path = labelled_pendulum(), str(tmp_path / "my arm.fmu")
    to_fmu(robot, path, dt=DT)
    assert validate_fmu(path) == []
    described = fmpy.read_model_description(path).modelVariables[0].description
    assert described == LABELS[0].replace("\n", " ") + " [N]"

    y0, u = np.array([0.3, 0, 0, 0]), np.array([5.0, 1.0])
    start = {"u[1]": u[0], "u[2]": u[1], "y0[1]": y0[0]}
    # The second interval is no multiple of the step, so it is crossed in two shorter ones.
    for interval, dt in [(5 * DT, DT), (1.5 * DT, 0.75 * DT)]:
        run = fmpy.simulate_fmu(
            path, stop_time=60 * dt, output_interval=interval, start_values=start
        )
        y = robot.discretize(dt).rollout(SystemState(0.0, y0), np.tile(u, (60, 1))).y[-1]
        assert_allclose([run[f"y[{i}]"][-1] for i in (1, 2, 3, 4)], y, atol=1e-10)
        tip = [*robot.forward_kinematics(y[:2], 0.5)[1:], 0]
        assert_allclose([run[f"tip_{axis}"][-1] for axis in "xyz"], tip, atol=1e-10)
    with pytest.raises(Exception, match="fmi2DoStep"):
        fmpy.simulate_fmu(path, stop_time=0.1, start_values={"u[1]": 1e300})

    before = (tmp_path / "my arm.fmu").read_bytes()
    monkeypatch.setenv("CC", "false")
    with pytest.raises(RuntimeError, match="could not compile"):
        to_fmu(robot, path, dt=DT)
    assert_array_equal((tmp_path / "my arm.fmu").read_bytes(), before)
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.warns(UserWarning, match="only its sources"):
        to_fmu(robot, path, dt=DT)
    assert validate_fmu(path) == []
    assert {name.split("/")[0] for name in zipfile.ZipFile(path).namelist()} == {
        "sources",
        "modelDescription.xml",
    }
