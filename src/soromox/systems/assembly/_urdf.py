"""The parts of a rigid robot, from a URDF file."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from soromox._base.params import copy_with
from soromox._base.warning import warn_user
from soromox.mechanics.interface import Site
from soromox.systems.assembly._part import WORLD_NAME, Mimic, Part
from soromox.systems.assembly._rigid_body import (
    RigidBody,
    is_possible,
    measured_inertias_allowed,
)
from soromox.systems.assembly._urdf_elements import Element, number, origin_pose, parsed, vector
from soromox.systems.assembly._urdf_geometry import MeshReader, collision_shape, look_of
from soromox.systems.description._fields import check_num_dofs
from soromox.systems.gvs.specs import JointSpec

__all__ = ["read_urdf"]


class _Joint(NamedTuple):
    """A `<joint>`, with the names of the links that it joins."""

    name: str
    parent: str
    child: str
    element: Element

    @staticmethod
    def of(element: Element) -> "_Joint":
        parent, child = (element.xpath(f"string({end}/@link)") for end in ("parent", "child"))
        return _Joint(element.get("name", ""), str(parent), str(child), element)


def read_urdf(
    path: str | os.PathLike[str], drive: str | None, floating: bool, package_dirs: Sequence
) -> list[Part]:
    """A part for each link: from the root outward, depth first, in the order of the joints."""
    if drive not in (None, "force", "position"):
        raise ValueError(f"`drive` must be None, 'force' or 'position'; got {drive!r}.")
    path = Path(path)
    folders = [package_dirs] if isinstance(package_dirs, str | os.PathLike) else package_dirs
    try:
        robot, meshes = parsed(path), MeshReader(path, folders)
    except (SyntaxError, ValueError) as error:
        raise ValueError(f"'{path}' cannot be read as URDF: {error}.") from error
    try:
        with measured_inertias_allowed():
            parts = list(_parts(robot, drive, floating, meshes))
    except (TypeError, ValueError) as error:
        raise ValueError(f"'{path}' does not describe a valid robot: {error}") from error
    if impossible := [x.name for x in parts if not is_possible(np.asarray(x.model.inertia))]:
        message = f"In '{path}', no real body has the inertia of {', '.join(impossible)}."
        warn_user(f"{message} It is used as it stands.")
    for meshes_of_kind, what_happens in [
        (meshes.missing, "are left out of its pictures"),
        (list(meshes.cannot_touch.values()), "cannot touch, so a Contact will refuse their links"),
        (meshes.hulls, "enclose no volume, and so touch as their convex hulls"),
    ]:
        if meshes_of_kind:
            count, first = len(meshes_of_kind), meshes_of_kind[0]
            message = f"{count} meshes of '{path}' {what_happens}. The first is {first}."
            warn_user(message)
    return parts


def _parts(robot: Element, drive: str | None, floating: bool, meshes: MeshReader) -> Iterator[Part]:
    links = {link.get("name", ""): link for link in robot.findall("link")}
    joints = [_Joint.of(element) for element in robot.findall("joint")]
    root = _root([link.get("name", "") for link in robot.findall("link")], joints)
    child_of_joint = {joint.name: joint.child for joint in joints}
    from_link = defaultdict(list)
    for joint in joints:
        from_link[joint.parent].append(joint)
    num_moving = sum(joint.element.get("type") != "fixed" for joint in joints)
    check_num_dofs(num_moving, "The number of joints that move")

    def body(name: str) -> RigidBody:
        try:
            return _body(links[name], meshes)
        except (TypeError, ValueError) as error:
            raise ValueError(f"link {name!r}: {error}") from error

    def part(joint: _Joint) -> Part:
        spec = _joint_spec(joint)
        options: dict[str, Any] = {}
        if spec._num_dofs:
            options = dict(
                damping=number(joint.element.find("dynamics"), "damping", 0) or None,
                limits=_limits(joint),
                drive=_mimic(joint, child_of_joint) or drive,
            )
        elif floating and joint.parent == WORLD_NAME:
            spec = JointSpec.free()
        on = _site(joint.parent, origin_pose(joint.element))
        return Part(joint.child, body(joint.child), on=on, joint=spec, **options)

    waiting = from_link[root][::-1]
    if root != WORLD_NAME:
        yield Part(root, body(root), joint=JointSpec.free() if floating else None)
    elif floating and [x.element.get("type") for x in waiting] not in (["fixed"], ["floating"]):
        raise ValueError(
            "`floating=True` frees the one fixed joint under the link 'world', but that link has "
            f"the joints {[x.name for x in waiting[::-1]]}. Rename it, and give it an <inertial>."
        )
    while waiting:
        yield part(joint := waiting.pop())
        waiting += from_link[joint.child][::-1]


def _root(links: list[str], joints: list[_Joint]) -> str:
    """The link from which all others hang."""
    known = {*links, WORLD_NAME}
    for joint in joints:
        if unknown := {joint.parent, joint.child} - known:
            raise ValueError(f"joint {joint.name!r} names the unknown link {min(unknown)!r}.")
    names = dict.fromkeys([*links, *(joint.parent for joint in joints)])
    children = {joint.child for joint in joints}
    roots = [name for name in names if name not in children]
    if len(roots) != 1 or len(set(links)) != len(links) or len(joints) != len(names) - 1:
        raise ValueError(
            f"its links must form one tree, with one joint for each link but the root; it has "
            f"{len(links)} links, {len(joints)} joints and the roots {roots}."
        )
    return roots[0]


def _joint_spec(joint: _Joint) -> JointSpec:
    kind = joint.element.get("type")
    if kind in ("fixed", "floating"):
        return JointSpec.fixed() if kind == "fixed" else JointSpec.free()
    axis = vector(joint.element.find("axis"), "xyz", 3, [1, 0, 0]).tolist()
    if kind in ("revolute", "continuous", "prismatic"):
        return JointSpec("prismatic" if kind == "prismatic" else "revolute", axis)
    if kind == "planar" and np.count_nonzero(axis) == 1:
        return JointSpec.planar(("yz", "xz", "xy")[np.flatnonzero(axis)[0]])
    raise ValueError(
        f"joint {joint.name!r} must be fixed, revolute, continuous, prismatic, floating, or "
        f"planar across x, y or z; got {kind!r}."
    )


def _limits(joint: _Joint) -> tuple[float, float] | None:
    if joint.element.get("type") not in ("revolute", "prismatic"):
        return None
    lower, upper = (number(joint.element.find("limit"), key, 0) for key in ("lower", "upper"))
    if lower > upper:  # For Bullet, this means that there are none.
        message = f"Joint {joint.name!r} has no limits, since its lower one is above its upper."
        warn_user(message)
    return None if lower > upper or lower == upper == 0 else (lower, upper)


def _mimic(joint: _Joint, child_of_joint: dict[str, str]) -> Mimic | None:
    if (mimic := joint.element.find("mimic")) is None:
        return None
    if (leader := mimic.get("joint")) not in child_of_joint:
        raise ValueError(f"joint {joint.name!r} mimics the unknown joint {leader!r}.")
    return Mimic(child_of_joint[leader], number(mimic, "multiplier", 1), number(mimic, "offset", 0))


def _site(part: str, g: np.ndarray) -> Site:
    """The site of a joint's origin. What is zero is left out, so that it costs nothing."""
    rotation = None if np.array_equal(g[:3, :3], np.eye(3)) else g[:3, :3]
    return Site(part, position=g[:3, 3] if g[:3, 3].any() else None, rotation=rotation)


