"""An exposed rod is the same rod alone, whatever drives it or loads it.

The reference is the rod as a `GVS` robot of high order, which shares no discretization with a
`Concentric`. It is given the same strains, as q′(q). By virtual work, a force τ′ on it is the force
Pᵀ τ′ on the `Concentric`, with P = ∂q′/∂q. That needs no solver, and so compiles far less.
"""

from functools import cache
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Float
from numpy.testing import assert_allclose

from soromox.actuation import (
    BaseThreadlikeRoutingParams,
    FirstOrderLag,
    MagneticActuator,
    ThreadlikeActuator,
    ThreadlikeImpedance,
    ThreadlikeRouting,
)
from soromox.environment import DistributedLoad, Fluid, Magnetic, PointLoad, dipole_field
from soromox.systems import (
    GVS,
    Concentric,
    GVSSegment,
    JointSpec,
    LinkSpec,
    PointMass,
    StrainBasisSpec,
)

pytestmark = pytest.mark.thorough

LENGTH, ORDER = 0.2, 7
PORT = [0.9, 0.1, 0.3, -0.2, 0.02, -0.01, 0.03]


class Helix(BaseThreadlikeRoutingParams):
    rate: Float[Array, " path"]
    start_segment_index: tuple = eqx.field(static=True, default=(0,))
    end_segment_index: tuple = eqx.field(static=True, default=(1,))

    @property
    def num_paths(self):
        return len(self.rate)


def helix(path, s):
    return 0.0025 * jnp.array([0, jnp.cos(path.rate * s), jnp.sin(path.rate * s)])


def line(y, z, first=0, last=1):
    spans = dict(start_segment_index=first, end_segment_index=last)
    return ThreadlikeRouting.linear(intercept=[0, 1e-3 * y, 1e-3 * z], **spans)


def bare_rod(**components):
    """A tube that tapers, then a solid rod. Both are curved and twisted at rest."""
    links = (
        LinkSpec.circular(
            E=2e7, nu=0.4, rho=1100, eta=1e5, L=0.12, r_i=0.004, r_f=0.003, wall_thickness=0.001
        ),
        LinkSpec.circular(E=1e7, nu=0.45, rho=1000, eta=5e4, L=0.08, r=0.003),
    )
    rests = [[3, 2, 0, 1, 0, 0], [5, -1, 4, 1, 0, 0]], [[-6, 3, 5, 1, 0, 0]] * 2
    bases = (StrainBasisSpec("legendre", [1, 1, 1, 0, 0, 0], ORDER, rest) for rest in rests)
    both = zip(links, bases, strict=True)
    segments = [GVSSegment(link, JointSpec.fixed(), basis, 12) for link, basis in both]
    return GVS.from_segments(segments, base_pose=PORT, gravity=[0, 0, -9.81], **components)


@cache
def rod_with_paths():
    wound = ThreadlikeRouting(Helix(np.array([25.0])), helix, jax.jacfwd(helix, argnums=1))
    guided = line(-2, 2).with_guides([0.03, 0.07, 0.12, 0.16])
    chamber = dict(effective_areas=1e-5, wall_compliance=3e-6)
    actuators = [
        ThreadlikeActuator.tendons(line(2.5, 0, last=0)).with_effort_model(FirstOrderLag(0.03)),
        ThreadlikeActuator.tendons(wound, friction=0.2),
        ThreadlikeActuator.tendons(line(0, -2.5, first=1), friction=0.3, hysteresis_length=1e-4),
        ThreadlikeActuator.position_tendons(guided, stiffness=1e3, friction=0.2),
        ThreadlikeActuator.position_tendons(line(1, 2), stiffness=1e3),
        ThreadlikeActuator.pressure_chambers(line(-2, -1), **chamber),
    ]
    spring = ThreadlikeImpedance(routing=line(2, -2), stiffness=300, damping=5, rest_length=0.199)
    return bare_rod(actuators=actuators, passive_elements=spring)


def patch(s):
    return jnp.where((s > 0.05) & (s < 0.15), 1.0, 0.0) * np.array([1e4, 5e3, 0])


@cache
def rod_with_magnets():
    magnets = MagneticActuator(patch, dipoles=[(0.1, [0, 0.01, 0.02]), (LENGTH, [0.02, 0, 0])])
    # The tendon gives it the step mode that the other rod has.
    return bare_rod(
        actuators=[magnets, ThreadlikeActuator.tendons(line(2, 0, last=0))]
    ).with_masses(
        PointMass(LENGTH, 5e-4, offset=[0.005, 0.004, 0], inertia=1e-8 * np.diag([1.0, 2, 2])),
        PointMass(0.09, 1e-3),
    )


def wind(t, s, pose, twist):
    return (s > 0.08) * jnp.array([0.01, 0, 0, 0, 0.3, s]) - twist


def fed(rod):
    return Concentric([rod], base_pose=PORT)


