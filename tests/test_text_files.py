"""Robots as TOML."""

import re
import textwrap
from pathlib import Path

import jax
import numpy as np
import pytest
import robots
from numpy.testing import assert_allclose
from test_saving import BUILDERS, assert_same

import soromox
from soromox import presets
from soromox._files import _reader
from soromox.actuation import Cable, MagneticActuator, ThreadlikeActuator, ThreadlikeRouting
from soromox.environment import Box, Mesh
from soromox.materials import NeoHookean
from soromox.systems import PCS, Assembly, JointSpec, Part, PCSParams, PointMass, RigidBody, Site

ARM = """\
family = "pcs"
mounting = "hanging"

[[segments]]
count = 2
length = "100 mm"
radius = "9 mm"
young_modulus = "1 MPa"
poisson_ratio = 0.5
density = 1070
damping = 1e4

[[tendons]]
count = 3
offset = "8 mm"
friction = 0.1
"""


@pytest.fixture
def read(tmp_path):
    def read(text, name="arm.toml"):
        content = text if isinstance(text, bytes) else textwrap.dedent(text).encode()
        (tmp_path / name).write_bytes(content)
        return soromox.load(tmp_path / name)

    return read


@pytest.fixture
def written(tmp_path):
    def written(robot):
        soromox.save(tmp_path / "saved.toml", robot)
        return (tmp_path / "saved.toml").read_text(encoding="utf-8")

    return written


def body_of_a_mesh():
    corners = np.vstack([np.zeros(3), 0.05 * np.eye(3)])
    mesh = Mesh((corners, [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]), resolution=8)
    return Assembly([Part("2 mm", RigidBody(mesh, density=900), joint=JointSpec.free())])


def workshop():
    """An assembly of rubber, discs, magnets, a cable, a free object and a payload with a shape."""
    guided = ThreadlikeRouting.linear(intercept=[0, 0.006, 0]).with_guides([0.05, 0.1])
    wound = ThreadlikeActuator.position_tendons(guided, stiffness=1e3, pretension=2, friction=0.1)
    magnets = MagneticActuator([1e5, 0, 0], dipoles=[(0.2, [0, 0.1, 0])])
    rod = robots.rod_a(actuators=[wound, magnets], wall_thickness=0.003, shear_factor=0.6)
    rod = rod.with_material(NeoHookean()).with_relaxation([1, 2], [0.1, 3])
    rod = rod.with_masses(PointMass(0.2, 0.01, shape=body_of_a_mesh()["2 mm"].shape))
    box = RigidBody(Box([0, 0, 0], [0.01, 0.02, 0.03]), mass=0.1)
    parts = [Part("rod", rod), Part("box", box, joint=JointSpec.free())]
    return Assembly(parts, actuators=Cable([Site("rod"), Site("box")], stiffness=50))


def awkward_labels():
    routing = ThreadlikeRouting.linear(intercept=np.diag([0, 0.005, 0.005]))
    labels = ["5 N", 'a "b"\n[c] # \\ \x1b', "ü" * 80]
    return robots.rod_a(actuators=ThreadlikeActuator.tendons(routing, labels=labels))


EVERY = BUILDERS | {
    build.__name__: build for build in (robots.tree, body_of_a_mesh, workshop, awkward_labels)
}


@pytest.mark.parametrize("name", EVERY)
def test_text_gives_back_exactly_what_was_saved(name, read, written):
    robot = EVERY[name]()
    text = written(robot)
    assert_same(again := read(text.encode()), robot)
    assert written(again) == text


def test_single_precision_is_written_in_its_own_digits(read, written):
    with jax.enable_x64(False):
        robot = presets.tendon_arm()
        assert "length = [0.3, 0.3] # m" in written(robot)
        assert_same(read(written(robot)), robot)


def test_the_short_form_is_the_robot_that_one_would_build(read):
    numbers = dict(length=0.1, radius=0.009, young_modulus=1e6, shear_modulus=1e6 / 3, density=1070)
    fields = {name: [value] * 2 for name, value in numbers.items()}
    params = PCSParams.hanging(
        reference_strain=robots.STRAIGHT * 2, material_damping_coefficient=[1e4] * 2, **fields
    )
    angles = np.radians([0, 120, 240])
    offsets = 0.008 * np.column_stack([0 * angles, np.cos(angles), np.sin(angles)])
    routing = ThreadlikeRouting.linear(intercept=offsets, end_segment_index=1)
    assert_same(read(ARM), PCS(params, actuators=ThreadlikeActuator.tendons(routing, friction=0.1)))


