"""Forces that act all along the backbones, and on frames of the body.

Such a force states only its law, for one slice of a backbone and for one frame. This module sums
that over the Gauss nodes, and finds its slope by differentiating the law. A law that jumps or kinks
along the backbone is summed piece by piece, between its edges.
"""

import abc
import functools
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from soromox.geometry.interface import cross, skew
from soromox.mechanics.chain._backbone import Located
from soromox.mechanics.chain._places import Places
from soromox.mechanics.chain._shapes import Motion, Rod, Shape, State, gauss_legendre
from soromox.mechanics.chain._skin import SegmentOutline, Skin, Slice
from soromox.mechanics.chain._spatial import Pose, Scalar, Twist, Vector, Wrench, velocity_in_world
from soromox.mechanics.chain._sweep import Sweep, base_poses
from soromox.mechanics.dynamics._articulated import Block
from soromox.mechanics.forces._cut import Cut
from soromox.mechanics.forces._edges import has_edges, piece_ends
from soromox.mechanics.forces._forces import Blocks, Force, Instant, Linearized, Loading
from soromox.mechanics.sliding._pieces import ExposedSegment, covered_lengths
from soromox.native.interface import Closure, add, call_when, frozen, map_over, take

__all__ = ["BodyForce", "Moving"]

_LINK_NODES = 3  # along a rigid link


class Moving(NamedTuple):
    """The pose and the motion of a frame, in the world's axes."""

    pose: Pose
    twist: Twist  # the angular velocity, and the velocity of the frame's origin
    acceleration: Vector  # of that origin

    def perturbed(self, change: Twist, gamma_h: Scalar) -> "Moving":
        """This frame within a stage of the solver, if its accelerations grew by `change`.

        To first order, its twist then changes by γh times that, and its pose by (γh)² times that.
        """
        (R, position), shift = self.pose, gamma_h**2 * change
        pose = Pose(R + skew(shift[:3]) @ R, position + shift[3:])
        return Moving(pose, self.twist + gamma_h * change, self.acceleration + change[3:])


class _Sample(NamedTuple):
    """A node or a frame, on which a law acts."""

    moving: Moving
    # It takes the twist of the element's base, and that element's own q̇, to `moving.twist`.
    jacobian: Float[Array, "6 6+k"]
    law: Callable[[Moving], Wrench]


class _Element(NamedTuple):
    """All that the samples along one element's backbone depend on."""

    shape: Shape | ExposedSegment
    state: State
    base_rates: tuple[Twist, Twist]
    nodes: Motion | None
    base: Pose
    outline: SegmentOutline
    length: Scalar
    is_acted_on: Array | np.ndarray
    counts_from: Scalar  # the fraction X before which its pieces are left out


