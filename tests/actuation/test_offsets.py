"""Round-off in a path's offset is zero, and an offset in millimetres gets a warning."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from robots import ROBOTS, rod_a, tendons

import soromox
from soromox import presets
from soromox.actuation import ThreadlikeActuator, ThreadlikeImpedance, ThreadlikeRouting
from soromox.systems import GVS, PCS, ISupport

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_round_off_in_x_is_stored_as_zero(dtype):
    angle = dtype(np.pi / 2)
    direction = np.array([np.cos(angle), np.sin(angle), 0])
    routing = ThreadlikeRouting.linear(intercept=0.008 * direction, slope=-0.01 * direction)
    updated = routing.update_params(intercept=0.004 * direction)
    assert direction[0] != 0
    assert routing.params.intercept[0, 0] == routing.params.slope[0, 0] == 0
    assert updated.params.intercept[0, 0] == 0


def test_round_off_in_z_leaves_a_path_in_the_plane():
    direction, q = np.array([0, np.cos(np.pi), np.sin(np.pi)]), np.array([3.0, 0.1, 0.1])
    matrices = []
    for d in (direction, direction.round()):
        routing = ThreadlikeRouting.linear(intercept=0.008 * d, slope=0.01 * d)
        robot = rod_a(planar=True, actuators=ThreadlikeActuator.tendons(routing))
        matrices.append(robot.actuation_matrix(q))
    assert_array_equal(*matrices)


def test_a_small_but_real_offset_is_still_refused():
    with pytest.raises(ValueError, match="zero in x"):
        ThreadlikeRouting.linear(intercept=[1e-6, 0.008, 0])
    with pytest.raises(ValueError, match="plane"):
        rod_a(planar=True, actuators=tendons((0.008, 1e-6)))


def spring(**routing):
    path = ThreadlikeRouting.linear(**routing)
    return ThreadlikeImpedance(routing=path, stiffness=100, damping=1, rest_length=0.1)


@pytest.mark.parametrize(
    "build",
    [
        lambda: rod_a(actuators=[tendons((0.008, 0), (8, 0), (0, 8)), tendons((8, 0))]),
        lambda: rod_a(planar=True, actuators=tendons((-0.051, 0))),
        lambda: PCS(rod_a().params, passive_elements=spring(intercept=[0, 0, 0], slope=[0, 1, 0])),
        lambda: GVS(ROBOTS["gvs"]().params, ROBOTS["gvs"]().structure, tendons((0.05, 0), last=1)),
        lambda: ISupport(presets.isupport_arm(1).params.replace(chamber_distance=[20])),
    ],
)
def test_a_distant_path_warns_once_from_the_users_line(build):
    with pytest.warns(UserWarning, match="more than 5 radii.*millimetres") as caught:
        robot = build()
    assert len(caught) == 1 and "tests" in caught[0].filename
    assert robot.set({"density": 900.0}).get("density[0]") == 900


def test_paths_that_are_meant_do_not_warn(recwarn, tmp_path):
    rod_a(actuators=tendons((0.05, 0)))
    rod_a(2, radius=[0.01, 0.001], actuators=tendons((0.008, 0)))  # It ends before the thin part.
    soromox.save(tmp_path / "discs", presets.nitinol_robot())
    soromox.load(tmp_path / "discs")
    jax.eval_shape(lambda y: rod_a(actuators=tendons((y, 0))), 8.0)
    jax.eval_shape(lambda r: rod_a(radius=[r], actuators=tendons((8, 0))), 0.01)
    assert not recwarn.list


def test_building_and_printing_a_rod_compiles_nothing(caplog):
    jax.clear_caches()
    with jax.log_compiles():
        for build in (presets.tendon_arm, presets.tentacle, presets.isupport_arm):
            repr(build().set({"density[0]": 900.0}))
    assert "Compiling" not in caplog.text
