"""A neural network learns the force that a model lacks, from poses at rest and from one motion.

The "real" rod is in a sleeve, which stiffens and damps it. The model knows nothing of that, and
only the tip's positions are measured. Writes output/learned_force.png.
"""

from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from matplotlib.figure import Figure

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.analysis import static_equilibrium
from soromox.environment import Load
from soromox.simulation import Samples
from soromox.systems import PlanarPCS, PlanarPCSParams, PlanarPCSStructure

jax.config.update("jax_enable_x64", True)

params = PlanarPCSParams.hanging(
    length=[0.1, 0.1],
    radius=0.01,
    density=1000.0,
    young_modulus=1e6,
    shear_modulus=3.3e5,
    material_damping_coefficient=2e3,
    reference_strain=[0, 1, 0] * 2,
)
routing = ThreadlikeRouting.linear(intercept=[0, 0.008, 0], end_segment_index=1)
only_bending = PlanarPCSStructure(strain_selector=np.tile([True, False, False], 2))
rod = PlanarPCS(params, only_bending, actuators=ThreadlikeActuator.tendons(routing))


def sleeve(robot, t, q, qd):
    """The truth, which the training sees only through the measurements."""
    return -1e-5 * q**3 - 3e-5 * qd


class LearnedForce(Load):
    """One network gives each segment's moment from its curvature and the rate of that."""

    network: eqx.nn.MLP

    def __call__(self, robot, t, q, qd):
        # The scales bring the network's inputs and outputs near to one.
        features = jnp.column_stack([q / 10, qd / 100])
        return 1e-3 * (jax.vmap(self.network)(features) - self.network(jnp.zeros(2)))


def tip(q):
    return rod.forward_kinematics(q, rod.length)[1:]


def poses(load, tensions):
    at_rest = lambda u: static_equilibrium(rod, u[None], loads=load, throw=False).q
    return jax.vmap(lambda u: tip(at_rest(u)))(tensions)


def motion(load, u):
    path = rod.rollout_to(rod.rest_state(), u, t1=1.5, save_dt=0.025, loads=load, throw=False)
    return jax.vmap(tip)(path.y[:, : rod.num_dofs])


tensions, step = np.linspace(2, 20, 10), Samples([0, 0.8], [15.0, 0.0], hold=True)
measured = poses(sleeve, tensions), motion(sleeve, step)


def loss(load):
    """The mean square distances from the measurements [mm²]."""
    predicted = poses(load, tensions), motion(load, step)
    return 1e6 * sum(jnp.mean((x - y) ** 2) for x, y in zip(predicted, measured, strict=True))


untrained = LearnedForce(eqx.nn.MLP(2, "scalar", 8, 1, jnp.tanh, key=jax.random.key(0)))
weights, rest = eqx.partition(untrained, eqx.is_array)
of_weights = lambda weights, _: loss(eqx.combine(weights, rest))
found = optx.minimise(of_weights, optx.BFGS(1e-6, 1e-6), weights, max_steps=300, throw=False)
learned = eqx.combine(found.value, rest)

# These tensions were not in the training.
others, pulses = np.linspace(1, 19, 10), Samples([0, 0.3, 0.6, 1.0], [8.0, 17.0, 3.0, 11.0], True)
figure = Figure(figsize=(9, 3.4), layout="constrained")
still, moving = figure.subplots(1, 2, sharey=True)
truth = motion(sleeve, pulses)
for load, style, label in (
    (sleeve, "k.", "measured"),
    ((), "--", "model"),
    (learned, "-", "learned"),
):
    path = motion(load, pulses)
    still.plot(others, 1e3 * poses(load, others)[:, 0], style, label=label)
    moving.plot(np.linspace(0, 1.5, len(path)), 1e3 * path[:, 0], style)
    if load is not sleeve:
        error = jnp.sqrt(jnp.mean(jnp.sum((path - truth) ** 2, axis=1)))
        print(f"{label}: {1e3 * error:.2f} mm from a motion that it has not seen")
still.set(xlabel="tension at rest [N]", ylabel="sideways reach of the tip [mm]")
moving.set(xlabel="time [s]")
still.legend(frameon=False)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/learned_force.png", dpi=90)
