"""Which parts of an assembly with loops form its limbs, and which their hub."""

import dataclasses
from collections.abc import Sequence

from soromox.mechanics.interface import Force, Limbs, Relaxation, Springs
from soromox.systems.assembly._joints import JointForces, Servos
from soromox.systems.assembly._loops import Loops
from soromox.systems.assembly._members import Member, Members
from soromox.systems.assembly._part_forces import PartForces

__all__ = ["with_limbs"]

_WITHIN_PARTS = Springs, Relaxation, JointForces, PartForces


def with_limbs(loops: Loops, servos: Servos, members: Members, forces: Sequence[Force]) -> Loops:
    """The loops with their split, if one pays. The rows of the servos follow those of the loops."""
    # A piece is a member with coordinates. An inner assembly is one piece if it has forces that may
    # couple its parts.
    pieces: list[range] = []
    piece_of: dict[int, int] = {}
    for member in members:
        own = _own_coordinates(member)
        if own and own[0] not in piece_of:
            piece_of |= dict.fromkeys(own, len(pieces))
            pieces.append(own)
    carriers: dict[str, set[int]] = {}  # the pieces that move each member
    for member in members.from_the_roots():
        itself = {piece_of[i] for i in _own_coordinates(member)}
        carriers[member.name] = carriers.get(member.parent, set()) | itself

    def of_loop(index: int) -> set[int]:
        loop = members.loops[index]
        return carriers.get(loop.a.part, set()) | carriers.get(loop.b.part, set())

    rows = list(map(of_loop, loops.loop_of_row()))
    for pair in zip(servos.followers, servos.leaders, strict=True):
        joints = {piece_of[i] for member in pair if member for i in member.joint_coordinates}
        rows += [joints] * len(pair[0].joint_coordinates)
    limbs = Limbs.of(pieces, list(carriers.values()), rows)
    if limbs.count == 1:
        return loops

    # A load on a limb that stands on the hub would couple the two, and perhaps not symmetrically.
    hub = {piece_of[i] for i in limbs.hub}
    is_hub_apart = all(x <= hub or x.isdisjoint(hub) for x in carriers.values())
    is_load = lambda force: force.reads_elements and not force.is_contact
    splits = all(isinstance(x, _WITHIN_PARTS) or (is_hub_apart and is_load(x)) for x in forces)
    return dataclasses.replace(loops, split=limbs, splits_forces=splits)


def _own_coordinates(member: Member) -> range:
    model = member.part.model
    is_whole = (
        member.has_backbone
        or member.part._is_rigid
        or not all(isinstance(force, _WITHIN_PARTS) for force in model._own_forces())
    )
    return range(member.start.q, member.end.q) if is_whole else member.joint_coordinates
