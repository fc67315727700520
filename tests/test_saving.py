"""Robots in files."""

import errno
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from robots import ROBOTS, rod_a, tendons

import soromox
from soromox import actuation, presets
from soromox.presets._hsa import _HSA_NAMES
from soromox.systems import (
    GVS,
    PCS,
    GVSSegment,
    ISupport,
    JointSpec,
    LinkSpec,
    Pendulum,
    PointMass,
    StrainBasisSpec,
)

FIRST_FORMAT = Path(__file__).parent / "data" / "format_1.npz"


def equipped_rod():
    """Every threadlike component and effort law. This is the robot in `FIRST_FORMAT`."""
    material, kinds = dict(E=1e6, nu=0.4, rho=1000.0, eta=1e3, L=0.1), actuation.ThreadlikeActuator
    hollow = LinkSpec.rectangular(
        h=0.02, w=0.01, wall_thickness=0.002, torsion="saint_venant", **material
    )
    basis = StrainBasisSpec("legendre", ["kappa_y", "kappa_z"], 1)
    segments = [
        GVSSegment(hollow, JointSpec.fixed(), basis, 5),
        GVSSegment(
            LinkSpec.circular(r=0.01, **material), JointSpec("helical", pitch=0.1), basis, 6
        ),
    ]
    routing = actuation.ThreadlikeRouting.linear(intercept=[0, 0.004, 0], end_segment_index=1)
    law = actuation.EffortChain(actuation.Saturation(upper_bounds=2), actuation.FirstOrderLag(0.05))
    actuators = [
        kinds.tendons(routing, friction=0.2, hysteresis_length=1e-4, labels=["Sehne ü"]),
        kinds.position_tendons(routing, stiffness=1e6, friction=0.1).with_effort_model(law),
        kinds.pressure_chambers(routing, effective_areas=1e-4),
        kinds.push_rods(routing),
        kinds.muscles(routing),
        actuation.IdentityActuator(9).with_effort_model(actuation.FirstOrderLag(0.1)),
    ]
    spring = actuation.ThreadlikeImpedance(routing=routing, stiffness=9, damping=1, rest_length=0.2)
    robot = GVS.from_segments(segments, actuators=actuators, passive_elements=spring)
    return robot.with_masses(PointMass(0.1, 0.01), PointMass(0.2, 0.02, [0.01, 0, 0], np.eye(3)))


def equipped_pendulum():
    drive = actuation.AffineGeneralizedCoordinateActuator.from_routing([[1, 2]], upper_bounds=3)
    spring = actuation.ArticulatedTendonImpedance.from_routing([[0.1, 0]], stiffness=5, damping=1)
    return Pendulum(ROBOTS["pendulum"]().params, actuators=drive, passive_elements=spring)


def lagging_isupport():
    arm = presets.isupport_arm().update_actuator_params(0, upper_bounds=[2e5] * 6)
    return arm.with_effort_model(0, actuation.FirstOrderLag(0.1))


def sprung_isupport():
    path = actuation.ThreadlikeRouting.linear(intercept=[0, 0.01, 0], end_segment_index=2)
    spring = actuation.ThreadlikeImpedance(routing=path, stiffness=9, damping=1, rest_length=0.2)
    return ISupport(presets.isupport_arm(1).params, passive_elements=spring)


WITH_EXTRAS = {
    "sprung isupport": sprung_isupport,
    "row of masses": lambda: rod_a().with_masses(PointMass([0.1, 0.2], 0.01, np.eye(3)[:2])),
    "round-off in z": lambda: rod_a(planar=True, actuators=tendons((-0.008, 1e-18))),
}
BUILDERS = {
    **WITH_EXTRAS,
    **{f"small {name}": build for name, build in ROBOTS.items()},
    **{name: getattr(presets, name) for name in presets.__all__},
    **{name: lambda name=name: presets.planar_hsa(name) for name in _HSA_NAMES},
    **{build.__name__: build for build in (equipped_rod, equipped_pendulum, lagging_isupport)},
    "unactuated": lambda: rod_a(actuators=(), material_damping_coefficient=0.0),
}


