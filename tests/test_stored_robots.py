"""Files of earlier releases keep their dynamics.

The files `data/twisting_*` hold a strip with the default torsion, an ellipse with Saint-Venant's
and a round link. Commit f5635ad wrote the archive of format 1, and a388931 wrote the second archive
and the long form. The accelerations are those that each commit computed from its files.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_saving import assert_same

import soromox

DATA = Path(__file__).parent / "data"
ACCELERATIONS = json.loads((DATA / "twisting_accelerations.json").read_text())
SHORT_FORM = (DATA / "twisting_short_form.toml").read_text()


def torsions(robot):
    return [segment.link.torsion for segment in robot.structure.segments]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "robot.toml").write_text(text, encoding="utf-8")
        return soromox.load(tmp_path / "robot.toml")

    return read


@pytest.mark.filterwarnings("ignore:.*twists by the polar moment")
@pytest.mark.parametrize("name", ACCELERATIONS)
def test_a_stored_robot_keeps_its_dynamics_also_when_saved_again(name, tmp_path):
    robot = soromox.load(DATA / name)
    y = np.sin(np.arange(1.0, 2 * robot.num_dofs + 1))
    accelerations = robot.forward_dynamics(0.0, y)[robot.num_dofs :]
    assert_allclose(accelerations, ACCELERATIONS[name], rtol=1e-9)
    for again in (tmp_path / "again.npz", tmp_path / "again.toml"):
        soromox.save(again, robot)
        assert_same(soromox.load(again), robot)


def test_the_version_of_a_text_sets_its_defaults(read, tmp_path):
    with pytest.warns(UserWarning, match=r"segments\[0\].*version = 3"):
        assert torsions(read(SHORT_FORM)) == ["polar", "saint_venant_stiffness", "saint_venant"]
    robot = read("version = 3\n" + SHORT_FORM)
    assert torsions(robot) == ["saint_venant"] * 3
    assert robot.structure.segments[2].num_gauss_points == 7
    for again in (tmp_path / "again.npz", tmp_path / "again.toml"):
        soromox.save(again, robot)
        assert_same(soromox.load(again), robot)
    assert np.load(tmp_path / "again.npz")["version"] == 3
    with pytest.raises(ValueError, match="'version'.*4 is newer"):
        read("version = 4\n" + SHORT_FORM)


def test_a_long_form_without_a_torsion_has_the_default_of_its_version(read):
    text = (DATA / "twisting_long_form.toml").read_text(encoding="utf-8")
    text = text.replace('torsion = "polar"\n', "")
    assert torsions(read(text))[0] == "polar"
    assert torsions(read("version = 3\n" + text))[0] == "saint_venant"
