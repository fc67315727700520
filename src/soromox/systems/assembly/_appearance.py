"""What there is to draw of an assembly beside its robots: rigid bodies and cables."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxtyping import Array, Float

from soromox.actuation import Cable
from soromox.environment.solids.interface import Look
from soromox.mechanics.interface import Site
from soromox.native.interface import filtered_jit
from soromox.systems.assembly._assembly import Assembly
from soromox.systems.assembly._members import Members
from soromox.systems.assembly._rigid_body import RigidBody

__all__ = ["CablePath", "RigidPart", "cable_paths", "rigid_parts", "site_poses"]


class RigidPart(NamedTuple):
    name: str
    body: RigidBody
    triangles: Look | None  # to draw in place of its shapes, as a URDF file gives them
    is_massless: bool
    is_free: bool  # whether it is an object on a free joint


class CablePath(NamedTuple):
    cable: Cable
    channels: slice  # of the whole assembly's u
    sites: list[Site]  # with the whole names of their parts


def rigid_parts(assembly: Assembly) -> Iterator[RigidPart]:
    for member in Members(assembly):
        if member.part._is_rigid:
            body, is_free = member.part.model, member.part.joint.type == "free"
            yield RigidPart(member.name, body, body._look, body._is_massless, is_free)


def cable_paths(assembly: Assembly) -> Iterator[CablePath]:
    """Its own, and then those of the assemblies among its parts."""
    yield from _own_cable_paths(assembly, "", 0)
    for member in Members(assembly):
        if isinstance(member.part.model, Assembly):
            yield from _own_cable_paths(member.part.model, member.name, member.joint_inputs.stop)


def _own_cable_paths(host: Assembly, name: str, first_input: int) -> Iterator[CablePath]:
    def renamed(site: Site) -> Site:
        part = f"{name}/{site.part}".removesuffix("/world") if name else site.part
        return Site(part, site.s, position=site.position, rotation=site.rotation)

    for installed in host._actuation().installed:
        cable, own = installed.actuator, installed.channels
        if isinstance(cable, Cable):
            channels = slice(first_input + own.start, first_input + own.stop)
            yield CablePath(cable, channels, list(map(renamed, cable.params.sites)))


@filtered_jit
def site_poses(assembly: Assembly, q: Any, sites: list[Site]) -> Float[Array, "site 4 4"]:
    """From one sweep, however many sites there are."""
    return assembly._body().locate(q, sites).poses().matrix()