def assert_same(robot, expected):
    assert jax.tree.structure(robot) == jax.tree.structure(expected)
    for leaf, other in zip(jax.tree.leaves(robot), jax.tree.leaves(expected), strict=True):
        assert type(leaf) is type(other)
        np.testing.assert_array_equal(leaf, other, strict=True)


@pytest.fixture
def path(tmp_path):
    soromox.save(tmp_path / "bras mou ü.robot", ROBOTS["pcs"]())
    return tmp_path / "bras mou ü.robot"


def rewrite(path, **changes):
    with np.load(path) as file:
        arrays = dict(file) | changes
    with open(path, "wb") as file:
        np.savez(file, **arrays)


@pytest.mark.parametrize("name", BUILDERS)
def test_loading_gives_back_what_was_saved(name, path):
    robot = BUILDERS[name]()
    soromox.save(str(path), robot)
    assert_same(soromox.load(path), robot)
    assert list(path.parent.iterdir()) == [path]


def test_a_file_of_the_first_format_still_loads():
    assert_same(soromox.load(FIRST_FORMAT), equipped_rod())


def test_a_file_holds_only_public_names():
    description = np.load(FIRST_FORMAT)["robot"].item()
    assert '"_' not in description and "soromox." not in description


def test_a_truncated_file_is_refused(path):
    content = path.read_bytes()
    for size in (0, 10, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match="bras mou.*truncated"):
            soromox.load(path)


def test_a_flipped_byte_is_refused_or_harmless(path):
    content = path.read_bytes()
    for place in range(0, len(content), 61):
        path.write_bytes(content[:place] + bytes([content[place] ^ 0xFF]) + content[place + 1 :])
        try:
            assert_same(soromox.load(path), ROBOTS["pcs"]())
        except ValueError as error:
            assert "bras mou" in str(error)


@pytest.mark.parametrize(
    "changes, message",
    [
        (dict(format="other"), "not written by `soromox.save`"),
        (dict(version=4), "format version 4, newer"),
        (dict(robot="{"), "damaged"),
        (dict(robot=json.dumps({"class": "Path", "fields": {}})), "no class 'Path'"),
        (dict(robot=np.array([{}], object)), "pickled"),
        ({"robot.params.density": [-1.0, 1.0]}, "`density` must be positive"),
    ],
)
def test_a_foreign_newer_or_invalid_file_is_refused(path, changes, message):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match=message):
        soromox.load(path)


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez_compressed", fill_the_disk)
    with pytest.raises(OSError, match="No space left.*bras mou"):
        soromox.save(path, ROBOTS["gvs"]())
    assert_same(soromox.load(path), ROBOTS["pcs"]())
    assert list(path.parent.iterdir()) == [path]


def test_what_a_file_cannot_hold_is_refused(path):
    class Valve(actuation.DirectEffort):
        pass

    robot = ROBOTS["pcs"]()
    params = robot.actuators[0].routing.params
    curved = actuation.ThreadlikeRouting(params, lambda p, s: p.intercept * s, lambda p, s: p.slope)
    with pytest.raises(
        TypeError, match="`robot.actuators.0.effort_model` has a user-defined Valve"
    ):
        soromox.save(path, robot.with_effort_model(0, Valve()))
    with pytest.raises(TypeError, match="user-defined routing law"):
        soromox.save(
            path, PCS(robot.params, actuators=actuation.ThreadlikeActuator.tendons(curved))
        )
    with pytest.raises(ValueError, match="not a batch"):
        soromox.save(path, jax.tree.map(lambda x: np.stack([x, x]), robot))
    with pytest.raises(TypeError, match=r"save\(path, robot\)"):
        soromox.save(robot, path)
    assert_same(soromox.load(path), robot)


def test_importing_the_package_does_not_load_jax():
    code = "import sys, soromox; assert 'jax' not in sys.modules and 'save' in dir(soromox)"
    subprocess.run([sys.executable, "-c", code], check=True)
