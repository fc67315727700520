"""Results from the theory of rods that neither shear nor stretch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.analysis import compliance, static_equilibrium, vibration_modes
from soromox.environment import PointLoad
from soromox.systems import GVS, GVSSegment, JointSpec, LinkSpec, PointMass, StrainBasisSpec

RADIUS, E, DENSITY = 1e-4, 2e11, 8000.0  # a steel wire, 1 m long
EI, MASS = E * np.pi * RADIUS**4 / 4, DENSITY * np.pi * RADIUS**2

BARE = GVS.from_segments(
    [
        GVSSegment(
            LinkSpec.circular(E=E, nu=0.3, rho=DENSITY, eta=0.0, L=1.0, r=RADIUS),
            JointSpec.fixed(),
            StrainBasisSpec("legendre", ["kappa_z"], 7),
            24,
        )
    ],
    base_pose=[1, 0, 0, 0, 0, 0, 0],
    gravity=[0, 0, 0],
)
ROD = BARE.with_masses(PointMass(1.0, 0.0))  # shares its compiled code with the laden rod
STRAIGHT = np.zeros(ROD.num_dofs)


def at_tip(x=0.0, y=0.0, moment=0.0, frame="world"):
    """In units of EI and the length."""
    return PointLoad(1.0, EI * np.array([x, y, 0]), EI * np.array([0, 0, moment]), frame)


def tip(q):
    return ROD.forward_kinematics(q, 1.0)[:2, 3]


@pytest.mark.thorough
@pytest.mark.parametrize(
    "force, shortening, deflection", [(1, 0.0564332, 0.3017208), (10, 0.5549956, 0.8106090)]
)
def test_cantilever_under_a_dead_force(force, shortening, deflection):
    rest = static_equilibrium(ROD, loads=at_tip(y=force))
    assert rest.stable
    assert_allclose(tip(rest.q), [1 - shortening, deflection], atol=2e-6)


@pytest.mark.parametrize("turns", [1, 2])
def test_end_moment_rolls_the_rod_into_a_circle(turns):
    q = static_equilibrium(ROD, loads=at_tip(moment=2 * np.pi * turns)).q
    assert_allclose(tip(q), 0, atol=1e-5)  # the error of 25 Magnus steps on polynomials of order 7


@pytest.mark.parametrize("share, stable", [(1 - 1e-5, True), (1 + 1e-5, False)])
def test_upright_rod_buckles_under_its_own_weight(share, stable):
    rod = ROD.update_params(gravity=[-share * 7.837347 * EI / MASS, 0, 0])
    rest, modes = static_equilibrium(rod, loads=at_tip()), vibration_modes(rod, loads=at_tip())
    assert_allclose(rest.q, 0, atol=1e-12)
    assert rest.stable == stable and modes.stable[0] == stable
    assert (modes.frequencies[0] > 0) == stable and modes.stable[1:].all()


@pytest.mark.parametrize("side", [1, -1])
def test_nudged_column_settles_into_the_elastica(side):
    """With its tip turned by 90°, the load is K² and the tip stands out by 2k/K, for k² = ½."""
    K = 1.8540746773
    nudge = side * 1e-3 * np.eye(ROD.num_dofs)[0]
    rest = static_equilibrium(ROD, loads=at_tip(x=-(K**2)), q0=nudge)
    assert rest.stable
    assert_allclose(tip(rest.q)[1], side * np.sqrt(2) / K, atol=2e-6)


def test_frequencies_of_a_slender_cantilever():
    roots = np.array([1.8751041, 4.6940911, 7.8547574])
    modes = vibration_modes(ROD, STRAIGHT, loads=at_tip())
    assert_allclose(2 * np.pi * modes.frequencies[:3], roots**2 * np.sqrt(EI / MASS), rtol=1e-4)


def test_tip_mass_lowers_the_frequency():
    """A mass equal to the rod's has the root 1.2479174 of the frequency equation."""
    modes = vibration_modes(BARE.with_masses(PointMass(1.0, MASS)), STRAIGHT, loads=at_tip())
    assert_allclose(2 * np.pi * modes.frequencies[0], 1.2479174**2 * np.sqrt(EI / MASS), rtol=1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize("force, stable", [(20.0, True), (20.1, False)])
def test_follower_force_makes_becks_column_flutter(force, stable):
    load = at_tip(x=-force, frame="body")
    modes = vibration_modes(ROD, STRAIGHT, loads=load)
    assert static_equilibrium(ROD, loads=load).stable == stable
    assert modes.stable.tolist()[:3] == [stable, stable, True]
    assert np.all(modes.frequencies > 0) and np.isfinite(modes.shapes).all()


def test_compliance_of_a_cantilever():
    C = compliance(ROD, STRAIGHT, 1.0, loads=at_tip())
    assert_allclose(EI * C[np.ix_([2, 4], [2, 4])], [[1, 1 / 2], [1 / 2, 1 / 3]], rtol=1e-8)
