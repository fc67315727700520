"""The derivatives of what happens in one span of the mesh, by the coordinates and by time.

The feeds move the mesh and the materials, so autodiff finds the derivatives by those. The other
coordinates enter only through the angles and the bending moment, in which they are linear.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.chain._shapes import State, gauss_legendre
from soromox.mechanics.chain._spatial import Coordinates, Scalar, Twist, bracket
from soromox.mechanics.sliding._bundle import Bundle, ByRod, Parts
from soromox.mechanics.sliding._mesh import Extents, FeedSlopes, Mesh, Span, with_feed_slopes
from soromox.mechanics.sliding._strains import Strains, backbone_strain
from soromox.native.interface import filtered_jit

__all__ = ["Jet", "Local", "MovingSpan", "Nearby", "moving_mesh"]


@filtered_jit  # so that a kernel traces and evaluates it once, however often it asks
def moving_mesh(bundle: Bundle, exposed: ByRod) -> tuple[FeedSlopes, FeedSlopes]:
    """The extents, and the halves of the cells."""
    mesh = with_feed_slopes(lambda exposed: Mesh.of(bundle, exposed).halves(), exposed)
    return mesh.map(lambda x: x.extents), mesh.map(lambda x: x.cells)


class Local(NamedTuple):
    """A vector, with its derivatives by all coordinates but the feeds."""

    value: Float[Array, " m"]
    jacobian: Float[Array, "m dof"]


class Jet(NamedTuple):
    """A vector, with its whole Jacobian and its two rates in time."""

    value: Float[Array, " m"]
    jacobian: Float[Array, "m dof"]
    rate: Float[Array, " m"]
    acceleration: Float[Array, " m"]

    def part(self, index: int | slice) -> "Jet":
        return Jet(*(x[index] for x in self))


class Nearby(NamedTuple):
    """One span, in a configuration near that for which the mesh was found."""

    bundle: Bundle
    parts: Parts
    extents: Extents
    span: Span
    feeds: ByRod  # by which the exposed lengths have changed

    def strains(self, s: Scalar) -> Strains:
        return Strains.at(self.bundle, self.parts, self.extents, self.span.segments, s)

    def step(self, end: Scalar) -> Local:
        """The logarithm of the backbone's pose at `end`, seen from the start of the span."""
        h = end - self.span.start

        def magnus(curvatures: Float[Array, "2 2"]) -> Twist:
            first, second = map(backbone_strain, curvatures)
            return h * ((first + second) / 2 + np.sqrt(3) / 12 * h * bracket(first, second))

        strains = jax.vmap(lambda X: self.strains(self.span.start + h * X))(gauss_legendre(2)[0])
        by_curvatures = jax.jacfwd(magnus)(strains.curvature).swapaxes(0, 1)
        by_point = jax.vmap(Strains.through_curvature)(strains, by_curvatures)
        jacobian = jax.tree.map(lambda x: x[0] + x[1], by_point).joined()
        return Local(magnus(strains.curvature), jacobian)


class MovingSpan(NamedTuple):
    """One span, and how it moves with the feeds."""

    bundle: Bundle
    extents: FeedSlopes
    span: FeedSlopes

    def near(self, q: Coordinates, feeds: ByRod | None = None) -> Nearby:
        """At q, with the exposed lengths changed by `feeds`."""
        parts = self.bundle.modes.split(q)
        if feeds is None:
            feeds = jnp.zeros_like(parts.exposed)
            return Nearby(self.bundle, parts, self.extents.value, self.span.value, feeds)
        parts = parts._replace(exposed=parts.exposed + feeds)
        return Nearby(self.bundle, parts, self.extents.moved(feeds), self.span.moved(feeds), feeds)

    def jacobian(self, f: Callable[[Nearby], Local], q: Coordinates) -> Local:
        """`f`, with the derivatives by the feeds filled in."""
        return self._with_feeds(f, _value_of(f), q)

    def jet(self, f: Callable[[Nearby], Local], state: State) -> Jet:
        split, value = self.bundle.modes.split, _value_of(f)

        def along_motion(change: Coordinates) -> Array:
            feeds = split(change).exposed
            others = split(change)._replace(exposed=jnp.zeros_like(feeds)).joined()
            return value(self.near(state.q + others, feeds))

        with_rate = lambda change, rate: jax.jvp(along_motion, (change,), (rate,))
        rate, acceleration = jax.jvp(with_rate, (jnp.zeros_like(state.q), state.qd), state[1:])[1]
        return Jet(*self._with_feeds(f, value, state.q), rate, acceleration)

    def _with_feeds(self, f: Callable[[Nearby], Local], value: Callable, q: Coordinates) -> Local:
        modes, local = self.bundle.modes, f(self.near(q))
        by_feeds = jax.jacfwd(lambda feeds: value(self.near(q, feeds)))(jnp.zeros(modes.rods))
        return Local(local.value, modes.split(local.jacobian)._replace(exposed=by_feeds).joined())


def _value_of(f: Callable[[Nearby], Local]) -> Callable[[Nearby], Array]:
    """It is traced once, and no derivative of it builds that of the Jacobian."""
    return jax.jit(lambda near: f(near).value)
