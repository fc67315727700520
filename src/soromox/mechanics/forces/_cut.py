"""A cut through a backbone, and the sum of the wrenches on all that lies beyond it.

This is the free-body diagram behind `section_wrench`. All wrenches here are in the world's frame,
and about its origin.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.mechanics.chain._bases import BASES
from soromox.mechanics.chain._chain import Run
from soromox.mechanics.chain._places import WORLD, Places
from soromox.mechanics.chain._shapes import Joint, Motion, Rod, gauss_legendre
from soromox.mechanics.chain._spatial import Inertia, Pose, Scalar, Wrench
from soromox.mechanics.chain._sweep import Sweep, SweptElement, base_poses
from soromox.native.interface import map_over, row, sum_over, summed, take

__all__ = ["Cut"]


class Cut(NamedTuple):
    """The section at the fraction X of a segment. Each method sums wrenches beyond it."""

    sweep: Sweep
    segment: Int[Array, ""]
    X: Scalar  # the fraction of that segment's length
    is_beyond: Bool[Array, " segment"]  # for each other segment

    def of_points(
        self, segments: Int[Array, " point"], X: Array, wrenches: Float[Array, "point 6"]
    ) -> Wrench:
        """Sum wrenches on points of the backbones. One right at the cut counts as beyond it."""
        counts = jnp.where(segments == self.segment, X >= self.X, self.is_beyond[segments])
        return jnp.where(counts[:, None], wrenches, 0.0).sum(axis=0)

    def of_places(self, places: Places, wrenches: Float[Array, "place 6"]) -> Wrench:
        total = jnp.zeros(6)
        for group in places.groups:
            if group.run == WORLD:
                continue
            segments = group.pick(jnp.array(self.sweep.chain.runs[group.run].segments, np.int32))
            own, X = take(wrenches, group.members), jnp.ones(len(group.members))
            if group.along is not None:
                own, X = jnp.where(group.along.holds[:, None], own, 0.0), group.along.X
            total += self.of_points(segments, X, own)
        return total

    def of_nodes(self, run: Run, wrenches: Float[Array, "count node 6"]) -> Wrench:
        """Sum a distributed load, given as its wrenches at the Gauss nodes of a run's elements."""
        return self._sum_beyond(run, wrenches, _weights_beyond(wrenches.shape[1], self.X))

    def inertial(self) -> Wrench:
        """The rate of the momentum of all beyond the cut, less its weight."""
        chain = self.sweep.chain
        by_run = zip(chain.runs, self.sweep.elements, base_poses(self.sweep), strict=True)
        terms = [jnp.zeros(6)]
        for run, swept, bases in by_run:
            if run.inertia is not None:
                terms.append(self._of_own_masses(run, swept, bases))
            if chain.masses is not None and run.spans_segment:
                terms.append(self._of_payloads(run, swept, bases))
        return summed(terms)

    def _of_own_masses(self, run: Run, swept: SweptElement, bases: Pose) -> Wrench:
        def of_element(element: tuple) -> Float[Array, "mass 6"]:
            shape, inertia, state, rates, base = element
            motions = take(shape.motions(state), range(len(inertia.mass)))
            return map_over(
                lambda x: _inertial_wrench(base, x[0].carried(*rates), x[1]), (motions, inertia)
            )

        assert run.inertia is not None
        wrenches = map_over(of_element, (run.shape, run.inertia, swept.state, swept.rates, bases))
        if isinstance(run.shape, Rod):  # Any further mass lies at its end.
            shares = jnp.append(_weights_beyond(run.shape.num_nodes, self.X), 1.0)
            return self._sum_beyond(run, wrenches, shares[: wrenches.shape[1]])
        # A rigid link has all its mass at its centre.
        assert isinstance(run.shape, Joint)
        tip, mass, moment = run.shape.tip, run.inertia.mass[:, 0], run.inertia.moment[:, 0]
        is_beyond = jnp.sum(moment * tip, axis=1) >= self.X * mass * jnp.sum(tip**2, axis=1)
        return self._sum_beyond(run, wrenches, (is_beyond | (self.X <= 0))[:, None])

    def _of_payloads(self, run: Run, swept: SweptElement, bases: Pose) -> Wrench:
        def of_payload(payload: tuple) -> Wrench:
            segment, X, inertia = payload
            carries = segment == np.array(run.segments)
            element = jnp.argmax(carries).astype(np.int32)
            shape, state, rates, base = row((run.shape, swept.state, swept.rates, bases), element)
            wrench = _inertial_wrench(base, shape.motion_at(state, X).carried(*rates), inertia)
            return self.of_points(segment[None], X[None], wrench[None]) * carries.any()

        masses = self.sweep.chain.masses
        assert masses is not None
        return sum_over(of_payload, (masses.segment, masses.X, masses.inertia))

    def _sum_beyond(
        self, run: Run, wrenches: Float[Array, "count node 6"], shares: Array
    ) -> Wrench:
        """Elements beyond the cut count fully, and the nodes of the cut one by their `shares`."""
        segments = np.array(run.segments, np.int32)[:, None]
        weights = jnp.where(segments == self.segment, shares, self.is_beyond[segments])
        return jnp.sum(weights[..., None] * wrenches, axis=(0, 1))


def _inertial_wrench(base: Pose, motion: Motion, inertia: Inertia) -> Wrench:
    wrench = inertia.to_parent(motion.pose).wrench(motion.twist, motion.acceleration)
    return base.wrench_to_parent(wrench)


def _weights_beyond(count: int, X: Scalar) -> Float[Array, " node"]:
    """For each Gauss node, the share of its weight that lies beyond the fraction X.

    With these shares, the Gauss sum is the integral from X to 1 of the polynomial through the
    nodes. In shifted Legendre polynomials Pⱼ, the share of the node Xᵢ is Σ (2j + 1) Pⱼ(Xᵢ) ∫ Pⱼ.
    """
    nodes, weights = gauss_legendre(count)
    legendre = lambda X: jnp.stack(BASES["legendre"](jnp.asarray(X), count - 1)[:count])
    integrals = (1 - X) * legendre(X + (1 - X) * nodes) @ weights
    return (integrals * (2 * np.arange(count) + 1)) @ legendre(nodes)
