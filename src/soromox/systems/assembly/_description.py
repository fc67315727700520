"""The one chain of an assembly, from the chains of its robots and from its rigid bodies.

Each joint and each piece of rod becomes an `Element`, and `build_forest` sorts those into runs. All
else that the chain holds is gathered from the parts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.params import copy_with
from soromox.mechanics.interface import (
    ABSENT,
    Chain,
    Continuum,
    Element,
    Inertia,
    Joint,
    Masses,
    Parent,
    Pose,
    Run,
    Scalar,
    body_of,
    build_forest,
    norm,
    without_indices,
)
from soromox.native.interface import alike, joined, map_alike, map_over, map_stacked, take
from soromox.systems.assembly._layout import Layout, mounting_of
from soromox.systems.assembly._members import Member
from soromox.systems.assembly._part import WORLD_NAME, Part, directions_of
from soromox.systems.base._robot import SoftRobot
from soromox.systems.gvs.specs import JointSpec

__all__ = ["describe"]


class _LikeRobots(NamedTuple):
    """Like robots, and their chains, stacked. Each chain stands at the origin."""

    members: list[Member]
    chains: Chain

    @property
    def coordinates(self) -> np.ndarray:
        """The indices (robot, k) of their coordinates in q."""
        return np.array([np.r_[member.model_coordinates] for member in self.members], int)


class _ElementList:
    """The elements found so far, with the runs and the offsets to which they refer."""

    def __init__(self, offsets: Pose) -> None:
        self.sources: list[Run] = []
        self.offsets = [offsets]
        # By the name of their member, each still without its parent.
        self.elements: dict[str, list[Element]] = {}

    def add_source(self, run: Run) -> int:
        """Add a run that describes elements, and give its index."""
        self.sources.append(without_indices(run))
        return len(self.sources) - 1

    def add_offsets(self, offsets: Pose) -> int:
        """Add a stack of offsets, and give the index of the first."""
        self.offsets.append(offsets)
        return sum(len(stack.position) for stack in self.offsets[:-1])

    def add_element(
        self,
        name: str,
        source: int,
        row: int,
        coordinates: tuple[int, ...],
        segment: int,
        offset: int | None,
    ) -> None:
        element = Element(source, row, coordinates, segment, Parent(), offset)
        self.elements.setdefault(name, []).append(element)


def describe(layout: Layout) -> Chain:
    assembly, mounting = layout.assembly, mounting_of(layout.assembly)
    backbones = layout.members.backbones
    robots = []
    for indices in alike([member.part.model for member in backbones]):
        members = [backbones[index] for index in indices]
        chains = map_stacked(_own_chain, [member.part.model for member in members])
        robots.append(_LikeRobots(members, chains))
    inertias = _rigid_inertias(layout, mounting.frames)

    found = _ElementList(mounting.on)
    _add_joints(found, layout, inertias)
    for group in robots:
        _add_robots(found, layout, group, mounting.on)
    offsets = joined(found.offsets)
    forest = build_forest(found.sources, _with_parents(found, layout), offsets)

    lengths = [
        x.part.model.segment_length if (x := layout.members[name]).has_backbone else np.zeros(1)
        for name in layout.segments
    ]
    springs = {
        name: _over_all_coordinates(robots, name, assembly.num_dofs)
        for name in ("coupled_stiffness", "coupled_damping", "rest", "preload")
    }
    masses, reaches = _masses_and_reaches(layout, robots, inertias)
    return Chain(
        forest.runs,
        forest.base,
        assembly.params.gravity,
        jnp.concatenate(lengths),
        masses=_payloads(layout, robots),
        continua=tuple(x for group in robots for x in _continua(group)),
        mounts=forest.mounts,
        size=_size(layout, mounting.on, reaches),
        carried_mass=_carried_mass(layout, masses),
        **springs,  # type: ignore[arg-type]
    )


def _own_chain(robot: SoftRobot) -> Chain:
    at_origin = copy_with(robot.params, base_pose=jnp.asarray(np.eye(7)[0]))
    return body_of(copy_with(robot, params=at_origin)).chain()


def _rigid_inertias(layout: Layout, frames: Pose) -> Inertia:
    """For each member, the inertia of the rigid bodies on its element, in that one's frame."""
    bodies = [member for member in layout.ordered if member.part._is_rigid]
    held: list[list[int]] = [[] for _ in layout.ordered]
    for index, body in enumerate(bodies):
        held[layout.row[layout.owner[body.name]]].append(index)
    if not bodies:
        return Inertia.of_sections(jnp.zeros((len(held), 6)))
    own = map_alike(lambda body: body._inertia(), [x.part.model._for_inertia() for x in bodies])
    # Only a welded body has to be moved to another frame.
    welded = [i for i, body in enumerate(bodies) if layout.owner[body.name] != body.name]
    if welded:
        pairs = take(own, welded), take(frames, [layout.row[bodies[i].name] for i in welded])
        moved = map_over(lambda pair: pair[0].to_parent(pair[1]), pairs)
        rows = np.arange(len(bodies))
        rows[welded] = len(bodies) + np.arange(len(welded))
        own = take(joined([own, moved]), rows)
    # Few elements hold several bodies, and only those take part in the sum.
    shared = [row for row, indices in enumerate(held) if len(indices) > 1]
    rows = np.array([indices[0] if indices else -1 for indices in held])
    if shared:
        sums = jax.tree.map(lambda x: x.sum(axis=1), take(own, _padded([held[i] for i in shared])))
        own = joined([own, sums])
        rows[shared] = len(bodies) + np.arange(len(shared))
    return take(own, rows)


