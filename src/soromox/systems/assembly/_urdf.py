"""The parts of a rigid robot, from a URDF file."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from soromox._extras import require
from soromox._params import copy_with
from soromox.environment._obstacles import Box, Capsule, Sphere
from soromox.mechanics._site import Site
from soromox.systems.assembly._part import WORLD_NAME, Mimic, Part
from soromox.systems.assembly._rigid_body import (
    Look,
    RigidBody,
    is_possible,
    measured_inertias_allowed,
)
from soromox.systems.gvs.specs import JointSpec

__all__ = ["read_urdf"]

_CELLS = 24  # along a link's longest side; the vertices of a drawn mesh are merged cell by cell


def read_urdf(
    path: str | os.PathLike[str], drive: str | None, floating: bool, package_dirs: Sequence
) -> list[Part]:
    """From the root outward, depth first, and otherwise in the order of the file's joints."""
    require("urdf", "yourdfpy")
    if drive not in (None, "force", "position"):
        raise ValueError(f"`drive` must be None, 'force' or 'position'; got {drive!r}.")
    path = Path(path)
    folders = [package_dirs] if isinstance(package_dirs, str | os.PathLike) else package_dirs
    robot, meshes = _parsed(path), _Meshes(path, folders)
    try:
        with measured_inertias_allowed():
            parts = list(_parts(robot, drive, floating, meshes))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"'{path}' does not describe a valid robot: {error}") from error
    if impossible := [x.name for x in parts if not is_possible(np.asarray(x.model.inertia))]:
        message = f"In '{path}', no real body has the inertia of {', '.join(impossible)}."
        warnings.warn(f"{message} It is used as it stands.", UserWarning, stacklevel=3)
    if meshes.missing:
        warnings.warn(
            f"{len(meshes.missing)} meshes of '{path}' are left out, which changes only how it "
            f"looks. The first is {meshes.missing[0]}.",
            UserWarning,
            stacklevel=3,
        )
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


def _parts(robot: Any, drive: str | None, floating: bool, meshes: "_Meshes") -> Iterator[Part]:
    links = {link.name: link for link in robot.links}
    moves = {joint.name: joint.child for joint in robot.joints}
    for joint in robot.joints:
        if unknown := {joint.parent, joint.child} - {*links, WORLD_NAME}:
            raise ValueError(f"joint {joint.name!r} names the unknown link {min(unknown)!r}.")
    names = dict.fromkeys([*links, *(joint.parent for joint in robot.joints)])
    roots = [name for name in names if name not in moves.values()]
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
            own_drive = Mimic(moves[mimic.joint], multiplier, mimic.offset or 0.0)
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
    """What is zero is left out, so that it costs nothing."""
    g = _pose(origin)
    rotation = None if np.array_equal(g[:3, :3], np.eye(3)) else g[:3, :3]
    return Site(part, position=g[:3, 3] if g[:3, 3].any() else None, rotation=rotation)


def _pose(origin: np.ndarray | None) -> np.ndarray:
    return np.eye(4) if origin is None else origin


def _body(link: Any, meshes: "_Meshes") -> RigidBody:
    mass, g, inertia = 0.0, np.eye(4), np.zeros((3, 3))
    if (given := link.inertial) is not None:
        mass, g = given.mass or 0.0, _pose(given.origin)
        inertia = inertia if given.inertia is None else g[:3, :3] @ given.inertia @ g[:3, :3].T
    solids = [_solid(x.geometry, _pose(x.origin), meshes) for x in link.collisions]
    shapes = [solid for solid in solids if solid is not None]
    body = RigidBody(shapes, mass=mass, center_of_mass=g[:3, 3], inertia=inertia)
    return copy_with(body, _look=_look(link.visuals, meshes) or _look(link.collisions, meshes))


def _solid(geometry: Any, g: np.ndarray, meshes: "_Meshes") -> Sphere | Capsule | Box | None:
    """A cylinder counts as the capsule of its length and radius, and a mesh as the box round it."""
    R, center = g[:3, :3], g[:3, 3]
    if geometry.sphere is not None:
        return Sphere(center, geometry.sphere.radius) if geometry.sphere.radius > 0 else None
    if (cylinder := geometry.cylinder) is not None and cylinder.length > 2 * cylinder.radius > 0:
        half = R[:, 2] * (cylinder.length / 2 - cylinder.radius)
        return Capsule(center - half, center + half, cylinder.radius)
    if (mesh := meshes.triangles(geometry)) is None or not (mesh.extents > 0).all():
        return None
    return Box(center + R @ mesh.bounds.mean(axis=0), mesh.extents / 2, R)


def _look(elements: Sequence, meshes: "_Meshes") -> Look | None:
    import trimesh

    found = [(meshes.triangles(x.geometry), _pose(x.origin)) for x in elements]
    placed = [mesh.copy().apply_transform(g) for mesh, g in found if mesh is not None]
    whole: Any = trimesh.util.concatenate(placed) if placed else None
    if whole is None or not whole.extents.any():
        return None
    cells = np.round(whole.vertices * _CELLS / whole.extents.max())
    _, cell, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    sums = np.column_stack([np.bincount(cell, coordinate) for coordinate in whole.vertices.T])
    faces = cell[whole.faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    faces = faces[np.unique(np.sort(faces), axis=0, return_index=True)[1]]
    return Look(sums / counts[:, None], faces) if len(faces) else None


class _Meshes:
    """Reads the shapes of one file, and remembers the meshes that it could not read."""

    def __init__(self, path: Path, package_dirs: Sequence) -> None:
        self.folders = [*map(Path, package_dirs), *path.resolve().parents]
        self.missing: list[str] = []
        self._read: dict[str, Any] = {}

    def triangles(self, geometry: Any) -> Any:
        import trimesh

        if geometry.box is not None:
            return trimesh.creation.box(geometry.box.size)
        if geometry.sphere is not None:
            return trimesh.creation.icosphere(2, geometry.sphere.radius)
        if geometry.cylinder is not None:
            return trimesh.creation.cylinder(geometry.cylinder.radius, geometry.cylinder.length)
        if geometry.mesh is None:
            return None
        if (name := geometry.mesh.filename) not in self._read:
            self._read[name] = self._load(name)
        mesh, scale = self._read[name], geometry.mesh.scale
        return mesh if mesh is None or scale is None else mesh.copy().apply_scale(scale)

    def _load(self, name: str) -> Any:
        import trimesh

        relative = name.removeprefix("package://").removeprefix("file://")
        # A folder may hold the package, or be it.
        tails = (
            [relative, relative.partition("/")[2]] if name.startswith("package:") else [relative]
        )
        candidates = (folder / tail for tail in tails for folder in self.folders)
        if (file := next((x for x in candidates if x.is_file()), None)) is None:
            self.missing.append(f"{name!r}, which was not found. Pass `package_dirs`")
            return None
        try:
            mesh = trimesh.load_mesh(file, skip_materials=True)
        except Exception as error:  # Each format's reader has errors of its own.
            self.missing.append(f"'{file}', which cannot be read: {error}")
            return None
        return (
            trimesh.Trimesh(mesh.vertices, mesh.faces, process=False) if len(mesh.faces) else None
        )
