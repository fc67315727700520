"""Any section of the backbone, and any frame fixed to one, found from a sweep."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from soromox.mechanics.chain._chain import Run
from soromox.mechanics.chain._kinematics import Frame
from soromox.mechanics.chain._places import WORLD, PlaceGroup, Places
from soromox.mechanics.chain._shapes import Motion, State, VariableStrain
from soromox.mechanics.chain._spatial import Coordinates, Pose, Scalar, Twist, Wrench
from soromox.mechanics.chain._sweep import Sweep, SweptElement, base_poses, carried_frames
from soromox.mechanics.forces._forces import Loading
from soromox.native.interface import add, map_over, row, take

__all__ = ["Located", "motion_in"]


def motion_in(run: Run, swept: SweptElement, element: Int[Array, ""], X: Scalar) -> Motion:
    """The motion of the section at the fraction X of one element, against that element's base.

    Its pose, Jacobian and twist are right. Its acceleration must not be used.
    """
    shape, (q, qd) = row((run.shape, swept.state[:2]), element)
    state = State(q, qd, jnp.zeros_like(q))
    if not isinstance(shape, VariableStrain):
        return shape.motion_at(state, X)
    nodes = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), swept.nodes)
    return shape.motion_from_nodes(state, X, lambda i: row(nodes, element * len(shape.cuts()) + i))


class Located(NamedTuple):
    """Places on a chain in one state: where they are, and what wrenches on them do.

    `groups` has an entry for each group of the places that is not fixed to the world. It holds the
    base frames of the elements that carry them, and their motions in those frames.
    """

    sweep: Sweep
    places: Places
    groups: dict[int, tuple[Pose, Motion]]

    @staticmethod
    def of(sweep: Sweep, places: Places, with_rates: bool = False) -> "Located":
        """Locate the places. Leaving out `with_rates` is quicker, but then `rates` is wrong."""

        def frames(group: PlaceGroup) -> Motion:
            run, swept = sweep.chain.runs[group.run], sweep.elements[group.run]
            if with_rates or group.along is None or sweep.chain.slides:
                return carried_frames(group, run, swept)

            def frame(element: Array, X: Scalar, offset: Pose) -> Motion:
                motion = motion_in(run, swept, element, X)
                return motion._replace(pose=motion.pose @ offset)

            return map_over(lambda place: frame(*place), (*group.along[:2], group.offset))

        bases = base_poses(sweep)
        moving = [(i, group) for i, group in enumerate(places.groups) if group.run != WORLD]
        return Located(sweep, places, {i: (s.pick(bases[s.run]), frames(s)) for i, s in moving})

    def poses(self) -> Pose:
        """The pose of each place in the world, stacked."""
        in_world = lambda carried: carried[0] @ carried[1].pose
        moving = {i: map_over(in_world, carried) for i, carried in self.groups.items()}
        fixed = {i: group.offset for i, group in self.places.on_run(WORLD)}
        return self.places.collect(moving | fixed)

    def rates(self) -> tuple[Float[Array, "place 6"], Float[Array, "place 6"]]:
        """The twist ġ g⁻¹ of each place in the world's frame, and the rate of that twist."""
        world_acceleration = self.sweep.world_acceleration
        assert world_acceleration is not None

        def in_world(carried: tuple[Pose, Motion]) -> tuple[Twist, Twist]:
            base, motion = carried
            acceleration = base.twist_to_parent(motion.acceleration)
            return base.twist_to_parent(motion.twist), acceleration - jnp.pad(
                world_acceleration, (3, 0)
            )

        moving = {i: map_over(in_world, carried) for i, carried in self.groups.items()}
        fixed = {i: (jnp.zeros((len(s.members), 6)),) * 2 for i, s in self.places.on_run(WORLD)}
        return self.places.collect(moving | fixed)

    def loading(self, wrenches: Float[Array, "place 6"]) -> Loading:
        """The loading of a wrench on each place, in the world's frame and about its origin."""

        def on_element(base: Pose, jacobian: Array, wrench: Wrench) -> tuple[Array, Wrench]:
            own = self.sweep.chain.mask * base.wrench_to_child(wrench)
            return own @ jacobian, own

        coordinates = [swept.state.q for swept in self.sweep.elements]
        by_run = [(jnp.zeros_like(q), jnp.zeros((len(q), 6))) for q in coordinates]
        for index, (bases, motions) in self.groups.items():
            group = self.places.groups[index]
            loaded = bases, motions.jacobian, take(wrenches, group.members)
            shares = map_over(lambda place: on_element(*place), loaded)
            count = len(by_run[group.run][0])
            by_run[group.run] = add(by_run[group.run], group.sum_by_element(shares, count))
        return Loading(self.sweep.chain.join([f for f, _ in by_run]), [w for _, w in by_run])

    def force(self, wrenches: Float[Array, "place 6"]) -> Coordinates:
        """The generalized force of the same wrenches as in `loading`."""
        return self.loading(wrenches).generalized_force(self.sweep)

    def frame(self) -> Frame:
        """The pose and the Jacobian of the only place.

        Each row of the Jacobian is the generalized force of a unit moment or a unit force on it.
        """
        pose = take(self.poses(), 0)
        jacobian_row = lambda unit: self.force(
            Pose.shift(pose.position).wrench_to_parent(unit)[None]
        )
        return Frame(pose, None, map_over(jacobian_row, jnp.eye(6)))