def _add_joints(found: _ElementList, layout: Layout, inertias: Inertia) -> None:
    """An element for each rigid body that is not welded, and for each joint before a robot."""
    kinds: dict[tuple, list[Member]] = {}
    for name in layout.segments:
        member = layout.members[name]
        if member.joint_coordinates or not member.has_backbone:
            is_free = member.part.joint.type == "free"
            kind = len(member.joint_coordinates), _may_rewrap(member.part), is_free
            kinds.setdefault((*kind, member.has_backbone), []).append(member)

    for (k, tumbles, floats, is_before_robot), members in kinds.items():
        parts, rows = [x.part for x in members], [layout.row[x.name] for x in members]
        stiffness = [x.joint.stiffness if np.size(x.joint.stiffness) else None for x in parts]
        damping = _stacked([part.damping for part in parts], (k,))
        run = Run(
            Joint(_screws([x.joint for x in parts]), jnp.zeros((len(parts), 3)), tumbles, floats),
            Pose.shift(np.zeros((len(parts), 3))),
            None if is_before_robot else take(inertias, np.array(rows)[:, None]),
            _stacked(stiffness, (k, k)),
            damping[:, :, None] * np.eye(k),
            coordinates=(),
            segments=(),
            spans_segment=not is_before_robot,
            has_backbone=False,
        )
        source = found.add_source(run)
        for row, (member, offset) in enumerate(zip(members, rows, strict=True)):
            segment = layout.segments[member.name].start
            coordinates = tuple(member.joint_coordinates)
            found.add_element(member.name, source, row, coordinates, segment, offset)


def _screws(joints: Sequence[JointSpec]) -> Float[Array, "joint 6 k"]:
    """Of joints with k coordinates each. For one or two, that means that all have an axis."""
    kinds = [joint._kind() for joint in joints]
    if not kinds[0]._has_axis:
        return jnp.asarray(np.stack([kind._screws for kind in kinds]))
    rates = np.stack([kind._turns_and_slides for kind in kinds])
    return (rates[:, :, None] * directions_of(joints)[:, None, :, None]).reshape(len(joints), 6, -1)


def _may_rewrap(part: Part) -> bool:
    """Whether the solver may take whole turns off the joint. A limit or a servo counts them."""
    is_unheld = part.limits is None and part.drive in (None, "force")
    return is_unheld and part.joint._kind()._tumbles


def _add_robots(found: _ElementList, layout: Layout, robots: _LikeRobots, on: Pose) -> None:
    """Add the elements of like robots. `on` has the pose at which each member is mounted."""
    members, chains = robots
    # A robot's first element may lie off its base. A joint, if there is one, takes the mounting.
    mounted = take(on, [layout.row[member.name] for member in members])
    mounted = map_over(lambda pair: pair[0] @ pair[1], (mounted, chains.base))
    after_joint, after_weld = found.add_offsets(chains.base), found.add_offsets(mounted)
    for index, run in enumerate(chains.runs):
        source = found.add_source(jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), run))
        for robot, member in enumerate(members):
            first = (after_joint if member.joint_coordinates else after_weld) + robot
            start, segments = member.model_coordinates.start, layout.segments[member.name]
            for i, (slots, segment) in enumerate(zip(run.coordinates, run.segments, strict=True)):
                own = tuple(slot if slot == ABSENT else start + slot for slot in slots)
                row = robot * len(run.segments) + i
                offset = first if index == i == 0 else None  # Later elements follow by their exits.
                found.add_element(member.name, source, row, own, segments[segment], offset=offset)


def _with_parents(found: _ElementList, layout: Layout) -> list[Element]:
    """All elements from the roots outward, each with its parent."""
    elements: list[Element] = []
    carriers: dict[str, list[int]] = {WORLD_NAME: []}  # the elements on which a site may lie
    for member in layout.ordered:
        if member.name not in found.elements:
            continue
        candidates, along = carriers[layout.owner[member.parent]], layout.along(member.part.on)
        parent = Parent(tuple(candidates[-1:] if along is None else candidates), along)
        carriers[member.name] = []
        for element in found.elements[member.name]:
            if found.sources[element.source].spans_segment:
                carriers[member.name].append(len(elements))
            elements.append(element._replace(parent=parent))
            parent = Parent((len(elements) - 1,))
    return elements


