"""A `Concentric` in files, in print, and under the command."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_command import run  # noqa: F401
from test_saving import assert_same

import soromox
from soromox import presets
from soromox._command._fit import _field
from soromox.analysis import static_equilibrium
from soromox.environment import Contact, PointLoad, Sphere
from soromox.systems import GVS, PCS, Concentric, PointMass, Site

WIRE = """\
[[rods]]
family = "gvs"
masses = [{ mass = "0.1 g", s = "39 cm" }]
[[rods.segments]]
length = "40 cm"
radius = ["0.3 mm", "0.2 mm"]
young_modulus = "60 GPa"
poisson_ratio = 0.3
density = 6450
reference_strain = [0, 0, "0.5 deg/mm", 1, 0, 0]
"""
SHEATH = """\
[[rods]]
[[rods.segments]]
length = "30 cm"
radius = "1 mm"
wall_thickness = "0.4 mm"
young_modulus = "1 GPa"
poisson_ratio = 0.4
density = 1200
damping = 1e6
"""
TENDONS = '[[rods.tendons]]\ncount = 2\noffset = "0.8 mm"\nfriction = 0.1\n'
HEAD = 'version = 3\nfamily = "concentric"\n'
PAIR = f"""{HEAD}\
resolution = 6
base_position = [0, 0, "5 cm"]
gravity = [0, -9.81, 0]
masses = [{{ mass = "1 g", on = "rod_1" }}, {{ mass = "2 g", s = "3 cm" }}]
{WIRE}{SHEATH}{TENDONS}
[[loads]]
type = "point"
on = {{ part = "rod_0", s = "2 cm" }}
force = [0, 0, "1 mN"]
[[loads]]
type = "point"
force = [0, "2 mN", 0]
[[loads]]
type = "distributed"
parts = ["rod_1"]
force = [0, 0, 0.01]
"""


@pytest.fixture
def read(tmp_path):
    def read(text, name="robot.toml"):
        (tmp_path / name).write_text(text)
        return soromox.load(tmp_path / name)

    return read


def test_the_short_form_gives_rods_payloads_and_loads_their_places(read, tmp_path):
    robot = read(PAIR)
    wire, sheath = robot.rods
    assert (type(wire), type(sheath), robot.resolution) == (GVS, PCS, 6)
    assert_allclose(robot.base_pose, [1, 0, 0, 0, 0, 0, 0.05])
    assert_allclose(robot.params.gravity, [0, -9.81, 0])
    assert_allclose(np.ravel(wire.params.reference_strain)[2], np.radians(500))
    assert_allclose([wire.masses[0].s, sheath.params.wall_thickness[0]], [0.39, 4e-4])
    units = [unit for x in robot.actuator_input_metadata for unit in x.units]
    assert units == ["rad", "m", "rad", "m", "N", "N"]
    assert (robot.masses[0].s.part, robot.masses[1].s) == ("rod_1", 0.03)
    on_wire, at_tip, _ = soromox.load_surroundings(tmp_path / "robot.toml")
    assert (on_wire.s.part, on_wire.s.s, at_tip.s) == ("rod_0", 0.02, 0.4)


@pytest.mark.parametrize("name", ["saved.toml", "saved.npz"])
def test_saving_keeps_all_of_it(read, tmp_path, name):
    robot = read(PAIR).with_masses(PointMass(Site("rod_0", 0.01, position=[0, 1e-3, 0]), 1e-4))
    loads = PointLoad(Site("rod_1"), [0.0, 1e-3, 0.0]), Contact(Sphere([0.1, 0, 0], 0.01))
    soromox.save(tmp_path / name, robot, loads=loads)
    assert_same(soromox.load(tmp_path / name), robot)
    assert_same(soromox.load_surroundings(tmp_path / name), loads)


def test_a_rod_may_come_from_another_file_that_is_mounted_otherwise(read):
    alone = SHEATH.replace("[[rods]]", 'family = "pcs"\ngravity = [1, 0, 0]').replace("rods.", "")
    read(alone, "sheath.toml")
    included = f'{WIRE}[[rods]]\nfile = "sheath.toml"'
    robot = read(f"{HEAD}gravity = [0, 0, 0]\n{included}")
    assert robot.rods[1].length == 0.3 and not np.any(robot.params.gravity)
    with pytest.raises(ValueError, match="robot.toml.*disagree on gravity"):
        read(HEAD + included)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD, "at least one [[rods]]"),
        (HEAD + SHEATH + WIRE, "`rods[0]` does not fit into `rods[1]`"),
        (f"{HEAD}resolution = 2\n{SHEATH}", "at 'resolution': it must be a whole number from 4"),
        (HEAD + SHEATH + TENDONS.replace("rods.", ""), "at 'tendons': there is no such key"),
        (HEAD + WIRE.replace("gvs", "pendulum"), "at 'rods[0].family'"),
        (HEAD + WIRE.replace('family = "gvs"', 'mounting = "hanging"'), "at 'rods[0].mounting'"),
        (HEAD + SHEATH.replace('"30 cm"', '"30 kg"'), "at 'rods[0].segments[0].length'"),
        (HEAD + '[[rods]]\npreset = "umarm"', "must be a PCS or a round GVS"),
        (PAIR.replace('part = "rod_0"', 'part = "wire"'), "the rods of this Concentric are"),
        (PAIR.replace('on = "rod_1"', 'on = "rod_1", s = 0'), "give 'on' or 's'"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(ValueError, match=f"robot.toml.*{re.escape(message)}"):
        read(text)


def test_printing_names_the_numbers_of_each_rod_as_get_does():
    robot = presets.steerable_catheter()
    assert repr(robot).startswith(f"Concentric: {robot.num_dofs} coordinates, 3 inputs")
    assert re.search(r"rod_0\.length +\[1\.2, 0\.06\] m", repr(robot))
    assert re.search(r"rod_0\.actuators\[0\] +ThreadlikeActuator", repr(robot))
    assert_allclose(robot.get("rod_0.length"), [1.2, 0.06])
    assert "rod_0.length" in repr(jax.tree.map(lambda x: np.stack([x, x]), robot))


def test_damping_stands_for_the_field_of_the_rod_that_is_named(read):
    robot = read(PAIR)
    assert _field(robot, "rod_0.damping[0]") == "rod_0.link.damping_coefficient[0]"
    assert _field(robot, "rod_1.damping") == "rod_1.material_damping_coefficient"


@pytest.mark.thorough
def test_info_describes_the_cantilever_that_is_exposed(run):  # noqa: F811
    Path("tube.toml").write_text(HEAD + SHEATH + '[[obstacles]]\ntype = "sphere"\nradius = 0.05')
    text = run("info tube.toml")
    number = lambda label: float(re.search(rf"{label} +([\d.]+)", text)[1])
    mass, EI = 1200 * np.pi * (1e-6 - 0.36e-6), 1e9 * np.pi / 4 * (1e-12 - 0.6**4 * 1e-12)
    assert "Exposed      100 mm" in text and "u_1: rod_0/exposed [m] from 0 to 0.3" in text
    assert_allclose(number("Mass"), 1e6 * 0.3 * mass, rtol=1e-3)  # [mg]
    assert_allclose(number("Sag"), 1e3 * mass * 9.81 * 0.1**4 / (8 * EI), rtol=1e-3)
    first = 1.8751**2 / (2 * np.pi) * np.sqrt(EI / mass) / 0.1**2
    assert_allclose(number("Frequencies"), first, rtol=5e-3)


@pytest.mark.slow
def test_simulate_starts_where_the_first_input_puts_the_rod(run):  # noqa: F811
    Path("tube.toml").write_text(f"{HEAD}gravity = [0, 0, 0]\n{SHEATH}")
    Path("feed.csv").write_text(
        "t,rod_0/turn [deg],rod_0/exposed [mm]\n0,0,20\n0.1,90,50\n0.3,90,50"
    )
    for option, first, last in [("--time 0.1", 0.1, 0.1), ("--input feed.csv", 0.02, 0.05)]:
        run(f"simulate tube.toml {option} --out run.csv")
        tip_x = np.loadtxt("run.csv", delimiter=",", skiprows=1)[:, 1]
        assert_allclose(tip_x[[0, -1]], [first, last], atol=1e-5)
    Path("feed.csv").write_text("t,u_0,u_1\n0,0,0\n1,0,0.4")
    for inputs in ("0,0.4", "feed.csv"):
        assert "must be between 0 and its length" in run(f"simulate tube.toml --input {inputs}", 1)


@pytest.mark.slow
def test_fit_finds_the_modulus_of_a_rod_from_its_sag(run):  # noqa: F811
    Path("tube.toml").write_text(HEAD + SHEATH)
    true = soromox.load("tube.toml").set({"young_modulus": [7e8]})
    us = np.array([[0.0, 0.1], [0.0, 0.15], [1.0, 0.2]])
    tips = [true.forward_kinematics(static_equilibrium(true, u).q, 0.3)[:3, 3] for u in us]
    header = "u_0,u_1,tip_x,tip_y,tip_z"
    np.savetxt("poses.csv", np.hstack([us, tips]), delimiter=",", header=header, comments="")
    marker = "--marker tip=rod_0:tip"
    run(f"fit tube.toml poses.csv --poses {marker} --shared rod_0.young_modulus --out fitted.toml")
    assert isinstance(fitted := soromox.load("fitted.toml"), Concentric)
    assert_allclose(fitted.get("young_modulus"), 7e8, rtol=1e-4)
