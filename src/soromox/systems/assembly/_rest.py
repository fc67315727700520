"""The coordinates at which an assembly starts."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import as_float, is_traced, require
from soromox.mechanics.interface import Coordinates, Instant, Model, Springs, State, body_of
from soromox.native import fuse
from soromox.native.interface import filtered_jit
from soromox.systems.assembly._joints import Limits, Servos, all_within_limits
from soromox.systems.assembly._loops import Loops
from soromox.systems.assembly._members import Members
from soromox.systems.base._models import model_of

if TYPE_CHECKING:
    from soromox.systems.assembly._assembly import Assembly

__all__ = ["rest_coordinates", "start_coordinates"]


def rest_coordinates(assembly: "Assembly") -> Coordinates:
    """The start, with the parts bent as far as it takes to close the loops."""
    members = Members(assembly)
    if not any(loop.joint.type != "free" for loop in members.loops):
        return start_coordinates(assembly)
    q, gaps, is_closed = _close_loops(assembly)
    message = "The parts cannot be moved or bent so that they meet"
    if not is_traced(gaps):
        loop = members.loops[index := int(np.argmax(np.asarray(gaps)))]
        message += (
            f": `loops[{index}]`, from {loop.a.part!r} to {loop.b.part!r}, stays open by "
            f"{np.asarray(gaps)[index]:.3g} m"
        )
    return require(q, is_closed, f"{message}. Check the sites and the joint of each loop.")


def start_coordinates(assembly: "Assembly") -> Coordinates:
    """q = 0, except for joints whose drive or whose limits put them elsewhere."""
    parts = [member.part for member in Members(assembly)]
    if all(part.limits is None and part.drive in (None, "force", "position") for part in parts):
        return as_float("q", np.zeros(assembly.num_dofs))
    return _start(assembly)


@fuse
def _start(assembly: "Assembly") -> Coordinates:
    members = Members(assembly)
    q = all_within_limits(members, jnp.zeros(assembly.num_dofs))
    servos = Servos.of(members)
    now = Instant(jnp.zeros(()), jnp.zeros(assembly.num_actuators), q[:0])
    if servos.followers:
        # A joint may mimic one that is driven, or that mimics another in turn.
        for _ in range(1 + sum(leader is not None for leader in servos.leaders)):
            q = q.at[np.array(servos.coordinates)].set(servos.targets(State.at_rest(q), now).q)
    return q


@filtered_jit
def _close_loops(assembly: "Assembly") -> tuple[Coordinates, Float[Array, " loop"], Array]:
    """The equilibrium under the springs alone, each loop's gap there, and whether it was found."""
    from soromox.systems.statics._balance import Balance  # They are slow to import.
    from soromox.systems.statics._settling import settle

    weightless = assembly.update_params(gravity=np.zeros(3))
    balance = Balance(weightless, jnp.zeros(assembly.num_actuators), (), _without_actuators)
    q, converged = settle(balance, start_coordinates(assembly), np.False_)
    return q, _gaps(assembly, q), converged


@fuse
def _gaps(assembly: "Assembly", q: Coordinates) -> Float[Array, " loop"]:
    """The widest gap [m] of each loop."""
    loops = model_of(assembly).constraints[0]
    assert isinstance(loops, Loops)
    rows = loops.gaps(body_of(assembly).sweep(q), Instant(jnp.zeros(()), q[:0], q[:0])).value
    owns = loops.loop_of_row() == np.arange(len(loops.joints))[:, None]
    return jnp.where(owns, jnp.abs(rows), 0.0).max(axis=1)


def _without_actuators(assembly: "Assembly", loads: tuple) -> Model:
    """The model with only its springs, its limits and its constraints."""
    model = model_of(assembly, loads)
    kept = tuple(force for force in model.forces if isinstance(force, Springs | Limits))
    return Model(model.chain, kept, model.constraints)
