"""From the user's rods to the chain of a `Concentric`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from soromox.geometry import poses
from soromox.mechanics.interface import Chain, Inertia, Pose, Run
from soromox.mechanics.sliding.interface import (
    Bundle,
    CrossSection,
    Modes,
    Sliding,
    Tube,
    damping_matrix,
    stiffness_matrix,
)
from soromox.systems.gvs import GVS
from soromox.systems.pcs import PCS

if TYPE_CHECKING:
    from soromox.systems.concentric._robot import Concentric

__all__ = ["bundle_of", "describe", "modes_for"]


def modes_for(rods: Sequence[PCS | GVS], resolution: int) -> Modes:
    """The torque of a rod is smoother than the moment, and moves it less, so it has fewer modes."""
    steps = {(index, end) for index, rod in enumerate(rods) for end in _loaded_borders(rod)}
    if len(rods) == 1:  # Its tip is the end of the backbone.
        steps.discard((0, rods[0].num_segments - 1))
    return Modes(len(rods), (resolution + 2) // 2, resolution, tuple(sorted(steps)))


def _loaded_borders(rod: PCS | GVS) -> Iterator[int]:
    """The segments at whose far ends an actuator or a spring may apply a moment."""
    for component in (*rod.actuators, *rod.passive_elements):
        routing = getattr(component, "routing", None)
        if routing is None:
            yield rod.num_segments - 1
        else:
            yield from (int(first) - 1 for first in routing.params.start_segment_index if first)
            yield from map(int, routing.params.end_segment_index)


def bundle_of(robot: "Concentric") -> Bundle:
    return Bundle(tuple(map(_tube, robot.rods)), robot._modes)


def _tube(rod: PCS | GVS) -> Tube:
    radii, inertia, stiffness, damping = rod._sampled_sections()
    density = rod.params.density if isinstance(rod, PCS) else rod.params.link.density
    sections = CrossSection(
        radius=radii,
        area=inertia[..., 3] / density[:, None],
        mass=inertia[..., 3],
        rotary_inertia=inertia[..., 1],
        bending_stiffness=stiffness[..., 1],
        twist_stiffness=stiffness[..., 0],
        bending_damping=damping[..., 1:3].mean(axis=-1),
        twist_damping=damping[..., 0],
    )
    rest = rod.params.reference_strain.reshape(-1, 1, 6)
    if (variation := getattr(rod.params, "reference_variation", None)) is not None:
        rest += variation
    return Tube(rod.segment_length, sections, rest[..., :3])


def describe(robot: "Concentric") -> Chain:
    """One element. Its inertia, stiffness and damping serve only as scales."""
    bundle = bundle_of(robot)
    q = bundle.half_exposed()
    masses = jnp.stack([tube.mass_beyond(jnp.zeros(()))[0] for tube in bundle.tubes])
    run = Run(
        shape=jax.tree.map(lambda x: x[None], Sliding(bundle)),
        exit=Pose.shift(np.zeros((1, 3))),
        inertia=Inertia.of_sections(masses[None, :, None] * np.repeat([0.0, 1.0], 3)),
        stiffness=stiffness_matrix(bundle, q, as_if_straight=True)[None],
        damping=damping_matrix(bundle, q)[None],
        coordinates=(tuple(range(robot.num_dofs)),),
        segments=(0,),
    )
    port = Pose.from_matrix(poses.quaternion_pose_to_transform(robot.base_pose))
    gravity = jnp.zeros(3) if robot.params.gravity is None else robot.params.gravity
    return Chain((run,), port, gravity, bundle.length[None], clamps=True)
