"""Which element of the chain carries each member of an assembly, and where on it.

A rigid body that is welded to another one adds to that one's element, and has none of its own.
"""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from soromox._base.params import assemble
from soromox.geometry import poses
from soromox.mechanics.interface import (
    Anchor,
    Chain,
    Places,
    Pose,
    Scalar,
    Site,
    body_of,
    offsets_of,
)
from soromox.native.interface import filtered_jit, joined, map_over, take
from soromox.systems.assembly._members import Member, Members
from soromox.systems.assembly._part import WORLD_NAME, LoopJoint

if TYPE_CHECKING:
    from soromox.systems.assembly._assembly import Assembly

__all__ = ["Layout", "Mounting", "mounting_of"]


class Mounting(NamedTuple):
    """Two poses for each member, stacked in the order of `Layout.ordered`."""

    on: Pose  # where it is mounted, in the frame of the section or the element that carries it
    # Its own frame in that of its owner. It is the identity unless the member is welded. An extra
    # last row has the assembly's base in the world.
    frames: Pose


class Layout:
    """How the members of an assembly map to the elements and segments of its chain.

    Attributes:
        ordered: The members from the roots outward.
        row: The index of each in `ordered`, by name. The world comes last.
        owner: The member on whose elements each one lies. That is itself, unless it is welded.
        segments: The segments of the chain that belong to each owner.
    """

    def __init__(self, assembly: "Assembly") -> None:
        self.assembly, self.members = assembly, Members(assembly)
        self.ordered = self.members.from_the_roots()
        self.row = {member.name: row for row, member in enumerate(self.ordered)}
        self.row[WORLD_NAME] = len(self.ordered)
        self.owner = {WORLD_NAME: WORLD_NAME}
        for member in self.ordered:
            self.owner[member.name] = (
                self.owner[member.parent] if self._is_welded(member) else member.name
            )
        owners = [member for member in self.members if self.owner[member.name] == member.name]
        counts = [len(x.part.model.segment_length) if x.has_backbone else 1 for x in owners]
        borders = itertools.pairwise(itertools.accumulate(counts, initial=0))
        # A rigid body's element counts as a segment without length.
        self.segments = {x.name: range(*own) for x, own in zip(owners, borders, strict=True)}

    def along(self, site: Site | None) -> tuple[Int[Array, ""], Scalar] | None:
        """The chain's segment and the fraction of it, if the site has an arc length."""
        if site is None or site.s is None:
            return None
        segment, X = body_of(self.members[site.part].part.model).chain().place(site.s)
        return segment + self.segments[site.part].start, X

    def places(self, chain: Chain, sites: Sequence[Site]) -> Places:
        """The frames on the chain that these sites mean."""

        def anchor(site: Site) -> Anchor:
            owner = self.owner[site.part]
            if owner == WORLD_NAME:
                return Anchor()
            return chain.anchor(self.segments[owner], self.along(site))

        frames = take(mounting_of(self.assembly).frames, [self.row[site.part] for site in sites])
        offsets = map_over(lambda pair: pair[0] @ pair[1], (frames, offsets_of(sites)))
        return Places.of(chain.runs, list(map(anchor, sites)), offsets)

    def cut_at(self, site: Site) -> tuple[Int[Array, ""], Scalar, Bool[Array, " segment"]]:
        """The site's segment, the fraction of it, and which other segments lie beyond.

        A rigid body is cut at its joint.
        """
        if site.part not in self.segments:
            raise ValueError(
                f"`s` must lie on a backbone, or on a body that has a joint or stands in the "
                f"world. {site.part!r} is welded to another body, or is no body."
            )
        own, has_backbone = self.segments[site.part], self.members[site.part].has_backbone
        at_end = lambda segment, X: (jnp.asarray(segment, np.int32), jnp.asarray(X, float))
        segment, X = self.along(site) or at_end(own[-1], has_backbone)
        is_beyond = {WORLD_NAME: jnp.array(False)}
        for member in self.ordered:
            is_beyond[member.name] = is_beyond[member.parent]
            if member.parent == site.part:
                on = self.along(member.part.on) or at_end(own[-1], 1)
                is_beyond[member.name] = (on[0] > segment) | ((on[0] == segment) & (on[1] >= X))
        flags = [
            index > segment if name == site.part else is_beyond[name]
            for name, indices in self.segments.items()
            for index in indices
        ]
        return segment, X, jnp.stack(flags)

    def is_rigid_loop(self, loop: LoopJoint) -> bool:
        """Whether no rod lies on the way from one of the loop joint's sites to the other."""

        def way_to_world(name: str) -> set[str]:
            return set() if name == WORLD_NAME else {name, *way_to_world(self.members[name].parent)}

        a, b = way_to_world(loop.a.part), way_to_world(loop.b.part)
        # A loop that ends on a rod from which it also branches runs along that rod.
        names = (a ^ b) | ({loop.a.part, loop.b.part} - {WORLD_NAME})
        return not any(hasattr(self.members[name].part.model, "material") for name in names)

    def _is_welded(self, member: Member) -> bool:
        """Whether the member lies on the element of another, or on the world, without its own."""
        if member.has_backbone or member.joint_coordinates:
            return False
        if member.parent == WORLD_NAME:
            return not member.part._is_rigid  # a body keeps its mass; a mere frame has none
        owner = self.owner[member.parent]
        if owner == WORLD_NAME:
            return not member.part._is_rigid
        return not self.members[owner].has_backbone