class BodyForce(Force):
    """A force that is given by its laws `on_slice` and `on_frame`.

    Each gives a wrench in the world's axes, about the origin of the frame that moves.
    """

    skin: Skin
    acts_on: tuple[bool, ...] = eqx.field(static=True)  # for each segment, or each sliding rod
    frames: Places
    of_frames: PyTree  # stacked: what `on_frame` needs to know of each

    reads_elements: ClassVar[bool] = True
    # Of sliding rods it then reaches the covered ones too, and counts arc lengths along each.
    is_field: ClassVar[bool] = True
    acts_on_material: ClassVar[bool] = False

    @property
    def reads_arc_length(self) -> bool:
        """Whether `on_slice` hands the arc length to a user's function, which may jump."""
        return False

    @abc.abstractmethod
    def on_slice(self, moving: Moving, section: Slice, now: Instant) -> Wrench:
        """The wrench on a slice of a backbone, per unit of rest length."""

    def on_frame(self, moving: Moving, frame_data: PyTree, now: Instant) -> Wrench:
        """The wrench on one of `frames`. `frame_data` is its row of `of_frames`."""
        return jnp.zeros(6)

    def apply(self, sweep: Sweep, now: Instant) -> Loading:
        by_run = []
        sums = self._by_element(sweep, now, _on_element)
        for rows, swept in zip(sums, sweep.elements, strict=True):
            count, k = swept.state.q.shape
            by_run.append(jnp.zeros((count, 6 + k)) if rows is None else rows)
        return Loading.of_elements(sweep.chain, by_run)

    def linearize(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Linearized:
        slopes = frozen(self)._slopes(*frozen((sweep, now, gamma_h)))
        return Linearized(self.apply(sweep, now), (slopes,))

    def inertia(self, sweep: Sweep, now: Instant) -> Blocks:
        return self._slopes(sweep, now, jnp.zeros(()))

    def beyond(self, cut: Cut, now: Instant) -> Wrench:
        total = jnp.zeros(6)
        if self._law_with_edges(now) is None:
            for index, wrenches in self._at_nodes(cut.sweep, now, _about_origin):
                total += cut.of_nodes(cut.sweep.chain.runs[index], wrenches)
        else:
            is_cut = np.arange(len(cut.is_beyond)) == cut.segment
            counts_from = jnp.where(is_cut, cut.X, jnp.where(cut.is_beyond, 0.0, 1.0))
            for _, wrenches in self._at_nodes(cut.sweep, now, _about_origin, True, counts_from):
                total += wrenches.sum(axis=0)
        if by_group := dict(self._at_frames(cut.sweep, now, _about_origin)):
            total += cut.of_places(self.frames, self.frames.collect(by_group))
        return total

    def samples(self, sweep: Sweep, now: Instant) -> tuple[Float[Array, "sample 3"], Array]:
        """Where it acts, and with what wrench about each of those points."""
        f = lambda sample: jnp.append(sample.moving.pose.position, sample.law(sample.moving))
        found = [x.reshape(-1, 9) for _, x in self._at_nodes(sweep, now, f)]
        if by_group := dict(self._at_frames(sweep, now, f)):
            found.append(self.frames.collect(by_group))
        table = jnp.concatenate([jnp.zeros((0, 9)), *found])
        return table[:, :3], table[:, 3:]

    def _slopes(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Blocks:
        """−Σ Jᵀ S J over each element's samples, where S is the derivative of the law."""

        def block(sample: _Sample) -> Array:
            perturbed = lambda change: sample.law(sample.moving.perturbed(change, gamma_h))
            slope = jax.jacfwd(perturbed)(jnp.zeros(6))
            # A law with a kink may have no finite slope. Newton's method does without it.
            slope = jnp.where(jnp.abs(slope) < np.inf, slope, 0.0)
            return -sample.jacobian.T @ (slope @ sample.jacobian)

        return Blocks([Block(whole=x) for x in self._by_element(sweep, now, block)])

    def _by_element(self, sweep: Sweep, now: Instant, f: Callable) -> list[Array | None]:
        """For each run, the sum of `f(sample)` over the samples of each of its elements.

        A run without samples gets None.
        """
        sums: list[Array | None] = [None] * len(sweep.elements)
        for index, terms in self._at_nodes(sweep, now, f, summed=True):
            sums[index] = terms
        for group_index, terms in self._at_frames(sweep, now, f):
            group = self.frames.groups[group_index]
            terms = group.sum_by_element(terms, len(sweep.chain.runs[group.run].segments))
            sums[group.run] = terms if sums[group.run] is None else add(sums[group.run], terms)
        return sums

    def _law_with_edges(self, now: Instant) -> Closure | None:
        """`on_slice` as a function of the arc length and then the rest; None if that is smooth."""
        if not self.reads_arc_length:
            return None
        zero, vector = jnp.zeros(()), jnp.zeros(3)
        moving = Moving(Pose(jnp.eye(3), vector), jnp.zeros(6), vector)
        section = Slice(zero, vector, jnp.zeros(2), zero, zero, zero)
        at = lambda s, moving, section: self.on_slice(moving, section._replace(s=s), now)
        law = Closure(at, zero, moving, section)
        return law if has_edges(law) else None

    def _at_nodes(
        self,
        sweep: Sweep,
        now: Instant,
        f: Callable,
        summed: bool = False,
        counts_from: Float[Array, " segment"] | None = None,
    ) -> Iterator[tuple[int, Array]]:
        """For each run on which it acts, its index and `f(sample)` by element and by node."""
        chain, acts_on = sweep.chain, np.array(self.acts_on)
        law_with_edges = self._law_with_edges(now)
        counts_from = jnp.zeros(len(acts_on)) if counts_from is None else counts_from

        def of_element(_: None, element: _Element) -> tuple[None, Array]:
            along = element.shape.direction()

            def of_node(node: tuple[Scalar, Scalar, Motion]) -> Array:
                X, weight, motion = node
                section, ds = element.outline.at(X, element.length, along), weight * element.length

                def law(moving: Moving) -> Wrench:
                    wrench = ds * self.on_slice(moving, section, now)
                    return jnp.where(element.is_acted_on, wrench, 0)

                return f(_sample(sweep, element.base, motion.carried(*element.base_rates), law))

            if law_with_edges is not None:
                return None, _by_piece(of_node, law_with_edges, element, summed)
            terms = map_over(of_node, _gauss_nodes(element.shape, element.state, element.nodes))
            return None, terms.sum(axis=0) if summed else terms

        if chain.slides:
            if acts_on.any():
                terms = self._on_sliding_rods(sweep, lambda element: of_element(None, element)[1])
                yield 0, terms.sum(axis=0, keepdims=True) if summed else terms
            return
        by_run = zip(chain.runs, sweep.elements, base_poses(sweep), strict=True)
        for index, (run, swept, bases) in enumerate(by_run):
            segments = list(run.segments)
            if not (run.spans_segment and run.has_backbone and acts_on[segments].any()):
                continue
            outlines, lengths = take((self.skin.outlines(), chain.segment_length), segments)
            elements = _Element(
                shape=run.shape,
                state=swept.state,
                base_rates=swept.rates,
                nodes=swept.nodes,
                base=bases,
                outline=outlines,
                length=lengths,
                is_acted_on=acts_on[segments],
                counts_from=take(counts_from, segments),
            )
            yield index, jax.lax.scan(of_element, None, elements)[1]

    def _on_sliding_rods(self, sweep: Sweep, f: Callable[[_Element], Array]) -> Array:
        """`f` of the exposed part of each segment on which it acts, stacked."""
        shape, nodes = sweep.chain.sliding, sweep.elements[0].sliding_nodes()[1]
        rates, port = take((sweep.elements[0].rates, base_poses(sweep)[0]), 0)
        assert shape is not None
        exposed = shape.bundle.modes.split(sweep.state.q).exposed
        firsts = jnp.zeros_like(exposed) if self.acts_on_material else covered_lengths(exposed)

        def of_segment(rod: int, segment: Array) -> Array:
            own = ExposedSegment.of(shape, nodes, rod, segment, firsts[rod], exposed[rod])
            element = _Element(
                shape=own,
                state=sweep.state,
                base_rates=rates,
                nodes=None,
                base=port,
                outline=own.outline(self.acts_on_material, exposed.max()),
                length=own.length,
                is_acted_on=np.asarray(True),
                counts_from=jnp.zeros(()),
            )
            return call_when(own.length > 0, lambda: f(element))

        def of_rod(rod: int) -> Array:
            segments = np.arange(shape.bundle.tubes[rod].num_segments, dtype=np.int32)
            return jax.lax.map(functools.partial(of_segment, rod), segments)

        return jnp.concatenate([of_rod(rod) for rod, acts in enumerate(self.acts_on) if acts])

    def _at_frames(self, sweep: Sweep, now: Instant, f: Callable) -> Iterator[tuple[int, Array]]:
        """The index of each group of `frames` that moves, and `f(sample)` of its members."""

        def of_frame(frame: tuple[Pose, Motion, PyTree]) -> Array:
            base, motion, frame_data = frame
            law = lambda moving: self.on_frame(moving, frame_data, now)
            return f(_sample(sweep, base, motion, law))

        for index, carried in Located.of(sweep, self.frames, with_rates=True).groups.items():
            frame_data = take(self.of_frames, self.frames.groups[index].members)
            yield index, map_over(of_frame, (*carried, frame_data))


def _num_nodes(shape: Shape | ExposedSegment) -> int:
    return shape.num_nodes if isinstance(shape, Rod | ExposedSegment) else _LINK_NODES


def _gauss_nodes(
    shape: Shape | ExposedSegment, state: State, known: Motion | None
) -> tuple[np.ndarray, np.ndarray, Motion]:
    """The fractions X, the weights and the motions of an element's Gauss nodes."""
    if not isinstance(shape, Rod):
        X, weights = gauss_legendre(_num_nodes(shape))
        return X, weights, map_over(lambda X: shape.motion_at(state, X), X)
    motions = shape.motions(state) if known is None else known
    return *gauss_legendre(shape.num_nodes), take(motions, range(shape.num_nodes))


def _by_piece(of_node: Callable, law: Closure, element: _Element, summed: bool) -> Array:
    """`of_node` at the Gauss nodes of each piece between the law's edges, or the sum of that."""
    shape = element.shape
    nodes, weights = gauss_legendre(_num_nodes(shape))
    borders = jnp.append(0.0, piece_ends(law, element.outline.start, element.length))
    borders = jnp.where(borders < element.counts_from, element.counts_from, borders)

    def of_piece(begin: Scalar, end: Scalar) -> Array:
        at = lambda X, weight: of_node((X, weight, shape.motion_at(element.state, X)))
        width = end - begin
        terms = map_over(lambda node: at(*node), (begin + width * nodes, width * weights))
        return terms.sum(axis=0) if summed else terms

    unless_empty = lambda ends: call_when(ends[1] > ends[0], of_piece, *ends)
    terms = jax.lax.map(unless_empty, (borders[:-1], borders[1:]))
    return terms.sum(axis=0) if summed else terms


def _sample(sweep: Sweep, base: Pose, motion: Motion, law: Callable) -> _Sample:
    """`motion` is the absolute one, in the frame `base` of the element that carries the sample."""
    mask = sweep.chain.mask
    in_world = functools.partial(velocity_in_world, base, motion.pose.position, mask=mask)
    assert sweep.world_acceleration is not None
    twist = in_world(motion.twist)
    # The acceleration of a material point has ω × v more than the rate of the twist.
    acceleration = in_world(motion.acceleration)[3:] + cross(twist[:3], twist[3:])
    acceleration -= sweep.world_acceleration
    jacobian = in_world(jnp.hstack([np.diag(mask), motion.jacobian]))
    return _Sample(Moving(base @ motion.pose, twist, acceleration), jacobian, law)


def _on_element(sample: _Sample) -> Float[Array, " 6+k"]:
    """The sample's wrench on its element's base, and its force on that element's coordinates."""
    return sample.law(sample.moving) @ sample.jacobian


def _about_origin(sample: _Sample) -> Wrench:
    return Pose.shift(sample.moving.pose.position).wrench_to_parent(sample.law(sample.moving))
