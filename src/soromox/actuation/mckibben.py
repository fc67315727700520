"""McKibben muscles, in groups that each cross one two-axis joint of a rigid chain.

A muscle of length ℓ, braided from fibres of length B in N turns, encloses the volume
V = (B² − ℓ²) ℓ / (4π N²), which is the work coordinate of its pressure.
"""

import abc
import functools
import os
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from soromox._base.checks import (
    as_count,
    as_float,
    as_int,
    as_shaped,
    check_entries,
    check_finite,
    check_positive,
    check_shape,
    is_traced,
)
from soromox._base.npz import NpzFile
from soromox._base.params import assemble, copy_with
from soromox.actuation._builtin import (
    ActuatorParams,
    BuiltinActuator,
    ComponentParams,
    Parameterized,
    check_unchanged,
    norm_and_inverse,
)
from soromox.actuation._host import (
    Channels,
    Coordinates,
    Host,
    MomentMatrix,
    as_coordinates,
    check_host,
)
from soromox.actuation.core import Transmission
from soromox.mechanics.interface import body_of, element_frames, has_body
from soromox.native import fuse
from soromox.native.interface import map_over, sum_over

__all__ = [
    "ArticulatedMcKibbenActuator",
    "ArticulatedMcKibbenActuatorParams",
    "ArticulatedMcKibbenTransmission",
    "ArticulatedMcKibbenTransmissionParams",
]

# Each field's shape, for G groups of P muscles, and its key in older files.
_FIELDS: dict[str, tuple[tuple[Any, ...], str]] = {
    "moving_base_transform": (("G", 4, 4), "mck_moving_base_transform"),
    "moving_points": (("G", "P", 3), "mck_moving_points"),
    "fixed_points": (("G", "P", 3), "mck_fixed_points"),
    "reference_length": (("G", "P"), "mck_base_length"),
    "length_offset": (("G", "P"), "mck_length_offset"),
    "thread_length": (("G", "P"), "mck_b_thread"),
    "num_turns": (("G", "P"), "mck_n_turns"),
    "joint_pair_indices": (("G", 2), "mck_q_pair_index"),
}


def _field_shapes(groups: int, muscles: int) -> dict[str, tuple[int, ...]]:
    sizes = {"G": groups, "P": muscles}
    return {name: tuple(sizes.get(n, n) for n in shape) for name, (shape, _) in _FIELDS.items()}


class ArticulatedMcKibbenTransmissionParams(ComponentParams):
    """The anchors and braids of G groups of P muscles; muscle a of group g is channel g·P + a.

    With (R₀, t) the `moving_base_transform` and (i, j) the joint pair, a moving point p lies at
    x = R₀ Rx(q_i) Ry(q_j) p + t in its group's frame. A muscle from there to the fixed point f has
    the length ℓ = ‖x − f‖ − `reference_length` + `length_offset`. Lengths are in metres.
    """

    moving_base_transform: Float[Array, "group 4 4"]
    moving_points: Float[Array, "group muscle 3"]
    fixed_points: Float[Array, "group muscle 3"]
    reference_length: Float[Array, "group muscle"]
    length_offset: Float[Array, "group muscle"]
    thread_length: Float[Array, "group muscle"]
    num_turns: Float[Array, "group muscle"]
    joint_pair_indices: Int[Array, "group 2"] = eqx.field(
        converter=functools.partial(as_int, "joint_pair_indices")
    )

    @classmethod
    def from_cached_npz(cls, path: str | os.PathLike[str]) -> Self:
        """Read each field from the key `mckibben_<field>`, or from its older key.

        In the order of the fields, the older keys are `mck_moving_base_transform`,
        `mck_moving_points`, `mck_fixed_points`, `mck_base_length`, `mck_length_offset`,
        `mck_b_thread`, `mck_n_turns` and `mck_q_pair_index`.
        """
        file = NpzFile(path)
        fields: dict[str, Any] = {
            name: file.numbers(f"mckibben_{name}", older, ndim=len(shape))
            for name, (shape, older) in _FIELDS.items()
        }
        with file.naming_errors():
            return cls(**fields)

    @property
    def group_shape(self) -> tuple[int, int]:
        return self.moving_points.shape[0], self.moving_points.shape[1]

    @property
    def num_groups(self) -> int:
        return self.group_shape[0]

    @property
    def num_channels(self) -> int:
        return self.group_shape[0] * self.group_shape[1]

    def validate_structure(self) -> None:
        check_shape("moving_points", self.moving_points, ("G", "P", 3), "G groups of P muscles")
        for name, shape in _field_shapes(*self.group_shape).items():
            check_shape(name, getattr(self, name), shape, "to match `moving_points`")
        if not jnp.issubdtype(dtype := self.joint_pair_indices.dtype, jnp.integer):
            raise ValueError(f"`joint_pair_indices` must hold integers; got {dtype}.")

    def validate_values(self) -> None:
        for name in _FIELDS:
            check_finite(name, getattr(self, name))
        check_positive("thread_length", self.thread_length)
        check_positive("num_turns", self.num_turns)
        pairs = np.asarray(self.joint_pair_indices)
        check_entries("joint_pair_indices", pairs, pairs[:, 0] != pairs[:, 1], "distinct joints")

    def assert_same_topology(self, other: Any) -> None:
        """Raise `ValueError` unless `other` has this class, group shape and joint pairs."""
        check_unchanged("the class of the transmission's params", type(self), type(other))
        check_unchanged("`group_shape`", self.group_shape, other.group_shape)
        pairs = self.joint_pair_indices, other.joint_pair_indices
        if not is_traced(pairs):
            check_unchanged("`joint_pair_indices`", *(pair.tolist() for pair in pairs))

    def _replaced_by(self, other: Any) -> Any:
        self.assert_same_topology(other)
        return copy_with(other, joint_pair_indices=self.joint_pair_indices)

    def _check_joints(self, num_dofs: int) -> None:
        if not is_traced(self.joint_pair_indices):
            pairs = np.asarray(self.joint_pair_indices)
            inside = (pairs >= 0) & (pairs < num_dofs)
            joints = f"joints in [0, {num_dofs}), the range of `q`"
            check_entries("joint_pair_indices", pairs, inside, joints)


