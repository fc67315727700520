"""What each of a robot's coordinates measures, so that no plot has two units on one axis."""

from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from soromox.mechanics.interface import Joint, Rod, body_of
from soromox.native.interface import filtered_jit
from soromox.systems import Assembly, SoftRobot
from soromox.systems.assembly.interface import Members
from soromox.systems.interface import appearance_of

__all__ = ["coordinate_axes", "grouped"]

# By whether a coordinate turns, and whether it is per length of a rod.
_AXES = {
    (True, True): "curvature [rad/m]",
    (True, False): "angle [rad]",
    (False, True): "strain [m/m]",
    (False, False): "position [m]",
}
_PLACES = np.array([0.13, 0.41, 0.87])  # along a rod; no function of a basis vanishes at all three


def coordinate_axes(robot: SoftRobot) -> list[str]:
    """For each coordinate, the title of an axis with its unit."""
    if (sliding := appearance_of(robot).sliding) is not None:
        servos = ["turn [rad]", "exposed length [m]"] * len(sliding.rods)
        return servos + ["twist or bend [rad]"] * (robot.num_dofs - len(servos))
    turns, is_per_length = np.array(_kinds(robot)).T
    for rod, own in _rods(robot):
        if getattr(getattr(rod, "structure", None), "scale_rotational_basis_by_length", False):
            is_per_length[own] &= ~turns[own]
    return [_AXES[kind] for kind in zip(turns.tolist(), is_per_length.tolist(), strict=True)]


def grouped(axes: Iterable[str]) -> dict[str, list[int]]:
    """The indices at which each title stands."""
    groups: dict[str, list[int]] = {}
    for index, axis in enumerate(axes):
        groups.setdefault(axis, []).append(index)
    return groups


def _rods(robot: SoftRobot) -> Iterator[tuple[SoftRobot, slice]]:
    if isinstance(robot, Assembly):
        yield from ((x.part.model, x.model_coordinates) for x in Members(robot).backbones)
    else:
        yield robot, slice(None)


@filtered_jit
def _kinds(robot: SoftRobot) -> Bool[Array, "dof 2"]:
    """The keys of `_AXES`, from the twist or the strain that each coordinate causes."""

    def of_element(shape: Joint | Rod) -> Bool[Array, "k 2"]:
        is_rod = isinstance(shape, Rod)
        bases = [shape.basis(X) for X in _PLACES] if isinstance(shape, Rod) else [shape.screws]
        turns = jnp.any(jnp.stack(bases)[:, :3] != 0, axis=(0, 1))
        return jnp.column_stack([turns, jnp.full_like(turns, is_rod)])

    chain = body_of(robot).chain()
    return chain.join([jax.vmap(of_element)(run.shape) for run in chain.runs])  # type: ignore[arg-type]
