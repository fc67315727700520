"""Obstacles, contact, fluids and loads in a robot's file, and the command's use of them."""

from pathlib import Path

import fmpy
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_command import ROD, run  # noqa: F401
from test_saving import assert_same

import soromox
from soromox import presets
from soromox.environment import (
    Box,
    Contact,
    DistributedLoad,
    Fluid,
    Magnetic,
    Plane,
    PointLoad,
    Tube,
)
from soromox.systems import Site

ARM = 'family = "assembly"\n[[parts]]\nname = "arm"\npreset = "tendon_arm"\n'
EVERYTHING = """
[[obstacles]]
type = "plane"
normal = [0, 0, 1]
[[obstacles]]
type = "tube"
start = [0, 0, "1 cm"]
end = [0, 0, "2 cm"]
radius = "5 cm"
[[obstacles]]
type = "box"
half_extents = ["1 cm", "2 cm", "3 cm"]
rotation = "90 deg"
[contact]
friction = 0.3
self_contact = true
ignore = [["arm", "world"]]
creep_speed = "2 mm/s"
ends = "flat"
[fluid]
viscosity = "2 mPa*s"
velocity = ["1 cm/s", 0, 0]
[[loads]]
type = "point"
on = { part = "arm", s = "5 cm" }
force = [0, "3 mN", 0]
[[loads]]
type = "distributed"
moment = [1, 2, 3]
frame = "body"
[[loads]]
type = "magnetic"
field = [0, 0, "20 mT"]
magnetization = ["100 kA/m", 0, 0]
parts = ["arm"]
"""
SINKING = 0.02 * 0.02  # m. With the default stiffness, a body rests about 1 % of its radius deep.
WITH_TIP_LOAD = ROD.replace("poisson_ratio = 0.5", "shear_modulus = 3e7")
WITH_TIP_LOAD += '[[loads]]\ntype = "point"\nforce = [0, "-0.1 N"]\n'
BALL = """
family = "assembly"
[[parts]]
name = "ball"
on = { part = "world", position = [0, 0, "5 cm"] }
joint = { type = "prismatic", axis = "z" }
body = { mass = "20 g", shapes = [{ type = "sphere", radius = "2 cm" }] }
[[obstacles]]
type = "plane"
normal = [0, 0, 1]
"""


def everything():
    obstacles = [
        Plane([0, 0, 0], [0, 0, 1]),
        Tube([0, 0, 0.01], [0, 0, 0.02], 0.05),
        Box([0, 0, 0], [0.01, 0.02, 0.03], np.pi / 2),
    ]
    options = dict(self_contact=True, ignore=[("arm", "world")], creep_speed=0.002, ends="flat")
    return (
        Contact(obstacles, friction=0.3, **options),
        Fluid(viscosity=0.002, velocity=[0.01, 0, 0]),
        PointLoad(Site("arm", 0.05), [0, 0.003, 0], [0, 0, 0]),
        DistributedLoad([1, 2, 3, 0, 0, 0], frame="body"),
        Magnetic([0, 0, 0.02], [1e5, 0, 0], parts=["arm"]),
    )


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "scene.toml").write_text(text)
        return soromox.load_surroundings(tmp_path / "scene.toml")

    return read


def test_the_short_form_gives_the_loads_that_code_would(read):
    assert_same(read(ARM + EVERYTHING), everything())
    assert read(ARM) == ()
    assert_same(read(ARM + "[fluid]"), (Fluid(),))


@pytest.mark.parametrize("name", ["scene.toml", "scene.npz"])
def test_saved_loads_come_back_exactly(tmp_path, name):
    (tmp_path / "arm.toml").write_text(ARM)
    robot, loads = soromox.load(tmp_path / "arm.toml"), everything()
    loads += (
        Contact(Plane([0, 0, 0], [1, 2, 3])),
        Magnetic([0, 0, 1], dipoles=[(Site("arm"), [1, 0, 0])]),
    )
    soromox.save(tmp_path / name, robot, loads=loads)
    assert_same(soromox.load(tmp_path / name), robot)
    assert_same(soromox.load_surroundings(tmp_path / name), loads)