_MuscleParams = ArticulatedMcKibbenTransmissionParams


class ArticulatedMcKibbenActuatorParams(ActuatorParams):
    """A McKibben transmission's params, and the bounds of each pressure [Pa]."""

    _transmission_class: ClassVar[type] = _MuscleParams


class _Group:
    """The muscles of one group at the configuration q. `params` has no group axis."""

    def __init__(self, params: _MuscleParams, q: Coordinates) -> None:
        angles = q[params.joint_pair_indices]
        (cos_i, cos_j), (sin_i, sin_j) = jnp.cos(angles), jnp.sin(angles)
        R0, t = params.moving_base_transform[:3, :3], params.moving_base_transform[:3, 3]
        x, y, z = params.moving_points.T
        x, z = cos_j * x + sin_j * z, cos_j * z - sin_j * x
        y, z = cos_i * y - sin_i * z, cos_i * z + sin_i * y
        arm = jnp.stack([x, y, z], axis=-1)
        self.anchor = arm @ R0.T + t

        chord = self.anchor - params.fixed_points
        distance, inverse = norm_and_inverse(chord)
        self.length = distance - params.reference_length + params.length_offset
        braid = 1 / (4 * np.pi * params.num_turns**2)
        self.volume = braid * (params.thread_length**2 - self.length**2) * self.length
        self.area = braid * (params.thread_length**2 - 3 * self.length**2)  # dV/dℓ

        # ∂ℓ/∂q is the moment of a unit force along the chord about each joint's axis.
        moment = jnp.cross(arm, chord @ R0)
        lever = jnp.stack([moment[:, 0], cos_i * moment[:, 1] + sin_i * moment[:, 2]])
        self.slope = lever * (self.area * inverse)  # ∂V/∂(q_i, q_j)
        self.rows = np.arange(len(q))[:, None] == params.joint_pair_indices

    def spread(self, pair: Float[Array, "2 ..."]) -> Float[Array, "dof ..."]:
        """Put values for the group's two joints into their rows of the robot."""
        first, second = (row.reshape((-1,) + (1,) * (pair.ndim - 1)) for row in self.rows.T)
        return jnp.where(first, pair[0], jnp.where(second, pair[1], 0.0))


@fuse
def _measure(params: _MuscleParams, q: Coordinates, quantity: str) -> Array:
    """One attribute of `_Group`, for all groups."""
    return map_over(lambda group: getattr(_Group(group, q), quantity), params)


@fuse
def _moment_matrix(params: _MuscleParams, q: Coordinates) -> MomentMatrix:
    def columns(group_params: _MuscleParams) -> Float[Array, "muscle dof"]:
        group = _Group(group_params, q)
        return group.spread(group.slope).T

    return map_over(columns, params).reshape(params.num_channels, len(q)).T


@fuse
def _world_segments(params: _MuscleParams, robot: Host, q: Coordinates) -> Array:
    before, after = (x.pose.matrix() for x in element_frames(body_of(robot).chain(), q))
    i = params.joint_pair_indices[:, 0]
    even = np.arange(params.num_groups)[:, None, None] % 2 == 0
    frames = jnp.where(even, before[i], after[jnp.maximum(i - 1, 0)])
    ends = jnp.stack([params.fixed_points, _measure(params, q, "anchor")], axis=2)
    world = jnp.einsum("gij,gpej->gpei", frames[:, :3, :3], ends) + frames[:, None, None, :3, 3]
    return world.reshape(params.num_channels, 2, 3)


