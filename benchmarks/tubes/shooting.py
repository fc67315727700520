"""A plain shooting solver for unloaded concentric tubes, which shares nothing with the library.

It is the usual one (Rucker, Jones and Webster 2010). Newton's method finds each tube's twist rate
at the port, such that no torque is left at its tip. The equations are integrated by Runge–Kutta
steps of order four between the places where a tube ends or starts to be curved.
"""

import jax
import jax.numpy as jnp
import numpy as np

# Of the tubes of `presets.concentric_tubes`, innermost first, in SI units.
BORES, DIAMETERS = np.array([1.30e-3, 1.62e-3, 2.06e-3]), np.array([1.524e-3, 1.80e-3, 2.35e-3])
LENGTHS, CURVATURES, CURVED_LENGTH = np.array([0.463, 0.3305, 0.199]), np.array([10, 5, 7]), 0.05
BENDING = 58e9 * np.pi * (DIAMETERS**4 - BORES**4) / 64
POISSON = 0.3


def _integrate(rates_at_port, u, steps):
    """The tip's position, and the twist rate at each tube's tip."""
    turns, exposed = u[::2], u[1::2]
    cuts = jnp.sort(
        jnp.concatenate([jnp.zeros(1), exposed, jnp.maximum(exposed - CURVED_LENGTH, 0)])
    )

    def through_section(state, ends):
        middle, h = ends.mean(), (ends[1] - ends[0]) / steps
        is_there = middle < exposed
        curvatures = jnp.where(is_there & (middle > exposed - CURVED_LENGTH), CURVATURES, 0.0)
        stiffness = jnp.maximum(BENDING @ is_there, BENDING.min())

        def slope(state):
            angles, rates, axes, _ = state
            directions = jnp.stack([jnp.cos(angles), jnp.sin(angles)])
            y, z = directions @ (BENDING * curvatures) / stiffness
            changes = (1 + POISSON) * curvatures * (y * directions[1] - z * directions[0])
            turning = jnp.stack([y * axes[1] + z * axes[2], -y * axes[0], -z * axes[0]])
            return rates * is_there, changes, turning, axes[0]

        def step(state, _):
            moved = lambda by, slope: jax.tree.map(lambda x, dx: x + by * dx, state, slope)
            first = slope(state)
            second = slope(moved(h / 2, first))
            third = slope(moved(h / 2, second))
            fourth = slope(moved(h, third))
            mean = jax.tree.map(
                lambda a, b, c, d: a + 2 * (b + c) + d, first, second, third, fourth
            )
            return moved(h / 6, mean), None

        return jax.lax.scan(step, state, length=steps)[0], None

    at_port = turns + (LENGTHS - exposed) * rates_at_port, rates_at_port, jnp.eye(3), jnp.zeros(3)
    _, rates, _, tip = jax.lax.scan(through_section, at_port, jnp.stack([cuts[:-1], cuts[1:]], 1))[
        0
    ]
    return tip, rates


def _newton_step(rates, u, steps):
    left_over = lambda rates: (_integrate(rates, u, steps)[1],) * 2
    jacobian, residual = jax.jacfwd(left_over, has_aux=True)(rates)
    return -jnp.linalg.solve(jacobian, residual)


def solve(u, guess, steps=2):
    """The tip, and the twist rates at the port. `steps` is the number in each section."""

    def iterate(state):
        rates, _, count = state
        step = _newton_step(rates, jax.lax.stop_gradient(u), steps)
        size = jnp.abs(step * LENGTHS).max()
        return rates + step * jnp.minimum(1, 0.5 / size), size, count + 1

    goes_on = lambda state: (state[1] > 1e-6) & (state[2] < 30)
    rates = jax.lax.while_loop(goes_on, iterate, (guess, jnp.ones(()), 0))[0]
    return _integrate(rates, u, steps)[0], rates


def solve_with_jacobian(u, guess, steps=2):
    """The tip's derivatives by the inputs, by the implicit function theorem; and the rates."""
    rates = solve(u, guess, steps)[1]
    (tip_by_rates, tip_by_u), (by_rates, by_u) = jax.jacfwd(_integrate, (0, 1))(rates, u, steps)
    return tip_by_u - tip_by_rates @ jnp.linalg.solve(by_rates, by_u), rates
