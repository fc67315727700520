"""What common sensors read on a robot in a given state."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._base import checks
from soromox.analysis import Markers
from soromox.analysis.statics.interface import place_on
from soromox.environment.loads.interface import as_loads, as_place
from soromox.geometry import rotations
from soromox.mechanics.interface import Coordinates, Scalar, Site, as_rotation, body_of, strain_at
from soromox.native import fuse
from soromox.simulation import SystemState
from soromox.systems import Assembly, SoftRobot
from soromox.systems.assembly.interface import Members
from soromox.systems.interface import model_of, section_wrench

__all__ = [
    "BaseWrench",
    "FiberCurvature",
    "ImuOrientation",
    "ImuRate",
    "MarkerPositions",
    "Sensor",
    "TendonLengths",
    "as_places",
    "as_sensor",
]


class Sensor(eqx.Module):
    """A measurement `sensor(robot, state)` that may also depend on the loads, or wrap around."""

    @abc.abstractmethod
    def read(self, robot: Any, state: SystemState, loads: tuple) -> Array:
        """The reading without noise. In a filter, `loads` include the estimated forces."""

    def difference(self, measured: Array, predicted: Array) -> Array:
        """How far a reading lies from the prediction. NaN in the reading must give NaN."""
        return measured - predicted

    def __call__(self, robot: Any, state: SystemState, loads: Any = ()) -> Array:
        checks.check_type("state", state, SystemState)
        return self.read(robot, state, as_loads(loads, robot))


@final
class MarkerPositions(Sensor):
    """Where markers are in the world [m], a row for each. It takes `Markers` or their arguments."""

    markers: Markers

    def __init__(self, s: Any, offset: ArrayLike | None = None) -> None:
        if isinstance(s, Markers) and offset is not None:
            raise ValueError("`offset` must be None, since `Markers` bring their own.")
        self.markers = s if isinstance(s, Markers) else Markers(s, offset)

    def read(self, robot: Any, state: SystemState, loads: tuple) -> Float[Array, "marker world"]:
        return self.markers.positions(robot, _motion(robot, state)[0])


class _Imu(Sensor):
    s: Scalar | Site
    rotation: Array | None

    def __init__(self, s: ArrayLike | Site, rotation: ArrayLike | None = None) -> None:
        self.s = as_place(s)
        self.rotation = None if rotation is None else as_rotation(rotation)

    def _mounting(self, robot: SoftRobot) -> Float[Array, "3 3"]:
        """The IMU's axes in those of the section."""
        if self.rotation is None:
            return jnp.eye(3)
        if robot.is_planar:
            raise ValueError("`rotation` must be None on a planar robot; subtract the angle.")
        is_vector = self.rotation.ndim == 1
        return rotations.rotation_vector_to_matrix(self.rotation) if is_vector else self.rotation


@final
class ImuOrientation(_Imu):
    """The orientation in the world at `s`: a quaternion [w, x, y, z], or a planar robot's angle.

    Either sign of a quaternion will do, and the noise of its entries is half that of the angle.
    `rotation` turns the section's axes into the IMU's, as in a `Site`.
    """

    def read(self, robot: Any, state: SystemState, loads: tuple) -> Array:
        pose = robot.forward_kinematics(_motion(robot, state)[0], place_on(robot, self.s))
        mounting = self._mounting(robot)
        if robot.is_planar:
            return pose[:1]
        return rotations.matrix_to_quaternion(pose[:3, :3] @ mounting)

    def difference(self, measured: Array, predicted: Array) -> Array:
        if len(predicted) == 1:
            return rotations.wrap_angle(measured - predicted)
        return jnp.where(jnp.nansum(measured * predicted) < 0, -measured, measured) - predicted


@final
class ImuRate(_Imu):
    """The angular velocity at `s` in the IMU's own axes [rad/s]: three numbers, or one if planar.

    `rotation` turns the section's axes into the IMU's, as in a `Site`.
    """

    def read(self, robot: Any, state: SystemState, loads: tuple) -> Array:
        (q, qd), mounting = _motion(robot, state), self._mounting(robot)
        twist = robot.jacobian_bodyframe(q, place_on(robot, self.s)) @ qd
        return twist[:1] if robot.is_planar else twist[:3] @ mounting


