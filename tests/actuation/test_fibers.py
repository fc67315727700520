"""Bonded fibres make a composite section of a rod, whose stiffness beam theory gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from actuation import hosts
from numpy.testing import assert_allclose

import soromox
from soromox import analysis, presets
from soromox.actuation import BondedFiber, ThreadlikeRouting
from soromox.environment import PointLoad
from soromox.systems import GVS, Concentric, GVSSegment, JointSpec, LinkSpec, StrainBasisSpec

E, LENGTH, HEIGHT, WIDTH, LAYER = 1e6, 0.1, 0.004, 0.02, 500.0
ROUTING = ThreadlikeRouting.linear(
    intercept=[[0, 0.008, 0], [0, -0.002, 0.005]],
    slope=[[0, -0.02, 0.01], [0, 0, 0]],
    start_segment_index=[0, 1],
    end_segment_index=1,
)


def strip(layer=LAYER):
    """Along +x and without weight, with a layer on its +y side."""
    link = LinkSpec.rectangular(L=LENGTH, h=HEIGHT, w=WIDTH, E=E, nu=0.5, rho=1000, eta=0)
    basis = StrainBasisSpec("legendre", ["kappa_z", "sigma_x"], 2)
    return GVS.from_segments(
        [GVSSegment(link, JointSpec.fixed(), basis, 5)],
        base_pose=[1, 0, 0, 0, 0, 0, 0],
        gravity=[0, 0, 0],
        actuators=(),
        passive_elements=BondedFiber(ThreadlikeRouting.linear(intercept=[0, HEIGHT / 2, 0]), layer),
    )


def composite(layer):
    """The neutral axis of the strip, and its bending stiffness by the parallel-axis theorem."""
    body = E * HEIGHT * WIDTH
    axis = layer * HEIGHT / 2 / (body + layer)
    return axis, body * (HEIGHT**2 / 12 + axis**2) + layer * (HEIGHT / 2 - axis) ** 2


def bent(layer, force=0.0, moment=0.0):
    load = PointLoad(LENGTH, force=[0, force, 0], moment=[0, 0, moment])
    return analysis.static_equilibrium(strip(layer), loads=load).q


@pytest.mark.parametrize("layer", [0.0, 50.0, 1e6])
def test_a_layered_strip_has_the_neutral_axis_and_the_stiffness_of_its_composite_section(layer):
    axis, stiffness = composite(layer)
    _, _, curvature, stretch, _, _ = strip().strain(bent(layer, moment=2e-3), 0.03)
    assert_allclose(curvature, 2e-3 / stiffness, rtol=1e-7)
    assert_allclose((stretch - 1) / curvature, axis, rtol=1e-6, atol=1e-12)
    # Under a force at the tip the tension varies along the layer, which no sliding cable's does.
    deflection = strip().forward_kinematics(bent(layer, force=1e-6), LENGTH)[1, 3]
    assert_allclose(deflection, 1e-6 * LENGTH**3 / (3 * stiffness), rtol=1e-5)


@pytest.mark.parametrize("host", [hosts.rod, hosts.jointed_rod])
def test_the_force_is_the_gradient_of_the_energy(host):
    robot = host(passive_elements=BondedFiber(ROUTING, [300, 100]))
    force, D = hosts.assert_passive(robot, *hosts.state(robot)[:2])
    assert force.any() and not D.any()


def test_a_fibre_of_a_curved_rod_is_strained_from_its_own_length_at_rest():
    fibre = BondedFiber(ThreadlikeRouting.linear(intercept=[0, 0.005, 0]), 100)
    robot = hosts.rod([0.1], planar=True, passive_elements=fibre)
    robot = robot.update_params(reference_strain=[40, 1, 0])
    at_rest, straight = 0.1 * (1 - 40 * 0.005), 0.1
    assert robot.passive_elastic_energy(np.zeros(3)) == 0
    energy = 100 / at_rest * (straight - at_rest) ** 2 / 2
    assert_allclose(robot.passive_elastic_energy([-40, 0, 0]), energy, rtol=1e-12)


@pytest.mark.thorough
def test_batches_and_gradients_follow_the_composite_section():
    layers = jnp.array([20.0, 500.0])
    slopes = jax.jit(jax.vmap(jax.grad(lambda layer: bent(layer, moment=2e-3)[0])))(layers)
    assert_allclose(slopes, jax.vmap(jax.grad(lambda x: 2e-3 / composite(x)[1]))(layers), rtol=1e-6)


@pytest.mark.thorough
def test_the_finger_settles_on_the_arc_of_its_composite_section():
    finger = presets.pneumatic_finger().update_params(gravity=[0, 0, 0])
    cavity, body, layer = 0.010 * 0.014, 4e5 * (0.016 * 0.02 - 0.010 * 0.014), 4e3
    axis = layer * 0.008 / (body + layer)
    own = 4e5 * (0.02 * 0.016**3 - 0.014 * 0.010**3) / 12
    stiffness = own + body * axis**2 + layer * (0.008 - axis) ** 2
    y = finger.rollout_to(finger.rest_state(), [1e5], t1=5.0).y[-1]
    curvature = finger.strain(y[: finger.num_dofs], 0.07)[2]
    assert_allclose(curvature, 1e5 * cavity * axis / stiffness, rtol=1e-4)


@pytest.mark.parametrize("name", ["robot.npz", "robot.toml"])
def test_fibres_are_saved(tmp_path, name):
    robot = hosts.rod(passive_elements=BondedFiber(ROUTING, [300, 100]))
    soromox.save(tmp_path / name, robot)
    loaded = soromox.load(tmp_path / name)
    assert jax.tree.structure(loaded) == jax.tree.structure(robot)
    jax.tree.map(np.testing.assert_array_equal, loaded, robot)


def test_a_file_lists_fibres(tmp_path):
    text = """
        version = 3
        family = "pcs"
        [[segments]]
        count = 2
        length = 0.1
        radius = 0.01
        young_modulus = 1e6
        poisson_ratio = 0.5
        density = 1000
        [[fibers]]
        offset = "8 mm"
        angle = "90 deg"
        stiffness = "2 kN"
    """
    (path := tmp_path / "robot.toml").write_text(text)
    (fibre,) = soromox.load(path).passive_elements
    assert_allclose(fibre.params.stiffness, [2000])
    assert_allclose(fibre.routing.params.intercept, [[0, 0, 0.008]])
    assert fibre.routing.params.end_segment_index == (1,)
    path.write_text(text.replace("2 kN", "2 N/m"))
    with pytest.raises(ValueError, match=r"fibers\[0\].stiffness.*does not convert to N"):
        soromox.load(path)


def test_impossible_fibres_are_refused():
    for stiffness in (-1.0, np.nan, np.inf, [1, 2, 3]):
        with pytest.raises(ValueError, match="stiffness"):
            BondedFiber(ROUTING, stiffness)
    with pytest.raises(ValueError, match="stiffness"):
        presets.pneumatic_finger().update_passive_element_params(0, stiffness=[-1, 1])
    with pytest.raises(ValueError, match="no guides"):
        BondedFiber(ROUTING.with_guides([0.05]), 1.0)
    fibres = BondedFiber(ROUTING, 1.0)
    with pytest.raises(TypeError, match="BondedFiber can only be installed on a continuum"):
        hosts.pendulum(passive_elements=fibres)
    with pytest.raises(ValueError, match="plane"):
        hosts.rod(planar=True, passive_elements=fibres)
    with pytest.raises(ValueError, match=r"rods\[0\]` has a BondedFiber"):
        Concentric([hosts.rod(passive_elements=fibres)])
