"""What a `Concentric` refuses, and the names by which its numbers are read and changed."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import gvs, isupport, pendulum, rod_a, tendons

from soromox import presets
from soromox.analysis import (
    Markers,
    MeasuredPoses,
    damping_for_ratio,
    inverse_statics,
    quasi_static,
    static_equilibrium,
)
from soromox.control import PIDControl, ReferenceTrajectory
from soromox.control.configuration_space import ComputedTorqueTracker
from soromox.coordinate_transformations import ActuationSpaceDynamics
from soromox.environment import PointLoad, Sphere
from soromox.systems import Concentric, Part, PointMass, Site

TUBES = presets.concentric_tubes()
REST = TUBES.rest_state()

BAD_RODS = {
    "`rods.0.` does not fit into `rods.1.`: it is 0.00235 m": lambda: TUBES.rods[::-1],
    "`rods.0.` does not fit into `rods.1.`.*is solid": lambda: [TUBES.rods[0], rod_a()],
    "`rods.0.` is not round: its segment 1 is rectangular": lambda: [gvs()],
    "`rods.1.` is not round: an ISupport": lambda: [TUBES.rods[0], isupport()],
    "`rods.0.` must be a PCS or a round GVS; got Pendulum": lambda: [pendulum()],
    "`rods.0.` is stretched": lambda: [rod_a(reference_strain=[0, 0, 0, 1.1, 0, 0])],
    "`rods` must be a list of at least one rod": lambda: [],
    "`rods` must be a list.*got PCS": rod_a,
}


@pytest.mark.parametrize("message", BAD_RODS)
def test_a_bad_rod_is_refused_by_name(message):
    with pytest.raises((TypeError, ValueError), match=message):
        Concentric(BAD_RODS[message]())


USES_OF_AN_INPUT = {
    "statics": ("u", lambda u: static_equilibrium(TUBES, u)),
    "a sequence": ("us", lambda u: quasi_static(TUBES, [0 * u, u])),
    "a guess": ("u0", lambda u: inverse_statics(TUBES, [0.1, 0, 0], u0=u)),
    "a rollout": ("u", lambda u: TUBES.rollout_to(REST, u, t1=0.1)),
    "a step": ("u", lambda u: TUBES.discretize(0.01, substeps=1).step(REST, u)),
    "steps": ("us", lambda u: TUBES.discretize(0.01, substeps=1).rollout(REST, [u])),
    "data": ("u", lambda u: MeasuredPoses([u], np.zeros((1, 1, 3))).rmse(TUBES, Markers([0.1]))),
}


@pytest.mark.parametrize("exposed", [-0.001, 0.34])
@pytest.mark.parametrize("use", USES_OF_AN_INPUT)
def test_an_exposed_length_outside_the_rod_is_refused_by_name(use, exposed):
    name, call = USES_OF_AN_INPUT[use]
    with pytest.raises(ValueError, match=f"In `{name}`, .* `rod_1` .* 0.3305 m; got {exposed}"):
        call(np.array([0, 0.1, 0, exposed, 0, 0.1]))


def controller():
    reference = ReferenceTrajectory(np.array([0.0, 1.0]), np.zeros((2, TUBES.num_dofs)))
    return ComputedTorqueTracker(TUBES, reference, PIDControl(1.0, 0.0, 1.0))


BAD_USES = {
    "Part 'tubes' is a Concentric": lambda: Part("tubes", TUBES),
    "a Concentric.*nor float": TUBES.floating,
    "ComputedTorqueTracker assumes .* Concentric": controller,
    "ActuationSpaceDynamics assumes .* Concentric": lambda: ActuationSpaceDynamics(TUBES),
    "no constant stiffness matrix": TUBES.stiffness_matrix,
    "`section_wrench` does not take": lambda: TUBES.section_wrench(np.zeros(TUBES.num_dofs), 0.0),
    "a Concentric, which has no mode": lambda: damping_for_ratio(TUBES, 0.1),
    "names 'rod_3', and the rods": lambda: static_equilibrium(
        TUBES, loads=PointLoad(Site("rod_3"), [0, 0, 1])
    ),
    "cannot have a `shape`": lambda: TUBES.with_masses(
        PointMass(0.1, 0.01, shape=Sphere([0, 0, 0], 0.01))
    ),
    "`rods.0.` does not fit": lambda: TUBES.set({"rod_0.radius": 9e-4}),
    "`rods.2.` is stretched": lambda: TUBES.set({"rod_2.reference_strain[0, 3]": 1.1}),
    "`resolution` must be at least": lambda: Concentric(TUBES.rods, resolution=2),
}


@pytest.mark.parametrize("message", BAD_USES)
def test_what_it_cannot_do_is_refused_by_name(message):
    with pytest.raises((TypeError, ValueError), match=message):
        BAD_USES[message]()


def test_the_numbers_of_its_rods_have_names():
    assert TUBES.get("rod_0.reference_strain[1, 2]") == 10
    longer = TUBES.set({"rod_1.length[0]": 0.5, "base_position": [0, 0, 1]})
    assert_allclose([longer.length, longer.base_pose[6]], [0.55, 1])
    assert_allclose(longer.actuator_input_metadata[1].upper_bounds, [np.inf, 0.55])

    steered = Concentric([rod_a(actuators=tendons((0.006, 0)))]).set({"intercept[0, 1]": 0.004})
    assert steered.rods[0].get("intercept[0, 1]") == 0.004


def test_it_can_be_built_inside_a_trace_from_known_or_traced_numbers():
    def length_of(extra):
        rods = presets.concentric_tubes().rods
        longer = rods[0].update_params(length=rods[0].params.length + extra)
        return Concentric([longer, *rods[1:]]).length + presets.steerable_catheter().length

    assert np.isclose(jax.jit(length_of)(0.01), 0.483 + 1.26)
