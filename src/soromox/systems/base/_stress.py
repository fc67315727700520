"""The stress in the material of a rod.

The `section_wrench` is shared by the material and by all that runs through the section, such as
tendons, chambers and fibres. A rod that a tendon alone bends has no section wrench, though it is
stressed. So the shares of those components are taken off first.
"""

from typing import TYPE_CHECKING, NamedTuple, cast

import jax.numpy as jnp
from jaxtyping import Array

from soromox._base.params import copy_with
from soromox.mechanics.interface import (
    Coordinates,
    Place,
    Scalar,
    Site,
    Stresses,
    body_of,
    wrench_of_force,
)
from soromox.systems.base._section_wrench import section_wrench
from soromox.systems.description._chains import spatial

if TYPE_CHECKING:
    from soromox.systems.assembly import Assembly
    from soromox.systems.base._robot import SoftRobot

__all__ = ["stress"]


class _Share(NamedTuple):
    """A robot that is the whole or a part of it, with its entries of q and u."""

    robot: "SoftRobot"
    q: slice = slice(None)
    u: slice = slice(None)


def stress(
    robot: "SoftRobot", q: Coordinates, s: Place, qd: Coordinates | None, u: Array, loads: tuple
) -> Stresses:
    """Without `qd` it is statics."""
    rod, along, assemblies = _rod_at(robot, s)
    if not body_of(rod.robot).is_one_rod:
        raise TypeError(
            "`stress` needs a rod of one material: a PCS, a PlanarPCS, a GVS or an ISupport; "
            f"got {type(rod.robot).__name__}."
        )
    place = copy_with(s, position=None, rotation=None) if isinstance(s, Site) else s
    wrench = section_wrench(robot, q, place, qd, u, loads)
    wrench = spatial(wrench) if robot.is_planar else wrench

    # What has no path, such as an input that is a generalized force, acts through its force alone.
    pathless = jnp.zeros_like(q)
    for share in (*assemblies, rod):
        rates = None if qd is None else qd[share.q]
        carried, force = share.robot._actuation().carried(q[share.q], along, rates, u[share.u])
        wrench, pathless = wrench - carried, pathless.at[share.q].add(force)
    wrench += wrench_of_force(body_of(rod.robot).chain(), pathless[rod.q], along)
    return rod.robot._largest_stresses(wrench, along)


def _rod_at(robot: "SoftRobot", s: Place) -> tuple[_Share, Scalar, list[_Share]]:
    """The robot that holds the place, the arc length there, and the assemblies round it."""
    if not body_of(robot).has_parts:
        return _Share(robot), cast(Scalar, s), []
    from soromox.systems.assembly._members import Member, Members

    def share_of(member: Member) -> _Share:
        inputs = slice(member.joint_inputs.stop, member.end.u)
        return _Share(member.part.model, member.model_coordinates, inputs)

    members = Members(cast("Assembly", robot))
    rod, along = members.section(s)
    is_round_it = lambda x: rod.name.startswith(f"{x.name}/") and not x.part._is_rigid
    inner = [share_of(x) for x in members if is_round_it(x) and not x.has_backbone]
    return share_of(rod), along, [_Share(robot), *inner]
