"""An assembly laid out flat: every part under its whole name, with its place in q and u."""

import difflib
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from soromox._base.params import assemble, copy_with
from soromox.environment.loads.interface import check_on_backbone
from soromox.mechanics.interface import Place, Scalar, Site, body_of, is_moving
from soromox.systems.assembly._moving_sites import carrier_of
from soromox.systems.assembly._part import WORLD_NAME, LoopJoint, Mimic, Part
from soromox.systems.assembly._rigid_body import RigidBody
from soromox.systems.description._point_mass import PointMass
from soromox.systems.gvs.specs import JointSpec

if TYPE_CHECKING:
    from soromox.systems.assembly._assembly import Assembly

__all__ = ["Member", "Members", "Offsets", "part_offsets"]


class Offsets(NamedTuple):
    """An index into each of q, u and z."""

    q: int = 0
    u: int = 0
    z: int = 0

    def plus(self, other: "Offsets") -> "Offsets":
        return Offsets(self.q + other.q, self.u + other.u, self.z + other.z)

    def after_joint(self, part: Part) -> "Offsets":
        """From where a part starts to where its model starts, past the entries of its joint."""
        return self.plus(Offsets(part._num_joint_dofs, part._num_joint_inputs))


def part_offsets(parts: Sequence[Part], first: Offsets | None = None) -> list[Offsets]:
    """Where each part starts in q, u and z, and last where they all end."""

    def after(start: Offsets, part: Part) -> Offsets:
        if part._is_rigid:
            return start.after_joint(part)
        robot = part.model
        return start.after_joint(part).plus(
            Offsets(robot.num_dofs, robot.num_actuators, robot._num_auxiliary)
        )

    return list(itertools.accumulate(parts, after, initial=first or Offsets()))


class Member(NamedTuple):
    """A part at any depth. An assembly among them is the frame on which its own parts stand."""

    name: str
    part: Part  # with whole names in its sites, such as "hand/palm"
    ground: str  # the inner assembly that it belongs to, or else "world"
    start: Offsets
    end: Offsets

    @property
    def parent(self) -> str:
        return self.ground if self.part.on is None else self.part.on.part

    @property
    def has_backbone(self) -> bool:
        return not (self.part._is_rigid or body_of(self.part.model).has_parts)

    @property
    def joint_coordinates(self) -> range:
        return range(self.start.q, self.start.after_joint(self.part).q)

    @property
    def joint_inputs(self) -> range:
        return range(self.start.u, self.start.after_joint(self.part).u)

    @property
    def model_coordinates(self) -> slice:
        return slice(self.joint_coordinates.stop, self.end.q)


