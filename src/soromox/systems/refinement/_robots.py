"""Whole robots on other meshes: a rod with all that is fitted to it, or an assembly of rods.

Payloads, guides, magnets, sites and loads have arc lengths, which mean the same on every mesh. Only
what counts segments or coordinates has to change.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from soromox._base.params import copy_with
from soromox.actuation.interface import Remeshing, on_new_mesh
from soromox.mechanics.interface import body_of
from soromox.systems.base._robot import SoftRobot
from soromox.systems.description._fields import as_number_of, check_num_dofs
from soromox.systems.refinement._mesh import Mesh, cut
from soromox.systems.refinement._rods import Rod, mesh_of, on_mesh
from soromox.systems.refinement._transfer import Transfer, rod_transfer

__all__ = [
    "has_loops",
    "has_mesh",
    "refined",
    "remeshed",
    "rods_of",
    "transfer",
    "with_resolution",
]

Robot = TypeVar("Robot", bound=SoftRobot)
Meshes = Mapping[str, Mesh]  # by the names that `rods_of` gives


class PlacedRod(NamedTuple):
    rod: Rod
    coordinates: slice  # its entries of the whole robot's q


def rods_of(robot: SoftRobot) -> dict[str, PlacedRod]:
    """Its rods that can deform, by the whole names of their parts. A lone rod has the name ""."""
    return {
        name: PlacedRod(rod, coordinates)
        for name, (rod, coordinates) in body_of(robot).backbones().items()
        if isinstance(rod, Rod) and any(piece.num_dofs for piece in mesh_of(rod))
    }


def members_of(assembly: Any) -> Any:
    from soromox.systems.assembly._members import Members  # Most robots are no assemblies.

    return Members(assembly)


def has_mesh(robot: SoftRobot) -> bool:
    return body_of(robot).has_sliding_rods or bool(rods_of(robot))


def has_loops(robot: SoftRobot) -> bool:
    return body_of(robot).has_parts and bool(members_of(robot).loops)


def refined(robot: Robot, factor: int) -> Robot:
    """`SoftRobot.refined`."""
    factor = as_number_of("factor", factor)
    if body_of(robot).has_sliding_rods:
        return with_resolution(robot, factor * robot.resolution)  # type: ignore[attr-defined]
    return remeshed(
        robot, {name: cut(mesh_of(x.rod), factor) for name, x in rods_of(robot).items()}
    )


def with_resolution(robot: Any, resolution: int) -> Any:
    """A `Concentric` with this number of modes."""
    from soromox.systems.concentric._description import modes_for

    modes = modes_for(robot.rods, resolution)
    check_num_dofs(modes.num_dofs, "The number of coordinates on the finer mesh")
    return copy_with(robot, _modes=modes, num_dofs=modes.num_dofs)


def remeshed(robot: Any, meshes: Meshes, name: str = "") -> Any:
    """The robot with its rods on these meshes. `name` is its own, if it is a part."""
    maps = functools.cache(lambda: transfer(robot, meshes, name))
    if name in meshes:
        mesh = meshes[name]
        if mesh == mesh_of(robot):
            return robot
        parents = np.array([piece.segment for piece in mesh])
        return _with_components(on_mesh(robot, mesh), Remeshing(parents, maps))
    if not _is_assembly(robot):
        return robot
    models = [remeshed(x.model, meshes, _inner(name, x.name)) for x in robot.parts]
    if all(model is part.model for model, part in zip(models, robot.parts, strict=True)):
        return robot
    parts = (copy_with(x, model=model) for x, model in zip(robot.parts, models, strict=True))
    followed = _with_components(robot, Remeshing(None, maps))
    return followed.with_parts(*parts)


def transfer(robot: Any, meshes: Meshes, name: str = "") -> Transfer:
    """Between the coordinates of the robot, and those that `remeshed` gives it."""
    if name in meshes:
        return rod_transfer(robot, meshes[name])
    if not _is_assembly(robot):
        return Transfer.identity(robot.num_dofs if isinstance(robot, SoftRobot) else 0)
    transfers = []
    for part in robot.parts:
        of_model = transfer(part.model, meshes, _inner(name, part.name))
        transfers += [Transfer.identity(part._num_joint_dofs), of_model]
    return Transfer.joined(transfers)


def _is_assembly(model: Any) -> bool:
    return isinstance(model, SoftRobot) and body_of(model).has_parts


def _inner(outer: str, name: str) -> str:
    return f"{outer}/{name}" if outer else name


def _with_components(robot: Robot, remeshing: Remeshing) -> Robot:
    follow: Callable = lambda components: tuple(on_new_mesh(x, remeshing) for x in components)
    return copy_with(
        robot, actuators=follow(robot.actuators), passive_elements=follow(robot.passive_elements)
    )
