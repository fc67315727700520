"""Any section of the backbone, and any frame fixed to one, found from a sweep."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from soromox.mechanics._chain import Run
from soromox.mechanics._dynamics import transmit
from soromox.mechanics._forces import Loading
from soromox.mechanics._kinematics import Frame
from soromox.mechanics._places import WORLD, Places, Spots
from soromox.mechanics._shapes import Motion, State, VariableStrain
from soromox.mechanics._spatial import Coordinates, Pose, Scalar, Twist, Wrench
from soromox.mechanics._sweep import Sweep, Swept, base_poses, carried_frames
from soromox.native._loops import map_over
from soromox.native._trees import add, row, take

__all__ = ["Located", "motion_in"]


def motion_in(run: Run, swept: Swept, element: Int[Array, ""], X: Scalar) -> Motion:
    """Of the section at X of one element of a run, against that element's base, with q̈ = 0."""
    shape, (q, qd) = row((run.shape, swept.state[:2]), element)
    state = State(q, qd, jnp.zeros_like(q))
    if not isinstance(shape, VariableStrain):
        return shape.motion_at(state, X)
    nodes = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), swept.nodes)
    return shape.motion_from_nodes(state, X, lambda i: row(nodes, element * len(shape.cuts()) + i))


class Located(NamedTuple):
    """Places on a chain in one state.

    For each of their groups that is not on the world, `groups` has the base frames of the elements
    that carry them, and their motions in those frames.
    """

    sweep: Sweep
    places: Places
    groups: dict[int, tuple[Pose, Motion]]

    @staticmethod
    def of(sweep: Sweep, places: Places, with_rates: bool = False) -> "Located":
        """Unless it is `with_rates`, it may not be asked for `rates`, and is quicker."""

        def frames(spots: Spots) -> Motion:
            run, swept = sweep.chain.runs[spots.run], sweep.elements[spots.run]
            if with_rates or spots.along is None:
                return carried_frames(spots, run, swept)

            def frame(element: Array, X: Scalar, offset: Pose) -> Motion:
                motion = motion_in(run, swept, element, X)
                return motion._replace(pose=motion.pose @ offset)

            return map_over(lambda spot: frame(*spot), (*spots.along[:2], spots.offset))

        bases = base_poses(sweep)
        moving = [(i, spots) for i, spots in enumerate(places.groups) if spots.run != WORLD]
        return Located(sweep, places, {i: (s.pick(bases[s.run]), frames(s)) for i, s in moving})

    def poses(self) -> Pose:
        """In the world, stacked."""
        in_world = lambda carried: carried[0] @ carried[1].pose
        moving = {i: map_over(in_world, group) for i, group in self.groups.items()}
        fixed = {i: spots.offset for i, spots in self.places.on_run(WORLD)}
        return self.places.collect(moving | fixed)

    def rates(self) -> tuple[Float[Array, "place 6"], Float[Array, "place 6"]]:
        """The twist ġ g⁻¹ of each in the world's frame, and the rate of that."""
        lift = self.sweep.lift
        assert lift is not None

        def in_world(carried: tuple[Pose, Motion]) -> tuple[Twist, Twist]:
            base, motion = carried
            acceleration = base.twist_to_parent(motion.acceleration)
            return base.twist_to_parent(motion.twist), acceleration - jnp.pad(lift, (3, 0))

        moving = {i: map_over(in_world, group) for i, group in self.groups.items()}
        fixed = {i: (jnp.zeros((len(s.members), 6)),) * 2 for i, s in self.places.on_run(WORLD)}
        return self.places.collect(moving | fixed)

    def loading(self, wrenches: Float[Array, "place 6"]) -> Loading:
        """Of a wrench on each, in the world's frame and about its origin."""

        def on_element(base: Pose, jacobian: Array, wrench: Wrench) -> tuple[Array, Wrench]:
            own = self.sweep.chain.mask * base.wrench_to_child(wrench)
            return own @ jacobian, own

        none = lambda swept: (jnp.zeros_like(swept.state.q), jnp.zeros((len(swept.state.q), 6)))
        by_run = list(map(none, self.sweep.elements))
        for index, (bases, motions) in self.groups.items():
            spots = self.places.groups[index]
            loaded = bases, motions.jacobian, take(wrenches, spots.members)
            shares = map_over(lambda spot: on_element(*spot), loaded)
            count = len(by_run[spots.run][0])
            by_run[spots.run] = add(by_run[spots.run], spots.sum_by_element(shares, count))
        return Loading(self.sweep.chain.join([f for f, _ in by_run]), [w for _, w in by_run])

    def force(self, wrenches: Float[Array, "place 6"]) -> Coordinates:
        """The generalized force of that loading."""
        force, on_elements, *_ = self.loading(wrenches)
        assert force is not None and on_elements is not None
        return force + transmit(self.sweep, on_elements)

    def frame(self) -> Frame:
        """Of the only place. A row of its Jacobian is the force of a unit moment or force on it."""
        pose = take(self.poses(), 0)
        row = lambda unit: self.force(Pose.shift(pose.position).wrench_to_parent(unit)[None])
        return Frame(pose, None, map_over(row, jnp.eye(6)))
