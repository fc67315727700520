"""The parts of a rigid robot, from a URDF file."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from soromox._extras import require
from soromox._params import copy_with
from soromox.mechanics._site import Site
from soromox.systems.assembly._part import WORLD_NAME, Mimic, Part
from soromox.systems.assembly._rigid_body import (
    RigidBody,
    is_possible,
    measured_inertias_allowed,
)
from soromox.systems.assembly._urdf_geometry import (
    MeshReader,
    collision_shape,
    look_of,
    origin_pose,
)
from soromox.systems.gvs.specs import JointSpec

__all__ = ["read_urdf"]


def read_urdf(
    path: str | os.PathLike[str], drive: str | None, floating: bool, package_dirs: Sequence
) -> list[Part]:
    """A part for each link: from the root outward, depth first, in the order of the joints."""
    require("urdf", "yourdfpy")
    if drive not in (None, "force", "position"):
        raise ValueError(f"`drive` must be None, 'force' or 'position'; got {drive!r}.")
    path = Path(path)
    folders = [package_dirs] if isinstance(package_dirs, str | os.PathLike) else package_dirs
    robot, meshes = _parsed(path), MeshReader(path, folders)
    try:
        with measured_inertias_allowed():
            parts = list(_parts(robot, drive, floating, meshes))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"'{path}' does not describe a valid robot: {error}") from error
    if impossible := [x.name for x in parts if not is_possible(np.asarray(x.model.inertia))]:
        message = f"In '{path}', no real body has the inertia of {', '.join(impossible)}."
        warnings.warn(f"{message} It is used as it stands.", UserWarning, stacklevel=3)
    for meshes_of_kind, what_happens in [
        (meshes.missing, "are left out of its pictures"),
        (meshes.cannot_touch, "are left out of its collision shapes, and so touch nothing"),
        (meshes.hulls, "enclose no volume, and so touch as their convex hulls"),
    ]:
        if meshes_of_kind:
            count, first = len(meshes_of_kind), meshes_of_kind[0]
            message = f"{count} meshes of '{path}' {what_happens}. The first is {first}."
            warnings.warn(message, UserWarning, stacklevel=3)
    return parts


def _parsed(path: Path) -> Any:
    import yourdfpy
    from lxml import etree

    try:
        # yourdfpy would carry on past a broken tag, and give a part of the robot.
        root = etree.fromstring(path.read_bytes().lstrip())
        if root.tag != "robot":
            raise ValueError(f"its root is <{root.tag}>, not <robot>")
        if any("xacro" in str(element.tag) for element in root.iter()):
            raise ValueError("it holds xacro macros. Expand them with `xacro` first")
        options = dict(build_scene_graph=False, load_meshes=False)
        return yourdfpy.URDF.load(str(path), **options).robot
    except (etree.LxmlError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"'{path}' cannot be read as URDF: {error}.") from error


def _parts(robot: Any, drive: str | None, floating: bool, meshes: MeshReader) -> Iterator[Part]:
    links = {link.name: link for link in robot.links}
    child_of_joint = {joint.name: joint.child for joint in robot.joints}
    for joint in robot.joints:
        if unknown := {joint.parent, joint.child} - {*links, WORLD_NAME}:
            raise ValueError(f"joint {joint.name!r} names the unknown link {min(unknown)!r}.")
    names = dict.fromkeys([*links, *(joint.parent for joint in robot.joints)])
    roots = [name for name in names if name not in child_of_joint.values()]
    if len(roots) != 1 or len(links) != len(robot.links) or len(robot.joints) != len(names) - 1:
        raise ValueError(
            f"its links must form one tree, with one joint for each link but the root; it has "
            f"{len(robot.links)} links, {len(robot.joints)} joints and the roots {roots}."
        )

    def body(name: str) -> RigidBody:
        try:
            return _body(links[name], meshes)
        except (TypeError, ValueError) as error:
            raise ValueError(f"link {name!r}: {error}") from error

    def part(joint: Any) -> Part:
        spec, limits = _joint(joint), None
        own_drive: str | Mimic | None = drive
        if joint.type in ("revolute", "prismatic") and joint.limit is not None:
            lower, upper = joint.limit.lower or 0.0, joint.limit.upper or 0.0
            limits = (lower, upper) if lower < upper else None  # Exporters write 0 to 0 for none.
        if joint.mimic is not None and spec._num_dofs:
            mimic = joint.mimic
            multiplier = 1.0 if mimic.multiplier is None else mimic.multiplier
            own_drive = Mimic(child_of_joint[mimic.joint], multiplier, mimic.offset or 0.0)
        damping = None if joint.dynamics is None else float(joint.dynamics.damping or 0) or None
        if joint.parent == WORLD_NAME and floating and not spec._num_dofs:
            spec, own_drive, damping = JointSpec.free(), None, None
        options: Any = dict(damping=damping, limits=limits, drive=own_drive)
        on = _site(joint.parent, joint.origin)
        return Part(
            joint.child, body(joint.child), on=on, joint=spec, **options if spec._num_dofs else {}
        )

    if roots[0] != WORLD_NAME:
        yield Part(roots[0], body(roots[0]), joint=JointSpec.free() if floating else None)
    waiting = [joint for joint in robot.joints if joint.parent == roots[0]][::-1]
    while waiting:
        yield part(joint := waiting.pop())
        waiting += [other for other in robot.joints if other.parent == joint.child][::-1]


def _joint(joint: Any) -> JointSpec:
    axis = [1.0, 0.0, 0.0] if joint.axis is None else np.asarray(joint.axis, float).tolist()
    if joint.type in ("revolute", "continuous", "prismatic"):
        return JointSpec("prismatic" if joint.type == "prismatic" else "revolute", axis)
    if joint.type == "planar" and np.count_nonzero(axis) == 1:
        return JointSpec.planar(("yz", "xz", "xy")[np.flatnonzero(axis)[0]])
    if joint.type not in ("fixed", "floating"):
        raise ValueError(
            f"joint {joint.name!r} must be fixed, revolute, continuous, prismatic, floating, or "
            f"planar across x, y or z; got {joint.type!r}."
        )
    return JointSpec.fixed() if joint.type == "fixed" else JointSpec.free()


def _site(part: str, origin: np.ndarray | None) -> Site:
    """The site of a joint's origin. What is zero is left out, so that it costs nothing."""
    g = origin_pose(origin)
    rotation = None if np.array_equal(g[:3, :3], np.eye(3)) else g[:3, :3]
    return Site(part, position=g[:3, 3] if g[:3, 3].any() else None, rotation=rotation)


def _body(link: Any, meshes: MeshReader) -> RigidBody:
    mass, g, inertia = 0.0, np.eye(4), np.zeros((3, 3))
    if (given := link.inertial) is not None:
        mass, g = given.mass or 0.0, origin_pose(given.origin)
        inertia = inertia if given.inertia is None else g[:3, :3] @ given.inertia @ g[:3, :3].T
    solids = [collision_shape(x.geometry, origin_pose(x.origin), meshes) for x in link.collisions]
    shapes = [solid for solid in solids if solid is not None]
    body = RigidBody(shapes, mass=mass, center_of_mass=g[:3, 3], inertia=inertia)
    return copy_with(body, _look=look_of(link.visuals, meshes) or look_of(link.collisions, meshes))