class Members:
    """The members of an assembly by their whole names, in the order of q, and all its loops."""

    def __init__(self, assembly: "Assembly") -> None:
        self.by_name: dict[str, Member] = {}
        self.loops: list[LoopJoint] = []
        self._add(assembly, "", Offsets())

    def __iter__(self) -> Iterator[Member]:
        return iter(self.by_name.values())

    def __getitem__(self, name: str) -> Member:
        if not isinstance(name, str) or name not in self.by_name:
            names = [x for x, member in self.by_name.items() if member.part.name]
            close = difflib.get_close_matches(str(name), names, 1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise UnknownPart(f"There is no part {name!r}.{hint} There are: {', '.join(names)}.")
        return self.by_name[name]

    @property
    def backbones(self) -> list[Member]:
        return [member for member in self if member.has_backbone]

    def from_the_roots(self) -> list[Member]:
        """The members in an order in which each comes after the one on which it is mounted."""
        ordered: dict[str, Member] = {}
        for member in self:
            path: dict[str, Member] = {}
            name = member.name
            while name != WORLD_NAME and name not in ordered:
                if name in path:
                    circle = " on ".join(map(repr, [*list(path)[list(path).index(name) :], name]))
                    raise ValueError(
                        f"Part {name!r} is mounted on itself or on its own descendant: {circle}. "
                        "Parts form a tree; close a loop with a LoopJoint."
                    )
                path[name] = self[name]
                name = path[name].parent
            ordered |= dict(reversed(path.items()))
        return list(ordered.values())

    def site(self, name: str, place: Place) -> Site:
        """Check a site, or find the one that a bare arc length means. `name` is for errors."""
        if not isinstance(place, Site):
            backbone = self.only_backbone(name).name
            return assemble(Site, part=backbone, s=place, position=None, rotation=None)
        if is_moving(place):
            raise ValueError(
                f"`{name}` must be a site that stands still: only in a LoopJoint can a site move "
                "with time. To move a part, give its joint a `drive`."
            )
        member = None if place.part == WORLD_NAME else self[place.part]
        if place.s is None:
            return place
        if member is None or not member.has_backbone:
            raise ValueError(
                f"{place.part!r} has no backbone, so a site on it takes no arc length `s`; "
                "give it a `position`."
            )
        check_on_backbone(f"Site({place.part!r}).s", place.s, member.part.model.segment_length)
        return place

    def section(self, place: Place) -> tuple[Member, Scalar]:
        """The member whose backbone has a section at this place, and the arc length there."""
        site = self.site("s", place)
        if site.part not in (backbone.name for backbone in self.backbones):
            raise ValueError(
                f"`s` must lie on a backbone to have a section; {site.part!r} has none."
            )
        member = self[site.part]
        return member, member.part.model.length if site.s is None else site.s

    def only_backbone(self, name: str) -> Member:
        if len(backbones := self.backbones) != 1:
            example = (backbones or list(self))[0].name
            raise ValueError(
                f"`{name}` must be a Site, such as `Site({example!r})`: a bare arc length means "
                f"nothing in an assembly of {len(backbones)} backbones."
            )
        return backbones[0]

    def check(self) -> None:
        """Refuse what no single part can see to be wrong."""
        for member in self:
            if member.part.on is not None:
                self.site("on", member.part.on)
            if isinstance(member.part.drive, Mimic):
                self._check_mimic(member, self[member.part.drive.part])
        for loop in self.loops:
            self.site("a", carrier_of(loop.a))
            self.site("b", carrier_of(loop.b))
        # A loop could hold a massless link in place. But the tree is solved without its loops
        # first, and its mass matrix would then be singular.
        carries_mass: set[str] = set()
        for member in reversed(self.from_the_roots()):
            model = member.part.model
            if member.has_backbone or (member.part._is_rigid and not model._is_massless):
                carries_mass.add(member.name)
            if member.name in carries_mass:
                carries_mass.add(member.parent)
            elif member.joint_coordinates:
                raise ValueError(
                    f"Part {member.name!r} is on a joint, but it has no mass and carries none. "
                    "Give it a mass, which in URDF is an <inertial>, or make its joint fixed."
                )

    def _check_mimic(self, member: Member, leader: Member) -> None:
        if leader is member or len(leader.joint_coordinates) != len(member.joint_coordinates):
            raise ValueError(
                f"Part {member.name!r} can mimic only another part whose joint has as many "
                f"coordinates as its own; got {leader.name!r}."
            )

    def _add(self, assembly: "Assembly", prefix: str, first: Offsets) -> None:
        """Add an assembly's parts, loops and payloads, with `prefix` on their names."""
        ground = prefix[:-1] or WORLD_NAME
        whole_name = lambda name: ground if name == WORLD_NAME else prefix + name

        def renamed(thing: Any) -> Any:
            names_a_part = prefix and isinstance(thing, Site | Mimic)
            return copy_with(thing, part=whole_name(thing.part)) if names_a_part else thing

        ends = part_offsets(assembly.parts, first)
        for part, start, end in zip(assembly.parts, ends, ends[1:], strict=False):
            if (name := whole_name(part.name)) in self.by_name:
                raise ValueError(f"Two parts are named {name!r}; each needs a name of its own.")
            if prefix:
                part = copy_with(part, on=renamed(part.on), drive=renamed(part.drive))
            self.by_name[name] = Member(name, part, ground, start, end)
            if not part._is_rigid and body_of(part.model).has_parts:
                self._add(part.model, f"{name}/", start.after_joint(part))
        self.loops += [copy_with(x, a=renamed(x.a), b=renamed(x.b)) for x in assembly.loops]
        for index, payload in enumerate(assembly.masses):
            if isinstance(payload.s, Site):
                name, part = f"{prefix}masses[{index}]", _as_part(payload, renamed(payload.s))
                self.by_name[name] = Member(name, part, ground, first, first)
                continue
            carrier = self.by_name[prefix + Members._backbone_name(assembly)]
            model = copy_with(carrier.part.model, masses=(*carrier.part.model.masses, payload))
            self.by_name[carrier.name] = carrier._replace(part=copy_with(carrier.part, model=model))

    @staticmethod
    def _backbone_name(assembly: "Assembly") -> str:
        return Members(copy_with(assembly, masses=())).only_backbone("s").name


class UnknownPart(KeyError, ValueError):
    """A wrong name of a part. A look-up raises `KeyError`, and a bad argument `ValueError`."""

    def __str__(self) -> str:
        return self.args[0]


def _as_part(payload: PointMass, site: Site) -> Part:
    """The part that stands for a payload on a site: a fixed rigid body without a name."""
    body = assemble(
        RigidBody,
        shape=payload.shape,
        mass=payload.mass,
        density=None,
        center_of_mass=np.zeros(3) if payload.offset is None else payload.offset,
        inertia=np.zeros((3, 3)) if payload.inertia is None else payload.inertia,
        _look=None,
        _missing_meshes=(),
    )
    options = dict(damping=None, limits=None, drive=None)
    return assemble(Part, name="", model=body, on=site, joint=JointSpec.fixed(), **options)