def test_the_short_form_has_rubber_creep_tubes_and_discs(read):
    top = 'material = "neo_hookean"\nrelaxation = { strengths = [0.3], times = ["20 ms"] }\n'
    tendons = 'guides = ["5 cm", 0.1]\nstiffness = "2 N/mm"\npretension = "3 N"'
    robot = read(top + ARM.replace("density", 'wall_thickness = "2 mm"\ndensity') + tendons)
    assert isinstance(robot.material, NeoHookean) and robot.relaxation.times.tolist() == [0.02]
    assert robot.params.wall_thickness.tolist() == [0.002] * 2
    assert robot.actuators[0].routing.guides.tolist() == [0.05, 0.1]
    assert robot.get("pretension").tolist() == [3] * 3
    with pytest.raises(ValueError, match="pretension.*'stiffness'"):
        read(ARM + "pretension = 3")


def test_the_format_is_told_by_content_and_line_ends_do_not_matter(read, tmp_path):
    robot = read(ARM)
    assert_same(read(b"\xef\xbb\xbf" + ARM.replace("\n", "\r\n").encode(), "arm.npz"), robot)
    with pytest.warns(UserWarning, match="not JSON"):
        soromox.save(tmp_path / "arm.json", robot)
    assert_same(read((tmp_path / "arm.json").read_bytes()), robot)


def test_the_long_form_takes_units_and_names_a_misspelt_key(read, written):
    text = written(presets.tendon_arm())
    robot = read(text.replace("length = [0.3, 0.3]", 'length = ["25 cm", 1]'))
    assert robot.params.length.tolist() == [0.25, 1.0]
    for key in ("young_modulus", "passive_elements", "masses", "intercept", "kind"):
        with pytest.raises(ValueError, match=f"arm.toml.*{key}s'.*Did you mean '{key}'"):
            read(re.sub(f"(?m)^{key} =", f"{key}s =", text))
    with pytest.raises(ValueError, match="no class 'os.system'"):
        read('class = "os.system"')


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("length", "lenght", r"segments\[0\].lenght'.*Did you mean 'length'"),
        ("family", "Family", "Did you mean 'family'"),
        ("[[tendons]]", "[[tendon]]", "Did you mean 'tendons'"),
        ("hanging", "hangin", "Did you mean 'hanging'"),
        ("1 MPa", "1 Mpa", "young_modulus.*Did you mean 'MPa'"),
        ("100 mm", "100 kg", "length.*'kg' does not convert to m"),
        ("100 mm", "0,1 m", "length.*decimal point"),
        ("100 mm", "1 m**9**9**9", "no known unit"),
        ('"100 mm"', "100 mm", "line 6.*outside quotes"),
        ('"100 mm"', "true", "length.*must be a number"),
        ("= 0.1", '= "1 mm"', "friction.*pure number"),
        ('"9 mm"', '"-9 mm"', "`radius` must be positive"),
        ("density = 1070", "", "'density' is missing"),
        ("count = 2", "count = 1000000000", "from 1 to 2000"),
        ("damping", "shear_modulus", "one of 'poisson_ratio', 'shear_modulus'"),
        ("1070", "[" * 100 + "]" * 100, "64 deep"),
        ("1070", "[" * 10**5, "64 deep"),
        ("density", "a." * 10**5 + "b", "64 deep"),
    ],
    ids=lambda text: text[:12],
)
def test_a_mistake_is_named_in_one_line(read, old, new, message):
    with pytest.raises(ValueError, match=f"arm.toml.*{message}") as error:
        read(ARM.replace(old, new, 1))
    assert "\n" not in str(error.value)


def test_a_file_that_is_too_large_or_includes_itself_is_refused(read, tmp_path, monkeypatch):
    including = 'family = "assembly"\n[[parts]]\nname = "a"\nfile = "{}.toml"'.format
    for k in range(10):
        (tmp_path / f"{k}.toml").write_text(including(k + 1))
    for name, message in [("arm", "includes itself"), (0, "8 deep"), ("lost", "no file")]:
        with pytest.raises(ValueError, match=message):
            read(including(name))
    with pytest.raises(ValueError, match="more than 256 MB"):
        read('class = "PCS"\nparams = {dtype = "float64", shape = [1000000000], packed = ""}')
    monkeypatch.setattr(_reader, "MAX_TEXT_BYTES", 100)
    with pytest.raises(ValueError, match="larger than the limit"):
        read(ARM)


