"""What contact sees of an assembly: its outlines and shapes, and where its parts are joined."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from soromox._base.params import assemble, copy_with
from soromox.environment.interface import Anatomy, Body, Junction
from soromox.mechanics.interface import Chain, Places, Scalar, Site, Skin, body_of
from soromox.systems.assembly._layout import Layout
from soromox.systems.assembly._members import Member, Members
from soromox.systems.assembly._part import WORLD_NAME
from soromox.systems.description._point_mass import shaped_payloads

__all__ = ["anatomy_of", "skin_of"]


class _Link(NamedTuple):
    """A joint or a weld, as seen from one of its two parts."""

    other: int
    s: Scalar | None  # where it lies on the backbone of the part from which it is seen
    moves: bool


def anatomy_of(layout: Layout, chain: Chain) -> Anatomy:
    """The assembly's anatomy. Its parts are the members, the rods' payloads, and the world."""
    members = layout.members
    index = {member.name: i for i, member in enumerate(members)}
    payloads = [
        (rod.name, x) for rod in members.backbones for x in shaped_payloads(rod.part.model.masses)
    ]
    names = (*index, *(f"{rod}/{payload.name}" for rod, payload in payloads), WORLD_NAME)
    index[WORLD_NAME] = len(names) - 1
    rigid = [x for x in members if x.part._is_rigid]
    shaped = [x for x in rigid if x.part.model.shape]
    missing = {index[x.name]: mesh for x in rigid for mesh in x.part.model._missing_meshes}
    bodies = [Body(index[x.name], x.part.model.shape, x.part.model._mass) for x in shaped]
    sites = [_site(x.name) for x in shaped]
    links = _links(members, index)
    for part, (rod, payload) in enumerate(payloads, len(members.by_name)):
        site = _site(rod, payload.s)
        bodies.append(Body(part, payload.shapes, payload.mass))
        sites.append(site)
        links[index[site.part]].append(_Link(part, site.s, False))
        links[part].append(_Link(index[site.part], None, False))

    rods = {index[rod.name] for rod in members.backbones}
    are_neighbours, junctions = np.zeros((len(names),) * 2, bool), []
    for part in sorted(rods | {body.part for body in bodies} | set(missing)):
        for link in links[part]:
            for other in _neighbours_beyond(links, rods, index[WORLD_NAME], part, link):
                are_neighbours[part, other] = True
                if link.s is not None:
                    junctions.append(Junction(part, other, link.s))
    can_move = [x.has_backbone or _base_can_move(members, x.name) for x in members]
    owners = [index[name] for name, segments in layout.segments.items() for _ in segments]
    return Anatomy(
        names=names,
        part_of_segment=np.array(owners, np.int32),
        bodies=bodies,
        frames=layout.places(chain, sites) if sites else Places(),
        can_move=np.array([*can_move, *(True for _ in payloads), False]),
        are_neighbours=are_neighbours | are_neighbours.T,
        junctions=junctions,
        missing_meshes=missing,
    )


def _site(part: str, s: Scalar | None = None) -> Site:
    return assemble(Site, part=part, s=s, position=None, rotation=None)


def _links(members: Members, index: dict[str, int]) -> dict[int, list[_Link]]:
    """The joints and welds of each part, loop joints included. A free joint does not count."""
    links = collections.defaultdict(list)

    def arc(site: Site) -> Scalar | None:
        if site.part == WORLD_NAME or not members[site.part].has_backbone:
            return None
        return members[site.part].part.model.length if site.s is None else site.s

    def join(a: Site, b: Site, kind: str) -> None:
        if kind != "free":
            links[index[a.part]].append(_Link(index[b.part], arc(a), kind != "fixed"))
            links[index[b.part]].append(_Link(index[a.part], arc(b), kind != "fixed"))

    for member in members:
        on = _site(member.parent) if member.part.on is None else member.part.on
        join(_site(member.name, jnp.zeros(())), on, member.part.joint.type)
    for loop in members.loops:
        join(loop.a, loop.b, loop.joint.type)
    return links


def _neighbours_beyond(
    links: dict[int, list[_Link]], rods: set[int], world: int, start: int, first: _Link
) -> Iterator[int]:
    """The parts that count as neighbours of `start` through its link `first`.

    The search goes on through rigid parts, and stops at rods. It may cross one joint that moves,
    but none if it passes through the world.
    """
    seen, waiting = {start}, [(first.other, int(first.moves), False)]
    while waiting:
        part, joints, through_world = waiting.pop()
        through_world |= part == world
        if part in seen or joints > (0 if through_world else 1):
            continue
        seen.add(part)
        yield part
        if part not in rods:
            waiting += [(link.other, joints + link.moves, through_world) for link in links[part]]


def _base_can_move(members: Members, name: str) -> bool:
    member = members[name]
    if member.joint_coordinates or member.parent == WORLD_NAME:
        return bool(member.joint_coordinates)
    return members[member.parent].has_backbone or _base_can_move(members, member.parent)


def skin_of(layout: Layout) -> Skin:
    """The skins of all members, joined. A rod whose base can move hides none of its length."""

    def of_member(member: Member) -> Skin:
        if not member.has_backbone:
            return Skin.of_rigid_body()
        skin = body_of(member.part.model).skin()
        if _base_can_move(layout.members, member.name):
            return copy_with(skin, hidden=jnp.zeros_like(skin.hidden))
        return skin

    return Skin.joined([of_member(layout.members[name]) for name in layout.segments])