@filtered_jit  # so that a kernel traces and evaluates it once
def mounting_of(assembly: "Assembly") -> Mounting:
    """Compose the offsets along each series of welded members.

    `frames` and `on` grow as tables. `found` and `rows` say which of their rows is each member's.
    """
    layout = Layout(assembly)
    own = offsets_of([_site_of(member) for member in layout.ordered])
    base = _pose_of(assembly.base_pose)
    frames = jax.tree.map(lambda none, base: jnp.stack([none, base]), Pose.identity(), base)
    on, found = own, {WORLD_NAME: 1}  # Row 0 of `frames` is the identity, and row 1 the base.
    compose = lambda parents, own: map_over(lambda pair: pair[0] @ pair[1], (parents, own))

    is_owner = lambda name: layout.owner[name] == name and name != WORLD_NAME
    rows = np.arange(len(layout.ordered))
    waiting = [member for member in layout.ordered if not is_owner(member.parent)]
    for member in layout.ordered:
        if is_owner(member.parent) and not is_owner(member.name):
            found[member.name] = 2 + layout.row[member.name]
    frames = joined([frames, own])
    # Each round takes the members that stand on a frame which the rounds before have found.
    while waiting:
        ready = [member for member in waiting if member.parent in found]
        waiting = [member for member in waiting if member.parent not in found]
        indices = [layout.row[member.name] for member in ready]
        new = compose(take(frames, [found[x.parent] for x in ready]), take(own, indices))
        rows[indices] = len(on.position) + np.arange(len(ready))
        first = len(frames.position)
        found |= {x.name: first + i for i, x in enumerate(ready) if not is_owner(x.name)}
        on, frames = joined([on, new]), joined([frames, new])
    names = [*(member.name for member in layout.ordered), WORLD_NAME]
    return Mounting(take(on, rows), take(frames, [found.get(name, 0) for name in names]))


def _site_of(member: Member) -> Site:
    """The site on which a member is mounted: its `on`, or else its own base pose."""
    part = member.part
    if part.on is not None:
        return part.on
    rotation, position = (None, None) if part._is_rigid else _pose_of(part.model.base_pose)
    return assemble(Site, part=member.ground, s=None, position=position, rotation=rotation)


def _pose_of(base_pose: Array) -> Pose:
    return Pose.from_matrix(poses.quaternion_pose_to_transform(base_pose))
