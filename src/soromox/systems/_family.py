"""What the built-in families share: checked updates, the mounting, and constant-strain runs."""

import abc
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox._checks import check_type
from soromox._params import copy_with
from soromox.geometry import poses
from soromox.mechanics._chain import ABSENT, Chain, Run
from soromox.mechanics._shapes import ConstantStrain
from soromox.mechanics._spatial import Inertia, Pose, Scalar
from soromox.systems._robot import SoftRobot
from soromox.systems._robot_kinematics import CrossSectionGeometry

__all__: list[str] = []


class Family(SoftRobot):
    """A robot whose params are of one class, and keep their structural sizes through updates."""

    _params_class: ClassVar[type]

    @abc.abstractmethod
    def _sizes(self, params: Any) -> dict[str, int]:
        """What an update may not change, by the name that an error gives it."""

    def with_params(self, params: Any) -> Self:
        check_type("params", params, self._params_class)
        params.validate_structure()
        old = self._sizes(self.params)
        for name, size in self._sizes(params).items():
            if size != old[name]:
                raise ValueError(
                    f"An update cannot change the number of {name} from {old[name]} to {size}. "
                    "The robot has to be constructed anew: reconstruct it from the new params."
                )
        self._check(params)
        return copy_with(self, params=params)

    def _check(self, params: Any) -> None:
        check_type("params", params, self._params_class)
        if hasattr(self, "structure"):
            params.validate_for_update_against_structure(self.structure)
        else:
            params.validate_for_update()

    def _mounted(self, *runs: Run, first: Pose | None = None, **options: Any) -> Chain:
        """The chain of these runs. `first` leads from the robot's base to its first element."""
        gravity, pose = self.params.gravity, self._base_frame_pose()
        if self.is_planar:
            base, gravity = Pose.from_planar(pose), jnp.append(gravity, 0.0)
            options["base_angle"] = pose[0]
        else:
            base = Pose.from_matrix(poses.quaternion_pose_to_transform(pose))
        base = base if first is None else base @ first
        return Chain(runs, base, gravity, self.segment_length, **options)

    def _base_frame_pose(self) -> Array:
        return self.params.base_pose

    def _circle_at(
        self, s: Scalar, radii: Float[Array, " segment"]
    ) -> tuple[Int[Array, ""], Array]:
        segment, _ = self._chain().place(s)
        return jnp.asarray(CrossSectionGeometry.CIRCULAR.value, np.int32), radii[segment][None]


def spatial(planar: Float[Array, "*stack 3"]) -> Float[Array, "*stack 6"]:
    """Planar strains among the six spatial ones."""
    return jnp.pad(planar, [(0, 0)] * (planar.ndim - 1) + [(2, 1)])


def rotational_scale(length: Float[Array, " count"], enabled: bool) -> Float[Array, "count 6"]:
    """Strain per unit coordinate: 1, or 1/L where a coordinate is the angle over a segment."""
    ones = jnp.ones((len(length), 3))
    return jnp.hstack([ones / length[:, None] if enabled else ones, ones])


def constant_strain_run(
    active: Bool[np.ndarray, "count 6"],
    *,
    length: Float[Array, " count"],
    reference: Float[Array, "count 6"],
    scale: Float[Array, "count 6"],
    num_nodes: int,
    inertia: Inertia,
    stiffness: Float[Array, "count 6 6"],
    damping: Float[Array, "count 6 6"],
    exit_shift: Float[Array, "count 3"] | None = None,
) -> Run:
    """All segments of a robot as one run, with a slot for each strain that is active in any.

    The coordinates are the active strains in order; `stiffness` and `damping` act on strains.
    """
    slots, count = np.flatnonzero(active.any(axis=0)), len(active)
    coordinates = np.where(active, np.cumsum(active).reshape(active.shape) - 1, ABSENT)[:, slots]
    matrix = scale[:, :, None] * np.eye(6)[:, slots]
    project = lambda A: (A * scale[:, :, None] * scale[:, None, :])[:, slots][:, :, slots]
    return Run(
        ConstantStrain(length, reference, matrix=matrix, num_nodes=num_nodes),
        Pose.shift(np.zeros((count, 3)) if exit_shift is None else exit_shift),
        inertia,
        project(stiffness),
        project(damping),
        coordinates=tuple(map(tuple, coordinates.tolist())),
        segments=tuple(range(count)),
    )


def scatter(
    q: Float[Array, " dof"], active: Bool[np.ndarray, "count d"]
) -> Float[Array, "count d"]:
    """Each coordinate in the place of its strain, and zeros in the others."""
    return jnp.append(0.0, q)[np.cumsum(active).reshape(active.shape) * active]
