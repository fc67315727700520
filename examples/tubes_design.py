"""Two concentric tubes are designed by gradient, to reach three targets without ever snapping.

The unknowns are the curvature and the length of each tube's curved end, and the inputs for each
target. Writes output/tubes_design.png.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares

from soromox import presets
from soromox.analysis import static_equilibrium
from soromox.systems import Concentric

jax.config.update("jax_enable_x64", True)

tubes = Concentric(presets.concentric_tubes().rods[:2])
targets = np.array([[0.11, 0.06, 0.0], [0.15, 0.0, 0.045], [0.09, -0.02, -0.02]])  # [m]

# Tubes are nearest to snapping when their tips are flush, and they are bent against each other.
# There, the tips turn faster than the gripped ends, and infinitely so at the point of snapping.
# So with the ends 10° short of opposed, the tips may be at most 30° short.
flush = lambda turn: np.array([np.radians(turn), 0.15, 0.0, 0.15])
LEAST_ANGLE = np.radians(150)


def build(design):
    """`design` has the two curvatures [1/m], and then the two curved lengths [m]."""
    names = [f"rod_{i}.{x}" for x in ("reference_strain[1, 2]", "length[1]") for i in (0, 1)]
    return tubes.set(dict(zip(names, design, strict=True)))


def outcome(design, u):
    """The tip's position, and the angle between the two tubes there."""
    robot = build(design)
    q = static_equilibrium(robot, u).q
    inner, outer = robot.twist(q, robot.length)
    return jnp.append(robot.forward_kinematics(q, robot.length)[:3, 3], inner - outer)


first = np.array([10.0, 5.0, 0.05, 0.05])  # the preset's


def inputs(x):
    """For each target, x holds the inner tube's turn and lead, and the outer's turn and feed."""
    rows = jnp.asarray(x[4:]).reshape(-1, 4)
    return rows.at[:, 1].add(rows[:, 3])


def residuals(x):
    """A miss of 1 mm weighs as much as 5° of lag. The last ones keep the design near the first."""
    design, us = x[:4], jnp.vstack([inputs(x), flush(170)])
    results = jax.vmap(outcome, (None, 0))(design, us)
    misses = 1e3 * (results[:-1, :3] - targets)
    lag = jnp.degrees(jnp.maximum(LEAST_ANGLE - results[-1, 3], 0.0))
    return jnp.hstack([misses.ravel(), lag / 5, 0.3 * (design / first - 1)])


linearized = jax.jit(jax.jacfwd(lambda x: (residuals(x),) * 2, has_aux=True))
guess = np.append(
    first, [[np.arctan2(z, y), 0.04, np.arctan2(z, y), x - 0.03] for x, y, z in targets]
)
lower = [0, 0, 0.01, 0.01, *[-np.inf, 0, -np.inf, 0] * len(targets)]
upper = [20, 20, 0.12, 0.12, *[np.inf, 0.1, np.inf, 0.2] * len(targets)]
scales = [10, 10, 0.05, 0.05, *[1, 0.05, 1, 0.05] * len(targets)]
residual, jacobian = (lambda x: linearized(x)[1]), (lambda x: linearized(x)[0])
found = least_squares(residual, guess, jacobian, (lower, upper), x_scale=scales, ftol=1e-4)
design, us = found.x[:4], inputs(found.x)
print(f"After {found.njev} gradients, the tip misses by {np.abs(found.fun[:9]).max():.3f} mm.")


@jax.jit
def shapes(design, us):
    robot = build(design)

    def shape(u):
        rest, s = static_equilibrium(robot, u), u[1] * np.linspace(0, 1, 60)
        inner, outer = robot.twist(rest.q, robot.length)
        return robot.forward_kinematics_batched(rest.q, s)[:, :3, 3], inner - outer, rest.stable

    return jax.vmap(shape)(us)


figure = plt.figure(figsize=(10, 4.2), layout="constrained")
space, turning = figure.add_subplot(121, projection="3d"), figure.add_subplot(122)
turns = np.arange(0, 361, 2)
rows = np.vstack([us, *map(flush, turns)])
for name, values, color in [("first", first, "#d55e00"), ("optimised", design, "#0072b2")]:
    points, angles, stable = map(np.asarray, shapes(values, rows))
    text = f"{np.round(values[:2], 1)} 1/m over {np.round(1e3 * values[2:])} mm"
    print(f"The {name} tubes have {text}. Stable at every turn: {stable.all()}.")
    turning.plot(turns, np.degrees(angles[len(us) :]), ".", markersize=3, color=color, label=name)
for backbone, u in zip(1e3 * points, us, strict=False):
    space.plot(*backbone.T, color="#0072b2", linewidth=1.5)
    space.plot(*backbone[np.linspace(0, u[1], 60) <= u[3]].T, color="0.45", linewidth=3.5)
space.scatter(*(1e3 * targets.T), color="#009e73", s=50, depthshade=False)
space.set(xlabel="x [mm]", ylabel="y [mm]", zlabel="z [mm]", aspect="equal")
space.locator_params(nbins=4)
figure.get_layout_engine().set(wspace=0.12)
space.set_title("The optimised tubes at their targets")
turning.set(xlabel="Angle between the gripped ends [°]", ylabel="Angle between the tips [°]")
turning.set(xticks=turns[::45], yticks=turns[::45], title="With the tips flush")
turning.legend(frameon=False, markerscale=3)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/tubes_design.png", dpi=90)