@final
class TendonLengths(Sensor):
    """The length of each tendon's path on the robot [m], in the order of the inputs."""

    def read(self, robot: Any, state: SystemState, loads: tuple) -> Float[Array, " tendons"]:
        q, _ = _motion(robot, state)
        kinds = [each.kind for each in robot.actuator_input_metadata for _ in each.labels]
        if "tendon" not in kinds:
            raise ValueError("`TendonLengths` needs a robot with tendons; this one has none.")
        # A tension works on minus the length.
        return -robot.actuator_coordinates(q)[np.flatnonzero(np.array(kinds) == "tendon")]


@final
class FiberCurvature(Sensor):
    """The curvature [1/m] at each of the places `s`, as the gratings of a multicore fibre read it.

    A row is (κ_y, κ_z) in the section's axes, or on a planar robot the one curvature.
    """

    s: tuple[Scalar | Site, ...]

    def __init__(self, s: ArrayLike | Site | Sequence[ArrayLike | Site]) -> None:
        self.s = as_places(s)
        if not self.s:
            raise ValueError("`s` must hold at least one place; got none.")

    def read(self, robot: Any, state: SystemState, loads: tuple) -> Float[Array, "place axis"]:
        q, _ = _motion(robot, state)
        strains = jnp.stack([_strain(*_on_rod(robot, q, place_on(robot, s))) for s in self.s])
        return strains[:, 2:3] if robot.is_planar else strains[:, 1:3]


def _on_rod(robot: SoftRobot, q: Coordinates, place: Any) -> tuple[SoftRobot, Coordinates, Scalar]:
    """The robot that a place lies on, its own coordinates, and the arc length."""
    if isinstance(robot, Assembly):
        members = Members(robot)
        site = members.site("s", place)
        if site.part not in (backbone.name for backbone in members.backbones):
            raise ValueError(f"`s` must lie on a backbone; {site.part!r} has none.")
        robot, q = robot[site.part], q[members[site.part].model_coordinates]
        place = robot.length if site.s is None else site.s
    return robot, q, place


@fuse
def _strain(robot: SoftRobot, q: Coordinates, s: Scalar) -> Float[Array, "6"]:
    if body_of(robot).has_sliding_rods:
        return robot.strain(q, s)  # type: ignore[attr-defined]
    return strain_at(model_of(robot).chain, q, s)


@final
class BaseWrench(Sensor):
    """What a load cell under the base reads: `robot.section_wrench` there, in the present state.

    On an assembly, `s` is the site of the cell, such as `Site("finger", 0.0)`.
    """

    s: Scalar | Site

    def __init__(self, s: ArrayLike | Site = 0.0) -> None:
        self.s = as_place(s)

    def read(self, robot: Any, state: SystemState, loads: tuple) -> Float[Array, " d"]:
        _motion(robot, state)
        u = np.zeros(robot.num_actuators) if state.u is None else state.u
        u = checks.as_shaped("state.u", u, (robot.num_actuators,))
        t, y = checks.as_shaped("state.t", state.t, ()), checks.as_float("state.y", state.y)
        return _wrench(robot, place_on(robot, self.s), t, y, u, loads)


@fuse
def _wrench(robot: SoftRobot, s: Any, t: Scalar, y: Array, u: Array, loads: tuple) -> Array:
    q, qd, z = robot.split_state(y)
    return section_wrench(robot, q, s, qd, u, loads, t, z)


@final
class _Function(Sensor):
    measure: Callable

    def read(self, robot: Any, state: SystemState, loads: tuple) -> Array:
        return checks.as_float("measure(robot, state)", self.measure(robot, state))


def as_sensor(measure: Any) -> Sensor:
    checks.check_callable("measure", measure)
    if isinstance(measure, type):
        raise TypeError(f"`measure` must be a sensor such as `{measure.__name__}()`; got a class.")
    return measure if isinstance(measure, Sensor) else _Function(checks.as_pytree(measure))


def as_places(given: Any) -> tuple[Scalar | Site, ...]:
    """One place, or several."""
    is_several = isinstance(given, Sequence) or np.ndim(given) > 0
    return tuple(map(as_place, given if is_several else (given,)))


def _motion(robot: Any, state: SystemState) -> tuple[Coordinates, Coordinates]:
    checks.check_type("robot", robot, SoftRobot)
    checks.check_shape("state.y", state.y, (robot.state_size,), "one state (or use `jax.vmap`)")
    return robot.split_state(state.y)[:2]
