"""The names that SoRoMoX 0.5 has for the methods over several arc lengths."""

from collections.abc import Callable, Sequence

from jaxtyping import Array, ArrayLike, Float

from soromox.mechanics.interface import Coordinates, Place

__all__ = ["AbscissaMethods"]

Points = Float[ArrayLike, " points"] | Sequence[Place]
Poses = Float[Array, "points *pose"]
Jacobians = Float[Array, "points d dof"]


class AbscissaMethods:
    """A part of `SoftRobot`. Each method calls ours, and so follows a subclass's override of it."""

    # What `SoftRobot` gives.
    forward_kinematics_batched: Callable[..., Poses]
    jacobian_batched: Callable[..., Jacobians]
    jacobian_bodyframe_batched: Callable[..., Jacobians]
    jacobian_inertialframe_batched: Callable[..., Jacobians]
    jacobian_and_time_derivative_batched: Callable[..., tuple[Jacobians, Jacobians]]
    jacobian_and_time_derivative_bodyframe_batched: Callable[..., tuple[Jacobians, Jacobians]]
    jacobian_and_time_derivative_inertialframe_batched: Callable[..., tuple[Jacobians, Jacobians]]

    def forward_kinematics_abscissa_batched(self, q: Coordinates, s_ps: Points) -> Poses:
        """Another name for `forward_kinematics_batched`."""
        return self.forward_kinematics_batched(q, s_ps)

    def jacobian_abscissa_batched(self, q: Coordinates, s_ps: Points) -> Jacobians:
        """Another name for `jacobian_batched`."""
        return self.jacobian_batched(q, s_ps)

    def jacobian_bodyframe_abscissa_batched(self, q: Coordinates, s_ps: Points) -> Jacobians:
        """Another name for `jacobian_bodyframe_batched`."""
        return self.jacobian_bodyframe_batched(q, s_ps)

    def jacobian_inertialframe_abscissa_batched(self, q: Coordinates, s_ps: Points) -> Jacobians:
        """Another name for `jacobian_inertialframe_batched`."""
        return self.jacobian_inertialframe_batched(q, s_ps)

    def jacobian_and_time_derivative_abscissa_batched(
        self, q: Coordinates, qd: Coordinates, s_ps: Points
    ) -> tuple[Jacobians, Jacobians]:
        """Another name for `jacobian_and_time_derivative_batched`."""
        return self.jacobian_and_time_derivative_batched(q, qd, s_ps)

    def jacobian_and_time_derivative_bodyframe_abscissa_batched(
        self, q: Coordinates, qd: Coordinates, s_ps: Points
    ) -> tuple[Jacobians, Jacobians]:
        """Another name for `jacobian_and_time_derivative_bodyframe_batched`."""
        return self.jacobian_and_time_derivative_bodyframe_batched(q, qd, s_ps)

    def jacobian_and_time_derivative_inertialframe_abscissa_batched(
        self, q: Coordinates, qd: Coordinates, s_ps: Points
    ) -> tuple[Jacobians, Jacobians]:
        """Another name for `jacobian_and_time_derivative_inertialframe_batched`."""
        return self.jacobian_and_time_derivative_inertialframe_batched(q, qd, s_ps)

    def forward_kinematics_and_jacobian_inertialframe_abscissa_batched(
        self, q: Coordinates, s_ps: Points
    ) -> tuple[Poses, Jacobians]:
        """The pose and the inertial Jacobian at each of the arc lengths `s_ps`."""
        poses = self.forward_kinematics_batched(q, s_ps)
        return poses, self.jacobian_inertialframe_batched(q, s_ps)
