"""The dynamics as they appear at points of the backbone."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from soromox._base.checks import (
    as_finite,
    as_float,
    as_numbers,
    check_finite,
    check_type,
    is_traced,
    to_device,
)
from soromox.coordinate_transformations._common import solve_spd
from soromox.coordinate_transformations._held import (
    constraint_jacobian,
    has_constraints,
    multipliers,
)
from soromox.coordinate_transformations._orientations import ORIENTATIONS, as_representation
from soromox.coordinate_transformations._transformed import (
    Inverse,
    Jacobian,
    Matrix,
    TransformedDynamics,
    Vector,
    numerical,
)
from soromox.geometry.rotations import RotationRepresentation, geodesic_error, wrap_angle
from soromox.mechanics.interface import Coordinates, Site, as_sites, at_each, body_of
from soromox.native import fuse
from soromox.systems import SoftRobot
from soromox.systems.description.interface import expects_scalar_last

__all__ = ["OperationalSpaceDynamics"]

Poses = Float[Array, " poses"]
Velocities = Float[Array, " velocities"]
# Per point, the orientation as an angle or a rotation matrix, and the position.
Placements = tuple[Float[Array, "points ..."], Float[Array, "points axes"]]

# A quantity within this many rounding errors of zero counts as zero, since no digit of it is sure.
_ROUNDINGS = 10


class OperationalSpaceDynamics(TransformedDynamics):
    """The dynamics of a task: some velocity components at the arc lengths or sites `s_ps`.

    A point's velocity is `[ω, v]` in world axes, and its pose `[orientation, position]`.
    `task_selector` picks velocity components with booleans, for all points alike or for each.
    A point's three rotations go together.

    The loops of an assembly stay shut, and its servos hold their joints: M⁻¹ and J̇ count their
    reactions. Nothing is regularised. Where the robot cannot move the task in some direction, Λ
    does not exist, and it is NaN with all that follows from it.
    """

    s_ps: Any  # an array, or a tuple that holds sites
    rotation_representation: RotationRepresentation = eqx.field(static=True)
    _selector: tuple[bool, ...] = eqx.field(static=True)

    def __init__(
        self,
        robot: SoftRobot,
        s_ps: ArrayLike | Site | Sequence[ArrayLike | Site],
        task_selector: ArrayLike | None = None,
        rotation_representation: RotationRepresentation | str = (
            RotationRepresentation.ROTATION_VECTOR
        ),
    ) -> None:
        check_type("robot", robot, SoftRobot)
        self.robot, self.s_ps = robot, as_sites("s_ps", s_ps) or _as_points(s_ps)
        for place in self.s_ps if isinstance(self.s_ps, tuple) else (self.s_ps,):
            body_of(robot).check_place("s_ps", place, within=False)
        self.rotation_representation = as_representation(rotation_representation)
        self._selector = _as_selector(task_selector, self.n_points, self.n_velocity_dim)
        has_quaternions = self.rotation_representation is RotationRepresentation.QUATERNION
        if has_quaternions and expects_scalar_last(robot):
            raise ValueError(
                "The quaternions of a task are [qw, qx, qy, qz], but `robot` was built as in "
                "SoRoMoX 0.5, which puts the scalar last. Put it first wherever your program "
                "writes out a quaternion or takes one apart, `base_pose` included, and pass "
                '`quaternion_order="wxyz"` to `from_links` or `from_segments`.'
            )

    @property
    def is_planar(self) -> bool:
        return self.robot.is_planar

    @property
    def n_points(self) -> int:
        return len(self.s_ps) if isinstance(self.s_ps, tuple) else self.s_ps.shape[-1]

    @property
    def n_angular_velocity_dim(self) -> int:
        return 1 if self.is_planar else 3

    @property
    def n_velocity_dim(self) -> int:
        return 3 if self.is_planar else 6

    @property
    def n_orientation_dim(self) -> int:
        return 1 if self.is_planar else ORIENTATIONS[self.rotation_representation].size

    @property
    def n_pose_dim(self) -> int:
        return self.n_orientation_dim + self.n_velocity_dim - self.n_angular_velocity_dim

    @property
    def n_operational_space(self) -> int:
        """How many velocity components the task has."""
        return sum(self._selector)

    @property
    def n_pose_operational_space(self) -> int:
        """How many pose entries the task has."""
        return int(self._picked_poses.sum())

    @property
    def task_selector(self) -> Bool[Array, " velocities"]:
        return to_device(self._picked)

    @property
    def rotation_selected_per_point(self) -> Bool[Array, " points"]:
        return to_device(self._picked[:: self.n_velocity_dim])

    @property
    def B_task(self) -> Float[Array, "velocities x"]:
        """Its transpose picks the task from the stacked velocities."""
        return as_float("B_task", np.diag(self._picked)[:, self._picked])

    @property
    def B_task_pose(self) -> Float[Array, "poses picked"]:
        """Its transpose picks the task from the stacked poses."""
        return as_float("B_task_pose", np.diag(self._picked_poses)[:, self._picked_poses])

    @numerical
    def operational_space_poses(self, q: Coordinates) -> Poses:
        """The whole pose of every point, stacked."""
        orientations, positions = self._kinematics(q)[0]
        if not self.is_planar:
            from_matrix = ORIENTATIONS[self.rotation_representation].from_matrix
            orientations = jax.vmap(from_matrix)(orientations)
        return jnp.hstack([orientations, positions]).ravel()

    @numerical
    def operational_space_coordinates(self, q: Coordinates) -> Float[Array, " picked"]:
        """The entries of the poses that belong to the task."""
        return self.operational_space_poses(q)[self._picked_poses]

    @numerical
    def operational_space_velocity(self, q: Coordinates, qd: Coordinates) -> Vector:
        """J q̇."""
        return self.jacobian(q) @ qd

    def compute_pose_error(self, pose_current: ArrayLike, pose_desired: ArrayLike) -> Velocities:
        """`[log(R_d Rᵀ), p_d − p]` of every point, from whole poses. A planar angle is wrapped."""
        shape, meaning = (self.n_points * self.n_pose_dim,), "the full pose of every point, flat"
        return self._pose_error(
            as_finite("pose_current", pose_current, shape, meaning),
            as_finite("pose_desired", pose_desired, shape, meaning),
        )

    def compute_task_pose_error(self, pose_current: ArrayLike, pose_desired: ArrayLike) -> Vector:
        """The task's entries of `compute_pose_error`."""
        return self.compute_pose_error(pose_current, pose_desired)[self._picked]

    @numerical
    def jacobian(self, q: Coordinates) -> Jacobian:
        """J: the task's rows of the points' inertial Jacobians."""
        return self._kinematics(q)[1].reshape(-1, len(q))[self._picked]

    @numerical
    def jacobian_and_time_derivative(
        self, q: Coordinates, qd: Coordinates
    ) -> tuple[Jacobian, Jacobian]:
        return self.jacobian(q), self._jacobian_rate(q, qd)

    @numerical
    def inertia_matrix(self, q: Coordinates) -> Matrix:
        """Λ = (J M⁻¹ Jᵀ)⁻¹."""
        if self.n_operational_space > len(q):
            raise ValueError(
                f"A task of {self.n_operational_space} components has no inertia on a robot of "
                f"{len(q)} coordinates. Pick fewer with `task_selector`."
            )
        inertia = jnp.linalg.inv(self._mobility(q) @ self.jacobian(q).T)
        return inertia * jnp.where(self._is_singular(q, inertia), np.nan, 1.0)

    @numerical
    def dynamically_consistent_pseudoinverse(self, q: Coordinates) -> Inverse:
        """J̄ = M⁻¹ Jᵀ Λ: the q̇ of least kinetic energy per unit of task velocity."""
        return self._mobility(q).T @ self.inertia_matrix(q)

    @numerical
    def jacobian_and_dynamically_consistent_pseudoinverse(
        self, q: Coordinates
    ) -> tuple[Jacobian, Inverse]:
        return self.jacobian(q), self.dynamically_consistent_pseudoinverse(q)

    @numerical
    def null_space_projector(self, q: Coordinates) -> Float[Array, "dof dof"]:
        """N = I − J̄ J."""
        return jnp.eye(len(q)) - self.dynamically_consistent_pseudoinverse(q) @ self.jacobian(q)

    @numerical
    def mu_x(self, q: Coordinates, qd: Coordinates) -> Jacobian:
        """μ = Λ (J M⁻¹ C − J̇)."""
        return self._mu(q, qd)

    @property
    def _picked(self) -> Bool[np.ndarray, " velocities"]:
        return np.array(self._selector)

    @property
    def _picked_poses(self) -> Bool[np.ndarray, " poses"]:
        picked = self._picked.reshape(self.n_points, -1)
        orientation = np.repeat(picked[:, :1], self.n_orientation_dim, axis=1)
        return np.hstack([orientation, picked[:, self.n_angular_velocity_dim :]]).ravel()

    @fuse
    def _kinematics(self, q: Coordinates) -> tuple[Placements, Float[Array, "points d dof"]]:
        """Where the points are and their Jacobians, from one pass each."""

        def at(s: Array) -> tuple:
            frame = body_of(self.robot).frame(q, s)
            g = frame.public_pose()
            placement = (g[:1], g[1:]) if self.is_planar else (g[:3, :3], g[:3, 3])
            return placement, frame.inertial_jacobian()

        return at_each(at, self.s_ps)

    @fuse
    def _free_mobility(self, q: Coordinates) -> Jacobian:
        """J M⁻¹."""
        return solve_spd(self.robot.inertia_matrix(q), self.jacobian(q).T).T

    @fuse
    def _mobility(self, q: Coordinates) -> Jacobian:
        """The task's acceleration per unit of generalized force, with the reactions to that."""
        if not has_constraints(self.robot):
            return self._free_mobility(q)
        coupling, gap_mobility = self._coupling_to_gaps(q)
        return self._free_mobility(q) - coupling @ gap_mobility

    def _drift(self, q: Coordinates, qd: Coordinates) -> Jacobian:
        if not has_constraints(self.robot):
            return self._jacobian_rate(q, qd)
        gap_drift = jax.jvp(lambda q: constraint_jacobian(self.robot, q), (q,), (qd,))[1]
        return self._jacobian_rate(q, qd) - self._coupling_to_gaps(q)[0] @ gap_drift

    @fuse
    def _coupling_to_gaps(
        self, q: Coordinates
    ) -> tuple[Float[Array, "x rows"], Float[Array, "rows dof"]]:
        """J M⁻¹ J_cᵀ (J_c M⁻¹ J_cᵀ)⁻¹, and J_c M⁻¹.

        The first is the task's acceleration under the reactions that give the constraints' gaps a
        unit acceleration.
        """
        J_c = constraint_jacobian(self.robot, q)
        gap_mobility = solve_spd(self.robot.inertia_matrix(q), J_c.T).T
        return multipliers(gap_mobility @ J_c.T, self.jacobian(q) @ gap_mobility.T), gap_mobility

    def _is_singular(self, q: Coordinates, inertia: Matrix) -> Bool[Array, ""]:
        """Whether `inertia` is the inverse of rounding errors."""
        noise = _ROUNDINGS * jnp.finfo(inertia.dtype).eps
        # A component cannot move at all if its row of J vanishes beside the others of its kind.
        squares = jnp.sum(self._kinematics(q)[1] ** 2, axis=2)
        angular, linear = jnp.hsplit(squares, np.array([self.n_angular_velocity_dim]))
        vanishes = [x <= noise**2 * x.sum(axis=1, keepdims=True) for x in (angular, linear)]
        # This ratio is 1 for a component that moves by itself. It grows without bound as the
        # component comes to depend on the others, or to be blocked by constraints.
        own_mobility = jnp.sum(self._free_mobility(q) * self.jacobian(q), axis=1)
        ratios = inertia[np.diag_indices(len(inertia))] * own_mobility
        # Reactions come from normal equations, so only half of their digits are sure.
        largest = noise**-0.5 if has_constraints(self.robot) else 1 / noise
        is_independent = (ratios > 0) & (ratios < largest)
        return jnp.any(jnp.hstack(vanishes).ravel()[self._picked] | ~is_independent)

    @fuse
    def _pose_error(self, current: Poses, desired: Poses) -> Velocities:
        return self._error(self._placements(current), self._placements(desired))

    def _task_error(self, q: Coordinates, desired: Poses) -> Vector:
        """It uses the robot's rotation matrices, since a rotation vector jumps at half a turn."""
        return self._error(self._kinematics(q)[0], self._placements(desired))[self._picked]

    def _placements(self, poses: Poses) -> Placements:
        orientations, positions = jnp.hsplit(
            poses.reshape(self.n_points, -1), np.array([self.n_orientation_dim])
        )
        if not self.is_planar:
            to_matrix = ORIENTATIONS[self.rotation_representation].to_matrix
            orientations = jax.vmap(to_matrix)(orientations)
        return orientations, positions

    def _error(self, current: Placements, desired: Placements) -> Velocities:
        if self.is_planar:
            turn = wrap_angle(desired[0] - current[0])
        else:
            turn = jax.vmap(geodesic_error)(desired[0], current[0])
        return jnp.hstack([turn, desired[1] - current[1]]).ravel()


