"""Any section of the backbone, found from a sweep."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from soromox.mechanics._chain import Chain, Run
from soromox.mechanics._forces import Loading
from soromox.mechanics._shapes import Motion, State, VariableStrain
from soromox.mechanics._spatial import Pose, Scalar, Wrench
from soromox.mechanics._sweep import Sweep, Swept
from soromox.native._fuse import filtered_jit
from soromox.native._trees import choose, row

__all__ = ["Section", "base_poses", "motion_in", "section_at"]


def base_poses(sweep: Sweep) -> list[Pose]:
    """Of each element in the world, by run."""
    return _base_poses(sweep.chain, [element.child for element in sweep.elements])


@filtered_jit  # so that a kernel computes them once, however many forces ask
def _base_poses(chain: Chain, children: list[Pose]) -> list[Pose]:
    return chain.walk(lambda g, _, child: (g @ child, g), chain.base, children)[1]


def motion_in(run: Run, swept: Swept, element: Int[Array, ""], X: Scalar) -> Motion:
    """Of the section at X of one element of a run, against that element's base, with q̈ = 0."""
    shape, (q, qd) = row((run.shape, swept.state[:2]), element)
    state = State(q, qd, jnp.zeros_like(q))
    if not isinstance(shape, VariableStrain):
        return shape.motion_at(state, X)
    nodes = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), swept.nodes)
    return shape.motion_from_nodes(state, X, lambda i: row(nodes, element * len(shape.cuts()) + i))


class Section(NamedTuple):
    """A section of the backbone, and the element that holds it."""

    base: Pose  # of that element, in the world
    pose: Pose  # in that element's base frame
    # By run: whether each element holds it, and the section's Jacobian if one of them does.
    holds: list[np.ndarray | Array]
    jacobians: list[Float[Array, "6 k"]]

    def loaded(self, chain: Chain, wrench: Wrench) -> Loading:
        """By a wrench that is given in the base frame of its element."""
        by_run = list(zip(self.holds, self.jacobians, strict=True))
        force = chain.join([jnp.where(holds[:, None], wrench @ J, 0.0) for holds, J in by_run])
        return Loading(force, [jnp.where(holds[:, None], wrench, 0.0) for holds, _ in by_run])

    def twists(self, sweep: Sweep, segment: Int[Array, ""]) -> Float[Array, "dof 6"]:
        """Per unit of each q̇, in the world's frame. `segment` is that of the section."""

        def by_run() -> Iterator[Array]:
            parts = sweep.chain.runs, sweep.elements, base_poses(sweep), self.holds, self.jacobians
            for run, swept, bases, holds, own in zip(*parts, strict=True):
                whole = jax.vmap(Pose.twist_to_parent)(bases, swept.jacobian)
                before = (np.array(run.segments) <= segment)[:, None, None]
                own = self.base.twist_to_parent(own)
                yield jnp.where(holds[:, None, None], own, jnp.where(before, whole, 0.0)).mT

        return sweep.chain.join(list(by_run()))


def section_at(sweep: Sweep, segment: Int[Array, ""], X: Scalar) -> Section:
    """At the fraction X of a segment."""
    poses, holds, jacobians = None, [], []
    for run, swept, bases in zip(sweep.chain.runs, sweep.elements, base_poses(sweep), strict=True):
        holds.append((np.array(run.segments) == segment) & run.spans_segment)
        if not run.spans_segment:
            jacobians.append(jnp.zeros_like(swept.jacobian[0]))
            continue
        element = jnp.clip(segment - run.segments[0], 0, len(run.segments) - 1)
        motion = motion_in(run, swept, element, X)
        found = row(bases, element), motion.pose
        poses = found if poses is None else choose(holds[-1].any(), found, poses)
        jacobians.append(motion.jacobian)
    assert poses is not None
    return Section(*poses, holds, jacobians)
