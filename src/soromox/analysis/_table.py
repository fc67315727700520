"""A trajectory as named columns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base import checks
from soromox.environment.loads.interface import as_loads, is_contact
from soromox.mechanics.interface import Coordinates, Place, Scalar, Site, Vector, body_of
from soromox.native import fuse
from soromox.native.interface import filtered_jit, summed
from soromox.systems import SoftRobot, SystemState
from soromox.systems.interface import actuator_lengths, tip_position

__all__ = ["tabulate"]

Column = Float[np.ndarray, " row"]

_ENERGIES = ("kinetic_energy", "elastic_energy", "gravitational_energy")


class _Row(NamedTuple):
    """What is computed of one state."""

    positions: list[Vector]
    velocities: list[Vector]
    lengths: Float[Array, " channel"]
    efforts: Float[Array, " channel"]
    energies: dict[str, Scalar]
    load_power: Scalar | None
    contact_force: Vector | None


def tabulate(
    robot: SoftRobot,
    trajectory: SystemState,
    *,
    places: Place | Sequence[Place] | Mapping[str, Place] | None = None,
    loads: Any = (),
) -> dict[str, Column]:
    """The rows of a rollout as a dict of NumPy columns in SI units, as `pandas.DataFrame` takes.

    The columns come in this order:

    - `t`, and the position `tip_x`, `tip_y` and `tip_z` in the world. On a planar robot z is zero.
    - `u_i`, `q_i`, `qd_i`, and any further states as `state_i`.
    - The velocity `tip_vx`, `tip_vy` and `tip_vz`.
    - `length_i` of the tendon, muscle or chamber of input i. Other inputs give their work
      coordinate, such as a joint's angle.
    - `effort_i`, such as the tension of a wound tendon. That of a position drive is its input.
    - `kinetic_energy`, `elastic_energy`, `gravitational_energy` and `total_energy`.
    - With `loads`, their `load_power`, which leaves out a fluid's added mass.
    - With a `Contact`, the obstacles' whole force: `contact_fx`, `contact_fy` and `contact_fz`.

    Args:
        places: Arc lengths or `Site`s, in place of the tip. A dict names their columns. Otherwise
            they are `place_0`, `place_1` and so on.
        loads: Those of the rollout.
    """
    checks.check_type("robot", robot, SoftRobot)
    checks.check_type("trajectory", trajectory, SystemState)
    if checks.is_traced(robot, trajectory):
        raise TypeError(
            "`tabulate` gives NumPy's arrays. Call it outside `jit`, `vmap` and `grad`."
        )
    t = checks.as_shaped("trajectory.t", trajectory.t, ("rows",), "the times of one rollout")
    y = checks.as_shaped("trajectory.y", trajectory.y, (len(t), robot.state_size))
    shape = len(t), robot.num_actuators
    u = np.zeros(shape) if trajectory.u is None else trajectory.u
    u, named = checks.as_shaped("trajectory.u", u, shape), _named(robot, places)
    found = _rows(robot, tuple(named.values()), as_loads(loads, robot), t, y, u)
    rows: Any = jax.tree.map(np.array, found)

    columns = {"t": np.array(t)}
    for name, position in zip(named, rows.positions, strict=True):
        columns |= _by_axis(f"{name}_", position)
    q, qd, z = np.split(np.array(y), [robot.num_dofs, 2 * robot.num_dofs], axis=1)
    columns |= _numbered(u=np.array(u), q=q, qd=qd, state=z)
    for name, velocity in zip(named, rows.velocities, strict=True):
        columns |= _by_axis(f"{name}_v", velocity)
    columns |= _numbered(length=rows.lengths, effort=rows.efforts)
    columns |= {name: rows.energies[name] for name in _ENERGIES}
    columns["total_energy"] = np.sum(list(rows.energies.values()), axis=0)
    if rows.load_power is not None:
        columns["load_power"] = rows.load_power
    if rows.contact_force is not None:
        columns |= _by_axis("contact_f", rows.contact_force)
    return columns


def _named(robot: SoftRobot, places: Any) -> dict[str, Place | None]:
    """The checked places by their names. None stands for the tip."""
    if places is None:
        return {"tip": None}
    if not isinstance(places, Mapping):
        is_one = isinstance(places, Site | str) or not np.iterable(places)
        places = {f"place_{k}": x for k, x in enumerate([places] if is_one else places)}
    named = {}
    for name, place in places.items():
        checks.check_type("a name in `places`", name, str)
        if not isinstance(place, Site):
            place = checks.as_finite("places", place, (), "one arc length for each place")
        body_of(robot).check_place("places", place)
        named[name] = place
    return named


@filtered_jit
def _rows(robot: SoftRobot, places: tuple, loads: tuple, t: Array, y: Array, u: Array) -> _Row:
    return jax.lax.map(lambda state: _row(robot, places, loads, *state), (t, y, u))


@fuse
def _row(robot: SoftRobot, places: tuple, loads: tuple, t: Scalar, y: Array, u: Array) -> _Row:
    q, qd, z = robot.split_state(y)
    positions, velocities = jax.jvp(lambda q: [_position(robot, q, s) for s in places], (q,), (qd,))
    touches = [x.forces(robot, q, qd, t).forces.sum(axis=0) for x in loads if is_contact(x)]
    energies = robot.kinetic_energy(q, qd), robot.elastic_energy(q), robot.gravitational_energy(q)
    return _Row(
        positions=positions,
        velocities=velocities,
        lengths=actuator_lengths(robot, q),
        efforts=robot.actuator_efforts(q, u, qd, auxiliary_state=z),
        energies=dict(zip(_ENERGIES, energies, strict=True)),
        load_power=summed([qd @ load(robot, t, q, qd) for load in loads]) if loads else None,
        contact_force=_in_space(summed(touches)) if touches else None,
    )


def _position(robot: SoftRobot, q: Coordinates, place: Place | None) -> Vector:
    if place is None:
        return _in_space(tip_position(robot, q))
    pose = robot.forward_kinematics(q, place)
    return _in_space(pose[1:]) if robot.is_planar else pose[:3, 3]


def _in_space(vector: Float[Array, " world"]) -> Vector:
    return jnp.pad(vector, (0, 3 - len(vector)))


def _by_axis(prefix: str, vectors: Float[np.ndarray, "row 3"]) -> dict[str, Column]:
    return {prefix + axis: column for axis, column in zip("xyz", vectors.T, strict=True)}


def _numbered(**groups: Float[np.ndarray, "row n"]) -> dict[str, Column]:
    return {f"{name}_{k}": x for name, rows in groups.items() for k, x in enumerate(rows.T)}
