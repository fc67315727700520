"""The defaults of contact suit scenes of any size, and things slide in the bores of soft tubes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import rod_a
from sweep.scenes import loose

from soromox.environment import Box, Contact, Plane, PointLoad, Sphere
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site

pytestmark = pytest.mark.thorough

MU = 0.6
SLOPE = np.arctan(MU / 2)
GRAVITY = 9.81 * np.array([np.sin(SLOPE), 0, -np.cos(SLOPE)])


def worm(size):
    """Its modulus grows with its size, so that its weight would bend it alike at every size."""
    radius, modulus = size / 25, 1e8 * size
    fields = dict(length=size / 2, radius=radius, young_modulus=modulus, shear_modulus=modulus / 3)
    fields = {name: [value] * 2 for name, value in fields.items()}
    viscosity = 0.03 * modulus * np.sqrt(size)
    rod = rod_a(2, gravity=GRAVITY, material_damping_coefficient=viscosity, **fields)
    return rod.floating(), radius


def brick(size):
    shape = Box([0, 0, 0], size * np.array([0.5, 0.3, 0.2]))
    return Assembly([loose("brick", shape, [0, 0, 0], 240 * size**3)], gravity=GRAVITY), 0.2 * size


@pytest.mark.parametrize("scale", [1e-3, 1e-2, 1, 1e3])
@pytest.mark.parametrize("build", [worm, brick])
def test_a_body_of_any_size_stays_on_a_gentle_slope(build, scale):
    size = 0.1 * scale
    robot, height = build(size)
    floor = Contact(Plane([0, 0, -height], [0, 0, 1]), friction=MU)
    path = robot.rollout_to(robot.rest_state(), t1=2.0, loads=floor, max_steps=5000)
    first, last = (robot.center_of_mass(path.y[k, : robot.num_dofs]) for k in (0, -1))
    slid, _, risen = np.asarray(last - first)
    assert 0 < slid < 0.01 * size
    assert -0.02 * height < risen < 0


BORE, GAP = 0.007, 0.001
TUBE = Part("tube", rod_a(2, wall_thickness=0.01 - BORE))


def pushed_through_the_tube(body, site, start, mass, friction):
    """Where that site gets in 1 s. The force along the bore alone would take it 60 mm."""
    on = Site("world", position=[start, 0, 0])
    scene = Assembly([TUBE, Part("load", body, on=on, joint=JointSpec.free())], gravity=[0, 0, 0])
    contact = Contact(self_contact=True, friction=friction)
    assert not contact.forces(scene, np.zeros(scene.num_dofs)).forces.any()
    push = PointLoad(site, 0.12 * mass * np.array([1, 0, -1]))
    path = scene.rollout_to(scene.rest_state(), t1=1.0, loads=[contact, push], max_steps=5000)
    place = lambda k: scene.forward_kinematics(path.y[k, : scene.num_dofs], site)[:3, 3]
    return np.asarray(place(-1) - place(0))


def test_a_ball_slides_along_the_bore_of_a_soft_tube():
    ball = RigidBody(Sphere([0, 0, 0], BORE - GAP), mass=1e-3)
    travel = pushed_through_the_tube(ball, Site("load"), 0.07, 1e-3, friction=0.0)
    assert_allclose(travel, [0.06, 0, -GAP], atol=1e-4)


@pytest.mark.parametrize("friction", [0.0, 0.3])
def test_a_rod_slides_along_the_bore_as_coulomb_says(friction):
    radius, length = BORE - GAP, 0.02
    rod, mass = rod_a(length=[length], radius=[radius]), 1e3 * np.pi * radius**2 * length
    travel = pushed_through_the_tube(rod, Site("load", s=length / 2), 0.06, mass, friction)
    # Its fall across the gap ends with an impact, whose friction makes up for the free flight.
    assert_allclose(travel[0], 0.06 * (1 - friction), rtol=0.02)
    assert_allclose(travel[1:], [0, -GAP], atol=1e-4)