def _body(link: Element, meshes: MeshReader) -> RigidBody:
    mass, g, inertia = 0.0, np.eye(4), np.zeros((3, 3))
    if (inertial := link.find("inertial")) is not None:
        mass, g = number(inertial.find("mass"), "value", 0), origin_pose(inertial)
        inertia = g[:3, :3] @ _inertia(inertial.find("inertia")) @ g[:3, :3].T
    collisions = link.findall("collision")
    solids = [collision_shape(collision, meshes) for collision in collisions]
    shapes = [solid for solid in solids if solid is not None]
    body = RigidBody(shapes, mass=mass, center_of_mass=g[:3, 3], inertia=inertia)
    look = look_of(link.findall("visual"), meshes) or look_of(collisions, meshes)
    named = link.xpath("collision/geometry/mesh/@filename")
    missing = tuple(str(name) for name in named if name in meshes.cannot_touch)
    return copy_with(body, _look=look, _missing_meshes=missing)


def _inertia(element: Element | None) -> np.ndarray:
    """The moments must be given, and the products may be left out."""
    if element is None:
        return np.zeros((3, 3))
    xx, yy, zz = (number(element, key) for key in ("ixx", "iyy", "izz"))
    xy, xz, yz = (number(element, key, 0) for key in ("ixy", "ixz", "iyz"))
    return np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