@pytest.mark.parametrize(
    "load",
    [
        lambda: Contact(Plane(lambda t: jnp.array([0, 0, t]), [0, 0, 1])),
        lambda: Contact(lambda x: x[2]),
        lambda: lambda robot, t, q, qd: -qd,
    ],
)
def test_a_load_that_holds_code_is_refused_by_name(tmp_path, load):
    with pytest.raises(TypeError, match=r"`loads\.0.* user-defined"):
        soromox.save(tmp_path / "arm.toml", presets.tendon_arm(), loads=load())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[obstacle]]", "at 'obstacle'.* Did you mean 'obstacles'"),
        ('[[obstacles]]\ntype = "plain"', r"at 'obstacles\[0\].type'.* 'plane'"),
        ("[contact]\nfrcition = 1", "at 'contact.frcition'.* 'friction'"),
        ("[contact]\nfriction = -1", "at 'contact'.*`friction`"),
        ('[contact]\nignore = [["arm", "leg"]]', "at 'contact'.*leg"),
        ('[fluid]\nviscosity = "1 Pa"', "at 'fluid.viscosity'.* does not convert"),
        ('[[loads]]\ntype = "point"\non = "arm"', "give 'force', 'moment' or both"),
        ('[[loads]]\ntype = "point"\non = "arm"\nforce = [1, 2]', "a list of 3 numbers"),
        ('[[loads]]\ntype = "distributed"\nforce = [0, 0, "1 N"]', "does not convert to N/m"),
        ('[[loads]]\nclass = "Fluid"\nvelocity = ["1 m", 0, 0]', "does not convert to m/s"),
        ('[[loads]]\nclass = "NeoHookean"', r"at 'loads\[0\]'.* must hold loads"),
    ],
)
def test_a_mistake_names_its_key(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(ARM + text)


def test_the_surroundings_of_a_part_are_left_out_with_a_warning(read, tmp_path):
    (tmp_path / "part.toml").write_text(ARM + "[fluid]")
    with pytest.warns(UserWarning, match="part.toml' serves as a part"):
        assert read('family = "assembly"\n[[parts]]\nname = "a"\nfile = "part.toml"') == ()


def test_the_command_lands_a_ball_on_the_floor_of_its_file(run):  # noqa: F811
    Path("ball.toml").write_text(BALL)
    run("new copy.toml --from ball.toml")
    run("simulate copy.toml --time 0.5 --out run.csv")
    fall = -np.genfromtxt("run.csv", delimiter=",", names=True)["q_0"][-1]
    assert 0 < fall - 0.03 < SINKING


@pytest.mark.thorough
def test_an_exported_ball_lands_on_that_floor_too(run):  # noqa: F811
    Path("ball.toml").write_text(BALL)
    assert "Contact with 1 obstacle but not itself" in run("info ball.toml")
    run("export ball.toml --to fmu --out ball.fmu")
    assert 0 < 0.02 - fmpy.simulate_fmu("ball.fmu", stop_time=0.5)["tip_z"][-1] < SINKING


@pytest.mark.thorough
def test_a_fit_counts_the_load_of_its_file_and_saves_it_again(run):  # noqa: F811
    Path("true.toml").write_text(WITH_TIP_LOAD)
    Path("guess.toml").write_text(WITH_TIP_LOAD.replace("100 MPa", "70 MPa"))
    run("simulate true.toml --input 0,0 --time 0.3 --out run.csv")
    fit = "fit guess.toml run.csv --marker tip=tip --shared young_modulus --out fitted.toml"
    assert "away from the obstacles and loads" in run(fit + " --align", 1)
    run(fit)
    assert_allclose(soromox.load("fitted.toml").get("young_modulus"), 1e8, rtol=2e-3)
    assert_same(*map(soromox.load_surroundings, ("fitted.toml", "true.toml")))