class _Muscles(Parameterized):
    """The queries that the transmission and the actuator both answer."""

    @property
    @abc.abstractmethod
    def _muscles(self) -> _MuscleParams: ...

    def effective_lengths(self, q: Coordinates) -> Channels:
        """ℓ [m]."""
        return _measure(self._muscles, self._configuration(q), "length").ravel()

    def axial_forces(self, q: Coordinates, pressures: Any) -> Channels:
        """F = pressure · dV/dℓ [N], negative where a muscle pulls. `pressures` may be (G, P)."""
        params, pressures = self._muscles, as_float("pressures", pressures)
        if pressures.shape != params.group_shape:
            meaning = f"or {params.group_shape}"
            check_shape("pressures", pressures, (params.num_channels,), meaning)
        return pressures.ravel() * _measure(params, self._configuration(q), "area").ravel()

    def local_segments(self, q: Coordinates) -> Float[Array, "group muscle 2 3"]:
        """The fixed and the moving anchor of each muscle, in its group's frame."""
        anchors = _measure(self._muscles, self._configuration(q), "anchor")
        return jnp.stack([self._muscles.fixed_points, anchors], axis=2)

    def segments(self, robot: Host, q: Coordinates) -> Float[Array, "channel 2 3"]:
        """The fixed and the moving anchor of each muscle, in the world.

        The frame of an even group is that of its first joint, before the joint moves. The frame of
        an odd group is that of the link before its first joint.
        """
        _check_rigid_chain(self, robot)
        return _world_segments(self._muscles, robot, self._configuration(q, robot))

    def _configuration(self, q: Any, robot: Any = None) -> Coordinates:
        q = as_shaped("q", q, ("n",)) if robot is None else as_coordinates("q", q, robot)
        self._muscles._check_joints(len(q))
        return q


class ArticulatedMcKibbenTransmission(_Muscles, Transmission):
    """The muscles' volumes [m³] as functions of the joint angles."""

    _params_class: ClassVar[type] = _MuscleParams
    _wrong_class_error: ClassVar[type[Exception]] = ValueError
    _is_stiff: ClassVar[bool] = False

    def __init__(self, params: ArticulatedMcKibbenTransmissionParams) -> None:
        self.params = self._checked(params)

    @property
    def num_channels(self) -> int:
        return self.params.num_channels

    @property
    def _muscles(self) -> _MuscleParams:
        return self.params

    def coordinates(self, robot: Host, q: Coordinates) -> Channels:
        return _measure(self.params, self._configuration(q, robot), "volume").ravel()

    def moment_matrix(self, robot: Host, q: Coordinates) -> MomentMatrix:
        return _moment_matrix(self.params, self._configuration(q, robot))

    def _force(self, robot: Host, q: Coordinates, effort: Channels) -> Coordinates:
        def torque(item: tuple[_MuscleParams, Array]) -> Coordinates:
            group = _Group(item[0], q)
            return group.spread(group.slope @ item[1])

        return sum_over(torque, (self.params, effort.reshape(self.params.group_shape)))


class ArticulatedMcKibbenActuator(_Muscles, BuiltinActuator):
    """McKibben muscles on a spatial rigid chain; the control is their pressure [Pa]."""

    _params_class: ClassVar[type] = ArticulatedMcKibbenActuatorParams

    def __init__(
        self,
        *,
        params: ArticulatedMcKibbenActuatorParams,
        labels: Iterable[str] | None = None,
        name: str = "mckibben_muscles",
    ) -> None:
        prefix = "mckibben_pressure"
        BuiltinActuator.__init__(
            self, params, labels=labels, prefix=prefix, units="Pa", name=name, kind="muscle"
        )

    def _lengths(self, robot: Host, q: Coordinates) -> Channels:
        return self.effective_lengths(q)

    @classmethod
    def from_cached_npz(cls, path: str | os.PathLike[str]) -> Self:
        """The muscles of a parameter file, with pressures from zero to infinity."""
        muscles = _MuscleParams.from_cached_npz(path)
        return cls(params=ArticulatedMcKibbenActuatorParams._with_bounds(muscles))

    @classmethod
    def empty(cls, actuators_per_group: int = 4) -> Self:
        """An actuator without groups, and so without channels."""
        shapes = _field_shapes(0, as_count("actuators_per_group", actuators_per_group))
        fields: dict[str, Any] = {name: np.zeros(shape) for name, shape in shapes.items()}
        return cls(params=ArticulatedMcKibbenActuatorParams._with_bounds(_MuscleParams(**fields)))

    @property
    def transmission(self) -> ArticulatedMcKibbenTransmission:
        return assemble(ArticulatedMcKibbenTransmission, params=self._muscles)

    @property
    def _muscles(self) -> _MuscleParams:
        return self.params.transmission

    def validate_structure_for_robot(self, robot: Host) -> None:
        _check_rigid_chain(self, robot)

    def validate_values_for_robot(self, robot: Host) -> None:
        self._muscles._check_joints(robot.num_dofs)

    def _values_to_validate(self) -> Any:
        return self._muscles.joint_pair_indices


def _check_rigid_chain(component: object, robot: Host) -> None:
    is_suited = has_body(robot) and body_of(robot).is_spatial_linkage
    check_host(component, robot, is_suited, "an ArticulatedSoftRobot or the UMArm")