def _as_points(s_ps: Any) -> Float[Array, " points"]:
    points = as_numbers("s_ps", s_ps)
    if points.ndim > 1 or not points.size:
        raise ValueError(
            f"`s_ps` must be one arc length or a non-empty 1-D array of them; got shape "
            f"{points.shape}."
        )
    check_finite("s_ps", points)
    return as_float("s_ps", points.reshape(-1))


def _as_selector(selector: Any, points: int, size: int) -> tuple[bool, ...]:
    if is_traced(selector):
        raise TypeError(
            "`task_selector` sets shapes and cannot be traced; pass a list or a NumPy array."
        )
    picked = np.ones(size, bool) if selector is None else np.asarray(selector)
    if picked.dtype != bool:
        raise TypeError(f"`task_selector` must be boolean; got entries of type {picked.dtype}.")
    shapes = dict.fromkeys([(size,), (points, size), (points * size,)])
    if picked.shape not in shapes:
        raise ValueError(
            f"`task_selector` must have shape {' or '.join(map(str, shapes))}, one entry per "
            f"velocity component; got {picked.shape}."
        )
    picked = np.broadcast_to(picked.reshape(-1, size), (points, size))
    if not picked.any():
        raise ValueError("`task_selector` must pick at least one component; got all False.")
    if size == 6 and (partial := picked[:, :3].sum(axis=1) % 3 > 0).any():
        raise ValueError(
            "`task_selector` must pick all three rotations of a point or none, as orientation has "
            f"no independent components; got {picked[partial][0].tolist()} for point "
            f"{partial.argmax()}."
        )
    return tuple(picked.ravel().tolist())