class Twin(NamedTuple):
    """A state of the exposed rod, and the same state of the rod alone."""

    q: np.ndarray
    qd: np.ndarray
    q_alone: np.ndarray
    P: np.ndarray  # for the deformations that the reference can follow, in `changes`
    changes: np.ndarray

    @property
    def qd_alone(self):
        return self.P @ RATES


RATES = np.array([3.0, -4, 5, 2])


@cache
def twin():
    """Bent and twisted, and moving in four smooth ways. The step modes take part in those."""
    robot, alone = fed(rod_with_paths()), bare_rod(actuators=())
    modes, X = robot._modes, (np.polynomial.legendre.leggauss(12)[0] + 1) / 2
    arcs = np.append(0.12 * X, 0.12 + 0.08 * X)
    strains = lambda rod, q: np.ravel([np.asarray(rod.strain(q, s))[:3] for s in arcs])
    rest = strains(alone, np.zeros(alone.num_dofs))
    basis = np.transpose([strains(alone, unit) - rest for unit in np.eye(alone.num_dofs)])
    fitted = lambda q: np.linalg.lstsq(basis, strains(robot, q) - rest)[0]

    parts = modes.split(np.random.default_rng(0).uniform(-0.4, 0.4, (5, robot.num_dofs)))
    parts.turns[:] = parts.exposed[:] = parts.twists[..., 0] = parts.twists[..., 4:] = 0
    parts.bends[:, 3 : modes.moments] = 0
    q, *changes = np.array(parts.joined())
    q[1] = LENGTH
    P = np.transpose([(fitted(q + 1e-5 * x) - fitted(q - 1e-5 * x)) / 2e-5 for x in changes])
    return Twin(q, RATES @ changes, fitted(q), P, np.transpose(changes))


def assert_close(found, expected, tolerance=1e-3):
    """Each column by its own size."""
    errors = np.abs(found - np.asarray(expected)).max(axis=0)
    assert (errors < tolerance * np.abs(expected).max(axis=0)).all()


U = np.array([1, 1, 1, 0.002, 0.002, 1e5])
FED_U = np.array([0, LENGTH, *U])


def test_it_has_the_same_poses_and_springs():
    rod, (q, _, q_alone, P, changes) = rod_with_paths(), twin()
    for s in 0.07, 0.16, LENGTH:
        assert_close(fed(rod).forward_kinematics(q, s), rod.forward_kinematics(q_alone, s), 1e-4)
    assert_close(changes.T @ fed(rod).elastic_force(q), P.T @ rod.elastic_force(q_alone), 1e-4)


def test_winches_and_chambers_count_their_stretch_from_the_shape_at_rest():
    rod, (q, _, q_alone, *_) = rod_with_paths(), twin()
    expected = rod.actuator_efforts(q_alone, U)
    assert_allclose(fed(rod).actuator_efforts(q, FED_U)[2:], expected, rtol=1e-4)
    assert (expected[3:] > U[3:]).all()


def test_each_routed_path_pulls_alike():
    rod, (q, _, q_alone, P, changes) = rod_with_paths(), twin()
    found = changes.T @ fed(rod).actuation_matrix(q)[:, 2:]
    assert_close(found, P.T @ rod.actuation_matrix(q_alone))


@pytest.mark.slow
def test_friction_and_states_act_alike_in_motion():
    rod, state, z = rod_with_paths(), twin(), np.array([0.5, -0.6])
    found = fed(rod).actuation_force(state.q, FED_U, state.qd, auxiliary_state=z)
    expected = rod.actuation_force(state.q_alone, U, state.qd_alone, auxiliary_state=z)
    assert_close(state.changes.T @ found, state.P.T @ expected)


@pytest.mark.slow
def test_its_payloads_and_magnets_act_alike():
    rod, (q, _, q_alone, P, changes) = rod_with_magnets(), twin()
    robot = fed(rod)
    assert_close(
        changes.T @ robot.inertia_matrix(q) @ changes, P.T @ rod.inertia_matrix(q_alone) @ P
    )
    assert_close(changes.T @ robot.gravitational_force(q), P.T @ rod.gravitational_force(q_alone))
    found = changes.T @ robot.actuation_matrix(q)[:, 2:]
    assert_close(found, P.T @ rod.actuation_matrix(q_alone))


LOADS = {
    "a point load": PointLoad(0.15, [0, 0.02, 0.01], [2e-3, 0, 0], "body"),
    "a magnet": Magnetic(
        dipole_field([0.3, 0.05, 0], [300, 100, 200]), [2e4, 0, 0], dipoles=[(0.17, [0, 0.02, 0])]
    ),
    "a distributed load": DistributedLoad(wind, frame="body"),
    # An added mass would feel that q̈ = 0 is not q̈′ = 0.
    "a current": Fluid(viscosity=0.1, velocity=[0, 0.2, 0], added_mass=0),
}


@pytest.mark.parametrize("name", LOADS)
def test_a_load_acts_alike(name):
    rod, state, load = rod_with_paths(), twin(), LOADS[name]
    found = state.changes.T @ load(fed(rod), 0.0, state.q, state.qd)
    assert_close(found, state.P.T @ load(rod, 0.0, state.q_alone, state.qd_alone))