def _over_all_coordinates(robots: Sequence[_LikeRobots], field: str, n: int) -> Array | None:
    """A vector or a matrix over q, from those that the robots have over their own coordinates."""
    whole = None
    for group in robots:
        if (values := getattr(group.chains, field)) is not None:
            q = group.coordinates
            where = q if values.ndim == 2 else (q[:, :, None], q[:, None, :])
            whole = jnp.zeros((n,) * (values.ndim - 1)) if whole is None else whole
            whole = whole.at[where].set(values)
    return whole


def _continua(robots: _LikeRobots) -> list[Continuum]:
    q, _, z = zip(
        *(member.start.after_joint(member.part) for member in robots.members), strict=True
    )
    return [continuum.merged(q, z) for continuum in robots.chains.continua]


def _payloads(layout: Layout, robots: Sequence[_LikeRobots]) -> Masses | None:
    rows: list[tuple] = []
    carriers: set[int] = set()
    for members, chains in robots:
        if (own := chains.masses) is not None:
            segments = [layout.segments[member.name] for member in members]
            starts = np.array([[x.start] for x in segments], np.int32)
            fields = own.segment + starts, own.X, own.inertia
            rows.append(jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), fields))
            carriers = carriers.union(*segments)
    if not rows:
        return None
    segment, X, inertia = joined(rows)
    return Masses(segment, X, inertia, frozenset(carriers))


def _masses_and_reaches(
    layout: Layout, robots: Sequence[_LikeRobots], inertias: Inertia
) -> tuple[Float[Array, " member"], Float[Array, " member"]]:
    """The mass of each member's own elements, and about how far they reach from its base."""
    polar_moments = inertias.rotational[:, *np.diag_indices(3)].sum(axis=1) / 2
    masses, is_heavy = inertias.mass, (inertias.mass > 0) & (polar_moments > 0)
    squares = jnp.where(is_heavy, polar_moments, 1.0) / jnp.where(is_heavy, masses, 1.0)
    reaches = jnp.where(is_heavy, jnp.sqrt(squares), 0.0)
    for members, chains in robots:
        rows = np.array([layout.row[member.name] for member in members])
        masses = masses.at[rows].set(map_over(Chain.total_mass, chains))
        reaches = reaches.at[rows].set(chains.segment_length.sum(axis=1))
    return masses, reaches


def _size(layout: Layout, on: Pose, reaches: Float[Array, " member"]) -> Scalar:
    """The length of the longest path from a part in the world to the end of another."""
    # A path is a list of indices into `lengths`: the members' mountings, and then their reaches.
    count = len(layout.ordered)
    paths: dict[str, list[int]] = {WORLD_NAME: []}
    for row, member in enumerate(layout.ordered):
        owner = layout.owner[member.parent]
        crosses = owner != WORLD_NAME and layout.members[owner].has_backbone
        steps = [row, count + layout.row[owner]] if crosses else [row]
        paths[member.name] = [] if owner == WORLD_NAME else [*paths[owner], *steps]
    ways = [[*paths[name], count + layout.row[name]] for name in layout.segments]
    lengths = jnp.concatenate([map_over(norm, on.position), reaches])
    size = take(lengths, _padded(ways)).sum(axis=1).max()
    return jnp.where(size > 0, size, 1.0)


def _carried_mass(layout: Layout, masses: Float[Array, " member"]) -> Float[Array, " dof"]:
    """For each coordinate, the mass of its member and of all that this carries."""
    carried = [[row] for row in range(len(layout.ordered))]
    for row, member in reversed(list(enumerate(layout.ordered))):
        if member.parent != WORLD_NAME:
            carried[layout.row[member.parent]] += carried[row]
    rows = np.zeros(layout.assembly.num_dofs, int)
    for member in layout.members:  # The parts of an inner assembly come later, and overwrite it.
        rows[member.start.q : member.end.q] = layout.row[member.name]
    carries = np.zeros((len(carried), len(carried)), bool)
    for row, others in enumerate(carried):
        carries[row, others] = True
    return take(map_over(lambda row: jnp.sum(jnp.where(row, masses, 0.0)), carries), rows)


def _stacked(arrays: Sequence[Array | None], shape: tuple[int, ...]) -> Array:
    """Stack the arrays, with zeros of that shape for each None."""
    return jnp.stack([np.zeros(shape) if array is None else array for array in arrays])


def _padded(lists: Sequence[list[int]]) -> list[list[int]]:
    """The lists, padded with −1 to one length, as a table for `take`."""
    longest = max(1, *map(len, lists))
    return [indices + [-1] * (longest - len(indices)) for indices in lists]