def test_the_tentacle_in_the_short_form_is_the_preset(read):
    material = 'young_modulus = "315.1 kPa"\npoisson_ratio = 0.45\ndensity = "1.3177 g/cm³"'
    common = f'{material}\ndamping = "10 kPa s"\nbasis = "monomial"\ngauss_points = 8'
    robot = read(f"""
        family = "gvs"
        mounting = "hanging"
        [[segments]]
        length = "305 mm"
        radius = ["15.41 mm", "6.42 mm"]
        strains = ["kappa_x", "kappa_y", "kappa_z", "sigma_x"]
        order = [0, 1, 1, 1, 0, 0]
        {common}
        [[segments]]
        length = "55 mm"
        radius = ["6.42 mm", "4.8 mm"]
        strains = ["kappa_y", "kappa_z"]
        order = 0
        {common}
        [[tendons]]
        angle = "30 deg"
        offset = "11.4 mm"
        end_offset = "2.4025 mm"
        last_segment = 0
        limits = [0, "8 N"]
    """)
    preset = presets.tentacle()
    assert_same(robot.params, preset.params)
    assert robot.structure.segments == preset.structure.segments
    for name in ("intercept", "slope"):
        assert_allclose(robot.get(name), preset.get(name)[:1], atol=1e-16)
    assert robot.get("upper_bounds") == 8


@pytest.mark.parametrize("family", ["pendulum", "articulated"])
def test_a_rigid_link_is_a_cylinder_on_its_joint(read, family):
    robot = read(f"""
        family = "{family}"
        [[links]]
        length = "30 cm"
        radius = "1 cm"
        mass = "200 g"
        joint = {{ stiffness = "2 N*m/rad", rest = "90 deg" }}
        [[masses]]
        mass = "50 g"
    """)
    inertia = 0.2 * (0.3**2 / 3 + 0.01**2 / 4) + 0.05 * 0.3**2
    assert_allclose(robot.inertia_matrix(np.zeros(1)), [[inertia]])
    assert_allclose(robot.get("joint_rest_configuration"), np.pi / 2, rtol=1e-15)


def test_an_assembly_includes_other_files(read):
    planar = ARM.replace('"pcs"', '"planar_pcs"').replace("count = 3", "count = 2")
    assert read(planar).get("intercept").tolist() == [[0, 0.008, 0], [0, -0.008, 0]]
    finger = read(ARM + '[[chambers]]\noffset = "4 mm"\narea = "20 mm^2"', "finger.toml")
    hand = read("""
        family = "assembly"
        [[parts]]
        name = "palm"
        joint = { type = "prismatic", axis = "z", stiffness = "2 N/mm" }
        drive = "position"
        limits = ["-5 cm", "5 cm"]
        body = { density = 1200, shapes = [{ type = "box", half_extents = [0.05, 0.05, "8 mm"] }] }
        [[parts]]
        name = "left"
        file = "finger.toml"
        on = { part = "palm", position = [0, "4 cm", 0], rotation = [0, "90 deg", 0] }
        [[parts]]
        name = "right"
        preset = "nitinol_robot"
        on = "palm"
        [[loops]]
        a = "left"
        b = "right"
        joint = "spherical"
        [[cables]]
        sites = ["palm", { part = "left", s = "5 cm" }]
        [[masses]]
        on = "left"
        mass = "5 g"
    """)
    assert_same(hand["left"], finger)
    assert (hand.num_dofs, hand.num_actuators, len(hand.loops)) == (25, 9, 1)
    assert hand.parts[0].joint.stiffness.tolist() == [[2000]]
    assert_allclose(hand.parts[1].on.rotation, [0, np.pi / 2, 0])


def test_the_files_in_the_manual_load(read):
    page = (Path(__file__).parents[1] / "docs" / "robot-files.md").read_text(encoding="utf-8")
    blocks = re.findall(r"(?s)```toml\n# (\S+)\n(.*?)```", page)
    loaded = [read(text, name) for name, text in blocks]
    assert loaded.pop(3).num_actuators == 5  # Sliding rods choose their own coordinates.
    assert [robot.num_dofs for robot in loaded] == [12, 7, 2, 25, 43]
