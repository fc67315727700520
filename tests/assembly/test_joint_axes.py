"""The axis of a joint in an assembly is a number."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import soromox
from soromox.environment import Sphere
from soromox.systems import (
    GVS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    LoopJoint,
    Part,
    RigidBody,
    Site,
    StrainBasisSpec,
)

BALL, ARM = RigidBody(Sphere([0, 0, 0], 0.05), mass=2.0), np.array([0.3, 0.1, -0.2])
AXES = np.array([[0, 0, 1.0], [-1, 0, 0], [1, 2, -2], [-3, 0.5, 1]])


def hinged(axis):
    return Assembly([Part("ball", BALL, joint=JointSpec.revolute(axis))])


def on_a_rail(axis):
    rail = LoopJoint(Site("world"), Site("ball"), JointSpec.prismatic(axis))
    return Assembly([Part("ball", BALL, joint=JointSpec.free())], loops=[rail])


def point(robot):
    return robot.forward_kinematics(np.array([0.7]), Site("ball", position=ARM))[:3, 3]


@pytest.mark.parametrize("build", [hinged, on_a_rail])
def test_robots_that_differ_in_an_axis_are_traced_once(build):
    traces = []
    run = jax.jit(lambda robot: traces.append(robot))
    for axis in ("x", "z", [1, 2, 3], np.array([0.1, 0.0, -1.0])):
        run(build(axis))
    assert len(traces) == 1


def test_an_axis_can_be_batched_and_differentiated():
    turned = lambda axis: Rotation.from_rotvec(0.7 * axis / np.linalg.norm(axis)).apply(ARM)
    assert_allclose(jax.vmap(lambda x: point(hinged(x)))(AXES), list(map(turned, AXES)), atol=1e-12)
    slopes = [(turned(AXES[2] + h) - turned(AXES[2] - h))[0] / 2e-6 for h in 1e-6 * np.eye(3)]
    assert_allclose(jax.grad(lambda x: point(hinged(x))[0])(jnp.array(AXES[2])), slopes, atol=1e-8)


def test_a_ball_slides_down_a_rail_of_any_direction():
    for axis in AXES:
        along = axis / np.linalg.norm(axis)
        qdd = on_a_rail(axis).forward_dynamics(0.0, np.zeros(12))[6:]
        assert_allclose(qdd, [0, 0, 0, *-9.81 * along[2] * along], atol=1e-9)


@pytest.mark.parametrize("name", ["robot.npz", "robot.toml"])
def test_an_axis_is_set_by_name_and_saved(tmp_path, name):
    soromox.save(tmp_path / name, hinged("x").set({"ball.axis": AXES[2]}))
    assert_allclose(point(soromox.load(tmp_path / name)), point(hinged(AXES[2])))


def test_impossible_axes_are_refused():
    with pytest.raises(ValueError, match=r"`axis` must be .* a direction"):
        hinged("x").set({"ball.axis": [0, 0, 0]})
    with pytest.raises(ValueError, match=r"`axis` must have shape \(3,\)"):
        jax.eval_shape(hinged, jnp.ones(2))
    link = LinkSpec.circular(E=1e6, nu=0.5, rho=1e3, eta=0, L=0.1, r=0.01)
    rigid = StrainBasisSpec("monomial", [], 0)
    rod = lambda axis: GVS.from_segments([GVSSegment(link, JointSpec.revolute(axis), rigid, 5)])
    with pytest.raises(TypeError, match="within a GVS robot is structural"):
        jax.eval_shape(rod, jnp.ones(3))
