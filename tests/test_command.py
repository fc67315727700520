"""The `soromox` command."""

import os
import stat
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import fmpy
import imageio_ffmpeg
import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_saving import assert_same

import soromox
from soromox import analysis, presets
from soromox._command import main
from soromox._command._fit_plot import plot_beside
from soromox._command._simulate import _input_table
from soromox._command._view import Watcher
from soromox.analysis import read_recording
from soromox.geometry.rotations import rotation_vector_to_matrix

# As one segment of constant curvature, this rod sags by ρ g L⁴ / (3 E r²).
ROD = """\
family = "planar_pcs"
mounting = "horizontal"
[[segments]]
length = "20 cm"
radius = "1 cm"
young_modulus = "100 MPa"
poisson_ratio = 0.5
density = 1000
damping = 1e5
[[tendons]]
count = 2
offset = "8 mm"
labels = ["=left\\u001b[2J", "right"]
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("rod.toml").write_text(ROD)

    def run(line, status=0):
        with pytest.raises(SystemExit) as end:
            main(line.split())
        printed = capsys.readouterr()
        assert end.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


@pytest.mark.subprocess
def test_help_needs_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "soromox", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "simulate" in result.stdout and "numpy" not in result.stderr


def test_new_writes_a_robot_and_overwrites_nothing(run):
    run("new arm.toml")
    assert soromox.load("arm.toml").num_actuators == 3
    # Each line that is there to be uncommented works.
    lines = Path("arm.toml").read_text().splitlines()[2:]
    Path("all.toml").write_text("\n".join(line.removeprefix("# ") for line in lines))
    assert soromox.load("all.toml").masses[0].mass == 0.02
    run("new hsa.toml --from planar_hsa:epu_control")
    assert_same(soromox.load("hsa.toml"), presets.planar_hsa("epu_control"))
    assert "exists already" in run("new rod.toml", 1) and Path("rod.toml").read_text() == ROD


@pytest.mark.parametrize(
    "line, status, message",
    [
        ("info tendonarm", 1, "Did you mean 'tendon_arm'"),
        ("info lost.toml", 1, "no file"),
        ("infos rod.toml", 2, "No such command"),
        ("simulate rod.toml --input 1,2,3", 1, "3 values, and the robot has 2"),
        ("simulate rod.toml --input 1mm,2", 1, "does not convert to N"),
        ("simulate rod.toml --input lost.csv", 1, "No such file or directory: 'lost.csv'"),
        ("simulate rod.toml --time -1", 2, "--time"),
        ("simulate rod.toml --video a.txt", 1, ".mp4"),
        ("fit rod.toml run.csv --out a.toml", 2, "--parameter"),
        ("export rod.toml --to rust --out a", 2, "--to"),
    ],
)
def test_an_error_is_one_line(run, line, status, message):
    error = run(line, status)
    assert error.startswith("Error: ") and message in error and error.count("\n") == 1


@pytest.mark.parametrize(
    "line",
    [
        "simulate rod.toml --out ./rod.toml",
        "simulate rod.toml --out link.toml",
        "simulate all.toml --out part.toml",
        "simulate rod.toml --input u.csv --out u.csv",
        "simulate rod.toml --out a.gif --video a.gif",
        "fit rod.toml u.csv --shared damping --out rod.toml",
        "fit rod.toml u.csv --shared damping --out a.toml --plot u.csv",
        "fit rod.toml u.csv --shared damping --out a.toml --plot a.toml",
        "export rod.toml --to fmu --out rod.toml",
    ],
)
def test_no_output_replaces_an_input_or_another_output(run, line):
    Path("u.csv").write_text("t,a,b\n0,1,2")
    Path("part.toml").write_text(ROD.replace("planar_", ""))
    Path("all.toml").write_text('family = "assembly"\n[[parts]]\nname = "a"\nfile = "part.toml"')
    Path("link.toml").symlink_to("rod.toml")
    contents = lambda: {path: path.read_bytes() for path in Path().iterdir()}
    before = contents()
    assert "would replace" in run(line, 1) and contents() == before


@pytest.mark.parametrize(
    "table, message",
    [
        ("t,tendon_tension_1,tendon_tnesion_0\n0,1,2", "'tendon_tension_0'. Did you mean"),
        ("t,Tendon tension 1,Tendon tension 0\n0,1,2", "'tendon_tension_0'. Did you mean"),
        ("t,u_1,v_0\n0,1,2", "one for each of the robot's 2 inputs"),
        ("t,u_0 [kPa],u_1\n0,1,2", "'kPa' does not convert to N"),
        ("t,u_0_kPa,u_1\n0,1,2", "'kPa' does not convert to N"),
        ("t,a,b\n0,1,2\n1,,2", "line 3: the cell under 'a' is blank"),
        ("t,a,b\n1700000000000000000,1,2\n1700000000100000000,1,2", "may not be seconds"),
    ],
)
def test_a_table_of_inputs_that_could_be_misread_is_refused(run, table, message):
    Path("rod.toml").write_text(ROD.rpartition("labels")[0])
    Path("u.csv").write_text(table)
    assert message in run("simulate rod.toml --input u.csv", 1)


def test_fit_checks_the_units_of_its_inputs(run):
    Path("run.csv").write_text("t,x,y,a [N],b [mm]\n0,1,2,3,4")
    error = run("fit rod.toml run.csv --input a,b --shared damping --out a.toml", 1)
    assert "'mm' does not convert to N" in error


def test_a_table_of_inputs_goes_by_labels_and_units_and_counts_dates_from_the_first(run):
    Path("rod.toml").write_text(ROD.rpartition("labels")[0] + 'labels = ["top_m", "low_m"]')
    Path("u.csv").write_text("t,low_m [kN],top_m\n1700000000100,1,2\n1700000000300,3,4")
    t, u = _input_table(soromox.load("rod.toml"), "u.csv", "ms")
    assert t.tolist() == [0, 0.2] and u.tolist() == [[2, 1000], [4, 3000]]
    Path("u.csv").write_text("5,1,2\n,,\n6,3,4")
    t, u = _input_table(soromox.load("rod.toml"), "u.csv", None)
    assert t.tolist() == [5, 6] and u.tolist() == [[1, 2], [3, 4]]


def test_the_plot_of_a_fit_takes_a_name_that_is_free(run):
    assert plot_beside("a.toml") == "a.png" and plot_beside("a.png") == "a-2.png"
    Path("a.png").write_bytes(b"a photograph of the robot")
    assert plot_beside("a.toml") == "a-2.png"
    assert plot_beside(os.devnull) is None


def test_a_pipe_is_written_to_and_stays_a_pipe(run):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        run("simulate rod.toml --time 0.1 --out pipe")
        assert pipe.read().decode() == run("simulate rod.toml --time 0.1")
        soromox.save("pipe", robot := soromox.load("rod.toml"))
        Path("sent.npz").write_bytes(pipe.read())
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)
    assert_same(soromox.load("sent.npz"), robot)


def test_a_file_that_the_shell_has_opened_is_added_to(run):
    with open("log", "ab", buffering=0) as log:
        log.write(b"Earlier lines\n")
        run(f"simulate rod.toml --time 0.1 --out /dev/fd/{log.fileno()}")
    assert Path("log").read_text().startswith("Earlier lines\nt,tip_x")


@pytest.mark.slow
def test_info_gives_known_answers_and_suspects_units(run):
    text = run("info rod.toml")
    rows = {line[:13].strip(): line[13:] for line in text.splitlines()}
    assert (rows["Length"], rows["Mass"]) == ("200 mm", "62.83 g") and "Check" not in rows
    bending = 1000 * 9.81 * 0.2**4 / (3 * 1e8 * 0.01**2)
    assert_allclose(float(rows["Sag"].split()[0]), 1e3 * bending, rtol=0.02)
    assert "Hz" not in rows["Frequencies"] and "\x1b" not in text
    assert rows["Mesh error"].startswith("33 %")  # The rod itself sags by ρ g L⁴ / (2 E r²).
    Path("rod.toml").write_text(ROD.replace('"20 cm"', "200").replace("= 1000", "= 1.07"))
    text = run("info rod.toml")
    assert "length = 200 m is very large" in text and "g/cm³" in text


@pytest.mark.slow
def test_the_new_arm_is_accurate_and_info_prints_its_frequencies(run):
    run("new arm.toml")
    assert "2.54, 2.54, 13.3, 13.3 Hz\n" in run("info arm.toml")
    arm = soromox.load("arm.toml")
    assert all(analysis.discretization_error(arm, u) < 0.005 for u in ([2, 0.5, 0], [10, 10, 0]))


def test_simulate_warns_only_of_a_mesh_that_is_coarse(run, capsys):
    def warning(line):
        with pytest.raises(SystemExit), warnings.catch_warnings():
            warnings.simplefilter("always")
            main(line.split())
        return capsys.readouterr().err

    assert "off by 33 %" in warning("simulate rod.toml --time 0.1")
    # A tendon alone bends it evenly, which one segment does exactly.
    Path("rod.toml").write_text("gravity = [0, 0]\n" + ROD)
    assert not warning("simulate rod.toml --time 0.1 --input 20,0")


@pytest.mark.thorough
def test_simulate_writes_the_rollout_under_constant_or_tabled_inputs(run):
    run("simulate rod.toml --input 20,2N --time 0.1 --out run.csv")
    header, *rows = Path("run.csv").read_text().splitlines()
    assert header.startswith("t,tip_x,tip_y,tip_z,u_0,u_1,q_0") and len(rows) == 11
    robot, recording = soromox.load("rod.toml"), read_recording("run.csv", unit="m")
    assert header.endswith("total_energy") and recording.positions.shape[1] == 1  # only the tip
    q = robot.rollout_to(robot.rest_state(), np.array([20.0, 2.0]), t1=0.1).y[-1, :3]
    assert_allclose(recording.positions[-1, 0, :2], robot.forward_kinematics(q, 0.2)[1:], atol=1e-9)

    Path("u.csv").write_bytes(
        "\ufeffRamp\r\nTime [ms];A;B\r\n\r\n0;0;1,5\r\n100;20;1,5\r\n".encode()
    )
    Path("ramp.csv").write_text(run("simulate rod.toml --input u.csv --every 0.05"))
    assert_allclose(read_recording("ramp.csv", unit="m").u, [[0, 1.5], [10, 1.5], [20, 1.5]])


def test_simulate_keeps_the_pulses_of_a_table_however_few_rows_it_writes(run):
    Path("u.csv").write_text(
        "t,a,b\n0,0,0\n0.0931,0,0\n0.0931,50,0\n0.0932,50,0\n0.0932,0,0\n1,0,0"
    )
    line = "simulate rod.toml --input u.csv --time 0.1 --every"
    few, many = (np.array(run(f"{line} {dt}").split()[-1].split(","), float) for dt in (0.1, 1e-5))
    plain = np.array(run("simulate rod.toml --time 0.1").split()[-1].split(","), float)
    assert_allclose(few[2] - plain[2], many[2] - plain[2], rtol=0.01)
    assert abs(few[2] - plain[2]) > 1e-6


@pytest.mark.slow
def test_a_simulated_run_is_filmed_and_fitted_also_from_another_frame(run):
    run("simulate rod.toml --input 200,0 --time 0.3 --out run.csv --video run.mp4")
    assert imageio_ffmpeg.count_frames_and_secs("run.mp4")[0] == 11
    Path("guess.toml").write_text(ROD.replace("100 MPa", "120 MPa").replace("1e5", "2e5"))
    fit = "fit guess.toml run.csv --parameter young_modulus --shared damping --out fitted.toml"
    assert "RMSE" in run(fit) and Path("fitted.png").stat().st_size > 10_000
    assert plot_beside("fitted.toml") == "fitted.png"  # A second fit replaces its own plot.
    fitted = soromox.load("fitted.toml").params
    assert_allclose([*fitted.young_modulus, *fitted.material_damping_coefficient], [1e8, 1e5], 0.02)

    take = read_recording("run.csv", unit="m")
    seen = take.positions[:, 0] @ rotation_vector_to_matrix([0, 0, 2.0]) + np.array([1, 2, 0])
    np.savetxt("run.csv", np.column_stack([take.t, 1e3 * seen]), header="time end_x end_y end_z")
    assert "millimetres" in run(f"{fit} --input 200,0", 1)
    run(f"{fit} --input 200,0 --unit mm --align --start undeformed --marker end=20cm")
    assert_allclose(soromox.load("fitted.toml").params.young_modulus, 1e8, rtol=0.02)


@pytest.mark.slow
@pytest.mark.subprocess
def test_export_writes_c_and_an_fmu(run):
    run("export rod.toml --to c --out rod --dt 0.002")
    assert "#define ROD_DT 0.002" in Path("rod/rod_model.h").read_text()
    run("export rod.toml --to fmu --out rod.fmu")
    assert fmpy.simulate_fmu("rod.fmu", stop_time=0.1, start_values={"u[1]": 200})["tip_y"][-1] > 0


def test_the_view_reloads_an_included_file_and_outlives_a_mistake(run, capsys):
    part = ROD.replace("planar_", "")
    Path("rod.toml").write_text(part)
    Path("all.toml").write_text('family = "assembly"\n[[parts]]\nname = "a"\nfile = "rod.toml"')
    watcher, shown = Watcher("all.toml"), []
    viewer = SimpleNamespace(robot=watcher.read().robot, show_problems=lambda *_, **__: None)
    viewer.start_live_simulation = lambda **_: shown.append(viewer.robot.get("length").item())
    for text in (
        None,
        part.replace("length", "lenght"),
        None,
        part.replace("20 cm", "0.3 m"),
        None,
    ):
        if text:
            Path("rod.toml").write_text(text)
        watcher.reload_into(viewer)
    assert shown == [0.3] and capsys.readouterr().err.count("Did you mean 'length'") == 1
